"""Stream Kaldi features and frame labels into statistics by class and by environment."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asrkit.errors import AsrkitError
from asrkit.features.pipeline import FeaturePipeline
from asrkit.io.archives import read_labels, read_matrices
from asrkit.io.objects import FrameLabels
from asrkit.io.streams import parse_rspecifier
from asrkit.jobs import Jobs
from asrkit.progress import log, progress
from asrkit.transforms.hlda_config import MAX_MEMORY_GIB
from asrkit.transforms.named_stats import NamedStats, number_names
from asrkit.transforms.stats import ClassStats, bytes_per_class

# A batch has many frames for each class, which spreads the cost of a class's turn, but a bounded number of values.
_FRAMES_PER_CLASS, _FEWEST_FRAMES, _MOST_VALUES = 200, 1 << 14, 1 << 22
_EXAMPLES = 3
_QUICK_FRAMES = 2_000_000  # Fewer are counted so soon that loading a progress bar would be felt.


class Front(NamedTuple):
    """What was done to the features before they were counted."""

    cmvn: bool = False
    deltas: bool = False
    splice: int = 0

    @property
    def growth(self) -> int:
        """How many times as wide as the stored features the counted frames are."""
        return 3 if self.deltas else 2 * self.splice + 1


@dataclass(frozen=True)
class TransformStats:
    """The same frames' statistics by class and by each kind of environment."""

    front: Front
    classes: NamedStats
    environments: Sequence[NamedStats]


class _LabelStore:
    """Labels wait in a temporary file, so they may come in any order and take no memory."""

    def __init__(self, spool: IO[bytes], rspecifier: str, allow_pipes: bool) -> None:
        self.spool = spool
        self.index: dict[str, tuple[int, int, int, bool]] = {}
        classes: set[int] = set()
        for key, labels in read_labels(rspecifier, allow_pipes):
            self.index[key] = (spool.tell(), labels.n_frames, len(labels.classes), labels.weights is not None)
            classes.update(labels.classes.tolist())
            spool.write(labels.classes.astype(np.int32).tobytes())
            if labels.frames is not None and labels.weights is not None:
                if (labels.weights < 0).any():
                    raise AsrkitError(f"{rspecifier}: key '{key}' has a negative weight. Give plain posteriors.")
                spool.write(labels.frames.astype(np.int32).tobytes() + labels.weights.astype(np.float32).tobytes())
        self.n_frames = sum(n_frames for _, n_frames, _, _ in self.index.values())
        self.classes = np.array(sorted(classes - {-1}), np.int32)
        if not len(self.classes) or self.classes[0] < 0:
            raise AsrkitError(
                f"{rspecifier}: has no labels, or negative ones. Number classes from 0; -1 skips a frame."
            )

    def get(self, key: str) -> FrameLabels:
        offset, n_frames, n_items, weighted = self.index[key]
        self.spool.seek(offset)
        values = np.frombuffer(self.spool.read(n_items * (12 if weighted else 4)), np.int32)
        if not weighted:
            return FrameLabels(n_frames, values, np.arange(n_frames), np.ones(n_frames, np.float32))
        classes, frames, weights = values.reshape(3, -1)
        return FrameLabels(n_frames, classes, frames, weights.view(np.float32))


@dataclass
class _Skips:
    """Utterances left out, counted by cause."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)

    def add(self, cause: str, example: str) -> None:
        self.counts[cause] += 1
        if self.counts[cause] <= _EXAMPLES:
            self.examples.setdefault(cause, []).append(example)

    def lines(self) -> list[str]:
        return [
            f"Left out {count} utterances with {cause}, such as {', '.join(self.examples[cause])}."
            for cause, count in self.counts.items()
        ]


class _Utterance(NamedTuple):
    features: np.ndarray
    labels: FrameLabels
    environments: list[int]


class _Batch(NamedTuple):
    """Frames, and for each item of their labels its frame, class and weight. None means weights of 1."""

    frames: np.ndarray
    rows: np.ndarray
    classes: np.ndarray
    weights: np.ndarray | None
    environments: np.ndarray  # Kinds x items


def _read_map(path: Path) -> dict[str, str]:
    # The data package loads the audio libraries, which runs without such a table need not wait for.
    from asrkit.data.datadir import read_table

    table = read_table(path)
    for key, value in table.items():
        if len(value.split()) != 1:
            raise AsrkitError(f"{path}: '{key}' has {len(value.split())} values. Write lines as 'UTTERANCE NAME'.")
    return table


def _read_means(cmvn: str, utt2spk: Path | None, allow_pipes: bool) -> dict[str, np.ndarray]:
    """Each utterance's mean, from CMVN statistics: a row of sums that ends in the frame count."""
    means = {}
    for key, stats in read_matrices(cmvn, allow_pipes):
        if len(stats) != 2:
            raise AsrkitError(f"{cmvn}: key '{key}' has {len(stats)} rows, not 2. Give compute-cmvn-stats' output.")
        if stats[0, -1] > 0:
            means[key] = (stats[0, :-1] / stats[0, -1]).astype(np.float32)
    if utt2spk is None:
        return means
    return {key: means[speaker] for key, speaker in _read_map(utt2spk).items() if speaker in means}


class _Accumulator:
    """Joins each utterance's features to its labels, mean and environments, and counts them in batches."""

    def __init__(self, store: _LabelStore, environments: Sequence[Path], front: Front, max_memory: float) -> None:
        self.store, self.front, self.max_memory = store, front, max_memory
        self.names: list[Sequence] = [[str(label) for label in store.classes.tolist()]]
        self.maps: list[tuple[Path, dict[str, int]]] = []
        for path in environments:
            table = {key: name for key, name in _read_map(path).items() if key in store.index}
            names, numbers = number_names(list(table.values()))
            self.names.append(names)
            self.maps.append((path, dict(zip(table, numbers.tolist(), strict=True))))
        self.stats: list[ClassStats] = []
        self.skips, self.used = _Skips(), 0

    def _allocate(self, input_dim: int) -> None:
        dim, sizes = input_dim * self.front.growth, [len(names) for names in self.names]
        if (needed := sum(sizes) * bytes_per_class(dim) / 2**30) > self.max_memory:
            raise AsrkitError(
                f"{sizes[0]} classes and {sum(sizes[1:])} environments of dimension {dim} need {needed:.3g} GiB, and "
                f"the limit is {self.max_memory:g}. Use coarser labels or environments, or raise --max-memory."
            )
        self.stats = [ClassStats(size, dim) for size in sizes]
        self.input_dim = input_dim
        # Spliced frames are views of the stored ones, so they take no more room.
        width = dim if self.front.deltas else input_dim
        self.batch_items = min(max(_FRAMES_PER_CLASS * sizes[0], _FEWEST_FRAMES), _MOST_VALUES // width)

    def _usable(self, feats: str, means: dict[str, np.ndarray] | None, allow_pipes: bool) -> Iterator[_Utterance]:
        unlabelled = 0
        table: Iterable[tuple[str, np.ndarray]] = read_matrices(feats, allow_pipes)
        if self.store.n_frames > _QUICK_FRAMES:
            table = progress(table, "Counting utterances", len(self.store.index))
        for key, features in table:
            if key not in self.store.index:
                self.skips.add("no labels", key)
                unlabelled += 1
                continue
            labels = self.store.get(key)
            del self.store.index[key]
            if labels.n_frames != len(features):
                example = f"{key} ({len(features)} frames, {labels.n_frames} labels)"
                self.skips.add("unequal numbers of frames and labels", example)
            elif not len(features):
                self.skips.add("no frames", key)
            elif lacking := [path for path, numbers in self.maps if key not in numbers]:
                self.skips.add(f"no line in {lacking[0]}", key)
            elif means is not None and key not in means:
                self.skips.add("no CMVN statistics (per-speaker ones need --utt2spk)", key)
            else:
                features = self._normalise(features, None if means is None else means[key], f"{feats}: key '{key}'")
                self.used += 1
                yield _Utterance(features, labels, [numbers[key] for _, numbers in self.maps])
        faulty = self.skips.counts.total() - unlabelled
        for key in self.store.index:
            self.skips.add("labels but no features", key)
        # Either table may rightly cover a subset, but faults in most of what they share mean the wrong files.
        if faulty >= self.used:
            reasons = " ".join(self.skips.lines())
            raise AsrkitError(
                f"{feats}: only {self.used} utterances are usable. {reasons} Give files made from the same data."
            )

    def _normalise(self, features: np.ndarray, mean: np.ndarray | None, place: str) -> np.ndarray:
        dim = features.shape[1]
        if not self.stats:
            self._allocate(dim)
        expected = self.input_dim if mean is None or len(mean) == dim else len(mean)
        if dim != expected:
            raise AsrkitError(
                f"{place} has {dim} dimensions, but earlier features or the CMVN statistics have {expected}. "
                "Compute them all with the same options."
            )
        return features if mean is None else features - mean

    def batches(self, feats: str, means: dict[str, np.ndarray] | None, allow_pipes: bool) -> Iterator[_Batch]:
        waiting: list[_Utterance] = []
        size = 0
        for utterance in self._usable(feats, means, allow_pipes):
            waiting.append(utterance)
            size += max(len(utterance.features), len(utterance.labels.classes))
            if size >= self.batch_items:
                yield self._join(waiting)
                waiting, size = [], 0
        if waiting:
            yield self._join(waiting)

    def _join(self, utterances: list[_Utterance]) -> _Batch:
        features, labels, environments = zip(*utterances, strict=True)
        context = self.front.splice
        if context:
            features = tuple(part.take(np.arange(-context, len(part) + context), 0, mode="clip") for part in features)
        frames, bounds = np.concatenate(features), np.cumsum([0, *map(len, features)])
        if self.front.deltas:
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
            np.where(skipped, -1, np.searchsorted(self.store.classes, classes)),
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
    if utt2spk and not cmvn:
        raise AsrkitError("--utt2spk only serves --cmvn. To make the speaker an environment, use --environment.")
    if [parse_rspecifier(table).source for table in (feats, labels, cmvn) if table].count("-") > 1:
        raise AsrkitError("Only one table can come from standard input. Put the other in a file.")
    front = Front(cmvn is not None, deltas, splice)
    means = None if cmvn is None else _read_means(cmvn, utt2spk, allow_pipes)
    with tempfile.TemporaryFile() as spool:
        accumulator = _Accumulator(_LabelStore(spool, labels, allow_pipes), environments, front, max_memory)
        # One thread counts, in order, while this one reads: sums are repeatable, and there is one copy of them.
        for _ in Jobs(1).map(accumulator.count, accumulator.batches(feats, means, allow_pipes)):
            pass
    for line in accumulator.skips.lines():
        log.warning(line)
    classes, *others = (NamedStats(*pair).trimmed() for pair in zip(accumulator.names, accumulator.stats, strict=True))
    log.info(
        f"Counted {classes.stats.counts.sum():.0f} frames of dimension {classes.stats.dim} from {accumulator.used} "
        f"utterances, in {len(classes.names)} classes."
    )
    return TransformStats(front, classes, others)
