"""What a transform command does to Kaldi's features before it counts them, which the matrix's user must repeat."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from asrkit.export.matrix import REDUNDANT_ROWS, forget_options, write_kaldi_matrix
from asrkit.features.pipeline import DELTA_CONTEXT, Cmn, FeaturePipeline
from asrkit.io.archives import write_matrix
from asrkit.io.streams import parse_rspecifier
from asrkit.progress import log


class Preprocessing(NamedTuple):
    """Mean removal, then deltas or splicing."""

    cmvn: bool = False
    deltas: bool = False
    splice: int = 0
    per_speaker: bool | None = None  # Whose means were removed; None if none were, or it was not recorded.
    piped: bool = False  # Whether unknown commands came first.

    @classmethod
    def of(cls, feats: str, cmvn: str | None, utt2spk: Path | None, deltas: bool, splice: int) -> Self:
        """From a command's options."""
        if cmvn is not None:
            return cls(True, deltas, splice, per_speaker=utt2spk is not None)
        source = parse_rspecifier(feats).source
        return cls(False, deltas, splice, piped=source == "-" or source.endswith("|") or Path(source).is_fifo())

    @property
    def growth(self) -> int:
        """How many times as wide as the stored features the counted frames are."""
        return 3 if self.deltas else 2 * self.splice + 1

    def check_mean_removal(self) -> None:
        """Warn if no means were removed, as Kaldi's scripts remove them by default."""
        if self.cmvn:
            return
        unless = "the commands that piped them in" if self.piped else "whatever stored them"
        log.warning(
            f"No mean was removed from the features, unless {unless} did so. The matrix will not suit features after "
            "apply-cmvn, which Kaldi's scripts run by default. For those, gather the statistics with "
            "--cmvn scp:DATA/cmvn.scp --utt2spk DATA/utt2spk."
        )


def write_transform(path: Path, matrix: np.ndarray, preprocessing: Preprocessing, *, redundant: bool = False) -> None:
    """Write a matrix with the options that prepare its input, and say what to run. `redundant` marks integ's."""
    if preprocessing.piped:
        write_matrix(path, matrix)
        forget_options(path)
        advice = "The features were piped in, so it has no option files: apply it after the same commands"
        context = _context(preprocessing)
        advice += f", then splice-feats with {context} frames each side." if context else "."
        if redundant:
            advice += f" {REDUNDANT_ROWS}"
    else:
        pipeline = FeaturePipeline(_cmn(preprocessing), _context(preprocessing), matrix.astype(np.float64))
        advice = write_kaldi_matrix(path, pipeline, redundant=redundant)
    log.info(f"Wrote a {matrix.shape[0]} x {matrix.shape[1]} matrix to {path}. {advice}")


def _context(preprocessing: Preprocessing) -> int:
    return DELTA_CONTEXT if preprocessing.deltas else preprocessing.splice


def _cmn(preprocessing: Preprocessing) -> Cmn:
    if not preprocessing.cmvn:
        return "none"
    return "utt" if preprocessing.per_speaker is False else "spk"
