"""Times the package's own Python in a small GPU call, on a stand-in for CuPy that does nothing.

Run it as `python -m benchmarks.gpu_host`. CuPy's time, the driver's and the kernels' come on top.
"""

import statistics
import sys
import timeit
from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace

import numpy as np

import accel_knn as ak
from accel_knn.backends.cuda import provider


def nothing(*arguments, **keywords):
    pass


class IdleArray:
    data = SimpleNamespace(ptr=4096, memset_async=nothing)
    device = SimpleNamespace(id=0)
    set = sort = nothing

    def __init__(self, like):
        self.like, self.shape, self.strides, self.dtype, self.flags = (
            like,
            like.shape,
            like.strides,
            like.dtype,
            like.flags,
        )
        self.ndim, self.size, self.itemsize, self.nbytes = like.ndim, like.size, like.itemsize, like.nbytes

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, key):
        return IdleArray(self.like[key])

    def __dlpack_device__(self):
        return 2, 0

    def view(self, dtype):
        return IdleArray(self.like.view(dtype))

    def get(self, out=None):
        return self.like  # zeros, which say that no value is at fault and that no query has failed


def idle_cupy():
    nothing.max_dynamic_shared_size_bytes = 2**20
    module, stream = (
        SimpleNamespace(get_function=lambda name: nothing, compile=nothing),
        SimpleNamespace(synchronize=nothing),
    )
    card = {"name": b"Idle", "major": 9, "minor": 0, "totalGlobalMem": 80 * 10**9, "multiProcessorCount": 132}
    runtime = SimpleNamespace(getDeviceCount=nothing, getDevice=lambda: 0, getDeviceProperties=lambda number: card)
    cuda = SimpleNamespace(
        runtime=runtime,
        Device=nullcontext,
        get_current_stream=lambda: stream,
        nvrtc=SimpleNamespace(getVersion=nothing),
    )
    empty = cache(lambda shape, dtype: IdleArray(np.zeros(shape, dtype)))
    return SimpleNamespace(ndarray=IdleArray, empty=empty, cuda=cuda, RawModule=lambda **source: module)


def main():
    cupy = sys.modules["cupy"] = idle_cupy()
    provider.self_test = lambda family, device: device.verdicts.update({family: True})
    rows, queries = cupy.empty((10_000, 128), np.float32), cupy.empty((100, 128), np.float32)
    index = ak.Index(rows, copy=False)
    calls = {
        "Index.search": lambda: index.search(queries, 10),
        "Index.search, NumPy queries": lambda: index.search(queries.like, 10),
        "pairwise_distances": lambda: ak.pairwise_distances(queries, rows),
        "top_k": lambda: ak.top_k(queries, 10),
    }
    for name, call in calls.items():
        print(f"{name}: {1e3 * statistics.median(timeit.repeat(call, number=1, repeat=1000)):.3f} ms")


if __name__ == "__main__":
    main()
