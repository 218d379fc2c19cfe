"""The async core of a session: one queue, one `run_live()` and one journal."""

import asyncio
import atexit
import contextlib
import logging
import math
import os
from collections.abc import Callable
from typing import Literal

from google.adk.events import Event

from livelab import clock
from livelab.agents.events import sounds
from livelab.arguments import Number, as_seconds
from livelab.errors import InputError, LabError, LabTimeout, SessionError
from livelab.journal import Journal
from livelab.journal.records import MAX_SECONDS, ending_error
from livelab.journal.secrets import Secrets
from livelab.media import MIC_RATE
from livelab.recorder.tap import without_media
from livelab.session.lifeline import Lifeline
from livelab.session.microphone import PACKET_BYTES
from livelab.session.requests import check_prompts
from livelab.session.rig import Rig
from livelab.session.speaker import Speaker
from livelab.session.uplink import Uplink
from livelab.variants import Variant
from livelab.wire import audio_rate

GEMINI_MAX_SECONDS = 900.0  # so that a forgotten call does not run up a bill
_TICK_S = 0.1
_EARLY_S = 0.045  # a packet this near to a tick runs it, which saves waking the loop again
_FLUSH_S = 0.45
_SECOND_REPLY_S = 2.0
_log = logging.getLogger("livelab")
_running: set[Call] = set()


class Call(Uplink):
    """One call. It starts as it is made, on the running loop, and its methods are for that loop.

    Attributes:
        listeners: Called with each ADK Event as it comes. They must not block.
        connected: Set once the model has accepted the setup.
        ended: Set once the connection is closed and the journal complete.
        error: Why it ended badly, if it did.
    """

    def __init__(
        self,
        rig: Rig,
        variant: Variant,
        *,
        name: str = "default",
        repeat: int = 0,
        source: Literal["session", "script", "console", "bridge", "check"] = "session",
        keep: bool = True,
        user_id: str | None = None,
        session_id: str | None = None,
        opening_prompt: str | None = None,
        keepalive: str | None = None,
        keepalive_s: float = 10.0,
        max_seconds: float | None = None,
        speaker: Literal["reported", "modelled"] | None = None,
        virtual: bool = False,
    ) -> None:
        check_prompts(opening_prompt, keepalive)
        max_seconds = rig.max_seconds if max_seconds is None else max_seconds
        if max_seconds is None:
            max_seconds = math.inf if rig.simulated else GEMINI_MAX_SECONDS
        if not (isinstance(max_seconds, Number) and max_seconds > 0):
            raise InputError(f"max_seconds must be a number above 0, not {max_seconds!r}.")
        self.loop = asyncio.get_running_loop()
        secrets, runs_dir = Secrets(), rig.runs_dir if keep else None
        manifest = rig.manifest(
            variant,
            secrets,
            name=name,
            repeat=repeat,
            source=source,
            speaker=speaker,
            clock="virtual" if virtual and clock.is_virtual() else "real",
            omitted=["media"] if source == "bridge" and not runs_dir else [],
        )
        journal = Journal(manifest, self.loop.time, runs_dir, secrets)
        self._line = rig.admit()
        super().__init__(journal, Lifeline(journal, self._line, rig.setup_timeout_s), variant)
        self.listeners: list[Callable[[Event], None]] = []
        self.connected, self.ended = self.life.connected, asyncio.Event()
        self.error: SessionError | None = None
        self.speaker = Speaker(journal, modelled=speaker == "modelled")
        self._rig, self._user_id, self._session_id = rig, user_id or rig.user_id, session_id
        self._keepalive, self._keepalive_s = keepalive, keepalive_s
        self._max_seconds = min(max_seconds, MAX_SECONDS)
        self._audio_author: str | None = None
        self._changed = asyncio.Event()
        self._scope = contextlib.ExitStack()
        if not virtual:
            self._scope.enter_context(clock.real_time())
        if opening_prompt:
            self._prompt("opening", opening_prompt)
        self._due_s, self._flushed_s = _TICK_S, 0.0
        self._ticker = self.loop.call_later(_TICK_S, self._tick)
        _running.add(self)
        self._task = self.loop.create_task(self._run())

    async def stop(self) -> None:
        """End the call, and wait until it has: under a second, but for tools and a database."""
        self.life.end("stopped")
        await self.ended.wait()

    async def until(self, condition: Callable[[], object], timeout: float) -> bool:
        """Wait for a condition on the call's state, at most until it ends. Says if it holds."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition() and not self.ended.is_set():
                    self._changed.clear()
                    await self._changed.wait()
        return bool(condition())

    async def drained(self) -> None:
        """Wait until the clips queued so far have been sent."""
        self.microphone.then(self._changed.set)
        await self.until(lambda: not self.microphone.busy, MAX_SECONDS)

    async def wait_for_reply(
        self, timeout: float | None = 60.0, patience_s: float = math.inf
    ) -> None:
        """Wait until the latest input's turn is complete.

        Args:
            timeout: The longest wait, counted from when queued clips have been sent.
            patience_s: The longest wait with no sign of a reply.

        Raises:
            LabTimeout: If either runs out. The call lives on.
            LabError: If the call ends first.
        """
        timeout = math.inf if timeout is None else as_seconds("timeout", timeout)
        await self.drained()
        turn, now = self.turn, self.journal.now_s
        deadline_s = now() + timeout
        while not self.ended.is_set():
            if turn.answered and turn.unsure:
                turn.unsure = False
                await self.until(lambda: turn.working, min(_SECOND_REPLY_S, deadline_s - now()))
            if turn.answered:
                return
            if now() >= deadline_s or (not turn.working and now() - turn.active_s >= patience_s):
                raise LabTimeout(
                    f"No complete reply came in {timeout:g} s. See recording.findings."
                )
            await self.until(lambda: turn.answered, min(1.0, deadline_s - now()))
        if not turn.answered:
            raise self.error or LabError("The session ended before the reply was complete.")

    async def _drain(self) -> None:
        runner = self._rig.stage(self.variant.agent).runner
        async with self._rig.session(self._user_id, self._session_id) as self._session_id:
            events = runner.run_live(
                user_id=self._user_id,
                session_id=self._session_id,
                live_request_queue=self.life.queue,
                run_config=self.variant.config,
            )
            async with contextlib.aclosing(events):
                async for event in events:
                    self._on_event(event)

    async def _storing(self) -> bool:
        if (store := self._rig.store) is None:
            return False
        ids = self._rig.app.name, self._user_id, self._session_id or ""
        return await store.writing(*ids) or bool(self.life.tools.in_hand)

    async def _run(self) -> None:
        starting = asyncio.create_task(self._start_clips())
        try:
            await self.life.run(self._drain, self._storing)
        finally:
            starting.cancel()
            self.microphone.stop()
            self._ticker.cancel()
            self.life.tools.rest()
            self._finish()

    async def _start_clips(self) -> None:
        await self.connected.wait()
        self._changed.set()
        self.microphone.start()

    def _finish(self) -> None:
        journal, unsent = self.journal, len(self.microphone.unsent())
        for start in range(0, unsent, PACKET_BYTES):
            self._drop("mic", min(PACKET_BYTES, unsent - start), MIC_RATE)
        self.speaker.close()
        journal.flush()
        ending = self._disk_ending() or self.life.ending or {}
        journal.record("end", ending)
        journal.close()
        self.error = ending_error(journal.secrets.scrub(ending))
        if self._line:
            self._line.release()
        self._scope.close()
        _running.discard(self)
        self.ended.set()
        self._changed.set()

    def _disk_ending(self) -> dict[str, object] | None:
        if not self.journal.failure:
            return None
        reason = self.journal.failure.strerror
        message = f"Cannot write the recording: {reason}. What was written before that is kept."
        return {"cause": "disk", "message": message, "code": None, "reason": reason}

    def _queue_blob(self, mime_type: str, data: bytes) -> None:
        super()._queue_blob(mime_type, data)
        if self.journal.now_s() > self._due_s - _EARLY_S and not self.life.ending:
            self._ticker.cancel()
            self._tick()

    def _tick(self) -> None:
        now_s, turn = self.journal.now_s(), self.turn
        self.life.tools.check_stall(self._due_s)
        self._due_s, self._ticker = now_s + _TICK_S, self.loop.call_later(_TICK_S, self._tick)
        if now_s - self._flushed_s > _FLUSH_S:
            self._flushed_s = now_s
            self.speaker.catch_up()
            self.journal.flush()
        if self.journal.failure:
            self.life.end("disk")
        elif now_s >= self._max_seconds:
            self.life.end("max-seconds")
        elif self._keepalive and now_s - turn.active_s >= self._keepalive_s:
            quiet = not (turn.working or turn.user_speaking or self.microphone.busy)
            if quiet and self.connected.is_set() and not self.life.ending:
                self._prompt("keepalive", self._keepalive)

    def _prompt(self, why: str, text: str) -> None:
        self.journal.record("prompt", {"why": why})
        self.send_text(text)

    def _on_event(self, event: Event) -> None:
        self.life.tools.yielded(event)
        parts, now_s = (event.content and event.content.parts) or (), self.journal.now_s()
        audio = sounds(event).values()
        more = event.interrupted or event.turn_complete or event.grounding_metadata
        bare = len(parts) == len(audio) == 1 and event.author == self._audio_author and not more
        if not bare:
            data = event.model_dump(mode="json", by_alias=True, exclude_none=True, fallback=repr)
            self.journal.record("event", without_media(data))
        for blob in audio:
            self._on_audio(blob.data or b"", audio_rate(blob.mime_type or ""), bare)
            self.turn.heard(now_s)
            self._audio_author = event.author
        if not bare:
            self.turn.saw(event, now_s)
            self.life.transferring |= bool(event.actions.transfer_to_agent)
            if event.interrupted:
                self.speaker.interrupted()
            if event.interrupted or event.turn_complete:
                self._audio_author = None
        self._changed.set()
        for listener in self.listeners[:]:
            try:
                listener(event)
            except Exception:
                _log.exception("A listener raised; the call goes on.")

    def _on_audio(self, pcm: bytes, rate: int, bare: bool) -> None:
        received = self.life.wire.audio
        skipped = next((n for n, (data, _) in enumerate(received) if data == pcm), None)
        if skipped is None:  # the model is untapped, or a plugin has changed the audio
            offset = self.journal.store("speaker", pcm)
        else:
            offset = [received.popleft() for _ in range(skipped + 1)][-1][1]
        self.journal.packet("speaker", "yielded", len(pcm), offset, rate, len(pcm) if bare else 0)
        if self.journal.manifest["speaker"]:
            self.speaker.add(len(pcm), offset, rate)


@atexit.register
def _stop_all() -> None:
    stops = [
        asyncio.run_coroutine_threadsafe(call.stop(), call.loop)
        for call in list(_running)
        if call.loop.is_running()
    ]
    for stop in stops:
        with contextlib.suppress(TimeoutError):
            stop.result(15)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_running.clear)
