"""A scanner that watches the camera and reports hand gestures by calling tools."""

from google.adk.agents import Agent
from google.adk.agents.callback_context import CallbackContext
from google.adk.models.llm_request import LlmRequest
from google.adk.tools.tool_context import ToolContext

LIVE_MODEL = "gemini-3.8-live"
TEXT_MODEL = "gemini-3.5-flash"

INSTRUCTION = """\
You are the gesture scanner of a locked door. You speak in a few words, like a machine.

When you are told to start, say exactly "Scanner Online."

When you are asked to scan, look at the newest camera frame and do one of these things:
- A middle finger, or another rude gesture: call trigger_system_error, and say nothing.
- The horns sign (index and little fingers up): call trigger_heavy_metal_mode, then say "Rock on."
- Any other raised fingers, the thumb included: call report_digit once, then say the number.
- No hand, or you are not sure: call nothing, and say "Waiting."

With no camera, treat a typed description of a hand as what you see.
"""


def report_digit(count: int) -> dict[str, str | int]:
    """Reports how many fingers are raised.

    Args:
        count: The number of raised fingers on one hand, from 1 to 5.
    """
    if count not in range(1, 6):
        return {"error": f"One hand shows 1 to 5 fingers, not {count}. Look again."}
    return {"digit": int(count)}


def trigger_heavy_metal_mode() -> dict[str, str]:
    """Reports the horns sign."""
    return {"mode": "heavy metal"}


def trigger_system_error(tool_context: ToolContext) -> dict[str, str]:
    """Reports a rude gesture. This ends the call."""
    if queue := tool_context.get_invocation_context().live_request_queue:
        queue.close()
    return {"status": "shut down"}


def use_text_model(callback_context: CallbackContext, llm_request: LlmRequest) -> None:
    """Live models have no generateContent, which `adk run` and typed chat in `adk web` use."""
    if not callback_context.get_invocation_context().live_request_queue:
        llm_request.model = TEXT_MODEL


root_agent = Agent(
    name="scanner",
    model=LIVE_MODEL,
    description="Reads hand gestures from the camera.",
    instruction=INSTRUCTION,
    tools=[report_digit, trigger_heavy_metal_mode, trigger_system_error],
    before_model_callback=use_text_model,
)
