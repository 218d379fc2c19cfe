"""A stand-in for sight: drawn gesture cards, and a reply function that reads their pixels.

The simulator cannot see. This reads only these cards, and no real hand.

Example:
    >>> backend = Simulator(replies=gestures.reply, call_tools=gestures.TOOLS)
"""

import io
import math
import re

from PIL import Image, ImageDraw

from livelab.backends.simulator import ToolCall
from livelab.errors import InputError
from livelab.media import read_image

TOOLS = ("report_digit", "trigger_heavy_metal_mode", "trigger_system_error")
OPENING_PROMPT = "Start the scanner."
SCAN_PROMPT = "Scan."

# Which fingers are up, from the thumb to the little finger.
GESTURES = {
    "1": ".|...",
    "2": ".||..",
    "3": ".|||.",
    "4": ".||||",
    "5": "|||||",
    "horns": ".|..|",
    "rude": "..|..",
    "no hand": ".....",
}

_SIZE = (640, 480)
_PAPER, _HAND, _INK = (24, 50, 86), (255, 200, 70), (150, 95, 10)
_KNUCKLES = ((255, 362), (252, 260), (304, 260), (356, 260), (408, 260))
_TIPS = ((140, 250), (238, 95), (304, 70), (366, 92), (430, 140))
_FOLDED = ((285, 340), (252, 225), (304, 218), (356, 222), (408, 232))


def card(gesture: str | int) -> bytes:
    """Draws one of `GESTURES` as a JPEG camera frame."""
    if (fingers := GESTURES.get(str(gesture))) is None:
        raise InputError(f"There is no card {gesture!r}. Use one of: {', '.join(GESTURES)}.")
    image = Image.new("RGB", _SIZE, _PAPER)
    draw = ImageDraw.Draw(image)
    if "|" in fingers:
        for finger, knuckle, tip, folded in zip(fingers, _KNUCKLES, _TIPS, _FOLDED, strict=True):
            end = tip if finger == "|" else folded
            for colour, radius in ((_INK, 26), (_HAND, 23)):
                draw.line([knuckle, end], colour, 2 * radius)
                draw.circle(end, radius, colour)
        draw.rounded_rectangle((229, 250, 431, 410), 60, _HAND, corners=(False, False, True, True))
        draw.rectangle((275, 400, 385, 435), _HAND)
    if gesture == "rude":
        draw.rectangle((214, 105, 394, 180), "black")
        draw.text((304, 142), "CENSORED", "white", anchor="mm", font_size=28)
    draw.text((320, 458), "drawn card, not a camera", "white", anchor="mm", font_size=22)
    return read_image(image)


def read_gesture(frame: bytes | None) -> str:
    """Names the card in a JPEG from the colour at each fingertip. All else is `"no hand"`."""
    try:
        image = Image.open(io.BytesIO(frame or b""), formats=["JPEG"]).convert("RGB").resize(_SIZE)
    except OSError:
        return "no hand"

    def shows(colour: tuple[int, int, int], point: tuple[int, int]) -> bool:
        return math.dist(colour, image.getpixel(point)) < 40  # type: ignore[arg-type]

    if not (shows(_PAPER, (20, 20)) and shows(_HAND, (330, 330))):
        return "no hand"
    fingers = "".join("|" if shows(_HAND, tip) else "." for tip in _TIPS)
    return next((name for name, up in GESTURES.items() if up == fingers), "no hand")


def reply(words: str, frame: bytes | None) -> str | ToolCall | None:
    """Does what the scanner's instruction asks of Gemini. Other talk gets the default reply."""
    if words == OPENING_PROMPT:
        return "Scanner Online."
    if not re.search(r"\bscan\b", words, re.IGNORECASE):
        return None
    match read_gesture(frame):
        case "no hand":
            return "Waiting."
        case "horns":
            return ToolCall("trigger_heavy_metal_mode", {}, then="Rock on.")
        case "rude":
            return ToolCall("trigger_system_error", {}, then="")
        case digit:
            return ToolCall("report_digit", {"count": int(digit)}, then=f"{digit}.")
