"""`asrkit train`, on synthetic speech in the shapes that users bring."""

import itertools
import shutil

import numpy as np
import pytest
import soundfile
import soxr
from praatio import textgrid

from asrkit import api
from asrkit.data.datadir import Utterance, read_data_dir
from asrkit.hmm.chain import chain_posteriors
from asrkit.io.audio import AudioSource
from asrkit.lang.lexicon import Pronunciation
from asrkit.recognizer import Recognizer
from asrkit.steps.english_stand_in import english_stand_in
from asrkit.steps.recordings import Span, Transcript
from asrkit.steps.training_data import cut_by_alignment

RATE = 16000


@pytest.fixture(scope="module")
def sentences(tiny_corpus):
    return [(soundfile.read(each.audio.path)[0], each.words) for each in read_data_dir(tiny_corpus / "train")]


def tier(path, name):
    return textgrid.openTextgrid(str(path), includeEmptyIntervals=False).getTier(name).entries


def test_chain_posteriors_equal_a_sum_over_all_paths_in_the_band():
    rng = np.random.default_rng(0)
    likelihoods, classes, moves = rng.random((6, 3)), np.array([0, 1, 2, 0, 1, 0]), rng.random((3, 6))
    firsts, width = np.array([0, 0, 1, 1, 2, 2]), 4
    posteriors, expected = np.zeros((6, 3)), np.zeros(6)
    for path in map(np.array, itertools.product(*(range(first, first + width) for first in firsts))):
        steps = np.diff(path)
        if path[0] < 2 and path[-1] >= 4 and steps.min() >= 0 and steps.max() <= 2:
            weight = likelihoods[np.arange(6), classes[path]].prod() * moves[steps, path[:-1]].prod()
            posteriors[np.arange(6), classes[path]] += weight
            expected += weight * path
    total = posteriors[0].sum()
    found = chain_posteriors(likelihoods, classes, moves, firsts, width)
    assert found[0] == pytest.approx(posteriors / total, abs=1e-4)
    assert found[1] == pytest.approx(expected / total, abs=1e-4)


def test_a_flat_folder_of_typed_narrowband_speech_with_bad_files(asrkit, sentences, tiny_corpus, tmp_path):
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    for number, (samples, words) in enumerate(sentences[:60]):
        soundfile.write(corpus / f"take {number}.wav", soxr.resample(samples, RATE, 8000), 8000)
        (corpus / f"take {number}.txt").write_text(" ".join(words).capitalize() + ".")
    (corpus / "broken.wav").write_bytes(b"not audio")
    (corpus / "broken.txt").write_text("Beat.")
    shutil.copy(corpus / "take 0.wav", corpus / "no text.wav")
    # One word has marked phones of its own, and another is missing.
    entries = dict(line.split(maxsplit=1) for line in (tiny_corpus / "lexicon.txt").read_text().splitlines())
    marked, missing = list(dict.fromkeys(word for _, words in sentences for word in words))[:2]
    entries[marked] = " ".join(f"{phone}ː" for phone in entries[marked].split())
    del entries[missing]
    (tmp_path / "lexicon.txt").write_text("".join(f"{word} {phones}\n" for word, phones in entries.items()))

    done = asrkit("train", "corpus", "model", "--lexicon", "lexicon.txt", "--align", "out", cwd=tmp_path)
    assert "Training without 2 of 62" in done.stderr and "broken.wav" in done.stderr and "no_text" in done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"corpus", "lexicon.txt", "model", "out"}
    assert len(list((tmp_path / "out").glob("*.TextGrid"))) == 60
    model, symbols = Recognizer.load(tmp_path / "model"), entries[marked].split()
    assert model.front_end.sample_rate == 8000 and {word.upper() for word in model.guessed} == {missing}
    assert not set(symbols) <= set(model.model.phones)
    written = [entry.label for entry in tier(tmp_path / "out/take 0.TextGrid", "phones")]
    assert written[: len(symbols)] == symbols
    (again,) = (result for result in api.align(model, corpus) if result.id == "take_0")
    assert [phone.text for phone in again.phones] == written


def test_one_long_recording_in_any_alphabet_is_learnt_from_and_aligned(asrkit, sentences, tmp_path):
    cyrillic = {ord("A") + index: 0x410 + index for index in range(26)}
    (tmp_path / "corpus").mkdir()
    soundfile.write(tmp_path / "corpus/story.wav", np.concatenate([samples for samples, _ in sentences]), RATE)
    (tmp_path / "corpus/story.txt").write_text("\n".join(" ".join(words) for _, words in sentences).translate(cyrillic))
    done = asrkit("train", "corpus", "model", "--letters", "--align", "out", cwd=tmp_path)
    assert "from long recordings whole" in done.stderr
    middles = [(entry.start + entry.end) / 2 for entry in tier(tmp_path / "out/story.TextGrid", "words")]
    ends = np.cumsum([len(samples) / RATE for samples, _ in sentences])
    owners = np.repeat(np.arange(len(sentences)), [len(words) for _, words in sentences])
    assert np.mean(np.searchsorted(ends, middles) == owners) > 0.97


def test_english_stands_in_for_arpabet_and_ipa_but_not_for_other_symbols():
    def stand_in(phones):
        model = english_stand_in({"word": [Pronunciation(tuple(phones.split()))]})
        return model and " ".join(model.lexicon["word"][0].phones)

    assert stand_in("SH IY1 P") == stand_in("ʃ iː pʰ") == "SH IY P"
    assert stand_in("ш и п") is None


def test_cuts_fall_in_pauses_and_leave_out_untranscribed_speech():
    words = [
        Span(text, start, end)
        for text, start, end in [("a", 11, 13), ("b c", 13.3, 17), ("d", 17.25, 18), ("e", 25, 26)]
    ]
    aligned = Transcript("u", "s", "r", 0, 60, tuple(words), untranscribed=(Span("", 18.1, 25),))
    whole = Utterance("u", "s", (), AudioSource("r.wav", start=10, end=26.2), None, "r")
    pieces = list(cut_by_alignment(whole, aligned))
    assert [piece.words for piece in pieces] == [("a", "b", "c"), ("d",), ("e",)]
    times = np.array([(piece.audio.start, piece.audio.end) for piece in pieces])
    assert times == pytest.approx(np.array([(10.75, 17.125), (17.125, 18.05), (25, 26.1)]))


@pytest.mark.parametrize(
    ("taken", "message"),
    [("model/model.json", "already holds a model"), ("out/words.ctm", "words.ctm"), ("model", "is a file")],
)
def test_a_taken_place_is_refused_before_training(asrkit, tiny_corpus, tmp_path, taken, message):
    (tmp_path / taken).parent.mkdir(exist_ok=True)
    (tmp_path / taken).write_text("mine")
    done = asrkit("train", tiny_corpus / "train", "model", "--letters", "--align", "out", cwd=tmp_path, ok=False)
    assert message in done.stderr and "Training" not in done.stderr
    assert (tmp_path / taken).read_text() == "mine"
