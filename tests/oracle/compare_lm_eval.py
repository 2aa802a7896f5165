"""Score a multiple-choice task with lm-eval, through `kerncast serve` and through transformers in FP32.

    python tests/oracle/compare_lm_eval.py MODEL_FOLDER [KV_TYPE...]

Fails if a log likelihood with `--kv f32` is more than 1e-3 from transformers'. The row for transformers in FP64 shows
what FP32 itself loses. Needs torch, transformers, accelerate, lm-eval[api] and a release build; KERNCAST names another.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import lm_eval
import numpy as np
from lm_eval.tasks import TaskManager

ROOT = Path(__file__).resolve().parents[2]
KERNCAST = os.environ.get("KERNCAST", ROOT / "target/release/kerncast")
LIMIT = 1e-3
BATCH_SIZE = 8
TASK = {
    "task": "questions",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": str(Path(__file__).with_name("questions.jsonl"))}},
    "test_split": "test",
    "output_type": "multiple_choice",
    "doc_to_text": "Question: {{question}}\nAnswer:",
    "doc_to_choice": "choices",
    "doc_to_target": "answer",
    "metric_list": [{"metric": "acc"}],
}


def log_likelihoods(backend: str, **arguments: object) -> np.ndarray:
    """A row for each question, and a column for each choice."""
    results = lm_eval.simple_evaluate(
        backend,
        arguments,
        tasks=[dict(TASK)],
        task_manager=TaskManager(include_defaults=False),
        batch_size=BATCH_SIZE,
        device="cpu",
    )
    samples = sorted(results["samples"]["questions"], key=lambda sample: sample["doc_id"])
    return np.array([[score for score, _ in sample["filtered_resps"]] for sample in samples])


@contextmanager
def serving(model: str, kv: str) -> Iterator[str]:
    """Gives the server's address."""
    with subprocess.Popen(
        [KERNCAST, "serve", model, "--kv", kv, "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            yield next(line for line in server.stderr if line.startswith("Listening on")).split()[-1]
        finally:
            server.terminate()


def main() -> None:
    model, *other_types = sys.argv[1:]
    scores = {"transformers in FP64": log_likelihoods("hf", pretrained=model, dtype="float64")}
    for kv in ["f32", *other_types]:
        with serving(model, kv) as address:
            url = f"{address}/v1/completions"
            scores[f"--kv {kv}"] = log_likelihoods("local-completions", model=model, base_url=url)

    theirs = log_likelihoods("hf", pretrained=model, dtype="float32")
    errors = {name: np.abs(ours - theirs) for name, ours in scores.items()}
    for name, error in errors.items():
        same_choice = (scores[name].argmax(1) == theirs.argmax(1)).sum()
        print(
            f"{name}: mean {error.mean():.1e}, largest {error.max():.1e}, {(error <= LIMIT).sum()} of {error.size} "
            f"within {LIMIT}, the same choice for {same_choice} of {len(theirs)}"
        )
    sys.exit(int(errors["--kv f32"].max() > LIMIT))


if __name__ == "__main__":
    main()
