"""A model that writes text, from text, images or speech."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from . import _native
from ._errors import InputError
from ._options import File, GenerationOptions, LoadOptions, generation, loading
from ._stream import Stream

# The command needs no NumPy, and should not wait for its import.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from typing_extensions import Unpack

Chat = str | Sequence[Mapping[str, object]]


def load(model: File, **options: Unpack[LoadOptions]) -> Model:
    """Loads a GGUF file, a folder or a hub name. What is not cached is downloaded and compiled."""
    return Model(_native.Model(model, loading(options)))


class Model:
    """Threads may share it. Its answers then take turns."""

    def __init__(self, native: _native.Model) -> None:
        self._native = native
        self.context = native.context
        self.vocabulary = native.vocabulary
        self.sample_rate = native.sample_rate

    def chat(self, messages: Chat, *, think: bool | None = None, **options: Unpack[GenerationOptions]) -> str:
        """Answers a question, or a list of messages. An image is a part such as {"type": "image", "path": "a.png"}.

        What a chat shares with the last one is not computed again.
        """
        return "".join(self.stream(messages, think=think, **options))

    def stream(self, messages: Chat, *, think: bool | None = None, **options: Unpack[GenerationOptions]) -> Stream:
        """Like `chat`, piece by piece."""
        chat = [{"role": "user", "content": messages}] if isinstance(messages, str) else [dict(m) for m in messages]
        return Stream(self._native.chat(json.dumps(chat, default=os.fspath), think, generation(options)))

    def complete(self, text: str, **options: Unpack[GenerationOptions]) -> str:
        """Continues a text as it is, with no chat template."""
        return "".join(self.stream_completion(text, **options))

    def stream_completion(self, text: str, **options: Unpack[GenerationOptions]) -> Stream:
        """Like `complete`, piece by piece."""
        return Stream(self._native.complete(text, generation(options)))

    def tokenize(self, text: str) -> list[int]:
        """With a BOS token, if the model has one."""
        return self._native.tokenize(text)

    def detokenize(self, tokens: Iterable[int]) -> str:
        return self._native.detokenize(list(tokens))

    def logits(self, tokens: str | Iterable[int]) -> NDArray[np.float32]:
        """A row for each token."""
        import numpy as np

        ids = self.tokenize(tokens) if isinstance(tokens, str) else list(tokens)
        return np.frombuffer(self._native.logits(ids), np.float32).reshape(len(ids), self.vocabulary)

    def transcribe(
        self,
        audio: File | NDArray[np.floating],
        *,
        language: str | None = None,
        translate: bool = False,
        prompt: str = "",
        format: Literal["text", "srt", "vtt", "json"] = "text",
        words: bool = False,
    ) -> str:
        """`audio` is a file, or one channel of floats at `sample_rate`. With `words`, JSON has the time of each."""
        import numpy as np

        if isinstance(audio, np.ndarray) and (audio.ndim != 1 or audio.dtype.kind != "f"):
            raise InputError(f"samples must be one channel of floats, not {audio.dtype} of shape {audio.shape}")
        source = audio.astype(np.float32).tobytes() if isinstance(audio, np.ndarray) else os.fspath(audio)
        how = {"language": language, "translate": translate, "prompt": prompt, "format": format, "words": words}
        written = self._native.transcribe(source, how)
        return written.removesuffix("\n") if format == "text" else written
