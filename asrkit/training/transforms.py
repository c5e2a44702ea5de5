"""Estimating a transform from an aligned training set."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from asrkit.corpus.speech import COPY_MARK
from asrkit.errors import AsrkitError
from asrkit.features.perturbation import UNPERTURBED, Perturbation
from asrkit.features.pipeline import FeaturePipeline
from asrkit.io.files import load_arrays, save_arrays
from asrkit.model.acoustic import FORMAT_VERSION
from asrkit.model.statistics import class_stats, environment_stats, labelled_frames, pooled_stats
from asrkit.training.alignment import AlignedSet
from asrkit.transforms.methods import FittedTransform, FrameSample, Optimisation, Transform
from asrkit.transforms.stats import ClassStats, PooledStats, bytes_per_class
from asrkit.tree.tree import LABELS_PER_PHONE, Tree
from asrkit.workdir.digests import digest, object_digest

_MAX_STATS_BYTES = 100 << 20  # For one shard's classes; past it, classes are pooled.
_FRAMES_PER_DIMENSION = 10


def most_classes(covariance_dim: int) -> int:
    """How many classes may have a covariance of this width."""
    return max(_MAX_STATS_BYTES // bytes_per_class(covariance_dim), 2)


def environment_numbers(speakers: list[str], copies: tuple[Perturbation, ...], kind: str, most: int) -> dict[str, int]:
    """Number each speaker, and each perturbed copy of one, by its environment of one kind."""

    def environment(speaker: str) -> object:
        name, _, label = speaker.rpartition(COPY_MARK)
        is_copy = name in known and label.isdigit() and 0 < int(label) <= len(copies)
        copy = copies[int(label) - 1] if is_copy else UNPERTURBED
        kinds = {"speaker": name if is_copy else speaker, "warp": (copy.warp, copy.speed), "noise": copy.snr_db}
        return kinds.get(kind, copy.rt60)

    known = set(speakers)
    numbers: dict[object, int] = {}
    found = {speaker: numbers.setdefault(environment(speaker), len(numbers)) % most for speaker in speakers}
    if len(numbers) < 2:
        remedy = (
            "Give utt2spk several speakers" if kind == "speaker" else "Set `augmented`, with `copies` that differ in it"
        )
        raise AsrkitError(f"Manifold HLDA needs two or more values of `{kind}` in the training data. {remedy}.")
    return found


class AlignedFrames:
    """`LabelledFrames` of a training set: what `pipeline` gives, with the tree's pdfs as classes."""

    def __init__(
        self, aligned: AlignedSet, pipeline: FeaturePipeline, tree: Tree, silence: bool, n_spliced: int
    ) -> None:
        self.aligned, self.pipeline, self.tree, self.silence = aligned, pipeline, tree, silence
        self.dim, self.n_spliced = pipeline.dim, n_spliced
        self.seed, self.jobs = aligned.data.seed, aligned.data.space.jobs
        self.key = digest([aligned.key, pipeline, tree, silence, n_spliced, self.seed])

    def _total(self, statistic: Callable[..., Any], pipeline: FeaturePipeline, **options: Any) -> Any:
        columns = self.aligned.columns()
        return self.jobs.total(statistic, *columns, pipeline=pipeline, tree=self.tree, silence=self.silence, **options)

    def class_stats(self, rows: np.ndarray | None = None) -> ClassStats:
        return self._total(class_stats, self.pipeline if rows is None else self.pipeline.then(rows))

    def pooled_stats(self) -> PooledStats:
        return self._total(pooled_stats, self.pipeline)

    def environments(self, kind: str) -> dict[str, int]:
        data = self.aligned.data
        return environment_numbers(sorted(data.speech.speakers), data.copies, kind, most_classes(self.dim))

    def environment_stats(self, kind: str) -> ClassStats:
        return self._total(environment_stats, self.pipeline, environment_of=self.environments(kind))

    def sample(self, most: int) -> FrameSample:
        speech = self.aligned.data.speech
        options = {"pipeline": self.pipeline, "tree": self.tree, "silence": self.silence}
        speakers = {speaker: number for number, speaker in enumerate(sorted(speech.speakers))}
        step = 1 + speech.n_frames // most
        parts = self.jobs.map(labelled_frames, *self.aligned.columns(), step=step, speakers=speakers, **options)
        return FrameSample._make(np.concatenate(column) for column in zip(*parts, strict=True))

    def estimate(self, part: Transform) -> FittedTransform:
        """Estimate a sized transform, as a step."""
        space = self.aligned.data.space

        def make(folder: Path) -> object:
            self._check_amount(part)
            space.announce(f"Estimating {part.name}")
            fitted = part.estimate(self)
            matrix = np.asarray(fitted.matrix, np.float64)
            if matrix.ndim != 2 or matrix.shape[1] != self.dim or not matrix.size or not np.isfinite(matrix).all():
                raise AsrkitError(f"{part.name} gave shape {matrix.shape}. Give finite rows of {self.dim} values.")
            save_arrays(folder / "transform.npz", FORMAT_VERSION, {"matrix": matrix, "environment": fitted.environment})
            return fitted.optimisations

        step = space.step(f"transform-{part.name}", [self.key, object_digest(part)], make)
        arrays = load_arrays(step.folder / "transform.npz", FORMAT_VERSION)
        return FittedTransform(arrays["matrix"], list(map(Optimisation._make, step.value)), arrays["environment"])

    def _check_amount(self, transform: Transform) -> None:
        lowest = 0 if self.silence else LABELS_PER_PHONE
        frames = sum(int((each.labels >= lowest).sum()) for each in self.aligned.alignments())
        if frames < (needed := _FRAMES_PER_DIMENSION * self.dim):
            raise AsrkitError(
                f"{transform.name} needs at least {needed} frames of speech for {self.dim} dimensions, and has "
                f"{frames}. Add training data, or build `--systems base` alone."
            )
