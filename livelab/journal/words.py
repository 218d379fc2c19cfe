"""Takes what was said out of a trace, for a bug report."""

import re
from collections.abc import Iterator, Sequence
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
_NAMES_CONTENT = re.compile(rf"\b({'|'.join(_CONTENT)})(=|':)")  # as `vary` names its variants


def without_words(traces: Sequence[Trace]) -> Iterator[Trace]:
    """The same calls with their timing, settings and shape, but no text or tool data."""
    names = list(dict.fromkeys(trace.manifest["name"] for trace in traces))
    for trace in traces:
        manifest = _omit(trace.manifest)
        manifest["omitted"] = sorted({*trace.manifest["omitted"], "words"})
        if _NAMES_CONTENT.search(manifest["name"]):
            manifest["name"] = f"{OMITTED} #{names.index(manifest['name']) + 1}"
        records = [replace(record, data=_omit(record.data)) for record in trace.records]
        yield replace(trace, manifest=manifest, records=records)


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
