"""Many small groups in one launch, with an exact distance for every pair."""

import numpy as np

from ...metrics import Metric
from ...neighbors import Neighbors
from ...runtime.gpu_arrays import lies_on_gpu
from ..protocol import QueryGroups
from . import operands
from .device import Device, groups
from .formula import translate
from .source import CudaModule
from .structs import CardMatrix


def nearest_in_groups(
    rows: np.ndarray, queries: np.ndarray, query_groups: QueryGroups, metric: Metric, best: Neighbors, device: Device
) -> None:
    with device.active():
        searched = operands.prepare_rows(rows, metric, device)
        asked = searched if queries is rows else operands.prepare_rows(queries, metric, device)
        on_card = best if lies_on_gpu(best.indices) else [device.empty(each.shape, each.dtype) for each in best]
        matrices = map(CardMatrix.of, [device.put(np.stack(query_groups)), *on_card])
        module = CudaModule("small_groups", translate(metric).header)
        device.launch(module, "nearest_in_groups", groups(len(queries)), asked.rows, searched.rows, *matrices)
        if on_card is not best:
            for target, source in zip(best, on_card, strict=True):
                device.get_into(target, source)
        device.wait()
