"""Corpora with hand-placed phone boundaries, laid out as a user would bring them, and in two halves.

The speakers, or languages, are sorted by name. Settings are chosen on the first half, and figures come from the second.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import soundfile
from praatio import textgrid

from asrkit.english import cmudict_path
from asrkit.lang.lexicon import format_lexicon, read_lexicon

Interval = tuple[str, float, float]
TIMIT_RATE = 16000
# TIMIT's labels in CMUdict's phones, so that edit distance can pair them.
_TO_CMUDICT = {
    "ax": "ah", "ax-h": "ah", "ix": "ih", "axr": "er", "ux": "uw", "hv": "hh", "dx": "t", "nx": "n",
    "el": "l", "em": "m", "en": "n", "eng": "ng",
}  # fmt: skip
_RELEASES = {"bcl": ("b",), "dcl": ("d", "jh"), "gcl": ("g",), "pcl": ("p",), "tcl": ("t", "ch"), "kcl": ("k",)}
_NOT_PHONES = ("h#", "pau", "epi", "q")


class LabelledCorpus(NamedTuple):
    """`labels` are by `speaker/recording`."""

    audio: Path
    lexicon: Path
    labels: dict[str, list[Interval]]

    def speakers(self, half: str) -> list[str]:
        names = sorted({key.partition("/")[0] for key in self.labels})
        return names[: len(names) // 2] if half == "dev" else names[len(names) // 2 :]


def timit_phones(path: Path) -> list[Interval]:
    """Each closure is joined to its release. One with no release is the stop itself."""
    phones, previous = [], ""
    for first, last, label in map(str.split, path.read_text().splitlines()):
        start, end = int(first) / TIMIT_RATE, int(last) / TIMIT_RATE
        if label in _RELEASES.get(previous, ()):
            phones[-1] = label.upper(), phones[-1][1], end
        elif label not in _NOT_PHONES:
            phones.append((_RELEASES.get(label, [_TO_CMUDICT.get(label, label)])[0].upper(), start, end))
        previous = label
    return phones


def write_cmudict(path: Path, words: Iterable[str]) -> None:
    """Those of the words that CMUdict has, with its stress marks."""
    lexicon = read_lexicon(cmudict_path(), wanted=set(words).__contains__)
    path.write_text(format_lexicon(lexicon, probabilities=False))


def timit_sample(source: Path, scratch: Path) -> LabelledCorpus:
    """The transcripts are the typed sentences, with their capitals and punctuation."""
    labels, words = {}, set()
    for path in sorted(source.glob("*/*.phn")):
        key = f"{path.parent.name}/{path.stem}"
        target = scratch / "audio" / f"{key}.wav"
        target.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(target, *soundfile.read(path.with_suffix(".wav"), dtype="int16"))  # MFA cannot read SPHERE.
        target.with_suffix(".lab").write_text(path.with_suffix(".txt").read_text().split(maxsplit=2)[2])
        words.update(path.with_suffix(".wrd").read_text().split()[2::3])
        labels[key] = timit_phones(path)
    write_cmudict(scratch / "lexicon.txt", words)
    return LabelledCorpus(scratch / "audio", scratch / "lexicon.txt", labels)


def field_words(source: Path) -> LabelledCorpus:
    return LabelledCorpus(source / "audio", source / "lexicon.txt", read_phone_tiers(source / "labels"))


def read_phone_tiers(folder: Path) -> dict[str, list[Interval]]:
    """The second tier of each TextGrid, without stress marks."""
    found = {}
    for path in sorted(folder.glob("*/*.TextGrid")):
        entries = textgrid.openTextgrid(str(path), includeEmptyIntervals=False).tiers[1].entries
        found[f"{path.parent.name}/{path.stem}"] = [(label.rstrip("012"), start, end) for start, end, label in entries]
    return found


def librispeech(source: Path, scratch: Path, minutes: float) -> tuple[Path, Path]:
    """A corpus and its lexicon: sentences from each speaker in turn, of which CMUdict has every word."""
    known = {line.split()[0] for line in cmudict_path().read_text().splitlines()}
    sentences = []
    for speaker in sorted(path for path in source.iterdir() if path.is_dir()):
        lines = [(path, line) for path in sorted(speaker.glob("*/*.txt")) for line in path.read_text().splitlines()]
        own = [(path.parent / f"{line.split()[0]}.flac", line.lower().split()[1:]) for path, line in lines]
        sentences += [(turn, *each) for turn, each in enumerate(each for each in own if known.issuperset(each[1]))]
    seconds, vocabulary = 0.0, set()
    for _, path, words in sorted(sentences):
        if seconds >= 60 * minutes:
            break
        target = scratch / "audio" / path.parents[1].name / path.name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
        target.with_suffix(".lab").write_text(" ".join(words))
        seconds += soundfile.info(path).duration
        vocabulary.update(words)
    write_cmudict(scratch / "lexicon.txt", vocabulary)
    return scratch / "audio", scratch / "lexicon.txt"
