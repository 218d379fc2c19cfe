import pandas as pd
import pytest
from calls import MODEL, OLD, TYPED, against, agent, alarms, codes, only, run, simulated, vad
from google.adk.agents import Agent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.models import Gemini
from google.genai import Client
from scripted_server import answer_text, scripted_server

import livelab as ll
from livelab.analysis.settings import IGNORED, LOCAL


def voice(name):
    return {"voice_config": {"prebuilt_voice_config": {"voice_name": name}}}


EVERY_FIELD = {
    "speech_config": voice("Kore"),
    "response_modalities": ["AUDIO"],
    "avatar_config": {"avatar_name": "Ben"},
    "support_cfc": True,
    "output_audio_transcription": {},
    "input_audio_transcription": {},
    "realtime_input_config": {"automatic_activity_detection": {"silence_duration_ms": 500}},
    "explicit_vad_signal": True,
    "translation_config": {"target_language_code": "fr"},
    "enable_affective_dialog": True,
    "proactivity": {"proactive_audio": True},
    "session_resumption": {"transparent": True},
    "history_config": {"initial_history_in_client_content": True},
    "context_window_compression": {"trigger_tokens": 9000, "sliding_window": {}},
    "model_input_context": [{"role": "model", "parts": [{"text": "Earlier."}]}],
    "http_options": {"timeout": 1000},
    "labels": {"team": "a"},
    "service_tier": "flex",
    "save_input_blobs_as_artifacts": True,
    "streaming_mode": StreamingMode.BIDI,
    "max_llm_calls": 3,
    "save_live_blob": True,
    "save_live_audio": True,
    "enable_live_context_updates": False,
    "tool_thread_pool_config": {"max_workers": 2},
    "custom_metadata": {"a": 1},
    "telemetry": {},
    "get_session_config": {"num_recent_events": 5},
    "include_thoughts_from_other_agents": True,
}


def row(result, name):
    table = result.settings
    (found,) = table[table.field.str.endswith(name)].itertuples()
    return found


def check(config=None, root=None, **simulator):
    return simulated(root, **simulator).check(config)


def test_an_adk_upgrade_added_no_field():
    assert set(RunConfig.model_fields) == set(EVERY_FIELD), (
        "Give the new field an example here. If it is not sent, list it in IGNORED or LOCAL."
    )


@pytest.mark.filterwarnings("ignore")
def test_every_field_gets_its_verdict_from_the_real_setup_frame():
    result = against(answer_text, TYPED, RunConfig(**EVERY_FIELD), agent(OLD), vertex=True)
    table = result.settings
    verdicts = set(zip(table.field.str.split(".").str[0], table.verdict, strict=True))
    assert verdicts == {
        (name, "ignored" if name in IGNORED else "local" if name in LOCAL else "sent")
        for name in EVERY_FIELD
    }
    assert table.observed.str.len().min() > 10
    assert (row(result, "trigger_tokens").asked, row(result, "voice_name").sent) == (9000, "Kore")


def test_defaults_and_the_labs_additions_are_told_apart():
    table = check().settings.set_index("field")
    assert set(table.index[table.added]) == {
        "context_window_compression.sliding_window",
        "session_resumption",
    }
    assert table.sent["response_modalities"] == ["AUDIO"]
    assert table.asked["response_modalities"] is None
    assert table.observed.str.startswith("not exercised").all()
    assert not check(RunConfig()).settings.added.any()


def test_a_variants_overrides_are_checked_against_the_setup():
    overrides = {"temperature": 0.3, "presence_penalty": 0.5, "instruction": "Rhyme."}
    result = check(ll.Variant(RunConfig(), overrides))
    assert (row(result, "temperature").sent, row(result, "temperature").verdict) == (0.3, "sent")
    assert row(result, "instruction").sent.startswith("Rhyme.")
    assert "presence_penalty=0.5" in only(result, "setting-dropped").message


@pytest.mark.parametrize(
    "field, value", [("enable_affective_dialog", True), ("proactivity", {"proactive_audio": True})]
)
def test_setting_dropped(field, value):
    config = RunConfig(**{field: value})
    result = check(config)
    assert row(result, field).verdict == "dropped"
    assert field in only(result, "setting-dropped").message
    assert alarms(check(config, agent(OLD))) == []


def test_setting_dropped_names_the_half_that_was_lost():
    config = RunConfig(proactivity={"proactive_audio": True, "proactive_video": True})
    result = check(config, agent("gemini-4-live"))
    assert row(result, "proactive_video").verdict == "sent"
    assert "proactivity.proactive_audio" in only(result, "setting-dropped").message


def test_setting_dropped_when_the_model_overrides_it():
    root = agent(Gemini(model=MODEL, speech_config=voice("Puck")))
    assert (
        "'Puck'" in only(check(RunConfig(speech_config=voice("Kore")), root), "setting-dropped").fix
    )


def test_setting_dropped_for_a_sub_agent():
    transfer = {"Hi": ll.ToolCall("transfer_to_agent", {"agent_name": "billing"}), ".": "Hello."}

    def call(model):
        root = agent(OLD, sub_agents=[Agent(name="billing", model=model)])
        return run(TYPED.pause(5), RunConfig(enable_affective_dialog=True), root, replies=transfer)

    assert MODEL in only(call(MODEL), "setting-dropped").message
    assert alarms(call(OLD)) == []


def test_setting_ignored():
    finding = only(check(RunConfig(streaming_mode=StreamingMode.BIDI)), "setting-ignored")
    assert (finding.severity, finding.message.split()[0]) == ("note", "streaming_mode")
    assert "setting-ignored" not in codes(check(RunConfig(custom_metadata={"a": 1})))


def test_setting_deprecated():
    with pytest.warns(DeprecationWarning):
        config = RunConfig(save_live_audio=True)
    assert "save_live_blob=True" in only(check(config), "setting-deprecated").fix
    assert "setting-deprecated" not in codes(check(RunConfig(save_live_blob=True)))


def test_setting_no_effect_on_silence():
    script, config = ll.Script().play(ll.samples.hesitant), vad(silence_duration_ms=2000)
    result = run(script, config, faults=[ll.Fault("ignore_setting", setting="silence_duration_ms")])
    finding = only(result, "setting-no-effect", beside=["cut-off"])
    assert "silence_duration_ms=2000" in finding.message and "ms pause" in finding.message
    obeyed = run(script, config)
    assert alarms(obeyed) == []
    assert row(obeyed, "silence_duration_ms").observed.startswith("1 spoken turn, 0 cut off")
    assert (
        row(run(TYPED, config), "silence_duration_ms").observed == "not exercised: no spoken turn"
    )


def test_setting_no_effect_on_compression():
    script = ll.Script()
    for _ in range(8):
        script = script.type("Tell me about the old harbour").wait_for_reply()
    config = RunConfig(context_window_compression={"trigger_tokens": 750, "sliding_window": {}})
    fault = ll.Fault("ignore_setting", setting="context_window_compression")
    findings = run(script, config, faults=[fault]).findings
    assert list(findings.code) == ["setting-no-effect"]
    assert "passed 750" in findings.message[0]
    obeyed = run(script, config)
    assert alarms(obeyed) == []
    assert row(obeyed, "trigger_tokens").observed.startswith("prompt tokens fell")


def test_setting_no_effect_on_barge_in():
    script = TYPED.wait_for_speech(then=0.3).play(ll.samples.interruption)
    config, replies = vad("NO_INTERRUPTION"), {"Hi": "word " * 15}
    fault = ll.Fault("ignore_setting", setting="activity_handling")
    result = run(script, config, replies=replies, faults=[fault])
    assert "NO_INTERRUPTION" in only(result, "setting-no-effect").message
    obeyed = run(script, config, replies=replies)
    assert alarms(obeyed) == []
    assert "no reply was interrupted" in row(obeyed, "activity_handling").observed


@pytest.mark.parametrize(
    "config, model, field",
    [
        ({"response_modalities": ["TEXT"]}, MODEL, "response_modalities"),
        ({"response_modalities": ["TEXT"]}, OLD, "response_modalities"),
        ({"response_modalities": ["TEXT", "AUDIO"]}, MODEL, "response_modalities"),
        ({"speech_config": voice("Nobody")}, MODEL, "voice_name"),
        ({"speech_config": voice("Nobody")}, OLD, "voice_name"),
        ({"session_resumption": {"transparent": False}}, MODEL, "transparent"),
        ({"session_resumption": {"transparent": True}}, MODEL, "transparent"),
        ({"explicit_vad_signal": False}, MODEL, "explicit_vad_signal"),
    ],
)
def test_setup_rejected_names_the_field(config, model, field):
    result = check(RunConfig(**config), agent(model))
    assert only(result, "setup-rejected").severity == "error"
    assert row(result, field).verdict == "rejected"
    assert (result.settings.verdict == "rejected").sum() == 1


@pytest.mark.parametrize(
    "model, fault, fix",
    [
        ("gemini-3.5-flash", None, "Name a live model"),
        (MODEL, "bad_key", "GOOGLE_API_KEY"),
        (MODEL, "no_key", "GOOGLE_API_KEY"),
        (MODEL, "quota", "quota"),
        (MODEL, "exhausted", "quota"),
        (MODEL, "drop", "network"),
        (MODEL, "stall", "network"),
    ],
)
def test_setup_rejected_explains_the_close(model, fault, fix):
    faults = [ll.Fault(fault, at="setup")] if fault else []
    assert fix in only(run(TYPED, None, agent(model), faults=faults), "setup-rejected").fix


def test_setup_rejected_points_to_the_agents_own_code():
    def greet(callback_context):
        raise KeyError("name")

    finding = only(run(TYPED, None, agent(before_agent_callback=greet)), "setup-rejected")
    assert "KeyError: 'name'" in finding.message
    assert "callbacks" in finding.fix


def test_setup_rejected_for_the_global_location(monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "global")
    assert "location global" in only(run(TYPED, None, agent(OLD)), "setup-rejected").message


def test_a_close_after_the_setup_is_no_rejection():
    assert "setup-rejected" not in codes(run(TYPED, faults=[ll.Fault("bad_key", at="turn")]))


def test_live_path_bypassed():
    class Half(Agent):
        async def _run_async_impl(self, ctx):
            yield

    class Whole(Half):
        async def _run_live_impl(self, ctx):
            async for event in super()._run_live_impl(ctx):
                yield event

    assert "half" in only(check(None, Half(name="half", model=MODEL)), "live-path-bypassed").message
    assert alarms(check(None, Whole(name="whole", model=MODEL))) == []


def test_an_untapped_model_is_not_checked():
    with scripted_server():
        root = agent(Gemini(model=MODEL, client=Client()))
        result = ll.Lab(root, runs_dir=None).run(TYPED, RunConfig(enable_affective_dialog=True))
    assert list(result.findings.code) == ["not-checked"]
    assert "setting-dropped" in result.findings.message[0]
    field = row(result, "enable_affective_dialog")
    assert pd.isna(field.verdict) and field.observed == "not checked: the wire cannot be seen"


def test_transcription_is_observed_on_or_off():
    config = RunConfig(input_audio_transcription=None)
    result = run(ll.Script().play(ll.samples.hello), config)
    assert row(result, "input_audio_transcription").observed.startswith("off, yet 1 message")
    assert "had outputTranscription" in row(result, "output_audio_transcription").observed
