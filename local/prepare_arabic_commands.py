"""Prepare the Arabic Speech Commands corpus (Ghandoura, Hjabo and Al Dakkak, 2021).

The lexicon beside this file is model-transcribed from the authors' IPA table. No Arabic speaker has checked it.
"""

import re
from itertools import cycle
from pathlib import Path

import click
from common import find_corpus, prepare_command, utterance, write_corpus

from asrkit.cli import main
from asrkit.data.datadir import Utterance
from asrkit.errors import AsrkitError
from asrkit.io.download import Archive
from asrkit.io.files import read_lines
from asrkit.lang.lexicon import read_lexicon

ARCHIVE = Archive(
    name="arabic-commands-72f3438",
    url="https://github.com/abdulkaderghandoura/arabic-speech-commands-dataset/archive/"
    "72f3438212ff6cf8fbe5ae8068361840646429bd.tar.gz",
    digest="db7fa6424d0a3498eb4bc8350890b8b0ee40b71bd207eb307e9bcf835b27dce1",
    files=("train.csv", "val.csv", "test.csv", "dataset/*/*.wav"),
)
LISTS = {"train": "train.csv", "dev": "val.csv", "test": "test.csv"}
ENROLMENT_ROUNDS = 5
_COPY_OF_A_TEST_TAKE = "00000007-receive-03"  # The same samples as round 6.
_ROW = re.compile(r"(?P<file>dataset/(?P<gloss>[^/]+)/(?P<speaker>\d+)_NO_(?P<round>\d+)\.wav),.*")


def _read_list(corpus: Path, name: str) -> list[tuple[int, Utterance]]:
    """Each recording with its round."""
    recordings = []
    for number, line in read_lines(corpus / name):
        if row := _ROW.fullmatch(line):
            word = row["gloss"].replace(" ", "_")
            item = utterance(row["speaker"], f"{word}-{row['round']}", [word], corpus / row["file"])
            recordings.append((int(row["round"]), item))
        elif line != "file,class":
            raise AsrkitError(
                f"{corpus / name}:{number}: expected dataset/WORD/SPEAKER_NO_ROUND.wav,WORD. Copy the corpus again."
            )
    return recordings


@prepare_command
@click.option("--other-half", is_flag=True, help="Each speaker enrols on the words that they otherwise do not.")
def command(out: Path, corpus_dir: Path | None, download_dir: Path, seed: int, other_half: bool) -> None:
    """Write Arabic Speech Commands into OUT, with the authors' split of speakers.

    Each speaker enrols on half of the words, in rounds 1 to 5; dev and test hold all words, in rounds 6 to 10.

    Example: python local/prepare_arabic_commands.py data --corpus-dir corpora/arabic
    """
    corpus = find_corpus(corpus_dir, ARCHIVE, download_dir, ("dataset", *LISTS.values()))
    sets: dict[str, list[Utterance]] = {name: [] for name in (*LISTS, "adapt")}
    lexicon = read_lexicon(Path(__file__).with_name("arabic_commands_lexicon.txt"))
    halves = [{(word,) for word in sorted(lexicon)[first::2]} for first in (0, 1)]
    if other_half:
        halves.reverse()
    for name, listing in LISTS.items():
        recordings = _read_list(corpus, listing)
        enrolled = dict(zip(sorted({item.speaker for _, item in recordings}), cycle(halves)))
        for round_number, item in recordings:
            if name == "train" or round_number > ENROLMENT_ROUNDS:
                sets[name].append(item)
            is_enrolled = round_number <= ENROLMENT_ROUNDS and item.words in enrolled[item.speaker]
            if is_enrolled and item.id != _COPY_OF_A_TEST_TAKE:
                sets["adapt"].append(item)
    write_corpus(out, sets, lexicon)


if __name__ == "__main__":
    main(command)
