"""Time each weight format beside llama.cpp, on layers of Llama's kind with random blocks.

Needs gguf, blake3 and llama-cpp-python, and a release build. llama.cpp counts at the better of its two attentions.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from peer import Peer, tokens_a_second

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "tests/oracle"))
import trials  # noqa: E402

HIDDEN, FFN, HEADS, KV_HEADS, VOCABULARY = 2048, 8192, 16, 4, 4096
# The gguf package lacks this one.
TYPE_IDS = {"q2_0": 42} | {kind.name.lower(): kind.value for kind in gguf.GGMLQuantizationType}


def write_model(path: Path, form: str, layers: int) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("no_vocab")
    counts = {"embedding_length": HIDDEN, "feed_forward_length": FFN, "block_count": layers, "context_length": 2048}
    counts |= {"attention.head_count": HEADS, "attention.head_count_kv": KV_HEADS, "vocab_size": VOCABULARY}
    for key, count in counts.items():
        writer.add_uint32(f"llama.{key}", count)
    writer.add_layer_norm_rms_eps(1e-5)
    square, keys, inward = [HIDDEN, HIDDEN], [HIDDEN // HEADS * KV_HEADS, HIDDEN], [FFN, HIDDEN]
    layer = {"attn_norm": [HIDDEN], "attn_q": square, "attn_k": keys, "attn_v": keys, "attn_output": square}
    layer |= {"ffn_norm": [HIDDEN], "ffn_gate": inward, "ffn_up": inward, "ffn_down": inward[::-1]}
    shapes = {"token_embd": [VOCABULARY, HIDDEN], "output_norm": [HIDDEN]}
    shapes |= {f"blk.{index}.{name}": shape for index in range(layers) for name, shape in layer.items()}
    pattern = trials.pattern_of(form)
    for name, shape in shapes.items():
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", np.full(shape, 0.3, np.float32))
        else:  # as signed bytes, which the writer takes with any shape
            data = trials.blocks(name, form, pattern, shape).view(np.int8)
            writer.add_tensor(f"{name}.weight", data, raw_shape=shape, raw_dtype=TYPE_IDS[form])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def measure(path: Path, args: argparse.Namespace) -> str:
    """Its row of the table."""
    peers = [Peer(path, args.p, args.threads, flash) for flash in (False, True)]
    for peer in peers:
        peer.feed([1])
    command = [
        args.kerncast,
        "bench",
        path,
        "--json",
        "-r",
        "1",
        "-p",
        str(args.p),
        "-n",
        "16",
        "-t",
        str(args.threads),
    ]
    cache = path.parent / "cache"
    rates: dict[str, list[tuple[float, float]]] = {"prefill": [], "decode": []}
    for _ in range(args.rounds):
        ours = json.loads(subprocess.check_output(command, env=os.environ | {"KERNCAST_CACHE": str(cache)}))
        for phase, shape in {"prefill": (1, args.p), "decode": (16, 1)}.items():
            theirs = max(tokens_a_second(peer, 0, *shape) for peer in peers)
            rates[phase].append((ours[phase], theirs))
    packed = max(cache.glob("weights/*/weights.bin"), key=lambda file: file.stat().st_mtime)
    cells = [path.stem.upper(), f"{packed.stat().st_size / path.stat().st_size:.2f}"]
    packed.unlink()
    for pairs in rates.values():
        cells.append(f"{statistics.median(ours for ours, _ in pairs):.0f}")
        cells.append(f"{statistics.median(ours / theirs for ours, theirs in pairs):.2f}")
    return "| " + " | ".join(cells) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=list(trials.ONLY_READ))
    parser.add_argument("--kerncast", default=str(ROOT / "target/release/kerncast"))
    for flag, default in {"-p": 256, "--layers": 8, "--rounds": 3, "--threads": 2}.items():
        parser.add_argument(flag, type=int, default=default)
    args = parser.parse_args()
    print("| Format | Memory over file | Prefill | Times llama.cpp | Decode | Times llama.cpp |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for form in args.formats:
            path = Path(folder, f"{form}.gguf")
            write_model(path, form, args.layers)
            print(measure(path, args), flush=True)
            path.unlink()


if __name__ == "__main__":
    main()
