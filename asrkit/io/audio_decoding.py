"""Compressed audio and the sound of videos, decoded by FFmpeg's libraries through PyAV.

Headers misstate lengths and seeking is inexact, so a file is decoded once, to its end, into a temporary file. Any
stretch of it is then that of a full decode, and costs no more than its own length.
"""

import tempfile
import threading
import weakref
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain, groupby
from types import SimpleNamespace
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from asrkit.io.audio_headers import (
    AudioInfo,
    ChunkedAudio,
    caf_is_cut,
    mended_bytes,
    mp3_is_cut,
    ogg_is_cut,
    riff_is_cut,
)
from asrkit.progress import log

if TYPE_CHECKING:
    from av import AudioFrame, Packet
    from av.container import InputContainer

# Only containers that hold their own sound. Playlists and the like would open other files, or the network.
_LOCAL_ONLY = {
    "format_whitelist": "aac,ac3,aiff,amr,asf,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,ogg,wav,wv",
    "protocol_whitelist": "none",
}
_STATES_DURATION = {"flac", "flv", "matroska", "mov", "wv"}  # For other containers FFmpeg estimates it.
_SLACK_SECONDS = 0.15  # Encoders' padding, and the tags between joined MP3s.
_MAX_GAP_SECONDS = 600.0  # A damaged file may give a packet any duration.
_IN_MEMORY_BYTES = 1 << 21
_KEPT_BYTES, _MIN_KEPT, _MAX_KEPT = 1 << 32, 4, 64


class DecodedAudio:
    """A recording's samples in a temporary file, which goes when the object does."""

    def __init__(self) -> None:
        self.info = AudioInfo(0, 0, 0.0)
        self.n_bytes = 0
        self.lock = threading.Lock()
        self._dtype: np.dtype = np.dtype(np.int16)
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def read(self, first: int, last: int) -> np.ndarray:
        """Samples (n, channels): int16, or float32 from -1 to 1."""
        width = self.info.channels * self._dtype.itemsize
        with self.lock:
            self._file.seek(first * width)
            content = self._file.read((last - first) * width)
        return np.frombuffer(content, self._dtype).reshape(-1, self.info.channels)

    def decode(self, stream: IO[bytes], name: str, chunked: ChunkedAudio | None) -> None:
        """Raises ValueError, with the reason, for what cannot be decoded."""
        import av

        stream.seek(0)
        source: Any = stream
        if chunked:
            source = _as_stream(mended_bytes(stream, chunked))
        try:
            with av.open(source, "r", container_options=_LOCAL_ONLY) as container:
                track = _Track(container)
                info = self._write(track.frames(), track.is_lossless)
                truncated = chunked.truncated if chunked else track.is_cut(stream)
                tracks = len(container.streams.audio)
        except av.FFmpegError as error:
            raise ValueError(error.strerror) from None
        if track.lost_seconds > _SLACK_SECONDS:
            log.warning(f"{name}: {track.lost_seconds:.2f} s are damaged, and taken as silence. Copy it again.")
        if tracks > 1:
            log.warning(f"{name}: has {tracks} sound tracks, and only the first is read. Export any other alone.")
        self.info = info._replace(truncated=truncated)

    def _write(self, frames: Iterable["AudioFrame | float"], is_lossless: bool) -> AudioInfo:
        """Store frames, and seconds of silence, at the rate and with the channels of the first frame."""
        import av

        self._file.seek(0)
        rate = width = 0
        for kind, run in groupby(frames, _kind_of):  # Joined files may differ in rate or channels.
            own: Iterator[Any] = run
            if kind is None:
                self._file.write(bytes(round(sum(own) * rate) * width))
                continue
            if not rate:
                rate, layout, sample_format = kind[0], av.AudioLayout(kind[1]), av.AudioFormat(kind[2])
                is_wide = is_lossless and sample_format.bits > 16
                self._dtype = np.dtype(np.float32 if is_wide else np.int16)
                width = layout.nb_channels * self._dtype.itemsize
            converter = av.AudioResampler("flt" if is_wide else "s16", layout, rate)
            for frame in chain(own, [None]):  # None flushes it.
                for converted in converter.resample(frame):
                    self._file.write(memoryview(converted.planes[0])[: converted.samples * width])
        if not rate:
            raise ValueError("it holds no sound")
        self.n_bytes = self._file.tell()
        return AudioInfo(rate, layout.nb_channels, self.n_bytes // width / rate)


class _Track:
    """A container's first sound track, and what decoding it showed of damage."""

    def __init__(self, container: "InputContainer") -> None:
        if not container.streams.audio or container.streams.audio[0].codec_context is None:
            raise ValueError("it has no sound track that can be decoded")
        self.container, self.stream = container, container.streams.audio[0]
        self.kind = container.format.name.split(",")[0]
        self.is_lossless = not self.stream.codec_context.codec.lossy
        self.lost_seconds = 0.0
        self._ends_badly = False
        self._first_position: int | None = None
        self._last_packets: dict[int, Packet] = {}
        self._mp3_frame_sizes: dict[bytes, int] = {}

    def frames(self) -> Iterator["AudioFrame | float"]:
        """The decoded frames and, to keep later times right, the seconds of each packet that is damaged."""
        import av

        damaged = 0.0
        for packet in self.container.demux(self.stream, *self.container.streams.video):
            if packet.size:
                self._last_packets[packet.stream_index] = packet
            if packet.stream is not self.stream:
                continue
            try:
                frames = self.stream.decode(packet)
            except av.FFmpegError:
                damaged += float((packet.duration or 0) * (packet.time_base or 0))
                # What follows the last frame of an MP3 may be a tag.
                self._ends_badly = self.kind != "mp3" or bytes(packet).startswith(b"\xff")
                continue
            if packet.size:
                self._note_whole(packet)
            if frames and damaged:
                self.lost_seconds += damaged
                yield min(damaged, _MAX_GAP_SECONDS)
                damaged = 0.0
            yield from frames

    def _note_whole(self, packet: "Packet") -> None:
        self._ends_badly = False
        if self.kind == "mp3":
            if self._first_position is None:
                self._first_position = packet.pos
            # Frames with the same header have the same size, so a shorter one was cut.
            header = bytes(memoryview(packet)[:3])
            self._ends_badly = packet.size < self._mp3_frame_sizes.setdefault(header, packet.size)

    def is_cut(self, file: IO[bytes]) -> bool:
        """Whether the file ends too soon. Call it after `frames`."""
        if self.kind == "ogg":
            return ogg_is_cut(file)
        if self.kind == "caf":
            return caf_is_cut(file)
        if self.kind == "avi":
            return riff_is_cut(file)
        if self.kind == "mp3":
            return self._ends_badly or mp3_is_cut(file, self._first_position or 0)
        return self._ends_badly or (self.kind in _STATES_DURATION and self._missing_seconds() > _SLACK_SECONDS)

    def _missing_seconds(self) -> float:
        import av

        stream, packets = self.stream, list(self._last_packets.values())
        if stream.duration and stream.time_base and self.kind != "matroska":
            promised, packets = float(stream.duration * stream.time_base), [self._last_packets[stream.index]]
        else:
            promised = (self.container.duration or 0) / av.time_base
        ends = [(each.pts + (each.duration or 0)) * each.time_base for each in packets if each.pts is not None]
        return promised - float(max(ends, default=promised))


_kept: dict[Hashable, DecodedAudio] = {}
_kept_lock = threading.Lock()


def decoded_audio(stream: IO[bytes], name: str, identity: Hashable, chunked: ChunkedAudio | None) -> DecodedAudio:
    """Decode a file, unless it is among the last few. Threads that want the same file wait for one decoding."""
    with _kept_lock:
        audio = _kept.pop(identity) if identity in _kept else DecodedAudio()
        _kept[identity] = audio
        while len(_kept) > _MAX_KEPT or (
            len(_kept) > _MIN_KEPT and sum(each.n_bytes for each in _kept.values()) > _KEPT_BYTES
        ):
            del _kept[next(iter(_kept))]
    with audio.lock:
        if not audio.info.rate:
            audio.decode(stream, name, chunked)
    return audio


def _kind_of(frame: "AudioFrame | float") -> tuple[int, str, str] | None:
    return None if isinstance(frame, float) else (frame.sample_rate, frame.layout.name, frame.format.name)


def _as_stream(blocks: Iterator[bytes]) -> SimpleNamespace:
    """The least that PyAV reads from."""
    pending = bytearray()

    def read(count: int) -> bytes:
        if not pending:
            pending.extend(next(blocks, b""))
        content = bytes(pending[:count])
        del pending[:count]
        return content

    return SimpleNamespace(read=read)
