"""Tying context-dependent states."""

from pathlib import Path
from typing import NamedTuple

from asrkit.io.files import load_arrays, save_arrays
from asrkit.model.acoustic import FORMAT_VERSION
from asrkit.model.statistics import tree_stats
from asrkit.training.alignment import AlignedSet
from asrkit.training.training_set import TrainingSet
from asrkit.tree.build import TreeStats, build_tree
from asrkit.tree.tree import Tree


class TreeShape(NamedTuple):
    pdfs: int  # at most
    min_frames: float  # of a leaf, before augmentation
    word_positions: bool

    def build(self, stats: TreeStats, data: TrainingSet) -> Tree:
        min_frames = self.min_frames * (1 + len(data.copies))
        return build_tree(stats, len(data.vocabulary.phones), self.pdfs, min_frames, self.word_positions)


def grow_tree(aligned: AlignedSet, shape: TreeShape) -> Tree:
    """It is grown on the aligner's frames, so that a transform can use its classes."""
    data = aligned.data

    def make(folder: Path) -> None:
        stats = data.space.jobs.total(tree_stats, *aligned.columns(), pipeline=aligned.aligner.load().pipeline)
        save_arrays(folder / "tree.npz", FORMAT_VERSION, shape.build(stats, data)._asdict())

    step = data.space.step(f"tree-{shape.pdfs}", [aligned.key, shape], make)
    return Tree(**load_arrays(step.folder / "tree.npz", FORMAT_VERSION))
