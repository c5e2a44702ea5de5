"""One step of asrkit's as a process of its own, so that it can be timed beside the Kaldi program that does the same.

    python benchmarks/one_step.py WORK DATA CONFIG ACTION [ARGUMENT...]

WORK is a work folder in which stage 2 is done, and DATA holds train/, test/, lexicon.txt and perhaps lm.arpa.
"""

import json
from pathlib import Path

import click

from asrkit.adapt.fmllr import FmllrConfig, FmllrPrior
from asrkit.adapt.frames import FrameAdaptation, adapt_shard
from asrkit.adapt.mllr import MllrConfig, adapt_to_speaker
from asrkit.cli import main
from asrkit.corpus.config import CorpusFiles
from asrkit.corpus.corpus import Corpus
from asrkit.corpus.features import FeatureStore
from asrkit.io.files import save_arrays
from asrkit.jobs import Jobs
from asrkit.model.align import align_shard
from asrkit.model.shards import Shard
from asrkit.recipe.experiment import Experiment
from asrkit.recipe.grid import Grid
from asrkit.recipe.settings import load_settings
from asrkit.recognizer import Recognizer, save_speakers
from asrkit.scoring import count_errors
from asrkit.training.alignment import AlignedSet
from asrkit.training.enrolment import by_speaker
from asrkit.training.recognition import recognise
from asrkit.workdir.steps import WorkDir


def base_alignment(experiment: Experiment) -> AlignedSet:
    return experiment.builder.aligned(experiment.base(), experiment.base())


def train(experiment: Experiment, out: Path, name: str) -> int:
    """Tree, transform and model, from base's alignment."""
    builder = experiment.builder
    recognizer = builder.in_language(experiment.tuner.sized(experiment.system(name)), builder.words()).load()
    recognizer.save(out / name)
    return recognizer.model.gmm.n_gaussians


def align(experiment: Experiment, out: Path) -> None:
    data, base, _ = base_alignment(experiment)
    aligned = data.space.jobs.map(align_shard, data.shards(), model=base.load(), beam=100)
    save_arrays(out / "aligned.npz", 1, {f"shard{index}": each.labels for index, each in enumerate(aligned)})


def mllr(experiment: Experiment, out: Path) -> None:
    """One pass for each training speaker, on known alignments."""
    aligned, config = base_alignment(experiment), MllrConfig(passes=1, variances=False)
    model, shards, alignments = aligned.aligner.load(), [], []
    for shard, alignment in zip(aligned.data.local_shards(), aligned.alignments(), strict=True):
        edges = shard.bounds[shard.speaker_starts]
        for index, clips in enumerate(by_speaker(shard.clips).values()):
            shards.append([Shard(clips, {})])
            alignments.append([alignment._replace(labels=alignment.labels[edges[index] : edges[index + 1]])])
    found = experiment.space.jobs.map(
        lambda own, known: adapt_to_speaker(own, model, config, known), shards, alignments
    )
    save_speakers(out / "mllr.npz", {str(index): transform for index, transform in enumerate(found)})


def fmllr(experiment: Experiment, out: Path) -> None:
    """One update for each training speaker, on known alignments."""
    aligned, config = base_alignment(experiment), FmllrConfig(updates=1, iterations=20, silence_step=1)
    model = aligned.aligner.load()
    adaptation = FrameAdaptation(model, FmllrPrior.plain(model), config, per_speaker=True)
    adapted = experiment.space.jobs.map(adapt_shard, *aligned.columns(), adaptation=adaptation)
    save_arrays(out / "fmllr.npz", 1, {f"shard{n}": shard.transforms.matrices for n, shard in enumerate(adapted)})


def decode(experiment: Experiment, out: Path, model: str) -> int:
    """The errors on the test set."""
    recognizer, clips = Recognizer.load(Path(model)), experiment.test.speech(experiment.base()).clips
    hypotheses = recognise(recognizer, clips, recognizer.decode, experiment.space.jobs)
    return sum(count_errors(clip.words, hypotheses[clip.id]) for clip in clips)


@click.command(help=__doc__)
@click.argument("work", type=Path)
@click.argument("data", type=Path)
@click.argument("config", type=Path)
@click.argument("action", type=click.Choice(["train", "align", "mllr", "fmllr", "decode"]))
@click.argument("arguments", nargs=-1)
def command(work: Path, data: Path, config: Path, action: str, arguments: tuple[str, ...]) -> None:
    arpa, settings, steps = data / "lm.arpa", load_settings([config]), WorkDir(work)
    sets = {name: data / name for name in ("train", "test")}
    files = CorpusFiles(sets, data / "lexicon.txt", arpa if arpa.exists() else None)
    corpus = Corpus(files, settings.audio, steps, Jobs())
    (experiment,) = Grid(settings, {}, FeatureStore(corpus, corpus.default_front_end(settings.mfcc)))
    steps.enter_stage(4, redo=action == "train")
    (work / "out").mkdir(exist_ok=True)
    (work / "out" / "value.json").write_text(json.dumps(globals()[action](experiment, work / "out", *arguments)))


if __name__ == "__main__":
    main(command)
