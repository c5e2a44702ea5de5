"""Running the Montreal Forced Aligner on local files alone."""

import json
import os
from pathlib import Path

from measure import Usage, measure

# The first block of its own schedule. The later ones are sized for many hours.
MONOPHONES = "training:\n  - monophone:\n      subset: 10000\n      boost_silence: 1.25\n"


def mfa_train(prefix: Path, corpus: Path, lexicon: Path, work: Path, jobs: int, schedule: str | None = None) -> Usage:
    """`mfa train` as it comes, which writes TextGrids into `work`/aligned. A finished run is not repeated.

    `prefix` is its conda environment, and `schedule` the YAML of another list of training blocks.
    """
    record = work / "usage.json"
    if not record.exists():
        work.mkdir(parents=True, exist_ok=True)
        command = [prefix / "bin/mfa", "train", corpus, lexicon, work / "model.zip", "--num_jobs", jobs]
        # A verbose run would look for a newer release online. An empty root folder holds no user's settings.
        command += ["--output_directory", work / "aligned", "--no_verbose", "--no_use_postgres", "--overwrite"]
        if schedule:
            (work / "schedule.yaml").write_text(schedule)
            command += ["--config_path", work / "schedule.yaml"]
        settings = {"PATH": f"{prefix / 'bin'}:{os.environ['PATH']}", "MFA_ROOT_DIR": str(work / "root")}
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | settings
        record.write_text(json.dumps(measure(command, env=environment)))
    return Usage(*json.loads(record.read_text()))
