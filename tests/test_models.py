"""transcribe, align and adapt, on synthetic speech."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import kaldiio
import numpy as np
import pytest
import soundfile
import soxr
from annotated import write_textgrid
from praatio import textgrid

from asrkit import AsrkitError, Recognizer, TrainConfig, api
from asrkit.adapt.fmllr import FmllrConfig, FmllrPrior
from asrkit.adapt.frames import FrameAdaptation
from asrkit.adapt.mllr import MllrTransform
from asrkit.data.folder import read_corpus
from asrkit.features.front_end import FrontEnd, StoredFeatures
from asrkit.features.mfcc import compute_mfcc
from asrkit.gmm.mixtures import Gmm
from asrkit.io.audio import AudioConfig
from asrkit.model.acoustic import combine
from asrkit.scoring import align_words, score
from asrkit.steps import recordings
from asrkit.steps.inputs import read_inputs
from asrkit.steps.mirrored import file_names

RATE = 16000


def examples_of(folder):
    return [api.Example(u.id, api.compute_features(u.audio.path), u.words, u.speaker) for u in read_corpus(folder)]


def error_rate(model, examples, **options):
    heard = {result.id: result.text.split() for result in api.transcribe(model, examples, **options)}
    return score({each.id: each.transcript for each in examples}, heard).wer


def rows_of(path):
    return [line.split() for line in path.read_text(encoding="utf-8").splitlines()]


@pytest.fixture(scope="module")
def examples(tiny_corpus):
    return examples_of(tiny_corpus / "train")


@pytest.fixture(scope="module")
def folder(examples, tiny_corpus, tmp_path_factory):
    """A model folder, moved after it was saved."""
    home = tmp_path_factory.mktemp("model")
    api.train_monophones(examples, tiny_corpus / "lexicon.txt", TrainConfig(mixtures=4)).save(str(home / "first"))
    return (home / "first").rename(home / "moved")


@pytest.fixture(scope="module")
def model(folder):
    return Recognizer.load(str(folder))


@pytest.fixture(scope="module")
def said(tiny_corpus):
    """The samples and words of one training speaker's sentences."""
    return [(soundfile.read(u.audio.path)[0], u.words) for u in read_corpus(tiny_corpus / "train")[:15]]


def test_importing_the_package_loads_nothing_heavy():
    code = "import asrkit, sys; assert 'numpy' not in sys.modules; assert asrkit.score({'a': ['x']}, {}).wer == 100"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_features_are_the_same_from_samples_and_from_a_file_read_in_blocks(said, tmp_path, monkeypatch):
    samples = said[0][0]
    soundfile.write(tmp_path / "a.wav", samples, RATE)
    soundfile.write(tmp_path / "b.wav", soxr.resample(samples, RATE, 44100), 44100, "FLOAT")
    resampled = api.compute_features(tmp_path / "b.wav")
    monkeypatch.setattr(recordings, "_BLOCK_SECONDS", 0.37)
    expected = compute_mfcc(samples * 32768)
    for audio in (str(tmp_path / "a.wav"), samples, (samples * 32768).astype(np.int16)):
        np.testing.assert_allclose(api.compute_features(audio, RATE), expected, atol=1e-3)
    np.testing.assert_allclose(api.compute_features(tmp_path / "b.wav"), resampled, atol=0.05)
    with pytest.raises(AsrkitError, match="sample_rate"):
        api.compute_features(samples)


def test_the_command_transcribes_good_files_among_bad(asrkit, folder, said, tmp_path):
    samples, words = said[0]
    high = soxr.resample(samples, RATE, 48000)
    soundfile.write(tmp_path / "my call.flac", np.column_stack([0 * high, high]), 48000)
    for name, length in (("empty", 0), ("short", 800), ("zeros", RATE)):
        soundfile.write(tmp_path / f"{name}.wav", samples[:length] * (name != "zeros"), RATE)
    (tmp_path / "bad.wav").write_text("not audio")
    names = ["bad.wav", "my call.flac", "gone.wav", "empty.wav", "short.wav", "zeros.wav"]
    done = asrkit("transcribe", folder, *names, "--channel", 1, "--format", "json", cwd=tmp_path, ok=False)
    results = json.loads(done.stdout)["utterances"]
    assert [result["text"] for result in results] == ["", " ".join(words), "", "", "", ""]
    assert [result["id"] for result in results if result["error"]] == ["bad", "gone"]
    assert "bad.wav" in done.stderr and "2 of 6" in done.stderr
    assert all(0 <= w["start"] < w["end"] <= len(samples) / RATE and w["confidence"] > 0 for w in results[1]["words"])


def test_wrong_words_get_lower_confidences(model, tiny_corpus):
    new = examples_of(tiny_corpus / "test") + examples_of(tiny_corpus / "dev")
    confidences = {True: [], False: []}
    for each, result in zip(new, api.transcribe(model, new), strict=True):
        steps = align_words(each.transcript, result.text.split()).replace("D", "")
        for step, word in zip(steps, result.words, strict=True):
            confidences[step in "SI"].append(word.confidence)
    doubts = {wrong: 1 - np.mean(values) for wrong, values in confidences.items()}
    assert doubts[True] > 3 * doubts[False]


def test_the_vocabulary_changes(model, examples, tmp_path):
    sentence = examples[0]
    lower = [word.lower() for word in sentence.transcript]

    def heard(**options):
        return api.transcribe(model, sentence.features, **options)[0].text.split()

    (tmp_path / "words").write_text("\ufeff" + "\r\n".join(lower), encoding="utf-8")
    assert heard(words=tmp_path / "words") == lower
    assert len(heard(words=lower, one_word=True)) == 1
    entries = "".join(f"new-{word} {' '.join(model.lexicon[word][0].phones)}\n" for word in sentence.transcript)
    (tmp_path / "lexicon").write_text(entries)
    assert heard(lexicon=tmp_path / "lexicon") == [f"new-{word}" for word in sentence.transcript]
    unigrams = ["</s>", "<s>", "zebra", *set(lower)]
    arpa = ["\\data\\", f"ngram 1={len(unigrams)}", "\\1-grams:", *(f"-1 {word}" for word in unigrams), "\\end\\"]
    (tmp_path / "lm").write_text("\n".join(arpa))
    assert heard(lm=str(tmp_path / "lm")) == lower
    with pytest.raises(AsrkitError, match=r"zebra.*--lexicon"):
        heard(words=["zebra", *lower])
    (tmp_path / "lexicon").write_text("ZEBRA Z IY QQ\n")
    with pytest.raises(AsrkitError, match="phone QQ"):
        heard(lexicon=tmp_path / "lexicon")


def test_a_long_recording_with_a_long_pause_is_heard_and_aligned(model, said, tmp_path):
    pause = np.resize(said[0][0][:800], 40 * RATE)
    parts = [*said, (pause, ()), *said]
    edges = np.cumsum([0, *(len(samples) for samples, _ in parts)]) / RATE
    words = [word for _, own in parts for word in own]
    soundfile.write(tmp_path / "long.wav", np.concatenate([samples for samples, _ in parts]), RATE)
    (tmp_path / "long.txt").write_text(" ".join([*words[:9], "mystery", *words[10:]]))
    (heard,), (aligned,) = api.transcribe(model, tmp_path), api.align(model, tmp_path)
    assert score({"": words}, {"": heard.text.split()}).wer < 10
    assert abs(heard.words[-1].end - aligned.words[-1].end) < 0.05
    owners = [index for index, (_, own) in enumerate(parts) for _ in own]
    assert (np.searchsorted(edges, [(word.start + word.end) / 2 for word in aligned.words]) - 1).tolist() == owners
    assert aligned.unknown == ("mystery",)


def test_align_writes_its_files_and_lists_failures(asrkit, folder, said, tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    data.mkdir()
    for index, (samples, words) in enumerate(said[:8]):
        soundfile.write(data / f"u{index}.wav", samples, RATE)
        (data / f"u{index}.txt").write_text(" ".join(words))
    fancy = [f'"{said[0][1][0].title()},', *said[0][1][1:-1], "=zebra"]
    (data / "u0.txt").write_text(" — ".join(fancy), encoding="utf-8")
    shutil.copy(data / "u7.txt", data / "u1.txt")
    (data / "u2.txt").unlink()
    (data / "u3.txt").write_text("BEAT " * 200)
    (data / "u4.wav").write_text("not audio")
    asrkit("align", folder, data, out)
    assert [row[4] for row in rows_of(out / "words.ctm") if row[0] == "u0"] == fancy
    assert "SIL" not in (out / "phones.ctm").read_text()
    assert [row[0] for row in rows_of(out / "failures.tsv")[1:]] == ["u2", "u3", "u4"]
    assert rows_of(out / "unknown_words.tsv")[1:] == [["'=zebra", "1", "u0"]]
    scores = {row[0]: float(row[2]) for row in rows_of(out / "scores.tsv")[1:]}
    assert next(iter(scores)) == "u1" and scores["u1"] < min(scores[key] for key in ("u5", "u6", "u7")) - 2
    grid = textgrid.openTextgrid(str(out / "u0.TextGrid"), includeEmptyIntervals=False)
    assert [entry.label for entry in grid.getTier("words").entries] == fancy
    assert grid.maxTimestamp == len(said[0][0]) / RATE

    (data / "u5.txt").unlink()
    (out / "notes.txt").write_text("mine")
    api.align(folder, data, out)
    assert not (out / "u5.TextGrid").exists() and (out / "notes.txt").exists()
    (out / "u0.TextGrid").write_text("corrected in Praat")
    (out / "u1.TextGrid").unlink()
    api.align(folder, data, out)
    assert (out / "u1.TextGrid").exists()
    assert (out / "u0.TextGrid").read_text() == "corrected in Praat"


def test_segments_are_placed_at_their_times_with_tiers_for_overlapping_speakers(model, said, tmp_path):
    (first, first_words), (second, second_words) = said[:2]
    stereo = np.zeros((10 * RATE, 2))
    stereo[2 * RATE :][: len(first), 0], stereo[2 * RATE :][: len(second), 1] = first, second
    soundfile.write(tmp_path / "call.wav", stereo, RATE)
    tables = {
        "wav.scp": "../call call.wav\nlost lost.wav",
        "segments": f"a ../call 2 {2 + len(first) / RATE} 0\nb ../call 2 {2 + len(second) / RATE} 1\nc lost 0 1",
        "text": f"a {' '.join(first_words)}\nb {' '.join(second_words)}\nc BEAT",
        "utt2spk": "a ann\nb bob\nc bob",
    }
    for name, text in tables.items():
        (tmp_path / name).write_text(text)
    assert [bool(result.error) for result in api.align(model, tmp_path, tmp_path / "out")] == [False, False, True]
    (alone,) = api.align(model, [("a", api.compute_features(first, RATE), first_words)])
    rows = rows_of(tmp_path / "out" / "words.ctm")
    assert [row[:2] for row in rows] == [["../call", "1"]] * len(first_words) + [["../call", "2"]] * len(second_words)
    starts = [float(row[2]) - 2 for row in rows[: len(first_words)]]
    assert starts == pytest.approx([w.start for w in alone.words], abs=0.02)  # Only audio is refined.
    assert round(alone.words[1].start * 10000) % 100 == 75
    (path,) = tmp_path.rglob("*.TextGrid")
    assert path.parent == tmp_path / "out"
    names = textgrid.openTextgrid(str(path), includeEmptyIntervals=False).tierNames
    assert names == ("ann - words", "ann - phones", "bob - words", "bob - phones")


def test_the_commands_take_a_stereo_interview_to_textgrids_and_subtitles(asrkit, folder, said, tmp_path):
    stereo, tiers = np.zeros((10 * RATE, 2)), {}
    for (samples, words), speaker, start, channel in zip(said, ("ann", "bob"), (1, 2), (1, 0), strict=False):
        stereo[start * RATE :][: len(samples), channel] = samples
        tiers[speaker] = [(" ".join(words), start, start + len(samples) / RATE)]
    write_textgrid(tmp_path / "in/day 1/talk.TextGrid", tiers)
    soundfile.write(tmp_path / "in/day 1/talk.wav", stereo, RATE)
    (alone,) = api.align(folder, [("a", api.compute_features(said[0][0], RATE), said[0][1])])
    reference = [(word.text, word.start + 1, word.end + 1) for word in alone.words]
    write_textgrid(tmp_path / "true/day 1/talk.TextGrid", {"ann - words": reference})
    done = asrkit("align", folder, "in", "out", "--reference", "true", "--format", "TextGrid", cwd=tmp_path)
    _, pairs, mean_ms, *_ = done.stdout.splitlines()[1].split()
    assert int(pairs) == len(reference) and float(mean_ms) < 20
    grid = textgrid.openTextgrid(str(tmp_path / "out/day 1/talk.TextGrid"), includeEmptyIntervals=False)
    assert tuple(entry.label for entry in grid.getTier("bob - words").entries) == said[1][1]

    printed = asrkit("transcribe", folder, "in/day 1/talk.wav", "--format", "srt", cwd=tmp_path).stdout
    assert "-->" in printed and said[1][1][0] in printed
    api.transcribe(folder, tmp_path / "in", tmp_path / "heard", formats="vtt")
    subtitles = (tmp_path / "heard/day 1/talk.vtt").read_text()
    assert f"<v ann>{said[0][1][0]}" in subtitles and f"<v bob>{said[1][1][0]}" in subtitles
    assert "--out" in asrkit("transcribe", folder, "in", "--format", "srt", cwd=tmp_path, ok=False).stderr


def test_file_names_are_distinct_and_stay_in_their_folder():
    names = file_names(["a", "A", "..", "/a", "_a", "é" * 300]).values()
    assert len({name.lower() for name in names}) == 6
    assert all("/" not in name and name[0] != "." and len(name.encode()) < 200 for name in names)


def variant(model, kind):
    acoustic, gmm = model.model, model.model.gmm
    if kind == "combined":
        narrow = Gmm(gmm.starts, gmm.weights, gmm.means[:, :26], gmm.variances[:, :26])
        other = replace(acoustic, pipeline=acoustic.pipeline.then(np.eye(26, 39)), gmm=narrow)
        return replace(model, model=combine([other, acoustic]))
    if kind == "rank-deficient":
        kept = np.r_[:39, :30]
        stacked = Gmm(gmm.starts, gmm.weights, gmm.means[:, kept], gmm.variances[:, kept])
        return replace(model, model=replace(acoustic, pipeline=acoustic.pipeline.then(np.eye(39)[kept]), gmm=stacked))
    if kind == "fmllr":
        return replace(model, adaptation=FrameAdaptation(acoustic, FmllrPrior.plain(acoustic), FmllrConfig(), False))
    if kind == "speaker-mean":
        return replace(model, model=replace(acoustic, pipeline=replace(acoustic.pipeline, cmn="spk")))
    return replace(model, front_end=StoredFeatures(model.model.pipeline.input_dim))


@pytest.fixture(scope="module")
def distorted(examples):
    """Training sentences through one linear distortion, which MLLR can undo."""
    mixing = np.eye(13) + np.random.default_rng(0).normal(0, 0.25, (13, 13))
    return [each._replace(features=each.features @ mixing, speaker="new") for each in examples[::3]]


@pytest.mark.parametrize("kind", ["own-features", "combined", "rank-deficient", "fmllr", "speaker-mean"])
def test_every_kind_of_model_adapts(model, examples, distorted, kind, tmp_path):
    start = variant(model, kind)
    assert error_rate(start, examples[:15]) < 15
    assert api.align(start, examples[:1])[0].text.split() == list(examples[0].transcript)
    api.adapt_models(start, distorted[::2], tmp_path)
    unadapted = replace(start, adaptation=None)
    assert error_rate(tmp_path, distorted[1::2]) < 0.6 * error_rate(unadapted, distorted[1::2])


def test_adapting_to_one_word_is_safe(model, tiny_corpus):
    own = [each for each in examples_of(tiny_corpus / "test") if each.speaker == "test01"]
    (adapted,) = api.adapt_models(model, own[:1]).values()
    assert error_rate(adapted, own[1:], one_word=True) <= error_rate(model, own[1:], one_word=True) + 7


def test_adapt_gives_each_speaker_a_folder_and_replaces_nothing(asrkit, folder, said, tmp_path):
    for speaker, (samples, _) in zip(("ann", "bob"), said, strict=False):
        (tmp_path / "data" / speaker).mkdir(parents=True)
        soundfile.write(tmp_path / "data" / speaker / "a.wav", samples, RATE)
    assert "no transcript" in asrkit("adapt", folder, tmp_path / "data", tmp_path / "out").stderr
    assert api.transcribe(tmp_path / "out" / "bob", tmp_path / "data" / "bob")[0].text == " ".join(said[1][1])
    (tmp_path / "lexiconp.txt").write_text("mine")
    with pytest.raises(AsrkitError, match=r"already holds lexiconp\.txt"):
        api.adapt_models(folder, tmp_path / "data", tmp_path, speaker="ann")


def test_an_mllr_model_uses_the_speakers_transform(model, examples):
    identity = MllrTransform.identity(model.model.gmm)
    own = examples[:3]
    ruined = replace(model, speakers={own[0].speaker: identity._replace(matrices=-identity.matrices), "ann": identity})
    assert error_rate(ruined, own) > 50 > error_rate(ruined, own, speaker="ann") == error_rate(model, own)
    with pytest.raises(AsrkitError, match="no transform for speaker bob"):
        api.transcribe(ruined, own, speaker="bob")


def write_said(path, samples, words):
    soundfile.write(path, samples, RATE)
    path.with_suffix(".txt").write_text(" ".join(words))


def test_one_bad_transcript_or_line_fails_alone(model, said, tmp_path, caplog):
    samples, words = said[0]
    text = " ".join(words).encode()
    transcripts = {"a": "\u00a0".join(words).encode(), "b": text + b"\xe9", "c": text + b"\0", "d": text}
    for name, content in transcripts.items():
        soundfile.write(tmp_path / f"{name}.wav", samples, RATE)
        (tmp_path / f"{name}.txt").write_bytes(content)
    (tmp_path / "d.wav").write_bytes((tmp_path / "d.wav").read_bytes()[:-200])
    for is_data_directory in (False, True):
        if is_data_directory:
            (tmp_path / "wav.scp").write_text("".join(f"{name} {name}.wav\n" for name in transcripts))
            (tmp_path / "text").write_bytes(b"".join(b"%s %s\n" % (k.encode(), v) for k, v in transcripts.items()))
        caplog.clear()
        a, b, c, d = api.align(model, tmp_path)
        assert a.text == d.text == text.decode() and "not UTF-8" in b.error and "U+0000" in c.error
        assert [result.text for result in api.transcribe(model, tmp_path)] == [text.decode()] * 4
        assert caplog.text.count("d.wav: cut short") == 2
    (tmp_path / "segments").write_text("a a 0 -1\nb b 0,5 1\nc gone 0 1\nd d 0 -1\nd d 0 1\n")
    errors = [result.error and result.error.split(": ")[0] for result in api.transcribe(model, tmp_path)]
    assert errors == [None, *(f"{tmp_path}/segments:{line}" for line in (2, 3, 5))]


def test_the_channel_with_speech_is_used_and_reported(model, said, tmp_path):
    samples, words = said[0]
    hiss = np.random.default_rng(0).normal(0, 0.01, len(samples))
    for name, channels in {"left": (samples, hiss), "right": (hiss, samples), "zero": (0 * hiss, samples)}.items():
        write_said(tmp_path / f"{name}.wav", np.column_stack(channels), words)
    left, right, zero = api.align(model, tmp_path)
    assert [left.channel, right.channel, zero.channel] == [0, 1, 1] and left.words == right.words == zero.words != ()
    assert "digital silence" in api.align(model, tmp_path, channel=0)[2].error


class Reversed(FrontEnd):
    """MFCCs with loudness last."""

    dim = 13

    def compute(self, samples):
        return compute_mfcc(samples)[:, ::-1]


@pytest.fixture(scope="module", params=["mfcc", "other"])
def any_model(request, model):
    if request.param == "mfcc":
        return model
    pipeline = model.model.pipeline
    matrix = pipeline.matrix.reshape(pipeline.dim, -1, 13)[:, :, ::-1].reshape(pipeline.dim, -1).copy()
    return replace(model, model=replace(model.model, pipeline=replace(pipeline, matrix=matrix)), front_end=Reversed())


def test_no_word_lies_on_digital_silence(any_model, said, tmp_path):
    (first, first_words), (second, second_words) = said[:2]
    (alone,) = api.align(any_model, [("a", api.compute_features(first, RATE, any_model.front_end), first_words)])
    inside = int((alone.words[1].start + alone.words[1].end) / 2 * RATE)
    zeros = np.zeros(RATE)
    parts = [zeros, first[:inside], zeros, first[inside:], zeros, second, zeros]
    write_said(tmp_path / "gaps.wav", np.concatenate(parts), first_words + second_words)
    write_said(tmp_path / "silent.wav", zeros, first_words)
    gaps = np.cumsum([0, *map(len, parts)]).reshape(-1, 2) / RATE
    (aligned, refused), (recognised, empty) = api.align(any_model, tmp_path), api.transcribe(any_model, tmp_path)
    assert aligned.text.split() == list(first_words + second_words)
    assert recognised.text.endswith(" ".join(second_words))
    for span in aligned.words + aligned.phones + recognised.words:
        assert span.start < span.end and all(min(span.end, end) - max(span.start, start) < 0.02 for start, end in gaps)
    assert "digital silence" in refused.error and (empty.words, empty.error) == ((), None)


def test_a_pause_is_skipped_and_a_quiet_speaker_is_not(any_model, said, tmp_path):
    rng, speech = np.random.default_rng(0), np.concatenate([samples for samples, _ in said[:8]])
    pause = rng.normal(0, said[0][0][:800].std() / 100, 10 * RATE) * rng.uniform(1, 2, 40).repeat(RATE // 4)
    soundfile.write(tmp_path / "a.wav", np.r_[speech * 30, pause * 30, speech * 0.3], RATE, "FLOAT")
    (item,) = read_inputs([tmp_path / "a.wav"], any_model.front_end, AudioConfig(), uses_text=False)
    item = recordings.read_coefficients_of(item, any_model.front_end, AudioConfig())
    skipped = np.setdiff1d(np.arange(item.clip.n_frames), item.pieces(any_model.front_end).rows) / 100
    assert len(speech) / RATE - 0.3 < skipped.min() and skipped.max() < len(speech) / RATE + 10.3
    assert len(skipped) > 850


def test_blocks_suit_a_front_end_with_long_frames_and_wide_context(tmp_path, monkeypatch):
    class Smoothed(FrontEnd):
        dim, frame_shift, frame_length = 1, 0.04, 0.04

        def compute(self, samples):
            energies = samples[: len(samples) // 640 * 640].reshape(-1, 640).std(axis=1)
            return np.convolve(energies, np.ones(101))[50:-50, None]

    samples = np.random.default_rng(0).integers(-9999, 9999, 40 * RATE + 123, np.int16)
    soundfile.write(tmp_path / "a.wav", samples, RATE)
    monkeypatch.setattr(recordings, "_BLOCK_SECONDS", 3.0)
    (item,) = read_inputs([tmp_path / "a.wav"], Smoothed(), AudioConfig(), uses_text=False)
    item = recordings.read_coefficients_of(item, Smoothed(), AudioConfig())
    np.testing.assert_allclose(item.coefficients, Smoothed().compute(samples), rtol=1e-5)
    assert all(5 <= clip.n_frames * 0.04 <= 15 for clip in item.pieces(Smoothed()).clips)


def test_stored_features_are_timed_by_their_frame_shift_and_segments(model, examples, tmp_path):
    example = examples[0]
    kaldiio.save_ark(str(tmp_path / "feats.ark"), {"u": example.features}, scp=str(tmp_path / "feats.scp"))
    tables = {"wav.scp": "r gone.wav", "segments": "u r 7 99 1", "text": f"u {' '.join(example.transcript)}"}
    for name, text in (tables | {"frame_shift": "0.025"}).items():
        (tmp_path / name).write_text(text)
    slow = replace(model, front_end=StoredFeatures(13, 0.025))
    for run in (api.align, api.transcribe):
        (usual,), (result,) = run(model, [example]), run(slow, tmp_path)
        assert (result.recording, result.channel, result.text) == ("r", 1, " ".join(example.transcript))
        assert [w.start for w in result.words] == pytest.approx([7 + 2.5 * (w.start - 0.0075) for w in usual.words])
        with pytest.raises(AsrkitError, match=r"0\.025 s apart, and the model's 0\.01 s"):
            run(model, tmp_path, source="features")


def test_a_plugin_gives_a_model_its_front_end(asrkit, model, said, tmp_path):
    replace(model, front_end=Reversed()).save(tmp_path / "model")
    write_said(tmp_path / "a.wav", *said[0])
    (tmp_path / "mine.py").write_text(
        "from asrkit.features import front_end, mfcc, registry\n"
        "class Reversed(front_end.FrontEnd):\n    dim, compute = 13, staticmethod(mfcc.compute_mfcc)\n"
        "registry.register_front_end(Reversed())\n"
    )
    assert "--plugin" in api.transcribe(tmp_path / "model", tmp_path / "a.wav")[0].error
    done = asrkit("transcribe", "model", "a.wav", "--plugin", "mine.py", cwd=tmp_path)
    assert done.stdout.split() == ["a", *said[0][1]]
