"""A model that embeds texts or reranks them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from . import _native
from ._options import File, LoadOptions, loading

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from typing_extensions import Unpack


def load_embedder(model: File, **options: Unpack[LoadOptions]) -> Embedder:
    """Like `load`, for an embedding model or a reranker."""
    return Embedder(_native.Embedder(model, loading(options)))


class Embedder:
    """A text's result depends on that text alone. One that is too long is an error, unless `truncate` is set."""

    def __init__(self, native: _native.Embedder) -> None:
        self._native = native

    def embed(
        self,
        texts: str | Iterable[str],
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        dimensions: int | None = None,
        normalize: bool | None = None,
        truncate: bool = False,
    ) -> NDArray[np.float32]:
        """A row for each text; for one string, its vector."""
        how = {"prompt_name": prompt_name, "prompt": prompt, "dimensions": dimensions, "normalize": normalize}
        rows = self._run(None, texts, how | {"truncate": truncate})
        return rows.reshape(-1) if isinstance(texts, str) else rows

    def rerank(
        self, query: str, documents: Iterable[str], *, prompt: str | None = None, truncate: bool = False
    ) -> NDArray[np.float32]:
        """A score for each document, in their order. A higher one is a better answer to the query."""
        how = {"prompt_name": None, "prompt": prompt, "dimensions": None, "normalize": None, "truncate": truncate}
        return self._run(query, documents, how).reshape(-1)

    def _run(self, query: str | None, texts: str | Iterable[str], how: Mapping[str, object]) -> NDArray[np.float32]:
        import numpy as np

        floats, width = self._native.run(query, [texts] if isinstance(texts, str) else list(texts), how)
        return np.frombuffer(floats, np.float32).reshape(-1, width)
