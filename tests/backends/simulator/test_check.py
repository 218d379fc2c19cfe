"""`lab.check()` refuses what the platform and location of the real call would refuse."""

import pytest
from backends.simulator.driver import LIVE_25, LIVE_38, THINKING, VERTEX_25
from calls import alarms, only
from google.adk.agents import Agent
from google.adk.models import Gemini
from google.adk.planners import BuiltInPlanner
from google.genai import types

VERTEX = {"GOOGLE_GENAI_USE_ENTERPRISE": "1", "GOOGLE_CLOUD_PROJECT": "example"}
IOWA = VERTEX | {"GOOGLE_CLOUD_LOCATION": "us-central1"}
LOW = {"thinking_config": {"thinking_level": "LOW"}}
PLANNER = BuiltInPlanner(thinking_config=types.ThinkingConfig(thinking_level="LOW"))


def own(model, **client_kwargs):
    return {"model": Gemini(model=model, client_kwargs=client_kwargs)}


@pytest.mark.parametrize(
    ("env", "fields", "says"),
    [
        ({}, {}, "an Agent with no model"),
        ({}, {"model": VERTEX_25}, "only on Vertex AI"),
        ({}, {"model": "gemini-2.0-flash-live-001"}, "shut down"),
        ({}, {"model": LIVE_38, "generate_content_config": LOW}, "no thinking level"),
        ({}, {"model": LIVE_38, "planner": PLANNER}, "no thinking level"),
        ({}, {"model": THINKING}, "needs a thinking level"),
        ({}, {"model": THINKING, "generate_content_config": LOW}, None),
        (IOWA, {}, None),
        (IOWA, {"model": LIVE_25}, "not served on this platform"),
        (VERTEX, {"model": LIVE_38}, "location global"),
        (VERTEX, own(LIVE_38, location="us"), None),
        (IOWA, own(LIVE_38, location="global"), "location global"),
        (IOWA, own(VERTEX_25, vertexai=False, api_key="dummy"), "only on Vertex AI"),
        ({}, own(VERTEX_25, vertexai=True, project="example", location="us"), None),
        ({}, own(LIVE_38, vertexai=True, project="example"), "location global"),
        ({"GOOGLE_API_KEY": ""}, {}, None),
    ],
)
def test_check(env, fields, says, make_lab, monkeypatch):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    result = make_lab(Agent(name="guide", **fields)).check()
    if says:
        assert says in only(result, "setup-rejected").message
    else:
        assert alarms(result) == []
