"""Lattices against the enumeration of their paths, a first pass with the larger model, and real Kaldi."""

import json
from dataclasses import replace

import numpy as np
import pytest
from planted import LEXICON, corpus, random_model

from asrkit import api
from asrkit.decode.decoder import DecodeConfig, Grammar
from asrkit.decode.lattice_paths import best_path, best_sentences, least_risk_path
from asrkit.errors import AsrkitError
from asrkit.export.folder import export_model
from asrkit.features.front_end import StoredFeatures
from asrkit.lang.arpa import write_arpa
from asrkit.lang.ngram import estimate_ngram
from asrkit.recognizer import Recognizer
from asrkit.steps import vocabulary
from asrkit.steps.timed_text import format_json, format_lines

TEXT = [np.random.default_rng(n).choice(list(LEXICON), 3, p=[0.1, 0.2, 0.3, 0.4]).tolist() for n in range(12)]


@pytest.fixture(scope="module")
def recognizer():
    """Its phones overlap, so that lattices have many paths."""
    model, config = random_model(np.random.default_rng(0), spread=0.5), DecodeConfig(900, word_penalty=3)
    return Recognizer(model, LEXICON, Grammar(estimate_ngram(TEXT[:3], 2, LEXICON)), StoredFeatures(5), config)


@pytest.fixture(scope="module")
def examples(recognizer):
    return sorted((clip.id, clip.source) for clip in corpus(np.random.default_rng(1), recognizer.model, 20))


@pytest.fixture(scope="module")
def lattices(recognizer, examples):
    found, config = [], DecodeConfig(900, lattice_beam=25)
    for _, frames in examples:
        recognizer.decoder.search(recognizer.model, frames, np.array([0, len(frames)]), config, found)
    return found


def paths_of(lattice, node=0):
    if node == lattice.n_nodes - 1:
        yield lattice.arcs[:0]
    for arc in lattice.arcs[lattice.arcs["source"] == node]:
        yield from (np.append(arc, rest) for rest in paths_of(lattice, arc["target"]))


def test_the_best_sentences_are_those_of_all_paths(lattices):
    longest = 0
    for lattice in lattices:
        scores = {}
        for path in sorted(paths_of(lattice), key=lambda path: -path["score"].sum()):
            scores.setdefault(tuple(path["word"][path["word"] >= 0]), path["score"].sum())
        words, losses = zip(*best_sentences(lattice, 8), strict=True)
        assert list(map(tuple, words)) == list(scores)[:8]
        assert losses == pytest.approx([max(scores.values()) - score for score in scores.values()][:8], abs=1e-3)
        longest = max(longest, len(words))
    assert longest == 8


def test_the_least_risk_is_that_of_a_loop_over_paths_and_frames(lattices):
    n_changed = 0
    for lattice in lattices:
        paths = list(paths_of(lattice))
        weights = np.exp([0.3 * float(path["score"].sum()) for path in paths])
        by_frame = np.array([np.repeat(path["word"], path["end"] - path["begin"]) for path in paths])

        def risk(path, chances=weights / weights.sum(), by_frame=by_frame):
            wrong = (chances @ (by_frame[:, arc["begin"] : arc["end"]] != arc["word"]).sum(axis=1) for arc in path)
            return sum(
                wrong / (0.95 + 0.05 * length) for wrong, length in zip(wrong, path["end"] - path["begin"], strict=True)
            )

        chosen = least_risk_path(lattice, 0.3)
        assert risk(chosen) == pytest.approx(min(map(risk, paths)), abs=1e-3)
        n_changed += not np.array_equal(chosen, best_path(lattice, lattice.arcs["score"]))
    assert n_changed


def texts(results):
    return [result.text for result in results]


def test_rescoring_finds_what_a_first_pass_with_the_new_model_does(recognizer, examples, tmp_path):
    write_arpa(tmp_path / "large.arpa", estimate_ngram(TEXT * 3, 3))
    write_arpa(tmp_path / "upper.arpa", estimate_ngram([list(map(str.upper, words)) for words in TEXT * 3], 3))
    wide = replace(recognizer, decode=DecodeConfig(900, word_penalty=3, lattice_beam=200))
    direct = texts(api.transcribe(wide, examples, lm=tmp_path / "large.arpa"))

    def differences(**options):
        return np.count_nonzero(np.array(texts(api.transcribe(wide, examples, **options))) != direct)

    assert differences() >= 6
    assert differences(rescore=tmp_path / "large.arpa") == differences(rescore=tmp_path / "upper.arpa") <= 2


def test_a_large_grammar_is_compiled_once_and_again_when_it_changes(recognizer, examples, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(vocabulary, "_MIN_CACHED_BYTES", 0)
    monkeypatch.setattr("asrkit.decode.cache._MIN_CACHED_WORDS", 0)

    def heard():
        return texts(api.transcribe(recognizer, examples, lm=tmp_path / "lm.arpa"))

    write_arpa(tmp_path / "lm.arpa", estimate_ngram(TEXT, 3))
    first = heard()
    with monkeypatch.context() as patch:
        patch.delattr(vocabulary, "read_arpa")
        patch.delattr("asrkit.decode.decoder.expand_arcs")
        assert heard() == first
    for path in tmp_path.rglob("arc_*.npy"):
        path.write_bytes(path.read_bytes()[:-8])
    assert heard() == first
    write_arpa(tmp_path / "lm.arpa", estimate_ngram([["c"]], 3))
    assert set(" ".join(heard()).split()) == {"c"}


def test_alternatives_span_the_pieces_of_a_long_recording(recognizer, examples):
    (result,) = api.transcribe(recognizer, np.vstack([frames for _, frames in examples] * 4), nbest=3)
    first, second, third = result.alternatives
    assert result.seconds > 30
    assert first == (result.text, 0) and first.score >= second.score >= third.score
    assert len({first.text, second.text, third.text}) == 3
    assert format_lines([result]).splitlines()[1] == f"utterance-2 {second.text}"
    assert json.loads(format_json([result]))["utterances"][0]["alternatives"][2] == third._asdict()


def test_impossible_requests_are_refused(recognizer, examples, tmp_path):
    (tmp_path / "mine").touch()
    for options, message in [
        ({"lattices": tmp_path}, "already holds"),
        ({"nbest": -1}, "Ask for 1 to"),
        ({"rescore": tmp_path / "mine", "one_word": True}, "grammar of sentences"),
    ]:
        with pytest.raises(AsrkitError, match=message):
            api.transcribe(recognizer, examples, **options)


def test_kaldi_finds_our_paths_and_scores_in_our_lattices(recognizer, examples, kaldi, tmp_path):
    results = api.transcribe(recognizer, examples, nbest=3, lattices=tmp_path / "decode")
    recognizer.save(tmp_path / "model")
    export_model(tmp_path / "model", tmp_path / "exp")
    assert (tmp_path / "decode/words.txt").read_text() == (tmp_path / "exp/lang/words.txt").read_text()
    symbols = dict(line.split()[::-1] for line in (tmp_path / "decode/words.txt").read_text().splitlines())
    weight = recognizer.decode.options(recognizer.model).lm_weight

    kaldi(
        f"zcat decode/lat.1.gz | lattice-determinize-pruned --beam=99 --acoustic-scale={1 / weight} ark:- ark:- | "
        f"lattice-to-nbest --n=3 --acoustic-scale={1 / weight} ark:- ark:nbest && "
        "nbest-to-linear ark:nbest ark:/dev/null ark,t:words && "
        "lattice-align-words exp/lang/phones/word_boundary.int exp/final.mdl ark:nbest ark:- | nbest-to-ctm ark:- ctm",
        cwd=tmp_path,
    )

    lines = sorted((tmp_path / "words").read_text().splitlines())
    theirs = [" ".join([key, *map(symbols.get, ids)]) for key, *ids in map(str.split, lines)]
    assert theirs == sorted(format_lines(results).splitlines())
    rows = [row for row in map(str.split, (tmp_path / "ctm").read_text().splitlines()) if row[0].endswith("-1")]
    assert [float(row[2]) for row in rows] == pytest.approx([w.start for r in results for w in r.words], abs=0.01)
