"""Running steps, or finding them done."""

import shutil
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from asrkit.io.owned import keep_edited, refuse_foreign
from asrkit.progress import log
from asrkit.workdir.digests import code_digest, digest
from asrkit.workdir.lock import STATE
from asrkit.workdir.records import FileStamp, StepRecord, read_record

Make = Callable[[Path], Any]


class StepResult(NamedTuple):
    """A finished step: the digest of all that it depends on, the folder of its files, and what it returned."""

    key: str
    folder: Path
    value: Any


class WorkDir:
    """Runs steps in a claimed folder.

    A step's `make` writes into an empty folder, whose files then move into place. It may leave a file named
    `checkpoint*` there, which a run that was killed finds again. It runs unless an earlier run had equal inputs, the
    same code in the module of `make` and in all that this imports, and left files that are still intact.
    """

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.stage_seconds: defaultdict[int, float] = defaultdict(float)
        self._stage, self._is_catching_up = 0, False
        self._results: dict[str, StepResult] = {}  # of this run, by key
        self._names_in_use: set[str] = set()
        self._inner_seconds = 0.0
        paths = sorted((self.root / STATE / "steps").glob("*.json"))
        self._records = {path.stem.replace("+", "/"): read_record(path) for path in paths}
        self._names_by_key = {record.key: name for name, record in self._records.items() if record}

    def enter_stage(self, stage: int, *, redo: bool = False, is_catching_up: bool = False) -> None:
        """The steps first asked for from now on belong to this stage. With `redo`, it forgets its earlier ones."""
        self._stage, self._is_catching_up = stage, is_catching_up
        if redo:
            for name, record in self._records.items():
                if record and record.stage == stage and name not in self._names_in_use:
                    self._save(name, replace(record, key=""))

    def step(self, name: str, inputs: object, make: Make, folder: str | None = None) -> StepResult:
        """A step whose files have a fixed place: `folder`, or by default `name`."""
        key = digest([code_digest(make.__module__), name, inputs])
        return self._results.get(key) or self._finish(key, name, name if folder is None else folder, make)

    def shared_step(self, name: str, inputs: object, make: Make) -> StepResult:
        """A step that is done once for all who ask with these inputs, under whatever name it was first given."""
        key = digest([code_digest(make.__module__), make.__qualname__, inputs])
        if key in self._results:
            return self._results[key]
        earlier = self._names_by_key.get(key)
        if earlier is None or self._key_of(earlier) != key:
            names = chain([name], (f"{name}.{number}" for number in count(2)))
            earlier = next(each for each in names if each not in self._names_in_use)
        return self._finish(key, earlier, earlier, make)

    def discard(self, name: str) -> None:
        """Remove a step's files, and forget it."""
        if record := self._records.pop(name, None):
            keep_edited(self.root, record.files, lambda file: record.has_intact(self.root, file))
            for file in record.files:
                (self.root / file).unlink(missing_ok=True)
            self._record_path(name).unlink()
            self._results.pop(record.key, None)

    def _key_of(self, name: str) -> str | None:
        record = self._records.get(name)
        return record.key if record else None

    def _finish(self, key: str, name: str, folder: str, make: Make) -> StepResult:
        self._names_in_use.add(name)
        record = self._records.get(name)
        if not (record and record.key == key and all(record.has_intact(self.root, file) for file in record.files)):
            if self._is_catching_up:
                self._is_catching_up = False
                log.info(f"Stage {self._stage} is missing or out of date, so it runs first.")
            self._results.pop(self._key_of(name) or "", None)
            record = self._run(key, name, folder, make)
        self.stage_seconds[record.stage] += record.seconds
        self._results[key] = StepResult(key, self.root / folder, msgspec.json.decode(record.value))
        return self._results[key]

    def _run(self, key: str, name: str, folder: str, make: Make) -> StepRecord:
        attempts = self.root / STATE / "partial" / self._record_path(name).stem
        scratch = attempts / key
        _clear(attempts, scratch)
        scratch.mkdir(parents=True, exist_ok=True)
        started, inner = time.perf_counter(), self._inner_seconds
        try:
            value = make(scratch)
        except BaseException:
            _clear(attempts, scratch)  # If the disk is full, this gives the space back.
            raise
        seconds = time.perf_counter() - started - (self._inner_seconds - inner)
        self._inner_seconds += seconds

        made = [file for file in scratch.rglob("*") if file.is_file() and not _is_checkpoint(file)]
        moves = {str(Path(folder, file.relative_to(scratch))): file for file in made}
        stamps = {place: [FileStamp.of(file)] for place, file in moves.items()}
        record = StepRecord(key, self._stage, seconds, stamps, msgspec.Raw(msgspec.json.encode(value)))
        self._move_into_place(name, record, moves)
        shutil.rmtree(attempts)
        return record

    def _move_into_place(self, name: str, record: StepRecord, moves: dict[str, Path]) -> None:
        old = self._records.get(name)
        earlier = old.files if old else {}
        unlisted = [file for file in moves if file not in earlier and (self.root / file).exists()]
        owners = {file: each for each in self._records.values() if each for file in unlisted if file in each.files}
        # A damaged record no longer lists the step's files, but shows that it wrote them.
        if old or name not in self._records:
            refuse_foreign(self.root, moves, earlier.keys() | owners.keys())

        def is_intact(file: str) -> bool:
            return any(each and each.has_intact(self.root, file) for each in (old, owners.get(file), record))

        keep_edited(self.root, earlier.keys() | moves.keys(), is_intact)
        either = {file: earlier.get(file, []) + record.files.get(file, []) for file in earlier.keys() | moves.keys()}
        self._save(name, replace(record, key="", files=either))
        for file, source in moves.items():
            (self.root / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, self.root / file)
        for file in earlier.keys() - moves.keys():
            (self.root / file).unlink(missing_ok=True)
        self._save(name, record)

    def _save(self, name: str, record: StepRecord) -> None:
        record.save(self._record_path(name))
        self._records[name], self._names_by_key[record.key] = record, name

    def _record_path(self, name: str) -> Path:
        return self.root / STATE / "steps" / f"{name.replace('/', '+')}.json"


def _is_checkpoint(path: Path) -> bool:
    return path.name.startswith("checkpoint")


def _clear(attempts: Path, scratch: Path) -> None:
    """Remove all that a step's unfinished attempts left, but for the checkpoints of the present one."""
    for leftover in [*attempts.glob("*"), *scratch.glob("*")]:
        if leftover == scratch or _is_checkpoint(leftover):
            continue
        if leftover.is_dir():
            shutil.rmtree(leftover)
        else:
            leftover.unlink()
