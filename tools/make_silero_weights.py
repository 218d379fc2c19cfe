"""Writes livelab/speech/silero/weights.npz and its licence, from Silero's own package.

uv run --no-project --with onnx tools/make_silero_weights.py
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx

# The detector's thresholds were set on this model. Another one would move the figures that are
# derived from recordings already saved.
RELEASE = "6.2.3"
FOLDER = Path(__file__).parents[1] / "livelab/speech/silero"

with tempfile.TemporaryDirectory() as scratch:
    install = ["uv", "pip", "install", "--no-deps", "--target", scratch, f"silero-vad=={RELEASE}"]
    subprocess.run(install, check=True)
    model = onnx.load(Path(scratch, "silero_vad/data/silero_vad_16k_op15.onnx"))
    weights = {
        tensor.name.removeprefix("model."): onnx.numpy_helper.to_array(tensor)
        for tensor in model.graph.initializer
        if "stft" not in tensor.name  # a Fourier basis, which NumPy's FFT replaces
    }
    np.savez_compressed(FOLDER / "weights.npz", **weights)
    licence = Path(scratch, f"silero_vad-{RELEASE}.dist-info/licenses/LICENSE")
    shutil.copyfile(licence, FOLDER / "LICENSE")
