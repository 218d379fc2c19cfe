"""The Silero VAD network, run with NumPy.

The weights beside this file are the Silero Team's, under the MIT licence that is beside them too.
tools/make_silero_weights.py writes both. They are shipped here because the packages that carry
them need PyTorch or a compiled runtime, which some machines lack. Such a runtime also costs several
times as much, and would be most of the cost of a simulated call.
"""

import functools
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from livelab.media import Pcm

WINDOW = 512
CONTEXT = 64
"""The samples before a window that the network also looks at."""

type Floats = NDArray[np.float32]

# A window with its context, mirrored at the end, as four half-overlapping frames.
_FRAMES = sliding_window_view(np.pad(np.arange(CONTEXT + WINDOW), (0, CONTEXT), "reflect"), 256)[
    ::128
].copy()
_HALF = np.full(384, 0.5, np.float32)  # quicker in the LSTM's loop than a Python float


class Network:
    """A spectrum, four convolutions and an LSTM."""

    def __init__(self) -> None:
        with np.load(Path(__file__).with_name("weights.npz")) as file:
            weights = dict(file)
        # A Hann window that also scales samples to 1, and makes up for the FFT's 1/16 in `run`.
        self._taper = (np.hanning(257)[:-1] * 16 / 32768).astype(np.float32)
        self._layers: list[tuple[NDArray[np.intp], Floats, Floats]] = []
        for layer, (length, stride) in enumerate([(4, 1), (4, 2), (2, 2), (1, 1)]):
            kernel = weights[f"encoder.{layer}.reparam_conv.weight"].T
            taps = np.arange(0, length, stride)[:, None] + np.arange(3)
            bias = weights[f"encoder.{layer}.reparam_conv.bias"]
            self._layers.append((taps, kernel.reshape(-1, len(bias)).copy(), bias))
        # sigmoid(x) is (1 + tanh(x / 2)) / 2, so one tanh serves all four gates. They are put in
        # the order input, forget, output, candidate.
        order, scale = np.r_[:256, 384:512, 256:384], np.append(_HALF, np.ones(128, np.float32))
        self._input = (weights["decoder.rnn.weight_ih"][order].T * scale).copy()
        self._recurrent = (weights["decoder.rnn.weight_hh"][order].T * scale).copy()
        bias = weights["decoder.rnn.bias_ih"] + weights["decoder.rnn.bias_hh"]
        self._bias = bias[order] * scale
        self._output = [weights[f"decoder.decoder.2.{part}"].ravel() for part in ("weight", "bias")]

    def run(self, pcm: Pcm, state: Floats | None = None) -> tuple[Floats, Floats]:
        """Takes CONTEXT samples and then whole windows; gives their probabilities and the state."""
        windows = pcm.astype(np.float32)[None]
        if len(pcm) > CONTEXT + WINDOW:
            windows = sliding_window_view(windows[0], CONTEXT + WINDOW)[::WINDOW]
        # Only when it scales, here by 1/16, does NumPy transform in single precision.
        x = np.abs(np.fft.rfft(windows.take(_FRAMES, 1) * self._taper, norm="ortho"))
        for taps, kernel, bias in self._layers:
            padded = np.zeros((len(x), x.shape[1] + 2, x.shape[2]), np.float32)
            padded[:, 1:-1] = x
            # One large product would wake BLAS's threads, which then spin on a live call's cores.
            # Of the small ones, two rows cost more together than apart.
            rows = padded.take(taps, 1).reshape(-1, 4 if len(taps) == 4 else 1, len(kernel))
            x = np.maximum(rows @ kernel + bias, 0).reshape(len(x), len(taps), -1)
        outputs, state = self._remember((x @ self._input + self._bias)[:, 0], state)
        logits = np.maximum(outputs, 0) @ self._output[0] + self._output[1]
        probabilities = (np.tanh(logits * 0.5) * 0.5 + 0.5).astype(np.float32)
        return probabilities, state

    def _remember(self, drives: Floats, state: Floats | None) -> tuple[Floats, Floats]:
        """The LSTM. It works in place, since at this size a new array costs more than its sums."""
        hidden, cell = np.zeros((2, 128), np.float32) if state is None else state
        outputs, work = np.empty((len(drives), 128), np.float32), np.empty(640, np.float32)
        work[512:] = cell
        gates, sigmoids, admitting, output_gate = work[:512], work[:384], work[:256], work[256:384]
        new, kept, candidate_and_cell, cell = work[:128], work[128:256], work[384:], work[512:]
        for drive, output in zip(drives, outputs, strict=False):
            np.tanh(np.add(hidden.dot(self._recurrent, gates), drive, gates), gates)
            np.add(np.multiply(sigmoids, _HALF, sigmoids), _HALF, sigmoids)
            np.multiply(admitting, candidate_and_cell, admitting)
            hidden = np.multiply(np.tanh(np.add(new, kept, cell), output), output_gate, output)
        return outputs, np.array([hidden, cell])


network = functools.cache(Network)
