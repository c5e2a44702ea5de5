import io
import json
import runpy
from pathlib import Path

import msgspec
import naive_lde as naive
import numpy as np
import pytest

from asrkit.errors import AsrkitError
from asrkit.io.files import save_arrays
from asrkit.jobs import Jobs
from asrkit.phone_pairs import PhonePairsConfig, Tokens, collect_tokens, run_study
from asrkit.phone_pairs.broad_classes import BROAD_CLASSES, broad_class, pair_class, pair_kind
from asrkit.phone_pairs.classify import vote
from asrkit.phone_pairs.config import GAMMA_GRIDS
from asrkit.report.phone_pairs import figures, tables

PHONES = ["B", "p", "IY1", "ey", r"$\ʃ$"]
CONFIG = PhonePairsConfig(gamma_grid="coarse", curve_tokens=(20, 40, 1000), curve_pairs=2, tuning_pairs=2)


def tokens(size, seed, phones=PHONES, separation=0.25, speakers=4):
    x, labels = naive.trajectories(np.broadcast_to(size, len(phones)), 23, 2, seed, separation)
    names = np.array([f"{seed}-{row % speakers}" for row in range(len(x))])
    return Tokens(x.astype(np.float32), np.array(phones)[labels], names)


@pytest.fixture(scope="module")
def splits():
    return tokens(40, 1), tokens(50, 2), tokens(50, 3)


@pytest.fixture(scope="module")
def study(splits):
    return run_study(*splits, CONFIG, Jobs(2))


def test_blocks_are_centred_and_repeat_the_edge_frames():
    features = np.arange(80.0).reshape(40, 2)
    segments = [("a", 0, 3), ("SIL", 3, 15), ("b", 15, 22), ("vcl", 22, 38), ("c", 38, 43)]
    found = collect_tokens([(features, segments, "ann"), (features[:0], [("a", 0, 1)], "bob")], 10, 0)
    assert found.phones.tolist() == ["a", "b", "c"] and set(found.speakers) == {"ann"}
    frames = [[0] * 10 + list(range(13)), list(range(7, 30)), list(range(29, 40)) + [39] * 12]
    np.testing.assert_array_equal(found.blocks, features[frames].reshape(3, -1))


def test_the_cap_samples_the_whole_stream_repeatably():
    def sample(seed):
        stream = ((np.full((3, 1), n), [("a", 0, 3)], str(n)) for n in range(2000))
        found = collect_tokens(stream, 200, seed)
        assert found.speakers.astype(int).tolist() == found.blocks[:, 0].tolist()
        return found.blocks[:, 0].tolist()

    assert sample(0) == sample(0) != sample(1)
    assert len(set(sample(0))) == 200 and 880 < np.mean(sample(0)) < 1120


def test_a_cap_of_0_takes_every_token():
    assert len(collect_tokens([(np.zeros((9, 2)), [("a", 0, 9)] * 700, "s")], cap=0)) == 700
    config = PhonePairsConfig(tokens_per_class=0, test_tokens_per_class=0, curve_tokens=(), vowel_dim=10)
    splits = [tokens(520, seed, PHONES[:2], separation=3) for seed in range(3)]
    assert run_study(*splits, config, Jobs(1))["training_tokens"] == {"B": 520, "p": 520}


def test_segments_in_samples_are_refused():
    with pytest.raises(AsrkitError, match="in frames"):
        collect_tokens([(np.zeros((100, 13)), [("a", 1600, 3200)], "ann")], 10, 0)


def test_tokens_are_saved_and_other_files_refused(tmp_path, splits):
    splits[0].save(tmp_path / "tokens.npz")
    for name, values in vars(Tokens.load(tmp_path / "tokens.npz")).items():
        np.testing.assert_array_equal(values, getattr(splits[0], name))
    save_arrays(tmp_path / "other.npz", 1, {"means": np.zeros(3)})
    with pytest.raises(AsrkitError, match="no phone tokens"):
        Tokens.load(tmp_path / "other.npz")


def test_broad_classes_cover_the_44_phones_in_any_spelling():
    assert len({phone for members in BROAD_CLASSES.values() for phone in members.split()}) == 44
    assert [broad_class(phone) for phone in ("AH0", "zh", "ʃ", "2")] == ["short vowels", "strong fricatives"] + [
        "other"
    ] * 2
    assert (pair_class("IH1", "iy"), pair_kind("IH1", "iy")) == ("mixed", "vowels")
    assert [pair_kind("r", phone) for phone in ("B", "er", "ʃ")] == ["consonants", "other", "other"]


def test_the_grid_is_the_papers():
    steps = np.diff(GAMMA_GRIDS["paper"], prepend=0)
    np.testing.assert_allclose(steps, [0] + [0.01] * 10 + [0.05] * 16 + [0.01] * 9 + [0.001] * 9)


def test_a_far_query_still_gets_its_nearest_neighbours_vote():
    references, is_second = np.array([[0.0], [0.1], [1.0]]), np.array([False, False, True])
    assert vote(np.array([[1e3], [0.6]]), references, is_second, 25, 4.5).tolist() == [True, False]


@pytest.mark.parametrize(("pair", "kind", "dim"), [(["B", "p"], "consonants", 10), (["IY1", "ey"], "vowels", 25)])
def test_accuracies_equal_the_naive_equations(splits, study, pair, kind, dim):
    mean, deviation = splits[0].blocks.mean(axis=0, dtype=float), splits[0].blocks.std(axis=0, dtype=float)
    (x, labels), dev, test = (
        ((split.blocks[rows] - mean) / deviation, split.phones[rows])
        for split in splits
        for rows in [np.isin(split.phones, pair)]
    )
    scatters = naive.scatter(x, labels, 6, True), naive.scatter(x, labels, 20, False)

    def accuracy(split, order, gamma):
        w = naive.projection(*scatters, dim, order, gamma, 23).T
        return 100 * np.mean([naive.classify(point, x @ w, labels) for point in split[0] @ w] == split[1])

    (row,) = (row for row in study["pairs"] if row["phones"] == pair)
    assert row["dev_accuracy"] == pytest.approx(accuracy(dev, 0, 0))
    assert row["accuracy"]["lde"] == pytest.approx(accuracy(test, 0, 0))
    for order in (0, 1, 2, 4):
        curve = [accuracy(dev, order, gamma) for gamma in GAMMA_GRIDS["coarse"]]
        assert study["gamma_curves"][kind]["dev"][f"slde-{order}"] == pytest.approx(curve)
        gamma = study["gamma"][kind][f"slde-{order}"]
        assert gamma == GAMMA_GRIDS["coarse"][np.argmax(curve)]
        assert row["accuracy"][f"slde-{order}"] == pytest.approx(accuracy(test, order, gamma))


def test_the_headline_pools_the_pairs_and_smoothing_helps_smooth_classes(study):
    assert json.loads(json.dumps(study, allow_nan=False)) == study
    assert list(study["accuracy"]) == ["lde", "slde-0", "slde-1", "slde-2", "slde-4"]
    for method, accuracy in study["accuracy"].items():
        assert accuracy == pytest.approx(np.mean([row["accuracy"][method] for row in study["pairs"]]), abs=1e-3)
    for method, gain in study["gains"].items():
        assert gain["gain"] == pytest.approx(study["accuracy"][method] - study["accuracy"]["lde"], abs=1e-3)
        assert 0 < gain["interval"][0] < gain["gain"] < gain["interval"][1]
    assert study["dev_picked"]["highly"]["pairs"] == sum(row["dev_accuracy"] < 90 for row in study["pairs"])
    assert [row["tokens_per_class"] for row in study["gain_curve"]] == [20, 40]


def test_test_tokens_and_threads_change_no_choice(splits, study):
    other = run_study(*splits[:2], tokens(30, 4, speakers=1), CONFIG, Jobs(1))
    assert other["gamma"] == study["gamma"] and other["accuracy"] != study["accuracy"]
    assert [row["phones"] for row in other["pairs"]] == [row["phones"] for row in study["pairs"]]
    assert [row["gamma"] for row in other["gain_curve"]] == [row["gamma"] for row in study["gain_curve"]]
    assert other["gains"]["slde-2"]["interval"] is None and "(" not in tables(other)[0][2][1][2]


def test_rare_phones_are_scored_or_listed(splits):
    config = msgspec.structs.replace(CONFIG, max_pairs=2)
    study = run_study(tokens([30, 3, 2, 1, 0], 1), *splits[1:], config, Jobs(1))
    assert study["training_tokens"] == {"B": 30, "IY1": 2, "p": 3}
    assert study["phones_left_out"] == sorted(PHONES[3:])
    assert (study["pairs_confusable"], len(study["pairs"])) == (3, 2)


@pytest.mark.parametrize("empty", [False, True])
def test_no_confusable_pair(empty):
    train, dev, test = (tokens(80, seed, PHONES[:2], separation=5) for seed in range(3))
    study = run_study(train, collect_tokens([], 5, 0) if empty else dev, test, CONFIG, Jobs(1))
    assert set(study["accuracy"].values()) == {None} and study["pairs_screened"] == (not empty)
    assert [title for title, _, _ in tables(study)] == ["No confusable pair was found"] and figures(study) == {}


def test_tables_and_figures(study):
    by_number = {title.split(":")[0]: (header, rows) for title, header, rows in tables(study)}
    assert {f"Table {number}" for number in range(1, 5)} <= set(by_number)
    assert all(len(row) == len(header) for header, rows in by_number.values() for row in rows)
    assert by_number["Table 3"][1][-1] == ["All", *(f"{value:.2f}" for value in study["accuracy"].values())]
    drawn = figures(study | {"inverse_scatter": study["inverse_scatter"] | {"phones": [r"$\nonsense", "$"]}})
    assert len(drawn) == 5
    for figure in drawn.values():
        figure.savefig(io.BytesIO(), dpi=30)
    curve = drawn["smoothing_weight_for_vowels"].axes[0].lines[-1]
    assert list(curve.get_ydata()) == study["gamma_curves"]["vowels"]["test"]["slde-4"]


def test_the_benchmarks_two_sides_agree(splits):
    run = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "phone_pairs.py"))["run"]
    result = run(*splits[:2], 2, CONFIG)
    assert result["same_answers"] and result["decisions"] == 2 * 24 * 100


def test_a_setting_out_of_range_is_named(splits):
    with pytest.raises(AsrkitError, match="tau"):
        run_study(*splits, PhonePairsConfig(tau=0), Jobs(1))
