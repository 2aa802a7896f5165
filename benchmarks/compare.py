"""Compare kerncast with other engines on the same files, alternating, and print the tables of docs/performance.md.

    python benchmarks/compare.py MODELS [--rounds 3] [--ik PATH] [--openvino] [--only TEXT]

Run it with a Python that has llama-cpp-python compiled for this CPU, on an idle machine, after `cargo build --release`.
MODELS is a folder for the GGUF files; those that it lacks are made with llama.cpp's quantizer. The rows of
families.json need the files that families.py makes.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import models

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
KERNCAST = Path(os.environ.get("KERNCAST", ROOT / "target/release/kerncast"))
PHASES = ("prefill", "decode")
FAMILIES = json.loads((HERE / "families.json").read_text())
OTHER_FORMATS = "Q2_K Q3_K_M Q4_0 Q4_1 IQ4_NL IQ4_XS Q5_0 Q5_1 Q5_K_M Q6_K F16 BF16".split()


@dataclass(frozen=True)
class Row:
    model: str
    quant: str
    depth: int = 0

    def title(self) -> str:
        depth = f", after {self.depth:,} tokens" if self.depth else ""
        return f"{self.model} {self.quant}{depth}"


ROWS = [
    Row(models.LARGE, "Q4_K_M"),
    Row(models.LARGE, "Q8_0"),
    Row(models.SMALL, "Q8_0"),
    Row(models.SHAPE, "Q4_K_M"),
    Row(models.SHAPE, "Q4_K_M", depth=4096),
    *(Row(models.SHAPE, quant) for quant in OTHER_FORMATS),
    *(Row(family, "Q4_K_M") for family in FAMILIES),
]

Rates = dict[str, float]


def measure(*command: object) -> dict | list:
    return json.loads(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout)


def kerncast(path: Path, row: Row, args: argparse.Namespace) -> list[Rates]:
    return [measure(KERNCAST, "bench", path, "--json", "-d", row.depth, "-r", 1, "--threads", args.threads)]


def llama_cpp(path: Path, row: Row, args: argparse.Namespace) -> list[Rates]:
    command = [sys.executable, HERE / "peer.py", path, "-d", row.depth, "-r", 1, "--threads", args.threads]
    return [measure(*command, *flash) for flash in ([], ["--flash"])]


def ik_llama_cpp(path: Path, row: Row, args: argparse.Namespace) -> list[Rates]:
    """Its llama-bench cannot time a prefill after other tokens, so that is the difference of two."""

    def rates(repacks: int) -> Rates:
        command = [args.ik, "-m", path, "-t", args.threads, "-r", 1, "-fa", 1, "-rtr", repacks, "-o", "json"]
        if not row.depth:
            prefill, decode = measure(*command, "-p", 512, "-n", 64)
            return {"prefill": prefill["avg_ts"], "decode": decode["avg_ts"]}
        lengths = f"{row.depth},{row.depth + 512}"
        short, long, decode = measure(*command, "-p", lengths, "-n", 0, "-gp", f"{row.depth},64")
        return {"prefill": 512e9 / (long["avg_ns"] - short["avg_ns"]), "decode": decode["avg_ts"]}

    return [rates(0), rates(1)] if args.ik else []


def openvino(path: Path, row: Row, args: argparse.Namespace) -> list[Rates]:
    """It needs a tokenizer, which only the real models have."""
    can_run = args.openvino and row.model in (models.LARGE, models.SMALL)
    return [measure(sys.executable, HERE / "openvino_peer.py", path, "--threads", args.threads)] if can_run else []


# Each gives its rates with each of its settings.
ENGINES = {"kerncast": kerncast, "llama.cpp": llama_cpp, "ik_llama.cpp": ik_llama_cpp, "OpenVINO GenAI": openvino}


def best_setting(rounds: tuple[list[Rates], ...]) -> list[float]:
    """For each phase, the highest median of an engine's settings; nothing if it did not run."""
    settings = list(zip(*rounds, strict=True))
    medians = [[statistics.median(run[phase] for run in runs) for runs in settings] for phase in PHASES]
    return [max(own) for own in medians if own]


def compare(row: Row, args: argparse.Namespace) -> str:
    path = models.gguf(args.models, row.model, row.quant, KERNCAST)
    rounds = [[engine(path, row, args) for engine in ENGINES.values()] for _ in range(args.rounds)]
    ours, *others = map(best_setting, zip(*rounds, strict=True))
    ratios = [rate / max(other[phase] for other in others if other) for phase, rate in enumerate(ours)]
    share = statistics.median(run["details"]["decode"]["share_of_read_limit"] for [run], *_ in rounds)
    cells = [" / ".join(f"{rate:.1f}" for rate in rates) for rates in (ours, *others)]
    return f"| {row.title()} | {' | '.join(cells)} | **{ratios[0]:.2f} / {ratios[1]:.2f}** | {share:.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--ik", type=Path, help="the llama-bench of ik_llama.cpp")
    parser.add_argument("--openvino", action="store_true", help="needs the package openvino-genai")
    parser.add_argument("--only", default="", help="runs the rows whose title matches this pattern")
    args = parser.parse_args()
    print(f"| Model | {' | '.join(ENGINES)} | Times the best other | Of read limit |")
    print("|---|" + "--:|" * (len(ENGINES) + 2))
    for row in (row for row in ROWS if re.search(args.only, row.title())):
        if row.model in FAMILIES and not (args.models / f"{row.model}-{row.quant}.gguf").exists():
            print(f"{row.title()}: not run, as families.py has not made its file", file=sys.stderr)
        else:
            print(compare(row, args), flush=True)


if __name__ == "__main__":
    main()
