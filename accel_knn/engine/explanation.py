"""What `Index.explain` tells."""

from typing import NamedTuple

from ..runtime.job import Job

_METHODS = {
    "reference": "the NumPy reference",
    "tree": "a walk down a tree of boxes",
    "none": "exact distances with no screen",
    "pca": "the int8 screen behind a PCA prefilter",
}


class Explanation(NamedTuple):
    methods: dict[str, float]  # the share of the (query, row) pairs that each ruled on, the largest first
    exact_per_query: float  # how many rows got an exact distance

    @classmethod
    def of(cls, job: Job, queries: int) -> "Explanation":
        methods = {name: pairs / job.screened.total() for name, pairs in job.screened.most_common() if pairs}
        return cls(methods, job.refined / max(1, queries))

    def __str__(self) -> str:
        parts = [f"{share:.0%} by {_METHODS.get(name, f'the {name} screen')}" for name, share in self.methods.items()]
        return f"{', '.join(parts) or 'Nothing to do'}; {self.exact_per_query:,.0f} exact distances a query"
