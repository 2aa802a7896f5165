"""Dump the intermediate values of the pinned llama.cpp, for `kerncast xray MODEL --numerics ggml --against FILE`."""

import ctypes
from pathlib import Path

import dumps
import numpy as np
from pinned_ggml import Pinned

# Where several tensors have one name, the last counts.
NAMES = {
    "attn_norm": "attn_norm",
    "Vcur": "attn_v",
    "Qcur_normed": "attn_q_norm",
    "Kcur_normed": "attn_k_norm",
    "Qcur": "rope_q",
    "Kcur": "rope_k",
    "kqv_out": "attention",
    "attn_out": "attn_output",
    "ffn_inp": "attended",
    "ffn_norm": "ffn_norm",
    "ffn_gate": "ffn_gate",
    "ffn_up": "ffn_up",
    "ffn_swiglu": "mul",
    "l_out": "output",
}
OUTSIDE_LAYERS = {"embd": "embeddings", "result_norm": "head.output_norm", "result_output": "head.logits"}


class Tensor(ctypes.Structure):
    """The start of `struct ggml_tensor`."""

    _fields_ = [
        ("type", ctypes.c_int),
        ("buffer", ctypes.c_void_p),
        ("shape", ctypes.c_int64 * 4),
        ("strides", ctypes.c_size_t * 4),
        ("operation_and_flags", ctypes.c_int32 * 18),
        ("sources_and_view", ctypes.c_void_p * 12),
        ("data", ctypes.c_void_p),
        ("name", ctypes.c_char * 64),
    ]

    def checkpoint(self) -> str | None:
        name, _, layer = self.name.decode().partition("-")
        return f"layer.{layer}.{NAMES[name]}" if name in NAMES and layer.isdigit() else OUTSIDE_LAYERS.get(name)

    def floats(self) -> np.ndarray:
        size = 4 + sum((count - 1) * stride for count, stride in zip(self.shape, self.strides, strict=True))
        return np.ndarray(self.shape[::-1], np.float32, ctypes.string_at(self.data, size), 0, self.strides[::-1])


def dump(model: Path, steps: list[list[int]], output: Path) -> None:
    snapshots: list[dict[str, np.ndarray]] = []

    def on_tensor(address: int, asking: bool, _: int) -> bool:
        tensor = Tensor.from_address(address)
        name = tensor.checkpoint()
        if name and not asking:
            values = tensor.floats().reshape(len(steps[len(snapshots) - 1]), -1)
            if ".rope_" in name:  # the first tensor of this name is the projection
                snapshots[-1].setdefault(name.replace("rope", "attn"), values)
            snapshots[-1][name] = values
        return bool(name)

    peer, length = Pinned(model, sum(map(len, steps)), on_tensor), 0
    for tokens in steps:
        snapshots.append({})
        peer.step(length, tokens)
        length += len(tokens)
    dumps.save(output, steps, snapshots)


if __name__ == "__main__":
    source, steps, output = dumps.arguments(__doc__)
    dump(Path(source), steps, output)
