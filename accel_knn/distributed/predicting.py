"""A fitted estimator applied to each chunk of a Dask array, or each partition of a data frame."""

from dataclasses import replace
from typing import Any

import cloudpickle
import dask
import numpy as np
from dask.base import tokenize

from ..inputs.bad_rows import BadRowError, counting_from
from ..runtime.loading import load
from .searching import as_row_chunks


def predict(estimator: Any, queries: Any) -> Any:
    """Apply a fitted estimator lazily to each chunk of a Dask array, or each partition of a Dask data frame.

    Parameters
    ----------
    estimator
        A classifier or regressor of this package, alone or at the end of a pipeline, or a `Model`. It is taken as
        it is now, and each worker fetches it once.
    queries : Dask array or data frame

    Returns
    -------
    Dask array, series or data frame
        What `estimator.predict` gives. A data frame's predictions have its index.

    Examples
    --------
    >>> import accel_knn as ak, dask.array as da
    >>> model = ak.KNeighborsClassifier(1).fit([[0], [9]], [7, 8])
    >>> ak.distributed.predict(model, da.from_array([[1], [8]], chunks=1)).compute(scheduler="threads")
    array([7, 8])
    """
    is_frame = dask.is_dask_collection(queries) and hasattr(queries, "columns")
    empty = _no_predictions(estimator, is_frame)
    if is_frame:
        meta = _labelled(empty, queries._meta.index)
        return queries.map_partitions(_predict_partition, sent_once(estimator), empty, meta=meta)
    queries = as_row_chunks(queries, "queries")
    if (width := getattr(estimator, "n_features_in_", queries.shape[1])) != queries.shape[1]:
        raise ValueError(f"Unequal widths: the fitted rows have {width} columns and queries has {queries.shape[1]}.")
    layout = {"drop_axis": 1} if empty.ndim == 1 else {"chunks": (queries.chunks[0], empty.shape[1:])}
    return queries.map_blocks(_predict_chunk, sent_once(estimator), empty, meta=empty, **layout)


def sent_once(estimator: Any) -> Any:
    """A copy of the estimator as one task of a graph, so that each worker fetches it, and indexes its rows, once."""
    pickled = cloudpickle.dumps(estimator)
    return dask.delayed(_on_one_thread)(pickled, dask_key_name=f"knn-estimator-{tokenize(pickled)}")


def _on_one_thread(pickled: bytes) -> Any:
    estimator = cloudpickle.loads(pickled)
    if hasattr(estimator, "machine"):
        return replace(estimator, machine=estimator.machine._replace(n_jobs=1))
    _last_step(estimator).n_jobs = 1
    return estimator


def _last_step(estimator: Any) -> Any:
    if hasattr(estimator, "best_estimator_"):
        return _last_step(estimator.best_estimator_)
    return _last_step(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator


def _no_predictions(estimator: Any, is_frame: bool) -> np.ndarray:
    """An empty result. Dask needs its type and width beforehand, and predicting a row to learn them would be slow."""
    classifier = load("accel_knn.estimators.classifier").ClassifierBase
    regressor = load("accel_knn.estimators.regressor").RegressorBase
    last = _last_step(estimator)
    if isinstance(last, classifier | regressor):
        load("sklearn.utils.validation").check_is_fitted(last)
        if isinstance(last, regressor):
            return np.empty((0, *last._targets.shape[1:]))
        return last._shaped(np.empty((0, len(last._classes)), last._classes[0].dtype))
    if not isinstance(estimator, load("accel_knn.model").Model):
        raise TypeError(f"estimator must be accel_knn's classifier, regressor or Model, not {type(last).__name__}.")
    if not is_frame:
        raise TypeError("A Model reads named columns, so queries must be a Dask data frame.")
    return estimator.decoded(estimator.labels[:0])


def _predict_chunk(queries: Any, estimator: Any, empty: np.ndarray, block_info: Any) -> np.ndarray:
    with counting_from(block_info[0]["array-location"][0][0]):
        return estimator.predict(queries) if len(queries) else empty  # A pipeline's scaler refuses an empty chunk.


def _predict_partition(frame: Any, estimator: Any, empty: np.ndarray, partition_info: Any = None) -> Any:
    try:
        return _labelled(estimator.predict(frame) if len(frame) else empty, frame.index)
    except BadRowError as error:
        raise BadRowError(error.args[0], f"partition {partition_info['number']} of {error.args[1]}") from None


def _labelled(predictions: np.ndarray, index: Any) -> Any:
    pandas = load("pandas")
    # Text gets a string type. As objects, Dask could not tell Parquet what the column holds.
    dtype = None
    if predictions.dtype.kind in "OU":
        dtype = "str" if int(pandas.__version__.partition(".")[0]) >= 3 else "string"
    if predictions.ndim == 1:
        return pandas.Series(predictions, index, dtype, "prediction")
    return pandas.DataFrame(predictions, index, dtype=dtype)
