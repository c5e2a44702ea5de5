"""One step of asrkit's as a process of its own, so that it can be timed beside the Kaldi program that does the same.

    python benchmarks/one_step.py WORK DATA CONFIG ACTION [ARGUMENT...]

WORK is a work folder in which stage 2 is done, and DATA holds train/, test/, lexicon.txt and perhaps lm.arpa.
"""

import json
from pathlib import Path

import click
from msgspec.structs import replace

from asrkit.adapt.fmllr import FmllrConfig, FmllrPrior
from asrkit.adapt.frames import FrameAdaptation, adapt_shard
from asrkit.adapt.mllr import MllrConfig, adapt_to_speaker
from asrkit.cli import main
from asrkit.io.files import save_arrays
from asrkit.jobs import Jobs
from asrkit.model.align import align_shard
from asrkit.model.shards import Shard
from asrkit.recognizer import Recognizer, save_speakers
from asrkit.scoring import count_errors
from asrkit.steps import derive
from asrkit.steps.corpus import Corpus, Inputs
from asrkit.steps.enrol import by_speaker
from asrkit.steps.experiment import Experiment
from asrkit.steps.recognise import recognise, recognizer_of
from asrkit.steps.settings import load_settings
from asrkit.steps.splits import Split
from asrkit.steps.systems import parts_of
from asrkit.steps.trainer import load_model
from asrkit.steps.work import Work


def train(experiment: Experiment, out: Path, name: str) -> int:
    """Tree, transform and model, from base's alignment."""
    parts, trainer = parts_of(name), experiment.task.trainer
    spec = experiment.candidates(parts)[0]
    done = trainer.model(spec)
    if parts.extra == "sat":
        done = derive.adaptively_trained(trainer, spec, done)
    recognizer_of(done, experiment.task.words, experiment.task, trainer.settings.decode).save(out / name)
    return load_model(done).gmm.n_gaussians


def align(experiment: Experiment, out: Path) -> None:
    trainer = experiment.task.trainer
    aligned = trainer.jobs.map(align_shard, trainer.shards(), model=load_model(trainer.base), beam=100)
    save_arrays(out / "aligned.npz", 1, {f"shard{index}": each.labels for index, each in enumerate(aligned)})


def mllr(experiment: Experiment, out: Path) -> None:
    """One pass for each training speaker, on known alignments."""
    trainer, config = experiment.task.trainer, MllrConfig(passes=1, variances=False)
    model, shards, alignments = load_model(trainer.base), [], []
    for shard, alignment in zip(trainer.local_shards(), trainer.alignments(), strict=True):
        edges = shard.bounds[shard.speaker_starts]
        for index, clips in enumerate(by_speaker(shard.clips).values()):
            shards.append([Shard(clips, {})])
            alignments.append([alignment._replace(labels=alignment.labels[edges[index] : edges[index + 1]])])
    found = trainer.jobs.map(lambda own, known: adapt_to_speaker(own, model, config, known), shards, alignments)
    save_speakers(out / "mllr.npz", {str(index): transform for index, transform in enumerate(found)})


def fmllr(experiment: Experiment, out: Path) -> None:
    """One update for each training speaker, on known alignments."""
    trainer = experiment.task.trainer
    model, config = load_model(trainer.base), FmllrConfig(updates=1, iterations=20, silence_step=1)
    adaptation = FrameAdaptation(model, FmllrPrior.plain(model), config, per_speaker=True)
    adapted = trainer.jobs.map(adapt_shard, trainer.shards(), trainer.alignments(), adaptation=adaptation)
    save_arrays(out / "fmllr.npz", 1, {f"shard{n}": shard.transforms.matrices for n, shard in enumerate(adapted)})


def decode(experiment: Experiment, out: Path, model: str, beam: str = "") -> int:
    """The errors on the test set."""
    recognizer, clips = Recognizer.load(Path(model)), experiment.split.test.clips
    config = replace(recognizer.decode, beam=float(beam or recognizer.decode.beam))
    heard = recognise(recognizer, clips, experiment.corpus.jobs, config)
    return sum(count_errors(clip.words, heard[clip.id]) for clip in clips)


@click.command(help=__doc__)
@click.argument("work", type=Path)
@click.argument("data", type=Path)
@click.argument("config", type=Path)
@click.argument("action", type=click.Choice(["train", "align", "mllr", "fmllr", "decode"]))
@click.argument("arguments", nargs=-1)
def command(work: Path, data: Path, config: Path, action: str, arguments: tuple[str, ...]) -> None:
    for stage in (3, 4, 5) if action == "train" else ():
        Work(work, stage, redo=True)
    arpa = data / "lm.arpa"
    inputs = Inputs(
        {name: data / name for name in ("train", "test")}, data / "lexicon.txt", arpa if arpa.exists() else None
    )
    experiment = Experiment(Split(Corpus(inputs, load_settings([config]), Work(work, 0), Jobs())))
    (work / "out").mkdir(exist_ok=True)
    (work / "out" / "value.json").write_text(json.dumps(globals()[action](experiment, work / "out", *arguments)))


if __name__ == "__main__":
    main(command)
