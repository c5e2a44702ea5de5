"""Alignment of joined sentences whose transcript lacks a third of the speech, or has wrong words.

    python benchmarks/untranscribed.py MODEL DATA [--half dev] [--minutes 10] [--no-filler]

DATA is a data directory, or TIMIT's folders. Word times are judged by TIMIT's .wrd files, or else by the model's own
alignment of each sentence alone. Speakers alternate between `dev`, on which settings were chosen, and `test`.
"""

import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import click
import numpy as np
import soundfile

import asrkit
from asrkit.data.folder import read_corpus
from asrkit.decode import forced
from asrkit.io.audio import read_audio
from asrkit.steps.recordings import Transcript

RATE = 16000
TOLERANCE = 0.1
PLANTED = 20
without_filler = mock.patch.object(forced, "_FILLER_COSTS", forced._FILLER_COSTS[-1:])


class Sentence(NamedTuple):
    samples: np.ndarray
    words: list[str]
    times: np.ndarray  # (words, 2)


def align(model: asrkit.Recognizer, sentences: list[Sentence]) -> list[Transcript]:
    with tempfile.TemporaryDirectory() as folder:
        for index, (samples, words, _) in enumerate(sentences):
            soundfile.write(Path(folder, f"{index:05}.wav"), samples / 32768, RATE)
            Path(folder, f"{index:05}.txt").write_text(" ".join(words))
        return asrkit.align(model, folder, nj=1)


def times_of(result: Transcript) -> np.ndarray:
    return np.array([(word.start, word.end) for word in result.words])


def read_sentences(model: asrkit.Recognizer, data: Path, half: str, minutes: float) -> list[Sentence]:
    """About as much of each speaker, in order of speaker."""
    utterances, sentences = read_corpus(data), []
    speakers = sorted({each.speaker for each in utterances})[half == "test" :: 2]
    for speaker in speakers:
        left = minutes * 60 * RATE / len(speakers)
        for each in (each for each in utterances if each.speaker == speaker and left > 0):
            words, times = list(each.words), np.zeros((0, 2))
            if (labels := Path(each.audio.path).with_suffix(".wrd")).exists():
                rows = np.loadtxt(labels, str, ndmin=2)
                words, times = rows[:, 2].tolist(), rows[:, :2].astype(int) / RATE
            sentences.append(Sentence(read_audio(each.audio, RATE), words, times))
            left -= len(sentences[-1].samples)
    with without_filler:
        results = align(model, sentences)
    return [
        sentence if len(sentence.times) else sentence._replace(times=times_of(result))
        for sentence, result in zip(sentences, results, strict=True)
        if len(result.words) == len(sentence.words)
    ]


def joined(sentences: list[Sentence], kept: list[np.ndarray]) -> Sentence:
    """One recording, with only the words that are kept."""
    offsets = np.cumsum([0, *(len(sentence.samples) for sentence in sentences)]) / RATE
    words = np.concatenate([sentence.words for sentence in sentences])
    times = np.concatenate([sentence.times + offset for sentence, offset in zip(sentences, offsets, strict=False)])
    mask = np.concatenate(kept)
    return Sentence(np.concatenate([sentence.samples for sentence in sentences]), words[mask].tolist(), times[mask])


def conditions(sentences: list[Sentence], rng: np.random.Generator) -> dict[str, list[Sentence]]:
    def without(order: list[Sentence], is_missing: np.ndarray) -> Sentence:
        return joined(order, [np.full(len(s.words), not lacks) for s, lacks in zip(order, is_missing, strict=True)])

    def but_a_phrase(length: int) -> np.ndarray:
        place = np.arange(length) - rng.integers(length - length // 3 + 1)
        return (place < 0) | (place >= length // 3)

    count = len(sentences)
    thirds, mixed = np.arange(count) * 3 // count, [sentences[index] for index in rng.permutation(count)]
    return {
        "complete sentences, one by one": sentences,
        "complete, joined": [without(sentences, np.zeros(count, bool))],
        "sentences missing, same speaker": [without(sentences, rng.permutation(thirds) == 0)],
        "sentences missing, other speakers": [without(mixed, rng.permutation(thirds) == 0)],
        "first, middle or last third missing": [without(sentences, thirds == third) for third in range(3)],
        "a third of each sentence missing": [joined(sentences, [but_a_phrase(len(s.words)) for s in sentences])],
    }


def planted_ranks(model: asrkit.Recognizer, whole: Sentence, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """Replace a few words by others of the text. For each, how many right words fit worse; and of how many."""
    words, places = list(whole.words), rng.choice(len(whole.words), PLANTED, replace=False)
    for place in places:
        words[place] = rng.choice([word for word in whole.words if word != words[place]])
    (result,) = align(model, [whole._replace(words=words)])
    fits = np.array([word.fit for word in result.words])
    return np.searchsorted(np.sort(np.delete(fits, places)), fits[places]), len(fits) - PLANTED


@click.command(help=__doc__)
@click.argument("folder")
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--half", type=click.Choice(["dev", "test"]), default="test")
@click.option("--minutes", default=10.0)
@click.option("--no-filler", is_flag=True)
def main(folder: str, data: Path, half: str, minutes: float, no_filler: bool) -> None:
    model, rng = asrkit.Recognizer.load(folder), np.random.default_rng(0)
    sentences = read_sentences(model, data, half, minutes)
    if no_filler:
        without_filler.start()
    print(f"{len(sentences)} sentences, {sum(len(s.samples) for s in sentences) / RATE / 60:.1f} minutes")
    recordings, scores = conditions(sentences, rng), {}
    for name, own in recordings.items():
        results = align(model, own)
        pairs = [(times_of(result), each.times) for result, each in zip(results, own, strict=True) if not result.error]
        near = sum(np.sum(np.abs(found - true) <= TOLERANCE) for found, true in pairs)
        marks = [span.end - span.start for result in results for span in result.untranscribed]
        edges, scores[name] = sum(each.times.size for each in own), [r.score for r in results if not r.error]
        print(f"{name}: {100 * near / edges:.1f}% of {edges} edges; {len(marks)} marks, {sum(marks):.1f} s")
    others = sentences[len(sentences) // 2 + 1 :] + sentences
    swapped = [own._replace(words=other.words) for own, other in zip(sentences, others, strict=False)]
    wrong = align(model, [each for each, own in zip(swapped, sentences, strict=True) if each.words != own.words])
    lowest = np.percentile(scores["complete sentences, one by one"], 1)
    shown = sum(bool(result.error) or result.score < lowest for result in wrong)
    print(f"wrong transcripts that fail, or score below 99% of right ones ({lowest:.1f}): {shown} of {len(wrong)}")
    found = [planted_ranks(model, recordings["complete, joined"][0], rng) for _ in range(3)]
    ranks, count = np.concatenate([ranks for ranks, _ in found]), found[0][1]
    first, early = np.sum(ranks == 0), np.sum(ranks < count / 100)
    print(f"of {len(ranks)} wrong words among {count} right ones: {first} fit worst, {early} are in the worst 1%")


if __name__ == "__main__":
    main()
