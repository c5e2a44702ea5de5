"""TextGrids, ELAN files and subtitles as transcripts."""

from itertools import pairwise

import numpy as np
import pytest
import soundfile
from annotated import RATE, elan_text, textgrid_text, write_noise, write_textgrid

from asrkit.data.annotations import Interval
from asrkit.data.datadir import read_data_dir, write_data_dir
from asrkit.data.folder import read_corpus, scan_corpus
from asrkit.data.tiers import joined_with_slack

ANN = [('a "quoted" wörd', 1, 2.5), ("two\nlines", 3, 4), ("the end", 9, 10)]
BOB = [("yes well", 2, 3.5)]
READ = [("ann", 'a "quoted" wörd', 1, 2.5), ("ann", "two lines", 3, 4), ("ann", "the end", 9, 10)]


def said(folder, **options):
    return [(u.speaker, " ".join(u.words), u.audio.start, u.audio.end) for u in read_corpus(folder, **options)]


@pytest.fixture
def folder(tmp_path):
    write_noise(tmp_path / "talk.wav")
    return tmp_path


@pytest.mark.parametrize("short", [False, True])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16-be", "\r\n"), ("utf-16-le", "\r")])
def test_textgrids_in_every_text_form(folder, short, encoding, newline):
    text = textgrid_text({"bell": [("ding", 1)], "bob": BOB, "ann": ANN}, short=short)
    (folder / "talk.textgrid").write_bytes(f"\ufeff{text}".rstrip().replace("\n", newline).encode(encoding))
    assert said(folder) == [*READ, ("bob", *BOB[0])]


def test_only_tiers_of_speech_are_read_unless_others_are_named(folder, caplog):
    tiers = {
        "ann": ANN,
        "Deutsch": [("etwas", start, end) for _, start, end in ANN],
        "ann - words": [("a", 1, 1.4), ("quoted", 1.4, 2)],
        "sounds": [(phone, 1 + index / 16, 1 + (index + 1) / 16) for index, phone in enumerate("əkwotɪd")],
        "Comments": [("a door", 5, 6)],
        "MB": [("mm", 1.5, 1.8), ("sp", 1.8, 2), ("...", 3, 4)],
    }
    write_textgrid(folder / "talk.TextGrid", tiers)
    assert said(folder) == [("MB", "mm", 1.5, 1.8), *READ]
    assert "`ann`, `MB`, and not `Deutsch`, `ann - words`, `sounds`, `Comments`" in caplog.text
    assert [row[1] for row in said(folder, tiers=["deut*", "MB"])] == ["etwas"] * 3 + ["mm"]


def test_a_name_is_one_speaker_everywhere_and_a_generic_name_is_not(tmp_path):
    layout = {"ann/1": "utterance", "bob/1": "utterance", "bob/2": "ann", "bob/3": "Mary-Jo Lee", "x": "Text", "y": ""}
    for name, tier in layout.items():
        write_noise(tmp_path / "in" / f"{name}.wav", 4)
        write_textgrid(tmp_path / "in" / f"{name}.TextGrid", {tier: [(name, 1, 2)]})
    assert {text: speaker for speaker, text, *_ in said(tmp_path / "in")} == {
        **{"ann/1": "ann", "bob/1": "bob", "bob/2": "ann"},
        **{"bob/3": "Mary_Jo_Lee", "x": "x", "y": "y"},
    }
    write_data_dir(tmp_path / "data", read_corpus(tmp_path / "in"), check_order=True)
    assert read_data_dir(tmp_path / "data") == read_corpus(tmp_path / "in")


def test_an_aligners_output_gives_utterances_with_room_around_them(folder):
    words = [("sil", 0, 0.2), ("one", 0.2, 0.6), ("two", 0.7, 1), ("three", 1.6, 2), ("four", 9.5, 9.9)]
    tiers = {"ann - words": words, "ann - phones": [("W", 0.2, 0.6)], "ann - notes": [("guessed", 0.2, 0.6)]}
    write_textgrid(folder / "talk.TextGrid", tiers)
    assert said(folder) == [("ann", "one two", 0, 1.3), ("ann", "three", 1.3, 2.5), ("ann", "four", 9, 10)]
    write_textgrid(folder / "talk.TextGrid", {"word": words})
    assert [row[1:] for row in said(folder)] == [("one two", 0.2, 1), *words[3:]]


def test_cues_without_pauses_are_cut_at_their_widest_gap():
    cues = [Interval(str(n), 4 * n, 4 * n + (3.7 if n == 4 else 4)) for n in range(20)]
    joined = joined_with_slack(cues, 0.5, 80)
    assert [each.text.split()[0] for each in joined] == ["0", "5", "12", "19"] and joined[0].end == 19.85
    assert all(first.end == second.start for first, second in pairwise(joined))


def test_elan_participants_dependent_tiers_and_offset(folder):
    tiers = [
        ({"TIER_ID": "A_spch", "PARTICIPANT": "ann"}, [("fish & chips", 1000, 2000)]),
        ({"TIER_ID": "English", "PARENT_REF": "A_spch"}, [("translated", "a1")]),
        ({"TIER_ID": "ref@bob"}, [("001", 1500, 3000)]),
        ({"TIER_ID": "tx@bob", "PARENT_REF": "ref@bob"}, [("so", "a3"), ("it is", "a3")]),
        ({"TIER_ID": "ge@bob", "PARENT_REF": "tx@bob"}, [("3SG", "a4")]),
    ]
    header = '<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/field/talk.wav" TIME_ORIGIN="250"/>'
    (folder / "talk.eaf").write_text(elan_text(tiers, header))
    assert said(folder) == [("ann", "fish & chips", 1.25, 2.25), ("bob", "so it is", 1.75, 3.25)]
    assert said(folder, tiers=["ge@*"]) == [("ge@bob", "3SG", 1.75, 3.25)]


def test_an_elan_file_cannot_read_another_file(folder):
    (folder / ".private").write_text("private words")
    text = elan_text([({"TIER_ID": "ann"}, [("ENTITY", 0, 1000)])]).replace("ENTITY", "&other;")
    (folder / "talk.eaf").write_text(f'<!DOCTYPE d [<!ENTITY other SYSTEM "{folder}/.private">]>{text}')
    scan = scan_corpus(folder)
    assert scan.utterances[0].words is None and "undefined entity" in scan.faults[0].message


def test_subtitles_lose_their_markup_and_keep_their_voices(folder, caplog):
    (folder / "talk.vtt").write_text(
        "WEBVTT\n\nNOTE unsaid\n\nfirst\n00:01.000 --> 00:02.000 align:start\n<v.loud ann><i>Fish</i> &amp;\nchips\n\n"
        "00:02.100 --> 00:03.000\n<v ann>\u200eto<00:02.500> go</v> <v bob>♪ No ♪\n\n00:05.000 -> 00:06.000\nlost\n",
        encoding="utf-8",
    )
    assert said(folder) == [("ann", "Fish & chips to go", 0.5, 3.5), ("bob", "No", 1.6, 3.5)]
    assert "talk.vtt:13: not used" in caplog.text
    (folder / "talk.vtt").unlink()
    cues = "1\r\n00:00:01,000 --> 00:00:02,000\r\n{}\r\n\r\n2\r\n00:00:08,000 --> 00:00:12,000\r\n{}\r\n"
    (folder / "talk.srt").write_text(cues.format('{\\an8}<font color="red">Note: this</font>', ">> Go"))
    assert said(folder) == [("talk", "Note: this", 0.5, 2.5), ("talk", "Go", 7.5, 10)]
    (folder / "talk.srt").write_text(cues.format("Ann Lee: Hi", "Bob: Bye"))
    assert [row[:2] for row in said(folder)] == [("Ann_Lee", "Hi"), ("Bob", "Bye")]


@pytest.mark.parametrize(
    ("gains", "bob", "options", "channels"),
    [
        ([(0.3, 1), (0.2, 0.05)], (2, 6), {}, [1, 0]),  # Each microphone also hears the other speaker.
        ([(1, 1), (0.2, 0.2)], (2, 6), {}, [None, None]),
        ([(0, 1), (0, 0.2)], (1, 4), {}, [1, 1]),
        ([(1, 0), (0, 0.5)], (1, 4), {}, [0, 1]),
        ([(0, 1), (1, 0)], (2, 6), {"channel": 0}, [None, None]),
    ],
)
def test_each_speaker_gets_the_channel_with_their_voice(tmp_path, gains, bob, options, channels):
    samples, random = np.zeros((10 * RATE, 2)), np.random.default_rng(0)
    for gain, (start, end) in zip(gains, [(1, 4), bob], strict=True):
        samples[start * RATE : end * RATE] += random.normal(0, 0.1, ((end - start) * RATE, 1)) * gain
    soundfile.write(tmp_path / "call.wav", samples, RATE)
    write_textgrid(tmp_path / "call.TextGrid", {"ann": [("a", 1, 4)], "bob": [("b", *bob)]})
    assert [u.audio.channel for u in read_corpus(tmp_path, **options)] == channels


def test_each_bad_file_is_named_and_spoils_only_itself(tmp_path):
    whole = textgrid_text({"ann": ANN}, short=True)
    files = {
        "good.TextGrid": (whole.encode(), None),
        "cut.TextGrid": (whole[: whole.index("two")].encode(), "cut short"),
        "empty.TextGrid": (b"", "not a TextGrid"),
        "latin.TextGrid": (whole.encode("latin-1"), "latin.TextGrid:18: not UTF-8"),
        "mute.TextGrid": (textgrid_text({"comments": BOB}).encode(), "`comments` seems to hold speech"),
        "xml.eaf": (b"<a>\n<b>", "line 2"),
        "prose.srt": (b"Just words.", "cannot be read as subtitles"),
    }
    for name, (content, _) in files.items():
        write_noise((tmp_path / name).with_suffix(".wav"))
        (tmp_path / name).write_bytes(content)
    scan = scan_corpus(tmp_path)
    assert [u.recording for u in scan.utterances if u.words] == ["good"] * 3
    for_recognition = scan_corpus(tmp_path, need_text=False, use_text=False).accept()
    assert [(u.words, u.audio.end) for u in for_recognition].count((None, None)) == len(files) - 1
    faults = {fault.key: fault.message for fault in scan.faults if fault.fatal}
    for name, (_, cause) in list(files.items())[1:]:
        assert cause in faults[name.partition(".")[0]] and name in faults[name.partition(".")[0]]


def test_a_second_transcript_is_named(folder, caplog):
    write_textgrid(folder / "talk.TextGrid", {"bob": BOB})
    (folder / "talk.txt").write_text("plain words")
    assert said(folder) == [("talk", "plain words", 0, None)]
    assert "talk.TextGrid: not used, as talk.txt is the transcript" in caplog.text
    assert said(folder, tiers=["bob"]) == [("bob", *BOB[0])]
