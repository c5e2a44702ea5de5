"""Read a recording, or part of one, as one channel at the model's sample rate."""

import io
import os
import re
import struct
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from asrkit.config import Config
from asrkit.errors import AsrkitError
from asrkit.progress import log

if TYPE_CHECKING:
    from soundfile import SoundFile

MAX_OVERSHOOT = 0.5  # Seconds by which a segment may outlast its recording, as in Kaldi's extract-segments.
MAX_HOURS = 6  # Of one utterance. A recording that is cut into segments may be longer.
MIN_RATE, MAX_RATE = 1000, 768_000
PIPE_REFUSAL = "is a command, and commands do not run by default. If you trust it, add --allow-pipes."

_WAV_HEADER = struct.Struct("<4sI8sIHHIIHH4sI")
_SHORT_DATA = re.compile(r"^data : \d+ \(should be", re.MULTILINE)
_last_pipe = threading.local()


class AudioConfig(Config, frozen=True):
    """How audio is read."""

    channel: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        Meta(description="Channel to take from audio that has several, counted from 0. Unset: the first."),
    ] = None
    allow_pipes: Annotated[bool, Meta(description="Run the commands in wav.scp and feats.scp.")] = False
    allow_upsampling: Annotated[bool, Meta(description="Accept audio below the model's sample rate.")] = False


DEFAULT_AUDIO = AudioConfig()


class AudioSource(NamedTuple):
    """An absolute path, or a shell command without its final `|`, and the part of it to read, in seconds."""

    path: str
    piped: bool = False
    start: float = 0.0
    end: float | None = None
    channel: int | None = None


class AudioInfo(NamedTuple):
    """A whole recording. It is `truncated` if its header promises more than the `seconds` that are there."""

    rate: int
    channels: int
    seconds: float
    truncated: bool = False


def audio_info(source: AudioSource, config: AudioConfig = DEFAULT_AUDIO) -> AudioInfo:
    """Describe the whole recording, whichever segment `source` names, without decoding it."""
    if info := _plain_wav_info(source):
        return info
    with _open(source, config) as sound:
        return _info(sound, source)


def read_audio(source: AudioSource, sample_rate: int, config: AudioConfig = DEFAULT_AUDIO) -> np.ndarray:
    """Return float32 samples of shape (n,), scaled to the int16 range whatever the file's encoding."""
    if info := _plain_wav_info(source):
        first, last, channel = select_samples(source, info, config)
        with open(source.path, "rb") as stream:  # noqa: PTH123
            stream.seek(_WAV_HEADER.size + 2 * first)
            block = np.frombuffer(stream.read(2 * (last - first)), "<i2")[:, None]
    else:
        with _open(source, config) as sound:
            info = _info(sound, source)
            first, last, channel = select_samples(source, info, config)
            if first:
                sound.seek(first)
            block = sound.read(last - first, "int16" if sound.subtype == "PCM_16" else "float32", always_2d=True)
    check_rate(source, info, sample_rate, config)
    samples = np.ascontiguousarray(block[:, channel], np.float32)
    if block.dtype == np.float32:
        # Some tools write floats in the int16 range. Scaled again, they would give wrong features without a sign.
        if not np.abs(samples).max(initial=0) <= 100:
            raise AsrkitError(
                f"{source.path}: holds samples that are NaN, infinite or far outside -1 to 1. Export the audio again."
            )
        samples *= 32768
    if info.channels > 1 and source.channel is None and config.channel is None:
        _say_once("Some audio has several channels: using the first. The audio setting `channel` picks another.")
    if info.rate != sample_rate:
        import soxr

        _say_once(f"Resampling {info.rate} Hz audio to {sample_rate} Hz.")
        samples = soxr.resample(samples, info.rate, sample_rate)
    return samples


def check_rate(source: AudioSource, info: AudioInfo, sample_rate: int, config: AudioConfig) -> None:
    """Refuse audio that lacks the top of the band that the features cover."""
    if info.rate < sample_rate and not config.allow_upsampling:
        raise AsrkitError(
            f"{source.path}: sampled at {info.rate} Hz, below the model's {sample_rate} Hz. Train with "
            f"`sample_rate` set to {info.rate}, or set `allow_upsampling` and expect more errors."
        )


def select_samples(source: AudioSource, info: AudioInfo, config: AudioConfig) -> tuple[int, int, int]:
    """Return the segment's first sample, the sample after its last, and its channel. Times round as in Kaldi."""
    end = info.seconds if source.end is None else source.end
    if not (0 <= source.start <= min(end, info.seconds) and end <= info.seconds + MAX_OVERSHOOT):
        raise AsrkitError(
            f"{source.path}: lasts {info.seconds:.2f} s, but a segment runs from {source.start:g} to {end:g} s. "
            "Correct the times, which are in seconds."
        )
    if end - source.start > MAX_HOURS * 3600:
        raise AsrkitError(
            f"{source.path}: over {MAX_HOURS} hours long, or its header gives no length. Cut it with a `segments` "
            "file, or convert it to WAV."
        )
    channel = source.channel
    if channel is None:
        channel = (config.channel or 0) if info.channels > 1 else 0
    if not 0 <= channel < info.channels:
        raise AsrkitError(
            f"{source.path}: has {info.channels} channel(s), so no channel {channel}. Count channels from 0."
        )
    return int(source.start * info.rate + 0.5), int(min(end, info.seconds) * info.rate + 0.5), channel


def _plain_wav_info(source: AudioSource) -> AudioInfo | None:
    """Describe a file whose header is, byte for byte, that of a whole mono 16-bit WAV. Return None for any other.

    Most corpora are such files, and on short ones libsndfile's overhead is half the cost of the MFCCs.
    """
    if source.piped:
        return None
    with suppress(OSError, struct.error), open(source.path, "rb", buffering=0) as stream:  # noqa: PTH123
        size = os.fstat(stream.fileno()).st_size - _WAV_HEADER.size
        found = _WAV_HEADER.unpack(stream.read(_WAV_HEADER.size))
        rate = found[6]
        expected = (b"RIFF", size + 36, b"WAVEfmt ", 16, 1, 1, rate, 2 * rate, 2, 16, b"data", size)
        if found == expected and MIN_RATE <= rate <= MAX_RATE:
            return AudioInfo(rate, 1, size // 2 / rate)
    return None


def _info(sound: "SoundFile", source: AudioSource) -> AudioInfo:
    # libsndfile reads what is left of a WAV file, and says so only in its log. A pipe cannot know its length.
    truncated = not source.piped and _SHORT_DATA.search(sound.extra_info) is not None
    return AudioInfo(sound.samplerate, sound.channels, sound.frames / sound.samplerate, truncated)


@cache
def _say_once(message: str) -> None:
    log.info(message)


@contextmanager
def _open(source: AudioSource, config: AudioConfig) -> Iterator["SoundFile"]:
    import soundfile

    if source.piped and not config.allow_pipes:
        raise AsrkitError(f"`{source.path} |` {PIPE_REFUSAL}")
    if not source.piped and source.path.lower().endswith(".raw"):
        raise AsrkitError(f"{source.path}: raw audio has no header to give its rate. Convert it to WAV.")
    try:
        with soundfile.SoundFile(io.BytesIO(_run_pipe(source)) if source.piped else source.path) as sound:
            if not MIN_RATE <= sound.samplerate <= MAX_RATE:
                raise AsrkitError(f"{source.path}: its header gives a rate of {sound.samplerate} Hz. Export it again.")
            yield sound
    except soundfile.LibsndfileError as error:
        raise AsrkitError(f"{source.path}: {_explain(source, error.error_string.rstrip('.'))}") from None


def _explain(source: AudioSource, reason: str) -> str:
    if source.piped:
        return f"the command's output is not audio ({reason}). Make it write WAV to standard output."
    try:
        with Path(source.path).open("rb") as stream:
            header = stream.read(1024)
    except OSError as error:
        return f"cannot be read ({error.strerror}). Check the path."
    if header.startswith(b"NIST_1A") and b"shorten" in header:
        return (
            "SPHERE compressed with shorten. Convert it with `sph2pipe -f wav`, or put that command in wav.scp "
            "and add --allow-pipes."
        )
    if not header:
        return "the file is empty. Copy it again, or leave it out."
    return f"damaged, or not audio that asrkit reads ({reason}). Copy it again, or convert it to WAV or FLAC."


def _run_pipe(source: AudioSource) -> bytes:
    """Run the command. Each thread keeps the last recording that it cut, as the next segment is likely there too."""
    is_segment = source.start > 0 or source.end is not None
    if is_segment and getattr(_last_pipe, "command", None) == source.path:
        return _last_pipe.output
    done = subprocess.run(["bash", "-o", "pipefail", "-c", source.path], stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[-300:] or "no message"
        raise AsrkitError(f"`{source.path} |` failed with status {done.returncode} ({said}). Correct the command.")
    _last_pipe.command, _last_pipe.output = (source.path, done.stdout) if is_segment else (None, b"")
    return done.stdout
