"""Kills, full disks, damaged files, changed inputs and other people's files."""

import logging
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from itertools import count

import numpy as np
import pytest
import soundfile
from recipe_runs import ENVIRONMENT, ROOT, decode, inputs_of, options_of, products, results, rewrite, run, shell
from test_recipe_inputs import feature_dir, unigram, with_audio

from asrkit.data.datadir import read_data_dir
from asrkit.errors import AsrkitError
from asrkit.io.archives import read_matrices
from asrkit.io.audio import AudioSource
from asrkit.jobs import Jobs
from asrkit.workdir.lock import claim
from asrkit.workdir.steps import WorkDir


@pytest.fixture
def redone(monkeypatch):
    """A function that gives the steps run since it was last called."""
    names, original = [], WorkDir._run

    def recorded(self, key, name, *rest):
        names.append(name)
        return original(self, key, name, *rest)

    def take():
        taken, names[:] = Counter(names), []
        assert max(taken.values(), default=1) == 1, taken
        return set(taken)

    monkeypatch.setattr(WorkDir, "_run", recorded)
    return take


def started(command, path):
    """Start a process group, and return once a path matches `path`, a folder and a pattern."""
    process = subprocess.Popen(
        list(map(str, command)), env=ENVIRONMENT, stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    while not _matches(*path):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)
    return process


def _matches(folder, pattern):
    try:
        return any(folder.glob(pattern))
    except FileNotFoundError:  # The run removed a folder while it was being listed.
        return False


def killed(process):
    os.killpg(process.pid, signal.SIGKILL)
    return process.communicate()[1]


def test_killed_runs_end_as_an_uninterrupted_one(asrkit, tiny_corpus, tmp_path):
    inputs, work = inputs_of(tiny_corpus), tmp_path / "work"
    run(tmp_path / "whole", inputs, 6, systems=["base", "hlda"], train={"flat_passes": 60})
    (tmp_path / "long.toml").write_text("[train]\nflat_passes = 60\n")
    arguments = ["stage", 6, work, *options_of(inputs), "--config", tmp_path / "long.toml", "--systems", "base,hlda"]
    moments = [
        ".asrkit/partial/data+train+feats",
        ".asrkit/partial/train+base/*/checkpoint.npz",
        "train/transform-hlda",
        ".asrkit/partial/results",
    ]
    logs = [killed(started([sys.executable, "-m", "asrkit", *arguments], (work, moment))) for moment in moments]
    assert "Resuming after pass" in logs[2]
    asrkit(*arguments)
    assert products(work) == products(tmp_path / "whole")
    assert not list((work / ".asrkit/partial").glob("results/*")) and not list(work.rglob("*.partial"))


def test_a_crash_between_any_two_renames_leaves_nothing_stale(tmp_path, monkeypatch):
    def step(root, names):
        def make(folder):
            for name in names:
                (folder / name).write_text(names)

        return {path.name: path.read_text() for path in WorkDir(root).step("exp", names, make).folder.iterdir()}

    def failing(rename, calls, last):
        def renamed(*arguments):
            if next(calls) == last:
                raise KeyboardInterrupt
            return rename(*arguments)

        return renamed

    for last in range(4):
        for names in ("ab", "bc", "d"):
            root, calls = tmp_path / f"{last}{names}", count()
            step(root, "ab")
            with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
                for function in ("rename", "replace"):
                    patch.setattr(os, function, failing(getattr(os, function), calls, last))
                patch.setattr("pathlib.Path.replace", lambda *paths: os.replace(*paths))  # noqa: PTH105
                step(root, "bc")
            assert step(root, names) == dict.fromkeys(names, names)


def test_a_damaged_checkpoint_is_ignored(tiny_corpus, tmp_path, monkeypatch):
    def crash(*_):
        raise KeyboardInterrupt

    run(tmp_path / "whole", inputs_of(tiny_corpus), 2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("asrkit.model.acoustic.AcousticModel.save", crash)
        run(tmp_path / "work", inputs_of(tiny_corpus), 2)
    (checkpoint,) = (tmp_path / "work").rglob("checkpoint.npz")
    os.truncate(checkpoint, 100)
    run(tmp_path / "work", inputs_of(tiny_corpus), 2)
    assert products(tmp_path / "work") == products(tmp_path / "whole")


def test_results_do_not_depend_on_the_threads(tiny_corpus, tmp_path):
    inputs = inputs_of(tiny_corpus, ("train", "dev", "test", "adapt"))
    for threads in (1, 5):
        decode(tmp_path / str(threads), inputs, jobs=Jobs(threads), systems=["mhlda", "tri-sat", "mllr-20"])
    assert products(tmp_path / "1") == products(tmp_path / "5")


def test_a_failed_write_keeps_earlier_results(asrkit, tiny_corpus, tmp_path):
    decode(tmp_path, inputs_of(tiny_corpus))
    before, archive = products(tmp_path), (tmp_path / "data/train/feats.ark").read_bytes()

    def little_space():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    options = options_of(inputs_of(tiny_corpus))
    message = asrkit("stage", 1, tmp_path, *options, "--redo", ok=False, preexec_fn=little_space).stderr
    assert "feats.ark: File too large" in message
    assert products(tmp_path) == before and (tmp_path / "data/train/feats.ark").read_bytes() == archive
    assert not any(path.is_file() for path in (tmp_path / ".asrkit/partial").rglob("*"))
    decode(tmp_path, inputs_of(tiny_corpus))
    assert products(tmp_path) == before


def test_damaged_files_are_rebuilt(tiny_corpus, tmp_path, redone):
    decode(tmp_path, inputs_of(tiny_corpus))
    redone()
    for name, step in [
        ("data/train/feats.ark", "data/train/feats"),
        ("train/base/acoustic.npz", "train/base"),
        ("exp/base/acoustic.npz", "exp/base"),
        ("train/decode-test/base@14,0/hypotheses.txt", "train/decode-test/base@14,0"),
    ]:
        whole = (tmp_path / name).read_bytes()
        os.truncate(tmp_path / name, len(whole) // 2)
        decode(tmp_path, inputs_of(tiny_corpus))
        assert redone() - {"exp/base/tuned"} == {step} and (tmp_path / name).read_bytes() == whole
    os.truncate(tmp_path / ".asrkit/steps/train+base.json", 10)
    decode(tmp_path, inputs_of(tiny_corpus))
    assert redone() == {"train/base"}


def test_a_second_run_is_refused_until_the_first_dies(tiny_corpus, tmp_path):
    options = ["--recipe", "custom", *options_of(inputs_of(tiny_corpus)), "--work-dir", tmp_path]
    first = started([ROOT / "run.sh", *options], (tmp_path, "data"))
    try:
        os.killpg(first.pid, signal.SIGSTOP)
        assert "another run is using this folder" in shell(*options, ok=False).stderr
    finally:
        killed(first)
    assert "Stage 0" in shell(*options, "--stop-stage", 0).stderr


def test_a_change_redoes_what_depends_on_it(tiny_corpus, tmp_path, redone):
    sets = {}
    for name in ("train", "test"):
        samples = soundfile.read(read_data_dir(tiny_corpus / name)[0].audio.path)[0]
        sets[name] = with_audio(tiny_corpus / name, tmp_path / name, samples)[0]
    lexicon, lm = tmp_path / "lexicon.txt", unigram(tmp_path / "lm.arpa", ["MOON", "SHIP"])
    shutil.copy(tiny_corpus / "lexicon.txt", lexicon)
    inputs, settings = inputs_of(tiny_corpus, lm=lm, lexicon=lexicon, **sets), {"systems": ["base", "hlda"]}
    decoding = {"train/decode-test/base@14,0", "train/decode-test/hlda@14,0"}
    hlda = {"train/transform-hlda", "train/hlda", "train/decode-test/hlda@14,0"}
    training = {"train/base"} | hlda | decoding
    watched = training | {f"data/{name}/feats" for name in ("train", "dev", "test")}

    def again():
        decode(tmp_path / "work", inputs, **settings)
        return redone()

    def reverse(path):
        """Change audio, but neither its size nor its time."""
        status = path.stat()
        soundfile.write(path, soundfile.read(path)[0][::-1], 16000)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    assert again() >= watched
    assert not again()
    reverse(tmp_path / "test.wav")
    assert again() & watched == {"data/test/feats"} | decoding
    reverse(tmp_path / "train.wav")
    assert again() & watched == {"data/train/feats"} | training
    text = sets["train"] / "text"
    text.write_text(text.read_text().replace("MOON", "NOON", 1))
    assert again() & watched == training
    lexicon.write_text(lexicon.read_text() + "SHOTS SH AA T S\n")
    assert again() & watched == decoding
    lexicon.write_text(lexicon.read_text() + "MOON M AH N\n")
    assert again() & watched == training
    unigram(lm, ["MOON", "SHOTS"])
    assert again() & watched == decoding
    settings["hlda"] = {"iterations": 2}
    assert again() & watched == hlda
    settings["decode"] = {"beam": 150}
    assert again() & watched == decoding
    decode(tmp_path / "fresh", inputs, **settings)
    assert products(tmp_path / "work") == products(tmp_path / "fresh")


def test_new_development_transcripts_reach_the_results(tiny_corpus, tmp_path):
    run(tmp_path, inputs_of(tiny_corpus), 6)
    before = results(tmp_path)["systems"][0]["dev_wer"]
    dev = rewrite(tiny_corpus / "dev", tmp_path / "other", lambda item: item._replace(words=("MOON",)))
    run(tmp_path, inputs_of(tiny_corpus, dev=dev), 6)
    assert before < 50 and results(tmp_path)["systems"][0]["dev_wer"] > 80


def test_a_changed_file_behind_a_range_or_a_quoted_command_is_noticed(tiny_corpus, tmp_path):
    first, wav = read_data_dir(tiny_corpus / "train")[0], tmp_path / "my take.wav"
    ranged = feature_dir(tmp_path / "ranged", [first], [np.zeros((9, 13))])
    (ranged / "feats.scp").write_text((ranged / "feats.scp").read_text().strip() + "[0:4]\n")
    command = AudioSource(f"cat '{wav}'", True)
    piped = rewrite(
        tiny_corpus / "train", tmp_path / "piped", lambda u: u._replace(audio=command) if u == first else None
    )
    for value in (1, 2):
        feature_dir(tmp_path / "new", [first], [np.full((9, 13), float(value))])
        shutil.copy(tmp_path / "new/given.ark", ranged)
        soundfile.write(wav, np.zeros(240 + 1600 * value), 16000)
        run(tmp_path / "work", inputs_of(tiny_corpus, (), train=piped, test=ranged), 1, audio={"allow_pipes": True})
        stored = {name: next(read_matrices(tmp_path / f"work/data/{name}/feats.ark"))[1] for name in ("train", "test")}
        assert len(stored["train"]) == 10 * value and np.array_equal(stored["test"], np.full((5, 13), value))


def test_a_users_files_are_never_removed_or_replaced(tiny_corpus, tmp_path):
    inputs = inputs_of(tiny_corpus)
    run(tmp_path, inputs, 6)
    own = [tmp_path / name for name in ("exp/base/notes", "data/train/notes", "train/base/notes", "hyp/hlda.txt")]
    for path in own:
        path.write_text("mine")
    decode(tmp_path, inputs, cmn="none", audio={"allow_pipes": True}, corpus={"store_deltas": False})
    assert not (tmp_path / "data/train/deltas.ark").exists()
    with pytest.raises(AsrkitError, match=r"hlda\.txt: not written by asrkit"):
        run(tmp_path, inputs, 6, systems=["hlda"])
    assert all(path.read_text() == "mine" for path in own)
    with pytest.raises(AsrkitError, match="this run writes there"):
        run(tmp_path, inputs_of(tiny_corpus, train=tmp_path / "data/train"))


def test_a_work_folder_that_holds_the_users_data(tiny_corpus, tmp_path):
    shutil.copytree(tiny_corpus / "test", tmp_path / "kaldi/data/test")
    with pytest.raises(AsrkitError, match="already holds data"):
        claim(tmp_path / "kaldi")
    assert [path.name for path in (tmp_path / "kaldi").iterdir()] == ["data"]

    own = shutil.copytree(tiny_corpus / "test", tmp_path / "work/mine")
    before = {path: path.read_bytes() for path in own.iterdir()}
    os.close(claim(tmp_path / "work"))
    run(tmp_path / "work", inputs_of(tiny_corpus, test=own), 1)
    assert {path: path.read_bytes() for path in own.iterdir()} == before


def test_a_stage_runs_earlier_ones_first_and_redoes_later_ones_once(tiny_corpus, tmp_path, redone, caplog):
    caplog.set_level(logging.INFO, "asrkit")
    inputs = inputs_of(tiny_corpus, ("train", "test", "adapt"))
    systems = ["hlda", "tri-mmi", "basis-fmllr", "mllr-20", "best-adapted"]
    run(tmp_path, inputs, 3, redo=True, systems=systems)
    assert [line[:7] for line in caplog.messages if "runs first" in line] == ["Stage 0", "Stage 1", "Stage 2"]
    run(tmp_path, inputs, 5, systems=systems)
    everything, before = redone(), products(tmp_path)
    caplog.clear()
    for stage in (3, 4, 5):
        run(tmp_path, inputs, stage, redo=True, systems=systems)
    early = {"train/base", "train/base/unaligned", "train/alignment-base", "train/words", "exp/base"}
    early |= {name for name in everything if name.startswith(("data/", "train/shared-audio")) and "~" not in name}
    assert redone() == everything - early and products(tmp_path) == before
    assert not [line for line in caplog.messages if "runs first" in line]


def test_edited_products_are_kept_and_named(tiny_corpus, tmp_path, caplog):
    run(tmp_path, inputs_of(tiny_corpus), 6)
    edits = {
        name: (tmp_path / name).read_text() + "MINE 1.0 M AA N\n" for name in ("RESULTS.md", "exp/base/lexiconp.txt")
    }
    for name, text in edits.items():
        (tmp_path / name).write_text(text)
    run(tmp_path, inputs_of(tiny_corpus), 6, cmn="none")
    for name, text in edits.items():
        (kept,) = tmp_path.glob(f"kept/*/{name}")
        assert kept.read_text() == text and "MINE" not in (tmp_path / name).read_text()
        assert any(name in line and str(tmp_path / "kept") in line for line in caplog.messages)


def test_an_edit_to_a_prepared_lexicon_stays_in_use(tmp_path):
    def prepare(*options):
        command = [sys.executable, ROOT / "local/prepare_demo.py", tmp_path, "--size", "tiny", *options]
        return subprocess.run(command, check=True, capture_output=True, text=True).stderr

    prepare()
    for name in ("lexicon.txt", "test/text"):
        (tmp_path / name).write_text("mine")
    assert "Using your edited" in prepare() and (tmp_path / "test/text").read_text() == "mine"
    assert "kept in" in prepare("--seed", "1") and (tmp_path / "test/kept/1/text").read_text() == "mine"
    assert (tmp_path / "lexicon.txt").read_text() == "mine"


def test_a_second_corpus_does_not_replace_the_first_ones_models(tiny_corpus, tmp_path, caplog):
    work, keys = tmp_path / "work", count()
    run(work, inputs_of(tiny_corpus), 6)
    fewer = rewrite(tiny_corpus / "train", tmp_path / "fewer", lambda item: item if next(keys) % 10 else None)
    run(work, inputs_of(tiny_corpus, train=fewer), 6)
    assert not (work / "kept").exists()
    before = products(work)
    run(work, inputs_of(tiny_corpus, ("test",), train=tiny_corpus / "dev"), 6)
    assert products(work / "kept/1") == before != products(work) and (work / "kept/1/results.json").exists()
    assert str(work / "kept/1") in caplog.text
