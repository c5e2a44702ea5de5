import os
import re

import kaldiio
import numpy as np
import pytest
import soundfile

from asrkit.data.folder import scan_corpus
from asrkit.data.validate import check_scan, find_faults
from asrkit.io.audio import AudioConfig
from asrkit.jobs import Jobs

NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, 16000)


@pytest.fixture
def faulty(tmp_path):
    audio = {
        "good": (NOISE, 16000),
        "slow": (NOISE, 8000),
        "fast": (np.c_[NOISE, NOISE], 44100),
        "blank": (NOISE[:0], 16000),
        "nan": (NOISE * np.nan, 16000),
        "cut": (NOISE, 16000),
        "mute": (NOISE * 0, 16000),
    }
    for name, (samples, rate) in audio.items():
        soundfile.write(tmp_path / f"{name}.wav", samples, rate, "FLOAT")
    os.truncate(tmp_path / "cut.wav", 32080)
    (tmp_path / "junk.wav").write_text("not audio at all")
    names = [*audio, "junk", "gone"]
    (tmp_path / "wav.scp").write_text("".join(f"{name} {name}.wav\n" for name in names))
    (tmp_path / "segments").write_text("".join(f"{name} {name} 0 -1\n" for name in names) + "late good 0.5 2\n")
    (tmp_path / "text").write_text("".join(f"{name} yes\n" for name in names) + "late <s> No\n")
    return tmp_path


def test_every_fault_is_found_with_its_line_and_weight(faulty):
    expected = [
        ("wav.scp:6", "ends at 0.50 s", False),
        ("wav.scp:9", "no file gone.wav", True),
        ("", "its own speaker", False),
        ("text:10", "<s>: reserved", True),
        ("segments:10", "lasts 1.00 s", True),
        ("wav.scp:2", "8000 Hz", True),
        ("segments:4", "too short", False),
        ("segments:5", "NaN", True),
        ("segments:7", "all zeros", False),
        ("wav.scp:8", "not audio", True),
        ("", "1 recording(s) at 44100 Hz", False),
        ("", "several channels", False),
    ]
    for fault, (place, cause, fatal) in zip(find_faults(faulty, decode=True, jobs=Jobs(2)), expected, strict=True):
        assert place in fault.message and cause in fault.message and fault.fatal == fatal, fault


def test_the_command_adds_the_lexicon_and_fails(asrkit, faulty):
    (faulty / "lexicon.txt").write_text("yes Y\nnah N\nmaybe\nyes\n")
    done = asrkit("validate", faulty, "--lexicon", faulty / "lexicon.txt", ok=False)
    assert done.returncode == 1
    assert "lexicon.txt:3: maybe has no phones" in done.stderr and "7 error(s), 8 warning(s)" in done.stderr
    assert re.search(r"error: \S*lexicon.txt:4: yes has no phones", done.stderr)
    assert done.stdout.splitlines()[1:] == ["No\t1\tlate\t"]


def test_from_a_folder_to_a_valid_corpus_in_the_c_locale(asrkit, tmp_path):
    (tmp_path / "in/ann").mkdir(parents=True)
    soundfile.write(tmp_path / "in/ann/é 1.flac", NOISE, 16000)
    (tmp_path / "in/ann/é 1.lab").write_bytes("はい".encode())
    options = {"cwd": tmp_path, "env": {**os.environ, "LC_ALL": "C"}}
    asrkit("import-folder", "in", "data", **options)
    assert (tmp_path / "data/text").read_bytes().decode() == "ann-é_1 はい\n"
    for name, expected in [("lexicon.txt", "はい は い\n"), ("lexiconp.txt", "はい 1.0 は い\n")]:
        asrkit("letter-lexicon", "data", name, **options)
        assert (tmp_path / name).read_bytes().decode() == expected
    done = asrkit("validate", "data", "--lexicon", "lexicon.txt", **options)
    assert done.stdout == "" and "0 error(s), 0 warning(s)" in done.stderr
    assert "already exists" in asrkit("letter-lexicon", "data", "data/text", ok=False, **options).stderr


def test_validate_runs_commands_only_when_allowed(asrkit, tmp_path):
    soundfile.write(tmp_path / "a.wav", NOISE, 16000)
    (tmp_path / "wav.scp").write_text("a touch ran; cat a.wav |\n")
    assert "--allow-pipes" in asrkit("validate", ".", "--no-text", cwd=tmp_path, ok=False).stderr
    assert not (tmp_path / "ran").exists()
    asrkit("validate", ".", "--no-text", "--allow-pipes", cwd=tmp_path)
    assert (tmp_path / "ran").exists()


def test_length_limits_are_checked_from_headers(tmp_path):
    for name, minutes in {"fits": 30, "long": 31, "over": 361}.items():
        soundfile.write(tmp_path / f"{name}.au", NOISE[:0], 1000)
        with (tmp_path / f"{name}.au").open("r+b") as stream:  # A sparse file, of unknown length.
            stream.seek(8)
            stream.write(b"\xff" * 4)
            stream.truncate(24 + minutes * 120_000)
    scan = scan_corpus(tmp_path, need_text=False)
    for training in (False, True):
        _, long, over = check_scan(scan, sample_rate=1000, config=AudioConfig(), training=training)
        assert "long lasts 31.0 minutes" in long.message and long.fatal == training
        assert "over 6 hours" in over.message and over.fatal


def test_stored_features_are_checked_for_length_and_columns(tmp_path):
    shapes = {"fits": (3600, 2), "long": (3720, 2), "other": (5, 3), "wide": (1, 1025)}
    matrices = {key: np.ones(shape, np.float32) for key, shape in shapes.items()}
    kaldiio.save_ark(str(tmp_path / "feats.ark"), matrices, scp=str(tmp_path / "feats.scp"))
    (tmp_path / "frame_shift").write_text("0.5")
    _, long, other, wide = find_faults(tmp_path, need_text=False, decode=True)
    assert "feats.scp:2: long lasts 31.0 minutes" in long.message and not long.fatal
    assert "3 columns" in other.message and "at most 1,024" in wide.message and other.fatal and wide.fatal
