"""Asks the ADK text model that the user gave as `replies`."""

import asyncio
import threading
from functools import cache

from google.adk.models import BaseLlm, Gemini
from google.adk.models.llm_request import LlmRequest
from google.genai import types

from livelab.backends.simulator.faults import Hangup
from livelab.backends.simulator.prompt import Prompt, declarations
from livelab.wire import Json

TIMEOUT_S = 120
# Gemini wants each earlier call back with its thought signature, and takes this in place of one.
_NO_SIGNATURE = b"skip_thought_signature_validator"


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """The models' own loop. The lab's will not do, since its clock stands still while they work."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="livelab-replies", daemon=True).start()
    return loop


def ask(model: BaseLlm, prompt: Prompt) -> tuple[str, list[tuple[str, Json]]]:
    """The model's text, and the name and arguments of each of its calls. It blocks."""
    if not prompt.contents or prompt.contents[-1].get("role") == "model":
        return "", []  # its last answer already took in everything that has come
    answer = asyncio.wait_for(_generate(model, prompt), TIMEOUT_S)
    try:
        parts = asyncio.run_coroutine_threadsafe(answer, _loop()).result()
    except Exception as error:
        why = f"{type(error).__name__}: {str(error) or f'no answer in {TIMEOUT_S} s'}"
        raise Hangup(1008, f"The replies model failed: {why}") from error
    calls = [part.function_call for part in parts if part.function_call]
    text = "".join(part.text for part in parts if part.text and not part.thought)
    return text, [(call.name or "", call.args or {}) for call in calls]


async def _generate(model: BaseLlm, prompt: Prompt) -> list[types.Part]:
    config = types.GenerateContentConfig(system_instruction=prompt.instruction or None)
    if functions := declarations(prompt.tools).values():  # only a live model takes `behavior`
        declared = [function | {"behavior": None} for function in functions]
        config.tools = [types.Tool.model_validate({"functionDeclarations": declared})]
    if prompt.schema:
        config.response_schema, config.response_mime_type = prompt.schema, "application/json"
    contents = [types.Content.model_validate(content) for content in prompt.contents]
    for part in (part for turn in contents for part in turn.parts or () if part.function_call):
        part.thought_signature = _NO_SIGNATURE if isinstance(model, Gemini) else None
    request, parts = LlmRequest(model=model.model, contents=contents, config=config), []
    async for response in model.generate_content_async(request):
        if response.content and not response.partial:
            parts += response.content.parts or []
        elif response.error_code:
            raise RuntimeError(f"{response.error_code}: {response.error_message}")
    return parts
