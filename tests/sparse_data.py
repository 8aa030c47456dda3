"""Sparse rows that look like text, and the dense rows that must give the same answers."""

import numpy as np
from scipy import sparse

SET_METRICS = ["jaccard", "dice"]
BOUNDED_METRICS = ["euclidean", "sqeuclidean", "cosine", "manhattan", "inner_product", *SET_METRICS]

# Small inputs then cross every boundary between indexes, tasks, tiles and samples, and skip lists whenever they may.
TINY_SPARSE_PIECES = {
    "rows_per_inverted_index": 90,
    "values_per_inverted_index": 700,
    "merged_values_per_task": 900,
    "list_entries_per_merged_value": 0.001,
    "seeding_max_share": 4,
    "queries_per_task": 7,
}


def documents(rows, columns, metric="cosine", values=8, signed=False, seed=0):
    """A few columns are in most rows, and most in few. Some rows repeat, and some are empty if the metric allows."""
    random = np.random.default_rng([seed, rows, columns])
    lengths = random.integers(metric == "cosine", 2 * values, rows)
    rank = (columns ** random.random(lengths.sum())).astype(np.int64) - 1
    weights = random.random(len(rank)) * np.log(rank + 2) * (random.choice([-1, 1], len(rank)) if signed else 1)
    # Frequent columns are spread over every section and every partial sum.
    places = np.repeat(np.arange(rows), lengths), rank * 2_654_435_761 % columns
    matrix = sparse.csr_array((weights, places), (rows, columns))
    matrix = matrix[np.where(random.random(rows) < 0.1, random.integers(0, rows, rows), np.arange(rows))]
    matrix.sum_duplicates()  # SciPy 1.13.0 does not do that by itself.
    return matrix != 0 if metric in SET_METRICS else matrix


def data_and_queries(rows, columns, queries, metric, **options):
    matrix = documents(rows + queries, columns, metric, **options)
    return matrix[:rows], matrix[rows:]


def without_empty_sections(*matrices):
    """Dense rows with the same distances, to the bit: only whole sections of 4,096 columns are cut out."""
    columns = np.unique(np.concatenate([matrix.indices for matrix in matrices]))
    sections = np.unique(columns // 4096)
    dense = []
    for matrix in matrices:
        moved = np.searchsorted(sections, matrix.indices // 4096) * 4096 + matrix.indices % 4096
        dense.append(sparse.csr_array((matrix.data, moved, matrix.indptr), (matrix.shape[0], 4096 * len(sections))))
    return [matrix.toarray() for matrix in dense]
