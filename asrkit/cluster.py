"""`Jobs` on a Dask cluster. Shards stay on their workers, so that only models and statistics travel."""

import logging
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache
from itertools import islice
from typing import Any, TypeVar

from asrkit import __version__
from asrkit.errors import AsrkitError
from asrkit.jobs import Jobs, available_cores
from asrkit.progress import log

try:
    import cloudpickle
    import dask
    import distributed
    from dask_jobqueue import SGECluster, SLURMCluster
except ImportError as error:
    raise AsrkitError(f"A cluster needs the package {error.name}. Run: pip install distributed dask-jobqueue") from None

T = TypeVar("T")
PATIENCE_SECONDS = 60.0  # For the last workers to start, and for any to return once all are gone.
_QUEUES = {"slurm": SLURMCluster, "sge": SGECluster}
_RESUME = "Run the same command again to resume."
# Dask serves HTTP even with no dashboard, and by default on every interface.
_HTTP_ADDRESS = "127.0.0.1:0"
_SCHEDULER = {"dashboard": False, "dashboard_address": _HTTP_ADDRESS}
_DASK_SETTINGS = {
    "distributed.scheduler.work-stealing": False,  # A shard that moves loses the frames that it remembers.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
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


@cache
def _use_one_blas_thread() -> None:
    import scipy.linalg  # noqa: F401  It brings a second BLAS, which must be loaded to be limited.
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)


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


def _queue_options(queue: str, count: int | None) -> dict[str, Any]:
    config = dask.config.get(f"jobqueue.{queue}")
    scheduler = config.get("scheduler-options") or {}
    if not (config.get("interface") or scheduler.get("interface") or scheduler.get("host")):
        raise AsrkitError(
            f"{queue} workers must reach this machine, and asrkit opens no port unasked. Name an interface on a "
            f"network that you trust, as in `export DASK_JOBQUEUE__{queue.upper()}__INTERFACE=ib0`."
        )
    if count is None:
        raise AsrkitError(f"Give --nj, the number of workers to ask {queue} for.")
    cores = config.get("cores") or 1
    extra = [*(config.get("worker-extra-args") or ()), "--no-dashboard", "--dashboard-address", _HTTP_ADDRESS]
    return {
        "cores": cores,
        "processes": config.get("processes") or cores,
        "memory": config.get("memory") or f"{3 * cores}GB",
        "worker_extra_args": extra,
        "scheduler_options": _SCHEDULER | scheduler,
    }


def check_cluster(where: str, count: int | None) -> None:
    """Refuse what `open_cluster` would, as far as that can be known without starting anything."""
    if where in _QUEUES:
        _queue_options(where, count)
    elif where != "local" and not where.rpartition(":")[2].isdigit():
        raise AsrkitError(f"There is no cluster `{where}`. Give local, slurm, sge or an address like tcp://HOST:8786.")


async def _submit_jobs(cluster: Any, workers: int) -> None:
    """Like `cluster.scale`, which would only log a refused submission and leave us waiting."""
    while len(cluster.plan) < workers:
        cluster.worker_spec.update(cluster.new_worker_spec())
        try:
            await cluster
        except (OSError, RuntimeError):
            cluster._created.clear()  # On closing, Dask asserts that even the job that never started has ended.
            raise


def _start(where: str, count: int | None) -> Any:
    if where == "local":
        options = {"host": "127.0.0.1", "dashboard_address": _HTTP_ADDRESS, "scheduler_kwargs": _SCHEDULER}
        return distributed.LocalCluster(
            n_workers=count or available_cores(), threads_per_worker=1, memory_limit=0, **options
        )
    return _QUEUES[where](**_queue_options(where, count))


@contextmanager
def open_cluster(where: str, count: int | None = None) -> Iterator[ClusterJobs]:
    """Start `count` workers on `local`, `slurm` or `sge`, or use those of the scheduler at an address."""
    check_cluster(where, count)
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_DASK_SETTINGS))
        logging.getLogger("distributed").setLevel(logging.ERROR)
        try:
            cluster = stack.enter_context(_start(where, count)) if where in ("local", *_QUEUES) else where
            client = stack.enter_context(distributed.Client(cluster))
            if where in _QUEUES:
                client.cluster.sync(_submit_jobs, client.cluster, count)
        except (OSError, RuntimeError, ValueError) as error:
            raise AsrkitError(f"Cannot use the cluster {where}: {error}\nSee docs/clusters.md.") from None
        if not client.nthreads():
            log.info(f"Waiting for workers from {where}")
        client.wait_for_workers(1)
        with suppress(TimeoutError):
            client.wait_for_workers(count or 1, PATIENCE_SECONDS)
        versions = client.run(lambda: __import__("asrkit").__version__, on_error="return")
        if unfit := [address for address, version in versions.items() if version != __version__]:
            raise AsrkitError(f"The worker {unfit[0]} lacks asrkit {__version__}. Start it from this environment.")
        jobs = ClusterJobs(client)
        log.info(f"Using {jobs.machines} workers")
        yield jobs
