"""Maximum-likelihood training, from a flat start or from another model's alignment."""

from contextlib import suppress
from pathlib import Path

from asrkit.errors import AsrkitError
from asrkit.features.pipeline import FeaturePipeline
from asrkit.io.files import load_arrays, save_arrays
from asrkit.model.acoustic import FORMAT_VERSION, AcousticModel
from asrkit.model.train import TrainConfig, Training, train
from asrkit.progress import log
from asrkit.training.alignment import AlignedSet
from asrkit.training.training_set import MODEL_FILE, TrainedModel, TrainingSet
from asrkit.tree.tree import Tree


def train_model(
    name: str,
    data: TrainingSet,
    pipeline: FeaturePipeline,
    config: TrainConfig,
    aligned: AlignedSet | None = None,
    tree: Tree | None = None,
) -> TrainedModel:
    """Monophones, unless a tree is given. A run that was killed goes on from its last pass."""

    def make(folder: Path) -> list[float]:
        data.space.announce(f"Training {name}")
        checkpoint = folder / "checkpoint.npz"
        start = Training(AcousticModel.untrained(data.vocabulary.phones, pipeline, tree))
        # A missing or damaged checkpoint means starting from the first pass.
        with suppress(AsrkitError):
            arrays = load_arrays(checkpoint, FORMAT_VERSION)
            start = Training(AcousticModel.from_arrays(arrays, checkpoint), tuple(arrays["curve"].tolist()))
            log.info(f"Resuming after pass {len(start.curve)}")

        def save(training: Training) -> None:
            save_arrays(checkpoint, FORMAT_VERSION, training.model.to_arrays() | {"curve": training.curve})

        alignments, has_loudness = aligned.columns()[1] if aligned else None, data.front_end.starts_with_loudness
        model, curve = train(start, data.shards(), alignments, config, data.space.jobs, data.seed, save, has_loudness)
        model.save(folder / MODEL_FILE)
        return list(curve)

    inputs = [data.key, aligned.key if aligned else None, pipeline, tree, config, data.seed]
    return TrainedModel(name, data.space.step(name, inputs, make))
