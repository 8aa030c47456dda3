import numpy as np

from ..backends import PROVIDERS
from ..index import Index
from ..matrix import top_k


def warm_up() -> None:
    """Compile every cached CPU kernel now, for example while a container image is built."""
    for name, provider in PROVIDERS.items():
        if folder := provider.kernel_cache():
            _use_every_kernel(name)
            if not any(folder.glob("*.bin")):
                raise OSError(f"Could not write to {folder}. Set ACCEL_KNN_CACHE_DIR to a writable folder.")
            print(f"The kernels for this CPU are in {folder}")


def _use_every_kernel(backend: str) -> None:
    random = np.random.default_rng(0)
    rows = random.standard_normal((45_000, 4))
    flat = rows @ random.standard_normal((4, 96))  # enough to be rotated
    for dtype in (np.float32, np.float64):
        for some, metric in [(rows, "euclidean"), (flat, "euclidean"), (flat[:99], "manhattan")]:
            index = Index(some.astype(dtype), metric=metric, backend=backend)
            index.radius_search(None, 0)
            index.search(some[:99], 40)
            index.search(some[0], 1)
    for compared in (np.float32, np.float64, np.int32, np.int64, np.uint64):
        top_k(np.eye(8).astype(compared), 1, backend=backend)
