"""Stage 3: estimating a transform from aligned training data."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace as changed

from asrkit.errors import AsrkitError
from asrkit.features.perturbation import Perturbation as Copy
from asrkit.features.pipeline import FeaturePipeline
from asrkit.io.files import save_arrays
from asrkit.model.acoustic import FORMAT_VERSION
from asrkit.model.statistics import class_stats, environment_stats, labelled_frames, pooled_stats
from asrkit.model.train import total
from asrkit.steps.corpus import COPY_MARK
from asrkit.steps.settings import Environment
from asrkit.steps.work import Done
from asrkit.transforms.hlda import Estimate, default_dim, estimate_hlda, estimate_lda, estimate_mllt
from asrkit.transforms.stats import bytes_per_class
from asrkit.tree.tree import STATES, Tree

if TYPE_CHECKING:
    from asrkit.steps.trainer import Spec, Trainer

_MAX_STATS_BYTES = 100 << 20  # For one shard's classes; past it, classes are pooled.
_LDE_FRAMES = 100_000
_MAX_PICTURED = 60


def environment_numbers(speakers: list[str], copies: tuple[Copy, ...], kind: Environment, most: int) -> dict[str, int]:
    """Number each speaker, and each augmented copy of one, by its environment of one kind."""

    def environment(speaker: str) -> object:
        name, _, label = speaker.rpartition(COPY_MARK)
        is_copy = name in known and label.isdigit() and 0 < int(label) <= len(copies)
        copy = copies[int(label) - 1] if is_copy else Copy()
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


def _picture(
    estimate: Estimate, phones: dict[str, Any], speakers: dict[str, Any], variance: np.ndarray
) -> dict[str, Any] | None:
    """Phones' and speakers' means in the first two useful rows and the first two environment rows."""
    if min(len(estimate.matrix), len(estimate.environment)) < 2:
        return None
    centre = np.mean(list(speakers.values()), axis=0)
    picture = {}
    for name, rows in (("useful", estimate.matrix[:2]), ("environment", estimate.environment[:2])):
        rows = rows / np.sqrt((rows @ variance * rows).sum(axis=1))[:, None]
        groups = {"phones": phones, "speakers": dict(list(speakers.items())[:_MAX_PICTURED])}
        picture[name] = {
            kind: {k: (rows @ (m - centre)).tolist() for k, m in means.items()} for kind, means in groups.items()
        }
    return picture


def _estimate_lde(trainer: "Trainer", spec: "Spec", pipeline: FeaturePipeline, tree: Tree, dim: int) -> np.ndarray:
    from asrkit.transforms.lde import estimate_lde

    step = 1 + trainer.data(spec.augmented).n_frames // _LDE_FRAMES
    columns = trainer.shards(spec.augmented), trainer.alignments(spec.augmented)
    samples = list(trainer.jobs.map(labelled_frames, *columns, pipeline=pipeline, tree=tree, step=step))
    frames, labels = (np.concatenate(column) for column in zip(*samples, strict=True))
    return estimate_lde(frames, labels, dim, trainer.settings.lde, 2 * pipeline.context + 1, trainer.jobs)


def estimate_transform(trainer: "Trainer", spec: "Spec") -> Done:
    """Write transform.npz. For `mhlda` the step's value is a picture of its subspaces."""
    settings, shapes, pipeline = trainer.settings, trainer.settings.transforms, trainer.input_pipeline(spec)
    is_spliced = spec.context > 0 and trainer.corpus.wants_deltas
    n_frames = 2 * pipeline.context + 1 if is_spliced else 1
    config = changed(settings.hlda, form=spec.form, smoothness=settings.hlda.smoothness * is_spliced)
    kinds = shapes.environments if spec.transform == "mhlda" else ()
    rows_each = min(shapes.environment_dim, max(1, pipeline.dim // 4))
    given = shapes.mhlda_dim if kinds else shapes.hlda_dim
    spare = pipeline.dim - rows_each * len(kinds)
    dim = min(spec.dim, spare) if spec.dim else given or default_dim(pipeline.dim, rows_each * len(kinds))
    # These two need each class's covariance only in the rows that they keep, for the MLLT.
    ends_in_mllt = spec.transform in ("lda-mllt", "slde")
    most_classes = max(_MAX_STATS_BYTES // bytes_per_class(dim if ends_in_mllt else pipeline.dim), 2)
    tree_key, tree = trainer.tree(changed(spec, pdfs=min(spec.pdfs, most_classes)))

    def make(folder: Path) -> object:
        trainer.announce(f"Estimating {name}")
        columns = trainer.shards(spec.augmented), trainer.alignments(spec.augmented)
        shared = {"pipeline": pipeline, "tree": tree, "silence": shapes.silence}
        classes = total(pooled_stats if ends_in_mllt else class_stats, trainer.jobs, *columns, **shared)
        if (frames := classes.counts.sum()) < 10 * pipeline.dim:
            raise AsrkitError(
                f"{spec.transform} needs at least {10 * pipeline.dim} frames of speech for {pipeline.dim} dimensions, "
                f"and has {frames:.0f}. Add training data, or build `--systems base` alone."
            )
        picture = None
        if ends_in_mllt:
            is_lda = spec.transform == "lda-mllt"
            rows = (
                estimate_lda(classes, dim, config, n_frames).matrix
                if is_lda
                else _estimate_lde(trainer, spec, pipeline, tree, dim)
            )
            projected = total(class_stats, trainer.jobs, *columns, **shared | {"pipeline": pipeline.then(rows)})
            matrix = estimate_mllt(projected, config).matrix @ rows
        else:
            speakers, copies = sorted(trainer.data(spec.augmented).speakers), trainer.corpus.copies
            numbers = [environment_numbers(speakers, copies, kind, most_classes) for kind in kinds]
            groups = [
                total(environment_stats, trainer.jobs, *columns, environment_of=each, **shared) for each in numbers
            ]
            estimate = estimate_hlda(classes, dim, config, [(group, rows_each) for group in groups], n_frames)
            matrix = estimate.matrix
            if kinds[:1] == ("speaker",):
                by_phone = classes.regroup(tree.pdf_states() // STATES, len(trainer.corpus.phones))
                phones = {
                    p: mean
                    for p, mean, n in zip(trainer.corpus.phones, by_phone.means, by_phone.counts, strict=True)
                    if n
                }
                means = groups[0].means
                heard = {
                    s: means[n] for s, n in numbers[0].items() if groups[0].counts[n] and s in trainer.speech.speakers
                }
                picture = _picture(estimate, phones, heard, classes.within_covariance() + classes.between_covariance())
        save_arrays(folder / "transform.npz", FORMAT_VERSION, {"matrix": matrix})
        return picture

    parts = [
        spec.transform,
        spec.dim and f"{2 * spec.context + 1}x{spec.dim}",
        spec.form == "full" and "full",
        spec.pdfs,
        spec.augmented and "augmented",
    ]
    name = "-".join(str(part) for part in [*parts, spec.cmn != settings.cmn and f"cmn-{spec.cmn}"] if part)
    lde = settings.lde if spec.transform == "slde" else None
    inputs = [
        trainer.aligned(spec.augmented).key,
        tree_key,
        spec.cmn,
        n_frames,
        dim,
        kinds,
        kinds and rows_each,
        shapes.silence,
        config,
        lde,
    ]
    return trainer.step(4 if spec.augmented else 3, f"train/transform-{name}", inputs, make)
