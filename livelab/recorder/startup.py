"""Readies ADK for a first call: its late imports are made, and its loggers screened."""

import contextlib
import logging
import traceback
from functools import cache
from importlib import import_module

from livelab.recorder.tap import current_wire
from livelab.recorder.watching import current_tools

_LATE_IMPORTS = (
    *("google.adk.flows.llm_flows.auto_flow", "google.adk.auth.auth_preprocessor"),
    *("google.adk.live._live_llm_flow", "google.adk.live._runner_utils"),
    *("google.adk.workflow._workflow", "google.adk.workflow._dynamic_node_scheduler"),
    *("google.auth.aio.credentials", "httpcore2", "truststore", "encodings.idna"),
)


def _screen(record: logging.LogRecord) -> bool:
    """Within a call, ADK's log lines lose their secrets, and errors that we report are dropped."""
    if str(record.msg).startswith('App "%s" can transfer'):  # about caching, which live lacks
        return False
    wire, tools = current_wire.get(), current_tools.get()
    if wire is None or tools is None:
        return True
    error = record.exc_info[1] if record.exc_info else None
    if error:
        tools.raised(error)  # the only trace that a streaming tool's failure leaves
        record.exc_text = wire.journal.scrub("".join(traceback.format_exception(error)).rstrip())
        record.exc_info = None
    record.msg, record.args = wire.journal.scrub(record.getMessage()), None
    return record.levelno < logging.ERROR or not record.name.endswith(("_llm_flow", ".runners"))


@cache
def warm_up() -> None:
    """Import now what ADK's first call would import on the loop, and screen its loggers."""
    for module in _LATE_IMPORTS:
        with contextlib.suppress(ImportError):  # if ADK moves one, a first call is only slower
            import_module(module)
    for name in list(logging.root.manager.loggerDict):
        if name.startswith(("google_adk", "google_genai")):
            logging.getLogger(name).addFilter(_screen)
