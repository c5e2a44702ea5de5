"""Errors on the words that a speaker enrolled on, and on the others."""

from collections.abc import Mapping, Sequence
from typing import Any

from asrkit.scoring import Counts, Score
from asrkit.scoring.seeds import compare_seeds, pool_seeds
from asrkit.scoring.word_subsets import score_on_words

EnrolledWords = Mapping[str, Sequence[str]]  # For each utterance, those that its speaker enrolled on.
Speakers = Mapping[str, str] | None


def _restricted(
    scores: Sequence[Score], enrolments: Sequence[EnrolledWords], enrolled: bool, speakers: Speakers, seed: int
) -> list[Score]:
    """For each seed, the score on its enrolled words, or on the others."""

    def restricted(scored: Score, words: EnrolledWords) -> Score:
        return score_on_words(scored, lambda key, word: (word in words.get(key, ())) == enrolled, speakers, seed)

    return [restricted(*pair) for pair in zip(scores, enrolments, strict=True)]


def _summary(scores: Sequence[Score], seed: int) -> dict[str, Any]:
    pooled = pool_seeds(scores, seed)
    return Counts.as_dict(pooled) | {"interval": pooled.interval}


def split_by_enrolment(
    scores: Sequence[Score],
    unadapted: Sequence[Score] | None,
    enrolments: Sequence[EnrolledWords],
    speakers: Speakers,
    seed: int,
) -> dict[str, Any]:
    """A system's errors on enrolled and on other words, beside those of the same system without MLLR."""
    split: dict[str, Any] = {}
    for name, enrolled in (("enrolled", True), ("other", False)):
        own = _restricted(scores, enrolments, enrolled, speakers, seed)
        split[name] = _summary(own, seed) | {"unadapted_wer": None, "versus_unadapted": None}
        if unadapted and split[name]["words"]:
            before = _restricted(unadapted, enrolments, enrolled, speakers, seed)
            split[name] |= {
                "unadapted_wer": pool_seeds(before, seed).wer,
                "versus_unadapted": compare_seeds(own, before, seed),
            }
    return split


def on_unenrolled_words(
    scores: Sequence[Score], largest: Sequence[EnrolledWords], speakers: Speakers, seed: int
) -> dict[str, Any] | None:
    """Any system's errors on the words outside the run's largest enrolment, if there are such words."""
    summary = _summary(_restricted(scores, largest, False, speakers, seed), seed)
    return summary if summary["words"] else None
