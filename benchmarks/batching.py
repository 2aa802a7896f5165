"""Print the batching tables of docs/performance.md: steps of 1 to 64 rows, many requests at once, and a tight budget.

    python benchmarks/batching.py MODEL.gguf [--rounds 3] [--parts steps,requests,budget]

Needs a release build, and Linux for the budget.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

KERNCAST = Path(__file__).parents[1] / "target/release/kerncast"
THREADS = 2
PROMPT, ANSWER = 16, 32
SHOWN_ROWS = [1, 2, 3, 4, 6, 8, 9, 12, 16, 24, 32, 64]
# On SmolLM2-1.7B, these requests would need 8 GB together.
BUDGET_MB, BUDGET_REQUESTS, BUDGET_TOKENS = 1000, 64, 640


@contextmanager
def serving(model: Path, *options: str) -> Iterator[tuple[str, int]]:
    """Gives the server's URL and its process id."""
    command = [KERNCAST, "serve", model, "--port", "0", "--threads", str(THREADS), *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server.stderr.readline().split()[-1], server.pid
        finally:
            server.terminate()


def complete(url: str, prompt: int, answer: int, fields: dict) -> None:
    body = {"prompt": random.choices(range(100, 1000), k=prompt), "max_tokens": answer, "ignore_eos": True} | fields
    with urllib.request.urlopen(f"{url}/v1/completions", json.dumps(body).encode()) as response:
        if json.load(response)["usage"]["completion_tokens"] != answer:
            raise SystemExit("an answer ended early")


def seconds_for(url: str, clients: int, prompt: int, answer: int, fields: dict) -> float:
    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(lambda _: complete(url, prompt, answer, fields), range(clients)))
    return time.perf_counter() - started


def decode_rate(url: str, clients: int, fields: dict) -> float:
    """Tokens a second in all, less the time of the prompts alone."""
    whole, prompts = (seconds_for(url, clients, PROMPT, answer, fields) for answer in (1 + ANSWER, 1))
    return clients * ANSWER / (whole - prompts)


def steps(model: Path, rounds: int) -> None:
    sizes = ",".join(map(str, range(1, 65)))
    command = [KERNCAST, "bench", model, "-t", str(THREADS), "-n", "0", "-r", str(rounds), "--batch", sizes, "--json"]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    seconds = {batch["rows"]: batch["seconds"] for batch in report["batches"]}
    ratios = {rows: seconds[rows] / max(seconds[1], rows / report["prefill"]) for rows in seconds}
    print("| Rows | " + " | ".join(map(str, SHOWN_ROWS)) + " |\n|---|" + "--:|" * len(SHOWN_ROWS))
    print("| Milliseconds | " + " | ".join(f"{1e3 * seconds[rows]:.0f}" for rows in SHOWN_ROWS) + " |")
    print("| Times the floor | " + " | ".join(f"{ratios[rows]:.2f}" for rows in SHOWN_ROWS) + " |")
    above = [rows for rows in ratios if ratios[rows] > 1.3]
    print(f"\nAt most {max(ratios.values()):.2f} times the floor; above 1.3 with these rows: {above}\n")


def requests(model: Path, rounds: int) -> None:
    cases = [(clients, fields) for clients in (1, 8, 16, 32) for fields in ({}, {"logprobs": 20})]
    with serving(model, "--no-lookup", "--parallel", "32") as (url, _):
        times = [[decode_rate(url, clients, fields) for clients, fields in cases] for _ in range(rounds)]
    rates = [statistics.median(each) for each in zip(*times, strict=True)]
    print("| Requests | Tokens/s in all | With 20 log probabilities |\n|--:|--:|--:|")
    for (clients, _), plain, listing in zip(cases[::2], rates[::2], rates[1::2], strict=True):
        print(f"| {clients} | {plain:.1f} | {listing:.1f} |")


def budget(model: Path, _rounds: int) -> None:
    explained = subprocess.run([KERNCAST, "explain", model, "--json"], check=True, stdout=subprocess.PIPE).stdout
    weights = json.loads(explained)["weight_bytes"]
    with serving(model, "--parallel", str(BUDGET_REQUESTS), "--memory", str(BUDGET_MB)) as (url, process):
        seconds = seconds_for(url, BUDGET_REQUESTS, BUDGET_TOKENS - ANSWER, ANSWER, {})
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) * 1024
    beyond = (peak - weights) / 1e6 - BUDGET_MB
    print(f"\n{BUDGET_REQUESTS} requests of {BUDGET_TOKENS} tokens took {seconds:.0f} s.")
    print(f"The peak was {peak / 1e6:.0f} MB: the weights, the budget and {beyond:.0f} MB.")


def main() -> None:
    parts = {"steps": steps, "requests": requests, "budget": budget}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--parts", default=",".join(parts))
    args = parser.parse_args()
    for name in args.parts.split(","):
        parts[name](args.model, args.rounds)


if __name__ == "__main__":
    main()
