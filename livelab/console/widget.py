"""The anywidget that shows a page of JavaScript and answers when it dials the kernel."""

import asyncio
import base64
import re
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from IPython.display import display

from livelab import clock
from livelab.console.link import Link

_STATIC = Path(__file__).parent / "static"
_LOADER = (_STATIC / "loader.js").read_text("utf-8")
_VIEW = "application/vnd.jupyter.widget-view+json"
_RUN_AGAIN = '<p class="ll-run-again">No buttons above? Run the cells again, down to this one.</p>'


@cache
def _module_url(name: str) -> str:
    """A module as a data URL, with those that it names inlined: anywidget serves only one file."""
    source = (_STATIC / name).read_text("utf-8")
    source = re.sub(r"/\*\*.*?\*/", "", source, flags=re.DOTALL)  # types name modules too
    source = re.sub(r'"\./([\w.]+\.js)"', lambda found: f'"{_module_url(found[1])}"', source)
    encoded = base64.b64encode(f"{source}//# sourceURL=livelab/{name}".encode()).decode()
    return f"data:text/javascript;base64,{encoded}"


def show(widget: Any, text: str) -> None:
    """Displays a widget, and a hint that can be seen only where the widget cannot."""
    output = {"text/plain": text, _VIEW: {"model_id": widget.model_id, "version_major": 2}}
    display(output, {"text/html": _RUN_AGAIN}, raw=True)  # type: ignore[no-untyped-call]


class LinkedWidget(anywidget.AnyWidget):
    """Shows a module of `static/`, and runs `serve` on the lab's loop for each link it opens."""

    _css = traitlets.Unicode((_STATIC / "console.css").read_text("utf-8")).tag(sync=True)
    _esm = traitlets.Unicode().tag(sync=True)

    def __init__(self, module: str, serve: Callable[[Link], Awaitable[None]], **state: Any) -> None:
        super().__init__(_esm=_LOADER.replace("MODULE", _module_url(module)), **state)
        self._serve = serve
        self._link: Link | None = None
        self.serving: set[asyncio.Task[None]] = set()
        self.on_msg(lambda _, *message: clock.lab_loop().call_soon_threadsafe(self._on, *message))

    def hang_up(self) -> None:
        """End the link that is open, if any. For the lab's loop."""
        if self._link:
            self._link.hang_up()

    def _on(self, content: dict[str, Any], buffers: list[memoryview]) -> None:
        if content.get("dial"):
            self.hang_up()
            self._link = Link(content["id"], self.send)
            task = asyncio.create_task(self._answer(self._link))
            self.serving.add(task)
            task.add_done_callback(self.serving.discard)
        elif self._link and self._link.id == content.get("id"):
            if content.get("closed"):
                self._link.hang_up()
            else:
                self._link.from_comm(bytes(buffers[0]) if buffers else content["text"])

    async def _answer(self, link: Link) -> None:
        with clock.real_time():
            async with link.opened():
                await self._serve(link)


class DeviceCheck(LinkedWidget):
    """A button that tests the microphone, the camera, the speaker and Jupyter's proxy.

    Nothing is opened before the click, nothing is recorded, and each device is released after it.
    """

    def __init__(self) -> None:
        super().__init__("check.js", self._wait_for_page)

    @staticmethod
    async def _wait_for_page(link: Link) -> None:
        async for _ in link:
            pass

    def _ipython_display_(self) -> None:
        show(self, "livelab device check: run this cell in JupyterLab to use it.")
