import numpy as np

from ..backends import PROVIDERS
from ..index import Index
from ..matrix import pairwise_distances, top_k


def warm_up() -> None:
    """Compile every cached CPU kernel now, for example while a container image is built."""
    for name, provider in PROVIDERS.items():
        if folder := provider.kernel_cache():
            _use_every_kernel(name)
            if not any(folder.glob("*.bin")):
                raise OSError(f"Could not write to {folder}. Set ACCEL_KNN_CACHE_DIR to a writable folder.")
            print(f"The kernels for this CPU are in {folder}")


def _use_every_kernel(backend: str) -> None:
    """Each kind of data below leads the planner to other kernels."""
    from scipy import sparse

    random = np.random.default_rng(0)
    narrow = random.standard_normal((5000, 3))
    clustered = random.standard_normal((150_000, 3)) @ random.standard_normal((3, 16))
    clustered[::9] = 0  # and many duplicates
    few_directions = random.standard_normal((5000, 20)) @ random.standard_normal((20, 200))
    wide = random.standard_normal((20, 4096))
    words = sparse.csr_array(random.random((300, 5000)) * (random.random((300, 5000)) < 0.002))
    fingerprints = random.random((300, 1024)) < 0.01

    for dtype in (np.float32, np.float64):
        for rows, metric in [
            (narrow, "euclidean"),
            (clustered, "euclidean"),
            (few_directions, "euclidean"),
            (few_directions[:300], "euclidean"),
            (few_directions[:300], "manhattan"),
            (wide, "euclidean"),
            (words, "euclidean"),
            (fingerprints, "jaccard"),
        ]:
            rows = rows.astype(dtype)
            index = Index(rows, metric=metric, backend=backend)
            index.prepare()
            index.radius_search(rows[:300], 0.5)
            index.search(rows[:300], 3)
            index.search(rows[:300], min(len(index), 40))
            index.search(rows[:1], 1)
            index.add(rows[:1])
            index.search(rows[:1], 1)
        Index(narrow.astype(dtype), backend=backend).pairs(0.5)
        pairwise_distances(words.astype(dtype), backend=backend)
    for compared in (np.float32, np.float64, np.int32, np.int64, np.uint64):
        top_k(np.eye(8).astype(compared), 1, backend=backend)
