"""The built-in model. Its audio here is synthetic, so these check its wiring and not its accuracy."""

import numpy as np
import pytest
import soundfile
import soxr

from asrkit import api
from asrkit.data.datadir import read_data_dir
from asrkit.english import FOLDER
from asrkit.errors import AsrkitError
from asrkit.recognizer import Recognizer


@pytest.fixture(scope="module")
def english():
    return Recognizer.load("english")


def test_it_is_small_and_has_its_credits_but_no_lexicon():
    sizes = {path.name: path.stat().st_size for path in FOLDER.iterdir() if path.is_file()}
    assert sizes.keys() == {"__init__.py", "CREDITS.md", "model.json", "acoustic.npz", "grammar.npz"}
    assert sum(sizes.values()) < 4e6


def test_it_aligns_any_rate_and_shows_stress(english, tiny_corpus, tmp_path):
    sentence = max(read_data_dir(tiny_corpus / "train"), key=lambda each: len(each.words))
    samples, rate = soundfile.read(sentence.audio.path)
    for other in (8000, 16000, 44100):
        soundfile.write(tmp_path / f"{other}.wav", soxr.resample(samples, rate, other), other)
        (tmp_path / f"{other}.txt").write_text(" ".join(sentence.words))
    results = api.align(english, tmp_path)
    assert [result.text for result in results] == [" ".join(sentence.words)] * 3
    assert all(phone.text[-1].isdigit() == (phone.text[0] in "AEIOU") for phone in results[0].phones)
    assert np.median(np.ptp([[word.start for word in result.words] for result in results], axis=0)) < 0.03


def test_its_grammar_can_be_searched_and_the_is_unstressed(english):
    assert english.decoder.graph.is_walkable(english.model.tree.n_pdfs, len(english.grammar.ngram.words))
    assert [entry.symbols for entry in english.entries({"the"}.__contains__)["the"]] == [("DH", "AH0"), ("DH", "IY0")]


def test_a_model_folder_of_its_name_wins_but_a_folder_of_audio_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "english").mkdir()
    assert Recognizer.load("english").knows_narrowband
    (tmp_path / "english/model.json").write_text("{}")
    with pytest.raises(AsrkitError, match=r"^english/acoustic\.npz"):
        Recognizer.load("english")
