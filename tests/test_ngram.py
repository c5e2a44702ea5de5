import dataclasses
import gzip
import itertools
import logging
import math
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from asrkit.errors import AsrkitError
from asrkit.io.files import load_arrays, save_arrays
from asrkit.lang.arpa import MAX_NGRAMS, read_arpa, write_arpa
from asrkit.lang.ngram import NGramModel, estimate_ngram, uniform_ngram

WORDS = ["a", "b", "1.5", "ماء"]
SMALL = """\\data\\
ngram 1=4
ngram 2=2

\\1-grams:
-99 <s> -0.5
-0.5 </s>
-0.4 a -0.2
-0.6 b

\\2-grams:
-0.1 <s> a
-0.3 a b

\\end\\
"""


def random_ngrams(rng, order):
    """Unnormalised weights, with missing contexts, missing back-off weights and n-grams that no sentence holds."""
    symbols = ["<s>", "</s>", *WORDS]
    grams = [(word,) for word in symbols]
    grams += [tuple(rng.choices(symbols, k=n)) for n in range(2, order + 1) for _ in range(rng.choice([0, 4, 60]))]
    return {gram: (rng.uniform(-3, 0), rng.choice([0, rng.uniform(-2, 0.5)])) for gram in grams}


def arpa_text(ngrams, order, rng):
    lines = ["\\data\\", *(f"ngram {n}={sum(len(gram) == n for gram in ngrams)}" for n in range(1, order + 1))]
    for n in range(1, order + 1):
        rows = [f"{p}\t{' '.join(gram)} {b or ''}" for gram, (p, b) in ngrams.items() if len(gram) == n]
        lines += ["", f"\\{n}-grams:", *rng.sample(rows, len(rows))]
    return "\n".join([*lines, "\\end\\", ""])


def naive_logprob(ngrams, order, sentence):
    tokens, total = ("<s>", *sentence, "</s>"), 0
    for end in range(2, len(tokens) + 1):
        gram = tokens[max(0, end - order) : end]
        while gram not in ngrams:
            total += ngrams.get(gram[:-1], (0, 0))[1]
            gram = gram[1:]
        total += ngrams[gram][0]
    return total * math.log(10)


def sentences(rng, count, words=WORDS):
    return [rng.choices(words, k=rng.randrange(8)) for _ in range(count)]


def read_text(tmp_path, text, vocabulary=None):
    (tmp_path / "lm.arpa").write_bytes(text.encode())
    return read_arpa(tmp_path / "lm.arpa", vocabulary)


def assert_same(first, second):
    np.testing.assert_equal(first.to_arrays(), second.to_arrays())


@pytest.mark.parametrize("seed", range(60))
def test_reading_and_writing_equal_a_dictionary_back_off(tmp_path, seed):
    rng, order = random.Random(seed), 1 + seed % 5
    ngrams = random_ngrams(rng, order)
    vocabulary = WORDS[: rng.choice([2, 4])]
    model = read_text(tmp_path, arpa_text(ngrams, order, rng), vocabulary)
    assert_same(model, read_text(tmp_path, arpa_text(ngrams, order, rng), vocabulary))
    assert sorted(model.words) == sorted(["</s>", *vocabulary])
    write_arpa(tmp_path / "out.arpa.gz", model)
    save_arrays(tmp_path / "lm.npz", 1, model.to_arrays())
    copies = [read_arpa(tmp_path / "out.arpa.gz"), NGramModel.from_arrays(load_arrays(tmp_path / "lm.npz", 1))]
    for sentence in sentences(rng, 25, vocabulary):
        expected = naive_logprob(ngrams, order, sentence)
        assert [each.logprob(sentence) for each in (model, *copies)] == pytest.approx([expected] * 3, abs=1e-4)

    # The layout that the search relies on.
    assert [array.dtype.char for array in dataclasses.astuple(model)[2:]] == list("iifiif")
    assert not model.arc_next[model.arc_word == model.words.index("</s>")].any()
    for state, (first, end) in enumerate(itertools.pairwise(model.arc_start)):
        assert end > first or state == model.start
        assert (np.diff(model.arc_word[first:end]) > 0).all()


def test_modified_discounts_by_hand():
    counts = {f"w{index}": count for index, count in enumerate([1] * 10 + [2] * 5 + [3] * 2 + [4])}
    model = estimate_ngram([list(Counter(counts).elements())], 1, modified=True)
    # With "</s>" and the added one, n1 to n4 are 12, 6, 3 and 2. So Y is 1/2, and the discounts are 1/2, 5/4 and 5/3.
    share = (11 / 2 + 5 * 5 / 4 + 3 * 5 / 3) / 19
    for word, kept in {"w0": 1 - 1 / 2, "w10": 2 - 5 / 4, "w15": 3 - 5 / 3, "w17": 4 - 5 / 3}.items():
        assert math.exp(model.step(0, model.word_ids[word])[0]) == pytest.approx((kept + share) / 31)


@pytest.mark.parametrize("modified", [False, True])
@pytest.mark.parametrize("order", [1, 2, 3, 6])
@pytest.mark.parametrize("text", [[], [[]], [["a"]], [["a", "b"]] * 9, sentences(random.Random(0), 20)])
def test_estimates_sum_to_one_in_every_state(order, text, modified):
    model = estimate_ngram(text, order, ["unseen", "<s>"], modified=modified)
    assert "unseen" in model.words and "<s>" not in model.words
    for state in range(len(model.backoff_state)):
        probabilities = np.exp([model.step(state, word)[0] for word in range(len(model.words))])
        assert probabilities.sum() == pytest.approx(1, abs=1e-5)
        assert probabilities.min() > 1e-12


def test_estimate_equals_a_naive_kneser_ney():
    rng = random.Random(1)
    text = sentences(rng, 30)
    padded = [("<s>", *sentence, "</s>") for sentence in text]
    raw = Counter(s[i : i + n] for s in padded for n in (1, 2, 3) for i in range(len(s) - n + 1))
    del raw["<s>",]
    counts = {g: c if len(g) == 3 or g[0] == "<s>" else sum(other[1:] == g for other in raw) for g, c in raw.items()}

    def probability(gram):
        if not gram:
            return 1 / (len(WORDS) + 1)
        spectrum = Counter(c for g, c in counts.items() if len(g) == len(gram))
        discount = (spectrum[1] + 1) / (spectrum[1] + 2 * spectrum[2] + 3)
        seen = [c for g, c in counts.items() if g[:-1] == gram[:-1]]
        lower = probability(gram[1:])
        return (max(counts.get(gram, 0) - discount, 0) + discount * len(seen) * lower) / sum(seen) if seen else lower

    model = estimate_ngram(iter(text), 3)
    for sentence in sentences(rng, 20):
        tokens = ("<s>", *sentence, "</s>")
        expected = sum(math.log(probability(tokens[max(0, end - 3) : end])) for end in range(2, len(tokens) + 1))
        assert model.logprob(sentence) == pytest.approx(expected, abs=1e-4)


def test_uniform_model_and_unknown_words():
    model = uniform_ngram(["b", "a", "b"])
    assert model.logprob(["a", "b"]) == pytest.approx(3 * math.log(1 / 3))
    assert model.logprob(["c"]) == -math.inf
    with pytest.raises(AsrkitError, match="reserved"):
        estimate_ngram([["a", "</s>"]], 2)
    with pytest.raises(AsrkitError, match="at least 1"):
        estimate_ngram([["a"]], 0)


def test_files_as_people_save_them(tmp_path):
    clean = read_text(tmp_path, SMALL)
    untidy = "\ufeffA preamble that mentions \\data\\ and\n\\1-grams:\n" + SMALL.replace(" ", " \t").replace(
        "-99", "-inf"
    )
    assert_same(clean, read_text(tmp_path, untidy.replace("\n", " \r\n\r\n")))


def test_dropped_ngrams_are_counted_in_one_line(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "asrkit"):
        assert read_text(tmp_path, SMALL, {"a", "c"}).words == ["</s>", "a"]
    (message,) = caplog.messages
    assert "dropped 2 n-grams" in message
    with pytest.raises(AsrkitError, match="letter case"):
        read_text(tmp_path, SMALL, {"A", "B"})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\data\\", "", "no .data. line"),
        ("ngram 1=4", "", "lm.arpa:5: expected a line 'ngram"),
        ("2=2", f"2={MAX_NGRAMS}", "over the limit"),
        ("2=2", "2=3", "declares 3 2-grams, but the section has 2"),
        ("2=2", "2=1", "declares 1 2-grams, but the section has more"),
        ("2=2", "2=2\nngram 3=1", "declares 3-grams"),
        ("\\2-grams", "\\3-grams", "lm.arpa:11: found"),
        ("-0.3 a b", "-0.3 a", "lm.arpa:13: expected"),
        ("-0.3 a b", "nan a b", "lm.arpa:13: expected"),
        ("-0.3 a b", "-0,3 a b", "lm.arpa:13: expected"),
        ("-0.3 a b", "-0.3 <s> a", "'<s> a' is listed twice"),
        ("</s>", "c", "no unigram for </s>"),
    ],
)
def test_faults_are_named(tmp_path, old, new, message):
    with pytest.raises(AsrkitError, match=message):
        read_text(tmp_path, SMALL.replace(old, new))


def test_every_truncation_is_refused(tmp_path):
    for name, content in ("lm.arpa", SMALL.strip().encode()), ("lm.arpa.gz", gzip.compress(SMALL.encode())):
        for size in range(len(content)):
            (tmp_path / name).write_bytes(content[:size])
            with pytest.raises(AsrkitError, match=name):
                read_arpa(tmp_path / name)


def test_mutated_files_give_a_model_or_a_message(tmp_path):
    rng, refused = random.Random(2), 0
    for _ in range(500):
        pieces = SMALL.replace("\n", " \n ").split(" ")
        pieces[rng.randrange(len(pieces))] = rng.choice([*pieces, "inf", "-inf", "-1e38", "1e99", "0=0", "\\", "\0"])
        try:
            model = NGramModel.from_arrays(read_text(tmp_path, " ".join(pieces)).to_arrays())
            assert np.isfinite(model.arc_logprob).all() and np.isfinite(model.backoff_logprob).all()
        except AsrkitError:
            refused += 1
    assert 0 < refused < 500


@pytest.mark.parametrize("field", ["start", "arc_start", "arc_word", "arc_next", "backoff_state"])
def test_damaged_arrays_are_refused(field):
    arrays = estimate_ngram([["a", "b"]], 3).to_arrays()
    with pytest.raises(AsrkitError, match="damaged"):
        NGramModel.from_arrays(arrays | {field: arrays[field] + 50})


def test_an4_model_is_flat():
    path = Path(__file__).parents[2] / "shared/corpora/an4/etc/an4.lm"
    if not path.exists():
        pytest.skip("AN4 is not in ../shared")
    assert read_arpa(path).logprob(["YES", "NO"]) == pytest.approx(3 * -2.0253 * math.log(10))


def test_kaldi_scores_our_arpa_file_alike(tmp_path, kaldi):
    rng = random.Random(3)
    model = estimate_ngram(sentences(rng, 15), 3, ["unseen"])
    write_arpa(tmp_path / "lm.arpa", model)
    kaldi("arpa2fst --disambig-symbol='#0' --keep-symbols lm.arpa G.fst", tmp_path)
    arcs, finals = {}, {}
    lines = [line.split() for line in kaldi("fstprint G.fst", tmp_path).splitlines()]
    for state, *rest in lines:
        if len(rest) > 1:
            arcs[state, rest[1]] = rest[0], float(rest[3]) if rest[3:] else 0
        else:
            finals[state] = float(rest[0]) if rest else 0
    for sentence in [*sentences(rng, 10), ["unseen"]]:
        state, cost = lines[0][0], 0
        for word in [*sentence, None]:
            while (state, word) not in arcs and (word or state not in finals):
                state, weight = arcs[state, "#0"]
                cost += weight
            state, weight = arcs[state, word] if word else (state, finals[state])
            cost += weight
        assert -cost == pytest.approx(model.logprob(sentence), abs=1e-3)
