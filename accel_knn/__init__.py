"""Exact k-nearest-neighbour search and prediction, with the same bits on every machine."""

from typing import TYPE_CHECKING

from .accuracy import recall
from .backends import BackendUnavailableError, available_backends
from .index import Index, search
from .matrix import pairwise_distances, top_k
from .neighbors import ClosePairs, Neighbors, RadiusNeighbors
from .runtime.loading import load as _load
from .runtime.version import __version__ as __version__

if TYPE_CHECKING:
    from . import distributed as distributed
    from .estimators import (
        KNeighborsClassifier,
        KNeighborsRegressor,
        KNeighborsTransformer,
        KNNImputer,
        KSweep,
        LocalOutlierFactor,
        NearestNeighbors,
        RadiusNeighborsClassifier,
        RadiusNeighborsRegressor,
        RadiusNeighborsTransformer,
        kneighbors_graph,
        radius_neighbors_graph,
        sweep_k,
    )
    from .model import Model

__all__ = [
    "BackendUnavailableError",
    "ClosePairs",
    "Index",
    "KNNImputer",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "KSweep",
    "LocalOutlierFactor",
    "Model",
    "NearestNeighbors",
    "Neighbors",
    "RadiusNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "available_backends",
    "kneighbors_graph",
    "pairwise_distances",
    "radius_neighbors_graph",
    "recall",
    "search",
    "sweep_k",
    "top_k",
]


def __getattr__(name: str) -> object:
    if name == "distributed":  # not in __all__, since Dask is optional
        return _load(f"{__name__}.distributed")
    # These load on first use, since scikit-learn takes a second to import.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_load(f"{__name__}.{'model' if name == 'Model' else 'estimators'}"), name)


def __dir__() -> list[str]:
    return __all__
