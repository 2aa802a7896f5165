"""Drive llama.cpp through llama-cpp-python. As a program, time it the way `kerncast bench` times itself."""

import argparse
import json
import logging
import random
import statistics
import time
from pathlib import Path

import llama_cpp
import numpy as np

logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)


class Peer:
    def __init__(self, path: Path, length: int, threads: int, flash: bool, repack: bool = True) -> None:
        llama_cpp.llama_backend_init()
        loading = llama_cpp.llama_model_default_params()
        loading.use_extra_bufts = repack
        self.model = llama_cpp.llama_model_load_from_file(bytes(path), loading)
        if not self.model:
            raise SystemExit(f"llama.cpp cannot load {path}")
        self.vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(self.model))
        self.settings = llama_cpp.llama_context_default_params()
        self.settings.n_ctx = self.settings.n_batch = max(length, 32)
        self.settings.n_threads = self.settings.n_threads_batch = threads
        self.settings.flash_attn_type = int(flash)
        self.context = None
        self.length = 0

    def feed(self, tokens: list[int], all_logits: bool = False) -> np.ndarray:
        self.context = self.context or llama_cpp.llama_init_from_model(self.model, self.settings)
        batch = llama_cpp.llama_batch_init(len(tokens), 0, 1)
        batch.n_tokens = len(tokens)
        for row, token in enumerate(tokens):
            batch.token[row] = token
            batch.pos[row] = self.length + row
            batch.n_seq_id[row] = 1
            batch.seq_id[row][0] = 0
            batch.logits[row] = all_logits or row + 1 == len(tokens)
        status = llama_cpp.llama_decode(self.context, batch)
        llama_cpp.llama_batch_free(batch)
        if status:
            raise SystemExit(f"llama_decode gave {status}")
        self.length += len(tokens)
        shape = (len(tokens) if all_logits else 1, self.vocabulary)
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits(self.context), shape)

    def truncate(self, length: int) -> None:
        if not llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self.context), 0, length, -1):
            raise SystemExit(f"llama.cpp cannot take this model back to {length} tokens")
        self.length = length


def tokens_a_second(peer: Peer, depth: int, steps: int, rows: int) -> float:
    peer.truncate(depth)
    feeds = [random.choices(range(peer.vocabulary), k=rows) for _ in range(steps)]
    started = time.perf_counter()
    for tokens in feeds:
        peer.feed(tokens)
    return steps * rows / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--flash", action="store_true")
    for flag, default in {"-p": 512, "-n": 64, "-d": 0, "-r": 3, "--threads": 2}.items():
        parser.add_argument(flag, type=int, default=default)
    args = parser.parse_args()
    random.seed(0)
    peer = Peer(args.model, args.d + max(args.p, args.n), args.threads, args.flash)
    peer.feed(random.choices(range(peer.vocabulary), k=args.d + 16))
    shapes = {"prefill": (1, args.p), "decode": (args.n, 1)}
    rates = {phase: [tokens_a_second(peer, args.d, *shape) for _ in range(args.r)] for phase, shape in shapes.items()}
    print(json.dumps({phase: statistics.median(values) for phase, values in rates.items()}))


if __name__ == "__main__":
    main()
