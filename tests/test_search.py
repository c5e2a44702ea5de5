"""The search against enumeration of every phone sequence, with no graph."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs
from numba import njit
from planted import LEXICON, PHONES, corpus, pdf_scores, random_model, speak
from scipy.stats import norm

from asrkit.decode.decoder import DecodeConfig, Decoder, Grammar, decode_shard
from asrkit.hmm.acoustics import Tile
from asrkit.hmm.alignment import aligned_pdfs, word_spans
from asrkit.hmm.durations import Durations
from asrkit.hmm.networks import SILENCE_COST, word_units
from asrkit.hmm.outlook import NO_OUTLOOK, Outlook, Selection, advance
from asrkit.hmm.search import search
from asrkit.lang.ngram import estimate_ngram, uniform_ngram
from asrkit.model.acoustic import REFERENCE_DIM, combine
from asrkit.model.align import align_shard
from asrkit.model.shards import Clip, Shard
from asrkit.tree.build import TreeStats, build_tree
from asrkit.tree.tree import INSIDE

DIM = 5
SCALE = DIM / REFERENCE_DIM
WIDE = DecodeConfig(beam=1e6, max_active=10**6, lm_weight=2 / SCALE, word_penalty=0.5 / SCALE)
PHONE_IDS = {phone: index for index, phone in enumerate(PHONES)}


def random_tree(rng):
    left, right, labels = rng.integers(4, size=3000), rng.integers(4, size=3000), rng.integers(48, size=3000)
    return build_tree(TreeStats.of(rng.normal(size=(3000, 2)), left, labels, right), 4, 50, 1)


def chains(n_phones):
    """Every (words, units, silences) of at most that many phones."""
    pieces = [((), [INSIDE])] + [((w,), word_units(p.phones, PHONE_IDS)) for w in LEXICON for p in LEXICON[w]]
    for length in range(1, n_phones + 1):
        for chosen in itertools.product(pieces, repeat=length):
            if len(units := [unit for _, part in chosen for unit in part]) <= n_phones:
                yield sum((word for word, _ in chosen), ()), np.array(units), units.count(INSIDE)


def chain_score(model, scores, units, merge=np.maximum, scale=1.0):
    """The best (or the sum) over all ways to spread the frames on a chain's states, and the chain's pdfs."""
    phones = np.pad(units // 4, 1)
    left, right = (np.repeat(side * (units != INSIDE), 3) for side in (phones[:-2], phones[2:]))
    pdfs = model.tree.pdfs(left, (3 * units[:, None] + np.arange(3)).ravel(), right)
    stay, leave = scale * np.log(model.self_loop[pdfs]), scale * np.log(1 - model.self_loop[pdfs])
    reached = np.where(np.arange(len(pdfs)), -np.inf, scale * scores[0, pdfs])
    for frame in scores[1:]:
        reached = merge(reached + stay, np.append(-np.inf, (reached + leave)[:-1])) + scale * frame[pdfs]
    return reached[-1] + leave[-1]


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("order", [0, 1, 2, 4])
def test_decoding_equals_brute_force(order, tied):
    rng = np.random.default_rng([order, tied])
    model = random_model(rng, DIM, tree=random_tree(rng) if tied else None)
    text = [rng.choice(list(LEXICON), 3).tolist() for _ in range(8)]
    grammar = Grammar(estimate_ngram(text, order, LEXICON)) if order else Grammar(uniform_ngram(LEXICON), True)
    clips = [Clip.of(str(n), 2 * rng.normal(size=(n, DIM))) for n in (9, 13, 14)]

    found = decode_shard(Shard(clips, {}), model, Decoder.build(grammar, LEXICON, model), WIDE)

    for clip, words, score in zip(clips, found.words, found.alignment.scores, strict=True):
        scores = pdf_scores(model.gmm, clip.source)
        best = max(
            (
                chain_score(model, scores, units)
                + 2 * ((grammar.ngram.logprob(said) if order else 0) - silences * SILENCE_COST)
                - 0.5 * len(said),
                said,
            )
            for said, units, silences in chains(4)
            if order or len(said) == 1
        )
        assert score == pytest.approx(best[0], abs=2e-3)
        assert words == best[1]


def paths_of(lattice, node=0):
    """Each path's arcs."""
    if node == lattice.n_nodes - 1:
        yield []
    for index in np.flatnonzero(lattice.arcs["source"] == node):
        yield from ([index, *rest] for rest in paths_of(lattice, lattice.arcs["target"][index]))


@pytest.mark.parametrize("order", [1, 3])
def test_every_path_of_a_lattice_has_the_score_of_its_words_and_states(order):
    rng = np.random.default_rng(order)
    model, frames = random_model(rng, DIM, tree=random_tree(rng)), rng.normal(size=(14, DIM)).astype("f4")
    ngram = estimate_ngram([rng.choice(list(LEXICON), 3).tolist() for _ in range(8)], order, LEXICON)
    config, lattices = structs.replace(WIDE, lattice_beam=1e4), []

    found = Decoder.build(Grammar(ngram), LEXICON, model).search(model, frames, np.array([0, 14]), config, lattices)

    (lattice,), scores, best, masses = lattices, pdf_scores(model.gmm, frames), {}, np.zeros(len(lattices[0].arcs))
    for path in paths_of(lattice):
        arcs, runs = lattice.arcs[path], lattice.runs_of(lattice.arcs[path])
        said, stays = tuple(ngram.words[word] for word in arcs["word"] if word >= 0), model.self_loop[runs["pdf"]]
        language = ngram.logprob(said) - np.count_nonzero(runs["label"] == 3 * INSIDE) * SILENCE_COST
        emitted = scores[np.arange(14), np.repeat(runs["pdf"], runs["length"])].sum()
        total = (
            emitted + ((runs["length"] - 1) * np.log(stays) + np.log(1 - stays)).sum() + 2 * language - len(said) / 2
        )
        assert arcs["language"].sum() == pytest.approx(language, abs=1e-3)
        assert arcs["score"].sum() == pytest.approx(total, abs=2e-3)
        assert lattice.emissions(model.acoustics, frames)[path].sum() == pytest.approx(emitted, abs=2e-3)
        best[said] = max(best.get(said, -np.inf), total)
        masses[path] += np.exp(0.2 * total)
    assert max(best.values()) == pytest.approx(found.scores[0], abs=2e-3)
    assert len(best) > 0.8 * len({said for said, *_ in chains(4)})  # The word-pair approximation loses a few.
    assert lattice.posteriors(0.2) == pytest.approx(masses / masses[lattice.arcs["source"] == 0].sum(), abs=1e-3)


def test_acoustic_look_ahead_keeps_the_best_path_and_lets_few_tokens_find_it():
    rng = np.random.default_rng(6)
    model = random_model(rng, DIM, spread=0.7)
    decoder = Decoder.build(Grammar(estimate_ngram([list(LEXICON)], 3)), LEXICON, model)
    shard = Shard(corpus(rng, model, 60), {})

    def scores(outlook=NO_OUTLOOK, **changes):
        options, frames = WIDE.options(model)._replace(**changes), shard.frames(model.pipeline)
        language = decoder.automaton, decoder.look_ahead
        return search(decoder.graph, model.acoustics, frames, shard.bounds, options, *language, None, outlook).scores

    exact, every_pdf = scores(), Selection(model.sketch, np.inf)
    assert scores(every_pdf) == pytest.approx(exact, abs=1e-3)
    lost = [np.count_nonzero(scores(each, beam=4, retries=0) < exact - 1e-3) for each in (NO_OUTLOOK, every_pdf)]
    assert lost[1] < 0.7 * lost[0]


def test_only_pdfs_that_fit_no_frame_of_a_tile_are_scored_by_one_gaussian():
    rng = np.random.default_rng(6)
    model = random_model(rng, DIM, spread=2)
    gmm, frames, acoustics = model.gmm, rng.normal(size=(5, DIM)).astype(np.float32), model.acoustics
    rough, exact = np.zeros((2, len(frames), gmm.n_pdfs))
    for pdf in range(gmm.n_pdfs):
        weights, means, variances = (each[gmm.pdf_of == pdf] for each in (gmm.weights, gmm.means, gmm.variances))
        mean = weights @ means
        rough[:, pdf] = norm.logpdf(frames, mean, np.sqrt(weights @ (variances + means**2) - mean**2)).sum(axis=1)
        exact[:, pdf] = np.log(norm.pdf(frames[:, None], means, np.sqrt(variances)).prod(axis=2) @ weights)
    is_near = (rough + 0.2 > rough.max(axis=1, keepdims=True)).any(axis=0) | (acoustics.roots < 3)
    assert is_near[3:].any()
    assert np.abs(rough - exact)[:, ~is_near].max() > 0.1

    outlook = Outlook.of(acoustics, Selection(model.sketch, 0.2))
    njit(lambda *arguments: advance(*arguments))(outlook, acoustics, Tile.of(acoustics, frames), frames, 0)
    np.testing.assert_allclose(outlook.fits[: len(frames)], np.where(is_near, exact, rough), atol=1e-3)


def test_alignment_agrees_with_hmmlearn():
    from hmmlearn.hmm import GMMHMM

    rng = np.random.default_rng(1)
    model = random_model(rng, DIM, spread=3)
    frames, truth = speak(rng, model, ["cab"])
    chain, gmm = truth[np.diff(truth, prepend=-1) != 0], model.gmm
    hmm = GMMHMM(len(chain), 2)
    hmm.startprob_ = np.eye(len(chain))[0]
    hmm.transmat_ = np.diag(model.self_loop[chain]) + np.roll(np.diag(1 - model.self_loop[chain]), 1, axis=1)
    hmm.weights_ = gmm.weights.reshape(-1, 2)[chain]
    hmm.means_, hmm.covars_ = gmm.means.reshape(-1, 2, DIM)[chain], gmm.variances.reshape(-1, 2, DIM)[chain]
    score, states = hmm.decode(frames)
    shard = Shard([Clip.of("u", frames, "cab")], LEXICON)

    alignment = align_shard(shard, model, 1e4)

    assert alignment.pdfs(shard, model.tree).tolist() == chain[states].tolist()
    graph_cost = 2 * 5 * SCALE * SILENCE_COST
    assert alignment.scores[0] == pytest.approx(score + np.log(1 - model.self_loop[2]) - graph_cost, abs=1e-2)


def test_short_empty_and_unknown_transcripts_have_defined_alignments():
    rng = np.random.default_rng(2)
    model = random_model(rng, DIM, spread=4)
    frames, truth = speak(rng, model, ["ab", "cab", "c"])
    clips = [Clip.of("short", frames[:8], "cab"), Clip.of("none", frames[:0], "c"), Clip.of("new", frames, "ab zz c")]

    alignment = align_shard(Shard(clips, LEXICON), model, 2000)

    assert np.isfinite(alignment.scores).tolist() == [False, False, True]
    assert (alignment.labels[:8] == -1).all()
    assert len(word_spans(alignment.labels[8:])) == 3
    assert (aligned_pdfs(alignment.labels[8:], np.array([0, len(frames)]), model.tree) == truth).mean() > 0.9


def test_a_long_recording_survives_garbage_collection():
    rng = np.random.default_rng(3)
    model, words = random_model(rng, DIM, spread=4), rng.choice(["ab", "cab"], 3000).tolist()
    decoder = Decoder.build(Grammar(estimate_ngram([words], 3, LEXICON)), LEXICON, model)
    heard = decode_shard(Shard([Clip.of("long", speak(rng, model, words)[0])], {}), model, decoder, WIDE).words[0]
    assert list(heard) == words


def test_combining_averages_the_scores_of_models_of_different_widths():
    rng = np.random.default_rng(4)
    first, narrow = random_model(rng, DIM), random_model(rng, 3, mixtures=5)
    second = replace(narrow, pipeline=first.pipeline.then(np.eye(DIM)[2:]))
    both, frames = combine([second, first]), rng.normal(size=(3, DIM)).astype("f4")
    padding = -0.5 * 2 * np.log(2 * np.pi * 1e12)
    scores = (pdf_scores(first.gmm, frames) + pdf_scores(narrow.gmm, frames[:, 2:]) + padding) / 2
    found = align_shard(Shard([Clip.of("u", frames, "c")], LEXICON), both).scores[0]
    assert found == pytest.approx(chain_score(both, scores, np.array(word_units(["c"], PHONE_IDS))), abs=1e-3)


def test_durations_decide_between_one_long_phone_and_two_short_ones():
    rng = np.random.default_rng(5)
    plain = random_model(rng, DIM, mixtures=1, spread=0)
    plain.gmm.variances[:] = 1
    plain.gmm.means[:9] = 5  # Only the phone c fits the frames.
    decoder, shard = (
        Decoder.build(Grammar(uniform_ngram(["c"])), LEXICON, plain),
        Shard([Clip.of("u", np.zeros((20, DIM)))], {}),
    )
    for frames, words in [(20, ("c",)), (10, ("c", "c"))]:
        model = replace(plain, durations=Durations(np.tile([np.log(frames), 50.0], (16, 1)), np.zeros(12)))
        config = DecodeConfig(beam=1e4, lm_weight=0, duration_weight=100)
        assert decode_shard(shard, model, decoder, config).words == [words]
