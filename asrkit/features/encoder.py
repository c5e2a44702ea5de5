"""A pretrained encoder's hidden states, reduced and brought to the frames of MFCCs."""

import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from asrkit.config import MAX_DIM, Config
from asrkit.encoder.checkpoint import SAMPLE_RATE, Checkpoint, find_checkpoint
from asrkit.features.front_end import FrontEnd
from asrkit.features.mfcc import MfccConfig

if TYPE_CHECKING:
    from asrkit.encoder.network import Network

Layers = tuple[Annotated[int, Meta(ge=1)], ...]
_loading = threading.Lock()


class EncoderConfig(Config, frozen=True):
    """For a `front_end` that names a pretrained encoder."""

    layers: Annotated[
        Layers, Meta(description="Transformer layers, from 1, to use side by side. Empty: development speakers choose.")
    ] = ()
    dim: Annotated[int, Meta(ge=1, le=MAX_DIM, description="Principal components kept.")] = 128
    augment: Annotated[bool, Meta(description="Train `best` on `copies` too, each of which is encoded anew.")] = False


class _Description(Config, frozen=True):
    name: str
    revision: str
    layers: Annotated[Layers, Meta(min_length=1)]
    width: Annotated[int, Meta(ge=1)]
    sample_rate: Annotated[int, Meta(ge=4000, le=96000)]
    dim: int
    projection_checksum: int | None


@dataclass(frozen=True, eq=False)
class EncoderFrontEnd(FrontEnd):
    """Layers of an encoder, side by side, times `projection` if there is one.

    The encoder's frames are 20 ms apart, and are interpolated to 10 ms so that a phone can still last 30 ms.
    Narrowband audio has its own `sample_rate`, and is upsampled for the encoder alone.
    """

    kind = "encoder"
    is_costly = True
    encoder: str  # on the Hub, or a folder
    revision: str
    layers: tuple[int, ...]
    width: int  # of one layer
    projection: np.ndarray | None = None  # (dim, len(layers) * width + 1), with the offset last
    sample_rate: int = SAMPLE_RATE

    @classmethod
    def unreduced(cls, name: str, layers: Sequence[int] = ()) -> "EncoderFrontEnd":
        """An encoder's hidden states as they are: by default, those of its middle layer."""
        checkpoint = find_checkpoint(name)
        return cls.of(checkpoint, layers or [(checkpoint.depth + 1) // 2])

    @classmethod
    def of(cls, checkpoint: Checkpoint, layers: Sequence[int], sample_rate: int = SAMPLE_RATE) -> "EncoderFrontEnd":
        checkpoint.check_layers(layers)
        return cls(checkpoint.name, checkpoint.revision, tuple(layers), checkpoint.width, None, sample_rate)

    @classmethod
    def load(cls, fields: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "EncoderFrontEnd":
        """The inverse of `description` and `arrays`. The encoder itself is not needed until there is audio."""
        saved = msgspec.convert(fields, _Description)
        projection = arrays.get("projection")
        shape = saved.dim, len(saved.layers) * saved.width + 1
        if _checksum(projection) != saved.projection_checksum or (projection is not None and projection.shape != shape):
            raise msgspec.ValidationError("front_end.npz is missing, or is not the one that it describes")
        return cls(saved.name, saved.revision, saved.layers, saved.width, projection, saved.sample_rate)

    @property
    def name(self) -> str:
        return self.encoder

    @property
    def dim(self) -> int:  # type: ignore[override]
        return len(self.layers) * self.width if self.projection is None else len(self.projection)

    @property
    def wants_deltas(self) -> bool:
        return False

    @property
    def frame_shift(self) -> float:  # type: ignore[override]
        return self.aligning_front_end().frame_shift

    @property
    def frame_length(self) -> float:  # type: ignore[override]
        return self.aligning_front_end().frame_length

    def aligning_front_end(self) -> MfccConfig:
        """Each hidden state depends on the whole utterance, so boundaries drift in a flat start on them."""
        return MfccConfig(sample_rate=self.sample_rate)

    def description(self) -> dict[str, Any]:
        checksum = _checksum(self.projection)
        fields = _Description(self.name, self.revision, self.layers, self.width, self.sample_rate, self.dim, checksum)
        return {"kind": self.kind, **msgspec.to_builtins(fields)}

    def arrays(self) -> dict[str, np.ndarray]:
        return {} if self.projection is None else {"projection": self.projection}

    def hidden_states(self, samples: np.ndarray) -> Iterator[np.ndarray]:
        """Consecutive blocks of the layers, unreduced and at the encoder's own frame rate."""
        if self.sample_rate != SAMPLE_RATE:
            import soxr

            samples = soxr.resample(samples, self.sample_rate, SAMPLE_RATE)
        return self._network().hidden_states(samples, self.layers)

    def reduced(self, states: np.ndarray) -> np.ndarray:
        return states if self.projection is None else states @ self.projection[:, :-1].T + self.projection[:, -1]

    def compute(self, samples: np.ndarray) -> np.ndarray:
        mfcc = self.aligning_front_end()
        n_frames = 1 + (len(samples) - mfcc.length_samples) // mfcc.shift_samples
        if n_frames <= 0:
            return np.empty((0, self.dim), np.float32)
        return self.interpolated(np.concatenate(list(map(self.reduced, self.hidden_states(samples)))), n_frames)

    def interpolated(self, states: np.ndarray, n_frames: int) -> np.ndarray:
        """The encoder's frames, reduced or not, at the centres of the first `n_frames` of ours."""
        timing = _checkpoint(self.name, self.revision).timing
        centres = SAMPLE_RATE * (np.arange(n_frames) * self.frame_shift + self.frame_length / 2)
        positions = np.clip((centres - timing.first_centre) / timing.hop, 0, len(states) - 1)
        before = positions.astype(int)
        share = (positions - before).astype(np.float32)[:, None]
        return states[before] * (1 - share) + states[np.minimum(before + 1, len(states) - 1)] * share

    def _network(self) -> "Network":
        with _loading:
            return _load_network(self.name, self.revision, max(self.layers))


def joined(members: Sequence[EncoderFrontEnd]) -> EncoderFrontEnd:
    """One front end whose columns are those of each member in turn. They are reduced, and share their encoder."""
    layers, width = sorted({layer for member in members for layer in member.layers}), members[0].width
    blocks = []
    for member in members:
        assert member.projection is not None
        block = np.zeros((member.dim, len(layers), width), np.float32)
        own = member.projection[:, :-1].reshape(member.dim, -1, width)
        for index, layer in enumerate(member.layers):
            block[:, layers.index(layer)] += own[:, index]
        blocks.append(np.column_stack([block.reshape(member.dim, -1), member.projection[:, -1]]))
    return replace(members[0], layers=tuple(layers), projection=np.vstack(blocks))


def unload_encoders() -> None:
    """Free the networks' memory. One that is needed again is loaded again."""
    _load_network.cache_clear()


@lru_cache(maxsize=8)
def _checkpoint(name: str, revision: str) -> Checkpoint:
    return find_checkpoint(name, revision)


@lru_cache(maxsize=2)
def _load_network(name: str, revision: str, depth: int) -> "Network":
    checkpoint = find_checkpoint(name, revision)  # First, as it says how to install torch.
    from asrkit.encoder.network import Network

    return Network(checkpoint, depth)


def _checksum(projection: np.ndarray | None) -> int | None:
    return None if projection is None else zlib.crc32(projection.tobytes())
