"""Make a Q4_K_M file with random weights for each entry of families.json, for compare.py to time.

    python benchmarks/families.py MODELS [PATTERN]

Needs torch, transformers, gguf and blake3, and a release build; KERNCAST names another. The blocks are random bytes at
a sensible scale: quantizing billions of random floats would take far longer, and time the same.
"""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

ROOT = Path(__file__).resolve().parent.parent
KERNCAST = os.environ.get("KERNCAST", ROOT / "target/release/kerncast")
sys.path.append(str(ROOT / "tests/oracle"))


def stored(name: str, shape: list[int], config: dict) -> dict[str, tuple[str, list[int]]]:
    """Experts in MXFP4 are two tensors, and are not transposed."""
    if "quantization_config" not in config or len(shape) != 3:
        return {name: ("BF16", shape)}
    blocks = [shape[0], shape[2], shape[1] // 32]
    return {name + "_blocks": ("U8", [*blocks, 16]), name + "_scales": ("U8", blocks)}


def write_zeros(folder: Path, config: dict) -> None:
    """A sparse file with the tensors that transformers expects."""
    (folder / "config.json").write_text(json.dumps(config))
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    header, end, saved = {}, 0, model.state_dict()
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        for own, (dtype, shape) in stored(name, list(tensor.shape), config).items() if name in saved else []:
            start, end = end, end + math.prod(shape) * (2 if dtype == "BF16" else 1)
            header[own] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)


def randomise(path: Path) -> None:
    import trials

    generator = np.random.default_rng(0)
    for tensor in gguf.GGUFReader(path, "r+").tensors:
        form = tensor.tensor_type.name.lower()
        if form == "f32" and not tensor.name.endswith("ssm_a"):
            tensor.data[...] = generator.normal(tensor.data.ndim == 1, 0.02, tensor.data.shape)
        elif form != "f32":
            blocks = tensor.data.view(np.uint8).reshape(-1, gguf.GGML_QUANT_SIZES[tensor.tensor_type][1])
            blocks[...] = np.frombuffer(generator.bytes(blocks.size), np.uint8).reshape(blocks.shape)
            for offset, kept, fixed in trials.pattern_of(form):
                blocks[:, offset] = blocks[:, offset] & kept | fixed


def main() -> None:
    models = Path(sys.argv[1] if len(sys.argv) in (2, 3) else sys.exit(__doc__))
    for name, config in json.loads(Path(__file__).with_suffix(".json").read_text()).items():
        path = models / f"{name}-Q4_K_M.gguf"
        if re.search("".join(sys.argv[2:]), name) and not path.exists():
            with tempfile.TemporaryDirectory(dir=models) as scratch:
                write_zeros(Path(scratch), config)
                partial = Path(scratch, "partial.gguf")
                command = [KERNCAST, "convert", scratch, "--quant", "q4_k_m", "-o", partial]
                subprocess.run(command, check=True)
                randomise(partial)
                partial.rename(path)


if __name__ == "__main__":
    main()
