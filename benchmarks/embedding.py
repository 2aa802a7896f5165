"""Texts embedded a second, beside sentence-transformers and ONNX Runtime.

Needs sentence-transformers and onnxruntime. The texts are runs of words from the project's corpus, of mixed lengths.
The peers get them sorted by length, so that they pad little, and their models are loaded beforehand. kerncast's time is
that of the whole command, from its start to the written file. All tokenize.
"""

import argparse
import json
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[1]
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
IN_ONNX = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
Engine = Callable[[list[str]], np.ndarray]


def mixed_texts(count: int) -> list[str]:
    """From a query of a few words to a passage of some hundred, with a median of 30."""
    corpus = ROOT / "crates/engine/corpus"
    words = " ".join((corpus / f"{name}.txt").read_text() for name in ("advice", "explanations", "writing")).split()
    draw = random.Random(0)
    lengths = [min(2 + int(draw.lognormvariate(3.35, 0.9)), 300) for _ in range(count)]
    starts = [draw.randrange(len(words) - length) for length in lengths]
    return [" ".join(words[start : start + length]) for start, length in zip(starts, lengths, strict=True)]


def onnx_runtime(file: str, threads: int, batch: int) -> Engine:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(hf_hub_download(IN_ONNX, f"onnx/{file}"), options)
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)

    def embed(texts: list[str]) -> np.ndarray:
        tokens = [each.ids for each in tokenizer.encode_batch(texts)]
        order = np.argsort([len(ids) for ids in tokens])
        vectors = np.zeros((len(texts), 384), np.float32)
        for first in range(0, len(texts), batch):
            chosen = order[first : first + batch]
            ids = np.zeros((len(chosen), len(tokens[chosen[-1]])), np.int64)
            for row, index in enumerate(chosen):
                ids[row, : len(tokens[index])] = tokens[index]
            mask = (ids > 0).astype(np.int64)
            rows = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
            vectors[chosen] = np.einsum("btd,bt->bd", rows, mask.astype(np.float32))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return embed


def kerncast(binary: str, threads: int, *options: str) -> Engine:
    def embed(texts: list[str]) -> np.ndarray:
        with tempfile.TemporaryDirectory() as folder:
            source, result = Path(folder, "texts.json"), Path(folder, "vectors.npy")
            source.write_text(json.dumps(texts))
            command = [binary, "embed", MODEL, "--truncate", "-t", str(threads), "-f", source, "-o", result, *options]
            subprocess.run(command, check=True)
            return np.load(result)

    return embed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kerncast", default=str(ROOT / "target/release/kerncast"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--texts", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch", type=int, default=8, help="the peers' batch size")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    reference = SentenceTransformer(MODEL, device="cpu")
    engines = {
        "sentence-transformers": lambda texts: reference.encode(texts, batch_size=args.batch),
        "ONNX Runtime": onnx_runtime("model.onnx", args.threads, args.batch),
        "kerncast": kerncast(args.kerncast, args.threads),
        "ONNX Runtime, int8": onnx_runtime("model_quantized.onnx", args.threads, args.batch),
        "kerncast, q8_0": kerncast(args.kerncast, args.threads, "--quant", "q8_0"),
    }
    texts = mixed_texts(args.texts)
    seconds: dict[str, list[float]] = {name: [] for name in engines}
    vectors = {name: embed(texts[:16]) for name, embed in engines.items()}
    for _ in range(args.rounds):
        for name, embed in engines.items():
            start = time.perf_counter()
            vectors[name] = embed(texts)
            seconds[name].append(time.perf_counter() - start)
    print("| Engine | Texts a second | Least cosine |\n|---|---|---|")
    for name in engines:
        cosines = (vectors[name].astype(np.float64) * vectors["sentence-transformers"]).sum(1)
        print(f"| {name} | {len(texts) / statistics.median(seconds[name]):.0f} | {cosines.min():.6f} |")


if __name__ == "__main__":
    main()
