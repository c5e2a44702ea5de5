"""Tying context-dependent states."""

from pathlib import Path

from asrkit.io.files import load_arrays, save_arrays
from asrkit.model.acoustic import FORMAT_VERSION
from asrkit.model.statistics import tree_stats
from asrkit.model.train import total
from asrkit.training.alignment import AlignedSet
from asrkit.tree.build import build_tree
from asrkit.tree.tree import Tree


def grow_tree(aligned: AlignedSet, pdfs: int, min_frames: float, word_positions: bool) -> Tree:
    """A tree of at most `pdfs` leaves. It is grown on the aligner's frames, so that a transform can use its classes."""
    data = aligned.data
    min_frames *= 1 + len(data.copies)

    def make(folder: Path) -> None:
        stats = total(tree_stats, data.space.jobs, *aligned.columns(), pipeline=aligned.aligner.load().pipeline)
        tree = build_tree(stats, len(data.vocabulary.phones), pdfs, min_frames, word_positions)
        save_arrays(folder / "tree.npz", FORMAT_VERSION, tree._asdict())

    step = data.space.step(f"tree-{pdfs}", [aligned.key, pdfs, min_frames, word_positions], make)
    return Tree(**load_arrays(step.folder / "tree.npz", FORMAT_VERSION))
