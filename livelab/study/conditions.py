"""`conditions`: the bad lines that a study tries."""

import itertools
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from livelab.arguments import Number, PathLike, as_path
from livelab.errors import InputError
from livelab.media import Pcm, read_audio
from livelab.media.line import Condition

MAX_CONDITIONS = 1000
_RANGES = {"snr_db": (-20, 100), "echo_db": (-100, 0), "delay_ms": (0, 2000), "loss": (0, 1)}

type Choices[T] = T | Iterable[T | None] | None


def conditions(
    *,
    snr_db: Choices[float] = None,
    noise: Choices[PathLike] = None,
    phone: Choices[bool] = None,
    echo_db: Choices[float] = None,
    delay_ms: Choices[float] = None,
    loss: Choices[float] = None,
) -> dict[str, Condition]:
    """Every combination of the given values, for `lab.compare`. None turns one off.

    Args:
        snr_db: Adds noise, this far below the level of the script's speech.
        noise: An audio file to use in place of the built-in pink noise.
        phone: Whether audio passes through a telephone's band and its 8 kHz mu-law coding.
        echo_db: Feeds what the speaker played back into the microphone, at this gain.
        delay_ms: How late the microphone's audio arrives.
        loss: The share of the microphone's packets that are lost, and so arrive as silence.

    Example:
        >>> list(conditions(snr_db=[None, 10], phone=[False, True]))
        ['clean', 'phone=True', 'snr_db=10', 'snr_db=10, phone=True']
    """
    given = {"snr_db": snr_db, "noise": noise, "phone": phone}
    given |= {"echo_db": echo_db, "delay_ms": delay_ms, "loss": loss}
    choices = {name: [_checked(name, v) for v in _listed(values)] for name, values in given.items()}
    if not 0 < math.prod(map(len, choices.values())) <= MAX_CONDITIONS:
        raise InputError(f"Give values for 1 to {MAX_CONDITIONS} conditions, with no empty list.")
    if any(choices["noise"]) and set(choices["snr_db"]) == {None}:
        raise InputError("noise needs a level. Give snr_db too, such as snr_db=[20, 10].")
    noises = {path: _noise(path) for path in choices["noise"] if path}
    by_name_alone = len({path.name for path in noises}) == len(noises)
    found = {}
    for values in itertools.product(*choices.values()):
        on = {name: value for name, value in zip(choices, values, strict=True) if value is not None}
        path = on.pop("noise", None)
        labels = on.copy()
        if path and "snr_db" in on:
            on["noise"], labels["noise"] = noises[path], path.name if by_name_alone else path
        found[", ".join(f"{k}={v}" for k, v in labels.items()) or "clean"] = Condition(**on)
    return found


def _listed(values: Any) -> list[Any]:
    many = isinstance(values, Iterable) and not isinstance(values, str)
    return list(itertools.islice(values, MAX_CONDITIONS + 1)) if many else [values]


def _checked(name: str, value: Any) -> Any:
    """The value, or None if it turns its setting off."""
    if value is None or value is False or (name in ("phone", "delay_ms", "loss") and value == 0):
        return None
    if name == "noise":
        return as_path(value, "noise")
    if name == "phone":
        if not isinstance(value, bool | np.bool_):
            raise InputError(f"phone must be True or False, not {value!r}.")
        return True
    low, high = _RANGES[name]
    if value is True or not (isinstance(value, Number) and low <= float(value) <= high):
        raise InputError(f"{name} must be from {low} to {high}, or None for off, not {value!r}.")
    return value


def _noise(path: Path) -> Pcm:
    if not (pcm := read_audio(path)).any():
        raise InputError(f"The noise in '{path}' is all silence. Give a file with sound in it.")
    return pcm
