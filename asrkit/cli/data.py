"""Commands that prepare and check a corpus."""

from pathlib import Path
from typing import Any

import click

from asrkit.cli.options import FOLDER, channel_option, source_option, tier_option


@click.command()
@click.argument("data", type=FOLDER)
@click.option("--lexicon", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="Check this too.")
@click.option("--probabilities", is_flag=True, help="The lexicon's second field is a probability.")
@click.option("--sample-rate", type=click.IntRange(min=1), default=16000, help="The model's rate, in Hz.")
@click.option("--allow-pipes", is_flag=True, help="Run the commands in wav.scp.")
@channel_option
@source_option
@tier_option
@click.option("--no-text", is_flag=True, help="Accept utterances without transcripts.")
def validate(
    data: Path, lexicon: Path | None, probabilities: bool, sample_rate: int, no_text: bool, **reading: Any
) -> None:
    """List every fault in a corpus and its lexicon.

    DATA is a Kaldi data directory, or a folder of audio with transcripts. Words that the lexicon lacks go to standard
    output as a table. The exit status is 1 if there are errors, and 0 if there are only warnings.

    \b
    Example: asrkit validate data/train --lexicon lexicon.txt > unknown.tsv
    """
    from asrkit.data.faults import Fault
    from asrkit.data.folder import scan_corpus
    from asrkit.data.validate import check_scan
    from asrkit.errors import AsrkitError
    from asrkit.io.audio import AudioConfig
    from asrkit.lang.lexicon import LexiconConfig, format_unknown_words, scan_lexicon, unknown_words
    from asrkit.lang.spelling import Speller, could_match
    from asrkit.progress import log

    audio = AudioConfig(**reading)
    scan = scan_corpus(data, audio, need_text=not no_text)
    faults = check_scan(scan, sample_rate=sample_rate, config=audio, decode=True)
    if lexicon:
        typed = {u.id: u.words or () for u in scan.utterances}
        config = LexiconConfig(probabilities=probabilities)
        entries, lexicon_faults = scan_lexicon(lexicon, config, needed=could_match(typed.values()))
        speller = Speller(entries)
        transcripts = {key: speller.training_words(words) for key, words in typed.items()}
        faults += lexicon_faults
        if entries and (unknown := unknown_words(transcripts, entries)):
            click.echo(format_unknown_words(unknown).encode(), nl=False)
            message = f"{lexicon}: lacks {len(unknown)} word(s) of the transcripts. Add them, or correct the text."
            faults.append(Fault(message, fatal=False))
    for fault in faults:
        log.warning("%s: %s", "error" if fault.fatal else "warning", fault.message)
    errors = sum(fault.fatal for fault in faults)
    summary = (
        f"{data}: {len(scan.utterances)} utterance(s), {len({u.speaker for u in scan.utterances})} speaker(s), "
        f"{errors} error(s), {len(faults) - errors} warning(s)."
    )
    if errors:
        raise AsrkitError(summary)
    log.info(summary)


@click.command()
@click.argument("folder", type=FOLDER)
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--no-text", is_flag=True, help="Accept audio without transcripts.")
@tier_option
def import_folder(folder: Path, out: Path, no_text: bool, tiers: tuple[str, ...]) -> None:
    """Make a data directory from a folder of audio.

    Each audio file in FOLDER has a transcript of the same name: .txt, .lab, .TextGrid, .eaf, .srt or .vtt. Each named
    tier, or else each subfolder, is a speaker. The tables in OUT point to the audio where it is.

    \b
    Example: asrkit import-folder recordings data/train
    """
    from asrkit.data.datadir import write_data_dir
    from asrkit.data.folder import read_folder
    from asrkit.io.audio import AudioConfig
    from asrkit.progress import log

    utterances = read_folder(folder, need_text=not no_text, config=AudioConfig(tiers=tiers))
    write_data_dir(out, utterances)
    log.info("%s: %d utterance(s), %d speaker(s).", out, len(utterances), len({u.speaker for u in utterances}))


@click.command()
@click.argument("data", type=FOLDER)
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--exact-letters", is_flag=True, help="Keep capitals and all punctuation as letters of their own.")
@tier_option
def letter_lexicon(data: Path, out: Path, exact_letters: bool, tiers: tuple[str, ...]) -> None:
    """Write a lexicon that uses letters as phones.

    It holds every word in the transcripts of DATA, a data directory or a folder of audio.

    \b
    Example: asrkit letter-lexicon data/train lexicon.txt
    """
    from asrkit.data.folder import read_corpus
    from asrkit.errors import AsrkitError
    from asrkit.io.files import write_text
    from asrkit.lang import lexicon
    from asrkit.progress import log

    utterances = read_corpus(data, allow_pipes=True, tiers=tiers)  # Reading the tables runs no command.
    entries = lexicon.letter_lexicon_of((utterance.words or () for utterance in utterances), exact_letters)
    text = lexicon.format_lexicon(entries, probabilities=out.name.lower() == "lexiconp.txt")
    if out.exists() and out.read_bytes() != text.encode():
        raise AsrkitError(f"{out}: already exists, with other content. Remove it, or name another file.")
    write_text(out, text)
    log.info("%s: %d word(s), %d letter(s).", out, len(entries), len(lexicon.phones_of(entries)) - 1)


COMMANDS: list[click.Command] = [validate, import_folder, letter_lexicon]
