"""The filler in alignment, adaptation and recognition, on frames drawn from a known model."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from planted import pdf_scores, random_gmm

from asrkit import Recognizer, api
from asrkit.decode.decoder import Grammar
from asrkit.features.front_end import StoredFeatures
from asrkit.features.pipeline import FeaturePipeline
from asrkit.hmm.acoustics import frame_scores
from asrkit.lang.lexicon import Pronunciation
from asrkit.lang.ngram import uniform_ngram
from asrkit.model.acoustic import AcousticModel, combine

DIM = 39
PHONES = ["SIL", *"abcdefghijkl"]
WORDS = np.random.default_rng(0).choice(["".join(w) for w in product(PHONES[1:], repeat=4) if len(set(w)) == 4], 200)


def planted(spread=0.6, cmn="none", seed=1):
    blank = AcousticModel.untrained(PHONES, FeaturePipeline.spliced(DIM, 0, cmn))
    model = replace(blank, gmm=random_gmm(np.random.default_rng(seed), [1] * blank.tree.n_pdfs, DIM, spread))
    lexicon = {word: [Pronunciation(tuple(word))] for word in WORDS.tolist()}
    return Recognizer(model, lexicon, Grammar(uniform_ngram(lexicon), True), StoredFeatures(DIM))


def speak(recognizer, n_words, seed=0):
    """Frames, words and their times. A third of the words follow a pause."""
    rng, gmm = np.random.default_rng(seed), recognizer.model.gmm
    words, pdfs, times = rng.choice(WORDS, n_words), [0, 1, 2], []
    for word in words:
        if rng.random() < 1 / 3:
            pdfs += [0] * 5 + [1] * 5 + [2] * 5
        states = [3 * PHONES.index(phone) + state for phone in word for state in range(3)]
        own = np.repeat(states, rng.integers(2, 6, len(states))).tolist()
        times.append((len(pdfs) / 100, (len(pdfs) + len(own)) / 100))
        pdfs += own
    pdfs += [0, 1, 2]
    return rng.normal(gmm.means[pdfs], np.sqrt(gmm.variances[pdfs])), words, np.array(times)


def align(recognizer, frames, words):
    return api.align(recognizer, [api.Example("a", frames, list(words))])[0]


def times_of(spans):
    return np.array([(span.start, span.end) for span in spans])


@pytest.fixture(scope="module")
def recognizer():
    return planted()


def test_frame_scores_follow_the_formula_in_each_stream():
    rng, models = np.random.default_rng(0), [planted(seed=seed).model for seed in (1, 2)]
    frames, pdfs = rng.normal(size=(21, 2 * DIM)).astype("f4"), np.repeat(rng.permutation(39)[:7], 3)
    parts = [pdf_scores(m.gmm, own)[range(21), pdfs] for m, own in zip(models, np.hsplit(frames, 2), strict=True)]
    expected = np.mean(parts, axis=0) + np.log([0.75, 0.75, 0.25] * 7)
    np.testing.assert_allclose(frame_scores(combine(models).acoustics, frames, pdfs), expected, rtol=1e-5)


@pytest.mark.parametrize("gaps", [[], [(0, 8)], [(10, 14), (20, 23), (32, 40)], [(5, 300)]])
def test_stretches_without_text_are_marked_and_the_words_stay_in_place(recognizer, gaps):
    frames, words, times = speak(recognizer, 320 if gaps == [(5, 300)] else 40)
    missing = [index for gap in gaps for index in range(*gap)]
    result = align(recognizer, frames, np.delete(words, missing))
    np.testing.assert_allclose(times_of(result.words), np.delete(times, missing, axis=0), atol=0.04)
    np.testing.assert_allclose(
        times_of(result.untranscribed), [(times[a, 0], times[b - 1, 1]) for a, b in gaps], atol=0.04
    )
    assert result.score > -1.5


def test_a_model_that_fits_badly_marks_only_what_is_missing(recognizer):
    frames, words, times = speak(recognizer, 150)
    mispronounced = {word: [Pronunciation((word[0], "a", *word[2:]))] for word in WORDS.tolist()}
    recognizer = replace(recognizer, vocabulary=mispronounced)
    whole, part = align(recognizer, frames, words), align(recognizer, frames, words[50:])
    assert whole.score < -2.5  # So the cheapest filler would beat the words.
    assert not whole.untranscribed
    assert np.mean(np.abs(times_of(part.words) - times[50:]) < 0.1) > 0.9


def test_a_note_stands_for_the_sound_at_its_place(recognizer):
    frames, words, times = speak(recognizer, 40)
    result = align(recognizer, frames, [*words[:5], "[a question]", *words[35:]])
    assert not result.untranscribed
    np.testing.assert_allclose(times_of(result.words)[5], [times[5, 0], times[34, 1]], atol=0.04)


def test_a_wrong_transcript_scores_low_and_a_wrong_word_fits_worst(recognizer):
    frames, words, _ = speak(recognizer, 60)
    assert align(recognizer, frames, speak(recognizer, 20, seed=1)[1]).score < -4
    words[33] = WORDS[0]
    result = align(recognizer, frames, words)
    assert np.argmin([word.fit for word in result.words]) == 33
    assert np.argmin([phone.fit for phone in result.phones]) // 4 == 33


def test_adaptation_learns_nothing_from_another_voice_without_text():
    recognizer = planted(cmn="utt")
    own, words, _ = speak(recognizer, 20)
    own, other = own * 1.1, speak(recognizer, 10, seed=1)[0] * 0.8 + 0.4

    def moved(frames):
        (adapted,) = api.adapt_models(recognizer, [api.Example("a", frames, list(words))]).values()
        return adapted.model.gmm.means[3:] - recognizer.model.gmm.means[3:]

    alone = moved(own)
    assert np.linalg.norm(moved(np.vstack([own, other])) - alone) < 0.1 * np.linalg.norm(alone)


@pytest.mark.parametrize("spread", [0.4, 0.6, 3.0])
def test_confidences_doubt_words_outside_the_grammar_however_sharp_the_model(spread):
    recognizer = planted(spread)
    said = [speak(recognizer, 1, seed) for seed in range(24)]
    grammar = [words[0] for _, words, _ in said[:4]]
    examples = [api.Example(str(index), frames) for index, (frames, _, _) in enumerate(said)]
    results = api.transcribe(recognizer, examples, words=grammar)
    assert [result.text for result in results[:4]] == grammar
    assert min(result.words[0].confidence for result in results[:4]) > 0.9
    assert max(word.confidence for result in results[4:] for word in result.words) < 0.7
    assert [r.text for r in api.transcribe(recognizer, examples, words=grammar, confidences=False)] == [
        result.text for result in results
    ]
