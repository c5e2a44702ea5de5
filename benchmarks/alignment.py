"""Align the TIMIT sample beside PocketSphinx, as whole processes on one thread each, and time asrkit's start-up.

    pip install pocketsphinx
    python benchmarks/alignment.py english TIMIT_SAMPLE

TIMIT_SAMPLE has a folder for each speaker, with .wav and .wrd files. Both sides get the words of the .wrd files, and
are judged at each word's start and end on the sentences that both align. Prints JSON; times are the best of three.
"""

import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile
from measure import ASRKIT, fastest

TIMIT_RATE = 16000
TOLERANCE_MS = 25
REPEATS = 3
# PocketSphinx needs a second pass to time phones, which asrkit always does.
POCKETSPHINX = """
import sys, wave
from pathlib import Path
from pocketsphinx import Decoder

def run(samples):
    decoder.start_utt()
    decoder.process_raw(samples, full_utt=True)
    decoder.end_utt()

decoder = Decoder(samprate=16000, lm=None, bestpath=False, loglevel="FATAL")
with open(sys.argv[2], "w") as ctm:
    for path in sorted(Path(sys.argv[1]).glob("*.wav")):
        with wave.open(str(path)) as audio:
            samples = audio.readframes(audio.getnframes())
        try:
            decoder.set_align_text(path.with_suffix(".txt").read_text())
            run(samples)
            words = [(s.word, s.start_frame, s.end_frame + 1 - s.start_frame) for s in decoder.seg() or ()]
            if sys.argv[3] == "phones":
                decoder.set_alignment()
                run(samples)
                words = [(word.name, word.start, word.duration) for word in decoder.get_alignment()]
        except RuntimeError:
            continue
        for word, start, frames in words:
            if word[0] not in "<[(":
                print(path.stem, 1, start / 100, frames / 100, word, file=ctm)
"""

Times = dict[str, list[tuple[float, float]]]


def prepare(timit_sample: Path, folder: Path) -> Times:
    """Write audio and transcripts into one folder, and return TIMIT's word times."""
    folder.mkdir(parents=True, exist_ok=True)
    truth = {}
    for path in sorted(timit_sample.glob("*/*.wrd")):
        key, rows = f"{path.parent.name}-{path.stem}", [line.split() for line in path.read_text().splitlines()]
        soundfile.write(folder / f"{key}.wav", *soundfile.read(path.with_suffix(".wav"), dtype="int16"))  # from SPHERE
        (folder / f"{key}.txt").write_text(" ".join(word for _, _, word in rows))
        truth[key] = [(int(start) / TIMIT_RATE, int(end) / TIMIT_RATE) for start, end, _ in rows]
    return truth


def read_ctm(path: Path) -> Times:
    times = defaultdict(list)
    for key, _, start, duration, _ in map(str.split, path.read_text().splitlines()):
        times[key].append((float(start), float(start) + float(duration)))
    return times


def run(model: Path, timit_sample: Path, scratch: Path) -> list[dict]:
    """A row for each aligner, then one for each start-up time."""
    data, out = scratch / "timit", scratch / "aligned"
    truth = prepare(timit_sample, data)
    aligners = {"asrkit align": ([*ASRKIT, "align", model, data, out, "--nj", 1], out / "words.ctm")}
    for name, detail in (("PocketSphinx, words and phones", "phones"), ("PocketSphinx, words only", "words")):
        ctm = scratch / f"pocketsphinx-{detail}.ctm"
        aligners[name] = [sys.executable, "-c", POCKETSPHINX, data, ctm, detail], ctm
    rows = [{"name": name, **fastest(command, REPEATS)._asdict()} for name, (command, _) in aligners.items()]
    found = [read_ctm(ctm) for _, ctm in aligners.values()]
    aligned = [{key for key in truth if len(times[key]) == len(truth[key])} for times in found]
    common = sorted(set.intersection(*aligned))
    for row, times, own in zip(rows, found, aligned, strict=True):
        errors = 1000 * np.abs(np.concatenate([np.subtract(times[key], truth[key]) for key in common]))
        row |= {"sentences": len(truth), "aligned": len(own), "judged": len(common), "boundaries": errors.size}
        row |= {"percent_within_25_ms": 100 * float(np.mean(errors <= TOLERANCE_MS + 1e-6))}
        row |= {"mean_error_ms": float(errors.mean())}
    starts = {
        "asrkit --help": ["--help"],
        "asrkit transcribe, one file": ["transcribe", model, min(data.glob("*.wav"))],
    }
    return rows + [
        {"name": name, **fastest([*ASRKIT, *arguments], REPEATS)._asdict()} for name, arguments in starts.items()
    ]


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        print(json.dumps(run(Path(sys.argv[1]), Path(sys.argv[2]), Path(temporary)), indent=1))
