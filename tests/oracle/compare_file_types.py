"""Check that each file type of llama.cpp's quantizer loads, and that some of them and NVFP4 give llama.cpp's logits.

    PYTHONPATH=LLAMA_CPP_SOURCE:LLAMA_CPP_SOURCE/gguf-py:benchmarks python tests/oracle/compare_file_types.py [TYPE...]

Types that are named are all run. Both engines round activations, so each is measured against llama.cpp on the same file
dequantized, as the RMS of the error over that of the logits. The quantizer has no NVFP4: those files come from the
converter, with second scales. Needs what compare_conversions.py does.
"""

import ctypes
import json
import logging
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
import torch
from compare_conversions import CLASSES, KERNCAST, kerncast_logits, llama_cpp_logits
from record_models import DATA, noise, tiny_model, weight
from safetensors.torch import save_file
from their_converter import without_vocabulary

TINY = json.loads((DATA / "tiny.json").read_text())
# Rows hold whole blocks of 256. Every expert is chosen, so that rounding cannot tip a row over to another.
WIDE = TINY["qwen3_moe"] | {
    "hidden_size": 256,
    "head_dim": 64,
    "moe_intermediate_size": 256,
    "num_experts": 2,
    "num_experts_per_tok": 2,
}
NOT_OF_THE_QUANTIZER = ["GUESSED", "NVFP4", "F8_E4M3"]
TYPES = {kind.name.removeprefix("MOSTLY_").removeprefix("ALL_"): kind for kind in gguf.LlamaFileType}
RUN = ["IQ2_M", "IQ3_XS", "MXFP4_MOE"]
IN_NVFP4 = ["llama_wide", "qwen3_5_moe", "nemotron_h_moe", "gemma4_experts"]
LENGTH = 64
# Of our error to llama.cpp's. A wrong scale costs tens.
LIMIT = 1.5


def quantize(source: Path, output: Path, kind: gguf.LlamaFileType) -> None:
    """The importance of a column is noise. A stack of experts has one for each."""
    matrices = [tensor for tensor in gguf.GGUFReader(source).tensors if len(tensor.shape) > 1]
    weights = {
        each.name.encode(): (noise(each.name, int(each.n_elements // each.shape[1])) + 192).astype(np.float32)
        for each in matrices
    }
    entries = [
        llama_cpp.llama_model_imatrix_data(name, np.ctypeslib.as_ctypes(values), len(values))
        for name, values in weights.items()
    ]
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype, settings.nthread, settings.allow_requantize = kind, 1, True
    settings.imatrix = (llama_cpp.llama_model_imatrix_data * (len(entries) + 1))(*entries)
    if llama_cpp.llama_model_quantize(bytes(source), bytes(output), ctypes.byref(settings)):
        sys.exit(f"llama.cpp cannot quantize to {kind.name}")


def convert(folder: Path, settings: dict, tensors: dict[str, torch.Tensor]) -> Path:
    settings = settings | {"architectures": [CLASSES[settings["model_type"]]]}
    (folder / "config.json").write_text(json.dumps(settings))
    save_file(tensors, folder / "model.safetensors")
    converter = without_vocabulary(folder, settings, folder / "converted.gguf", "ALL_F32", eager=True)
    converter.gguf_writer.add_vocab_size(settings["vocab_size"])
    converter.write()
    return folder / "converted.gguf"


def tensors_of(settings: dict) -> dict[str, torch.Tensor]:
    _, shapes = tiny_model(settings, weight)
    return {name: weight(name, torch.Size(shape)) for name, shape in shapes.items()}


def one_by_one(name: str, tensor: torch.Tensor) -> dict[str, torch.Tensor]:
    """Takes a stack of experts apart, as ModelOpt does."""
    if tensor.ndim < 3 or ".experts." not in name:
        return {name: tensor}
    stem, _, stacked = name.rpartition(".")
    roles = stacked.removesuffix("_proj").split("_")
    return {
        f"{stem}.{index}.{role}_proj.weight": part
        for index, expert in enumerate(tensor)
        for role, part in zip(roles, expert.chunk(len(roles)), strict=True)
    }


def in_nvfp4(name: str, tensor: torch.Tensor) -> dict[str, torch.Tensor]:
    """Random codes and scales in place of a projection, as NVIDIA's ModelOpt stores them."""
    if not re.search(r"(_proj\w*|lm_head)\.weight$", name) or tensor.shape[-1] % 64 or "latent" in name:
        return {name: tensor}
    rows, columns = tensor.shape
    codes = torch.tensor(noise(name, rows * columns // 2) + 128, dtype=torch.uint8)
    scales = torch.tensor(noise(f"{name} scales", rows * columns // 16) / 256 + 1).to(torch.float8_e4m3fn)
    role = re.search(r"\.([kv])_proj\.", name)
    cache_scale = {name.removesuffix("weight") + f"{role[1]}_scale": torch.tensor(0.21)} if role else {}
    return cache_scale | {
        name: codes.reshape(rows, -1),
        f"{name}_scale": scales.reshape(rows, -1),
        f"{name}_scale_2": torch.tensor((noise(f"{name} second", 1)[0] + 256) / 2**13, dtype=torch.float32),
        name.removesuffix("weight") + "input_scale": torch.tensor(0.37),
    }


def check(label: str, path: Path, *, runs: bool) -> bool:
    formats = sorted({tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors})
    explained = subprocess.run([KERNCAST, "explain", path], capture_output=True, text=True)
    passed, result = explained.returncode == 0, explained.stderr.strip() or "loads"
    if passed and runs:
        floats = path.with_name("dequantized.gguf")
        quantize(path, floats, gguf.LlamaFileType.ALL_F32)
        exact = llama_cpp_logits(floats, LENGTH)
        ours, theirs = (
            np.linalg.norm(logits(path, LENGTH) - exact) / np.linalg.norm(exact)
            for logits in (kerncast_logits, llama_cpp_logits)
        )
        passed, result = ours < LIMIT * theirs, f"kerncast {ours:.1e}, llama.cpp {theirs:.1e}"
    print(f"{label} ({' '.join(formats)}): {result}", flush=True)
    return passed


def check_nvfp4(name: str, folder: Path) -> bool:
    settings = TINY[name]
    experts = settings.get("num_experts") or settings.get("n_routed_experts")
    settings = settings | {key: experts for key in ["num_experts_per_tok", "top_k_experts"] if key in settings}
    tensors = tensors_of(settings)
    for change in (one_by_one, in_nvfp4):
        tensors = {key: part for each in tensors.items() for key, part in change(*each).items()}
    stated = {"quantization_config": {"quant_method": "modelopt", "quant_algo": "W4A16_NVFP4"}}
    return check(f"NVFP4 of {name}", convert(folder, settings | stated, tensors), runs=True)


def main() -> None:
    logging.disable(logging.WARNING)
    logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
    named, passed = sys.argv[1:], []
    with tempfile.TemporaryDirectory() as scratch:
        source = convert(Path(scratch), WIDE, tensors_of(WIDE))
        for name in [name for name in named or TYPES if name not in NOT_OF_THE_QUANTIZER]:
            quantize(source, output := Path(scratch, f"{name}.gguf"), TYPES[name])
            passed.append(check(name, output, runs=name in (named or RUN)))
    for name in IN_NVFP4 if "NVFP4" in (named or TYPES) else []:
        with tempfile.TemporaryDirectory() as scratch:
            passed.append(check_nvfp4(name, Path(scratch)))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
