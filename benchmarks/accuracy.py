"""Train Kaldi's GMM systems at their best on a recipe's corpus, and compare asrkit's with them by paired tests.

    ./run.sh --recipe an4 --folds 3 --work-dir WORK --systems tri,tri-lda-mllt,tri-lda-mllt-sat,best,best-adapted
    KALDI_BIN=... KALDI_EGS=... python benchmarks/accuracy.py WORK/corpus OUT --folds 3 --sizes 500,3000 --ours WORK

Kaldi needs sox. Its hypotheses are kept, and a system that has them is not trained again. Those behind
docs/results.md are in benchmarks/kaldi_hypotheses/.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

import click
from kaldi import JOBS, Kaldi
from kaldi_best import Ladder, Peer, System

from asrkit.cli import main
from asrkit.data.datadir import Utterance, read_data_dir, read_table
from asrkit.io.files import write_text
from asrkit.lang.lexicon import read_lexicon
from asrkit.scoring import compare, score
from asrkit.training.recognition import format_transcripts

FOLDER = click.Path(file_okay=False, path_type=Path)
# Each of our systems, and its peer.
PEERS: dict[str, Callable[[Peer], System]] = {
    "tri-lda-mllt": lambda peer: peer.plain("lda-mllt"),
    "tri-lda-mllt-sat": lambda peer: peer.plain("sat"),
    "tri": lambda peer: peer.plain("tri"),
    "best-adapted": lambda peer: peer.best(by_speaker=True),
    "best": lambda peer: peer.best(by_speaker=False),
}


def splits(corpus: Path, folds: int) -> Iterator[dict[str, Sequence[Utterance]]]:
    """As a recipe makes them."""
    sets = {table.parent.name: read_data_dir(table.parent) for table in corpus.glob("*/text")}
    if not folds:
        yield {name: sets[name] for name in ("train", "dev", "test")}
        return
    pool = {each.id: each for utterances in sets.values() for each in utterances}.values()
    enrolled = {each.id for each in sets.pop("adapt", [])}
    speakers = sorted({each.speaker for utterances in sets.values() for each in utterances})
    for tested in (set(speakers[fold::folds]) for fold in range(folds)):
        test = [each for each in pool if each.speaker in tested and each.id not in enrolled]
        yield {"train": [each for each in pool if each.speaker not in tested], "test": test}


@click.command(help=__doc__)
@click.argument("corpus", type=FOLDER)
@click.argument("out", type=FOLDER)
@click.option("--ours", type=FOLDER, help="The work folder of asrkit's run.")
@click.option("--kept", type=FOLDER, help="The folder of Kaldi's hypotheses.  [default: OUT/hyp]")
@click.option("--merge-homophones", is_flag=True, help="Score words that have the same pronunciations as one.")
@click.option("--folds", default=0)
@click.option("--lm", type=click.Path(path_type=Path), help="In place of the corpus's lm.arpa.")
@click.option("--sizes", multiple=True, help="LEAVES,GAUSSIANS to try; may be repeated. The first aligns for all.")
@click.option("--only", multiple=True, type=click.Choice(list(PEERS)))
@click.option("--mmi/--no-mmi", default=True, help="Try MMI, which takes hours with a large vocabulary.")
@click.option("--nj", default=JOBS)
def command(
    corpus: Path,
    out: Path,
    ours: Path | None,
    kept: Path | None,
    merge_homophones: bool,
    folds: int,
    lm: Path | None,
    sizes: list[str],
    only: list[str],
    mmi: bool,
    nj: int,
) -> None:
    lexicon = read_lexicon(corpus / "lexicon.txt")
    spellings = {tuple(entries): word for word, entries in lexicon.items()}

    def scored(words: Sequence[str]) -> list[str]:
        return [spellings[tuple(lexicon[word])] if merge_homophones and word in lexicon else word for word in words]

    divided = list(splits(corpus, folds))
    kaldis = [Kaldi(out / f"split-{index + 1}", nj) for index in range(len(divided))]

    @cache
    def peer() -> Peer:
        arpa = lm or next(corpus.glob("lm.arpa"), None)
        tried = [(int(leaves), int(gaussians)) for leaves, gaussians in (size.split(",") for size in sizes)]
        return Peer([Ladder(*each, lexicon, arpa, tried[0]) for each in zip(kaldis, divided, strict=True)], tried, mmi)

    tested = [each for sets in divided for each in sets["test"]]
    references, speakers = {u.id: scored(u.words or ()) for u in tested}, {u.id: u.speaker for u in tested}
    for name in only or PEERS:
        if not (file := (kept or out / "hyp") / f"{name}.txt").exists():
            system = PEERS[name](peer())
            write_text(file, format_transcripts(peer().hypotheses(system)))
            click.echo(f"The peer of {name} is {system}")
        theirs, *own = (
            score(references, {key: scored(line.split()) for key, line in read_table(path).items()}, speakers)
            for path in (file, *(ours.glob(f"hyp/{name}.txt") if ours else ()))
        )
        click.echo(f"{name}: Kaldi {theirs}")
        for result in own:
            test = compare(result, theirs)
            click.echo(
                f"{name}: asrkit {result}; {result.errors / theirs.errors - 1:+.0%} errors, {test.difference:+.2f} "
                f"points ({test.interval[0]:+.2f}, {test.interval[1]:+.2f}), p = {test.p_value:.2g}"
            )
    if usages := [usage for kaldi in kaldis for usage in kaldi.usages.values()]:
        click.echo(f"Kaldi took {sum(usage.cpu_seconds for usage in usages):.0f} CPU seconds")


if __name__ == "__main__":
    main(command)
