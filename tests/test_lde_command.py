import numpy as np
import pytest

from asrkit.io.archives import read_matrices, read_matrix, write_archive
from asrkit.steps import lde as step
from asrkit.transforms.lde import LdeConfig, estimate_lde


def splice(features):
    return features.take(np.arange(len(features))[:, None] + [-1, 0, 1], axis=0, mode="clip").reshape(-1, 12)


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    labels = {f"u{n}": random.integers(-1, 3, size=60, dtype=np.int32) for n in range(6)}
    feats = {key: (random.normal(size=(60, 4)) + row[:, None]).astype(np.float32) for key, row in labels.items()}
    write_archive(tmp_path / "feats.ark", feats.items())
    write_archive(tmp_path / "labels.ark", reversed(labels.items()))
    return feats, labels


def test_the_command_equals_the_library_and_skips_unlabelled_frames(asrkit, corpus):
    feats, labels = corpus
    options = "--splice", 1, "--dim", 3, "--order", 2, "--gamma", 0.2
    asrkit("estimate-lde", *options, "ark:feats.ark", "ark:labels.ark", "final.mat")
    frames, classes = np.vstack([splice(rows) for rows in feats.values()]), np.concatenate(list(labels.values()))
    expected = estimate_lde(frames[classes >= 0], classes[classes >= 0], 3, LdeConfig(order=2, gamma=0.2), 3)
    np.testing.assert_allclose(read_matrix("final.mat"), expected, atol=1e-5)


def test_order_batching_splicing_and_posteriors_leave_the_sample_unchanged(corpus, tmp_path, monkeypatch):
    feats, labels = corpus
    config = LdeConfig(tokens_per_class=30, partition_size=50)
    expected = step.estimate_lde_from_tables("ark:feats.ark", "ark:labels.ark", config, splice=1)
    write_archive(tmp_path / "spliced.ark", ((key, splice(feats[key])) for key in reversed(feats)))
    (tmp_path / "post.txt").write_text(
        "".join(
            f"{key} {' '.join(f'[ 7 0.2 {label} 0.8 ]' if label >= 0 else '[ 0 0 ]' for label in row)}\n"
            for key, row in labels.items()
        )
    )
    monkeypatch.setattr(step, "_BATCH_FRAMES", 70)
    found = step.estimate_lde_from_tables("ark:spliced.ark", "ark:post.txt", config, spliced_frames=3)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--gamma", 1, "final.mat"], "gamma"), (["--order", 2, "final.mat"], "frames"), (["feats.ark"], "also an input")],
)
def test_bad_options_write_nothing(asrkit, corpus, tmp_path, arguments, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in asrkit("estimate-lde", "ark:feats.ark", "ark:labels.ark", *arguments, ok=False).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_kaldi_applies_the_matrix(asrkit, kaldi, corpus):
    asrkit("estimate-lde", "--splice", 1, "ark:feats.ark", "ark:labels.ark", "final.mat")
    kaldi(
        "splice-feats --left-context=1 --right-context=1 ark:feats.ark ark:- | transform-feats final.mat ark:- ark:out"
    )
    expected = splice(corpus[0]["u3"]) @ read_matrix("final.mat").T
    np.testing.assert_allclose(dict(read_matrices("ark:out"))["u3"], expected, atol=1e-4)
