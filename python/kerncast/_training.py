"""Training, with the options of `kerncast train`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from . import _native
from ._options import File, filled

if TYPE_CHECKING:
    from typing_extensions import Unpack


class TrainingOptions(TypedDict, total=False):
    """Each means what the command's flag of that name does."""

    lora: int
    lora_alpha: float
    lora_targets: Sequence[str]
    from_scratch: bool
    raw: bool
    ignore_fields: Sequence[str]
    validation: float
    seed: int
    steps: int
    epochs: int
    accumulate: int
    pass_groups: int
    learning_rate: float
    warmup: int
    weight_decay: float
    clip: float
    save_every: int
    resume: bool
    new_data: bool
    recompute: bool
    context: int
    quant: str
    numerics: str
    adapter: File
    threads: int
    target: str


def _flags(name: str, value: object) -> list[str]:
    flag = "--" + name.replace("_", "-")
    if isinstance(value, bool) and name != "recompute":
        return [flag] if value else []
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [f"{flag}={item}" for item in value]
    return [] if value is None else [f"{flag}={value}"]


def train(model: File, data: File, output: File, **options: Unpack[TrainingOptions]) -> Path:
    """Trains into the folder `output`, which `load` then takes as a model. Progress goes to stderr.

    Ctrl-C saves after the present step before it raises, and `resume=True` goes on from there.
    """
    given = filled(options, TrainingOptions.__annotations__) | {"data": os.fspath(data), "output": os.fspath(output)}
    flags = [flag for name, value in given.items() for flag in _flags(name, value)]
    _native.train([*flags, "--", os.fspath(model)])
    return Path(output)
