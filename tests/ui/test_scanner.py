from playwright.sync_api import expect

from ui.console_page import Panel

SCANNER = """
import livelab as ll
from livelab.samples import gestures
from livelab.samples.lock import ScannerPanel

backend = ll.Simulator(replies=gestures.reply, call_tools=gestures.TOOLS, speech=False)
panel = ScannerPanel(ll.Lab(ll.samples.scanner, backend=backend))
panel
"""


def test_cards_open_the_lock_and_a_rude_one_ends_the_call(notebook):
    nb = notebook(SCANNER)
    panel = Panel(nb.run(0))
    lock = panel.output.locator(".livelab-lock")
    expect(panel.output).to_contain_text("The cards are a stand-in")
    expect(lock).to_contain_text("LOCKED")
    panel.start(muted=True)
    expect(panel.said("agent").first).to_have_text("Scanner Online.")

    for card in (3, 1, 4):  # faster than frames may be sent, and none is lost
        panel.button(f"Card: {card}").click()
    expect(lock).to_contain_text("OPEN")
    panel.button("Card: rude").click()
    expect(lock).to_contain_text("SYSTEM ERROR")
    expect(panel.status).to_have_text("ended")

    assert nb.eval("take.tools['args'].tolist()", after="take = panel.console.stop()") == [
        *({"count": count} for count in (3, 1, 4)),
        {},
    ]
    assert nb.eval("take.error, panel.console._state.held_image") == [None, None]
    assert "contextWindowCompression" in nb.eval("take.setup")
