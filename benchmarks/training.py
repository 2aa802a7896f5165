"""Print the training table of docs/performance.md: SmolLM2-135M in FP32, 512 tokens a step, beside PyTorch.

    python benchmarks/training.py [--rounds 3]

Each side runs in a process of its own, in turn. A figure is the median step after the first two, and the peak resident
memory. PyTorch has fused AdamW and SDPA, and clips as kerncast does.
Needs torch, transformers, peft and a release build.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MODEL, TOKENS, STEPS, THREADS, RANK = "HuggingFaceTB/SmolLM2-135M-Instruct", 512, 8, 2, 16
TEXT = (ROOT / "tests/data/prose.txt").read_text() * 30


def train_in_pytorch(lora: bool) -> None:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_num_threads(THREADS)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).train()
    if lora:
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear"))
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=2e-5, fused=True)
    for tokens in torch.tensor([AutoTokenizer.from_pretrained(MODEL).encode(TEXT)]).split(TOKENS, 1)[:STEPS]:
        started = time.perf_counter()
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(json.dumps({"tokens": tokens.numel(), "seconds": time.perf_counter() - started}))


def measure(command: list, metrics: Path | None) -> tuple[float, float]:
    """Tokens a second, and gigabytes."""
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    printed, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    assert status == 0, command
    steps = [json.loads(line) for line in (metrics.read_text() if metrics else printed).splitlines()][2:]
    seconds = statistics.median(step["seconds"] for step in steps if step["tokens"] == TOKENS)
    return TOKENS / seconds, usage.ru_maxrss * 1024 / 1e9


def ours(lora: bool) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "text.txt").write_text(TEXT)
        options = f"--steps {STEPS} --context {TOKENS} --threads {THREADS} --validation 0".split()
        options += ["--lora", str(RANK), "--quant", "f32"] if lora else []
        command = [ROOT / "target/release/kerncast", "train", MODEL, "-d", f"{folder}/text.txt", "-o", f"{folder}/run"]
        return measure(command + options, Path(folder, "run/metrics.jsonl"))


def row(name: str, lora: bool, rounds: int) -> str:
    runs = [(*ours(lora), *measure([sys.executable, __file__, "--peer", str(int(lora))], None)) for _ in range(rounds)]
    speed, memory, their_speed, their_memory = map(statistics.median, zip(*runs, strict=True))
    speeds = f"{speed:.0f} | {their_speed:.0f} | **{speed / their_speed:.2f}**"
    return f"| {name} | {speeds} | {memory:.2f} GB | {their_memory:.2f} GB | **{memory / their_memory:.0%}** |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer is not None:
        return train_in_pytorch(bool(arguments.peer))
    print("| Trained | Tokens/s | PyTorch | Times its speed | Memory | PyTorch | Share of its memory |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, lora in [("every weight", False), (f"LoRA of rank {RANK}", True)]:
        print(row(name, lora, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
