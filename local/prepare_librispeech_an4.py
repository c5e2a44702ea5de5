"""Prepare a test across corpora: train on LibriSpeech, and recognise AN4, whose microphone and words differ."""

from pathlib import Path

import click
import numpy as np
import prepare_an4
from cmudict_lexicon import add_regular_forms, read_cmudict
from common import FOLDER, find_corpus, prepare_command, text_of, write_corpus
from prepare_librispeech import TRAIN, read_librispeech

from asrkit.cli import main
from asrkit.data.datadir import Utterance
from asrkit.lang.lexicon import read_lexicon

SPEAKERS_PER_DEV_SPEAKER = 8


def split_speakers(utterances: list[Utterance], seed: int) -> dict[str, list[Utterance]]:
    """Half of each speaker's utterances are for enrolment. The others go to dev or to test, by speaker."""
    random = np.random.default_rng(seed)
    by_speaker: dict[str, list[Utterance]] = {}
    for item in sorted(utterances, key=lambda item: item.id):
        by_speaker.setdefault(item.speaker, []).append(item)
    dev_speakers = random.permutation(list(by_speaker))[: max(1, len(by_speaker) // SPEAKERS_PER_DEV_SPEAKER)]
    sets: dict[str, list[Utterance]] = {"dev": [], "test": [], "adapt": []}
    for speaker, spoken in by_speaker.items():
        shuffled = [spoken[index] for index in random.permutation(len(spoken))]
        sets["adapt"] += shuffled[: len(spoken) // 2]
        sets["dev" if speaker in dev_speakers else "test"] += shuffled[len(spoken) // 2 :]
    return sets


@prepare_command
@click.option("--an4-dir", type=FOLDER, help="AN4's top folder, if you have it already.")
def command(out: Path, corpus_dir: Path | None, download_dir: Path, seed: int, an4_dir: Path | None) -> None:
    """Write LibriSpeech's train-clean-5 as train, and all of AN4 as dev, test and adapt, into OUT.

    Example: python local/prepare_librispeech_an4.py data --corpus-dir corpora/LibriSpeech --an4-dir corpora/an4
    """
    an4 = find_corpus(an4_dir, prepare_an4.ARCHIVE, download_dir, prepare_an4.CONTENTS, "--an4-dir")
    train = read_librispeech(TRAIN, corpus_dir, download_dir)
    recognised = prepare_an4.read_an4_set(an4, "train") + prepare_an4.read_an4_set(an4, "test")
    lexicon = read_lexicon(an4 / "etc/an4.dic") | read_cmudict()
    add_regular_forms(lexicon, (word for item in train for word in item.words or ()))
    write_corpus(
        out,
        {"train": train, **split_speakers(recognised, seed)},
        lexicon,
        {"lm.arpa": text_of(an4 / "etc/an4.lm")},
    )


if __name__ == "__main__":
    main(command)
