"""Files whose headers mislead, files that were cut short, and what phones save."""

import struct
import subprocess
import sys

import av
import numpy as np
import pytest
import soundfile

from asrkit.errors import AsrkitError
from asrkit.io import audio_decoding
from asrkit.io.audio import AudioConfig, AudioSource, audio_info, read_audio

RATE = 16000
TIME = np.arange(6 * RATE) / RATE
SWEEP = (8000 * np.sin(2 * np.pi * (200 + 150 * TIME) * TIME)).astype(np.int16)
LIST = b"LIST\x11\0\0\0INFOISFT\5\0\0\0edit\0\0"
TRAILERS = [b"", LIST, b"id3 \x0a\0\0\0ID3\3" + bytes(6), b"TAG" + b"title".ljust(125), LIST + b"cue \4\0\0\0\0\0\0\0"]
CODECS = {
    "m4a": "aac",
    "aac": "aac",
    "caf": "pcm_s16be",
    "opus": "libopus",
    "webm": "libopus",
    "mp3": "libmp3lame",
    "flac": "flac",
    "mp4": "aac",
    "avi": "pcm_s16le",
}


def encode(path, samples=SWEEP, rate=RATE, **options):
    """An MP4 also gets a picture track, which comes first and outlasts the sound."""
    suffix = path.suffix[1:]
    if suffix == "mp3" and not options:  # LAME's own header, which gives the encoder's delay.
        soundfile.write(path, samples, rate)
        return path
    if suffix in ("m4a", "mp4"):
        options["movflags"] = "faststart"
    with av.open(str(path), "w", options=options) as container:
        video = container.add_stream("mpeg4", rate=1, width=16, height=16) if suffix == "mp4" else None
        stream = container.add_stream(CODECS[suffix], rate=rate, layout="mono")
        if video:
            for _ in range(8):
                container.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))))
            container.mux(video.encode())
        for first in range(0, len(samples), 1600):
            frame = av.AudioFrame.from_ndarray(samples[None, first : first + 1600], "s16", "mono")
            frame.sample_rate, frame.pts = rate, first
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read(path, **part):
    return read_audio(AudioSource(str(path), **part), RATE)


def info_of(path):
    return audio_info(AudioSource(str(path)))


def wav(path, samples=SWEEP, length=None, trailer=b"", subtype="PCM_16"):
    soundfile.write(path, samples, RATE, subtype)
    content = bytearray(path.read_bytes())
    if length is not None:
        struct.pack_into("<I", content, content.index(b"data") + 4, length)
        struct.pack_into("<I", content, 4, min(length + 36, 0xFFFFFFFF))
    path.write_bytes(content + trailer)
    return path


@pytest.mark.parametrize("length", [None, 0, 32000, 0x7FFFF000, 0xFFFFFFFF])
def test_a_wav_is_read_to_its_last_sample_and_no_further(tmp_path, length):
    for number, trailer in enumerate(TRAILERS):
        path = wav(tmp_path / f"{number}.wav", length=length, trailer=trailer)
        np.testing.assert_array_equal(read(path), SWEEP)
        assert info_of(path) == (RATE, 1, 6.0, False)
    piped = read_audio(AudioSource(f"cat '{path}'", True, 4, 5), RATE, AudioConfig(allow_pipes=True))
    np.testing.assert_array_equal(piped, SWEEP[4 * RATE : 5 * RATE])


@pytest.mark.parametrize("subtype", ["PCM_24", "FLOAT"])
def test_an_understated_wav_keeps_its_precision_and_channels(tmp_path, subtype):
    stereo = np.c_[SWEEP[::-1], SWEEP] / 32768 / 256
    np.testing.assert_array_equal(read(wav(tmp_path / "a.wav", stereo, 0, subtype=subtype), channel=1), SWEEP / 256)


def test_joined_wavs_are_read_without_their_headers(tmp_path):
    path = wav(tmp_path / "a.wav", trailer=LIST + wav(tmp_path / "b.wav", SWEEP[:999]).read_bytes())
    np.testing.assert_array_equal(read(path), np.r_[SWEEP, SWEEP[:999]])
    with pytest.raises(AsrkitError, match="different formats"):
        read(wav(path, trailer=wav(tmp_path / "b.wav", subtype="PCM_24").read_bytes()))


@pytest.mark.parametrize("length", [0, RATE])
def test_a_flac_is_read_to_its_end_whatever_its_length_says(tmp_path, length):
    content = bytearray(encode(tmp_path / "a.flac").read_bytes())
    content[22:26] = length.to_bytes(4)
    (tmp_path / "a.flac").write_bytes(content)
    np.testing.assert_array_equal(read(tmp_path / "a.flac"), SWEEP)


@pytest.mark.parametrize("suffix", ["m4a", "caf", "opus", "webm", "mp3", "mp4"])
def test_what_devices_save_is_read_at_the_right_times(tmp_path, suffix):
    samples = read(encode(tmp_path / f"a.{suffix}"))
    assert abs(len(samples) - len(SWEEP)) < 1024
    assert np.corrcoef(samples[: 5 * RATE], SWEEP[: 5 * RATE])[0, 1] > 0.98


def test_joined_and_lengthless_mp3s_are_whole(tmp_path):
    quiet_start = np.r_[0 * SWEEP, SWEEP]
    assert info_of(encode(tmp_path / "bare.mp3", quiet_start, write_xing="0")).seconds == pytest.approx(12, abs=0.15)
    parts = [encode(tmp_path / "a.mp3"), encode(tmp_path / "b.mp3", SWEEP.repeat(2), 2 * RATE)]
    (tmp_path / "joined.mp3").write_bytes(b"".join(part.read_bytes() + TRAILERS[3] for part in parts))
    assert info_of(tmp_path / "joined.mp3") == (RATE, 1, pytest.approx(12, abs=0.2), False)
    spectrum = np.abs(np.fft.rfft(read(tmp_path / "joined.mp3", start=10.6, end=11.6))) ** 2
    assert spectrum @ np.arange(len(spectrum)) / spectrum.sum() == pytest.approx(200 + 300 * 5, rel=0.05)


def test_segments_of_an_mp3_equal_a_full_decode_and_share_it(tmp_path, monkeypatch):
    path, opened, real_open = encode(tmp_path / "a.mp3"), [], av.open
    with av.open(str(path)) as container:
        expected = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)]) * 32768
    monkeypatch.setattr(av, "open", lambda *given, **named: opened.append(1) or real_open(*given, **named))
    monkeypatch.setattr(audio_decoding, "_IN_MEMORY_BYTES", 1000)
    for start in (4.5, 0.25, 3, 1.125):
        np.testing.assert_allclose(
            read(path, start=start, end=start + 1), expected[int(start * RATE) :][:RATE], atol=0.5
        )
    assert len(opened) == 1
    assert len(read(encode(path, SWEEP[:RATE]))) == RATE


@pytest.mark.parametrize("name", [*CODECS, "bare-mp3", "wav", "aiff", "au", "w64", "rf64", "nist", "ogg"])
def test_a_file_that_was_cut_short_is_known(tmp_path, name):
    path = tmp_path / f"a.{name.removeprefix('bare-')}"
    if name == "bare-mp3":
        encode(path, write_xing="0")
    elif name in CODECS:
        encode(path)
    else:
        soundfile.write(path, SWEEP + np.random.default_rng(0).integers(-999, 999, len(SWEEP), np.int16), RATE)
    assert not info_of(path).truncated
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 7 // 10])
    info = info_of(path)
    assert info.truncated and 2 < info.seconds < 5
    assert len(read(path)) == pytest.approx(info.seconds * RATE, abs=1)


@pytest.mark.parametrize(
    "text",
    ["ffconcat version 1.0\nfile a.mp3\n", "#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\na.mp3\n#EXT-X-ENDLIST\n"],
)
def test_a_list_of_other_files_is_not_followed(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    encode(tmp_path / "a.mp3")
    for name in ("list.m4a", "list.m3u8"):
        (tmp_path / name).write_text(text)
        with pytest.raises(AsrkitError, match="not audio"):
            read(name)


def test_wav_and_flac_do_not_load_ffmpeg(tmp_path):
    paths = [str(wav(tmp_path / "a.wav", trailer=LIST)), str(encode(tmp_path / "a.flac"))]
    code = f"import sys\nfrom asrkit.io.audio import *\nfor p in {paths}: read_audio(AudioSource(p), 16000)\n"
    assert subprocess.run([sys.executable, "-c", code + "sys.exit('av' in sys.modules)"]).returncode == 0


def test_the_first_channel_is_kept_unless_only_another_has_speech(tmp_path):
    hiss = np.random.default_rng(0).normal(0, 3000, len(TIME))
    hum = 9000 * np.sin(2 * np.pi * 60 * TIME)
    speech = SWEEP * np.where(TIME % 0.5 < 0.3, 1, 0.01)
    cases = [(0 * hiss, 1), (hiss, 1), (hum, 1), (hiss / 100 + 9000 * (abs(TIME - 1) < 0.01), 1), (speech / 30, 0)]
    for number, (first, expected) in enumerate(cases):
        stereo = np.c_[first, speech].astype(np.int16)
        path = wav(tmp_path / f"{number}.wav", stereo)
        np.testing.assert_array_equal(read(path), stereo[:, expected])
        np.testing.assert_array_equal(read(path, start=0.375, end=0.5), stereo[6000:8000, expected])
        np.testing.assert_array_equal(read(path, channel=0), stereo[:, 0])
