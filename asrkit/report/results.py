"""Score a run's systems and gather everything that results.json holds."""

import heapq
import platform
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import distributions
from itertools import islice
from pathlib import PurePath
from typing import Any

import msgspec
import numpy as np

from asrkit import __version__
from asrkit.errors import AsrkitError
from asrkit.report.enrolment import EnrolledWords, on_unenrolled_words, split_by_enrolment
from asrkit.scoring import Score, score
from asrkit.scoring.seeds import compare_seeds, pool_seeds
from asrkit.scoring.wer import Transcripts

FORMAT_VERSION = 1
BASE = "base"
# What a system knows of the test speaker, from least to most.
CONDITIONS = {
    "none": "Only the utterance being recognised",
    "unsupervised": "The speaker's other audio, without transcripts",
    "enrolled": "Transcribed enrolment words from the speaker",
}
LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "hmmlearn", "kaldiio", "soundfile", "rapidfuzz", "matplotlib")
MAX_CONFUSIONS = 12
MAX_WORST_UTTERANCES = 8
MAX_SHOWN_STEPS = 80

Json = dict[str, Any]
Scores = Mapping[str, Sequence[Score]]  # By system, one for each seed.


@dataclass(frozen=True)
class SystemRun:
    """One system's output on the test set."""

    name: str
    condition: str  # A key of CONDITIONS.
    gaussians: int
    dimension: int
    hypotheses: Transcripts
    dev_wer: float | None = None  # Percent.
    details: Json = field(default_factory=dict)  # For mllr-N: enrolment_words and enrolment_words_used.
    training_curve: list[float] = field(default_factory=list)  # Log-likelihood per frame, by pass.
    enrolled_words: EnrolledWords | None = None
    repeats: Sequence["SystemRun"] = ()  # The same system, trained with other seeds.

    @property
    def by_seed(self) -> list["SystemRun"]:
        return [self, *self.repeats]


def build_results(
    run: Json,
    systems: Sequence[SystemRun],
    references: Transcripts,
    speakers: Mapping[str, str] | None,
    extras: Json | None = None,
) -> Json:
    """The content of results.json, as plain JSON data. docs/scoring.md gives its format."""
    _check(systems)
    extras = extras or {}
    seed = run.get("seed", 0)
    scores = {
        system.name: [score(references, each.hypotheses, speakers, seed) for each in system.by_seed]
        for system in systems
    }
    any_score = scores[systems[0].name][0]
    versions = {"asrkit": __version__, "Python": platform.python_version()} | {
        library: found.version for library in LIBRARIES for found in islice(distributions(name=library), 1)
    }
    results = {
        "format_version": FORMAT_VERSION,
        "run": {"synthetic": False, "unit": "word", **run, "versions": versions},
        "test_set": {
            "utterances": len(references),
            "words": any_score.words,
            "speakers": len(any_score.speakers),
            "resampling_unit": any_score.resampling_unit,
        },
        "systems": [
            _system_row(system, scores, seed) | _enrolment_fields(system, systems, scores, speakers, seed)
            for system in systems
        ],
        "caveats": extras.get("caveats") or [],
        "not_built": extras.get("not_built") or {},
        "leaders": _leaders(systems, scores, seed),
        "phone_pairs": extras.get("phone_pairs"),
        "subspaces": extras.get("subspaces"),
        "sweep": extras.get("sweep"),
    }
    # The round trip makes this equal to what a reader of the file gets: lists for tuples, null for NaN.
    return msgspec.json.decode(msgspec.json.encode(results, enc_hook=_plain))


def _check(systems: Sequence[SystemRun]) -> None:
    if not systems:
        raise AsrkitError("There is no system to report on. Build at least one.")
    names = Counter(system.name for system in systems)
    for system in systems:
        if names[system.name] > 1:
            raise AsrkitError(f"Two systems are named {system.name}. Give each its own name.")
        if system.condition not in CONDITIONS:
            raise AsrkitError(f"{system.name} has the condition {system.condition!r}. Use {', '.join(CONDITIONS)}.")


def _plain(value: object) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"{type(value).__name__} cannot be stored in results.json")


def _system_row(system: SystemRun, scores: Scores, seed: int) -> Json:
    scored = pool_seeds(scores[system.name], seed)
    is_paired = BASE in scores and system.name != BASE
    return {
        "name": system.name,
        "condition": system.condition,
        "gaussians": system.gaussians,
        "dimension": system.dimension,
        **scored.as_dict(),
        "versus_base": compare_seeds(scores[system.name], scores[BASE], seed) if is_paired else None,
        "dev_wer": system.dev_wer,
        "details": system.details,
        "training_curve": system.training_curve,
        "confusions": _confusions(scored),
        "worst_utterances": _worst_utterances(scored),
    }


def _enrolment_fields(
    system: SystemRun, systems: Sequence[SystemRun], scores: Scores, speakers: Mapping[str, str] | None, seed: int
) -> Json:
    def enrolments(run: SystemRun) -> list[EnrolledWords]:
        return [each.enrolled_words or {} for each in run.by_seed]

    fields: Json = {"by_enrolment": None, "unenrolled": None}
    if system.enrolled_words:
        unadapted = scores.get(system.details.get("adapts", BASE))
        fields["by_enrolment"] = split_by_enrolment(scores[system.name], unadapted, enrolments(system), speakers, seed)
    if enrolled := [each for each in systems if each.enrolled_words]:
        largest = max(enrolled, key=lambda each: each.details.get("enrolment_words", 0))
        fields["unenrolled"] = on_unenrolled_words(scores[system.name], enrolments(largest), speakers, seed)
    return fields


def _leaders(systems: Sequence[SystemRun], scores: Scores, seed: int) -> list[Json]:
    """For each condition, the system with the fewest errors and its paired tests against the alternatives."""

    def rank(system: SystemRun) -> tuple[int, bool, int]:
        return sum(each.errors for each in scores[system.name]), system.name != BASE, system.gaussians

    leaders = []
    earlier: list[SystemRun] = []
    for condition in CONDITIONS:
        ranked = sorted((system for system in systems if system.condition == condition), key=rank)
        if not ranked:
            continue
        leader, *others = (system.name for system in ranked)
        # Knowing more of the speaker pays only if it beats the best system that knows less.
        rival = min(earlier, key=rank).name if earlier else BASE if BASE in others else next(iter(others), None)
        opponents = dict.fromkeys([rival, BASE, *others[:1]])
        leaders.append(
            {
                "condition": condition,
                "name": leader,
                "runner_up": next(iter(others), None),
                "rival": rival,
                "versus": {
                    name: compare_seeds(scores[leader], scores[name], seed)
                    for name in opponents
                    if name and name in scores and name != leader
                },
            }
        )
        earlier += ranked
    return leaders


def _confusions(scored: Score) -> list[Json]:
    counts = Counter(
        pair
        for utterance, steps in scored.alignments.items()
        if steps.strip("C")
        for pair in scored.aligned_words(utterance)
        if pair[0] != pair[1]
    )
    return [
        {"reference": spoken, "hypothesis": heard, "count": count}
        for (spoken, heard), count in counts.most_common(MAX_CONFUSIONS)
    ]


def _worst_utterances(scored: Score) -> list[Json]:
    errors = {utterance: len(steps) - steps.count("C") for utterance, steps in scored.alignments.items()}
    rows = []
    for utterance in heapq.nlargest(MAX_WORST_UTTERANCES, filter(errors.get, errors), key=errors.__getitem__):
        steps = scored.alignments[utterance]
        first_error = len(steps) - len(steps.lstrip("C"))
        start = max(0, min(first_error - 3, len(steps) - MAX_SHOWN_STEPS))
        rows.append(
            {
                "utterance": utterance,
                "errors": errors[utterance],
                "words": len(scored.references[utterance]),
                "alignment": scored.aligned_words(utterance)[start : start + MAX_SHOWN_STEPS],
                "excerpt": len(steps) > MAX_SHOWN_STEPS,
            }
        )
    return rows


def systems_by_name(results: Json) -> dict[str, Json]:
    """The rows of `results["systems"]`, grouped by condition and otherwise in the run's order."""
    order = list(CONDITIONS)
    return {row["name"]: row for row in sorted(results["systems"], key=lambda row: order.index(row["condition"]))}


def adapted_system(row: Json) -> str:
    """The name of the system that an MLLR row adapts."""
    return row["details"].get("adapts", BASE)


def enrolment_curve(results: Json) -> list[tuple[float, Json]]:
    """(mean enrolment words used, row) for each system that enrols: by the system adapted, then by size."""
    rows = [row for row in results["systems"] if "enrolment_words" in row["details"]]
    rows.sort(key=lambda row: (adapted_system(row) != BASE, adapted_system(row), row["details"]["enrolment_words"]))
    return [(row["details"].get("enrolment_words_used", row["details"]["enrolment_words"]), row) for row in rows]
