"""Try Manifold HLDA with warps, noise and rooms as its environments, on development speakers. Prints a Markdown table.

    python benchmarks/manifold.py CORPUS NOISE... [--every N]

CORPUS is a recipe's `corpus/` folder; every third speaker of its training set is held out and scored. Each NOISE is a
recording that training never hears. Intervals are of the change from the first row, over speakers.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import click
import numpy as np
from threadpoolctl import threadpool_limits

from asrkit.cli import main
from asrkit.data.datadir import read_data_dir
from asrkit.decode.decoder import DecodeConfig, Decoder, Grammar, decode_shard
from asrkit.features.extraction import all_features
from asrkit.features.mfcc import MfccConfig, compute_mfcc
from asrkit.features.perturbation import Perturbation, add_noise, reverberate, room_response
from asrkit.features.pipeline import FeaturePipeline
from asrkit.io.audio import AudioConfig, AudioSource, read_audio
from asrkit.jobs import Jobs
from asrkit.lang.arpa import read_arpa
from asrkit.lang.lexicon import phones_of, read_lexicon
from asrkit.lang.ngram import uniform_ngram
from asrkit.model.acoustic import AcousticModel
from asrkit.model.align import align_shard
from asrkit.model.shards import Clip, make_shards
from asrkit.model.statistics import class_stats, environment_stats
from asrkit.model.train import TrainConfig, Training, train
from asrkit.scoring import Score, compare, score
from asrkit.training.transforms import environment_numbers
from asrkit.transforms.hlda import Estimate, estimate_hlda
from asrkit.transforms.hlda_config import HldaConfig

RATE = 16000
COPIES = (Perturbation(warp=0.9), Perturbation(warp=1.1), Perturbation(snr_db=15), Perturbation(rt60=0.4))
SCHEDULE = TrainConfig(passes=8)  # Shorter than the recipe's, for every row alike.
DECODE = DecodeConfig(lm_weight=10, beam=170)
JOBS = Jobs()


class Study:
    """Monophones on transforms of one training set."""

    def __init__(self, clips: Sequence[Clip], corpus: Path, aligner: AcousticModel | None = None) -> None:
        self.lexicon = read_lexicon(corpus / "lexicon.txt")
        arpa = corpus / "lm.arpa"
        grammar = (
            Grammar(read_arpa(arpa, self.lexicon)) if arpa.exists() else Grammar(uniform_ngram(self.lexicon), True)
        )
        self.shards, self.speakers = make_shards(clips, self.lexicon), sorted({clip.speaker for clip in clips})
        self.blank = AcousticModel.untrained(phones_of(self.lexicon), FeaturePipeline.deltas(13, "utt"))
        self.aligner = aligner or train(Training(self.blank), self.shards, None, TrainConfig(), JOBS).model
        self.alignments = JOBS.keep(align_shard, self.shards, model=self.aligner)
        self.decoder = Decoder.build(grammar, self.lexicon, self.blank)

    def statistics(self, function: Callable, **more: object) -> object:
        return JOBS.total(
            function, self.shards, self.alignments, pipeline=self.blank.pipeline, tree=self.blank.tree, **more
        )

    def estimate(self, p: int, q: int = 0, kinds: Sequence[str] = ("speaker",)) -> Estimate:
        numbers = [environment_numbers(self.speakers, COPIES, kind, 10**6) for kind in kinds if q]
        groups = [(self.statistics(environment_stats, environment_of=each), q) for each in numbers]
        return estimate_hlda(self.statistics(class_stats), p, HldaConfig(), groups)

    def scores(self, matrix: np.ndarray, tests: Sequence[Sequence[Clip]]) -> list[Score]:
        blank = AcousticModel.untrained(self.blank.phones, self.blank.pipeline.then(matrix))
        model = train(Training(blank), self.shards, self.alignments, SCHEDULE, JOBS).model
        found = []
        for clips in tests:
            shards = make_shards(clips, {})
            decodings = JOBS.map(decode_shard, shards, model=model, decoder=self.decoder, config=DECODE)
            heard = {
                c.id: words
                for s, d in zip(shards, decodings, strict=True)
                for c, words in zip(s.clips, d.words, strict=True)
            }
            found.append(score({c.id: c.words for c in clips}, heard, {c.id: c.speaker for c in clips}))
        return found


def print_section(title: str, columns: Sequence[str], rows: dict[str, list[Score]]) -> None:
    click.echo(f"\n| {title} | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    first = next(iter(rows.values()))
    for name, scores in rows.items():
        intervals = [compare(own, other).interval for own, other in zip(scores, first, strict=True)]
        cells = [
            f"{own.wer:.1f}" + f" ({low:+.1f}, {high:+.1f})" * (scores is not first)
            for own, (low, high) in zip(scores, intervals, strict=True)
        ]
        click.echo(f"| {name} | {' | '.join(cells)} |")


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, path_type=Path))
@click.argument("noises", type=click.Path(exists=True), nargs=-1, required=True)
@click.option("--every", default=1, help="Use one utterance in this many.")
def command(corpus: Path, noises: tuple[str, ...], every: int) -> None:
    utterances = read_data_dir(corpus / "train")[::every]
    held = set(sorted({item.speaker for item in utterances})[::3])
    trained, dev = ([item for item in utterances if (item.speaker in held) == wanted] for wanted in (False, True))

    def copy_clips(number: int) -> list[Clip]:
        copy, mark = (COPIES[number - 1], f"~{number}") if number else (Perturbation(), "")
        matrices = all_features(trained, MfccConfig(), AudioConfig(), JOBS, copy)
        return [Clip.of(u.id + mark, m, u.words, u.speaker + mark) for u, m in zip(trained, matrices, strict=True)]

    rng, sounds = np.random.default_rng(0), [read_audio(AudioSource(path), RATE) for path in noises]
    conditions: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "clean": lambda x: x,
        "real noise, 10 dB": lambda x: add_noise(x, sounds[rng.integers(len(sounds))], 10, rng),
        "synthetic room, 0.8 s": lambda x: reverberate(x, room_response(RATE, 0.8, 3, rng)),
    }
    tests = [
        [Clip.of(u.id, compute_mfcc(change(read_audio(u.audio, RATE))), u.words, u.speaker) for u in dev]
        for change in conditions.values()
    ]
    plain = copy_clips(0)

    study = Study(plain, corpus)
    clean = study.scores(study.estimate(33).matrix, tests)
    study = Study([*plain, *(clip for n in range(len(COPIES)) for clip in copy_clips(n + 1))], corpus, study.aligner)
    rows = {"HLDA, p = 33": study.scores(study.estimate(33).matrix, tests), "the same, without augmented data": clean}
    for kinds, q in (
        (["speaker"], 3),
        (["warp"], 3),
        (["noise"], 3),
        (["room"], 3),
        (["speaker", "warp", "noise", "room"], 1),
    ):
        rows[f"MHLDA: {', '.join(kinds)}; q = {q}"] = study.scores(study.estimate(33, q, kinds).matrix, tests)
    print_section("Trained with warps, noise and rooms", list(conditions), rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(command)
