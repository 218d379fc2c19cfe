import subprocess
import sys

import pytest

import livelab as ll
from livelab import speech


def test_the_hesitant_clip_is_three_two_or_one_turn():
    with ll.Lab(ll.samples.guide, backend=ll.Simulator(speech=False)) as lab:
        script = ll.Script().play(ll.samples.hesitant)
        comparison = lab.compare(script, ll.vary(silence_duration_ms=[300, 800, 1500]))
    assert comparison.table["turns"].tolist() == [3, 2, 1]


@pytest.mark.skipif(not speech.voice_installed(), reason="needs the voice extra")
def test_the_weather_clip_calls_the_guides_tool():
    with ll.Lab(ll.samples.guide, backend=ll.Simulator(call_tools=["get_weather"])) as lab:
        take = lab.run(ll.Script().play(ll.samples.weather))
    assert take.tools["args"].tolist() == [{"city": "Paris"}]
    assert "made up" in take.transcript["text"].iloc[-1]


def test_adk_webs_loader_loads_both_agents_without_livelab():
    code = (
        "import sys\n"
        "from google.adk.cli.utils.agent_loader import AgentLoader\n"
        "loader = AgentLoader(sys.argv[1])\n"
        "print([loader.load_agent(n).name for n in loader.list_agents()], 'livelab' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code, ll.samples.guide.parent])
    assert output.decode().strip() == "['guide', 'scanner'] False"
