"""Checks of what users pass, so that a wrong value is named where it is given."""

import os
from numbers import Integral, Real
from pathlib import Path
from types import UnionType

from livelab.errors import InputError

PathLike = str | os.PathLike[str]
Whole = int | Integral  # NumPy's too
Number = int | float | Real


def expect(name: str, value: object, kind: type | UnionType, what: str) -> None:
    """Raise unless the value is of that kind. Only its type is named, as it may hold a secret."""
    if not isinstance(value, kind):
        raise InputError(f"{name} must be {what}, not {type(value).__name__}.")


def expect_switches(**switches: object) -> None:
    """Raise unless each is a bool. Text such as "false" would count as true."""
    for name, value in switches.items():
        expect(name, value, bool, "True or False")


def as_path(value: object, name: str = "The path") -> Path:
    """A path as a shell would take it, with `~` for a home."""
    expect(name, value, str | os.PathLike, "a string or a Path")
    return Path(os.path.expanduser(value))  # type: ignore[call-overload]  # noqa: PTH111


def as_seconds(name: str, value: object, most: float = float("inf")) -> float:
    """A length of time."""
    if not (isinstance(value, Number) and 0 <= float(value) <= most):
        raise InputError(f"{name} must be from 0 to {most:g} seconds, not {value!r}.")
    return float(value)
