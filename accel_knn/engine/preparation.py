"""`Index.prepare`: does ahead of time what searches would otherwise do when they first need it."""

from dataclasses import replace

import numpy as np

from ..backends import quickest_once_loaded
from ..corpus import Corpus
from ..inputs.rows import wrap
from ..runtime.background import Attempt
from ..runtime.gpu_arrays import to_host
from ..runtime.job import Job
from .driver import Search
from .fast_path import nearest_at_once

# Back ends compile a kernel when it is first used, and choose kernels by the number of queries and by k.
_REHEARSED_QUERY_COUNTS = (16, 32, 64)
_QUERIES_FOR_FEW_ROWS = 256  # Only a source for few rows needs so many. On many rows they would double the time.
_TYPICAL_QUERY_COUNT = 64
_LARGE_K = 128
_FEW_ROWS = 4096  # also as many as are rehearsed of a file


def prepare(corpus: Corpus, job: Job) -> None:
    if not len(corpus.rows):
        return
    backend = quickest_once_loaded(
        corpus.backend, corpus.request(corpus.rows.part(slice(_TYPICAL_QUERY_COUNT)), 1, job)
    )
    corpus = replace(corpus, backend=backend.name)  # The copy shares its prepared blocks with the original.
    if corpus.resident:
        for _, block in corpus.kept_blocks(backend, job):
            block.prepare_all(job)
    else:
        corpus.read_through()
        corpus = corpus.selected(np.arange(min(len(corpus.rows), _FEW_ROWS)))
    waiting = Attempt()
    waiting.commit()  # Otherwise the reference would stand in, and leave the compiling to the background.
    waiting.run(_rehearse, corpus, job)


def _rehearse(corpus: Corpus, job: Job) -> None:
    """Run small searches of each kind, with the first rows as queries, and drop the results."""
    count = len(corpus.rows)
    for queries in (*_REHEARSED_QUERY_COUNTS, *[_QUERIES_FOR_FEW_ROWS] * (count <= _FEW_ROWS)):
        Search(corpus, wrap(corpus.take(np.arange(queries) % count))).nearest(1, job)
    one = Search(corpus, wrap(corpus.rows[:1]))
    one.nearest(1, job)
    nearest_at_once(corpus, one.queries.unwrapped, 1)
    found = replace(one, mask=np.ones(count, bool)).nearest(min(_LARGE_K, count), job)
    one.within(float(to_host(found.distances)[0, -1]), job)
