"""Chosen utterances of a corpus, and the same as clips of one front end's features."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from asrkit.corpus.features import FeatureStore
from asrkit.corpus.vocabulary import Vocabulary
from asrkit.data.datadir import Utterance
from asrkit.features.front_end import FrontEnd
from asrkit.features.perturbation import UNPERTURBED, Perturbation
from asrkit.model.shards import Clip, Stored
from asrkit.workdir.digests import digest

COPY_MARK = "~"  # Between the id or speaker of a perturbed copy and that copy's number.
_MATRIX_HEADER_BYTES = 15  # From an scp offset to the first value of a binary float matrix.


@dataclass(frozen=True, eq=False)
class Subset:
    """Utterances, by the name of the data directory that they come from."""

    parts: dict[str, Sequence[Utterance]]

    def __iter__(self) -> Iterator[Utterance]:
        return (utterance for part in self.parts.values() for utterance in part)

    def __len__(self) -> int:
        return sum(map(len, self.parts.values()))

    def where(self, keep: Callable[[Utterance], bool]) -> "Subset":
        return Subset({name: [each for each in part if keep(each)] for name, part in self.parts.items()})

    @cached_property
    def speakers(self) -> set[str]:
        return {utterance.speaker for utterance in self}


@dataclass(frozen=True, eq=False)
class Speech:
    """Clips. `audio_key` changes whenever their features or speakers do, and `key` with their words too."""

    clips: Sequence[Clip]
    audio_key: str

    @cached_property
    def key(self) -> str:
        return digest([self.audio_key, [clip.words for clip in self.clips]])

    @cached_property
    def speakers(self) -> set[str]:
        return {clip.speaker for clip in self.clips}

    @cached_property
    def n_frames(self) -> int:
        return sum(clip.n_frames for clip in self.clips)

    def where(self, keep: Sequence[bool]) -> "Speech":
        if all(keep):
            return self
        clips = [clip for clip, kept in zip(self.clips, keep, strict=True) if kept]
        return Speech(clips, digest([self.audio_key, bytes(keep)]))


def speech_of(
    subset: Subset,
    store: FeatureStore,
    vocabulary: Vocabulary,
    front_end: FrontEnd,
    copies: Sequence[Perturbation] = (),
    seed: int = 0,
) -> Speech:
    """The subset's clips, followed by those of each perturbed copy."""
    clips, keys = [], []
    for number, perturbation in enumerate([UNPERTURBED, *copies]):
        mark = f"{COPY_MARK}{number}" if number else ""
        for name, part in subset.parts.items():
            if not part:
                continue
            step = store.features(name, front_end, perturbation, seed)
            _, lengths, offsets, archives = step.value
            rows = {utterance.id: row for row, utterance in enumerate(store.corpus.sets[name].utterances)}
            paths = {archive: str(step.folder / archive) for archive in set(archives)}
            for utterance in part:
                row = rows[utterance.id]
                source = Stored(paths[archives[row]], offsets[row] + _MATRIX_HEADER_BYTES, front_end.dim)
                words = vocabulary.words(utterance)
                clips.append(Clip(utterance.id + mark, utterance.speaker + mark, words, lengths[row], source))
            keys.append([step.key, [rows[utterance.id] for utterance in part]])
    return Speech(clips, digest(keys))
