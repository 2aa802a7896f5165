"""An answer as it is written."""

from collections.abc import Iterator

from . import _native


class Stream(Iterator[str]):
    """The pieces of an answer. The model stops when this is closed, dropped or interrupted.

    After the last piece, `finish_reason` is "stop", "length" or "cancelled", and `tokens` counts the answer's.
    """

    def __init__(self, native: _native.Stream) -> None:
        self._native: _native.Stream | None = native
        self.finish_reason: str | None = None
        self.tokens = 0

    def __next__(self) -> str:
        if self._native is None:
            raise StopIteration
        try:
            while (piece := self._native.next_piece()) is not None:
                if piece:
                    return piece
            self.finish_reason, self.tokens = self._native.finish()
            raise StopIteration
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._native is not None:
            self._native.cancel()
        self._native = None
        self.finish_reason = self.finish_reason or "cancelled"
