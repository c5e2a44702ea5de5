import pickle

import numpy as np
import pytest
import sklearn
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline
from sklearn.utils.estimator_checks import check_estimator

from asrkit.errors import AsrkitError
from asrkit.transforms import HLDA, IntegratedHLDA, ManifoldHLDA

RANDOM = np.random.default_rng(0)
CLASSES, SITES = RANDOM.integers(0, [3, 4], (900, 2)).T
SAMPLES = RANDOM.normal(size=(900, 8))
SAMPLES[:, 0] += 5 * CLASSES
SAMPLES[:, 1] += 5 * SITES
NAMES, SITE_NAMES = np.array(["cat", "dog", "eel"])[CLASSES], [f"site {site}" for site in SITES]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [HLDA(), ManifoldHLDA(form="full"), IntegratedHLDA()], ids=repr)
def test_scikit_learns_checks(estimator):
    assert {result["status"] for result in check_estimator(estimator)} <= {"passed", "skipped"}


@pytest.mark.filterwarnings("error")
def test_pipelines_pass_the_environment_on():
    pipeline = Pipeline([("step", ManifoldHLDA(1, 1)), ("bayes", GaussianNB())])
    pipeline.fit(SAMPLES, NAMES, step__environment=SITE_NAMES)
    assert np.abs(pipeline["step"].components_).argmax() == 0
    assert np.abs(pipeline["step"].environment_components_).argmax() == 1
    with sklearn.config_context(enable_metadata_routing=True):
        assert cross_val_score(pipeline, SAMPLES, NAMES, params={"environment": SITE_NAMES}).min() > 0.95


def test_batches_that_bring_new_classes_equal_one_fit():
    environments = np.column_stack([SITES, SAMPLES[:, 2] > 0])
    whole, parts = IntegratedHLDA().fit(SAMPLES, NAMES, environments), IntegratedHLDA()
    for batch in np.array_split(np.lexsort([SITES, CLASSES]), 5):
        parts.partial_fit(SAMPLES[batch], NAMES[batch], environments[batch])
    np.testing.assert_allclose(parts.transform(SAMPLES), whole.transform(SAMPLES), atol=1e-3)


def test_defaults_are_the_papers_on_39_features():
    samples, labels = np.random.default_rng(0).normal(size=(900, 39)), np.arange(900) % 50
    estimators = [kind(iterations=1) for kind in (HLDA, ManifoldHLDA, IntegratedHLDA)]
    with pytest.warns(ConvergenceWarning):
        assert [e.fit_transform(samples, labels, environment=SITES).shape[1] for e in estimators] == [36, 33, 69]
    assert not any(estimator.converged_ for estimator in estimators)


def test_large_statistics_are_dropped_and_small_ones_can_be_added_to():
    samples, labels = np.random.default_rng(0).normal(size=(900, 300)), np.arange(900) % 50
    wide = HLDA(5).fit(samples, labels)
    assert len(pickle.dumps(wide)) < 100_000
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(wide)).transform(samples), wide.transform(samples))
    with pytest.raises(AsrkitError, match="the first too"):
        wide.partial_fit(samples, labels)
    resumed = HLDA().fit(SAMPLES[:400], NAMES[:400]).partial_fit(SAMPLES[400:], NAMES[400:]).forget_stats()
    np.testing.assert_allclose(resumed.components_, HLDA().fit(SAMPLES, NAMES).components_, atol=1e-3)


def test_a_forgotten_environment_is_pointed_out():
    with pytest.warns(UserWarning, match="No environment"):
        manifold = ManifoldHLDA().fit(SAMPLES, NAMES)
    np.testing.assert_array_equal(manifold.components_, HLDA().fit(SAMPLES, NAMES).components_)
