"""The recipe from end to end. The speech is synthetic, so error ceilings show only that the parts are joined up."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile
from recipe_runs import (
    QUICK,
    ROOT,
    decode,
    inputs_of,
    options_of,
    products,
    results,
    rewrite,
    run,
    shell,
    transcripts,
    wrong_share,
)

from asrkit.data.datadir import read_data_dir
from asrkit.errors import AsrkitError
from asrkit.recipe.settings import Settings, load_settings
from asrkit.recognizer import Recognizer

TIMIT = Path(__file__).parents[2] / "shared/corpora/timit-sample"
ALL_SETS = ("train", "dev", "test", "adapt")


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """A folder whose features and models later tests may reuse."""
    return tmp_path_factory.mktemp("work")


def test_run_sh_builds_the_papers_systems(tiny_corpus, tmp_path):
    work = tmp_path / "my work"
    systems = "base,hlda,mhlda,integ,mllr,mllr-unsupervised"
    options = [*options_of(inputs_of(tiny_corpus, ALL_SETS)), "--systems", systems, "--work-dir", work]
    done = shell("--recipe", "custom", *options, "--stop-stage", 6)
    assert "out of date" not in done.stderr
    found, references = results(work), transcripts(tiny_corpus / "test/text")
    assert {row["name"]: row["condition"] for row in found["systems"]} == {
        **dict.fromkeys(["base", "hlda", "mhlda", "integ"], "none"),
        **{"mllr-20": "enrolled", "mllr-40": "enrolled", "mllr-unsupervised": "unsupervised"},
    }
    assert list(found["not_built"]) == ["mllr-60"]
    for row in found["systems"]:
        share = wrong_share(transcripts(work / f"hyp/{row['name']}.txt"), tiny_corpus / "test")
        assert row["words"] == len(references) and row["wer"] == pytest.approx(100 * share, abs=0.01)
        assert share < 0.4  # Chance is 0.97.
        assert Recognizer.load(work / "exp" / row["name"]).model.gmm.n_gaussians == row["gaussians"]
        assert row["name"] in done.stdout
    assert str(tmp_path.parent) not in json.dumps(found)
    assert "synthetic" in (work / "RESULTS.md").read_text().lower() and (work / "report.html").exists()


def test_folds_test_each_speaker_once_and_never_train_on_them(tiny_corpus, tmp_path):
    extra = rewrite(
        tiny_corpus / "adapt", tmp_path / "adapt", lambda u: u._replace(speaker=u.speaker.replace("dev", "only"))
    )
    inputs = inputs_of(tiny_corpus, adapt=extra)
    recipe = run(tmp_path, inputs, 6, folds=2)
    said = {key for name in ("train", "dev", "test") for key in transcripts(tiny_corpus / name / "text")}
    assert sorted(clip.id for each in recipe.grid for clip in each.split.test) == sorted(said)
    assert transcripts(tmp_path / "hyp/base.txt").keys() == said
    assert results(tmp_path)["test_set"]["speakers"] == 12
    for split in (each.split for each in recipe.grid):
        assert not split.test.speakers & split.train.speakers
        assert split.dev.speakers <= split.train.speakers - split.dev_train.speakers
    with pytest.raises(AsrkitError, match="13 folds of 12 speakers"):
        run(tmp_path, inputs, 0, folds=13)


@pytest.mark.parametrize(("cmn", "condition"), [("none", "none"), ("spk", "unsupervised")])
def test_mean_removal_sets_the_condition(tiny_corpus, work, cmn, condition):
    (experiment,) = run(work, inputs_of(tiny_corpus), cmn=cmn).grid
    assert experiment.system("base").condition == condition
    assert Recognizer.load(work / "exp/base").model.pipeline.cmn == cmn


def test_without_enrolment_words_mllr_is_left_out(tiny_corpus, work):
    recipe = run(work, inputs_of(tiny_corpus), systems=["base", "mllr-20"])
    assert recipe.buildable == ["base"]
    assert "no enrolment words" in recipe.obstacles["mllr-20"]
    with pytest.raises(AsrkitError, match="No system can be built"):
        run(work, inputs_of(tiny_corpus), 6, systems=["mllr"])


@pytest.mark.parametrize(
    "name",
    ["tri", "lda-mllt", "slde", "spliced-integ", "combined", "base-wide", "tri-sat-mmi"],
)
def test_composed_system(tiny_corpus, work, name):
    assert wrong_share(decode(work, inputs_of(tiny_corpus), systems=[name])[name], tiny_corpus / "test") < 0.35
    assert bool(Recognizer.load(work / "exp" / name).adaptation) == ("sat" in name)


def test_best_systems_know_only_what_their_condition_says(tiny_corpus, work, tmp_path):
    systems, items = ["best", "best-adapted"], read_data_dir(tiny_corpus / "test")
    honest = decode(work, inputs_of(tiny_corpus), systems=systems)
    assert all(wrong_share(heard, tiny_corpus / "test") < 0.5 for heard in honest.values())
    donors = dict(zip(items, random.Random(0).sample(items, len(items)), strict=True))
    texts = rewrite(tiny_corpus / "test", tmp_path / "texts", lambda u: u._replace(words=donors[u].words))
    assert decode(work, inputs_of(tiny_corpus, test=texts), systems=systems) == honest
    voices = rewrite(tiny_corpus / "test", tmp_path / "voices", lambda u: u._replace(speaker=donors[u].speaker))
    assert decode(work, inputs_of(tiny_corpus, test=voices), systems=["best"]) == {"best": honest["best"]}


def test_phones_as_the_unit(tiny_corpus, work):
    recipe = run(work, inputs_of(tiny_corpus), 6, corpus={"unit": "phone"})
    (row,) = results(work)["systems"]
    assert row["words"] == 3 * len(transcripts(tiny_corpus / "test/text")) and row["wer"] < 70
    assert {phone for words in transcripts(work / "hyp/base.txt").values() for phone in words} <= {
        *recipe.grid.firsts[0].builder.vocabulary.phones
    }


@pytest.mark.skipif(not TIMIT.is_dir(), reason="the TIMIT sample is not in ../shared")
def test_timit_recipe(tmp_path):
    for index, source in enumerate(sorted(TIMIT.glob("dr*"))):
        folder = tmp_path / f"TIMIT/{'train' if index < 6 else 'test'}/{source.name.replace('-', '/')}".upper()
        folder.mkdir(parents=True)
        for labels in source.glob("*.phn"):
            shutil.copyfile(labels, folder / labels.name.upper())
            audio = labels.with_suffix(".wav")
            soundfile.write(folder / audio.name.upper(), *soundfile.read(audio, dtype="int16"), format="NIST")
    (tmp_path / "real.toml").write_text('[corpus]\nsynthetic = false\ngrammar = "auto"\n')
    options = ["--config", QUICK, "--config", tmp_path / "real.toml", "--systems", "base,phone-pairs"]
    work = tmp_path / "work"
    shell(
        "--recipe=timit",
        "--corpus-dir",
        tmp_path / "TIMIT",
        "--work-dir",
        work,
        *options,
        "--stage=6",
        "--stop-stage=6",
    )
    found = results(work)
    assert found["run"]["unit"] == "phone" and found["test_set"]["utterances"] == 16
    assert found["systems"][0]["wer"] < 80 and found["phone_pairs"]
    assert not {"zh", "cl", "ix"} & {p for words in transcripts(work / "hyp/base.txt").values() for p in words}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--sistems", "base"], "unknown option --sistems"),
        (["--systems", "base,hdla"], "no system `hdla`"),
        (["--config", "bad.toml"], "unknown field `mixturs`"),
        (["--config", "absent.toml"], "does not exist"),
        (["--cmn", "all"], "--cmn"),
        (["--nj", "0"], "--nj"),
        (["--stage", "4", "--stop-stage", "2"], "comes after"),
        (["--recipe", "wsj"], "no recipe wsj"),
        (["--train-dir", "."], "goes with --recipe custom"),
        (["--recipe", "custom"], "custom needs"),
    ],
)
def test_bad_options_are_refused_before_the_corpus_is_prepared(tmp_path, options, message):
    (tmp_path / "bad.toml").write_text("[train]\nmixturs = 2\n")
    assert message in shell("--work-dir", "work", *options, ok=False, cwd=tmp_path).stderr
    assert not (tmp_path / "work/corpus").exists()


def test_init_lays_out_a_recipe_that_runs(asrkit, tiny_corpus, tmp_path):
    root = tmp_path / "my experiments"
    asrkit("init", root)
    plain = {name: value for name, value in os.environ.items() if name != "ASRKIT_PYTHON"}
    shell("--recipe", "custom", *options_of(inputs_of(tiny_corpus)), "--stop-stage", 0, root=root, env=plain)
    assert transcripts(root / "work/custom/data/test/text") == transcripts(tiny_corpus / "test/text")
    assert not (root / ".venv").exists()
    assert "already holds run.sh" in asrkit("init", root, ok=False).stderr


@pytest.mark.parametrize(("options", "suffix"), [([], ""), (["--cluster", "local"], "[cluster]")])
def test_run_sh_installs_the_extra_that_it_needs(tmp_path, options, suffix):
    for name in ("run.sh", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    for name in ("local", "recipes"):
        (tmp_path / name).symlink_to(ROOT / name)
    stand_in = tmp_path / ".venv/bin/python"
    stand_in.parent.mkdir(parents=True)
    stand_in.write_text('#!/bin/sh\necho "$@" >>"$0.calls"\n')
    stand_in.chmod(0o755)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    for _ in range(2):
        subprocess.run([tmp_path / "run.sh", *options], env={"PATH": path}, check=True, capture_output=True)
    calls = stand_in.with_suffix(".calls").read_text().splitlines()
    assert [call.split()[-1] for call in calls if "pip install" in call] == [f"{tmp_path}{suffix}"]
    assert sum("asrkit stage" in call for call in calls) == 2


@pytest.mark.parametrize("configs", [[], [QUICK]])
def test_printed_settings_load_back(asrkit, tmp_path, configs):
    (tmp_path / "all.toml").write_text(asrkit("settings", *configs).stdout)
    assert load_settings([tmp_path / "all.toml"]) == load_settings(configs)
    assert (load_settings(configs) == Settings()) == (not configs)


def test_a_large_set_is_stored_in_parts_and_gives_the_same_model(tiny_corpus, tmp_path, monkeypatch):
    inputs = inputs_of(tiny_corpus, ("train", "test"))
    run(tmp_path / "whole", inputs, 2)
    monkeypatch.setattr("asrkit.corpus.features._MANY_UTTERANCES", 0)
    monkeypatch.setattr("asrkit.corpus.features._PART_UTTERANCES", 7)
    run(tmp_path / "parts", inputs, 2)
    assert (tmp_path / "parts/data/train/feats.3.ark").exists()
    assert products(tmp_path / "parts") == products(tmp_path / "whole")
    for table in ("feats", "cmvn"):
        whole, parts = (
            kaldiio.load_scp(str(tmp_path / f"{name}/data/train/{table}.scp")) for name in ("whole", "parts")
        )
        assert list(whole) == list(parts)
        assert all(np.allclose(whole[key], parts[key]) for key in whole)
