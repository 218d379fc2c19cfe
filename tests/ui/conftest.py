"""One Jupyter server and one browser for all the tests here.

def test_sum(notebook):
    nb = notebook("x = 1 + 1; x")
    expect(nb.run(0)).to_contain_text("2")
    assert nb.eval("x") == 2
"""

import os

import pytest
from playwright.sync_api import sync_playwright

from ui.jupyter import (
    CHROMIUM,
    Notebook,
    chromium_flags,
    end_kernels,
    new_page,
    serve,
    write_microphone,
)


@pytest.fixture(scope="package")
def playwright():
    if CHROMIUM is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="package")
def microphone(tmp_path_factory):
    return write_microphone(tmp_path_factory.mktemp("microphone") / "speech.wav")


@pytest.fixture(scope="package")
def browser(playwright, microphone):
    flags = chromium_flags(microphone)
    with playwright.chromium.launch(executable_path=CHROMIUM, args=flags) as browser:
        yield browser


@pytest.fixture(scope="package")
def jupyter(playwright, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("jupyter")) as server:
        yield server


@pytest.fixture
def page(browser):
    """A blank page that may use the microphone and the camera."""
    page = new_page(browser)
    yield page
    page.context.close()


@pytest.fixture
def notebook(page, jupyter):
    """Opens a `Notebook` of the given cells in `page`."""
    yield lambda *cells, **options: Notebook(page, jupyter, *cells, **options)
    end_kernels(jupyter)
