"""Make a Q4_K_M file with random weights for each entry of families.json, for compare.py to time.

    python benchmarks/families.py MODELS

Needs torch, transformers, gguf and blake3, and a release build. The blocks are random bytes at a sensible scale:
quantizing billions of random floats would take far longer, and time the same.
"""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "tests/oracle"))


def write_zeros(folder: Path, config: dict) -> None:
    """A sparse file with the tensors that transformers expects."""
    (folder / "config.json").write_text(json.dumps(config))
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    header, end = {}, 0
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if name in model.state_dict():
            start, end = end, end + 2 * math.prod(tensor.shape)
            header[name] = {"dtype": "BF16", "shape": list(tensor.shape), "data_offsets": [start, end]}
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
    models = Path(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__))
    for name, config in json.loads(Path(__file__).with_suffix(".json").read_text()).items():
        if not (path := models / f"{name}-Q4_K_M.gguf").exists():
            with tempfile.TemporaryDirectory(dir=models) as scratch:
                write_zeros(Path(scratch), config)
                partial = Path(scratch, "partial.gguf")
                command = [ROOT / "target/release/kerncast", "convert", scratch, "--quant", "q4_k_m", "-o", partial]
                subprocess.run(command, check=True)
                randomise(partial)
                partial.rename(path)


if __name__ == "__main__":
    main()
