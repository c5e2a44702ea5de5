"""The folder that `align` writes, from results that are made up."""

import csv
import json
from dataclasses import replace

import pympi
import pytest
import webvtt
from annotated import write_noise, write_textgrid
from praatio import textgrid

from asrkit import AsrkitError
from asrkit.features.mfcc import MfccConfig
from asrkit.io.audio import AudioConfig
from asrkit.steps.alignment_files import AlignmentFolder, MirroredFolder
from asrkit.steps.inputs import read_inputs
from asrkit.steps.recordings import Span

ALL_FORMATS = ["textgrid", "eaf", "ctm", "json", "srt", "vtt"]


def made_up(item):
    """A word every 0.4 s from 0.2 s, with a phone for each half. One that starts with z is guessed, and fits worst."""
    result, start = replace(item.result(), seconds=10.0, score=-1.0), item.utterance.audio.start + 0.2
    if item.utterance.words == ("fails",):
        return replace(result, score=None, error="does not fit")
    words, phones = [], []
    for index, text in enumerate(item.utterance.words):
        edges = [round(start + 0.4 * index + offset, 4) for offset in (0, 0.2, 0.4)]
        marks = (None, -9.0 if text[0] == "z" else -1.0, text[0] == "z")
        words.append(Span(text, edges[0], edges[2], *marks))
        phones += [Span(text[0], *edges[:2], *marks), Span("@", *edges[1:], *marks)]
    guesses = tuple((word.text, ("z", "@")) for word in words if word.guessed)
    return replace(result, words=tuple(words), phones=tuple(phones), guesses=guesses)


def write(corpus, out, *options, change=lambda result: result, **named):
    items = read_inputs([corpus], MfccConfig(), AudioConfig(), uses_text=True)
    folder = AlignmentFolder(out, items, *options, **named)
    folder.write([change(made_up(item)) for item in items], AudioConfig())
    return folder


def table(path):
    with path.open(encoding="utf-8") as stream:
        return list(csv.DictReader(stream, delimiter="\t", quoting=csv.QUOTE_NONE))


def tiers_of(path):
    grid = textgrid.openTextgrid(str(path), includeEmptyIntervals=False)
    return {tier.name: [(label, start, end) for start, end, label in tier.entries] for tier in grid.tiers}


@pytest.fixture
def corpus(tmp_path):
    folder = tmp_path / "corpus"
    for name, text in {"ann/take 1": "one two", "words": "zap"}.items():
        write_noise(folder / f"{name}.wav")
        (folder / f"{name}.txt").write_text(text)
    write_noise(folder / "2024/día.1.wav")
    tiers = {"Zoë Lee": [('<b> "x&y"', 1, 3), ("fails", 5, 6), ("last", 8, 9)], "bob": [("zip it", 1.5, 4)]}
    write_textgrid(folder / "2024/día.1.TextGrid", tiers)
    return folder


def test_every_format_mirrors_the_input_and_reads_back(corpus, tmp_path):
    def with_untranscribed(result):
        stretches = {"bob-día.1-0001": (Span("", 3, 3.5),), "Zoë_Lee-día.1-0001": (Span("", 2.1, 2.6),)}
        return replace(result, untranscribed=stretches.get(result.id, ()))

    out = tmp_path / "out"
    write(corpus, out, ALL_FORMATS, change=with_untranscribed)
    assert tiers_of(out / "ann/take 1.TextGrid").keys() == {"words", "phones"}
    tiers = tiers_of(out / "2024/día.1.TextGrid")
    assert list(tiers)[:4] == ["Zoë Lee - words", "Zoë Lee - phones", "bob - words", "bob - phones"]
    assert tiers["Zoë Lee - words"] == [("<b>", 1.2, 1.6), ('"x&y"', 1.6, 2), ("last", 8.2, 8.6)]
    assert tiers["Zoë Lee - notes"] == [("not aligned: fails", 5, 6)]  # The speech that her text lacks is Bob's.
    assert tiers["bob - notes"] == [("guessed", 1.7, 2.1), ("untranscribed", 3, 3.5)]

    elan = pympi.Eaf(out / "2024/día.1.eaf")
    assert elan.get_annotation_data_for_tier("bob - words") == [(1700, 2100, "zip"), (2100, 2500, "it")]
    assert elan.media_descriptors[0]["RELATIVE_MEDIA_URL"] == "../../corpus/2024/d%C3%ADa.1.wav"
    cues = [(cue.voice, cue.text, cue.start_in_milliseconds) for cue in webvtt.read(out / "2024/día.1.vtt")]
    assert cues == [("Zoë Lee", '<b> "x&y"', 1200), ("bob", "zip it", 1700), ("Zoë Lee", "last", 8200)]
    assert (out / "ann/take 1.srt").read_text().strip() == "1\n00:00:00,200 --> 00:00:01,000\none two"
    bob = json.loads((out / "2024/día.1.json").read_bytes())["utterances"][1]
    assert bob["phones"][0] == {"phone": "z", "start": 1.7, "end": 1.9, "fit": -9, "guessed": True}
    assert (out / "words_2.ctm").read_text() == "words 1 0.2000 0.4000 zap\n"
    assert len((out / "words.ctm").read_bytes().splitlines()) == 8

    row = ["2024/día.1", "bob", "bob-día.1-0001", "zip", "1.7", "@", "1.9", "2.1", "0.2", "-9.0", "1"]
    assert list(table(out / "phones.tsv")[7].values()) == row
    assert [row["word"] for row in table(out / "words.tsv")[:2]] == ["zip", "zap"]
    assert [(row["speaker"], row["start"]) for row in table(out / "untranscribed.tsv")] == [("bob", "3")]


@pytest.mark.parametrize("suffix", [".TextGrid", ".eaf"])
def test_a_corrected_file_stays_and_the_others_follow_it(corpus, tmp_path, suffix):
    out = tmp_path / "out"
    write(corpus, out, ALL_FORMATS)
    path = out / f"2024/día.1{suffix}"
    text = path.read_text(encoding="utf-8").replace("zip", "sip").replace("= 2.5 ", "= 2.75 ").replace("2500", "2750")
    path.write_text(text, encoding="utf-16" if suffix == ".TextGrid" else "utf-8")
    corrected = path.read_bytes()
    (corpus / "ann/take 1.txt").write_text("three")
    for formats in (ALL_FORMATS, ["ctm"]):
        write(corpus, out, formats)
        assert path.read_bytes() == corrected and "three" in (out / "ann/take 1.ctm").read_text()
        words = {row["word"]: (row["speaker"], row["end"], row["fit"]) for row in table(out / "words.tsv")}
        assert (words["sip"], words["it"]) == (("bob", "2.1", ""), ("bob", "2.75", ""))
        assert words["last"] == ("Zoë Lee", "8.6", "-1.0") and "zip" not in words
        assert "2.3000 0.4500 @" in (out / "phones.ctm").read_text(encoding="utf-8")
        assert "sip" in (out / "2024/día.1.ctm").read_text(encoding="utf-8")
    assert not (out / "ann/take 1.TextGrid").exists() and not (out / "kept").exists()


def test_an_utterance_that_was_aligned_by_hand_is_no_failure(corpus, tmp_path):
    out = tmp_path / "out"
    write(corpus, out)
    tiers = tiers_of(out / "2024/día.1.TextGrid")
    tiers["Zoë Lee - words"].append(("fails", 5.2, 5.8))
    write_textgrid(out / "2024/día.1.TextGrid", tiers)
    write(corpus, out)
    assert not table(out / "failures.tsv")
    assert table(out / "words.tsv")[-1]["utterance"] == "Zoë_Lee-día.1-0002"


def test_guesses_that_were_edited_in_place_are_used_and_never_replaced(corpus, tmp_path):
    out, guesses = tmp_path / "out", tmp_path / "out/guessed_lexicon.txt"
    assert write(corpus, out).lexicon is None and guesses.read_text() == "zap z @\nzip z @\n"
    write(corpus, out, lexicon=guesses, change=lambda result: replace(result, guesses=()))
    assert guesses.read_text() == "zap z @\nzip z @\n"
    guesses.write_text("zap z a p\n")
    assert write(corpus, out).lexicon == guesses and guesses.read_text() == "zap z a p\n"
    assert "zip z @" in (out / "guessed_lexicon_2.txt").read_text()


def test_boundaries_are_scored_against_a_reference(corpus, tmp_path, caplog):
    out, reference = tmp_path / "out", tmp_path / "reference"
    write_textgrid(reference / "take 1.TextGrid", {"words": [("One", 0.2, 0.63), ("two", 0.63, 1.2)]})
    write_textgrid(
        reference / "2024/día.1.TextGrid", {"bob - phones": [("z", 1.715, 1.9)], "cy - words": [("a", 1, 2)]}
    )
    (reference / "words.TextGrid").write_text("damaged")
    write(corpus, out, reference=reference)
    assert [list(row.values()) for row in table(out / "boundaries.tsv")] == [
        ["words", "2", "65.0", "25.0", "25.0", "75.0", "75.0", "0", "0"],
        ["phones", "1", "7.5", "50.0", "100.0", "100.0", "100.0", "0", "3"],
    ]
    assert [row["file"] for row in table(out / "boundaries_by_file.tsv")] == ["ann/take 1", "2024/día.1"]
    assert "words.TextGrid: cut short" in caplog.text and "the words of cy are not scored" in caplog.text

    with pytest.raises(AsrkitError, match="none of its files has been corrected"):
        write(corpus, out, reference=out)
    (out / "words.TextGrid").write_text((out / "words.TextGrid").read_text().replace("0.6", "0.64"))
    write(corpus, out, reference=out)
    assert [(row["pairs"], row["mean_ms"]) for row in table(out / "boundaries.tsv")] == [("1", "20.0"), ("2", "10.0")]
    with pytest.raises(AsrkitError, match="holds no TextGrid for any recording"):
        write(corpus / "ann", out, reference=reference / "2024")


@pytest.mark.parametrize("inside", ["aligned", "ann"])
def test_an_output_folder_in_the_corpus_does_not_change_the_next_run(corpus, inside, caplog):
    first = write(corpus, corpus / inside, ALL_FORMATS).items
    assert write(corpus, corpus / inside, ALL_FORMATS).items == first and not caplog.records


def test_no_input_is_ever_replaced(corpus):
    with pytest.raises(AsrkitError, match=r"día\.1\.TextGrid: not written by asrkit"):
        write(corpus, corpus)
    write(corpus / "ann", corpus / "ann")
    (corpus / "ann/take 1.txt").unlink()
    assert [item.utterance.id for item in read_inputs([corpus / "ann"], MfccConfig(), AudioConfig(), False)] == [
        "take_1"
    ]
    with pytest.raises(AsrkitError, match=r"take 1\.TextGrid: is a transcript"):
        write(corpus / "ann", corpus / "ann")


def test_transcriptions_add_to_a_folder_and_subtitles_stay_readable(corpus, tmp_path):
    for name in ("ann/take 1.wav", "words.wav"):
        items = read_inputs([corpus / name], MfccConfig(), AudioConfig(), uses_text=False)
        result = made_up(items[0].relabelled(words=("Hello", "there.", *["everlasting"] * 20)))
        MirroredFolder(tmp_path / "out", items, ["srt", "textgrid"]).write_transcriptions([result])
    cues = webvtt.from_srt(tmp_path / "out/take 1.srt")
    assert [len(cue.text.split()) for cue in cues] == [2, 6, 6, 6, 2]
    assert max(len(line) for cue in cues for line in cue.lines) <= 42
    assert list(tiers_of(tmp_path / "out/words.TextGrid")) == ["words"]
