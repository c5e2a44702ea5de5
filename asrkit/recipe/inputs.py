"""Early steps that no model needs: a check of the user's grammar, and base's frames for other tools."""

from pathlib import Path

import numpy as np

from asrkit.corpus.feature_archive import write_table
from asrkit.corpus.speech import Subset
from asrkit.decode.decoder import Decoder
from asrkit.model.acoustic import AcousticModel
from asrkit.model.shards import make_shards
from asrkit.recipe.experiment import Experiment


def check_grammar(experiment: Experiment) -> None:
    """Meet the faults of an ARPA model before training, not after it."""
    builder = experiment.builder
    words, pipeline = builder.words(), builder.input_pipeline(experiment.base())

    def make(_: Path) -> None:
        Decoder.build(words.grammar, words.lexicon, AcousticModel.untrained(builder.vocabulary.phones, pipeline))

    if builder.store.corpus.files.lm:
        builder.space.step("grammar-check", words.key, make)


def store_deltas(experiment: Experiment) -> None:
    """Write the frames that `base` sees. Training remakes them from feats.ark, which is quicker than reading."""
    builder, base, work = experiment.builder, experiment.base(), experiment.space.work
    pipeline, store = builder.input_pipeline(base), builder.store
    is_main = store.front_end_key(builder.front_end(base)) == store.front_end_key(store.main)

    def store_set(name: str) -> None:
        speech = builder.speech(Subset({name: store.corpus.sets[name].utterances}), base)

        def make(folder: Path) -> None:
            shards = make_shards(speech.clips, {}, 0)
            matrices = (part for shard in shards for part in np.split(shard.frames(pipeline), shard.bounds[1:-1]))
            ids = [clip.id for shard in shards for clip in shard.clips]
            write_table(folder, work.root / "data" / name, "deltas", ids, matrices)

        work.step(f"data/{name}/deltas", [speech.audio_key, pipeline], make, f"data/{name}")

    for name in store.corpus.sets:
        if experiment.settings.corpus.store_deltas and is_main and pipeline.context:
            store_set(name)
        else:
            work.discard(f"data/{name}/deltas")
