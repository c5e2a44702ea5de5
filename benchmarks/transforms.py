"""Time transform statistics beside Kaldi's `acc-lda` and `gmm-acc-mllt`, and time the estimates.

    KALDI_BIN=... python benchmarks/transforms.py KALDI_EXP_DIR

The folder holds `data/train` and `exp/mono_ali` from Kaldi's recipe. Every time is of whole
processes, start-up included. Both sides start from the stored MFCCs, CMVN statistics and ready-made labels, and may
use every core: Kaldi as one job for each, asrkit as one command.

Kaldi's programs can drop frames or Gaussians at random. `acc-lda` is timed counting every frame, as asrkit does, and
with the `--rand-prune=4` of `train_lda_mllt.sh`. `gmm-acc-mllt` is timed only with that, as it is very slow without;
it also scores each frame's Gaussians, whereas asrkit's classes are the labels given, here pdfs.
"""

import json
import os
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any

import click
from measure import measure, side_by_side

from asrkit.jobs import available_cores

REPEATS = 2
LONG_SECONDS = 3  # A run this long is steady enough to time once.
ASRKIT = f"{shlex.quote(sys.executable)} -m asrkit"
CMVN = "--cmvn scp:data/cmvn.scp --utt2spk data/utt2spk"


def _shell(scripts: list[str], folder: Path) -> tuple[float, float]:
    """Run scripts side by side, and return the seconds of wall clock and of CPU."""
    path = os.pathsep.join(filter(None, [os.environ.get("KALDI_BIN"), os.environ["PATH"]]))
    environment = {**os.environ, "PATH": path, "LC_ALL": "C", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    usage = measure(["bash", "-eo", "pipefail", "-c", side_by_side(scripts)], cwd=folder, env=environment)
    return usage.seconds, usage.cpu_seconds


def _best(scripts: list[str], folder: Path) -> tuple[float, float]:
    times = [_shell(scripts, folder)]
    while len(times) < REPEATS and times[0][0] < LONG_SECONDS:
        times.append(_shell(scripts, folder))
    return min(times)


def _prepare(kaldi_exp_dir: Path, folder: Path) -> range:
    """Link the inputs, write labels for both sides, and split the data into a part for each core."""
    for name, target in {"data": "data/train", "ali": "exp/mono_ali"}.items():
        (folder / name).symlink_to(kaldi_exp_dir.resolve() / target)
    _shell(["gunzip -c ali/ali.*.gz > ali.ark; ali-to-pdf ali/final.mdl ark:ali.ark ark:ali.pdf"], folder)
    _shell(["ali-to-post ark:ali.ark ark,scp:ali.post,ali.post.scp"], folder)
    lines = (folder / "data/feats.scp").read_text().splitlines(keepends=True)
    # The experiment may treat each utterance as a speaker; ids begin with the real one.
    keys = [line.split()[0] for line in lines]
    (folder / "utt2spk").write_text("".join(f"{key} {key.split('-')[0]}\n" for key in keys))
    parts = range(available_cores())
    for part in parts:
        (folder / f"{part}.scp").write_text("".join(lines[part :: len(parts)]))
    return parts


def _kaldi_job(name: str, part: int, prune: float) -> str:
    expand = "splice-feats" if name == "acc-lda" else "add-deltas"
    return (
        f"apply-cmvn --utt2spk=ark:data/utt2spk scp:data/cmvn.scp scp:{part}.scp ark:- | {expand} ark:- ark:- | "
        f"{name} --rand-prune={prune} ali/final.mdl ark:- scp:ali.post.scp {part}.acc"
    )


def run(kaldi_exp_dir: Path, scratch: Path) -> list[dict[str, Any]]:
    """One row for each comparison with Kaldi, and one for each estimate."""
    rows: list[dict[str, Any]] = []
    Path(scratch).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as temporary:
        folder = Path(temporary)
        parts = _prepare(Path(kaldi_exp_dir), folder)
        for name, option, prunes in (("acc-lda", "--splice 4", (0, 4)), ("gmm-acc-mllt", "--deltas", (4,))):
            wall, cpu = _best([f"{ASRKIT} acc-stats {CMVN} {option} scp:data/feats.scp ark:ali.pdf stats"], folder)
            for prune in prunes:
                kaldi_wall, kaldi_cpu = _best([_kaldi_job(name, part, prune) for part in parts], folder)
                rows.append(
                    {
                        "name": f"statistics beside {name} --rand-prune={prune:g}",
                        "seconds": wall,
                        "cpu_seconds": cpu,
                        "kaldi_seconds": kaldi_wall,
                        "kaldi_cpu_seconds": kaldi_cpu,
                        "speedup": kaldi_wall / wall,
                    }
                )
        for dim, option, target in ((39, "--deltas", 1), (117, "--splice 4", 10)):
            inputs = "--environment utt2spk scp:data/feats.scp ark:ali.pdf"
            _shell([f"{ASRKIT} acc-stats {CMVN} {option} {inputs} stats"], folder)
            for form in ("diagonal", "full"):
                wall, cpu = _best([f"{ASRKIT} estimate-from-stats --method mhlda --form {form} stats out.mat"], folder)
                name = f"MHLDA estimate, {dim} dimensions, {form}"
                rows.append({"name": name, "seconds": wall, "cpu_seconds": cpu, "target_seconds": target})
    return rows


@click.command(help=__doc__)
@click.argument("kaldi_exp_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(kaldi_exp_dir: Path) -> None:
    for row in run(kaldi_exp_dir, Path(tempfile.gettempdir())):
        click.echo(json.dumps(row))


if __name__ == "__main__":
    main()
