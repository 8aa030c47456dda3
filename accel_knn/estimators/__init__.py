"""Estimators on scikit-learn's base classes."""

from .classifier import KNeighborsClassifier
from .regressor import KNeighborsRegressor
from .sweep import KSweep, sweep_k
from .unsupervised import KNeighborsTransformer, NearestNeighbors

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "KSweep",
    "NearestNeighbors",
    "sweep_k",
]
