"""The kernel's side of the console, with no browser."""

import asyncio
import json

import pytest
from google.adk.agents import Agent
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

import livelab as ll
from livelab.console import form
from livelab.console.link import Link
from livelab.console.speaker import PageSpeaker
from livelab.media import SPEAKER_BYTES_PER_S


def test_the_port_lets_in_one_client_and_only_with_the_secret():
    async def scenario():
        tickets = asyncio.Queue()
        link = Link("a", lambda content, _: tickets.put_nowait(content))

        async def serve():
            async with link.opened():
                return [frame async for frame in link]

        async def refused(subprotocols):
            with pytest.raises(InvalidStatus, match="403"):
                await connect(url, subprotocols=subprotocols, proxy=None)

        serving = asyncio.create_task(serve())
        ticket = await tickets.get()
        url, right = f"ws://127.0.0.1:{ticket['port']}/", ["livelab", ticket["secret"]]
        for wrong in (None, ["livelab"], ["livelab", "0" * 64]):
            await refused(wrong)
        async with connect(url, subprotocols=right, proxy=None) as page:
            assert json.loads(await page.recv()) == {"type": "hello"}
            await refused(right)
            await page.send(b"\x01ab")
        assert await serving == [b"\x01ab"]
        with pytest.raises(ConnectionRefusedError):
            await connect(url, subprotocols=right, proxy=None)

    asyncio.run(scenario())


def test_the_page_is_sent_at_most_a_second_ahead_and_a_flush_names_the_rest():
    class Page:
        def __init__(self):
            self.audio, self.frames = b"", []

        def send_bytes(self, frame):
            self.audio += frame[2:]

        def send(self, type, **fields):
            self.frames.append((type, fields))

    async def scenario():
        page = Page()
        playback = PageSpeaker(page, 2)
        playback.add(bytes(30 * SPEAKER_BYTES_PER_S))
        playback.flush()
        assert 0.5 <= len(page.audio) / SPEAKER_BYTES_PER_S <= 1
        unsent = 30 * SPEAKER_BYTES_PER_S - len(page.audio)
        assert page.frames == [("flush", {"track": 2, "unsent": unsent})]
        playback.add(b"abc")  # half a sample waits for its other half
        playback.add(b"d")
        assert page.audio.endswith(b"\0abcd")

    asyncio.run(scenario())


@pytest.mark.parametrize(("label", "name", "choices"), form._FIELDS, ids=lambda v: str(v)[:20])
def test_each_choice_in_the_form_gives_python_for_a_config_of_its_own(label, name, choices):
    configs = []
    for variant in ll.vary(**{name: list(choices.values())}).values():
        pasted = {}
        exec(variant.python(), pasted)
        assert pasted["run_config"] == variant.config
        assert variant.config not in configs
        configs.append(variant.config)


def test_before_start_there_is_nothing_to_stop_and_seven_lanes_are_refused():
    lab = ll.Lab(Agent(name="a", model="gemini-3.8-live"), backend=ll.Simulator(speech=False))
    call = lab.talk()
    assert (call.stop(), call.running, lab.sessions) == (None, False, [])
    assert "SIMULATED" in repr(call)
    with pytest.raises(ll.LabError, match="not True"):
        lab.talk(keepalive=True)
    with pytest.raises(ll.LabError, match="1 to 6 lanes, not 7"):
        lab.talk(ll.vary(silence_duration_ms=range(100, 800, 100)))
