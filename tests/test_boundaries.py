from itertools import pairwise

import numpy as np
import pytest
import soundfile

from asrkit.decode.boundaries import MIN_PHONE_SECONDS, fine_frames, refine_boundaries
from asrkit.io.audio import AudioConfig, AudioSource
from asrkit.steps.boundaries import refined
from asrkit.steps.recordings import Span, Transcript


def planted(n_phones, rate, seed=0):
    """Steady sounds of three spectra in turn, between two pauses, and the times that delimit them all."""
    rng = np.random.default_rng(seed)
    edges = np.cumsum([0, 0.3, *rng.uniform(0.08, 0.16, n_phones), 0.3])
    times = np.arange(round(edges[-1] * rate)) / rate
    samples = rng.normal(0, 10, len(times))
    for index in range(1, n_phones + 1):
        inside = slice(round(edges[index] * rate), round(edges[index + 1] * rate))
        samples[inside] += 3000 * np.sin(2 * np.pi * (700, 1400, 2300)[index % 3] * times[inside])
    return samples.astype(np.float32), edges


def displaced(edges):
    return edges + np.pad(np.random.default_rng(1).uniform(-0.025, 0.025, len(edges) - 2), 1)


def pauses(edges):
    return np.pad(np.zeros(len(edges) - 3, bool), 1, constant_values=True)


@pytest.mark.parametrize("rate", [8000, 11025, 16000])
def test_planted_boundaries_are_found_again(rate):
    samples, true = planted(60, rate)
    rough = displaced(true)
    found = refine_boundaries(fine_frames(samples, rate), rough, pauses(true))
    assert np.abs(rough - true).mean() > 0.011
    assert np.abs(found - true).mean() < 0.005
    assert (found[0], found[-1]) == (true[0], true[-1])


def test_the_recording_level_changes_nothing():
    samples, true = planted(20, 16000)
    loud, quiet = (
        refine_boundaries(fine_frames(samples * gain, 16000), displaced(true), pauses(true)) for gain in (1, 0.01)
    )
    assert quiet == pytest.approx(loud, abs=1e-4)


@pytest.mark.parametrize("n_samples", [0, 100, 48000])
@pytest.mark.parametrize("level", [0, 1000])
def test_no_phone_vanishes_whatever_the_audio(n_samples, level):
    rng = np.random.default_rng(0)
    samples = level * rng.normal(size=n_samples) * np.repeat(rng.integers(0, 2, 100), 480)[:n_samples]
    edges = np.arange(101) * 0.03
    found = refine_boundaries(fine_frames(samples, 16000), edges, rng.random(100) < 0.2)
    assert np.diff(found).min() >= MIN_PHONE_SECONDS - 1e-9


def test_a_long_segment_is_refined_in_its_own_channel_and_words_follow_phones(tmp_path):
    rate, offset = 22050, 1.5
    samples, true = planted(600, rate)
    samples = np.pad(samples, round(offset * rate)).astype(np.int16)
    soundfile.write(tmp_path / "long.wav", np.column_stack([samples[::-1], samples]), rate)
    rough = (displaced(true) + offset).round(4).tolist()
    phones = tuple(Span("p", start, end) for start, end in pairwise(rough[1:-1]))
    words = tuple(Span("w", first.start, last.end) for first, last in zip(phones[::3], phones[2::3], strict=True))
    source = AudioSource(str(tmp_path / "long.wav"), start=offset, end=offset + true[-1], channel=1)
    result = refined(Transcript("a", "a", "a", 1, len(samples) / rate, words, phones), source, AudioConfig())
    starts = np.array([phone.start for phone in result.phones])
    assert np.abs(starts - offset - true[1:-2]).mean() < 0.005
    assert [phone.end for phone in result.phones[:-1]] == starts[1:].tolist()
    assert [word.start for word in result.words] == starts[::3].tolist()
