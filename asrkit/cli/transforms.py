"""Commands that estimate a transform from Kaldi's features and frame labels."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args, get_origin

import click

from asrkit.transforms.hlda_config import ENVIRONMENT_DIM, MAX_MEMORY_GIB, METHODS, HldaConfig

_FILE = click.Path(dir_okay=False, path_type=Path)
_Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _options(*options: _Decorator) -> _Decorator:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _tolerance(text: str) -> float | str:
    return text if text == "auto" else float(text)


def _setting(name: str) -> _Decorator:
    """The option for a field of HldaConfig, which has its default, range and description."""
    kind, meta = get_args(HldaConfig.__annotations__[name])
    flag, default = "--" + name.replace("_", "-"), getattr(HldaConfig(), name)
    if kind is bool:
        return click.option(f"{flag}/--no-{name}", default=default, help=meta.description)
    if name == "tolerance":
        return click.option(flag, type=_tolerance, metavar="FLOAT", default=default, help=meta.description)
    choices = click.Choice(get_args(kind)) if get_origin(kind) else kind
    return click.option(flag, type=choices, default=default, help=meta.description)


_accumulation_options = _options(
    click.option(
        "--environment",
        "environments",
        type=_FILE,
        multiple=True,
        help="utt2spk or another utt2<environment> file. Repeat for each kind.",
    ),
    click.option("--cmvn", metavar="RSPECIFIER", help="CMVN statistics whose means are removed first."),
    click.option("--utt2spk", type=_FILE, help="Needed if the CMVN statistics are by speaker."),
    click.option("--deltas", is_flag=True, help="Add deltas. The matrix then acts on frames spliced 4 each side."),
    click.option("--splice", type=click.IntRange(0, 100), default=0, help="Frames to splice on each side."),
    click.option(
        "--max-memory",
        type=click.FloatRange(0, 8, min_open=True),
        default=MAX_MEMORY_GIB,
        help="Most GiB of statistics. Estimating takes about three times their size.",
    ),
    click.option("--allow-pipes", is_flag=True, help="Run shell commands in rspecifiers and scp files."),
)
_estimation_options = _options(
    click.option("--method", type=click.Choice(METHODS), required=True, help="The transform to estimate."),
    click.option(
        "--dim",
        type=click.IntRange(1),
        help="Rows to keep; for integ, those of its MHLDA.  [default: at most 40; of 39, HLDA keeps 36 and MHLDA 33]",
    ),
    click.option(
        "--environment-dim",
        "environment_dims",
        type=click.IntRange(0),
        multiple=True,
        help=f"Rows set aside: once for all kinds of environment, or once for each.  [default: {ENVIRONMENT_DIM}]",
    ),
    *map(_setting, HldaConfig.__struct_fields__),
    click.option(
        "--spliced-frames",
        type=click.IntRange(1),
        help="For --smoothness: how many frames each input row holds, if they were spliced beforehand.",
    ),
)


def _take_estimation(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the estimation options, and return them as arguments of `estimate_transform`."""
    config = HldaConfig(**{name: options.pop(name) for name in HldaConfig.__struct_fields__}).checked()
    names = ("method", "dim", "environment_dims", "spliced_frames")
    return {"config": config, **{name: options.pop(name) for name in names}}


def _inputs(options: dict[str, Any]) -> list[Any]:
    return [*(options[name] for name in ("feats", "labels", "cmvn", "utt2spk")), *options["environments"]]


def _write_transform(path: Path, stats: Any, estimation: dict[str, Any]) -> None:
    from asrkit.steps import kaldi_transforms

    matrix = kaldi_transforms.estimate_transform(stats, **estimation)
    kaldi_transforms.write_transform(path, matrix, stats.preprocessing, redundant=estimation["method"] == "integ")


@click.command("estimate-transform")
@click.argument("feats")
@click.argument("labels")
@click.argument("matrix", type=_FILE)
@_estimation_options
@_accumulation_options
def estimate_transform(matrix: Path, **options: Any) -> None:
    """Estimate LDA, MLLT, HLDA or Manifold HLDA as a Kaldi matrix.

    FEATS and LABELS are rspecifiers. LABELS holds a class for each frame, or posteriors. To leave silence out, make
    it with ali-to-post | weight-silence-post 0 | post-to-pdf-post.

    \b
    Example:
      asrkit estimate-transform --method mhlda --deltas --environment data/train/utt2spk \\
        --cmvn scp:data/train/cmvn.scp --utt2spk data/train/utt2spk \\
        scp:data/train/feats.scp ark:pdf.post final.mat
    """
    from asrkit.steps import kaldi_transforms

    estimation = _take_estimation(options)
    kaldi_transforms.check_method(estimation["method"], len(options["environments"]), estimation["environment_dims"])
    kaldi_transforms.check_output(matrix, _inputs(options), is_matrix=True)
    _write_transform(matrix, kaldi_transforms.accumulate_stats(**options), estimation)


@click.command("acc-stats")
@click.argument("feats")
@click.argument("labels")
@click.argument("stats", type=_FILE)
@_accumulation_options
def acc_stats(stats: Path, **options: Any) -> None:
    """Gather the statistics for a transform from one part of the data.

    FEATS and LABELS are rspecifiers. LABELS holds a class for each frame, or posteriors. To leave silence out, make
    it with ali-to-post | weight-silence-post 0 | post-to-pdf-post.

    \b
    Example:
      asrkit acc-stats --splice 4 --environment data/train/utt2spk \\
        --cmvn scp:data/train/cmvn.scp --utt2spk data/train/utt2spk \\
        scp:data/train/split2/1/feats.scp ark:pdf.post 1.stats
    """
    from asrkit.steps import kaldi_transforms

    kaldi_transforms.check_output(stats, _inputs(options), is_matrix=False)
    kaldi_transforms.save_stats(stats, kaldi_transforms.accumulate_stats(**options))


@click.command("sum-stats")
@click.argument("parts", nargs=-1, required=True, type=_FILE)
@click.option("-o", "--output", type=_FILE, required=True, help="The file for the sum.")
def sum_stats(parts: tuple[Path, ...], output: Path) -> None:
    """Add up files written by acc-stats.

    \b
    Example:
      asrkit sum-stats 1.stats 2.stats --output all.stats
    """
    from asrkit.steps import kaldi_transforms

    kaldi_transforms.check_output(output, parts, is_matrix=False)
    kaldi_transforms.save_stats(output, kaldi_transforms.sum_stats(parts))


@click.command("estimate-from-stats")
@click.argument("stats", nargs=-1, required=True, type=_FILE)
@click.argument("matrix", type=_FILE)
@_estimation_options
def estimate_from_stats(stats: tuple[Path, ...], matrix: Path, **options: Any) -> None:
    """Estimate a Kaldi matrix from files written by acc-stats or sum-stats.

    \b
    Example:
      asrkit estimate-from-stats --method hlda --dim 40 1.stats 2.stats final.mat
    """
    from asrkit.steps import kaldi_transforms

    estimation = _take_estimation(options)
    kaldi_transforms.check_output(matrix, stats, is_matrix=True)
    _write_transform(matrix, kaldi_transforms.sum_stats(stats), estimation)


COMMANDS: list[click.Command] = [estimate_transform, acc_stats, sum_stats, estimate_from_stats]
