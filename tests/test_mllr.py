from dataclasses import replace

import numpy as np
import pytest
from planted import LEXICON, corpus, random_model

import asrkit
from asrkit.adapt import mllr, regression
from asrkit.adapt.mllr import MllrConfig, adapt_to_speaker, estimate_mllr, state_coverage
from asrkit.adapt.regression import RegressionTree
from asrkit.data.datadir import read_data_dir
from asrkit.decode.decoder import DecodeConfig, Decoder, Grammar, decode_shard
from asrkit.gmm.stats import GmmStats
from asrkit.io.files import save_arrays
from asrkit.lang.ngram import uniform_ngram
from asrkit.model.acoustic import combine
from asrkit.model.align import align_shard
from asrkit.model.shards import Clip, Shard
from asrkit.recognizer import load_speakers, save_speakers


@pytest.fixture(scope="module")
def model():
    return random_model(np.random.default_rng(0), dim=4, mixtures=2, spread=3)


@pytest.fixture(scope="module")
def planted(model):
    """A speaker's matrix, their true model, and their speech."""
    rng = np.random.default_rng(5)
    matrix, gmm = np.eye(4, 5) + 0.1 * rng.normal(size=(4, 5)), model.gmm
    gmm = replace(gmm, means=gmm.means @ matrix[:, :-1].T + matrix[:, -1], variances=1.3 * gmm.variances)
    return matrix, gmm, corpus(rng, replace(model, gmm=gmm), 600)


def projected(model, matrix):
    gmm = replace(model.gmm, means=model.gmm.means @ matrix.T, variances=model.gmm.variances @ matrix.T**2)
    return replace(model, pipeline=model.pipeline.then(matrix), gmm=gmm)


def test_a_planted_transform_is_recovered(model, planted):
    matrix, truth, clips = planted
    plain = adapt_to_speaker([Shard(clips, LEXICON)], model, MllrConfig(depth=0, prior_frames=1, offset_variance=0))
    assert plain.matrices == pytest.approx(matrix[None], abs=0.05) and not plain.offsets.any()
    adapted = adapt_to_speaker([Shard(clips, LEXICON)], model).apply(model).gmm
    assert np.abs(adapted.means - truth.means).mean() < 0.25 * np.abs(model.gmm.means - truth.means).mean()
    assert (adapted.variances / model.gmm.variances).mean() == pytest.approx(1.3, abs=0.08)


def test_speech_that_cannot_be_aligned_changes_nothing(model):
    adapted = adapt_to_speaker([Shard([Clip.of("u", np.ones((2, 4)), "c")], LEXICON)], model).apply(model).gmm
    assert np.array_equal(adapted.means, model.gmm.means) and np.array_equal(adapted.variances, model.gmm.variances)


def test_the_means_are_those_of_one_dense_gaussian_process(model, monkeypatch):
    monkeypatch.setattr(regression, "_MAX_NEIGHBOURHOOD", 10)
    rng, gmm, config = np.random.default_rng(1), model.gmm, MllrConfig(min_frames=0, prior_frames=20)
    counts, shifts = rng.integers(4, size=gmm.n_gaussians) * 5.0, rng.normal(size=gmm.means.shape)
    centres = gmm.means + shifts
    stats = GmmStats(counts[:, None] * np.column_stack([centres, centres**2 + 1, np.ones(len(counts))]))
    tree = RegressionTree.build(gmm, 1)

    found = estimate_mllr(stats, tree, 0.4, config).apply(model).gmm.means

    gaps = gmm.means - np.average(gmm.means, axis=0, weights=gmm.weights)
    linear = gaps @ np.linalg.solve(np.cov(gaps.T, aweights=gmm.weights, bias=True), gaps.T) / 20 + mllr._BIAS_VARIANCE
    is_silence, seen = gmm.pdf_of < 3, counts > 0
    prior = linear * (1 + (is_silence[:, None] == is_silence))
    for members, correlations in tree.neighbourhoods:
        prior[np.ix_(members, members)] += config.offset_variance * correlations
    noise = np.diag(mllr._CONTEXT_VARIANCE + 1 / counts[seen])
    prior *= 0.5**2  # At this coverage.
    expected = prior[:, seen] @ np.linalg.solve(prior[seen][:, seen] + noise, shifts[seen])
    assert len(tree.neighbourhoods) > 2 and found == pytest.approx(gmm.means + expected, abs=2e-3)


def test_coverage_counts_states_of_speech_and_not_frames(model):
    assert state_coverage(np.repeat([1e6, 1e6, 0, 0], 3), model.tree) == pytest.approx(1 / 3, abs=1e-5)


def test_repeats_of_a_few_transcripts_are_no_new_evidence(model, planted):
    few = list({clip.words: clip for clip in planted[2]}.values())[:5]
    once, often = (adapt_to_speaker([Shard(few * n, LEXICON)], model).apply(model).gmm for n in (1, 40))
    assert np.abs(once.means - model.gmm.means).max() > 0.1 and often.means == pytest.approx(once.means, abs=0.01)


def test_a_projection_to_more_dimensions_is_adapted_as_before_it(model, planted):
    projection = np.vstack([np.eye(4), np.random.default_rng(2).normal(size=(3, 4))])
    wide = projected(model, projection)
    moves = adapt_to_speaker([Shard(planted[2][:60], LEXICON)], wide).apply(wide).gmm.means - wide.gmm.means
    assert RegressionTree.build(wide.gmm, 0).regressors.shape[1] == 5
    assert np.abs(moves).mean() > 0.2 and moves == pytest.approx(moves[:, :4] @ projection.T, abs=0.01)


def test_each_stream_is_adapted_as_it_would_be_alone(model, planted):
    shards, streams = [Shard(planted[2][:60], LEXICON)], [projected(model, np.eye(2, 4)), model]
    alignments, both = [align_shard(shards[0], model)], combine(streams)
    together = adapt_to_speaker(shards, both, MllrConfig(), alignments).apply(both).gmm
    apart = combine([adapt_to_speaker(shards, each, MllrConfig(), alignments).apply(each) for each in streams]).gmm
    assert together.means == pytest.approx(apart.means) and together.variances == pytest.approx(apart.variances)


def test_stored_transforms_of_both_versions_give_their_model(model, planted, tmp_path):
    gmm, classes = model.gmm, (model.gmm.pdf_of > 2).astype(np.int16)
    old = {"matrices_0": [np.eye(4, 5), 2 * np.eye(4, 5)], "scales_0": [[1.1] * 4, [0.7] * 4], "classes_0": classes}
    save_arrays(tmp_path / "old.npz", 1, old | {"speakers": ["ann"]})
    adapted = load_speakers(tmp_path / "old.npz")["ann"].apply(model).gmm
    assert np.array_equal(adapted.means, gmm.means * (1 + classes[:, None]))
    assert np.array_equal(adapted.variances, gmm.variances * np.where(classes, 0.7, 1.1)[:, None])

    transform = adapt_to_speaker([Shard(planted[2][:20], LEXICON)], model)
    save_speakers(tmp_path / "new.npz", {"ann": transform})
    assert all(map(np.array_equal, load_speakers(tmp_path / "new.npz")["ann"], transform))


def test_no_enrolment_makes_other_words_worse(tiny_corpus):
    def examples(name):
        items = read_data_dir(tiny_corpus / name)
        return [(item.id, asrkit.compute_features(item.audio.path), item.words, item.speaker) for item in items]

    trained = asrkit.train_monophones(examples("train"), tiny_corpus / "lexicon.txt", asrkit.TrainConfig(passes=9))
    base, lexicon = trained.model, trained.lexicon
    decoder = Decoder.build(Grammar(uniform_ngram(lexicon), isolated=True), lexicon, base)
    clips = [Clip.of(*example) for example in examples("dev") + examples("test")]

    def errors(choose):
        """Each speaker enrols on what `choose` makes of half of their words, and is tested on the other half."""
        total = 0
        for speaker in {clip.speaker for clip in clips}:
            own = [clip for clip in clips if clip.speaker == speaker]
            for enrolled, others in (own[:15], own[15:]), (own[15:], own[:15]):
                adapted = adapt_to_speaker([Shard(choose(enrolled), lexicon)], base).apply(base) if choose else base
                found = decode_shard(Shard(others, {}), adapted, decoder, DecodeConfig()).words
                total += sum(words != clip.words for words, clip in zip(found, others, strict=True))
        return total

    unadapted = errors(None)
    assert errors(lambda words: words[:1]) <= unadapted
    assert errors(lambda words: words[:1] * 100) <= unadapted
    assert errors(lambda words: words[:4] * 25) <= unadapted + 1
    assert errors(lambda words: words) < unadapted
    assert errors(lambda words: words * 13) < unadapted
