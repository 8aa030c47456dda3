"""Runs scikit-learn's tests with our classes and functions in place of its own. scripts/test-scikit-learn starts it.

The table of differences in docs/estimators.md names the tests that may fail. Any other failure fails the run, and so
does a named test that no longer fails, so that the table stays true.
"""

import re
import sys
from pathlib import Path

import pytest
import sklearn.cluster  # It and manifold read private attributes, so they are imported before the swap.
import sklearn.impute
import sklearn.manifold
import sklearn.neighbors

import accel_knn as ak
from accel_knn.estimators.nearest import KNeighborsBase

PAGE = Path(__file__).parents[2] / "docs" / "estimators.md"
THEIR_TESTS = [
    *(f"neighbors/tests/test_{name}.py" for name in ("neighbors", "lof", "graph", "neighbors_pipeline")),
    "impute/tests/test_knn.py",
]


def put_ours_in_place():
    for module in (sklearn.neighbors, sklearn.impute, sklearn.impute._knn):
        for name in set(ak.__all__) & set(getattr(module, "__all__", ["KNNImputer"])):
            setattr(module, name, getattr(ak, name))
    sklearn.neighbors._base.KNeighborsMixin = KNeighborsBase  # One test tells k from a radius by this class.


class KnownDifferences:
    """A pytest plugin that lets the listed tests fail."""

    def __init__(self):
        self.listed = set(re.findall(r"`(test_\w+)`", PAGE.read_text(encoding="utf-8")))
        self.ran = set()
        self.failed = set()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        self.ran.add(item.originalname)
        if report.failed and item.originalname in self.listed:
            self.failed.add(item.originalname)
            report.outcome = "skipped"
            report.wasxfail = "a listed difference"
        return report


def main(arguments):
    put_ours_in_place()
    known = KnownDifferences()
    files = [str(Path(sklearn.__file__).parent / name) for name in THEIR_TESTS]
    status = pytest.main(["-q", "-p", "no:cacheprovider", "-p", "no:xdist", *files, *arguments], [known])
    if stale := sorted(known.listed & known.ran - known.failed):
        print(f"These pass now, so take them out of {PAGE.name}: {', '.join(stale)}")
    return status or bool(stale)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
