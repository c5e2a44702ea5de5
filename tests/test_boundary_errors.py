"""Pairing the labels of two tiers, and the errors of their boundaries."""

import numpy as np
import pytest

from asrkit.scoring import boundaries
from asrkit.scoring.boundaries import boundary_errors, pair_labels, pool_errors


def tier(labels, edges):
    return list(zip(labels.split(), edges[:-1], edges[1:], strict=True))


def test_errors_ignore_silence_case_and_stress():
    reference = tier("h# k ae t pau", [0, 0.1, 0.2, 0.3, 0.4, 0.5])
    found = boundary_errors(reference, tier("K_B AE1 T", [0.11, 0.2, 0.34, 0.6]))
    assert found.errors_ms == pytest.approx(np.array([[10, 0], [0, 40], [40, 200]]))
    assert found.mean_ms == pytest.approx(290 / 6)
    assert [round(found.percent_within(ms)) for ms in (10, 20, 50, 100)] == [50, 50, 83, 83]
    pooled = pool_errors([found, boundary_errors(reference, [])])
    assert (pooled.pairs, pooled.unpaired_reference, pooled.unpaired_hypothesis) == (3, 3, 0)


def test_labels_decide_before_time_so_that_a_gross_error_counts():
    edges = np.arange(6) / 10
    found = boundary_errors(tier("a b c d e", edges), tier("a b c d", edges[1:]))
    assert (found.pairs, found.unpaired_reference, found.mean_ms) == (4, 1, pytest.approx(100))


def test_time_decides_between_phone_sets():
    pairs = pair_labels(tier("ʃ ə ɪ ŋ", [0, 0.1, 0.13, 0.3, 0.4]), tier("SH IH1 NG", [0, 0.12, 0.31, 0.4]))
    assert [(true[0], found[0]) for true, found in pairs] == [("ʃ", "SH"), ("ɪ", "IH1"), ("ŋ", "NG")]


@pytest.mark.parametrize("band", [3, 500])
def test_a_reference_for_parts_of_a_long_recording(band, monkeypatch):
    monkeypatch.setattr(boundaries, "_BAND", band)
    whole = tier("b a " * 100, np.arange(201) / 10)
    parts = [(label, start + 0.005, end + 0.005) for label, start, end in whole[20:30] + whole[150:170]]
    found = boundary_errors(parts, whole)
    assert (found.pairs, found.unpaired_hypothesis, found.mean_ms) == (30, 170, pytest.approx(5))
    assert boundary_errors(whole, parts).errors_ms == pytest.approx(-found.errors_ms)
