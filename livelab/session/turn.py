"""Follows the events far enough to tell whether the latest input has been answered."""

from google.adk.events import Event


class Turn:
    """Whose turn it is.

    Attributes:
        under_way: Whether the model has begun a turn and not completed it.
        unsure: Whether another reply may follow, since inputs overlapped.
        speaking: Whether the answer to the latest input has audio so far.
        user_speaking: Whether the user is, as far as activity signals tell.
        active_s: When there was last an input, or any sign of a turn.
    """

    def __init__(self) -> None:
        self.under_way = self.unsure = self.speaking = self.user_speaking = False
        self.active_s = 0.0
        self._owed = False  # an input awaits the start of its answer
        self._answering = False  # output now continues an answer, and does not start one
        self._tools: set[str | None] = set()

    @property
    def working(self) -> bool:
        """Whether the model or a tool is at work."""
        return self.under_way or bool(self._tools)

    @property
    def answered(self) -> bool:
        """Whether the latest input's turn is complete."""
        return not (self._owed or self.working)

    def asked(self, now_s: float) -> None:
        """Note an input that calls for a reply."""
        self.unsure |= self._owed
        self._owed, self.speaking, self.active_s = True, False, now_s

    def heard(self, now_s: float) -> None:
        """Note a piece of the agent's audio."""
        self._output(now_s)
        self.speaking = not self._owed

    def _output(self, now_s: float) -> None:
        if not self._answering:
            self._owed, self._answering = False, True
        self.under_way, self.active_s = True, now_s

    def saw(self, event: Event, now_s: float) -> None:
        """Note an event that is more than audio."""
        for response in event.get_function_responses():
            if response.id in self._tools:
                self._tools.remove(response.id)
                self.unsure |= self.speaking and self.under_way
                self._owed, self._answering, self.active_s = True, False, now_s
        content = event.content
        if (event.output_transcription and event.partial) or (content and content.role == "model"):
            self._output(now_s)
        self._tools.update(call.id for call in event.get_function_calls())
        if event.input_transcription and not self.working:
            self._owed, self.active_s = True, now_s
        if event.voice_activity:
            self.user_speaking = event.voice_activity.voice_activity_type == "ACTIVITY_START"
            self.active_s = now_s
        if event.interrupted:  # so there is a newer input, and open tool calls are void
            self._owed, self.under_way, self.unsure, self.speaking = True, True, False, False
            self._tools.clear()
        if event.turn_complete:
            self._owed &= self.under_way  # an empty turn is an answer too
            self.under_way = self._answering = self.speaking = False
            self.active_s = now_s

    def reconnected(self) -> None:
        """A turn does not outlive its connection."""
        self.under_way = self._answering = False
