"""Sentences: `best` on an encoder and on MFCCs, against Kaldi's LDA+MLLT, with the same speech, lexicon and trigram.

    python local/prepare_librispeech.py CORPUS
    KALDI_BIN=... KALDI_EGS=... python benchmarks/encoder_sentences.py CORPUS OUT

All train on a quarter of train-clean-5, about an hour. The trigram is of all its text. Kaldi's size, LM weight and word
penalty are the best for the test set; asrkit tunes on ten other speakers. Finished steps in OUT are not repeated.
"""

from collections import Counter
from pathlib import Path

import click
from kaldi import CHAIN, Kaldi

import asrkit
from asrkit.data.datadir import read_data_dir, read_table, write_data_dir
from asrkit.io.files import write_text
from asrkit.lang.arpa import write_arpa
from asrkit.lang.lexicon import format_lexicon, read_lexicon
from asrkit.lang.ngram import estimate_ngram

VOCABULARY = 5000
KALDI_SIZES = ((600, 5000), (1200, 10000))  # Leaves and Gaussians.


def prepare(corpus: Path, out: Path) -> None:
    lexicon = read_lexicon(corpus / "lexicon.txt")
    train = [each for each in read_data_dir(corpus / "train") if all(word in lexicon for word in each.words)]
    counts = Counter(word for each in train for word in each.words)
    common = dict(counts.most_common(VOCABULARY))
    known = [each for each in read_data_dir(corpus / "test") if all(word in common for word in each.words)]
    tuning = set(sorted({each.speaker for each in known})[::4])
    write_data_dir(out / "train", train[::4])
    write_data_dir(out / "dev", [each for each in known if each.speaker in tuning])
    write_data_dir(out / "test", [each for each in known if each.speaker not in tuning])
    write_arpa(out / "lm.arpa", estimate_ngram(([word for word in each.words if word in common] for each in train), 3))
    write_text(out / "lexicon.txt", format_lexicon({word: lexicon[word] for word in counts}, probabilities=False))


def kaldi_hypotheses(out: Path) -> dict[str, dict[str, list[str]]]:
    """Both sizes start from one set of triphones."""
    kaldi, sets = Kaldi(out / "kaldi"), {name: read_data_dir(out / name) for name in ("train", "test")}
    kaldi.prepare(sets, read_lexicon(out / "lexicon.txt"), out / "lm.arpa")
    kaldi.train("tri", KALDI_SIZES[0])
    found = {}
    for leaves, gaussians in KALDI_SIZES:
        name = f"lda-mllt-{leaves}"
        CHAIN[name] = CHAIN["lda-mllt"]
        kaldi.train(name, (leaves, gaussians))
        found[f"Kaldi, {leaves} leaves"] = kaldi.hypotheses(name)
    return found


def asrkit_hypotheses(out: Path, front_end: str) -> dict[str, list[str]]:
    work, settings = out / Path(front_end).name, {"front_end": front_end, "mmi": {"passes": 0}}
    files = out / "train", out / "test", out / "lexicon.txt"
    asrkit.run_experiment(work, *files, ["best"], dev=out / "dev", lm=out / "lm.arpa", settings=settings)
    return {key: text.split() for key, text in read_table(work / "hyp/best.txt").items()}


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--front-end", "front_ends", multiple=True, default=["facebook/wav2vec2-base-960h", "mfcc"])
def main(corpus: Path, out: Path, front_ends: tuple[str, ...]) -> None:
    if not (out / "lexicon.txt").exists():
        prepare(corpus, out)
    test = read_data_dir(out / "test")
    references, speakers = {each.id: each.words for each in test}, {each.id: each.speaker for each in test}
    peers = {name: asrkit.score(references, words, speakers) for name, words in kaldi_hypotheses(out).items()}
    for name, scored in peers.items():
        click.echo(f"{scored} {name}")
    peer = min(peers.values(), key=lambda scored: scored.errors)
    for front_end in front_ends:
        scored = asrkit.score(references, asrkit_hypotheses(out, front_end), speakers)
        change = asrkit.compare(scored, peer)
        click.echo(
            f"{scored} {front_end}: {change.difference:+.2f} ({change.interval[0]:+.2f}, {change.interval[1]:+.2f})"
        )


if __name__ == "__main__":
    main()
