"""The workloads of the published table, and the speed-up over the fastest peer that each should reach."""

from typing import NamedTuple

from accel_knn.bench.workloads import (
    Problem,
    Workload,
    distance_matrix,
    fashion_mnist,
    generated,
    labelled,
    standard_normal,
)


class Row(NamedTuple):
    workload: Workload
    target: float
    limit: str  # which of `measure_limits` bounds it, if one does


ROWS = [
    Row(Workload("Fashion-MNIST", Problem("search", 60_000, 784, 2_000), fashion_mnist), 4.5, "int8"),
    Row(
        Workload("Fashion-MNIST, fit + predict", Problem("classify", 60_000, 784, 10_000, k=5), fashion_mnist),
        3,
        "int8",
    ),
    Row(generated("Medium", 200_000, 128, 2_000), 4.5, "int8"),
    Row(generated("Wide", 50_000, 768, 2_000), 3.5, "int8"),
    Row(generated("Narrow", 200_000, 16, 4_000), 3, "int8"),
    Row(generated("Hamming, 4,096 bits", 200_000, 128, 500, metric="hamming"), 8, "popcount"),
    Row(generated("Hamming, 256 bits", 1_000_000, 8, 1_000, metric="hamming"), 5, "popcount"),
    Row(generated("Hamming, 64 bits", 500_000, 2, 2_000, metric="hamming"), 8, "popcount"),
    Row(
        Workload("Medium, AVX2 only", Problem("search", 200_000, 128, 2_000, avx2_only=True), standard_normal), 2.5, ""
    ),
    Row(
        Workload(
            "Hamming, 256 bits, AVX2 only",
            Problem("search", 1_000_000, 8, 1_000, metric="hamming", avx2_only=True),
            standard_normal,
        ),
        3,
        "",
    ),
    Row(Workload("Euclidean matrix", Problem("matrix", 20_000, 128, 2_000), standard_normal), 0.5, "float32"),
    Row(Workload("top_k of that matrix", Problem("top_k", 20_000, 128, 2_000), distance_matrix), 0.7, "memory"),
    Row(Workload("sweep_k, k = 1 to 40, 5 folds", Problem("sweep", 20_000, 64, 20_000, k=40), labelled), 50, ""),
]
