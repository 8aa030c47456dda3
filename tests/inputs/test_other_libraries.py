"""Tensors, and other libraries' arrays on a GPU. Only the emulator and PyTorch's CPU build stand behind these."""

from types import SimpleNamespace

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.runtime.gpu_arrays import from_tensor

from ..helpers import assert_same, by_full_sort, normal

DATA = normal(20, 3)
EXPECTED = by_full_sort(DATA, DATA, 3)


def tensor_that_claims(device_type, values):
    torch = pytest.importorskip("torch")

    class Elsewhere(torch.Tensor):
        is_cuda = True  # as on AMD's cards too

        def __dlpack_device__(self):
            return device_type, 0

    return torch.as_tensor(values).as_subclass(Elsewhere)


def with_array_interface(array, read_only=False):
    """The emulator's `asarray` cannot follow a pointer, so the test gives it the array."""
    return SimpleNamespace(__cuda_array_interface__={"data": (array.data.ptr, read_only)}, array=array)


def test_a_lazily_negated_tensor_on_a_card_keeps_its_sign():
    negated = tensor_that_claims(2, DATA * 1j).conj().imag
    assert negated.is_neg()
    np.testing.assert_array_equal(np.from_dlpack(from_tensor(negated)), -DATA)
    with pytest.raises(ValueError, match="read-only"):
        ak.pairwise_distances(DATA, DATA[:3], out=negated)


def test_tensors_on_amd_s_cards_pass_through_the_host():
    data, mask, ids = (tensor_that_claims(10, each) for each in (DATA, np.ones(20, bool), np.arange(20)))
    assert_same(ak.Index(data, ids=ids, backend="numpy").search(data, 3, mask=mask), EXPECTED)


def test_an_object_with_only_the_cuda_array_interface_is_used_where_it_lies(emulator, monkeypatch):
    given = with_array_interface(emulator.asarray(DATA))
    frozen = with_array_interface(emulator.empty((20, 20), np.float32), read_only=True)
    monkeypatch.setattr(emulator, "asarray", lambda values: values.array)
    assert_same([each.get() for each in ak.search(given, given, 3)], EXPECTED)
    with pytest.raises(ValueError, match="read-only"):
        ak.pairwise_distances(given, out=frozen)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="It exports no DLPack flags.")
@pytest.mark.parametrize("writeable", [False, True])
def test_dlpack_s_read_only_flag_protects_out(emulator, monkeypatch, writeable):
    exporter = np.zeros((20, 20), np.float32)  # NumPy writes the real flags.
    exporter.flags.writeable = writeable
    out = SimpleNamespace(__dlpack_device__=lambda: (2, 0), __dlpack__=exporter.__dlpack__)
    on_card = emulator.asarray(exporter)
    monkeypatch.setattr(emulator, "from_dlpack", lambda given: on_card)
    if writeable:
        ak.pairwise_distances(DATA, out=out)
    else:
        with pytest.raises(ValueError, match="read-only"):
            ak.pairwise_distances(DATA, out=out)
    assert on_card.get().any() == writeable
