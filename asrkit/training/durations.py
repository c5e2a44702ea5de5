"""Giving a model its phones' durations."""

from dataclasses import replace
from pathlib import Path

from asrkit.hmm.durations import estimate_durations
from asrkit.model.align import align_shard
from asrkit.model.statistics import duration_stats
from asrkit.training.training_set import MODEL_FILE, TrainedModel, TrainingSet


def with_durations(data: TrainingSet, start: TrainedModel, beam: float) -> TrainedModel:
    def make(folder: Path) -> list[float]:
        model = start.load()
        alignments = data.space.jobs.keep(align_shard, data.shards(), model=model, beam=beam)
        stats = data.space.jobs.total(duration_stats, data.shards(), alignments, tree=model.tree)
        replace(model, durations=estimate_durations(stats, model.tree)).save(folder / MODEL_FILE)
        return start.step.value

    return TrainedModel(start.name, data.space.step(f"{start.name}-durations", [start.key, beam], make))
