"""Damaged input gives a sound result or an AsrkitError. Set FUZZ_ROUNDS for a longer run."""

import os
import random

import numpy as np
import pytest
import soundfile

from asrkit.data.datadir import read_data_dir, write_data_dir
from asrkit.data.validate import find_faults
from asrkit.errors import AsrkitError
from asrkit.io.audio import AudioSource, read_audio
from asrkit.lang.lexicon import LexiconConfig, read_lexicon, write_lexicon

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "200"))
PIECES = [piece.encode() for piece in [*" \t\n\r\0|#~:[é\u00a0\u2028\ufeff", "(2)", ";;;", "-1", "nan", "1e999", "# "]]
PIECES += [b"\xff", b"\xff" * 4, b"9" * 5000]


def damage(content, rng, span=None):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(span or len(content) + 1)
        piece = rng.choice([rng.choice(PIECES), rng.randbytes(1), b""])
        content[start : start + rng.choice([0, 1, len(piece), 6])] = piece
    return bytes(content)


def test_data_directories(tmp_path):
    rng, accepted = random.Random(0), 0
    soundfile.write(tmp_path / "a.wav", np.full(16000, 0.1), 16000)
    common = {"text": b"u one two\nv three four five\n", "utt2spk": b"u ann\nv bob\n"}
    layouts = [
        {**common, "wav.scp": b"r a.wav\n", "segments": b"u r 0 0.5\nv r 0.5 -1 0\n"},
        {"feats.scp": b"u a.wav:3[0:2]\nv a.wav:40\n", "text": common["text"], "spk2utt": b"ann u v\n"},
    ]
    for number in range(ROUNDS):
        files, data = layouts[number % 2], tmp_path / str(number % 2)
        data.mkdir(exist_ok=True)
        victim = rng.choice(sorted(files))
        for name, content in files.items():
            (data / name).write_bytes(damage(content, rng) if name == victim else content)
        is_fatal = any(fault.fatal for fault in find_faults(data))
        try:
            utterances = read_data_dir(data)
        except AsrkitError:
            assert is_fatal
            continue
        accepted += 1
        write_data_dir(tmp_path / "copy", utterances)
        assert read_data_dir(tmp_path / "copy") == utterances
    assert 0 < accepted < ROUNDS


def test_lexicons(tmp_path):
    rng, accepted = random.Random(0), 0
    for _ in range(ROUNDS):
        (tmp_path / "in").write_bytes(damage(b";;; c\na 1 AH0 # c\na(2) 1 EY1 sil\nbe 1 B 2\n", rng))
        config = LexiconConfig(**{name: rng.random() < 0.3 for name in LexiconConfig.__struct_fields__})
        try:
            lexicon = read_lexicon(tmp_path / "in", config)
        except AsrkitError:
            continue
        accepted += 1
        write_lexicon(tmp_path / "lexiconp.txt", lexicon)
        assert read_lexicon(tmp_path / "lexiconp.txt") == lexicon
    assert 0 < accepted < ROUNDS


@pytest.mark.parametrize(("kind", "subtype"), [("WAV", "PCM_16"), ("WAV", "FLOAT"), ("FLAC", None), ("NIST", None)])
def test_audio_headers(tmp_path, kind, subtype):
    rng, accepted, path = random.Random(0), 0, tmp_path / "a"
    soundfile.write(path, np.sin(np.arange(2000)) / 2, 16000, subtype, format=kind)
    content = path.read_bytes()
    for number in range(ROUNDS):
        path.write_bytes(damage(content, rng, span=120))
        try:
            samples = read_audio(AudioSource(str(path), start=number % 2 / 100), 16000)
        except AsrkitError:
            continue
        accepted += 1
        assert samples.ndim == 1 and np.isfinite(samples).all()
    assert 0 < accepted < ROUNDS
