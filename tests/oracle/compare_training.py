"""Compare `kerncast train` with PyTorch element by element, and load its results in transformers and PEFT.

    python tests/oracle/compare_training.py MODEL...

Needs torch, transformers 5.27.1, peft and a release build; KERNCAST names another.
After one unclipped step, AdamW's mean is a tenth of the
gradient. A resumed run's next loss is that of the saved result.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import peft
import torch
from record_training_trials import stored_gradients
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

ROOT = Path(__file__).resolve().parents[2]
KERNCAST = os.environ.get("KERNCAST", ROOT / "target/release/kerncast")
TEXT = (ROOT / "tests/data/prose.txt").read_text()[:400].strip()


def train(model: str, run: Path, options: str) -> float:
    """Gives the last step's loss."""
    run.with_name("data.txt").write_text(TEXT)
    command = [KERNCAST, "train", model, "-d", run.with_name("data.txt"), "-o", run]
    subprocess.run([*command, *options.split()], check=True, capture_output=True, text=True)
    return json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["loss"]


def compare(name: str, folder: Path) -> None:
    tokenizer = PreTrainedTokenizerFast.from_pretrained(name)
    tokens = torch.tensor([tokenizer.encode(TEXT) + [tokenizer.eos_token_id]])

    def load(path: str | Path) -> torch.nn.Module:
        return AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32, attn_implementation="eager").eval()

    def loss(model: torch.nn.Module) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model(tokens[:, :-1], use_cache=False).logits[0], tokens[0, 1:])

    def gradients() -> str:
        train(name, folder / "one", "--steps 1 --clip 1e30")
        state, model = load_file(folder / "one/checkpoint/state.safetensors"), load(name)
        loss(model).backward()
        ours = {key.removeprefix("mean/"): 10 * each for key, each in state.items() if key.startswith("mean/")}
        theirs = stored_gradients(model)
        if ours.keys() != theirs.keys():
            theirs = {key.removeprefix("transformer."): each for key, each in theirs.items()}
        assert ours.keys() == theirs.keys()
        errors = [(ours[key] - each).abs().max() / each.abs().max().clamp(1e-30) for key, each in theirs.items()]
        return f"elements within {max(errors):.1e} of their gradient's largest"

    def result(kind: str, options: str) -> str:
        train(name, folder / kind, f"--steps 3 {options}")
        model = peft.PeftModel.from_pretrained(load(name), folder / kind) if kind == "lora" else load(folder / kind)
        return f"{kind} loss {loss(model).item():.5f} and {train(name, folder / kind, '--steps 4 --resume'):.5f}"

    print(name)
    kinds = [("full", "--lr 1e-4"), ("lora", "--lora 4 --lr 1e-3"), ("scratch", "--from-scratch")]
    for check in [gradients, *(partial(result, *each) for each in kinds)]:
        try:
            print(" ", check(), flush=True)
        except subprocess.CalledProcessError as refusal:
            print(" ", refusal.stderr.splitlines()[-1])


if __name__ == "__main__":
    for each in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            compare(each, Path(scratch))
