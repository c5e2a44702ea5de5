"""Timing whole processes."""

import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
ASRKIT = [sys.executable, "-m", "asrkit"]
# A process inherits its parent's peak memory, so commands start from a small parent of their own.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
to_stderr, sigpipe = (os.POSIX_SPAWN_DUP2, 2, 1), 13
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[to_stderr], setsigdef=[sigpipe])
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""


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
        launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
        done = subprocess.run(launch, stdout=subprocess.PIPE, stderr=output, **options)
        if done.returncode:
            output.seek(0)
            raise RuntimeError(f"{command} failed:\n{output.read()[-3000:].decode(errors='replace')}")
    return Usage(*map(float, done.stdout.split()))


def fastest(command: Sequence[object], repeats: int = 2, **options: Any) -> Usage:
    """The quickest of a few runs, which leaves out compiling."""
    return min(measure(command, **options) for _ in range(repeats))


def versus(ours: Usage, theirs: Usage) -> dict[str, float]:
    return {
        "seconds": round(ours.seconds, 2),
        "peer_seconds": round(theirs.seconds, 2),
        "speedup": round(theirs.seconds / ours.seconds, 1),
        "peak_mb": round(ours.peak_mb),
        "peer_peak_mb": round(theirs.peak_mb),
    }


def side_by_side(scripts: Iterable[str]) -> str:
    """A bash script that runs these at once, and fails if one does."""
    return "".join(f"({script}) & jobs+=($!); " for script in scripts) + 'for job in "${jobs[@]}"; do wait "$job"; done'
