"""`Jobs` on a Dask cluster. Shards stay on their workers, so that only models and statistics travel."""

import logging
import os
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from subprocess import Popen
from typing import Any, TypeVar

from asrkit import __version__
from asrkit.errors import AsrkitError
from asrkit.interrupts import cleaning_up
from asrkit.jobs.threads import Jobs, available_cores, one_blas_thread
from asrkit.jobs.tls_errors import dask_setup
from asrkit.progress import log

try:
    import cloudpickle
    import cryptography  # noqa: F401  Dask makes keys with it.
    import dask
    import distributed

    from asrkit.jobs.workers import HTTP_ADDRESS, QUEUES, key_folder, local_worker, queued_workers
except ImportError as error:
    raise AsrkitError(
        f"A cluster needs the package {error.name}. Run: pip install cryptography distributed dask-jobqueue"
    ) from None

T = TypeVar("T")
PATIENCE_SECONDS = 60.0  # For the last workers to start, and for any to return once all are gone.
_RESUME = "Run the same command again to resume."
_DASK_SETTINGS = {
    "distributed.scheduler.work-stealing": False,  # A shard that moves loses the frames that it remembers.
    "distributed.scheduler.http.routes": [],
    "distributed.admin.large-graph-warning-threshold": "4GB",
}


class _Kept:
    """A result on a worker. The wrapper stops Dask from rebuilding its tuples, or from measuring and splitting it."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack_kept, (cloudpickle.dumps(self.value),)


def _unpack_kept(data: bytes) -> _Kept:
    return _Kept(pickle.loads(data))


_use_one_blas_thread = cache(one_blas_thread)


@lru_cache(maxsize=2)
def _load_call(data: bytes) -> tuple[Callable[..., Any], dict[str, Any]]:
    return pickle.loads(data)


def _run(call: bytes, keep: bool, *row: bytes | _Kept) -> bytes | _Kept:
    _use_one_blas_thread()
    function, shared = _load_call(call)
    result = function(*(item.value if isinstance(item, _Kept) else pickle.loads(item) for item in row), **shared)
    return _Kept(result) if keep else cloudpickle.dumps(result)


def _hold(data: bytes) -> bytes:
    return data


class ClusterJobs(Jobs):
    """The workers of a Dask client. They must have this asrkit, and see its files under the same paths."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.bytes_sent = self.bytes_returned = 0  # By this process. Workers pass shared arguments among themselves.
        workers = client.nthreads()
        self.threads, self.machines = max(sum(workers.values()), 1), max(len(workers), 1)

    def map(self, function: Callable[..., T], *columns: Iterable[Any], **shared: Any) -> Iterator[T]:
        tasks = self._submit(function, columns, shared, keep=False)
        waiting = deque(islice(tasks, 2 * self.threads))
        while waiting:
            data = self._finish(waiting.popleft(), fetch=True)
            waiting.extend(islice(tasks, 1))
            self.bytes_returned += len(data)
            yield pickle.loads(data)

    def keep(self, function: Callable[..., Any], *columns: Iterable[Any], **shared: Any) -> list[Any]:
        futures = list(self._submit(function, columns, shared, keep=True))
        for future in futures:
            self._finish(future, fetch=False)
        return futures

    def _pack(self, value: Any) -> bytes:
        data = cloudpickle.dumps(value)
        self.bytes_sent += len(data)
        return data

    def _submit(
        self, function: Callable[..., Any], columns: tuple[Iterable[Any], ...], shared: dict[str, Any], keep: bool
    ) -> Iterator[Any]:
        """Send each row to the worker that holds its first kept value. Other rows are dealt out in turn."""
        client, workers = self.client, sorted(self.client.nthreads())
        # A task, unlike scattered data, is remembered by the scheduler, and is run again if its worker dies.
        call = client.submit(_hold, self._pack((function, shared)), pure=False)
        listed = (item for column in columns if isinstance(column, list) for item in column)
        kept = [item for item in listed if isinstance(item, distributed.Future)]
        holders = client.who_has(kept) if kept else {}
        for index, row in enumerate(zip(*columns, strict=True)):
            items = [item if isinstance(item, distributed.Future) else self._pack(item) for item in row]
            homes = [home for item in items if not isinstance(item, bytes) for home in holders.get(item.key, ())]
            home = homes[:1] or ([workers[index % len(workers)]] if workers else None)
            yield client.submit(_run, call, keep, *items, pure=False, workers=home, allow_other_workers=bool(home))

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
    with cleaning_up(workers.close), dask.config.set(_DASK_SETTINGS), ExitStack() as stack, workers:
        logging.getLogger("distributed").setLevel(logging.ERROR)
        processes = []
        try:
            if where == "local" or where in QUEUES:
                count = count or available_cores()
                cluster = stack.enter_context(_start_scheduler(where))
                client = stack.enter_context(distributed.Client(cluster))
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
