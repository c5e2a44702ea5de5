"""Score a set of hypotheses, and compare two sets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from asrkit.errors import AsrkitError
from asrkit.scoring.alignment import align_words
from asrkit.scoring.statistics import bootstrap_interval, sign_flip_p_value, wilson_interval

# With fewer speakers than this, a test over speakers has almost no power, so utterances are the unit.
MIN_SPEAKERS = 10
SIGNIFICANCE_LEVEL = 0.05

Transcripts = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Counts:
    """Reference words and the errors made on them."""

    words: int
    insertions: int
    deletions: int
    substitutions: int

    @property
    def errors(self) -> int:
        return self.insertions + self.deletions + self.substitutions

    @property
    def wer(self) -> float:
        """Errors per hundred reference words. With no reference words the divisor is one."""
        return 100 * self.errors / max(self.words, 1)

    def as_dict(self) -> dict[str, Any]:
        """The counts and the rate, ready for JSON."""
        kinds = ("errors", "words", "wer", "insertions", "deletions", "substitutions")
        return {kind: getattr(self, kind) for kind in kinds}

    def __str__(self) -> str:
        """Kaldi's `%WER` line."""
        return (
            f"%WER {self.wer:.2f} [ {self.errors} / {self.words}, "
            f"{self.insertions} ins, {self.deletions} del, {self.substitutions} sub ]"
        )


@dataclass(frozen=True, repr=False)
class Score(Counts):
    """A system's totals, with the alignments that they were counted from."""

    interval: tuple[float, float]  # 95%, in percent.
    resampling_unit: str  # "speaker" or "utterance".
    units: dict[str, Counts]  # By speaker or by utterance, as resampling_unit says.
    speakers: dict[str, Counts]  # Empty if no speakers were given.
    alignments: dict[str, str]  # By utterance, as align_words gives them.
    missing: list[str]  # Utterances with no hypothesis.
    references: Transcripts
    hypotheses: Transcripts

    def as_dict(self) -> dict[str, Any]:
        """The totals, the interval and a row for each speaker, ready for JSON."""
        return {
            **super().as_dict(),
            "wer_line": str(self),
            "interval": self.interval,
            "missing_utterances": len(self.missing),
            "speakers": [{"speaker": speaker, **counts.as_dict()} for speaker, counts in self.speakers.items()],
        }

    def aligned_words(self, utterance: str) -> list[tuple[str | None, str | None]]:
        """(reference word, hypothesis word) for each step. None marks the gap of an insertion or a deletion."""
        spoken, heard = iter(self.references[utterance]), iter(self.hypotheses.get(utterance, ()))
        return [
            (None if step == "I" else next(spoken), None if step == "D" else next(heard))
            for step in self.alignments[utterance]
        ]


@dataclass(frozen=True)
class Comparison:
    """The first system's error rate minus the second's, in percentage points: negative if the first is better."""

    difference: float
    interval: tuple[float, float]  # 95%, by paired bootstrap.
    p_value: float  # Two-sided, by an exact paired permutation test.

    @property
    def significant(self) -> bool:
        return self.p_value < SIGNIFICANCE_LEVEL


def score(
    references: Transcripts, hypotheses: Transcripts, speakers: Mapping[str, str] | None = None, seed: int = 0
) -> Score:
    """Score every reference utterance. A missing hypothesis is all deletions, and an extra one is ignored.

    `references` and `hypotheses` map an utterance to its words, and `speakers` maps it to its speaker.
    """
    if not references:
        raise AsrkitError("There are no reference utterances to score. Give at least one.")
    alignments = {}
    for utterance in sorted(references):
        reference, hypothesis = references[utterance], hypotheses.get(utterance, ())
        if isinstance(reference, str) or isinstance(hypothesis, str):
            raise AsrkitError(f"Utterance {utterance} is a string. Give a list of words, such as text.split().")
        alignments[utterance] = align_words(reference, hypothesis)
    return summarise(alignments, references, hypotheses, speakers, seed)


def summarise(
    alignments: dict[str, str],
    references: Transcripts,
    hypotheses: Transcripts,
    speakers: Mapping[str, str] | None,
    seed: int,
) -> Score:
    """The score of utterances that have been aligned."""
    by_speaker = {} if speakers is None else _count_by_speaker(alignments, speakers)
    if len(by_speaker) >= MIN_SPEAKERS:
        unit, units = "speaker", by_speaker
    else:
        unit, units = "utterance", {utterance: _count(steps) for utterance, steps in alignments.items()}
    return Score(
        **vars(_count("".join(alignments.values()))),
        interval=rate_interval(units.values(), seed),
        resampling_unit=unit,
        units=units,
        speakers=by_speaker,
        alignments=alignments,
        missing=[utterance for utterance in alignments if utterance not in hypotheses],
        references=references,
        hypotheses=hypotheses,
    )


def rate_interval(units: Iterable[Counts], seed: int, repeats: int = 1) -> tuple[float, float]:
    """The 95% interval of an error rate, from units whose counts may be sums over `repeats` of the same words."""
    errors, words = _columns(units)
    low, high = bootstrap_interval(errors, words, seed)
    if words.sum() >= max(errors.sum(), 1):
        # The bootstrap sees no spread when all units agree, as with no errors at all, yet the rate is still uncertain.
        floor_low, floor_high = wilson_interval(float(errors.sum()) / repeats, float(words.sum()) / repeats)
        low, high = min(low, floor_low), max(high, floor_high)
    return low, high


def compare(score_a: Score, score_b: Score, seed: int = 0) -> Comparison:
    """Test whether two systems, scored on the same references and speakers, differ in error rate."""
    errors_a, words = _columns(score_a.units.values())
    errors_b, words_b = _columns(score_b.units.values())
    if score_a.units.keys() != score_b.units.keys() or not np.array_equal(words, words_b):
        raise AsrkitError("A paired test needs the same test set. Score both with the same references and speakers.")
    differences = errors_a - errors_b
    return Comparison(
        score_a.wer - score_b.wer, bootstrap_interval(differences, words, seed), sign_flip_p_value(differences)
    )


def _count(steps: str) -> Counts:
    insertions = steps.count("I")
    return Counts(len(steps) - insertions, insertions, steps.count("D"), steps.count("S"))


def _count_by_speaker(alignments: Mapping[str, str], speakers: Mapping[str, str]) -> dict[str, Counts]:
    grouped: dict[str, list[str]] = {}
    for utterance, steps in alignments.items():
        if utterance not in speakers:
            raise AsrkitError(f"Utterance {utterance} has no speaker. Give every reference utterance one, or none.")
        grouped.setdefault(speakers[utterance], []).append(steps)
    return {speaker: _count("".join(grouped[speaker])) for speaker in sorted(grouped)}


def _columns(units: Iterable[Counts]) -> np.ndarray:
    """Errors and words, shape (2, units)."""
    return np.array([(unit.errors, unit.words) for unit in units]).T
