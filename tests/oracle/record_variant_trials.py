"""Record FP32 transformers on the trials of the other caches and of the bf16 profile.

Needs what record_encoder_trials.py and record_training_trials.py do. A tolerance is twice the largest error that the
same kind of rounding causes in transformers itself; for a cache of 16-bit integers, that which an FP16 cache causes.
An FP32 cache rounds nothing, and gets a hundredth of that.
"""

import json
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import record_encoder_trials as encoders
import record_training_trials as training
import torch
import transformers
import trials
from record_models import DATA, HalfCache
from record_portable_trials import LONG_STEPS, MORE_SETTINGS, clear_of_ties, network
from transformers import EncoderDecoderCache
from trials import Checkpoint, Tiny

FLOAT_FORMATS = {"attn_q": "f16", "attn_k": "bf16", "ffn_up_exps": "f16", "ffn_down_exps": "bf16"}


class Rounded(torch.overrides.TorchFunctionMode):
    """Rounds the first two operands of one function."""

    def __init__(self, function: Callable, rounding: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.function = function
        self.rounding = rounding

    def __torch_function__(
        self, function: Callable, _: object, arguments: tuple = (), more: dict | None = None
    ) -> object:
        if function is self.function:
            arguments = (*map(self.rounding, arguments[:2]), *arguments[2:])
        return function(*arguments, **more or {})


def to_8_bits(values: torch.Tensor) -> torch.Tensor:
    scale = values.abs().amax(-1, keepdim=True) / 127
    return (values / scale).round() * scale


# Eager attention is all that calls matmul.
ROUNDINGS = {
    "f32": nullcontext(),
    "i16": nullcontext(),
    "q8": Rounded(torch.matmul, to_8_bits),
    "bf16": Rounded(torch.nn.functional.linear, lambda values: values.bfloat16().float()),
}


def record(
    name: str,
    checkpoint: Checkpoint,
    run: Callable[[bool], torch.Tensor],
    sizes: list[int],
    rounding: AbstractContextManager,
    numerics: str,
    kv: str,
) -> None:
    """`run` gives the logits, with an FP16 cache if it is told so."""
    exact = run(False)
    with rounding:
        errors = (run(True) - exact).abs().amax(1)
    # A row that rounding tips over to another expert must not widen the tolerance.
    factor = 0.02 if kv == "f32" else 2
    tolerance = float(f"{factor * errors[errors < 10 * errors.median()].max():.2g}")
    steps = [
        {"start": start, "rows": rows, "last_logits": trials.shortest(exact[start + rows - 1].numpy())}
        for start, rows in trials.one_after_another(sizes)
    ]
    oracle = f"transformers {transformers.__version__} in FP32"
    checkpoint.write_trial(trials.ROOT / f"kernels/trials/{name}.trial.json", oracle, numerics, tolerance, steps, kv=kv)
    print(f"{name}: a tolerance of {tolerance} on logits that spread by {exact.std():.2g}")


def record_text(name: str, tiny: Tiny, kind: str, numerics: str, kv: str) -> None:
    model = network(tiny)
    sizes = clear_of_ties(model) if tiny.architecture == "qwen3moe" else LONG_STEPS
    tokens = torch.tensor([trials.tokens(0, sum(sizes))])

    def run(halves: bool) -> torch.Tensor:
        return model(tokens, cache=HalfCache(config=model.config) if halves else None).logits[0]

    record(name, tiny, run, sizes, ROUNDINGS[kind], numerics, kv)


def record_speech(kv: str, folder: Path) -> None:
    entry = json.loads((DATA / "encoders.json").read_text())["whisper"]
    checkpoint, model = encoders.build(entry, folder)
    inputs = encoders.speech_inputs(entry, folder, torch.tensor([trials.tokens(0, sum(entry["steps"]))]))

    def run(halves: bool) -> torch.Tensor:
        return model(**inputs, cache=EncoderDecoderCache(HalfCache(), HalfCache()) if halves else None).logits[0]

    record(f"whisper_{kv}", checkpoint, run, entry["steps"], ROUNDINGS[kv], "portable", kv)


if __name__ == "__main__":
    formats = training.MIXED_FORMATS | {"ffn_down": "f16"}
    mixed = Tiny("llama", lambda name: formats.get(name.split(".")[-1], "q4_k"))
    training.record("in_bf16_lora", mixed, network(mixed), training.SMALL_BATCHES, training.LORA, "bf16", steps=3)

    torch.set_grad_enabled(False)
    record_text("kv_f32", Tiny("qwen3", lambda _: "f16", 2), "f32", "portable", "f32")
    for each in ["i16", "q8"]:
        record_text(f"kv_{each}", Tiny("qwen3", lambda _: "f16", 2), each, "portable", each)
        with tempfile.TemporaryDirectory() as scratch:
            record_speech(each, Path(scratch))
    experts = Tiny(
        "qwen3moe",
        lambda name: FLOAT_FORMATS.get(name.split(".")[-1], "f32"),
        more_settings=MORE_SETTINGS["qwen3moe"][0],
    )
    record_text("in_bf16", experts, "bf16", "bf16", "i16")
