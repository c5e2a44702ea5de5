"""Summable first- and second-order statistics of labelled frames."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asrkit.errors import AsrkitError
from asrkit.io.files import load_arrays, save_arrays

FORMAT_VERSION = 1
MAX_BYTES = 8 << 30
# A run of one class's frames this long is still in the cache when it is multiplied.
_RUN_VALUES = 1 << 16


def bytes_per_class(dim: int) -> int:
    """The memory that one class takes."""
    return 8 * (dim * dim + dim + 1)


def _means(counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
    return sums / np.where(counts > 0, counts, 1)[:, None]


def _between_covariance(counts: np.ndarray, means: np.ndarray) -> np.ndarray:
    shares = counts / counts.sum()
    gaps = (means - shares @ means) * np.sqrt(shares)[:, None]
    return gaps.T @ gaps


class ClassStats:
    """Float64 `counts` (classes), `sums` (classes x dim) and `scatter` (classes x dim x dim).

    Scatter is taken about the class's own mean, so a large offset in the data costs no precision.
    """

    def __init__(self, n_classes: int, dim: int) -> None:
        if n_classes * bytes_per_class(dim) > MAX_BYTES:
            raise AsrkitError(
                f"{n_classes} classes of dimension {dim} need {n_classes * bytes_per_class(dim) / 2**30:.1f} GiB, "
                f"and the limit is {MAX_BYTES >> 30}. Use fewer classes or dimensions."
            )
        self.counts = np.zeros(n_classes)
        self.sums = np.zeros((n_classes, dim))
        self.scatter = np.zeros((n_classes, dim, dim))

    @property
    def n_classes(self) -> int:
        return len(self.counts)

    @property
    def dim(self) -> int:
        return self.sums.shape[1]

    @property
    def means(self) -> np.ndarray:
        """Classes x dim; zero for a class with no frames."""
        return _means(self.counts, self.sums)

    def add(
        self, frames: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None, rows: np.ndarray | None = None
    ) -> None:
        """Count frames (n x dim) towards their classes (n; -1 skips a frame), with optional weights (n).

        With `rows`, label i is for `frames[rows[i]]`, so a frame can count towards several classes.
        Each class present costs a matrix product, so pass many utterances at once.
        """
        frames, labels = np.asarray(frames), np.asarray(labels)
        weights = None if weights is None else np.asarray(weights, np.float64)
        n_items = len(frames if rows is None else rows)
        if n_items == len(labels) == 0:
            return
        self._check(frames, n_items, labels, weights)
        if weights is not None:
            labels = np.where(weights > 0, labels, np.int64(-1))
        # NumPy sorts 16-bit integers by radix, in linear time.
        order = np.argsort(labels.astype(np.int16 if self.n_classes < 2**15 else np.int64), kind="stable")
        bounds = np.searchsorted(labels[order], np.arange(self.n_classes + 1))
        run = max(_RUN_VALUES // self.dim, 4 * self.dim)
        for label in np.flatnonzero(np.diff(bounds)).tolist():
            members = order[bounds[label] : bounds[label + 1]]
            for start in range(0, len(members), run):
                items = members[start : start + run]
                block = frames[items if rows is None else rows[items]].astype(np.float64, copy=False)
                self._add_run(label, block, None if weights is None else weights[items])

    def _check(self, frames: np.ndarray, n_items: int, labels: np.ndarray, weights: np.ndarray | None) -> None:
        if frames.ndim != 2 or frames.shape[1] != self.dim or labels.shape != (n_items,):
            raise AsrkitError(
                f"Frames of shape {frames.shape} came with labels of shape {labels.shape}. Give rows of {self.dim} "
                "values and one label for each."
            )
        if labels.dtype.kind not in "iu" or labels.min() < -1 or labels.max() >= self.n_classes:
            raise AsrkitError(f"Labels must be integers from 0 to {self.n_classes - 1}, or -1 to skip a frame.")
        if weights is not None and not (
            weights.shape == labels.shape and (np.isfinite(weights) & (weights >= 0)).all()
        ):
            raise AsrkitError("Give one finite weight of 0 or more for each frame.")

    def _add_run(self, label: int, block: np.ndarray, weights: np.ndarray | None) -> None:
        count = len(block) if weights is None else weights.sum()
        total = (np.ones(len(block)) if weights is None else weights) @ block
        centre = total / count
        if (before := self.counts[label]) > 0:
            # Scatter about this point is the run's own plus the term that joins two groups (Chan et al., 1979).
            centre -= (before / (before + count)) ** 0.5 * (centre - self.sums[label] / before)
        block -= centre
        if weights is not None:
            block *= np.sqrt(weights)[:, None]
        self.scatter[label] += block.T @ block
        self.sums[label] += total
        self.counts[label] += count

    def merge(self, other: "ClassStats", classes: np.ndarray | None = None) -> None:
        """Add other statistics in place. Their class i counts towards `classes[i]`, by default i."""
        if other.dim != self.dim or (classes is None and other.n_classes != self.n_classes):
            raise AsrkitError(
                f"Cannot add statistics of {other.n_classes} classes and dimension {other.dim} to ones of "
                f"{self.n_classes} classes and dimension {self.dim}. Gather both with the same features and labels."
            )
        for source in np.flatnonzero(other.counts).tolist():
            target = source if classes is None else classes[source]
            before, count = self.counts[target], other.counts[source]
            self.scatter[target] += other.scatter[source]
            if before > 0:
                gap = other.sums[source] / count - self.sums[target] / before
                gap *= (before * count / (before + count)) ** 0.5
                self.scatter[target] += gap[:, None] * gap
            self.sums[target] += other.sums[source]
            self.counts[target] += count

    def __iadd__(self, other: "ClassStats") -> "ClassStats":
        self.merge(other)
        return self

    def __add__(self, other: "ClassStats") -> "ClassStats":
        total = self.regroup(np.arange(self.n_classes), self.n_classes)
        total.merge(other)
        return total

    def regroup(self, classes: np.ndarray, n_classes: int) -> "ClassStats":
        """New statistics in which class i has become `classes[i]`. Classes that share a number are pooled."""
        result = ClassStats(n_classes, self.dim)
        result.merge(self, classes)
        return result

    def project(self, matrix: np.ndarray) -> "ClassStats":
        """The statistics that the frames would have after a linear transform (new dim x dim)."""
        result = ClassStats(self.n_classes, len(matrix))
        result.counts[:] = self.counts
        result.sums = self.sums @ matrix.T
        for label in np.flatnonzero(self.counts).tolist():
            result.scatter[label] = matrix @ self.scatter[label] @ matrix.T
        return result

    def within_covariance(self) -> np.ndarray:
        """The classes' covariances, pooled by count."""
        return self.scatter.sum(axis=0) / self.counts.sum()

    def between_covariance(self) -> np.ndarray:
        """The covariance of the class means, weighted by count."""
        return _between_covariance(self.counts, self.means)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The arrays to store."""
        return {"counts": self.counts, "sums": self.sums, "scatter": self.scatter}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], source: object) -> "ClassStats":
        """The reverse of `to_arrays`; `source` names the file in a message."""
        counts, sums, scatter = (arrays.get(name, np.array("")) for name in ("counts", "sums", "scatter"))
        if not (
            counts.dtype == sums.dtype == scatter.dtype == np.float64
            and sums.ndim == 2
            and counts.shape == sums.shape[:1]
            and scatter.shape == (*sums.shape, sums.shape[1])
            and (counts >= 0).all()
        ):
            raise AsrkitError(f"{source}: does not hold class statistics. Accumulate them again.")
        stats = cls(0, sums.shape[1])
        stats.counts, stats.sums, stats.scatter = counts, sums, scatter
        return stats

    def save(self, path: Path) -> None:
        """Write a versioned `.npz` file."""
        save_arrays(path, FORMAT_VERSION, self.to_arrays())

    @classmethod
    def load(cls, path: Path) -> "ClassStats":
        """Read what `save` wrote."""
        return cls.from_arrays(load_arrays(path, FORMAT_VERSION), path)


@dataclass
class PooledStats:
    """All that LDA needs: each class's count and sum, and the scatter of all frames. Far smaller than `ClassStats`."""

    counts: np.ndarray
    sums: np.ndarray
    overall: ClassStats

    @classmethod
    def of(cls, frames: np.ndarray, labels: np.ndarray, n_classes: int) -> "PooledStats":
        """Frames labelled -1 are left out."""
        overall, sums = ClassStats(1, frames.shape[1]), np.zeros((n_classes, frames.shape[1]))
        overall.add(frames, np.minimum(labels, 0))
        order = np.argsort(labels, kind="stable")
        bounds = np.searchsorted(labels[order], np.arange(n_classes + 1))
        for label in np.flatnonzero(np.diff(bounds)).tolist():
            frames[order[bounds[label] : bounds[label + 1]]].sum(axis=0, dtype=np.float64, out=sums[label])
        return cls(np.diff(bounds).astype(np.float64), sums, overall)

    def __add__(self, other: "PooledStats") -> "PooledStats":
        return PooledStats(self.counts + other.counts, self.sums + other.sums, self.overall + other.overall)

    @property
    def dim(self) -> int:
        return self.overall.dim

    @property
    def means(self) -> np.ndarray:
        return _means(self.counts, self.sums)

    def between_covariance(self) -> np.ndarray:
        return _between_covariance(self.counts, self.means)

    def within_covariance(self) -> np.ndarray:
        return self.overall.within_covariance() - self.between_covariance()
