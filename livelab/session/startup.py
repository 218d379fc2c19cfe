"""Readies ADK for a first call."""

import contextlib
import logging
import traceback
from functools import cache
from importlib import import_module

from livelab.recorder.tap import current_taps

_LATE_IMPORTS = (
    *("google.adk.flows.llm_flows.auto_flow", "google.adk.auth.auth_preprocessor"),
    *("google.adk.live._live_llm_flow", "google.adk.live._runner_utils"),
    *("google.adk.workflow._workflow", "google.adk.workflow._dynamic_node_scheduler"),
    *("google.auth.aio.credentials", "httpcore2", "truststore", "encodings.idna"),
)


@cache
def import_adk() -> None:
    """Imports now what ADK's first call would import on the loop, holding up every other call."""
    for module in _LATE_IMPORTS:
        with contextlib.suppress(ImportError):  # if ADK moves one, a first call is only slower
            import_module(module)


@cache
def screen_logs() -> None:
    """Screens what ADK logs during calls. Only the lab's own thread and `livelab serve` ask."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith(("google_adk", "google_genai")):
            logging.getLogger(name).addFilter(_screen)


def _screen(record: logging.LogRecord) -> bool:
    """Within a call, log lines lose their secrets, and errors that findings report are dropped."""
    if (taps := current_taps.get()) is None:
        return True
    if str(record.msg).startswith('App "%s" can transfer'):  # about caching, which live mode lacks
        return False
    if error := record.exc_info and record.exc_info[1]:
        record.exc_text = taps.secrets.scrub("".join(traceback.format_exception(error)).rstrip())
        record.exc_info = None
    record.msg, record.args = taps.secrets.scrub(record.getMessage()), None
    return record.levelno < logging.ERROR or not record.name.endswith(("_llm_flow", ".runners"))
