"""One call that the lab drives: a Recorder, a way to its backend, and the parts that steer it."""

import asyncio
import atexit
import contextlib
import logging
import math
from collections.abc import Callable

from google.adk.events import Event

from livelab import clock
from livelab.agents.sessions import OneWriter
from livelab.arguments import as_path, as_seconds
from livelab.clock import Pace
from livelab.errors import LabError, LabTimeout, SessionError
from livelab.journal.records import MAX_SECONDS
from livelab.recorder import Recorder
from livelab.session.options import CallOptions
from livelab.session.replies import ReplyTracker
from livelab.session.runners import Runners
from livelab.session.speaker import ModelledSpeaker
from livelab.session.startup import screen_logs
from livelab.session.uplink import Uplink
from livelab.session.watchdog import Watchdog
from livelab.variants import Variant

BILLED_MAX_SECONDS = 900.0  # so that a forgotten call does not run up a bill
KEEPALIVE_S = 10.0
_SECOND_REPLY_S = 2.0
_log = logging.getLogger("livelab")
_running: set[Call] = set()


class Call:
    """One call. It starts as it is made, on the running loop, and its methods are for that loop.

    Attributes:
        recorder: Writes the journal. Requests reach ADK, and Events leave it, through this.
        uplink: Takes the user's input.
        watchdog: Sees that the call ends, and knows why it did.
        replies: Knows whether the latest input has been answered.
        speaker: Plays the replies, if no real client does.
        listeners: Called with each ADK Event as it comes. They must not block.
        on_close: Called last of all, while the journal can still be written to.
        start_state: The state that a new session starts with.
        ended: Set once the connection is closed and the journal complete.
        error: Why it ended badly, if it did.
    """

    def __init__(self, runners: Runners, variant: Variant, options: CallOptions) -> None:
        self.loop = asyncio.get_running_loop()
        self._runners, self._options, self.variant = runners, options, variant
        lab, backend = runners.options, runners.backend
        runs_dir = as_path(lab.runs_dir) if lab.runs_dir and options.keep else None
        self.journal = runners.tapped(variant).journal(
            variant,
            runs_dir,
            source=options.source,
            name=options.name,
            repeat=options.repeat,
            script=options.script,
            condition=options.condition,
            speaker=options.speaker,
            clock="virtual" if options.virtual and clock.is_virtual() else "real",
            omitted=["media"] if options.source == "bridge" and not runs_dir else [],
        )
        self._route = backend.route({*runners.stand_ins, *runners.tapped(variant).harmless_tools})
        self.recorder = Recorder(self.journal, self._route.headers)
        self.replies = ReplyTracker(self.journal.now_s)
        self.watchdog = Watchdog(self.recorder, lab.setup_timeout_s)
        self.recorder.taps.on_close.append(lambda _: self.replies.reconnected())
        self.recorder.taps.on_open.append(self.replies.reconnected)  # after a text node's output
        self.uplink = Uplink(self.recorder, self.watchdog, self.replies, variant)
        self.speaker = ModelledSpeaker(self.recorder) if options.speaker == "modelled" else None
        self.listeners: list[Callable[[Event], None]] = []
        self.on_close: Callable[[], None] = lambda: None
        self.start_state = {**(lab.state or {}), **(options.state or {})}
        self.ended, self._changed = asyncio.Event(), asyncio.Event()
        self.error: SessionError | None = None

        self._user_id, self._session_id = options.user_id or lab.user_id, options.session_id
        self._store: OneWriter | None = None
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(self._route.release)
        if not options.virtual:
            self._cleanup.enter_context(clock.real_time())
        if clock.on_lab_loop():
            screen_logs()
        longest_s = BILLED_MAX_SECONDS if backend.billed else MAX_SECONDS
        longest_s = options.max_seconds or lab.max_seconds or longest_s
        self._cleanup.callback(self.loop.call_later(longest_s, self.end, "max-seconds").cancel)
        if options.opening_prompt:
            self._prompt("opening", options.opening_prompt)
        _running.add(self)
        self._task = self.loop.create_task(self._run())

    @property
    def connected(self) -> asyncio.Event:
        """Set once the model has accepted the setup."""
        return self.watchdog.connected

    @property
    def ending(self) -> bool:
        """Whether the call has begun to end, and so takes no more input."""
        return self.watchdog.ending is not None

    def end(self, cause: str = "stopped", message: str = "") -> None:
        """Begins to end the call. With a message, that is an error."""
        self.watchdog.end(cause, message)

    async def stop(self) -> None:
        """Ends the call, and waits until it has: under a second, but for tools and a database."""
        self.end()
        await self.ended.wait()

    async def until(self, condition: Callable[[], object], timeout: float) -> bool:
        """Waits for a condition on the call's state, at most until it ends. Says if it holds."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition() and not self.ended.is_set():
                    self._changed.clear()
                    await self._changed.wait()
        return bool(condition())

    async def clips_sent(self) -> None:
        """Waits until the clips queued so far have been sent."""
        microphone = self.uplink.microphone
        microphone.then(self._changed.set)
        await self.until(lambda: not microphone.busy, MAX_SECONDS)

    async def wait_for_reply(
        self,
        timeout: float | None = 60.0,
        patience_s: float = math.inf,
        interruptions: float = math.inf,
    ) -> None:
        """Waits until the latest input's turn is complete.

        Args:
            timeout: The longest wait, counted from when queued clips have been sent.
            patience_s: The longest wait with no sign of a reply.
            interruptions: How many interruptions of the reply end the wait.

        Raises:
            LabTimeout: If any of these runs out. The call lives on.
            LabError: If the call ends first.
        """
        timeout = math.inf if timeout is None else as_seconds("timeout", timeout)
        await self.clips_sent()
        replies, now = self.replies, self.journal.now_s
        deadline_s = now() + timeout
        while not self.ended.is_set():
            if replies.answered and replies.may_be_another:
                replies.may_be_another = False
                await self.until(lambda: replies.working, min(_SECOND_REPLY_S, deadline_s - now()))
            if replies.answered:
                return
            silent = not replies.working and replies.idle_s >= patience_s
            if now() >= deadline_s or silent or replies.interruptions >= interruptions:
                raise LabTimeout(
                    f"No complete reply came in {timeout:g} s. See recording.findings."
                )
            await self.until(lambda: replies.answered, min(1.0, deadline_s - now()))
        if not replies.answered:
            raise self.error or LabError("The session ended before the reply was complete.")

    def pace(self) -> Pace:
        """What the virtual clock may do. It jumps only when ADK is idle at both of its ends."""
        recorder, tap = self.recorder, self.recorder.taps.newest
        if self._route.computing:
            return Pace.STILL
        if recorder.tools.running:
            return Pace.CHARGE
        if tap is None or tap.is_closed:
            return Pace.WAIT
        if not tap.is_open:
            return Pace.FLIGHT
        reading = tap.listening or self.watchdog.transferring
        if recorder.queue.busy or recorder.tools.in_hand or not reading:
            return Pace.WAIT
        return self._route.pace(tap.frames_sent, tap.frames_received)

    async def _run(self) -> None:
        starting = asyncio.create_task(self._start_microphone())
        try:
            await self.watchdog.run(self._read_events(), self._storing)
        finally:
            starting.cancel()
            if self.speaker:
                self.speaker.close()
            self.on_close()
            self.journal.flush()
            if self.journal.failure:  # this matters more than why the call had begun to end
                self.watchdog.ending = None
                self._end_on_full_disk()
            self.recorder.close(self.watchdog.ending or {})
            self.error = self.watchdog.error
            self._cleanup.close()
            _running.discard(self)
            self.ended.set()
            self._changed.set()

    async def _read_events(self) -> None:
        with self.recorder.as_current():  # so that what a new Runner logs is screened too
            runner = self._runners.runner(self.variant, self._options.isolated)
        if isinstance(runner.session_service, OneWriter):
            self._store = runner.session_service
        session = self._runners.session(runner, self._user_id, self._session_id, self.start_state)
        async with session as session_id:
            self._session_id = session_id
            events = self.recorder.run_live(
                runner, user_id=self._user_id, session_id=session_id, run_config=self.variant.config
            )
            async with contextlib.aclosing(events):
                async for event in events:
                    self._on_event(event)

    def _on_event(self, event: Event) -> None:
        self.replies.saw(event)
        self.watchdog.transferring |= bool(event.actions.transfer_to_agent)
        if self.speaker:
            self.speaker.saw(event)
        self._changed.set()
        for listener in self.listeners[:]:
            try:
                listener(event)
            except Exception:
                _log.exception("A listener raised; the call goes on.")

    async def _storing(self) -> bool:
        """Whether events are still on their way to a session service that the user gave."""
        if self._store is None:
            return False
        ids = self._runners.app.name, self._user_id, self._session_id or ""
        return await self._store.writing(*ids) or bool(self.recorder.tools.in_hand)

    async def _start_microphone(self) -> None:
        await self.connected.wait()
        self._changed.set()
        self.uplink.microphone.start()
        self.recorder.on_tick.append(self._do_chores)

    def _do_chores(self) -> None:
        if self.ending:
            return
        replies, keepalive = self.replies, self._options.keepalive
        if keepalive and replies.idle_s >= KEEPALIVE_S:
            busy = replies.working or replies.user_speaking or self.uplink.microphone.busy
            if not busy:
                self._prompt("keepalive", keepalive)
        if self.speaker:
            self.speaker.catch_up()
        self._end_on_full_disk()

    def _end_on_full_disk(self) -> None:
        if failure := self.journal.failure:
            reason = failure.strerror
            self.end("disk", f"Cannot write the recording: {reason}. What came before is kept.")

    def _prompt(self, why: str, text: str) -> None:
        self.journal.record("prompt", {"why": why})
        self.uplink.send_text(text)


@atexit.register
def _stop_all() -> None:
    """Ends the calls that are open when Python exits, so that their recordings are whole."""
    stops = [
        asyncio.run_coroutine_threadsafe(call.stop(), call.loop)
        for call in list(_running)
        if call.loop.is_running()
    ]
    for stop in stops:
        with contextlib.suppress(TimeoutError):
            stop.result(15)
