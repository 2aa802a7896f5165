"""Check GGUF in both directions on each tiny checkpoint, against the logits recorded from transformers.

    python tests/oracle/compare_conversions.py LLAMA_CPP_SOURCE [NAME...]

llama.cpp runs what `kerncast convert` writes, and kerncast runs what llama.cpp's converter writes. Errors are in units
of what an FP16 cache costs transformers. Needs torch, transformers and llama-cpp-python, and a release build;
KERNCAST names another.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from record_models import DATA, LENGTH, ROWS, noise, tiny_model, weight
from safetensors.torch import save_file
from their_converter import ROOT, use_llama_cpp, without_vocabulary

KERNCAST = os.environ.get("KERNCAST", ROOT / "target/release/kerncast")
TOKENS = (noise("tokens", LENGTH) + 128).tolist()
# llama.cpp also rounds queries, attention weights and its GELU to FP16. A wrong tensor or setting costs hundreds.
LIMITS = {"llama.cpp on ours": 4, "kerncast on theirs": 2}
# GGUF has no way to say these, and `convert` refuses them.
INEXPRESSIBLE = ["qwen2_windows", "smollm3_windows", "qwen3_moe_mixed", "deepseek_v2_groups", "olmo2"]
# llama.cpp reads these files as if the settings were so.
IN_LLAMA_CPP = {
    "phi3": {"sliding_window": None},
    "gpt_oss": {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}},
}
CLASSES = {
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
    "nanbeige": "NanbeigeForCausalLM",
    "smollm3": "SmolLM3ForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "qwen3_moe": "Qwen3MoeForCausalLM",
    "qwen3_5_text": "Qwen3_5ForCausalLM",
    "gemma3_text": "Gemma3ForCausalLM",
    "gemma4_text": "Gemma4ForCausalLM",
    "nemotron_h": "NemotronHForCausalLM",
    "gpt2": "GPT2LMHeadModel",
    "ministral3": "Ministral3ForCausalLM",
    "phi3": "Phi3ForCausalLM",
    "gemma2": "Gemma2ForCausalLM",
    "gemma4_unified_text": "Gemma4UnifiedForConditionalGeneration",
    "granite": "GraniteForCausalLM",
    "granitemoe": "GraniteMoeForCausalLM",
    "granitemoehybrid": "GraniteMoeHybridForCausalLM",
    "lfm2": "Lfm2ForCausalLM",
    "lfm2_moe": "Lfm2MoeForCausalLM",
    "qwen3_5_moe_text": "Qwen3_5MoeForCausalLM",
    "qwen3_next": "Qwen3NextForCausalLM",
    "gpt_oss": "GptOssForCausalLM",
    "deepseek_v2": "DeepseekV2ForCausalLM",
    "deepseek_v3": "DeepseekV3ForCausalLM",
    "glm4_moe_lite": "Glm4MoeLiteForCausalLM",
}


def llama_cpp_logits(path: Path, length: int) -> np.ndarray:
    from peer import Peer

    peer = Peer(path, length, threads=2, flash=False)
    return peer.feed(TOKENS[:length], all_logits=True).copy()


def kerncast_logits(path: Path, length: int) -> np.ndarray:
    tokens, output = path.with_suffix(".json"), path.with_suffix(".npy")
    tokens.write_text(json.dumps(TOKENS[:length]))
    subprocess.run([KERNCAST, "logits", path, "--tokens", tokens, "-o", output], check=True)
    return np.load(output)


def compare(name: str, settings: dict, recorded: dict, folder: Path) -> bool:
    settings = settings | {"architectures": [CLASSES[settings["model_type"]]]}
    if "n_positions" in settings:
        settings["n_ctx"] = settings["n_positions"]
    (folder / "config.json").write_text(json.dumps(settings))
    tensors = {tensor: weight(tensor, torch.Size(shape)) for tensor, shape in recorded["tensors"].items()}
    save_file(tensors, folder / "model.safetensors")
    ours, theirs = folder / "ours.gguf", folder / "theirs.gguf"
    subprocess.run([KERNCAST, "convert", folder, "--quant", "f32", "-o", ours], check=True, stderr=subprocess.DEVNULL)
    without_vocabulary(folder, settings, theirs, "ALL_F32", eager=True).write()

    length = settings["sliding_window"] if name == "mistral" else LENGTH  # GGUF has no window for Llama
    rows = [row for row in ROWS if row < length]
    expected = np.fromfile(DATA / f"{name}.f32", "<f4").reshape(len(ROWS), -1)[: len(rows)]
    in_llama_cpp = expected
    if name in IN_LLAMA_CPP:
        model, _ = tiny_model(settings | IN_LLAMA_CPP[name], weight)
        in_llama_cpp = model(torch.tensor([TOKENS])).logits[0, rows].detach().numpy()
    distances = [llama_cpp_logits(ours, length)[rows] - in_llama_cpp, kerncast_logits(theirs, length)[rows] - expected]
    errors = {
        what: np.abs(own).max() / recorded["fp16_cache_error"] for what, own in zip(LIMITS, distances, strict=True)
    }
    print(f"{name}: " + ", ".join(f"{what} {error:.2f}" for what, error in errors.items()), flush=True)
    return all(errors[what] < limit for what, limit in LIMITS.items())


def main() -> None:
    use_llama_cpp(Path(sys.argv[1] if len(sys.argv) >= 2 else sys.exit(__doc__)))
    models, recorded = (json.loads((DATA / name).read_text()) for name in ("tiny.json", "tiny.recorded.json"))
    agreed = []
    for name in sys.argv[2:] or [name for name in models if name not in INEXPRESSIBLE]:
        with tempfile.TemporaryDirectory() as folder:
            agreed.append(compare(name, models[name], recorded[name], Path(folder)))
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
