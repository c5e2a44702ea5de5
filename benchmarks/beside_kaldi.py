"""Each step of asrkit's beside Kaldi's, on one corpus, as whole processes on the same cores."""

import json
import os
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import decoding
from kaldi import JOBS, Kaldi
from measure import ASRKIT, ROOT, Usage, fastest, measure, side_by_side, versus

from asrkit.data.datadir import read_data_dir, write_data_dir
from asrkit.io.files import write_text
from asrkit.lang.arpa import write_arpa
from asrkit.lang.lexicon import format_lexicon, read_lexicon
from asrkit.lang.ngram import estimate_ngram
from asrkit.scoring import score

Row = dict[str, Any]
VOCABULARY = 5000
DELTAS = "apply-cmvn --utt2spk=ark:data/train/utt2spk scp:data/train/cmvn.scp scp:{} ark:- | add-deltas ark:- ark:-"


class Comparison:
    """Both sides get the same WAV files, lexicon and grammar, and remove each utterance's mean."""

    def __init__(self, name: str, source: Path, folder: Path) -> None:
        self.name, self.data, self.work, self.kaldi = name, folder / "data", folder / "asrkit", Kaldi(folder / "kaldi")
        prepared = folder / "corpus"
        measure(
            [sys.executable, ROOT / "local" / f"prepare_{name.replace('-', '_')}.py", prepared, "--corpus-dir", source]
        )
        lexicon = read_lexicon(prepared / "lexicon.txt")
        train, test = (read_data_dir(prepared / part) for part in ("train", "test"))
        self.data.mkdir(exist_ok=True)
        arpa: Path | None = self.data / "lm.arpa"
        if name == "arabic-commands":
            # The 18 training speakers, and every round of the other 12.
            trained, arpa = {item.speaker for item in train}, None
            others = [*read_data_dir(prepared / "dev"), *read_data_dir(prepared / "adapt")]
            test += [item for item in others if item.speaker not in trained]
        elif name == "librispeech":
            train = [item for item in train if all(word in lexicon for word in item.words)]
            counts = Counter(word for item in train for word in item.words)
            lexicon, common = {word: lexicon[word] for word in counts}, dict(counts.most_common(VOCABULARY))
            test = [item for item in test if all(word in common for word in item.words)]
            # The trigram knows all the training text, so weights must be tuned on other speakers than those.
            tuning = set(sorted({item.speaker for item in test})[::2])
            dev, test = ([u for u in test if (u.speaker in tuning) == side] for side in (True, False))
            write_data_dir(self.data / "dev", dev)
            write_arpa(arpa, estimate_ngram(([word for word in item.words if word in common] for item in train), 3))
        else:
            shutil.copyfile(prepared / "lm.arpa", arpa)
        write_text(self.data / "lexicon.txt", format_lexicon(lexicon, probabilities=False))
        sets = {"train": [self.kaldi.plain_wav(u) for u in train], "test": [self.kaldi.plain_wav(u) for u in test]}
        for part, utterances in sets.items():
            write_data_dir(self.data / part, utterances)
        self.references = {item.id: item.words for item in test}
        alone = {part: [item._replace(speaker=item.id) for item in items] for part, items in sets.items()}
        self.kaldi_features = self.kaldi.prepare(alone | {"speakers": sets["train"]}, lexicon, arpa, per_speaker=True)
        self.options = ["--train-dir", self.data / "train", "--test-dir", self.data / "test", "--systems", "base"]
        self.options += ["--lexicon", self.data / "lexicon.txt", *(["--lm", arpa] if arpa else [])]
        self.options += ["--dev-dir", self.data / "dev"] if name == "librispeech" else []
        self.config = folder / "settings.toml"
        self.config.write_text("")
        measure([*ASRKIT, "stage", 2, self.work, *self.options])

    def row(self, work: str, ours: Usage, theirs: Usage, **more: Any) -> Row:
        return {"corpus": self.name, "work": work, **versus(ours, theirs), **more}

    def step(self, *arguments: object, repeats: int = 2) -> tuple[Usage, Any]:
        command = [sys.executable, ROOT / "benchmarks" / "one_step.py", self.work, self.data, self.config, *arguments]
        # The `asrkit` command does this for itself, before it loads NumPy.
        usage = fastest(command, repeats, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
        return usage, json.loads((self.work / "out" / "value.json").read_text())

    def in_parallel(self, name: str, script: str) -> Usage:
        """A Kaldi command line for each job, with JOB standing for its number."""
        return self.kaldi.run(name, side_by_side(script.replace("JOB", str(job + 1)) for job in range(JOBS)))

    def rate(self, errors: int) -> float:
        return round(100 * errors / sum(map(len, self.references.values())), 2)

    def mfcc(self) -> Iterator[Row]:
        self.kaldi.run("split", f"utils/split_data.sh data/train {JOBS}")
        script = (
            f"compute-mfcc-feats --use-energy=false --dither=0 scp:data/train/split{JOBS}/JOB/wav.scp ark:mfcc.JOB.ark"
        )
        runs = []
        for _ in range(2):
            shutil.rmtree(self.work / "mfcc", ignore_errors=True)
            runs.append(measure([*ASRKIT, "features", self.data / "train", self.work / "mfcc"]))
        yield self.row("MFCC", min(runs), self.in_parallel("mfcc", script))

    def mono(self) -> Iterator[Row]:
        theirs = self.kaldi.train("mono")
        ours = fastest([*ASRKIT, "stage", 2, self.work, "--redo", *self.options])
        measure([*ASRKIT, "stage", 6, self.work, *self.options])
        base = json.loads((self.work / "results.json").read_text())["systems"][0]
        peer_wer = score(self.references, self.kaldi.hypotheses("mono")).wer
        sizes = {"gaussians": base["gaussians"], "peer_gaussians": self.kaldi.size("mono")[1]}
        yield self.row("monophones", ours, theirs, wer=round(base["wer"], 2), peer_wer=round(peer_wer, 2), **sizes)

    def _train(self, name: str, size: tuple[int, int] | None = None) -> tuple[Usage, int]:
        if size:
            train = f"mixtures = {round(1.25 * size[1] / size[0])}\nframes_per_gaussian = 10"
            self.config.write_text(f"[tied]\npdfs = {size[0]}\nmin_frames = 20\n[tied.train]\n{train}\n")
        shutil.rmtree(self.work / "out" / name, ignore_errors=True)
        found = self.step("train", name, repeats=1)
        self.config.write_text("")
        return found

    def tied(self) -> Iterator[Row]:
        for system, name in (("tri", "tri"), ("lda-mllt", "tri-lda-mllt")):
            theirs = self.kaldi.train(system)
            ours, gaussians = self._train(name, self.kaldi.size(system))
            wer = self.rate(self.step("decode", self.work / "out" / name, repeats=1)[1])
            peer_wer = round(score(self.references, self.kaldi.hypotheses(system)).wer, 2)
            yield self.row(
                system,
                ours,
                theirs,
                wer=wer,
                peer_wer=peer_wer,
                gaussians=gaussians,
                peer_gaussians=self.kaldi.size(system)[1],
            )

    def sat(self) -> Iterator[Row]:
        self.kaldi.train("lda-mllt")
        self.kaldi.run(
            "align-speakers", f"steps/align_si.sh --nj {JOBS} data/speakers data/lang exp/lda-mllt exp/speakers_ali"
        )
        theirs = self.kaldi.run(
            "train-speakers", "steps/train_sat.sh 1800 9000 data/speakers data/lang exp/speakers_ali exp/sat"
        )
        ours, gaussians = self._train("tri-lda-mllt-sat", self.kaldi.size("sat"))
        yield self.row("sat", ours, theirs, gaussians=gaussians, peer_gaussians=self.kaldi.size("sat")[1])

    def adaptation(self) -> Iterator[Row]:
        yield self.row("alignment", self.step("align")[0], self.kaldi.align("mono"))
        self.kaldi.run(
            "posteriors",
            f"utils/split_data.sh data/speakers {JOBS}; "
            "gunzip -c exp/mono_ali/ali.*.gz | ali-to-post ark:- ark,scp:post.ark,post.scp; "
            "gmm-make-regtree --max-leaves=16 exp/mono/final.mdl regtree",
        )
        part = f"data/speakers/split{JOBS}/JOB"
        inputs = f"--spk2utt=ark:{part}/spk2utt exp/mono/final.mdl ark,s,cs:- scp:post.scp"
        for action, program in (
            ("mllr", f"gmm-est-regtree-mllr {inputs} regtree"),
            ("fmllr", f"gmm-est-fmllr {inputs}"),
        ):
            theirs = self.in_parallel(action, f"{DELTAS.format(part + '/feats.scp')} | {program} ark:{action}.JOB.ark")
            yield self.row(action, self.step(action)[0], theirs)

    def decoding(self) -> Iterator[Row]:
        self._train("tri-lda-mllt")
        return decoding.compare(self.work / "out" / "tri-lda-mllt", self.data / "test", self.kaldi)

    def kaldi_recipe(self) -> Usage:
        """Kaldi's three systems, from audio to error rates."""
        steps = [
            self.kaldi_features["train"],
            self.kaldi_features["test"],
            self.kaldi.align("mono"),
            self.kaldi.align("tri"),
        ]
        steps += [
            action(system) for system in ("mono", "tri", "lda-mllt") for action in (self.kaldi.train, self.kaldi.decode)
        ]
        return sum(steps[1:], steps[0])
