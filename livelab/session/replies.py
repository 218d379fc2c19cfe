"""Follows a running call just far enough to tell whether the latest input has been answered."""

from collections.abc import Callable

from google.adk.events import Event

from livelab.agents.events import sounds


class ReplyTracker:
    """Knows whose turn it is, so that a script can wait for a reply.

    Attributes:
        speaking: Whether the answer to the latest input has had any audio so far.
        user_speaking: Whether the user is speaking, as far as activity signals tell.
        may_be_another: Whether inputs overlapped, so that a second reply may follow this one.
        interruptions: How often the agent has been interrupted since the latest input.
    """

    def __init__(self, now_s: Callable[[], float]) -> None:
        self.speaking = self.user_speaking = self.may_be_another = False
        self.interruptions = 0
        self._now_s, self._active_s = now_s, 0.0
        self._under_way = False  # the model has begun a turn and not completed it
        self._owed = False  # an input waits for the start of its answer
        self._answering = False  # further output goes on with an answer, and does not start one
        self._tools: set[str | None] = set()

    @property
    def working(self) -> bool:
        """Whether the model or a tool is at work."""
        return self._under_way or bool(self._tools)

    @property
    def answered(self) -> bool:
        """Whether the latest input's turn is complete."""
        return not (self._owed or self.working)

    @property
    def idle_s(self) -> float:
        """How long it is since the last input, or any sign of a turn."""
        return self._now_s() - self._active_s

    def asked(self) -> None:
        """Notes an input that calls for a reply."""
        self.may_be_another |= self._owed
        self.interruptions = 0
        self._owed, self.speaking, self._active_s = True, False, self._now_s()

    def saw(self, event: Event) -> None:
        """Notes an Event that ADK has yielded."""
        now_s, content = self._now_s(), event.content
        if sounds(event):
            self._output()
            self.speaking = not self._owed
        for response in event.get_function_responses():
            if response.id in self._tools:
                self._tools.remove(response.id)
                self.may_be_another |= self.speaking and self._under_way
                self._owed, self._answering, self._active_s = True, False, now_s
        if (event.output_transcription and event.partial) or (content and content.role == "model"):
            self._output()
        self._tools.update(call.id for call in event.get_function_calls())
        if event.input_transcription and not self.working:
            self._owed, self._active_s = True, now_s
        if event.voice_activity:
            self.user_speaking = event.voice_activity.voice_activity_type == "ACTIVITY_START"
            self._active_s = now_s
        if event.interrupted:  # so there is a newer input, and open tool calls are void
            self._owed = self._under_way = True
            self.interruptions += 1
            self.may_be_another = self.speaking = False
            self._tools.clear()
        if event.turn_complete:
            self._owed &= self._under_way  # an empty turn is an answer too
            self._answering = self.speaking = False
            # A thinking model completes a turn of filler first, and says that more is to come.
            self._under_way = event.interaction_status == "IN_PROGRESS"
            self._active_s = now_s

    def reconnected(self) -> None:
        """Notes that a connection has closed. A turn does not outlive its connection."""
        self._under_way = self._answering = False

    def _output(self) -> None:
        if not self._answering:
            self._owed, self._answering = False, True
        self._under_way, self._active_s = True, self._now_s()
