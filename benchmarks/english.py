"""Word errors of the `english` model on LibriSpeech's dev-clean, before and after `adapt`.

    python benchmarks/english.py DEV_CLEAN [dev]

It takes every fifth speaker, from the third on or, with `dev`, from the first. Each enrols on five sentences, and is
tested on the next five.
"""

import sys
from pathlib import Path

import numpy as np
from rapidfuzz.distance import Levenshtein

import asrkit

_SENTENCES = 5


def sentences_of(speaker: Path) -> list[asrkit.Example]:
    lines = [(path, line) for path in sorted(speaker.glob("*/*.txt")) for line in path.read_text().splitlines()]
    examples = []
    for path, line in lines[: 2 * _SENTENCES]:
        key, *words = line.lower().split()
        examples.append(asrkit.Example(key, asrkit.compute_features(path.with_name(f"{key}.flac")), words, "speaker"))
    return examples


def errors(model: asrkit.Recognizer, examples: list[asrkit.Example]) -> int:
    pairs = zip(examples, asrkit.transcribe(model, examples, confidences=False), strict=True)
    return sum(Levenshtein.distance(example.transcript, result.text.split()) for example, result in pairs)


def main(part: Path, is_dev: bool) -> None:
    english, rows = asrkit.Recognizer.load("english"), []
    known = set(english.grammar.ngram.words)
    for speaker in sorted(path for path in part.iterdir() if path.is_dir())[0 if is_dev else 2 :: 5]:
        examples = sentences_of(speaker)
        enrolment, test = examples[:_SENTENCES], examples[_SENTENCES:]
        (adapted,) = asrkit.adapt_models(english, enrolment).values()
        words = [word for example in test for word in example.transcript]
        rows.append((errors(english, test), errors(adapted, test), sum(w not in known for w in words), len(words)))
    table = np.array(rows)
    resampled = table[np.random.default_rng(0).integers(len(table), size=(2000, len(table)))].sum(axis=1)
    print(f"{len(table)} speakers, {table[:, -1].sum()} words; 95% intervals over speakers")
    for column, name in enumerate(["word errors", "after adapt", "words outside the grammar"]):
        low, high = np.percentile(100 * resampled[:, column] / resampled[:, -1], [2.5, 97.5])
        print(f"{name}: {100 * table[:, column].sum() / table[:, -1].sum():.1f}% ({low:.1f}, {high:.1f})")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:] == ["dev"])
