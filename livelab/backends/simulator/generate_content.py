"""Answers generateContent, which text agents call over HTTP. Bytes go in and bytes come out."""

import base64
import http.client
import io
import json
import re
from http import HTTPStatus
from typing import NamedTuple

from livelab import service
from livelab.backends.simulator.connection import MALFORMED
from livelab.backends.simulator.context import CallState, text_tokens
from livelab.backends.simulator.faults import Hangup
from livelab.backends.simulator.prompt import Prompt, declarations, text_of
from livelab.backends.simulator.replies import ToolCall, decide, read_out
from livelab.wire import Json, camel_keys, from_base64


class Post(NamedTuple):
    """An HTTP request. Its headers have lower-case names."""

    path: str
    headers: dict[str, str]
    body: bytes


def read_post(data: bytes) -> Post | None:
    """The request that these bytes hold, or None if more of it is still to come."""
    stream = io.BytesIO(data)
    path = stream.readline().decode("latin-1").partition(" ")[2].partition(" ")[0]
    headers = {name.lower(): value for name, value in http.client.parse_headers(stream).items()}
    length = headers.get("content-length", "")
    whole = len(data) - stream.tell() >= (int(length) if length.isdecimal() else 0)
    return Post(path, headers, stream.read()) if whole and b"\r\n\r\n" in data else None


def respond(state: CallState, post: Post, in_call: bool) -> bytes:
    """The HTTP response to a request. It blocks while the user's `replies` runs.

    Gemini serves no live model this way, so within a call that is refused. Another program may
    name one, since `adk web` does so for a typed message.
    """
    if not (model := re.search(r"([^/]+):(streamG|g)enerateContent", post.path)):
        return error_response("The simulator serves only the Live API and generateContent.", 404)
    if in_call and service.profile_for(model[1]):
        advice = "Give this agent a text model, such as gemini-3.5-flash."
        return error_response(f"{model[1]} is not supported for generateContent. {advice}", 404)
    try:
        answer = json.dumps(_answer(state, _prompt(camel_keys(json.loads(post.body)))))
    except Hangup as hangup:
        return error_response(hangup.reason)
    except MALFORMED as error:
        return error_response(f"The simulator could not read this request: {error!r}")
    if "alt=sse" in post.path:
        return _response(200, f"data: {answer}\r\n\r\n", "text/event-stream")
    return _response(200, f"[{answer}]" if ":stream" in post.path else answer)


def error_response(message: str, status: int = 400) -> bytes:
    """An error as the service words one. Clients do not retry these statuses."""
    return _response(status, json.dumps({"error": {"code": status, "message": message}}))


def _response(status: int, body: str, mime: str = "application/json") -> bytes:
    return (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nContent-Type: {mime}\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n{body}"
    ).encode()


def _prompt(request: Json) -> Prompt:
    contents, config = request["contents"], request.get("generationConfig", {})
    texts = [text_of(content) for content in contents if content.get("role") != "model"]
    # ADK retells what other agents did as a user's turn that begins with these words.
    said = [text for text in texts if text and not text.startswith("For context:")]
    # Nothing is kept between requests, so a call's `then` comes back as its thought signature.
    thens = {
        part["functionCall"].get("id"): json.loads(from_base64(part["thoughtSignature"]))
        for content in contents[-2:]
        for part in content["parts"]
        if "functionCall" in part and "thoughtSignature" in part
    }
    results = [p["functionResponse"] for p in contents[-1]["parts"] if "functionResponse" in p]
    read = [
        read_out(ToolCall(r["name"], then=thens.get(r.get("id"))), r["response"]) for r in results
    ]
    # Where a model cannot have both tools and a schema, ADK declares the schema as this tool.
    tools = request.get("tools", [])
    declared = declarations(tools).get("set_model_response", {}).get("parametersJsonSchema")
    return Prompt(
        text_of(request.get("systemInstruction", {})),
        tools,
        contents,
        words=said[-1] if said else "",
        results=" ".join(read) if read else None,
        schema=config.get("responseJsonSchema") or config.get("responseSchema") or declared,
        live=False,
    )


def _answer(state: CallState, prompt: Prompt) -> Json:
    reply = decide(state.simulator.replies, prompt, state.may_call)
    parts: list[Json] = [{"text": reply.text}] if reply.text or not reply.calls else []
    for number, call in enumerate(reply.calls):
        made = {"id": f"call_{len(prompt.contents)}_{number}", "name": call.name, "args": call.args}
        then = base64.b64encode(json.dumps(call.then).encode()).decode()
        parts.append({"functionCall": made, "thoughtSignature": then})
    asked = text_tokens(prompt.instruction + " ".join(map(text_of, prompt.contents)))
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": asked,
            "candidatesTokenCount": text_tokens(reply.text),
        },
        "modelVersion": "SIMULATED",
    }
