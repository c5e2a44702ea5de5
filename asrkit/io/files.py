"""Reading text, and writing files so that a crash leaves the old content or the new."""

import gzip
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from asrkit.errors import AsrkitError

T = TypeVar("T")
Arrays = dict[str, np.ndarray]
_UNDECODED = re.compile("[\udc80-\udcff]")


def read_lines(path: Path, *, strict: bool = True, blanks: str | None = None) -> Iterator[tuple[int, str]]:
    """Yield (line number, stripped line) for each non-blank line of a UTF-8 file, which may be `.gz`.

    Unless `strict`, bytes that are not UTF-8 come as surrogates, for the caller to report. `blanks` are the characters
    to strip, if not all white space.
    """
    opener: Any = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as stream:
            for number, line in enumerate(stream, 1):
                if strict and not line.isascii() and _UNDECODED.search(line):
                    raise AsrkitError(f"{path}:{number}: not UTF-8 text. Save the file as UTF-8.")
                if stripped := line.strip(blanks):
                    yield number, stripped
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise AsrkitError(f"{path}: damaged gzip file ({error}). Copy or compress it again.") from None
    except OSError as error:
        raise AsrkitError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Open a temporary file that takes the place of `path` once the block ends without error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with temporary.open("wb", buffering=1 << 18) as stream:
            yield stream
        temporary.replace(path)
    except OSError as error:
        # A failed write, as on a full disk, names no file by itself.
        error.filename = error.filename or str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_write(path) as stream:
        stream.write(text.encode())


def format_tsv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Tab-separated text with a header."""

    def cell(value: object) -> str:
        if isinstance(value, int | float) or value in ("@", "@:", "@U", "@@"):  # SAMPA's vowels are no formulas.
            return str(value)
        text = re.sub(r"[\t\r\n\udc80-\udcff]", " ", str(value))
        # An apostrophe in front stops a spreadsheet from taking a user's text for a formula or a quoted cell.
        return f"'{text}" if isinstance(value, str) and text.startswith(tuple('=+-@"')) else text

    return "".join("\t".join(map(cell, row)) + "\n" for row in (header, *rows))


def save_arrays(path: Path, version: int, arrays: Mapping[str, Any]) -> None:
    """Write named arrays, and the version of their format, as an `.npz` file."""
    with atomic_write(path) as stream:
        np.savez(stream, format_version=version, **arrays)


def migrate(
    content: T, found: object, version: int, migrations: Mapping[int, Callable[[T], T]] | None, origin: object
) -> T:
    """Bring what was stored at the version `found` up to `version`. `migrations[n]` turns version n into n + 1."""
    migrations = migrations or {}
    if not isinstance(found, int) or found > version or not all(n in migrations for n in range(found, version)):
        raise AsrkitError(f"{origin}: format version {found}, but this asrkit reads {version}. Upgrade asrkit.")
    for number in range(found, version):
        content = migrations[number](content)
    return content


def load_arrays(
    path: Path,
    version: int,
    migrations: Mapping[int, Callable[[Arrays], Arrays]] | None = None,
    names: Sequence[str] = (),
) -> Arrays:
    """Read what `save_arrays` wrote, at this version or one that `migrations` lead from. Pickles are refused.

    With `names`, only those arrays are read.
    """
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive if not names or name in (*names, "format_version")}
        found = int(arrays.pop("format_version"))
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise AsrkitError(
            f"{path}: missing, truncated or not written by asrkit ({error}). Copy it again, or redo the step that "
            "made it."
        ) from None
    return migrate(arrays, found, version, migrations, path)
