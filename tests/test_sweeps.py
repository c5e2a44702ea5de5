"""Sweeps, seeds, comparisons of runs, and errors on enrolled and other words."""

import json
import logging

import numpy as np
import pytest
from recipe_runs import decode, inputs_of, options_of, results, rewrite, run, shell, transcripts, wrong_share

from asrkit import AsrkitError, score
from asrkit.recipe.settings import load_settings
from asrkit.recipe.sweep import make_variants, parse_sweeps
from asrkit.report import SystemRun, build_results
from asrkit.scoring.seeds import compare_seeds, pool_seeds


@pytest.fixture(scope="module")
def swept(tiny_corpus, tmp_path_factory):
    work = tmp_path_factory.mktemp("swept")
    sweeps = ["--sweep", "transforms.mhlda_dim=2,30", "--sweep", "transforms.environment_dim=1,3", "--seeds", 2]
    options = [*options_of(inputs_of(tiny_corpus)), "--systems", "base,mhlda", "--work-dir", work, "--stop-stage", 6]
    return work, shell("--recipe", "custom", *options, *sweeps)


def test_a_sweep_shares_steps_and_each_row_equals_its_own_run(swept, tiny_corpus, tmp_path):
    work, done = swept
    counts = [done.stderr.count(text) for text in ("Computing features", "Training base", "Training mhlda")]
    assert counts == [3, 2, 8]
    rows = results(work)["sweep"]["rows"]
    assert len(rows) == 2 * 4 * 2 and (work / "plots/sweep.png").exists() and "transforms.mhlda_dim" in done.stdout
    values = {"transforms.mhlda_dim": 30, "transforms.environment_dim": 1}
    (row,) = (row for row in rows if (row["system"], row["seed"], row["settings"]) == ("mhlda", 1, values))
    shapes = {"mhlda_dim": 30, "environment_dim": 1}
    alone = decode(tmp_path, inputs_of(tiny_corpus), systems=["mhlda"], seed=1, transforms=shapes)["mhlda"]
    assert row["wer"] == pytest.approx(100 * wrong_share(alone, tiny_corpus / "test"))


def test_development_speakers_choose_what_the_table_and_the_model_show(swept):
    found, by_values = results(swept[0]), {}
    for row in found["sweep"]["rows"]:
        if row["system"] == "mhlda":
            by_values.setdefault(tuple(row["settings"].values()), []).append(row)
    chosen = min(by_values.values(), key=lambda rows: sum(row["dev_wer"] for row in rows))
    main = found["systems"][1]
    assert main["wer"] == pytest.approx(np.mean([row["wer"] for row in chosen])) and main["dimension"] == 30
    assert chosen[0]["settings"].items() <= main["details"].items() and all(row["chosen_in_folds"] for row in chosen)
    assert len(np.load(swept[0] / "exp/mhlda/acoustic.npz")["matrix"]) == 30


def test_compare_pairs_the_runs_of_one_test_set(asrkit, swept, tiny_corpus, tmp_path):
    run(tmp_path / "same", inputs_of(tiny_corpus), 6, systems=["base", "hlda"], transforms={"hlda_dim": 1})
    base, hlda = json.loads(asrkit("compare", swept[0], tmp_path / "same", "--json").stdout)["rows"]
    assert (base["difference"], base["p_value"]) == (0, 1)
    expected = results(tmp_path / "same")["systems"][1]["versus_base"]
    assert hlda["against"] == "base" and hlda["difference"] == expected["difference"] and hlda["p_value"] < 0.01
    assert "allow for 2 seeds" in " ".join(asrkit("compare", swept[0], swept[0]).stdout.split())
    run(tmp_path / "other", inputs_of(tiny_corpus, ("train",), test=tiny_corpus / "dev"), 6)
    assert "different references" in asrkit("compare", swept[0], tmp_path / "other", ok=False).stderr


def test_sweep_values_are_toml_or_words():
    options = ["cmn=none, utt", "decode.beam=1e2,150", "transforms.environments=['speaker'],['speaker','warp']"]
    expected = [["none", "utt"], [100.0, 150], [["speaker"], ["speaker", "warp"]]]
    assert list(parse_sweeps(options).values()) == expected
    for (variant,) in make_variants(load_settings([], {"sweep": {"decode": {"lm_weight": [10, 14]}}})):
        assert not variant.settings.tune_weights


@pytest.mark.parametrize(
    ("sweep", "message"),
    [({"folds": [2, 3]}, "cannot be swept"), ({"cmn": ["utt", "utt"]}, "different"), ({"cnm": [1]}, "unknown field")],
)
def test_bad_sweeps_are_refused(sweep, message):
    with pytest.raises(AsrkitError, match=message):
        make_variants(load_settings([], {"sweep": sweep}))


def test_tests_that_allow_for_seeds_keep_their_level():
    """Two equal systems, whose error rate moves with the seed by more than the test set's size can explain."""
    random, references = np.random.default_rng(0), {f"u{n}": ["word"] * 40 for n in range(20)}

    def trained(rate):
        wrong = random.binomial(40, rate + random.normal(0, 0.03), 20)
        return score(references, {key: ["word"] * (40 - n) for key, n in zip(references, wrong, strict=True)})

    trials = [[[trained(0.2) for _ in range(3)] for _ in range(2)] for _ in range(60)]
    blind = sum(compare_seeds([pool_seeds(a)], [pool_seeds(b)]).significant for a, b in trials)
    assert sum(compare_seeds(a, b).significant for a, b in trials) <= 5 < 12 <= blind
    assert sum(low < 20 < high for low, high in (pool_seeds(a).interval for a, _ in trials)) >= 55
    assert compare_seeds(trials[0][0], [trained(0.5) for _ in range(3)]).significant


def test_errors_are_split_by_what_each_speaker_enrolled_on():
    references = {"u1": ["a", "b", "c"], "u2": ["a", "b"]}
    base = SystemRun("base", "none", 1, 1, {"u1": ["x", "b", "c"], "u2": ["a", "x"]})
    hypotheses, enrolled = {"u1": ["a", "b", "c", "extra"], "u2": ["x", "b"]}, {"u1": ["a"], "u2": ["b", "c"]}
    mllr = SystemRun("mllr-2", "enrolled", 1, 1, hypotheses, None, {"enrolment_words": 2}, [], enrolled)
    base_row, row = build_results({}, [base, mllr], references, None)["systems"]
    parts = [
        [row["by_enrolment"][part][key] for key in ("errors", "words", "unadapted_wer")]
        for part in ("enrolled", "other")
    ]
    assert parts == [[0, 2, 100], [2, 3, 0]]
    assert [(each["unenrolled"]["errors"], each["unenrolled"]["words"]) for each in (base_row, row)] == [(0, 3), (2, 3)]


def test_cross_enrolment_never_uses_the_utterance_itself(tiny_corpus, tmp_path, caplog):
    caplog.set_level(logging.INFO, "asrkit")
    plain = decode(tmp_path, inputs_of(tiny_corpus))
    recipe = run(tmp_path, inputs_of(tiny_corpus), 6, systems=["base", "mllr-20"], corpus={"cross_enrolment": True})
    assert transcripts(tmp_path / "hyp/base.txt") == plain["base"] and caplog.text.count("Training base") == 1
    (experiment,) = recipe.grid
    plan = experiment.test.enrolment_plan(experiment.system("mllr-20"), 20).enrolments
    assert sorted(clip.id for each in plan for clip in each.tested) == sorted(plain["base"])
    for speaker, tested, transcribed in plan:
        assert len(transcribed) == 20 and {clip.speaker for clip in transcribed} == {speaker}
        assert not {clip.id for clip in tested} & {clip.id for clip in transcribed}


def test_mllr_works_on_any_system(tiny_corpus, tmp_path):
    bases = ["integ", "combined", "tri-lda-mllt", "sat"]
    adapt = rewrite(tiny_corpus / "adapt", tmp_path / "adapt")
    run(tmp_path / "work", inputs_of(tiny_corpus, adapt=adapt), 6, systems=[*bases, *(f"{n}-mllr-40" for n in bases)])
    rows = {row["name"]: row for row in results(tmp_path / "work")["systems"]}
    for name in bases:
        adapted = rows[f"{name}-mllr-40"]
        assert adapted["by_enrolment"]["other"]["unadapted_wer"] == rows[name]["wer"]
        assert adapted["errors"] < rows[name]["errors"] or (
            name == "sat" and adapted["errors"] <= rows[name]["errors"] + 1
        )
