"""Commands that use a trained model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from asrkit.cli.options import FILE, FOLDER, NEW_FOLDER, channel_option, plugin_option, source_option

_lexicon = click.option("--lexicon", type=FILE, help="Pronunciations, in the model's phones. They come before its own.")
_speaker = click.option("--speaker", help="Use this speaker's transform of an MLLR model for all the audio.")


def _reads_audio(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--nj", type=click.IntRange(min=1), help="Threads.  [default: one a core]"),
        click.option("--allow-pipes", is_flag=True, help="Run the commands in wav.scp."),
        click.option("--allow-upsampling", is_flag=True, help="Accept audio below the model's sample rate."),
        plugin_option,
        source_option,
        channel_option,
    ):
        command = option(command)
    return command


@click.command()
@click.argument("model", type=FOLDER)
@click.argument("audio", nargs=-1, required=True, type=click.Path(readable=False, path_type=Path))
@click.option("--format", "form", type=click.Choice(["text", "json", "ctm"]), default="text", help="Of the output.")
@click.option("--words", type=FILE, help="Listen for these words only, one on each line.")
@_lexicon
@click.option("--lm", type=FILE, help="An ARPA language model.")
@click.option("--one-word/--loop", default=None, help="One word an utterance, or any number.  [default: as MODEL]")
@click.option("--lm-weight", type=click.FloatRange(min=0), help="Weight of the grammar.  [default: MODEL's]")
@click.option("--beam", type=click.FloatRange(min=1), help="Width of the search.  [default: MODEL's]")
@_speaker
@_reads_audio
def transcribe(model: Path, audio: tuple[Path, ...], form: str, **options: Any) -> None:
    """Recognise audio files, folders or data directories.

    Text is one line an utterance: its id, then its words. JSON and CTM add times and confidences. A file that cannot
    be read is reported, the others are still recognised, and the exit status is 1.

    \b
    Example: asrkit transcribe work/an4/exp/base call.wav --format ctm
    """
    from asrkit import api
    from asrkit.errors import AsrkitError
    from asrkit.steps.timed_text import format_ctm, format_json

    results = api.transcribe(model, audio, confidences=form != "text", **options)
    if form == "text":
        text = "".join(f"{result.id} {result.text}".rstrip() + "\n" for result in results if not result.error)
    else:
        text = format_json(results) if form == "json" else format_ctm(results)
    click.echo(text.encode(errors="replace"), nl=False)
    if failed := sum(bool(result.error) for result in results):
        raise AsrkitError(f"{failed} of {len(results)} utterance(s) could not be read, for the reasons above.")


@click.command()
@click.argument("model", type=FOLDER)
@click.argument("data", type=FOLDER)
@click.argument("out", type=NEW_FOLDER)
@_lexicon
@_speaker
@_reads_audio
def align(model: Path, data: Path, out: Path, **options: Any) -> None:
    """Find the times of words and phones.

    DATA is a data directory, or a folder of audio with .txt or .lab transcripts. OUT gets words.ctm, phones.ctm, a
    TextGrid for each recording, and tables of scores, failures and unknown words.

    \b
    Example: asrkit align work/librispeech/exp/base recordings aligned
    """
    from asrkit import api
    from asrkit.errors import AsrkitError
    from asrkit.progress import log

    results = api.align(model, data, out, **options)
    if unknown := {word for result in results for word in result.unknown}:
        log.info(f"{len(unknown)} word(s) are not in the lexicon: see {out / 'unknown_words.tsv'}.")
    if not (aligned := sum(not result.error for result in results)):
        raise AsrkitError(f"No utterance could be aligned: see {out / 'failures.tsv'}.")
    log.info(f"Aligned {aligned} of {len(results)} utterance(s). The worst fits come first in {out / 'scores.tsv'}.")


@click.command()
@click.argument("model", type=FOLDER)
@click.argument("data", type=FOLDER)
@click.argument("out", type=NEW_FOLDER)
@_lexicon
@click.option("--speaker", help="Adapt to this speaker of DATA only.")
@_reads_audio
def adapt(model: Path, data: Path, out: Path, **options: Any) -> None:
    """Make a speaker's own model from a few recordings.

    DATA is a data directory or a folder of audio. Where there is no transcript, the model adapts to what it hears.
    OUT becomes a model folder or, if DATA has several speakers, holds one for each.

    \b
    Example: asrkit adapt work/an4/exp/base my-recordings my-model
    """
    from asrkit import api

    api.adapt_models(model, data, out, **options)


COMMANDS: list[click.Command] = [transcribe, align, adapt]
