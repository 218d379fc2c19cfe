import re

import pytest
from google.adk.agents import RunConfig
from google.genai import types

import livelab as ll
from livelab.variants import read_config


def test_the_product_is_ordered_and_keeps_the_rest_of_the_base():
    detection = types.AutomaticActivityDetection(prefix_padding_ms=20)
    base = RunConfig(realtime_input_config={"automatic_activity_detection": detection})
    variants = ll.vary(base, silence_duration_ms=[300, 800], voice_name=["Puck", "Kore"])
    assert list(variants)[:2] == [
        "silence_duration_ms=300, voice_name=Puck",
        "silence_duration_ms=300, voice_name=Kore",
    ]
    last = list(variants.values())[3]
    assert (last.detection.silence_duration_ms, last.detection.prefix_padding_ms) == (800, 20)
    assert last.config.speech_config.voice_config.prebuilt_voice_config.voice_name == "Kore"
    assert (detection.silence_duration_ms, last.added) == (None, ())


@pytest.mark.filterwarnings("ignore")  # some of ADK's fields are deprecated
def test_every_field_of_run_config_is_found():
    for name in RunConfig.model_fields:
        [variant] = ll.vary(RunConfig(), **{name: [getattr(RunConfig(), name)]}).values()
        assert name in variant.config.model_fields_set


def test_a_field_that_is_varied_no_longer_counts_as_added():
    [variant] = ll.vary(context_window_compression=[None]).values()
    assert variant.added == ("session_resumption",)


def test_enums_go_by_their_last_word_and_agent_fields_by_name():
    [variant] = ll.vary(end_of_speech_sensitivity="low", temperature=0.2, model="m").values()
    assert variant.detection.end_of_speech_sensitivity is types.EndSensitivity.END_SENSITIVITY_LOW
    assert variant.agent == {"temperature": 0.2, "model": "m"}


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"silence_duraton_ms": [1]}, "Did you mean 'silence_duration_ms'"),
        ({"activity_handling": ["NO_INTERUPTION"]}, "Did you mean 'NO_INTERRUPTION'"),
        ({"silence_duration_ms": ["long"]}, "long is not a value for silence_duration_ms"),
        ({"end_of_speech_sensitivity": [1]}, "1 is not a value"),
        ({"silence_duration_ms": [-5]}, "negative"),
        ({"silence_duration_ms": []}, "no variants"),
        ({"seed": range(1001)}, "over 1000 variants"),
        ({"language_codes": [["en"]]}, "input_audio_transcription.language_codes"),
    ],
)
def test_a_mistake_gets_advice(fields, advice):
    with pytest.raises(ll.LabError, match=advice):
        ll.vary(**fields)


def test_a_dotted_path_settles_an_ambiguous_name():
    [variant] = ll.vary(**{"input_audio_transcription.language_codes": [["en-GB"]]}).values()
    assert variant.config.input_audio_transcription.language_codes == ["en-GB"]


def test_the_python_of_a_variant_builds_its_config():
    awkward = "'); import os  # 声"
    [variant] = ll.vary(voice_name=awkward, activity_handling="no_interruption").values()
    namespace = {}
    exec(variant.python(), namespace)
    assert namespace["run_config"] == variant.config
    assert variant.python().count("added by livelab") == 2


def test_long_values_that_begin_alike_survive_a_merge():
    opening = "You are a helpful assistant for a bank. "
    merged = ll.vary(instruction=opening + "Be brief.") | ll.vary(instruction=opening + "Chat.")
    assert len(merged) == 2


@pytest.mark.parametrize(
    "fields",
    [
        {"headers": [{"Authorization": "Bearer hunter2" + "x" * 60}]},
        {"handle": ["hunter2" + "x" * 60]},
        {"http_options": [{"base_url": "https://u:hunter2@127.0.0.1"}]},
        {"session_resumption": [{"handle": "hunter2"}]},
    ],
)
def test_no_secret_is_in_a_name(fields):
    (name,) = ll.vary(**fields)
    assert re.fullmatch(rf"{next(iter(fields))}=\[redacted\] #\d+", name)


def test_values_that_differ_only_in_a_secret_survive_a_merge():
    first, second, again = (ll.vary(headers={"x-team": team}) for team in "aba")
    assert len(first | second) == 2 and list(first) == list(again)


def test_no_secret_is_in_an_error():
    with pytest.raises(ll.LabError, match=r"^\[redacted\] #\d+ is not a value for headers"):
        ll.vary(headers=[{"x-api-key": "hunter2", "n": 1}])


@pytest.mark.parametrize(("value", "says"), [('"NO_INTERUPTION"', "NO_INTERUPTION"), (1, "a name")])
def test_a_config_file_with_a_wrong_enum_is_refused(value, says, tmp_path):
    path = tmp_path / "config.json"
    path.write_text(f'{{"realtime_input_config": {{"activity_handling": {value}}}}}')
    with pytest.raises(ll.LabError, match=f"{says}|activity_handling: Input should be"):
        read_config(path)
