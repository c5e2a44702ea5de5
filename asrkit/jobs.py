"""Map a function over shards of work, with results in shard order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


def available_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)


class Jobs:
    """Threads in this process. Kernels release the interpreter lock, so threads run side by side."""

    machines = 1  # How many memories hold shards.

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or available_cores()

    def map(self, function: Callable[..., T], *columns: Iterable[Any], **shared: Any) -> Iterator[T]:
        """Yield `function(*row, **shared)` for each row of the columns, in order, holding few results at once.

        `function` must not itself call `map`, as it would wait for its own thread.
        """
        waiting: deque[Future[T]] = deque()
        try:
            for row in zip(*columns, strict=True):
                waiting.append(_pool(self.threads).submit(function, *row, **shared))
                if len(waiting) > 2 * self.threads:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            for future in waiting:
                future.cancel()

    def keep(self, function: Callable[..., Any], *columns: Iterable[Any], **shared: Any) -> list[Any]:
        """Like `map`, but the results stay where they were computed. Use them only as a column of a later call."""
        return list(self.map(function, *columns, **shared))


@contextmanager
def open_jobs(count: int | None = None, cluster: str | None = None) -> Iterator[Jobs]:
    """`count` threads here or, if a cluster is named, as many workers there."""
    if cluster is None:
        yield Jobs(count)
        return
    from asrkit.cluster import open_cluster

    with open_cluster(cluster, count) as jobs:
        yield jobs
