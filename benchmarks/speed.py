"""Time every feature beside its peer, and print a line of JSON for each. Run nothing else meanwhile.

    KALDI_BIN=... KALDI_EGS=... python benchmarks/speed.py OUT --an4 DIR --arabic-commands DIR --librispeech DIR

Kaldi's finished steps in OUT are not repeated. docs/speed.md has the figures.
"""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import alignment
import alone
import click
import phone_pairs
import transforms
from beside_kaldi import Comparison, Row
from measure import ROOT, measure, versus

from asrkit.phone_pairs import Tokens
from asrkit.recipe.settings import PAPER_SYSTEMS

BESIDE_KALDI = ("mfcc", "mono", "adaptation", "tied", "sat", "decoding")
WORK = (*BESIDE_KALDI, "transforms", "recipes", "whole-word", "scale", "aligner", "phone-pairs", "kernels", "demo")
FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


def corpus_rows(name: str, source: Path, out: Path, wanted: set[str], timit_sample: Path | None) -> Iterator[Row]:
    both = Comparison(name, source, out)
    for work in BESIDE_KALDI:
        if work in wanted:
            yield from getattr(both, work)()
    if "transforms" in wanted:
        both.kaldi.align("mono")
        yield from transforms.run(both.kaldi.folder, out / "transforms")
    if name == "an4" and "recipes" in wanted:
        for systems in (",".join(PAPER_SYSTEMS), "best,best-adapted"):
            usage, rates = alone.recipe(name, source, out / "recipe", systems)
            yield {"work": "recipe, beside Kaldi's three systems", **versus(usage, both.kaldi_recipe()), "wer": rates}
    if name == "arabic-commands" and "whole-word" in wanted:
        yield from alone.whole_words(both.data / "train")
    if name == "librispeech":
        if "scale" in wanted:
            yield from alone.scale(both.data, both.work / "data" / "train", out / "scale")
        run = [ROOT / "run.sh", "--recipe", name, "--corpus-dir", source, "--work-dir", out / "recipe"]
        if "aligner" in wanted and timit_sample:
            shutil.rmtree(out / "aligner", ignore_errors=True)
            yield from alignment.run(Path("english"), timit_sample, out / "aligner")
        if "phone-pairs" in wanted:
            usage = measure([*run, "--systems", "phone-pairs", "--stop-stage", 6])
            yield {
                "work": "recipe with the phone-pair study",
                "seconds": round(usage.seconds),
                "peak_mb": round(usage.peak_mb),
            }
            yield phone_pairs.run(
                *(Tokens.load(out / f"recipe/train/phone-pairs/{part}_tokens.npz") for part in ("train", "dev"))
            )


@click.command(help=__doc__)
@click.argument("out", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.option("--an4", type=FOLDER)
@click.option("--arabic-commands", type=FOLDER)
@click.option("--librispeech", type=FOLDER)
@click.option("--timit-sample", type=FOLDER, help="For word boundaries; needs --librispeech and pocketsphinx.")
@click.option("--only", type=click.Choice(WORK), multiple=True)
def main(out: Path, timit_sample: Path | None, only: tuple[str, ...], **corpora: Path | None) -> None:
    os.environ["ASRKIT_PYTHON"], wanted = sys.executable, set(only or WORK)
    for key, source in corpora.items():
        name = key.replace("_", "-")
        for row in corpus_rows(name, source, out / name, wanted, timit_sample) if source else ():
            click.echo(json.dumps({"corpus": name} | row))
    for work, rows in (("kernels", alone.kernels()), ("demo", alone.demo(out / "demo"))):
        for row in rows if work in wanted else ():
            click.echo(json.dumps(row))


if __name__ == "__main__":
    main()
