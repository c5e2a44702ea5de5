"""Generate a synthetic corpus shaped like the Manifold HLDA paper's test. `synthesis.py` sets its difficulty."""

import hashlib
import wave
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import synthesis
from common import prepare_command, utterance, write_corpus

from asrkit.cli import main
from asrkit.data.datadir import Utterance
from asrkit.io.files import atomic_write, write_text
from asrkit.lang.lexicon import Pronunciation
from asrkit.progress import log, progress

_TESTED = """
    BEAT B IY T, BIT B IH T, BET B EH T, BAT B AE T, BUT B AH T, BOOT B UW T, PIT P IH T, PET P EH T, POT P AA T,
    DEAN D IY N, DIN D IH N, DEN D EH N, MEAT M IY T, NEAT N IY T, MOON M UW N, NOON N UW N, SUM S AH M, SUN S AH N,
    SEAT S IY T, SHEET SH IY T, FEET F IY T, SIP S IH P, ZIP Z IH P, SHIP SH IH P, CAP K AE P, TAP T AE P,
    LOCK L AA K, ROCK R AA K, GOT G AA T, DOT D AA T
"""
_ENROLLED = """
    BEAD B IY D, KEEP K IY P, LEAF L IY F, TEASE T IY Z, BIG B IH G, FISH F IH SH, KISS K IH S, RIM R IH M,
    BELL B EH L, MESS M EH S, NECK N EH K, RED R EH D, SHED SH EH D, BAG B AE G, GAS G AE S, MAN M AE N,
    RASH R AE SH, TAB T AE B, BUZZ B AH Z, CUP K AH P, FUN F AH N, MUD M AH D, DOLL D AA L, MOP M AA P,
    SHOT SH AA T, FOOD F UW D, GOOSE G UW S, LOOP L UW P, TUNE T UW N, ZOOM Z UW M
"""
TEST_WORDS, ENROLMENT_WORDS = (
    {word: tuple(phones) for word, *phones in map(str.split, entries.split(","))} for entries in (_TESTED, _ENROLLED)
)
WORDS = TEST_WORDS | ENROLMENT_WORDS
SENTENCE_WORDS = (3, 6)
PAUSE_CHANCE = 0.25  # Between two words of a sentence.


class Size(NamedTuple):
    """Speakers by set, and what each one says."""

    speakers: dict[str, int]
    sentences: int
    test_words: int
    enrolment_words: int


SIZES = {
    "full": Size({"train": 16, "dev": 2, "test": 5}, sentences=27, test_words=100, enrolment_words=200),
    "tiny": Size({"train": 8, "dev": 2, "test": 2}, sentences=15, test_words=30, enrolment_words=40),
}


def _random(seed: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


def _transcripts(lengths: list[int], vocabulary: Iterable[str], random: np.random.Generator) -> list[list[str]]:
    """Deal words from shuffled copies of the vocabulary, so that all are about equally common."""
    words = (str(word) for _ in range(sum(lengths)) for word in random.permutation(list(vocabulary)))
    return [[next(words) for _ in range(length)] for length in lengths]


def _plan(folder: Path, size: Size, seed: int) -> dict[str, list[Utterance]]:
    sets: dict[str, list[Utterance]] = {name: [] for name in (*size.speakers, "adapt")}
    for group, count in size.speakers.items():
        for speaker in (f"{group}{number:02}" for number in range(1, count + 1)):
            random = _random(seed, f"words of {speaker}")
            if group == "train":
                lengths = random.integers(*SENTENCE_WORDS, size.sentences, endpoint=True).tolist()
                parts = [(group, "sentence", lengths, TEST_WORDS)]
            else:
                parts = [
                    (group, "word", [1] * size.test_words, TEST_WORDS),
                    ("adapt", "enrol", [1] * size.enrolment_words, ENROLMENT_WORDS),
                ]
            for name, kind, lengths, vocabulary in parts:
                for number, words in enumerate(_transcripts(lengths, vocabulary, random), 1):
                    label = f"{kind}{number:03}"
                    sets[name].append(utterance(speaker, label, words, folder / speaker / f"{label}.wav"))
    return sets


def _generate(recordings: dict[Path, Utterance], seed: int) -> None:
    speakers = {item.speaker for item in recordings.values()}
    voices = {speaker: synthesis.Voice(_random(seed, f"voice of {speaker}")) for speaker in speakers}
    for path, item in progress(recordings.items(), "Synthesising"):
        voice = voices[item.speaker]
        phones: list[str] = []
        for word in item.words or ():
            if phones and voice.random.random() < PAUSE_CHANCE:
                phones.append(synthesis.PAUSE)
            phones += WORDS[word]
        with atomic_write(path) as stream, wave.open(stream, "wb") as audio:
            audio.setparams((1, 2, synthesis.SAMPLE_RATE, 0, "NONE", ""))
            audio.writeframes(voice.say(phones).tobytes())


@prepare_command
@click.option("--size", type=click.Choice(list(SIZES)), default="full", help="tiny is for quick tests.")
def command(out: Path, corpus_dir: Path | None, download_dir: Path, seed: int, size: str) -> None:
    """Write synthetic speech into OUT: sentences to train on, and single words from new speakers, who enrol on others.

    Example: python local/prepare_demo.py data --seed 1
    """
    if corpus_dir:
        log.warning(f"The demo is synthetic and does not use {corpus_dir}. Choose that corpus with --recipe.")
    folder = out / "synthetic-audio"
    sets = _plan(folder, SIZES[size], seed)
    lexicon = {word: [Pronunciation(phones)] for word, phones in WORDS.items()}
    write_corpus(out, sets, lexicon, {"words.txt": "".join(f"{word}\n" for word in sorted(TEST_WORDS))})

    recordings = {Path(item.audio.path): item for items in sets.values() for item in items if item.audio}
    source = hashlib.sha256(Path(__file__).read_bytes() + Path(synthesis.__file__).read_bytes()).hexdigest()
    stamp, wanted = folder / "stamp", f"version 1, seed {seed}, size {size}, source {source}\n"
    if stamp.exists() and stamp.read_bytes() == wanted.encode() and all(map(Path.exists, recordings)):
        return
    log.info("Generating synthetic speech.")
    stamp.unlink(missing_ok=True)
    _generate(recordings, seed)
    write_text(stamp, wanted)


if __name__ == "__main__":
    main(command)
