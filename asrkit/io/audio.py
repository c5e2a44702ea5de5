"""Read a recording, or part of one, as one channel at the model's sample rate."""

import subprocess
import threading
from collections.abc import Hashable, Iterator
from contextlib import ExitStack
from functools import cache
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from msgspec import Meta

from asrkit.config import Config
from asrkit.errors import AsrkitError
from asrkit.io.audio_files import open_audio_file
from asrkit.io.audio_headers import AudioInfo
from asrkit.io.audio_levels import channel_with_speech
from asrkit.progress import log

MAX_OVERSHOOT = 0.5  # Seconds by which a segment may outlast its recording, as in Kaldi's extract-segments.
MAX_HOURS = 6  # Of one utterance. A recording that is cut into segments may be longer.
PIPE_REFUSAL = "is a command, and commands do not run by default. If you trust it, add --allow-pipes."

Source = Literal["audio", "features"]

_BLOCK_SECONDS = 10
_last_pipe = threading.local()
_chosen_channels: dict[Hashable, int] = {}


class AudioConfig(Config, frozen=True):
    """How audio is read."""

    channel: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        Meta(description="Channel to take from audio that has several, counted from 0. Unset: the first with speech."),
    ] = None
    allow_pipes: Annotated[bool, Meta(description="Run the commands in wav.scp and feats.scp.")] = False
    allow_upsampling: Annotated[bool, Meta(description="Accept audio below the model's sample rate.")] = False
    source: Annotated[
        Source | None,
        Meta(description="Whether to read a data directory's wav.scp or its feats.scp. Unset: the audio, if any."),
    ] = None
    tiers: Annotated[
        tuple[str, ...],
        Meta(description="Tiers of TextGrids and ELAN files to read, with * for any text. Unset: those of speech."),
    ] = ()


DEFAULT_AUDIO = AudioConfig()


class AudioSource(NamedTuple):
    """An absolute path, or a shell command without its final `|`, and the part of it to read, in seconds."""

    path: str
    piped: bool = False
    start: float = 0.0
    end: float | None = None
    channel: int | None = None


class AudioReader(ExitStack):
    """An open recording. Use it in a `with` statement."""

    def __init__(self, source: AudioSource, config: AudioConfig = DEFAULT_AUDIO) -> None:
        super().__init__()
        self.source, self.config = source, config

    def __enter__(self) -> Self:
        path, is_piped = self.source.path, self.source.piped
        if is_piped and not self.config.allow_pipes:
            raise AsrkitError(f"`{path} |` {PIPE_REFUSAL}")
        if not is_piped and path.lower().endswith(".raw"):
            raise AsrkitError(f"{path}: raw audio has no header to give its rate. Convert it to WAV.")
        try:
            self._file = open_audio_file(path, self, _run_pipe(self.source) if is_piped else None)
        except BaseException:
            self.close()
            raise
        self.info = self._file.info
        return self

    def channel_of(self, part: AudioSource) -> int:
        """The channel that `part` or the settings name. Otherwise the recording's first that has speech."""
        if self.info.channels == 1:
            return 0
        if part.channel is not None:
            return part.channel
        if self.config.channel is not None:
            return self.config.channel
        if self._file.identity not in _chosen_channels:
            blocks = self.blocks(0, round(self.info.seconds * self.info.rate))
            _chosen_channels[self._file.identity] = channel_with_speech(blocks, self.info.rate, self.info.channels)
        return _chosen_channels[self._file.identity]

    def read(self, part: AudioSource, sample_rate: int) -> np.ndarray:
        """Like `read_audio`, for any part of this recording."""
        first, last = select_samples(part, self.info, self.config)
        check_rate(part, self.info, sample_rate, self.config)
        channel = self.channel_of(part)
        if self.info.channels > 1 and part.channel is None and self.config.channel is None:
            if channel:
                _say_once(f"{part.path}: channel 0 has no speech, so using channel {channel}. --channel picks another.")
            else:
                _say_once("Some audio has several channels: using the first. --channel picks another.")
        samples = self._scaled(self._file.read(first, last)[:, channel])
        if self.info.rate != sample_rate:
            import soxr

            _say_once(f"Resampling {self.info.rate} Hz audio to {sample_rate} Hz.")
            samples = soxr.resample(samples, self.info.rate, sample_rate)
        return samples

    def blocks(self, first: int, last: int) -> Iterator[np.ndarray]:
        """These samples of all channels, as float32 (n, channels) in the int16 range, a few seconds at a time."""
        step = _BLOCK_SECONDS * self.info.rate
        for start in range(first, last, step):
            yield self._scaled(self._file.read(start, min(start + step, last)))

    def _scaled(self, block: np.ndarray) -> np.ndarray:
        if block.dtype != np.float32:
            return block.astype(np.float32)
        # Some tools write floats in the int16 range. Scaled again, they would give wrong features without a sign.
        if not np.abs(block).max(initial=0) <= 100:
            raise AsrkitError(
                f"{self.source.path}: holds samples that are NaN, infinite or far outside -1 to 1. Export it again."
            )
        return block * np.float32(32768)


def audio_info(source: AudioSource, config: AudioConfig = DEFAULT_AUDIO) -> AudioInfo:
    """Describe the whole recording, whichever segment `source` names. Of WAV and FLAC little but the header is read."""
    with AudioReader(source, config) as reader:
        return reader.info


def read_audio(source: AudioSource, sample_rate: int, config: AudioConfig = DEFAULT_AUDIO) -> np.ndarray:
    """Return float32 samples of shape (n,), scaled to the int16 range whatever the file's encoding."""
    with AudioReader(source, config) as reader:
        return reader.read(source, sample_rate)


def truncation_message(path: str, seconds: float) -> str:
    return f"{path}: cut short. It ends at {seconds:.2f} s, and the rest is missing. Copy it again."


def check_rate(source: AudioSource, info: AudioInfo, sample_rate: int, config: AudioConfig) -> None:
    """Refuse audio that lacks the top of the band that the features cover."""
    if info.rate < sample_rate and not config.allow_upsampling:
        raise AsrkitError(
            f"{source.path}: sampled at {info.rate} Hz, below the model's {sample_rate} Hz. Train with "
            f"`sample_rate` set to {info.rate}, or set `allow_upsampling` and expect more errors."
        )


def select_samples(source: AudioSource, info: AudioInfo, config: AudioConfig) -> tuple[int, int]:
    """Return the segment's first sample, and the sample after its last. Times round as in Kaldi."""
    end = info.seconds if source.end is None else source.end
    if not (0 <= source.start <= min(end, info.seconds) and end <= info.seconds + MAX_OVERSHOOT):
        remedy = "It is cut short: copy it again." if info.truncated else "Correct the times, which are in seconds."
        raise AsrkitError(
            f"{source.path}: lasts {info.seconds:.2f} s, but a segment runs from {source.start:g} to {end:g} s. "
            f"{remedy}"
        )
    if end - source.start > MAX_HOURS * 3600:
        raise AsrkitError(f"{source.path}: an utterance is over {MAX_HOURS} hours long. Cut it with `segments`.")
    channel = source.channel
    if channel is None:
        channel = (config.channel or 0) if info.channels > 1 else 0
    if not 0 <= channel < info.channels:
        raise AsrkitError(
            f"{source.path}: has {info.channels} channel(s), so no channel {channel}. Count channels from 0."
        )
    return int(source.start * info.rate + 0.5), int(min(end, info.seconds) * info.rate + 0.5)


@cache
def _say_once(message: str) -> None:
    log.info(message)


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
