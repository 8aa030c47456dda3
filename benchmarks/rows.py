"""Every row of the published tables. Rows that name one workload share one measurement of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from accel_knn.bench.comparison import Phase
from accel_knn.bench.workloads import Contender, Problem, Task, Workload, in_short_calls, standard_normal

from . import generated_rows as generated
from . import other_tasks, process_tasks, real_rows, search_tasks
from .generated_rows import Make, changed, own_queries

_WIDEST_FOR_EVERY_TREE = 32


@dataclass(frozen=True)
class Row:
    """One figure: the fastest peer's time over ours."""

    name: str
    workload: Workload
    target: float
    phase: Phase = "search"
    setting: str | None = None  # which of our contenders, if not the workload's first
    against: tuple[str, Workload] | None = None  # In place of a peer: a name for our time on another workload, and it.
    most_bytes: float | None = None  # a target for the size of our index over that of its input
    in_readme: bool = False


def _scans_and_one_tree(contender: Contender) -> bool:
    """For rows that no tree can prune. One enters to show that, and the others would only take time to build."""
    return contender.setting not in ("balanced", "unbalanced", "k-d tree") and contender.library != "pykdtree"


def _only(library: str) -> Callable[[Contender], bool]:
    return lambda contender: contender.ours or contender.library == library


def workload(
    problem: Problem, make: Make = standard_normal, task: Task = search_tasks.SEARCH, **fields: object
) -> Workload:
    if problem.columns > _WIDEST_FOR_EVERY_TREE:
        fields.setdefault("enters", _scans_and_one_tree)
    return Workload(task, problem, make, **{"seconds": 2} | fields)


def real(problem: Problem, make: Make, task: Task = search_tasks.SEARCH_AND_BUILD, **fields: object) -> Workload:
    """Every tree enters, and there is time for longer heats and more turns."""
    return Workload(task, problem, make, shortest_seconds=0.3, seconds=6, **fields)


def graph(searched: Workload) -> Workload:
    problem = replace(searched.problem, k=15)
    return real(problem, own_queries(searched.make), search_tasks.GRAPH_AGAINST_APPROXIMATE)


with_build = partial(Row, phase="with_build", setting=search_tasks.UNPREPARED.setting)

FLIGHTS = real(Problem(315_724, 15, 10_000), real_rows.flights)
ONE_HOT = real(Problem(315_724, 138, 10_000), real_rows.one_hot_flights)
COMPONENTS = real(Problem(60_000, 50, 10_000), real_rows.components)
PATCHES = real(Problem(950_000, 25, 10_000), real_rows.patches)
TENTH_OF_PATCHES = replace(PATCHES, problem=Problem(95_000, 25, 10_000), task=search_tasks.OUR_SEARCH, seconds=2)
SENTENCES = real(Problem(42_000, 384, 10_000, metric="cosine"), real_rows.sentences)
SCANNED_SENTENCES = replace(SENTENCES, task=search_tasks.PLAIN_SCAN, seconds=2)
FASHION = real(Problem(60_000, 784, 2_000), real_rows.fashion_mnist, calls=2, enters=_scans_and_one_tree)

REAL_ROWS = [
    Row("Flights", FLIGHTS, 8, in_readme=True),
    Row("Flights, one-hot", ONE_HOT, 12, in_readme=True),
    Row("Components", COMPONENTS, 5, in_readme=True),
    Row("Patches", PATCHES, 10, in_readme=True),
    Row("Sentences, cosine", SENTENCES, 3, in_readme=True),
    Row("Fashion-MNIST", FASHION, 8, in_readme=True),
    Row("Fashion-MNIST, first call, not prepared", FASHION, 4, "first_call", search_tasks.UNPREPARED.setting),
    Row("Fashion-MNIST, later call, not prepared", FASHION, 8, "search", search_tasks.UNPREPARED.setting),
    with_build("Flights, with the build", FLIGHTS, 1.2, in_readme=True),
    with_build("Flights, one-hot, with the build", ONE_HOT, 1.2),
    with_build("Components, with the build", COMPONENTS, 1.2),
    with_build("Patches, with the build", PATCHES, 1.2),
    with_build("Sentences, with the build", SENTENCES, 1.2),
    Row("Sentences, against our plain scan", SENTENCES, 2, against=("Our plain scan", SCANNED_SENTENCES)),
    Row("Patches, against a tenth of its rows", PATCHES, 0.25, against=("Ours on the tenth", TENTH_OF_PATCHES)),
    Row("The whole graph of Flights, k = 15", graph(FLIGHTS), 1, "with_build"),
    Row("The whole graph of Components, k = 15", graph(COMPONENTS), 1, "with_build"),
    Row("The whole graph of Sentences, k = 15", graph(SENTENCES), 0.35, "with_build"),
]


def assignment(rows: int, columns: int) -> Row:
    problem = Problem(rows, columns, 300_000, k=1)
    return Row(f"k-means assignment, {rows} × {columns}", workload(problem, enters=_only("FAISS")), 1)


def add_and_search(rows: int, target: float) -> Row:
    problem = Problem(rows, 128, 200, batch=1)
    return Row(f"Add one row, then search {rows:,}", workload(problem, task=search_tasks.ADD_AND_SEARCH), target)


MEDIUM_SHAPE = Problem(200_000, 128, 2_000)
WIDE_SHAPE = Problem(50_000, 768, 2_000)
WIDE = workload(WIDE_SHAPE)
WIDE_COSINE = workload(replace(WIDE_SHAPE, metric="cosine"))
SMALL_SCRIPT = workload(
    Problem(10_000, 32, 1_000), process_tasks.saved_arrays, process_tasks.FRESH_PROCESS, enters=_only("scikit-learn")
)

CLIFFS = [
    *(assignment(*shape) for shape in [(8, 2), (256, 2), (64, 32), (8, 768), (256, 768)]),
    Row("All rows are duplicates", workload(Problem(100_000, 64, 1_000), generated.duplicated(1)), 1),
    Row("Half the rows are duplicates", workload(Problem(100_000, 64, 1_000), generated.duplicated(0.5)), 1),
    add_and_search(1_000, 0.3),
    add_and_search(20_000, 1),
    Row(
        "Radius search, 1,400,000 sorted hits",
        workload(Problem(100_000, 32, 1_000), generated.with_radius(1_400), other_tasks.RADIUS_SEARCH),
        1.5,
    ),
    Row("Few, very wide rows", workload(Problem(200, 70_000, 100)), 1),
    Row("Two clusters 10,000 σ apart", workload(MEDIUM_SHAPE, generated.clustered(2, 10_000)), 2),
    Row("Cosine, against Euclidean", WIDE_COSINE, 0.95, against=("Our Euclidean search", WIDE)),
    Row("Euclidean matrix", workload(Problem(20_000, 128, 2_000), task=other_tasks.MATRIX), 1),
    Row("Fresh process, empty cache, small job", SMALL_SCRIPT, 1, setting="empty cache"),
]


def narrow_type(name: str, narrow: Callable[[np.ndarray], np.ndarray], most_bytes: float) -> Row:
    """The float32 index holds the same values."""
    ours = partial(workload, replace(MEDIUM_SHAPE, queries=1_000), task=search_tasks.OUR_SEARCH)
    widened = ours(changed(lambda values: narrow(values).astype(np.float32)))
    return Row(name, ours(changed(narrow)), 1, against=("Our float32 index", widened), most_bytes=most_bytes)


def tf_idf(name: str, columns: int, **options: object) -> Row:
    problem = Problem(115_659, columns, 2_000, metric="cosine")
    return Row(name, workload(problem, real_rows.tf_idf(**options), search_tasks.SPARSE_SEARCH), 2)


MEDIUM = workload(MEDIUM_SHAPE)
PLAIN_SEARCH = ("Our plain search", MEDIUM)
INNER_PRODUCT = workload(replace(SENTENCES.problem, metric="inner_product"), real_rows.sentences_of_many_lengths)
TANIMOTO = workload(
    Problem(1_000_000, 256, 500, metric="tanimoto"), real_rows.fingerprints, search_tasks.TANIMOTO_SEARCH, turns=1
)
FLOAT64_FLIGHTS = own_queries(changed(lambda values: values.astype(np.float64), real_rows.flights))

NEW_KINDS = [
    Row("Inner product, Sentences of log-normal length", INNER_PRODUCT, 2),
    Row("Inner product, against our cosine", INNER_PRODUCT, 0.8, against=("Our cosine search", SENTENCES)),
    narrow_type("uint8 rows", generated.as_uint8, 2.3),
    narrow_type("float16 rows", lambda values: values.astype(np.float16), 1.7),
    Row(
        "100 rows excluded for each query",
        workload(MEDIUM_SHAPE, generated.with_exclusions, search_tasks.EXCLUDING),
        0.8,
        against=PLAIN_SEARCH,
    ),
    Row("1% of the rows removed", workload(MEDIUM_SHAPE, task=search_tasks.AFTER_REMOVAL), 0.8, against=PLAIN_SEARCH),
    tf_idf("TF-IDF of words", 55_366, analyzer="word"),
    tf_idf("TF-IDF of character triples", 14_942, analyzer="char_wb", ngram_range=(3, 3)),
    Row("Tanimoto, 2,048 bits", TANIMOTO, 3),
    Row("Haversine", workload(Problem(200_000, 2, 20_000, metric="haversine"), generated.places), 15),
    Row(
        "`LocalOutlierFactor`, Flights",
        workload(Problem(50_000, 15, 50_000, k=20), FLOAT64_FLIGHTS, other_tasks.OUTLIERS),
        8,
    ),
    Row(
        "`KNNImputer`, Flights",
        workload(Problem(50_000, 15, 50_000, k=5), real_rows.flights_with_gaps, other_tasks.IMPUTE, turns=1),
        8,
        "with_build",
    ),
]

THREE_COLUMNS = workload(Problem(500_000, 3, 10_000), task=search_tasks.SEARCH_AND_BUILD)
SCRIPT = workload(Problem(100_000, 32, 10_000), process_tasks.saved_arrays, process_tasks.FRESH_PROCESS)
CSV_TO_CSV = workload(
    Problem(100_000, 32, 100_000, k=5), process_tasks.saved_tables_and_models, process_tasks.CSV_TO_CSV, turns=1
)
CLASSIFY = workload(Problem(60_000, 784, 10_000, k=5), real_rows.fashion_mnist, other_tasks.CLASSIFY, turns=1)
OWN_NEIGHBORS = workload(Problem(50_000, 128, 50_000), own_queries(standard_normal), search_tasks.GRAPH, turns=1)
SWEEP = workload(Problem(20_000, 64, 40, k=40), generated.labelled_for_each_k, other_tasks.SWEEP)
TWO_THREADS = workload(replace(MEDIUM_SHAPE, queries=1_000), task=search_tasks.TWO_THREADS)

OTHERS = [
    Row("Medium: normal values, nothing to prune", MEDIUM, 7, in_readme=True),
    Row("Wide", WIDE, 5),
    Row("Wide, cosine", WIDE_COSINE, 4),
    Row("Narrow", workload(Problem(200_000, 16, 4_000)), 5),
    Row("Three columns", THREE_COLUMNS, 1.2),
    with_build("Three columns, with the build", THREE_COLUMNS, 1.2),
    Row("Hamming, 4,096 bits", workload(Problem(200_000, 128, 500, metric="hamming")), 12),
    Row("Hamming, 256 bits", workload(Problem(1_000_000, 8, 1_000, metric="hamming")), 8),
    Row("Hamming, 64 bits", workload(Problem(500_000, 2, 2_000, metric="hamming")), 14),
    Row("One query", workload(Problem(500_000, 128, 20, batch=1)), 5),
    Row("One query, small index", workload(Problem(1_000, 128, 1_000, batch=1)), 1 / 3),
    Row("k = 1,000", workload(Problem(200_000, 128, 1_000, k=1_000)), 3),
    Row("float64", workload(MEDIUM_SHAPE, changed(lambda values: values.astype(np.float64) * np.pi)), 5),
    Row("100 tight clusters", workload(MEDIUM_SHAPE, generated.clustered(100, 1_000)), 3),
    Row("Sorted from far to near", workload(MEDIUM_SHAPE, generated.far_to_near), 3),
    Row("Log-normal columns", workload(MEDIUM_SHAPE, changed(np.exp)), 3),
    Row("0/1 columns", workload(Problem(200_000, 24, 2_000), changed(lambda values: np.float32(values > 0))), 2),
    Row("Own neighbours", OWN_NEIGHBORS, 5),
    Row("`top_k` of a matrix", workload(Problem(20_000, 128, 2_000), generated.distance_matrix, other_tasks.TOP_K), 1),
    Row(
        "Two threads, against one",
        TWO_THREADS,
        1.8,
        against=("Ours on one thread", replace(TWO_THREADS, task=search_tasks.ONE_THREAD)),
    ),
    Row(
        "Fashion-MNIST, Manhattan", workload(Problem(60_000, 784, 200, metric="manhattan"), real_rows.fashion_mnist), 7
    ),
    Row("Fashion-MNIST, `fit` and `predict`", CLASSIFY, 6, "with_build"),
    Row("`sweep_k`, k = 1 to 40, 5 folds", SWEEP, 1),
    Row("Fresh process, warm cache", SCRIPT, 1.5, setting="warm cache"),
    Row("Fresh process, empty cache", SCRIPT, 1, setting="empty cache"),
    Row("`accel-knn predict`, CSV to CSV", CSV_TO_CSV, 3),
]

GRID = [
    Row(
        f"Grid: {columns:,} columns, k = {k:,}, batches of {queries:,}",
        workload(in_short_calls(Problem(100_000, columns, queries, k))),
        1,
    )
    for columns, k, queries in product((2, 8, 32, 128, 1_024), (1, 10, 1_000), (1, 30, 3_000))
]

# Each of these has a table in docs/speed.md. The grid runs only when it is asked for, to look for new cliffs.
PUBLISHED = {"real": REAL_ROWS, "cliffs": CLIFFS, "kinds": NEW_KINDS, "others": OTHERS}
GROUPS = PUBLISHED | {"grid": GRID}
