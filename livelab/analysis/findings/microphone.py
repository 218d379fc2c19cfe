"""Faults in what the microphone sent."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from livelab.analysis.conversation import Conversation
from livelab.analysis.findings.rule import Finding, Found, Rule, blob_types, require
from livelab.analysis.tracks import seconds, submitted
from livelab.journal.records import Packets, Trace
from livelab.media import MIC_RATE

# Bytes a second over two. Stereo or float32 at 16 kHz measures 32,000.
COMMON_RATES = np.array([8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000, 88200, 96000])
PACE_WINDOW_S = 2.5
SEND_PCM = (
    "Send mono 16-bit PCM and state its true rate: "
    'types.Blob(data=pcm, mime_type="audio/pcm;rate=16000").'
)
HEADERS = {b"RIFF": "A WAV", b"OggS": "An Ogg", b"\x1aE\xdf\xa3": "A WebM"}
PROBE_BYTES = 16_000  # judged together to be float32 or not
BLOCK_BYTES = 100 * PROBE_BYTES


def _measured_rate(packets: Packets) -> int | None:
    """The sample rate at which these arrived, if they mostly came at a microphone's even pace."""
    t_s, samples = packets["t_s"], np.cumsum(packets["bytes"], dtype=float) / 2
    edges = np.searchsorted(t_s, np.arange(t_s[0], t_s[-1], PACE_WINDOW_S))
    votes = []
    for first, last in pairwise(edges):
        if last - first < 2:
            continue
        elapsed, got = (
            t_s[first : last + 1] - t_s[first],
            samples[first : last + 1] - samples[first],
        )
        rate = got[-1] / elapsed[-1]
        nearest = COMMON_RATES[np.abs(COMMON_RATES - rate).argmin()]
        even = np.abs(got - rate * elapsed).max() < 0.1 * got[-1]
        votes.append(int(nearest) if even and abs(rate / nearest - 1) < 0.04 else None)
    return Counter(votes).most_common(1)[0][0] if votes else None


def _queued_s(packets: Packets, offset: int) -> float:
    """When the packet holding this byte of the stream was queued."""
    return float(packets["t_s"][np.searchsorted(packets["offset"][1:], offset, "right")])


def audio_pace(call: Conversation) -> Found:
    queued = submitted(call.trace, "mic")
    for declared in np.unique(queued["rate"]).tolist():
        packets = queued[queued["rate"] == declared]
        measured, t_s = _measured_rate(packets), packets["t_s"][0]
        label = f"{declared:,} Hz" if declared else f"with no rate, which means {MIC_RATE:,} Hz"
        ratio = measured / (declared or MIC_RATE) if measured else 1
        if abs(ratio - 1) > 0.05:
            yield Finding(
                "error",
                t_s,
                f"Audio labelled {label} arrived at {measured:,} samples a second, so the model "
                f"hears it at {1 / ratio:.2f} times its speed."
                + (" Stereo or float32 also doubles the rate." if ratio == 2 else ""),
                f"Resample to 16 kHz mono int16, or label it truly: "
                f'mime_type="audio/pcm;rate={measured}".',
            )
        elif not declared and any(m == "audio/pcm" for _, m in blob_types(call.trace)):
            seen = f"It arrived at {measured:,}." if measured else "Its pace cannot confirm that."
            yield Finding("note", t_s, f"Audio was labelled {label}. {seen}", SEND_PCM)


def _blocks(trace: Trace, overlap: int = 0) -> Iterator[tuple[int, bytes]]:
    """The microphone's bytes a block at a time, each with its offset. None without media."""
    offset = 0
    while data := trace.media("mic", offset, BLOCK_BYTES + overlap):
        yield offset, data
        offset += BLOCK_BYTES


def audio_container(call: Conversation) -> Found:
    trace = call.trace
    for t_s, mime_type in blob_types(trace):
        if mime_type.startswith("audio/") and not mime_type.lower().startswith("audio/pcm"):
            yield Finding("error", t_s, f"Audio was sent as {mime_type}, not raw PCM.", SEND_PCM)
    require(call, "mic")
    packets, unseen = submitted(trace, "mic"), dict(HEADERS)
    starts = packets["offset"].copy()  # contiguous, to be searched many times
    for offset, data in _blocks(trace, overlap=4):
        first, stop = starts.searchsorted([offset, offset + BLOCK_BYTES])
        for at in (starts[first:stop] - offset).tolist():
            if kind := unseen.pop(data[at : at + 4], None):
                t_s = _queued_s(packets, offset + at)
                yield Finding(
                    "error",
                    t_s,
                    f"{kind} file's header is in the audio at {t_s:.1f} s, and is heard as sound.",
                    f"Decode the file first. {SEND_PCM}",
                )


def audio_floats(call: Conversation) -> Found:
    require(call, "mic")
    floats: list[int] = []  # the offsets of the probes that hold floats
    for offset, data in _blocks(call.trace):
        probes = np.frombuffer(data[: len(data) // PROBE_BYTES * PROBE_BYTES], "<f4")
        # Read as floats, int16 sound is wildly large or small, while real floats lie within 1.
        with np.errstate(invalid="ignore"):
            size = np.abs(probes.reshape(-1, PROBE_BYTES // 4)[:, ::40])
            within = ((size > 1e-7) & (size <= 1)).mean(axis=1) > 0.9
        floats += (offset + np.flatnonzero(within) * PROBE_BYTES).tolist()
    if floats:
        t_s = _queued_s(submitted(call.trace, "mic"), floats[0])
        yield Finding(
            "error",
            t_s,
            f"From {t_s:.1f} s, {len(floats) * PROBE_BYTES // 1000} kB of the audio is float32, "
            "which the model hears as loud noise.",
            'Convert it first: (np.clip(samples, -1, 1) * 32767).astype("<i2").tobytes().',
        )


def mic_silent(call: Conversation) -> Found:
    trace = call.trace
    if trace.manifest["source"] == "script":  # its silence is exact zeros by design
        return
    packets = submitted(trace, "mic")
    if seconds(packets, "mic").sum() < 2.9:
        return
    require(call, "mic")
    first_s, last_s = packets["t_s"][[0, -1]]
    if not any(np.frombuffer(data, np.uint8).any() for _, data in _blocks(trace)):
        yield Finding(
            "warning",
            first_s,
            f"All {len(packets):,} microphone packets from {first_s:.1f} s to {last_s:.1f} s are "
            "exact zeros. Even a quiet room has noise, so the device is muted or the wrong one.",
            "Unmute it or choose another input, and check that the browser may use the "
            "microphone in the system's privacy settings.",
        )


RULES = [
    Rule("audio-format", audio_pace),
    Rule("audio-format", audio_container),
    Rule("audio-format", audio_floats),
    Rule("mic-silent", mic_silent),
]
