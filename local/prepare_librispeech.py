"""Prepare two parts of LibriSpeech (Panayotov, Chen, Povey and Khudanpur, 2015)."""

from pathlib import Path

import click
from cmudict_lexicon import add_regular_forms, read_cmudict
from common import find_corpus, prepare_command, utterance, write_corpus

from asrkit.cli import main
from asrkit.data.datadir import Utterance
from asrkit.io.download import Archive
from asrkit.io.files import read_lines

_OPENSLR = "https://www.openslr.org/resources"
TRAIN = Archive("librispeech-train-clean-5", f"{_OPENSLR}/31/train-clean-5.tar.gz", "5df7d4e78065366204ca6845bb08f490")
TEST = Archive("librispeech-dev-clean", f"{_OPENSLR}/12/dev-clean.tar.gz", "42e2234ba48799c1f50f24a7926300a1")
_DEV_STEP, _TEST_STEP = 8, 4  # Of a half's sentences, these leave 20 and 40 minutes.


def read_librispeech(archive: Archive, corpus_dir: Path | None, download_dir: Path) -> list[Utterance]:
    """One part, laid out as PART/SPEAKER/CHAPTER/."""
    part = archive.name.removeprefix("librispeech-")
    corpus = find_corpus(corpus_dir, archive, download_dir, [part])
    utterances = []
    for transcript in sorted((corpus / part).glob("*/*/[0-9]*.trans.txt")):
        for _, line in read_lines(transcript):
            key, *words = line.split()
            speaker, _, name = key.partition("-")
            utterances.append(utterance(speaker, name, words, transcript.with_name(f"{key}.flac")))
    return utterances


def halves(utterances: list[Utterance]) -> dict[str, list[Utterance]]:
    """Development sentences from every other speaker, in sorted order, and test sentences from the rest."""
    tuning = set(sorted({item.speaker for item in utterances})[::2])
    return {
        "dev": [item for item in utterances if item.speaker in tuning][::_DEV_STEP],
        "test": [item for item in utterances if item.speaker not in tuning][::_TEST_STEP],
    }


@prepare_command
@click.option("--halves", "in_halves", is_flag=True, help="Take dev and test from two halves of dev-clean's speakers.")
def command(out: Path, corpus_dir: Path | None, download_dir: Path, seed: int, in_halves: bool) -> None:
    """Write train-clean-5 as train, dev-clean as test, and a lexicon from CMUdict into OUT.

    Example: python local/prepare_librispeech.py data --corpus-dir corpora/LibriSpeech
    """
    train, test = (read_librispeech(archive, corpus_dir, download_dir) for archive in (TRAIN, TEST))
    lexicon = read_cmudict()
    # Words are scored in halves, so there the lexicon may not learn which ones the test has.
    add_regular_forms(lexicon, (word for item in (train if in_halves else train + test) for word in item.words or ()))
    write_corpus(out, {"train": train, **(halves(test) if in_halves else {"test": test})}, lexicon)


if __name__ == "__main__":
    main(command)
