"""A run as it is drawn on a time axis, in the plots and in the replay alike."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from livelab.analysis import Analysis, grouped
from livelab.analysis.tracks import BLOCK_S, RATES
from livelab.wording import clip, count

# Marks differ by shape, so that none depends on colour.
GLYPHS = {"cut-off": "✕", "interruption": "▼", "tool call": "◆", "reconnect": "↻"}
GAPS = ("silence", "hole")  # stretches in which the caller should have heard the agent
_QUIET = 3000  # a track whose peak is lower is not scaled up, or noise would look like speech


class Mark(NamedTuple):
    """A moment or a stretch. `kind` is `turn`, `response`, `frame`, or in `GAPS` or `GLYPHS`."""

    kind: str
    t_s: float
    end_s: float
    text: str = ""


def duration_s(analyses: Sequence[Analysis]) -> float:
    """The length of an axis that holds all these runs, and replies that outlast them."""
    return float(max(a.speaker.end_s.max(initial=max(a.trace.duration_s, 1.0)) for a in analyses))


def peaks(analysis: Analysis, who: str, step_s: float) -> NDArray[np.float64]:
    """One side's loudness in each step, from 0 to 1. Steps are whole milliseconds."""
    if not analysis.has_media:  # when the agent spoke is still known
        level = np.zeros(round(duration_s([analysis]) / step_s))
        for start_s, end_s in analysis.agent_speech if who == "agent" else []:
            level[round(start_s / step_s) : round(end_s / step_s)] = 0.3
        return level
    track = analysis.track(who)
    rate = RATES[track.stream]
    size = round(step_s * rate)
    level = np.zeros(round(track.length_s(analysis.trace) * rate) // size)
    at_once = ceil(BLOCK_S / step_s)
    for first in range(0, len(level), at_once):
        block = level[first : first + at_once]
        pcm = track.render(analysis.trace, first * step_s, (first + len(block)) * step_s)
        steps = pcm.reshape(-1, size)
        block[:] = np.maximum(steps.max(axis=1), -steps.min(axis=1).astype(float))
    return np.asarray(level / level.max(initial=_QUIET))


def marks(analysis: Analysis, step_s: float) -> Iterator[Mark]:
    """What to mark on a run's waveform. Frames within one step count as one."""
    for gap in analysis.gaps:
        yield Mark(*gap, f"{gap.kind} {gap.end_s - gap.t_s:.1f} s")
    for number, turn in enumerate(analysis.turns.to_dict("records")):
        yield Mark("turn", turn["t_s"], turn["t_s"], str(number))
        if turn["response_ms"] >= 0 and pd.notna(turn["audible_s"]):
            yield Mark(
                "response", turn["audible_s"] - turn["response_ms"] / 1000, turn["audible_s"]
            )
        if turn["cut_off"]:
            t_s = turn["speech_end_s"] if pd.notna(turn["speech_end_s"]) else turn["t_s"]
            yield Mark("cut-off", t_s, t_s)
        if turn["interrupted"]:
            yield Mark("interruption", turn["interrupted_s"], turn["interrupted_s"])
    for call in analysis.tools.to_dict("records"):
        end_s = call["ended_s"] if pd.notna(call["ended_s"]) else call["t_s"]
        yield Mark("tool call", call["t_s"], end_s, clip(call["name"], 24))
    for t_s in analysis.connections["opened_s"][1:]:
        yield Mark("reconnect", t_s, t_s)
    for t_s in np.unique(analysis.frames["t_s"] // step_s).tolist():
        yield Mark("frame", t_s * step_s, t_s * step_s)


def score(analysis: Analysis) -> str:
    """Response time with the cut-off rate: a shorter silence buys one with the other."""
    figures = analysis.summary
    parts = [count(int(figures["turns"]), "turn")]
    if stalled := int(figures["stalled_turns"]):
        parts[0] += f" ({stalled} stalled, not counted)"
    timed, rate = pd.notna(figures["response_ms"]), figures["cut_off_rate"]
    if timed:
        parts.append(f"response {figures['response_ms']:,.0f} ms")
    if timed or rate > 0:
        parts.append(f"{rate:.0%} cut off" if pd.notna(rate) else "cut-offs not measured")
    if rate > 0 and (judged := round(figures["cut_offs"] / rate)) != figures["turns"]:
        parts[-1] += f" ({figures['cut_offs']:.0f} of {judged} spoken)"
    if analysis.trace.error:
        parts.append("failed")
    return " · ".join(parts)


def outcomes(analyses: Sequence[Analysis]) -> list[list[Analysis]]:
    """A run of each variant, in groups that said the same words with the same score."""
    groups: dict[tuple[str, ...], list[Analysis]] = {}
    for run in first_runs(analyses, len(analyses))[0]:
        groups.setdefault((score(run), *map(str, run.transcript["text"])), []).append(run)
    return list(groups.values())


def first_runs(analyses: Sequence[Analysis], limit: int) -> tuple[list[Analysis], str]:
    """A run of each of the first variants, unfailed if any is, and what that leaves out."""
    groups = list(grouped(analyses).values())
    runs = [min(group, key=lambda run: bool(run.trace.error)) for group in groups[:limit]]
    notes = []
    if len(groups) > limit:
        notes.append(f"The first {limit} of {len(groups)} variants.")
    if len(analyses) > len(groups):
        notes.append("One run of each variant.")
    if unseen := sum(bool(run.trace.error) for run in set(analyses) - set(runs)):
        notes.append(f"Not drawn: {count(unseen, 'failed run')}.")
    return runs, " ".join(notes)
