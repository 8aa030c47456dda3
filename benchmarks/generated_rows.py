"""Generated rows, each kind made to find one weakness."""

from collections.abc import Callable

import numpy as np

import accel_knn as ak
from accel_knn.bench.workloads import Arrays, Problem, standard_normal

Make = Callable[[Problem], Arrays]


def changed(change: Callable[[np.ndarray], np.ndarray], make: Make = standard_normal) -> Make:
    """The same change to the rows and to the queries."""
    return lambda problem: {name: change(values) for name, values in make(problem).items()}


def own_queries(make: Make) -> Make:
    return lambda problem: dict.fromkeys(["data", "queries"], make(problem)["data"])


def far_to_near(problem: Problem) -> Arrays:
    """The rows come in order of falling distance from a point, round which the queries lie close."""
    data, queries = standard_normal(problem).values()
    return {"data": data[np.argsort(-np.square(data).sum(axis=1))], "queries": queries / 10}


def clustered(count: int, spread: float) -> Make:
    """Standard normal clusters, whose centres lie about `spread` apart."""

    def make(problem: Problem) -> Arrays:
        random = np.random.default_rng(1)
        centres = random.standard_normal((count, problem.columns), np.float32) * (spread / (2 * problem.columns) ** 0.5)
        return changed(lambda values: values + centres[random.integers(count, size=len(values))])(problem)

    return make


def duplicated(share: float) -> Make:
    """That share of the rows are copies of one row, and that share of the queries lie close to it."""

    def make(problem: Problem) -> Arrays:
        random = np.random.default_rng(1)
        data, queries = standard_normal(problem).values()
        data[random.random(len(data)) < share] = data[0]
        near = random.random(len(queries)) < share
        queries[near] = data[0] + queries[near] / 10
        return {"data": data, "queries": queries}

    return make


def as_uint8(values: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(128 + 32 * values), 0, 255).astype(np.uint8)


def with_radius(hits_per_query: int) -> Make:
    def make(problem: Problem) -> Arrays:
        arrays = standard_normal(problem)
        sample = ak.pairwise_distances(arrays["queries"][:300], arrays["data"][:10_000])
        return arrays | {"radius": float(np.quantile(sample, min(1, hits_per_query / problem.rows)))}

    return make


def with_exclusions(problem: Problem) -> Arrays:
    """Each query excludes 100 rows, among them its 5 nearest, so that an exclusion that is ignored shows."""
    arrays = standard_normal(problem)
    exclude = np.random.default_rng(1).integers(problem.rows, size=(problem.queries, 100))
    exclude[:, :5] = ak.search(arrays["data"], arrays["queries"], 5).indices
    return arrays | {"exclude": exclude}


def places(problem: Problem) -> Arrays:
    """Latitudes and longitudes round 2,000 towns of log-normal size."""
    random = np.random.default_rng(0)
    towns = np.column_stack([np.arcsin(random.uniform(-0.95, 0.95, 2_000)), random.uniform(-3.1, 3.1, 2_000)])
    sizes = random.lognormal(0, 1, len(towns))
    return {
        name: random.choice(towns, count, p=sizes / sizes.sum()) + random.normal(0, 2e-3, (count, 2))
        for name, count in (("data", problem.rows), ("queries", problem.queries))
    }


def clouds(problem: Problem) -> Arrays:
    """As many clouds as the problem has queries. Each one's points are their own queries."""
    points = np.random.default_rng(0).standard_normal((problem.queries, problem.rows, problem.columns), np.float32)
    return {"data": points, "queries": points}


def labelled_for_each_k(problem: Problem) -> Arrays:
    """A row's class is the largest of its first four columns. The values of k take the place of the queries."""
    data = standard_normal(problem)["data"]
    return {"data": data, "labels": data[:, :4].argmax(axis=1), "queries": np.arange(1, problem.k + 1)}


def distance_matrix(problem: Problem) -> Arrays:
    """Its rows take the place of the queries."""
    arrays = standard_normal(problem)
    return arrays | {"queries": ak.pairwise_distances(arrays["queries"], arrays["data"])}
