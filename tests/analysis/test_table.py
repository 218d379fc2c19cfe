"""What becomes of a table's badge and of its text, wherever pandas takes it."""

import csv
import io
import json
import pickle
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from matplotlib.figure import Figure

from livelab.analysis.table import labelled

BADGES = {"simulator": "SIMULATED", "replay": "REPLAYED", "gemini": ""}
every_backend = pytest.mark.parametrize("backend", BADGES)
EVERYDAY = [
    "turns.ms",
    "turns.iloc[0]",
    "turns[['user']].head(1)",
    "turns.describe()",
    "turns.ms.describe()",
    "turns.spoken.value_counts()",
    "turns.groupby('spoken').ms.mean().to_frame()",
    "turns.pivot_table('ms', 'spoken')",
    "turns.dropna().set_index(['spoken', 'user']).ms.unstack().stack()",
    "turns.ms * 2 + turns.ms.rolling(1).mean()",
    "pd.concat([turns, turns]).merge(turns, on='ms').T",
    "pickle.loads(pickle.dumps(turns))",
    "pickle.loads(pickle.dumps(turns.ms))",
    "turns.to_string()",
    "turns.to_html()",
    "turns._repr_html_()",
    "turns.style.to_html()",
    "turns.plot.bar(y='ms', ax=Figure().add_subplot()).figure.texts",
]


def turns_of(backend, user="hello"):
    frame = pd.DataFrame({"user": [user, None], "ms": [-1.5, 2], "spoken": [True, False]})
    return labelled(frame, SimpleNamespace(manifest={"backend": backend}))


def cells(text):
    return list(csv.reader(io.StringIO(text)))


@every_backend
def test_the_badge_lasts_through_everyday_pandas(backend):
    names = {"pd": pd, "pickle": pickle, "Figure": Figure, "turns": turns_of(backend)}
    for code in EVERYDAY:
        shown = repr(eval(code, names))
        for badge in ("SIMULATED", "REPLAYED"):
            assert shown.count(badge) == (badge == BADGES[backend]), code


def test_a_table_joined_from_real_and_simulated_runs_counts_as_simulated():
    real, simulated = turns_of("gemini"), turns_of("simulator")
    for joined in (pd.concat([real, simulated]), real.merge(simulated, on="ms")):
        assert repr(joined).startswith("SIMULATED")


@every_backend
def test_an_export_has_the_badge_as_a_column(backend):
    turns, more = turns_of(backend), BADGES[backend].lower().split()
    marks = ["True"] * len(more)
    assert cells(turns.to_csv(index=False))[:2] == [
        ["user", "ms", "spoken", *more],
        ["hello", "-1.5", "True", *marks],
    ]
    assert cells(turns.to_csv(columns=["ms"], header=["x"]))[0] == ["", "x", *more]
    assert cells(turns.ms.to_csv(index=False))[:2] == [["ms", *more], ["-1.5", *marks]]
    assert list(json.loads(turns.to_json())) == ["user", "ms", "spoken", *more]
    with closing(sqlite3.connect(":memory:")) as database:
        turns.to_sql("turns", database, index=False)
        assert list(pd.read_sql("select * from turns", database))[3:] == more
    turns.to_html("turns.html")
    assert Path("turns.html").read_text("utf-8") == turns.to_html()
    assert list(turns) == ["user", "ms", "spoken"]


@every_backend
@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1"])
def test_a_spreadsheet_gets_no_formula(backend, text):
    turns = turns_of(backend, text)
    by_user = turns.head(1).set_index("user")
    for table in (turns, turns.user, turns.astype("category"), by_user, by_user.T):
        written = {cell for row in cells(table.to_csv()) for cell in row}
        assert f"'{text}" in written and text not in written
    assert json.loads(turns.to_json())["user"]["0"] == turns.user[0] == text


@every_backend
def test_a_terminal_gets_no_control_character(backend, capsys):
    turns = turns_of(backend, "\x1b[2J\x9b\x07")
    nested = turns.assign(user=[{"key": turns.user[0]}, None])
    for table in (turns, turns.user, turns.iloc[0], turns.set_index("user"), nested):
        print(table, table.to_string())
        printed = capsys.readouterr().out
        assert "[2J" in printed and printed.replace("\n", "").isprintable()


def test_a_traceback_is_shown_in_lines_with_its_end():
    lines = ["It raised.", *(f"frame {n}" for n in range(30)), "ValueError: no such table"]
    html = turns_of("gemini", "\n".join(lines))._repr_html_()
    assert '<td style="text-align: left">It raised.<br>frame 0<br>…<br>' in html
    assert "<br>ValueError: no such table</td>" in html


def test_a_page_gets_no_markup():
    turns = turns_of("gemini", "<i>hello")
    for table in (turns, turns.set_index("user"), turns.set_index("user").T):
        for html in (table._repr_html_(), table.style.to_html()):
            assert "&lt;i&gt;hello" in html and "<i>" not in html
