"""Reads `closes.toml`: the ways in which a call is refused or closed, and what each means."""

import re
import tomllib
from dataclasses import dataclass, replace
from importlib.resources import files

from pydantic.alias_generators import to_snake


@dataclass(frozen=True)
class Close:
    """One row of `closes.toml`, which explains the fields. The defaults are an unknown close."""

    name: str | None = None
    code: int = 0
    reason: str = ""
    pattern: str = ""
    field: str = ""
    meaning: str = ""
    fix: str = "Check the network and the model, then take settings away one by one."
    vertex_fix: str = ""


def _read_table() -> dict[str, Close]:
    table: dict[str, Close] = {}
    for name, row in tomllib.loads((files() / "closes.toml").read_text("utf-8")).items():
        row.setdefault("pattern", re.escape(row.get("reason", "").partition("{")[0][:40]))
        base = table[row.pop("like")] if "like" in row else Close()
        table[name] = replace(base, name=name, **row)
    return table


_TABLE = _read_table()
CLOSES = {name: close for name, close in _TABLE.items() if close.code}


def explain(said: str, platform: str | None = None) -> Close:
    """The row that a close reason or a client's error matches, with the platform's own fix.

    One close code covers many causes, so the words decide. If no row matches, `meaning` is empty.
    """
    for close in _TABLE.values():
        if found := re.search(close.pattern, said, re.IGNORECASE):
            fix = close.vertex_fix if platform == "vertex" and close.vertex_fix else close.fix
            named = to_snake(found[found.lastindex or 0])
            field, meaning, fix = (
                text.replace("{named}", named) for text in (close.field, close.meaning, fix)
            )
            return replace(close, field=field, meaning=meaning, fix=fix)
    return Close()


def close_name(reason: str) -> str | None:
    """The name of the row that a close reason matches."""
    return explain(reason).name


def out_of_quota(said: str) -> bool:
    """Whether a close reason or an error says that a quota is used up, so that waiting may help."""
    return close_name(said) in ("quota", "exhausted")
