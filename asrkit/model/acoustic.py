"""An acoustic model: feature pipeline, tree, mixtures and transitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np

from asrkit.errors import AsrkitError
from asrkit.features.pipeline import Cmn, FeaturePipeline
from asrkit.gmm.likelihood import PackedGmm
from asrkit.gmm.mixtures import Gmm
from asrkit.hmm.acoustics import Acoustics
from asrkit.hmm.durations import Durations
from asrkit.io.files import load_arrays, save_arrays
from asrkit.tree.tree import LEAF, POSITION, POSITIONS, STATES, Tree

FORMAT_VERSION = 1
REFERENCE_DIM = 39  # Beams and weights are stated for this many dimensions.


@dataclass(frozen=True, eq=False)
class AcousticModel:
    """Every phone has three states, left to right.

    A combination of models has several `streams`, the widths of consecutive parts of the frame. Its `gmm` holds the
    pdfs of one stream after another, padded to the widest.
    """

    phones: tuple[str, ...]
    pipeline: FeaturePipeline
    tree: Tree
    gmm: Gmm
    self_loop: np.ndarray  # (pdfs,) the probability of staying in a state
    streams: tuple[int, ...] = ()
    durations: Durations | None = None

    @classmethod
    def untrained(cls, phones: Sequence[str], pipeline: FeaturePipeline, tree: Tree | None = None) -> "AcousticModel":
        """One standard Gaussian a pdf; monophones unless a tree is given."""
        tree = tree or Tree.monophone(len(phones))
        return cls(tuple(phones), pipeline, tree, Gmm.flat(tree.n_pdfs, pipeline.dim), np.full(tree.n_pdfs, 0.75))

    @property
    def score_scale(self) -> float:
        """What beams and weights are multiplied by, as a frame's score grows with the dimensions behind it."""
        return self.pipeline.dim / max(len(self.streams), 1) / REFERENCE_DIM

    @cached_property
    def acoustics(self) -> Acoustics:
        columns = np.cumsum([0, *self.streams[:-1]])
        stay, leave = np.log([self.self_loop, 1 - self.self_loop]).astype(np.float32)
        durations = self.durations or (np.zeros((len(self.phones) * POSITIONS, 2)), np.zeros(len(stay)))
        return Acoustics(self.gmm.packed, columns, self.tree.pdf_states(), stay, leave, *durations)

    @cached_property
    def sketch(self) -> PackedGmm:
        return self.gmm.sketch().packed

    def to_arrays(self) -> dict[str, Any]:
        return {
            "phones": np.array(self.phones),
            "cmn": np.array(self.pipeline.cmn),
            "context": self.pipeline.context,
            "matrix": self.pipeline.matrix,
            **self.tree._asdict(),
            **{name: getattr(self.gmm, name) for name in Gmm.__dataclass_fields__},
            "self_loop": self.self_loop,
            "streams": np.array(self.streams, np.int64),
            **(self.durations._asdict() if self.durations else {}),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], origin: Path) -> "AcousticModel":
        try:
            model = cls(
                tuple(arrays["phones"].tolist()),
                FeaturePipeline(arrays["cmn"].item(), int(arrays["context"]), arrays["matrix"]),
                Tree._make(arrays[name] for name in Tree._fields),
                Gmm(*(arrays[name] for name in Gmm.__dataclass_fields__)),
                arrays["self_loop"],
                tuple(arrays["streams"].tolist()),
                Durations._make(arrays[name] for name in Durations._fields) if "unit_durations" in arrays else None,
            )
            if model._is_consistent():
                return model
        except (KeyError, IndexError, TypeError, ValueError):
            pass
        raise AsrkitError(f"{origin}: not a whole acoustic model. Copy it again, or train it again.")

    def _is_consistent(self) -> bool:
        """The kernels follow these sizes and indices unchecked."""
        tree, gmm = self.tree, self.gmm
        inner = np.flatnonzero(tree.asks != LEAF)
        return bool(
            self.pipeline.cmn in get_args(Cmn)
            and tree.members.shape == (len(tree.target), max(len(self.phones), POSITIONS))
            and len(tree.asks) == len(tree.target) >= len(self.phones) * STATES
            and np.all((tree.asks >= LEAF) & (tree.asks <= POSITION))
            and np.all((tree.target[inner] > inner) & (tree.target[inner] < len(tree.asks) - 1))
            and np.array_equal(np.sort(tree.target[tree.asks == LEAF]), np.arange(len(self.self_loop)))
            and gmm.n_pdfs == tree.n_pdfs * max(len(self.streams), 1)
            and gmm.starts[0] == 0
            and np.all(np.diff(gmm.starts) > 0)
            and gmm.means.shape == gmm.variances.shape == (gmm.starts[-1], max(self.streams or [self.pipeline.dim]))
            and (not self.streams or (sum(self.streams) == self.pipeline.dim and min(self.streams) > 0))
            and np.all(np.isfinite(gmm.means) & (gmm.variances > 0) & (gmm.weights > 0)[:, None])
            and self.acoustics.unit_durations.shape == (len(self.phones) * POSITIONS, 2)
            and self.acoustics.pdf_durations.shape == self.self_loop.shape
            and np.all((self.self_loop > 0) & (self.self_loop < 1))
        )

    def save(self, path: Path) -> None:
        save_arrays(Path(path), FORMAT_VERSION, self.to_arrays())

    @classmethod
    def load(cls, path: Path) -> "AcousticModel":
        return cls.from_arrays(load_arrays(Path(path), FORMAT_VERSION), path)


def combine(models: Sequence[AcousticModel]) -> AcousticModel:
    """One model whose log-likelihoods are the mean of theirs. They must share a tree, a splice and a mean removal."""
    first, widths = models[0], tuple(model.pipeline.dim for model in models)
    for model in models:
        same_input = (model.pipeline.cmn, model.pipeline.context) == (first.pipeline.cmn, first.pipeline.context)
        if not same_input or not all(map(np.array_equal, model.tree, first.tree)):
            raise AsrkitError("Only models with the same tree, splicing and mean removal can be combined by scores.")

    def padded(values: np.ndarray, filler: float) -> np.ndarray:
        return np.pad(values, ((0, 0), (0, max(widths) - values.shape[1])), constant_values=filler)

    # The padding is so wide that every Gaussian of the stream scores it alike, whatever the frame holds there.
    gmm = Gmm(
        np.cumsum([0, *(size for model in models for size in np.diff(model.gmm.starts))]),
        np.concatenate([model.gmm.weights for model in models]),
        np.vstack([padded(model.gmm.means, 0) for model in models]),
        np.vstack([padded(model.gmm.variances, 1e12) for model in models]),
    )
    matrix = np.vstack([model.pipeline.matrix for model in models])
    pipeline = FeaturePipeline(first.pipeline.cmn, first.pipeline.context, matrix)
    self_loop = np.mean([model.self_loop for model in models], axis=0)
    return AcousticModel(first.phones, pipeline, first.tree, gmm, self_loop, widths)
