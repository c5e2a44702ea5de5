import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def asrkit():
    """Run the command as a user would. `ok=False` expects a clean refusal."""

    def run(*arguments, ok=True, **options):
        done = subprocess.run(
            [sys.executable, "-m", "asrkit", *map(str, arguments)], capture_output=True, text=True, **options
        )
        assert (done.returncode == 0) == ok, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def kaldi():
    """Run a bash command line with Kaldi's programs on the path, and return its output."""
    folder = os.environ.get("KALDI_BIN")
    if not folder or not (Path(folder) / "compute-mfcc-feats").exists():
        pytest.skip("KALDI_BIN does not name a folder of Kaldi's programs")

    def run(script, cwd=None):
        environment = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}", "LC_ALL": "C"}
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script], capture_output=True, text=True, cwd=cwd, env=environment
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def tiny_corpus(tmp_path_factory):
    """Synthetic speech: a folder with train, dev, test, adapt and lexicon.txt. Copy what a test changes."""
    folder = tmp_path_factory.mktemp("tiny")
    script = Path(__file__).parents[1] / "local/prepare_demo.py"
    subprocess.run([sys.executable, script, folder, "--size", "tiny"], check=True, capture_output=True)
    return folder
