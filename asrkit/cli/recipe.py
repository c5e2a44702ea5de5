"""The commands that `run.sh` calls, and the one that lays it out."""

from pathlib import Path
from typing import Any

import click

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_NEW_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command(hidden=True)
@click.argument("work_dir", type=_NEW_FOLDER)
@click.argument("descriptor", type=int)
def claim(work_dir: Path, descriptor: int) -> None:
    """Lock a work folder through the calling shell's open descriptor of it."""
    from asrkit.steps import work

    work.claim(work_dir, descriptor)


@click.command()
@click.argument("number", type=click.IntRange(0, 7))
@click.argument("work_dir", type=_NEW_FOLDER)
@click.option("--train-dir", type=_FOLDER, required=True, help="A Kaldi data directory, or audio with transcripts.")
@click.option("--test-dir", type=_FOLDER, required=True)
@click.option("--dev-dir", type=_FOLDER, help="For tuning. Without it, some training speakers serve.")
@click.option("--adapt-dir", type=_FOLDER, help="Enrolment utterances of the test speakers.")
@click.option("--lexicon", type=_FILE)
@click.option("--letters", is_flag=True, help="Use letters as phones, in place of a lexicon's.")
@click.option("--lm", type=_FILE, help="An ARPA model. Without it, the training text gives the grammar.")
@click.option("--score-map", type=_FILE, help="Lines of a symbol and what it is scored as.")
@click.option("--config", "configs", type=_FILE, multiple=True, help="TOML settings; a later file beats an earlier.")
@click.option("--systems", help="Names, separated by commas.")
@click.option("--folds", type=click.IntRange(2))
@click.option("--seed", type=click.IntRange(0))
@click.option("--cmn", type=click.Choice(["none", "utt", "spk"]))
@click.option("--allow-pipes", is_flag=True, help="Run the commands in wav.scp or feats.scp.")
@click.option("--nj", type=click.IntRange(1), help="Threads, or a cluster's workers.  [default: the cores]")
@click.option("--cluster", help="`local`, `slurm`, `sge` or a Dask scheduler's address.")
@click.option("--redo", is_flag=True, help="Do this stage again even if it is up to date.")
@click.option("--recipe", default="custom", hidden=True)
@click.option("--command", default="", hidden=True)
@click.option("--lock", type=int, hidden=True)
def stage(number: int, work_dir: Path, **options: Any) -> None:
    """Run one stage of a recipe, after any earlier one that is out of date.

    Example: asrkit stage 6 work/mine --train-dir data/train --test-dir data/test --lexicon lexicon.txt
    """
    from asrkit.jobs import open_jobs
    from asrkit.steps import work
    from asrkit.steps.corpus import Inputs
    from asrkit.steps.settings import load_settings
    from asrkit.steps.stages import run_stage

    if not (options["lexicon"] or options["letters"]):
        raise click.UsageError("Give --lexicon FILE, or --letters to use letters as phones.")
    flags = {name: options[name] for name in ("folds", "seed", "cmn") if options[name] is not None}
    if options["systems"] is not None:
        flags["systems"] = [name.strip() for name in options["systems"].split(",")]
    flags |= {"audio": {"allow_pipes": True}} if options["allow_pipes"] else {}
    flags |= {"lexicon": {"letters": True}} if options["letters"] else {}
    settings = load_settings(options["configs"], flags)
    sets = {name: options[f"{name}_dir"] for name in ("train", "dev", "test", "adapt") if options[f"{name}_dir"]}
    inputs = Inputs(sets, options["lexicon"], options["lm"], options["score_map"])
    work.claim(work_dir, options["lock"])
    with open_jobs(options["nj"], options["cluster"]) as jobs:
        run_stage(
            number,
            work_dir,
            inputs,
            settings,
            jobs,
            options["redo"],
            name=options["recipe"],
            command=options["command"],
        )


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
