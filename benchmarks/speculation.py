"""Time speculative decoding against plain decoding, prompt by prompt, and check that the answers are the same.

    python benchmarks/speculation.py MODEL PROMPTS.jsonl [--draft SMALL_MODEL] [--temperature 0.8] [--draft-tokens 7]
    python benchmarks/speculation.py MODEL PROMPTS.jsonl --clients 8

Each line of the file has a "prompt". Run it on an idle machine, after `cargo build --release`.
"""

import argparse
import json
import re
import statistics
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from batching import KERNCAST, serving

STATS = re.compile(r"answer: (\d+) tokens, ([\d.]+) a second, ([\d.]+) a step")


@dataclass
class Answer:
    text: str
    tokens: int
    seconds: float
    steps: float


def answer(args: argparse.Namespace, prompt: str, options: list[str]) -> Answer:
    command = [KERNCAST, "run", args.model, "-p", prompt, "-n", str(args.tokens), "--threads", str(args.threads)]
    command += ["--temp", str(args.temperature), "--seed", "1", "--stats", *options]
    result = subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    tokens, rate, per_step = map(float, STATS.search(result.stderr).groups())
    return Answer(result.stdout, int(tokens), tokens / rate, tokens / per_step)


def row(name: str, answers: list[Answer], plain: list[Answer]) -> str:
    if [each.text for each in answers] != [each.text for each in plain]:
        raise SystemExit(f"{name}: an answer differs from that of plain decoding")
    tokens = sum(each.tokens for each in answers)
    seconds = sum(each.seconds for each in answers)
    ratios = [theirs.seconds / ours.seconds for ours, theirs in zip(answers, plain, strict=True)]
    cells = [
        name,
        f"{tokens / seconds:.1f}",
        f"{tokens / sum(each.steps for each in answers):.2f}",
        f"**{sum(each.seconds for each in plain) / seconds:.2f}**",
        f"{min(ratios):.2f}",
        f"{max(ratios):.2f}",
    ]
    return f"| {' | '.join(cells)} |"


def recheck(args: argparse.Namespace, prompt: str, options: list[str]) -> float:
    """The least of many single timings is mostly noise, so a prompt that fared badly is timed afresh."""
    pairs = [[answer(args, prompt, own).seconds for own in (["--no-lookup"], options)] for _ in range(3)]
    return statistics.median(plain / drafting for plain, drafting in pairs)


def served(args: argparse.Namespace, prompts: list[str]) -> None:
    """So many clients ask at once. The times include the prompts'."""

    def ask(url: str, prompt: str) -> str:
        body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": args.tokens}
        body |= {"temperature": args.temperature, "seed": 1, "cache_prompt": False}
        with urllib.request.urlopen(f"{url}/v1/chat/completions", json.dumps(body).encode()) as response:
            return json.load(response)["choices"][0]["message"]["content"]

    seconds = [0.0, 0.0]
    with serving(args.model, "--no-lookup") as (plain, _), serving(args.model) as (drafting, _):
        for start in range(0, len(prompts), args.clients):
            answers = []
            for index, url in enumerate([plain, drafting]):
                started = time.perf_counter()
                with ThreadPoolExecutor(args.clients) as pool:
                    answers.append(list(pool.map(ask, [url] * args.clients, prompts[start:])))
                seconds[index] += time.perf_counter() - started
            if answers[0] != answers[1]:
                raise SystemExit("an answer differs from that of plain decoding")
    print(f"With {args.clients} clients, the server is {seconds[0] / seconds[1]:.2f} times as fast as plain.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("prompts", type=Path)
    parser.add_argument("--draft", help="also drafts with this model")
    parser.add_argument("--draft-tokens", help="checks this many in each step, whatever they cost")
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--clients", type=int, help="times the server, with so many requests at once")
    args = parser.parse_args()
    prompts = [json.loads(line)["prompt"] for line in args.prompts.read_text().splitlines()]
    if args.clients:
        return served(args, prompts)
    fixed = ["--draft-tokens", args.draft_tokens] if args.draft_tokens else []
    modes = {"default": fixed, "`--no-lookup`": ["--no-lookup"]}
    if args.draft:
        modes["`--draft`"] = ["--draft", args.draft, *fixed]
    answers: dict[str, list[Answer]] = {name: [] for name in modes}
    for prompt in prompts:
        for name, options in modes.items():
            answers[name].append(answer(args, prompt, options))
    print("| Drafts | Tokens/s | Tokens a step | Times plain | Worst prompt | Best prompt |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, own in answers.items():
        print(row(name, own, answers["`--no-lookup`"]))
    timed = zip(answers["default"], answers["`--no-lookup`"], prompts, strict=True)
    worst = sorted((plain.seconds / own.seconds, prompt) for own, plain, prompt in timed)[:2]
    for ratio, prompt in worst:
        print(f"{ratio:.2f}, and {recheck(args, prompt, fixed):.2f} in three more rounds: {prompt[:60]!r}")


if __name__ == "__main__":
    main()
