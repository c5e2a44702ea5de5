"""The report's picture of what Manifold HLDA separates."""

from pathlib import Path
from typing import Any

import numpy as np

from asrkit.recipe.experiment import Experiment
from asrkit.systems.builder import SystemTransform
from asrkit.transforms.methods import Hlda, Integration
from asrkit.tree.tree import STATES

_MAX_SPEAKERS = 60


def subspace_picture(experiment: Experiment, names: list[str]) -> dict[str, Any] | None:
    """Of the first of these systems that sets speakers aside, if any does."""
    for name in names:
        system = experiment.tuned(name).system
        manifold = system.transform.manifold if isinstance(system.transform, Integration) else system.transform
        if isinstance(manifold, Hlda) and manifold.environments[:1] == ("speaker",):
            frames = experiment.builder.transform(system).frames
            return _picture(experiment, SystemTransform(frames, frames.estimate(manifold)))
    return None


def _picture(experiment: Experiment, transform: SystemTransform) -> dict[str, Any] | None:
    """Phones' and speakers' means in the first two useful rows and the first two environment rows."""
    frames, fitted = transform
    if min(len(fitted.matrix), len(fitted.environment)) < 2:
        return None

    def make(_: Path) -> dict[str, Any]:
        rows, phones = np.vstack([fitted.matrix[:2], fitted.environment[:2]]), experiment.builder.vocabulary.phones
        by_phone = frames.class_stats(rows).regroup(frames.tree.pdf_states() // STATES, len(phones))
        by_speaker, numbers = frames.environment_stats("speaker").project(rows), frames.environments("speaker")
        speakers = [name for name in sorted(experiment.split.train.speakers) if by_speaker.counts[numbers[name]]]
        groups = {
            "phones": {phone: by_phone.means[index] for index, phone in enumerate(phones) if by_phone.counts[index]},
            "speakers": {name: by_speaker.means[numbers[name]] for name in speakers[:_MAX_SPEAKERS]},
        }
        centre = np.mean(list(groups["speakers"].values()), axis=0)
        spread = np.sqrt((by_phone.within_covariance() + by_phone.between_covariance()).diagonal())
        return {
            block: {
                kind: {label: ((mean - centre) / spread)[axes].tolist() for label, mean in means.items()}
                for kind, means in groups.items()
            }
            for block, axes in (("useful", slice(2)), ("environment", slice(2, 4)))
        }

    return experiment.space.step("subspaces", [frames.key, fitted.matrix, fitted.environment], make).value
