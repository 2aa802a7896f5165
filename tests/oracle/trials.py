"""Tiny checkpoints with hashed weights, as crates/conformance/src/trial.rs builds them, and their trial files."""

import ctypes
import importlib.util
import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import gguf
import numpy as np
from blake3 import blake3

ROOT = Path(__file__).resolve().parents[2]
VOCABULARY = 48
WIDTH = 256
EXPERTS = 4
Pattern = list[tuple[int, int, int]]

# Where a block's FP16 step and minimum lie, and how many times the step a minimum is, so that weights centre on zero.
HALVES = {
    "q4_0": {0: 1}, "q5_0": {0: 1}, "q8_0": {0: 1}, "iq4_nl": {0: 1}, "iq4_xs": {0: 1}, "q3_k": {108: 1},
    "q6_k": {208: 1}, "q4_1": {0: 1, 2: -8}, "q5_1": {0: 1, 2: -16}, "q2_k": {80: 1, 82: 2}, "q4_k": {0: 1, 2: 8},
    "q5_k": {0: 1, 2: 16}, "iq1_s": {0: 1}, "iq2_xxs": {0: 1}, "iq2_xs": {0: 1}, "iq2_s": {0: 1}, "iq3_xxs": {0: 1},
    "iq3_s": {0: 1}, "tq1_0": {52: 1}, "tq2_0": {64: 1}, "q1_0": {0: 1}, "q2_0": {0: 1},
}  # fmt: skip
# For the formats whose steps are not one FP16 number.
OTHER_STEPS = {
    "iq1_m": [(53, 0x0F, 0x00), (55, 0x0F, 0x20)],
    "mxfp4": [(0, 0x01, 0x78)],
    "nvfp4": [(run, 0x0F, 0x00) for run in range(4)],
}
# The elements and the bytes of a block. ggml itself decodes these, since the gguf package lacks some.
ONLY_READ = {
    "iq1_s": (256, 50), "iq1_m": (256, 56), "iq2_xxs": (256, 66), "iq2_xs": (256, 74), "iq2_s": (256, 82),
    "iq3_xxs": (256, 98), "iq3_s": (256, 110), "tq1_0": (256, 54), "tq2_0": (256, 66), "mxfp4": (32, 17),
    "nvfp4": (64, 36), "q1_0": (128, 18), "q2_0": (64, 18),
}  # fmt: skip
# Norms lie between 0.5 and 2, logarithms of rates between -8 and -2, and other floats near 1/16 with either sign.
FLOAT_PATTERNS = {
    "norm": [(3, 0, 0x3F)],
    "second_scale": [(2, 0x7F, 0), (3, 0, 0x3F)],
    "f32": [(3, 0x80, 0x3D)],
    "bf16_norm": [(1, 0, 0x3F)],
    "bf16_negative": [(1, 0, 0xBF)],
    "bf16_log_rate": [(1, 0, 0xC0)],
    "bf16": [(1, 0x80, 0x3D)],
    "f16": [(1, 0x87, 0x28)],
}


def hashed(name: str, count: int) -> np.ndarray:
    return np.frombuffer(blake3(name.encode()).digest(count), np.uint8).copy()


def ggml() -> ctypes.CDLL:
    """From llama-cpp-python."""
    return ctypes.CDLL(
        str(next((Path(importlib.util.find_spec("llama_cpp").origin).parent / "lib").glob("libggml-base.*")))
    )


def block_size(form: str) -> tuple[int, int]:
    return ONLY_READ.get(form) or gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[form.upper()]]


def blocks(name: str, form: str, pattern: Pattern, shape: list[int]) -> np.ndarray:
    length, size = block_size(form)
    data = hashed(name, int(np.prod(shape)) // length * size).reshape(-1, size)
    for offset, kept, fixed in pattern:
        data[:, offset] = data[:, offset] & kept | fixed
    return data.reshape(*shape[:-1], -1)


def decode(form: str, data: np.ndarray) -> np.ndarray:
    if form not in ONLY_READ:
        return gguf.dequantize(data, gguf.GGMLQuantizationType[form.upper()])
    length, size = ONLY_READ[form]
    values = np.zeros((*data.shape[:-1], data.shape[-1] // size * length), np.float32)
    ggml()[f"dequantize_row_{form}"](data.ctypes, values.ctypes, ctypes.c_int64(values.size))
    return values


def pattern_of(form: str) -> Pattern:
    """Fixes the high byte of each step, at the power of two that brings the weights nearest to 1/16."""
    if form in FLOAT_PATTERNS | OTHER_STEPS:
        return (FLOAT_PATTERNS | OTHER_STEPS)[form]

    def at_scale(step: float) -> Pattern:
        halves = {offset: int(np.float16(step * times).view(np.uint16)) for offset, times in HALVES[form].items()}
        return [(offset + 1, 0, bits >> 8) for offset, bits in halves.items()]

    def misfit(pattern: Pattern) -> float:
        return abs(np.log(16 * decode(form, blocks(form, form, pattern, [16, WIDTH])).std()))

    return min((at_scale(2.0**-power) for power in range(4, 17)), key=misfit)


class Checkpoint(ABC):
    @abstractmethod
    def settings(self) -> dict[str, object]: ...

    @abstractmethod
    def tensors(self) -> dict[str, tuple[str, str, list[int]]]:
        """Format, pattern and shape, by name."""

    def patterns(self) -> dict[str, Pattern]:
        return {name: pattern_of(name) for name in sorted({pattern for _, pattern, _ in self.tensors().values()})}

    def more_fields(self) -> dict[str, object]:
        return {}

    def data(self) -> dict[str, tuple[str, np.ndarray]]:
        patterns, tensors = self.patterns(), self.tensors().items()
        return {name: (form, blocks(name, form, patterns[pattern], shape)) for name, (form, pattern, shape) in tensors}

    def trial_head(self, oracle: str, numerics: str, **more: object) -> str:
        """All of a trial's file but its last field."""
        fields = {"schema": 1, "oracle": oracle, "numerics": numerics, **more, "vocabulary": VOCABULARY}
        fields |= {"settings": self.settings(), "patterns": self.patterns(), "tensors": self.tensors()}
        fields |= self.more_fields()
        return "{\n" + "".join(f"{json.dumps(key)}: {json.dumps(value)},\n" for key, value in fields.items())

    def write_trial(
        self, path: Path, oracle: str, numerics: str, tolerance: float, steps: list[dict], **more: object
    ) -> None:
        lines = ",\n".join(json.dumps(step) for step in steps)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            self.trial_head(oracle, numerics, **more, tolerance=tolerance) + f'"steps": [\n{lines}\n]\n}}\n'
        )


@dataclass
class Folder(Checkpoint):
    """BF16 safetensors beside a config.json."""

    config: dict[str, object]
    shapes: dict[str, list[int]]
    # The ends of the names of vectors that lie near zero.
    small: tuple[str, ...] = field(default=(), kw_only=True)

    def settings(self) -> dict[str, object]:
        return self.config

    def tensors(self) -> dict[str, tuple[str, str, list[int]]]:
        return {name: ("bf16", bf16_pattern(name, shape, self.small), shape) for name, shape in self.shapes.items()}


def bf16_pattern(name: str, shape: list[int], small: tuple[str, ...] = ()) -> str:
    is_norm = len(shape) == 1 and not name.endswith(small)
    return "bf16_log_rate" if name.endswith("A_log") else "bf16_norm" if is_norm else "bf16"


@dataclass
class Tiny(Checkpoint):
    """A GGUF file."""

    architecture: str
    format_of: Callable[[str], str]
    layers: int = 1
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 64
    more_settings: dict[str, object] = field(default_factory=dict)
    rope_divisors: bool = False

    def settings(self) -> dict[str, object]:
        own = {
            "embedding_length": WIDTH,
            "feed_forward_length": WIDTH,
            "block_count": self.layers,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "context_length": 2048,
            "vocab_size": VOCABULARY,
            "rope.freq_base": 10000.0,
        } | self.more_settings
        general = {"general.architecture": self.architecture, "tokenizer.ggml.model": "no_vocab"}
        return general | {f"{self.architecture}.{key}": value for key, value in own.items()}

    def tensors(self) -> dict[str, tuple[str, str, list[int]]]:
        queries, keys, square = self.heads * self.head_size, self.kv_heads * self.head_size, [WIDTH, WIDTH]
        layer = {"attn_norm": [WIDTH], "attn_q": [queries, WIDTH], "attn_k": [keys, WIDTH], "attn_v": [keys, WIDTH]}
        layer |= {"attn_output": [WIDTH, queries], "ffn_norm": [WIDTH]}
        if self.architecture == "qwen3moe":
            layer |= {"ffn_gate_inp": [EXPERTS, WIDTH]}
            layer |= {f"ffn_{part}_exps": [EXPERTS, *square] for part in ("gate", "up", "down")}
        else:
            layer |= {"ffn_gate": square, "ffn_up": square, "ffn_down": square}
        if self.architecture == "gemma3":
            layer |= {"post_attention_norm": [WIDTH], "post_ffw_norm": [WIDTH]}
        if self.architecture != "llama":
            layer |= {"attn_q_norm": [self.head_size], "attn_k_norm": [self.head_size]}
        shapes = {"token_embd": [VOCABULARY, WIDTH], "output_norm": [WIDTH], "output": [VOCABULARY, WIDTH]}
        shapes |= {"rope_freqs": [self.head_size // 2]} if self.rope_divisors else {}
        shapes |= {f"blk.{index}.{name}": shape for index in range(self.layers) for name, shape in layer.items()}
        kinds = {name: ("f32", "norm") if len(shapes[name]) == 1 else (self.format_of(name),) * 2 for name in shapes}
        tensors = {f"{name}.weight": (*kinds[name], shape) for name, shape in shapes.items()}
        scaled = [name for name in shapes if kinds[name][0] == "nvfp4" and name != "token_embd"]
        if scaled:  # NVIDIA's checkpoints also have these, which change nothing
            calibrations = ["attn_q.input_scale", "attn_k.k_scale", "attn_v.v_scale"]
            tensors |= {f"blk.0.{name}": ("f32", "second_scale", [1]) for name in calibrations}
        return tensors | {f"{name}.scale": ("f32", "second_scale", shapes[name][:-2] or [1]) for name in scaled}


def tokens(start: int, rows: int) -> list[int]:
    return (hashed("tokens", start + rows)[start:] % VOCABULARY).tolist()


def one_after_another(sizes: list[int]) -> list[tuple[int, int]]:
    return [(sum(sizes[:index]), rows) for index, rows in enumerate(sizes)]


def shortest(row: np.ndarray) -> list[float]:
    """The fewest digits that still give each FP32 value."""
    return [float(str(value)) for value in row.astype(np.float32)]
