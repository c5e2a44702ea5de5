"""A work folder for Kaldi's scripts, and its stock GMM recipes, run step by step with their times.

KALDI_BIN names the folder of Kaldi's programs, and KALDI_EGS egs/wsj/s5 of a Kaldi checkout. A step that an earlier
run finished in the same folder is not repeated, and its time is then NaN.
"""

import json
import math
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from measure import Usage, measure

from asrkit.data.datadir import Utterance, read_table, write_data_dir
from asrkit.lang.lexicon import SILENCE, SPOKEN_NOISE, Lexicon, Pronunciation, format_lexicon, phones_of

JOBS = len(os.sched_getaffinity(0))
# Each system after the monophones: the system that aligns for it, and its script.
CHAIN = {
    "tri": ("mono", "train_deltas.sh"),
    "lda-mllt": ("tri", "train_lda_mllt.sh"),
    "sat": ("lda-mllt", "train_sat.sh"),
}
STOCK_SIZE = (1800, 9000)  # Leaves and Gaussians, as in Kaldi's egs/an4.

# For accuracy. With thousands of words they would take minutes, so the scripts' own beams are used there.
WIDE_BEAMS = "first_beam=16\nbeam=20\nlattice_beam=8\n"


def grammar_script(arpa: Path | None, lang: str) -> str:
    """Commands that give a lang folder its G.fst."""
    symbols = f"{lang}/words.txt"
    if not arpa:
        return f"fstcompile --isymbols={symbols} --osymbols={symbols} data/one_word.txt | fstarcsort >{lang}/G.fst"
    return (
        f"arpa2fst --disambig-symbol='#0' --read-symbol-table={symbols} {shlex.quote(str(arpa.resolve()))} {lang}/G.fst"
    )


class Kaldi:
    """One work folder."""

    def __init__(self, folder: Path, jobs: int = JOBS) -> None:
        self.folder, self.jobs = folder.resolve(), jobs
        self.usages: dict[str, Usage] = {}
        self.folder.mkdir(parents=True, exist_ok=True)
        path = f"{self.folder / 'utils'}:{os.environ['KALDI_BIN']}:{os.environ['PATH']}"
        self.environment = os.environ | {
            "PATH": path,
            "LC_ALL": "C",
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }

    def run(self, name: str, script: str) -> Usage:
        record = self.folder / "usage" / f"{name}.json"
        if not record.exists():
            self.usages[name] = measure(
                ["bash", "-eo", "pipefail", "-c", script], cwd=self.folder, env=self.environment
            )
            record.parent.mkdir(exist_ok=True)
            record.write_text(json.dumps(self.usages[name]))
        return self.usages.setdefault(name, Usage(math.nan, math.nan, math.nan))

    def prepare(
        self, sets: dict[str, Sequence[Utterance]], lexicon: Lexicon, arpa: Path | None, per_speaker: bool = False
    ) -> dict[str, Usage]:
        """Data, grammar and features. With no `arpa`, an utterance is one word. Returns each set's MFCC time."""
        if not (self.folder / "usage" / "lang.json").exists():
            self._write_inputs(sets, lexicon, per_speaker)
        egs = shlex.quote(os.environ["KALDI_EGS"])
        # The diagnostics only write logs, so Kaldi is spared their time.
        self.run(
            "lang",
            f"cp -rL {egs}/steps .; ln -sf {egs}/utils .; "
            "for script in steps/diagnostic/analyze_*.sh; do echo true >$script; done; "
            f"prepare_lang.sh data/dict '<UNK>' data/tmp data/lang; {grammar_script(arpa, 'data/lang')}",
        )
        script = "steps/make_mfcc.sh --nj {0} data/{1}; steps/compute_cmvn_stats.sh data/{1}"
        return {name: self.run(f"mfcc-{name}", script.format(self.jobs, name)) for name in sets}

    def _write_inputs(self, sets: dict[str, Sequence[Utterance]], lexicon: Lexicon, per_speaker: bool) -> None:
        texts = {
            "path.sh": "",
            "conf/mfcc.conf": "--use-energy=false\n",
            "conf/decode.config": WIDE_BEAMS if len(lexicon) < 1000 else "",
            "data/one_word.txt": "".join(f"0 1 {word} {word}\n" for word in lexicon) + "1\n",
            "data/dict/lexicon.txt": format_lexicon(
                lexicon | {"<UNK>": [Pronunciation((SPOKEN_NOISE,))]}, probabilities=False
            ),
            "data/dict/nonsilence_phones.txt": "".join(f"{phone}\n" for phone in phones_of(lexicon)[1:]),
            "data/dict/silence_phones.txt": f"{SILENCE}\n{SPOKEN_NOISE}\n",
            "data/dict/optional_silence.txt": f"{SILENCE}\n",
        }
        for name, text in texts.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        for name, utterances in sets.items():
            own = [self.plain_wav(item if per_speaker else item._replace(speaker=item.id)) for item in utterances]
            write_data_dir(self.folder / "data" / name, own)

    def plain_wav(self, utterance: Utterance) -> Utterance:
        """Kaldi reads only 16-bit WAV, at paths without spaces. Converting is not counted against it."""
        import soundfile

        source = utterance.audio
        if source is None or (source.path.endswith(".wav") and " " not in source.path):
            return utterance
        target = self.folder / "wav" / f"{utterance.id}.wav"
        target.parent.mkdir(exist_ok=True)
        soundfile.write(target, *soundfile.read(source.path, dtype="int16"))
        return utterance._replace(audio=source._replace(path=str(target)))

    def align(self, system: str) -> Usage:
        self.train(system)
        return self.run(
            f"align-{system}", f"steps/align_si.sh --nj {self.jobs} data/train data/lang exp/{system} exp/{system}_ali"
        )

    def train(self, system: str, size: tuple[int, int] = STOCK_SIZE) -> Usage:
        """Monophones have 48 Gaussians a phone."""
        if system == "mono":
            phones = 1 + len((self.folder / "data/dict/nonsilence_phones.txt").read_text().split())
            return self.run(
                "train-mono",
                f"steps/train_mono.sh --nj {self.jobs} --totgauss {48 * phones} data/train data/lang exp/mono",
            )
        earlier, script = CHAIN[system]
        if not (self.folder / "usage" / f"train-{system}.json").exists():
            self.align(earlier)
        return self.run(
            f"train-{system}", f"steps/{script} {size[0]} {size[1]} data/train data/lang exp/{earlier}_ali exp/{system}"
        )

    def decode(self, system: str) -> Usage:
        """Build the graph, decode, and score with the weight that is best on the test set."""
        self.train(system)
        script, exp = "decode_fmllr.sh" if system == "sat" else "decode.sh", f"exp/{system}"
        return self.run(
            f"decode-{system}",
            f"utils/mkgraph.sh data/lang {exp} {exp}/graph; "
            f"steps/{script} --nj {self.jobs} --config conf/decode.config --skip-scoring true "
            f"{exp}/graph data/test {exp}/decode; "
            f"steps/score_kaldi.sh data/test {exp}/graph {exp}/decode",
        )

    def size(self, system: str) -> tuple[int, int]:
        """A model's pdfs and Gaussians."""
        self.run(f"size-{system}", f"gmm-info exp/{system}/final.mdl >exp/{system}/info")
        facts = dict(line.rsplit(" ", 1) for line in (self.folder / "exp" / system / "info").read_text().splitlines())
        return int(facts["number of pdfs"]), int(facts["number of gaussians"])

    def hypotheses(self, system: str) -> dict[str, list[str]]:
        self.decode(system)
        scoring = self.folder / "exp" / system / "decode" / "scoring_kaldi"
        weight, penalty = ((scoring / "wer_details" / name).read_text().strip() for name in ("lmwt", "wip"))
        return {key: text.split() for key, text in read_table(scoring / f"penalty_{penalty}" / f"{weight}.txt").items()}
