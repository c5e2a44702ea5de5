"""A training set's alignment by a model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from asrkit.errors import AsrkitError
from asrkit.io.files import load_arrays, save_arrays, write_text
from asrkit.model.acoustic import FORMAT_VERSION
from asrkit.model.align import Alignment, align_shard
from asrkit.model.shards import Shard
from asrkit.progress import log
from asrkit.training.training_set import TrainedModel, TrainingSet
from asrkit.tree.tree import LABELS_PER_PHONE
from asrkit.workdir.digests import digest
from asrkit.workdir.steps import StepResult

_MAX_UNALIGNED_SHARE = 0.5


class AlignedSet(NamedTuple):
    """A training set with a label for each frame."""

    data: TrainingSet
    aligner: TrainedModel
    step: StepResult

    @property
    def key(self) -> str:
        return digest([self.data.key, self.step.key])

    def alignments(self) -> list[Alignment]:
        """One for each shard."""
        return list(map(_load, _paths(self.step.folder, len(self.data.local_shards()))))

    def columns(self) -> tuple[list[Shard], list[Alignment]]:
        """The shards and their alignments, where the jobs are."""
        shards = self.data.shards()
        return shards, self.data.space.jobs.keep(_load_beside, shards, _paths(self.step.folder, len(shards)))


def _paths(folder: Path, n_shards: int) -> list[Path]:
    return [folder / f"alignment.{number}.npz" for number in range(1, n_shards + 1)]


def _load(path: Path) -> Alignment:
    return Alignment(**load_arrays(path, FORMAT_VERSION))


def _load_beside(shard: Shard, path: Path) -> Alignment:
    """The shard draws the task to its worker."""
    return _load(path)


def _align_and_save(shard: Shard, path: Path, method: Callable[..., Alignment], **options: Any) -> None:
    save_arrays(path, FORMAT_VERSION, method(shard, **options)._asdict())


def write_alignments(folder: Path, data: TrainingSet, method: Callable[..., Alignment], **options: Any) -> None:
    """Each job saves what `method` gives for its shards."""
    shards = data.shards()
    data.space.jobs.keep(_align_and_save, shards, _paths(folder, len(shards)), method=method, **options)


def align(data: TrainingSet, aligner: TrainedModel, beam: float) -> AlignedSet:
    def make(folder: Path) -> None:
        write_alignments(folder, data, align_shard, model=aligner.load(), beam=beam)

    return AlignedSet(data, aligner, data.space.step(f"alignment-{aligner.name}", [data.key, aligner.key, beam], make))


def check_alignment(aligned: AlignedSet, place: str, keeps_files: bool = True) -> None:
    """Refuse a set that mostly failed to align. List the failures in the folder `place`, and name unseen phones."""
    data = aligned.data

    def make(folder: Path) -> None:
        labels, scores = (np.concatenate(column) for column in zip(*aligned.alignments(), strict=True))
        clips = [clip for shard in data.local_shards() for clip in shard.clips]
        if failed := [clip for clip, score in zip(clips, scores.tolist(), strict=True) if score == -np.inf]:
            rows = [f"{clip.id}: {clip.n_frames} frames do not fit its {len(clip.words)} words\n" for clip in failed]
            message = f"{len(failed)} of {len(clips)} utterances could not be aligned, such as {rows[0].strip()}."
            if len(failed) > _MAX_UNALIGNED_SHARE * len(clips):
                raise AsrkitError(f"{message} Check that the transcripts and the segments belong to this audio.")
            write_text(folder / "unaligned.txt", "".join(rows))
            listed = f"; see {place}/unaligned.txt" if keeps_files else ""
            log.info(f"{message} Too short an utterance is left out of training{listed}.")
        phones = data.vocabulary.phones
        seen = np.bincount(labels[labels >= 0] // LABELS_PER_PHONE, minlength=len(phones))
        if unseen := [phone for phone, count in zip(phones, seen, strict=True) if not count]:
            log.info(f"No training frames for {len(unseen)} phones, which stay broad: {' '.join(unseen[:30])}")

    data.space.work.step(f"{place}/unaligned", aligned.key, make, place)
