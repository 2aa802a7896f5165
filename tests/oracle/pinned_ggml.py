"""The llama.cpp configuration that the `ggml` numerics profile reproduces. docs/numerics.md says how to build it."""

import logging
import platform
from collections.abc import Callable
from pathlib import Path

import llama_cpp
import numpy as np

VERSION = "0.3.38"
NAME = f"llama.cpp of llama-cpp-python {VERSION}, built for AVX2"
THREADS = 2
STEP = 512

logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)


class Pinned:
    """Two threads, flash attention on, repacking off, an FP16 cache."""

    def __init__(self, path: Path, length: int, on_tensor: Callable[..., bool] | None = None) -> None:
        llama_cpp.llama_backend_init()
        features = llama_cpp.llama_print_system_info().decode()
        if llama_cpp.__version__ != VERSION or "AVX2 = 1" not in features or "AVX512" in features:
            raise SystemExit(f"this needs {NAME}, not {llama_cpp.__version__} with {features} on {platform.machine()}")
        loading = llama_cpp.llama_model_default_params()
        loading.use_extra_bufts = False
        model = llama_cpp.llama_model_load_from_file(bytes(path), loading)
        if not model:
            raise SystemExit(f"llama.cpp cannot load {path}")
        self.vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
        self.settings = llama_cpp.llama_context_default_params()
        self.settings.n_ctx = max(length, STEP)
        self.settings.n_batch = self.settings.n_ubatch = STEP
        self.settings.n_threads = self.settings.n_threads_batch = THREADS
        self.settings.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED
        if on_tensor:
            self.settings.cb_eval = llama_cpp.ggml_backend_sched_eval_callback(on_tensor)
        self.context = llama_cpp.llama_init_from_model(model, self.settings)

    def step(self, start: int, tokens: list[int], last_only: bool = False) -> np.ndarray:
        """Cut the sequence back to `start`, feed `tokens`, and return their logits."""
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self.context), 0, start, -1)
        batch = llama_cpp.llama_batch_init(len(tokens), 0, 1)
        batch.n_tokens = len(tokens)
        for row, token in enumerate(tokens):
            batch.token[row], batch.pos[row], batch.n_seq_id[row], batch.seq_id[row][0] = token, start + row, 1, 0
            batch.logits[row] = not last_only or row + 1 == len(tokens)
        if status := llama_cpp.llama_decode(self.context, batch):
            raise SystemExit(f"llama_decode gave {status}")
        llama_cpp.llama_batch_free(batch)
        shape = (1 if last_only else len(tokens), self.vocabulary)
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits(self.context), shape).copy()
