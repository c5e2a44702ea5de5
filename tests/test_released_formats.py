"""What released versions stored still opens, whole.

Each archive in released/ was written by that version from synthetic speech: a model folder of each kind, a statistics
file, a results.json and a step record, with the words, times and matrix that it made from them. Never rewrite one.
"""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import asrkit
from asrkit.io.archives import read_matrix
from asrkit.io.files import load_arrays, save_arrays
from asrkit.io.owned import OwnedFiles
from asrkit.report import write_report
from asrkit.workdir.steps import WorkDir

ARCHIVES = sorted(Path(__file__).with_name("released").glob("*.tar.gz"))
MODELS = ["base", "integ", "combined", "whole-word", "mllr-20", "vtln", "best-adapted", "own-features"]


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.name)
def released(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "xf", request.param, "-C", folder], check=True)
    return folder


@pytest.mark.parametrize("name", MODELS)
def test_a_model_hears_what_it_did_and_can_be_saved_again(released, tmp_path, name):
    examples = [(key, features, None, "test01") for key, features in np.load(released / "features.npz").items()]
    expected = json.loads((released / "transcripts.json").read_text())[name]
    asrkit.Recognizer.load(released / "models" / name).save(tmp_path / "again")
    for model in (released / "models" / name, tmp_path / "again"):
        results = asrkit.transcribe(model, examples)
        assert [[[word.text, word.start, word.end] for word in each.words] for each in results] == expected


def test_a_model_keeps_its_front_end(released):
    assert asrkit.Recognizer.load(released / "models/base").front_end == asrkit.MfccConfig(num_ceps=6)
    assert asrkit.Recognizer.load(released / "models/own-features").front_end == asrkit.StoredFeatures(6)


def test_statistics_give_the_same_matrix(asrkit, released, tmp_path):
    asrkit("estimate-from-stats", "--method", "lda", "--dim", 3, released / "transform.stats", tmp_path / "lda.mat")
    np.testing.assert_allclose(read_matrix(tmp_path / "lda.mat"), np.loadtxt(released / "lda.txt"), atol=1e-5)


def test_results_print_and_render(asrkit, released, tmp_path):
    results = json.loads((released / "results.json").read_text())
    table = asrkit("table", released).stdout
    assert all(f"{row['wer']:.2f}" in table and row["name"] in table for row in results["systems"])
    write_report(results, tmp_path)
    rewritten = json.loads((tmp_path / "results.json").read_text())
    for old, new in zip(results["systems"], rewritten["systems"], strict=True):
        assert old.items() <= new.items()
    assert (tmp_path / "plots/accuracy_by_enrolment.png").exists()


def test_a_step_record_still_tells_our_files_from_edited_ones(released, tmp_path):
    shutil.copytree(released / "models/base", tmp_path / "exp/base", ignore=shutil.ignore_patterns("tuned.json"))
    (tmp_path / ".asrkit/steps").mkdir(parents=True)
    shutil.copy(released / "step-record.json", tmp_path / ".asrkit/steps/exp+base.json")
    (tmp_path / "exp/base/lexiconp.txt").write_text("mine")
    WorkDir(tmp_path).step("exp/base", 0, lambda folder: (folder / "model.json").write_text("new"))
    assert {path.name: path.read_text() for path in (tmp_path / "exp/base").iterdir()} == {"model.json": "new"}
    assert {path.name: path.read_text() for path in (tmp_path / "kept/1/exp/base").iterdir()} == {
        "lexiconp.txt": "mine"
    }


def test_first_records_of_written_files_still_count(tmp_path):
    for name, text in {"same": "1", "unknown": "2", "checked": "abc"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / ".record").write_text("version-1\nsame\nunknown\n352441c2 checked\n")
    OwnedFiles(tmp_path, ".record").write(dict.fromkeys(["same", "unknown", "checked"], "1"))
    assert [path.name for path in (tmp_path / "kept/1").iterdir()] == ["unknown"]


def test_arrays_migrate_step_by_step_and_newer_ones_are_refused(tmp_path):
    save_arrays(tmp_path / "a.npz", 1, {"x": 3})
    steps = {1: lambda arrays: {"x": arrays["x"] + 1}, 2: lambda arrays: {"y": arrays["x"] * 10}}
    assert load_arrays(tmp_path / "a.npz", 3, steps) == {"y": 40}
    save_arrays(tmp_path / "a.npz", 4, {"x": 3})
    with pytest.raises(asrkit.AsrkitError, match=r"version 4.*Upgrade"):
        load_arrays(tmp_path / "a.npz", 3, steps)
