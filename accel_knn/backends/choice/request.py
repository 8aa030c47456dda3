"""What the choice of a back end is based on: a description of the job, and what each back end says about it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from ...inputs.sparse_rows import starts_of
from ...metrics import Metric
from ...runtime.gpu_arrays import card_of
from ...runtime.job import Job
from ..protocol import Backend, BackendUnavailableError

QUERIES_EXPECTED_OF_AN_INDEX = 32
DENSE_COLUMNS_PER_SPARSE_VALUE = 64  # in the estimates by which a back end is chosen
GPU_SECONDS_PER_CALL = 3e-4
# Through pinned memory an H100 reaches 39 and 26 GB a second, on a link twice as quick as most cards have.
GPU_UPLOAD_BYTES_PER_SECOND = 16e9
GPU_DOWNLOAD_BYTES_PER_SECOND = 10e9

# "keep" builds an index: it prepares rows for searches that have not come yet.
Operation = Literal["nearest", "within", "keep", "matrix", "top_k"]


class BackendDefectError(BackendUnavailableError):
    """A back end is installed but does not work. "auto" warns once, and takes another."""


@dataclass(slots=True)
class Request:
    """A job to be given to a back end. Only the shapes, types and places of its arrays are looked at."""

    operation: Operation
    metric: Metric | None  # None for "top_k"
    rows: Any  # the data, the matrix's `Y`, or the entries of "top_k"
    queries: Any = None  # or the matrix's `X`; None for "keep" and "top_k"
    k: int = 1
    out: np.ndarray | None = None  # the matrix to be filled
    prepared_on: frozenset[str] = frozenset()  # the back ends that hold these rows ready
    job: Job = field(default_factory=Job)
    card: int | None = field(init=False)  # the number of the GPU that holds any of the arrays

    def __post_init__(self) -> None:
        self.card = card_of(self.rows, self.queries, self.out)

    @property
    def query_count(self) -> int:
        if self.operation == "keep":
            return QUERIES_EXPECTED_OF_AN_INDEX
        return 1 if self.queries is None else len(self.queries)

    @property
    def pairs(self) -> int:
        """How many distances a full scan computes, or how many entries "top_k" reads."""
        return self.rows.size if self.operation == "top_k" else self.query_count * len(self.rows)

    @property
    def columns(self) -> int:
        """Of a pair. Wide sparse rows count for as many dense columns as would take the same time."""
        if self.operation == "top_k":
            return 1
        if (starts := starts_of(self.rows)) is None:
            return self.rows.shape[1]
        values = 1 + int(starts[-1]) // max(1, len(self.rows))
        return min(self.rows.shape[1], values * DENSE_COLUMNS_PER_SPARSE_VALUE)

    @property
    def result_bytes(self) -> int:
        if self.out is not None:
            return self.out.nbytes
        return 16 * self.k * (len(self.rows) if self.operation == "top_k" else self.query_count)


class Provider(Protocol):
    """Speaks for a back end before it is loaded, since loading Numba or CuPy takes longer than many jobs do.

    Times are rough estimates. They decide where a job runs, and never what its answer is.
    """

    name: str
    reads_gpu_arrays: bool

    def refusal(self, request: Request) -> str | None:
        """Why the back end cannot do this, as the end of a sentence that starts with its name. None if it can."""

    def seconds(self, request: Request) -> float:
        """How long the job would take once the back end is loaded."""

    def seconds_to_load(self, card: int | None) -> float:
        """How long `load` would take now: 0 once it has been done."""

    def load(self, card: int | None = None) -> Backend:
        """The back end, on that GPU if it uses one. Raises BackendUnavailableError, with the reason and the cure."""

    def for_auto(self, request: Request) -> Backend:
        """The back end as "auto" gets it."""
        return self.load(request.card)

    def kernel_cache(self) -> Path | None:
        """The folder in which compiled kernels are kept, if they can be compiled ahead of their use."""
        return None

    def join(self, blocks: Iterator[np.ndarray], request: Request) -> Iterator[np.ndarray]:
        """The request's rows in the blocks in which the back end wants them, given blocks that suit the host."""
        return blocks
