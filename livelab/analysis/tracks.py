"""Audio packets laid out on the session's time axis."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from livelab.errors import LabError
from livelab.journal.records import MAX_SECONDS, Packets, Trace
from livelab.media import MIC_RATE, SPEAKER_RATE, Pcm, resample
from livelab.speech.cache import SharedResults
from livelab.wire import member

type Times = NDArray[np.float64]
type Span = tuple[float, float]

RATES = {"mic": MIC_RATE, "speaker": SPEAKER_RATE}
LONGEST_S = 2 * MAX_SECONDS  # audio may outlast its call
GAP_S = 0.03  # a delay that lasts is a gap from this size
JITTER_S = 0.25  # and any delay that is never made up, from this size
CATCH_UP_S = 2.0  # how soon late packets must be back on time to count as only late
FRAME_S = 0.005
AUDIBLE = 100  # peak, about -50 dBFS
BLOCK_S = 32  # with its margins, a whole number of the detector's windows
MARGIN_S = 1.6

_scanned: SharedResults[list[Span]] = SharedResults(2048)


@dataclass(frozen=True, eq=False)
class Track:
    """Pieces of a stream's media file in order, and when each starts to sound."""

    stream: str
    pieces: Packets
    start_s: Times

    @cached_property
    def end_s(self) -> Times:
        """When each piece has finished sounding."""
        return self.start_s + seconds(self.pieces, self.stream)

    @property
    def fingerprint(self) -> int:
        """Differs between tracks of one call that sound different."""
        return hash((self.pieces.tobytes(), self.start_s.tobytes()))

    def length_s(self, trace: Trace) -> float:
        """How long the track is from the session's start."""
        length_s = max(trace.duration_s, float(self.end_s.max(initial=0.0)))
        if not length_s <= LONGEST_S:
            raise LabError(
                f"This call's audio would last {length_s / 3600:.0f} hours, and the limit is "
                f"{LONGEST_S // 3600}. Its counters and wire can still be read."
            )
        return length_s

    def during(self, start_s: float, stop_s: float) -> Track:
        """The pieces that sound between two times."""
        part = slice(self.end_s.searchsorted(start_s, "right"), self.start_s.searchsorted(stop_s))
        return Track(self.stream, self.pieces[part], self.start_s[part])

    def render(self, trace: Trace, start_s: float, stop_s: float) -> Pcm:
        """The samples between two times, with silence where nothing sounded."""
        rate, part = RATES[self.stream], self.during(start_s, stop_s)
        origin = round(start_s * rate)
        pcm = np.zeros(max(0, round(stop_s * rate) - origin), np.int16)
        offset, size, declared = (part.pieces[name] for name in ("offset", "bytes", "rate"))
        seamless = (
            (offset[1:] == offset[:-1] + size[:-1])
            & (declared[1:] == declared[:-1])
            & (np.abs(part.start_s[1:] - part.end_s[:-1]) < 1e-6)
        )
        for first, stop in runs(seamless) if len(size) else []:
            data = trace.media(self.stream, int(offset[first]), int(size[first:stop].sum()))
            run = np.frombuffer(data, np.int16, len(data) // 2)
            if len(run) and declared[first] not in (0, rate):
                run = resample(run, int(declared[first]), rate)
            at = round(part.start_s[first] * rate) - origin
            run, room = run[max(0, -at) :], pcm[max(0, at) :]
            room[: len(run)] = run[: len(room)]
        return pcm

    def scan(self, trace: Trace, find: Callable[[Pcm], list[Span]]) -> list[Span]:
        """The spans that `find` sees in the track, looking at a block at a time.

        Results are remembered, so each look at a running call reads only what is new, and memory
        does not grow with the call.
        """

        def look(start_s: float, stop_s: float) -> list[Span]:
            spans = find(self.render(trace, start_s, stop_s))
            return [(start_s + start, start_s + end) for start, end in spans]

        spans: list[Span] = []
        length_s = self.length_s(trace)
        for block_s in range(0, math.ceil(length_s), BLOCK_S):
            window = max(0, block_s - MARGIN_S), min(length_s, block_s + BLOCK_S + MARGIN_S)
            part = self.during(*window)
            key = (trace.folder, trace.manifest["started"], find, window, part.fingerprint)
            for start_s, end_s in _scanned.get(key, look, *window) if len(part.pieces) else []:
                start_s, end_s = max(start_s, block_s), min(end_s, block_s + BLOCK_S)
                if start_s >= end_s:
                    continue
                if spans and spans[-1][1] == start_s:  # it goes on from the block before
                    start_s = spans.pop()[0]
                spans.append((start_s, end_s))
        return spans


def seconds(packets: Packets, stream: str) -> Times:
    """How long each audio packet lasts at the rate that it declares."""
    rate = np.where(packets["rate"] > 0, packets["rate"], RATES[stream])
    return np.asarray(packets["bytes"] / 2 / rate, np.float64)


def runs(joins: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """Index ranges of the runs of items, given whether each next item joins the one before."""
    edges = [0, *(np.flatnonzero(~joins) + 1).tolist(), len(joins) + 1]
    return list(pairwise(edges))


def submitted(trace: Trace, stream: str) -> Packets:
    """The microphone's or camera's packets at the first hop that was seen, which kept the media."""
    return trace.packets(stream, "queued" if "queue" in trace.manifest["observed"] else "sent")


def delivered(trace: Trace) -> Packets:
    """The agent's audio at the last hop that was seen before the client's speaker."""
    hop = "yielded" if "events" in trace.manifest["observed"] else "received"
    return trace.packets("speaker", hop)


def interruptions(trace: Trace) -> list[tuple[int, float]]:
    """For each `interrupted` that the client got: how many packets came before it, and its time."""
    if "events" in trace.manifest["observed"]:
        told = [(record, record.data) for record in trace.of("event")]
    else:
        told = [(r, member(r.data["frame"], "serverContent", dict)) for r in trace.of("received")]
    seq = delivered(trace)["seq"].astype(np.int64)
    return [(int(seq.searchsorted(r.seq)), r.t_s) for r, body in told if body.get("interrupted")]


def split(packets: Packets, offsets: list[int]) -> list[slice]:
    """The packets from each of these offsets in the media file up to the next."""
    edges = np.searchsorted(np.maximum.accumulate(packets["offset"]), offsets).tolist()
    return [slice(first, stop) for first, stop in pairwise([*edges, len(packets)])]


def cut_short(trace: Trace) -> bool:
    """Whether a damaged recording has lost the end of a media file."""
    stored = [(stream, submitted(trace, stream)) for stream in ("mic", "camera")]
    return bool(trace.damage) and any(
        (packets["offset"] + packets["bytes"]).max(initial=0) > trace.media_bytes[stream]
        for stream, packets in (*stored, ("speaker", delivered(trace)))
    )


def microphone(trace: Trace) -> Track:
    """The user's audio as it was spoken: late packets are moved back, and real gaps are kept."""
    packets = submitted(trace, "mic")
    count, arrived = len(packets), packets["t_s"]
    if not count:
        return Track("mic", packets, np.empty(0))
    lasts = seconds(packets, "mic")
    before = np.cumsum(lasts) - lasts
    # A packet's lag behind the audio so far is the gaps so far plus its own lateness. Lateness is
    # made up soon after, so the least lag among the packets that follow leaves only the gaps.
    lag = np.append(arrived - lasts - before, np.inf)
    index = np.arange(count)
    ahead = np.clip(np.searchsorted(arrived, arrived + CATCH_UP_S), index + 1, index + 500)
    gaps = np.minimum.reduceat(lag, np.column_stack([index, ahead]).ravel())[::2]
    steady = before[ahead - 1] - before > CATCH_UP_S / 2
    proof = np.maximum.accumulate(gaps - np.where(steady, GAP_S, JITTER_S))
    start_s, first, shift = np.empty(count), 0, 0.0
    while first < count:
        burst = before[first] + gaps[first] < arrived[first] - 1.0  # faster than it was spoken
        shift = max(shift, arrived[first] - before[first] if burst else gaps[first])
        stop = max(first + 1, int(np.searchsorted(proof, shift, "right")))
        start_s[first:stop] = before[first:stop] + shift
        first = stop
    return Track("mic", packets, start_s)


def speaker(trace: Trace) -> Track:
    """The agent's audio as it was played. With no record of that, as a speaker would play it."""
    played = trace.packets("speaker", "played")
    if not len(played) + len(trace.packets("speaker", "discarded")):
        return _modelled_speaker(trace)
    # A client's reports jitter, so a packet that follows closely on the last is taken as seamless.
    lasts = seconds(played, "speaker")
    lag = played["t_s"] - (np.cumsum(lasts) - lasts)
    resumes = np.diff(lag, prepend=-np.inf) > GAP_S
    return Track("speaker", played, _queue_up(np.where(resumes, played["t_s"], 0), lasts))


def _modelled_speaker(trace: Trace) -> Track:
    """For a call with no record of playback: each packet plays at once, until an interruption."""
    pieces = delivered(trace).copy()
    start_s, first = np.empty(len(pieces)), 0
    for stop, flush_s in [*interruptions(trace), (len(pieces), np.inf)]:
        part = pieces[first:stop]
        lasts = seconds(part, "speaker")
        start_s[first:stop] = _queue_up(part["t_s"], lasts)
        share = np.clip((flush_s - start_s[first:stop]) / np.maximum(lasts, 1e-9), 0, 1)
        part["bytes"] = np.where(share < 1, part["bytes"] * share // 2 * 2, part["bytes"])
        first = stop
    sounded = pieces["bytes"] > 0
    return Track("speaker", pieces[sounded], start_s[sounded])


def _queue_up(ready_s: Times, lasts: Times) -> Times:
    """When each piece starts if it waits for the one before to end."""
    before = np.cumsum(lasts) - lasts
    return before + np.maximum.accumulate(ready_s - before)


def stereo(trace: Trace, user: Track, agent: Track, stop_s: float) -> Iterator[Pcm]:
    """Both sides at 24 kHz. Blocks keep memory from growing with the call."""
    for start_s in range(0, math.ceil(stop_s), BLOCK_S):
        right = agent.render(trace, start_s, min(start_s + BLOCK_S, stop_s))
        # A second to spare on each side keeps the resampler's own edges out of the block.
        left = user.render(trace, start_s - 1, min(start_s + BLOCK_S, stop_s) + 1)
        left = resample(left, MIC_RATE, SPEAKER_RATE)[SPEAKER_RATE:]
        yield np.column_stack([left[: len(right)], right])


def audible(pcm: Pcm) -> list[Span]:
    """Where the agent's audio can be heard."""
    size = round(FRAME_S * SPEAKER_RATE)
    frames = pcm[: len(pcm) // size * size].reshape(-1, size)
    loud_s = np.flatnonzero((np.abs(frames) > AUDIBLE).any(axis=1)) * np.float64(FRAME_S)
    return bridged(loud_s, loud_s + FRAME_S, 2 * FRAME_S)


def bridged(start_s: Times, end_s: Times, pause_s: float) -> list[Span]:
    """Spans in order, joined across pauses shorter than this."""
    near = start_s[1:] - end_s[:-1] < pause_s
    return [(float(start_s[a]), float(end_s[b - 1])) for a, b in runs(near) if len(start_s)]


def joined(spans: list[Span], pause_s: float) -> list[Span]:
    """`bridged`, for a list of spans."""
    start_s, end_s = np.reshape(spans, (-1, 2)).T
    return bridged(start_s, end_s, pause_s)


def covered_s(spans: list[Span]) -> float:
    """The time that these spans cover, counting overlaps once."""
    total_s, until_s = 0.0, -math.inf
    for start_s, end_s in sorted(spans):
        total_s += max(0.0, end_s - max(start_s, until_s))
        until_s = max(until_s, end_s)
    return total_s


def within(spans: list[Span], t_s: float) -> bool:
    """Whether a time falls in one of these spans, which are in order."""
    begun = bisect_left(spans, (t_s,))
    return begun > 0 and t_s <= spans[begun - 1][1]
