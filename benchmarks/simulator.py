"""The simulator's speed through real ADK: long calls, a sweep with speech, and live lanes."""

import numpy as np
from google.adk.agents import Agent

import livelab as ll
from benchmarks.calls import Row, forget, noisy_speech, timed
from livelab import speech

AGENT = Agent(name="guide", model="gemini-3.8-live")


def _long_call(seconds: int) -> list[Row]:
    script, rows = ll.Script().play(noisy_speech(seconds, 1 / 3), rate=16000), []
    with ll.Lab(AGENT, backend=ll.Simulator(speech=False), runs_dir=None) as lab:
        lab.run(ll.Script().play(ll.samples.hello))
        forget()
        for audio, target in (("never seen", "20x"), ("already analysed", "80x")):
            wall_s, cpu_s = timed(lab.run, script)
            if error := lab.recordings[-1].error:
                raise error
            measured = f"{seconds / wall_s:.0f}x real time ({seconds / cpu_s:.0f}x by CPU time)"
            rows.append((f"{seconds} s call, audio {audio}", measured, f"at least {target}"))
    return rows


def _with_speech() -> list[Row]:
    with ll.Lab(AGENT, backend=ll.Simulator(speech=True), runs_dir=None) as lab:
        lab.run(ll.Script().play(ll.samples.hello))
        clip = ll.Script().play(noisy_speech(20, 0.6), rate=16000)
        variants = ll.vary(silence_duration_ms=[300, 500, 800, 1500], prefix_padding_ms=[20, 300])
        forget()
        wall_s, cpu_s = timed(lambda: lab.compare(clip, variants, progress=False))

        # On the virtual clock a reply comes exactly when the profile says. Live, it comes later
        # only if hearing and speaking overran.
        question = ll.Script().play(ll.samples.question)
        lanes = ll.vary(silence_duration_ms=[500, 800, 1000, 1200])
        response_ms = []
        for realtime in (False, True):
            forget()
            runs = lab.compare(question, lanes, realtime=realtime, progress=False).recordings
            response_ms.append(np.array([run.turns.response_ms.iloc[0] for run in runs], float))
    late_ms = (response_ms[1] - response_ms[0]).max()
    return [
        (
            "20 s clip, 8 variants, cold caches",
            f"{wall_s:.1f} s ({cpu_s:.1f} s of CPU)",
            "under 10 s",
        ),
        ("Four live lanes: latest reply, past its time", f"{late_ms:.0f} ms", "under 80 ms"),
    ]


def measure(quick: bool = False) -> list[Row]:
    """Returns rows of what was measured, the result and the target."""
    return _long_call(120 if quick else 900) + (_with_speech() if speech.voice_installed() else [])
