import numpy as np
import pytest
from planted import gaussian_scores, pdf_scores, random_gmm

from asrkit.features.pipeline import FeaturePipeline
from asrkit.gmm.mixtures import Gmm
from asrkit.gmm.stats import Assignment, GmmStats, accumulate, expect
from asrkit.gmm.update import estimate_gmm, estimate_gmm_ebw, split_gaussians


@pytest.mark.parametrize("dim", [1, 7, 39])
def test_statistics_equal_a_naive_loop(dim):
    rng = np.random.default_rng(dim)
    gmm = random_gmm(rng, [1, 3, 4, 9, 16], dim, 0.3)
    frames, pdfs, weights = rng.normal(size=(203, dim)).astype("f4"), rng.integers(-1, 5, 203), rng.random(203)
    scores, totals = gaussian_scores(gmm, frames), pdf_scores(gmm, frames)
    posteriors = np.exp(scores - totals[:, gmm.pdf_of]) * (gmm.pdf_of == pdfs[:, None]) * weights[:, None]
    assignment = Assignment.of(pdfs, 5, weights=weights)

    stats = accumulate(gmm, frames, assignment)

    assert stats.log_likelihood == pytest.approx((totals[np.arange(203), pdfs] * weights)[pdfs >= 0].sum(), rel=1e-6)
    # Posteriors under 0.002 are dropped.
    assert stats.moments == pytest.approx(posteriors.T @ np.hstack([frames, frames**2, np.ones((203, 1))]), abs=0.05)
    assert expect(gmm, frames, assignment, gmm.means) == pytest.approx(posteriors @ gmm.means, abs=0.01)


def test_likelihoods_survive_a_large_offset_and_outliers():
    rng = np.random.default_rng(0)
    near = random_gmm(rng, [8], 13)
    gmm = Gmm(near.starts, near.weights, near.means + 3000, near.variances)
    frames = (3000 + rng.normal(size=(50, 13)) * np.logspace(0, 2, 50)[:, None]).astype("f4")
    stats = accumulate(gmm, frames, Assignment.of(np.zeros(50, int), 1))
    assert stats.log_likelihood == pytest.approx(pdf_scores(gmm, frames).sum(), rel=1e-4)


def test_every_em_step_gains_and_the_planted_mixture_is_found():
    rng = np.random.default_rng(1)
    centres = np.array([[-6.0, 0], [0, 6], [6, 0]])
    frames = (centres[rng.integers(3, size=3000)] + rng.normal(size=(3000, 2))).astype("f4")
    assignment, gmm, curve = Assignment.of(np.zeros(3000, int), 1), Gmm.flat(1, 2), []
    gmm = split_gaussians(estimate_gmm(gmm, accumulate(gmm, frames, assignment), 0), np.array([3]), rng)
    for _ in range(60):
        stats = accumulate(gmm, frames, assignment)
        curve.append(stats.log_likelihood / 3000)
        gmm = estimate_gmm(gmm, stats, 0)
    assert np.diff(curve).min() > -1e-5
    assert gmm.means[np.argsort(gmm.means[:, 0])] == pytest.approx(centres, abs=0.15)


def test_starved_states_and_constant_dimensions_stay_finite():
    frames = np.column_stack([np.arange(20), np.full(20, 5)]).astype("f4")
    gmm = Gmm.flat(2, 2)
    gmm = estimate_gmm(gmm, accumulate(gmm, frames, Assignment.of(np.zeros(20, int), 2)), 0.01)
    assert gmm.means[1] == pytest.approx([9.5, 5])
    assert np.isfinite(gmm.packed.terms).all()


def test_extended_baum_welch_is_maximum_likelihood_without_rivals_and_keeps_variances_positive():
    rng = np.random.default_rng(2)
    gmm, frames = random_gmm(rng, [1], 3), rng.normal(2, 1, (500, 3)).astype("f4")
    stats = accumulate(gmm, frames, Assignment.of(np.zeros(500, int), 1))
    nothing, floor = GmmStats(0 * stats.moments), np.zeros(3)
    assert estimate_gmm_ebw(gmm, stats, nothing, floor, 2, 0).means[0] == pytest.approx(frames.mean(axis=0), abs=1e-3)
    repelled = estimate_gmm_ebw(gmm, nothing, stats, floor, 0.1, 0)
    assert (repelled.variances > 0).all()
    assert pdf_scores(repelled, frames).sum() < pdf_scores(gmm, frames).sum()


@pytest.mark.parametrize("cmn", ["none", "utt", "spk"])
def test_the_pipeline_equals_naive_deltas(cmn):
    from python_speech_features import delta

    raw, bounds = np.random.default_rng(3).normal(5, 2, (41, 3)), np.array([0, 1, 1, 20, 41])
    found = FeaturePipeline.deltas(3, cmn).apply(raw, bounds, np.array([0, 20, 41]))
    for begin, end, speaker in [(0, 1, raw[:20]), (1, 20, raw[:20]), (20, 41, raw[20:])]:
        statics = raw[begin:end] - {"none": 0, "utt": raw[begin:end].mean(axis=0), "spk": speaker.mean(axis=0)}[cmn]
        padded = np.pad(statics, ((4, 4), (0, 0)), "edge")
        expected = np.hstack([padded, delta(padded, 2), delta(delta(padded, 2), 2)])[4:-4]
        assert found[begin:end] == pytest.approx(expected, abs=1e-5)
