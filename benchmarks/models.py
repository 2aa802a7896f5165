"""Make the GGUF files that the benchmarks use: F16 by `kerncast convert`, the rest by llama.cpp's quantizer."""

import ctypes
import json
import subprocess
import tempfile
from pathlib import Path

import llama_cpp
import numpy as np
from safetensors.numpy import save_file

LARGE = "SmolLM2-1.7B-Instruct"
SMALL = "SmolLM2-135M-Instruct"
SHAPE = "qwen3-0.6b-shape"


def write_random_qwen3(folder: Path) -> None:
    """The dimensions of Qwen3-0.6B, with random weights and no tokenizer."""
    hidden, ffn, layers, queries, keys, head, vocabulary = 1024, 3072, 28, 2048, 1024, 128, 151936
    config = {
        "model_type": "qwen3",
        "hidden_size": hidden,
        "intermediate_size": ffn,
        "num_hidden_layers": layers,
        "num_attention_heads": queries // head,
        "num_key_value_heads": keys // head,
        "head_dim": head,
        "vocab_size": vocabulary,
        "rope_theta": 1e6,
        "tie_word_embeddings": True,
    }
    layer = {
        "input_layernorm": [hidden],
        "post_attention_layernorm": [hidden],
        "self_attn.q_norm": [head],
        "self_attn.k_norm": [head],
        "self_attn.q_proj": [queries, hidden],
        "self_attn.k_proj": [keys, hidden],
        "self_attn.v_proj": [keys, hidden],
        "self_attn.o_proj": [hidden, queries],
        "mlp.gate_proj": [ffn, hidden],
        "mlp.up_proj": [ffn, hidden],
        "mlp.down_proj": [hidden, ffn],
    }
    shapes = {f"layers.{index}.{name}": shape for index in range(layers) for name, shape in layer.items()}
    shapes |= {"embed_tokens": [vocabulary, hidden], "norm": [hidden]}
    generator = np.random.default_rng(0)
    tensors = {
        f"model.{name}.weight": generator.normal(len(shape) == 1, 0.02, shape).astype(np.float16)
        for name, shape in shapes.items()
    }
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


def gguf(folder: Path, model: str, quant: str, kerncast: Path) -> Path:
    path = folder / f"{model}-{quant}.gguf"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        partial = Path(scratch, path.name)
        if quant == "F16":
            if model == SHAPE:
                write_random_qwen3(Path(scratch))
            source = scratch if model == SHAPE else f"HuggingFaceTB/{model}"
            subprocess.run([kerncast, "convert", source, "--quant", "f16", "-o", partial], check=True)
        else:
            settings = llama_cpp.llama_model_quantize_default_params()
            settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{quant}")
            source = gguf(folder, model, "F16", kerncast)
            if llama_cpp.llama_model_quantize(bytes(source), bytes(partial), ctypes.byref(settings)):
                raise SystemExit(f"llama.cpp cannot make {path}")
        return partial.rename(path)
