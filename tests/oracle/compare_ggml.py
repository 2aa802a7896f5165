"""Check `--numerics ggml` on a real GGUF: a prompt, then 128 tokens that the pinned llama.cpp decodes greedily."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from pinned_ggml import STEP, Pinned

ROOT = Path(__file__).resolve().parents[2]
DECODED = 128


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file with the vocabulary of SmolLM2")
    parser.add_argument("--prompt", type=int, default=200, help=f"tokens of tests/data/prose.txt, at most {STEP}")
    args = parser.parse_args()
    tokens = json.loads((ROOT / "tests/data/prose.tokens.json").read_text())[: args.prompt]
    peer = Pinned(args.model, len(tokens) + DECODED)
    rows = [peer.step(0, tokens)]
    for _ in range(DECODED):
        tokens.append(int(rows[-1][-1].argmax()))
        rows.append(peer.step(len(tokens) - 1, tokens[-1:]))

    with tempfile.TemporaryDirectory() as folder:
        ids, logits = Path(folder, "tokens.json"), Path(folder, "logits.npy")
        ids.write_text(json.dumps(tokens))
        options = ["--numerics", "ggml", "--prefill", str(args.prompt), "--batch", "1", "--tokens", ids, "-o", logits]
        subprocess.run([ROOT / "target/release/kerncast", "logits", args.model, *options], check=True)
        differing = (np.load(logits).view(np.uint32) != np.concatenate(rows).view(np.uint32)).any(axis=1).sum()
    print(f"{differing} of {len(tokens)} rows of logits differ")
    raise SystemExit(int(differing > 0))


if __name__ == "__main__":
    main()
