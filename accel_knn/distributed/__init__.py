"""Search and prediction on Dask, with the answers of one process.

    searching.py   the graph of a search: prepare each shard, scan it, merge in a tree
    predicting.py  a fitted estimator applied to each block or partition
    cluster.py     what the command's --scheduler needs

Every task runs on one thread, so a worker uses as many cores as Dask gave it threads.
"""

try:
    import dask.array  # noqa: F401
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError(f"Dask does not import ({error}). Install accel_knn's extra: pip install '.[dask]'") from error

from .predicting import predict
from .searching import search

__all__ = ["predict", "search"]
