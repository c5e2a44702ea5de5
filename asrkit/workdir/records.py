"""What a work folder remembers of each step."""

from pathlib import Path
from typing import Any

import msgspec

from asrkit.io.files import atomic_write, migrate
from asrkit.io.owned import checksum, stays_inside

FORMAT_VERSION = 2
_SMALL_BYTES = 1 << 20  # A larger file is read again only if its time has changed.


class FileStamp(msgspec.Struct, array_like=True):
    """A file as a step left it."""

    size: int | None
    modified: int | None  # in nanoseconds
    checksum: int | None

    @classmethod
    def of(cls, path: Path) -> "FileStamp":
        status = path.stat()
        return cls(status.st_size, status.st_mtime_ns, checksum(path))

    def matches(self, path: Path) -> bool:
        if not path.is_file():
            return False
        status = path.stat()
        if self.size not in (None, status.st_size):
            return False
        if self.checksum is None or (status.st_size > _SMALL_BYTES and status.st_mtime_ns == self.modified):
            return True
        return checksum(path) == self.checksum


class StepRecord(msgspec.Struct):
    key: str  # Empty while the step's files are being replaced.
    stage: int
    seconds: float
    files: dict[str, list[FileStamp]]  # By place in the work folder. One being replaced has two stamps.
    value: msgspec.Raw  # What the step returned, as JSON.
    format_version: int = FORMAT_VERSION

    def has_intact(self, root: Path, name: str) -> bool:
        return any(stamp.matches(root / name) for stamp in self.files.get(name, ()))

    def save(self, path: Path) -> None:
        with atomic_write(path) as stream:
            stream.write(msgspec.json.encode(self))


class _Version(msgspec.Struct):
    format_version: int


def _stamp_files(content: bytes) -> bytes:
    """Version 1 knew a file by one number: the checksum of a small one, or the size of a large one."""
    fields: dict[str, Any] = msgspec.json.decode(content, type=dict)
    fields["files"] = {
        name: [FileStamp(None, None, number), FileStamp(number, None, None)] for name, number in fields["files"].items()
    }
    return msgspec.json.encode(fields | {"format_version": 2})


def read_record(path: Path) -> StepRecord | None:
    """None if the record is damaged."""
    try:
        content = path.read_bytes()
        found = msgspec.json.decode(content, type=_Version).format_version
        record = msgspec.json.decode(migrate(content, found, FORMAT_VERSION, {1: _stamp_files}, path), type=StepRecord)
    except (KeyError, msgspec.MsgspecError):
        return None
    return record if all(map(stays_inside, record.files)) else None
