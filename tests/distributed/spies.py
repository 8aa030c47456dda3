"""What the tests run inside workers, to see what those do."""

import time
from pathlib import Path

import psutil
import pytest
from distributed import get_worker
from sklearn.preprocessing import StandardScaler

from accel_knn import corpus
from accel_knn.engine import driver
from accel_knn.files import array_files

from ..helpers import normal

_patches = pytest.MonkeyPatch()
_events = []


def _before(owner, name, action):
    original = getattr(owner, name)

    def spied_on(*arguments):
        action(*arguments)
        return original(*arguments)

    _patches.setattr(owner, name, spied_on)


class _SpiedBackend:
    def __init__(self, backend):
        self._backend = backend

    def __getattr__(self, name):
        return getattr(self._backend, name)

    def prepare(self, *arguments):
        _events.extend(["prepare", self.name])
        time.sleep(0.01)  # so that threads which may race, do
        return self._backend.prepare(*arguments)


def start():
    choose_backend = corpus.choose_backend
    _events.clear()
    _patches.setattr(corpus, "choose_backend", lambda *arguments: _SpiedBackend(choose_backend(*arguments)))
    _before(driver.Search, "nearest", lambda search, k, job: _events.append(f"scan on {job.threads}"))
    _before(array_files.NpyShard, "runs", lambda shard, *span: _events.append(f"read {shard.path.name}"))


def stop():
    _patches.undo()


def events():
    return list(_events)


def set_variable(name, value):
    _patches.setenv(name, value)


def die_in_third_scan(mark):
    """Only the first worker to get that far, which leaves the folder `mark`."""
    scans = iter(range(1, 10**6))

    def die(*arguments):
        if next(scans) == 3:
            try:
                Path(mark).mkdir()
            except FileExistsError:
                return
            psutil.Process().kill()

    _before(driver.Search, "nearest", die)


def rows_made_on_a_worker(block_id=None):
    get_worker()  # raises anywhere else
    return normal(20, 8, seed=block_id[0])


class SpyingScaler(StandardScaler):
    def __setstate__(self, state):
        _events.append("estimator")
        super().__setstate__(state)
