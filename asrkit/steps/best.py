"""Choosing `best` and `best-adapted` on development speakers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace as changed

from asrkit.decode.decoder import DecodeConfig
from asrkit.steps import derive
from asrkit.steps.recognise import Tuner
from asrkit.steps.task import Task
from asrkit.steps.trainer import Spec, Trainer
from asrkit.steps.work import Done


@dataclass(frozen=True)
class Choice:
    """How to build a system from any training set, and how to decode with it."""

    build: Callable[[Task], Done]
    decode: DecodeConfig
    details: dict[str, Any] = field(default_factory=dict)


def tied_spec(trainer: Trainer) -> Spec:
    settings = trainer.settings
    return Spec("best", settings.tied.train, "utt", "lda-mllt", True, pdfs=settings.tied.pdfs or 400, augmented=True)


def mmi_passes(tuner: Tuner, spec: Spec, decode: DecodeConfig) -> int:
    start = tuner.trainer.model(spec)
    passes = range(tuner.trainer.settings.mmi.passes + 1)
    return min(
        passes, key=lambda n: tuner.error_rate(derive.discriminative(tuner.task, spec, start, decode, n), decode)
    )


def choose_best(tuner: Tuner, final: Trainer) -> Choice:
    spec = tied_spec(final)
    return Choice(lambda task: task.trainer.model(spec), tuner.weights(tuner.trainer.model(spec)))


def adapted_start(tuner: Tuner, final: Trainer) -> tuple[Spec, DecodeConfig]:
    spec = changed(tied_spec(final), cmn="utt")
    return spec, tuner.weights(tuner.trainer.model(spec))


def choose_best_adapted(tuner: Tuner, final: Trainer) -> Choice:
    spec, decode = adapted_start(tuner, final)
    return Choice(lambda task: derive.adaptively_trained(task.trainer, spec, task.trainer.model(spec)), decode)
