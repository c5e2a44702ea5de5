"""Running the Montreal Forced Aligner on local files alone."""

import json
import os
from pathlib import Path

from measure import Usage, measure


def mfa_train(prefix: Path, corpus: Path, lexicon: Path, work: Path, jobs: int) -> Usage:
    """`mfa train` as it comes, which writes TextGrids into `work`/aligned. A finished run is not repeated.

    `prefix` is its conda environment.
    """
    record = work / "usage.json"
    if not record.exists():
        work.mkdir(parents=True, exist_ok=True)
        command = [prefix / "bin/mfa", "train", corpus, lexicon, work / "model.zip", "--num_jobs", jobs]
        # A verbose run would look for a newer release online. An empty root folder holds no user's settings.
        command += ["--output_directory", work / "aligned", "--no_verbose", "--no_use_postgres", "--overwrite"]
        settings = {"PATH": f"{prefix / 'bin'}:{os.environ['PATH']}", "MFA_ROOT_DIR": str(work / "root")}
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | settings
        record.write_text(json.dumps(measure(command, env=environment)))
    return Usage(*json.loads(record.read_text()))
