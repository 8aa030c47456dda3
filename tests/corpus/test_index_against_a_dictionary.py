"""Whatever is done to an index, it answers as a search of a plain dictionary of its rows would."""

import copy
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import accel_knn as ak

COLUMNS = 5
# Few values, so that distances often tie. The later types cannot hold the earlier ones' values, and widen the index.
VALUES = {"u1": [0, 1, 200], "i1": [-100, 0, 1], "f2": [0, 0.5, 1], "f4": [0, 1, 1 + 2**-20], "f8": [0, 0.1, 1]}
seeds = st.integers(0, 2**16).map(np.random.default_rng)


class IndexAndDictionary(RuleBasedStateMachine):
    @initialize(kind=st.sampled_from([None, int, str]), backend=st.sampled_from(["numpy", "numba"]))
    def start(self, kind, backend):
        self.kind = kind
        self.backend = backend
        self.index = ak.Index.empty(COLUMNS, backend=backend)
        self.rows = {}  # in the order in which they were added
        self.rows_ever_added = 0
        self.folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)

    def teardown(self):
        if hasattr(self, "folder"):
            self.folder.cleanup()

    def some_ids(self, random, count):
        ids = list(self.rows)
        return [ids[place] for place in random.permutation(len(ids))[:count]]

    def ranked(self, query, ids):
        """(distance, id) for those ids. The sort is stable, so ties stay in the order of the dictionary."""
        ids = [each for each in self.rows if each in ids]
        rows = np.array([self.rows[each] for each in ids])
        distances = ak.pairwise_distances([query], rows, backend="numpy")[0].tolist() if ids else []
        return sorted(zip(distances, ids, strict=True), key=lambda pair: pair[0])

    @rule(random=seeds, count=st.integers(0, 12), dtype=st.sampled_from(list(VALUES)))
    def add(self, random, count, dtype):
        rows = random.choice(VALUES[dtype], (count, COLUMNS)).astype(dtype)
        if self.kind is None:
            ids = range(self.rows_ever_added, self.rows_ever_added + count)
        else:  # They come from a small pool, so that removed ids return.
            pool = map(self.kind, random.permutation(len(self.rows) + 15) - 3)
            ids = [each for each in pool if each not in self.rows][:count]
        self.index.add(rows, ids if self.kind else None)
        self.rows.update(zip(ids, rows.astype(np.float64), strict=True))
        self.rows_ever_added += count

    @rule(random=seeds, count=st.sampled_from([0, 1, 1, 1, 2, 6, 100]))
    def remove(self, random, count):
        ids = self.some_ids(random, count)
        self.index.remove(ids)
        for each in ids:
            del self.rows[each]
            with pytest.raises(KeyError):
                self.index.get(each)

    @precondition(lambda self: self.rows)
    @rule(random=seeds)
    def make_mistakes(self, random):
        (known,), unknown = self.some_ids(random, 1), (self.kind or int)(10**6)
        for mistake in (
            lambda: self.index.remove([known, unknown]),
            lambda: self.index.remove([known, known]),
            lambda: self.index.add(np.ones((2, COLUMNS)), [unknown, known]),
            lambda: self.index.add(np.full(COLUMNS, np.nan), unknown if self.kind else None),
        ):
            with pytest.raises(ValueError):
                mistake()

    @rule(way=st.sampled_from(["file", "mapped file", "pickle", "copy"]))
    def reopen(self, way):
        if way in ("pickle", "copy"):
            self.index = copy.copy(self.index) if way == "copy" else pickle.loads(pickle.dumps(self.index))
            return
        path = Path(tempfile.mkdtemp(dir=self.folder.name)) / "index"
        self.index.save(path)
        self.index = ak.Index.load(path, mmap=way == "mapped file", backend=self.backend)

    @rule()
    def prepare(self):
        self.index.prepare()

    @rule(random=seeds, k=st.integers(1, 6), filters=st.sets(st.sampled_from(["mask", "exclude", "candidates", "own"])))
    def search(self, random, k, filters):
        queries = list(self.rows.values()) if "own" in filters else random.choice(VALUES["f8"], (3, COLUMNS))
        on_offer = [set(self.rows) for _ in queries]
        options = {}
        if "own" in filters:
            on_offer = [set(self.rows) - {each} for each in self.rows]
        if "mask" in filters:
            options["mask"] = random.random(len(self.rows)) < 0.8
            kept = {each for each, keep in zip(self.rows, options["mask"], strict=True) if keep}
            on_offer = [ids & kept for ids in on_offer]
        if "exclude" in filters:
            options["exclude"] = [self.some_ids(random, random.integers(4)) for _ in queries]
            on_offer = [ids - set(listed) for ids, listed in zip(on_offer, options["exclude"], strict=True)]
        if "candidates" in filters:
            options["candidates"] = [self.some_ids(random, random.integers(2, 20)) * 2 for _ in queries]
            on_offer = [ids & set(listed) for ids, listed in zip(on_offer, options["candidates"], strict=True)]
        expected = list(map(self.ranked, queries, on_offer))
        given = None if "own" in filters else queries

        radius = random.choice([0, 1, 1.5, 200, np.inf])
        for most in (k, None):
            offsets, distances, ids = self.index.radius_search(given, radius, k=most, **options)
            found = list(zip(distances.tolist(), ids.tolist(), strict=True))
            for query, ranked in enumerate(expected):
                assert found[offsets[query] : offsets[query + 1]] == [p for p in ranked if p[0] <= radius][:most]

        if min(map(len, expected), default=0) < k:
            with pytest.raises(ValueError, match="more than"):
                self.index.search(given, k, **options)
            return
        distances, ids = self.index.search(given, k, **options)
        for query, ranked in enumerate(expected):
            assert list(zip(distances[query].tolist(), ids[query].tolist(), strict=True)) == ranked[:k]

    @rule(radius=st.sampled_from([0, 1, 150, np.inf]))
    def pairs(self, radius):
        ids, expected = list(self.rows), []
        for place, first in enumerate(ids):
            later = {second: distance for distance, second in self.ranked(self.rows[first], ids[place + 1 :])}
            expected += [(first, second, later[second]) for second in ids[place + 1 :] if later[second] <= radius]
        assert list(zip(*(part.tolist() for part in self.index.pairs(radius)), strict=True)) == expected

    @invariant()
    def holds_the_same_rows(self):
        assert self.index.ids.tolist() == list(self.rows)
        assert self.index.shape == (len(self.rows), COLUMNS)
        assert self.index.get(list(self.rows)).tolist() == [row.tolist() for row in self.rows.values()]


TestIndexAndDictionary = IndexAndDictionary.TestCase
TestIndexAndDictionary.settings = settings(stateful_step_count=20)
