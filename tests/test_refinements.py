"""Each refinement does its work, and the default settings tune. The speech is synthetic."""

import math
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs
from recipe_runs import inputs_of, results, run

from asrkit.decode.decoder import DecodeConfig
from asrkit.jobs import Jobs, one_blas_thread
from asrkit.model import whole_word
from asrkit.model.align import align_shard
from asrkit.recipe.settings import load_settings
from asrkit.recipe.stages import Recipe
from asrkit.systems.evaluation import Evaluator
from asrkit.training.frame_adaptation import adapted_to_transcripts, load_adaptation
from asrkit.workdir.steps import WorkDir

SYSTEMS = ["base", "mmi", "sat", "fmllr", "basis-fmllr", "vtln", "whole-word"]


@pytest.fixture(scope="module")
def experiment(tiny_corpus, tmp_path_factory):
    work = tmp_path_factory.mktemp("refined")
    return run(work, inputs_of(tiny_corpus), systems=SYSTEMS, mmi={"passes": 2}).grid.firsts[0]


def errors(experiment, name):
    return experiment.test.errors(experiment.tuned(name).system)[0]


def test_mmi_removes_errors_on_its_training_speech(tiny_corpus, tmp_path):
    settings = {"systems": ["base", "mmi"], "corpus": {"grammar": "ngram", "ngram_order": 1}, "mmi": {"passes": 2}}
    (experiment,) = run(tmp_path, inputs_of(tiny_corpus), 2, **settings).grid
    own = Evaluator(experiment.builder, "test", experiment.split.train, experiment.split.enrolment)
    before, after = (own.errors(experiment.system(name))[0] for name in ("base", "mmi"))
    assert before >= 20 and after < 0.7 * before


def likelihood(experiment, name, subset):
    """Per frame, of the frames as the system adapts them, with the transforms' Jacobians."""
    trained = experiment.builder.model(experiment.system(name))
    model, adaptation, total = trained.load(), load_adaptation(trained), 0.0
    speech = experiment.builder.speech(subset, experiment.base())
    for shard in experiment.test.label(speech)[0]:
        if adaptation:
            shard = adapted_to_transcripts(shard, model, adaptation)
            total += np.diff(shard.transforms.bounds) @ np.linalg.slogdet(shard.transforms.matrices[:, :, :-1])[1]
        total += align_shard(shard, adaptation.model if adaptation else model).scores.sum()
    return total / speech.n_frames


def test_adapted_frames_fit_new_speakers_better(experiment):
    fit = {name: likelihood(experiment, name, experiment.split.test) for name in SYSTEMS[:-1]}
    assert fit["base"] + 0.05 < fit["vtln"] and fit["base"] + 0.5 < fit["basis-fmllr"] < fit["fmllr"] - 0.5
    assert max(errors(experiment, "sat"), errors(experiment, "fmllr")) <= 0.7 * errors(experiment, "base")


def test_adaptive_training_gains_on_fmllr_alone(experiment):
    sat, fmllr = (likelihood(experiment, name, experiment.split.train) for name in ("sat", "fmllr"))
    assert sat > fmllr + 0.3


@pytest.mark.skipif(bool(whole_word.unavailable()), reason="hmmlearn is not installed")
def test_whole_words_match_the_phones_that_cut_them_out(experiment):
    assert errors(experiment, "whole-word") <= errors(experiment, "base")


def test_the_default_settings_tune_on_held_out_speakers(tiny_corpus, tmp_path):
    settings = load_settings([], {"systems": ["base", "hlda", "tri", "best"], "corpus": {"synthetic": True}})
    files = inputs_of(tiny_corpus, ("train", "test"))
    recipe = Recipe(files, settings, WorkDir(tmp_path), Jobs(2))
    with one_blas_thread():
        recipe.run(last=6)
    (experiment,) = recipe.grid
    rows = {row["name"]: row for row in results(tmp_path)["systems"]}
    assert (
        len(experiment.split.dev.speakers) == 2
        and not experiment.split.dev.speakers & experiment.split.dev_train.speakers
    )

    base, dev = experiment.tuned("base").system, experiment.tuner.dev
    extremes = [
        replace(base, decode=structs.replace(base.decode, lm_weight=weight))
        for weight in (settings.decode.lm_weight, 80.0)
    ]
    assert base.decode != settings.decode and dev.error_rate(base) < min(map(dev.error_rate, extremes))
    assert rows["hlda"]["details"]["lm_weight"] == base.decode.lm_weight

    by_form = rows["hlda"]["details"]["dev_wer_by_form"]
    assert len(set(by_form.values())) == 2 and rows["hlda"]["dev_wer"] == by_form[
        rows["hlda"]["details"]["form"]
    ] == min(by_form.values())

    frames = experiment.builder.training_set(base).speech.n_frames
    assert rows["tri"]["details"]["most_pdfs"] == round(0.9 * math.sqrt(frames))
    assert rows["best"]["dimension"] == 56 and rows["best"]["details"]["copies"] == 2
    assert max(row["wer"] for row in rows.values()) < 40


def test_lattices_give_about_the_error_rates_of_searches_under_other_weights(tiny_corpus, tmp_path):
    (experiment,) = run(tmp_path, inputs_of(tiny_corpus), 2, systems=["base"], corpus={"grammar": "ngram"}).grid
    system = replace(experiment.system("base"), decode=DecodeConfig(beam=600))
    configs = [structs.replace(system.decode, word_penalty=penalty) for penalty in (-150, 0, 100)]
    from_lattices = list(map(experiment.test.reweighted_error_rate(system, configs), configs))
    searched = [experiment.test.error_rate(replace(system, decode=config)) for config in configs]
    assert searched[0] > searched[1] + 5
    assert from_lattices == pytest.approx(searched, rel=0.15)
