"""Timing whole processes."""

import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from typing import Any, NamedTuple


class Usage(NamedTuple):
    """Of a process and all that it started. The peak is that of the largest single process."""

    seconds: float
    cpu_seconds: float
    peak_mb: float

    def __add__(self, other: Any) -> "Usage":
        return Usage(
            self.seconds + other.seconds, self.cpu_seconds + other.cpu_seconds, max(self.peak_mb, other.peak_mb)
        )


def measure(command: Sequence[object], **options: Any) -> Usage:
    """Run a command. If it fails, raise with the end of its output."""
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            raise RuntimeError(f"{command} failed:\n{output.read()[-3000:].decode(errors='replace')}")
    return Usage(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
