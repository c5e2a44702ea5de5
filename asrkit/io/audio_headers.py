"""What an audio file's header promises, against what the file holds. Decoders trust headers, or fail without a word."""

import os
import re
import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

MIN_RATE, MAX_RATE = 1000, 768_000

PLAIN_WAV_HEADER = struct.Struct("<4sI8sIHHIIHH4sI")
_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
_METADATA_START = re.compile(rb"LIST|id3 |ID3|cue |bext|iXML|TAG")
_XING_BYTE_COUNT = re.compile(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}(.{4})", re.DOTALL)
_METADATA_BYTES = 1 << 20  # How far from the end metadata is sought, when the header does not say where audio ends.
_PADDING_BYTES = 4096
_ID3V1_BYTES = 128
_MAX_OGG_PAGE_BYTES = 65_307
_MAX_MP3_FRAME_BYTES = 1441
_SHORTFALL_BYTES = 64  # A program that writes to a pipe estimates the length, and may be a few samples over.


class AudioInfo(NamedTuple):
    """A whole recording. It is `truncated` if the file shows that it had more than the `seconds` that are there."""

    rate: int
    channels: int
    seconds: float
    truncated: bool = False


class ChunkedAudio(NamedTuple):
    """Where the samples of a WAV or AIFF file really lie."""

    ranges: list[range]  # of bytes; several if files were joined
    misstated: bool  # a decoder that follows the header would read other bytes than these
    truncated: bool


def plain_wav_info(header: bytes, file_size: int) -> AudioInfo | None:
    """Describe a file whose header is, byte for byte, that of a whole mono 16-bit WAV. Return None for any other."""
    if len(header) < PLAIN_WAV_HEADER.size:
        return None
    found, size = PLAIN_WAV_HEADER.unpack_from(header), file_size - PLAIN_WAV_HEADER.size
    rate = found[6]
    expected = (b"RIFF", size + 36, b"WAVEfmt ", 16, 1, 1, rate, 2 * rate, 2, 16, b"data", size)
    if found == expected and MIN_RATE <= rate <= MAX_RATE:
        return AudioInfo(rate, 1, size // 2 / rate)
    return None


def find_chunked_audio(stream: IO[bytes]) -> ChunkedAudio | None:
    """Locate the samples of a WAV or AIFF file, or return None if it is neither."""
    size, magic = stream.seek(0, os.SEEK_END), _read_at(stream, 0, 4)
    if magic not in (b"RIFF", b"FORM"):
        return None
    layout, data_name = ("<4sI", b"data") if magic == b"RIFF" else (">4sI", b"SSND")
    ranges: list[range] = []
    formats: list[bytes] = []
    position = 12
    while True:
        for name, body in _chunks(stream, position, layout):
            if name == b"fmt ":
                formats.append(_read_at(stream, body.start, 16))
            if name == data_name:
                break
        else:
            return None
        if len(set(formats)) > 1:
            raise ValueError("it joins WAV files of different formats")
        after, end = _skip_metadata(stream, body.stop, layout, size), min(body.stop, size)
        if magic == b"RIFF" and _read_at(stream, after, 4) == magic:
            ranges.append(range(body.start, end))
            position = after + 12
            continue
        is_unknown = _means_unknown(len(body))
        if body.stop < size:
            if not _is_trailer(stream, body.stop, layout, size):
                end = _start_of_trailer(stream, body.stop, layout, size)
        elif is_unknown:
            end = _start_of_trailer(stream, body.start, layout, size)
        ranges.append(range(body.start, end))
        misstated = len(ranges) > 1 or end != min(body.stop, size)
        return ChunkedAudio(ranges, misstated, body.stop > size + _SHORTFALL_BYTES and not is_unknown)


def mended_bytes(stream: IO[bytes], audio: ChunkedAudio) -> Iterator[bytes]:
    """The file as it should have been written: a header with the right length, then only the samples."""
    length, header = sum(map(len, audio.ranges)), _read_at(stream, 0, audio.ranges[0].start - 4)
    order = "<I" if header.startswith(b"RIFF") else ">I"
    whole, data = (struct.pack(order, min(count, 0xFFFFFFFF)) for count in (len(header) - 4 + length, length))
    yield header[:4] + whole + header[8:] + data
    for part in audio.ranges:
        for start in part[:: 1 << 16]:
            yield _read_at(stream, start, min(1 << 16, part.stop - start))


def sphere_sample_count(header: bytes) -> int:
    """The samples that a SPHERE header promises, or 0 if it does not say."""
    found = re.search(rb"\nsample_count -i (\d{1,12})\s", header)
    return int(found[1]) if found else 0


def ogg_is_cut(stream: IO[bytes]) -> bool:
    """Whether the file lacks a whole last page that is marked as the end of its stream."""
    tail = _read_at(stream, max(stream.seek(0, os.SEEK_END) - _MAX_OGG_PAGE_BYTES, 0), _MAX_OGG_PAGE_BYTES)
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27:
        return True
    segments = page[26]
    return not page[5] & 4 or len(page) < 27 + segments + sum(page[27 : 27 + segments])


def caf_is_cut(stream: IO[bytes]) -> bool:
    """Whether a chunk runs past the end. One of unknown length has the size -1."""
    size, position = stream.seek(0, os.SEEK_END), 8
    while position + 12 <= size and (length := int.from_bytes(_read_at(stream, position + 4, 8), signed=True)) >= 0:
        position += 12 + length
    return position > size


def riff_is_cut(stream: IO[bytes]) -> bool:
    length = int.from_bytes(_read_at(stream, 4, 4), "little")
    return length > stream.seek(0, os.SEEK_END) and not _means_unknown(length)


def mp3_is_cut(stream: IO[bytes], first_frame: int) -> bool:
    """Whether a Xing or Info header, just before the first frame of sound, counts more bytes than there are."""
    start = max(first_frame - _MAX_MP3_FRAME_BYTES, 0)
    found = _XING_BYTE_COUNT.search(_read_at(stream, start, first_frame - start))
    return found is not None and int.from_bytes(found[1]) > stream.seek(0, os.SEEK_END)


def _read_at(stream: IO[bytes], position: int, count: int) -> bytes:
    stream.seek(position)
    return stream.read(count)


def _means_unknown(length: int) -> bool:
    """Programs that stream give a length at or just under 2 or 4 GiB."""
    return 0x7F000000 <= length <= 0x80000000 or length >= 0xFFFF0000


def _chunks(stream: IO[bytes], position: int, layout: str) -> Iterator[tuple[bytes, range]]:
    """The name and the promised body of each chunk from `position` on, until something else follows."""
    while len(head := _read_at(stream, position, 9)) >= 8:
        if head.startswith(b"\0") and len(head) == 9:  # A chunk of odd length is padded, though not by every writer.
            head, position = head[1:], position + 1
        name, length = struct.unpack_from(layout, head)
        if not _CHUNK_NAME.fullmatch(name):
            return
        yield name, range(position + 8, position + 8 + length)
        position += 8 + length


def _skip_metadata(stream: IO[bytes], position: int, layout: str, size: int) -> int:
    """The position after the whole chunks that start here, or of a second WAV file among them."""
    for name, body in _chunks(stream, position, layout):
        if name == b"RIFF":
            return body.start - 8
        if body.stop > size:
            break
        position = body.stop
    return position


def _is_trailer(stream: IO[bytes], position: int, layout: str, size: int) -> bool:
    """Whether only chunks, tags and padding lie between here and the end."""
    position = _skip_metadata(stream, position, layout, size)
    rest = _read_at(stream, position, _PADDING_BYTES + 1)
    if len(rest) < 8 or (len(rest) <= _PADDING_BYTES and not any(rest)):
        return True
    rest = rest.removeprefix(b"\0")
    is_id3v1 = rest.startswith(b"TAG") and len(rest) == _ID3V1_BYTES
    # The last two are how a tag or a list starts, even one that is cut short.
    return is_id3v1 or re.match(rb"(id3 .{4})?ID3[\2-\4]\0|LIST.{4}(INFO|adtl)", rest, re.DOTALL) is not None


def _start_of_trailer(stream: IO[bytes], earliest: int, layout: str, size: int) -> int:
    """Where the metadata at the end of the file starts, or the end if there is none."""
    start = max(earliest, size - _METADATA_BYTES)
    for found in _METADATA_START.finditer(_read_at(stream, start, size - start)):
        if _is_trailer(stream, start + found.start(), layout, size):
            return start + found.start()
    return size
