"""Systems as values: names, settings, users' own transforms and front ends, and the Python API."""

import inspect
import json
import typing
from dataclasses import replace

import numpy as np
import pytest
from recipe_runs import QUICK, decode, inputs_of, options_of, results, run, shell, transcripts, wrong_share
from sklearn.decomposition import PCA
from sklearn.preprocessing import FunctionTransformer

import asrkit
from asrkit import AsrkitError, Mllr, Mmi, Recognizer, Sat, System, preset
from asrkit.data.datadir import read_data_dir
from asrkit.io.archives import read_matrix
from asrkit.recipe.settings import load_settings
from asrkit.recipe.stages import system_names
from asrkit.workdir.digests import PACKAGE, reached_files

PLUGIN = '''
import asrkit
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

class Slow(asrkit.FrontEnd):
    """Every other frame, with loudness last."""
    dim, frame_shift = 13, 0.02
    def compute(self, samples):
        return asrkit.MfccConfig().compute(samples)[::2, ::-1]

asrkit.register_transform("fisher", LinearDiscriminantAnalysis(n_components=20))
asrkit.register_front_end(Slow())
'''


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("work")


@pytest.mark.parametrize(
    ("name", "refinements", "stage", "condition"),
    [
        ("tri-lda-mllt-sat-mmi", [Sat, Mmi], 5, "unsupervised"),
        ("integ-mllr-100", [Mllr], 5, "enrolled"),
        ("mllr-unsupervised", [Mllr], 5, "unsupervised"),
        ("tri-mmi-basis-fmllr", [Mmi, asrkit.Fmllr], 5, "none"),
        ("best-mllr-20", [Sat, Mmi, Mllr], 5, "enrolled"),
        ("tri-spliced-mhlda", [], 4, "none"),
    ],
)
def test_extras_chain_in_order(name, refinements, stage, condition):
    system = preset(name)
    assert (list(map(type, system.refinements)), system.stage, system.condition) == (refinements, stage, condition)
    assert (system.tree is not None) == name.startswith(("tri", "best"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"systems": ["mllr-20-mmi"]}, "MLLR comes once, and last"),
        ({"systems": ["sat-fmllr"]}, "choose one of"),
        ({"systems": ["combined-sat"]}, "no extra but MLLR"),
        ({"systems": ["spliced-lda-mllt"]}, "no system"),
        ({"systems": ["tri-"]}, "no system"),
        ({"system": {"hlda": {}}}, "already has a meaning"),
        ({"system": {"mine-sat": {}}}, "already has a meaning"),
        ({"system": {"../up": {}}}, "cannot name"),
        ({"system": {"a": {"align_from": "b"}, "b": {"like": "a"}}}, "by way of itself"),
        ({"system": {"a": {"folds": 2}}}, "not a setting of one system"),
        ({"system": {"a": {"train": {"mixturs": 2}}}}, r"\[system.a\].*mixturs"),
    ],
)
def test_bad_systems_are_refused(settings, message):
    with pytest.raises(AsrkitError, match=message):
        system_names(load_settings([], settings))


def test_settings_reach_only_their_own_algorithm():
    assert preset("best", {"hlda": {"smoothness": 0.5}}) == preset("best")
    assert preset("lda-mllt", {"hlda": {"smoothness": 0.5}}).transform.config.smoothness == 0.5
    assert preset("tri", {"tied": {"pdfs": 300}}).tree.double_mixtures


def test_smoothed_lde_splices_even_frames_that_take_no_deltas():
    assert [preset(name, {"corpus": {"deltas": False}}).context for name in ("lda-mllt", "slde")] == [0, 1]


def test_a_given_value_is_not_tuned_away():
    assert not preset("hlda", {"hlda": {"form": "full"}}).alternatives and preset("hlda").alternatives
    assert not preset("base", {"decode": {"lm_weight": 7}}).tune_weights
    assert preset("base", {"decode": {"lm_weight": 7}, "tune_weights": True}).tune_weights
    assert not preset("best", {"best": {"mixtures": 8}}).tree.double_mixtures


def test_sizes_are_honoured_or_refused(tiny_corpus, work):
    shapes = {"environment_dim": 12, "spliced_dim": 20}
    (experiment,) = run(work, inputs_of(tiny_corpus), 3, systems=["mhlda", "spliced-integ"], transforms=shapes).grid
    fitted = experiment.builder.transform(experiment.tuned("mhlda").system).fitted
    assert (len(fitted.matrix), len(fitted.environment)) == (24, 12)
    assert len(read_matrix(work / "transforms/spliced-integ/final.mat")) == (20 + 12) + 20
    for system, shapes in [("mhlda", {"environment_dim": 12, "mhlda_dim": 33}), ("lda-mllt", {"spliced_dim": 66})]:
        with pytest.raises(AsrkitError, match=r"rows, but the frames have only \d+"):
            run(work, inputs_of(tiny_corpus), 2, systems=[system], transforms=shapes)


def test_the_seed_reaches_smoothed_lde(tiny_corpus, work, monkeypatch):
    seeds = []
    monkeypatch.setattr(
        "asrkit.transforms.sampled_methods.estimate_lde",
        lambda frames, labels, dim, config, *_: seeds.append(config.seed) or np.eye(dim, frames.shape[1]),
    )
    run(work / "seeded", inputs_of(tiny_corpus), 3, systems=["slde"], seed=7)
    assert seeds == [7]


def test_a_config_defines_systems_side_by_side(tiny_corpus, work, tmp_path):
    own = {
        "narrow": {"like": "hlda", "transforms": {"hlda_dim": 20}},
        "rung": {"like": "tri-lda-mllt", "align_from": "tri-sat"},
        "energy": {"mfcc": {"num_ceps": 8, "use_energy": True}, "corpus": {"deltas": False}},
    }
    recipe = run(work, inputs_of(tiny_corpus), 6, system=own, systems=["hlda", "tri-lda-mllt", *own])
    rows = {row["name"]: row for row in results(work)["systems"]}
    assert [rows[name]["dimension"] for name in ("hlda", "narrow", "energy")] == [36, 20, 8]
    assert rows["rung"]["training_curve"] != rows["tri-lda-mllt"]["training_curve"] and rows["rung"]["wer"] < 40
    (experiment,) = recipe.grid
    assert experiment.builder.transform(experiment.tuned("rung").system).frames.aligned.aligner.name.endswith("sat")
    alone = decode(tmp_path, inputs_of(tiny_corpus), systems=["hlda"], transforms={"hlda_dim": 20})["hlda"]
    assert transcripts(work / "hyp/narrow.txt") == alone
    assert load_settings([], {"system": own}).systems[-3:] == tuple(own)


def test_a_plugin_adds_rows_and_only_a_command_line_loads_it(asrkit, tiny_corpus, tmp_path):
    plugin, config, work = tmp_path / "my plugin.py", tmp_path / "mine.toml", tmp_path / "work"
    plugin.write_text(PLUGIN)
    config.write_text('[system.slow]\nfront_end = "slow"\n')
    options = [*options_of(inputs_of(tiny_corpus)), "--config", config, "--work-dir", work, "--recipe", "custom"]
    assert "no system `fisher`" in shell(*options, "--systems", "fisher", ok=False).stderr
    shell(*options, "--plugin", plugin, "--systems", "base,fisher,slow")
    rows = {row["name"]: row for row in results(work)["systems"]}
    assert rows["fisher"]["dimension"] == 20 and max(row["wer"] for row in rows.values()) < 50
    assert read_matrix(work / "export/fisher/final.mat").shape == (20, 9 * 13)

    audio = read_data_dir(tiny_corpus / "test")[0].audio.path
    assert "--plugin" in asrkit("transcribe", work / "exp/slow", audio, ok=False).stderr
    times = [
        json.loads(asrkit("transcribe", work / "exp" / name, audio, "--format", "json", "--plugin", plugin).stdout)
        for name in ("base", "slow")
    ]
    usual, slow = (each["utterances"][0]["words"][0] for each in times)
    assert (slow["start"], slow["end"]) == pytest.approx((usual["start"], usual["end"]), abs=0.06)

    again = shell(*options, "--plugin", plugin, "--systems", "base,fisher,slow").stderr
    assert "Training" not in again and "Computing" not in again
    plugin.write_text(PLUGIN.replace("=20", "=12"))
    assert "Training base" not in shell(*options, "--plugin", plugin, "--systems", "fisher", "--stop-stage", 4).stderr
    assert Recognizer.load(work / "exp/fisher").model.pipeline.dim == 12


def test_python_runs_an_experiment_with_a_scikit_learn_transformer(tiny_corpus, work):
    planted = np.random.default_rng(0).normal(size=(15, 39))
    base = preset("base", QUICK)
    own = [
        replace(base, name="pca", transform=PCA(20), align_from=base),
        replace(base, name="planted", transform=FunctionTransformer(lambda x: x @ planted.T + 3), align_from=base),
    ]
    folders = (tiny_corpus / "train", tiny_corpus / "test", tiny_corpus / "lexicon.txt")
    found = asrkit.run_experiment(work / "python", *folders, ["base", *own], dev=tiny_corpus / "dev", settings=QUICK)
    assert [(row["name"], row["dimension"]) for row in found["systems"]] == [("base", 39), ("pca", 20), ("planted", 15)]
    matrices = [Recognizer.load(work / "python/exp" / name).model.pipeline.matrix for name in ("base", "planted")]
    np.testing.assert_allclose(matrices[1], planted @ matrices[0], atol=1e-6)
    curved = replace(own[0], transform=FunctionTransformer(np.tanh))
    with pytest.raises(AsrkitError, match="not linear"):
        asrkit.run_experiment(work / "python", *folders, [curved], dev=tiny_corpus / "dev", settings=QUICK)


def test_python_trains_any_system_from_a_folder_or_from_examples(tiny_corpus):
    lexicon, test = tiny_corpus / "lexicon.txt", tiny_corpus / "test"
    examples = [
        (each.id, asrkit.compute_features(each.audio.path), each.words, each.speaker)
        for each in read_data_dir(tiny_corpus / "train")
    ]
    for data in (tiny_corpus / "train", examples):
        model = asrkit.train(data, lexicon, "tri-lda-mllt-sat", settings=QUICK)
        assert model.adaptation and model.model.tree.uses_context
        assert wrong_share({each.id: (each.text,) for each in asrkit.transcribe(model, test)}, test) < 0.5
    config = asrkit.TrainConfig(mixtures=1, passes=1)
    assert asrkit.train_monophones(examples, lexicon, config, deltas=False).model.pipeline.dim == 13
    assert (
        asrkit.train(
            examples, lexicon, System("plain", deltas=False, train=config, tune_weights=False)
        ).model.pipeline.dim
        == 13
    )


def test_every_type_that_the_api_returns_is_exported():
    def classes(hint):
        parts = typing.get_args(hint)
        return [kind for part in parts for kind in classes(part)] if parts or not inspect.isclass(hint) else [hint]

    exported = [getattr(asrkit, name) for name in asrkit.__all__]
    returned = [typing.get_type_hints(each)["return"] for each in exported if inspect.isfunction(each)]
    returned += [hint for kind in (asrkit.Transcript, asrkit.Score) for hint in typing.get_type_hints(kind).values()]
    own = {kind for hint in returned for kind in classes(hint) if kind.__module__.startswith("asrkit")}
    assert len(own) > 5 and own <= set(exported)


@pytest.mark.parametrize(
    ("step", "affecting", "unaffecting"),
    [
        ("corpus/features", ["io/audio", "features/perturbation"], ["hmm/search", "model/train", "lang/lexicon"]),
        ("training/models", ["hmm/search", "gmm/simd"], ["transforms/hlda", "decode/decoder", "adapt/mllr"]),
        ("training/recognition", ["decode/decoder", "adapt/fmllr"], ["decode/mmi", "report/tables", "cli/recipe"]),
    ],
)
def test_a_step_depends_on_the_code_that_it_runs_and_no_more(step, affecting, unaffecting):
    reached = {str(path.relative_to(PACKAGE).with_suffix("")) for path in reached_files(PACKAGE / f"{step}.py")}
    assert reached >= set(affecting) and not reached & {*unaffecting, "__init__"}
