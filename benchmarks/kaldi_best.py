"""Kaldi's GMM systems at their best: sized, speed-perturbed, adapted and trained by MMI wherever that helps."""

from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from kaldi import Kaldi, grammar_script

from asrkit.data.datadir import Utterance, read_table
from asrkit.lang.arpa import write_arpa
from asrkit.lang.lexicon import Lexicon
from asrkit.lang.ngram import estimate_ngram
from asrkit.progress import log
from asrkit.scoring import count_errors

Transcripts = dict[str, list[str]]
Size = tuple[int, int]  # leaves and Gaussians
Weights = tuple[float, float]  # of the LM, and the word penalty

WEIGHTS = list(product((8, 10, 12, 14, 16, 18, 21, 25), (0, 0.5, 1, 2)))
SCRIPTS = {"tri": "train_deltas.sh", "lda-mllt": "train_lda_mllt.sh", "sat": "train_sat.sh"}
MMI_PASSES = (2, 4)
_LARGE_LEXICON = 10_000
_MONOPHONE_SENTENCES = 500  # The shortest, as in Kaldi's recipes for LibriSpeech.


class System(NamedTuple):
    """A model of Kaldi's, and how it is used."""

    kind: str  # of SCRIPTS
    size: Size
    perturbed: bool = False
    mmi_passes: int = 0
    by_speaker: bool = False  # Otherwise each test utterance stands alone, and `sat` adapts by basis fMLLR.
    sizing: bool = False  # Decoded only to choose a size, so a large vocabulary gets a small grammar.

    @property
    def model(self) -> str:
        return f"{self.kind}-{self.size[0]}-{self.size[1]}{'-sp' if self.perturbed else ''}"

    def __str__(self) -> str:
        uses = {f"-mmi{self.mmi_passes}": self.mmi_passes, "-spk": self.by_speaker, "-sizing": self.sizing}
        return self.model + "".join(name for name, is_used in uses.items() if is_used)


class Ladder:
    """One split's models, each trained when it is first needed. A data folder NAME_utt has a speaker an utterance."""

    def __init__(
        self, kaldi: Kaldi, sets: dict[str, Sequence[Utterance]], lexicon: Lexicon, arpa: Path | None, first_size: Size
    ) -> None:
        self.kaldi, self.sets, self.arpa, self.first_size = kaldi, sets, arpa, first_size
        self.is_large, self.nj = len(lexicon) > _LARGE_LEXICON, f"--nj {kaldi.jobs}"
        kaldi.prepare(sets, lexicon, arpa, per_speaker=True)

    def data(self, name: str, by_speaker: bool) -> str:
        if name == "train_sp":
            self.kaldi.run(
                "perturb",
                "utils/data/perturb_data_dir_speed_3way.sh data/train data/train_sp; "
                f"steps/make_mfcc.sh {self.nj} data/train_sp; steps/compute_cmvn_stats.sh data/train_sp",
            )
        if by_speaker:
            return f"data/{name}"
        alone = f"data/{name}_utt"
        self.kaldi.run(
            f"alone-{name}",
            f"mkdir -p {alone}; cp data/{name}/{{feats.scp,text}} {alone}; "
            f"awk '{{print $1, $1}}' {alone}/text | tee {alone}/spk2utt >{alone}/utt2spk; "
            f"steps/compute_cmvn_stats.sh {alone}",
        )
        return alone

    def training_data(self, system: System) -> str:
        return self.data("train_sp" if system.perturbed else "train", system.kind == "sat")

    def monophones(self) -> str:
        data = self.data("train", False)
        if self.is_large:
            self.kaldi.run("short", f"subset_data_dir.sh --shortest {data} {_MONOPHONE_SENTENCES} data/short")
            data = "data/short"
        self.kaldi.run("train-mono", f"steps/train_mono.sh {self.nj} --boost-silence 1.25 {data} data/lang exp/mono")
        return "mono"

    def aligned(self, model: str, data: str) -> str:
        folder, script = f"{model}_ali_{Path(data).name}", "align_fmllr.sh" if "sat" in model else "align_si.sh"
        self.kaldi.run(folder, f"steps/{script} {self.nj} {data} data/lang exp/{model} exp/{folder}")
        return f"exp/{folder}"

    def trained(self, system: System) -> str:
        """The model before MMI. Each starts from the alignment of the rung below it."""
        if system.perturbed:
            earlier = self.trained(System(system.kind, shrunk(system.size)))
        elif system.kind == "sat":
            earlier = self.trained(System("lda-mllt", system.size))
        else:
            earlier = self.monophones() if system.kind == "tri" else self.trained(System("tri", self.first_size))
        data, (leaves, gaussians) = self.training_data(system), system.size
        alignment = self.aligned(earlier, data)
        script = f"steps/{SCRIPTS[system.kind]} {leaves} {gaussians} {data} data/lang {alignment} exp/{system.model}"
        self.kaldi.run(f"train-{system.model}", script)
        return system.model

    def mmi(self, system: System) -> str:
        """With a large vocabulary, lattices are made of the speech at its own speed only."""
        model = self.trained(system)
        data = self.training_data(system._replace(perturbed=system.perturbed and not self.is_large))
        alignment = self.aligned(model, data)
        adapted = f"--transform-dir {alignment}" if system.kind == "sat" else ""
        self.kaldi.run(
            f"lattices-{model}",
            f"steps/make_denlats.sh {self.nj} {adapted} {data} data/lang exp/{model} exp/{model}_lat",
        )
        self.kaldi.run(
            f"mmi-{model}",
            f"steps/train_mmi.sh --boost 0.1 --num-iters {MMI_PASSES[-1]} {data} data/lang {alignment} "
            f"exp/{model}_lat exp/{model}_mmi",
        )
        return f"exp/{model}_mmi"

    def lang(self, sizing: bool) -> str:
        """With pronunciation and silence probabilities."""
        model = f"exp/{self.trained(System('lda-mllt', self.first_size))}"
        self.kaldi.run(
            "probabilities",
            f"steps/get_prons.sh data/train_utt data/lang {model}; "
            f"dict_dir_add_pronprobs.sh --max-normalize true data/dict {model}/pron_counts_nowb.txt "
            f"{model}/sil_counts_nowb.txt {model}/pron_bigram_counts_nowb.txt data/dict_learnt; "
            "prepare_lang.sh data/dict_learnt '<UNK>' data/tmp_learnt data/lang_learnt; "
            "cmp data/lang/words.txt data/lang_learnt/words.txt; cp data/lang/G.fst data/lang_learnt",
        )
        if not sizing:
            return "lang_learnt"
        arpa = self.kaldi.folder / "data/sizing.arpa"
        write_arpa(arpa, estimate_ngram((each.words or () for each in self.sets["train"]), 2))
        self.kaldi.run(
            "sizing",
            f"cp -r data/lang_learnt data/lang_sizing; rm -rf data/lang_sizing/tmp; "
            f"{grammar_script(arpa, 'data/lang_sizing')}",
        )
        return "lang_sizing"

    def decoded(self, system: System, part: str) -> str:
        """The folder of a set's lattices."""
        system = system._replace(sizing=system.sizing and self.is_large)
        model, lang = self.trained(system), self.lang(system.sizing)
        graph, data = f"exp/{model}/{lang}_graph", self.data(part, system.by_speaker)
        self.kaldi.run(f"graph-{model}-{lang}", f"mkgraph.sh data/{lang} exp/{model} {graph}")
        script, home = "decode.sh", f"exp/{model}"
        if system.mmi_passes:
            script, home = f"decode.sh --iter {system.mmi_passes}", self.mmi(system)
            if system.kind == "sat":
                script += f" --transform-dir {self.decoded(system._replace(mmi_passes=0), part)}"
        elif system.kind == "sat" and system.by_speaker:
            script = "decode_fmllr.sh"
        elif system.kind == "sat":
            script = "decode_basis_fmllr.sh"
            self.kaldi.run(f"basis-{model}", f"steps/get_fmllr_basis.sh {self.training_data(system)} data/lang {home}")
        folder = f"{home}/{part}-{system}"
        options = f"{self.nj} --config conf/decode.config --skip-scoring true"
        self.kaldi.run(f"decode-{part}-{system}", f"steps/{script} {options} {graph} {data} {folder}")
        return folder

    @cache  # noqa: B019  A ladder lasts as long as the run.
    def hypotheses(self, system: System, part: str) -> dict[Weights, Transcripts]:
        """At each weight. An isolated word needs only one."""
        folder, weights = self.decoded(system, part), WEIGHTS if self.arpa else [(12, 0)]
        paths = (
            f"lattice-add-penalty --word-ins-penalty={penalty} ark:{folder}/lat ark:- | "
            f"lattice-best-path --lm-scale={weight} ark:- ark,t:{folder}/words-{weight}-{penalty}"
            for weight, penalty in weights
        )
        self.kaldi.run(f"score-{Path(folder).name}", f"zcat {folder}/lat.*.gz >{folder}/lat; {'; '.join(paths)}")
        words = {number: word for word, number in read_table(self.kaldi.folder / "data/lang/words.txt").items()}

        def read(weight: float, penalty: float) -> Transcripts:
            table = read_table(self.kaldi.folder / folder / f"words-{weight}-{penalty}")
            return {key: [words[number] for number in line.split()] for key, line in table.items()}

        return {each: read(*each) for each in weights}

    def errors(self, system: System, part: str) -> dict[Weights, int]:
        return {
            weights: sum(count_errors(each.words or (), heard.get(each.id, ())) for each in self.sets[part])
            for weights, heard in self.hypotheses(system, part).items()
        }


def grown(size: Size) -> Size:
    """For speed-perturbed speech."""
    return size[0], 2 * size[1]


def shrunk(size: Size) -> Size:
    return size[0], size[1] // 2


class Peer:
    """Makes Kaldi's choices, on the development set of a single split.

    Folds have none. A fold's weights are then the best for the other folds' speakers, and one size and one set of
    steps serve all folds, chosen on them all. That flatters Kaldi a little.
    """

    def __init__(self, ladders: list[Ladder], sizes: Sequence[Size], mmi: bool) -> None:
        self.ladders, self.sizes, self.mmi = ladders, sizes, mmi
        self.dev = "dev" if len(ladders) == 1 else "test"

    def weights(self, system: System, ladder: Ladder) -> Weights:
        tables = [each.errors(system, self.dev) for each in self.ladders if each is not ladder or self.dev == "dev"]
        return min(tables[0], key=lambda weights: sum(table[weights] for table in tables))

    @cache  # noqa: B019
    def dev_errors(self, system: System) -> int:
        errors = sum(each.errors(system, self.dev)[self.weights(system, each)] for each in self.ladders)
        log.info(f"Kaldi's {system} makes {errors} errors in development")
        return errors

    def hypotheses(self, system: System) -> Transcripts:
        parts = (each.hypotheses(system, "test")[self.weights(system, each)] for each in self.ladders)
        return {key: words for part in parts for key, words in part.items()}

    def plain(self, kind: str) -> System:
        """At the size that is best for LDA+MLLT."""
        size = self.sizes[0]
        if len(self.sizes) > 1:
            size = min(self.sizes, key=lambda size: self.dev_errors(System("lda-mllt", size, sizing=True)))
        return System(kind, size, by_speaker=kind == "sat")

    def best(self, by_speaker: bool) -> System:
        system = self.plain("sat")
        if not by_speaker:
            system = min(system._replace(by_speaker=False), self.plain("lda-mllt"), key=self.dev_errors)
        system = min(system, system._replace(size=grown(system.size), perturbed=True), key=self.dev_errors)
        passes = (0, *MMI_PASSES) if self.mmi else (0,)
        return min((system._replace(mmi_passes=each) for each in passes), key=self.dev_errors)
