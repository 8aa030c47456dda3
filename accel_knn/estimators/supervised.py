"""What the classifiers and the regressors share: the voters round each query."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..corpus import places
from ..inputs import Rows
from ..neighbors import Neighbors
from ..runtime.gpu_arrays import to_host
from ..runtime.job import Job
from ..runtime.memory import COPIED_BYTES, spans
from ..voting.neighborhoods import Neighborhood, Voters, first_copies
from ..voting.votes import VoteRule
from ..voting.weights import Weights
from .base import NeighborsBase
from .fitted.base import FittedRows, Lookup
from .fitted.matrices import Csr, MatrixRows, PrecomputedRows

# Takes the numbers of some queries, and their voters.
UseNeighborhood = Callable[[np.ndarray, Neighborhood], None]


class SupervisedBase(NeighborsBase):
    weights: Weights
    temperature: float
    # These stand in where an estimator has no such parameter.
    ties: str = "nearest"
    include_ties: bool = False

    @property
    def _target_table(self) -> np.ndarray:
        """Outputs × rows: class numbers, or quantities."""
        raise NotImplementedError

    @property
    def _rule(self) -> VoteRule:
        """It raises if a parameter of the vote is wrong."""
        if not isinstance(self.include_ties, bool | np.bool_):
            raise ValueError(f"include_ties must be True or False, not {self.include_ties!r}.")
        return VoteRule(self.weights, self.temperature, self.ties)

    def _index_rows(self, X: Any) -> FittedRows:
        _ = self._rule
        return super()._index_rows(X)

    def _keep_rows(self, X: Any, fitted: FittedRows) -> None:
        super()._keep_rows(X, fitted)
        self._merged: list[tuple[Voters, FittedRows]] = []  # filled when ties are first included

    def _for_each_neighborhood(self, lookup: Lookup, use: UseNeighborhood, progress: bool = False) -> None:
        if self.include_ties:
            self._for_each_with_ties(lookup, use, Job(self.n_jobs, progress))
        else:
            targets = self._target_table
            self._in_batches(
                lookup, lambda queries, found: use(queries, Neighborhood.of(found, targets)), len(targets), progress
            )

    def _for_each_with_ties(self, lookup: Lookup, use: UseNeighborhood, job: Job) -> None:
        k = self._k(lookup)  # type: ignore[attr-defined]
        fitted = lookup.fitted
        own_rows = isinstance(lookup.queries, range)
        if isinstance(fitted, PrecomputedRows) and isinstance(fitted.rows if own_rows else lookup.queries, Csr):
            raise ValueError("include_ties needs every distance, which a sparse graph lacks. Pass a dense matrix.")
        step = COPIED_BYTES // _row_bytes(fitted)
        if not self._merged:
            copies = None if isinstance(fitted, MatrixRows) else first_copies(fitted.take, fitted.shape[0], step)
            voters = Voters.of(self._target_table, copies)
            self._merged.append((voters, fitted.subset(voters.rows, job) if voters.are_merged else fitted))
        voters, searched = self._merged[0]
        searched = searched.on(self.backend) if voters.are_merged else fitted

        def search(numbers: np.ndarray, width: int) -> Neighbors:
            queries = fitted.take(numbers) if own_rows else _taken(lookup.queries, numbers)
            return Neighbors(*map(to_host, Lookup(searched, queries).nearest(width, job.uncounted())))

        with job.running("Predicting", len(lookup)):
            for span in spans(len(lookup), step):
                for queries, near in voters.neighborhoods(np.arange(span.start, span.stop), search, k, own_rows):
                    use(queries, near)
                    job.advance(len(queries))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_merged"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._merged = []


def _taken(queries: Any, numbers: np.ndarray) -> Any:
    return places.take_rows(queries, numbers) if isinstance(queries, Rows) else queries[numbers]


def _row_bytes(fitted: FittedRows) -> int:
    """Roughly what a row takes once it is copied. Sparse rows take far less than their width."""
    some = fitted.take(np.arange(min(fitted.shape[0], 16)))
    return 64 + (0 if isinstance(some, Csr) else some.nbytes // len(some))
