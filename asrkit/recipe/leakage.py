"""Ways in which a test can flatter: shared audio, shared speakers, or a language model that knows the answers."""

from pathlib import Path
from typing import Any

from asrkit.corpus.overlap import same_sounds, same_sources
from asrkit.corpus.speech import Subset
from asrkit.corpus.splits import Split
from asrkit.errors import AsrkitError
from asrkit.progress import log
from asrkit.recipe.experiment import Experiment
from asrkit.systems.system import System

Caveat = dict[str, Any]
_MAIN_FEATURES = System("base")


def _shared_audio(experiment: Experiment, subset: Subset, others: Subset, by_sound: bool) -> list[str]:
    """The ids in `subset` whose audio `others` have too. Comparing by sound needs the features."""
    builder = experiment.builder
    if not subset or not others:
        return []

    def make(_: Path) -> list[str]:
        shared = set(same_sources(subset, others))
        if by_sound:
            shared |= set(same_sounds(builder.speech(subset, _MAIN_FEATURES), builder.speech(others, _MAIN_FEATURES)))
        return sorted(shared)

    sets = builder.store.corpus.sets
    inputs = [
        [(sets[name].key, [u.id for u in part]) for name, part in each.parts.items()] for each in (subset, others)
    ]
    return builder.space.step("shared-audio", [inputs, by_sound], make).value


def _tuning_sets(split: Split) -> dict[str, Subset]:
    """The enrolment set, and a development set of the user's."""
    has_own_dev = split.dev_train is split.train and "dev" in split.dev.parts
    return {"adapt": split.enrolment, "dev": split.dev if has_own_dev else Subset({})}


def refuse_tuning_on_test(experiment: Experiment) -> None:
    """Refuse test files that also enrol or tune. A stray copy in another file, as real corpora have, is a caveat."""
    folders = experiment.builder.store.corpus.files.sets
    for name, subset in _tuning_sets(experiment.split).items():
        if shared := _shared_audio(experiment, subset, experiment.split.test, by_sound=False):
            raise AsrkitError(
                f"{folders[name]}: {len(shared)} utterances, such as {shared[0]}, are also in the test set, which "
                "would flatter the results. Remove them from one of the two."
            )


def find_caveats(experiments: list[Experiment]) -> list[Caveat]:
    """What a reader must know of a run's splits, one experiment for each, before trusting its error rates."""
    audio, dev_audio, tuning_audio = [], [], []
    speakers, unlabelled, lm_knows = set[str](), False, False
    for experiment in experiments:
        split = experiment.split
        audio += _shared_audio(experiment, split.test, split.train, by_sound=True)
        named = {each.speaker for each in split.test if each.speaker != each.id}
        speakers |= named & split.train.speakers
        unlabelled |= not named
        lm_knows |= experiment.test.lm_knows_sentences()
        tuning_sets = _tuning_sets(split)
        dev_audio += _shared_audio(experiment, tuning_sets["dev"], split.train, by_sound=True)
        for subset in tuning_sets.values():
            tuning_audio += _shared_audio(experiment, split.test, subset, by_sound=True)

    def caveat(kind: str, found: list[str], message: str) -> list[Caveat]:
        return [{"kind": kind, "count": len(found), "message": message.format(len(found), found[0])}] if found else []

    caveats = [
        *caveat(
            "shared_audio",
            audio,
            "{} test utterance(s), such as {}, are also training audio. The error rates are too low to be trusted.",
        ),
        *caveat(
            "shared_speakers",
            sorted(speakers),
            "{} test speaker(s), such as {}, are also in training. New speakers will get more errors.",
        ),
        *caveat(
            "shared_tuning_audio",
            tuning_audio,
            "{} test utterance(s), such as {}, are also enrolment or development audio. That flatters the results.",
        ),
        *caveat(
            "shared_dev_audio",
            dev_audio,
            "{} development utterance(s), such as {}, are also training audio. Tuning on them is unreliable.",
        ),
    ]
    if unlabelled:
        message = "The test set names no speakers, so it is not known whether they are new."
        caveats.append({"kind": "unknown_speakers", "count": None, "message": message})
    if lm_knows:
        message = "The language model already knows the test sentences. New sentences will get more errors."
        caveats.append({"kind": "lm_knows_test", "count": None, "message": message})
    for each in caveats:
        log.warning(each["message"])
    return caveats
