"""Statistics whose classes have names, so that parts which saw different classes or speakers still add up."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from asrkit.transforms.stats import ClassStats


def number_names(names: Sequence[Hashable]) -> tuple[list[Hashable], np.ndarray]:
    """The distinct names in order of appearance, and the place of each given name among them."""
    places: dict[Hashable, int] = {}
    numbers = np.array([places.setdefault(name, len(places)) for name in names], dtype=np.int64)
    return list(places), numbers


@dataclass(frozen=True)
class NamedStats:
    """Class i of `stats` is called `names[i]`."""

    names: Sequence[Hashable]
    stats: ClassStats

    @classmethod
    def of(cls, frames: np.ndarray, labels: Sequence[Hashable]) -> "NamedStats":
        """The statistics of frames (n x dim) with n labels of any type."""
        names, numbers = number_names(labels)
        stats = ClassStats(len(names), frames.shape[1])
        stats.add(frames, numbers)
        return cls(names, stats)

    def __add__(self, other: "NamedStats") -> "NamedStats":
        names, numbers = number_names([*self.names, *other.names])
        stats = self.stats.regroup(numbers[: len(self.names)], len(names))
        stats.merge(other.stats, numbers[len(self.names) :])
        return NamedStats(names, stats)

    def trimmed(self) -> "NamedStats":
        """Without the classes that have no frames."""
        present = self.stats.counts > 0
        if present.all():
            return self
        names = [self.names[index] for index in np.flatnonzero(present).tolist()]
        return NamedStats(names, self.stats.regroup(np.cumsum(present) - 1, len(names)))
