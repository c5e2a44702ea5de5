"""The command that estimates smoothed LDE."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from asrkit.transforms.hlda_config import KALDI_DIM
from asrkit.transforms.lde_config import LdeConfig, lde_config_for

_FILE = click.Path(dir_okay=False, path_type=Path)


def _settings(command: Callable[..., None]) -> Callable[..., None]:
    """An option for each field of LdeConfig, which has its default, range and description."""
    for name, annotation in reversed(LdeConfig.__annotations__.items()):
        kind, meta = get_args(annotation)
        details = {"type": kind, "default": getattr(LdeConfig(), name)}
        if name == "order":
            details = {"type": click.Choice(get_args(kind)), "show_default": f"{LdeConfig().order}; 0 if unspliced"}
        command = click.option("--" + name.replace("_", "-"), help=f"{meta.description}.", **details)(command)
    return command


@click.command("estimate-lde")
@click.argument("feats")
@click.argument("labels")
@click.argument("matrix", type=_FILE)
@click.option("--dim", type=click.IntRange(1), show_default=f"at most {KALDI_DIM}", help="Rows to keep.")
@click.option("--splice", type=click.IntRange(0, 100), default=0, help="Frames to splice on each side.")
@click.option("--spliced-frames", type=click.IntRange(1), default=1, help="Frames in each row, if already spliced.")
@_settings
@click.option("--cmvn", metavar="RSPECIFIER", help="CMVN statistics whose means are removed first.")
@click.option("--utt2spk", type=_FILE, help="Needed if the CMVN statistics are by speaker.")
@click.option("--allow-pipes", is_flag=True, help="Run shell commands in rspecifiers and scp files.")
@click.option("--nj", type=click.IntRange(1), show_default="one a core", help="Threads.")
def estimate_lde(feats: str, labels: str, matrix: Path, nj: int | None, **options: Any) -> None:
    """Estimate smoothed Locally Discriminant Embedding as a Kaldi matrix.

    FEATS and LABELS are rspecifiers. LABELS holds a class for each frame; of posteriors, the likeliest class counts.

    \b
    Example:
      asrkit estimate-lde --splice 4 --cmvn scp:data/train/cmvn.scp --utt2spk data/train/utt2spk \\
        scp:data/train/feats.scp ark:pdf.post final.mat
    """
    from asrkit.jobs import Jobs
    from asrkit.progress import log
    from asrkit.steps.kaldi_transforms import check_output
    from asrkit.steps.lde import estimate_lde_from_tables
    from asrkit.steps.preprocessing import Preprocessing, write_transform

    n_frames = options["spliced_frames"] * (2 * options["splice"] + 1)
    config = lde_config_for(n_frames, {name: options.pop(name) for name in LdeConfig.__struct_fields__})
    check_output(matrix, [feats, labels, options["cmvn"], options["utt2spk"]], is_matrix=True)
    estimate = estimate_lde_from_tables(feats, labels, config, jobs=Jobs(nj), **options)
    if n_frames == 1:
        log.info("Each row was taken as one frame. To smooth along time, give --splice or --spliced-frames.")
    preprocessing = Preprocessing.of(feats, options["cmvn"], options["utt2spk"], False, options["splice"])
    write_transform(matrix, estimate, preprocessing)


COMMANDS: list[click.Command] = [estimate_lde]
