"""Train and align beside the Montreal Forced Aligner (MFA) 3.3.9: errors of phone boundaries, time and memory.

    micromamba create -p mfa -c conda-forge montreal-forced-aligner=3.3.9
    python benchmarks/boundaries.py WORK --mfa mfa --timit TIMIT_SAMPLE --field-words FIELD_WORDS --librispeech PART

Any corpus, and MFA, may be left out. TIMIT_SAMPLE has a folder for each speaker. FIELD_WORDS has lexicon.txt, and
audio/ and labels/ with a folder for each language. PART is such as train-clean-5. MFA's finished runs in WORK are not
repeated. Prints JSON.
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
from boundaries_corpora import LabelledCorpus, field_words, librispeech, read_phone_tiers, timit_sample
from measure import ASRKIT, Usage, measure, versus
from mfa import MONOPHONES, mfa_train

from asrkit.scoring.boundaries import boundary_errors

_RESAMPLES = 2000


def errors(corpus: LabelledCorpus, aligned: Path, half: str) -> dict[str, object]:
    """Over the recordings that were aligned. The 95% intervals resample speakers, then each one's recordings."""
    found, speakers = read_phone_tiers(aligned), corpus.speakers(half)
    keys = [key for key in corpus.labels if key.partition("/")[0] in speakers]
    sums: dict[str, list[tuple[float, float, int]]] = {}
    for key in filter(found.__contains__, keys):
        sizes = np.abs(boundary_errors(corpus.labels[key], found[key]).errors_ms)
        sums.setdefault(key.partition("/")[0], []).append((sizes.sum(), 100 * np.sum(sizes <= 20 + 1e-6), sizes.size))
    tables, rng = list(map(np.array, sums.values())), np.random.default_rng(0)
    resampled = np.zeros((_RESAMPLES, 3))
    for row in resampled:
        for index in rng.integers(len(tables), size=len(tables)):
            row += rng.choice(tables[index], len(tables[index])).sum(axis=0)
    total, limits = np.vstack(tables).sum(axis=0), np.percentile(resampled[:, :2].T / resampled[:, 2], [2.5, 97.5], 1)
    mean, within = np.vstack([total[:2] / total[2], limits]).T.round(1).tolist()
    counts = {"recordings": len(keys), "aligned": sum(map(len, tables)), "boundaries": int(total[2])}
    return counts | {"mean_ms": mean, "percent_within_20_ms": within}


def asrkit_train(corpus: Path, lexicon: Path, work: Path, jobs: int) -> Usage:
    shutil.rmtree(work, ignore_errors=True)
    outputs = [work / "model", "--align", work / "aligned"]
    return measure([*ASRKIT, "train", corpus, *outputs, "--lexicon", lexicon, "--nj", jobs])


def asrkit_english(corpus: Path, work: Path, jobs: int) -> Usage:
    shutil.rmtree(work, ignore_errors=True)
    return measure([*ASRKIT, "align", "english", corpus, work / "aligned", "--nj", jobs])


def accuracy(corpus: LabelledCorpus, work: Path, options: argparse.Namespace, is_english: bool) -> dict[str, object]:
    """Both aligners train on the whole corpus, without its labels."""
    runs = {"asrkit": asrkit_train(corpus.audio, corpus.lexicon, work / "asrkit", options.jobs)}
    if is_english:
        runs["english"] = asrkit_english(corpus.audio, work / "english", options.jobs)
    if options.mfa:
        for name, schedule in {"mfa": None, "mfa-monophones": MONOPHONES}.items():
            runs[name] = mfa_train(
                options.mfa.resolve(), corpus.audio, corpus.lexicon, work / name, options.jobs, schedule
            )
    return {
        name: errors(corpus, work / name / "aligned", options.half) | usage._asdict() for name, usage in runs.items()
    }


def speed(work: Path, options: argparse.Namespace) -> dict[str, object]:
    corpus, lexicon = librispeech(options.librispeech, work, options.minutes)
    ours = asrkit_train(corpus, lexicon, work / "asrkit", options.jobs)
    result: dict[str, object] = {"asrkit": ours._asdict()}
    result["english"] = asrkit_english(corpus, work / "english", options.jobs)._asdict()
    if options.mfa:
        theirs = mfa_train(options.mfa.resolve(), corpus, lexicon, work / "mfa", options.jobs)
        result |= {"mfa": theirs._asdict(), "versus": versus(ours, theirs)}
    return result | {"textgrids": {path.parent.name: len(read_phone_tiers(path)) for path in work.glob("*/aligned")}}


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("work", "--mfa", "--timit", "--field-words", "--librispeech"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--half", choices=["dev", "test"], default="test", help="Of the speakers, to score.")
    parser.add_argument("--minutes", type=float, default=60, help="Of LibriSpeech.")
    parser.add_argument("--jobs", type=int, default=2, help="For each aligner.")
    options = parser.parse_args()
    work, results = options.work.resolve(), {}
    if options.timit:
        results["timit"] = accuracy(timit_sample(options.timit, work / "timit"), work / "timit", options, True)
    if options.field_words:
        results["field-words"] = accuracy(field_words(options.field_words), work / "field", options, False)
    if options.librispeech:
        results["librispeech"] = speed(work / f"librispeech-{options.minutes:g}", options)
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
