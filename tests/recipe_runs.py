"""Running the recipe on small corpora, in this process or through run.sh."""

import json
import os
import subprocess
import sys
from pathlib import Path

from asrkit.corpus.config import CorpusFiles
from asrkit.data.datadir import read_data_dir, write_data_dir
from asrkit.jobs import Jobs, one_blas_thread
from asrkit.recipe.settings import load_settings
from asrkit.recipe.stages import Recipe
from asrkit.workdir.steps import WorkDir

ROOT = Path(__file__).parents[1]
QUICK = Path(__file__).with_name("quick.toml")
ENVIRONMENT = os.environ | {"ASRKIT_PYTHON": sys.executable}


def inputs_of(corpus, sets=("train", "dev", "test"), lm=None, **others):
    lexicon = others.pop("lexicon", corpus / "lexicon.txt")
    return CorpusFiles({name: corpus / name for name in sets} | others, lexicon, lm)


def options_of(inputs):
    folders = [part for name, folder in inputs.sets.items() for part in (f"--{name}-dir", folder)]
    return [*folders, "--lexicon", inputs.lexicon, "--config", QUICK]


def run(work, inputs, stage=5, jobs=None, redo=False, given=(), **settings):
    """Run a stage and those before it, as the command does."""
    recipe = Recipe(inputs, load_settings([QUICK], settings), WorkDir(work), jobs or Jobs(2), given)
    with one_blas_thread():
        recipe.run(stage, stage, redo)
    return recipe


def decode(work, inputs, **options):
    """Each system's hypotheses. This spares the time that a report's plots take."""
    recipe = run(work, inputs, **options)
    with one_blas_thread():
        (experiment,) = recipe.grid
        return {name: experiment.test.hypotheses(experiment.tuned(name).system) for name in recipe.buildable}


def shell(*arguments, ok=True, root=ROOT, **options):
    command = [root / "run.sh", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **{"env": ENVIRONMENT} | options)
    assert (done.returncode == 0) == ok, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def rewrite(source, target, change=lambda item: item):
    """Copy a data directory's tables, changing each utterance, or dropping it for None."""
    write_data_dir(target, filter(None, map(change, read_data_dir(source))))
    return target


def transcripts(path):
    return {key: tuple(words) for key, *words in map(str.split, path.read_text().splitlines())}


def wrong_share(heard, data):
    references = transcripts(data / "text")
    assert heard.keys() == references.keys()
    return sum(heard[key] != words for key, words in references.items()) / len(references)


def results(work):
    return json.loads((work / "results.json").read_text())


def products(work):
    """The bytes of every model and hypothesis."""
    files = [path for part in ("exp", "hyp") for path in (work / part).rglob("*") if path.is_file()]
    assert files
    return {str(path.relative_to(work)): path.read_bytes() for path in files}
