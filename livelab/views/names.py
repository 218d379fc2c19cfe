"""What views call each run. Long names are cut down to the part that tells them apart."""

from collections.abc import Sequence
from itertools import takewhile

from livelab.analysis import Analysis
from livelab.wording import clip

_SHORT, _LONGEST = 48, 150  # characters


class Names:
    """Short names for the variants of these runs. No two variants get the same one.

    Attributes:
        variants: The short name of each full one.
        note: Says what was taken out of the names, if anything was.
    """

    def __init__(self, runs: Sequence[Analysis]) -> None:
        manifests = [run.trace.manifest for run in runs]
        full = list(dict.fromkeys(manifest["name"] for manifest in manifests))
        short, self.note = full, ""
        if len(full) > 1 and max(map(len, full)) > _SHORT:
            short, self.note = _differences(full)
        short = [clip(name, _LONGEST) for name in short]
        if len(set(short)) < len(short):
            short = [f"{number}. {name}" for number, name in enumerate(short, 1)]
        self.variants = dict(zip(full, short, strict=True))
        self._varied = [
            key
            for key in ("script", "condition", "repeat")
            if len({manifest.get(key) for manifest in manifests}) > 1
        ]

    def of(self, run: Analysis) -> str:
        """A run's variant, with whatever tells it from the variant's other runs."""
        manifest = run.trace.manifest
        more = (f"{key} {clip(manifest.get(key), _SHORT)}" for key in self._varied)
        return ", ".join([self.variants[manifest["name"]], *more])


def _differences(names: list[str]) -> tuple[list[str], str]:
    """Names without what they share, and a note that says it once."""
    settings = [dict(part.partition("=")[::2] for part in name.split(", ")) for name in names]
    first = settings[0]
    if not all(own.keys() == first.keys() and all(own.values()) for own in settings):
        start = _shared_start(names)  # these are not the names that vary() gives
        rests = [name.removeprefix(start) for name in names]
        return (rests, f"Each name starts with “{start}”.") if start and all(rests) else (names, "")
    varied = [field for field in first if len({own[field] for own in settings}) > 1]
    starts = {field: _shared_start([own[field] for own in settings]) for field in varied}
    short = [" · ".join(own[f].removeprefix(starts[f]) for f in varied) for own in settings]
    note = f"Names give {' · '.join(varied)}."
    if shared := [f"{field}={value}" for field, value in first.items() if field not in varied]:
        note += f" All have {', '.join(shared)}."
    return short, note


def _shared_start(texts: list[str]) -> str:
    """The whole words that all of these begin with, such as `END_SENSITIVITY_`."""
    same = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    start = "".join(letters[0] for letters in same)
    return start[: max(start.rfind(" "), start.rfind("_")) + 1]
