"""The docs' examples run, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

import livelab as ll
from livelab.journal.records import Manifest

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
TEXTS = {name: path.read_text(encoding="utf-8") for name, path in PAGES.items()}
BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [name for name, text in TEXTS.items() if BLOCK.search(text)])
def test_a_pages_examples_run_in_order(page):
    names = {"__name__": "example"}
    try:
        for block in BLOCK.finditer(TEXTS[page]):
            padding = "\n" * TEXTS[page].count("\n", 0, block.start(1))
            exec(compile(padding + block[1], PAGES[page], "exec"), names)
        for name, value in list(names.items()):
            if name.startswith("test_"):
                value()
    finally:
        for value in names.values():
            if isinstance(value, ll.Lab):
                value.close()


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", TEXTS[page]):
        target = PAGES[page].parent / (file or page)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_public_name_and_manifest_field_is_documented():
    members = [name for kind in (ll.Session, ll.Script) for name in vars(kind) if name[0] != "_"]
    for name in {*ll.__all__, *members} - {"perform", "steps"}:
        assert re.search(rf"`{name}\b", TEXTS["api.md"]), name
    for name in Manifest.__annotations__:
        assert f"`{name}`" in TEXTS["recording-format.md"]
