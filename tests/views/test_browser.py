"""The replay in Chromium, and the views in JupyterLab."""

import io
import os
from pathlib import Path

import nbformat
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from ui.jupyter import CHROMIUM, PATIENCE_S, Notebook, chromium_flags, end_kernels, serve, until

import livelab as ll


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=chromium_flags("")) as browser,
    ):
        yield browser


@pytest.fixture
def page(browser):
    # With no colour scheme forced on it, a frame takes that of the page around it.
    page = browser.new_page(viewport={"width": 1200, "height": 2400}, color_scheme="null")
    page.set_default_timeout(PATIENCE_S * 1000)
    yield page
    page.close()


@pytest.fixture
def replay(page):
    """Opens a result's page, which must raise no error and fetch nothing."""
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda r: r.url.startswith(("file:", "blob:")) or faults.append(r.url))
    yield lambda result, **options: page.goto(
        Path(result.to_html("r.html", **options)).absolute().as_uri()
    )
    assert not faults


def now_s(page):
    return float(page.locator("#slider").input_value())


def colour(locator):
    image = Image.open(io.BytesIO(locator.screenshot())).convert("RGB")
    return image.getpixel((2, 2))


def test_what_is_left_out_is_still_said_once_the_playhead_moves(page, replay, recording):
    replay(recording, media=False)
    page.keyboard.press("n")
    expect(page.locator("[aria-current]").first).to_be_visible()
    expect(page.get_by_text("Left out: sound and frames")).to_be_visible()


def test_one_playhead_moves_the_transcript_events_and_camera(page, replay, recording):
    replay(recording)
    for row in recording.transcript.itertuples():
        page.keyboard.press("n")
        assert now_s(page) == pytest.approx(row.t_s)
        expect(page.locator("[aria-current]").first).to_contain_text(row.text)
    for t_s, channel in zip(recording.frames["t_s"], (0, 2), strict=False):
        page.fill("#slider", f"{t_s + 0.5:.1f}")
        assert colour(page.locator(".camera img"))[channel] > 150
    call = page.locator(".events .line", has_text="tool_call")
    call.click()
    expect(page.locator(".panels pre")).to_contain_text("functionCall")
    page.keyboard.press(".")
    expect(call.locator("+ .line")).to_have_attribute("aria-current", "true")
    expect(page.locator("#play")).to_have_text("Play")
    box = page.locator("canvas").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + 40)
    assert now_s(page) == pytest.approx(recording.duration_s / 2, abs=0.1)


def test_a_finding_is_heard_and_a_variant_switched_at_the_same_moment(page, replay, comparison):
    replay(comparison)
    page.keyboard.press("ArrowDown")
    page.evaluate("void (audio.onseeking = () => window.sought_s = audio.currentTime)")
    page.locator(".finding button").nth(1).click()
    start_s = comparison.recordings[0].findings["t_s"].iloc[1] - 1
    until(lambda: page.evaluate("audio.currentTime") > start_s + 0.2)
    assert page.evaluate("sought_s") == pytest.approx(start_s, abs=0.1)
    expect(page.locator("[aria-pressed=true]")).to_contain_text("=300")
    page.keyboard.press("End")
    page.fill("#slider", "3")
    paused_s, first_sound = 3, page.evaluate("audio.src")
    page.keyboard.press("ArrowDown")
    expect(page.locator("[aria-pressed=true]")).to_contain_text("=1500")
    expect(page.locator(".panels:visible .rows").first.locator(".user")).to_have_count(1)
    assert now_s(page) == paused_s
    page.keyboard.press(" ")
    until(lambda: page.evaluate("audio.currentTime") > paused_s + 0.1)
    assert page.evaluate("audio.src") != first_sound
    assert page.evaluate("sought_s") == pytest.approx(paused_s, abs=0.1)


def test_it_plays_to_the_end_without_media_on_a_narrow_screen(page, replay, comparison):
    page.set_viewport_size({"width": 360, "height": 700})
    replay(comparison, media=False)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    end_s = float(page.locator("#slider").get_attribute("max"))
    page.keyboard.press("+")
    page.fill("#slider", f"{end_s - 0.4:.1f}")
    expect(page.locator("#axis")).not_to_contain_text("2 s")
    page.click("#play")
    until(lambda: now_s(page) == pytest.approx(end_s))
    expect(page.locator("#play")).to_have_text("Play")


def test_the_keyboard_keeps_its_place_and_reaches_a_whole_event(page, replay, lab, comparison):
    long = lab.run(ll.Script().type("Hi. " + "and so on " * 100 + "THE END"))
    replay(ll.Comparison({"short": comparison.recordings[0], "long": long}), media=False)
    page.locator(".lane button").first.focus()
    page.keyboard.press("ArrowDown")
    expect(page.locator(".lane button").nth(1)).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowUp")
    expect(page.locator(".panels:visible .rows").first).to_be_focused()
    page.keyboard.press("ArrowDown")
    page.locator(".panels:visible .events .line", has_text="and so on").first.click()
    expect(page.locator(".panels:visible pre")).to_contain_text("THE END")


def test_a_phone_shows_every_fix_without_an_inner_scroll(page, replay, awkward):
    page.set_viewport_size({"width": 360, "height": 700})
    replay(awkward, media=False)
    fix = page.locator(".findings .words").last.bounding_box()
    assert fix["y"] + fix["height"] < page.locator("#play").bounding_box()["y"]


def test_a_silence_is_drawn_on_the_agents_track(page, replay, halting, comparison):
    def striped(result):
        replay(result, media=False)
        pixels = Image.open(io.BytesIO(page.locator("canvas").first.screenshot())).convert("RGB")
        red, green, blue = np.asarray(pixels, int)[80:, 50:300].transpose(2, 0, 1)
        return ((red > green + 60) & (blue > green + 20)).any()

    assert striped(halting) and not striped(comparison.recordings[1])


def test_text_stays_text(page, replay, awkward, awkward_text):
    replay(awkward)
    page.keyboard.press("n")
    expect(page.locator("[aria-current]").first).to_contain_text(awkward_text)
    expect(page.locator("#planted")).to_have_count(0)


def test_views_in_jupyterlab(page, lab, tmp_path):
    recording = lab.run(ll.Script().type("Is it $5 or $6?"))
    recording.save(tmp_path / "call.zip")
    untrusted = nbformat.v4.new_code_cell()
    untrusted.outputs = [
        nbformat.v4.new_output("display_data", {"text/html": html})
        for html in (recording._repr_html_(), recording.replay().data)
    ]
    cells = "import livelab as ll; r = ll.load('call.zip'); r", "r.plot()", "r.replay()"
    with serve(tmp_path) as server:
        notebook = Notebook(page, server, *cells, untrusted)
        view, plot, framed = (notebook.run(index) for index in range(3))
        expect(plot.locator("img")).to_have_count(1)
        assert not notebook.eval("'matplotlib.pyplot' in __import__('sys').modules")
        notebook.eval(after="import matplotlib.pyplot as plt; plt.close(plt.figure())")
        expect(notebook.run(1).locator("img")).to_have_count(1)

        frame = framed.frame_locator("iframe")
        frame.locator(".line", has_text="You said").first.click()
        until(lambda: frame.locator("audio").evaluate("audio => audio.played.length"))
        for output in (view, notebook.cell(3)):
            expect(output.locator(".line").first).to_contain_text("Is it $5 or $6?")
            expect(output.locator("img")).to_be_visible()
        expect(notebook.cell(3).get_by_text("trust the notebook")).to_be_visible()

        # A formula shows that MathJax has been over the output.
        source = "from IPython.display import *; display(r.turns, r.turns.style, Latex('$x$'))"
        tables = notebook.run(1, source)
        expect(tables.locator("mjx-container")).to_have_count(1)
        expect(tables.get_by_role("cell", name="Is it $5 or $6?", exact=True)).to_have_count(2)

        notebook.command("apputils:change-theme", theme="JupyterLab Dark")
        expect(frame.locator("body")).to_have_css("background-color", "rgb(17, 17, 17)")
        until(lambda: max(colour(view.locator("img"))) < 40)
        end_kernels(server)
