"""The Workflow of docs/workflows.md, talked to in the console with no key."""

import re
from pathlib import Path

from playwright.sync_api import expect

from ui.console_page import Panel

PAGE = (Path(__file__).parents[2] / "docs/workflows.md").read_text(encoding="utf-8")
GRAPH = re.search(r"```python\n(.*?)^call = ", PAGE, re.DOTALL | re.MULTILINE)[1]


def test_a_workflow_with_a_text_node_and_two_tools_holds_a_call(notebook):
    nb = notebook(GRAPH, "call = lab.talk()\ncall")
    nb.run(0)
    panel = Panel(nb.run(1)).start(muted=True)
    expect(panel.output).to_contain_text("SIMULATED")
    expect(panel.said("agent").first).to_contain_text("How can I help?")
    expect(panel.said("agent").first).to_have_attribute("data-author", "waiter")
    panel.type("What is on the menu?")
    expect(panel.said("agent").last).to_contain_text("tea and coffee")
    panel.type("Place an order for tea")
    expect(panel.said("agent").last).to_contain_text("ordered")
    panel.type("Finish the task")
    expect(panel.status.first).to_have_text("ended")

    nb.eval(after="take = call.stop()")
    assert nb.eval("take.error, take.tools.name.tolist()") == [
        None,
        ["get_menu", "place_order", "finish_task"],
    ]
    assert {"briefer", "waiter"} <= set(nb.eval("take.events.author.dropna().tolist()"))
