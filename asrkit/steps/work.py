"""The work folder: steps that are redone exactly when their inputs change, and that a crash cannot leave half done."""

import errno
import fcntl
import hashlib
import os
import shutil
import time
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from asrkit.errors import AsrkitError
from asrkit.io.files import atomic_write
from asrkit.progress import log

STATE = ".asrkit"
_RECORD_VERSION = 1
_OUR_NAMES = (
    "corpus",
    "data",
    "train",
    "tuning",
    "exp",
    "folds",
    "hyp",
    "export",
    "plots",
    "results.json",
    "RESULTS.md",
    "report.html",
)
_CHECKSUMMED_BYTES = 1 << 20  # A larger file is checked by its size alone.


class _Record(msgspec.Struct):
    key: str  # empty while the step's files are being replaced
    stage: int
    seconds: float
    files: dict[str, int]
    inputs: Any
    value: Any
    format_version: int = _RECORD_VERSION


class Done(NamedTuple):
    """A finished step: the digest of all that it depends on, the folder of its files, and what it returned."""

    key: str
    folder: Path
    value: Any


def digest(value: object) -> str:
    """A short fingerprint of settings and other JSON-like data."""
    return hashlib.sha256(msgspec.json.encode(value, enc_hook=str)).hexdigest()[:20]


def file_digest(path: Path) -> str:
    """A fingerprint of a file's content."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@cache
def _code_digest() -> str:
    sources = sorted(path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".py", ".html", ".css"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _checksum(path: Path) -> int:
    if not path.is_file():
        return -1
    size = path.stat().st_size
    return size if size > _CHECKSUMMED_BYTES else zlib.crc32(path.read_bytes())


def claim(root: Path, descriptor: int | None = None) -> int:
    """Make `root` a work folder, and lock it for as long as the returned descriptor is open.

    A shell passes its own descriptor of the folder, and so holds the lock between commands.
    """
    if not (root / STATE).is_dir() and (taken := [name for name in _OUR_NAMES if (root / name).exists()]):
        raise AsrkitError(f"{root}: already holds {', '.join(taken)}, not written by asrkit. Name another --work-dir.")
    (root / STATE).mkdir(parents=True, exist_ok=True)
    descriptor = os.open(root, os.O_RDONLY) if descriptor is None else descriptor
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise AsrkitError(
            f"{root}: another run is using this folder. Wait for it, or name another --work-dir."
        ) from None
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        log.warning(f"{root}: this file system has no locks, so take care that no other run uses the folder.")
    return descriptor


def _is_checkpoint(path: Path) -> bool:
    return path.name.startswith("checkpoint")


def _clear(attempts: Path, scratch: Path) -> None:
    """Remove all that a step's unfinished attempts left, but for the checkpoints of the present one."""
    for leftover in [*attempts.glob("*"), *scratch.glob("*")]:
        if leftover != scratch and not _is_checkpoint(leftover):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()


class Work:
    """Runs steps in a claimed folder. `stage` is the stage that was asked for; with `redo`, its steps are done anew."""

    def __init__(self, root: Path, stage: int, redo: bool = False) -> None:
        self.root, self.stage = root.resolve(), stage
        self.stage_seconds: dict[int, float] = {}
        self._done: dict[str, Done] = {}
        self._inner_seconds = 0.0
        self._announced: set[int] = set()
        for path in (self.root / STATE / "steps").glob("*.json") if redo else ():
            if (record := self._read(path)) and record.stage == stage:
                self._write(path, msgspec.structs.replace(record, key=""))

    def step(
        self, stage: int, name: str, inputs: object, make: Callable[[Path], Any], folder: str | None = None
    ) -> Done:
        """Run `make` unless an earlier run did so with equal inputs and its files are intact.

        `make` writes into an empty folder, whose files then move to `folder` (by default `name`). It may leave a
        file named `checkpoint*` there, which a run that was killed finds again.
        """
        key = digest([_code_digest(), name, inputs])
        if name in self._done and self._done[name].key == key:
            return self._done[name]
        target, path = self.root / (name if folder is None else folder), self._record_path(name)
        record = self._read(path)
        if not record or record.key != key or any(_checksum(self.root / f) != sum_ for f, sum_ in record.files.items()):
            if stage < self.stage and stage not in self._announced:
                self._announced.add(stage)
                log.info(f"Stage {stage} is missing or out of date, so it runs first.")
            record = self._run(_Record(key, stage, 0, {}, inputs, None), name, target, make)
        self.stage_seconds[stage] = self.stage_seconds.get(stage, 0) + record.seconds
        self._done[name] = Done(key, target, record.value)
        return self._done[name]

    def discard(self, name: str) -> None:
        """Remove a step's files, and forget it."""
        self._done.pop(name, None)
        if record := self._read(self._record_path(name)):
            for file in record.files:
                (self.root / file).unlink(missing_ok=True)
            self._record_path(name).unlink()

    def _run(self, record: _Record, name: str, target: Path, make: Callable[[Path], Any]) -> _Record:
        path = self._record_path(name)
        attempts = self.root / STATE / "partial" / path.stem
        scratch = attempts / record.key
        _clear(attempts, scratch)
        scratch.mkdir(parents=True, exist_ok=True)
        started, inner = time.perf_counter(), self._inner_seconds
        try:
            record.value = make(scratch)
        except BaseException:
            _clear(attempts, scratch)  # If the disk is full, this gives the space back.
            raise
        record.seconds = time.perf_counter() - started - (self._inner_seconds - inner)
        self._inner_seconds += record.seconds

        made = [file for file in scratch.rglob("*") if file.is_file() and not _is_checkpoint(file)]
        moves = {str((target / file.relative_to(scratch)).relative_to(self.root)): file for file in made}
        record.files = {file: _checksum(source) for file, source in moves.items()}
        earlier = old.files if (old := self._read(path)) else {}
        # A damaged record no longer lists the step's files, but shows that it wrote them.
        if old or not path.exists():
            self._refuse_foreign(moves.keys() - earlier.keys())
        self._write(path, msgspec.structs.replace(record, key="", files=earlier | record.files))
        for file, source in moves.items():
            (self.root / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, self.root / file)
        for file in earlier.keys() - moves.keys():
            (self.root / file).unlink(missing_ok=True)
        self._write(path, record)
        shutil.rmtree(attempts)
        # A fresh value then has the same types as one that is read back.
        record.value = msgspec.json.decode(msgspec.json.encode(record.value))
        return record

    def _refuse_foreign(self, files: set[str]) -> None:
        """Refuse to replace a file that no step wrote."""
        taken = {file for file in files if os.path.lexists(self.root / file)}
        for path in (self.root / STATE / "steps").glob("*.json") if taken else ():
            taken.difference_update(record.files if (record := self._read(path)) else ())
        if taken:
            raise AsrkitError(f"{self.root / min(taken)}: not written by asrkit, which needs this name. Move it away.")

    def _record_path(self, name: str) -> Path:
        return self.root / STATE / "steps" / f"{name.replace('/', '+')}.json"

    @staticmethod
    def _read(path: Path) -> _Record | None:
        try:
            record = msgspec.json.decode(path.read_bytes(), type=_Record)
        except (FileNotFoundError, msgspec.MsgspecError):
            return None
        # A record's files may be deleted, so none may lie outside the work folder.
        inside = not any(Path(file).is_absolute() or ".." in Path(file).parts for file in record.files)
        return record if inside and record.format_version == _RECORD_VERSION else None

    @staticmethod
    def _write(path: Path, record: _Record) -> None:
        with atomic_write(path) as stream:
            stream.write(msgspec.json.encode(record, enc_hook=str))
