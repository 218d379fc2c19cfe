"""The model's side of a connection: its replies, its tool calls, and their interruption."""

import base64
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from livelab import service
from livelab.backends.simulator import guessing, replies
from livelab.backends.simulator.context import CallState, ContextWindow, audio_tokens, text_tokens
from livelab.backends.simulator.faults import Fault
from livelab.backends.simulator.replies import ToolCall
from livelab.backends.simulator.setup import Setup
from livelab.backends.simulator.timeline import Offload, Steps, Timeline, at_once, result_of
from livelab.media import SPEAKER_BYTES_PER_S
from livelab.speech import hum, sentences, speak
from livelab.wire import Json

_THOUGHT = "A simulated thought."
_PENDING = "the results are pending"  # how ADK answers the call of a streaming tool
_REMEMBERED_CALLS = 256


@dataclass
class _Called:
    call: ToolCall
    blocking: bool
    awaited: Future[tuple[float, str]] | None = None  # while a turn is held open for the result
    answered: bool = False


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

    _faults: dict[str, Fault] = field(default_factory=dict)
    _calls: dict[str, _Called] = field(default_factory=dict)
    _unsaid: dict[str, str] = field(default_factory=dict)  # each call's latest result
    _prompt: Counter[str] = field(default_factory=Counter)
    _response: Counter[str] = field(default_factory=Counter)
    _said: str = ""

    def answer(self, words: str, frame: bytes | None, ended_s: float, delay_s: float) -> None:
        """Queues the reply to a user's turn."""
        faults = self.state.turn_faults(ended_s)
        self.timeline.add("model", self._answer(words, frame, ended_s + delay_s, faults))

    def interrupt(self) -> None:
        """Cancels the blocking calls that are open, and cuts off the turn if there is one."""
        if ids := [id_ for id_, c in self._calls.items() if c.blocking and not c.answered]:
            self.send({"toolCallCancellation": {"ids": ids}})
            self._calls = {id_: c for id_, c in self._calls.items() if id_ not in ids}
        if self.timeline.busy("model"):
            self.timeline.cancel("model")
            self._unsaid.clear()
            for called in self._calls.values():
                called.awaited = None
            self._content(interrupted=True)
            self._complete()

    def take_result(self, result: Json) -> None:
        """Takes one function response. A streaming tool sends many for one call."""
        called = self._calls.get(result["id"])
        if called is None:  # cancelled, or made on an earlier connection
            return
        name, response, now_s = called.call.name, result.get("response"), self.timeline.now_s
        if called.answered and _PENDING in str(response):  # a first yield can overtake this notice
            return
        called.answered = True
        self.context.add("tool", TEXT=text_tokens(json.dumps(response)))
        scheduling = None if called.blocking else result.get("scheduling")
        # ADK stops reading after a transfer, and the next agent speaks.
        if name == replies.TRANSFER or scheduling == "SILENT":
            return
        text = replies.read_out(name, response) if called.call.then is None else called.call.then
        if called.awaited and not called.awaited.done():
            called.awaited.set_result((now_s, text))
            return
        if scheduling == "INTERRUPT":
            self.interrupt()
        if result["id"] not in self._unsaid:
            self.timeline.add("model", self._report(result["id"], called.call, now_s))
        self._unsaid[result["id"]] = text

    def _answer(
        self, words: str, frame: bytes | None, due_s: float, faults: dict[str, Fault]
    ) -> Steps:
        self._faults, self._prompt = faults, self.context.prompt()
        if "no_reply" in faults:
            return
        if "slow_reply" in faults:
            due_s += faults["slow_reply"].seconds_or(5.0)
        script = self.state.simulator.replies
        offload = self.offload if callable(script) else at_once
        answer = yield from result_of(offload(partial(replies.scripted, script, words, frame)))
        if answer is None:
            answer = guessing.named_tool(words, self.setup.schemas) or replies.small_talk(
                words, self.context.first_words(), self.setup.searches
            )
        if isinstance(answer, str):
            yield from self._say(answer, due_s, opens=True)
        elif not self.state.may_call(answer.name):
            text = f"I would have called {answer.name}, but it has no stand-in and is not allowed."
            yield from self._say(text, due_s, opens=True)
        else:
            args = answer.args
            if args is None:
                args = guessing.arguments(self.setup.schemas.get(answer.name), words)
            yield due_s
            self._preamble()
            yield from self._call(ToolCall(answer.name, dict(args), then=answer.then))

    def _call(self, call: ToolCall) -> Steps:
        digits = self.state.random.getrandbits(64)
        id_ = self.setup.profile.call_id.format(digits=digits, uuid=self.state.uuid())
        called = self._calls[id_] = _Called(call, self.setup.blocks(call.name))
        if len(self._calls) > _REMEMBERED_CALLS:
            del self._calls[next(iter(self._calls))]
        function_call = {"name": call.name, "args": call.args, "id": id_}
        self.send({"toolCall": {"functionCalls": [function_call]}})
        self._response["TEXT"] += text_tokens(call.name + json.dumps(call.args))
        self.reach("tool_call")
        wait_s = self.setup.profile.tool_wait_s
        if called.blocking and wait_s != 0:
            called.awaited = awaited = Future[tuple[float, str]]()
            yield awaited if wait_s is None else self.timeline.now_s + wait_s
            called.awaited = None
            if awaited.done():
                yield from self._follow_up(call, *awaited.result())
                return
        yield from self._finish(self.timeline.now_s)

    def _report(self, call_id: str, call: ToolCall, returned_s: float) -> Steps:
        while self.user_is_speaking():
            returned_s = self.timeline.now_s + 0.1
            yield returned_s
        yield from self._follow_up(call, returned_s, self._unsaid.pop(call_id))

    def _follow_up(self, call: ToolCall, returned_s: float, text: str) -> Steps:
        self._prompt = self.context.prompt()
        due_s = returned_s + self.setup.profile.result_delay_s
        if self._faults.pop("repeat_tool_call", None):
            yield due_s
            yield from self._call(call)
        else:
            yield from self._say(text, due_s, opens=False)

    def _say(self, text: str, due_s: float, opens: bool) -> Steps:
        setup, timeline = self.setup, self.timeline
        silent = setup.text_only or "no_audio" in self._faults
        pieces = sentences(text)
        sound = self._sound(pieces[0]) if pieces and not silent else None
        yield due_s + self._prompt.total() * service.DELAY_S_PER_CONTEXT_TOKEN
        if opens or setup.profile.preamble == "empty":
            self._preamble()
        start_s, sent_s = timeline.now_s, 0.0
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
                    yield from self._finish(start_s + sent_s)
                    return
                yield start_s + sent_s / setup.profile.pace + self._jitter_s()
                first = sent_s == 0
                if first:
                    start_s = timeline.now_s
                sent_s += len(chunk) / SPEAKER_BYTES_PER_S
                self._response["AUDIO"] = audio_tokens(sent_s)
                self._chunk(chunk, words)
                if first:
                    self.reach("reply")
        yield from self._finish(start_s + sent_s)

    def _sound(self, text: str) -> Future[bytes]:
        offload, voice = (self.offload, speak) if self.state.simulator.speech else (at_once, hum)
        return offload(lambda: voice(text, self.setup.voice).tobytes())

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
        self._said += words
        content: Json = {}
        if words and (setup.text_only or self._transcribes()):
            self._response["TEXT"] += text_tokens(words)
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

    def _finish(self, played_s: float) -> Steps:
        spoke = self._said and not self.setup.text_only
        if spoke and self.setup.profile.transcript_finished and self._transcribes():
            self._content(outputTranscription={"finished": True})
        self._content(generationComplete=True)
        yield played_s  # the service holds turnComplete back until playback should have ended
        if "no_turn_complete" not in self._faults:
            self._complete()

    def _complete(self) -> None:
        usage = self.context.usage(self._prompt or self.context.prompt(), self._response)
        content: Json = {"turnComplete": True}
        if self.setup.vertex:
            content["groundingMetadata"] = {}
        self.send({"serverContent": content, "usageMetadata": usage})
        # A transcript is billed, but only the audio stays in the context.
        modality = "AUDIO" if self._response["AUDIO"] else "TEXT"
        self.context.add("model", "", **{modality: self._response[modality]})
        self._prompt, self._response, self._said = Counter(), Counter(), ""
        self.reach("turn_complete")

    def _model_turn(self, part: Json) -> Json:
        role = {"role": "model"} if self.setup.profile.names_role else {}
        return {"modelTurn": {"parts": [part], **role}}

    def _content(self, **fields: object) -> None:
        self.send({"serverContent": fields})
