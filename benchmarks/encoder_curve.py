"""Errors of `best` against minutes of training speech, on MFCCs and on an encoder. Prints a Markdown table.

    python benchmarks/encoder_curve.py CORPUS SPEAKERS...

CORPUS is a recipe's `corpus/` folder. Each row trains on so many evenly spread speakers of its training set, and tunes
on some of them.
"""

import tempfile
from pathlib import Path

import click

import asrkit
from asrkit.data.datadir import read_data_dir, write_data_dir
from asrkit.io.audio import AudioConfig, audio_info


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("sizes", type=int, nargs=-1, required=True)
@click.option("--front-end", default="facebook/wav2vec2-base-960h")
def main(corpus: Path, sizes: tuple[int, ...], front_end: str) -> None:
    train, test = read_data_dir(corpus / "train"), read_data_dir(corpus / "test")
    references, speakers = {each.id: each.words for each in test}, {each.id: each.speaker for each in test}
    names, lm = sorted({each.speaker for each in train}), next(corpus.glob("lm.arpa"), None)
    click.echo("| Speakers | Minutes | MFCCs | Encoder | Change | Layer |\n|--:|--:|--:|--:|---|--:|")
    for size in sizes:
        chosen = {names[index * len(names) // size] for index in range(size)}
        subset, scores = [each for each in train if each.speaker in chosen], []
        with tempfile.TemporaryDirectory() as folder:
            write_data_dir(Path(folder), subset)
            for name in ("mfcc", front_end):
                model = asrkit.train(folder, corpus / "lexicon.txt", "best", lm=lm, front_end=name)
                found = {
                    each.id: each.text.split() for each in asrkit.transcribe(model, corpus / "test", confidences=False)
                }
                scores.append(asrkit.score(references, found, speakers))
        minutes = sum(audio_info(each.audio, AudioConfig()).seconds for each in subset) / 60
        change = asrkit.compare(scores[1], scores[0])
        click.echo(
            f"| {size} | {minutes:.0f} | {scores[0].wer:.2f} | {scores[1].wer:.2f} | {change.difference:+.2f} "
            f"({change.interval[0]:+.2f}, {change.interval[1]:+.2f}) | {model.front_end.layers[0]} |"
        )


if __name__ == "__main__":
    main()
