import numpy as np
import pytest

from asrkit.features.perturbation import add_noise, change_speed, coloured_noise, reverberate, room_response

TONE = (1000 * np.sin(2 * np.pi * 440 * np.arange(16000) / 16000)).astype(np.float32)


def decibels(first, second):
    return 10 * np.log10(np.sum(first**2) / np.sum(second**2))


@pytest.mark.parametrize("factor", [0.9, 1.0, 1.1])
def test_speed_scales_length_and_pitch(factor):
    changed = change_speed(TONE, 16000, factor)
    assert len(changed) == round(16000 / factor)
    expected = 1000 * np.sin(2 * np.pi * 440 * factor * np.arange(len(changed)) / 16000)
    np.testing.assert_allclose(changed[500:-500], expected[500:-500], atol=1)


@pytest.mark.parametrize("length", [700, 16000, 50_000])
def test_noise_of_any_length_comes_at_the_ratio_asked(length):
    noise = np.random.default_rng(0).integers(-9000, 9000, length, np.int16)
    noisy = add_noise(TONE, noise, 12, np.random.default_rng(1))
    assert noisy.dtype == np.float32
    assert decibels(TONE, noisy - TONE) == pytest.approx(12, abs=0.01)
    np.testing.assert_array_equal(noisy, add_noise(TONE, noise, 12, np.random.default_rng(1)))


def test_silence_and_empty_audio_pass_through():
    rng = np.random.default_rng(0)
    np.testing.assert_array_equal(add_noise(TONE, np.zeros(50), 10, rng), TONE)
    for silence in (np.zeros(0), np.zeros(100)):
        np.testing.assert_array_equal(add_noise(silence, TONE, 10, rng), silence)
        np.testing.assert_array_equal(reverberate(silence, TONE), silence)
    assert coloured_noise(0, 1, rng).shape == change_speed(TONE[:0], 16000, 0.9).shape == (0,)


@pytest.mark.parametrize("slope", [0, 1, 2])
def test_noise_has_the_slope_asked(slope):
    noise = coloured_noise(64_000, slope, np.random.default_rng(0))
    bins = np.arange(400, 32_000)
    fitted, _ = np.polyfit(np.log(bins), np.log(np.abs(np.fft.rfft(noise)[bins]) ** 2), 1)
    assert fitted == pytest.approx(-slope, abs=0.05)
    assert noise.var() == pytest.approx(1, abs=0.01)


def test_room_has_the_decay_and_direct_ratio_asked():
    response = room_response(16000, 0.5, 3, np.random.default_rng(0))
    assert decibels(response[:1], response[1:]) == pytest.approx(3, abs=0.01)
    assert decibels(response[1:], response[4001:]) == pytest.approx(30, abs=1)


def test_reverberation_is_convolution_without_the_delay():
    rng = np.random.default_rng(0)
    samples, response = rng.normal(size=900), np.r_[rng.normal(0, 0.01, 37), room_response(16000, 0.1, 0, rng)]
    expected = np.convolve(samples, response)[37:937]
    np.testing.assert_allclose(
        reverberate(samples, response), expected / 10 ** (decibels(expected, samples) / 20), atol=1e-4
    )
