"""A corpus's features, computed once for each front end and perturbation, and kept in the work folder."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from asrkit.corpus.corpus import Corpus
from asrkit.corpus.feature_archive import Archive, FeatureIndex, index_features, write_features
from asrkit.data.datadir import Utterance
from asrkit.errors import AsrkitError
from asrkit.features.encoder import EncoderFrontEnd, joined
from asrkit.features.extraction import batch_features, resumable_features
from asrkit.features.front_end import FrontEnd
from asrkit.features.perturbation import UNPERTURBED, Perturbation
from asrkit.io.archives import read_matrices
from asrkit.progress import log, progress
from asrkit.workdir.digests import digest, object_digest
from asrkit.workdir.steps import StepResult

_MANY_UTTERANCES, _PART_UTTERANCES = 20_000, 250  # Of a larger set, each job writes its own parts.


def _write_part(utterances: Sequence[Utterance], path: Path, **how: Any) -> Archive:
    return write_features(utterances, (batch_features([each], **how)[0] for each in utterances), path)


class _Group(NamedTuple):
    members: dict[str, EncoderFrontEnd]  # by key
    joint: EncoderFrontEnd


class FeatureStore:
    """The `main` front end's features lie in data/<set>/. Any others lie beside them, in a folder with a suffix."""

    def __init__(self, corpus: Corpus, main: FrontEnd) -> None:
        self.corpus, self.main = corpus, main
        self._keys: dict[int, tuple[FrontEnd, str]] = {}
        self._groups: list[_Group] = []

    def front_end_key(self, front_end: FrontEnd) -> str:
        """A front end's digest, taken once, before any use can change what it holds."""
        if id(front_end) not in self._keys:
            self._keys[id(front_end)] = front_end, digest([object_digest(front_end), front_end.description()])
        return self._keys[id(front_end)][1]

    def features(
        self, name: str, front_end: FrontEnd, perturbation: Perturbation = UNPERTURBED, seed: int = 0
    ) -> StepResult:
        """One set's archives. The step's value is their `FeatureIndex`."""
        corpus, data = self.corpus, self.corpus.sets[name]
        if data.utterances[0].audio is None and abs(data.scan.frame_shift - front_end.frame_shift) > 1e-4:
            raise AsrkitError(
                f"{corpus.files.sets[name]}: frames are {data.scan.frame_shift:g} s apart, and the training data's "
                f"{front_end.frame_shift:g} s. Extract both in one way, and give each its `frame_shift` file."
            )
        seed, key = seed if perturbation.is_random else 0, self.front_end_key(front_end)
        for group in self._groups:
            if key in group.members:
                return self._from_one_pass(name, group, perturbation, seed)[key]
        return self._archive(name, front_end, perturbation, seed)

    def share_encoders(self, front_ends: Iterable[FrontEnd]) -> None:
        """Let those that differ only in their layers and reduction, as folds' do, share one pass of their encoder."""
        alike: defaultdict[object, dict[str, EncoderFrontEnd]] = defaultdict(dict)
        for each in front_ends:
            if isinstance(each, EncoderFrontEnd) and each.projection is not None:
                alike[each.name, each.revision, each.sample_rate][self.front_end_key(each)] = each
        self._groups = [_Group(own, joined([*own.values()])) for own in alike.values() if len(own) > 1]

    def _from_one_pass(self, name: str, group: _Group, perturbation: Perturbation, seed: int) -> dict[str, StepResult]:
        def columns(begin: int, end: int) -> Iterator[np.ndarray]:
            archive = self._archive(name, group.joint, perturbation, seed).folder / "feats.ark"
            return (matrix[:, begin:end] for _, matrix in read_matrices(archive))

        results, begin = {}, 0
        for key, member in group.members.items():
            results[key] = self._archive(name, member, perturbation, seed, partial(columns, begin, begin + member.dim))
            begin += member.dim
        self.corpus.work.discard(f"{self._place(name, group.joint, perturbation, seed)}/feats")
        return results

    def _place(self, name: str, front_end: FrontEnd, perturbation: Perturbation, seed: int) -> str:
        place = f"data/{name}"
        if self.front_end_key(front_end) != self.front_end_key(self.main):
            place += f"@{front_end.kind}-{digest([front_end.name, front_end.description()])[:6]}"
        if perturbation != UNPERTURBED:
            place += f"~{digest([perturbation, seed])[:6]}"
        return place

    def _archive(
        self,
        name: str,
        front_end: FrontEnd,
        perturbation: Perturbation,
        seed: int,
        read: Callable[[], Iterator[np.ndarray]] | None = None,
    ) -> StepResult:
        """The step that computes the features, unless `read` can give them."""
        corpus, data, place = self.corpus, self.corpus.sets[name], self._place(name, front_end, perturbation, seed)

        how: dict[str, Any] = {
            "front_end": front_end,
            "audio": corpus.audio,
            "perturbation": perturbation,
            "seed": seed,
        }

        def archives(folder: Path) -> Iterable[Archive]:
            utterances = data.utterances
            if read:
                return [write_features(utterances, read(), folder / "feats.ark")]
            log.info(f"Computing features of {place}")
            if len(utterances) <= _MANY_UTTERANCES or front_end.is_costly:
                matrices = resumable_features(folder / "checkpoint", utterances, jobs=corpus.jobs, **how)
                return [write_features(utterances, matrices, folder / "feats.ark")]
            parts = [
                utterances[first : first + _PART_UTTERANCES] for first in range(0, len(utterances), _PART_UTTERANCES)
            ]
            paths = [folder / f"feats.{number}.ark" for number in range(1, len(parts) + 1)]
            return progress(corpus.jobs.map(_write_part, parts, paths, **how), "features", len(parts))

        def make(folder: Path) -> FeatureIndex:
            index = index_features(data.utterances, archives(folder), folder, corpus.work.root / place)
            dim = index.dim
            if dim not in (0, front_end.dim):
                raise AsrkitError(
                    f"{corpus.files.sets[name]}: features have {dim} dimensions, and the training data's have "
                    f"{front_end.dim}. Extract both in one way."
                )
            if name == "train" and not dim:
                raise AsrkitError(f"{corpus.files.sets[name]}: no utterance is as long as one frame. Check the audio.")
            return index

        inputs = [data.key, self.front_end_key(front_end), corpus.audio, perturbation, seed, corpus.work.root]
        return corpus.work.step(f"{place}/feats", inputs, make, place)
