"""Measure a training pass on Dask workers in network namespaces of their own, and extrapolate to a large cluster.

    unshare --net --map-root-user python benchmarks/cluster.py WORK/exp/tri-lda-mllt WORK/data/train 2 4 8

The model is split to 100,000 Gaussians. The workers may share two cores, if nothing else runs: only the hop from one
worker to another is timed by the clock.
"""

import logging
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import groupby
from math import ceil, log
from pathlib import Path
from threading import Timer
from typing import NamedTuple

import click
import dask
import distributed
import numpy as np
import psutil
from msgspec import structs

from asrkit.cli import main
from asrkit.data.datadir import read_table
from asrkit.gmm.update import split_gaussians
from asrkit.io.archives import read_matrices
from asrkit.jobs import Jobs, tasks
from asrkit.jobs.cluster import DASK_SETTINGS, RELAY_FAN_OUT, ClusterJobs
from asrkit.jobs.sums import Subtree, deal_terms, join_subtrees, sum_subtrees
from asrkit.jobs.threads import one_blas_thread
from asrkit.jobs.workers import HTTP_ADDRESS, key_folder, local_worker
from asrkit.model.acoustic import AcousticModel
from asrkit.model.shards import Clip, Shard, make_shards
from asrkit.model.train import Training, train
from asrkit.recognizer import Recognizer
from asrkit.systems.settings import TiedConfig

GAUSSIANS, HOURS, WORKERS, LINK_BYTES_PER_SECOND = 100_000, 1000, 100, 10e9 / 8
PASS = structs.replace(TiedConfig().train, passes=1, mixtures=1, silence_mixtures=0)  # One Gaussian splits none.
SHARDS = HOURS * 360_000 // 250_000
ROWS_PER_WORKER = int(np.bincount(deal_terms(SHARDS, WORKERS)).max())
_TIMED_PASSES = 5
NETWORK = "10.0.0"


class Cost(NamedTuple):
    """Of one pass."""

    driver_seconds: float  # with the scheduler
    worker_seconds: float
    driver_bytes: float
    worker_bytes: float  # received by all


class Unit(NamedTuple):
    """What a larger cluster has more of, in seconds."""

    model_hop: float
    sum_hop: float  # with the addition
    scheduling: float  # of the driver's CPU, for one worker in one pass


@contextmanager
def cluster_in_namespaces(count: int) -> Iterator[tuple[ClusterJobs, list[psutil.Process]]]:
    """The scheduler listens on a bridge, and each worker has a virtual cable to it."""
    security = distributed.Security.temporary()
    options = {"host": f"{NETWORK}.1", "port": 0, "dashboard": False, "dashboard_address": HTTP_ADDRESS}
    scheduler = {"cls": distributed.Scheduler, "options": options | {"protocol": "tls", "security": security}}
    logging.getLogger("distributed").setLevel(logging.ERROR)
    with dask.config.set(DASK_SETTINGS), ExitStack() as stack:
        cluster = stack.enter_context(distributed.SpecCluster(scheduler=scheduler, security=security))
        client = stack.enter_context(distributed.Client(cluster, direct_to_workers=True))
        keys = stack.enter_context(key_folder(security, None))
        workers = []
        for number in range(count):
            host, cable = f"{NETWORK}.{number + 2}", f"cable{count}-{number}"
            setup = (
                f"ip link add eth0 type veth peer name {cable} netns {os.getpid()} && ip link set lo up && "
                f"ip address add {host}/24 dev eth0 && ip link set eth0 up && "
                f'nsenter --net=/proc/{os.getpid()}/ns/net ip link set {cable} master bridge0 up && exec "$@"'
            )
            launcher = ["unshare", "--net", "sh", "-c", setup, "sh"]
            process = stack.enter_context(local_worker(cluster.scheduler_address, keys, host, launcher))
            workers.append(psutil.Process(process.pid))
        client.wait_for_workers(count, timeout=120)
        yield ClusterJobs(client), workers


def counters(workers: list[psutil.Process]) -> np.ndarray:
    links = psutil.net_io_counters(pernic=True)
    received = sum(link.bytes_sent for name, link in links.items() if name.startswith(f"cable{len(workers)}-"))
    own = links["bridge0"].bytes_sent + links["bridge0"].bytes_recv
    return np.array([time.process_time(), sum(sum(each.cpu_times()[:2]) for each in workers), own, received])


def one_pass(model: AcousticModel, shards: list[Shard], jobs: Jobs) -> AcousticModel:
    return train(Training(model), shards, [None] * len(shards), PASS, jobs).model  # type: ignore[list-item]


def hop_seconds(client: distributed.Client, make: Callable[[], object], use: Callable[..., object]) -> float:
    """The median time for which one worker waits for another's value and uses it."""
    sender, receiver, *_ = client.nthreads()
    times = []
    for _ in range(5):
        made = client.submit(make, pure=False, workers=sender)
        distributed.wait(made)
        started = time.perf_counter()
        distributed.wait(client.submit(use, made, workers=receiver))
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def unit_costs(jobs: ClusterJobs, model: AcousticModel) -> Unit:
    n, dim = model.gmm.means.shape
    model_bytes, sum_bytes = 4 * n * (2 * dim + 1), 8 * n * (2 * dim + 1)
    model_hop = hop_seconds(jobs.client, lambda: b"1" * model_bytes, len)
    sum_hop = hop_seconds(
        jobs.client, lambda: tasks.Results([np.ones(sum_bytes // 8)]), lambda each: tasks.add(each, 0, each)
    )
    # Each worker has as many rows as in the large cluster, and the ballast is large enough to be relayed.
    rows, started = jobs.keep(int, range(ROWS_PER_WORKER * jobs.machines)), time.process_time()
    for number in range(_TIMED_PASSES * PASS.updates):
        ballast = bytes([number]) * 2**20
        if number % PASS.updates == 0:
            kept = jobs.keep(lambda row, ballast: row, rows, ballast=ballast)
        jobs.total(lambda row, other, ballast: row, rows, kept, ballast=ballast)
    scheduling = (time.process_time() - started) / _TIMED_PASSES / jobs.machines
    return Unit(
        max(model_hop, model_bytes / LINK_BYTES_PER_SECOND), max(sum_hop, sum_bytes / LINK_BYTES_PER_SECOND), scheduling
    )


@click.command(help=__doc__)
@click.argument("model_folder", type=click.Path(exists=True, path_type=Path))
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("counts", type=int, nargs=-1, required=True)
def command(model_folder: Path, data: Path, counts: tuple[int, ...]) -> None:
    if psutil.net_if_stats()["lo"].isup:
        raise click.UsageError("This adds network devices, so start it under `unshare --net`.")
    setup = f"ip link set lo up && ip link add bridge0 up type bridge && ip address add {NETWORK}.1/24 dev bridge0"
    subprocess.run(["sh", "-c", setup], check=True)
    one_blas_thread()  # As on the workers.
    recognizer, texts, speakers = Recognizer.load(model_folder), read_table(data / "text"), read_table(data / "utt2spk")
    clips = [Clip.of(key, matrix, texts[key], speakers[key]) for key, matrix in read_matrices(data / "feats.ark")]
    model, shards = recognizer.model, make_shards(clips, recognizer.lexicon)[: max(counts)]
    sizes, n_frames = np.full(model.tree.n_pdfs, ceil(GAUSSIANS / model.tree.n_pdfs)), sum(s.bounds[-1] for s in shards)
    model = replace(model, gmm=split_gaussians(model.gmm, sizes, np.random.default_rng(0)))
    click.echo(f"{n_frames / 360_000:.1f} hours, {len(shards)} shards, {model.gmm.n_gaussians} Gaussians")

    expected = one_pass(model, shards, Jobs(1))
    started, own = time.process_time(), time.thread_time()
    one_pass(model, shards, Jobs(1))
    serial = time.thread_time() - own
    work = time.process_time() - started - serial
    click.echo(f"Threads: {work:.1f} s in the jobs, and {serial:.1f} s in the driver")

    costs = []
    for count in counts:
        with cluster_in_namespaces(count) as (jobs, workers):
            placed = jobs.keep(lambda shard: shard, shards)
            one_pass(model, placed, jobs)  # Workers import, and make their frames and graphs.
            before, started = counters(workers), time.perf_counter()
            found = one_pass(model, placed, jobs)
            costs.append(Cost(*(counters(workers) - before).round(1).tolist()))
            click.echo(
                f"{count} workers: {costs[-1]}; same model: {np.array_equal(found.gmm.means, expected.gmm.means)}"
            )
            if count == counts[-1]:
                halfway, unit = (time.perf_counter() - started) / 2, unit_costs(jobs, model)
                click.echo(unit)
                Timer(halfway, workers[1].send_signal, [signal.SIGKILL]).start()
                is_same = np.array_equal(one_pass(model, placed, jobs).gmm.means, expected.gmm.means)
                click.echo(f"With one killed, {len(jobs.client.nthreads())} are left; same model: {is_same}")
    extrapolate(costs, unit, work * HOURS * 360_000 / n_frames / WORKERS)


def hops_of_a_sum() -> int:
    """The longest chain of transfers in the fixed tree, if a worker takes part in one at a time."""
    free, subtrees = [0] * WORKERS, []
    for worker, rows in groupby(range(SHARDS), deal_terms(SHARDS, WORKERS).__getitem__):
        subtrees += join_subtrees((Subtree(row, 1, (worker, 0)) for row in rows), lambda left, _: left)

    def add(left: tuple[int, int], right: tuple[int, int]) -> tuple[int, int]:
        free[left[0]] = free[right[0]] = 1 + max(left[1], right[1], free[left[0]], free[right[0]])
        return left[0], free[left[0]]

    return sum_subtrees(subtrees, add)[1]


def extrapolate(costs: list[Cost], unit: Unit, busy: float) -> None:
    """Nothing is taken to overlap: models go down a tree, the workers work, sums come up, and the driver updates."""
    down = RELAY_FAN_OUT * ceil(log(WORKERS * (RELAY_FAN_OUT - 1) + 1, RELAY_FAN_OUT) - 1)
    waits = {
        "the fullest worker": busy * (ROWS_PER_WORKER * WORKERS / SHARDS - 1),
        "the driver's updates and transfers": float(np.median([cost.driver_seconds for cost in costs])),
        "scheduling": WORKERS * unit.scheduling,
        f"models, in {down} hops": PASS.updates * down * unit.model_hop,
        f"sums, in {hops_of_a_sum()} hops": PASS.updates * hops_of_a_sum() * unit.sum_hop,
    }
    click.echo(f"Extrapolated to {HOURS} hours on {WORKERS} workers, each works {busy:.1f} s a pass. They wait")
    for cause, seconds in waits.items():
        click.echo(f"  {seconds:.1f} s for {cause}")
    whole = busy + sum(waits.values())
    click.echo(f"They are busy {busy / whole:.0%} of the time.")
    click.echo(f"If scheduling is done while they receive and work, {busy / (whole - waits['scheduling']):.0%}.")


if __name__ == "__main__":
    main(command)
