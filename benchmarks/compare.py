"""Compare kerncast with llama.cpp on the same files, alternating, and print the table of docs/performance.md.

    python benchmarks/compare.py MODELS [--rounds 3] [--avx2-python PATH] [--only TEXT]

Run it with a Python that has llama-cpp-python compiled for this CPU, on an idle machine. MODELS is a folder for the
GGUF files; those that it lacks are made with llama.cpp's quantizer. The AVX2 row needs a second Python, whose
llama-cpp-python was built for AVX2 alone. The rows of families.json need the files that families.py makes.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import models

ROOT = Path(__file__).resolve().parent.parent
KERNCAST = ROOT / "target/release/kerncast"
PHASES = ("prefill", "decode")
FAMILIES = json.loads(Path(__file__).with_name("families.json").read_text())
OTHER_FORMATS = "Q2_K Q3_K_M Q4_0 Q4_1 IQ4_NL IQ4_XS Q5_0 Q5_1 Q5_K_M Q6_K F16 BF16".split()


@dataclass(frozen=True)
class Row:
    model: str
    quant: str
    depth: int = 0
    target: str = "native"

    def title(self) -> str:
        depth = f", after {self.depth:,} tokens" if self.depth else ""
        return f"{self.model} {self.quant}{depth}{', both for AVX2' if self.target == 'avx2' else ''}"


ROWS = [
    Row(models.LARGE, "Q4_K_M"),
    Row(models.LARGE, "Q8_0"),
    Row(models.SHAPE, "Q4_K_M"),
    Row(models.SHAPE, "Q4_K_M", depth=4096),
    Row(models.SMALL, "Q8_0"),
    Row(models.LARGE, "Q4_K_M", target="avx2"),
    *(Row(models.SHAPE, quant) for quant in OTHER_FORMATS),
    *(Row(family, "Q4_K_M") for family in FAMILIES),
]


def measure(command: list[object]) -> dict:
    return json.loads(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout)


def compare(row: Row, args: argparse.Namespace) -> str:
    """Each round runs llama.cpp with flash attention, kerncast, then llama.cpp without; the better setting counts."""
    path = models.gguf(args.models, row.model, row.quant, KERNCAST)
    shared = [path, "-d", row.depth, "-r", args.repeat, "--threads", args.threads]
    peer = [args.avx2_python if row.target == "avx2" else sys.executable, Path(__file__).with_name("peer.py"), *shared]
    ours = [KERNCAST, "bench", "--json", "--target", row.target, *shared]
    rounds = [[measure(command) for command in ([*peer, "--flash"], ours, peer)] for _ in range(args.rounds)]
    cells = [row.title()]
    for phase in PHASES:
        flash, own, plain = (statistics.median(run[phase] for run in runs) for runs in zip(*rounds, strict=True))
        cells += [f"{own:.1f}", f"{max(flash, plain):.1f}", f"**{own / max(flash, plain):.2f}**"]
    share = statistics.median(run["details"]["decode"]["share_of_read_limit"] for _, run, _ in rounds)
    return f"| {' | '.join(cells)} | {share:.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--repeat", type=int, default=1, help="repetitions in each run")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--avx2-python", type=Path)
    parser.add_argument("--only", default="", help="runs the rows whose title matches this pattern")
    args = parser.parse_args()
    subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=ROOT, check=True)
    print("| Model | Prefill | llama.cpp | Ratio | Decode | llama.cpp | Ratio | Of read limit |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for row in (row for row in ROWS if re.search(args.only, row.title())):
        if row.target == "avx2" and not args.avx2_python:
            print(f"{row.title()}: not run, as there is no --avx2-python", file=sys.stderr)
        elif row.model in FAMILIES and not (args.models / f"{row.model}-{row.quant}.gguf").exists():
            print(f"{row.title()}: not run, as families.py has not made its file", file=sys.stderr)
        else:
            print(compare(row, args), flush=True)


if __name__ == "__main__":
    main()
