"""What turns samples into frames. A model folder records its front end, so decoding cannot differ from training."""

from collections.abc import Iterable
from typing import Annotated, Any, ClassVar

import numpy as np
from msgspec import Meta, to_builtins

from asrkit.config import Config
from asrkit.errors import AsrkitError

_MAX_DIM_FOR_DELTAS = 30


class FrontEnd:
    """Subclass this, set `dim`, and write `compute`. Frame t covers `frame_length` seconds from t * `frame_shift`."""

    __slots__ = ()
    kind: ClassVar[str] = "custom"
    starts_with_loudness: ClassVar[bool] = False  # Whether column 0 is log energy, or like it.
    is_costly: ClassVar[bool] = False  # Whether extraction is worth a checkpoint, to resume from after a kill.
    dim: int
    sample_rate: int = 16000
    frame_shift: float = 0.01
    frame_length: float = 0.025

    @property
    def name(self) -> str:
        """What `--front-end` and a model folder call it."""
        return type(self).__name__.lower()

    @property
    def wants_deltas(self) -> bool:
        """Wide frames are taken to hold their context already."""
        return self.dim <= _MAX_DIM_FOR_DELTAS

    def compute(self, samples: np.ndarray) -> np.ndarray:
        """Turn float32 samples (n,) in the int16 range into (frames, dim). Several threads may call it at once."""
        raise NotImplementedError

    def compute_batch(self, batch: Iterable[np.ndarray]) -> list[np.ndarray]:
        """`compute` of each utterance, checked. The audio is read only as `batch` is iterated."""
        return [self._checked(self.compute(samples), len(samples)) for samples in batch]

    def warped(self, factor: float) -> "FrontEnd | None":
        """This front end for a vocal tract of another length, or None if it cannot warp frequencies."""
        return None

    def aligning_front_end(self) -> "FrontEnd | None":
        """Another front end with the same frames, on which the flat start is made in place of this one."""
        return None

    def description(self) -> dict[str, Any]:
        """The plain data that model.json holds."""
        names = ("kind", "name", "dim", "sample_rate", "frame_shift", "frame_length")
        return {name: getattr(self, name) for name in names}

    def arrays(self) -> dict[str, np.ndarray]:
        """What was learnt from data, for a model folder's front_end.npz."""
        return {}

    def _checked(self, frames: np.ndarray, n_samples: int) -> np.ndarray:
        frames, seconds = np.asarray(frames, np.float32), n_samples / self.sample_rate
        if frames.ndim != 2 or frames.shape[1] != self.dim or not np.isfinite(frames).all():
            raise AsrkitError(
                f"The front end {self.name} gave an array of shape {frames.shape}. Return finite values, of shape "
                f"(frames, {self.dim})."
            )
        if abs(len(frames) * self.frame_shift - seconds) > self.frame_length + 3 * self.frame_shift:
            raise AsrkitError(
                f"The front end {self.name} gave {len(frames)} frames for {seconds:.2f} s, which would misplace every "
                f"time mark. Correct its frame_shift, now {self.frame_shift:g} s."
            )
        return frames


class StoredFeatures(Config, FrontEnd, frozen=True):
    """Features that come from a user's own feats.scp or arrays, and cannot be computed from audio."""

    kind = "stored"
    dim: Annotated[int, Meta(ge=1)]
    frame_shift: Annotated[float, Meta(gt=0, le=1)] = 0.01

    def compute(self, samples: np.ndarray) -> np.ndarray:
        raise AsrkitError("This is audio, but the model was trained on a feats.scp. Give it such features.")

    def description(self) -> dict[str, Any]:
        return {"kind": self.kind, **to_builtins(self)}
