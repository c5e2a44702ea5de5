"""Cut keys and objects out of a Kaldi stream, checking every size. Messages leave the place to the caller."""

import io
import math
import re
import struct
from typing import NamedTuple

import numpy as np

from asrkit.errors import AsrkitError

MAX_OBJECT_BYTES = 1 << 31
MAX_KEY_BYTES = 4096
BINARY_MARK = b"\0B"
# Kaldi writes each integer or float of a label sequence after a byte that gives its size.
CELL = np.dtype([("size", "u1"), ("value", "<i4")])

_WORD = re.compile(rb"\S*")
_BLANKS = re.compile(rb"\s*")
_SPACES = re.compile(rb"[ \t]*")
_BAD_KEY = re.compile(r"[\x00-\x20\x7f]")
_POSTERIOR_LINE = re.compile(rb"(?:\[[^\[\]]*+\]\s*+)++")
# Type: the layout of the header, whose integers are the shape, and the bytes in a value.
_LAYOUTS = {
    b"FM": (struct.Struct("<xixi"), 4),
    b"DM": (struct.Struct("<xixi"), 8),
    b"FV": (struct.Struct("<xi"), 4),
    b"DV": (struct.Struct("<xi"), 8),
    b"CM": (struct.Struct("<8xii"), 1),
    b"CM2": (struct.Struct("<8xii"), 2),
    b"CM3": (struct.Struct("<8xii"), 1),
}
_FOREIGN = {b"PKL": "a Python pickle", b"NPY": "a NumPy file", b"RIFF": "audio", b"fLaC": "audio", b"AUDIO": "audio"}
_REWRITE = "Copy the file again, or redo the step that wrote it."


class FrameLabels(NamedTuple):
    """An alignment, with one class a frame; or posteriors, where item i gives `frames[i]` a class and a weight."""

    n_frames: int
    classes: np.ndarray
    frames: np.ndarray | None = None
    weights: np.ndarray | None = None


def is_valid_key(key: str) -> bool:
    """Whether Kaldi would read the key back: it has no space or control character."""
    return bool(key) and not _BAD_KEY.search(key) and len(key.encode(errors="replace")) <= MAX_KEY_BYTES


def _read_run(stream: io.BufferedReader, pattern: re.Pattern[bytes]) -> bytes:
    """Consume the leading bytes that match, which may span several buffers."""
    run = b""
    while len(run) <= MAX_KEY_BYTES and (ahead := stream.peek(1)) and (match := pattern.match(ahead)):
        run += stream.read(match.end())
        if match.end() < len(ahead):
            break
    return run


def _read_exactly(stream: io.BufferedReader, size: int) -> bytes:
    if not 0 <= size <= MAX_OBJECT_BYTES:
        raise AsrkitError(f"the header claims {size} bytes, and an entry may have 0 to {MAX_OBJECT_BYTES}. {_REWRITE}")
    data = stream.read(size)
    if len(data) < size:
        raise AsrkitError(f"truncated: {size} more bytes were expected, and {len(data)} remain. {_REWRITE}")
    return data


def read_key(stream: io.BufferedReader) -> str | None:
    """The next key of an archive, or None at its end."""
    key = ""
    while not key:
        _read_run(stream, _BLANKS)
        if not stream.peek(1):
            return None
        word = _read_run(stream, _WORD)
        if word.startswith(BINARY_MARK) or word == b"[":
            raise AsrkitError("found a bare matrix or vector, not a table with keys. Give an archive or an scp file.")
        try:
            key = word.decode("utf-8-sig")
        except UnicodeDecodeError:
            break
    if not is_valid_key(key):
        raise AsrkitError(
            f"expected a UTF-8 key and found {word[:20]!r}. Give a Kaldi archive, named .gz if it is compressed."
        )
    _read_run(stream, _SPACES)
    return key


def starts_binary(stream: io.BufferedReader) -> bool:
    """Consume the binary mark if the next object has one."""
    ahead = stream.peek(1)
    if not ahead:
        raise AsrkitError(f"truncated: the data end where an entry should start. {_REWRITE}")
    if ahead[0] == 0:
        if _read_exactly(stream, 2) != BINARY_MARK:
            raise AsrkitError("no Kaldi object starts here. Check the offset, or write the scp file again.")
        return True
    for tag, name in _FOREIGN.items():
        if ahead.startswith(tag):
            raise AsrkitError(f"the entry is {name} ({tag.decode()}), which is never loaded. Store Kaldi matrices.")
    return False


def read_binary_array(stream: io.BufferedReader) -> tuple[tuple[int, ...], bytes]:
    """The shape and all the bytes of the float matrix or vector whose binary mark has just been read."""
    kind = _read_exactly(stream, 3)
    if not kind.endswith(b" "):
        kind += stream.read(1)
    if kind[:-1] not in _LAYOUTS:
        raise AsrkitError(f"expected a matrix and found the type {kind!r}. Give a file of Kaldi matrices.")
    layout, value_bytes = _LAYOUTS[kind[:-1]]
    header = _read_exactly(stream, layout.size)
    shape = layout.unpack(header)
    if min(shape) < 0 or (not kind.startswith(b"C") and header[::5].strip(b"\4")):
        raise AsrkitError(f"damaged header, which gives the shape {shape}. {_REWRITE}")
    size = math.prod(shape) * value_bytes
    if kind == b"CM ":
        # Each column has four 16-bit percentiles. Kaldi pads an empty matrix with its in-memory format field.
        size += 8 * shape[1] if shape[1] else 4 * (stream.peek(1)[:1] == b"\0")
    return shape, BINARY_MARK + kind + header + _read_exactly(stream, size)


def _parse_numbers(words: list[bytes], dtype: type) -> np.ndarray:
    try:
        return np.array(words, dtype=dtype)
    except (ValueError, OverflowError) as error:
        wanted = "whole numbers" if dtype is np.int32 else "numbers"
        raise AsrkitError(f"expected {wanted} ({str(error)[:80]}). Check that this is the right file.") from None


def read_text_array(stream: io.BufferedReader) -> np.ndarray:
    """A matrix written as `[`, a row a line, `]`, in float64."""
    _read_run(stream, _BLANKS)
    line = stream.readline(MAX_OBJECT_BYTES).removeprefix(b"\xef\xbb\xbf").lstrip()
    if not line.startswith(b"["):
        raise AsrkitError(
            f"expected a matrix and found {line[:20]!r}. A lone matrix has no key; an scp list is named as scp:FILE."
        )
    rows, line = [], line[1:] or b" "
    while True:
        if not line:
            raise AsrkitError(f"truncated: the matrix has no closing ']'. {_REWRITE}")
        numbers, closed, rest = line.partition(b"]")
        if words := numbers.split():
            rows.append(_parse_numbers(words, np.float64))
        if closed:
            break
        line = stream.readline(MAX_OBJECT_BYTES)
    if rest.strip():
        raise AsrkitError(f"found {rest[:20]!r} after the matrix. Check that this is a file of matrices.")
    if len(widths := sorted({len(row) for row in rows})) > 1:
        raise AsrkitError(f"the matrix has rows of {widths[0]} and of {widths[-1]} values. Put one row on each line.")
    return np.array(rows) if rows else np.zeros((0, 0))


def read_binary_labels(stream: io.BufferedReader) -> FrameLabels:
    """An integer vector or posteriors, whose binary mark has just been read.

    Both are a length and then cells. Only posteriors have more cells than frames, and no key starts like a cell.
    """
    size, n_frames = struct.unpack("<Bi", _read_exactly(stream, CELL.itemsize))
    if size != 4:
        raise AsrkitError("expected frame labels and found another object. Give the output of ali-to-pdf.")
    pieces = [_read_exactly(stream, n_frames * CELL.itemsize)]
    while (ahead := stream.peek(1)).startswith(b"\4"):
        sizes = ahead[:: CELL.itemsize]
        pieces.append(_read_exactly(stream, (len(sizes) - len(sizes.lstrip(b"\4"))) * CELL.itemsize))
    cells = np.frombuffer(b"".join(pieces), CELL)
    if (cells["size"] != 4).any():
        raise AsrkitError(f"damaged labels: a value is not 32 bits wide. {_REWRITE}")
    values = cells["value"].copy()
    return FrameLabels(n_frames, values) if len(values) == n_frames else _unpack_posteriors(values, n_frames)


def _unpack_posteriors(values: np.ndarray, n_frames: int) -> FrameLabels:
    """Each frame is a count and then that many pairs of class and weight."""
    if len(values) == 3 * n_frames and (values[::3] == 1).all():
        return FrameLabels(n_frames, values[1::3], np.arange(n_frames), values[2::3].view("<f4"))
    starts, position, cells = [], 0, values.tolist()
    while position < len(cells) and cells[position] >= 0:
        starts.append(position)
        position += 1 + 2 * cells[position]
    if position != len(cells) or len(starts) != n_frames:
        raise AsrkitError(f"truncated or damaged posteriors: they do not fill {n_frames} frames. {_REWRITE}")
    pairs = np.delete(values, starts)
    return FrameLabels(n_frames, pairs[::2], np.repeat(np.arange(n_frames), values[starts]), pairs[1::2].view("<f4"))


def read_text_labels(stream: io.BufferedReader) -> FrameLabels:
    """A line of classes, or of `[ class weight ... ]` for each frame."""
    line = stream.readline(MAX_OBJECT_BYTES).strip()
    if not line.startswith(b"["):
        classes = _parse_numbers(line.split(), np.int32)
        return FrameLabels(len(classes), classes)
    lengths = np.array([len(frame.split()) for frame in line.replace(b"[", b" ").split(b"]")[:-1]], dtype=int)
    if not _POSTERIOR_LINE.fullmatch(line) or (lengths % 2).any():
        raise AsrkitError(
            "expected '[ class weight ... ]' for each frame. Give posteriors, or an alignment without brackets."
        )
    words = line.translate(bytes.maketrans(b"[]", b"  ")).split()
    frames = np.repeat(np.arange(len(lengths)), lengths // 2)
    return FrameLabels(len(lengths), _parse_numbers(words[::2], np.int32), frames, _parse_numbers(words[1::2], float))
