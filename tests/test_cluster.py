"""Real Dask schedulers and worker processes, on loopback."""

import asyncio
import os
import signal
import ssl
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import numpy as np
import psutil
import pytest
from recipe_runs import ENVIRONMENT, decode, inputs_of, options_of, products, run, shell
from threadpoolctl import threadpool_info

from asrkit.errors import AsrkitError
from asrkit.jobs import Jobs, open_jobs
from asrkit.jobs.sums import deal_terms

dask = pytest.importorskip("dask", reason="the cluster extra is not installed")
distributed = pytest.importorskip("distributed")
workers = pytest.importorskip("asrkit.jobs.workers")  # It loads the queues' defaults, which tests override.


@pytest.fixture(scope="module")
def jobs():
    with open_jobs(2, "local") as opened:
        yield opened


def listening_hosts():
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    alive = [each for each in family if each.status() != psutil.STATUS_ZOMBIE]
    return {link.laddr.ip for each in alive for link in each.net_connections() if link.status == psutil.CONN_LISTEN}


def test_only_loopback_listens(jobs):
    assert jobs.machines == 2 and listening_hosts() == {"127.0.0.1"}


@pytest.mark.parametrize("keys", ["none", "plain tcp", "another key"])
def test_a_client_without_the_keys_is_refused(jobs, keys):
    address, ours = jobs.client.scheduler.address, jobs.client.security
    assert address.startswith("tls://127.0.0.1:")

    async def identity(address, context):
        comm = await distributed.comm.connect(address, timeout=0.5, ssl_context=context)
        await comm.write({"op": "identity", "reply": True})
        reply = await comm.read()
        await comm.close()
        return reply["type"]

    assert asyncio.run(identity(address, ours.get_connection_args("client")["ssl_context"])) == "Scheduler"
    # This client accepts any scheduler, so a refusal is the scheduler's.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if keys == "another key":
        context = distributed.Security.temporary().get_connection_args("client")["ssl_context"]
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with pytest.raises(OSError):
        asyncio.run(identity(address.replace("tls:", "tcp:") if keys == "plain tcp" else address, context))


def test_map_is_ordered_and_lazy_and_leaves_values_as_they_are(jobs):
    source = count()
    squares = jobs.map(pow, source, exp=2)
    assert [next(squares) for _ in range(6)] == [0, 1, 4, 9, 16, 25] and next(source) < 12
    rows = [(len, "looks like a task"), {"a": [(1, 2)]}, None]
    assert list(jobs.map(lambda row, extra: (row, extra), rows, extra=rows)) == [(row, rows) for row in rows]
    assert not list(jobs.map(abs, []))


def test_kept_values_stay_put_and_shared_ones_are_sent_once(jobs):
    kept = jobs.keep(lambda _: [os.getpid()], range(8))

    def visit(state, ballast):
        state.append(os.getpid())
        return list(state)

    for _ in range(3):
        visits = list(jobs.map(visit, kept, ballast=bytes(2_000_000)))
    assert sum(key.startswith("hold") for key in jobs.client.futures) == 2
    assert all(pids == pids[:1] * 4 for pids in visits)
    assert len({pids[0] for pids in visits} - {os.getpid()}) == 2


@pytest.mark.parametrize("size", [1, 2, 7, 13, 32])
def test_sums_take_the_same_tree_on_workers_and_threads(jobs, size):
    class Term(str):
        def __add__(self, other):
            return Term(f"({self} {other})")

    kept = jobs.keep(int, range(size))
    for rows, local in [(kept, range(size)), (kept[::-3], range(size)[::-3]), (range(size), range(size))]:
        assert jobs.total(lambda n, ballast: Term(n), rows, ballast=bytes(2 << 20)) == Jobs(3).total(Term, local)
    assert Jobs().total(Term, range(7)) == "(((0 1) (2 3)) ((4 5) 6))"
    assert jobs.total(lambda n: np.full(10_000, n), kept)[0] == sum(range(size))


def test_terms_are_dealt_in_whole_subtrees_where_that_is_nearly_even():
    assert deal_terms(8, 3) == [0, 0, 0, 1, 1, 1, 2, 2] and deal_terms(0, 3) == []
    assert set(np.bincount(deal_terms(1440, 100))) == {0, 16}


def test_workers_use_one_blas_thread(jobs):
    pools = [pool for pools in jobs.map(lambda _: threadpool_info(), range(2)) for pool in pools]
    assert {pool["num_threads"] for pool in pools} == {1}


def test_a_workers_error_arrives_as_it_was_raised(jobs):
    def refuse(name):
        raise AsrkitError(f"{name}: mend it.")

    for call in (jobs.keep, jobs.map):
        with pytest.raises(AsrkitError, match=r"^a\.wav: mend it\.$"):
            list(call(refuse, ["a.wav"]))


def test_run_sh_uses_a_scheduler_by_address(jobs, tiny_corpus, tmp_path):
    inputs, address = inputs_of(tiny_corpus), jobs.client.scheduler.address
    options = [*options_of(inputs), "--work-dir", tmp_path / "cluster", "--stop-stage", 2]
    security = jobs.client.security
    keys = {
        "CA_FILE": security.tls_ca_file,
        "CLIENT__CERT": security.tls_ca_file,
        "CLIENT__KEY": security.tls_client_key,
    }
    environment = ENVIRONMENT | {f"DASK_DISTRIBUTED__COMM__TLS__{name}": text for name, text in keys.items()}
    done = shell("--recipe", "custom", *options, "--cluster", address, env=environment)
    assert done.stderr.count("Using 2 workers") == 1
    run(tmp_path / "threads", inputs, 2)
    assert products(tmp_path / "cluster") == products(tmp_path / "threads")


def test_results_equal_those_of_threads_though_a_worker_is_killed(jobs, tiny_corpus, tmp_path, monkeypatch):
    inputs = inputs_of(tiny_corpus, ("train", "dev", "test", "adapt"))
    systems = ["base", "mhlda", "slde", "tri-sat", "mmi", "mllr-20", "mllr-unsupervised"]
    decode(tmp_path / "threads", inputs, systems=systems)
    pids, original, sums = jobs.client.run(os.getpid), jobs._fetch, count()

    def killing_fetch(future):
        # In the third pass of training, a worker that holds shards and their alignments dies.
        if future.key.startswith("add") and next(sums) == 3:
            os.kill(min(pids.values()), signal.SIGKILL)
        return original(future)

    monkeypatch.setattr(jobs, "_fetch", killing_fetch)
    decode(tmp_path / "cluster", inputs, jobs=jobs, systems=systems)
    assert min(pids.values()) not in jobs.client.run(os.getpid).values()
    assert products(tmp_path / "cluster") == products(tmp_path / "threads")


def test_losing_every_worker_gives_a_message(jobs, monkeypatch):
    monkeypatch.setattr("asrkit.jobs.cluster.PATIENCE_SECONDS", 0.2)
    for pid in jobs.client.run(os.getpid).values():
        os.kill(pid, signal.SIGKILL)
    with pytest.raises(AsrkitError, match="No worker is left"):
        list(jobs.map(abs, [1]))


def test_an_interrupt_ends_busy_workers_and_removes_their_keys():
    with pytest.raises(KeyboardInterrupt), open_jobs(1, "local") as jobs:
        (pid,) = jobs.client.run(os.getpid).values()
        key = Path(next(part for part in psutil.Process(pid).cmdline() if part.endswith("key.pem")))
        jobs.client.submit(time.sleep, 600)
        assert key.exists()
        raise KeyboardInterrupt
    assert not psutil.pid_exists(pid) and not key.parent.exists()


@pytest.mark.parametrize(
    ("where", "message"), [("slurm", "opens no port"), ("sge", "opens no port"), ("pbs", "no cluster `pbs`")]
)
def test_unusable_clusters_are_refused(where, message):
    unset = {f"jobqueue.{where}": {"interface": None}}
    with dask.config.set(unset), pytest.raises(AsrkitError, match=message), open_jobs(2, where):
        pass


@pytest.fixture
def queue(tmp_path, monkeypatch):
    """Configure both queues for loopback. Calling this gives their commands a shell script."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def install(submit, cancel):
        for name, script in {"sbatch": submit, "qsub": submit, "scancel": cancel, "qdel": cancel}.items():
            (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
            (tmp_path / name).chmod(0o755)

    loopback = next(name for name in psutil.net_if_addrs() if name.startswith("lo"))
    with dask.config.set({f"jobqueue.{name}.interface": loopback for name in ("slurm", "sge")}):
        yield install


@pytest.mark.parametrize("where", ["slurm", "sge"])
def test_a_queues_job_script_starts_a_worker(queue, tmp_path, where):
    queue(f'set -m; cp "$1" {tmp_path}/job; bash {tmp_path}/job &>{tmp_path}/log </dev/null & echo $!', 'kill -- -"$1"')
    shared = tmp_path / "shared folder"
    shared.mkdir()
    with open_jobs(1, where, shared) as jobs:
        assert list(jobs.map(abs, [-3])) == [3]
        assert all(address.startswith("tls://") for address in jobs.client.nthreads())
        (key,) = shared.glob("*/key.pem")
        assert (key.stat().st_mode & 0o777, key.parent.stat().st_mode & 0o777) == (0o600, 0o700)
        assert key.read_text().splitlines()[1] not in (tmp_path / "job").read_text()
        (pid,) = jobs.client.run(os.getpid).values()
        links = [
            link for each in (psutil.Process(pid), psutil.Process(pid).parent()) for link in each.net_connections()
        ]
        assert {link.laddr.ip for link in links} | listening_hosts() == {"127.0.0.1"}
    assert {"slurm": "#SBATCH --mem=3G", "sge": "#$ -l mem_free=2862M"}[where] in (tmp_path / "job").read_text()
    assert not list(shared.iterdir())


@pytest.mark.parametrize(
    ("settings", "requests"),
    [
        ({}, ["-pe smp 4", "-l mem_free=2048M"]),
        ({"resource-spec": "h_vmem=4G", "job-extra-directives": ["-pe omp 4"]}, ["-l h_vmem=4G", "-pe omp 4"]),
    ],
)
def test_grid_engine_jobs_request_slots_and_memory(queue, tmp_path, settings, requests):
    queue(
        f'cp "$1" {tmp_path}/job; echo "Your job $(ls {tmp_path}/*.id | wc -l)"; touch {tmp_path}/$$.id',
        f"echo $@ >{tmp_path}/cancelled",
    )
    settings = {f"jobqueue.sge.{key}": value for key, value in {"cores": 4, "memory": "8GiB", **settings}.items()}
    with dask.config.set(settings), workers.queued_workers("sge", 6, "tls://127.0.0.1:1", tmp_path):
        lines = (tmp_path / "job").read_text().splitlines()
    assert [line[3:] for line in lines if line.startswith(("#$ -pe", "#$ -l")) and "h_rt" not in line] == requests
    assert (tmp_path / "cancelled").read_text() == "0 1\n"


def test_a_refused_submission_gives_the_queues_reason(queue, asrkit, tiny_corpus, tmp_path):
    queue("echo invalid account >&2; exit 1", "")
    environment = os.environ | {"DASK_JOBQUEUE__SLURM__INTERFACE": dask.config.get("jobqueue.slurm.interface")}
    options = [*options_of(inputs_of(tiny_corpus)), "--cluster", "slurm", "--nj", 2]
    assert (
        "invalid account"
        in asrkit("stage", 0, tmp_path / "work", *options, ok=False, env=environment, timeout=60).stderr
    )


def test_ctrl_c_keeps_its_meaning():
    script = "import signal as s; s.signal(2, print); import asrkit.jobs.cluster; assert s.getsignal(2) is print"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_missing_extra_is_named(tmp_path):
    script = "import sys; sys.modules['distributed'] = None; from asrkit.cli import main; main()"
    command = [sys.executable, "-c", script, "claim", "--cluster", "local", tmp_path, "0"]
    assert subprocess.run(command, capture_output=True, text=True).stderr.endswith(
        "pip install cryptography distributed dask-jobqueue\n"
    )
