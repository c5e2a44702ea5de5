import subprocess
import sys
import tracemalloc

import naive_lde as naive
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from asrkit.errors import AsrkitError
from asrkit.jobs import Jobs
from asrkit.transforms import lanczos
from asrkit.transforms.lde import LdeConfig, estimate_lde, projections
from asrkit.transforms.lde_estimator import SmoothedLDE
from asrkit.transforms.neighbours import nearest, partition
from asrkit.transforms.smoothness import ORDERS, smooth_scatter, smoothness_penalty


def assert_same_rows(found, expected, tolerance):
    signs = np.sign((found * expected).sum(axis=1, keepdims=True))
    np.testing.assert_allclose(found, signs * expected, atol=tolerance)


@pytest.mark.parametrize("order", ORDERS)
def test_penalty_is_the_papers(order):
    np.testing.assert_array_equal(smoothness_penalty(order, 23, 3), naive.penalty(order, 23, 3))


def test_smoothing_keeps_the_trace_of_each_matrix_in_a_stack():
    roots = np.random.default_rng(0).normal(size=(3, 10, 10))
    stack = roots @ roots.mT
    r = naive.penalty(2, 5, 2)
    expected = [0.7 * s + 0.3 * r * np.trace(s) / np.trace(r) for s in stack]
    np.testing.assert_allclose(smooth_scatter(stack, 0.3, 2, 5), expected)


@pytest.mark.parametrize(("n_references", "k"), [(4500, 25), (300, 1), (70, 40)])
def test_nearest_equals_a_full_sort_even_far_from_the_origin(n_references, k):
    random = np.random.default_rng(0)
    queries, references = (1e4 + random.normal(size=(n, 8)) for n in (300, n_references))
    groups = random.integers(5, size=300), random.integers(5, size=n_references)
    full = np.where(groups[0][:, None] == groups[1], np.inf, cdist(queries, references, "sqeuclidean"))
    indices, distances = nearest(queries, references, k, groups)
    np.testing.assert_allclose(distances, np.sort(full)[:, :k], atol=1e-4)
    np.testing.assert_allclose(np.take_along_axis(full, indices, axis=1), distances, atol=1e-4)


def test_nearest_pads_short_lists_and_takes_ties_in_order():
    indices, distances = nearest(np.array([[0.0]]), np.array([[3.0], [1.0]]), 3)
    assert indices.tolist() == [[1, 0, -1]] and distances.tolist() == [[1, 9, np.inf]]
    assert nearest(np.ones((1, 2)), np.ones((3000, 2)), 4)[0].tolist() == [[0, 1, 2, 3]]


def test_nearest_never_holds_all_distances():
    points = np.random.default_rng(0).normal(size=(10_000, 4))
    nearest(points[:5], points, 3)
    tracemalloc.start()
    nearest(points, points, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6  # all of them would take 400 MB


def test_partition_covers_every_row_once():
    parts = partition(np.arange(1001), 100, np.random.default_rng(0))
    assert {len(part) for part in parts} == {91}
    assert sorted(np.concatenate(parts)) == list(range(1001))


@pytest.mark.parametrize(("order", "gamma"), [(0, 0), (0, 0.2), (1, 0.5), (2, 0.9), (4, 0.999)])
def test_lde_equals_the_naive_equations_with_classes_smaller_than_the_neighbourhood(order, gamma):
    x, labels = naive.trajectories([40, 12, 3, 1], 7, 2, seed=1)
    raw = x * np.arange(1, 15) + 100
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    scatters = naive.scatter(x, labels, 6, True), naive.scatter(x, labels, 20, False)
    found = estimate_lde(raw, labels, 5, LdeConfig(order=order, gamma=gamma), 7)
    assert_same_rows(found * raw.std(axis=0), naive.projection(*scatters, 5, order, gamma, 7), 1e-7)


@pytest.mark.parametrize("size", [6, 40, 80])
@pytest.mark.parametrize("order", ORDERS)
def test_a_sweep_equals_separate_solutions_even_for_a_singular_scatter(order, size):
    x, labels = naive.trajectories([size, size], 23, 5, seed=2)
    scatters = naive.scatter(x, labels, 3, True), naive.scatter(x, labels, 4, False)
    gammas = [0, 0.01, 0.1, 0.5, 0.9, 0.999]
    for gamma, found in zip(gammas, projections(*scatters, 5, order, gammas, 23), strict=True):
        assert_same_rows(found, naive.projection(*scatters, 5, order, gamma, 23), 1e-3)


def test_lanczos_finds_planted_eigenvectors_without_the_dense_solver(monkeypatch):
    monkeypatch.delattr(lanczos, "eigh")
    planted = np.linalg.qr(np.random.default_rng(0).normal(size=(200, 200)))[0]
    matrix = planted * 1.03 ** np.arange(200) @ planted.T
    (found,) = lanczos.leading_eigenvectors(matrix, [np.ones(200)], 10)
    assert_same_rows(found.T, planted.T[-10:], 1e-4)


def test_sampling_and_partitions_find_a_planted_direction_whatever_the_threads():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=8000)
    direction = np.ones(9) / 3
    x = random.normal(size=(8000, 9)) + 5 * np.outer(labels, direction)
    config = LdeConfig(gamma=0.1, tokens_per_class=3000, partition_size=500)
    one, three = (estimate_lde(x, labels, 1, config, 9, Jobs(threads)) for threads in (1, 3))
    np.testing.assert_array_equal(one, three)
    assert one[0] @ direction / np.linalg.norm(one) > 0.99


def test_degenerate_tokens_give_a_finite_matrix_of_full_rank():
    x, labels = naive.trajectories([4, 4], 5, 4, seed=0)
    x[:, 3] = 0.1
    for tokens, classes in ((x, labels), (x, np.arange(8)), (np.zeros_like(x), labels)):
        matrix = estimate_lde(tokens, classes, 12, LdeConfig(gamma=0), 5)
        assert np.abs(matrix).max() < 100 and np.linalg.matrix_rank(matrix) == 12


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dim": 11}, "Ask for 1 to 10"),
        ({"n_frames": 3}, "do not divide"),
        ({"n_frames": 2}, "at least 3 frames"),
        ({"labels": np.zeros(20)}, "two classes"),
        ({"labels": np.arange(19)}, "a label for each row"),
        ({"tokens": np.full((20, 10), np.nan)}, "NaN"),
        ({"config": LdeConfig(gamma=1)}, "less than 1"),
        ({"config": LdeConfig(within_neighbours=0)}, "0 neighbours"),
        ({"config": LdeConfig(order=3)}, "order 3"),
    ],
)
def test_bad_input_is_named(change, message):
    tokens, labels = naive.trajectories([10, 10], 5, 2, seed=0)
    with pytest.raises(AsrkitError, match=message):
        estimate_lde(**{"tokens": tokens, "labels": labels, "dim": 2, "config": LdeConfig(), "n_frames": 5} | change)


def test_lde_does_not_import_scikit_learn():
    code = "import sys, asrkit.transforms.lde; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_estimator_follows_scikit_learns_conventions():
    results = check_estimator(SmoothedLDE(), on_skip=None, on_fail=None)
    assert results and not [result for result in results if result["status"] == "failed"]


def test_a_grid_search_prefers_smoothing_on_few_tokens():
    x, labels = naive.trajectories([60, 60], 23, 3, seed=3)
    pipeline = make_pipeline(SmoothedLDE(2, n_frames=23), KNeighborsClassifier())
    search = GridSearchCV(pipeline, {"smoothedlde__gamma": np.array([0, 0.9])}, cv=3).fit(x, labels)
    plain, smoothed = search.cv_results_["mean_test_score"]
    assert smoothed > plain + 0.05
