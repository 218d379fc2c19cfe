"""Each connection to the model, from its opening to its close."""

from dataclasses import dataclass, field

from livelab.journal.records import Trace
from livelab.wire import Json, is_hang_up, member

CONNECTION_COLUMNS = {
    "opened_s": "float64",
    "closed_s": "float64",
    "code": "Int64",
    "reason": "string",
    "go_away_s": "float64",
    "resumed": "bool",
    "closed_by": "string",
    "ready_s": "float64",
}


@dataclass(eq=False)
class ModelConnection:
    """A row of the table `connections`, with the setup that was sent and the handles that came."""

    opened_s: float
    setup: Json = field(default_factory=dict)
    resumed: bool = False
    ready_s: float | None = None
    handles: int = 0
    go_away_s: float | None = None
    closed_s: float | None = None
    closed_by: str | None = None
    code: int | None = None
    reason: str | None = None

    @property
    def hung_up(self) -> bool:
        """Whether the client closed it in the ordinary way."""
        return is_hang_up(self.closed_by, self.code)

    @property
    def broke(self) -> bool:
        """Whether it dropped, or was closed with an error."""
        return self.closed_s is not None and not self.hung_up and self.code != 1000

    @property
    def ending(self) -> str:
        """How it closed, as the words that follow "The connection"."""
        if self.closed_by is None:
            return f"dropped (code {self.code})"
        reason = f', "{self.reason}",' if self.reason else ""
        return f"was closed by the {self.closed_by} with code {self.code}{reason}"


def connections(trace: Trace) -> list[ModelConnection]:
    """The connections in order. An old one may close after the next has opened."""
    found: list[ModelConnection] = []
    for record in trace.of("open", "close", "sent", "received"):
        data, frame = record.data, record.data.get("frame", {})
        if record.kind == "open":
            found.append(ModelConnection(record.t_s))
        if not 0 <= (number := data.get("connection", len(found) - 1)) < len(found):
            continue
        own = found[number]
        if record.kind == "close":
            own.closed_s, own.closed_by = record.t_s, data["by"]
            own.code, own.reason = data["code"], data["reason"]
        elif setup := member(frame, "setup", dict):
            own.setup = setup
            own.resumed = bool(member(setup, "sessionResumption", dict).get("handle"))
        elif "setupComplete" in frame:
            own.ready_s = record.t_s
        elif "goAway" in frame:
            own.go_away_s = own.go_away_s or record.t_s
        elif member(frame.get("sessionResumptionUpdate"), "newHandle", str):
            own.handles += 1
    return found
