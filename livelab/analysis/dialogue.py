"""What each side said, gathered from ADK's events, which a call has even when it is untapped.

Models differ in their order of messages, so this only collects inputs and replies. `matching`
decides which reply answers which input.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

from livelab.analysis.tracks import Span
from livelab.journal.records import Record, Trace
from livelab.wire import Json

LATE_S = 2.0  # how long a transcript may trail, where the audio cannot tell


@dataclass(eq=False)
class Input:
    """One go of the user's, as the server or the queue marked it."""

    t_s: float  # its first sign
    order: float  # the `seq` at which it could be answered; infinite while it is open
    spoken: bool = True
    words: list[str] = field(default_factory=list)
    marked: str | None = None  # who signalled its start and end: "server" or "client"
    end_s: float | None = None
    prompt: str | None = None


@dataclass(eq=False)
class Reply:
    """The model's output up to a turnComplete."""

    t_s: float
    seq: int
    author: str
    owed: bool  # a tool's result, a transfer or unfinished thinking calls for it
    words: list[str] = field(default_factory=list)
    words_s: float | None = None
    written: bool = False  # its words are text, not a transcript
    has_output: bool = False
    interrupted_s: float | None = None
    completed_s: float | None = None
    in_progress: bool = False
    calls: set[str] = field(default_factory=set)
    usage: list[Json] = field(default_factory=list)


class Dialogue:
    """The inputs and replies of a call, each in order.

    Args:
        trace: The call.
        speech: Gives the user's speech. Asked only when the messages alone are ambiguous.
    """

    def __init__(self, trace: Trace, speech: Callable[[], list[Span]]) -> None:
        self.inputs: list[Input] = []
        self.replies: list[Reply] = []
        self._speech = speech
        self._audio_seq = trace.packets("speaker", "yielded")["seq"].tolist()
        self._open: Reply | None = None
        self._voice: Input | None = None  # the latest spoken input
        self._draft: Input | None = None  # partial content, awaiting its last part
        self._prompt: str | None = None
        self._result_seq: int | None = None  # a tool's result that nothing has followed yet
        self._void_calls: set[str] = set()
        self._usage: list[Json] = []
        self._partials: dict[str, list[tuple[list[str], int]]] = {}
        for record in trace.of("queued", "event", "prompt", "open"):
            if record.kind == "event":
                self._event(record)
            elif record.kind == "queued":
                self._request(record)
            elif record.kind == "prompt":
                self._prompt = record.data.get("why")
            else:
                self._close()
                self._partials.clear()
                if self._voice and self._voice.marked == "server":
                    self._end_activity(record)  # the new connection knows nothing of it
        if self.replies:
            self.replies[-1].usage += self._usage
        del self._speech  # it refers to the Analysis, which then only the collector could free

    def _request(self, record: Record) -> None:
        request = record.data
        if "activityStart" in request:
            self._start_activity(record, "client")
        if "activityEnd" in request:
            self._end_activity(record)
        parts = request.get("content", {}).get("parts", [])
        if parts and not any("functionResponse" in part for part in parts):
            typed = self._draft or self._add(Input(record.t_s, inf, False, prompt=self._prompt))
            typed.words += [" " + part["text"] for part in parts if "text" in part]
            self._prompt, self._draft = None, typed if request.get("partial") else None
            if not self._draft:
                typed.order, typed.end_s = record.seq, record.t_s

    def _add(self, new: Input) -> Input:
        self.inputs.append(new)
        if new.spoken:
            self._voice = new
        return new

    def _start_activity(self, record: Record, by: str) -> None:
        if not (self._voice and self._voice.order == inf):
            self._add(Input(record.t_s, inf, marked=by))

    def _end_activity(self, record: Record) -> None:
        if self._voice and self._voice.order == inf:
            self._voice.order, self._voice.end_s = record.seq, record.t_s

    def _event(self, record: Record) -> None:
        event = record.data
        activity = event.get("voiceActivity", {}).get("voiceActivityType")
        if not (self._voice and self._voice.marked == "client"):  # else the server only echoes
            if activity == "ACTIVITY_START":
                self._start_activity(record, "server")
            elif activity == "ACTIVITY_END":
                self._end_activity(record)
        if "inputTranscription" in event:
            heard = event["inputTranscription"]
            self._merge("user", heard, heard.get("finished"), lambda: self._speaker(record).words)
        if "outputTranscription" in event:
            said = event["outputTranscription"]
            self._merge("agent", said, said.get("finished"), lambda: self._words(record))
        for part in event.get("content", {}).get("parts", []):
            if "functionResponse" in part:
                if part["functionResponse"].get("id") not in self._void_calls:
                    self._result_seq = record.seq
            elif event.get("author") == "user" or "fileData" in part:
                continue
            elif "text" in part and not part.get("thought"):
                self._merge("text", part, not event.get("partial"), lambda: self._words(record))
            elif "functionCall" in part:
                self._output(record).calls.add(part["functionCall"].get("id", ""))
            elif "inlineData" in part or event.get("partial"):  # a thought is repeated whole later
                self._output(record)
        if "usageMetadata" in event:
            self._usage.append(event["usageMetadata"])
        if event.get("interrupted"):
            reply = self._reply(record)
            if reply.interrupted_s is None:
                reply.interrupted_s = record.t_s
            self._void_calls |= reply.calls
            self._result_seq = None
        if event.get("turnComplete"):
            reply = self._reply(record)
            reply.completed_s = record.t_s
            reply.in_progress = event.get("interactionStatus") == "IN_PROGRESS"
            self._close()

    def _merge(self, side: str, piece: Json, final: object, home: Callable[[], list[str]]) -> None:
        """Add a piece of text. ADK follows partial pieces with their sum, perhaps much later."""
        text, partials = piece.get("text") or "", self._partials.setdefault(side, [])
        if final and partials:
            if text and text != "".join(words[at] for words, at in partials):  # a revision
                for words, at in partials:
                    words[at], text = text, ""
            partials.clear()
        elif text or not final:
            words = home()
            words.append(text)
            if not final:
                partials.append((words, len(words) - 1))

    def _speaker(self, record: Record) -> Input:
        """The input that a fragment of the user's transcript belongs to."""
        voice, reply = self._voice, self.replies[-1] if self.replies else None
        # After a transfer, a model that marks speech may have given way to one that does not.
        done = voice and voice.words and reply and voice.order < reply.seq
        if voice and (voice.marked == "client" or (voice.marked and not done)):
            earlier = self.inputs[-2] if len(self.inputs) > 1 else voice
            trails = earlier.marked == "client" and record.t_s - (earlier.end_s or -inf) < LATE_S
            return earlier if trails and voice.order == inf and not earlier.words else voice
        if voice and voice is self.inputs[-1] and (not reply or voice.order > reply.seq):
            return voice
        if reply and self._trails(record, reply):
            earlier_seq = self.replies[-2].seq if len(self.replies) > 1 else -1
            if not self.inputs or self.inputs[-1].order < earlier_seq:  # all of it came late
                return (
                    voice if voice and reply.owed else self._add(Input(reply.t_s, reply.seq - 0.5))
                )
            if voice is self.inputs[-1]:
                return voice
        return self._add(Input(record.t_s, record.seq))

    def _trails(self, record: Record, reply: Reply) -> bool:
        """Whether a fragment that follows a reply's start is about speech from before it."""
        if reply is not self._open or reply.interrupted_s is not None:
            return False
        speech = self._speech()
        started = bisect_left(speech, (record.t_s,))
        return speech[started - 1][1] <= reply.t_s if started else record.t_s - reply.t_s < LATE_S

    def _reply(self, record: Record) -> Reply:
        if self._open is None:
            author, last = record.data.get("author", ""), self.replies[-1] if self.replies else None
            owed = last is not None and (last.in_progress or last.author != author)
            if self._result_seq is not None:
                since, until = (
                    bisect_left(self._audio_seq, seq) for seq in (self._result_seq, record.seq - 1)
                )
                owed = owed or since >= until
            self._open = Reply(record.t_s, record.seq, author, owed)
            self.replies.append(self._open)
        return self._open

    def _output(self, record: Record) -> Reply:
        if self._open and (
            self._open.interrupted_s is not None or self._open.author != record.data.get("author")
        ):
            self._close()
        reply = self._reply(record)
        reply.has_output, self._result_seq = True, None
        return reply

    def _words(self, record: Record) -> list[str]:
        reply = self._output(record)
        if reply.words_s is None:
            reply.words_s, reply.written = record.t_s, "content" in record.data
        return reply.words

    def _close(self) -> None:
        if self._open:
            self._open.usage, self._usage = self._usage, []
        self._open = None
