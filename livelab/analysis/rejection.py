"""Why a setup was refused, by the client library or the server, and which field to change."""

import re
from typing import NamedTuple

from pydantic.alias_generators import to_snake

from livelab.journal.records import Record, Trace

# The service cuts reasons at 123 bytes and words them by platform, so each is known by a fragment.
# Fragment, the field at fault, what it means, the fix. The first match wins.
CAUSES = [
    (
        "The session service raised",
        "",
        "The model was never called.",
        "Check that the database of session_service= is running and can be written to.",
    ),
    (
        "modalit|non-audio request",
        "response_modalities",
        "A live model gives one modality, and a native-audio model gives only AUDIO.",
        'RunConfig(response_modalities=["AUDIO"]), and read event.output_transcription.text.',
    ),
    (
        "requested voice|speaker voice",
        "speech_config",
        "The model has no voice of that name.",
        'Choose a prebuilt voice: ll.vary(voice_name=["Kore"]).',
    ),
    (
        "locations/global",
        "",
        "Vertex AI serves no live model from the location global.",
        "Set GOOGLE_CLOUD_LOCATION=us-central1.",
    ),
    (
        "is not found for API|bidiGenerateContent\\b(?! session)|publisher model",
        "model",
        "That model is not a live model, or is not served on this platform or in this location.",
        'Name a live model: Agent(model="gemini-3.8-live"). On Vertex AI, also set '
        "GOOGLE_CLOUD_LOCATION=us-central1.",
    ),
    (
        "api key|unregistered callers|credential|HTTP 40[13]",
        "",
        "The key or credentials were refused.",
        "Set GOOGLE_API_KEY to a valid key, in the environment or the agent's .env.",
    ),
    (
        "quota|resource.*exhausted|HTTP 429",
        "",
        "The project is out of quota.",
        "Wait, run fewer sessions at once (concurrency=1), or raise the project's quota.",
    ),
    (
        "transparent",
        "session_resumption.transparent",
        "Only Vertex AI takes transparent, whether True or False.",
        "RunConfig(session_resumption=types.SessionResumptionConfig())",
    ),
    (
        "session not found",
        "session_resumption.handle",
        "The resumption handle is wrong or has expired.",
        "RunConfig(session_resumption=types.SessionResumptionConfig())",
    ),
    (
        "affective",
        "enable_affective_dialog",
        "This model has no affective dialog.",
        "RunConfig(enable_affective_dialog=None)",
    ),
    (
        "thinking",
        "thinking_config",
        "This model does not take these thinking settings.",
        "Change thinking_config in the agent's generate_content_config as the reason says.",
    ),
    (
        "code execution",
        "support_cfc",
        "This model has no code execution, which support_cfc and code executors ask for.",
        "RunConfig(support_cfc=False), and remove the agent's code_executor.",
    ),
]


class Cause(NamedTuple):
    """What a refusal means. `field` is empty if no setting is at fault, or none can be named."""

    field: str
    meaning: str
    fix: str


class Rejection(NamedTuple):
    """A refused setup: when, what was said, and its cause."""

    t_s: float
    evidence: str
    field: str
    meaning: str
    fix: str


def closed_badly(close: Record) -> bool:
    """Whether a connection was dropped, or closed by the server with an error."""
    return bool(close.data["by"] != "client" and close.data["code"] != 1000)


def rejection(trace: Trace) -> Rejection | None:
    """Why the call ended before its last setup was accepted, if it did."""
    if not trace.end or trace.end.data["cause"] not in ("closed", "setup-timeout", "error"):
        return None
    opened = max((record.seq for record in trace.of("open")), default=-1)
    since = [record for record in trace.records if record.seq > opened]
    if any("setupComplete" in record.data.get("frame", ()) for record in since):
        return None
    if opened < 0 and trace.of("event"):  # an untapped model that did answer
        return None
    close = next((r for r in since if r.kind == "close" and r.data["by"] == "server"), None)
    if close:
        said = close.data["reason"]
        evidence = f'The server refused the setup with close code {close.data["code"]}: "{said}"'
    else:
        said = trace.end.data["message"]
        evidence = f"The call failed before its setup was accepted: {said}"
    cause = explain(said)
    if not (close or cause.meaning) and trace.end.data["cause"] == "error":
        cause = cause._replace(fix="Check the network, and the agent's callbacks and toolsets.")
    return Rejection((close or trace.end).t_s, evidence, *cause)


def explain(said: str) -> Cause:
    """The cause behind a close reason or a client's error. Its meaning is empty if unknown."""
    for fragment, field, meaning, fix in CAUSES:
        if re.search(fragment, said, re.IGNORECASE):
            return Cause(field, meaning, fix)
    if named := re.search(r'Unknown name "(\w+)"|(\w+) parameter is (?:not|only) supported', said):
        field = to_snake(named[1] or named[2])
        return Cause(field, f"This platform does not know {field}.", f"Leave it out: {field}=None.")
    return Cause("", "", "Check the network and the model, then take settings away one by one.")
