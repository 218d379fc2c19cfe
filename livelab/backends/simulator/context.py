"""What outlives a connection: the model's context window, and which faults have happened."""

import math
import uuid
from collections import Counter, deque
from dataclasses import dataclass, field
from itertools import groupby
from random import Random

from livelab import service
from livelab.backends.simulator.faults import Fault, refusal
from livelab.backends.simulator.options import SimulatorOptions
from livelab.backends.simulator.setup import Setup
from livelab.wire import Json

_KEPT_CONTEXTS = 256


def text_tokens(text: str) -> int:
    return math.ceil(len(text) / 4)


def audio_tokens(seconds: float) -> int:
    return round(seconds * service.AUDIO_TOKENS_PER_S)


@dataclass(frozen=True, slots=True)
class _Entry:
    number: int
    role: str
    parts: list[Json]
    tokens: dict[str, int]


class ContextWindow:
    """One session's conversation, counted in tokens."""

    def __init__(self, setup: Setup, name: str) -> None:
        self.name = name
        self.deadlines_s: dict[str, float] = {}  # when the limits on audio and video run out
        self._setup = setup
        self._entries: deque[_Entry] = deque()
        self._tokens: Counter[str] = Counter()
        self._added = 0
        self._frame: Json = {}  # the latest image; of the earlier ones, only the tokens are kept

    def see(self, image: Json) -> None:
        """Adds an image's blob."""
        self._frame = image
        self.add("camera", [], IMAGE=self._setup.frame_tokens)

    def add(self, role: str, parts: list[Json], **tokens: int) -> None:
        """Adds what a `user`, `model`, `tool` or `camera` gave, with its tokens by modality."""
        self._added += 1
        self._entries.append(_Entry(self._added, role, parts, tokens))
        self._tokens.update(tokens)
        total, setup = self.tokens().total(), self._setup
        if setup.compresses and total > setup.trigger_tokens:
            while len(self._entries) > 1 and (
                total > setup.target_tokens or self._entries[0].role in ("model", "tool")
            ):
                cut = self._entries.popleft().tokens
                self._tokens.subtract(cut)
                total -= sum(cut.values())
        elif total > service.CONTEXT_TOKENS:
            raise refusal("context_full")

    def tokens(self) -> Counter[str]:
        """The tokens that a turn is billed for now: all that the context holds."""
        setup = self._setup
        preamble = text_tokens(setup.instruction) + text_tokens(setup.tools_text)
        return Counter(setup.profile.overhead_tokens) + Counter(TEXT=preamble) + self._tokens

    def contents(self, with_frame: bool) -> list[Json]:
        """The conversation that it holds, as a text model takes it."""
        parts = [(e.role, part) for e in self._entries for part in e.parts if part != {"text": ""}]
        turns = [(role, [p for _, p in run]) for role, run in groupby(parts, lambda pair: pair[0])]
        asked = [parts for role, parts in turns if role == "user"]
        if with_frame and asked and self._tokens["IMAGE"]:
            asked[-1].insert(0, {"inlineData": self._frame})
        return [{"role": "model" if r == "model" else "user", "parts": parts} for r, parts in turns]

    def usage(self, prompt: Counter[str], response: Counter[str]) -> Json:
        """A turn's usageMetadata."""
        usage: Json = {"totalTokenCount": prompt.total() + response.total()}
        output = "candidates" if self._setup.vertex else "response"
        for side, tokens in (("prompt", prompt), (output, +response)):
            if tokens:
                usage[f"{side}TokenCount"] = tokens.total()
                usage[f"{side}TokensDetails"] = [
                    {"modality": modality, "tokenCount": n} for modality, n in tokens.items()
                ]
        return usage

    def handle(self) -> str:
        """A UUID that names this context and its length, so that no snapshot need be kept."""
        return f"{self.name}-{self._added:012x}"

    def restore(self, earlier: ContextWindow, length: int) -> None:
        """Takes over what an earlier context held when it had this length."""
        self.deadlines_s, self._frame = dict(earlier.deadlines_s), earlier._frame
        for entry in earlier._entries:
            if entry.number <= length:
                self.add(entry.role, entry.parts, **entry.tokens)


@dataclass
class CallState:
    """One call, across its reconnects and transfers."""

    simulator: SimulatorOptions
    stand_ins: frozenset[str] = frozenset()
    contexts: dict[str, ContextWindow] = field(default_factory=dict)
    random: Random = field(default_factory=lambda: Random(0))
    started_s: float | None = None
    reached: Counter[str] = field(default_factory=Counter)
    spent: set[Fault] = field(default_factory=set)

    def uuid(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def may_call(self, tool: str) -> bool:
        return self.simulator.may_call(tool, self.stand_ins)

    def context_for(self, setup: Setup) -> ContextWindow:
        """A new context, or the one that the setup's handle names."""
        context = ContextWindow(setup, self.uuid().rpartition("-")[0])
        if setup.handle:
            name, _, length = setup.handle.rpartition("-")
            if name not in self.contexts or len(length) != 12 or length.strip("0123456789abcdef"):
                raise refusal("bad_handle")
            self.contexts[name] = self.contexts.pop(name)  # in use, so last to be forgotten
            context.restore(self.contexts[name], int(length, 16))
        if setup.handles:
            self.contexts[context.name] = context
            if len(self.contexts) > _KEPT_CONTEXTS:
                del self.contexts[next(iter(self.contexts))]
        return context

    def reach(self, point: str) -> list[Fault]:
        """Counts a point of the call, and gives the faults that were asked for there."""
        self.reached[point] += 1
        faults = self.simulator.faults
        return [f for f in faults if f.at == point and f.nth in (None, self.reached[point])]

    def turn_faults(self, now_s: float, ended: bool = True) -> dict[str, Fault]:
        """The faults that hold for the user's latest turn, by kind. A turn counts once it ends."""
        age_s = now_s - (self.started_s or 0.0)
        return {
            fault.kind: fault
            for fault in self.simulator.faults
            if not isinstance(fault.at, str)
            and (fault.at or 0) <= age_s
            and fault.nth in (None, self.reached["turn"] + (not ended))
        }
