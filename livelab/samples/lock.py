"""A lock that the gesture scanner opens with its tool calls."""

import html
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, Protocol

import ipywidgets
from google.adk.events import Event

from livelab.errors import InputError
from livelab.samples import gestures
from livelab.session import Runners

_BOX = (
    "display:inline-block;width:1.6em;margin:0 .12em;border:2px solid;border-radius:.2em;"
    "text-align:center;font:bold 30px/1.6 monospace"
)


class Lock:
    """Opens when the scanner reports the digits of `code` in order.

    A model reports a hand again for as long as it is up, so a repeated digit counts once.

    Attributes:
        state: `"locked"`, `"open"` or `"system error"`.
        entered: The digits that are right so far.
        heavy_metal: Whether the horns sign has been seen.
        widget: Its picture.
    """

    def __init__(self, code: Sequence[int] = (3, 1, 4)) -> None:
        self.code = tuple(code)
        in_range = all(digit in range(1, 6) for digit in self.code)
        if not (self.code and in_range) or any(a == b for a, b in pairwise(self.code)):
            raise InputError(
                f"No hand can show the code {code!r}. Give digits from 1 to 5, none twice in a row."
            )
        self.widget = ipywidgets.HTML()
        self.entered: tuple[int, ...] = ()
        self._reset(None)

    def on_event(self, event: Event) -> None:
        """Follows one ADK Event. A new call finds the lock shut."""
        if event.invocation_id != self._invocation:
            self._reset(event.invocation_id)
        for call in event.get_function_calls():
            if call.name == "report_digit":
                self._enter((call.args or {}).get("count"))
            elif call.name == "trigger_heavy_metal_mode":
                self.heavy_metal = True
            elif call.name == "trigger_system_error":
                self.state, self.entered = "system error", ()
            self._draw()

    def _reset(self, invocation: str | None) -> None:
        self._invocation, self.state, self.heavy_metal = invocation, "locked", False
        self.entered = ()
        self._draw()

    def _enter(self, count: object) -> None:
        if self.state != "locked" or count not in range(1, 6) or (count,) == self.entered[-1:]:
            return
        tried = (*self.entered, count)
        # After a wrong digit, keep the longest ending that still begins the code.
        right = max(n for n in range(len(tried) + 1) if tried[len(tried) - n :] == self.code[:n])
        self.entered = self.code[:right]
        self.state = "open" if self.entered == self.code else "locked"

    def _draw(self) -> None:
        colour = {"locked": "#183256", "open": "#0b6b4f", "system error": "#8f1d1d"}[self.state]
        shackle = (
            "M24 26V12a9 9 0 0 1 18 0v5" if self.state == "open" else "M8 26V16a8 8 0 0 1 16 0v10"
        )
        digits = "".join(
            f'<span style="{_BOX};'
            + (f"background:#fff;color:{colour}" if at < len(self.entered) else "opacity:.6")
            + f'">{digit}</span>'
            for at, digit in enumerate(self.code)
        )
        self.widget.value = (
            f'<div class="livelab-lock" role="status" style="display:flex;flex-wrap:wrap;gap:20px;'
            f"align-items:center;padding:12px 20px;border-radius:8px;color:#fff;"
            f'background:{colour}"><svg width="54" height="60" viewBox="0 0 46 50">'
            f'<path d="{shackle}" fill="none" stroke="#fff" stroke-width="4"/>'
            f'<rect y="25" width="32" height="24" rx="4" fill="#fff"/></svg><span>{digits}</span>'
            f'<b style="font-size:28px">{self.state.upper()}</b>'
            f'<b style="font-size:20px;color:#ffc846">{"HEAVY METAL MODE" * self.heavy_metal}</b>'
            "</div>"
        )


class _Lab(Protocol):
    """What the panel needs of a Lab, which it cannot import: the console offers these samples."""

    runners: Runners

    def talk(self, *, camera: bool, opening_prompt: str, keepalive: str) -> Any: ...


class ScannerPanel:
    """A console for the scanner, with a lock above it.

    On Gemini it uses the real camera. The simulator cannot see, so there it has a button for each
    drawn card, which is sent as camera frames in the camera's place.

    Attributes:
        lock: The `Lock`.
        console: The console of `lab.talk()`, with an opening prompt, a keepalive and the default
            config, whose compression lets a call with video outlive two minutes.

    Example:
        >>> panel = ScannerPanel(Lab(samples.scanner))
        >>> panel  # press Start
        >>> recording = panel.console.stop()
    """

    def __init__(self, lab: _Lab, code: Sequence[int] = (3, 1, 4)) -> None:
        self.lock = Lock(code)
        simulated = bool(lab.runners.backend.tag)
        self.console = lab.talk(
            camera=not simulated,
            opening_prompt=gestures.OPENING_PROMPT,
            keepalive=gestures.SCAN_PROMPT,
        )
        self.console.listeners.append(self.lock.on_event)
        self._scans, self._problem = ThreadPoolExecutor(1), ipywidgets.HTML()
        if simulated:
            controls = [self._button(f"Card: {name}", name) for name in gestures.GESTURES]
            note = (
                "<b>SIMULATED. The cards are a stand-in:</b> the simulator cannot see, so a "
                "function reads these drawings from their pixels. Press Start, then pick cards."
            )
        else:
            controls = [self._button("Scan now", None)]
            note = "Press Start, and hold up your fingers. It scans after 10 s without a turn."
        buttons = ipywidgets.HBox(controls, layout={"flex_flow": "row wrap"})
        self.widget = self.console.widget
        above = self.lock.widget, ipywidgets.HTML(note), buttons, self._problem
        self.widget.children = above + self.widget.children

    def _button(self, label: str, gesture: str | None) -> ipywidgets.Button:
        button = ipywidgets.Button(description=label, layout={"width": "auto"})
        button.on_click(lambda _: self._scans.submit(self._scan, gesture))
        return button

    def _scan(self, gesture: str | None) -> None:
        """Asks for a scan, since video alone starts no turn."""
        self._problem.value = ""
        try:
            if gesture:
                self.console.hold_image(gestures.card(gesture))
            self.console.send_text(gestures.SCAN_PROMPT)
            self.console.wait_for_reply(10)
        except Exception as error:
            if self.lock.state != "system error":  # that ends the call on purpose
                self._problem.value = html.escape(str(error))
        if gesture == "rude":  # or it would end the next call too
            self.console.hold_image(None)

    def _ipython_display_(self) -> None:
        self.console._ipython_display_()
