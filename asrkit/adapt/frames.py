"""Adapting a shard's frames to a model, for speaker-adaptive training and for recognition."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from asrkit.adapt.fmllr import FmllrConfig, FmllrPrior, estimate_fmllr
from asrkit.adapt.vtln import choose_warp
from asrkit.errors import AsrkitError
from asrkit.gmm.stats import Assignment, expect
from asrkit.io.files import load_arrays, save_arrays
from asrkit.model.acoustic import AcousticModel
from asrkit.model.align import Alignment
from asrkit.model.shards import Shard, Transforms
from asrkit.tree.tree import LABELS_PER_PHONE

FORMAT_VERSION = 2
_ENOUGH_FRAMES = 20_000  # Longer speech is thinned out, as it would tell a transform little more.


@dataclass(frozen=True, eq=False)
class FrameAdaptation:
    """A model for adapted frames, and how to find their transforms: by fMLLR or, if there are `warps`, among those."""

    model: AcousticModel
    prior: FmllrPrior
    config: FmllrConfig
    per_speaker: bool  # otherwise each utterance stands alone
    warps: np.ndarray = field(default_factory=lambda: np.zeros((0, 0, 0)))

    @property
    def passes(self) -> int:
        """One utterance moves its transform too little to be worth a second."""
        return self.config.passes if self.per_speaker else 1

    def save(self, path: Path) -> None:
        own: dict[str, Any] = {f"prior_{name}": value for name, value in self.prior._asdict().items()}
        own |= {
            "config": msgspec.json.encode(self.config).decode(),
            "per_speaker": self.per_speaker,
            "warps": self.warps,
        }
        save_arrays(path, FORMAT_VERSION, self.model.to_arrays() | own)

    @classmethod
    def load(cls, path: Path) -> "FrameAdaptation":
        arrays = load_arrays(path, FORMAT_VERSION, {1: _with_even_prior})
        model = AcousticModel.from_arrays(arrays, path)
        try:
            prior = FmllrPrior._make(arrays[f"prior_{name}"] for name in FmllrPrior._fields)
            config = msgspec.json.decode(arrays["config"].item(), type=FmllrConfig)
            return cls(model, prior, config, bool(arrays["per_speaker"]), arrays["warps"])
        except (KeyError, msgspec.MsgspecError):
            raise AsrkitError(f"{path}: holds no adaptation. Copy it again, or train it again.") from None


def _with_even_prior(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """In version 1 the prior's strength did not depend on the amount of speech."""
    return arrays | {"config": np.array(str(arrays.get("config")).replace("{", '{"varied_frames":0,', 1))}


def adapt_shard(
    shard: Shard, alignment: Alignment, adaptation: FrameAdaptation, aligner: AcousticModel | None = None
) -> Shard:
    """The shard with new transforms.

    The first Gaussian posteriors come from its present frames under `aligner`, by default the adaptation's model.
    """
    model, config, gmm = adaptation.model, adaptation.config, adaptation.model.gmm
    bounds = shard.bounds[shard.speaker_starts] if adaptation.per_speaker else shard.bounds
    place = np.arange(bounds[-1]) - np.repeat(bounds[:-1], np.diff(bounds))
    step = np.repeat(1 + np.diff(bounds) // _ENOUGH_FRAMES, np.diff(bounds))
    step = np.where(alignment.labels < LABELS_PER_PHONE, step * config.silence_step, step)
    rows = np.flatnonzero((alignment.labels >= 0) & (place % step == 0))
    assignment = Assignment.of(alignment.pdfs(shard, model.tree)[rows], gmm.n_pdfs)
    table = np.column_stack([gmm.means / gmm.variances, 1 / gmm.variances, np.ones(gmm.n_gaussians)])
    frames = (replace(shard, transforms=None) if shard.transforms else shard).frames(model.pipeline)[rows]
    cuts, scorer = np.searchsorted(rows, bounds), (aligner or model).gmm
    if not np.array_equal(scorer.starts, gmm.starts):
        raise AsrkitError("The first-pass and the adapted model have different Gaussians. Copy the whole model again.")
    matrices = shard.transforms.matrices if shard.transforms else None
    for _ in range(1 if len(adaptation.warps) else config.updates):
        expected = expect(
            scorer, frames if matrices is None else Transforms(cuts, matrices).apply(frames), assignment, table
        )
        starts = [None] * (len(cuts) - 1) if matrices is None else matrices
        estimates = [
            choose_warp(frames[begin:end], expected[begin:end], adaptation.warps)
            if len(adaptation.warps)
            else estimate_fmllr(frames[begin:end], expected[begin:end], adaptation.prior, config, start)
            for (begin, end), start in zip(pairwise(cuts), starts, strict=True)
        ]
        matrices, scorer = np.array(estimates), gmm
    return replace(shard, transforms=Transforms(bounds, np.array(estimates)))
