"""The classifiers: a vote among the k nearest rows, or among those within a radius."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import sklearn.neighbors
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ..runtime.floats import default_float_flags
from ..runtime.memory import allocate_result
from ..voting.neighborhoods import Neighborhood
from ..voting.votes import Vote, class_votes
from ..voting.weights import Weights
from .nearest import KNeighborsBase
from .radius import RadiusNeighborsBase
from .supervised import SupervisedBase


@default_float_flags
class ClassifierBase(ClassifierMixin, SupervisedBase):
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Index the rows and keep their classes. After an error the estimator is as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, features)
            Copied, unless it is a read-only memory map.
        y : array-like of shape (rows,) or (rows, outputs)

        Returns
        -------
        self
        """
        fitted = self._index_rows(X)
        targets = self._check_targets(_with_exact_integers(y), fitted, dtype=None)
        several = targets.ndim == 2 and targets.shape[1] > 1
        if not several:
            targets = column_or_1d(targets, warn=True)
        check_classification_targets(targets)
        outputs = targets.reshape(len(targets), -1).T
        classes, labels = zip(*(np.unique(output, return_inverse=True) for output in outputs), strict=True)
        self._fit_outlier_labels(classes, labels)
        self._keep_rows(X, fitted)
        self._labels = labels  # For each output, each row's class as a place in `classes`.
        self.outputs_2d_ = several
        self.classes_: Any = list(classes) if several else classes[0]
        return self

    def predict(self, X: ArrayLike | None, *, progress: bool = False) -> np.ndarray:
        """Predict each row's class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, features), or None
            None predicts each fitted row from the others.
        progress : bool, default False
            Show a bar on standard error.

        Returns
        -------
        ndarray of shape (queries,) or (queries, outputs)
        """
        return self.predict_with_confidence(X, progress=progress)[0]

    def predict_with_confidence(self, X: ArrayLike | None, *, progress: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Predict each row's class, and give that class's share of the vote. It takes no memory for other classes.

        Parameters
        ----------
        X, progress
            As for `predict`.

        Returns
        -------
        labels, confidence : ndarray of shape (queries,) or (queries, outputs)

        Examples
        --------
        >>> import accel_knn as ak
        >>> model = ak.KNeighborsClassifier(4).fit([[0], [1], [2], [9]], [7, 7, 7, 8])
        >>> model.predict_with_confidence([[1]])
        (array([7]), array([0.75]))
        """
        lookup = self._lookup(X)
        shape = (len(lookup), len(self._labels))
        way_out = "Predict fewer rows at a time."
        labels, confidence = allocate_result(shape, self._classes[0].dtype, np.float64, way_out=way_out)

        def decide(queries: np.ndarray, near: Neighborhood) -> None:
            if near.distances.size:
                votes = self._votes(near)
                labels[queries] = self._winners(votes)
                confidence[queries] = np.stack([vote.confidence for vote in votes], axis=1)
            else:
                labels[queries] = self._outlier_labels(queries)
                confidence[queries] = [shares.sum() for shares in self._outlier_shares(queries)]

        self._for_each_neighborhood(lookup, decide, progress)
        return self._shaped(labels), self._shaped(confidence)

    def predict_proba(self, X: ArrayLike | None, *, progress: bool = False) -> np.ndarray | list[np.ndarray]:
        """Give each class's share of the vote.

        Parameters
        ----------
        X, progress
            As for `predict`.

        Returns
        -------
        ndarray of shape (queries, classes), or a list with one for each output
            The columns are in the order of `classes_`.
        """
        lookup = self._lookup(X)
        shares = self._empty_probabilities(len(lookup))

        def share_out(queries: np.ndarray, near: Neighborhood) -> None:
            if near.distances.size:
                for vote, out in zip(self._votes(near), shares, strict=True):
                    vote.fill_probabilities(out, queries)
            else:
                for row, out in zip(self._outlier_shares(queries), shares, strict=True):
                    out[queries] = row

        self._for_each_neighborhood(lookup, share_out, progress)
        return shares if self.outputs_2d_ else shares[0]

    @property
    def _classes(self) -> list[np.ndarray]:
        """The classes of each output."""
        return self.classes_ if self.outputs_2d_ else [self.classes_]

    @property
    def _target_table(self) -> np.ndarray:
        return np.stack(self._labels) if self.outputs_2d_ else self._labels[0][None]

    def _votes(self, near: Neighborhood) -> list[Vote]:
        return next(class_votes(near, [near.k], self._rule))

    def _winners(self, votes: list[Vote]) -> np.ndarray:
        return np.stack([classes[vote.winners] for classes, vote in zip(self._classes, votes, strict=True)], axis=1)

    def _empty_probabilities(self, queries: int) -> list[np.ndarray]:
        way_out = "Use predict_with_confidence, or pass fewer rows at a time."
        return [allocate_result((queries, len(classes)), np.float64, way_out=way_out)[0] for classes in self._classes]

    def _shaped(self, by_output: np.ndarray) -> np.ndarray:
        return by_output if self.outputs_2d_ else by_output[:, 0]

    def _fit_outlier_labels(self, classes: tuple[np.ndarray, ...], labels: tuple[np.ndarray, ...]) -> None:
        """An outlier is a query with no neighbour. Only a radius leaves any."""

    def _outlier_labels(self, queries: np.ndarray) -> list[Any]:
        """The label that outliers get, for each output."""
        if (labels := getattr(self, "outlier_label_", None)) is None:
            raise ValueError(
                f"No neighbors found for test samples {queries[:10].tolist()}{' and more' * (len(queries) > 10)}. "
                "Use a larger radius, or give such rows an outlier_label."
            )
        return labels

    def _outlier_shares(self, queries: np.ndarray) -> list[np.ndarray]:
        """An outlier's probabilities for each output. They are all 0 if its label is not one of the classes."""
        labels = self._outlier_labels(queries)
        shares = [classes == label for classes, label in zip(self._classes, labels, strict=True)]
        for label, row in zip(labels, shares, strict=True):
            if not row.any():
                message = f"Outlier label {label} is not in training classes, so an outlier's probabilities are all 0."
                warnings.warn(message, stacklevel=1)
        return shares

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@dataclass(eq=False, repr=False)
class KNeighborsClassifier(ClassifierBase, KNeighborsBase):
    """Predicts the class with the most weight among the nearest rows.

    Parameters
    ----------
    n_neighbors : int, default 5
    weights : {"uniform", "distance", "softmax"} or callable, default "uniform"
        "distance" weighs by 1 / distance, and neighbours at distance 0 then share all the weight. "softmax" weighs by
        exp(-distance / temperature). A function gets a 2-D array of distances, a row for each of some queries, and
        returns as many weights.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, backend
        As for `NearestNeighbors`.
    ties : {"nearest", "lowest"}, default "nearest"
        A tied vote goes to the tied class that owns the nearest neighbour, so renaming classes never changes a
        prediction. "lowest" gives it to the class that sorts first, as scikit-learn does.
    temperature : float, default 1.0
        For "softmax". With cosine distance between embeddings, 0.07 is usual.
    include_ties : bool, default False
        All rows at the k-th distance share the places that are left, equally, so the order of the rows cannot
        matter. By default the rows that were fitted first take them.

    Attributes
    ----------
    classes_ : ndarray, or a list with one for each output
    outputs_2d_ : bool
        Whether there are several outputs. The attributes of `NearestNeighbors` are there too.

    Examples
    --------
    >>> import accel_knn as ak
    >>> model = ak.KNeighborsClassifier(3).fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    >>> model.predict([[1.1]])
    array([0])
    >>> model.predict_proba([[0.9]]).round(2)
    array([[0.67, 0.33]])
    """

    n_neighbors: int = 5
    _: KW_ONLY
    weights: Weights = "uniform"
    ties: str = "nearest"
    temperature: float = 1.0
    include_ties: bool = False


# imbalanced-learn's OneSidedSelection and CondensedNearestNeighbour accept only instances of scikit-learn's class,
# though they use nothing but its public methods.
sklearn.neighbors.KNeighborsClassifier.register(KNeighborsClassifier)


@dataclass(eq=False, repr=False)
class RadiusNeighborsClassifier(ClassifierBase, RadiusNeighborsBase):
    """Predicts the class with the most weight among the rows within a radius.

    Parameters
    ----------
    radius : float, default 1.0
        Rows at exactly this distance vote too.
    weights, ties, temperature
        As for `KNeighborsClassifier`.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, backend
        As for `NearestNeighbors`.
    outlier_label : label, "most_frequent" or a list with a label for each output, optional
        The prediction for a query with no neighbour. By default such a query raises ValueError.

    Attributes
    ----------
    outlier_label_ : list or None
        The label for each output. The attributes of `KNeighborsClassifier` are there too.

    Examples
    --------
    >>> import accel_knn as ak
    >>> model = ak.RadiusNeighborsClassifier(1.5, outlier_label=-1).fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    >>> model.predict([[0.2], [2.9], [10]])
    array([ 0,  1, -1])
    """

    radius: float = 1.0
    _: KW_ONLY
    weights: Weights = "uniform"
    outlier_label: Any = None
    ties: str = "nearest"
    temperature: float = 1.0

    def _fit_outlier_labels(self, classes: tuple[np.ndarray, ...], labels: tuple[np.ndarray, ...]) -> None:
        given = self.outlier_label
        if given is None:
            self.outlier_label_ = None
            return
        if isinstance(given, str) and given == "most_frequent":
            self.outlier_label_ = [
                names[np.bincount(codes).argmax()] for names, codes in zip(classes, labels, strict=True)
            ]
            return
        chosen: list[Any] = [given] * len(classes) if np.isscalar(given) else list(given)
        if len(chosen) != len(classes):
            raise ValueError(f"The length of outlier_label, {len(chosen)}, is not the {len(classes)} outputs of y.")
        for names, label in zip(classes, chosen, strict=True):
            if np.ndim(label):
                raise TypeError(f"The outlier_label of classes {names} is supposed to be a scalar, got {label}.")
            if np.append(names, label).dtype != names.dtype:
                raise TypeError(f"The dtype of outlier_label {label} is inconsistent with classes {names} in y.")
        self.outlier_label_ = chosen


def _with_exact_integers(y: Any) -> Any:
    """scikit-learn turns pandas's nullable integers into floats, which would merge large labels."""
    dtypes: list[Any] = list(y.dtypes) if hasattr(y, "iloc") and y.ndim == 2 else [getattr(y, "dtype", None)]
    if (
        all(hasattr(dtype, "numpy_dtype") and dtype.kind in "biu" for dtype in dtypes)
        and not np.asarray(y.isna()).any()
    ):
        return y.to_numpy(np.result_type(*(dtype.numpy_dtype for dtype in dtypes)))
    return y
