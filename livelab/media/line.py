"""A bad line between a caller and the agent: what it does to each microphone packet."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from livelab.media.audio import MIC_RATE, SPEAKER_RATE, Pcm

type Samples = NDArray[np.float32]

ECHO_LAG_S = 0.12  # from a loudspeaker back into the microphone, with the device's buffers
PHONE_BAND_HZ = (300, 3400)


@dataclass(frozen=True)
class Condition:
    """The state of a line. `conditions` explains the fields; the default is a clean line."""

    snr_db: float | None = None
    noise: Pcm | None = field(default=None, repr=False, compare=False)
    phone: bool = False
    echo_db: float | None = None
    delay_ms: float = 0
    loss: float = 0


class Line:
    """Degrades one call's packets, in order: noise and echo, the phone band, loss, then delay.

    Args:
        condition: What to do.
        speech_rms: The level of the caller's speech, which the noise is set against.
        seed: Decides which stretch of noise is used, and which packets are lost.
        played: Gives so many bytes of what the loudspeaker played, up to so many seconds ago.
    """

    def __init__(
        self,
        condition: Condition,
        speech_rms: float,
        seed: int,
        played: Callable[[int, float], bytes],
    ) -> None:
        self.condition = condition
        self.delay_bytes = 2 * round(condition.delay_ms * MIC_RATE / 1000)
        self._played, self._seed, self._clips = played, seed, 0
        self._noise = _pink_noise() if condition.noise is None else condition.noise
        noise_rms = np.sqrt(np.mean(np.square(self._noise, dtype=np.float32)))
        self._noise_gain = speech_rms / noise_rms * 10 ** (-(condition.snr_db or 0) / 20)
        low_hz, high_hz = PHONE_BAND_HZ
        self._band = _Filter(_low_pass(high_hz, 255) - _low_pass(low_hz, 255))
        self._smoothing = _Filter(2 * _low_pass(4000, 63))
        self._on_the_way = bytearray(self.delay_bytes)
        self.begin_clip()

    def begin_clip(self) -> None:
        """Draws afresh, so that a clip meets the same noise and loss whenever it is played."""
        self._random = np.random.default_rng([self._seed, self._clips])
        self._noise_at = int(self._random.integers(len(self._noise)))
        self._clips += 1

    def carry(self, packet: bytes) -> bytes:
        """What arrives in place of this packet, which must hold an even number of samples."""
        condition, samples = self.condition, np.frombuffer(packet, np.int16).astype(np.float32)
        if condition.snr_db is not None:
            places = np.arange(self._noise_at, self._noise_at + len(samples))
            samples += self._noise_gain * self._noise.take(places, mode="wrap")
            self._noise_at = (self._noise_at + len(samples)) % len(self._noise)
        if condition.echo_db is not None:
            samples += 10 ** (condition.echo_db / 20) * self._echo(len(samples))
        if condition.phone:
            narrow = _as_pcm(self._band(samples)[::2])
            samples[::2], samples[1::2] = _mu_law()[narrow.view(np.uint16)], 0
            samples = self._smoothing(samples)
        lost = condition.loss and self._random.random() < condition.loss
        self._on_the_way += bytes(len(packet)) if lost else _as_pcm(samples).tobytes()
        arrived = bytes(self._on_the_way[: len(packet)])
        del self._on_the_way[: len(packet)]
        return arrived

    def _echo(self, count: int) -> NDArray[np.float64]:
        step = SPEAKER_RATE / MIC_RATE
        played = np.frombuffer(self._played(2 * round(count * step), ECHO_LAG_S), np.int16)
        return np.interp(np.arange(count) * step, np.arange(len(played)), played)


class _Filter:
    """A finite impulse response that runs on from one packet into the next."""

    def __init__(self, taps: Samples) -> None:
        self._taps, self._past = taps, np.zeros(len(taps) - 1, np.float32)

    def __call__(self, samples: Samples) -> Samples:
        joined = np.concatenate([self._past, samples])
        self._past = joined[len(samples) :]
        return np.convolve(joined, self._taps, "valid").astype(np.float32)


def _low_pass(hz: float, length: int) -> Samples:
    width = 2 * hz / MIC_RATE
    taps = width * np.sinc(width * (np.arange(length) - length // 2)) * np.hamming(length)
    return np.asarray(taps, np.float32)


def _as_pcm(samples: Samples) -> Pcm:
    return np.rint(samples).clip(-32768, 32767).astype(np.int16)


@functools.cache
def _mu_law() -> Pcm:
    """What each 16-bit sample becomes through G.711, indexed by its bits."""
    import av

    every_sample = np.arange(1 << 16, dtype=np.uint16).view(np.int16)
    frame = av.AudioFrame.from_ndarray(every_sample[None], format="s16", layout="mono")
    encoder = av.AudioCodecContext.create("pcm_mulaw", "w")
    decoder = av.AudioCodecContext.create("pcm_mulaw", "r")
    encoder.format, frame.sample_rate = "s16", 8000
    for codec in (encoder, decoder):
        codec.sample_rate, codec.layout = 8000, "mono"
    frames = (part for packet in encoder.encode(frame) for part in decoder.decode(packet))
    return np.concatenate([part.to_ndarray()[0] for part in frames]).astype(np.int16)


@functools.cache
def _pink_noise() -> Pcm:
    """Eight seconds with equal power in each octave from 100 Hz, which loop without a seam."""
    hz = np.fft.rfftfreq(1 << 17, 1 / MIC_RATE)
    phases = np.exp(2j * np.pi * np.random.default_rng(0).random(len(hz)))
    noise = np.fft.irfft(phases * (hz >= 100) / np.sqrt(hz + 1e-9))
    return _as_pcm(noise / noise.std() * 4000)
