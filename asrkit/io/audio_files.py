"""Open an audio file with the reader that gets all of it: directly, through libsndfile, or through FFmpeg."""

import errno
import io
import os
import re
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from asrkit.errors import AsrkitError
from asrkit.io.audio_decoding import decoded_audio
from asrkit.io.audio_headers import (
    MAX_RATE,
    MIN_RATE,
    PLAIN_WAV_HEADER,
    AudioInfo,
    find_chunked_audio,
    plain_wav_info,
    sphere_sample_count,
)

if TYPE_CHECKING:
    from soundfile import SoundFile

_HEADER_BYTES = 1024
_TAG_BYTES = 1024
# libsndfile opens these, but stops where a header or the first of several joined streams does.
_COMPRESSED = re.compile(rb"ID3|\xff|OggS|caff")
# It reads what is left of an AU, Wave64 or RF64 file, and says so only in its log.
_SHORT_DATA = re.compile(r"^\s*(Data Size|riff)\s*: \d+ \(should be|does not match value from 'ds64'", re.MULTILINE)


class AudioFile(NamedTuple):
    """`read(first, last)` gives samples (n, channels): int16, or float32 from -1 to 1."""

    info: AudioInfo
    read: Callable[[int, int], np.ndarray]
    identity: Hashable  # changes when the content does


def open_audio_file(path: str, closing: ExitStack, content: bytes | None = None) -> AudioFile:
    """Open `path` or, if it is a command, the `content` that it wrote. The file stays open until `closing` ends."""
    header = b""
    try:
        if content is None:
            stream: IO[bytes] = closing.enter_context(open(path, "rb", buffering=0))  # noqa: PTH123, SIM115
            if not stream.seekable():  # Such as /dev/stdin.
                content = stream.read()
        if content is None:
            status = os.fstat(stream.fileno())
            size, version = status.st_size, status.st_ctime_ns
        else:
            stream, size, version = io.BytesIO(content), len(content), hash(content)
        header = stream.read(_HEADER_BYTES)
        file = _open(path, stream, header, size, (path, size, version, hash(header)), closing)
    except OSError as error:
        raise AsrkitError(f"{path}: cannot be read ({error.strerror}). {_remedy(error)}") from None
    except ValueError as error:
        raise AsrkitError(f"{path}: {_explain(header, str(error), content is not None)}") from None
    if not MIN_RATE <= file.info.rate <= MAX_RATE:
        raise AsrkitError(f"{path}: its header gives a rate of {file.info.rate} Hz. Export it again.")
    return file


def _open(path: str, stream: IO[bytes], header: bytes, size: int, identity: Hashable, closing: ExitStack) -> AudioFile:
    # Most corpora are plain WAV files, and on short ones libsndfile's overhead is half the cost of the MFCCs.
    if info := plain_wav_info(header, size):

        def read_plain(first: int, last: int) -> np.ndarray:
            stream.seek(PLAIN_WAV_HEADER.size + 2 * first)
            return np.frombuffer(stream.read(2 * (last - first)), "<i2")[:, None]

        return AudioFile(info, read_plain, identity)
    chunked = find_chunked_audio(stream)
    mended = chunked if chunked and chunked.misstated else None
    if not mended and not _COMPRESSED.match(header) and (sound := _open_whole_sound(stream, size, closing)):
        if chunked:
            truncated = chunked.truncated
        elif sound.format == "NIST":
            truncated = sound.frames < sphere_sample_count(header)
        else:
            truncated = sound.format != "FLAC" and _SHORT_DATA.search(sound.extra_info) is not None
        info = AudioInfo(sound.samplerate, sound.channels, sound.frames / sound.samplerate, truncated)
        return AudioFile(info, lambda first, last: _read_sound(sound, path, first, last), identity)
    decoded = decoded_audio(stream, path, identity, mended)
    return AudioFile(decoded.info, decoded.read, identity)


def _open_whole_sound(stream: IO[bytes], size: int, closing: ExitStack) -> "SoundFile | None":
    """The file as libsndfile reads it, or None if that cannot read it to its end."""
    import soundfile

    stream.seek(0)
    try:
        file = stream if isinstance(stream, io.BytesIO) else os.dup(stream.fileno())  # libsndfile closes it.
        sound = closing.enter_context(soundfile.SoundFile(file))
        if sound.format == "FLAC":
            sound.seek(sound.frames - 1)  # Fails if the file is cut short, or was streamed and so has no length.
            if size - stream.tell() > _TAG_BYTES:  # More follows the last sample that the header counts.
                return None
    except soundfile.LibsndfileError:
        return None
    return None if sound.subtype.startswith("MPEG") else sound


def _read_sound(sound: "SoundFile", path: str, first: int, last: int) -> np.ndarray:
    import soundfile

    try:
        if first or sound.seekable():
            sound.seek(first)
        return sound.read(last - first, "int16" if sound.subtype == "PCM_16" else "float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise AsrkitError(f"{path}: damaged ({error.error_string.rstrip('.')}). Copy it again.") from None


def _remedy(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "Compressed audio is decoded into a temporary file: set TMPDIR to a folder with more room."
    return "Check the path."


def _explain(header: bytes, reason: str, is_piped: bool) -> str:
    if is_piped:
        return f"the command's output is not audio ({reason}). Make it write WAV to standard output."
    if header.startswith(b"NIST_1A") and b"shorten" in header:
        return (
            "SPHERE compressed with shorten. Convert it with `sph2pipe -f wav`, or put that command in wav.scp "
            "and add --allow-pipes."
        )
    if not header:
        return "the file is empty. Copy it again, or leave it out."
    return f"cut short, damaged, or not audio that asrkit reads ({reason}). Copy it again, or convert it to WAV."
