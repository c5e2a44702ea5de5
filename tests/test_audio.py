import logging

import kaldiio
import numpy as np
import pytest
import soundfile

from asrkit.errors import AsrkitError
from asrkit.io.audio import AudioConfig, AudioSource, _say_once, audio_info, read_audio

SAMPLES = np.random.default_rng(0).integers(-32768, 32768, 16000, np.int16)
PIPES = AudioConfig(allow_pipes=True)
ENCODINGS = [
    ("WAV", "PCM_16"),
    ("WAV", "PCM_24"),
    ("WAV", "FLOAT"),
    ("WAVEX", "PCM_16"),
    ("FLAC", "PCM_16"),
    ("FLAC", "PCM_24"),
    ("NIST", "PCM_16"),
]


@pytest.fixture
def write(tmp_path):
    def write(samples=SAMPLES, rate=16000, kind="WAV", subtype="PCM_16"):
        path = tmp_path / "é 1.wav"
        soundfile.write(path, samples / 32768 if subtype == "FLOAT" else samples, rate, subtype, format=kind)
        return path

    return write


@pytest.mark.parametrize(("kind", "subtype"), ENCODINGS)
def test_every_encoding_gives_the_same_samples(write, kind, subtype):
    path = str(write(kind=kind, subtype=subtype))
    samples = read_audio(AudioSource(path), 16000)
    assert samples.dtype == np.float32
    np.testing.assert_array_equal(samples, SAMPLES)
    np.testing.assert_array_equal(read_audio(AudioSource(path, start=0.25, end=0.5), 16000), SAMPLES[4000:8000])
    assert audio_info(AudioSource(path)) == (16000, 1, 1.0, False)


@pytest.mark.parametrize("rate", [22050, 44100, 48000])
def test_higher_rates_are_resampled_without_aliasing(write, rate):
    time = np.arange(rate) / rate
    tones = 8000 * (np.sin(2 * np.pi * 440 * time) + np.sin(2 * np.pi * 10_000 * time))
    samples = read_audio(AudioSource(str(write(tones.astype(np.int16), rate))), 16000)
    expected = 8000 * np.sin(2 * np.pi * 440 * np.arange(16000) / 16000)
    np.testing.assert_allclose(samples[200:-200], expected[200:-200], atol=3)


def test_lower_rates_are_refused_unless_allowed(write):
    source = AudioSource(str(write(rate=8000)))
    with pytest.raises(AsrkitError, match=r"é 1.wav: sampled at 8000 Hz.*allow_upsampling"):
        read_audio(source, 16000)
    assert len(read_audio(source, 16000, AudioConfig(allow_upsampling=True))) == 32000


def test_channels(write, caplog):
    _say_once.cache_clear()
    caplog.set_level(logging.INFO, "asrkit")
    path, second = str(write(np.c_[SAMPLES, SAMPLES[::-1]])), AudioConfig(channel=1)
    for _ in range(2):
        np.testing.assert_array_equal(read_audio(AudioSource(path), 16000), SAMPLES)
    assert caplog.text.count("using the first") == 1
    np.testing.assert_array_equal(read_audio(AudioSource(path), 16000, second), SAMPLES[::-1])
    np.testing.assert_array_equal(read_audio(AudioSource(path, channel=0), 16000, second), SAMPLES)
    with pytest.raises(AsrkitError, match="no channel 2"):
        read_audio(AudioSource(path, channel=2), 16000)
    np.testing.assert_array_equal(read_audio(AudioSource(str(write())), 16000, second), SAMPLES)


def test_a_segment_may_overshoot_by_half_a_second(write):
    path = str(write())
    np.testing.assert_array_equal(read_audio(AudioSource(path, start=0.5, end=1.5), 16000), SAMPLES[8000:])
    for start, end in [(0.5, 1.51), (1.1, 1.2), (1.1, None)]:
        with pytest.raises(AsrkitError, match=r"lasts 1\.00 s"):
            read_audio(AudioSource(path, start=start, end=end), 16000)


def test_segments_equal_kaldis(kaldi, write, tmp_path):
    path, times = write(), {"a": (0.10004, 0.70002), "b": (0.33333, 1.2)}
    (tmp_path / "wav.scp").write_text("r in.wav\n")
    (tmp_path / "in.wav").write_bytes(path.read_bytes())
    (tmp_path / "segments").write_text("".join(f"{key} r {start} {end}\n" for key, (start, end) in times.items()))
    kaldi("extract-segments scp:wav.scp segments ark:out.ark", tmp_path)
    expected = dict(kaldiio.load_ark(str(tmp_path / "out.ark")))
    for key, (start, end) in times.items():
        np.testing.assert_array_equal(read_audio(AudioSource(str(path), False, start, end), 16000), expected[key][1])


def test_pipes_run_only_when_allowed_and_once_for_their_segments(write, tmp_path):
    runs = tmp_path / "runs"
    command = f"echo >> '{runs}'; cat '{write()}'"
    with pytest.raises(AsrkitError, match="--allow-pipes"):
        read_audio(AudioSource(command, True), 16000)
    assert not runs.exists()
    parts = [read_audio(AudioSource(command, True, k / 4, (k + 1) / 4), 16000, PIPES) for k in range(4)]
    np.testing.assert_array_equal(np.concatenate(parts), SAMPLES)
    assert runs.read_text() == "\n"


@pytest.mark.parametrize(("riff", "data"), [(0x7FFFF024, 0x7FFFF000), (0xFFFFFFFF, 0xFFFFFFFF)], ids=["sox", "ffmpeg"])
def test_a_pipe_need_not_know_its_length(write, riff, data):
    path = write()
    content = bytearray(path.read_bytes())
    content[4:8], content[40:44] = riff.to_bytes(4, "little"), data.to_bytes(4, "little")
    path.write_bytes(content)
    np.testing.assert_array_equal(read_audio(AudioSource(f"cat '{path}'", True), 16000, PIPES), SAMPLES)


@pytest.mark.parametrize(
    ("command", "message"),
    [("cat '{}'; echo oh >&2; exit 3", r"status 3 \(oh\)"), ("false | cat '{}'", "status 1"), ("echo", "not audio")],
)
def test_a_failed_pipe_is_refused(write, command, message):
    with pytest.raises(AsrkitError, match=message):
        read_audio(AudioSource(command.format(write()), True), 16000, PIPES)


@pytest.mark.parametrize("value", [np.nan, np.inf, 32768.0**2])
def test_impossible_floats_are_refused(write, value):
    with pytest.raises(AsrkitError, match="NaN, infinite or far outside"):
        read_audio(AudioSource(str(write(np.array([0, value, 0]), subtype="FLOAT"))), 16000)


def test_unreadable_files_are_explained(tmp_path):
    shorten = (
        b"NIST_1A\n   1024\nchannel_count -i 1\nsample_rate -i 16000\nsample_n_bytes -i 2\nsample_count -i 50\n"
        b"sample_byte_format -s2 01\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    ).ljust(1024) + b"ajkg" * 25
    cases = {"a.sph": (shorten, "sph2pipe"), "b.wav": (b"", "empty"), "c.wav": (b"text" * 50, "not audio")}
    for name, (content, message) in {**cases, "d.raw": (bytes(100), "no header")}.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(AsrkitError, match=f"{name}: .*{message}"):
            read_audio(AudioSource(str(tmp_path / name)), 16000)
    with pytest.raises(AsrkitError, match="No such file"):
        audio_info(AudioSource(str(tmp_path / "missing.wav")))
