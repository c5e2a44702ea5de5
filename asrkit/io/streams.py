"""Kaldi's names for inputs: rspecifiers, scp entries, files, standard input and pipes."""

import gzip
import io
import subprocess
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, cast

from asrkit.errors import AsrkitError

# Kaldi's letters are hints about order, format and threads, which a sequential reader does not need.
_OPTIONS = {"b", "t", "o", "no", "p", "np", "s", "ns", "cs", "ncs", "bg"}
_OFFSET_DIGITS = 18  # More would overflow a 64-bit file position.
_BUFFER_BYTES = 1 << 15


class Table(NamedTuple):
    """Where a table is, and whether it is an scp list rather than an archive."""

    source: str
    is_scp: bool


class Entry(NamedTuple):
    """The parts of `source:offset[ranges]`."""

    source: str
    offset: int | None
    ranges: str | None


def parse_rspecifier(rspecifier: str | Path) -> Table:
    """Understand `ark:x`, `scp:x`, either with option letters, or a bare name, which is a list if named `.scp`."""
    text = str(rspecifier)
    prefix, colon, source = text.partition(":")
    words = set(prefix.split(","))
    kinds = words & {"ark", "scp"}
    if not colon or not kinds:
        return Table(text, text.endswith((".scp", ".scp.gz")))
    if len(kinds) > 1 or words - kinds - _OPTIONS or not source.strip():
        raise AsrkitError(f"'{text}' is not a Kaldi rspecifier. Write it like ark:FILE, ark,t:FILE or scp:FILE.")
    return Table(source.strip(), "scp" in kinds)


def parse_entry(entry: str) -> Entry:
    """Split what follows the key on a line of an scp file."""
    source, ranges = entry.strip(), None
    if source.endswith("]") and "[" in source:
        source, _, ranges = source[:-1].rpartition("[")
    path, _, offset = source.rpartition(":")
    if path and offset.isdecimal() and len(offset) <= _OFFSET_DIGITS:
        return Entry(path, int(offset), ranges)
    return Entry(source, None, ranges)


@contextmanager
def open_input(source: str, allow_pipes: bool = False) -> Iterator[io.BufferedReader]:
    """Open a file, a `.gz` file, `-` for standard input, or `command |`."""
    if source == "-":
        yield cast(io.BufferedReader, sys.stdin.buffer)
    elif source.endswith("|"):
        if not allow_pipes:
            raise AsrkitError(f"'{source}' is a shell command. If you trust it, run again with --allow-pipes.")
        with _open_pipe(source[:-1]) as stream:
            yield stream
    else:
        with open_file(Path(source)) as stream:
            yield stream


@contextmanager
def open_file(path: Path) -> Iterator[io.BufferedReader]:
    """Open a file for reading, through gzip if it is named `.gz`."""
    try:
        raw = gzip.GzipFile(path) if path.suffix == ".gz" else io.FileIO(path)
    except (OSError, ValueError) as error:
        raise AsrkitError(
            f"{path}: cannot be read ({getattr(error, 'strerror', error)}). Check the path; a relative one starts "
            "from the current folder."
        ) from None
    try:
        with io.BufferedReader(cast(io.RawIOBase, raw), _BUFFER_BYTES) as stream:
            yield cast(io.BufferedReader, stream)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise AsrkitError(f"{path}: damaged gzip file ({error}). Copy or compress it again.") from None


@contextmanager
def _open_pipe(command: str) -> Iterator[io.BufferedReader]:
    # With pipefail, a failure early in a pipeline is not hidden by the programs after it.
    arguments = ["bash", "-o", "pipefail", "-c", command]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, bufsize=_BUFFER_BYTES) as process:
        stream = cast(io.BufferedReader, process.stdout)
        try:
            yield stream
        except AsrkitError:
            # Output that stops short is a symptom: the command's failure is the cause to report.
            if stream.peek(1) or process.wait() == 0:
                raise
        while stream.read(_BUFFER_BYTES):
            pass
    if process.returncode:
        raise AsrkitError(f"'{command}|' failed with exit status {process.returncode}. Run it alone to see why.")
