"""Jaccard's and Dice's distances: the forms that sets come in, and real molecules."""

from pathlib import Path

import numpy as np
import pytest

import accel_knn as ak

from ..helpers import assert_same, normal


@pytest.mark.parametrize("metric", ["tanimoto", "dice"])
def test_every_form_of_a_set_gives_one_answer(metric):
    sets = normal(40, 128) > 0.5
    expected = ak.search(sets, None, 5, metric=metric, backend="numpy")
    packed = np.packbits(sets, axis=1)
    forms = [sets.astype(dtype) for dtype in ("u1", "i1", "i8", "f2", ">f8")] + [packed, packed.view("u8")]
    for rows in forms:
        assert_same(ak.Index(rows, metric=metric, backend="numpy").search(None, 5), expected)
    index = ak.Index(sets[:30].astype(float), metric=metric, backend="numpy")
    index.add(sets[30:].astype(int))
    assert_same(index.search(None, 5), expected)


@pytest.mark.parametrize("metric", ["jaccard", "dice"])
def test_empty_sets(metric):
    assert ak.pairwise_distances([[0, 0], [0, 1]], metric=metric).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("value", [2, -1, 0.5, np.nan])
def test_counts_are_refused(value):
    with pytest.raises(ValueError, match="Row 1 of data holds a value other than 0 and 1"):
        ak.Index([[0, 1], [1, value]], metric="jaccard")


def test_packed_bits_are_not_compared_with_booleans():
    with pytest.raises(TypeError, match="like with like"):
        ak.search(np.ones((3, 8), bool), np.ones((1, 8), np.uint8), 1, metric="jaccard")


@pytest.mark.parametrize(("metric", "similarity"), [("tanimoto", "Tanimoto"), ("dice", "Dice")])
def test_the_top_ten_are_rdkits(metric, similarity):
    pytest.importorskip("rdkit")
    from rdkit import Chem, DataStructs, RDConfig
    from rdkit.Chem import rdFingerprintGenerator

    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()
    molecules = filter(None, (Chem.MolFromSmiles(line.split()[0]) for line in lines))
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
    fingerprints = [generator.GetFingerprint(molecule) for molecule in molecules]
    packed = np.array([list(DataStructs.BitVectToBinaryText(each)) for each in fingerprints], np.uint8)
    bulk = getattr(DataStructs, f"Bulk{similarity}Similarity")
    similarities = np.array([bulk(query, fingerprints) for query in fingerprints[::10]])

    found = ak.Index(packed, metric=metric, backend="numba").search(packed[::10], 10)
    np.testing.assert_array_equal(found.indices, np.argsort(-similarities, axis=1, kind="stable")[:, :10])
    np.testing.assert_allclose(1 - found.distances, -np.sort(-similarities)[:, :10], rtol=0, atol=3e-16)
