"""Large copies between NumPy's memory and a card, by several threads that each have a pinned piece and a stream.

On an H100, eight threads with pieces of 4 MB moved 39 GB/s to the card and 26 back, where CuPy's `set` and `get` moved
8.9 and 3.4.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...runtime.gpu_arrays import GpuArray
from ...runtime.job import Job
from ...runtime.memory import MB, spans
from ...runtime.threads import run_all

GPU_PINNED_BYTES = 4 * MB  # of one piece; a smaller array is copied directly

_MAX_THREADS = 8
_WORK_PER_BYTE = 30  # A thread moves 3 to 5 GB a second.


class _Lane(NamedTuple):
    pinned: np.ndarray
    stream: Any


class Copier:
    """Its streams wait for no other, so the card must have finished with an array before it is handed over."""

    def __init__(self, cupy: Any, card: int) -> None:
        self._cupy = cupy
        self._card = card
        self._idle: list[_Lane] = []  # Pinning is slow, so lanes are kept. Whoever pops one has it alone.

    @staticmethod
    def suits(on_card: GpuArray, least_share: float = 1) -> bool:
        """Whether it is worth cutting into pieces, and a piece has room for a row."""
        size = on_card.nbytes
        is_large = size > least_share * GPU_PINNED_BYTES
        return is_large and size // len(on_card) <= GPU_PINNED_BYTES and on_card.flags.c_contiguous

    def upload(self, target: GpuArray, source: np.ndarray) -> None:
        def move(span: slice, pinned: np.ndarray, stream: Any) -> None:
            pinned[...] = source[span]
            target[span].set(pinned, stream)
            stream.synchronize()

        self._in_pieces(target, move)

    def download(self, target: np.ndarray, source: GpuArray) -> None:
        def move(span: slice, pinned: np.ndarray, stream: Any) -> None:
            source[span].get(stream, out=pinned)
            target[span] = pinned

        self._in_pieces(source, move)

    def _in_pieces(self, on_card: GpuArray, move: Callable[[slice, np.ndarray, Any], None]) -> None:
        def move_piece(span: slice) -> None:
            self._cupy.cuda.runtime.setDevice(self._card)  # A new thread starts on card 0.
            lane = self._take_lane()
            shape = (span.stop - span.start, *on_card.shape[1:])
            move(span, np.ndarray(shape, on_card.dtype, lane.pinned), lane.stream)
            self._idle.append(lane)

        pieces = spans(len(on_card), GPU_PINNED_BYTES // (on_card.nbytes // len(on_card)))
        run_all(move_piece, pieces, Job(), on_card.nbytes * _WORK_PER_BYTE, max_threads=_MAX_THREADS)

    def _take_lane(self) -> _Lane:
        try:
            return self._idle.pop()
        except IndexError:
            cuda = self._cupy.cuda
            pinned = np.frombuffer(cuda.alloc_pinned_memory(GPU_PINNED_BYTES), np.uint8, GPU_PINNED_BYTES)
            return _Lane(pinned, cuda.Stream(non_blocking=True))
