"""What `Index.explain` returns."""

from typing import NamedTuple

from ..runtime.job import Job

# How the summary words each name that a back end tallies. Any other name is that of a screen.
_METHODS = {
    "reference": "the NumPy reference",
    "inverted index": "an inverted index",
    "cells": "cells round k-means centres",
    "tree": "a walk down a tree of boxes",
    "none": "exact distances with no screen",
    "few rows": "estimates for all of a few rows",
    "wide rows": "estimates for all of some wide rows",
    "tied images": "a wider search of the weighted rows, because of ties",
    "listed": "exact distances to the candidates",
    "pca": "the int8 screen behind a PCA prefilter",
    "sparse scan": "a scan of the sparse rows",
    "gpu tree": "a walk down a tree of boxes on the GPU",
}


def _wording(name: str) -> str:
    if name.endswith(" rescan"):
        return f"{_wording(name.removesuffix(' rescan'))} in a second scan"
    return _METHODS.get(name, f"the {name} screen")


class Explanation(NamedTuple):
    """How a search was done. Print it for a summary in one line.

    Attributes
    ----------
    methods : dict
        For each method that was used, the share of the (query, row) pairs that it dealt with, the largest first.
        The names may change between releases.
    exact_per_query : float
        How many rows got an exact distance, on average. The others were proved too far at less cost.
    rows_read_per_query : float
        How many rows were looked at in any way, on average. Cells and the tree rule out many without reading them.
    plan : dict
        The sources that the CPU meant to try in turn, each with its expected time as a share of a plain scan's.
    """

    methods: dict[str, float]
    exact_per_query: float
    rows_read_per_query: float
    plan: dict[str, float]

    @classmethod
    def of(cls, job: Job, queries: int) -> "Explanation":
        methods = {name: pairs / job.screened.total() for name, pairs in job.screened.most_common() if pairs}
        return cls(
            methods, job.measured / max(1, queries), (job.screened.total() - job.unread) / max(1, queries), job.plan
        )

    def __str__(self) -> str:
        parts = [f"{share:.0%} by {_wording(name)}" for name, share in self.methods.items()]
        text = f"{', '.join(parts) or 'Nothing to do'}; {self.exact_per_query:,.0f} exact distances a query"
        steps = [name if share == 1 else f"{name} ({share:.2g} of a scan)" for name, share in self.plan.items()]
        return f"{text}; planned: {', '.join(steps)}" if len(steps) > 1 else text
