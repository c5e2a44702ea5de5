"""Confidences under grammars of four words.

    python benchmarks/confidence.py DATA MODEL... [--half dev] [--utterances 400] [--no-filler]

Each utterance of the data directory is recognised twice: with up to three of its words in the grammar, and with none.
A word is right if the forced alignment has it at its middle. Speakers alternate between `dev` and `test`.
"""

from pathlib import Path
from unittest import mock

import click
import numpy as np
from scipy.stats import binomtest

import asrkit
from asrkit.data.datadir import read_data_dir
from asrkit.decode.confidence import Competitor
from asrkit.decode.decoder import Decoder, Grammar
from asrkit.decode.words import Extras, decode_words
from asrkit.io.audio import read_audio
from asrkit.lang.ngram import uniform_ngram
from asrkit.steps.vocabulary import speller_for

GRAMMAR_WORDS = 4


def judged(recognizer: asrkit.Recognizer, examples: list[asrkit.Example]) -> tuple[np.ndarray, np.ndarray]:
    """Each recognised word's confidence, and whether it is right."""
    model, rng, rows = recognizer.model, np.random.default_rng(0), []
    transcripts = [example.transcript for example in examples]
    lexicon = speller_for(recognizer, transcripts, None).lexicon(word for words in transcripts for word in words)
    examples = [example for example in examples if set(example.transcript) <= lexicon.keys()]
    isolated, competitor = max(map(len, transcripts)) == 1, Competitor.of(model)
    for example, aligned in zip(examples, asrkit.align(recognizer, examples, nj=1), strict=True):
        frames, said = model.pipeline.apply(example.features), sorted(set(example.transcript))
        for inside in (rng.permutation(said)[: GRAMMAR_WORDS - 1].tolist(), []):
            others = rng.choice(sorted(lexicon.keys() - said), GRAMMAR_WORDS - len(inside), replace=False).tolist()
            decoder = Decoder.build(Grammar(uniform_ngram(inside + others), isolated), lexicon, model)
            for token in decode_words(
                frames, model, decoder, recognizer.decode, Extras(confidences=True), competitor
            ).tokens:
                middle = (token.begin + token.end) / 2 * recognizer.front_end.frame_shift
                is_right = any(word.text == token.text and word.start <= middle <= word.end for word in aligned.words)
                rows.append((token.confidence, is_right))
    confidences, are_right = np.array(rows).T
    return confidences, are_right.astype(bool)


def share(cases: np.ndarray) -> str:
    low, high = binomtest(int(cases.sum()), len(cases)).proportion_ci()
    return f"{100 * cases.mean():.1f} ({100 * low:.1f}, {100 * high:.1f}) of {len(cases)}"


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("folders", nargs=-1, required=True)
@click.option("--half", type=click.Choice(["dev", "test"]), default="test")
@click.option("--utterances", "count", default=400)
@click.option("--no-filler", is_flag=True)
def main(data: Path, folders: tuple[str, ...], half: str, count: int, no_filler: bool) -> None:
    if no_filler:
        mock.patch("asrkit.decode.confidence._in_grammar", return_value=1).start()
    utterances = read_data_dir(data)
    speakers = sorted({each.speaker for each in utterances})[half == "test" :: 2]
    utterances = [each for each in utterances if each.speaker in speakers]
    utterances = [utterances[index] for index in sorted(np.random.default_rng(0).permutation(len(utterances))[:count])]
    for folder in folders:
        recognizer = asrkit.Recognizer.load(folder)
        front_end = recognizer.front_end
        features = front_end.compute_batch([read_audio(each.audio, front_end.sample_rate) for each in utterances])
        examples = [asrkit.Example(each.id, own, each.words) for each, own in zip(utterances, features, strict=True)]
        confidences, are_right = judged(recognizer, examples)
        wrong, right = share(confidences[~are_right] >= 0.9), share(confidences[are_right] > 0.5)
        print(f"{folder}: % of wrong words at 0.9 or more {wrong}; % of right words above 0.5 {right}")


if __name__ == "__main__":
    main()
