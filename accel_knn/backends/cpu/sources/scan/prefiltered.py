"""The scan behind the PCA prefilter, for wide rows that spread in few directions."""

import math

from .....metrics import Bound
from .....runtime.job import Job
from ...kernels.space import Space
from ...screens import pca
from ...screens.components import best_projection, likely_share
from ...screens.int8 import Int8Screen
from ..base import Demand, Shortcut
from ..batch import Batch

# On 50 principal components of images, allowing a prefilter gains nothing (Zen 3).
PCA_MIN_COLUMNS = 96
# On Fashion-MNIST the prefilter gains 13% at this many rows, and nothing at 2,000 (Zen 3).
PCA_MIN_ROWS = 4096
_HOPED_SHARE = 0.2  # of the plain screen's time, before the rows have been looked at
_WORK_TO_FIND_COMPONENTS = 1e10  # It hardly depends on the number of rows, and the other threads mostly wait for it.
_WORK_TO_SHORTEN_A_VALUE = 100  # beside its multiplications


class PrefilteredScan(Shortcut):
    name = "prefiltered scan"
    may_give_up = False

    _prefilter: pca.PcaScreen | None = None

    def fits(self) -> bool:
        space = self.space
        return (
            bool(space.metric.bounds & (Bound.L2 | Bound.PRODUCT) and space.isa.int8_dot)
            and PCA_MIN_COLUMNS <= space.rows.columns <= pca.MAX_COLUMNS
            and len(space.rows) >= PCA_MIN_ROWS
        )

    def query_work(self, demand: Demand) -> float:
        _, share = self._found or (None, _HOPED_SHARE)
        # Where the plain int8 screen fails, so does this one, and the same finer screens take over.
        gain = self.scan.work_with(share * Int8Screen.cost, demand) / self.scan.work_with(Int8Screen.cost, demand)
        return self.scan.query_work(demand) * gain

    def setup_work(self) -> float:
        if self._prefilter:
            return 0
        rows = self.space.rows
        projection, _ = self._found or (None, None)
        width = projection.product.width if projection else min(rows.columns // 4, 127)
        shortening = rows.values.size * (width * self.space.isa.costs.float32 + _WORK_TO_SHORTEN_A_VALUE)
        finding = 0 if projection else _WORK_TO_FIND_COMPONENTS * self.scan.threads
        return self.scan.setup_work() + shortening + finding

    def set_up(self, job: Job) -> None:
        encoded = self._encoded(job)
        if not self._found:
            has_codes = isinstance(self.scan.parts(job).screens[0], Int8Screen)
            self.scan.findings[self._key] = None, likely_share(encoded) if has_codes else math.inf
        elif projection := self._found[0]:
            self._prefilter = pca.PcaScreen(encoded, projection, job)
        else:
            self.scan.findings[self._key] = best_projection(encoded, self._found[1], job) or (None, math.inf)

    def search(self, batch: Batch, work_limit: float) -> None:
        assert self._prefilter is not None
        self.scan.search_through([self._prefilter, *self.scan.parts(batch.job).screens], batch)

    @property
    def _found(self) -> tuple[pca.Projection | None, float] | None:
        """The projection, if it has been found yet, and its screening time over the plain scan's.

        Any projection gives right answers, so the first block's serves all the blocks of a search.
        """
        return self.scan.findings.get(self._key)

    @property
    def _key(self) -> tuple[object, ...]:
        return self.name, self.space.metric, self.space.rows.columns

    def _encoded(self, job: Job) -> Space:
        """What the int8 codes are made from. Under the inner product, that is the rows' directions."""
        by_length = self.scan.parts(job).by_length
        return by_length.rows.directions if by_length else self.space
