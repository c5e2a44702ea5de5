"""The custom recipe on data as users bring it, good and bad."""

import logging
import re
import resource
import shutil
import struct
import sys
from itertools import pairwise

import numpy as np
import pytest
import soundfile
from recipe_runs import decode, inputs_of, options_of, results, rewrite, run, transcripts, wrong_share

from asrkit.corpus.config import CorpusFiles
from asrkit.data.datadir import read_data_dir, write_data_dir
from asrkit.errors import AsrkitError
from asrkit.io.archives import read_matrices, write_archive
from asrkit.io.audio import AudioSource
from asrkit.recognizer import Recognizer


@pytest.fixture(scope="module")
def clean(tiny_corpus, tmp_path_factory):
    """The work folder and the hypotheses of a run on the corpus as it was written."""
    work = tmp_path_factory.mktemp("clean")
    return work, decode(work, inputs_of(tiny_corpus))


def feature_dir(folder, items, matrices):
    offsets = write_archive(folder / "given.ark", zip((item.id for item in items), matrices, strict=True))
    entries = (f"{folder}/given.ark:{offset}" for offset in offsets)
    write_data_dir(folder, [u._replace(audio=None, features=entry) for u, entry in zip(items, entries, strict=True)])
    return folder


def with_audio(source, folder, samples):
    """A copy of a data directory, and the id of its first utterance, whose audio is now `samples`."""
    first, path = read_data_dir(source)[0], folder.with_suffix(".wav")
    soundfile.write(path, samples, 16000)
    return rewrite(source, folder, lambda u: u._replace(audio=AudioSource(str(path))) if u == first else u), first.id


def test_segments_spaces_crlf_and_bom_change_nothing(tiny_corpus, clean, tmp_path):
    folder = tmp_path / "my data"
    folder.mkdir()
    for name in ("train", "test"):
        items, recording = read_data_dir(tiny_corpus / name), folder / f"all of {name}.wav"
        pieces = [soundfile.read(item.audio.path, dtype="int16")[0] for item in items]
        soundfile.write(recording, np.concatenate(pieces), 16000)
        edges = (np.cumsum([0, *map(len, pieces)]) / 16000).tolist()
        sources = (AudioSource(str(recording), False, *span) for span in pairwise(edges))
        cut = [item._replace(audio=source, recording=name) for item, source in zip(items, sources, strict=True)]
        write_data_dir(folder / name, cut)
    shutil.copy(tiny_corpus / "lexicon.txt", folder)
    for table in [*folder.glob("*/[!.]*"), folder / "lexicon.txt"]:
        lines = [line.replace(" ", "\t", 1) for line in reversed(table.read_text().splitlines())]
        table.write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
    assert decode(tmp_path / "my work", inputs_of(folder, ("train", "test"), dev=tiny_corpus / "dev")) == clean[1]


@pytest.mark.parametrize(("dim", "model_dim"), [(7, 21), (40, 40)])
def test_features_of_any_dimension(tiny_corpus, clean, tmp_path, dim, model_dim):
    for name in ("train", "test"):
        stored, items = dict(read_matrices(clean[0] / f"data/{name}/deltas.ark")), read_data_dir(tiny_corpus / name)
        noise = np.random.default_rng(0).standard_normal
        matrices = [np.hstack([stored[u.id], noise((len(stored[u.id]), 1))])[:, :dim] for u in items]
        feature_dir(tmp_path / name, items, matrices)
    inputs = inputs_of(tmp_path, ("train", "test"), lexicon=tiny_corpus / "lexicon.txt")
    heard = decode(tmp_path / "work", inputs, systems=["base", "integ", "lda-mllt", "vtln"])
    assert list(heard) == ["base", "integ", "lda-mllt"]
    assert all(wrong_share(each, tiny_corpus / "test") < 0.7 for each in heard.values())
    assert Recognizer.load(tmp_path / "work/exp/base").model.pipeline.dim == model_dim


def test_letters_as_phones(tiny_corpus, tmp_path):
    heard = decode(tmp_path, inputs_of(tiny_corpus, lexicon=None), lexicon={"letters": True})
    assert wrong_share(heard["base"], tiny_corpus / "test") < 0.8
    assert len(Recognizer.load(tmp_path / "exp/base").lexicon["SHEET"][0].phones) == 5


def unigram(path, words):
    lines = ["-99 <s>", *(f"-1 {word}" for word in ["</s>", *words])]
    path.write_text("\n".join(["\\data\\", f"ngram 1={len(lines)}", "\\1-grams:", *lines, "\\end\\", ""]))
    return path


def test_an_arpa_model_decides_the_words(tiny_corpus, tmp_path):
    lm = unigram(tmp_path / "lm.arpa", ["MOON", "SHIP"])
    heard = decode(tmp_path / "work", inputs_of(tiny_corpus, lm=lm))["base"]
    assert {word for words in heard.values() for word in words} == {"MOON", "SHIP"}


def test_a_bad_arpa_model_is_refused_before_training(tiny_corpus, tmp_path):
    with pytest.raises(AsrkitError, match="lexicon"):
        run(tmp_path, inputs_of(tiny_corpus, lm=unigram(tmp_path / "lm.arpa", ["moon"])))
    assert not (tmp_path / "train/base").exists()


def test_one_speaker_gets_all_but_manifold_hlda(tiny_corpus, tmp_path):
    train = rewrite(tiny_corpus / "train", tmp_path / "one", lambda item: item._replace(speaker="me"))
    run(tmp_path / "work", inputs_of(tiny_corpus, ["test"], train=train), 6, systems=["hlda", "mhlda", "integ"])
    found = results(tmp_path / "work")
    assert [row["name"] for row in found["systems"]] == ["hlda"] and list(found["not_built"]) == ["mhlda", "integ"]


def test_no_speaker_tables(tiny_corpus, tmp_path):
    for name in ("train", "test"):
        shutil.copytree(tiny_corpus / name, tmp_path / name, ignore=shutil.ignore_patterns("*spk*"))
    inputs = inputs_of(tmp_path, ("train", "test"), lexicon=tiny_corpus / "lexicon.txt")
    heard = decode(tmp_path / "work", inputs, systems=["mhlda", "mllr-unsupervised"])
    assert all(wrong_share(each, tiny_corpus / "test") < 0.6 for each in heard.values())


def test_missing_and_unreadable_audio_are_listed_together(tiny_corpus, tmp_path):
    (tmp_path / "notes.wav").write_text("not audio")
    items = read_data_dir(tiny_corpus / "test")
    bad = {items[0]: AudioSource(str(tmp_path / "gone.wav")), items[1]: AudioSource(str(tmp_path / "notes.wav"))}
    test = rewrite(tiny_corpus / "test", tmp_path / "test", lambda u: u._replace(audio=bad.get(u, u.audio)))
    with pytest.raises(AsrkitError, match=r"(?s)wav.scp:1: .*gone.wav.*wav.scp:2: .*notes.wav"):
        run(tmp_path / "work", inputs_of(tiny_corpus, test=test))


def test_unknown_words(tiny_corpus, tmp_path):
    lexicon, work = tmp_path / "lexicon.txt", tmp_path / "work"
    lexicon.write_text(re.sub(r"MOON\s.*\n", "", (tiny_corpus / "lexicon.txt").read_text()))
    inputs = inputs_of(tiny_corpus, lexicon=lexicon)
    assert ("MOON",) not in decode(work, inputs)["base"].values()
    assert "MOON" in (work / "data/unknown_words_train.tsv").read_text()
    kept = run(work, inputs, 0, corpus={"unknown_words": "skip"}).grid.firsts[0].split.train
    assert {c.id for c in kept} == {
        k for k, words in transcripts(tiny_corpus / "train/text").items() if "MOON" not in words
    }
    with pytest.raises(AsrkitError, match=r"not in the lexicon \(MOON"):
        run(work, inputs, 0, corpus={"unknown_words": "fail"})
    run(work, inputs_of(tiny_corpus), 0)
    assert not (work / "data/unknown_words_train.tsv").exists()


def test_short_utterances_are_named_in_training_and_are_errors_in_the_test(tiny_corpus, tmp_path, caplog):
    caplog.set_level(logging.INFO, "asrkit")
    noise, work = np.random.default_rng(0).normal(0, 0.01, 800), tmp_path / "work"
    train, short = with_audio(tiny_corpus / "train", tmp_path / "train", noise)
    test, empty = with_audio(tiny_corpus / "test", tmp_path / "test", noise[:0])
    run(work, inputs_of(tiny_corpus, train=train, test=test), 6)
    assert (work / "train/base/unaligned.txt").read_text().startswith(short) and short in caplog.text
    heard, (row,) = transcripts(work / "hyp/base.txt"), results(work)["systems"]
    assert heard[empty] == () and row["wer"] == pytest.approx(100 * wrong_share(heard, test), abs=0.01)


def test_a_test_speaker_with_no_frames_at_all(tiny_corpus, tmp_path):
    test, empty = with_audio(tiny_corpus / "test", tmp_path / "test", np.zeros(10))
    alone = rewrite(test, tmp_path / "alone", lambda item: item if item.id == empty else None)
    systems = ["base", "mllr-unsupervised", "fmllr", "basis-fmllr"]
    heard = decode(tmp_path / "work", inputs_of(tiny_corpus, test=alone), systems=systems)
    assert heard == {name: {empty: ()} for name in systems}


def test_too_few_frames_for_a_transform(tiny_corpus, tmp_path):
    first = read_data_dir(tiny_corpus / "train")[0]
    train = rewrite(tiny_corpus / "train", tmp_path / "one", lambda item: item if item == first else None)
    with pytest.raises(AsrkitError, match="at least 390 frames"):
        run(tmp_path / "work", inputs_of(tiny_corpus, train=train), systems=["hlda"])


def test_tuning_on_the_test_set_is_refused(tiny_corpus, tmp_path):
    with pytest.raises(AsrkitError, match="also in the test set"):
        run(tmp_path, inputs_of(tiny_corpus, dev=tiny_corpus / "test"), 0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on a process's memory")
@pytest.mark.parametrize(
    ("excess", "message"),
    [("audio", "segments"), ("frames", "at most 30"), ("columns", "at most 1,024"), ("words", "limit is 250,000")],
)
def test_limits_are_refused_under_a_memory_cap(asrkit, tiny_corpus, tmp_path, excess, message):
    inputs, options = inputs_of(tiny_corpus, ("train", "test")), []
    if excess == "audio":
        train, _ = with_audio(tiny_corpus / "train", tmp_path / "train", np.zeros(0))
        size = 7 * 3600 * 16000 * 2
        with train.with_suffix(".wav").open("r+b") as stream:  # Seven hours of silence, as a sparse file.
            for offset, value in ((4, 36 + size), (40, size)):
                stream.seek(offset)
                stream.write(struct.pack("<I", value))
            stream.truncate(44 + size)
        inputs.sets["train"] = train
    elif excess == "words":
        words = [f"w{number}" for number in range(250_001)]
        lexicon = tmp_path / "lexicon.txt"
        lexicon.write_text(inputs.lexicon.read_text() + "".join(f"{word} B\n" for word in words))
        inputs, options = CorpusFiles(inputs.sets, lexicon), ["--lm", unigram(tmp_path / "lm.arpa", words)]
    else:
        matrix = np.ones((31 * 6000, 1) if excess == "frames" else (10, 1025), np.float32)
        inputs.sets["train"] = inputs.sets["test"] = feature_dir(
            tmp_path / "given", read_data_dir(tiny_corpus / "train")[:1], [matrix]
        )

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    done = asrkit("stage", 6, tmp_path / "work", *options_of(inputs), *options, "--nj", 2, ok=False, preexec_fn=cap)
    assert message in done.stderr and "Training base" not in done.stderr


def test_a_narrowband_corpus_sets_the_models_rate(tiny_corpus, tmp_path):
    import soundfile

    from asrkit.recognizer import Recognizer

    def narrowed(item):
        path = tmp_path / f"{item.id}.wav"
        soundfile.write(path, soundfile.read(item.audio.path)[0][::2], 8000)
        return item._replace(audio=item.audio._replace(path=str(path)))

    train = rewrite(tiny_corpus / "train", tmp_path / "train", narrowed)
    run(tmp_path / "work", inputs_of(tiny_corpus, train=train), stage=2)
    assert Recognizer.load(tmp_path / "work/exp/base").front_end.sample_rate == 8000
