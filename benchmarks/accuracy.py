"""Compare a folded run of asrkit's with Kaldi's stock recipes on the same speakers and grammar, by paired tests.

    ./run.sh --recipe an4 --folds 3 --work-dir WORK
    KALDI_BIN=... KALDI_EGS=... python benchmarks/accuracy.py WORK OUT

Kaldi's LM weight and word penalty are the best for each fold's test set. Its finished steps in OUT are not repeated.
"""

import json
from collections import defaultdict
from pathlib import Path

import click
from kaldi import Kaldi

from asrkit.data.datadir import read_data_dir, read_table
from asrkit.lang.lexicon import read_lexicon
from asrkit.scoring import compare, score


@click.command(help=__doc__)
@click.argument("work", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
def main(work: Path, out: Path) -> None:
    corpus = work / "corpus"
    pool = {item.id: item for table in corpus.glob("*/text") for item in read_data_dir(table.parent)}
    lexicon, arpa = read_lexicon(corpus / "lexicon.txt"), next(corpus.glob("lm.arpa"), None)
    heard: dict[str, dict[str, list[str]]] = defaultdict(dict)
    scored = [pool[key] for key in read_table(work / "hyp" / "reference")]
    folds = json.loads((work / "results.json").read_text())["run"]["folds"]
    for fold in range(1, folds + 1):
        tested = set(sorted({item.speaker for item in scored})[fold - 1 :: folds])
        test = [item for item in scored if item.speaker in tested]
        sets = {"train": [item for item in pool.values() if item.speaker not in tested], "test": test}
        for means, systems in (("utt", ("mono", "tri", "lda-mllt")), ("spk", ("sat",))):
            kaldi = Kaldi(out / f"kaldi-{means}-{fold}")
            kaldi.prepare(sets, lexicon, arpa, per_speaker=means == "spk")
            for system in systems:
                heard[f"Kaldi {system}"] |= kaldi.hypotheses(system)
    for name in ("base", "best", "best-adapted", "mllr-100"):
        if (path := work / "hyp" / f"{name}.txt").exists():
            heard[name] = {key: text.split() for key, text in read_table(path).items()}

    references, speakers = {key: pool[key].words for key in heard["base"]}, {u.id: u.speaker for u in pool.values()}
    scores = {name: score(references, words, speakers) for name, words in heard.items()}
    for name, result in scores.items():
        click.echo(f"{result} {name}")
    stock = min(("Kaldi mono", "Kaldi tri", "Kaldi lda-mllt"), key=lambda name: scores[name].errors)
    pairs = [
        ("base", "Kaldi mono"),
        ("best", stock),
        ("best-adapted", "Kaldi sat"),
        ("best", "base"),
        ("best", "mllr-100"),
    ]
    for ours, theirs in pairs:
        if ours in scores and theirs in scores:
            test, change = compare(scores[ours], scores[theirs]), scores[ours].errors / scores[theirs].errors - 1
            low, high = test.interval
            click.echo(
                f"{ours} against {theirs}: {change:+.0%} errors, "
                f"{test.difference:+.2f} points ({low:+.2f} to {high:+.2f}), p = {test.p_value:.2g}"
            )


if __name__ == "__main__":
    main()
