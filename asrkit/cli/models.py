"""Commands that use a trained model."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from asrkit.cli.options import (
    FILE,
    FOLDER,
    NEW_FOLDER,
    TIMED_FORMATS,
    channel_option,
    formats_option,
    language_option,
    plugin_option,
    reference_option,
    source_option,
    tier_option,
)

if TYPE_CHECKING:
    from asrkit.steps.recordings import Transcript

_FORMATS_OF_MANY = ("text", "json", "ctm")  # One file of these can hold several recordings.

_model = click.argument("model", type=click.Path(file_okay=False, path_type=Path))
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
@_model
@click.argument("audio", nargs=-1, required=True, type=click.Path(readable=False, path_type=Path))
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", *TIMED_FORMATS], case_sensitive=False),
    default="text",
    help="Of the output.",
)
@click.option("--out", type=NEW_FOLDER, help="Write a file for each recording here, in place of printing.")
@click.option("--words", type=FILE, help="Listen for these words only, one on each line.")
@_lexicon
@click.option("--lm", type=FILE, help="An ARPA language model.")
@click.option("--one-word/--loop", default=None, help="One word an utterance, or any number.  [default: as MODEL]")
@click.option("--lm-weight", type=click.FloatRange(min=0), help="Weight of the grammar.  [default: MODEL's]")
@click.option("--beam", type=click.FloatRange(min=1), help="Width of the search.  [default: MODEL's]")
@click.option("--rescore", type=FILE, help="A larger ARPA model, to replace the first in the lattices.")
@click.option("--mbr", is_flag=True, help="Choose words for the fewest expected errors.")
@click.option("--nbest", type=click.IntRange(min=1), help="List this many sentences, as JSON or printed text.")
@click.option("--lattices", type=NEW_FOLDER, help="Write word lattices here, in Kaldi's format.")
@tier_option
@_speaker
@_reads_audio
def transcribe(model: Path, audio: tuple[Path, ...], form: str, out: Path | None, **options: Any) -> None:
    """Recognise audio files, folders or data directories.

    Text is one line an utterance: its id, then its words. The other formats add times, and JSON and CTM confidences.
    A file that cannot be read is reported, the others are still recognised, and the exit status is 1.

    \b
    Example: asrkit transcribe english call.wav --format srt
    """
    from asrkit import api
    from asrkit.errors import AsrkitError
    from asrkit.progress import log

    if not out and form not in _FORMATS_OF_MANY and (len(audio) > 1 or audio[0].is_dir()):
        raise AsrkitError(f"--format {form} gives a file for each recording. Name a folder for them with --out.")
    if options["nbest"] and form != "json" and (out or form != "text"):
        raise AsrkitError("--nbest has no place in these files. Add --format json, or print the text.")
    results = api.transcribe(model, audio, out, formats=form, confidences=form in ("json", "ctm"), **options)
    failed = sum(bool(result.error) for result in results)
    if out:
        log.info(f"Recognised {len(results) - failed} utterance(s) into {out}.")
    else:
        click.echo(_as_text(results, form, audio[0]).encode(errors="replace"), nl=False)
    if failed:
        raise AsrkitError(f"{failed} of {len(results)} utterance(s) could not be read, for the reasons above.")


def _as_text(results: "list[Transcript]", form: str, audio: Path) -> str:
    from asrkit.steps.inputs import file_input
    from asrkit.steps.mirrored import Recording, Track, Turn
    from asrkit.steps.timed_text import format_ctm, format_json, format_lines, format_recording

    if form == "text":
        return format_lines(results)
    if form in _FORMATS_OF_MANY:
        return format_json(results) if form == "json" else format_ctm(results)
    if not results[0].seconds:
        return ""
    recording = Recording(audio.stem, [Track("", [Turn(file_input(audio), results[0])])])
    return format_recording(recording, form, Path.cwd(), aligned=False)


@click.command()
@_model
@click.argument("data", type=FOLDER)
@click.argument("out", type=NEW_FOLDER)
@formats_option
@reference_option
@_lexicon
@language_option
@tier_option
@_speaker
@_reads_audio
def align(model: Path, data: Path, out: Path, **options: Any) -> None:
    """Find the times of words and phones.

    MODEL is `english` or a model folder. DATA is a data directory, or a folder of audio, each file beside a transcript
    of the same name: .txt, .lab, .TextGrid, .eaf, .srt or .vtt. OUT mirrors it with a TextGrid for each recording, and
    gets tables of words and phones and a page for review. Running again keeps the files that you corrected.

    \b
    Example: asrkit align english recordings aligned
    """
    from asrkit import api

    report_alignment(api.align(model, data, out, **options), out, options["reference"])


def report_alignment(results: "list[Transcript]", out: Path, reference: Path | None) -> None:
    """Say what was written, and print the errors against any reference."""
    from asrkit.errors import AsrkitError
    from asrkit.progress import log
    from asrkit.steps.alignment_files import REVIEW
    from asrkit.steps.corrections import BOUNDARIES

    if not (aligned := sum(not result.error for result in results)):
        raise AsrkitError(f"No utterance could be aligned: see {out / 'failures.tsv'}.")
    if stretches := [span.end - span.start for result in results for span in result.untranscribed]:
        log.info(f"{sum(stretches):.1f} s of speech, in {len(stretches)} place(s), has no text.")
    log.info(f"Aligned {aligned} of {len(results)} utterance(s). Open {out / REVIEW} to check the doubtful places.")
    if reference:
        click.echo((out / BOUNDARIES).read_bytes(), nl=False)


@click.command()
@_model
@click.argument("data", type=FOLDER)
@click.argument("out", type=NEW_FOLDER)
@_lexicon
@language_option
@tier_option
@click.option("--speaker", help="Adapt to this speaker of DATA only.")
@_reads_audio
def adapt(model: Path, data: Path, out: Path, **options: Any) -> None:
    """Make a speaker's own model from a few recordings.

    DATA is a data directory or a folder of audio. Where there is no transcript, the model adapts to what it hears.
    OUT becomes a model folder or, if DATA has several speakers, holds one for each.

    \b
    Example: asrkit adapt english my-recordings my-model
    """
    from asrkit import api

    api.adapt_models(model, data, out, **options)


COMMANDS: list[click.Command] = [transcribe, align, adapt]
