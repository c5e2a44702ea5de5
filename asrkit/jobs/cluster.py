"""`Jobs` on a Dask cluster. Shards stay on their workers, so that only models and statistics travel."""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from subprocess import Popen
from typing import Any, NamedTuple, TypeVar

from asrkit import __version__
from asrkit.errors import AsrkitError
from asrkit.interrupts import cleaning_up
from asrkit.jobs.sums import Subtree, deal_terms, join_subtrees, sum_subtrees
from asrkit.jobs.threads import Jobs, available_cores
from asrkit.jobs.tls_errors import dask_setup
from asrkit.progress import log

try:
    import cloudpickle
    import cryptography  # noqa: F401  Dask makes keys with it.
    import dask
    import distributed

    from asrkit.jobs import tasks
    from asrkit.jobs.workers import HTTP_ADDRESS, QUEUES, key_folder, local_worker, queued_workers
except ImportError as error:
    raise AsrkitError(
        f"A cluster needs the package {error.name}. Run: pip install cryptography distributed dask-jobqueue"
    ) from None

T = TypeVar("T")
PATIENCE_SECONDS = 60.0  # For the last workers to start, and for any to return once all are gone.
_RELAYED_BYTES, RELAY_FAN_OUT = 1 << 20, 3
_RESUME = "Run the same command again to resume."
DASK_SETTINGS = {
    "distributed.scheduler.work-stealing": False,  # A shard that moves loses the frames that it remembers.
    "distributed.scheduler.http.routes": [],
    "distributed.admin.large-graph-warning-threshold": "4GB",
}


@dataclass(frozen=True, eq=False)
class _Kept:
    """One of the results of a task."""

    future: Any
    place: int
    home: list[str]  # the worker that it was sent to


class _Batch(NamedTuple):
    """The rows, by their numbers, that one worker gets as one task."""

    rows: dict[int, tuple[Any, ...]]
    home: list[str]


class _Broadcast(NamedTuple):
    data: bytes
    homes: list[list[str]]
    copies: list[Any]


class ClusterJobs(Jobs):
    """The workers of a Dask client. They must have this asrkit, and see its files under the same paths."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self._last_broadcast = _Broadcast(b"", [], [])
        workers = client.nthreads()
        self.threads, self.machines = max(sum(workers.values()), 1), max(len(workers), 1)

    def map(self, function: Callable[..., T], *columns: Iterable[Any], **shared: Any) -> Iterator[T]:
        rows = zip(*columns, strict=True)
        if any(isinstance(column, list) and column and isinstance(column[0], _Kept) for column in columns):
            batches = self._batches(rows)
            futures = self._submit(tasks.run_rows, batches, function, shared)
            results: dict[int, T] = {}
            for batch, future in zip(batches, futures, strict=True):
                results |= dict(zip(batch.rows, self._fetch(future), strict=True))
            yield from (results[number] for number in range(len(results)))
            return
        # Other rows are dealt out in turn, a few at a time.
        homes = [[worker] for worker in sorted(self.client.nthreads())] or [[]]
        copies = cycle(zip(self._broadcast(shared, homes), homes, strict=True))
        submitted = (
            self._task(home, tasks.run_rows, held, cloudpickle.dumps((function, {0: row})))
            for row, (held, home) in zip(rows, copies, strict=False)
        )
        waiting = deque(islice(submitted, 2 * self.threads))
        while waiting:
            (result,) = self._fetch(waiting.popleft())
            waiting.extend(islice(submitted, 1))
            yield result

    def keep(self, function: Callable[..., Any], *columns: Iterable[Any], **shared: Any) -> list[Any]:
        batches, kept = self._batches(zip(*columns, strict=True)), dict[int, _Kept]()
        for batch, future in zip(batches, self._submit(tasks.run_rows, batches, function, shared), strict=True):
            self._finish(future, fetch=False)
            kept |= {number: _Kept(future, place, batch.home) for place, number in enumerate(batch.rows)}
        return [kept[number] for number in range(len(kept))]

    def total(self, function: Callable[..., T], *columns: Iterable[Any], **shared: Any) -> T:
        batches, subtrees = self._batches(zip(*columns, strict=True)), []
        crowded = set()  # The tasks that give several subtrees.
        for batch, future in zip(batches, self._submit(tasks.sum_rows, batches, function, shared), strict=True):
            own = join_subtrees((Subtree(number, 1, None) for number in batch.rows), lambda *_: None)
            subtrees += [each._replace(value=_Kept(future, place, batch.home)) for place, each in enumerate(own)]
            if len(own) > 1:
                crowded.add(future)

        def add(left: _Kept, right: _Kept) -> _Kept:
            alone = right.future
            if alone in crowded:
                alone = self._task(right.home, tasks.take, right.future, right.place)
            return _Kept(self._task(left.home, tasks.add, left.future, left.place, alone), 0, left.home)

        root = sum_subtrees(sorted(subtrees, key=lambda each: each.first), add)
        return self._fetch(root.future)[0]

    def _batches(self, given: Iterable[tuple[Any, ...]]) -> list[_Batch]:
        """A row goes to the worker that holds its first kept value. Others go to the workers in even runs."""
        rows, workers = list(given), sorted(self.client.nthreads())
        anchors = [next((item.future for item in row if isinstance(item, _Kept)), None) for row in rows]
        holders = self.client.who_has(list(set(anchors) - {None})) if any(anchors) else {}
        batches, dealt = dict[object, _Batch](), deal_terms(len(rows), max(len(workers), 1))
        for number, (row, anchor) in enumerate(zip(rows, anchors, strict=True)):
            home = list(holders.get(anchor.key, ())) if anchor else workers[dealt[number] :]
            batches.setdefault(anchor or tuple(home[:1]), _Batch({}, home[:1])).rows[number] = row
        return list(batches.values())

    def _submit(
        self, task: Callable[..., Any], batches: list[_Batch], function: Callable[..., Any], shared: dict[str, Any]
    ) -> list[Any]:
        futures = []
        for batch, held in zip(batches, self._broadcast(shared, [batch.home for batch in batches]), strict=True):
            earlier: dict[Any, int] = {}
            rows = {
                number: [
                    tasks.Argument(earlier.setdefault(item.future, len(earlier)), item.place)
                    if isinstance(item, _Kept)
                    else item
                    for item in row
                ]
                for number, row in batch.rows.items()
            }
            futures.append(self._task(batch.home, task, held, cloudpickle.dumps((function, rows)), *earlier))
        return futures

    def _broadcast(self, value: Any, homes: list[list[str]]) -> list[Any]:
        """A copy for each home. Workers pass a large one on, down a tree. One that was just sent is still there.

        A task, unlike scattered data, is remembered by the scheduler, and is run again if its worker dies.
        """
        data = cloudpickle.dumps(value)
        if self._last_broadcast[:2] == (data, homes):
            return self._last_broadcast.copies
        copies = [self._task(home, tasks.hold, data) for home in homes[:1]]
        if len(data) < _RELAYED_BYTES:
            return copies * len(homes)
        for number, home in enumerate(homes[1:], 1):
            copies.append(self._task(home, tasks.hold, copies[(number - 1) // RELAY_FAN_OUT]))
        self._last_broadcast = _Broadcast(data, homes, copies)
        return copies

    def _task(self, home: list[str], function: Callable[..., Any], *arguments: Any) -> Any:
        return self.client.submit(
            function, *arguments, pure=False, workers=home or None, allow_other_workers=bool(home)
        )

    def _fetch(self, future: Any) -> list[Any]:
        return self._finish(future, fetch=True).values

    def _finish(self, future: Any, fetch: bool) -> Any:
        """Wait for a task, and raise what it raised."""
        deserted = False
        try:
            while not future.done():
                try:
                    distributed.wait(future, PATIENCE_SECONDS)
                except TimeoutError:
                    was_deserted, deserted = deserted, not self.client.nthreads()
                    if deserted and was_deserted:
                        raise AsrkitError(f"No worker is left, as when a queue's time limit ends. {_RESUME}") from None
            return future.result() if fetch or future.status != "finished" else None
        except distributed.KilledWorker:
            raise AsrkitError(f"Several workers died on one shard. Give them more memory. {_RESUME}") from None
        except CancelledError:
            raise AsrkitError(f"The connection to the Dask scheduler was lost. {_RESUME}") from None


def _listening_options(where: str) -> dict[str, Any]:
    """The scheduler's options that say where it listens."""
    if where == "local":
        return {"host": "127.0.0.1"}
    config = dask.config.get(f"jobqueue.{where}")
    options = config.get("scheduler-options") or {}
    if options.get("interface") or options.get("host"):
        return options
    if not config.get("interface"):
        raise AsrkitError(
            f"{where} workers must reach this machine, and asrkit opens no port unasked. Name the interface to "
            f"listen on, as in `export DASK_JOBQUEUE__{where.upper()}__INTERFACE=ib0`."
        )
    return options | {"interface": config["interface"]}


def check_cluster(where: str, count: int | None) -> None:
    """Refuse what `open_cluster` would, as far as that can be known without starting anything."""
    if where in QUEUES:
        _listening_options(where)
        if count is None:
            raise AsrkitError(f"Give --nj, the number of workers to ask {where} for.")
    elif where != "local" and not where.rpartition(":")[2].isdigit():
        raise AsrkitError(f"There is no cluster `{where}`. Give local, slurm, sge or an address like tcp://HOST:8786.")


def _start_scheduler(where: str) -> Any:
    """A scheduler that speaks only to holders of a key made now."""
    security = distributed.Security.temporary()
    options = {"port": 0, "dashboard": False, "dashboard_address": HTTP_ADDRESS} | _listening_options(where)
    options |= {"protocol": "tls", "security": security}
    return distributed.SpecCluster(scheduler={"cls": distributed.Scheduler, "options": options}, security=security)


def _start_workers(where: str, count: int, cluster: Any, shared: Path, stack: ExitStack) -> list[Popen[bytes]]:
    """Start workers that end when `stack` closes, and return those that are our own processes."""
    if where == "local":
        keys = stack.enter_context(key_folder(cluster.security, None))
        return [stack.enter_context(local_worker(cluster.scheduler_address, keys)) for _ in range(count)]
    if configured := dask.config.get(f"jobqueue.{where}.shared-temp-directory", None):
        shared = Path(os.path.expandvars(configured)).expanduser()
    keys = stack.enter_context(key_folder(cluster.security, shared))
    address = cluster.scheduler.contact_address or cluster.scheduler_address
    stack.enter_context(queued_workers(where, count, address, keys))
    return []


def _wait_for_workers(client: Any, count: int, processes: list[Popen[bytes]]) -> None:
    """Wait for the first worker as long as it takes, and for the rest a while."""
    deadline = float("inf")
    while (present := len(client.nthreads())) < count and time.monotonic() < deadline:
        if present:
            deadline = min(deadline, time.monotonic() + PATIENCE_SECONDS)
        if any(process.poll() is not None for process in processes):
            raise AsrkitError("A local worker ended as it started. Mend what it printed, or leave out --cluster.")
        time.sleep(0.1)


@contextmanager
def open_cluster(where: str, count: int | None = None, shared: Path = Path()) -> Iterator[ClusterJobs]:
    """Start `count` workers on `local`, `slurm` or `sge`, or use those of the scheduler at an address."""
    check_cluster(where, count)
    dask_setup()
    # The workers end first, as Dask would wait for their tasks.
    workers = ExitStack()
    with cleaning_up(workers.close), dask.config.set(DASK_SETTINGS), ExitStack() as stack, workers:
        logging.getLogger("distributed").setLevel(logging.ERROR)
        processes = []
        try:
            if where == "local" or where in QUEUES:
                count = count or available_cores()
                cluster = stack.enter_context(_start_scheduler(where))
                client = stack.enter_context(distributed.Client(cluster, direct_to_workers=True))
                processes = _start_workers(where, count, cluster, shared, workers)
            else:
                client = stack.enter_context(distributed.Client(where))
        except (OSError, RuntimeError, ValueError) as error:
            raise AsrkitError(f"Cannot use the cluster {where}: {error}\nSee docs/clusters.md.") from None
        if not processes and not client.nthreads():
            log.info(f"Waiting for workers from {where}")
        _wait_for_workers(client, count or 1, processes)
        versions = client.run(lambda: __import__("asrkit").__version__, on_error="return")
        if unfit := [address for address, version in versions.items() if version != __version__]:
            raise AsrkitError(f"The worker {unfit[0]} lacks asrkit {__version__}. Start it from this environment.")
        jobs = ClusterJobs(client)
        log.info(f"Using {jobs.machines} workers")
        yield jobs
