"""Reads other projects' captures of real Live API traffic."""

import json
import re

import yaml


def read_capture(path):
    """A capture as a list of (direction, frame); direction is "sent", "received" or "close"."""
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".yaml":
        return [
            ("close", step) if step["kind"] == "close" else (step["direction"], step["data"])
            for step in yaml.safe_load(text)["interactions"]
        ]
    decode = json.JSONDecoder().raw_decode
    return [
        ("sent" if mark[1] == ">" else "received", decode(text, mark.end())[0])
        for mark in re.finditer(r"^([<>])\d+ ", text, re.MULTILINE)
    ]
