"""A user's own features of 1,024 columns."""

import numpy as np
from recipe_runs import QUICK

import asrkit
from asrkit.data.datadir import read_data_dir
from asrkit.features.pipeline import FeaturePipeline


def test_a_transform_can_go_before_a_pipeline():
    rng = np.random.default_rng(0)
    frames, rows, pipeline = rng.normal(size=(30, 7)), rng.normal(size=(3, 7)), FeaturePipeline.deltas(3)
    np.testing.assert_allclose(pipeline.after(rows).apply(frames), pipeline.apply(frames @ rows.T), atol=1e-4)


def test_wide_features_are_reduced_inside_the_model(tiny_corpus):
    rng = np.random.default_rng(0)
    mixing, deltas = rng.normal(size=(39, 1024)), FeaturePipeline.deltas(13)

    def examples(name, step):
        for each in read_data_dir(tiny_corpus / name)[::step]:
            frames = deltas.apply(asrkit.compute_features(each.audio.path)) @ mixing
            yield asrkit.Example(each.id, frames + rng.normal(size=frames.shape), each.words, each.speaker)

    lexicon, test = tiny_corpus / "lexicon.txt", list(examples("test", 3))
    model = asrkit.train(examples("train", 1), lexicon, "base", settings=QUICK, front_end=None)
    assert model.model.pipeline.matrix.shape == (128, 1024)
    found = {each.id: tuple(each.text.split()) for each in asrkit.transcribe(model, test)}
    assert np.mean([found[each.id] == each.transcript for each in test]) > 0.7
