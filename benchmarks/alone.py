"""Timings that have no Kaldi counterpart: kernels, compiling, hmmlearn and long training sets."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from measure import ASRKIT, ROOT, measure
from threadpoolctl import threadpool_limits

from asrkit.data.datadir import read_data_dir, read_table, write_data_dir
from asrkit.features.extraction import all_features
from asrkit.features.mfcc import MfccConfig
from asrkit.features.pipeline import FeaturePipeline
from asrkit.gmm.mixtures import Gmm
from asrkit.gmm.stats import Assignment, accumulate
from asrkit.hmm.graph import expand
from asrkit.hmm.networks import vocabulary_network
from asrkit.hmm.search import SearchOptions, search
from asrkit.io.audio import AudioConfig
from asrkit.jobs import Jobs
from asrkit.lang.lexicon import Pronunciation, phones_of
from asrkit.model.acoustic import AcousticModel
from asrkit.model.shards import Clip, make_shards
from asrkit.model.train import TrainConfig, Training, train
from asrkit.model.whole_word import WholeWordConfig, train_word
from asrkit.transforms.stats import ClassStats

Row = dict[str, Any]


def _seconds(action: Callable[[], object], repeats: int = 5) -> float:
    def once() -> float:
        started = time.perf_counter()
        action()
        return time.perf_counter() - started

    with threadpool_limits(1):
        return min(once() for _ in range(repeats))


def kernels() -> Iterator[Row]:
    """Useful float operations a second on one core, on random numbers, as a share of a float32 matrix product's."""
    rng, frames, dim, mixtures = np.random.default_rng(0), 20_000, 39, 16
    square = rng.random((1500, 1500), np.float32)
    peak = 2 * 1500**3 / _seconds(lambda: square @ square)
    lexicon = {str(n): [Pronunciation((f"p{n}",))] for n in range(33)}
    model = AcousticModel.untrained(phones_of(lexicon), FeaturePipeline.spliced(dim, 0))
    pdfs, size = model.tree.n_pdfs, model.tree.n_pdfs * mixtures
    gmm = Gmm(
        np.arange(pdfs + 1) * mixtures, np.full(size, 1 / mixtures), rng.normal(size=(size, dim)), np.ones((size, dim))
    )
    model = AcousticModel(model.phones, model.pipeline, model.tree, gmm, model.self_loop)
    graph = expand(vocabulary_network(list(lexicon), [0.0] * 33, lexicon, model.phones, loop=True)[0], model.tree)
    data, wide, labels = (
        rng.random((frames, dim), np.float32),
        rng.random((frames, 117), np.float32),
        rng.integers(pdfs, size=frames),
    )
    assignment, unpruned = Assignment.of(labels, pdfs), SearchOptions(1e6, 10**6, 1.0, 0.0, 0)
    work = {
        "likelihoods of all pdfs, with the search": (
            4 * dim * size,
            lambda: search(graph, model.acoustics, data, np.array([0, frames]), unpruned),
        ),
        "mixture statistics": (4 * dim * mixtures, lambda: accumulate(gmm, data, assignment)),
        "117-dimensional class statistics, float64": (117**2, lambda: ClassStats(pdfs, 117).add(wide, labels)),
    }
    yield {"work": "float32 matrix product", "gflops": round(peak / 1e9, 1)}
    for name, (operations, action) in work.items():
        rate = operations * frames / _seconds(action)
        yield {"work": name, "gflops": round(rate / 1e9, 1), "share": round(rate / peak, 2)}


def demo(folder: Path) -> Iterator[Row]:
    """The demo with nothing compiled, and again in a new folder."""
    shutil.rmtree(folder, ignore_errors=True)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "compiled")}
    for run in ("first", "later"):
        usage = measure([ROOT / "run.sh", "--work-dir", folder / run], env=environment)
        yield {"work": f"demo, {run} run", "seconds": round(usage.seconds, 1), "peak_mb": round(usage.peak_mb)}


def whole_words(data: Path, n_words: int = 5, states: int = 15) -> Iterator[Row]:
    """The same words, states, mixtures and number of updates, on one thread, in one process. Ours aligns by Viterbi."""
    utterances = read_data_dir(data)
    words = sorted({item.words[0] for item in utterances})[:n_words]
    utterances = [item for item in utterances if item.words[0] in words]
    matrices = all_features(utterances, MfccConfig(), AudioConfig(), Jobs())
    clips = [Clip.of(u.id, matrix, u.words, u.speaker) for u, matrix in zip(utterances, matrices, strict=True)]
    lexicon = {word: [Pronunciation(tuple(f"{word}{n}" for n in range(states // 3)))] for word in words}
    pipeline, config = FeaturePipeline.deltas(13), WholeWordConfig()
    start = Training(AcousticModel.untrained(phones_of(lexicon), pipeline))
    schedule = TrainConfig(
        mixtures=config.mixtures, silence_mixtures=0, flat_passes=1, passes=config.iterations, updates=1
    )
    examples = [[pipeline.apply(clip.source) for clip in clips if clip.words[0] == word] for word in words]
    floor = 0.01 * np.vstack(examples[0]).var(axis=0)
    ours = _seconds(lambda: train(start, make_shards(clips, lexicon), None, schedule, Jobs(1)), 2)
    train_word(examples[0][:2], states, floor, config)
    theirs = _seconds(lambda: [train_word(each, states, floor, config) for each in examples], 1)
    yield {
        "work": "whole-word training",
        "seconds": round(ours, 2),
        "peer_seconds": round(theirs, 2),
        "speedup": round(theirs / ours, 1),
    }


def scale(data: Path, features: Path, folder: Path, hours: tuple[int, ...] = (10, 100)) -> Iterator[Row]:
    """Stages 1 and 2 on a corpus repeated under new ids, with a short schedule that ends at full size."""
    utterances, entries = read_data_dir(data / "train"), read_table(features / "feats.scp")
    own_hours = (features / "feats.ark").stat().st_size / (13 * 4 * 360_000)
    for wanted in hours:
        place, count = folder / f"{wanted}h", round(len(utterances) * wanted / own_hours)
        shutil.rmtree(place, ignore_errors=True)
        copies = []
        for index in range(count):
            turn, item = index // len(utterances), utterances[index % len(utterances)]
            name = f"{turn}-{item.id}"
            copies.append(
                item._replace(
                    id=name, recording=name, speaker=f"{turn}-{item.speaker}", audio=None, features=entries[item.id]
                )
            )
        write_data_dir(place / "train", copies)
        write_data_dir(place / "test", copies[:1])
        (place / "settings.toml").write_text(
            "[corpus]\nstore_deltas = false\n[train]\nflat_passes = 2\npasses = 2\nupdates = 2\n"
        )
        options = ["--train-dir", place / "train", "--test-dir", place / "test", "--lexicon", data / "lexicon.txt"]
        for stage in (1, 2):
            usage = measure([*ASRKIT, "stage", stage, place / "work", "--config", place / "settings.toml", *options])
            yield {
                "work": f"stage {stage}, {wanted} hours",
                "seconds": round(usage.seconds, 1),
                "peak_mb": round(usage.peak_mb),
            }
        shutil.rmtree(place)


def recipe(name: str, source: Path, folder: Path, systems: str) -> tuple[Any, dict[str, float]]:
    """A recipe from audio to table: its usage, and each system's error rate."""
    shutil.rmtree(folder, ignore_errors=True)
    options = ["--recipe", name, "--corpus-dir", source, "--systems", systems, "--work-dir", folder, "--stop-stage", 6]
    usage = measure([ROOT / "run.sh", *options])
    return usage, {
        row["name"]: round(row["wer"], 2) for row in json.loads((folder / "results.json").read_text())["systems"]
    }
