import tracemalloc

import kaldiio
import numpy as np
import pytest
import python_speech_features
import soundfile

from asrkit.errors import AsrkitError
from asrkit.features.mfcc import MfccConfig, compute_mfcc, compute_warped_mfccs, fill_digital_silence, kaldi_mfcc_conf
from asrkit.jobs import Jobs


def signal(n, seed=0):
    """Synthetic: a rising tone in noise, on an offset, with a stretch of digital silence."""
    time = np.arange(n)
    samples = 3000 * np.sin(time**2 / (4 * n)) + np.random.default_rng(seed).normal(200, 300, n)
    samples[n // 2 : n // 2 + 3000] = 0
    return samples.astype(np.int16)


def naive_mfcc(samples):
    """Kaldi's steps, one frame at a time, in double precision."""
    mel = 1127 * np.log(1 + np.r_[20, 8000, np.arange(257) * 16000 / 512] / 700)
    corners = np.linspace(mel[0], mel[1], 25)
    filters = np.array([np.interp(mel[2:], corners[k : k + 3], [0, 1, 0]) for k in range(23)])
    rows = []
    for start in range(0, len(samples) - 399, 160):
        frame = samples[start : start + 400] - samples[start : start + 400].mean()
        frame = (frame - 0.97 * np.r_[frame[0], frame[:-1]]) * np.hanning(400) ** 0.85
        logs = np.log(np.maximum(filters @ np.abs(np.fft.rfft(frame, 512)) ** 2, 2.0**-23))
        rows.append([logs @ np.cos(np.pi * k * (np.arange(23) + 0.5) / 23) for k in range(13)])
    return rows * np.sqrt(np.r_[1, [2] * 12] / 23) * (1 + 11 * np.sin(np.pi * np.arange(13) / 22))


def test_equals_a_naive_loop_across_blocks():
    samples = signal(50_000)
    features = compute_mfcc(samples)
    assert features.dtype == np.float32
    np.testing.assert_allclose(features, naive_mfcc(samples), atol=2e-3)


@pytest.mark.parametrize(
    ("settings", "warp"),
    [
        ({}, 1.0),
        ({}, 0.85),
        ({"use_energy": True}, 1.15),
        ({"num_ceps": 20, "num_mel_bins": 40, "low_freq": 40, "high_freq": -400}, 0.94),
        ({"sample_rate": 8000, "high_freq": 3700}, 1.06),
        ({"sample_rate": 22050}, 1.0),
        ({"window": "hamming"}, 1.0),
        ({"sample_rate": 44100, "use_energy": True}, 1.0),
    ],
)
def test_equals_kaldi(kaldi, tmp_path, settings, warp):
    config, samples = MfccConfig(**settings), signal(50_000)
    soundfile.write(tmp_path / "a.wav", samples, config.sample_rate)
    (tmp_path / "mfcc.conf").write_text(kaldi_mfcc_conf(config))
    kaldi(f"echo a a.wav | compute-mfcc-feats --config=mfcc.conf --vtln-warp={warp} scp:- ark:a.ark", tmp_path)
    expected = dict(kaldiio.load_ark(str(tmp_path / "a.ark")))["a"]
    np.testing.assert_allclose(compute_mfcc(samples, config, warp), expected, atol=2e-3)


def test_warps_that_share_a_transform_equal_separate_calls():
    samples, warps = signal(50_000), [0.9, 1.0, 1.1]
    together = compute_warped_mfccs(samples, MfccConfig(), warps)
    for warp, features in zip(warps, together, strict=True):
        np.testing.assert_array_equal(features, compute_mfcc(samples, warp=warp))
    assert np.abs(together[0] - together[1]).max() > 1


@pytest.mark.parametrize(("length", "frames"), [(0, 0), (399, 0), (400, 1), (559, 1), (560, 2), (41_360, 257)])
def test_only_whole_frames_count(length, frames):
    assert compute_mfcc(np.ones(length)).shape == (frames, 13)


@pytest.mark.parametrize("level", [0, -1, 8, 32767])
def test_digital_silence_gives_the_floor(level):
    expected = [[23**0.5 * np.log(2.0**-23)] + [0] * 12] * 4
    np.testing.assert_allclose(compute_mfcc(np.full(1000, level)), expected, atol=1e-3)


@pytest.mark.parametrize(
    "config", [MfccConfig(), MfccConfig(use_energy=True), MfccConfig(backend="python_speech_features")]
)
def test_padding_is_filled_with_the_quietest_frames(config):
    samples = np.random.default_rng(0).normal(size=16000) * np.repeat([10, 3000], 8000)
    plain, padded = compute_mfcc(samples, config), compute_mfcc(np.pad(samples, (8000, 0)), config)
    filled = fill_digital_silence(padded, config)
    np.testing.assert_array_equal(filled[50:], padded[50:])
    assert all(np.abs(plain[:48] - frame).max(axis=1).min() < 1e-3 for frame in filled[:50])
    for untouched in (plain, padded[:20], padded[:0]):
        np.testing.assert_array_equal(fill_digital_silence(untouched, config), untouched)


def test_threads_and_earlier_calls_change_nothing():
    signals = [signal(20_000 + 3000 * seed, seed) for seed in range(16)]
    alone = [compute_mfcc(samples) for samples in signals]
    compute_mfcc(np.full(50_000, np.nan))
    np.testing.assert_array_equal(compute_mfcc(signals[0]), alone[0])
    for features, expected in zip(Jobs(4).map(compute_mfcc, signals), alone, strict=True):
        np.testing.assert_array_equal(features, expected)


def test_memory_is_little_more_than_the_result():
    samples = np.ones(16000 * 300, np.float32)
    tracemalloc.start()
    features = compute_mfcc(samples)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < features.nbytes + 4e6


def test_python_speech_features_gets_an_fft_that_holds_the_frame():
    samples = signal(20_000)
    config = MfccConfig(backend="python_speech_features", sample_rate=48000)
    expected = python_speech_features.mfcc(samples, 48000, nfilt=23, nfft=2048, lowfreq=20, appendEnergy=False)
    np.testing.assert_allclose(compute_mfcc(samples, config), expected, atol=2e-3)
    assert compute_mfcc(samples[:0], config).shape == (0, 13)


@pytest.mark.parametrize(
    ("settings", "warp", "message"),
    [
        ({"num_ceps": 30}, 1, "exceeds num_mel_bins"),
        ({"high_freq": 9000}, 1, "half the sample rate"),
        ({"num_mel_bins": 128, "sample_rate": 8000}, 1, "covers no FFT bin"),
        ({"low_freq": 300}, 0.9, "Cannot warp"),
        ({"backend": "python_speech_features"}, 0.9, "cannot warp"),
    ],
)
def test_impossible_settings_are_refused(settings, warp, message):
    with pytest.raises(AsrkitError, match=message):
        compute_mfcc(np.ones(1000), MfccConfig(**settings), warp)


def test_an_utterances_features_do_not_depend_on_its_batch():
    rng = np.random.default_rng(0)
    lengths = [0, 399, 400, 559, 560, 16_001, 600_000, 0, 300_000, 300_000, 300_000, 8000, 10]
    batch = [rng.normal(0, 300, length).astype(np.float32) for length in lengths]
    batch[5][:4000] = 0
    for config in (MfccConfig(), MfccConfig(use_energy=True, sample_rate=22050)):
        for samples, found in zip(batch, config.compute_batch(batch), strict=True):
            np.testing.assert_array_equal(found, config.compute(samples))
