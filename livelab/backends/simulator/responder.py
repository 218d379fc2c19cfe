"""The model's side of a connection: its replies, its tool calls, and their interruption."""

import base64
import json
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from livelab import service
from livelab.backends.simulator.context import CallState, ContextWindow, audio_tokens, text_tokens
from livelab.backends.simulator.faults import Fault, refusal
from livelab.backends.simulator.guessing import TRANSFER
from livelab.backends.simulator.prompt import Prompt
from livelab.backends.simulator.replies import Reply, ToolCall, decide, read_out
from livelab.backends.simulator.setup import Setup
from livelab.backends.simulator.timeline import Offload, Steps, Timeline, Wait, at_once, result_of
from livelab.media import SPEAKER_BYTES_PER_S
from livelab.speech import hum, sentences, speak
from livelab.wire import Json

_THOUGHT = "A simulated thought."
_FILLER = "Let me think about that."
_PENDING = "the results are pending"  # how ADK answers the call of a streaming tool
_REMEMBERED_CALLS = 256
_GATHER_S = 0.1  # results that come this close together get one answer
_BURST_S = 0.8  # how much sound comes between two holes of `reply_gaps`
_FAINTER = 500  # how many times fainter a `faint_reply` is


@dataclass
class _Call:
    """A tool call that was sent.

    Attributes:
        unsaid: Results to read out, by id. Calls made at once share it.
        placeholder: The parts that stand for it in the context while it runs.
    """

    call: ToolCall
    blocking: bool
    unsaid: dict[str, str]
    placeholder: list[list[Json]]
    answered: bool = False

    def end(self) -> None:
        self.answered = True
        for parts in self.placeholder:
            parts.clear()


@dataclass
class Responder:
    """Answers the user's turns and tools' results, in order, on the timeline's `model` track."""

    setup: Setup
    context: ContextWindow
    state: CallState
    timeline: Timeline
    offload: Offload
    send: Callable[[Json], None]
    reach: Callable[[str], None]
    user_is_speaking: Callable[[], bool]

    _calls: dict[str, _Call] = field(default_factory=dict)  # by id
    # The rest describes the present turn.
    _awaited: dict[str, Future[None]] = field(default_factory=dict)  # calls that hold it open
    _faults: dict[str, Fault] = field(default_factory=dict)
    _prompt_tokens: Counter[str] = field(default_factory=Counter)
    _response_tokens: Counter[str] = field(default_factory=Counter)
    _said: Json = field(default_factory=lambda: {"text": ""})  # a part that grows as it is spoken
    _spoke: bool = False
    _model_s: float = 0.0

    def answer(self, words: str, ended_s: float, delay_s: float) -> None:
        """Queues the reply to a user's turn."""
        faults = self.state.turn_faults(ended_s)
        self.timeline.add("model", self._answer(words, ended_s + delay_s, faults))

    def interrupt(self) -> None:
        """Cancels the blocking calls that are open, and cuts off the turn if there is one."""
        if ids := [id_ for id_, c in self._calls.items() if c.blocking and not c.answered]:
            self.send({"toolCallCancellation": {"ids": ids}})
            for id_ in ids:
                self._calls.pop(id_).end()
        if self.timeline.busy("model"):
            self.timeline.cancel("model")
            self._awaited.clear()
            for sent in self._calls.values():
                sent.unsaid.clear()
            self._content(interrupted=True)
            self._complete()

    def take_result(self, result: Json) -> None:
        """Takes one function response. A streaming tool sends many for one call."""
        id_, response = result["id"], result.get("response")
        if result.get("scheduling") and "scheduling" in self.setup.refuses:
            raise refusal("scheduling")
        if (sent := self._calls.get(id_)) is None:  # cancelled, or made on an earlier connection
            return
        if sent.answered and _PENDING in str(response):  # a first yield can overtake this notice
            return
        call = sent.call
        sent.end()
        self._remember(id_, call, response, text_tokens(json.dumps(response)))
        scheduling = None if sent.blocking else result.get("scheduling")
        # ADK stops reading after a transfer, and the next agent speaks.
        if call.name == TRANSFER or scheduling == "SILENT":
            return
        if scheduling == "INTERRUPT":
            self.interrupt()
        if not sent.unsaid:
            self.timeline.add("model", self._report(sent.unsaid, self.timeline.now_s))
        sent.unsaid[id_] = read_out(call, response)
        if awaited := self._awaited.pop(id_, None):
            awaited.set_result(None)

    def _remember(self, id_: str, call: ToolCall, result: object, tokens: int) -> list[list[Json]]:
        """Adds a call and its result to the context, side by side as text models want them."""
        named = {"id": id_, "name": call.name}
        called = [{"functionCall": named | {"args": call.args}}]
        returned = [{"functionResponse": named | {"response": result}}]
        self.context.add("model", called)
        self.context.add("tool", returned, TEXT=tokens)
        return [called, returned]

    def _answer(self, words: str, due_s: float, faults: dict[str, Fault]) -> Steps:
        self._faults = faults
        if "no_reply" in faults:
            return
        if slow := faults.get("slow_reply"):
            due_s += slow.seconds_or(5.0)
        if refused := faults.get("refused_reply"):
            yield due_s
            self._complete(turnCompleteReason=refused.reason or "RESPONSE_REJECTED")
            return
        if thinking_s := self.setup.profile.thinking_s:
            played_s = yield from self._say(_FILLER, due_s, opens=True)
            yield from self._finish(played_s, interactionStatus="IN_PROGRESS")
            due_s = self.timeline.now_s + thinking_s
        reply = yield from self._decide(words)
        yield from self._perform(reply, due_s, opens=True)

    def _report(self, unsaid: dict[str, str], returned_s: float) -> Steps:
        """Answers the results that have come, once the user is not speaking."""
        if unsaid:  # ADK sends the results of calls made at once one by one
            yield returned_s + _GATHER_S
        while unsaid and self.user_is_speaking():
            returned_s = self.timeline.now_s + 0.1
            yield returned_s
        if unsaid:  # a turn that was held open for them may have answered them
            yield from self._follow_up(unsaid, returned_s)

    def _follow_up(self, unsaid: dict[str, str], returned_s: float) -> Steps:
        results = dict(unsaid)
        unsaid.clear()
        if self._faults.pop("repeat_tool_call", None):
            reply = Reply("", [self._calls[id_].call for id_ in results])
        else:
            reply = yield from self._decide("", " ".join(results.values()))
        yield from self._perform(reply, returned_s + self.setup.profile.result_delay_s, opens=False)

    def _decide(self, words: str, results: str | None = None) -> Generator[Wait, None, Reply]:
        setup, replies = self.setup, self.state.simulator.replies
        contents = self.context.contents(with_frame="unseen_frame" not in self._faults)
        prompt = Prompt(setup.instruction, setup.tools, contents, words, results)
        # The reply takes its place in the context now, ahead of whatever comes while it is spoken.
        self._prompt_tokens, self._said = self._billed(), {"text": ""}
        self.context.add("model", [self._said])
        offload = at_once if isinstance(replies, Mapping) else self.offload
        reply: Reply = yield from result_of(
            offload(partial(decide, replies, prompt, self.state.may_call))
        )
        self._model_s += reply.model_s
        return reply

    def _perform(self, reply: Reply, due_s: float, opens: bool) -> Steps:
        played_s = yield from self._say(reply.text, due_s, opens)
        unsaid = self._call(reply.calls) if reply.calls else {}
        if self._awaited:
            yield from list(self._awaited.values())
            yield from self._follow_up(unsaid, self.timeline.now_s)
            return
        yield from self._finish(played_s)
        if reply.text and not reply.calls and "repeat_reply" in self._faults:
            del self._faults["repeat_reply"]
            due_s = self.timeline.now_s + self.setup.profile.result_delay_s
            yield from self._perform(reply, due_s, opens)

    def _call(self, calls: Sequence[ToolCall]) -> dict[str, str]:
        """Sends calls, and gives the dict in which their results will gather."""
        profile, made, unsaid = self.setup.profile, [], dict[str, str]()
        self._calls = dict(list(self._calls.items())[-_REMEMBERED_CALLS:])
        for call in calls:
            digits, args = self.state.random.getrandbits(64), call.args or {}
            id_ = profile.call_id.format(digits=digits, uuid=self.state.uuid())
            if "wrong_arguments" in self._faults and call.name != TRANSFER:
                args = {f"the_{name}": value for name, value in args.items()}
            made.append({"name": call.name, "args": args, "id": id_})
            self._response_tokens["TEXT"] += text_tokens(call.name + json.dumps(args))
            # A text model that saw no sign of a running call would make it again.
            placeholder = self._remember(id_, call, {"status": "still running"}, tokens=0)
            sent = self._calls[id_] = _Call(call, self.setup.blocks(call.name), unsaid, placeholder)
            # A thinking model is not idle until it has answered, though none of its calls blocks.
            if profile.thinking_s or (profile.calls_hold_turn and sent.blocking):
                self._awaited[id_] = Future()
        self.send({"toolCall": {"functionCalls": made}})
        self.reach("tool_call")
        return unsaid

    def _say(self, text: str, due_s: float, opens: bool) -> Generator[Wait, None, float]:
        """Sends speech at the profile's pace. Returns when its playback should end."""
        setup, timeline, pieces = self.setup, self.timeline, sentences(text)
        silent = setup.text_only or setup.mute or "no_audio" in self._faults
        sound = self._sound(pieces[0]) if pieces and not silent else None
        yield due_s + bool(pieces) * self._prompt_tokens.total() * service.DELAY_S_PER_CONTEXT_TOKEN
        if opens or setup.profile.preamble == "empty":
            self._preamble()
        start_s, sent_s, holes = timeline.now_s, 0.0, 0
        for index, piece in enumerate(pieces):
            if sound is None:
                self._chunk(b"", piece)
                continue
            audio = yield from result_of(sound)
            # The next piece is made while this one is sent, and no further: it may never be said.
            sound = self._sound(pieces[index + 1]) if index + 1 < len(pieces) else None
            start_s = max(start_s, timeline.now_s - sent_s)
            for chunk, words in self._chunks(audio, piece, first=index == 0):
                if audio_tokens(sent_s) >= setup.max_output_tokens:
                    return start_s + sent_s
                if (gaps := self._faults.get("reply_gaps")) and sent_s // _BURST_S > holes:
                    start_s, holes = start_s + gaps.seconds_or(0.8), holes + 1
                    yield start_s + sent_s
                yield start_s + sent_s / setup.profile.pace + self._jitter_s()
                first = sent_s == 0
                if first:
                    start_s = timeline.now_s
                sent_s += len(chunk) / SPEAKER_BYTES_PER_S
                self._response_tokens["AUDIO"] = audio_tokens(sent_s)
                self._chunk(chunk, words)
                if first:
                    self.reach("reply")
        return start_s + sent_s

    def _sound(self, text: str) -> Future[bytes]:
        offload, voice = (self.offload, speak) if self.state.simulator.speech else (at_once, hum)
        fainter = _FAINTER if "faint_reply" in self._faults else 1
        return offload(lambda: (voice(text, self.setup.voice) // fainter).tobytes())

    def _jitter_s(self) -> float:
        jitter = self._faults.get("jitter")
        return self.state.random.uniform(0, jitter.seconds_or(0.5)) if jitter else 0.0

    def _chunks(self, audio: bytes, text: str, first: bool) -> Iterator[tuple[bytes, str]]:
        """Cuts audio to the profile's sizes, each chunk with the words that start in it."""
        profile = self.setup.profile
        fragments = list(re.finditer(r"(?:\s*\S+){1,3}", text))
        start, size = 0, profile.first_chunk_bytes if first else profile.chunk_bytes
        while start < len(audio):
            # Words are taken to be spread over the audio as they are over the text.
            words = "".join(
                fragment[0]
                for fragment in fragments
                if start <= fragment.start() * len(audio) // len(text) < start + size
            )
            yield audio[start : start + size], words
            start, size = start + size, profile.chunk_bytes

    def _chunk(self, audio: bytes, words: str) -> None:
        setup, profile = self.setup, self.setup.profile
        cut_short = "partial_transcript" in self._faults and self._said["text"]
        goes_on = words and self._spoke and not self._said["text"]  # after a tool call
        self._said["text"] += words
        self._spoke |= bool(words)
        words = f" {words}" if goes_on else words
        content: Json = {}
        if words and (setup.text_only or (self._transcribes() and not cut_short)):
            self._response_tokens["TEXT"] += text_tokens(words)
            if setup.text_only:
                content = self._model_turn({"text": words})
            else:
                content = {"outputTranscription": {"text": words}}
            if not (audio and profile.transcript_with_audio):
                self._content(**content)
                content = {}
        if audio:
            if profile.empty_frames:
                self.send({})
            blob = {"mimeType": profile.audio_mime, "data": base64.b64encode(audio).decode()}
            self._content(**self._model_turn({"inlineData": blob}), **content)

    def _transcribes(self) -> bool:
        return self.setup.output_transcripts and "no_transcripts" not in self._faults

    def _preamble(self) -> None:
        if self.setup.profile.empty_frames:
            self.send({})
        if self.setup.profile.preamble == "empty":
            self._content()
        elif self.setup.profile.preamble == "thought":
            self._content(**self._model_turn({"text": _THOUGHT, "thought": True}))

    def _finish(self, played_s: float, **ending: str) -> Steps:
        spoke = self._said["text"] and not self.setup.text_only
        if spoke and self.setup.profile.transcript_finished and self._transcribes():
            self._content(outputTranscription={"finished": True})
        self._content(generationComplete=True)
        yield played_s  # the service holds turnComplete back until playback should have ended
        if "no_turn_complete" not in self._faults:
            self._complete(**ending)

    def _complete(self, **ending: str) -> None:
        response = self._response_tokens
        usage = self.context.usage(self._prompt_tokens or self._billed(), response)
        if self._model_s:
            usage["repliesModelMs"] = round(self._model_s * 1000)
        content: Json = {"turnComplete": True}
        if self.setup.profile.thinking_s:
            content["interactionStatus"] = "IDLE"
        if self.setup.vertex:
            content["groundingMetadata"] = {}
        self.send({"serverContent": content | ending, "usageMetadata": usage})
        # A transcript is billed, but only the audio stays in the context.
        modality = "AUDIO" if response["AUDIO"] else "TEXT"
        self.context.add("model", [], **{modality: response[modality]})
        self._prompt_tokens, self._response_tokens = Counter(), Counter()
        self._said, self._spoke, self._model_s = {"text": ""}, False, 0.0
        self.reach("turn_complete")

    def _billed(self) -> Counter[str]:
        tokens = self.context.tokens()
        if "unseen_frame" in self._faults:
            del tokens["IMAGE"]
        return tokens

    def _model_turn(self, part: Json) -> Json:
        role = {"role": "model"} if self.setup.profile.names_role else {}
        return {"modelTurn": {"parts": [part], **role}}

    def _content(self, **fields: object) -> None:
        self.send({"serverContent": fields})
