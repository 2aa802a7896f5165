"""Record FP32 transformers on the tiny checkpoints of tests/data/tiny.json and on SmolLM2-135M.

Needs torch and transformers 5.27.1. The tiny weights are not stored: tests/e2e/tiny.rs makes the same ones from the
tensor names and shapes recorded here.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from dump_transformers import dump
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache, PreTrainedModel, PreTrainedTokenizerFast

DATA = Path(__file__).resolve().parent.parent / "data"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LENGTH = 300
ROWS = [0, 1, 2, 7, 8, 63, 64, 126, 127, 128, 129, 200, 255, 256, 257, 299]
DUMPED = ["llama_linear", "olmo2"]
REAL_LENGTH = 600
REAL_TOP = 16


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
    """Exact in BF16. Norms are random too, since ones would hide a missing norm."""
    values = noise(name, shape.numel()).reshape(shape)
    return torch.tensor(1 + values // 2 / 128 if len(shape) == 1 else values / 1024, dtype=torch.float32)


class HalfCache(DynamicCache):
    def update(self, keys: torch.Tensor, values: torch.Tensor, *args: object, **kwargs: object) -> tuple:
        return super().update(keys.half().float(), values.half().float(), *args, **kwargs)


def tiny_model(settings: dict) -> PreTrainedModel:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(settings))
        config = AutoConfig.from_pretrained(folder)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32, attn_implementation="eager").eval()
    for name, parameter in model.named_parameters():
        parameter.copy_(weight(name, parameter.shape))
    return model


def record_tiny(name: str, settings: dict) -> dict:
    model = tiny_model(settings)
    tokens = torch.tensor(noise("tokens", LENGTH) + 128)[None]
    logits = model(tokens).logits[0]
    rounded = model(tokens, cache=HalfCache()).logits[0]
    logits[ROWS].numpy().astype("<f4").tofile(DATA / f"{name}.f32")
    if name in DUMPED:
        dump(model, [tokens[0, :9].tolist(), tokens[0, 9:10].tolist()], DATA / f"{name}.dump.safetensors")
    return {
        "tensors": {name: list(parameter.shape) for name, parameter in model.named_parameters()},
        "rows": ROWS,
        "fp16_cache_error": float((logits - rounded).abs().max()),
    }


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
    lines = [f"{json.dumps(name)}: {json.dumps(record_tiny(name, settings))}" for name, settings in models.items()]
    (DATA / "tiny.recorded.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    record_real()


if __name__ == "__main__":
    main()
