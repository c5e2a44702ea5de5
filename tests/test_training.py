from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import replace as changed
from planted import LEXICON, PHONES, corpus, random_model

from asrkit.adapt.fmllr import FmllrConfig, FmllrPrior, estimate_fmllr
from asrkit.adapt.frames import FrameAdaptation, adapt_shard
from asrkit.adapt.vtln import choose_warp, estimate_warp
from asrkit.decode.decoder import DecodeConfig, Decoder, Grammar, decode_shard
from asrkit.decode.mmi import MmiConfig, accumulate_mmi, estimate_mmi, make_lattices
from asrkit.errors import AsrkitError
from asrkit.hmm.durations import estimate_durations
from asrkit.jobs import Jobs
from asrkit.lang.ngram import uniform_ngram
from asrkit.model.acoustic import AcousticModel
from asrkit.model.align import align_shard
from asrkit.model.shards import Clip, Shard, make_shards
from asrkit.model.statistics import duration_stats
from asrkit.model.train import TrainConfig, Training, train
from asrkit.scoring import count_errors
from asrkit.transforms.stats import ClassStats
from asrkit.tree.build import TreeStats, build_tree

CONFIG = TrainConfig(mixtures=2, silence_mixtures=2, beam=1000, variance_prior=0)


@pytest.fixture(scope="module")
def truth():
    model = random_model(np.random.default_rng(0), dim=6, mixtures=1, spread=2)
    model.gmm.means[:3, 0] = -8  # Silence is quiet.
    return model


def errors(model, clips):
    decoder = Decoder.build(Grammar(uniform_ngram(LEXICON)), LEXICON, model)
    heard = decode_shard(Shard(clips, {}), model, decoder, DecodeConfig(beam=1000)).words
    return sum(map(count_errors, (clip.words for clip in clips), heard))


def moved(clips, matrix):
    return [Clip.of(c.id, c.source @ matrix[:, :-1].T + matrix[:, -1], c.words, "new") for c in clips]


def test_a_flat_start_finds_the_planted_model_for_any_number_of_jobs_and_resumes(truth):
    rng = np.random.default_rng(1)
    shards, start = (
        make_shards(corpus(rng, truth, 200), LEXICON),
        Training(AcousticModel.untrained(PHONES, truth.pipeline)),
    )
    passes = []

    model, curve = train(start, shards, None, CONFIG, Jobs(1), on_pass=passes.append)

    assert len(shards) > 1
    assert (np.diff(curve) < -1e-3).sum() <= 1  # Only the one split, which jolts the means, may lose likelihood.
    # With one more update a pass, the split is made good before the pass's likelihood is taken.
    settled = train(start, shards, None, changed(CONFIG, passes=12, updates=3), Jobs()).curve
    assert np.diff(settled).min() > -0.01
    unseen = corpus(rng, truth, 50)
    assert errors(model, unseen) <= errors(truth, unseen) + 2
    for again in (train(start, shards, None, CONFIG, Jobs(3)), train(passes[4], shards, None, CONFIG, Jobs(2))):
        assert np.array_equal(again.model.gmm.means, model.gmm.means)


def test_partial_passes_keep_a_phone_that_one_speaker_alone_says_and_resume(truth, monkeypatch):
    monkeypatch.setattr("asrkit.model.train._LEAST_PASS_FRAMES", 1000)
    rng, rare = np.random.default_rng(5), {word for word, entries in LEXICON.items() if "c" in entries[0].phones}
    clips = corpus(rng, truth, 1200)
    common = [clip._replace(speaker=f"s{n % 16}") for n, clip in enumerate(clips) if not rare & set(clip.words)]
    own = [clip._replace(speaker="z") for clip in clips if rare & set(clip.words)][:20]
    shards, start = make_shards(common + own, LEXICON), Training(AcousticModel.untrained(PHONES, truth.pipeline))
    passes = []

    model, _ = train(start, shards, None, CONFIG, Jobs(), on_pass=passes.append)

    assert len(shards) >= 8
    assert np.array_equal(passes[7].model.gmm.means[-1], passes[6].model.gmm.means[-1]) or np.array_equal(
        passes[6].model.gmm.means[-1], passes[5].model.gmm.means[-1]
    ), "every other pass should miss the rare phone"
    unseen = corpus(rng, truth, 50)
    assert errors(model, unseen) <= errors(truth, unseen) + 2
    assert np.array_equal(train(passes[7], shards, None, CONFIG, Jobs(1)).model.gmm.means, model.gmm.means)


def test_training_with_nothing_to_align_says_so(truth):
    shards = make_shards([Clip.of("u", np.ones((4, 6)), "cab")], LEXICON)
    with pytest.raises(AsrkitError, match="No utterance could be aligned"):
        train(Training(AcousticModel.untrained(PHONES, truth.pipeline)), shards, None, CONFIG, Jobs())


def test_the_tree_finds_a_planted_context():
    rng = np.random.default_rng(2)
    left, right, labels = rng.integers(4, size=9000), rng.integers(4, size=9000), rng.integers(48, size=9000)
    is_special = (labels // 12 == 2) & (labels % 3 == 0) & (left == 3)
    frames = rng.normal(size=(9000, 3)) + 5 * is_special[:, None]
    halves = [
        TreeStats.of(frames[part], left[part], labels[part], right[part]) for part in (slice(4000), slice(4000, None))
    ]

    tree = build_tree(halves[0] + halves[1], 4, 13, 10)

    pdfs = tree.pdfs(left, labels, right)
    assert np.array_equal(pdfs == pdfs[is_special][0], is_special)
    assert np.array_equal(tree.pdf_states()[pdfs], labels // 12 * 3 + labels % 3)


def test_durations_are_those_planted(truth):
    shard = Shard(corpus(np.random.default_rng(3), truth, 300), LEXICON)
    durations = estimate_durations(duration_stats(shard, align_shard(shard, truth, 1000), truth.tree), truth.tree)
    assert np.exp(durations.unit_durations[4:, 0]) == pytest.approx(10.3, abs=0.5)  # Three states of 2 to 5 frames.
    assert not durations.unit_durations[:4, 1].any()


def test_mmi_mends_a_damaged_model(truth):
    rng = np.random.default_rng(4)
    clips = corpus(rng, truth, 150)
    means = truth.gmm.means.copy()
    means[9:] = 0.9 * means[3:6] + 0.1 * means[9:]  # The phone c now sounds much like a.
    model = damaged = replace(truth, gmm=replace(truth.gmm, means=means))
    decoder, config = (
        Decoder.build(Grammar(uniform_ngram(LEXICON)), LEXICON, model),
        MmiConfig(beam=1000, acoustic_scale=0.02),
    )
    shard = Shard(clips, LEXICON)
    lattices = make_lattices(shard, model, decoder, DecodeConfig(), config)
    for _ in range(6):
        model = estimate_mmi(model, accumulate_mmi(shard, lattices, model, config), config)
    unseen = corpus(rng, truth, 100)
    assert errors(model, unseen) < errors(damaged, unseen) / 2


def test_fmllr_undoes_a_planted_transform_and_a_basis_does_so_from_one_utterance(truth):
    rng = np.random.default_rng(6)
    direction = 0.15 * rng.normal(size=(6, 7))
    planted = np.linalg.inv(np.vstack([np.eye(6, 7) + direction, np.eye(7)[-1]]))[:6]
    clips, plain = moved(corpus(rng, truth, 400), planted), FmllrPrior.plain(truth)
    basis = plain.with_basis(np.eye(6, 7) + rng.normal(size=(20, 1, 1)) * direction, 5)

    def miss(some, prior):
        shard, config = Shard(some, LEXICON), FmllrConfig(prior_frames=100, silence_step=1, iterations=30)
        for _ in range(3):
            shard = adapt_shard(shard, align_shard(shard, truth, 1000), FrameAdaptation(truth, prior, config, True))
        return np.abs(shard.transforms.matrices[0] - np.eye(6, 7) - direction).mean()

    assert miss(clips, plain) < 0.02
    assert miss(clips[:1], basis) < miss(clips[:1], plain) < np.abs(direction).mean()
    assert np.array_equal(estimate_fmllr(np.zeros((0, 6), "f4"), np.zeros((0, 13)), basis, FmllrConfig()), np.eye(6, 7))


def test_vtln_learns_a_rotation_and_picks_the_one_that_fits():
    rng = np.random.default_rng(7)
    frames, rotation = rng.normal(size=(5000, 3)), np.linalg.qr(rng.normal(size=(3, 3)))[0]
    paired = ClassStats(1, 6)
    paired.add(np.hstack([frames, frames @ rotation.T]), np.zeros(5000, int))
    warp = estimate_warp(paired)
    assert warp[:, :3] == pytest.approx(rotation, abs=0.06)
    expected = np.hstack([frames @ rotation.T, np.ones((5000, 4))])
    assert np.array_equal(choose_warp(frames, expected, np.array([np.eye(3, 4), warp])), warp)


def test_a_model_reads_back_and_a_damaged_one_is_refused(truth, tmp_path):
    truth.save(tmp_path / "model.npz")
    assert np.array_equal(AcousticModel.load(tmp_path / "model.npz").gmm.packed.terms, truth.gmm.packed.terms)
    with pytest.raises(AsrkitError, match="not a whole acoustic model"):
        AcousticModel.from_arrays(truth.to_arrays() | {"self_loop": truth.self_loop[1:]}, tmp_path)
