"""Groups a call's messages into the user's inputs and the model's replies.

Models differ in their order of messages, so this only collects the two. `matching` decides which
reply answers which input.
"""

from bisect import bisect_left
from dataclasses import dataclass, field
from math import inf
from typing import Literal

from livelab.analysis.messages import Message
from livelab.analysis.tracks import Span
from livelab.wire import Json, member

LATE_S = 2.0  # how long a transcript may trail its speech, where the audio cannot tell
ABANDONED_S = 1.5  # output after a new input and a pause this long begins a new reply


@dataclass(eq=False)
class Input:
    """Something that the user said or typed, as the server or the client marked it."""

    t_s: float  # the first sign of it
    seq: float  # where it ended, so only later replies can answer it; infinite until then
    spoken: bool = True
    words: list[str] = field(default_factory=list)
    marked_by: Literal["server", "client"] | None = None  # who signalled its start and end
    end_s: float | None = None
    prompt: str | None = None
    words_s: float = 0.0  # when the latest piece of its transcript came
    disconnected: bool = False  # a reconnect ended it, and not the server's detection


@dataclass(eq=False)
class Reply:
    """The model's output up to a turnComplete."""

    t_s: float
    seq: float
    agent: str
    follows_up: bool  # it is due to a tool's result, a transfer or thinking, and not to an input
    words: list[str] = field(default_factory=list)
    words_s: float | None = None
    written: bool = False  # its words are text, not a transcript
    output_s: float | None = None  # when its latest output came
    calls: list[Message] = field(default_factory=list)
    usage: list[Json] = field(default_factory=list)
    interrupted_s: float | None = None
    generated_s: float | None = None
    completed_s: float | None = None
    in_progress: bool = False  # the model completed it only to think on
    reason: str = ""  # the server's turnCompleteReason
    offset: int | None = None  # where its audio starts in the speaker's file
    offsets_after_calls: list[int] = field(default_factory=list)  # and resumes after a tool
    audio_until_s: float | None = None  # when its latest audio came
    # `Conversation` fills these in.
    pieces: slice = slice(0, 0)  # of the speaker's track
    audio_s: float = 0.0
    audible: Span | None = None

    @property
    def has_output(self) -> bool:
        """Whether it holds audio, words, a thought or a tool call."""
        return self.output_s is not None


class Dialogue:
    """The inputs and replies of a call, each in order.

    Args:
        messages: What each side sent.
        speech: The user's speech, which decides where the messages alone are ambiguous.
    """

    def __init__(self, messages: list[Message], speech: list[Span]) -> None:
        self.inputs: list[Input] = []
        self.replies: list[Reply] = []
        self._speech = speech
        self._open: Reply | None = None
        self._voice: Input | None = None  # the latest spoken input
        self._draft: Input | None = None  # typed in parts, and awaiting the last
        self._follow_up_due = False
        self._interrupted_calls: set[str] = set()
        self._usage: list[Json] = []
        for message in messages:
            self._read_input(message)
            self._read_reply(message)
        if self.replies:
            self.replies[-1].usage += self._usage

    def _read_input(self, message: Message) -> None:
        voice = self._voice
        speaking = voice if voice and voice.seq == inf else None
        # Once the client signals speech, the server's signals only repeat the client's.
        by_server = not (voice and voice.marked_by == "client")
        match message.kind:
            case "typed":
                prompt = message.data.get("prompt")
                typed = self._draft or self._add(Input(message.t_s, inf, False, prompt=prompt))
                typed.words.append(" " + message.text)
                self._draft = typed if message.data.get("partial") else None
                if not self._draft:
                    typed.seq, typed.end_s = message.seq, message.t_s
            case "activityStart" if not speaking:
                self._add(Input(message.t_s, inf, marked_by="client"))
            case "speech_start" if by_server and not speaking:
                self._add(Input(message.t_s, inf, marked_by="server"))
            # A new connection knows nothing of speech that the last one was hearing.
            case "activityEnd" | "speech_end" | "connect" if speaking:
                if by_server or message.kind == "activityEnd":
                    speaking.seq, speaking.end_s = message.seq, message.t_s
                    speaking.disconnected = message.kind == "connect"
            case "inputTranscription":
                said = self._transcribed_input(message)
                said.words.append(message.text)
                said.words_s = message.t_s

    def _read_reply(self, message: Message) -> None:
        match message.kind:
            case "connect":
                self._close()
            case "history":
                self._follow_up_due = bool(message.data.get("turnComplete"))
            case "result" if member(message.data, "id", str) not in self._interrupted_calls:
                self._follow_up_due = True
            case "audio":
                reply = self._output(message)
                if reply.offset is None:
                    reply.offset = message.data["offset"]
                elif reply.calls and reply.calls[-1].t_s >= (reply.audio_until_s or 0.0):
                    reply.offsets_after_calls.append(message.data["offset"])
                reply.output_s = reply.audio_until_s = message.data["last_s"]
            case "outputTranscription" | "text":
                reply = self._output(message)
                reply.words.append(message.text)
                if reply.words_s is None:
                    reply.words_s, reply.written = message.t_s, message.kind == "text"
            case "thought":
                self._output(message)
            case "call":
                self._output(message).calls.append(message)
            case "usageMetadata":
                self._usage.append(message.data)
            case "interrupted":
                reply = self._reply(message)
                reply.interrupted_s = reply.interrupted_s or message.t_s
                self._interrupted_calls |= {member(call.data, "id", str) for call in reply.calls}
                self._follow_up_due = False
            case "generationComplete" if self._open:
                self._open.generated_s = message.t_s
            case "turnComplete":
                reason = member(message.data, "turnCompleteReason", str)
                reason = "" if reason.endswith("UNSPECIFIED") else reason
                if reason and self._open and self._is_abandoned(self._open, message.t_s):
                    self._close()  # the reason is about the newer input
                reply = self._reply(message)
                reply.completed_s, reply.reason = message.t_s, reason
                reply.in_progress = message.data.get("interactionStatus") == "IN_PROGRESS"
                self._close()

    def _add(self, new: Input) -> Input:
        self.inputs.append(new)
        if new.spoken:
            self._voice = new
        return new

    def _transcribed_input(self, piece: Message) -> Input:
        """The input that a piece of the user's transcript belongs to."""
        voice, reply = self._voice, self.replies[-1] if self.replies else None
        # After a transfer, a model that marks speech may have given way to one that does not.
        answered = voice and voice.words and reply and voice.seq < reply.seq
        if voice and (voice.marked_by == "client" or (voice.marked_by and not answered)):
            earlier = self.inputs[-2] if len(self.inputs) > 1 else voice
            late = earlier.marked_by == "client" and piece.t_s - (earlier.end_s or -inf) < LATE_S
            return earlier if late and voice.seq == inf and not earlier.words else voice
        if voice and voice is self.inputs[-1] and (not reply or voice.seq > reply.seq):
            # Speech that began long after the last words is a new try at an unanswered question.
            begun = bisect_left(self._speech, (piece.t_s,))
            again = begun and self._speech[begun - 1][0] - voice.words_s > LATE_S
            return self._add(Input(piece.t_s, piece.seq)) if again else voice
        if reply and self._trails(piece, reply):
            earlier_seq = self.replies[-2].seq if len(self.replies) > 1 else -1
            if not self.inputs or self.inputs[-1].seq < earlier_seq:  # all of it came late
                late_input = Input(reply.t_s, reply.seq - 0.25)
                return voice if voice and reply.follows_up else self._add(late_input)
            if voice is self.inputs[-1]:
                return voice
        return self._add(Input(piece.t_s, piece.seq))

    def _trails(self, piece: Message, reply: Reply) -> bool:
        """Whether a piece of transcript that follows a reply's start is of speech before it."""
        if reply is not self._open or reply.interrupted_s is not None:
            return False
        begun = bisect_left(self._speech, (piece.t_s,))
        return self._speech[begun - 1][1] <= reply.t_s if begun else piece.t_s - reply.t_s < LATE_S

    def _reply(self, message: Message) -> Reply:
        if self._open is None:
            last = self.replies[-1] if self.replies else None
            goes_on = last is not None and (last.in_progress or last.agent != message.agent)
            self._open = Reply(
                message.t_s, message.seq, message.agent, goes_on or self._follow_up_due
            )
            self.replies.append(self._open)
        return self._open

    def _output(self, message: Message) -> Reply:
        if self._open and self._is_over(self._open, message):
            self._close()
        reply = self._reply(message)
        reply.output_s, self._follow_up_due = message.t_s, False
        return reply

    def _is_over(self, reply: Reply, output: Message) -> bool:
        """Whether new output belongs to another reply, though this one got no turnComplete."""
        if reply.interrupted_s is not None or reply.agent != output.agent:
            return True
        if reply.generated_s is not None and output.kind == "audio" and reply.offset is not None:
            return True
        return self._is_abandoned(reply, output.t_s)

    def _is_abandoned(self, reply: Reply, t_s: float) -> bool:
        """Whether the user has asked again since a reply that went quiet with no turnComplete."""
        last_s = reply.output_s or inf
        asked_since = bool(self.inputs) and self.inputs[-1].t_s > last_s
        awaits_tool = bool(reply.calls) and reply.calls[-1].t_s >= last_s
        return asked_since and t_s - last_s > ABANDONED_S and not awaits_tool

    def _close(self) -> None:
        if self._open:
            self._open.usage, self._usage = self._usage, []
        self._open = None
