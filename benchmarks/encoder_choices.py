"""Try other ways to use an encoder, by three folds of AN4's training speakers. Prints a Markdown table.

    python benchmarks/encoder_choices.py CORPUS [--layer 5]

Each row is `tri-lda-mllt` from the alignment of MFCC monophones. Brackets hold the change from the first row.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import click
import numpy as np
import torch
from encoder_transforms import JOBS, RATE, encoded, reduced

import asrkit
from asrkit.data.datadir import read_data_dir
from asrkit.decode.decoder import DecodeConfig, Decoder, Grammar, decode_shard
from asrkit.encoder import network
from asrkit.encoder.checkpoint import find_checkpoint
from asrkit.encoder.kernels import pack_layers
from asrkit.features.perturbation import change_speed
from asrkit.features.pipeline import FeaturePipeline
from asrkit.lang.lexicon import Lexicon, phones_of, read_lexicon
from asrkit.lang.ngram import uniform_ngram
from asrkit.model.acoustic import AcousticModel
from asrkit.model.align import align_shard
from asrkit.model.shards import Clip, make_shards
from asrkit.model.statistics import class_stats, pooled_stats, tree_stats
from asrkit.model.train import TrainConfig, Training, train
from asrkit.systems.settings import TiedConfig
from asrkit.training.reduction import principal_components
from asrkit.transforms.methods import LdaMllt
from asrkit.tree.build import build_tree

ENCODER, FOLDS, STATES = "facebook/wav2vec2-base-960h", 3, 350
USUAL = "128 components at 10 ms, in bfloat16"


def other_precision(layer: int, int8: bool) -> SimpleNamespace:
    """Stands in for a front end in `encoded`."""

    def prepare(model: torch.nn.Module, dtype: torch.dtype) -> None:
        if int8:
            torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, inplace=True)
        pack_layers(model, dtype)

    with mock.patch.object(network, "pack_layers", prepare):
        own = network.Network(find_checkpoint(ENCODER), layer, bfloat16=False)
    return SimpleNamespace(hidden_states=partial(own.hidden_states, layers=[layer]))


def monophones(mfccs: Sequence[Clip], lexicon: Lexicon) -> AcousticModel:
    blank = AcousticModel.untrained(phones_of(lexicon), FeaturePipeline.deltas(13))
    return train(Training(blank), make_shards(mfccs, lexicon), None, TrainConfig(mixtures=8, passes=12), JOBS).model


def tied(aligner: AcousticModel, mfccs: Sequence[Clip], clips: Sequence[Clip], lexicon: Lexicon) -> AcousticModel:
    known, shards = make_shards(mfccs, lexicon), make_shards(clips, lexicon)
    alignments, frames = JOBS.keep(align_shard, known, model=aligner), FeaturePipeline.spliced(clips[0].dim, 0)
    tree = build_tree(
        JOBS.total(tree_stats, known, alignments, pipeline=aligner.pipeline), len(aligner.phones), STATES, 50
    )
    labelled = SimpleNamespace(
        dim=frames.dim,
        n_spliced=1,
        pooled_stats=lambda: JOBS.total(pooled_stats, shards, alignments, pipeline=frames, tree=tree),
        class_stats=lambda rows: JOBS.total(class_stats, shards, alignments, pipeline=frames.then(rows), tree=tree),
    )
    blank = AcousticModel.untrained(aligner.phones, frames.then(LdaMllt(40).estimate(labelled).matrix), tree)
    return train(Training(blank), shards, alignments, TiedConfig().train, JOBS).model


def recognise(model: AcousticModel, clips: Sequence[Clip], lexicon: Lexicon, lm_weight: float = 12) -> dict:
    decoder, shards = Decoder.build(Grammar(uniform_ngram(lexicon)), lexicon, model), make_shards(clips, {})
    found = JOBS.map(decode_shard, shards, model=model, decoder=decoder, config=DecodeConfig(170, lm_weight=lm_weight))
    return {
        c.id: words
        for shard, own in zip(shards, found, strict=True)
        for c, words in zip(shard.clips, own.words, strict=True)
    }


def halved(clips: Sequence[Clip]) -> list[Clip]:
    return [Clip.of(clip.id, clip.source[::2], clip.words, clip.speaker) for clip in clips]


def stacked(pairs: Sequence[tuple], encoder: asrkit.EncoderFrontEnd) -> list[Clip]:
    deltas, clips = FeaturePipeline.deltas(13), reduced(pairs, encoder)
    return [
        c._replace(source=np.hstack([c.source, deltas.apply(own.source)]))
        for c, (own, _) in zip(clips, pairs, strict=True)
    ]


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--layer", default=5)
def main(corpus: Path, layer: int) -> None:
    utterances, lexicon = read_data_dir(corpus / "train"), read_lexicon(corpus / "lexicon.txt")
    encoder, states = asrkit.EncoderFrontEnd.unreduced(ENCODER, [layer]), {}
    for name, own in {
        USUAL: encoder,
        "float32": other_precision(layer, False),
        "int8": other_precision(layer, True),
    }.items():
        started = time.process_time()
        states[name] = encoded(own, utterances)
        click.echo(f"{name}: encoded in {time.process_time() - started:.0f} CPU seconds")
    speeds = [
        encoded(encoder, utterances, partial(change_speed, rate=RATE, factor=each), f"~{each}") for each in (0.9, 1.1)
    ]
    speakers, heard = sorted({each.speaker for each in utterances}), defaultdict(dict)
    for tested in (set(speakers[fold::FOLDS]) for fold in range(FOLDS)):

        def part(pairs: Sequence[tuple], is_test: bool, tested: set[str] = tested) -> list[tuple]:
            return [pair for pair in pairs if (pair[0].speaker.partition("~")[0] in tested) == is_test]

        pairs, tests = part(states[USUAL], False), part(states[USUAL], True)
        mfccs, components = [clip for clip, _ in pairs], principal_components([own for _, own in pairs], 256)
        aligner, usual = monophones(mfccs, lexicon), replace(encoder, projection=components[:128])
        model = tied(aligner, mfccs, reduced(pairs, usual), lexicon)
        for name, own in states.items():
            heard[name] |= recognise(model, reduced(part(own, True), usual), lexicon)
        for count in (64, 256):
            own = replace(encoder, projection=components[:count])
            model = tied(aligner, mfccs, reduced(pairs, own), lexicon)
            heard[f"{count} components"] |= recognise(model, reduced(tests, own), lexicon)
        model = tied(aligner, mfccs, stacked(pairs, usual), lexicon)
        heard["MFCCs and their deltas too"] |= recognise(model, stacked(tests, usual), lexicon)
        model = tied(monophones(halved(mfccs), lexicon), halved(mfccs), halved(reduced(pairs, usual)), lexicon)
        heard["20 ms frames"] |= recognise(model, halved(reduced(tests, usual)), lexicon, lm_weight=6)
        pairs += [pair for copy in speeds for pair in part(copy, False)]
        model = tied(aligner, [clip for clip, _ in pairs], reduced(pairs, usual), lexicon)
        heard["Speed-perturbed copies"] |= recognise(model, reduced(tests, usual), lexicon)

    references, owners = {u.id: u.words for u in utterances}, {u.id: u.speaker for u in utterances}
    scores = {name: asrkit.score(references, found, owners) for name, found in heard.items()}
    for name, result in scores.items():
        low, high = asrkit.compare(result, scores[USUAL]).interval
        click.echo(f"| {name} | {result.wer:.2f} ({low:+.2f}, {high:+.2f}) |")


if __name__ == "__main__":
    main()
