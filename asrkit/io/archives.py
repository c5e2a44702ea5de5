"""Kaldi archives, scp lists and matrices. This is the only module that uses kaldiio.

kaldiio codes binary matrices, and sees only bytes whose type and size were checked: left to itself it runs
pipes, unpickles entries and accepts truncated ones.
"""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TypeVar

import numpy as np

from asrkit.errors import AsrkitError
from asrkit.io import objects
from asrkit.io.files import atomic_write
from asrkit.io.objects import FrameLabels
from asrkit.io.streams import Entry, open_file, open_input, parse_entry, parse_rspecifier

T = TypeVar("T")
_SPAN = r"\s*(?:([0-9]{1,10}):([0-9]{1,10})|:?)\s*"
_RANGES = re.compile(rf"{_SPAN}(?:,{_SPAN})?")
# Kaldi lets a row range overshoot this far, as segment times round differently from frame counts.
_ROW_TOLERANCE = 3


def write_archive(path: Path, items: Iterable[tuple[str, np.ndarray]]) -> list[int]:
    """Write matrices, float vectors or integer vectors as a binary archive. Returns each entry's scp offset."""
    offsets: dict[str, int] = {}
    position = 0  # Asking the stream would take a system call for each entry.
    with atomic_write(Path(path)) as stream:
        for key, array in items:
            with _at(f"{path}: key {key!r}"):
                if not objects.is_valid_key(key) or key in offsets:
                    raise AsrkitError("keys must be distinct and not empty, with no space or control character.")
                offsets[key] = position + stream.write(key.encode() + b" ")
                position = offsets[key] + _write_array(stream, np.asarray(array))
    return list(offsets.values())


def write_matrix(path: Path, matrix: np.ndarray) -> None:
    """Write a binary matrix with no key, as Kaldi stores a global transform."""
    with atomic_write(Path(path)) as stream, _at(path):
        _write_array(stream, np.atleast_2d(matrix))


def read_matrix(path: Path) -> np.ndarray:
    """Read a binary or text matrix that has no key."""
    with open_file(Path(path)) as stream, _at(path):
        return _read_matrix(stream, None)


def read_entry(entry: str, allow_pipes: bool = False) -> np.ndarray:
    """Read the matrix or binary vector at `path:offset[rows,columns]`, where ranges such as `0:51` are inclusive."""
    place = parse_entry(entry)
    with open_input(place.source, allow_pipes) as stream, _at(entry):
        return _read_at(stream, place, _read_array)


def read_matrices(rspecifier: str | Path, allow_pipes: bool = False) -> Iterator[tuple[str, np.ndarray]]:
    """Yield (key, matrix) from an archive or scp list, holding one matrix at a time."""
    return _read_table(rspecifier, allow_pipes, _read_matrix)


def read_labels(rspecifier: str | Path, allow_pipes: bool = False) -> Iterator[tuple[str, FrameLabels]]:
    """Yield (key, labels) from a table of alignments (`ali-to-pdf`) or posteriors (`ali-to-post`)."""
    # In binary, posteriors whose frames are all empty look like an alignment to class 0. Other entries tell which.
    undecided: list[tuple[str, int]] = []
    has_posteriors: bool | None = None

    def decided() -> Iterator[tuple[str, FrameLabels]]:
        for key, n_frames in undecided:
            zeros = np.zeros(0 if has_posteriors else n_frames, np.int32)
            yield (
                key,
                FrameLabels(n_frames, zeros, zeros, np.zeros(0)) if has_posteriors else FrameLabels(n_frames, zeros),
            )
        undecided.clear()

    for key, labels in _read_table(rspecifier, allow_pipes, _read_labels):
        if labels.frames is None and not labels.classes.any():
            undecided.append((key, labels.n_frames))
        else:
            has_posteriors = labels.frames is not None
            yield from decided()
            yield key, labels
    yield from decided()


def read_scp(source: str, allow_pipes: bool = False) -> Iterator[tuple[int, str, str]]:
    """Yield (line number, key, entry) from an scp list."""
    with open_input(source, allow_pipes) as stream:
        for number, line in enumerate(stream, 1):
            try:
                fields = [field.decode() for field in line.removeprefix(b"\xef\xbb\xbf").strip().split(None, 1)]
            except UnicodeDecodeError:
                raise AsrkitError(
                    f"{source}:{number}: not UTF-8 text. If this is an archive, write ark:FILE."
                ) from None
            if len(fields) == 1:
                raise AsrkitError(f"{source}:{number}: a key with no file. Write lines as 'KEY FILE:OFFSET'.")
            if fields:
                yield number, fields[0], fields[1]


@contextmanager
def _at(place: object) -> Iterator[None]:
    """Put the place before the message of an error raised inside."""
    try:
        yield
    except AsrkitError as error:
        raise AsrkitError(f"{place}: {error}") from None


def _write_array(stream: IO[bytes], array: np.ndarray) -> int:
    """Returns the number of bytes."""
    from kaldiio.matio import write_array

    if array.ndim not in (1, 2) or array.dtype.kind not in "fiu":
        raise AsrkitError(f"cannot store {array.dtype} of shape {array.shape}. Give a matrix or vector of numbers.")
    if array.ndim == 1 and array.dtype.kind != "f":
        # kaldiio would write these one element at a time.
        cells = np.empty(len(array) + 1, objects.CELL)
        cells["size"], cells["value"] = 4, np.append(len(array), array)
        if (cells["value"][1:] != array).any():
            raise AsrkitError("a value does not fit Kaldi's 32-bit integers. Number the labels from 0.")
        return stream.write(objects.BINARY_MARK + cells.tobytes())
    _check_finite(array)
    array = np.asarray(array, np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else np.float64)
    return write_array(stream, array if array.size else array.reshape((0,) * array.ndim))


def _check_finite(array: np.ndarray) -> None:
    if not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(array))[0, 0]
        raise AsrkitError(f"row {row} holds NaN or infinity. Mend the step that computed it, or leave the entry out.")


def _read_array(stream: io.BufferedReader, ranges: str | None) -> np.ndarray:
    from kaldiio.matio import read_matrix_or_vector

    if not objects.starts_binary(stream):
        array = objects.read_text_array(stream)
    elif stream.peek(1).startswith(b"\4"):
        labels = objects.read_binary_labels(stream)
        if labels.frames is not None:
            raise AsrkitError("expected a matrix and found posteriors. Check the order of the arguments.")
        array = labels.classes
    else:
        shape, data = objects.read_binary_array(stream)
        if 0 in shape:
            array = np.zeros((0,) * len(shape), np.float32)
        else:
            with np.errstate(all="ignore"):
                array = read_matrix_or_vector(io.BytesIO(data))
    if ranges is not None:
        array = _select(array, ranges)
    _check_finite(array)
    return np.array(array, order="C")


def _read_matrix(stream: io.BufferedReader, ranges: str | None) -> np.ndarray:
    matrix = _read_array(stream, ranges)
    if matrix.ndim != 2:
        raise AsrkitError("expected a matrix and found a vector. Check that this is the right file.")
    return matrix


def _read_labels(stream: io.BufferedReader, ranges: str | None) -> FrameLabels:
    if ranges is not None:
        raise AsrkitError(f"labels cannot have a range, as in Kaldi. Remove [{ranges}].")
    labels = objects.read_binary_labels(stream) if objects.starts_binary(stream) else objects.read_text_labels(stream)
    if labels.weights is not None:
        _check_finite(labels.weights)
    return labels


def _select(matrix: np.ndarray, ranges: str) -> np.ndarray:
    match = _RANGES.fullmatch(ranges)
    if not match or matrix.ndim != 2:
        raise AsrkitError(f"[{ranges}] is not a range of a matrix. Write [FIRST:LAST] or [FIRST:LAST,FIRST:LAST].")
    spans = []
    for axis, tolerance in enumerate((_ROW_TOLERANCE, 0)):
        first, last = match.group(2 * axis + 1, 2 * axis + 2)
        size = matrix.shape[axis]
        if first and not (int(first) <= int(last) < size + tolerance and int(first) < size):
            raise AsrkitError(f"[{ranges}] does not fit a matrix of shape {matrix.shape}. Ranges count from 0.")
        spans.append(slice(int(first), int(last) + 1) if first else slice(None))
    return matrix[tuple(spans)]


def _read_at(stream: io.BufferedReader, place: Entry, read: Callable[[io.BufferedReader, str | None], T]) -> T:
    if place.offset is not None:
        try:
            stream.seek(place.offset)
        except OSError as error:
            raise AsrkitError(f"cannot go to that offset ({error}). Write the scp file again.") from None
    return read(stream, place.ranges)


def _read_table(
    rspecifier: str | Path, allow_pipes: bool, read: Callable[[io.BufferedReader, str | None], T]
) -> Iterator[tuple[str, T]]:
    table = parse_rspecifier(rspecifier)
    seen: set[str] = set()
    for key, value in (_read_listed if table.is_scp else _read_archive)(table.source, allow_pipes, read):
        if key in seen:
            raise AsrkitError(f"{table.source}: key '{key}' occurs twice. Remove or rename one entry.")
        seen.add(key)
        yield key, value


def _read_archive(
    source: str, allow_pipes: bool, read: Callable[[io.BufferedReader, str | None], T]
) -> Iterator[tuple[str, T]]:
    key = None
    with open_input(source, allow_pipes) as stream:
        while True:
            with _at(source if key is None else f"{source}: after key '{key}'"):
                key = objects.read_key(stream)
            if key is None:
                return
            with _at(f"{source}: key '{key}'"):
                value = read(stream, None)
            yield key, value


def _read_listed(
    source: str, allow_pipes: bool, read: Callable[[io.BufferedReader, str | None], T]
) -> Iterator[tuple[str, T]]:
    open_source = None
    with ExitStack() as opened:
        for number, key, entry in read_scp(source, allow_pipes):
            place = parse_entry(entry)
            with _at(f"{source}:{number}: key '{key}' at {entry[:200]}"):
                if place.offset is None or place.source.endswith("|"):
                    with open_input(place.source, allow_pipes) as alone:
                        value = _read_at(alone, place, read)
                else:
                    # Neighbouring entries mostly share an archive, which then stays open.
                    if place.source != open_source:
                        opened.close()
                        stream, open_source = opened.enter_context(open_input(place.source)), place.source
                    value = _read_at(stream, place, read)
            yield key, value
