"""Writing into a user's folder without losing a file of theirs, or an edit to one of ours."""

import os
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import count
from pathlib import Path

import msgspec

from asrkit.errors import AsrkitError
from asrkit.io.files import atomic_write, migrate, read_lines, write_text
from asrkit.progress import log

KEPT = "kept"
_RECORD_VERSION = 2
_BLOCK_BYTES = 1 << 22


def checksum(path: Path) -> int:
    """The CRC-32 of a file."""
    value = 0
    with path.open("rb") as stream:
        while block := stream.read(_BLOCK_BYTES):
            value = zlib.crc32(block, value)
    return value


def stays_inside(name: str) -> bool:
    """Whether a name from a record lies within its folder. Recorded files get replaced, so no other may count."""
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def set_aside(folder: Path, names: Iterable[str]) -> Path:
    """Move files or folders to a new `kept/<number>/`, under the same relative names, and return that."""
    kept = next(path for number in count(1) if not os.path.lexists(path := folder / KEPT / str(number)))
    for name in names:
        (kept / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).rename(kept / name)
    return kept


def refuse_foreign(folder: Path, names: Iterable[str], ours: Collection[str]) -> None:
    """Refuse to take the name of a file that asrkit did not write."""
    if foreign := sorted(name for name in names if name not in ours and os.path.lexists(folder / name)):
        raise AsrkitError(
            f"{folder / foreign[0]}: not written by asrkit, which needs this name. Move it, or name another folder."
        )


def refuse_filled(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise AsrkitError(f"{folder}: already holds something, which is left as it is. Name a new or empty folder.")


def keep_edited(folder: Path, names: Iterable[str], is_intact: Callable[[str], bool]) -> None:
    """Set aside those of our files, about to be replaced or removed, that have changed since we wrote them."""
    if edited := sorted(name for name in names if os.path.lexists(folder / name) and not is_intact(name)):
        kept = set_aside(folder, edited)
        log.warning(f"Changed since asrkit wrote them, so kept in {kept}: {', '.join(edited[:10])}")


class _Record(msgspec.Struct):
    format_version: int
    files: dict[str, list[int]]  # The checksums that each may have: two, while it is being replaced.


class OwnedFiles:
    """The text files that one command wrote into a folder, as its hidden record there lists them."""

    def __init__(self, folder: Path, record_name: str) -> None:
        self.folder, self._record = folder, folder / record_name
        self.checksums = {name: sums for name, sums in self._read().items() if stays_inside(name)}

    def is_edited(self, name: str) -> bool:
        path = self.folder / name
        return name in self.checksums and path.is_file() and checksum(path) not in self.checksums[name]

    def check(self, names: Iterable[str]) -> None:
        """Refuse names that a user's files have. Call it before long work."""
        if self.folder.exists() and not self.folder.is_dir():
            raise AsrkitError(f"{self.folder}: is a file. Name a folder.")
        refuse_foreign(self.folder, names, self.checksums)

    def write(self, texts: Mapping[str, str], leave: Collection[str] = ()) -> None:
        """Write `texts` by relative name, and remove our other files but those to `leave` as they are.

        An edited file stays in use if we have nothing new to put there. Otherwise it is set aside.
        """
        self.check(texts)
        new = {name: zlib.crc32(text.encode()) for name, text in texts.items() if name not in leave}
        staying = {name for name in new if self.checksums.get(name) == [new[name]] and self.is_edited(name)}
        for name in sorted(staying):
            log.warning(f"Using your edited {self.folder / name}. Remove it to have it written again.")
        staying |= self.checksums.keys() & set(leave)
        outgoing = {name for name in self.checksums.keys() - staying if (self.folder / name).is_file()}
        keep_edited(
            self.folder, outgoing, lambda name: checksum(self.folder / name) in (new.get(name), *self.checksums[name])
        )
        # Old and new are recorded first, so that after a crash every file is still known to be ours.
        self._save(self.checksums | {name: [*self.checksums.get(name, ()), new[name]] for name in new.keys() - staying})
        for name in outgoing - new.keys():
            (self.folder / name).unlink(missing_ok=True)
        for name in new.keys() - staying:
            write_text(self.folder / name, texts[name])
        self._save({name: [value] for name, value in new.items()} | {name: self.checksums[name] for name in staying})

    def _save(self, checksums: dict[str, list[int]]) -> None:
        self.checksums = checksums
        with atomic_write(self._record) as stream:
            stream.write(msgspec.json.encode(_Record(_RECORD_VERSION, checksums), order="sorted") + b"\n")

    def _read(self) -> dict[str, list[int]]:
        lines = [line for _, line in read_lines(self._record)] if self._record.exists() else []
        if not lines or not lines[0].startswith("{"):
            return _version_1_checksums(lines[1:])
        try:
            record = msgspec.json.decode(lines[0], type=_Record)
        except msgspec.MsgspecError:
            return {}
        return migrate(record, record.format_version, _RECORD_VERSION, None, self._record).files


def _version_1_checksums(lines: Iterable[str]) -> dict[str, list[int]]:
    """After a heading, each line of version 1 was a name, perhaps after its checksum in hexadecimal."""
    checksums: dict[str, list[int]] = {}
    for line in lines:
        first, _, name = line.partition(" ")
        if name:
            checksums.setdefault(name, []).append(int(first, 16))
        else:
            checksums[first] = []
    return checksums
