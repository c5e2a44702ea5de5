"""Who is trained on, tuned on and tested: the corpus's own split, or folds of its speakers."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from asrkit.errors import AsrkitError
from asrkit.model.shards import Clip
from asrkit.progress import log
from asrkit.steps.corpus import MAX_TRAINING_MINUTES, Corpus, Speech

_FRAMES_PER_MINUTE = 6000


@dataclass(frozen=True, eq=False)
class Split:
    """One experiment. Without a development set of its own, it tunes on training speakers that it holds out."""

    corpus: Corpus
    prefix: str = ""  # of its folders
    test_speakers: frozenset[str] | None = None  # of a fold

    @property
    def sources(self) -> list[str]:
        """The data directories that training speech comes from."""
        return ["train"] if self.test_speakers is None else list(self.corpus.inputs.sets)

    @cached_property
    def _pool(self) -> Speech:
        """All training sources together, each utterance once."""
        pool = self.corpus.speech("train")
        for name in self.sources[1:]:
            known, speech = {clip.id for clip in pool.clips}, self.corpus.speech(name)
            pool += speech.where([clip.id not in known for clip in speech.clips])
        return pool

    @cached_property
    def train(self) -> Speech:
        pool, lexicon = self._pool, self.corpus.lexicon
        keeps_unknown = self.corpus.settings.corpus.unknown_words == "map"
        longest = max(pool.clips, key=lambda clip: clip.n_frames)
        if longest.n_frames > MAX_TRAINING_MINUTES * _FRAMES_PER_MINUTE:
            raise AsrkitError(
                f"{longest.id} lasts {longest.n_frames / _FRAMES_PER_MINUTE:.0f} minutes, and training takes at most "
                f"{MAX_TRAINING_MINUTES}. Cut it up with a `segments` file."
            )
        speech = pool.where([
            clip.speaker not in (self.test_speakers or ()) and (keeps_unknown or all(w in lexicon for w in clip.words))
            for clip in pool.clips
        ])  # fmt: skip
        if not speech.clips:
            raise AsrkitError("Every training utterance has a word that the lexicon lacks. Check the lexicon.")
        return speech

    @cached_property
    def enrolment(self) -> Speech:
        """Enrolment utterances of any speaker."""
        return self.corpus.speech("adapt") if "adapt" in self.corpus.inputs.sets else Speech([], "")

    @cached_property
    def test(self) -> Speech:
        if self.test_speakers is None:
            return self.corpus.speech("test")
        enrolled = {clip.id for clip in self.enrolment.clips}
        return self._pool.where([c.speaker in self.test_speakers and c.id not in enrolled for c in self._pool.clips])

    @cached_property
    def _held_out(self) -> tuple[Speech, Speech]:
        """The speech that tuning trains on, and the speech that it is judged by."""
        if self.test_speakers is None and "dev" in self.corpus.inputs.sets:
            return self.train, self.corpus.speech("dev")
        speakers = sorted(self.train.speakers)
        by_speaker = len(speakers) > 2
        names = speakers if by_speaker else [clip.id for clip in self.train.clips]
        if len(names) < 2:
            return self.train, self.train
        count = max(1, round(self.corpus.settings.corpus.dev_share * len(names)))
        # Even steps through sorted names keep any balance that they encode, such as of sex.
        held = {names[(2 * index + 1) * len(names) // (2 * count)] for index in range(count)}
        is_dev = [(clip.speaker if by_speaker else clip.id) in held for clip in self.train.clips]
        return self.train.where([not flag for flag in is_dev]), self.train.where(is_dev)

    @property
    def tuning_train(self) -> Speech:
        return self._held_out[0]

    @cached_property
    def dev(self) -> Speech:
        speech = self._held_out[1]
        share = self.corpus.settings.corpus.max_dev_minutes * _FRAMES_PER_MINUTE / max(speech.n_frames, 1)
        return speech.where([math.floor(n * share) > math.floor((n - 1) * share) for n in range(len(speech.clips))])

    @property
    def whole_dev(self) -> Speech:
        return self._held_out[1]


def make_splits(corpus: Corpus) -> list[Split]:
    """Fold k of K tests every Kth speaker in sorted order, from the kth on."""
    folds = corpus.settings.folds
    if not folds:
        return [Split(corpus)]
    owners: dict[str, object] = {}
    for name in corpus.inputs.sets:
        for utterance in corpus.utterances(name):
            if owners.setdefault(utterance.id, utterance) != utterance:
                raise AsrkitError(f"Two data directories use the id {utterance.id}, and folds pool them. Rename one.")
    # Enrolment utterances are never tested, so a speaker who has no others belongs to no fold.
    speakers = sorted({u.speaker for name in corpus.inputs.sets if name != "adapt" for u in corpus.utterances(name)})
    if not 2 <= folds <= len(speakers):
        raise AsrkitError(f"Cannot make {folds} folds of {len(speakers)} speakers. Ask for 2 to {len(speakers)}.")
    return [Split(corpus, f"folds/{index + 1}/", frozenset(speakers[index::folds])) for index in range(folds)]


def check_separation(corpus: Corpus) -> None:
    """Refuse test utterances that also enrol or tune, and say so if test speakers are not new."""
    tested = {(item.audio, item.features): item.id for item in corpus.utterances("test")}
    for name in sorted(corpus.inputs.sets.keys() & {"adapt", "dev"}):
        if shared := [item.id for item in corpus.utterances(name) if (item.audio, item.features) in tested]:
            raise AsrkitError(
                f"{corpus.inputs.sets[name]}: {len(shared)} utterances, such as {shared[0]}, are also in the test set, "
                "which would flatter the results. Remove them from one of the two."
            )
    trained = {item.speaker for item in corpus.utterances("train")}
    if not corpus.settings.folds and (known := trained & {item.speaker for item in corpus.utterances("test")}):
        log.info(f"{len(known)} test speakers, such as {min(known)}, are also in training: results will be optimistic.")


def enrolment_order(clips: Sequence[Clip], seed: int) -> list[Clip]:
    """One speaker's clips in a seeded order in which each transcript occurs once before any occurs again."""
    seen: Counter[tuple[str, ...]] = Counter()
    ranked = []
    for position, clip in enumerate(sorted(clips, key=lambda clip: _shuffled(clip.id, seed))):
        ranked.append((seen[clip.words], position, clip))
        seen[clip.words] += 1
    return [clip for *_, clip in sorted(ranked)]


def _shuffled(name: str, seed: int) -> bytes:
    return hashlib.sha256(f"{seed} {name}".encode()).digest()


def first_words(ordered: Sequence[Clip], count: int) -> list[Clip]:
    """The leading clips that hold at most `count` words; at least one clip."""
    totals = accumulate(len(clip.words) for clip in ordered)
    return list(ordered[: max(1, sum(total <= count for total in totals))])
