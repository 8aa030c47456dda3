import numpy as np

from ..index import Index
from ..matrix import top_k


def warm_up() -> None:
    """Compile every cached CPU kernel now, for example while a container image is built."""
    rows = np.eye(8)
    for dtype in (np.float32, np.float64):
        index = Index(rows.astype(dtype), backend="numba")
        index.search(None, 1)
        index.radius_search(None, 1)
    for compared in (np.float32, np.float64, np.int32, np.int64, np.uint64):
        top_k(rows.astype(compared), 1, backend="numba")

    from ..backends.cpu.compiler import cache_folder

    if not any(cache_folder().glob("*.bin")):
        raise OSError(f"Could not write to {cache_folder()}. Set ACCEL_KNN_CACHE_DIR to a writable folder.")
    print(f"The kernels for this CPU are in {cache_folder()}")
