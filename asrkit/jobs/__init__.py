"""Map a function over shards of work, with results in shard order, on threads or on a cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from asrkit.jobs.threads import Jobs, available_cores, one_blas_thread

__all__ = ["Jobs", "available_cores", "one_blas_thread", "open_jobs"]


@contextmanager
def open_jobs(count: int | None = None, cluster: str | None = None, shared: Path = Path()) -> Iterator[Jobs]:
    """`count` threads here or, if a cluster is named, as many workers there.

    `shared` is a folder that a queue's workers can see, where their keys are kept while they run.
    """
    if cluster is None:
        yield Jobs(count)
        return
    from asrkit.jobs.cluster import open_cluster  # Dask is slow to import, and optional.

    with open_cluster(cluster, count, shared) as jobs:
        yield jobs
