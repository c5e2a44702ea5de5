"""Measure what a training pass sends, returns and costs on a local Dask cluster."""

import time
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from asrkit.cli import main
from asrkit.data.folder import read_corpus
from asrkit.features.extraction import all_features
from asrkit.features.mfcc import MfccConfig
from asrkit.features.pipeline import FeaturePipeline
from asrkit.io.audio import AudioConfig
from asrkit.jobs import Jobs
from asrkit.jobs.cluster import open_cluster
from asrkit.lang.lexicon import phones_of, read_lexicon
from asrkit.model.acoustic import AcousticModel
from asrkit.model.shards import Clip, make_shards
from asrkit.model.train import TrainConfig, Training, train

PASSES = 10


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("lexicon_file", type=click.Path(exists=True, path_type=Path))
@click.option("--workers", default=2)
def command(data: Path, lexicon_file: Path, workers: int) -> None:
    """Train monophones on DATA, then measure further passes: an alignment and two updates each."""
    utterances, lexicon, threads = read_corpus(data), read_lexicon(lexicon_file), Jobs(workers)
    matrices = all_features(utterances, MfccConfig(), AudioConfig(), threads)
    clips = [Clip.of(u.id, m, u.words or (), u.speaker) for u, m in zip(utterances, matrices, strict=True)]
    shards, config = make_shards(clips, lexicon), TrainConfig()
    untrained = AcousticModel.untrained(phones_of(lexicon), FeaturePipeline.deltas(clips[0].dim, "utt"))
    trained = train(Training(untrained), shards, None, config, threads)
    hours, gaussians = sum(clip.n_frames for clip in clips) / 360_000, trained.model.gmm.n_gaussians
    click.echo(f"{hours:.2f} hours, {len(shards)} shards, {gaussians} Gaussians. For each pass:")

    def go_on(passes: int, placed: list[Any], jobs: Jobs) -> None:
        train(trained, placed, None, replace(config, passes=config.passes + passes), jobs)

    started = time.process_time()
    go_on(PASSES, shards, threads)
    click.echo(f"threads: {(time.process_time() - started) / PASSES:.3f} CPU s")

    with open_cluster("local", workers) as jobs:
        placed = jobs.keep(lambda shard: shard, shards)
        go_on(1, placed, jobs)  # Workers import, and make their frames and graphs.

        def counters() -> dict[str, float]:
            return {
                "MB sent": jobs.bytes_sent / 1e6,
                "MB returned": jobs.bytes_returned / 1e6,
                "CPU s in the driver and scheduler": time.process_time(),
                "CPU s in the workers": sum(jobs.client.run(time.process_time).values()),
                "s elapsed": time.perf_counter(),
            }

        before = counters()
        go_on(PASSES, placed, jobs)
        for name, value in counters().items():
            click.echo(f"cluster: {(value - before[name]) / PASSES:.3f} {name}")


if __name__ == "__main__":
    main(command)
