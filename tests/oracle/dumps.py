"""The command line and the file that both dump scripts share."""

import argparse
import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

STEP = 512


def arguments(description: str) -> tuple[str, list[list[int]], Path]:
    """The model, the tokens of each step, and the file to write."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("model")
    parser.add_argument("--tokens", type=Path, required=True, help="a JSON array of token ids")
    parser.add_argument("--prefill", type=int, default=0, help="tokens fed as a prompt, before --batch applies")
    parser.add_argument("--batch", type=int, default=STEP, help="tokens fed at a time")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the .safetensors file to write")
    args = parser.parse_args()
    tokens = json.loads(args.tokens.read_text(encoding="utf-8-sig"))
    parts = [(tokens[: args.prefill], STEP), (tokens[args.prefill :], min(args.batch, STEP))]
    return args.model, [part[at : at + size] for part, size in parts for at in range(0, len(part), size)], args.output


def save(path: Path, steps: list[list[int]], snapshots: list[dict[str, np.ndarray]]) -> None:
    """Each snapshot has a step's checkpoints, whose first axis counts its tokens."""
    rows = sum(map(len, steps))
    joined = {name: np.concatenate([snapshot[name] for snapshot in snapshots]) for name in snapshots[0]}
    tensors = {name: np.ascontiguousarray(values.reshape(rows, -1), np.float32) for name, values in joined.items()}
    save_file(tensors, path, {"steps": json.dumps(steps)})
