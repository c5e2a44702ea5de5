"""Time each task through each interface, on some English speech and on ten times as much. Run nothing else meanwhile.

    python benchmarks/interfaces.py DATA OUT

DATA is a data directory of 16 kHz sentences, such as LibriSpeech's.
"""

import os
import shutil
import sys
from itertools import pairwise
from pathlib import Path

import click
import numpy as np
import soundfile
from measure import ASRKIT, ROOT, measure

from asrkit.data.datadir import Utterance, read_data_dir
from asrkit.io.audio import read_audio

RATE = 16_000
PYTHON = [sys.executable, "-c"]
RECIPE = ["--recipe", "custom", "--train-dir", "clips", "--test-dir", "../1/clips", "--letters", "--work-dir", "out"]
TASKS: dict[str, list[object]] = {
    "features": [*ASRKIT, "features", "clips", "out"],
    "align": [*ASRKIT, "align", "english", "clips", "out"],
    "align, Python": [*PYTHON, "import asrkit; asrkit.align('english', 'clips', out='out')"],
    "align, one recording": [*ASRKIT, "align", "english", "whole", "out"],
    "transcribe": [*ASRKIT, "transcribe", "english", "clips"],
    "transcribe, Python": [*PYTHON, "import asrkit; asrkit.transcribe('english', 'clips', confidences=False)"],
    "transcribe, one recording": [*ASRKIT, "transcribe", "english", "whole"],
    "transcribe, with confidences": [*ASRKIT, "transcribe", "english", "clips", "--format", "json"],
    "transcribe, MBR, N-best, lattices": [
        *(*ASRKIT, "transcribe", "english", "clips"),
        *("--mbr", "--nbest", 5, "--lattices", "out"),
    ],
    "adapt": [*ASRKIT, "adapt", "english", "clips", "out"],
    "train an aligner": [*ASRKIT, "train", "clips", "out", "--letters"],
    "train an aligner, Python": [*PYTHON, "import asrkit; asrkit.train('clips', None, 'aligner')"],
    "train and test base, run.sh": [ROOT / "run.sh", *RECIPE, "--systems", "base"],
}


def write_corpus(utterances: list[Utterance], minutes: float, folder: Path) -> None:
    """The first sentences, a file each in `clips`, and end to end in `whole`."""
    signals, ends = [], [0]
    for each in utterances:
        assert each.audio
        if ends[-1] >= minutes * 60 * RATE:
            break
        signals.append(read_audio(each.audio, RATE).astype(np.int16))
        ends.append(ends[-1] + len(signals[-1]))
    samples, texts = np.concatenate(signals), [" ".join(each.words or ()) for each in utterances[: len(signals)]]
    files = {"whole/all": (samples, " ".join(texts))}
    for each, text, (begin, end) in zip(utterances, texts, pairwise(ends), strict=False):
        files[f"clips/{each.speaker}/{each.id}"] = samples[begin:end], text
    for name, (audio, text) in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / f"{name}.wav", audio, RATE)
        (folder / f"{name}.txt").write_text(text)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--minutes", default=3.0, help="Of the smaller input.")
@click.option("--only", multiple=True, type=click.Choice(list(TASKS)))
def main(data: Path, out: Path, minutes: float, only: list[str]) -> None:
    os.environ["ASRKIT_PYTHON"], utterances = sys.executable, read_data_dir(data)
    for times in (1, 10):
        write_corpus(utterances, times * minutes, out / str(times))
    for task in only or TASKS:
        usages = []
        for folder in (out / "1", out / "1", out / "10"):  # The first run fills the caches.
            shutil.rmtree(folder / "out", ignore_errors=True)
            usages.append(measure(TASKS[task], cwd=folder))
        click.echo(f"{task}: " + "; ".join(f"{each.seconds:.1f} s, {each.peak_mb:.0f} MB" for each in usages[1:]))


if __name__ == "__main__":
    main()
