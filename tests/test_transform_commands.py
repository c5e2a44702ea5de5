import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from asrkit.errors import AsrkitError
from asrkit.io.archives import read_matrices, read_matrix, write_archive
from asrkit.steps.kaldi_transforms import (
    accumulate_stats,
    check_output,
    estimate_transform,
    load_stats,
    save_stats,
    sum_stats,
)
from asrkit.transforms.hlda import HldaConfig

RANDOM = np.random.default_rng(0)
LABELS = {f"s{index % 4}-{index}": RANDOM.integers(0, 9, 150).astype(np.int32) for index in range(12)}
MEANS, SCALES = RANDOM.normal(size=(9, 4)), np.exp(RANDOM.normal(0, 0.5, (9, 4)))
FEATURES = {
    key: (RANDOM.normal(size=(150, 4)) * SCALES[labels] + MEANS[labels] + int(key[1])).astype(np.float32)
    for key, labels in sorted(LABELS.items())
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    offsets = write_archive(Path("feats.ark"), FEATURES.items())
    Path("feats.scp").write_text("".join(f"{k} feats.ark:{o}\n" for k, o in zip(FEATURES, offsets, strict=True)))
    write_archive(Path("pdf.ark"), LABELS.items())
    Path("utt2spk").write_text("".join(f"{key} {key[:2]}\n" for key in FEATURES))


def test_parts_with_different_speakers_give_the_one_command_result(asrkit):
    gather, estimate = ["--splice", 1, "--environment", "utt2spk"], ["--method", "integ", "--dim", 4, "--iterations", 5]
    with Path("feats.ark").open() as stdin:
        asrkit("estimate-transform", *gather, *estimate, "ark:-", "ark:pdf.ark", "whole.mat", stdin=stdin)
    lines = Path("feats.scp").read_text().splitlines()
    for name, part in (("1", lines[:4]), ("2", lines[4:])):
        Path(f"{name}.scp").write_text("\n".join(part))
        asrkit("acc-stats", *gather, f"scp:{name}.scp", "pdf.ark", f"{name}.stats")
    asrkit("sum-stats", "2.stats", "1.stats", "-o", "all.stats")
    asrkit("estimate-from-stats", *estimate, "all.stats", "parts.mat")
    assert read_matrix(Path("whole.mat")).shape == (7 + 4, 12)
    np.testing.assert_allclose(read_matrix(Path("parts.mat")), read_matrix(Path("whole.mat")), atol=1e-3)
    assert "also an input" in asrkit("sum-stats", "1.stats", "2.stats", "-o", "1.stats", ok=False).stderr
    np.savez("other.npz", format_version=1)
    with pytest.raises(AsrkitError, match="acc-stats"):
        sum_stats([Path("other.npz")])


def write_cmvn(name, keys):
    write_archive(Path(name), [(key, np.array([[1.0, 2, 3, 4, 1], [0] * 5])) for key in keys])


def test_option_files_follow_the_statistics_and_spare_a_users_own(asrkit):
    write_cmvn("cmvn.ark", ["s0", "s1", "s2", "s3"])
    warning = "No mean was removed"
    assert warning in asrkit("acc-stats", "--splice", 1, "feats.scp", "pdf.ark", "raw.stats").stderr
    assert warning in asrkit("estimate-from-stats", "--method", "lda", "raw.stats", "out/final.mat").stderr
    assert Path("out/cmvn_opts").read_text() == "--norm-means=false --norm-vars=false\n"
    assert Path("out/splice_opts").read_text() == "--left-context=1 --right-context=1\n"

    Path("out/splice_opts").write_text("--left-context=3 --right-context=3\n")
    asrkit("acc-stats", "--deltas", "--cmvn", "cmvn.ark", "--utt2spk", "utt2spk", "feats.scp", "pdf.ark", "cmn.stats")
    said = asrkit("estimate-from-stats", "--method", "lda", "cmn.stats", "out/final.mat").stderr
    assert warning not in said and "each speaker's mean" in said and "--use-lda-mat out/final.mat" in said
    assert Path("out/cmvn_opts").read_text() == "--norm-means=true --norm-vars=false\n"
    assert "splice_opts is left as it is" in said and "=3" in Path("out/splice_opts").read_text()
    assert 'splice_opts="--left-context=4 --right-context=4"' in Path("out/final.mat.config").read_text()

    # The first matrix still needs the folder's options.
    asrkit("estimate-from-stats", "--method", "lda", "raw.stats", "out/other.mat")
    assert "true" in Path("out/cmvn_opts").read_text() and "means=false" in Path("out/other.mat.config").read_text()


def test_piped_features_get_no_option_files_and_integ_is_kept_from_mllt(asrkit):
    arguments = ["estimate-transform", "--method", "integ", "--splice", 1, "--dim", 2, "--environment", "utt2spk"]
    with Path("feats.ark").open() as stdin:
        assert "--mllt-iters ''" in asrkit(*arguments, "ark:-", "pdf.ark", "piped/m", stdin=stdin).stderr
    assert [path.name for path in Path("piped").iterdir()] == ["m"]
    asrkit(*arguments, "feats.scp", "pdf.ark", "m")
    assert 'mllt_iters=""\nfmllr_update_type="diag"' in Path("m.config").read_text()


def test_first_version_statistics_open_and_add_up_but_unlike_means_do_not():
    write_cmvn("spk.ark", ["s0", "s1", "s2", "s3"])
    write_cmvn("utt.ark", FEATURES)
    stats = accumulate_stats("feats.scp", "pdf.ark", cmvn="utt.ark", splice=1)
    arrays = {f"{name}0": array for name, array in stats.classes.stats.to_arrays().items()}
    np.savez("old.npz", format_version=1, front=[1, 0, 1], names0=stats.classes.names, **arrays)
    old = load_stats(Path("old.npz"))
    assert old.preprocessing == stats.preprocessing._replace(per_speaker=None)
    np.testing.assert_array_equal(old.classes.stats.scatter, stats.classes.stats.scatter)
    save_stats(Path("utt"), stats)
    save_stats(Path("spk"), accumulate_stats("feats.scp", "pdf.ark", cmvn="spk.ark", utt2spk=Path("utt2spk"), splice=1))
    assert sum_stats([Path("old.npz"), Path("utt")]).preprocessing == stats.preprocessing
    with pytest.raises(AsrkitError, match="each speaker's mean"):
        sum_stats([Path("utt"), Path("old.npz"), Path("spk")])


def test_a_cap_that_stops_the_search_and_an_unused_option_are_named(caplog):
    stats = accumulate_stats("feats.scp", "pdf.ark", splice=1)
    estimate_transform(stats, "hlda", HldaConfig(), dim=4)
    assert "has not converged" not in caplog.text and "no effect" not in caplog.text
    estimate_transform(stats, "mllt", HldaConfig(iterations=1, form="full"), environment_dims=[2])
    for text in ("has not converged", "--form has no effect", "--environment-dim has no effect"):
        assert text in caplog.text


def test_lda_equals_kaldis(kaldi):
    state = "<State> 0 <PdfClass> 0 <Transition> 0 0.5 <Transition> 1 0.5 </State> <State> 1 </State>"
    phones = " ".join(map(str, range(1, 10)))
    Path("topo").write_text(
        f"<Topology> <TopologyEntry> <ForPhones> {phones} </ForPhones> {state} </TopologyEntry> </Topology>\n"
    )
    write_archive(Path("ali.ark"), [(key, 2 * LABELS[key] + 1) for key in FEATURES])
    kaldi(
        "gmm-init-mono topo 4 mdl tree; utt2spk=ark:utt2spk;"
        "awk '{a[$2] = a[$2] \" \" $1} END {for (s in a) print s a[s]}' utt2spk | sort > spk2utt;"
        "compute-cmvn-stats --spk2utt=ark:spk2utt scp:feats.scp ark:cmvn.ark;"
        "ali-to-post ark:ali.ark ark:post; post-to-pdf-post mdl ark:post ark:pdf.post;"
        "apply-cmvn --utt2spk=$utt2spk ark:cmvn.ark scp:feats.scp ark:- | splice-feats ark:- ark:- |"
        "acc-lda mdl ark:- ark:post acc; est-lda --dim=4 lda.mat acc"
    )
    stats = accumulate_stats("feats.scp", "pdf.post", cmvn="cmvn.ark", utt2spk=Path("utt2spk"), splice=4)
    ours, theirs = estimate_transform(stats, "lda", HldaConfig(), dim=4), read_matrix(Path("lda.mat"))
    np.testing.assert_allclose(ours * np.sign((ours * theirs).sum(axis=1))[:, None], theirs, atol=1e-4)


@pytest.mark.parametrize("method", ["mllt", "lda-mllt", "hlda", "mhlda"])
def test_folded_deltas_equal_kaldis_deltas(kaldi, asrkit, method):
    dim = 12 if method == "mllt" else 4
    options = ["--method", method, "--dim", dim, "--environment", "utt2spk", "--iterations", 3]
    asrkit("estimate-transform", *options, "--deltas", "feats.scp", "pdf.ark", "final.mat")
    kaldi(
        "add-deltas scp:feats.scp ark:d.ark; splice-feats scp:feats.scp ark:- | transform-feats final.mat ark:- ark:t"
    )
    matrix = estimate_transform(
        accumulate_stats("d.ark", "pdf.ark", [Path("utt2spk")]), method, HldaConfig(iterations=3), dim=dim
    )
    for (_, deltas), (_, transformed) in zip(read_matrices("d.ark"), read_matrices("t"), strict=True):
        np.testing.assert_allclose(transformed, deltas @ matrix.T, atol=5e-3)


def test_posteriors_weight_classes_and_environments():
    write_archive(Path("f"), [("s0-0", np.array([[1.0], [10.0], [100.0]]))])
    Path("p").write_text("s0-0 [ 5 0.25 900000 0.5 ] [ ] [ 5 1 -1 1 ]\n")
    stats = accumulate_stats("f", "p", [Path("utt2spk")])
    assert stats.classes.names == ["5", "900000"]
    assert stats.classes.stats.sums.tolist() == [[100.25], [0.5]]
    assert stats.environments[0].stats.counts.tolist() == [1.75]


def test_utterances_left_out_are_counted_and_named(caplog):
    labels = {**LABELS, "s0-0": LABELS["s0-0"][:-1], "stranger": LABELS["s0-0"]}
    del labels["s1-1"]
    write_archive(Path("pdf.ark"), labels.items())
    assert accumulate_stats("feats.scp", "pdf.ark").classes.stats.counts.sum() == 10 * 150
    for text in ("s0-0 (150 frames, 149 labels)", "1 utterances with no labels, such as s1-1", "such as stranger"):
        assert text in caplog.text
    write_archive(Path("pdf.ark"), [(key, value[::3]) for key, value in LABELS.items()])
    with pytest.raises(AsrkitError, match=r"only 0 utterances.*150 frames, 50 labels"):
        accumulate_stats("feats.scp", "pdf.ark")


def test_limits_and_outputs_are_guarded(asrkit):
    with pytest.raises(AsrkitError, match=r"9 classes.*--max-memory"):
        accumulate_stats("feats.scp", "pdf.ark", splice=50, max_memory=0.001)
    for output in ("feats.scp", "feats.ark"):
        with pytest.raises(AsrkitError, match="also an input"):
            check_output(Path(output), ["scp:feats.scp"], is_matrix=True)
    with pytest.raises(AsrkitError, match="not replaced"):
        check_output(Path("feats.ark"), ["ark:cat feats.ark |"], is_matrix=True)
    done = asrkit("estimate-transform", "--method", "mhlda", "feats.scp", "pdf.ark", "m", ok=False)
    assert "--environment" in done.stderr


def test_memory_does_not_grow_with_the_data():
    peaks = []
    for count in (50, 200):
        write_archive(Path("f"), ((str(key), np.ones((4000, 2), np.float32)) for key in range(count)))
        write_archive(Path("l"), ((str(key), np.arange(4000) % 3) for key in reversed(range(count))))
        tracemalloc.start()
        accumulate_stats("f", "l")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]
