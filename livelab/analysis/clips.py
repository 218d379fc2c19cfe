"""What a script's clean clips tell of a call, whatever a bad line did to them on the way."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from math import inf, nan
from typing import NamedTuple

from livelab.analysis.tracks import Span, Track, seconds
from livelab.analysis.turns import Turn
from livelab.journal.records import Trace

BACKCHANNEL_S = 0.7  # the longest sound that may be only a sign of listening
_BACKCHANNEL = re.compile(r"\b(m+h*m+|h+m+|uh|huh|aha|yeah|yes|yep|ok|okay|right|sure|see)\b")
_NOTICED_S = 1.0  # how long after speech has ended an interruption may still be due to it
_UNHEARD = re.compile(r"\[[\d.]+ s of speech\]")  # the simulator's mark for speech with no words


class Clip(NamedTuple):
    """A scripted clip on the call's time axis, as the caller spoke it."""

    t_s: float
    speech: list[Span]
    text: str | None


def clips(trace: Trace, microphone: Track) -> list[Clip]:
    """The clips that began to be sent. Speech that the call's end cut off is left out."""
    found, offsets = [], microphone.pieces["offset"]
    for record in trace.of("clip"):
        data, delay_s = record.data, record.data.get("delay_ms", 0) / 1000
        if (first := int(offsets.searchsorted(data["offset"], "right")) - 1) < 0:
            continue
        into = (data["offset"] - offsets[first]) / max(1, microphone.pieces["bytes"][first])
        piece_s = seconds(microphone.pieces[first : first + 1], "mic")[0]
        t_s = float(microphone.start_s[first] + into * piece_s) - delay_s
        last_s = float(microphone.end_s[-1])
        speech = [(t_s + a, min(t_s + b, last_s)) for a, b in data["speech"] if t_s + a < last_s]
        found.append(Clip(t_s, speech, data["text"]))
    return found


def false_interruptions(spoken: Sequence[Clip], turns: Sequence[Turn]) -> int:
    """How many turns were interrupted though the caller said nothing, or only "mm-hm"."""
    meant = [(turn.t_s, turn.t_s) for turn in turns if not turn.input.spoken]
    for clip in spoken:
        # A word as short as "stop" is meant, but only the clip's text can tell.
        known = clip.text and not clip.text.startswith("[omitted")
        may_be_aside = not known or _BACKCHANNEL.search(_words(clip.text or ""))
        for start_s, end_s in clip.speech:
            near = [(a, b) for a, b in clip.speech if a - 1 < end_s and start_s < b + 1]
            if not may_be_aside or sum(b - a for a, b in near) > BACKCHANNEL_S:
                meant.append((start_s, end_s))
    times_s = [turn.interrupted_s for turn in turns if turn.interrupted_s is not None]
    return sum(not any(a <= t_s <= b + _NOTICED_S for a, b in meant) for t_s in times_s)


def word_error_rate(spoken: Sequence[Clip], turns: Sequence[Turn]) -> float:
    """Words heard wrongly, missed or added, for each true word of the clips that have a text."""
    if not (truth := _words(" ".join(clip.text or "" for clip in spoken))):
        return nan
    import jiwer

    starts_s, heard = [-inf, *(clip.t_s for clip in spoken[1:])], []
    for turn in turns:
        first, last = (
            bisect_right(starts_s, t_s) - 1 for t_s in (turn.t_s, turn.speech_end_s or turn.t_s)
        )
        known = [bool(clip.text) for clip in spoken[first : last + 1]]
        if turn.input.spoken and any(known):
            if not all(known):  # one turn joins known words to unknown ones
                return nan
            heard.append("".join(turn.input.words))
    return float(jiwer.wer(truth, _words(_UNHEARD.sub("", " ".join(heard)))))


def _words(text: str) -> str:
    """Without case or punctuation, which a transcript is free to choose."""
    text = re.sub(r"['’]", "", unicodedata.normalize("NFKC", text).casefold())
    spaced = (" " if unicodedata.category(char)[0] in "PC" else char for char in text)
    return " ".join("".join(spaced).split())
