"""Time OpenVINO GenAI on a GGUF file the way `kerncast bench` times itself."""

import argparse
import json
from pathlib import Path

import numpy as np
import openvino
import openvino_genai


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    for flag, default in {"-p": 512, "-n": 64, "--threads": 2}.items():
        parser.add_argument(flag, type=int, default=default)
    args = parser.parse_args()
    pipeline = openvino_genai.LLMPipeline(args.model, "CPU", INFERENCE_NUM_THREADS=args.threads)
    generator = np.random.default_rng(0)

    def timed(prompt: int, answer: int) -> openvino_genai.PerfMetrics:
        tokens = openvino.Tensor(generator.integers(100, 1000, (1, prompt)))
        return pipeline.generate(tokens, max_new_tokens=answer, ignore_eos=True).perf_metrics

    timed(16, 2)
    prefill = 1000 * args.p / timed(args.p, 1).get_ttft().mean
    decode = 1000 / timed(1, 1 + args.n).get_tpot().mean
    print(json.dumps({"prefill": prefill, "decode": decode}))


if __name__ == "__main__":
    main()
