"""A Kaldi matrix, and the files that tell Kaldi's scripts how to prepare its input."""

import shlex
from contextlib import suppress
from pathlib import Path

import numpy as np

from asrkit.features.pipeline import FeaturePipeline
from asrkit.io.archives import write_matrix
from asrkit.io.files import write_text
from asrkit.progress import log

_HEADER = "# Written by asrkit with the matrix, for the --config of steps/train_lda_mllt.sh and steps/train_sat.sh.\n"
_KALDI_DEFAULTS = {"--norm-means=true", "--norm-vars=false", "--left-context=4", "--right-context=4"}
_MEAN_REMOVAL = {
    "none": "It expects features with no mean removed.",
    "spk": "It expects each speaker's mean removed.",
    "utt": "It expects each utterance's mean removed, so make each utterance its own speaker in utt2spk.",
}
REDUNDANT_ROWS = (
    "Its rows repeat one another, as integ's do, so Kaldi's MLLT and full fMLLR can degenerate without an error. "
    "Always pass --mllt-iters '' and --fmllr-update-type diag."
)


def has_dependent_rows(matrix: np.ndarray) -> bool:
    """Whether the outputs' full covariance is singular."""
    return bool(np.linalg.matrix_rank(matrix) < len(matrix))


def write_kaldi_matrix(path: Path, pipeline: FeaturePipeline, *, redundant: bool = False) -> str:
    """Write the matrix, `<matrix>.config`, and `cmvn_opts` and `splice_opts` beside it. Return what to run next.

    No file is replaced but the matrix and what was written with it. `redundant` marks stacked transforms, whose rows
    may be nearly dependent; exact dependence is found here.
    """
    options = {
        "cmvn_opts": f"--norm-means={str(pipeline.cmn != 'none').lower()} --norm-vars=false",
        "splice_opts": f"--left-context={pipeline.context} --right-context={pipeline.context}",
    }
    settings, notes = dict(options), [_MEAN_REMOVAL[pipeline.cmn]]
    if redundant or has_dependent_rows(pipeline.matrix):
        settings |= {"mllt_iters": "", "fmllr_update_type": "diag"}
        notes.append(REDUNDANT_ROWS)

    write_matrix(path, pipeline.matrix.astype(np.float32))
    config = path.with_name(f"{path.name}.config")
    owned = _write_option_files(config, options)
    if config.exists() and not _is_ours(config):
        log.warning(f"{config} is not asrkit's, and is left as it is.")
        settings.pop("fmllr_update_type", None)
        arguments = [word for name, value in settings.items() for word in (f"--{name.replace('_', '-')}", value)]
    else:
        lines = [*(f"# {note}\n" for note in notes), *(f'{name}="{value}"\n' for name, value in settings.items())]
        write_text(config, _HEADER + "".join(lines + owned))
        arguments = ["--config", str(config)]
    command = shlex.join(["steps/train_lda_mllt.sh", *arguments, "--use-lda-mat", str(path)])
    return f"{' '.join(notes)} To train on it in Kaldi:\n  {command} LEAVES GAUSSIANS DATA LANG ALIGNMENTS OUT"


def forget_options(path: Path) -> None:
    """Remove the config of an earlier matrix at `path`, which does not describe the present one."""
    config = path.with_name(f"{path.name}.config")
    if _is_ours(config):
        config.unlink()


def _is_ours(config: Path) -> bool:
    with suppress(OSError), config.open(errors="replace") as stream:
        return stream.read(len(_HEADER)) == _HEADER
    return False


def _write_option_files(config: Path, options: dict[str, str]) -> list[str]:
    """Write the files that are missing or this matrix's own, and return the config's lines that record them."""
    is_only_matrix = [each for each in config.parent.glob("*.config") if _is_ours(each)] == [config]
    earlier = config.read_text(errors="replace") if _is_ours(config) else ""
    records = []
    for name, wanted in options.items():
        file = config.with_name(name)
        found = file.read_text(errors="replace").strip() if file.exists() else None
        is_own = f"# Wrote {name}: {found}\n" in earlier
        if found is None or (is_own and (is_only_matrix or found == wanted)):
            write_text(file, f"{wanted}\n")
            records.append(f"# Wrote {name}: {wanted}\n")
        elif set(found.split()) - _KALDI_DEFAULTS != set(wanted.split()) - _KALDI_DEFAULTS:
            log.warning(f"{file} is left as it is, but does not suit this matrix, which needs: {wanted}")
    return records
