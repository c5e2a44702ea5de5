"""Families of tied states, and the probabilities of pronunciations."""

from types import SimpleNamespace

import numpy as np
import pytest
from planted import LEXICON, PHONES, corpus, pdf_scores, random_model

from asrkit.gmm.mixtures import Gmm
from asrkit.gmm.stats import Assignment, accumulate
from asrkit.gmm.update import estimate_gmm, estimate_in_families, split_gaussians
from asrkit.lang.lexicon import Pronunciation
from asrkit.model.align import align_shard
from asrkit.model.shards import Shard, Transforms
from asrkit.training.pronunciations import _count, with_learnt_probabilities
from asrkit.tree.build import TreeStats, build_tree


def test_families_are_the_leaves_of_the_tree_when_it_was_smaller():
    rng = np.random.default_rng(0)
    contexts = rng.integers(4, size=3000), rng.integers(48, size=3000), rng.integers(4, size=3000)
    stats = TreeStats.of(rng.normal(size=(3000, 2)), *contexts)
    large, small = (build_tree(stats, 4, size, 1) for size in (60, 25))
    pairs = set(zip(large.families(25)[large.pdfs(*contexts)], small.pdfs(*contexts), strict=True))
    assert len(pairs) == large.families(25).max() + 1 == 25
    assert np.array_equal(large.families(1), large.pdf_states())


def test_a_family_learns_shared_voices_from_too_few_frames_for_each_state():
    rng = np.random.default_rng(1)
    voices, contexts, family = 3 * rng.normal(size=(4, 10)), rng.normal(size=(20, 10)), np.zeros(20, int)

    def draw(count):
        pdfs = np.repeat(np.arange(20), count)
        noise = rng.normal(size=(len(pdfs), 10))
        return (voices[rng.integers(4, size=len(pdfs))] + contexts[pdfs] + noise).astype("f4"), pdfs

    (frames, pdfs), (unseen, owners) = draw(16), draw(200)

    def fit(estimate, families):
        gmm = Gmm.flat(20, 10)
        for size in np.repeat([1, 2, 3, 4], 10):
            gmm = split_gaussians(gmm, np.full(20, size), rng, families)
            gmm = estimate(gmm, accumulate(gmm, frames, Assignment.of(pdfs, 20)))
        return pdf_scores(gmm, unseen)[np.arange(len(unseen)), owners].mean()

    truth = -5 * np.log(2 * np.pi * np.e) - np.log(4)
    together = fit(lambda gmm, stats: estimate_in_families(gmm, stats, family, 0.01, 20, 60), family)
    apart = fit(lambda gmm, stats: estimate_gmm(gmm, stats, 0.01, 20), None)
    assert apart + 1 < truth - 1 < together < truth


def test_a_weak_family_prior_gives_maximum_likelihood():
    rng = np.random.default_rng(2)
    gmm, frames = random_model(rng).gmm, rng.normal(size=(20_000, 5)).astype("f4")
    stats = accumulate(gmm, frames, Assignment.of(rng.integers(12, size=len(frames)), 12))
    plain, weak = estimate_gmm(gmm, stats, 0), estimate_in_families(gmm, stats, np.arange(12) // 3, 0, 0, 1e-6)
    for name in ("weights", "means", "variances"):
        assert getattr(weak, name) == pytest.approx(getattr(plain, name), abs=2e-3)


def test_pronunciations_are_weighed_by_use_unless_the_lexicon_weighs_them():
    model = random_model(np.random.default_rng(3), spread=4)
    shard = Shard(corpus(np.random.default_rng(4), model, 40), LEXICON)  # Always the first pronunciation.
    said, counts = (
        sum(clip.words.count("ba") for clip in shard.clips),
        _count(shard, align_shard(shard, model, 2000), PHONES),
    )
    assert counts == {("ba", "b", "a"): said}
    counted = SimpleNamespace(value=counts.items())
    assert [each.probability for each in with_learnt_probabilities(LEXICON, counted)["ba"]] == [
        1,
        round(1 / (said + 1), 6),
    ]
    given = LEXICON | {"ba": [Pronunciation(("b", "a"), 0.2), Pronunciation(("b", "c"))]}
    assert with_learnt_probabilities(given, counted) == given


def test_a_thinned_shard_keeps_each_speakers_transform():
    rng = np.random.default_rng(5)
    model = random_model(rng)
    plain = Shard(sorted(corpus(rng, model, 22), key=lambda clip: clip.speaker), LEXICON)
    whole = Shard(
        plain.clips, LEXICON, False, Transforms(plain.bounds[plain.speaker_starts], rng.normal(size=(4, 5, 6)))
    )
    frames = dict(
        zip((clip.id for clip in whole.clips), np.split(whole.frames(model.pipeline), whole.bounds[1:-1]), strict=True)
    )
    thinned = whole.thinned(3)
    assert len(thinned.clips) == 7
    assert thinned.frames(model.pipeline) == pytest.approx(
        np.vstack([frames[clip.id] for clip in thinned.clips]), abs=1e-4
    )
