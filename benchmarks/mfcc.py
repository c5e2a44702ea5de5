"""Time MFCCs from WAV files beside Kaldi's compute-mfcc-feats, as whole processes on one thread each.

    KALDI_BIN=/path/to/kaldi/bin python benchmarks/mfcc.py DATA

DATA is a data directory whose wav.scp lists 16 kHz, 16-bit WAV files. Both sides discard their features, and neither
dithers. Prints JSON: the best of three runs, and the largest difference in the first hundred files.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import kaldiio
import numpy as np

from asrkit.data.datadir import read_data_dir, write_data_dir
from asrkit.features.mfcc import MfccConfig, compute_mfcc, kaldi_mfcc_conf
from asrkit.io.audio import audio_info, read_audio

OURS = """
import sys
from asrkit.data.datadir import read_data_dir
from asrkit.features.mfcc import compute_mfcc
from asrkit.io.audio import read_audio
for utterance in read_data_dir(sys.argv[1], need_text=False):
    compute_mfcc(read_audio(utterance.audio, 16000))
"""


def run(command: list[str], folder: str) -> dict[str, float]:
    """Run a command and return what it took, in seconds."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    after, wall = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter() - start
    return {"user": after.ru_utime - before.ru_utime, "system": after.ru_stime - before.ru_stime, "wall": wall}


def main(data: Path) -> None:
    utterances = read_data_dir(data, need_text=False)
    audio = {utterance.id: utterance.audio for utterance in utterances if utterance.audio}
    kaldi = [str(Path(os.environ["KALDI_BIN"]) / "compute-mfcc-feats"), "--config=mfcc.conf"]
    with tempfile.TemporaryDirectory() as folder:
        write_data_dir(Path(folder, "all"), utterances)
        write_data_dir(Path(folder, "some"), utterances[:100])
        Path(folder, "mfcc.conf").write_text(kaldi_mfcc_conf(MfccConfig()))
        run([*kaldi, "scp:some/wav.scp", "ark:some.ark"], folder)
        difference = max(
            float(np.abs(compute_mfcc(read_audio(audio[key], 16000)) - features).max())
            for key, features in kaldiio.load_ark(f"{folder}/some.ark")
        )
        commands = {
            "kaldi": [*kaldi, "scp:all/wav.scp", "ark:/dev/null"],
            "asrkit": [sys.executable, "-c", OURS, "all"],
        }
        times = {
            name: min((run(command, folder) for _ in range(3)), key=lambda taken: taken["user"])
            for name, command in commands.items()
        }
    hours = sum(audio_info(source).seconds for source in audio.values()) / 3600
    speedup = {kind: times["kaldi"][kind] / times["asrkit"][kind] for kind in ("user", "wall")}
    print(json.dumps({"hours": hours, "seconds": times, "speedup": speedup, "largest_difference": difference}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
