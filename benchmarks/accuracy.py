"""Print the accuracy tables of docs/performance.md: mean KL divergence from FP32 transformers over 600 tokens.

    python benchmarks/accuracy.py MODELS [--model NAME] [QUANT...]

Needs torch, transformers and llama-cpp-python. The reference logits are kept in MODELS, beside the GGUF files.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import models
import numpy as np
import torch
from compare import KERNCAST, ROOT
from peer import Peer
from transformers import AutoModelForCausalLM, AutoTokenizer

LENGTH = 600
VARIANTS = ["--kv i16", "--kv f16", "--kv q8", "--numerics bf16"]


def prose(model: str) -> list[int]:
    text = (ROOT / "tests/data/prose.txt").read_text()
    return AutoTokenizer.from_pretrained(f"HuggingFaceTB/{model}").encode(text, add_special_tokens=False)[:LENGTH]


def reference(folder: Path, model: str, tokens: list[int]) -> np.ndarray:
    path = folder / f"{model}.logits.npy"
    if not path.exists():
        network = AutoModelForCausalLM.from_pretrained(f"HuggingFaceTB/{model}", dtype=torch.float32)
        with torch.no_grad():
            np.save(path, network(torch.tensor([tokens])).logits[0].numpy())
    return np.load(path)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def kerncast_logits(model: object, tokens: list[int], *options: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as scratch:
        given, output = Path(scratch, "tokens.json"), Path(scratch, "logits.npy")
        given.write_text(json.dumps(tokens))
        subprocess.run([KERNCAST, "logits", str(model), "--tokens", given, "-o", output, *options], check=True)
        return np.load(output)


def peer_logits(path: Path, tokens: list[int]) -> np.ndarray:
    return Peer(path, len(tokens), threads=2, flash=True).feed(tokens, all_logits=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("quants", nargs="*", default=["Q8_0", "Q4_K_M"])
    parser.add_argument("--model", default=models.SMALL)
    args = parser.parse_intermixed_args()
    args.models.mkdir(parents=True, exist_ok=True)
    tokens = prose(args.model)
    expected, source = log_softmax(reference(args.models, args.model, tokens)), f"HuggingFaceTB/{args.model}"

    def divergence(logits: np.ndarray) -> str:
        return f"{(np.exp(expected) * (expected - log_softmax(logits))).sum(-1).mean():.3g}"

    print(f"| Weights | {' | '.join(f'`{variant}`' for variant in VARIANTS)} |\n|---|{'--:|' * len(VARIANTS)}")
    cells = [divergence(kerncast_logits(source, tokens, *variant.split())) for variant in VARIANTS]
    print(f"| {args.model} | {' | '.join(cells)} |\n")
    print("| Weights | Its file in llama.cpp | Its file in kerncast | Our file in llama.cpp | Our file in kerncast |")
    print("|---|--:|--:|--:|--:|")
    for quant in args.quants:
        theirs = models.gguf(args.models, args.model, quant, KERNCAST)
        with tempfile.TemporaryDirectory(dir=args.models) as scratch:
            ours = Path(scratch, "ours.gguf")
            subprocess.run([KERNCAST, "convert", source, "--quant", quant, "-o", ours], check=True)
            cells = [divergence(run(path, tokens)) for path in (theirs, ours) for run in (peer_logits, kerncast_logits)]
        print(f"| {args.model} {quant} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
