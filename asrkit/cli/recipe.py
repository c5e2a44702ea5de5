"""The commands that `run.sh` calls, and the one that lays it out."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from asrkit.steps.settings import Settings

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_NEW_FOLDER = click.Path(file_okay=False, path_type=Path)


def _run_options() -> list[click.Parameter]:
    """The options that say how to run, as against on what data."""
    return [
        click.Option(["--config", "configs"], type=_FILE, multiple=True, help="TOML settings; later files win."),
        click.Option(["--systems"], help="Names, separated by commas."),
        click.Option(["--folds"], type=click.IntRange(2), help="Test every speaker once, in this many folds."),
        click.Option(["--seed"], type=click.IntRange(0), help="Of all random choices."),
        click.Option(["--cmn"], type=click.Choice(["none", "utt", "spk"]), help="Whose mean is removed."),
        click.Option(["--letters"], is_flag=True, help="Use letters as phones, in place of a lexicon's."),
        click.Option(["--allow-pipes"], is_flag=True, help="Run the commands in wav.scp or feats.scp."),
        click.Option(["--source"], type=click.Choice(["audio", "features"]), help="Read wav.scp or feats.scp."),
        click.Option(["--channel"], type=click.IntRange(0), help="Of audio with several, from 0."),
        click.Option(["--nj"], type=click.IntRange(1), help="Threads, or a cluster's workers.  [default: the cores]"),
        click.Option(["--cluster"], help="`local`, `slurm`, `sge` or a Dask scheduler's address."),
    ]


def _checked_settings(options: dict[str, Any]) -> "Settings":
    """The settings that `_run_options` give, after every check that needs no data."""
    from asrkit.steps.settings import load_settings
    from asrkit.steps.systems import system_names

    flags = {name: options[name] for name in ("folds", "seed", "cmn") if options[name] is not None}
    if options["systems"] is not None:
        flags["systems"] = [name.strip() for name in options["systems"].split(",")]
    flags["audio"] = {name: options[name] for name in ("source", "channel") if options[name] is not None}
    if options["allow_pipes"]:
        flags["audio"]["allow_pipes"] = True
    flags |= {"lexicon": {"letters": True}} if options["letters"] else {}
    settings = load_settings(options["configs"], flags)
    system_names(settings)
    if options["cluster"]:
        from asrkit.jobs.cluster import check_cluster

        check_cluster(options["cluster"], options["nj"])
    return settings


@click.command(hidden=True, params=_run_options())
@click.argument("work_dir", type=_NEW_FOLDER)
@click.argument("descriptor", type=int)
def claim(work_dir: Path, descriptor: int, **options: Any) -> None:
    """Check a run's options before any download, and lock its folder through the shell's open descriptor of it."""
    from asrkit.steps import work

    # click has checked the other options, and loading the settings takes most of a second.
    if options["configs"] or options["systems"] or options["cluster"]:
        _checked_settings(options)
    work.claim(work_dir, descriptor)


@click.command(params=_run_options())
@click.argument("number", type=click.IntRange(0, 7))
@click.argument("work_dir", type=_NEW_FOLDER)
@click.option("--train-dir", type=_FOLDER, required=True, help="A Kaldi data directory, or audio with transcripts.")
@click.option("--test-dir", type=_FOLDER, required=True, help="The utterances to score, in either form.")
@click.option("--dev-dir", type=_FOLDER, help="For tuning. Without it, some training speakers serve.")
@click.option("--adapt-dir", type=_FOLDER, help="Enrolment utterances of the test speakers.")
@click.option("--lexicon", type=_FILE, help="Lines of a word and its phones.")
@click.option("--lm", type=_FILE, help="An ARPA model. Without it, the training text gives the grammar.")
@click.option("--score-map", type=_FILE, help="Lines of a symbol and what it is scored as.")
@click.option("--until", type=click.IntRange(0, 7), help="Go on to this stage, with the same workers.")
@click.option("--redo", is_flag=True, help="Do the stage again even if it is up to date.")
@click.option("--recipe", default="custom", hidden=True)
@click.option("--command", default="", hidden=True)
@click.option("--lock", type=int, hidden=True)
def stage(number: int, work_dir: Path, until: int | None, **options: Any) -> None:
    """Run one stage of a recipe, after any earlier one that is out of date.

    Example: asrkit stage 6 work/mine --train-dir data/train --test-dir data/test --lexicon lexicon.txt
    """
    from asrkit.jobs import open_jobs
    from asrkit.steps import work
    from asrkit.steps.corpus import Inputs
    from asrkit.steps.stages import run_stage

    if not (options["lexicon"] or options["letters"]):
        raise click.UsageError("Give --lexicon FILE, or --letters to use letters as phones.")
    if until is not None and until < number:
        raise click.UsageError(f"--until {until} comes before stage {number}.")
    settings = _checked_settings(options)
    sets = {name: options[f"{name}_dir"] for name in ("train", "dev", "test", "adapt") if options[f"{name}_dir"]}
    inputs = Inputs(sets, options["lexicon"], options["lm"], options["score_map"])
    labels = {"name": options["recipe"], "command": options["command"]}
    work.claim(work_dir, options["lock"])
    with open_jobs(options["nj"], options["cluster"], work_dir) as jobs:
        for each in range(number, (until or number) + 1):
            run_stage(each, work_dir, inputs, settings, jobs, options["redo"], **labels)


@click.command()
@click.argument("work_dir", type=_FOLDER)
def table(work_dir: Path) -> None:
    """Print a finished run's results.

    Example: asrkit table work/an4
    """
    from asrkit.report.text import summary_table
    from asrkit.report.write import read_results

    click.echo(summary_table(read_results(work_dir)))


@click.command()
@click.argument("configs", type=_FILE, nargs=-1)
def settings(configs: tuple[Path, ...]) -> None:
    """Print every setting as TOML, with its meaning and its default or its value in CONFIGS.

    Example: asrkit settings > mine.toml
    """
    from asrkit.steps.settings import describe_settings, load_settings

    click.echo(describe_settings(load_settings(configs)), nl=False)


@click.command()
@click.argument("folder", type=_NEW_FOLDER)
def init(folder: Path) -> None:
    """Lay out run.sh, recipes/, local/ and conf/ in FOLDER.

    Example: asrkit init experiments && cd experiments && ./run.sh
    """
    from asrkit.steps.layout import lay_out

    lay_out(folder)


@click.command()
@click.argument("data", type=_FOLDER)
@click.argument("out", type=_NEW_FOLDER)
@click.option("--config", "configs", type=_FILE, multiple=True, help="TOML settings; [mfcc] and [audio] apply.")
@click.option("--allow-pipes", is_flag=True, help="Run the commands in wav.scp.")
@click.option("--nj", type=click.IntRange(1), help="Threads.  [default: the cores]")
def features(data: Path, out: Path, configs: tuple[Path, ...], allow_pipes: bool, nj: int | None) -> None:
    """Write the MFCCs of DATA as feats.ark and feats.scp in OUT, with each speaker's statistics as cmvn.ark.

    Example: asrkit features data/train mfcc/train
    """
    from msgspec.structs import replace

    from asrkit.features.mfcc import MfccConfig
    from asrkit.io.audio import AudioConfig
    from asrkit.jobs import Jobs
    from asrkit.steps.features import extract_features

    mfcc, audio = MfccConfig(), AudioConfig()
    if configs:
        from asrkit.steps.settings import load_settings

        loaded = load_settings(configs)
        mfcc, audio = loaded.mfcc, loaded.audio
    extract_features(data, out, mfcc, replace(audio, allow_pipes=allow_pipes or audio.allow_pipes), Jobs(nj))


COMMANDS: list[click.Command] = [claim, stage, table, settings, init, features]
