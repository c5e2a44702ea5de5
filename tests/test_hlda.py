import subprocess
import sys

import numpy as np
import pytest
from scipy.linalg import eigh, subspace_angles

from asrkit.errors import AsrkitError
from asrkit.transforms import blocks
from asrkit.transforms.hlda import HldaConfig, estimate_hlda, estimate_lda, estimate_mllt, integrate
from asrkit.transforms.smoothness import smooth_scatter
from asrkit.transforms.stats import ClassStats, PooledStats

FORMS = ["diagonal", "full"]
EXACT = {"shrinkage": 0, "tolerance": 1e-9, "iterations": 300}


def stats_of(frames, labels, weights=None):
    stats = ClassStats(labels.max() + 1, frames.shape[1])
    stats.add(frames, labels, weights)
    return stats


def planted(speaker_means=1.0, n=20000):
    """Sources 0-2 depend on the class, 3-4 on the speaker, 5 on the room, and 6-8 on nothing. They are then mixed."""
    random = np.random.default_rng(0)
    labels = random.integers(0, [10, 8, 3], (n, 3)).T
    sources = random.normal(size=(n, 9))
    for label, columns, spread in zip(labels, ([0, 1, 2], [3, 4], [5]), (1, speaker_means, 1), strict=True):
        shape = (label.max() + 1, len(columns))
        sources[:, columns] *= np.exp(random.normal(0, 0.5, shape))[label]
        sources[:, columns] += spread * random.normal(0, 1.5, shape)[label]
    mixing = random.normal(size=(9, 9))
    return sources @ mixing.T + 5, labels, mixing


def test_pooled_statistics_give_the_same_lda():
    frames, (labels, _, _), _ = planted(n=3000)
    labels = np.where(labels == 4, -1, labels)
    pooled = PooledStats.of(frames[:1000], labels[:1000], 10) + PooledStats.of(frames[1000:], labels[1000:], 10)
    expected = estimate_lda(stats_of(frames, labels), 3, HldaConfig()).matrix
    np.testing.assert_allclose(estimate_lda(pooled, 3, HldaConfig()).matrix, expected, atol=1e-7)


def test_statistics_equal_a_plain_sum_despite_a_large_offset():
    random = np.random.default_rng(0)
    frames, labels, weights = random.normal(size=(3000, 70)), random.integers(-1, 2, 3000), random.random(3000)
    weights[:10] = 0
    stats = stats_of(frames + 1e7, labels, weights)
    for label in range(2):
        own = labels == label
        assert stats.counts[label] == pytest.approx(weights[own].sum())
        np.testing.assert_allclose(stats.means[label] - 1e7, np.average(frames[own], 0, weights[own]), atol=1e-6)
        expected = np.cov(frames[own].T, aweights=weights[own], bias=True)
        np.testing.assert_allclose(stats.scatter[label] / stats.counts[label], expected, atol=1e-7)


def test_shards_sum_to_the_whole_and_survive_saving(tmp_path):
    frames, (labels, *_), _ = planted(n=500)
    total = ClassStats(10, 9)
    for shard in np.array_split(np.argsort(labels), 7):
        part = ClassStats(10, 9)
        part.add(frames[shard], labels[shard])
        part.save(tmp_path / "part")
        total = total + ClassStats.load(tmp_path / "part")
    for name, array in stats_of(frames, labels).to_arrays().items():
        np.testing.assert_allclose(getattr(total, name), array, atol=1e-8)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("sizes", [(2, 1), (5, 1), (7,)])
def test_gradient_equals_finite_differences(sizes, form):
    random = np.random.default_rng(0)
    roots = random.normal(size=(len(sizes), 4, 7, 12))
    parts = [blocks.Block(size, random.dirichlet([1] * 4), r @ r.mT) for size, r in zip(sizes, roots, strict=True)]
    rows = random.normal(size=(sum(sizes), 7))
    steps = 1e-6 * np.eye(rows.size).reshape(-1, *rows.shape)
    slopes = [blocks.objective(rows + s, parts, form)[0] - blocks.objective(rows - s, parts, form)[0] for s in steps]
    np.testing.assert_allclose(blocks.objective(rows, parts, form)[1].ravel(), np.array(slopes) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dim", [3, 6])
def test_objective_never_falls_and_is_the_frames_log_likelihood(form, dim):
    frames, (classes, speakers, _), _ = planted(n=3000)
    config = HldaConfig(form=form, **EXACT)
    estimate = estimate_hlda(stats_of(frames, classes), dim, config, [(stats_of(frames, speakers), 2)])
    assert np.diff(estimate.objective).min() > -1e-12
    assert estimate.objective[-1] > estimate.objective[0]
    expected = np.linalg.slogdet(estimate.full).logabsdet - 9 / 2 * np.log(2 * np.pi * np.e)
    outputs = np.split(frames @ estimate.full.T, [dim, dim + 2], axis=1)
    for output, labels in zip(outputs, (classes, speakers, 0 * classes), strict=True):
        for label in set(labels):
            covariance = np.atleast_2d(np.cov(output[labels == label].T, bias=True))
            kept = covariance if form == "full" else np.diag(covariance.diagonal())
            expected -= np.mean(labels == label) * np.linalg.slogdet(kept).logabsdet / 2
    assert estimate.objective[-1] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("speaker_means", [0.0, 1.0, 10.0])
def test_planted_class_speaker_and_room_directions_are_recovered(form, speaker_means):
    frames, labels, mixing = planted(speaker_means)
    classes, speakers, rooms = (stats_of(frames, label) for label in labels)
    estimate = estimate_hlda(classes, 3, HldaConfig(form=form), [(speakers, 2), (rooms, 1)])
    for span in (slice(0, 3), slice(3, 5), slice(5, 6)):
        assert subspace_angles((estimate.full[span] @ mixing).T, np.eye(9)[:, span]).max() < 0.06
    # Each useful row is one source, so diagonal Gaussians fit it.
    assert np.sort(np.abs(estimate.matrix @ mixing), axis=1)[:, :-1].max() < 0.06


@pytest.mark.parametrize("form", FORMS)
def test_mhlda_with_no_environment_rows_is_hlda(form):
    frames, labels, _ = planted(n=2000)
    classes, speakers, config = stats_of(frames, labels[0]), stats_of(frames, labels[1]), HldaConfig(form=form)
    plain, manifold = estimate_hlda(classes, 4, config), estimate_hlda(classes, 4, config, [(speakers, 0)])
    np.testing.assert_array_equal(plain.full, manifold.full)
    assert integrate(plain, manifold).shape == (8, 9)


@pytest.mark.parametrize("form", FORMS)
def test_defaults_reach_the_maximum_and_a_cap_is_reported(form):
    random = np.random.default_rng(0)
    labels = random.integers(0, 30, 9000)
    frames = np.einsum(
        "ni,nij->nj", random.normal(size=(9000, 24)), (np.eye(24) + random.normal(0, 0.1, (30, 24, 24)))[labels]
    )
    stats = stats_of(frames, labels)
    found, limit, capped = (
        estimate_hlda(stats, 10, HldaConfig(form=form, **changes))
        for changes in ({}, {"tolerance": 0}, {"iterations": 5})
    )
    assert found.converged and limit.converged and not capped.converged
    near, far = (np.degrees(subspace_angles(each.matrix.T, limit.matrix.T).max()) for each in (found, capped))
    assert near < 1 and far > 10


def test_the_printed_form_starts_from_the_first_features_and_skips_the_mllt():
    frames, (classes, speakers, _), _ = planted(n=3000)
    stats, environments = stats_of(frames, classes), [(stats_of(frames, speakers), 2)]
    printed, rotated = (
        estimate_hlda(stats, 3, HldaConfig(form="full", start="identity", mllt=mllt, shrinkage=0), environments)
        for mllt in (False, True)
    )
    expected = -9 / 2 * np.log(2 * np.pi * np.e)
    for output, labels in zip(np.split(frames, [3, 5], axis=1), (classes, speakers, 0 * classes), strict=True):
        if labels is not classes and labels is not speakers:
            # The best remaining rows are uncorrelated with the others.
            first = frames[:, :5] - frames[:, :5].mean(axis=0)
            output = output - first @ np.linalg.lstsq(first, output)[0]
        for label in set(labels):
            covariance = np.cov(output[labels == label].T, bias=True)
            expected -= np.mean(labels == label) * np.linalg.slogdet(covariance).logabsdet / 2
    assert printed.objective[0] == pytest.approx(expected, abs=1e-4)
    assert subspace_angles(printed.matrix.T, rotated.matrix.T).max() < 1e-6
    assert np.abs(printed.matrix - rotated.matrix).max() > 0.05


def test_single_precision_on_wide_frames_finds_sources_that_barely_vary(monkeypatch):
    frames, labels, mixing = planted()
    squash = np.linalg.qr(np.random.default_rng(1).normal(size=(9, 9))).Q
    squash = squash * np.geomspace(1, 1e-4, 9) @ squash.T
    classes, speakers, _ = (stats_of(frames @ np.linalg.inv(mixing).T @ squash, label) for label in labels)
    double = estimate_hlda(classes, 3, HldaConfig(), [(speakers, 2)])
    monkeypatch.setattr("asrkit.transforms.hlda.MAX_NARROW_DIM", 8)
    single = estimate_hlda(classes, 3, HldaConfig(), [(speakers, 2)])
    assert single.objective[-1] == pytest.approx(double.objective[-1], abs=5e-3)
    assert subspace_angles((single.matrix @ squash).T, np.eye(9)[:, :3]).max() < 0.06


def test_hlda_with_one_shared_covariance_is_lda():
    frames, labels, _ = planted(n=2000)
    classes = stats_of(frames, labels[0])
    lda = estimate_lda(classes, 3, HldaConfig()).matrix
    np.testing.assert_allclose(lda @ classes.within_covariance() @ lda.T, np.eye(3), atol=1e-6)
    np.testing.assert_allclose(estimate_hlda(classes, 3, HldaConfig(smoothing=1)).matrix, lda, atol=1e-4)


def test_mllt_undoes_a_small_mixing_in_place():
    random = np.random.default_rng(0)
    labels = random.integers(0, 12, 20000)
    mixing = np.eye(4) + random.normal(0, 0.15, (4, 4))
    stats = stats_of(random.normal(size=(20000, 4)) * np.exp(random.normal(0, 0.6, (12, 4)))[labels] @ mixing.T, labels)
    matrix = estimate_mllt(stats, HldaConfig()).matrix
    product = matrix @ mixing
    np.testing.assert_allclose(product / product.diagonal()[:, None], np.eye(4), atol=0.03)
    within = stats.within_covariance()
    np.testing.assert_allclose((matrix @ within @ matrix.T).diagonal(), within.diagonal())


def test_smoothness_gives_penalised_lda_and_smoother_hlda_rows():
    random = np.random.default_rng(0)
    labels = random.integers(0, 4, 200)
    stats = stats_of(random.normal(size=(200, 18)) + random.normal(size=(4, 18))[labels], labels)
    config = HldaConfig(smoothness=0.8)
    expected = eigh(stats.between_covariance(), smooth_scatter(stats.within_covariance(), 0.8, 2, 9))[1][:, -2:]
    assert subspace_angles(estimate_lda(stats, 2, config, 9).matrix.T, expected).max() < 1e-6
    rough, smooth = (estimate_hlda(stats, 2, c, splice_frames=9).matrix for c in (HldaConfig(), config))
    rough, smooth = ((np.diff(rows.reshape(2, 9, 2), 2, axis=1) ** 2).sum() for rows in (rough, smooth))
    assert smooth < rough / 2


@pytest.mark.parametrize("form", FORMS)
def test_degenerate_data_give_a_finite_invertible_transform(form):
    frames, (labels, *_), _ = planted(n=30)
    frames = np.column_stack([frames, np.full(30, 0.1), frames[:, 0] * 2, labels])
    estimate = estimate_hlda(stats_of(frames, 2 * labels), 6, HldaConfig(form=form, shrinkage=0))
    assert np.linalg.matrix_rank(estimate.full) == 12
    assert np.isfinite(estimate.objective).all()
    assert not estimate.matrix[:, 9].any()


def test_impossible_requests_are_refused_with_the_numbers():
    frames, (labels, speakers, _), _ = planted(n=200)
    stats, config = stats_of(frames, labels), HldaConfig()
    cases = {
        "5 frames vary in only 4": lambda: estimate_lda(stats_of(frames[:5], labels[:5]), 6, config),
        "No frames": lambda: estimate_mllt(ClassStats(3, 9), config),
        "one class": lambda: estimate_hlda(stats, 3, config, [(stats_of(frames, 0 * labels), 1)]),
        "needs 10 dimensions": lambda: estimate_hlda(stats, 7, config, [(stats_of(frames, speakers), 3)]),
        "same frames": lambda: estimate_hlda(stats, 3, config, [(stats_of(frames[:99], speakers[:99]), 1)]),
        "NaN": lambda: estimate_hlda(stats_of(frames * np.nan, labels), 3, config),
        "the identity": lambda: estimate_hlda(stats_of(frames[:, [0, 0, 1]], labels), 2, HldaConfig(start="identity")),
        "smoothing": lambda: estimate_hlda(stats, 3, HldaConfig(smoothing=2)),
        "from 0 to 9": lambda: stats.add(frames, labels + 1),
        "GiB": lambda: ClassStats(10**7, 117),
    }
    for message, call in cases.items():
        with pytest.raises(AsrkitError, match=message):
            call()


def test_the_commands_path_loads_no_heavy_library():
    script = "import sys, asrkit.steps.kaldi_transforms; print({'scipy', 'sklearn', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_the_full_form_converges_from_rows_that_lie_close_together():
    random = np.random.default_rng(0)
    roots = np.eye(30) + 0.1 * random.normal(size=(12, 30, 30))
    block = blocks.Block(10, np.full(12, 1 / 12), roots @ roots.mT)
    config, apart = HldaConfig(iterations=200), blocks.starting_rows([block])
    expected = blocks.best_rows(apart, [block], "full", config)
    found = blocks.best_rows((1 + 0.01 * np.eye(10)) @ apart, [block], "full", config)
    assert found.converged
    assert found.history[-1] == pytest.approx(expected.history[-1], abs=0.02)
    assert (np.diff(found.history) > -1e-9).all()
