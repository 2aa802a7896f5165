"""Runs and trains language, vision and speech models on the CPU, with the same bits on every one.

>>> model = kerncast.load("HuggingFaceTB/SmolLM2-135M-Instruct")
>>> print(model.chat("What is the capital of France?"))
"""

from pathlib import Path

import ziglang  # type: ignore[import-untyped]

from . import _native
from ._embedder import Embedder, load_embedder
from ._errors import BuildError, ContextFullError, Error, InputError, ModelError, NotFoundError, OutOfMemoryError
from ._model import Model, load
from ._options import GenerationOptions, LoadOptions
from ._stream import Stream
from ._training import TrainingOptions, train

__version__: str = _native.VERSION
__all__ = [
    "BuildError",
    "ContextFullError",
    "Embedder",
    "Error",
    "GenerationOptions",
    "InputError",
    "LoadOptions",
    "Model",
    "ModelError",
    "NotFoundError",
    "OutOfMemoryError",
    "Stream",
    "TrainingOptions",
    "load",
    "load_embedder",
    "train",
]

_native.set_default_compiler([str(Path(ziglang.__file__).with_name("zig")), "cc"])
