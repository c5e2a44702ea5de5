"""Errors of `best` and of monophones when there are few training speakers. Prints a Markdown table.

    python benchmarks/few_speakers.py CORPUS SPEAKERS... [--sample-rate 8000] [--words zero,one,two]

CORPUS is a recipe's `corpus/` folder. Each row trains on so many evenly spread speakers of its training set, and tests
the speakers of its other sets.
"""

import tempfile
from pathlib import Path

import click

import asrkit
from asrkit.data.datadir import read_data_dir, read_table, write_data_dir

PAIRS = (("best", "base"), ("best-adapted", "mllr-unsupervised"))


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("sizes", type=int, nargs=-1, required=True)
@click.option("--sample-rate", default=16000)
@click.option("--words", default="", help="Keep only the utterances that are one of these.")
@click.option("--nj", type=int)
def main(corpus: Path, sizes: tuple[int, ...], sample_rate: int, words: str, nj: int | None) -> None:
    def read(*names: str) -> list:
        utterances = (each for name in names if (corpus / name).exists() for each in read_data_dir(corpus / name))
        return [each for each in utterances if not words or each.words[0] in words.split(",")]

    train, test = read("train"), read("dev", "test")
    references, speakers = {each.id: each.words for each in test}, {each.id: each.speaker for each in test}
    names, systems = sorted({each.speaker for each in train}), [name for pair in PAIRS for name in pair]
    click.echo("| Speakers | " + " | ".join(f"`{other}` | `{name}`" for name, other in PAIRS) + " |")
    for size in sizes:
        chosen = {names[index * len(names) // size] for index in range(size)}
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            write_data_dir(folder / "train", [each for each in train if each.speaker in chosen])
            write_data_dir(folder / "test", test)
            (folder / "words").write_text(words.replace(",", "\n"))
            asrkit.run_experiment(
                *(folder / name for name in ("work", "train", "test")),
                corpus / "lexicon.txt",
                systems,
                lm=next(corpus.glob("lm.arpa"), None),
                words=folder / "words" if words else None,
                settings={"mfcc": {"sample_rate": sample_rate}},
                nj=nj,
            )
            heard = {name: read_table(folder / f"work/hyp/{name}.txt") for name in systems}
        scores = {
            name: asrkit.score(references, {key: line.split() for key, line in table.items()}, speakers)
            for name, table in heard.items()
        }
        cells = []
        for name, other in PAIRS:
            low, high = asrkit.compare(scores[name], scores[other]).interval
            cells += [f"{scores[other].wer:.1f}", f"{scores[name].wer:.1f} ({low:+.1f}, {high:+.1f})"]
        click.echo(f"| {size} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
