import itertools
import random

import numpy as np
import pytest
from scipy import stats

from asrkit.errors import AsrkitError
from asrkit.scoring import align_words, alignment, compare, count_errors, score
from asrkit.scoring.statistics import bootstrap_interval, sign_flip_p_value, wilson_interval


def naive_distance(reference, hypothesis):
    costs = list(range(len(hypothesis) + 1))
    for row, spoken in enumerate(reference, 1):
        above, costs = costs, [row]
        for column, heard in enumerate(hypothesis):
            costs.append(min(above[column] + (spoken != heard), above[column + 1] + 1, costs[-1] + 1))
    return costs[-1]


@pytest.mark.parametrize("limit", [alignment.MAX_WORD_PAIRS, 0], ids=["short", "long"])
def test_alignments_are_shortest_and_spell_out_both_sides(limit, monkeypatch):
    monkeypatch.setattr(alignment, "MAX_WORD_PAIRS", limit)
    draw = random.Random(0)
    for longest in [6] * 200 + [150] * 10:
        reference, hypothesis = (draw.choices(["a", "b", "ab"], k=draw.randint(0, longest)) for _ in range(2))
        scored = score({"u": reference}, {"u": hypothesis})
        pairs = scored.aligned_words("u")
        assert [spoken for spoken, _ in pairs if spoken] == reference
        assert [heard for _, heard in pairs if heard] == hypothesis
        expected = naive_distance(reference, hypothesis)
        assert count_errors(reference, hypothesis) == scored.errors == sum(a != b for a, b in pairs) == expected


def test_words_with_one_hash_stay_distinct():
    class Colliding(str):
        def __hash__(self):
            return 7

    reference, hypothesis = [Colliding("one")], [Colliding("two")]
    assert count_errors(reference, hypothesis) == 1
    assert align_words(reference, hypothesis) == "S"


def test_missing_hypotheses_and_empty_references():
    references = {"a": ["x", "y", "z"], "b": [], "c": ["x"]}
    scored = score(references, {"b": ["x"], "c": ("x",), "extra": ["y"]}, {"a": "s", "b": "t", "c": "s"})
    assert str(scored) == "%WER 100.00 [ 4 / 4, 1 ins, 3 del, 0 sub ]"
    assert scored.missing == ["a"]
    assert {name: (row.errors, row.words) for name, row in scored.speakers.items()} == {"s": (3, 4), "t": (1, 0)}
    assert score({"a": []}, {}).wer == 0


def test_perfect_output_still_has_an_interval():
    references = {f"u{index}": ["x"] for index in range(100)}
    expected = stats.binomtest(0, 100).proportion_ci(method="wilson")
    assert score(references, references).interval == pytest.approx((0, 100 * expected.high))
    expected = stats.binomtest(13, 70).proportion_ci(method="wilson")
    assert wilson_interval(13, 70) == pytest.approx((100 * expected.low, 100 * expected.high))


@pytest.mark.parametrize("units", [12, 10_000])
def test_interval_is_as_wide_as_students(units):
    errors = np.random.default_rng(1).binomial(400, 0.2, units)
    low, high = stats.t.interval(0.95, units - 1, errors.mean() / 4, stats.sem(errors / 4))
    assert bootstrap_interval(errors, np.full(units, 400), 0) == pytest.approx((low, high), abs=0.06 * (high - low))


def test_interval_covers_the_true_rate_when_speakers_differ():
    draw = np.random.default_rng(2)
    words = np.full(12, 200)
    intervals = [bootstrap_interval(draw.binomial(words, draw.beta(4, 16, 12)), words, 0) for _ in range(600)]
    assert 0.92 < np.mean([low < 20 < high for low, high in intervals]) < 0.98


def test_p_value_equals_enumeration_and_the_sign_test():
    draw = np.random.default_rng(3)
    signs = np.array(list(itertools.product([-1, 1], repeat=10)))
    for _ in range(30):
        differences = draw.integers(-4, 9, 10)
        assert sign_flip_p_value(differences) == pytest.approx(
            np.mean(abs(signs @ differences) >= abs(sum(differences)))
        )
    assert sign_flip_p_value(np.repeat([1, -1, 0], [2100, 1950, 6000])) == pytest.approx(
        stats.binomtest(2100, 4050).pvalue
    )
    assert sign_flip_p_value(np.zeros(5, int)) == 1


def test_a_gain_on_one_speaker_is_not_evidence_about_speakers():
    references = {f"{speaker}-{index}": ["x"] for speaker in range(10) for index in range(20)}
    speakers = {utterance: utterance[0] for utterance in references}
    worse = {utterance: ["y" if speakers[utterance] == "0" else "x"] for utterance in references}
    by_utterance = compare(score(references, references), score(references, worse))
    by_speaker = compare(score(references, references, speakers), score(references, worse, speakers))
    assert by_utterance.difference == by_speaker.difference == -10
    assert by_utterance.significant and by_utterance.interval[1] < 0
    assert by_speaker.p_value == 1 and by_speaker.interval[1] == 0


def test_results_do_not_depend_on_the_order_of_utterances():
    references = {f"u{index}": ["x"] * (1 + index % 7) for index in range(40)}
    hypotheses = dict.fromkeys(references, ("x", "x"))
    assert score(dict(reversed(references.items())), hypotheses).interval == score(references, hypotheses).interval


def test_misuse_is_refused():
    with pytest.raises(AsrkitError, match="list of words"):
        score({"a": "one two"}, {"a": "one"})
    with pytest.raises(AsrkitError, match="no speaker"):
        score({"a": ["x"]}, {}, {})
    with pytest.raises(AsrkitError, match="no reference"):
        score({}, {})
    with pytest.raises(AsrkitError, match="same test set"):
        compare(score({"a": ["x"]}, {}), score({"b": ["x"]}, {}))
