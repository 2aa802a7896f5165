"""Check GGUF pairs in both directions on the tiny checkpoints that take images, against transformers.

    PYTHONPATH=LLAMA_CPP_SOURCE:LLAMA_CPP_SOURCE/gguf-py:benchmarks python tests/oracle/compare_pairs.py [NAME...]

llama.cpp runs what `kerncast convert` writes, and kerncast runs what llama.cpp's converter writes. Errors are in units
of what an FP16 cache costs transformers. Needs what record_encoder_trials.py does, llama-cpp-python with its mtmd
library, and a release build; KERNCAST names another.
"""

import ctypes
import json
import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import conversion
import gguf
import llama_cpp
import numpy as np
import torch
import trials
from llama_cpp import mtmd_cpp as mtmd
from peer import Peer
from PIL import Image
from record_encoder_trials import IMAGE_TOKEN, TOKEN_TYPES, build, processed
from record_models import DATA, HalfCache
from safetensors.torch import load_file, save_file

KERNCAST = os.environ.get("KERNCAST", trials.ROOT / "target/release/kerncast")
# llama.cpp also rounds queries, attention weights, pixels and its GELU to FP16.
LIMITS = {"llama.cpp on ours": 4, "kerncast on theirs": 2}
PROMPT = "Compare {0} with {0} and say what differs."
FIRST_MARK = 312
QWEN_MARKS = ["<|image_pad|>", "<|vision_start|>", "<|vision_end|>"]
# Its tokens, that of an image's rows first; and two sizes that no processor changes, since they round differently.
FAMILIES = {
    "qwen3_vl": (QWEN_MARKS, [(64, 64), (32, 128)]),
    "qwen3_5_vision": (QWEN_MARKS, [(64, 64), (32, 128)]),
    "qwen3_5_moe_vision": (QWEN_MARKS, [(64, 64), (32, 128)]),
    "qwen2_5_vl": (QWEN_MARKS, [(252, 168), (84, 196)]),
    "gemma3_vision": (["<image_soft_token>", "<start_of_image>", "<end_of_image>"], [(72, 72), (72, 72)]),
    "gemma4_vision": (["<|image|>", "<|image>", "<image|>"], [(120, 84), (60, 168)]),
}


def write_tokenizer(folder: Path, marks: list[str]) -> None:
    source = trials.ROOT / "crates/text/tests/data/chatml"
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    like = tokenizer["added_tokens"][0]
    marks = marks + [
        f"<unused{at}>" for at in range(FIRST_MARK + len(marks), 320)
    ]  # the converter drops rows without one
    tokenizer["added_tokens"] += [like | {"id": at, "content": mark} for at, mark in enumerate(marks, FIRST_MARK)]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text((source / "tokenizer_config.json").read_text())


def run_llama_cpp(model: Path, pictures: list[Image.Image]) -> tuple[list[int], np.ndarray]:
    """Gives the tokens that it read, with FIRST_MARK for the rows of images, and the logits after them."""
    peer = Peer(model, 1024, threads=2, flash=False)
    context = llama_cpp.llama_init_from_model(peer.model, peer.settings)
    settings = mtmd.mtmd_context_params_default()
    settings.n_threads, settings.warmup, settings.flash_attn_type = 2, False, 0
    encoder = mtmd.mtmd_init_from_file(bytes(model.with_name(f"mmproj-{model.name}")), peer.model, settings)
    assert encoder, "llama.cpp cannot load the mmproj file"
    pixels = [(ctypes.c_uint8 * len(each.tobytes())).from_buffer_copy(each.tobytes()) for each in pictures]
    bitmaps = [mtmd.mtmd_bitmap_init(*each.size, rgb) for each, rgb in zip(pictures, pixels, strict=True)]
    prompt, chunks = PROMPT.format(mtmd.mtmd_default_marker().decode()).encode(), mtmd.mtmd_input_chunks_init()
    text = ctypes.pointer(mtmd.mtmd_input_text(prompt, len(prompt), False, True))
    assert not mtmd.mtmd_tokenize(encoder, chunks, text, (ctypes.c_void_p * len(bitmaps))(*bitmaps), len(bitmaps))
    assert not mtmd.mtmd_helper_eval_chunks(encoder, context, chunks, 0, 0, 512, True, ctypes.pointer(ctypes.c_int32()))

    tokens = []
    for index in range(mtmd.mtmd_input_chunks_size(chunks)):
        chunk = mtmd.mtmd_input_chunks_get(chunks, index)
        count = mtmd.mtmd_input_chunk_get_n_tokens(chunk)
        words = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.pointer(ctypes.c_size_t()))
        tokens += words[:count] if words else [FIRST_MARK] * count
    return tokens, np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(context, -1), [peer.vocabulary]).copy()


def convert_with_llama_cpp(folder: Path, architecture: str, ours: Path, output: Path) -> None:
    """The converter knows tokenizers by their hashes, so the tiny one is copied from `ours`."""

    class Converter(theirs := conversion.get_model_class(architecture)):
        model_arch = theirs.model_arch
        no_mtp = True

        def set_vocab(self) -> None:
            for key, field in gguf.GGUFReader(ours).fields.items():
                # It takes for granted the pattern of the published Gemma 3.
                if key.startswith("tokenizer.") or key == "gemma3.attention.sliding_window_pattern":
                    self.gguf_writer.add_key_value(key, field.contents(), *field.types)

    Converter(folder, gguf.LlamaFileType.ALL_F32, output, eager=True).write()
    projector = conversion.get_model_class(architecture, mmproj=True)
    projector(folder, gguf.LlamaFileType.ALL_F32, output.with_name(f"mmproj-{output.name}"), eager=True).write()


def run_kerncast(model: Path, tokens: list[int], pictures: list[Image.Image], options: list[str]) -> np.ndarray:
    ids, output = model.with_suffix(".json"), model.with_suffix(".npy")
    ids.write_text(json.dumps(tokens))
    for index, picture in enumerate(pictures):
        picture.save(model.with_name(f"{index}.png"))
        options = [*options, "--image", model.with_name(f"{index}.png")]
    subprocess.run([KERNCAST, "logits", model, "--tokens", ids, "-o", output, *options], check=True)
    return np.load(output)[-1]


def compare(name: str, entry: dict, folder: Path) -> bool:
    marks, sizes = FAMILIES[name]
    _, model = build(entry, folder)
    architecture = type(model).__name__
    (folder / "config.json").write_text(json.dumps(entry["config"] | {"architectures": [architecture]}))
    write_tokenizer(folder, marks)
    if name == "gemma3_vision":  # llama.cpp knows only the names that it was published with
        tensors = load_file(folder / "model.safetensors").items()
        renamed = {key.replace("vision_tower.", "vision_tower.vision_model."): each.clone() for key, each in tensors}
        save_file(renamed, folder / "model.safetensors")
    if name == "gemma4_vision":  # its converter wants these defaults spelled out
        (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0] * 3, "image_std": [1] * 3}))
    pictures = [
        Image.fromarray(trials.hashed(f"image {index}", 3 * width * height).reshape(height, width, 3))
        for index, (width, height) in enumerate(sizes)
    ]
    ours, theirs = folder / "ours.gguf", folder / "theirs.gguf"
    subprocess.run([KERNCAST, "convert", folder, "--quant", "f32", "-o", ours], check=True, stderr=subprocess.DEVNULL)
    tokens, on_ours = run_llama_cpp(ours, pictures)
    convert_with_llama_cpp(folder, architecture, ours, theirs)
    on_theirs = run_kerncast(theirs, tokens, pictures, ["--image-tokens", "70"] if name == "gemma4_vision" else [])

    ids = torch.tensor([[IMAGE_TOKEN if token == FIRST_MARK else token for token in tokens]])
    kinds = {TOKEN_TYPES.get(model.config.model_type, "mm_token_type_ids"): (ids == IMAGE_TOKEN).int()}
    inputs = processed(folder, pictures) | kinds | {"input_ids": ids}
    exact = model(**inputs).logits[0]
    unit = float((model(**inputs, cache=HalfCache(config=model.config)).logits[0] - exact).abs().max())
    results = zip(LIMITS, [on_ours, on_theirs], strict=True)
    errors = {what: np.abs(logits - exact[-1].numpy()).max() / unit for what, logits in results}
    print(f"{name}: " + ", ".join(f"{what} {error:.2f}" for what, error in errors.items()), flush=True)
    return all(errors[what] < limit for what, limit in LIMITS.items())


def main() -> None:
    logging.disable(logging.WARNING)
    torch.set_grad_enabled(False)
    entries, agreed = json.loads((DATA / "encoders.json").read_text()), []
    for name in sys.argv[1:] or FAMILIES:
        with tempfile.TemporaryDirectory() as folder:
            agreed.append(compare(name, entries[name], Path(folder)))
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
