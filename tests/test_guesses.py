"""Words that the lexicon lacks, in alignment and in training, on synthetic speech."""

from dataclasses import replace

import pytest

from asrkit import AsrkitError, Recognizer, api, train
from asrkit.data.folder import read_corpus
from asrkit.g2p import transcripts
from asrkit.lang.lexicon import Pronunciation, letter_lexicon, read_lexicon, write_lexicon
from asrkit.lang.spelling import Speller

HIDDEN = ("BAT", "MOON")
SETTINGS = {"corpus": {"unknown_words": "guess"}, "train": {"mixtures": 2, "passes": 6}}


@pytest.fixture(scope="module")
def examples(tiny_corpus):
    return [
        api.Example(u.id, api.compute_features(u.audio.path), u.words, u.speaker)
        for u in read_corpus(tiny_corpus / "train")
    ]


@pytest.fixture(scope="module")
def lexicon(tiny_corpus):
    return read_lexicon(tiny_corpus / "lexicon.txt")


@pytest.fixture(scope="module")
def model(examples, lexicon, tmp_path_factory):
    """Trained without the hidden words' entries, and read back from its folder."""
    folder = tmp_path_factory.mktemp("guesses")
    write_lexicon(folder / "lexicon.txt", {word: own for word, own in lexicon.items() if word not in HIDDEN})
    train(examples, folder / "lexicon.txt", settings=SETTINGS).save(folder / "model")
    return Recognizer.load(folder / "model")


def test_words_guessed_in_training_are_recognised_and_stay_marked_until_passed_back(model, examples, lexicon, tmp_path):
    assert model.guessed == HIDDEN
    some = [each for each in examples if set(HIDDEN) & set(each.transcript)]
    assert set(HIDDEN) <= {word.text for result in api.transcribe(model, some) for word in result.words}
    results = api.align(model, some, tmp_path)
    assert all(word.guessed == (word.text in HIDDEN) for result in results for word in result.words)
    chosen = read_lexicon(tmp_path / "guessed_lexicon.txt")
    assert all(lexicon[word][0].phones in [entry.phones for entry in chosen[word]] for word in HIDDEN)
    again = api.align(model, some, lexicon=tmp_path / "guessed_lexicon.txt")
    assert not any(result.guesses or result.unknown or any(w.guessed for w in result.words) for result in again)


def test_the_audio_chooses_among_guesses(model, examples, lexicon, monkeypatch):
    example = examples[0]
    right = lexicon[example.transcript[1]][0].phones
    guesses = [Pronunciation(("Z", "UW", "SH"), 0.9), Pronunciation(right, 0.1)]
    monkeypatch.setattr(transcripts, "pronounce_words", lambda words, *_: dict.fromkeys(words, guesses))
    first, _, *rest = example.transcript
    (result,) = api.align(model, [example._replace(transcript=[first, "“Xyzzy,”", *rest])])
    assert result.guesses[0] == ("Xyzzy", right)
    assert [phone.guessed for phone in result.phones[:7]] == [False] * 3 + [True] * 3 + [False]


def test_numbers_are_read_in_the_language_given(model, examples, lexicon):
    example = examples[0]
    first, *rest = example.transcript
    model = replace(model, vocabulary=lexicon | {"zwei": lexicon[first]}, guessed=())
    (result,) = api.align(model, [example._replace(transcript=["2", *rest])], language="de")
    assert result.guesses == (("2", lexicon[first][0].phones),)
    with pytest.raises(AsrkitError, match="cannot be read in 'xx'"):
        api.align(model, [example], language="xx")


def test_the_whole_lexicon_is_not_read_if_every_word_is_known(lexicon):
    assert transcripts.guess_unknown_words([["Bat,", "[cough]"]], Speller(lexicon), pytest.fail, None) == {}


def test_a_letter_lexicon_spells_new_words_and_the_readings_of_numbers():
    letters = letter_lexicon(["two", "stone", "12", "[noise]"])
    found = transcripts.guess_unknown_words([["Newest"]], Speller(letters), lambda: letters, None)
    assert found == {"Newest": [Pronunciation(tuple("newest"))]}
    numbers = transcripts.spell_out_numbers(letter_lexicon(["two", "stone", "2"]), "en")
    assert {word: own[0].phones for word, own in numbers.items()} == {"2": tuple("two")}
