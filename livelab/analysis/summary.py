"""One run in figures, which comparisons average and views quote."""

from math import nan
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from livelab.analysis import Analysis

PACKETS = {
    "mic_packets": ("mic", "sent"),
    "camera_frames": ("camera", "sent"),
    "speaker_packets": ("speaker", "received"),
}


def summarize(analysis: Analysis) -> dict[str, float]:
    """See `Analysis.summary`."""
    turns = analysis.turns
    asked = turns[turns["prompt"].isna()]
    timed = asked[~asked["stalled"]]
    cut_off = timed["cut_off"][timed["spoken"]].dropna().astype(float)
    heard = analysis.has_media or not asked["spoken"].any()
    counts = analysis.counters.set_index(["stream", "hop"])["count"].astype(float).to_dict()
    return {
        "turns": len(asked),
        "response_ms": timed["response_ms"].dropna().median() if heard else nan,
        "cut_off_rate": cut_off.mean(),
        "cut_offs": cut_off.sum() if heard else nan,
        "interruptions": asked["interrupted"].sum(),
        "stop_ms": timed["stop_ms"].dropna().median(),
        "unanswered": len(analysis.unanswered) if heard else nan,
        "tool_ms": timed["tool_ms"].dropna().median(),
        "stalled_turns": asked["stalled"].sum(),
        **{name: counts[key] for name, key in PACKETS.items()},
        "tokens": turns["total_tokens"].astype(float).sum(min_count=1),
        "cost_usd": turns["cost_usd"].sum(min_count=1),
    }
