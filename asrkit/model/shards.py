"""Utterances with their coefficients, cut into shards: the unit of work for threads and clusters."""

import mmap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from asrkit.errors import AsrkitError
from asrkit.features.pipeline import FeaturePipeline
from asrkit.hmm.graph import Graph, expand
from asrkit.hmm.networks import transcript_network
from asrkit.lang.lexicon import Lexicon
from asrkit.model.acoustic import AcousticModel

# Shard sizes follow from the data alone, so sums are added in the same order for any number of jobs.
_WANTED_SHARDS, _MANY_SHARDS = 8, 64
_MIN_FRAMES, _USUAL_FRAMES, _MAX_FRAMES = 2_000, 110_000, 250_000
RESIDENT_FRAMES = 4_000_000  # Eleven hours, or 0.8 GB. Shards beyond are read from disk on each pass.


class Stored(NamedTuple):
    """Where an utterance's float32 rows lie in an archive."""

    path: str
    offset: int
    dim: int


class Clip(NamedTuple):
    """An utterance, ready for training or recognition."""

    id: str
    speaker: str
    words: tuple[str, ...]
    n_frames: int
    source: np.ndarray | Stored

    @classmethod
    def of(cls, id: str, coefficients: np.ndarray, words: Sequence[str] = (), speaker: str | None = None) -> "Clip":
        """A clip whose coefficients, (frames, dim), are in memory."""
        words = words.split() if isinstance(words, str) else words
        return cls(id, speaker or id, tuple(words), len(coefficients), np.asarray(coefficients, np.float32))

    @property
    def dim(self) -> int:
        return self.source.dim if isinstance(self.source, Stored) else self.source.shape[1]


def read_coefficients(clips: Sequence[Clip]) -> np.ndarray:
    """The clips' coefficients, end to end."""
    archives: dict[str, memoryview] = {}
    pieces: list[Any] = []
    for _, _, _, n_frames, source in clips:
        if not isinstance(source, Stored):
            pieces.append(source.tobytes())
        elif n_frames:
            if source.path not in archives:
                with Path(source.path).open("rb") as stream:
                    archives[source.path] = memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
            pieces.append(archives[source.path][source.offset : source.offset + 4 * n_frames * source.dim])
    values = np.frombuffer(b"".join(pieces), np.float32)
    if len(values) != sum(clip.n_frames for clip in clips) * clips[0].dim:
        raise AsrkitError(
            f"{', '.join(archives) or 'features'}: truncated, or of mixed dimensions. Extract them again."
        )
    return values.reshape(-1, clips[0].dim)


class Transforms(NamedTuple):
    """An affine transform, with its offset last, for each range of a shard's frames."""

    bounds: np.ndarray
    matrices: np.ndarray

    def apply(self, frames: np.ndarray) -> np.ndarray:
        out = np.empty_like(frames)
        for (begin, end), matrix in zip(pairwise(self.bounds), self.matrices.astype(np.float32), strict=True):
            np.matmul(frames[begin:end], matrix[:, :-1].T, out=out[begin:end])
            out[begin:end] += matrix[:, -1]
        return out


@dataclass(frozen=True, eq=False)
class Shard:
    """Clips, with each speaker's together. A resident shard remembers its last frames and its last graph."""

    clips: Sequence[Clip]
    lexicon: Lexicon
    resident: bool = False
    transforms: Transforms | None = None  # adaptation, applied after a model's pipeline
    _remembered: dict[str, tuple[bytes, Any]] = field(default_factory=dict, init=False)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        # What is remembered stays behind when a shard moves to another worker.
        return Shard, (self.clips, self.lexicon, self.resident, self.transforms)

    @cached_property
    def bounds(self) -> np.ndarray:
        """Each clip's first frame, then the number of frames."""
        return np.cumsum([0, *(clip.n_frames for clip in self.clips)])

    @cached_property
    def speaker_starts(self) -> np.ndarray:
        """Each speaker's first clip, then the number of clips."""
        return np.cumsum([0, *(len(list(run)) for _, run in groupby(clip.speaker for clip in self.clips))])

    def _remember(self, kind: str, key: bytes, make: Callable[[], Any]) -> Any:
        known, value = self._remembered.get(kind, (None, None))
        if known != key:
            value = make()
            if self.resident:
                self._remembered[kind] = key, value
        return value

    def frames(self, pipeline: FeaturePipeline) -> np.ndarray:
        """What a model with this pipeline sees, (frames, dim)."""

        def make() -> np.ndarray:
            if self.clips[0].dim != pipeline.input_dim:
                raise AsrkitError(
                    f"{self.clips[0].id} has {self.clips[0].dim} coefficients a frame, but the model takes "
                    f"{pipeline.input_dim}. Use the front end that it was trained with."
                )
            frames = pipeline.apply(read_coefficients(self.clips), self.bounds, self.bounds[self.speaker_starts])
            return self.transforms.apply(frames) if self.transforms else frames

        return self._remember("frames", pipeline.cmn.encode() + pipeline.matrix.tobytes(), make)

    def thinned(self, step: int) -> "Shard":
        """Every `step`th clip of each speaker, who starts one further on than the speaker before."""
        own = [range(*ends) for ends in pairwise(self.speaker_starts)]
        kept = [index for turn, clips in enumerate(own) for index in clips[turn % min(step, len(clips)) :: step]]
        shard = Shard([self.clips[index] for index in kept], self.lexicon, self.resident)
        if not self.transforms:
            return shard
        owners = np.searchsorted(self.transforms.bounds, self.bounds[kept], "right") - 1
        return replace(
            shard, transforms=Transforms(shard.bounds, self.transforms.matrices.take(owners, 0, mode="clip"))
        )

    def graph(self, model: AcousticModel) -> Graph:
        """The graphs of the clips' transcripts."""

        def make() -> Graph:
            return expand(
                transcript_network([clip.words for clip in self.clips], self.lexicon, model.phones), model.tree
            )

        return self._remember("graph", b"".join(part.tobytes() for part in model.tree), make)


def make_shards(clips: Sequence[Clip], lexicon: Lexicon, resident_frames: int = RESIDENT_FRAMES) -> list[Shard]:
    """Cut clips, sorted by speaker, into shards. Only a speaker with over 40 minutes of speech is divided."""
    clips = sorted(clips, key=lambda clip: clip.speaker)
    total = sum(clip.n_frames for clip in clips)
    size = min(max(total / _WANTED_SHARDS, _MIN_FRAMES), max(_USUAL_FRAMES, total / _MANY_SHARDS), _MAX_FRAMES)
    groups: list[list[Clip]] = []
    done = 0
    for _, run in groupby(clips, key=lambda clip: clip.speaker):
        own = list(run)
        ends = np.cumsum([clip.n_frames for clip in own])
        n_pieces = 1 + int(ends[-1]) // _MAX_FRAMES
        cuts = [0, *np.searchsorted(ends, ends[-1] * np.arange(1, n_pieces) / n_pieces), len(own)]
        for piece in filter(None, (own[begin:end] for begin, end in pairwise(cuts))):
            frames = sum(clip.n_frames for clip in piece)
            if not groups or done + frames / 2 > size * len(groups):
                groups.append([])
            groups[-1] += piece
            done += frames
    shards = []
    for group in groups:
        resident_frames -= sum(clip.n_frames for clip in group)
        words = {word for clip in group for word in clip.words}
        shards.append(Shard(group, {word: lexicon[word] for word in words if word in lexicon}, resident_frames >= 0))
    return shards
