"""The keyword arguments that several functions share."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import TypedDict

File = str | PathLike[str]


class LoadOptions(TypedDict, total=False):
    """Each means what the command's flag of that name does. `speculate=False` is --no-lookup."""

    threads: int
    target: str
    quant: str
    kv: str
    numerics: str
    context: int
    adapter: File
    mmproj: File
    image_tokens: int
    speculate: bool


class GenerationOptions(TypedDict, total=False):
    """Sampling is by default the model's own, with a random seed."""

    max_tokens: int
    seed: int
    stop: str | Sequence[str]
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float


def filled(given: Mapping[str, object], names: Iterable[str], **defaults: object) -> dict[str, object]:
    """Has each of the names, and None for one with neither a value nor a default."""
    options: dict[str, object] = dict.fromkeys(names)
    if unknown := given.keys() - options.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}; there are: {', '.join(options)}")
    return options | defaults | {name: value for name, value in given.items() if value is not None}


def loading(given: LoadOptions) -> dict[str, object]:
    return filled(given, LoadOptions.__annotations__, target="native", numerics="portable", speculate=True)


def generation(given: GenerationOptions) -> dict[str, object]:
    defaults = {"seed": secrets.randbits(64), "stop": [], "presence_penalty": 0.0, "frequency_penalty": 0.0}
    options = filled(given, GenerationOptions.__annotations__, **defaults)
    if isinstance(options["stop"], str):
        options["stop"] = [options["stop"]]
    return options
