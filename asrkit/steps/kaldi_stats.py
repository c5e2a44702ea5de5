"""Stream Kaldi features and frame labels into statistics by class and by environment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asrkit.errors import AsrkitError
from asrkit.features.pipeline import FeaturePipeline
from asrkit.jobs import Jobs
from asrkit.progress import log
from asrkit.steps.labelled_table import LabelledTable, LabelledUtterance, open_labelled
from asrkit.steps.preprocessing import Preprocessing
from asrkit.transforms.hlda_config import MAX_MEMORY_GIB
from asrkit.transforms.named_stats import NamedStats
from asrkit.transforms.stats import ClassStats, bytes_per_class

# A batch has many frames for each class, which spreads the cost of a class's turn, but a bounded number of values.
_FRAMES_PER_CLASS, _FEWEST_FRAMES, _MOST_VALUES = 200, 1 << 14, 1 << 22


@dataclass(frozen=True)
class TransformStats:
    """The same frames' statistics by class and by each kind of environment."""

    preprocessing: Preprocessing
    classes: NamedStats
    environments: Sequence[NamedStats]


class _Batch(NamedTuple):
    """Frames, and for each item of their labels its frame, class and weight. None means weights of 1."""

    frames: np.ndarray
    rows: np.ndarray
    classes: np.ndarray
    weights: np.ndarray | None
    environments: np.ndarray  # Kinds x items


class _Accumulator:
    """Counts a table's utterances in batches."""

    def __init__(self, table: LabelledTable, preprocessing: Preprocessing, max_memory: float) -> None:
        self.table, self.preprocessing, self.max_memory = table, preprocessing, max_memory
        self.stats: list[ClassStats] = []

    def _allocate(self, input_dim: int) -> None:
        dim, sizes = input_dim * self.preprocessing.growth, [len(names) for names in self.table.names]
        if (needed := sum(sizes) * bytes_per_class(dim) / 2**30) > self.max_memory:
            raise AsrkitError(
                f"{sizes[0]} classes and {sum(sizes[1:])} environments of dimension {dim} need {needed:.3g} GiB, and "
                f"the limit is {self.max_memory:g}. Use coarser labels or environments, or raise --max-memory."
            )
        self.stats = [ClassStats(size, dim) for size in sizes]
        self.input_dim = input_dim
        # Spliced frames are views of the stored ones, so they take no more room.
        width = dim if self.preprocessing.deltas else input_dim
        self.batch_items = min(max(_FRAMES_PER_CLASS * sizes[0], _FEWEST_FRAMES), _MOST_VALUES // width)

    def batches(self) -> Iterator[_Batch]:
        waiting: list[LabelledUtterance] = []
        size = 0
        for utterance in self.table:
            if not self.stats:
                self._allocate(self.table.input_dim)
            waiting.append(utterance)
            size += max(len(utterance.features), len(utterance.labels.classes))
            if size >= self.batch_items:
                yield self._join(waiting)
                waiting, size = [], 0
        if waiting:
            yield self._join(waiting)

    def _join(self, utterances: list[LabelledUtterance]) -> _Batch:
        features, labels, environments = zip(*utterances, strict=True)
        context = self.preprocessing.splice
        if context:
            features = tuple(part.take(np.arange(-context, len(part) + context), 0, mode="clip") for part in features)
        frames, bounds = np.concatenate(features), np.cumsum([0, *map(len, features)])
        if self.preprocessing.deltas:
            frames = FeaturePipeline.deltas(self.input_dim, "none").apply(frames, bounds)
        elif context:
            frames = sliding_window_view(frames.ravel(), self.stats[0].dim)[:: self.input_dim]
        rows = np.concatenate([part.frames + start for part, start in zip(labels, bounds, strict=False)])
        classes = np.concatenate([part.classes for part in labels])
        weights = np.concatenate([part.weights for part in labels])
        skipped = classes < 0
        numbers = np.repeat(np.array(environments, int).T, [len(part.classes) for part in labels], axis=1)
        return _Batch(
            frames,
            rows,
            np.where(skipped, -1, np.searchsorted(self.table.store.classes, classes)),
            None if (weights == 1).all() else weights,
            np.where(skipped, -1, numbers),
        )

    def count(self, batch: _Batch) -> None:
        for stats, labels in zip(self.stats, [batch.classes, *batch.environments], strict=True):
            stats.add(batch.frames, labels, batch.weights, batch.rows)


def accumulate_stats(
    feats: str,
    labels: str,
    environments: Sequence[Path] = (),
    *,
    cmvn: str | None = None,
    utt2spk: Path | None = None,
    deltas: bool = False,
    splice: int = 0,
    max_memory: float = MAX_MEMORY_GIB,
    allow_pipes: bool = False,
) -> TransformStats:
    """Gather statistics from the rspecifiers `feats` and `labels`, and from any `utt2<environment>` files.

    First the means in `cmvn` are removed, by speaker if `utt2spk` is given; then deltas are added, or `splice`
    frames each side. `max_memory` limits the statistics, in GiB. Utterances left out are logged.
    """
    if deltas and splice:
        raise AsrkitError("Choose deltas or splicing, not both: spliced frames already span the deltas.")
    preprocessing = Preprocessing.of(feats, cmvn, utt2spk, deltas, splice)
    with open_labelled(feats, labels, environments, cmvn, utt2spk, allow_pipes) as table:
        accumulator = _Accumulator(table, preprocessing, max_memory)
        # One thread counts, in order, while this one reads: sums are repeatable, and there is one copy of them.
        for _ in Jobs(1).map(accumulator.count, accumulator.batches()):
            pass
    classes, *others = (NamedStats(*pair).trimmed() for pair in zip(table.names, accumulator.stats, strict=True))
    log.info(
        f"Counted {classes.stats.counts.sum():.0f} frames of dimension {classes.stats.dim} from {table.used} "
        f"utterances, in {len(classes.names)} classes."
    )
    return TransformStats(preprocessing, classes, others)
