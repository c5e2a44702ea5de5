"""Choosing and sizing `best` and `best-adapted` on development speakers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace as changed

from asrkit.decode.decoder import DecodeConfig
from asrkit.features.pipeline import Cmn
from asrkit.steps import derive
from asrkit.steps.recognise import Tuner
from asrkit.steps.task import Task
from asrkit.steps.trainer import Spec, Trainer
from asrkit.steps.work import Done

_PDFS_PER_ROOT_FRAME = 0.9  # 450 tied states for 40 minutes of speech, and 1,250 for five hours.
_FRAMES_FOR_DOUBLE_MIXTURES = 1_000_000
_MMI_STRIDE = 2


@dataclass(frozen=True)
class Choice:
    """How to build a system from any training set, and how to decode with it."""

    build: Callable[[Task], Done]
    decode: DecodeConfig
    details: dict[str, Any] = field(default_factory=dict)


def tied_pdfs(trainer: Trainer) -> int:
    """The number of tied states that suits a training set."""
    return trainer.settings.tied.pdfs or round(_PDFS_PER_ROOT_FRAME * math.sqrt(trainer.speech.n_frames))


def tied_mixtures(trainer: Trainer, mixtures: int) -> int:
    """The Gaussians of a tied state: twice as many from about three hours, unless the states' number is given."""
    is_large = trainer.speech.n_frames > _FRAMES_FOR_DOUBLE_MIXTURES and not trainer.settings.tied.pdfs
    return mixtures * (1 + is_large)


def best_start(tuner: Tuner, final: Trainer) -> tuple[Spec, DecodeConfig]:
    """The maximum-likelihood model under both systems: tied states on spliced LDA+MLLT, from augmented data.

    Its size and mean removal change from those that the data's amount suggests only for a gain beyond chance.
    """
    config, copies = final.settings.best, 1 + len(final.corpus.copies)
    train = changed(
        final.settings.tied.train,
        mixtures=tied_mixtures(final, config.mixtures),
        frames_per_gaussian=final.settings.tied.train.frames_per_gaussian * (1 + copies) / 2,
    )
    cmn: Cmn = "none" if final.settings.cmn == "none" else "utt"
    spec = Spec(
        "best",
        train,
        cmn,
        "lda-mllt",
        config.context,
        config.dim,
        pdfs=tied_pdfs(final),
        augmented=True,
        durations=True,
    )
    decode = tuner.weights(tuner.trainer.model(spec))
    changes: dict[str, dict[str, Any]] = {"smaller": {"pdfs": spec.pdfs // 2}, "no-cmn": {"cmn": "none"}}
    for label in config.alternatives:
        rival = changed(spec, **changes[label])
        if rival != spec:
            rival = changed(rival, name=f"{spec.name}-{label}")
            if tuner.clearly_better(tuner.trainer.model(rival), tuner.trainer.model(spec), decode):
                spec = rival
    return spec, decode


def mmi_passes(tuner: Tuner, spec: Spec, start: Done, decode: DecodeConfig, stage: int = 4) -> int:
    """Go on with boosted MMI until development speakers show that it has begun to hurt."""
    leader, passes, most = start, 0, tuner.trainer.settings.mmi.passes
    while passes < most:
        further = min(passes + _MMI_STRIDE, most)
        model = derive.discriminative(tuner.task, spec, start, decode, further)
        if tuner.clearly_better(leader, model, decode, stage):
            break
        leader, passes = min(leader, model, key=lambda done: tuner.errors(done, decode, stage)[0]), further
    return passes


def choose_best(tuner: Tuner, final: Trainer, adapted: bool) -> Choice:
    spec, decode = best_start(tuner, final)

    def start(task: Task) -> Done:
        model = task.trainer.model(spec)
        return derive.adaptively_trained(task.trainer, spec, model) if adapted else model

    passes = mmi_passes(tuner, spec, start(tuner.task), decode, 5 if adapted else 4)
    details = {"most_pdfs": spec.pdfs, "mixtures": spec.train.mixtures, "cmn": spec.cmn, "mmi_passes": passes}
    return Choice(lambda task: derive.discriminative(task, spec, start(task), decode, passes), decode, details)
