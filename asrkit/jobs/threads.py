"""`Jobs` on threads, which is also the interface that a cluster offers."""

import ctypes
import operator
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

from asrkit.jobs.sums import Subtree, sum_subtrees

T = TypeVar("T")


def available_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)


class _RunningTasks:
    """The threads that are inside a task of one `map`."""

    def __init__(self) -> None:
        self._threads: set[int] = set()

    def run(self, function: Callable[..., T], row: tuple[Any, ...], shared: dict[str, Any]) -> T:
        try:
            self._threads.add(threading.get_ident())
            return function(*row, **shared)
        finally:
            self._threads.discard(threading.get_ident())

    def interrupt(self) -> None:
        """Raise `KeyboardInterrupt` in each, which Python does for the main thread alone."""
        for thread in list(self._threads):
            if thread in self._threads:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt))


def one_blas_thread() -> AbstractContextManager[object]:
    """Hold BLAS to one thread from now until the end of the block, so that sums do not depend on the core count."""
    import scipy.linalg  # noqa: F401  It brings a second BLAS, which must be loaded to be limited.
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1)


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
        running = _RunningTasks()
        try:
            for row in zip(*columns, strict=True):
                waiting.append(_pool(self.threads).submit(running.run, function, row, shared))
                if len(waiting) > 2 * self.threads:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            for future in waiting:
                future.cancel()
            if isinstance(sys.exception(), KeyboardInterrupt):
                running.interrupt()

    def total(self, function: Callable[..., T], *columns: Iterable[Any], **shared: Any) -> T:
        """The sum of what `map` would yield, rounded alike for any number of jobs. A result may be added to."""
        terms = (Subtree(number, 1, term) for number, term in enumerate(self.map(function, *columns, **shared)))
        return sum_subtrees(terms, operator.iadd)

    def keep(self, function: Callable[..., Any], *columns: Iterable[Any], **shared: Any) -> list[Any]:
        """Like `map`, but the results stay where they were computed. Use them only as a column of a later call."""
        return list(self.map(function, *columns, **shared))
