"""Every row of the benchmark. Rows that name one workload share one measurement of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from accel_knn.bench.comparison import Phase
from accel_knn.bench.workloads import Problem, TimedTask, Workload, in_short_calls, standard_normal

from . import generated_rows as generated
from . import many_cores, other_tasks, process_tasks, real_rows, search_tasks
from .generated_rows import Make, changed, own_queries


@dataclass(frozen=True)
class Row:
    """One figure: the fastest peer's time over ours."""

    name: str
    workload: Workload
    phase: Phase = "search"
    setting: str | None = None  # which of our contenders, if not the workload's first
    against: tuple[str, Workload] | None = None  # In place of a peer: a name for our time on another workload, and it.
    in_readme: bool = False


@dataclass(frozen=True)
class Solo:
    """Figures of ours that have no peer."""

    name: str
    measure: Callable[[Any], list[float]]  # from the problem
    problem: Problem | None
    wording: str  # a format for those figures


def workload(
    problem: Problem, make: Make = standard_normal, task: TimedTask = search_tasks.SEARCH, **fields: Any
) -> Workload:
    return Workload(task, problem, make, **fields)


def graph(searched: Workload) -> Workload:
    problem = replace(searched.problem, k=15)
    return workload(problem, own_queries(searched.make), search_tasks.GRAPH_AGAINST_APPROXIMATE, turns=1)


def predict(queries: int, turns: int) -> Workload:
    problem = Problem(100_000, 30, queries, k=5)
    return workload(problem, process_tasks.saved_tables_and_models, process_tasks.CSV_TO_CSV, turns=turns)


def matrix(name: str, columns: int, make: Make, **fields: Any) -> Row:
    return Row(
        f"Matrix of {name}", workload(Problem(20_000, columns, 2_000), make, other_tasks.MATRIX, turns=3), **fields
    )


def sparse(name: str, columns: int, make: Make) -> Row:
    return Row(name, workload(Problem(115_659, columns, 2_000, metric="cosine"), make, search_tasks.SPARSE_SEARCH))


def clouds(count: int, points: int, k: int) -> Row:
    problem = Problem(points, 3, count, k)
    return Row(f"{count:,} clouds, k = {k}", workload(problem, generated.clouds, search_tasks.CLOUDS))


def simulation(name: str, searched: Workload) -> Solo:
    problem = replace(searched.problem, queries=10_000)
    return Solo(f"{name}, simulated", partial(many_cores.gains, searched.make), problem, "build {:.1f}, search {:.1f}")


def assignment(rows: int, columns: int) -> Row:
    problem = Problem(rows, columns, 300_000, k=1)
    return Row(f"k-means assignment, {rows} × {columns}", workload(problem, task=search_tasks.FAISS_SEARCH))


def add_and_search(rows: int) -> Row:
    problem = Problem(rows, 128, 200, batch=1)
    return Row(f"Add one row, then search {rows:,}", workload(problem, task=search_tasks.ADD_AND_SEARCH))


def narrow_type(name: str, narrow: Callable[[np.ndarray], np.ndarray]) -> Row:
    """The float32 index holds the same values."""
    ours = partial(workload, replace(MEDIUM_SHAPE, queries=1_000), task=search_tasks.OUR_SEARCH)
    widened = ours(changed(lambda values: narrow(values).astype(np.float32)))
    return Row(name, ours(changed(narrow)), against=("Our float32 index", widened))


def embeddings(name: str, problem: Problem, make: Make) -> list[Row]:
    def without_an_index(metric: str) -> Workload:
        return workload(replace(problem, metric=metric), make, search_tasks.NO_INDEX)

    return [
        Row(f"{name}, k = 100", workload(replace(problem, k=100), make)),
        Row(f"{name}, `search`, Euclidean", without_an_index("euclidean"), "with_build"),
        Row(f"{name}, `search`, cosine", without_an_index("cosine"), "with_build"),
    ]


real = partial(workload, task=search_tasks.SEARCH_AND_BUILD, shortest_seconds=0.2)
with_build = partial(Row, phase="with_build", setting=search_tasks.UNPREPARED.setting)

SMALL_SCRIPT = workload(Problem(11_000, 30, 1_000), process_tasks.saved_arrays, process_tasks.WARM_PROCESS, turns=5)
SCRIPT = workload(Problem(110_000, 30, 9_000), process_tasks.saved_arrays, process_tasks.WARM_AND_COLD_PROCESS)

WHOLE_JOBS = [
    Row("Script, small", SMALL_SCRIPT),
    Row("Script, from start to exit", SCRIPT, setting="warm cache", in_readme=True),
    Row("Script, empty cache", SCRIPT, setting="empty cache"),
    Row("`predict`, 100 rows", predict(100, turns=3)),
    Row("`predict`, CSV to CSV", predict(100_000, turns=1), in_readme=True),
    Solo(
        "`predict`, peak memory with categories",
        process_tasks.peak_megabytes_with_categories,
        Problem(250_000, 7, 100, k=5),
        "{:,.0f} MB",
    ),
    Solo("`accel-knn warm-up`", process_tasks.warm_up_seconds, None, "{:.0f} s"),
]

FLIGHTS = real(Problem(315_724, 15, 10_000), real_rows.flights)
ONE_HOT = real(Problem(315_724, 138, 10_000), real_rows.one_hot_flights)
COMPONENTS = real(Problem(60_000, 50, 10_000), real_rows.components)
PATCHES = real(Problem(950_000, 25, 10_000), real_rows.patches)
SENTENCES = real(Problem(42_000, 384, 10_000, metric="cosine"), real_rows.sentences)
FASHION = real(Problem(60_000, 784, 2_000), real_rows.fashion_mnist)
TWO_COLUMNS = workload(
    Problem(315_724, 2, 10_000), own_queries(real_rows.two_columns_of_flights), search_tasks.GRAPH_AGAINST_PYKDTREE
)

REAL_ROWS = [
    Row("Flights", FLIGHTS, in_readme=True),
    with_build("Flights, with the build", FLIGHTS, in_readme=True),
    Row("Flights, one query", workload(Problem(315_724, 15, 200, batch=1), real_rows.flights)),
    Row("Flights, graph of two columns, with the build", TWO_COLUMNS, "with_build"),
    Row("Flights, one-hot", ONE_HOT),
    Row("Components", COMPONENTS),
    Row("Patches", PATCHES),
    Row("Fashion-MNIST", FASHION, in_readme=True),
    Row("Sentences, cosine", SENTENCES, in_readme=True),
    *embeddings("Sentences", replace(SENTENCES.problem, queries=5_000), real_rows.sentences),
    sparse("TF-IDF of words", 55_366, real_rows.tf_idf("word")),
    sparse("Word counts", 55_402, real_rows.tf_idf("counts", use_idf=False, token_pattern=r"\w+")),
]

OWN_SENTENCES = workload(Problem(6_000, 384, 6_000), own_queries(real_rows.sentences), other_tasks.SYMMETRIC_MATRIX)

MATRICES = [
    matrix("Sentences", 384, real_rows.sentences, in_readme=True),
    Row("Matrix of Sentences, `Y=None`", OWN_SENTENCES),
    matrix("Fashion-MNIST", 784, real_rows.fashion_mnist),
    matrix("its pixels, float32", 784, changed(np.float32, real_rows.pixels)),
    matrix("its pixels, uint8", 784, real_rows.pixels),
    matrix("Components", 50, real_rows.components),
    matrix("Flights", 15, real_rows.flights),
]

MEDIUM_SHAPE = Problem(200_000, 128, 2_000)
MEDIUM = workload(MEDIUM_SHAPE)
WIDE = workload(Problem(50_000, 768, 2_000))
WIDE_COSINE = workload(replace(WIDE.problem, metric="cosine"))
THREE_COLUMNS = workload(Problem(500_000, 3, 10_000), task=search_tasks.SEARCH_AND_BUILD)
CLASSIFY = workload(Problem(60_000, 784, 10_000, k=5), real_rows.fashion_mnist, other_tasks.CLASSIFY, turns=1)
SWEEP = workload(Problem(20_000, 64, 40, k=40), generated.labelled_for_each_k, other_tasks.SWEEP)

OTHER_JOBS = [
    Row("Normal values, nothing to prune", MEDIUM, in_readme=True),
    Row("Three columns", THREE_COLUMNS),
    Row("One query", workload(Problem(500_000, 128, 20, batch=1))),
    Row("Hamming, 256 bits", workload(Problem(1_000_000, 8, 1_000, metric="hamming"))),
    clouds(2_000, 30, k=10),
    clouds(32, 1_024, k=20),
    Row("Fashion-MNIST, `fit` and `predict`", CLASSIFY, "with_build"),
    Row("`sweep_k`, k = 1 to 40, 5 folds", SWEEP),
]

MANY_CORES = [simulation("Flights", FLIGHTS), simulation("Sentences", SENTENCES), simulation("Normal values", MEDIUM)]

PLAIN_SEARCH = ("Our plain search", MEDIUM)
INNER_PRODUCT = workload(replace(SENTENCES.problem, metric="inner_product"), real_rows.sentences_of_many_lengths)
TENTH_OF_PATCHES = replace(PATCHES, problem=Problem(95_000, 25, 10_000), task=search_tasks.OUR_SEARCH)
TANIMOTO = workload(
    Problem(1_000_000, 256, 500, metric="tanimoto"), real_rows.fingerprints, search_tasks.TANIMOTO_SEARCH, turns=1
)
FLOAT64_FLIGHTS = own_queries(changed(lambda values: values.astype(np.float64), real_rows.flights))
OUTLIERS = workload(Problem(50_000, 15, 50_000, k=20), FLOAT64_FLIGHTS, other_tasks.OUTLIERS)
IMPUTE = workload(Problem(50_000, 15, 50_000, k=5), real_rows.flights_with_gaps, other_tasks.IMPUTE, turns=1)
RADIUS = workload(Problem(100_000, 32, 1_000), generated.with_radius(1_400), other_tasks.RADIUS_SEARCH)
EXCLUDING = workload(MEDIUM_SHAPE, generated.with_exclusions, search_tasks.EXCLUDING)
OWN_NEIGHBORS = workload(Problem(50_000, 128, 50_000), own_queries(standard_normal), search_tasks.GRAPH, turns=1)
TWO_THREADS = workload(replace(MEDIUM_SHAPE, queries=1_000), task=search_tasks.TWO_THREADS)
ONE_THREAD = replace(TWO_THREADS, task=search_tasks.ONE_THREAD)

MORE_ROWS = [
    with_build("Flights, one-hot, with the build", ONE_HOT),
    with_build("Components, with the build", COMPONENTS),
    with_build("Patches, with the build", PATCHES),
    with_build("Sentences, with the build", SENTENCES),
    with_build("Fashion-MNIST, with the build", FASHION),
    with_build("Three columns, with the build", THREE_COLUMNS),
    Row("Patches, against a tenth of its rows", PATCHES, against=("Ours on the tenth", TENTH_OF_PATCHES)),
    Row("The whole graph of Flights, k = 15", graph(FLIGHTS), "with_build"),
    Row("The whole graph of Components, k = 15", graph(COMPONENTS), "with_build"),
    Row("The whole graph of Sentences, k = 15", graph(SENTENCES), "with_build"),
    *(assignment(*shape) for shape in [(8, 2), (256, 2), (64, 32), (8, 768), (256, 768)]),
    Row("All rows are duplicates", workload(Problem(100_000, 64, 1_000), generated.duplicated(1))),
    Row("Half the rows are duplicates", workload(Problem(100_000, 64, 1_000), generated.duplicated(0.5))),
    add_and_search(1_000),
    add_and_search(20_000),
    Row("Radius search, 1,400,000 sorted hits", RADIUS),
    Row("Few, very wide rows", workload(Problem(200, 70_000, 100))),
    Row("Two clusters 10,000 σ apart", workload(MEDIUM_SHAPE, generated.clustered(2, 10_000))),
    Row("Cosine, against Euclidean", WIDE_COSINE, against=("Our Euclidean search", WIDE)),
    Row("Euclidean matrix", workload(Problem(20_000, 128, 2_000), task=other_tasks.MATRIX)),
    Row("Inner product, Sentences of log-normal length", INNER_PRODUCT),
    Row("Inner product, against our cosine", INNER_PRODUCT, against=("Our cosine search", SENTENCES)),
    narrow_type("uint8 rows", generated.as_uint8),
    narrow_type("float16 rows", lambda values: values.astype(np.float16)),
    Row("100 rows excluded for each query", EXCLUDING, against=PLAIN_SEARCH),
    Row("1% of the rows removed", workload(MEDIUM_SHAPE, task=search_tasks.AFTER_REMOVAL), against=PLAIN_SEARCH),
    sparse("TF-IDF of character triples", 14_942, real_rows.tf_idf("char_wb", analyzer="char_wb", ngram_range=(3, 3))),
    Row("Tanimoto, 2,048 bits", TANIMOTO),
    Row("Haversine", workload(Problem(200_000, 2, 20_000, metric="haversine"), generated.places)),
    Row("`LocalOutlierFactor`, Flights", OUTLIERS),
    Row("`KNNImputer`, Flights", IMPUTE, "with_build"),
    Row("Wide", WIDE),
    Row("Wide, cosine", WIDE_COSINE),
    Row("Narrow", workload(Problem(200_000, 16, 4_000))),
    Row("Hamming, 4,096 bits", workload(Problem(200_000, 128, 500, metric="hamming"))),
    Row("Hamming, 64 bits", workload(Problem(500_000, 2, 2_000, metric="hamming"))),
    Row("One query, small index", workload(Problem(1_000, 128, 1_000, batch=1))),
    Row("k = 1,000", workload(Problem(200_000, 128, 1_000, k=1_000))),
    Row("float64", workload(MEDIUM_SHAPE, changed(lambda values: values.astype(np.float64) * np.pi))),
    Row("100 tight clusters", workload(MEDIUM_SHAPE, generated.clustered(100, 1_000))),
    Row("Sorted from far to near", workload(MEDIUM_SHAPE, generated.far_to_near)),
    Row("Log-normal columns", workload(MEDIUM_SHAPE, changed(np.exp))),
    Row("0/1 columns", workload(Problem(200_000, 24, 2_000), changed(lambda values: np.float32(values > 0)))),
    Row("Own neighbours", OWN_NEIGHBORS),
    Row("`top_k` of a matrix", workload(Problem(20_000, 128, 2_000), generated.distance_matrix, other_tasks.TOP_K)),
    Row("Two threads, against one", TWO_THREADS, against=("Ours on one thread", ONE_THREAD)),
    Row("Fashion-MNIST, Manhattan", workload(Problem(60_000, 784, 200, metric="manhattan"), real_rows.fashion_mnist)),
]

ALL_SENTENCES = Problem(175_000, 384, 5_000, metric="cosine")
LONG_ROWS = [
    Row("All sentences", workload(ALL_SENTENCES, real_rows.all_sentences)),
    *embeddings("All sentences", ALL_SENTENCES, real_rows.all_sentences),
]

GRID = [
    Row(
        f"Grid: {columns:,} columns, k = {k:,}, batches of {queries:,}",
        workload(in_short_calls(Problem(100_000, columns, queries, k))),
    )
    for columns, k, queries in product((2, 8, 32, 128, 1_024), (1, 10, 1_000), (1, 30, 3_000))
]

# Each of these has a table in docs/speed.md. That of "more" holds only the rows that a peer wins.
PUBLISHED: dict[str, list] = {
    "jobs": WHOLE_JOBS,
    "real": REAL_ROWS,
    "matrices": MATRICES,
    "others": OTHER_JOBS,
    "cores": MANY_CORES,
    "more": MORE_ROWS,
}
# These run only when asked for. The first takes long to embed, and the second looks for losses that no row shows.
GROUPS = PUBLISHED | {"long": LONG_ROWS, "grid": GRID}
HEADLINE = [row for group in PUBLISHED.values() for row in group if isinstance(row, Row) and row.in_readme]
