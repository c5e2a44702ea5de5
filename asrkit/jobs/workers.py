"""Start Dask workers, here or through a queue, with keys that no other login can read."""

import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask
from dask.utils import parse_bytes

from asrkit.errors import AsrkitError

# Importing dask-jobqueue makes Ctrl-C end the program at once with status 0, as if it had succeeded.
_handler = signal.getsignal(signal.SIGINT)
try:
    from dask_jobqueue.sge import SGEJob
    from dask_jobqueue.slurm import SLURMJob
finally:
    if signal.getsignal(signal.SIGINT) is not _handler:
        signal.signal(signal.SIGINT, _handler)

QUEUES: dict[str, Any] = {"slurm": SLURMJob, "sge": SGEJob}
# Dask serves HTTP even with no dashboard, and by default on every interface.
HTTP_ADDRESS = "127.0.0.1:0"
_PRELOAD = "asrkit_tls_errors.py"
_LOCAL_SETTINGS = {
    "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_LOGGING__DISTRIBUTED": "error",
}


@contextmanager
def key_folder(security: Any, parent: Path | None) -> Iterator[Path]:
    """A private folder with the workers' key and certificate. Job scripts and command lines hold only their paths."""
    with TemporaryDirectory(prefix=".asrkit-keys-", dir=parent) as name:
        folder = Path(name).resolve()
        if folder.stat().st_mode & 0o077:
            raise AsrkitError(
                f"{folder.parent}: this file system cannot keep the cluster's keys from other logins. Name a folder "
                "that can as `shared-temp-directory`; see docs/clusters.md."
            )
        for file, text in {"key.pem": security.tls_worker_key, "cert.pem": security.tls_worker_cert}.items():
            (folder / file).touch(0o600)
            (folder / file).write_text(text)
        shutil.copyfile(Path(__file__).with_name("tls_errors.py"), folder / _PRELOAD)
        yield folder


def _worker_arguments(keys: Path) -> list[str]:
    certificate, key = str(keys / "cert.pem"), str(keys / "key.pem")
    tls = ["--protocol", "tls", "--tls-ca-file", certificate, "--tls-cert", certificate, "--tls-key", key]
    preloads = ["--preload", str(keys / _PRELOAD), "--preload-nanny", str(keys / _PRELOAD)]
    return [*tls, *preloads, "--no-dashboard", "--dashboard-address", HTTP_ADDRESS]


@contextmanager
def local_worker(
    scheduler: str, keys: Path, host: str = "127.0.0.1", launcher: Sequence[str] = ()
) -> Iterator[subprocess.Popen[bytes]]:
    """A worker on this machine. It has its own process group, so that it ends with its pipes, and only when told to."""
    command = [
        *launcher,
        sys.executable,
        "-P",
        "-m",
        "distributed.cli.dask_worker",
        scheduler,
        *_worker_arguments(keys),
    ]
    command += ["--host", host, "--no-nanny", "--nthreads", "1", "--memory-limit", "0"]
    command += ["--death-timeout", "60", "--local-directory", str(keys)]
    environment = os.environ | _LOCAL_SETTINGS | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, process_group=0) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):  # It has ended already.
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _grid_engine_requests(config: dict[str, Any], cores: int, memory: str) -> list[str]:
    """The slots and memory that the user has not requested. dask-jobqueue asks Grid Engine for neither."""
    directives = list(config.get("job-extra-directives") or config.get("job-extra") or ())
    given = " ".join([*directives, config.get("resource-spec") or ""])
    if cores > 1 and "-pe" not in given.split():
        directives.append(f"-pe smp {cores}")
    if not re.search(r"(mem|rss|ram_free|virtual_free|h_data)\w*=", given):
        # Grid Engine multiplies a consumable by the slots.
        directives.append(f"-l mem_free={math.ceil(parse_bytes(memory) / cores / 2**20)}M")
    return directives


def _job_options(queue: str, keys: Path) -> dict[str, Any]:
    config = dask.config.get(f"jobqueue.{queue}")
    cores = config.get("cores") or 1
    options: dict[str, Any] = {
        "cores": cores,
        "processes": config.get("processes") or cores,
        "memory": config.get("memory") or f"{3 * cores}GB",
        # dask-jobqueue joins these into a script unquoted.
        "python": config.get("python") or shlex.quote(sys.executable),
        "worker_extra_args": [*(config.get("worker-extra-args") or ()), *map(shlex.quote, _worker_arguments(keys))],
    }
    if queue == "sge":
        options["job_extra_directives"] = _grid_engine_requests(config, cores, options["memory"])
    return options


@contextmanager
def queued_workers(queue: str, count: int, scheduler: str, keys: Path) -> Iterator[None]:
    """Submit jobs for `count` workers, and cancel them at the end.

    dask-jobqueue writes the scripts. Its cluster classes would only log a refused submission and leave us waiting.
    """
    job_type, options, script = QUEUES[queue], _job_options(queue, keys), keys / "job.sh"
    job_ids = []
    try:
        for number in range(math.ceil(count / options["processes"])):
            script.write_text(job_type(scheduler, name=f"asrkit-{number}", **options).job_script())
            done = subprocess.run([job_type.submit_command, script], capture_output=True, text=True)
            job_id = re.search(job_type.job_id_regexp, done.stdout)
            if done.returncode or not job_id:
                reason = (done.stderr or done.stdout).strip()
                raise AsrkitError(f"{job_type.submit_command} refused a job: {reason}\nSee docs/clusters.md.")
            job_ids.append(job_id["job_id"])
        yield
    finally:
        if job_ids:
            subprocess.run([job_type.cancel_command, *job_ids], capture_output=True)
