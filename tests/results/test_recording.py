import pydoc

import pytest
from calls import TYPED, run

import livelab as ll


def test_own_prices_are_saved():
    priced = run(TYPED).with_prices(text_in=100).with_prices(audio_out=0)
    reopened = ll.load(priced.save("call.zip"))
    assert (reopened.prices.text_in, reopened.prices.audio_out) == (100, 0)
    assert reopened.turns.cost_usd[0] == priced.turns.cost_usd[0] > 0.01


def test_a_servers_control_characters_never_reach_a_terminal():
    fault = ll.Fault("close", at="turn", code=1008, reason="a\x1b[2J\x9bb\r")
    call = run(TYPED, faults=[fault])
    with pytest.raises(AssertionError) as failure:
        call.assert_healthy()
    for shown in (str(failure.value), repr(call), str(call.error), repr(call.findings.message)):
        assert not {"\x1b", "\x9b", "\r"} & set(shown)
    assert r"a\x1b[2J" in str(call.error)


def test_help_describes_the_tables():
    assert "A row per user turn" in pydoc.render_doc(ll.Recording, renderer=pydoc.plaintext)


def test_a_comparison_has_its_runs_tables_by_variant():
    calm, hasty = run(TYPED), run(ll.Script().play(ll.samples.hesitant))
    both = ll.Comparison({"calm": [calm, calm], "hasty": hasty})
    for name in ("turns", "transcript", "findings"):
        table, own = getattr(both, name), getattr(hasty, name)
        assert list(table.columns) == ["variant", "repeat", *own.columns]
        assert table.query("variant == 'hasty'")[own.columns].reset_index(drop=True).equals(own)
        assert "SIMULATED" in repr(table)
    assert list(both.turns.repeat) == [0, 1, 0, 0]
