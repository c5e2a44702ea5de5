"""Joining models by their scores."""

from collections.abc import Sequence
from pathlib import Path

from asrkit.model.acoustic import combine
from asrkit.training.training_set import MODEL_FILE, TrainedModel, Workspace


def combined(space: Workspace, parts: Sequence[TrainedModel]) -> TrainedModel:
    """The parts' scores, averaged frame by frame."""

    def make(folder: Path) -> list[float]:
        combine([part.load() for part in parts]).save(folder / MODEL_FILE)
        return []

    return TrainedModel("combined", space.step("combined", [part.key for part in parts], make))
