"""What the `prepare_*.py` scripts share: their options, finding a corpus, and writing the result."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import click

from asrkit.data.datadir import TABLES_RECORD, Utterance, write_data_dir
from asrkit.errors import AsrkitError
from asrkit.io.audio import AudioSource
from asrkit.io.download import Archive, download
from asrkit.io.files import read_lines
from asrkit.io.owned import OwnedFiles
from asrkit.lang.lexicon import Lexicon, format_lexicon
from asrkit.progress import log

FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)
_RECORD = ".prepared"
_SETS = ("train", "dev", "test", "adapt")


def prepare_command(function: Callable[..., None]) -> click.Command:
    """Make a command with the options that every recipe passes."""
    parameters = [
        click.Argument(["out"], type=FOLDER),
        click.Option(["--corpus-dir"], type=FOLDER, help="The corpus's top folder, if you have it already."),
        click.Option(["--download-dir"], type=FOLDER, default="downloads", help="Where downloads are kept."),
        click.Option(["--seed"], type=click.IntRange(0), default=0, help="Seed of any random choice."),
    ]
    settings = {"help_option_names": ["-h", "--help"], "show_default": True}
    return click.command(params=parameters, context_settings=settings)(function)


def find_corpus(
    given: Path | None, archive: Archive, download_dir: Path, contents: Sequence[str], option: str = "--corpus-dir"
) -> Path:
    """The folder that the user gave, or else the download, after checking that it has the `contents`."""
    folder = given or download(archive, download_dir, option)
    if missing := [name for name in contents if not (folder / name).exists()]:
        remedy = f"Give {option} the folder that holds {', '.join(contents)}" if given else "Remove it and run again"
        raise AsrkitError(f"{folder}: {f'has no {missing[0]}' if folder.is_dir() else 'no such folder'}. {remedy}.")
    return folder


def utterance(speaker: str, name: str, words: Iterable[str], audio: Path) -> Utterance:
    """A whole recording, with an id that sorts as Kaldi requires."""
    key = f"{speaker}-{name}"
    return Utterance(key, speaker, tuple(words), AudioSource(str(audio)), features=None, recording=key)


def text_of(path: Path) -> str:
    """A text file's lines, with plain line ends."""
    return "".join(f"{line}\n" for _, line in read_lines(path))


def write_corpus(
    out: Path, sets: Mapping[str, Sequence[Utterance]], lexicon: Lexicon, others: Mapping[str, str] | None = None
) -> None:
    """Write a data directory for each set, `lexicon.txt`, and other texts by relative path.

    What an earlier preparation wrote and this one does not is removed, as the recipe would take another corpus's
    `dev/` or `lm.arpa` for this one's.
    """
    if empty := [name for name, utterances in sets.items() if not utterances]:
        raise AsrkitError(f"The corpus has no utterances for the {empty[0]} set. Check that --corpus-dir is complete.")
    texts = {"lexicon.txt": format_lexicon(lexicon, probabilities=False), **(others or {})}
    owned = OwnedFiles(out, _RECORD)
    owned.check(texts)
    for name, utterances in sets.items():
        write_data_dir(out / name, utterances)
    owned.write(texts)
    for record in out.glob(f"*/{TABLES_RECORD}"):
        if record.parent.name in _SETS and record.parent.name not in sets:
            _remove_set(record.parent)
    sizes = (f"{name} {len(items)} ({len({item.speaker for item in items})})" for name, items in sets.items())
    log.info(f"Utterances (speakers): {', '.join(sizes)}")


def _remove_set(folder: Path) -> None:
    """Remove our tables in a data directory, and then the directory if nothing else is in it."""
    write_data_dir(folder, [])
    if list(folder.iterdir()) == [folder / TABLES_RECORD]:
        (folder / TABLES_RECORD).unlink()
        folder.rmdir()
