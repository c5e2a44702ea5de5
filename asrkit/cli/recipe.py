"""The commands that `run.sh` calls, those that read its results, and the one that lays it out."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from asrkit.cli.options import (
    FILE,
    FOLDER,
    NEW_FOLDER,
    channel_option,
    config_option,
    front_end_option,
    plugin_option,
    source_option,
    tier_option,
)

if TYPE_CHECKING:
    from asrkit.recipe.settings import Settings


def _run_options(command: Callable[..., None]) -> Callable[..., None]:
    """The options that say how to run, as against on what data."""
    options = [
        config_option,
        click.option("--systems", help="Names, separated by commas."),
        front_end_option,
        plugin_option,
        click.option("--folds", type=click.IntRange(2), help="Test every speaker once, in this many folds."),
        click.option("--seed", type=click.IntRange(0), help="Of all random choices."),
        click.option("--seeds", type=click.IntRange(1), help="Train with this many seeds."),
        click.option("--sweep", multiple=True, metavar="TABLE.KEY=V1,V2", help="Try each value of a setting."),
        click.option("--cmn", type=click.Choice(["none", "utt", "spk"]), help="Whose mean is removed."),
        click.option("--letters", is_flag=True, help="Use letters as phones, in place of a lexicon's."),
        click.option("--allow-pipes", is_flag=True, help="Run the commands in wav.scp or feats.scp."),
        source_option,
        channel_option,
        tier_option,
        click.option("--nj", type=click.IntRange(1), help="Threads, or a cluster's workers.  [default: the cores]"),
        click.option("--cluster", help="`local`, `slurm`, `sge` or a Dask scheduler's address."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _checked_settings(options: dict[str, Any]) -> "Settings":
    """The settings that `_run_options` give, after every check that needs no data."""
    from asrkit.recipe.flags import settings_from_flags
    from asrkit.recipe.stages import system_names

    settings = settings_from_flags(options)
    system_names(settings)
    if options["cluster"]:
        from asrkit.jobs.cluster import check_cluster

        check_cluster(options["cluster"], options["nj"])
    return settings


@click.command(hidden=True)
@_run_options
@click.argument("work_dir", type=NEW_FOLDER)
@click.argument("descriptor", type=int)
def claim(work_dir: Path, descriptor: int, **options: Any) -> None:
    """Check a run's options before any download, and lock its folder through the shell's open descriptor of it."""
    from asrkit.workdir import lock

    # click has checked the other options, and loading the settings takes most of a second.
    if any(options[name] for name in ("configs", "systems", "sweep", "cluster")):
        _checked_settings(options)
    lock.claim(work_dir, descriptor)


@click.command()
@click.argument("number", type=click.IntRange(0, 7))
@click.argument("work_dir", type=NEW_FOLDER)
@click.option("--train-dir", type=FOLDER, required=True, help="A Kaldi data directory, or audio with transcripts.")
@click.option("--test-dir", type=FOLDER, required=True, help="The utterances to score, in either form.")
@click.option("--dev-dir", type=FOLDER, help="For tuning. Without it, some training speakers serve.")
@click.option("--adapt-dir", type=FOLDER, help="Enrolment utterances of the test speakers.")
@click.option("--lexicon", type=FILE, help="Lines of a word and its phones.")
@click.option("--lm", type=FILE, help="An ARPA model. Without it, the training text gives the grammar.")
@click.option("--words", type=FILE, help="The grammar's words, equally likely, one on each line.")
@click.option("--score-map", type=FILE, help="Lines of a symbol and what it is scored as.")
@_run_options
@click.option("--until", type=click.IntRange(0, 7), help="Go on to this stage.")
@click.option("--redo", is_flag=True, help="Do the stages again even if they are up to date.")
@click.option("--recipe", default="custom", hidden=True)
@click.option("--command", default="", hidden=True)
@click.option("--lock", "descriptor", type=int, hidden=True)
def stage(number: int, work_dir: Path, until: int | None, **options: Any) -> None:
    """Run one stage of a recipe, after any earlier one that is out of date.

    Example: asrkit stage 6 work/mine --train-dir data/train --test-dir data/test --lexicon lexicon.txt
    """
    from asrkit.corpus.config import CorpusFiles
    from asrkit.jobs import open_jobs
    from asrkit.recipe.stages import Recipe
    from asrkit.workdir import lock
    from asrkit.workdir.steps import WorkDir

    if until is not None and until < number:
        raise click.UsageError(f"--until {until} comes before stage {number}.")
    settings = _checked_settings(options)
    if not (options["lexicon"] or settings.lexicon.letters):
        raise click.UsageError("Give --lexicon FILE, or --letters to use letters as phones.")
    sets = {name: options[f"{name}_dir"] for name in ("train", "dev", "test", "adapt") if options[f"{name}_dir"]}
    files = CorpusFiles(sets, options["lexicon"], options["lm"], options["score_map"], options["words"])
    lock.claim(work_dir, options["descriptor"])
    with open_jobs(options["nj"], options["cluster"], work_dir) as jobs:
        recipe = Recipe(files, settings, WorkDir(work_dir), jobs, name=options["recipe"], command=options["command"])
        recipe.run(number, until or number, options["redo"])


@click.command()
@click.argument("work_dir", type=FOLDER)
def table(work_dir: Path) -> None:
    """Print a finished run's results.

    Example: asrkit table work/an4
    """
    from asrkit.report.text import summary_table
    from asrkit.report.write import read_results

    click.echo(summary_table(read_results(work_dir)))


@click.command()
@click.argument("baseline", type=FOLDER)
@click.argument("others", type=FOLDER, nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def compare(baseline: Path, others: tuple[Path, ...], as_json: bool) -> None:
    """Compare finished runs on one test set, with paired tests.

    Each system of the other work folders is tested against BASELINE's system of the same name, or else its `base`.

    Example: asrkit compare work/an4 work/an4-no-cmn
    """
    import json

    from asrkit.recipe.compare import compare_runs, format_comparison

    comparison = compare_runs([baseline, *others])
    click.echo(json.dumps(comparison, indent=1) if as_json else format_comparison(comparison))


@click.command()
@click.argument("configs", type=FILE, nargs=-1)
def settings(configs: tuple[Path, ...]) -> None:
    """Print every setting as TOML, with its meaning and its default or its value in CONFIGS.

    Example: asrkit settings > mine.toml
    """
    from asrkit.recipe.settings import describe_settings, load_settings

    click.echo(describe_settings(load_settings(configs)), nl=False)


@click.command()
@click.argument("folder", type=NEW_FOLDER)
def init(folder: Path) -> None:
    """Lay out run.sh, recipes/, local/ and conf/ in FOLDER.

    Example: asrkit init experiments && cd experiments && ./run.sh
    """
    from asrkit.recipe.layout import lay_out

    lay_out(folder)


COMMANDS: list[click.Command] = [claim, stage, table, compare, settings, init]
