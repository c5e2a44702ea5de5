import logging
import os
import subprocess
from pathlib import Path

import pytest

from asrkit.data.datadir import Utterance, read_data_dir, read_table, write_data_dir
from asrkit.data.folder import read_corpus, read_folder, scan_corpus
from asrkit.errors import AsrkitError
from asrkit.io.audio import AudioConfig, AudioSource

TABLES = {
    "wav.scp": "13_1 audio/é 1.wav\n1_2 audio/b.wav\n",
    "text": "13_1 今日は 世界\n1_2\n",
    "utt2spk": "13_1 13\n1_2 1\n",
}


def lay_out(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode())
    return root


@pytest.fixture
def data(tmp_path):
    lay_out(tmp_path, {"audio/é 1.wav": "", "audio/b.wav": ""})
    return lay_out(tmp_path / "data", TABLES)


@pytest.mark.parametrize(
    "save",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n \n".join(line.replace(" ", " \t", 1) + "\t" for line in reversed(text.splitlines())),
    ],
    ids=["clean", "windows", "untidy"],
)
def test_tables_as_people_save_them(data, save):
    lay_out(data, {name: save(text) for name, text in TABLES.items()})
    assert read_data_dir(data) == [
        Utterance("1_2", "1", (), AudioSource(f"{data.parent}/audio/b.wav"), None, "1_2"),
        Utterance("13_1", "13", ("今日は", "世界"), AudioSource(f"{data.parent}/audio/é 1.wav"), None, "13_1"),
    ]


def test_relative_paths_try_here_then_the_directory_then_its_parent(data, monkeypatch):
    here = lay_out(data.parent / "here", {"audio/b.wav": ""})
    lay_out(data, {"audio/b.wav": ""})
    monkeypatch.chdir(here)
    for base in (here, data, data.parent):
        assert read_data_dir(Path("../data"))[0].audio.path == f"{base}/audio/b.wav"
        (base / "audio/b.wav").unlink()
    with pytest.raises(AsrkitError, match=r"wav.scp:2: no file audio/b.wav under .*here or .*data or"):
        read_data_dir(data)


@pytest.mark.parametrize("code", ["200B", "FEFF", "0000"])
def test_invisible_characters_are_named(tmp_path, code):
    lay_out(tmp_path, {"text": f"a fine\n\nb one{chr(int(code, 16))}two\n"})
    with pytest.raises(AsrkitError, match=rf"text:3: invisible character U\+{code} .* column 6"):
        read_table(tmp_path / "text")


def test_joiners_in_words_and_odd_spaces_in_paths_stay(tmp_path):
    lay_out(tmp_path, {"text": "a می\u200cروم", "wav.scp": "a x\u3000y.wav", "x\u3000y.wav": ""})
    (utterance,) = read_data_dir(tmp_path)
    assert (utterance.words, utterance.audio.path) == (("می\u200cروم",), f"{tmp_path}/x\u3000y.wav")


def test_speakers_come_from_spk2utt_or_the_ids(data, caplog):
    caplog.set_level(logging.INFO, "asrkit")
    (data / "utt2spk").unlink()
    assert [u.speaker for u in read_data_dir(data)] == ["13_1", "1_2"]
    assert caplog.text.count("its own speaker") == 1
    lay_out(data, {"spk2utt": "ann 1_2 13_1"})
    assert [u.speaker for u in read_data_dir(data)] == ["ann", "ann"]


def test_segments_and_pipes_read_back_as_written(tmp_path):
    files = {"wav.scp": "r sox a.sph -t wav - |\n", "segments": "b r 1.5 -1 1\na r 0 1.25\n", "text": "a yes"}
    with pytest.raises(AsrkitError, match=r"wav.scp:1: .*--allow-pipes"):
        read_data_dir(lay_out(tmp_path, files), need_text=False)
    utterances = read_data_dir(tmp_path, need_text=False, allow_pipes=True)
    assert utterances == [
        Utterance("a", "a", ("yes",), AudioSource("sox a.sph -t wav -", True, 0, 1.25), None, "r"),
        Utterance("b", "b", None, AudioSource("sox a.sph -t wav -", True, 1.5, None, 1), None, "r"),
    ]
    write_data_dir(tmp_path / "copy", utterances)
    assert read_data_dir(tmp_path / "copy", need_text=False, allow_pipes=True) == utterances


def test_features_are_the_default_only_without_audio(data):
    lay_out(data, {"feats.scp": "1_2 my feats.ark:12[0:9,2:3]\n13_1 my feats.ark:99\n", "my feats.ark": ""})
    assert [u.features for u in read_data_dir(data)] == [None, None]
    (data / "wav.scp").unlink()
    found = [(u.audio, u.features) for u in read_data_dir(data)]
    assert found == [(None, f"{data}/my feats.ark:12[0:9,2:3]"), (None, f"{data}/my feats.ark:99")]


def test_one_error_lists_every_fault(data):
    segments = "a 1_2 0 1\na 1_2 1 2\nb 1_2 0,5 1\nc 1_2 2 1\nd gone 0 1\ne 1_2 nan 1\n"
    lay_out(data, {"segments": segments, "text": "a\nb\nc\nd\nz", "utt2spk": "a Ann Lee\nc s\nd s\ne s"})
    with pytest.raises(AsrkitError) as error:
        read_data_dir(data)
    for expected in [
        "9 faults",
        "segments:2: a is also on line 1",
        "segments:3: cannot read",
        "segments:3: b has no speaker",
        "segments:4: runs from 2 to 1",
        "segments:5: recording gone",
        "segments:6: runs from nan",
        "segments:6: e has no line in text",
        "text:5: z is not in segments",
        "utt2spk:1: a needs exactly one speaker",
    ]:
        assert expected in str(error.value)


def test_a_table_in_another_encoding_is_one_fault(data):
    (data / "text").write_bytes(TABLES["text"].encode("utf-16"))
    with pytest.raises(AsrkitError, match=r"^\S+text\S* not UTF-8[^\n]*$"):
        read_data_dir(data)


def test_writing_sorts_by_bytes_and_names_clashes_on_request(data, tmp_path):
    utterances = read_data_dir(data)
    with pytest.raises(AsrkitError, match=r"13_1 sorts before 1_2.*speaker-utterance"):
        write_data_dir(tmp_path / "out", utterances, check_order=True)
    write_data_dir(tmp_path / "out", utterances)
    assert (tmp_path / "out/utt2spk").read_text() == "13_1 13\n1_2 1\n"
    assert (tmp_path / "out/spk2utt").read_text() == "1 1_2\n13 13_1\n"


def test_writing_replaces_our_tables_and_no_others(data, tmp_path):
    utterances = read_data_dir(data)
    with pytest.raises(AsrkitError, match="not written by asrkit"):
        write_data_dir(data, utterances[:1])
    assert read_data_dir(data) == utterances
    write_data_dir(tmp_path / "out", [u._replace(audio=u.audio._replace(end=1.0)) for u in utterances])
    write_data_dir(tmp_path / "out", utterances)
    assert read_corpus(tmp_path / "out") == utterances


@pytest.fixture
def folder(tmp_path):
    names = ["s1/a.wav", "s1/a 2.WAV", "s1/a_2.flac", "s1-a/a.wav", "s13/a.Sph", "s1 b/a.wav"]
    files = dict.fromkeys([*names, "s1/._a.wav", "README.txt"], "")
    for number, name in enumerate(names):
        files[str(Path(name).with_suffix([".txt", ".LAB"][number % 2]))] = f"\ufeffword\r\n{number}\r\n"
    return lay_out(tmp_path / "corpus", files)


def test_a_folder_gets_unique_ids_that_sort_for_kaldi(folder, tmp_path):
    (folder / "s1/loop").symlink_to(folder)
    utterances = read_corpus(folder)
    assert [(u.id, u.speaker, u.words, Path(u.audio.path).name) for u in utterances] == [
        ("s1-a", "s1", ("word", "0"), "a.wav"),
        ("s1-a_2", "s1", ("word", "1"), "a 2.WAV"),
        ("s1-a_2_2", "s1", ("word", "2"), "a_2.flac"),
        ("s13-a", "s13", ("word", "4"), "a.Sph"),
        ("s1_a-a", "s1_a", ("word", "3"), "a.wav"),
        ("s1_b-a", "s1_b", ("word", "5"), "a.wav"),
    ]
    write_data_dir(tmp_path / "out", utterances, check_order=True)
    assert read_data_dir(tmp_path / "out") == utterances


def test_kaldis_validator_accepts_an_imported_folder(asrkit, folder, tmp_path):
    if not (recipes := os.environ.get("KALDI_EGS")):
        pytest.skip("KALDI_EGS does not name Kaldi's recipes")
    asrkit("import-folder", folder, tmp_path / "out")
    command = ["bash", "utils/validate_data_dir.sh", "--no-feats", tmp_path / "out"]
    done = subprocess.run(command, cwd=recipes, capture_output=True, text=True)
    assert "Successfully validated" in done.stdout, done.stdout + done.stderr


def test_missing_and_conflicting_transcripts_are_listed(tmp_path):
    lay_out(tmp_path, {"a.wav": "", "b.wav": "", "b.txt": "one", "b.lab": "two"})
    with pytest.raises(AsrkitError, match=r"a.wav: has no transcript.*\n.*b.lab and .*b.txt differ"):
        read_folder(tmp_path)
    (tmp_path / "b.lab").unlink()
    assert [(u.speaker, u.words) for u in read_folder(tmp_path, need_text=False)] == [("a", None), ("b", ("one",))]


def test_any_kind_of_space_separates_words(data, tmp_path):
    lay_out(data, {"text": "13_1\u00a0今日は\u3000世界\n1_2 oui\u202f!\n"})
    assert [u.words for u in read_data_dir(data)] == [("oui", "!"), ("今日は", "世界")]
    lay_out(tmp_path, {"folder/a.wav": "", "folder/a.txt": "one\u00a0two\u3000three"})
    assert read_folder(tmp_path / "folder")[0].words == ("one", "two", "three")


def test_a_folder_scan_names_what_it_does_not_use(tmp_path, caplog):
    names = ["a.m4a", "a.wav", "a.txt", "e\u0301.MOV", "\u00e9.txt", "c.txt", "sub/d.lab"]
    found = read_folder(lay_out(tmp_path, dict.fromkeys(names, "yes")))
    assert [(Path(u.audio.path).name, u.words) for u in found] == [("a.wav", ("yes",)), ("e\u0301.MOV", ("yes",))]
    assert [Path(message.split(": ")[0]).name for message in caplog.messages] == ["a.m4a", "c.txt", "d.lab"]


def test_one_setting_chooses_audio_or_features_and_the_choice_is_reported(data, tmp_path, caplog):
    with pytest.raises(AsrkitError, match=r"has no feats\.scp"):
        read_corpus(data, source="features")
    lay_out(data, {"feats.scp": "1_2 f.ark:1\n13_1 f.ark:9\n", "f.ark": "", "frame_shift": "0.03\r\n"})
    assert all(u.audio for u in read_corpus(data)) and "using wav.scp, not feats.scp" in caplog.text
    scan = scan_corpus(data, AudioConfig(source="features"))
    assert all(u.features for u in scan.accept()) and "using feats.scp, not wav.scp" in caplog.text
    write_data_dir(tmp_path / "copy", scan.utterances, frame_shift=scan.frame_shift)
    assert scan_corpus(tmp_path / "copy").frame_shift == 0.03
    with pytest.raises(AsrkitError, match="frame_shift: must hold the seconds"):
        read_corpus(lay_out(data, {"frame_shift": "30"}), source="features")
