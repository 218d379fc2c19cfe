"""Turning Whisper's published weights into a CTranslate2 model, with no need for PyTorch."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import WhisperSpec
from safetensors.numpy import load_file


def convert_whisper(*sources: Path, folder: Path) -> None:
    """Writes an int8 model to `folder`, which appears whole or not at all.

    Args:
        sources: The model's config, generation config, tokenizer and safetensors files.
        folder: Where the model goes.
    """
    config, generation, tokenizer = (json.loads(path.read_bytes()) for path in sources[:3])
    weights = {name.removeprefix("model."): value for name, value in load_file(sources[3]).items()}

    def linear(spec: Any, *names: str) -> None:
        parts = [weights[f"{name}.weight"] for name in names]
        no_bias = np.zeros(len(parts[0]), np.float32)
        spec.weight = np.concatenate(parts)
        spec.bias = np.concatenate([weights.get(f"{name}.bias", no_bias) for name in names])

    def norm(spec: Any, name: str) -> None:
        spec.gamma, spec.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]

    def attention(spec: Any, name: str, *fused: str) -> None:
        norm(spec.layer_norm, f"{name}_layer_norm")
        for target, parts in zip(spec.linear, [*fused, "out"], strict=True):
            linear(target, *(f"{name}.{part}_proj" for part in parts.split()))

    model = WhisperSpec(
        config["encoder_layers"],
        config["encoder_attention_heads"],
        config["decoder_layers"],
        config["decoder_attention_heads"],
    )
    linear(model.encoder.conv1, "encoder.conv1")
    linear(model.encoder.conv2, "encoder.conv2")
    model.decoder.embeddings.weight = weights["decoder.embed_tokens.weight"]
    model.decoder.projection.weight = weights["decoder.embed_tokens.weight"]
    for side, stack in (("encoder", model.encoder), ("decoder", model.decoder)):
        stack.position_encodings.encodings = weights[f"{side}.embed_positions.weight"]
        norm(stack.layer_norm, f"{side}.layer_norm")
        for index, layer in enumerate(stack.layer):
            name = f"{side}.layers.{index}"
            attention(layer.self_attention, f"{name}.self_attn", "q k v")
            if side == "decoder":
                attention(layer.attention, f"{name}.encoder_attn", "q", "k v")
            norm(layer.ffn.layer_norm, f"{name}.final_layer_norm")
            linear(layer.ffn.linear_0, f"{name}.fc1")
            linear(layer.ffn.linear_1, f"{name}.fc2")

    ids = tokenizer["model"]["vocab"] | {t["content"]: t["id"] for t in tokenizer["added_tokens"]}
    model.register_vocabulary(sorted(ids, key=ids.get))
    model.config.suppress_ids = generation["suppress_tokens"]
    model.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    model.validate()
    model.optimize(quantization="int8")

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "model")
        draft.mkdir()
        model.save(str(draft))
        try:
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():  # else another process finished first, with the same bytes
                raise
