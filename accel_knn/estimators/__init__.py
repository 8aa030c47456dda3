"""Estimators on scikit-learn's base classes.

    classifier.py, regressor.py, unsupervised.py, outliers.py   the public classes
    imputer.py              `KNNImputer`, whose searches are in donors.py
    graphs.py, sweep.py     the public functions
    nearest.py, radius.py   the methods for k neighbours, and for those within a radius, on top of base.py
    supervised.py           the voters round each query, for the classifiers and the regressors
    fitted/                 the fitted rows, with scikit-learn's meaning of each metric

Users' pickles name the public classes' modules, so those stay where they are.
"""

from .classifier import KNeighborsClassifier, RadiusNeighborsClassifier
from .graphs import kneighbors_graph, radius_neighbors_graph
from .imputer import KNNImputer
from .outliers import LocalOutlierFactor
from .regressor import KNeighborsRegressor, RadiusNeighborsRegressor
from .sweep import KSweep, sweep_k
from .unsupervised import KNeighborsTransformer, NearestNeighbors, RadiusNeighborsTransformer

__all__ = [
    "KNNImputer",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "KSweep",
    "LocalOutlierFactor",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "kneighbors_graph",
    "radius_neighbors_graph",
    "sweep_k",
]
