"""The command that trains one model on all of a corpus."""

import os
from pathlib import Path
from typing import Any

import click

from asrkit.cli.models import report_alignment
from asrkit.cli.options import (
    FILE,
    FOLDER,
    NEW_FOLDER,
    channel_option,
    config_option,
    formats_option,
    front_end_option,
    language_option,
    plugin_option,
    reference_option,
    source_option,
    tier_option,
)
from asrkit.errors import AsrkitError


@click.command()
@click.argument("corpus", type=FOLDER)
@click.argument("model", type=NEW_FOLDER)
@click.option("--lexicon", type=FILE, help="Lines of a word and its phones. Other words are guessed from these.")
@click.option("--letters", is_flag=True, help="Use letters as phones, in place of a lexicon's.")
@click.option("--align", "out", type=NEW_FOLDER, metavar="OUT", help="Also align CORPUS, as `asrkit align` does.")
@formats_option
@reference_option
@click.option("--system", default="aligner", help="What to build: `best` for a recogniser, or any recipe's system.")
@front_end_option
@config_option
@plugin_option
@language_option
@tier_option
@channel_option
@source_option
@click.option("--allow-upsampling", is_flag=True, help="Train at 16 kHz even if all the audio is below that.")
@click.option("--allow-pipes", is_flag=True, help="Run the commands in wav.scp or feats.scp.")
@click.option("--seed", type=click.IntRange(0), help="Of all random choices.")
@click.option("--nj", type=click.IntRange(1), help="Threads.  [default: one a core]")
def train(corpus: Path, model: Path, out: Path | None, lexicon: Path | None, **options: Any) -> None:
    """Train a model on your own recordings.

    CORPUS is what `asrkit align` takes: audio beside transcripts, or a data directory. All of it is trained on, and
    the model is sized to it. A faulty file is named and left out. MODEL is a new folder.

    \b
    Example: asrkit train recordings my-model --lexicon lexicon.txt --align aligned
    """
    from msgspec import structs

    from asrkit.corpus.config import CorpusFiles
    from asrkit.jobs import Jobs
    from asrkit.progress import log
    from asrkit.recipe.flags import settings_from_flags
    from asrkit.recipe.settings import TRAIN_DEFAULTS
    from asrkit.recognizer import check_free
    from asrkit.steps.align import align_inputs
    from asrkit.steps.alignment_files import AlignmentFolder
    from asrkit.steps.train import train_system
    from asrkit.steps.training_data import read_training_inputs

    settings = settings_from_flags(options, TRAIN_DEFAULTS)
    if not (lexicon or settings.lexicon.letters):
        raise click.UsageError("Give --lexicon FILE, or --letters to use letters as phones.")
    if not out and (options["formats"] or options["reference"]):
        raise click.UsageError("--format and --reference are for alignments. Name a folder for them with --align.")
    check_free(model)
    _check_writable(model)
    inputs, jobs, folder = read_training_inputs(corpus, settings.audio), Jobs(options["nj"]), None
    if out:
        _check_writable(out)
        folder = AlignmentFolder(out, inputs.items, options["formats"], options["reference"])
    files = CorpusFiles({"train": corpus}, lexicon)
    recognizer = train_system(
        files, inputs, options["system"], settings, settings.audio, settings.lexicon, settings.seed, jobs
    )
    recognizer.save(model)
    log.info(f"Wrote {model}.")
    if folder:
        audio = structs.replace(settings.audio, allow_upsampling=recognizer.knows_narrowband)
        results = align_inputs(recognizer, inputs.items, folder.lexicon, audio, jobs, settings.corpus.language or None)
        report_alignment(folder.write(list(results), audio), folder.out, options["reference"])


def _check_writable(folder: Path) -> None:
    """Better now than after training."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise AsrkitError(f"{folder}: cannot be written, as {existing} is a file or is read-only. Name another folder.")


COMMANDS: list[click.Command] = [train]
