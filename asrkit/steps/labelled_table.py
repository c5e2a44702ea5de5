"""Pair the utterances of a Kaldi feature table with their frame labels, means and environments."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from asrkit.data.datadir import read_table
from asrkit.errors import AsrkitError
from asrkit.io.archives import read_labels, read_matrices
from asrkit.io.objects import FrameLabels
from asrkit.io.streams import parse_rspecifier
from asrkit.progress import log, progress
from asrkit.transforms.named_stats import number_names

_EXAMPLES = 3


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


class LabelledUtterance(NamedTuple):
    features: np.ndarray
    labels: FrameLabels
    environments: list[int]


def _read_map(path: Path) -> dict[str, str]:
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


class LabelledTable:
    """Yields, once, each usable utterance with its mean removed. `names` holds the classes, then each environment's."""

    def __init__(
        self,
        feats: str,
        store: _LabelStore,
        means: dict[str, np.ndarray] | None,
        environments: Sequence[Path],
        allow_pipes: bool,
    ) -> None:
        self.feats, self.store, self.means, self.allow_pipes = feats, store, means, allow_pipes
        self.names: list[Sequence] = [[str(label) for label in store.classes.tolist()]]
        self.maps: list[tuple[Path, dict[str, int]]] = []
        for path in environments:
            table = {key: name for key, name in _read_map(path).items() if key in store.index}
            names, numbers = number_names(list(table.values()))
            self.names.append(names)
            self.maps.append((path, dict(zip(table, numbers.tolist(), strict=True))))
        self.skips, self.used, self.input_dim = _Skips(), 0, 0

    def __iter__(self) -> Iterator[LabelledUtterance]:
        feats, means, unlabelled = self.feats, self.means, 0
        table = progress(read_matrices(feats, self.allow_pipes), "Counting utterances", len(self.store.index))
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
                yield LabelledUtterance(features, labels, [numbers[key] for _, numbers in self.maps])
        faulty = self.skips.counts.total() - unlabelled
        for key in self.store.index:
            self.skips.add("labels but no features", key)
        # Either table may rightly cover a subset, but faults in most of what they share mean the wrong files.
        if faulty >= self.used:
            reasons = " ".join(self.skips.lines())
            raise AsrkitError(
                f"{feats}: only {self.used} utterances are usable. {reasons} Give files made from the same data."
            )
        for line in self.skips.lines():
            log.warning(line)

    def _normalise(self, features: np.ndarray, mean: np.ndarray | None, place: str) -> np.ndarray:
        dim = features.shape[1]
        if not self.input_dim:
            self.input_dim = dim
        expected = self.input_dim if mean is None or len(mean) == dim else len(mean)
        if dim != expected:
            raise AsrkitError(
                f"{place} has {dim} dimensions, but earlier features or the CMVN statistics have {expected}. "
                "Compute them all with the same options."
            )
        return features if mean is None else features - mean


@contextmanager
def open_labelled(
    feats: str, labels: str, environments: Sequence[Path], cmvn: str | None, utt2spk: Path | None, allow_pipes: bool
) -> Iterator[LabelledTable]:
    """Open the rspecifiers `feats` and `labels`. The means in `cmvn` are by speaker if `utt2spk` is given."""
    if utt2spk and not cmvn:
        raise AsrkitError("--utt2spk only serves --cmvn. Give both, or neither.")
    if [parse_rspecifier(table).source for table in (feats, labels, cmvn) if table].count("-") > 1:
        raise AsrkitError("Only one table can come from standard input. Put the other in a file.")
    means = None if cmvn is None else _read_means(cmvn, utt2spk, allow_pipes)
    with tempfile.TemporaryFile() as spool:
        yield LabelledTable(feats, _LabelStore(spool, labels, allow_pipes), means, environments, allow_pipes)
