"""Calls through the console. They share one notebook, whose second cell each test rewrites."""

import io
import re
from pathlib import Path

import nbformat
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from livelab import load, media, samples, speech
from ui.console_page import SETUP, SPY, Panel, room, wait_for_devices
from ui.jupyter import Notebook, end_kernels, new_page, until

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
SENT, PLAYED, DISCARDED = 3, 2, 3
# Whether the waveform has a bar, well off the flat line, in the user's track and in the agent's.
BARS = "svg => ['user', 'agent'].map(who => svg.querySelector(`.ll-${who}`).getBBox().height > 8)"
AT_END = "list => list.scrollTop > 0 && list.scrollHeight - list.scrollTop <= list.clientHeight + 1"
LONG = "This answer goes on and on, so that there is time to talk over it. " * 4


@pytest.fixture(scope="module")
def nb(browser, jupyter):
    page = new_page(browser)
    page.add_init_script(SPY)
    nb = Notebook(page, jupyter, SETUP, "", "")
    nb.run(0)
    yield nb
    page.context.close()
    end_kernels(jupyter)


def spectrum(pcm):
    """The power in each band of 32 Hz, over a whole clip."""
    power = np.abs(np.fft.rfft(pcm, 2**20)) ** 2
    return power[:-1].reshape(256, -1).sum(axis=1)


def show(nb, source):
    return Panel(nb.run(1, f"{source}\ncall"))


def test_a_spoken_call_is_heard_answered_and_counted_at_every_hop(nb):
    panel = show(nb, "own = ll.Lab(agent, backend=ll.Simulator())\ncall = own.talk(camera=True)")
    expect(panel.output).to_contain_text("SIMULATED")
    expect(panel.output).to_contain_text("added context_window_compression, session_resumption")
    wait_for_devices(nb.page)
    assert nb.eval("call.stop(), own.sessions") == [None, []]

    panel.start()
    wait_for_devices(nb.page, "audio", "video")
    assert nb.page.evaluate("tracks.some(track => track.getSettings().echoCancellation)")
    words = re.compile("old town" if speech.voice_installed() else r"\d", re.IGNORECASE)
    expect(panel.said("user").first).to_contain_text(words)
    nb.page.wait_for_function("document.querySelector('.ll-console meter').value > 0")
    expect(panel.said("agent").first).to_contain_text(words)
    nb.page.wait_for_function("soundsHeard > 3")
    expect(panel.lanes.locator(".ll-response")).to_have_text(re.compile(r"\d+ ms"))
    expect(panel.output).to_contain_text("Recorded in livelab-runs/")
    until(lambda: all(panel.lanes.locator("svg").evaluate(BARS)), "both tracks' waveforms")

    panel.button("Mute").click()
    expect(panel.rows("audio_stream_end")).to_have_count(1)
    wait_for_devices(nb.page, "video")
    panel.button("Mute").click()
    panel.wait_for_more("mic", SENT, 10)
    panel.button("Share screen").click()
    nb.page.wait_for_function("tracks.at(-1).getSettings().displaySurface")
    wait_for_devices(nb.page, "audio", "video")
    panel.wait_for_more("camera", SENT, 2)
    panel.button("Share screen").click()
    wait_for_devices(nb.page, "audio")
    for open_now in (("audio", "video"), ("audio",)):
        panel.button("Camera").click()
        wait_for_devices(nb.page, *open_now)
    panel.stop()
    wait_for_devices(nb.page)

    nb.eval(after="take = call.stop()")
    assert nb.eval("type(take).__name__, take.error") == ["Recording", None]
    mic, camera, speaker = (nb.eval(f"hops(take, '{s}')") for s in ("mic", "camera", "speaker"))
    assert mic["captured"] == mic["queued"] == mic["sent"] > 100_000
    assert camera["captured"] - camera["dropped"] == camera["queued"] == camera["sent"] > 0
    assert speaker["received"] == speaker["yielded"] == speaker["played"] + speaker["discarded"]
    assert speaker["played"] > 0
    folder = nb.eval("take.trace.folder.resolve()")
    trace = load(folder).trace
    first, *_, last = (
        Image.open(io.BytesIO(trace.media("camera", int(frame["offset"]), int(frame["bytes"]))))
        for frame in trace.packets("camera", "queued")
    )
    assert first.size == (640, 480)
    assert first.getpixel((50, 400)) == pytest.approx((0, 135, 0), abs=20)  # the fake's green
    assert max(last.size) <= 1024
    assert panel.counter("mic", SENT) == nb.eval("hops(take, 'mic', 'count')['sent']")
    shown = panel.lanes.locator(".ll-transcript span").evaluate_all(
        "spans => spans.map(span => span.firstChild.data)"
    )
    assert shown == nb.eval("take.transcript.text.tolist()")


def test_a_speaker_that_the_microphone_hears_is_named_as_an_echo(nb):
    if not speech.voice_installed():
        pytest.skip("A hum is not taken for speech, so this needs the voice extra")
    source = f"call = ll.Lab(agent, backend=ll.Simulator(replies={{'story': {LONG!r}}})).talk()"
    with room(nb.page, echo=0.5):
        panel = show(nb, source).start()
        panel.type("A story")
        expect(panel.said("agent").first).to_contain_text("(interrupted)")
        expect(panel.lanes.locator(".ll-findings")).to_contain_text("warning: echo")
        panel.stop()


def test_speech_recorded_in_a_noisy_place_and_given_at_44_khz_is_heard_in_turns(nb, reference):
    pcm = media.read_audio(reference / "speech/jfk.wav")[: 5 * media.MIC_RATE]  # a crowd, in 1961
    with room(nb.page, media.resample(pcm, media.MIC_RATE, 44_100)):
        panel = show(nb, "call = lab.talk(ll.vary(silence_duration_ms=500))").start()
        nb.page.evaluate("startTalking()")
        expect(panel.said("user")).to_have_count(2)  # the noise does not fill the pause
        nb.eval(after="take = call.stop().recordings[0]")
    assert not {"audio-format", "echo"} & set(nb.eval("take.findings.code.tolist()"))
    heard = load(nb.eval("take.trace.folder.resolve()")).audio("user")[0]
    # The wrong rate would move every frequency. A lost packet on a busy machine moves none.
    assert np.corrcoef(spectrum(pcm), spectrum(heard))[0, 1] > 0.85


def test_four_lanes_share_a_microphone_and_outlast_a_busy_kernel(nb):
    panel = show(
        nb,
        """variants = ll.vary(silence_duration_ms=[300, 800])
variants |= ll.vary(response_modalities=["TEXT"])
variants |= ll.vary(**{"automatic_activity_detection.disabled": True})
call = lab.talk(variants)""",
    ).start()
    expect(panel.status).to_have_text(["live", "live", "failed", "live"])
    expect(panel.lanes.nth(2).get_by_role("alert")).to_contain_text("1007")
    expect(panel.lanes.nth(2).locator(".ll-findings")).to_contain_text("setup-rejected")

    # The manual lane has heard nothing, so listening to it silences the others' replies.
    panel.lanes.nth(3).get_by_role("radio").check()
    nb.page.wait_for_function("!window.sounding")
    heard = nb.page.evaluate("soundsHeard")
    panel.wait_for_more("speaker", PLAYED, 0.5)
    assert (nb.page.evaluate("soundsHeard"), panel.counter("mic", SENT, lane=3)) == (heard, 0)
    panel.button("Hold to talk").focus()
    nb.page.keyboard.down("Space")
    panel.wait_for_more("mic", SENT, 25, lane=3)
    nb.page.keyboard.up("Space")
    expect(panel.rows("activity_end", lane=3)).to_have_count(1)
    expect(panel.rows("activity_start", lane=0)).to_have_count(0)

    # Each cell ends only once the page has typed a turn, and heard its reply.
    panel.lanes.nth(1).get_by_role("radio").check()
    flag = nb.path.with_suffix(".done")
    for wait in ("time.sleep(0.5)", "await asyncio.sleep(0.5)", "sum(range(10**4))"):
        source = f"import os\nprint('busy')\nwhile not os.path.exists('{flag.name}'): {wait}"
        flag.unlink(missing_ok=True)
        try:
            expect(nb.run(2, source, wait=False)).to_contain_text("busy")
            panel.type(wait)
            expect(panel.said("user", lane=1).filter(has_text=wait)).to_have_count(1)
            panel.wait_for_more("speaker", PLAYED, 0.3, lane=1)
            panel.wait_for_more("mic", SENT, 10, lane=1)
            if "sum" in wait:
                panel.stop()
                wait_for_devices(nb.page)
        finally:
            flag.touch()
        nb.eval()
    assert nb.page.evaluate("soundsHeard") > heard

    nb.eval(after="takes = call.stop()")
    assert nb.eval("type(takes).__name__, len(takes.recordings)") == ["Comparison", 4]
    first, second = nb.eval("[hops(take, 'mic') for take in takes.recordings[:2]]")
    assert first == second
    assert first["captured"] == first["sent"]


def test_with_no_microphone_text_clips_and_images_work_and_a_clip_interrupts(nb):
    panel = show(
        nb,
        f"""backend = ll.Simulator(speech=False, replies={{"story": {LONG!r}}})
call = ll.Lab(agent, backend=backend, runs_dir=None).talk()""",
    ).start(muted=True)
    expect(panel.output).to_contain_text("Not kept on disk")
    panel.type("A story")
    panel.wait_for_more("speaker", PLAYED, 0.5)
    panel.output.get_by_label("Sample clip").select_option("interruption")
    panel.button("Play clip").click()
    expect(panel.said("agent").first).to_contain_text("(interrupted)")
    until(lambda: panel.counter("speaker", DISCARDED) > 1, "the flush")
    expect(panel.said("agent")).to_have_count(2)  # so the clip's end was noticed

    picture = io.BytesIO()
    Image.new("RGB", (64, 48), "orange").save(picture, "PNG")
    upload = panel.output.locator("input[type=file]").set_input_files
    upload({"name": "a.png", "mimeType": "image/png", "buffer": picture.getvalue()})
    until(lambda: panel.counter("camera", SENT) == 1, "the image")
    upload({"name": "坏.wav", "mimeType": "audio/wav", "buffer": b"not audio"})
    expect(panel.notices).to_contain_text("坏.wav: Cannot read")
    upload({"name": "big.wav", "mimeType": "audio/wav", "buffer": bytes(8_000_001)})
    expect(panel.notices).to_contain_text("big.wav is over 8 MB")
    upload(samples.hello)
    expect(panel.said("user")).to_have_count(3)
    wait_for_devices(nb.page)

    nb.eval(after="take = call.stop()")
    expect(panel.button("Start")).to_be_enabled()
    speaker = nb.eval("hops(take, 'speaker')")
    assert speaker["yielded"] == speaker["played"] + speaker["discarded"]
    assert "played-after-interrupt" not in nb.eval("take.findings.code.tolist()")


def test_the_event_stream_shows_the_wire_and_all_text_stays_text(nb):
    markup = "<img src=x onerror='window.ran=1'>你好，世界 $x$"
    panel = show(
        nb,
        f"""def look_up(): return {markup!r}
async def dawdle(): await asyncio.sleep(600)
faults = [ll.Fault("go_away", at="turn_complete", nth=1)]
backend = ll.Simulator(speech=False, call_tools=True, faults=faults, replies={{"greet": "Hi."}})
looker = Agent(name="looker", model="gemini-3.1-flash-live-preview", tools=[look_up, dawdle])
call = ll.Lab(looker, backend=backend).talk({{{markup!r}: None}}, opening_prompt="greet")""",
    )
    panel.button("Mute").press("Space")
    panel.button("Start").press("Enter")
    expect(panel.button("Stop")).to_be_focused()
    expect(panel.said("agent")).to_have_text("Hi.")
    expect(panel.rows("go_away")).to_have_count(1)
    expect(panel.rows("connection_close")).to_have_count(1)
    expect(panel.rows("setup_complete")).to_have_count(2)
    expect(panel.rows("audio").first).to_contain_text("chunk")

    # The list follows its end even after growing out of sight, but not while the user reads back.
    events = panel.lanes.locator(".ll-events")
    panel.output.evaluate("output => output.style.display = 'none'")
    nb.eval(after="call.send_text('greet'); call.wait_for_reply(60)")
    expect(panel.rows("turn_complete")).to_have_count(2)
    panel.output.evaluate("output => output.style.display = ''")
    until(lambda: events.evaluate(AT_END), "the end of the events")
    events.press("Home")
    until(lambda: events.evaluate("list => list.scrollTop") == 0, "the start of the events")

    panel.type(f"look up {markup}")
    expect(panel.rows("tool_response")).to_have_count(1)
    assert events.evaluate("list => list.scrollTop") == 0
    expect(panel.said("user").last).to_have_text(f"look up {markup}")
    row = panel.rows("tool_response")
    expect(row.locator("pre")).to_be_hidden()
    row.locator("summary").press("Enter")
    expect(row.locator("pre")).to_be_visible()
    expect(row.locator("pre")).to_contain_text(f'"result": "{markup}"')
    expect(row.locator("pre")).to_contain_text("functionResponse")
    panel.output.get_by_label("tool_response", exact=True).uncheck()
    expect(row).to_be_hidden()
    expect(panel.rows("tool_call")).to_be_visible()
    expect(panel.lanes.locator("strong")).to_have_text(markup)
    assert panel.lanes.locator("img").count() == 0
    assert nb.page.evaluate("window.ran") is None

    panel.type("dawdle")
    expect(panel.rows("tool_call")).to_have_count(2)
    panel.button("Play clip").click()
    expect(panel.rows("tool_call_cancellation")).to_have_count(1)

    panel.stop()
    colours = """el => [
        getComputedStyle(el.querySelector(".ll-cut")).stroke, getComputedStyle(el).backgroundColor
    ]"""
    console = panel.output.locator(".ll-console")
    light = console.evaluate(colours)
    nb.command("apputils:change-theme", theme="JupyterLab Dark")
    until(lambda: not set(console.evaluate(colours)) & {light[0]}, "the dark theme")
    assert console.evaluate(colours)[1] != light[1]
    nb.command("apputils:change-theme", theme="JupyterLab Light")
    nb.page.set_viewport_size({"width": 420, "height": 900})
    until(lambda: console.evaluate("el => el.clientWidth < 420"), "a narrow page")
    assert console.evaluate("el => el.scrollWidth <= el.clientWidth")
    nb.page.set_viewport_size({"width": 1400, "height": 1000})


def test_code_can_send_hold_an_image_and_hang_up_from_a_listener(nb):
    panel = show(
        nb,
        """import numpy as np
call = lab.talk(keepalive="Still there?")
call.hold_image(np.full((48, 64, 3), 200, np.uint8))
call.listeners.append(lambda event: 1 / 0 if event.turn_complete else None)""",
    )
    with pytest.raises(AssertionError, match="press Start"):
        nb.eval("call.send_text('Too soon')")
    panel.start(muted=True)
    expect(panel.output.get_by_alt_text("The image being sent")).to_be_visible()
    nb.eval(after="call.send_text('Hi'); call.wait_for_reply(60)")
    expect(panel.notices).to_contain_text("A listener raised ZeroDivisionError")
    until(lambda: panel.counter("camera", SENT) >= 2, "the held image")
    nb.eval(
        after="""call.hold_image(None)
call.listeners[:] = [lambda event: event.input_transcription and call.hang_up()]
call.send_audio(ll.samples.hello)"""
    )
    expect(panel.status).to_have_text("ended")
    assert nb.eval("call.running, call.stop().turns.spoken.tolist()") == [False, [False, True]]
    assert nb.eval("hops(call.stop(), 'camera')['dropped']") == 0


def test_each_image_goes_before_its_question_while_the_camera_is_on(nb):
    show(
        nb,
        """import numpy as np
seen, pictures = [], [np.full((48, 64, 3), level, np.uint8) for level in (50, 120, 200)]
backend = ll.Simulator(speech=False, replies=lambda words, frame: seen.append(frame) or "Yes")
call = ll.Lab(agent, backend=backend).talk(camera=True)""",
    ).start(muted=True).wait_for_more("camera", SENT, 1)
    nb.eval(
        after="""for picture in pictures:
    call.send_image(picture)
call.send_text("What is this?")
call.wait_for_reply()
take, jpegs = call.stop(), [ll.media.read_image(picture) for picture in pictures]"""
    )
    assert nb.eval("seen == jpegs[-1:]")
    assert nb.eval("[f for f in map(take.frame, range(len(take.frames))) if f in jpegs] == jpegs")


def test_hold_to_talk_sends_no_empty_activity_and_a_message_waits_for_a_clip(nb):
    panel = show(nb, "import numpy as np\ncall = lab.talk(ll.vary(disabled=True))").start(
        muted=True
    )
    panel.button("Hold to talk").click(delay=200)
    expect(panel.notices).to_contain_text("The microphone is muted")
    nb.eval(after="call.send_audio(np.zeros(16000 * 8, np.int16), rate=16000)")
    panel.type("After the clip")
    note = panel.notices.locator(".ll-note")
    expect(note).to_contain_text("when the clip ends")
    panel.button("Hold to talk").click(delay=200)
    expect(panel.said("user").filter(has_text="After the clip")).to_have_count(1)
    expect(note).to_have_count(0)
    expect(panel.rows("activity_start")).to_have_count(1)
    assert nb.eval("call.running")


def test_a_call_that_cannot_begin_says_why_and_a_failed_lane_hands_over_the_speaker(nb):
    panel = show(nb, f"call = ll.Lab(agent, runs_dir='{nb.path.name}/runs').talk()")
    panel.button("Start").click()
    expect(panel.notices).to_contain_text("Cannot record in")
    expect(panel.button("Start")).to_be_enabled()
    wait_for_devices(nb.page)

    panel = show(
        nb, "call = lab.talk(ll.vary(response_modalities=['TEXT', 'AUDIO']), max_seconds=2)"
    )
    panel.button("Start").click()
    expect(panel.status).to_have_text(["failed", "ended"])
    expect(panel.lanes.nth(1).get_by_role("radio")).to_be_checked()
    expect(panel.notices).to_contain_text("reached its time limit")
    wait_for_devices(nb.page)


def test_the_form_adds_a_lane_and_gives_its_python(nb):
    panel = show(nb, "call = lab.talk()")
    panel.output.get_by_text("RunConfig", exact=True).click()
    panel.button("Remove that lane").click()
    expect(panel.output).to_contain_text("That is the only lane")
    panel.output.get_by_label("Voice", exact=True).select_option("Kore")
    panel.output.get_by_label("VAD", exact=True).select_option("manual")
    source = panel.output.locator(".ll-python")
    expect(source).to_contain_text("disabled=True")
    pasted = {}
    exec(source.text_content(), pasted)
    assert (
        pasted["run_config"].speech_config.voice_config.prebuilt_voice_config.voice_name == "Kore"
    )
    expect(panel.button("Hold to talk")).to_be_hidden()
    panel.button("Add as a lane").click()
    expect(panel.lanes.locator("strong")).to_have_text(["default", "voice: Kore, vad: manual"])
    expect(panel.button("Hold to talk")).to_be_visible()
    panel.start(muted=True)
    expect(panel.status).to_have_text(["live", "live"])
    panel.type("Hello")
    expect(panel.said("agent", lane=1)).to_have_count(1)
    nb.eval(after="takes = call.stop()")
    assert nb.eval("['Kore' in str(take.setup) for take in takes.recordings]") == [False, True]

    # The first lesson's cells work on what a console with an added lane gives.
    lesson = nbformat.read(next(NOTEBOOKS.glob("01-*")), 4)
    stop, table = (c.source for c in lesson.cells if c.source.startswith("recording"))
    assert nb.eval(f"{table}.variant.tolist()", after=stop) == [
        "default",
        "voice: Kore, vad: manual",
    ]

    panel.output.get_by_label("Voice", exact=True).select_option("Puck")
    panel.button("Add as a lane").click()
    expect(panel.notices).to_contain_text(re.compile("Lanes of the next call: .*Puck"))
    expect(panel.said("user", lane=1)).to_have_text("Hello")


def test_a_call_survives_a_move_and_stop_rerun_and_clear_leave_nothing_open(nb):
    panel = show(nb, "call = lab.talk(camera=True)").start()
    nb.command("notebook:move-cell-down")
    moved = Panel(nb.cell(2))
    expect(moved.status).to_have_text("live")
    moved.wait_for_more("camera", SENT, 3)  # for longer than a removed console's call lasts
    assert not moved.output.locator("video").evaluate("video => video.paused")
    nb.command("notebook:move-cell-up")
    expect(panel.status).to_have_text("live")

    # Its frame worker now fails, which is reported, and the call goes on.
    for worker in nb.page.workers:
        worker.evaluate(
            "() => { OffscreenCanvas.prototype.convertToBlob = async () => { throw 'no JPEG' } }"
        )
    expect(panel.notices).to_contain_text(re.compile("Sending the picture failed: .*no JPEG"))
    assert nb.eval("call.running, call.stop().error") == [True, None]
    nb.until("leftovers()[0] == leftovers()[-1] == 0")
    usual = nb.eval("leftovers()")
    for end in (panel.stop, lambda: nb.run(1), lambda: nb.command("notebook:clear-cell-output")):
        panel.start()
        wait_for_devices(nb.page, "audio", "video")
        assert nb.eval("leftovers()") > usual
        end()
        wait_for_devices(nb.page)
        nb.until(f"not lab.sessions and all(a <= b for a, b in zip(leftovers(), {usual}))")
        assert nb.eval("lab.recordings[-1].connections.code.tolist()") == [1000]
    expect(Panel(nb.run(2, "call")).notices).to_contain_text("was taken off the page")
    nb.run(2, "")
    for _ in range(20):
        nb.run(1)
    expect(panel.button("Start")).to_be_enabled()
    assert all(a <= b for a, b in zip(nb.eval("leftovers()"), usual, strict=True))


def test_the_device_check_passes_and_lets_go(nb):
    panel = Panel(nb.run(1, "from livelab.console import DeviceCheck\nDeviceCheck()"))
    nb.page.evaluate(
        """() => {
            const open = navigator.mediaDevices.getUserMedia;
            const allowed = new Promise((allow) => { window.allow = allow });
            navigator.mediaDevices.getUserMedia = (wish) => allowed.then(() => open(wish));
        }"""
    )
    panel.button("Test my devices").click()
    expect(panel.output.get_by_text("allow the microphone if it asks")).to_be_visible()
    nb.page.evaluate("allow()")
    verdicts = ["Proxy: OK", "Microphone: OK", "Camera: OK", "Speaker: OK"]
    expect(panel.output.locator(".ll-results b")).to_have_text(verdicts)
    wait_for_devices(nb.page)
    expect(panel.button("Test my devices")).to_be_enabled()
