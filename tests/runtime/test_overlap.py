import threading
from itertools import count

import pytest

from accel_knn.runtime.overlap import read_ahead, write_behind


def test_reading_starts_at_once_and_stays_a_few_items_ahead():
    numbers, started = count(), threading.Event()
    with read_ahead(started.set() or number for number in numbers) as items:
        assert started.wait(60)
        assert [next(items) for _ in range(5)] == [0, 1, 2, 3, 4]
    assert next(numbers) <= 7


def test_an_error_in_reading_comes_after_the_items_before_it():
    taken = []
    with pytest.raises(ZeroDivisionError), read_ahead(6 // number for number in (3, 2, 0, 1)) as items:
        taken.extend(items)
    assert taken == [2, 3]


@pytest.mark.parametrize("numbers", [(3, 2, 0), (3, 2, 0, 1)], ids=["in the last call", "before another"])
def test_an_error_in_writing_is_raised_and_nothing_is_written_after_it(numbers):
    written = []
    with pytest.raises(ZeroDivisionError), write_behind(lambda number: written.append(6 // number)) as write:
        for number in numbers:
            write(number)
    assert written == [2, 3]
