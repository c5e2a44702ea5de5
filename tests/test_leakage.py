"""A test that flatters says so, everywhere."""

import numpy as np
import soundfile
import soxr
from recipe_runs import inputs_of, results, rewrite, run

from asrkit.data.datadir import read_data_dir, write_data_dir
from asrkit.io.audio import AudioSource
from asrkit.lang.arpa import write_arpa
from asrkit.lang.ngram import estimate_ngram, uniform_ngram
from asrkit.report import summary_table


def caveats(work):
    return {each["kind"]: each["count"] for each in results(work)["caveats"]}


def disguised(item, number, folder):
    """A copy under another id and speaker: plain, quieter at another rate, or as an MP3."""
    samples, rate = soundfile.read(item.audio.path)
    name = ("flac", "wav", "mp3")[number % 3]
    if name == "wav":
        samples, rate = soxr.resample(samples / 2, rate, 44100), 44100
    soundfile.write(path := folder / f"{number}.{name}", samples, rate)
    key = f"stranger-{number}"
    return item._replace(id=key, recording=key, speaker="stranger", audio=AudioSource(str(path)))


def test_training_audio_in_the_test_is_found_under_any_name(tiny_corpus, tmp_path):
    train, test, work = read_data_dir(tiny_corpus / "train"), read_data_dir(tiny_corpus / "test"), tmp_path / "work"
    run(work, inputs_of(tiny_corpus), 6)
    assert not caveats(work)
    copies = [disguised(item, number, tmp_path) for number, item in enumerate(train[::20])]
    part = train[1]._replace(id="stranger-part", speaker="stranger", audio=train[1].audio._replace(start=0.3, end=1.0))
    write_data_dir(tmp_path / "test", [*test, *copies, part])
    run(work, inputs_of(tiny_corpus, test=tmp_path / "test"), 6)
    assert caveats(work) == {"shared_audio": len(copies) + 1}
    for text in (summary_table(results(work)), (work / "RESULTS.md").read_text(), (work / "report.html").read_text()):
        assert "7 test utterance(s)" in text and "also training audio" in " ".join(text.split())

    write_data_dir(tmp_path / "adapt", [disguised(test[0], 1, tmp_path)])
    run(work, inputs_of(tiny_corpus, adapt=tmp_path / "adapt"), 6)
    assert caveats(work) == {"shared_tuning_audio": 1}


def test_shared_speakers_are_not_called_new(tiny_corpus, tmp_path):
    names = iter(np.resize(["train01", *(f"new{n}" for n in range(11))], 60).tolist())
    test = rewrite(tiny_corpus / "test", tmp_path / "test", lambda item: item._replace(speaker=next(names)))
    run(tmp_path / "work", inputs_of(tiny_corpus, test=test), 6)
    assert caveats(tmp_path / "work") == {"shared_speakers": 1}
    assert "allow for new speakers" not in " ".join(summary_table(results(tmp_path / "work")).split())


def test_no_weight_is_tuned_on_sentences_that_the_lm_knows(tiny_corpus, tmp_path):
    sentences = [item.words for item in read_data_dir(tiny_corpus / "train")]
    write_arpa(tmp_path / "knowing.arpa", estimate_ngram(sentences, 3))
    write_arpa(tmp_path / "general.arpa", uniform_ngram(word for words in sentences for word in words))
    for name, knows in (("general", False), ("knowing", True)):
        inputs = inputs_of(tiny_corpus, ("train", "test"), lm=tmp_path / f"{name}.arpa")
        (experiment,) = run(tmp_path / "work", inputs, 4, tune_weights=True).grid
        tuning, final = (each.language().grammar.ngram for each in (experiment.tuner.dev, experiment.test))
        advantage = np.mean([final.logprob(each.words) - tuning.logprob(each.words) for each in experiment.split.dev])
        assert advantage > 5 if knows else advantage == 0
