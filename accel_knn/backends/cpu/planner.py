"""Chooses a block's sources by comparing what each says it would cost. No choice can change an answer.

Most shortcuts cost more to build than a few queries save. So the planner counts the queries that it has served, and
builds one once that many would have repaid it, which at worst costs twice as much as knowing the future.
"""

import math

from ...runtime.job import Job
from .sources.base import Demand, Source

BUILD_MIN_QUERIES = 64  # A smaller search of an index never stops to build anything.
_USUAL_SEARCH = Demand(queries=1000, k=10)  # what `prepare_all` builds for
_MANY_QUERIES = 1e15


class Planner:
    def __init__(self, sources: list[Source], expected_queries: float, job: Job) -> None:
        """The first source never gives up. An index expects infinitely many queries."""
        self.sources = sources
        self._is_index = expected_queries == math.inf
        self._queries_announced = 0 if self._is_index else expected_queries  # of one search, which comes in batches
        self._queries_seen = 0.0
        for source in sources:
            while self._is_index and source.built_with_index and source.setup_work():
                source.set_up(job)
        self.quickest_at_once = min(sources, key=lambda source: source.work_at_once())

    def plan(self, demand: Demand, job: Job) -> list[tuple[Source, float]]:
        """The sources to try in turn, each with what a query would cost the next. The last never gives up."""
        self._queries_seen += demand.queries * demand.share
        costs = {source: source.query_work(demand) for source in self.build_for(demand, job)}
        order = sorted(costs, key=costs.__getitem__)
        order = order[: 1 + next(place for place, source in enumerate(order) if not source.may_give_up)]
        job.plan.update({source.name: costs[source] / costs[self.sources[0]] for source in order})
        return list(zip(order, [*(costs[source] for source in order[1:]), math.inf], strict=True))

    def build_for(self, demand: Demand, job: Job) -> list[Source]:
        """Build what the queries so far repay. Returns the first source, and the others that are ready."""
        if demand.queries >= BUILD_MIN_QUERIES or not self._is_index:
            unmasked = max(self._queries_seen, self._queries_announced) / max(demand.share, 1e-9)
            self._build_cheapest(demand, max(demand.queries, unmasked), job)
        return [self.sources[0], *(source for source in self.sources[1:] if not source.setup_work())]

    def prepare_all(self, job: Job) -> None:
        self._build_cheapest(_USUAL_SEARCH, _MANY_QUERIES, job)

    def _build_cheapest(self, demand: Demand, queries: float, job: Job) -> None:
        """Each step of setting up tells more about the rows, so the sources are compared again after it."""

        def total_work(source: Source) -> float:
            return source.setup_work() + queries * source.query_work(demand)

        while (cheapest := min(self.sources, key=total_work)).setup_work():
            cheapest.set_up(job)
            self.quickest_at_once = min(self.sources, key=lambda source: source.work_at_once())
