import shutil
from dataclasses import replace

import numpy as np
import pytest

from asrkit import api
from asrkit.data.folder import read_corpus
from asrkit.decode.decoder import Grammar
from asrkit.errors import AsrkitError
from asrkit.lang.lexicon import Pronunciation, read_lexicon
from asrkit.lang.ngram import uniform_ngram
from asrkit.lang.spelling import Speller, could_match
from asrkit.model.train import TrainConfig
from asrkit.recognizer import Recognizer
from asrkit.steps.timed_text import format_ctm

HEADWORDS = ["Polish", "polish", "DON'T", "'TIS", "TIS", "a:", "a", "NOISE", "Mr.", "one", "two", "one-off", "(PAREN"]
LEXICON = {word: [Pronunciation((word, "x"))] for word in [*HEADWORDS, "New York", "New York City", "city"]}
LEXICON |= {"[laugh]": [Pronunciation(("LAU",))]}
TRAINING = TrainConfig(mixtures=2)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("Polish, POLISH polish", "Polish,=Polish|POLISH=?POLISH|polish=polish"),
        ("“Don’t!” 'tis, a:, A. Mr.,", "“Don’t!”=DON'T|'tis,='TIS|a:,=a:|A.=a|Mr.,=Mr."),
        ("one-two, — One-off two-zed.", "one=one|two,=two|One-off=one-off|two-zed.=?two-zed"),
        ("one—zed one-off--two one–two", "one=one|zed=?zed|one-off=one-off|two=two|one=one|two=two"),
        ("[noise] (noise), {a chair (old) creaks}. one", "[noise]=*|(noise),=*|{a chair (old) creaks}.=*|one=one"),
        ("one[cough] two—<um>（咳）", "one=one|[cough]=*|two—=two|<um>=*|（咳）=*"),
        ("(Laugh), (one a(b)a", "(Laugh),=[laugh]|(one=one|a(b)a=?a(b)a"),
        ("(PAREN one two)", "(PAREN=(PAREN|one=one|two)=two"),
        ("new york, city “New York City.” new", "new york,=New York|city=city|“New York City.”=New York City|new=?new"),
    ],
)
def test_typed_words_find_their_headwords(typed, expected):
    def shown(word):
        if word.pronunciations:
            return f"{word.text}={word.headword}"
        return f"{word.text}=*" if word.is_noise else f"{word.text}=?{word.headword}"

    needed = could_match([typed.split()])
    for lexicon in (LEXICON, {word: entries for word, entries in LEXICON.items() if needed(word)}):
        assert "|".join(map(shown, Speller(lexicon).words(typed.split()))) == expected


def test_training_takes_a_note_for_spoken_noise_if_the_lexicon_has_that():
    words = ["One,", "(door", "slams)", "(laugh)", "zed!"]
    assert Speller(LEXICON).training_words(words) == ("one", "[laugh]", "zed")
    speller = Speller(LEXICON | {"<unk>": [Pronunciation(("spn",))]})
    assert speller.training_words(words) == ("one", "<unk>", "[laugh]", "zed")


@pytest.fixture(scope="module")
def examples(tiny_corpus):
    utterances = read_corpus(tiny_corpus / "train")
    return [api.Example(u.id, api.compute_features(u.audio.path), u.words, u.speaker) for u in utterances]


@pytest.fixture(scope="module")
def model(examples, tiny_corpus):
    return api.train_monophones(examples, tiny_corpus / "lexicon.txt", TRAINING)


@pytest.fixture(scope="module")
def sentence(examples):
    return next(each for each in examples if len(set(each.transcript)) == len(each.transcript) >= 4)


def typed(example):
    first, *rest = (word.lower() for word in example.transcript)
    return example._replace(transcript=f"“{first.title()},” (a door slams) {'-'.join(rest)}.")


def phones(word, model):
    return " ".join(model.lexicon[word][0].phones)


def test_typed_text_trains_and_adapts_to_the_very_same_model(model, examples, tiny_corpus, tmp_path):
    (tmp_path / "lexicon").write_text((tiny_corpus / "lexicon.txt").read_text() + "UNSAID\n")
    other = api.train_monophones(map(typed, examples), tmp_path / "lexicon", TRAINING)
    np.testing.assert_array_equal(other.model.gmm.means, model.model.gmm.means)
    np.testing.assert_array_equal(other.grammar.ngram.arc_logprob, model.grammar.ngram.arc_logprob)
    clean = examples[:4]
    dashed = [each._replace(transcript="—".join(each.transcript).title() + "!") for each in clean]
    (first,), (second,) = (api.adapt_models(model, own).values() for own in (clean, dashed))
    np.testing.assert_array_equal(first.model.gmm.means, second.model.gmm.means)


def test_notes_of_any_kind_align_alike(model, sentence):
    first, said, *rest = sentence.transcript
    notes = ["[cough]", "[cough],", "(cough)", "{he coughs}", f"({said})"]
    results = [api.align(model, sentence._replace(transcript=" ".join([first, note, *rest])))[0] for note in notes]
    assert [result.words[1].text for result in results] == notes
    assert len({result.phones for result in results}) == 1 and not any(result.unknown for result in results)
    noise, clean = results[0].words[1], api.align(model, sentence)[0].words[1]
    assert noise._replace(text="SPN") in results[0].phones and abs(noise.start - clean.start) < 0.05


def test_the_phone_tier_shows_stress_that_the_model_lacks(model, sentence, tmp_path):
    word = sentence.transcript[0]
    stressed = [f"{phone}1" for phone in model.lexicon[word][0].phones]
    (tmp_path / "lexicon").write_text(f"{word} {' '.join(stressed)}\nUNSAID QQ\n")
    (plain,), (marked,) = api.align(model, sentence), api.align(model, sentence, lexicon=tmp_path / "lexicon")
    assert [phone.text for phone in marked.phones[: len(stressed)]] == stressed
    assert [phone[1:] for phone in marked.phones] == [phone[1:] for phone in plain.phones]
    (tmp_path / "lm").write_text(f"\\data\\\nngram 1=2\n\\1-grams:\n-1 </s>\n-1 {word}\n\\end\\\n")
    assert word in api.transcribe(model, sentence, lexicon=tmp_path / "lexicon", lm=tmp_path / "lm")[0].text
    (tmp_path / "lexicon").write_text(f"{word} QQ\n")
    with pytest.raises(AsrkitError, match=r"lexicon:1: .* phone QQ"):
        api.transcribe(model, sentence, lexicon=tmp_path / "lexicon", lm=tmp_path / "lm")


def test_a_listed_phrase_is_heard_whole_with_its_words_timed(model, sentence):
    words = [word.lower() for word in sentence.transcript]
    phrases = [" ".join(words), " ".join(words[:2]), " ".join(reversed(words)), words[0]]
    (heard,), (aligned,) = api.transcribe(model, sentence, words=phrases, one_word=True), api.align(model, sentence)
    assert [word.text for word in heard.words] == words and heard.words[0].confidence > 0.9
    np.testing.assert_allclose([w[1:3] for w in heard.words], [w[1:3] for w in aligned.words], atol=0.03)
    halves = [" ".join(words[:2]), " ".join(words[2:])]
    assert api.transcribe(model, sentence, words=halves, one_word=False)[0].text.split() == words


def test_a_headword_with_a_space_survives_a_model_folder(model, examples, sentence, tiny_corpus, tmp_path):
    first, second, *rest = sentence.transcript
    entry = f"NEW PLACE\t{phones(first, model)} {phones(second, model)}\n"
    (tmp_path / "lexicon").write_text((tiny_corpus / "lexicon.txt").read_text() + entry)
    lexicon = {word: own for word, own in read_lexicon(tmp_path / "lexicon").items() if word not in (first, second)}
    replace(model, vocabulary=lexicon, grammar=Grammar(uniform_ngram(["NEW PLACE", *rest]))).save(tmp_path / "model")
    (heard,) = api.transcribe(tmp_path / "model", sentence)
    assert heard.text.split() == ["NEW", "PLACE", *rest]
    assert format_ctm([heard]).split()[4] == "NEW_PLACE"
    (aligned,) = api.align(tmp_path / "model", sentence._replace(transcript=["New", "place,", *rest]))
    assert [word.text for word in aligned.words] == ["New place,", *rest] and not aligned.unknown


def test_a_model_that_has_lost_words_is_refused(model, tmp_path):
    model.save(tmp_path / "model")
    lexicon = tmp_path / "model/lexiconp.txt"
    lines = lexicon.read_text().splitlines()
    lexicon.write_text("\r\n".join([*reversed(lines), "NEW 1.0 SIL"]))
    assert Recognizer.load(tmp_path / "model").lexicon.keys() == {*model.lexicon, "NEW"}
    lexicon.write_text("\n".join(lines[: len(lines) // 2]))
    with pytest.raises(AsrkitError, match=r"lexiconp.txt: lacks \d+ of the grammar's words.*damaged"):
        Recognizer.load(tmp_path / "model")
    shutil.rmtree(tmp_path / "model")
    replace(model, grammar=Grammar(uniform_ngram([*model.lexicon, "NEVER"]))).save(tmp_path / "model")
    assert "NEVER" in Recognizer.load(tmp_path / "model").grammar.ngram.words


def test_a_whole_word_model_may_know_fewer_words_than_its_grammar(model, tmp_path):
    own = [f"w{number}p0" for number in range(len(model.model.phones) - 1)]
    lexicon = {phone.upper(): [Pronunciation((phone,))] for phone in own}
    grammar = Grammar(uniform_ngram([*lexicon, "UNTRAINED"]), isolated=True)
    Recognizer(replace(model.model, phones=("SIL", *own)), lexicon, grammar).save(tmp_path)
    (tmp_path / "lexiconp.txt").write_text((tmp_path / "lexiconp.txt").read_text() + "\n")
    assert Recognizer.load(tmp_path).lexicon == lexicon
    (tmp_path / "lexiconp.txt").write_text("W0P0 1.0 w0p0")
    with pytest.raises(AsrkitError, match="damaged"):
        Recognizer.load(tmp_path)
