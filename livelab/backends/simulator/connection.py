"""One connection, with no I/O: frames and the time go in, frames and a close come out."""

import json
import math
from collections.abc import Callable

from livelab import service
from livelab.backends.simulator.context import CallState
from livelab.backends.simulator.faults import CONNECTION_KINDS, DROPPED, Fault, Hangup, refusal
from livelab.backends.simulator.inputs import InputReader
from livelab.backends.simulator.responder import Responder
from livelab.backends.simulator.setup import Setup, duration
from livelab.backends.simulator.timeline import Offload, Steps, Timeline, at_once
from livelab.wire import Json, camel_keys

_FAILED = "Internal error encountered."
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


class LiveProtocol:
    """The service's side of one WebSocket.

    Call `receive` with each client frame, and `advance` when `due_s` comes or offloaded work ends.
    After either, send and clear `outbox`; then, if `hangup` is set, close. Neither ever raises.
    """

    def __init__(self, state: CallState, path: str, offload: Offload = at_once) -> None:
        self.outbox: list[Json] = []
        self.hangup: Hangup | None = None
        self._state, self._path, self._offload = state, path, offload
        self._timeline = Timeline()
        self._frames_read = 0
        self._stalled = False

    @property
    def due_s(self) -> float:
        """When `advance` is next needed; infinity if only a frame or a result can move things."""
        return math.inf if self.hangup or self._stalled else self._timeline.due_s

    def receive(self, data: bytes | str, now_s: float) -> None:
        """Takes one frame from the client."""
        self.advance(now_s)
        self._guarded(self._read, data)
        self.advance(now_s)

    def advance(self, now_s: float) -> None:
        """Does all that is due by now."""
        self._guarded(self._timeline.run, now_s)

    def _guarded(self, step: Callable[..., None], argument: object) -> None:
        if self.hangup or self._stalled:
            return
        try:
            step(argument)
        except _Stall:
            self._stalled = True
        except Hangup as hangup:
            self.hangup = hangup
        except Exception as error:  # ADK does not retry 1008, so the user gets to see this
            self.hangup = Hangup(1008, f"The simulator failed: {type(error).__name__}: {error}")

    def _read(self, data: bytes | str) -> None:
        self._frames_read += 1
        try:
            ((kind, body),) = camel_keys(json.loads(data)).items()
            if (kind == "setup") != (self._frames_read == 1):
                raise refusal("invalid_argument")
            match kind:
                case "setup":
                    self._read_setup(body)
                case "realtimeInput":
                    self._inputs.read_realtime(body)
                case "clientContent":
                    self._inputs.read_content(body)
                case "toolResponse":
                    for result in body["functionResponses"]:
                        self._responder.take_result(result)
                case "contextUpdate":
                    self._setup.update(body)
                case _:
                    raise refusal("invalid_argument")
        except MALFORMED as error:
            raise refusal("invalid_argument") from error

    def _read_setup(self, frame: Json) -> None:
        state, timeline = self._state, self._timeline
        faults = state.simulator.faults
        if state.started_s is None:
            state.started_s = timeline.now_s
        if any(fault.kind == "quota" for fault in state.spent):
            raise refusal("quota")
        setup = self._setup = Setup(frame, self._path, [f.setting for f in faults if f.setting])
        self._context = state.context_for(setup)
        self._responder = Responder(
            setup=setup,
            context=self._context,
            state=state,
            timeline=timeline,
            offload=self._offload,
            send=self.outbox.append,
            reach=self._reach,
            user_is_speaking=lambda: self._inputs.speaking,
        )
        self._inputs: InputReader = InputReader(self._responder, self._start_limit)
        timeline.add("user", self._connect(state.started_s))

    def _connect(self, started_s: float) -> Steps:
        setup, opened_s = self._setup, self._timeline.now_s
        yield opened_s + service.SETUP_DELAY_S
        self._reach("setup")
        if min(self._context.deadlines_s.values(), default=math.inf) <= self._timeline.now_s:
            raise refusal("session_limit")
        self.outbox.append(
            {"setupComplete": {"sessionId": self._state.uuid()} if setup.vertex else {}}
        )
        for medium, deadline_s in self._context.deadlines_s.items():
            self._timeline.add(medium, _close_at(deadline_s, "session_limit"))
        self._timeline.add("lifetime", self._grow_old(opened_s))
        self._reach("connected")
        for index, fault in enumerate(self._state.simulator.faults):
            if fault.kind in CONNECTION_KINDS and isinstance(fault.at, int | float):
                self._timeline.add(f"fault {index}", self._fail_at(started_s + fault.at, fault))

    def _grow_old(self, opened_s: float) -> Steps:
        go_away_s, stated_s, close_s, close = service.LIFETIMES[self._setup.platform]
        yield opened_s + go_away_s
        self.outbox.append({"goAway": {"timeLeft": duration(stated_s)}})
        yield from _close_at(opened_s + close_s, close)

    def _start_limit(self, medium: str, limit_s: float) -> None:
        """Without compression, a session ends a fixed time after its first audio or video."""
        if not self._setup.compresses and medium not in self._context.deadlines_s:
            deadline_s = self._context.deadlines_s[medium] = self._timeline.now_s + limit_s
            self._timeline.add(medium, _close_at(deadline_s, "session_limit"))

    def _reach(self, point: str) -> None:
        """Marks one of `faults.POINTS`: sends the handle that is due there, and its faults."""
        if self._setup.handles and point in ("connected", "turn_complete"):
            update: Json = {"newHandle": self._context.handle(), "resumable": True}
            if self._setup.transparent:
                update["lastConsumedClientMessageIndex"] = str(self._frames_read - 1)
            self.outbox.append({"sessionResumptionUpdate": update})
        for fault in self._state.reach(point):
            self._fail(fault)

    def _fail_at(self, time_s: float, fault: Fault) -> Steps:
        yield time_s
        if fault not in self._state.spent:
            self._fail(fault)

    def _fail(self, fault: Fault) -> None:
        self._state.spent.add(fault)
        match fault.kind:
            case "go_away":
                _, stated_s, _, close = service.LIFETIMES[self._setup.platform]
                left_s = fault.seconds_or(stated_s)
                self.outbox.append({"goAway": {"timeLeft": duration(left_s)}})
                self._timeline.add("going away", _close_at(self._timeline.now_s + left_s, close))
            case "stall":
                raise _Stall
            case "drop":
                raise Hangup(DROPPED)
            case "close":
                raise Hangup(fault.code, _FAILED if fault.reason is None else fault.reason)
            case _:
                raise refusal(fault.kind, model=self._setup.model)


def _close_at(time_s: float, close: str) -> Steps:
    yield time_s
    raise refusal(close)


class _Stall(Exception):
    """The connection stays open, and nothing more comes from it."""
