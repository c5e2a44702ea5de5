"""Who is trained on, tuned on and tested: the corpus's own split, or folds of its speakers."""

import math
from dataclasses import dataclass

from asrkit.corpus.config import CorpusConfig
from asrkit.corpus.speech import Speech, Subset
from asrkit.corpus.vocabulary import Vocabulary
from asrkit.errors import AsrkitError


@dataclass(frozen=True, eq=False)
class Split:
    """One division of a corpus. Development models learn from `dev_train`, and are judged on `dev`."""

    train: Subset
    dev_train: Subset  # The same as `train` if the corpus has a development set of its own.
    dev: Subset
    test: Subset
    enrolment: Subset  # Of any speaker.
    fold: int | None = None


def make_splits(vocabulary: Vocabulary, config: CorpusConfig, folds: int = 0) -> list[Split]:
    """Fold k of K tests every Kth speaker in sorted order, from the kth on."""
    sets = vocabulary.corpus.sets

    def whole(name: str) -> Subset:
        return Subset({name: sets[name].utterances} if name in sets else {})

    def usable(subset: Subset) -> Subset:
        return subset if config.unknown_words in ("map", "guess") else subset.where(vocabulary.knows)

    def split(train: Subset, dev: Subset, test: Subset, fold: int | None = None) -> Split:
        if not (train := usable(train)):
            raise AsrkitError("Every training utterance has a word that the lexicon lacks. Check the lexicon.")
        dev_train, dev = (train, dev) if dev else _hold_out(train, config.dev_share)
        return Split(train, dev_train, dev, test, usable(whole("adapt")), fold)

    if not folds:
        return [split(whole("train"), whole("dev"), whole("test"))]

    pool, enrolled = _pooled(vocabulary), {utterance.id for utterance in whole("adapt")}
    # Enrolment utterances are never tested, so a speaker who has no others belongs to no fold.
    speakers = sorted({speaker for name in sets.keys() - {"adapt"} for speaker in whole(name).speakers})
    if not 2 <= folds <= len(speakers):
        raise AsrkitError(f"Cannot make {folds} folds of {len(speakers)} speakers. Ask for 2 to {len(speakers)}.")

    def fold(index: int) -> Split:
        tested = set(speakers[index::folds])
        test = pool.where(lambda each: each.speaker in tested and each.id not in enrolled)
        return split(pool.where(lambda each: each.speaker not in tested), Subset({}), test, index + 1)

    return [fold(index) for index in range(folds)]


def _pooled(vocabulary: Vocabulary) -> Subset:
    """All sets together, each utterance once."""
    parts, known = {}, dict[str, object]()
    for name, data in vocabulary.corpus.sets.items():
        parts[name] = [utterance for utterance in data.utterances if utterance.id not in known]
        for utterance in data.utterances:
            if known.setdefault(utterance.id, utterance) != utterance:
                raise AsrkitError(f"Two data directories use the id {utterance.id}, and folds pool them. Rename one.")
    return Subset(dict(parts))


def _hold_out(train: Subset, share: float) -> tuple[Subset, Subset]:
    """The rest and the held-out part: some speakers or, of only one or two speakers, some utterances."""
    by_speaker = len(train.speakers) > 2
    names = sorted(train.speakers) if by_speaker else [utterance.id for utterance in train]
    if len(names) < 2:
        return train, train
    count = max(1, round(share * len(names)))
    # Even steps through sorted names keep any balance that they encode, such as of sex.
    held = {names[(2 * index + 1) * len(names) // (2 * count)] for index in range(count)}
    dev_ids = {each.id for each in train if (each.speaker if by_speaker else each.id) in held}
    return train.where(lambda each: each.id not in dev_ids), train.where(lambda each: each.id in dev_ids)


def thinned(speech: Speech, frame_shift: float, minutes: float) -> Speech:
    """Evenly spread clips that last about this long. Rounding gives other front ends' features the same ones."""
    share = float(f"{60 * minutes / frame_shift / max(speech.n_frames, 1):.2g}")
    return speech.where([math.floor(n * share) > math.floor((n - 1) * share) for n in range(len(speech.clips))])
