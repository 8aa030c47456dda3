"""Estimators on scikit-learn's base classes."""

from .classifier import KNeighborsClassifier
from .regressor import KNeighborsRegressor

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor"]
