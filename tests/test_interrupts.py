"""Ctrl-C and SIGTERM, sent to a command alone or to its process group."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest
from recipe_runs import ENVIRONMENT, ROOT, inputs_of, options_of, shell

from asrkit.jobs import Jobs

# The aim is two seconds. This allows for a busy machine, and is far less than the work would take.
PATIENCE_SECONDS = 10
BUSY_COMMAND = """
import hashlib, subprocess, sys, click
from pathlib import Path
from asrkit.cli import main
from asrkit.interrupts import cleaning_up
from asrkit.jobs import Jobs

def compute(_):
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)  # Like a kernel, it is one long call without the lock.

@click.command()
def busy():
    with cleaning_up(Path("cleaned").touch):
        subprocess.Popen(["bash", "-c", "sleep 600 | sleep 600"])
        compute(None) if "{thread}" == "main" else list(Jobs(1).map(compute, [None]))

main(busy)
"""


def interrupt(command, sleepers, number, group=False, **options):
    """Send the signal once the command's tree has so many `sleep`s, and check that everything ends quietly."""
    process = psutil.Popen(
        list(map(str, command)),
        stderr=subprocess.PIPE,
        text=True,
        env=ENVIRONMENT,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # The tests may run in the background.
        **options,
    )
    family = []
    try:
        while True:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.2)
            with suppress(psutil.Error):
                family = process.children(recursive=True)
                if sum(child.name() == "sleep" for child in family) >= sleepers:
                    break
        (os.killpg if group else os.kill)(process.pid, number)
        # Any process that lived on would hold standard error open.
        assert "Traceback" not in process.communicate(timeout=PATIENCE_SECONDS)[1]
        assert process.returncode == -number
        for child in family:
            with suppress(psutil.NoSuchProcess):
                deadline = time.monotonic() + PATIENCE_SECONDS
                while child.status() != psutil.STATUS_ZOMBIE:
                    assert time.monotonic() < deadline, child
                    time.sleep(0.01)
    finally:
        for member in (process, *family):
            with suppress(psutil.Error):
                member.kill()


@pytest.mark.parametrize(("thread", "number"), [("main", signal.SIGINT), ("pool", signal.SIGTERM)])
def test_a_command_ends_inside_a_long_call(tmp_path, thread, number):
    interrupt([sys.executable, "-c", BUSY_COMMAND.format(thread=thread)], 2, number, cwd=tmp_path)
    # The main thread cleans up for itself when it is free to.
    assert (tmp_path / "cleaned").exists() == (thread == "main")


def test_run_sh_ends_with_its_pipes_and_workers_and_resumes(tiny_corpus, tmp_path):
    pytest.importorskip("distributed", reason="the cluster extra is not installed")
    train, gate = tmp_path / "train", tmp_path / "open"
    train.mkdir()
    for name in ("text", "utt2spk"):
        (train / name).write_bytes((tiny_corpus / "train" / name).read_bytes())
    entries = map(str.split, (tiny_corpus / "train/wav.scp").read_text().splitlines())
    (train / "wav.scp").write_text("".join(f"{key} [ -e {gate} ] || sleep 600; cat {wav} |\n" for key, wav in entries))
    options = ["--recipe", "custom", *options_of(inputs_of(tiny_corpus, train=train)), "--allow-pipes", "--nj", 1]
    options += ["--work-dir", tmp_path / "work", "--stop-stage", 1]
    interrupt([ROOT / "run.sh", *options], 1, signal.SIGINT)
    interrupt([ROOT / "run.sh", *options], 1, signal.SIGTERM, group=True)
    interrupt([ROOT / "run.sh", *options, "--cluster", "local"], 1, signal.SIGINT, group=True)
    gate.touch()
    shell(*options)
    assert len((tmp_path / "work/data/train/feats.scp").read_text().splitlines()) == len(
        (train / "text").read_text().splitlines()
    )


def test_a_keyboard_interrupt_also_ends_the_running_tasks():
    started, ended, give_up = threading.Event(), threading.Event(), threading.Event()

    def task(_):
        try:
            started.set()
            while not give_up.is_set():
                time.sleep(0.01)
        finally:
            ended.set()

    def rows():
        yield None
        started.wait()
        raise KeyboardInterrupt

    try:
        with pytest.raises(KeyboardInterrupt):
            list(Jobs(1).map(task, rows()))
        assert ended.wait(PATIENCE_SECONDS)
    finally:
        give_up.set()
    assert list(Jobs(1).map(abs, [-1])) == [1]
