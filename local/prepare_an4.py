"""Prepare CMU's AN4 corpus: spelled names, numbers and commands."""

from pathlib import Path

from common import find_corpus, prepare_command, text_of, utterance, write_corpus

from asrkit.cli import main
from asrkit.data.datadir import Utterance
from asrkit.errors import AsrkitError
from asrkit.io.download import Archive
from asrkit.io.files import read_lines
from asrkit.lang.lexicon import read_lexicon
from asrkit.lang.ngram import SENTENCE_END, SENTENCE_START

ARCHIVE = Archive(
    name="an4-b567d13",
    url="https://github.com/cmusphinx/an4/archive/b567d132f43304e70a2b2eca6077f22255311812.tar.gz",
    digest="4c4c7bb84898f25ab10b490b606e5826f832d09a960a21d8069d38b3bf82d131",
    files=("etc/an4.dic", "etc/an4.lm", "etc/an4_*.fileids", "etc/an4_*.transcription", "wav/*/*/*.wav"),
)
CONTENTS = ("etc/an4.dic", "wav")


def read_an4_set(corpus: Path, name: str) -> list[Utterance]:
    """The official `train` or `test` set."""
    listing, transcription = (corpus / f"etc/an4_{name}.{kind}" for kind in ("fileids", "transcription"))
    paths = [corpus / f"wav/{line}.wav" for _, line in read_lines(listing)]
    audio = {f"({path.stem})": path for path in paths}
    utterances = []
    for number, line in read_lines(transcription):
        *words, label = (word for word in line.split() if word not in (SENTENCE_START, SENTENCE_END))
        if label not in audio:
            raise AsrkitError(f"{transcription}:{number}: does not end in an (id) of {listing.name}. Copy AN4 again.")
        path = audio.pop(label)
        utterances.append(utterance(path.parent.name, path.stem, words, path))
    if audio:
        raise AsrkitError(f"{transcription}: has no line for {min(audio)}. Copy AN4 again.")
    return utterances


@prepare_command
def command(out: Path, corpus_dir: Path | None, download_dir: Path, seed: int) -> None:
    """Write AN4's official split, dictionary and language model into OUT.

    Example: python local/prepare_an4.py data --corpus-dir corpora/an4
    """
    corpus = find_corpus(corpus_dir, ARCHIVE, download_dir, CONTENTS)
    write_corpus(
        out,
        {name: read_an4_set(corpus, name) for name in ("train", "test")},
        read_lexicon(corpus / "etc/an4.dic"),
        {"lm.arpa": text_of(corpus / "etc/an4.lm")},
    )


if __name__ == "__main__":
    main(command)
