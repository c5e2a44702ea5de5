"""The Manifold HLDA paper's question on an encoder's features. Prints Markdown tables.

    python benchmarks/encoder_transforms.py AN4_CORPUS OTHER_TRAINING_DIR NOISE...

Monophones are trained on each transform of 128 principal components of one layer, from one alignment on MFCCs. Every
third of AN4's training speakers is held out and scored. The other training directory, of which half is
used, needs a lexicon.txt beside it with the same phones. Each NOISE is a recording that training never hears.
Intervals are of the change from LDA+MLLT, over speakers.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

import asrkit
from asrkit.data.datadir import Utterance, read_data_dir
from asrkit.decode.decoder import DecodeConfig, Decoder, Grammar, decode_shard
from asrkit.features.perturbation import Perturbation, add_noise, perturb, reverberate, room_response
from asrkit.features.pipeline import FeaturePipeline
from asrkit.io.audio import AudioSource, read_audio
from asrkit.jobs import Jobs, one_blas_thread
from asrkit.lang.arpa import read_arpa
from asrkit.lang.lexicon import Lexicon, phones_of, read_lexicon
from asrkit.model.acoustic import AcousticModel
from asrkit.model.align import align_shard
from asrkit.model.shards import Clip, make_shards
from asrkit.model.statistics import class_stats, environment_stats
from asrkit.model.train import TrainConfig, Training, train
from asrkit.training.reduction import principal_components
from asrkit.training.transforms import environment_numbers
from asrkit.transforms.hlda import estimate_hlda, estimate_lda, estimate_mllt, integrate
from asrkit.transforms.hlda_config import HldaConfig

RATE, LAYER, COMPONENTS, ROWS, ENVIRONMENT_ROWS = 16000, 5, 128, 40, 3
COPIES = (Perturbation(snr_db=15), Perturbation(rt60=0.4))
SCHEDULE, DECODE = TrainConfig(mixtures=8, silence_mixtures=16, passes=6), DecodeConfig(lm_weight=12, beam=170)
JOBS, CONFIG = Jobs(), HldaConfig()


def encoded(encoder, utterances: Sequence[Utterance], change=lambda samples: samples, mark: str = "") -> list[tuple]:
    """Pairs of a clip of MFCCs and its hidden states. `change` alters the samples, and `mark` the ids and speakers."""
    signals = [change(read_audio(each.audio, RATE)) for each in utterances]
    states = JOBS.map(lambda samples: np.concatenate(list(encoder.hidden_states(samples))), signals)
    mfccs = asrkit.MfccConfig().compute_batch(signals)
    clips = [Clip.of(u.id + mark, own, u.words, u.speaker + mark) for u, own in zip(utterances, mfccs, strict=True)]
    return list(zip(clips, states, strict=True))


def reduced(pairs: Sequence[tuple], encoder) -> list[Clip]:
    return [clip._replace(source=encoder.interpolated(encoder.reduced(own), clip.n_frames)) for clip, own in pairs]


def study(pairs, tests, encoder, lexicon: Lexicon, grammar: Grammar, kinds=("speaker",)) -> dict[str, list]:
    """Each transform's score on each test."""
    phones, mfcc_shards = phones_of(lexicon), make_shards([clip for clip, _ in pairs], lexicon)
    blank = AcousticModel.untrained(phones, FeaturePipeline.deltas(13))
    aligner = train(Training(blank), mfcc_shards, None, TrainConfig(mixtures=8, passes=12), JOBS).model
    alignments, decoder = JOBS.keep(align_shard, mfcc_shards, model=aligner), Decoder.build(grammar, lexicon, blank)
    encoder = replace(encoder, projection=principal_components([own for _, own in pairs], COMPONENTS))
    shards, pipeline = make_shards(reduced(pairs, encoder), lexicon), FeaturePipeline.spliced(COMPONENTS, 0)

    def statistics(function, **more):
        return JOBS.total(function, shards, alignments, pipeline=pipeline, tree=blank.tree, **more)

    def with_mllt(rows: np.ndarray) -> np.ndarray:
        return estimate_mllt(classes.project(rows), CONFIG).matrix @ rows

    classes, speakers = statistics(class_stats), sorted({clip.speaker for clip, _ in pairs})
    numbers = [environment_numbers(speakers, COPIES, kind, 10**6) for kind in kinds]
    groups = [(statistics(environment_stats, environment_of=each), ENVIRONMENT_ROWS) for each in numbers]
    hlda, mhlda = estimate_hlda(classes, ROWS, CONFIG), estimate_hlda(classes, ROWS, CONFIG, groups)
    matrices = {
        "LDA+MLLT": with_mllt(estimate_lda(classes, ROWS, CONFIG).matrix),
        "PCA+MLLT": with_mllt(np.eye(ROWS, COMPONENTS)),
        "HLDA": hlda.matrix,
        "Manifold HLDA": mhlda.matrix,
        "Integration": integrate(hlda, mhlda),
    }
    tests, scores = [make_shards(reduced(test, encoder), {}) for test in tests], {}
    for name, matrix in matrices.items():
        untrained = AcousticModel.untrained(phones, pipeline.then(matrix))
        model = train(Training(untrained), shards, alignments, SCHEDULE, JOBS).model
        scores[name] = [score(model, decoder, test) for test in tests]
    return scores


def score(model: AcousticModel, decoder: Decoder, shards: Sequence) -> asrkit.Score:
    clips = [clip for shard in shards for clip in shard.clips]
    decodings = JOBS.map(decode_shard, shards, model=model, decoder=decoder, config=DECODE)
    found = dict(zip((clip.id for clip in clips), (words for each in decodings for words in each.words), strict=True))
    return asrkit.score({clip.id: clip.words for clip in clips}, found, {clip.id: clip.speaker for clip in clips})


def print_rows(labels: Sequence[str], scores: dict[str, list]) -> None:
    for index, label in enumerate(labels):
        first, *others = (own[index] for own in scores.values())
        intervals = (asrkit.compare(own, first).interval for own in others)
        cells = [f"{own.wer:.1f} ({low:+.1f}, {high:+.1f})" for own, (low, high) in zip(others, intervals, strict=True)]
        click.echo(f"| {label} | {first.wer:.1f} | {' | '.join(cells)} |")


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, path_type=Path))
@click.argument("other", type=click.Path(exists=True, path_type=Path))
@click.argument("noises", type=click.Path(exists=True), nargs=-1, required=True)
def main(corpus: Path, other: Path, noises: tuple[str, ...]) -> None:
    encoder = asrkit.EncoderFrontEnd.unreduced("facebook/wav2vec2-base-960h", [LAYER])
    utterances, lexicon = read_data_dir(corpus / "train"), read_lexicon(corpus / "lexicon.txt")
    grammar, held = Grammar(read_arpa(corpus / "lm.arpa", lexicon)), sorted({u.speaker for u in utterances})[::3]
    trained, dev = ([each for each in utterances if (each.speaker in held) == side] for side in (False, True))
    clean, tested = encoded(encoder, trained), encoded(encoder, dev)
    click.echo("| Training | LDA+MLLT | PCA+MLLT | HLDA | Manifold HLDA | Integration |\n|---|--:|---|---|---|---|")
    speakers = sorted({each.speaker for each in trained})
    for chosen in (speakers[::9], speakers):
        pairs = [pair for pair in clean if pair[0].speaker in chosen]
        print_rows([f"{len(chosen)} speakers"], study(pairs, [tested], encoder, lexicon, grammar))

    rng, sounds = np.random.default_rng(0), [read_audio(AudioSource(path), RATE) for path in noises]
    pairs = clean[::3]
    for number, copy in enumerate(COPIES, 1):
        pairs += encoded(encoder, trained[number::3], lambda x, how=copy: perturb(x, RATE, how, rng, rng), f"~{number}")
    tests = [
        encoded(encoder, dev, lambda x: add_noise(x, sounds[rng.integers(len(sounds))], 10, rng)),
        encoded(encoder, dev, lambda x: reverberate(x, room_response(RATE, 0.8, 3, rng))),
    ]
    labels = ["A third each clean, noisy and in rooms; tested in real noise", "The same; tested in a larger room"]
    print_rows(labels, study(pairs, tests, encoder, lexicon, grammar, ("speaker", "noise", "room")))

    english, sentences = lexicon | read_lexicon(other.parent / "lexicon.txt"), read_data_dir(other)[::2]
    print_rows(["Another corpus"], study(encoded(encoder, sentences), [tested], encoder, english, grammar))


if __name__ == "__main__":
    with one_blas_thread():
        main()
