"""Takes what was said out of a trace, for a bug report."""

from dataclasses import replace
from typing import Any

from livelab.journal.records import Trace

OMITTED = "[omitted]"
# Everything below these keys is the user's, the model's or a tool's own content.
_CONTENT = {
    *("text", "instruction", "description", "traceback", "errorMessage", "thoughtSignature"),
    *("args", "response", "output", "stateDelta", "agentState", "customMetadata"),
    *("custom_metadata", "labels", "groundingMetadata", "citationMetadata", "words"),
    *("executableCode", "codeExecutionResult", "fileData", "requestedToolConfirmations"),
    *("customVocabulary", "custom_vocabulary", "adaptationPhrases", "adaptation_phrases"),
}


def without_words(trace: Trace) -> Trace:
    """The same call with its timing, settings and shape, but no text or tool data."""
    manifest = _omit(trace.manifest)
    manifest["omitted"] = sorted({*trace.manifest["omitted"], "words"})
    records = [replace(record, data=_omit(record.data)) for record in trace.records]
    return replace(trace, manifest=manifest, records=records)


def _omit(value: Any) -> Any:
    if isinstance(value, list):
        return [_omit(item) for item in value]
    if isinstance(value, dict):
        return {k: _blank(item) if k in _CONTENT else _omit(item) for k, item in value.items()}
    return value


def _blank(value: Any) -> Any:
    if not value:
        return value
    if isinstance(value, dict):
        return {OMITTED: OMITTED}
    return [OMITTED] if isinstance(value, list) else OMITTED
