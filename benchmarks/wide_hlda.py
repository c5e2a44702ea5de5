"""Time `ManifoldHLDA` on synthetic frames as wide as a speech encoder's.

    python benchmarks/wide_hlda.py

The frames' spectrum falls as a power law, like wav2vec 2.0's. Classes and speakers differ in mean and in variance.
"""

import json
import pickle
import time

import click
import numpy as np

from asrkit.transforms import ManifoldHLDA


def synthetic_frames(n_frames: int, dim: int, n_classes: int, n_speakers: int) -> tuple[np.ndarray, ...]:
    """Float32 frames, their classes and their speakers."""
    random = np.random.default_rng(0)
    classes = random.choice(n_classes, n_frames, p=random.dirichlet(np.full(n_classes, 2)))
    speakers = np.sort(random.integers(n_speakers, size=n_frames))
    frames = random.standard_normal((n_frames, dim), np.float32)
    ranks = np.arange(1, dim + 1)
    for labels, count, strength in ((classes, n_classes, 1.0), (speakers, n_speakers, 0.3)):
        spread = strength / np.sqrt(1 + random.permutation(ranks) / 10)
        frames *= np.exp(0.5 * spread * random.normal(size=(count, dim))).astype(np.float32)[labels]
        frames += (spread**2 * random.normal(size=(count, dim))).astype(np.float32)[labels]
    mixing = np.linalg.qr(random.normal(size=(dim, dim))).Q * ranks[:, None] ** -0.6
    return frames @ mixing.astype(np.float32), classes, speakers


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--frames", default=250_000)
@click.option("--dim", default=768)
@click.option("--classes", default=100)
@click.option("--speakers", default=70)
@click.option("--components", type=int, help="Rows to keep; by default one fewer than the classes.")
def main(frames: int, dim: int, classes: int, speakers: int, components: int | None) -> None:
    data = synthetic_frames(frames, dim, classes, speakers)
    start = time.perf_counter()
    model = ManifoldHLDA(components).fit(*data)
    seconds = time.perf_counter() - start
    row = {"seconds": seconds, "iterations": model.n_iter_, "objective": model.objective_[-1]}
    click.echo(json.dumps(row | {"pickled_mb": len(pickle.dumps(model)) / 1e6}))


if __name__ == "__main__":
    main()
