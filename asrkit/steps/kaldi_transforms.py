"""Store and add up statistics gathered from Kaldi files, and estimate a Kaldi matrix from them."""

import logging
import os
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from asrkit.errors import AsrkitError
from asrkit.features.pipeline import delta_matrix
from asrkit.io.archives import read_scp
from asrkit.io.files import Arrays, load_arrays, save_arrays
from asrkit.io.streams import parse_entry, parse_rspecifier
from asrkit.progress import log
from asrkit.steps.kaldi_stats import TransformStats, accumulate_stats
from asrkit.steps.preprocessing import Preprocessing, write_transform
from asrkit.transforms.hlda_config import ENVIRONMENT_DIM, METHODS, HldaConfig
from asrkit.transforms.methods import FittedTransform, FrameSample, Hlda, Integration, Lda, LdaMllt, Mllt, Transform
from asrkit.transforms.named_stats import NamedStats
from asrkit.transforms.stats import ClassStats

__all__ = [
    "accumulate_stats",
    "check_method",
    "check_output",
    "estimate_transform",
    "save_stats",
    "sum_stats",
    "write_transform",
]

FORMAT_VERSION = 2
_UNRECORDED = -1
_BARE_MATRIX = re.compile(rb"\0B[FD]M |\s*\[")


def save_stats(path: Path, stats: TransformStats) -> None:
    """Write statistics as a versioned `.npz` file. Group 0 is the classes; the others are the environments."""
    stats.preprocessing.check_mean_removal()
    flags = [_UNRECORDED if value is None else value for value in stats.preprocessing]
    arrays = {"preprocessing": np.array(flags, int)}
    for group, named in enumerate([stats.classes, *stats.environments]):
        fields = {"names": np.array(named.names, str), **named.stats.to_arrays()}
        arrays |= {f"{name}{group}": array for name, array in fields.items()}
    save_arrays(path, FORMAT_VERSION, arrays)


def _from_version_1(arrays: Arrays) -> Arrays:
    """Version 1 did not record whose means were removed, or whether the features were piped in."""
    return {**arrays, "preprocessing": np.append(arrays.get("front", []), [_UNRECORDED, 0])}


def load_stats(path: Path) -> TransformStats:
    """Read what `save_stats` wrote."""
    arrays = load_arrays(path, FORMAT_VERSION, {1: _from_version_1})
    groups: list[NamedStats] = []
    while (names := arrays.get(f"names{len(groups)}")) is not None:
        fields = {name.removesuffix(str(len(groups))): array for name, array in arrays.items()}
        groups.append(NamedStats(names.ravel().tolist(), ClassStats.from_arrays(fields, path)))
    stored = arrays.get("preprocessing", np.zeros(0))
    if not groups or stored.shape != (5,) or any(len(named.names) != named.stats.n_classes for named in groups):
        raise AsrkitError(f"{path}: does not hold transform statistics. Write them with 'asrkit acc-stats'.")
    cmvn, deltas, splice, whose, piped = stored.tolist()
    per_speaker = None if whose == _UNRECORDED else bool(whose)
    preprocessing = Preprocessing(bool(cmvn), bool(deltas), int(splice), per_speaker, bool(piped))
    return TransformStats(preprocessing, groups[0], groups[1:])


def _describe(stats: TransformStats) -> str:
    return (
        f"dimension {stats.classes.stats.dim}, {len(stats.environments)} kinds of environment, "
        f"cmvn={stats.preprocessing.cmvn}, deltas={stats.preprocessing.deltas} and splice={stats.preprocessing.splice}"
    )


def sum_stats(paths: Sequence[Path]) -> TransformStats:
    """Add files of statistics in order. Classes and environments are matched by name."""
    if len({Path(path).resolve() for path in paths}) < len(paths):
        raise AsrkitError("A file of statistics is named twice, and its frames would count double. Name each once.")
    total = load_stats(paths[0])
    for path in paths[1:]:
        part = load_stats(path)
        if _describe(part) != _describe(total):
            raise AsrkitError(
                f"{path}: has {_describe(part)}, but {paths[0]} has {_describe(total)}. Accumulate all parts with "
                "the same options."
            )
        recorded = {each.preprocessing.per_speaker for each in (total, part)} - {None}
        if len(recorded) > 1:
            raise AsrkitError(
                f"{path}: some parts had each speaker's mean removed, and others each utterance's. Accumulate all "
                "with --utt2spk, or all without."
            )
        preprocessing = total.preprocessing._replace(
            per_speaker=next(iter(recorded), None), piped=total.preprocessing.piped or part.preprocessing.piped
        )
        environments = [old + new for old, new in zip(total.environments, part.environments, strict=True)]
        total = TransformStats(preprocessing, total.classes + part.classes, environments)
    return total


def check_output(output: Path, inputs: Sequence[str | Path | None], *, is_matrix: bool) -> None:
    """Refuse an output that is one of the inputs (paths or rspecifiers), or that would replace another kind of file."""
    if str(output) == "-" or output.is_symlink() or (output.exists() and not output.is_file()):
        raise AsrkitError(f"{output}: the output must be an ordinary file. Give a file name.")
    if not output.exists():
        return
    sources = set()
    for table in (parse_rspecifier(name) for name in inputs if name):
        sources.add(table.source)
        if table.is_scp and Path(table.source).is_file():
            sources.update(parse_entry(entry).source for _, _, entry in read_scp(table.source))
    if any(os.path.exists(source) and output.samefile(source) for source in sources):  # noqa: PTH110 - may be a long pipe
        raise AsrkitError(f"{output}: is also an input, and would be overwritten. Choose another name.")
    # Inputs behind a pipe cannot be listed, but they never look like an earlier output.
    with output.open("rb") as stream:
        start = stream.read(16)
    if start and not (_BARE_MATRIX.match(start) if is_matrix else zipfile.is_zipfile(output)):
        kind = "a Kaldi matrix" if is_matrix else "a file of statistics"
        raise AsrkitError(f"{output}: exists and is not {kind}, so it is not replaced. Choose another name.")


def check_method(method: str, n_environments: int, environment_dims: Sequence[int]) -> None:
    """Refuse a method that does not suit the environments given. Call it before a long accumulation."""
    if method not in METHODS:
        raise AsrkitError(f"There is no method '{method}'. Choose one of {', '.join(METHODS)}.")
    if method in ("mhlda", "integ"):
        if not n_environments:
            raise AsrkitError(f"{method} needs an environment. Gather the statistics with --environment utt2spk.")
        if len(environment_dims) not in (0, 1, n_environments):
            raise AsrkitError(
                f"{len(environment_dims)} environment dimensions were given for {n_environments} kinds of "
                "environment. Give one for all, or one for each."
            )


def _warn_of_unused(method: str, config: HldaConfig, environment_dims: Sequence[int]) -> None:
    """One set of options may serve a loop over methods, so those that a method lacks are named, not refused."""
    smoothness, search = {"smoothness", "smoothness_order"}, {"shrinkage", "smoothing", "iterations", "tolerance"}
    used = {"lda": smoothness, "mllt": search, "lda-mllt": smoothness | search}.get(method, config.__struct_fields__)
    defaults = HldaConfig()
    given = [name for name in config.__struct_fields__ if getattr(config, name) != getattr(defaults, name)]
    unused = [name for name in given if name not in used]
    if environment_dims and method not in ("mhlda", "integ"):
        unused.append("environment_dim")
    for name in unused:
        log.warning(f"--{name.replace('_', '-')} has no effect on {method}.")


class _StoredFrames:
    """`LabelledFrames` that are known only by their statistics. Kinds of environment are named by their places."""

    seed, jobs = 0, None

    def __init__(self, stats: TransformStats, n_spliced: int) -> None:
        self.stats, self.dim, self.n_spliced = stats, stats.classes.stats.dim, n_spliced

    def class_stats(self, rows: np.ndarray | None = None) -> ClassStats:
        return self.stats.classes.stats if rows is None else self.stats.classes.stats.project(rows)

    def pooled_stats(self) -> ClassStats:
        return self.stats.classes.stats

    def environment_stats(self, kind: str) -> ClassStats:
        return self.stats.environments[int(kind)].stats

    def sample(self, most: int) -> FrameSample:
        raise AsrkitError("Statistics hold no frames. Estimate this transform from the features.")

    def estimate(self, part: Transform) -> FittedTransform:
        return part.estimate(self)


def _transform(method: str, config: HldaConfig, dim: int, environment_dims: tuple[int, ...]) -> Transform:
    manifold = Hlda(dim, config, tuple(map(str, range(len(environment_dims)))), environment_dims)
    transforms: dict[str, Transform] = {
        "lda": Lda(dim, config),
        "mllt": Mllt(config),
        "lda-mllt": LdaMllt(dim, config),
        "hlda": Hlda(dim, config),
        "mhlda": manifold,
        "integ": Integration(manifold),
    }
    return transforms[method]


def estimate_transform(
    stats: TransformStats,
    method: str,
    config: HldaConfig,
    *,
    dim: int | None = None,
    environment_dims: Sequence[int] = (),
    spliced_frames: int | None = None,
) -> np.ndarray:
    """The float32 matrix for `transform-feats`. If deltas were added, it acts on frames spliced four each side.

    For `integ`, `dim` is the Manifold HLDA's, and the HLDA also keeps as many rows as the environments take.
    `spliced_frames` tells the smoothness penalty how many frames were concatenated before they were read.
    """
    check_method(method, len(stats.environments), environment_dims)
    classes = stats.classes.stats
    stats.preprocessing.check_mean_removal()
    _warn_of_unused(method, config, environment_dims)
    n_frames = 2 * stats.preprocessing.splice + 1
    if spliced_frames:
        if stats.preprocessing.splice and spliced_frames != n_frames:
            raise AsrkitError(f"--splice joined {n_frames} frames, not {spliced_frames}. Leave out --spliced-frames.")
        n_frames = spliced_frames
    if method == "mllt" and dim not in (None, classes.dim):
        raise AsrkitError(f"MLLT keeps all {classes.dim} dimensions. To keep {dim}, use lda-mllt.")
    sizes = np.resize(environment_dims or [ENVIRONMENT_DIM], len(stats.environments)).tolist()
    transform = _transform(method, config, dim or 0, tuple(sizes)).sized(classes.dim)
    fitted = transform.estimate(_StoredFrames(stats, n_frames))
    for optimisation in fitted.optimisations:
        log.log(logging.INFO if optimisation.converged else logging.WARNING, str(optimisation))
    matrix = fitted.matrix
    if isinstance(transform, Lda) and len(matrix) >= classes.n_classes:
        log.warning(
            f"With {classes.n_classes} classes, LDA rows after the first {classes.n_classes - 1} are arbitrary."
        )
    if stats.preprocessing.deltas:
        matrix = matrix @ delta_matrix(classes.dim // stats.preprocessing.growth)
        log.info("The deltas are part of the matrix: apply it after splice-feats, with no add-deltas.")
    return matrix.astype(np.float32)
