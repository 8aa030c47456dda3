"""Reading and writing on threads of their own, while the caller searches.

A thread is waited for at the end, so give it nothing that could block for ever, such as a pipe.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")


@contextmanager
def read_ahead(items: Iterator[Item], count: int = 2) -> Iterator[Iterator[Item]]:
    """The same items, of which up to `count` are made before they are asked for, starting now. No item is None."""
    thread = ThreadPoolExecutor(1, "accel_knn")
    upcoming = deque(thread.submit(next, items, None) for _ in range(count))

    def take() -> Any:
        upcoming.append(thread.submit(next, items, None))
        return upcoming.popleft().result()

    try:
        yield iter(take, None)
    finally:
        thread.shutdown(cancel_futures=True)


@contextmanager
def write_behind(write: Callable[..., object]) -> Iterator[Callable[..., None]]:
    """A `write` that waits only for the call before. Its error is raised by the next call, or at the end."""
    under_way: list[Future] = []

    def start(*arguments: Any) -> None:
        finish()
        under_way.append(thread.submit(write, *arguments))

    def finish() -> None:
        while under_way:
            under_way.pop().result()

    with ThreadPoolExecutor(1, "accel_knn") as thread:
        yield start
        finish()
