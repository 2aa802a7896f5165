"""Record FP32 transformers on the tiny checkpoints of tests/data/tiny.json, on SmolLM2-135M and on GPT-2.

    python tests/oracle/record_models.py [NAME...]

With names, it records only those tiny checkpoints. Needs torch and transformers 5.27.1. The tiny weights are not
stored: tests/e2e/tiny.rs makes the same ones from the tensor names and shapes recorded here.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from dump_transformers import dump
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache, PreTrainedModel, PreTrainedTokenizerFast

DATA = Path(__file__).resolve().parent.parent / "data"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Past the point where the ring of a sliding layer wraps.
LENGTH = 800
ROWS = [0, 1, 2, 7, 8, 63, 64, 127, 128, 129, 256, 511, 512, 640, 768, 799]
# By the end of a tensor's name. A bias must sway the choice of experts but not settle it, and reach a clamp.
FACTORS = {"A_log": -4, "correction_bias": 1 / 4, "expert_bias": 1 / 4, "gate_up_proj_bias": 64}
DUMPED = ["llama_linear", "olmo2"]
REAL_LENGTH = 600
REAL_TOP = 16
GPT2 = "openai-community/gpt2"
GPT2_PROMPT = "The old lighthouse keeper opened the door and"


def noise(name: str, count: int) -> np.ndarray:
    """Whole numbers from -128 to 127: the top byte of a hash of the name and the index."""
    seed = 0
    for byte in name.encode():
        seed = (seed * 131 + byte) % 2**32
    bits = np.arange(count, dtype=np.uint64) + np.uint64(seed << 32)
    for _ in range(2):
        bits = (bits ^ bits >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
    return (bits >> np.uint64(56)).astype(np.int64) - 128


def weight(name: str, shape: torch.Size) -> torch.Tensor:
    """Exact in BF16. Norms are random too, since ones would hide a missing norm, and states decay slowly."""
    values = noise(name, shape.numel()).reshape(shape)
    values = 1 + values // 2 / 128 if len(shape) == 1 else values / 1024
    factor = next((factor for end, factor in FACTORS.items() if name.endswith(end)), 1)
    return torch.tensor(factor * values, dtype=torch.float32)


class HalfCache(DynamicCache):
    def update(self, keys: torch.Tensor, values: torch.Tensor, *args: object, **kwargs: object) -> tuple:
        return super().update(keys.half().float(), values.half().float(), *args, **kwargs)


def looped(model: PreTrainedModel, loops: int) -> PreTrainedModel:
    """Nanbeige, which transformers lacks: Llama's layers again and again, with its last norm between the rounds."""
    depth, weights = model.config.num_hidden_layers, model.state_dict()
    model.config.num_hidden_layers *= loops
    unrolled = AutoModelForCausalLM.from_config(model.config, dtype=torch.float32).eval()
    unrolled.load_state_dict(weights, strict=False)
    for index, layer in enumerate(unrolled.model.layers):
        for name, module in layer.named_modules():
            if hasattr(module, "weight"):
                module.weight = unrolled.model.layers[index % depth].get_submodule(name).weight
        if index > 0 and index % depth == 0:
            layer.register_forward_pre_hook(lambda _, arguments: (unrolled.model.norm(arguments[0]), *arguments[1:]))
    return unrolled


def tiny_model(settings: dict, make: Callable[[str, torch.Size], torch.Tensor]) -> tuple[PreTrainedModel, dict]:
    """Also gives the shapes of its tensors, under the names that transformers saves them by."""
    loops = settings.get("num_loops")
    with tempfile.TemporaryDirectory() as folder:
        config, file = Path(folder, "config.json"), Path(folder, "model.safetensors")
        text = json.dumps(settings | {"model_type": "llama"} if loops else settings)
        config.write_text(text)
        AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder)).save_pretrained(folder)
        shapes = {name: tensor.shape for name, tensor in sorted(load_file(file).items())}
        save_file({name: make(name, shape) for name, shape in shapes.items()}, file, {"format": "pt"})
        config.write_text(text)
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()
    return looped(model, loops) if loops else model, {name: list(shape) for name, shape in shapes.items()}


def record_tiny(name: str, settings: dict) -> dict:
    model, shapes = tiny_model(settings, weight)
    tokens = torch.tensor(noise("tokens", LENGTH) + 128)[None]
    logits = model(tokens).logits[0]
    errors = (logits - model(tokens, cache=HalfCache(config=model.config)).logits[0]).abs()
    logits[ROWS].numpy().astype("<f4").tofile(DATA / f"{name}.f32")
    if name in DUMPED:
        dump(model, [tokens[0, :9].tolist(), tokens[0, 9:10].tolist()], DATA / f"{name}.dump.safetensors")
    # Where the cache's rounding tips a row over to another expert, the error says nothing about the other rows.
    rows = errors.amax(1)
    return {"tensors": shapes, "rows": ROWS, "fp16_cache_error": float(rows[rows < 20 * rows.median()].max())}


def record_gpt2() -> None:
    tokenizer = PreTrainedTokenizerFast.from_pretrained(GPT2)
    model = AutoModelForCausalLM.from_pretrained(GPT2, dtype=torch.float32)
    prompt = tokenizer.encode(GPT2_PROMPT)
    tokens = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=64)[0, len(prompt) :]
    recorded = {"prompt": GPT2_PROMPT, "tokens": len(tokens), "text": tokenizer.decode(tokens)}
    (DATA / "gpt2.greedy.json").write_text(json.dumps(recorded) + "\n")


def record_real() -> None:
    """For each position, the likeliest ids as uint32 and then their log probabilities as float32."""
    text = (DATA / "prose.txt").read_text()
    tokens = PreTrainedTokenizerFast.from_pretrained(REAL_MODEL).encode(text, add_special_tokens=False)
    model = AutoModelForCausalLM.from_pretrained(REAL_MODEL, dtype=torch.float32)
    top = model(torch.tensor([tokens[:REAL_LENGTH]])).logits[0].double().log_softmax(-1).topk(REAL_TOP)
    rows = [top.indices.numpy().astype("<u4"), top.values.numpy().astype("<f4").view("<u4")]
    np.concatenate(rows, axis=1).tofile(DATA / "prose.top.bin")
    (DATA / "prose.tokens.json").write_text(json.dumps(tokens) + "\n")


def main() -> None:
    torch.set_grad_enabled(False)
    models = json.loads((DATA / "tiny.json").read_text())
    recorded = json.loads((DATA / "tiny.recorded.json").read_text())
    recorded |= {name: record_tiny(name, models[name]) for name in sys.argv[1:] or models}
    lines = [f"{json.dumps(name)}: {json.dumps(recorded[name])}" for name in models]
    (DATA / "tiny.recorded.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    if not sys.argv[1:]:
        record_real()
        record_gpt2()


if __name__ == "__main__":
    main()
