"""Errors after MLLR on words that a speaker enrolled and on other words, with paired intervals against no adaptation.

    python benchmarks/mllr.py WORK/exp/base WORK/corpus [MORE_CORPORA...] [--set dev] [--microphones]

Each corpus has adapt/ and the tested set. Their results are pooled, so a speaker may enrol on each half of the words
in turn. An utterance counts as enrolled if the enrolment held any of its words.
"""

import zlib
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path

import click
import numpy as np
import soundfile

import asrkit
from asrkit.adapt.mllr import MllrConfig, adapt_to_speaker
from asrkit.data.datadir import Utterance, read_data_dir
from asrkit.decode.decoder import decode_shard
from asrkit.features.perturbation import Perturbation, perturb
from asrkit.lang.lexicon import read_lexicon
from asrkit.model.shards import Clip, Shard

Row = tuple[Clip, tuple[str, ...], tuple[str, ...]]  # A clip, and its hypotheses before and after adaptation.
ENROLMENTS: dict[str, tuple[Callable[[list[Clip]], list[Clip]], MllrConfig]] = {
    "1": (lambda clips: clips[:1], MllrConfig()),
    "1, 100 times": (lambda clips: clips[:1] * 100, MllrConfig()),
    "5, 20 times": (lambda clips: clips[:5] * 20, MllrConfig()),
    "20": (lambda clips: clips[:20], MllrConfig()),
    "100": (lambda clips: clips[:100], MllrConfig()),
    "100, no offsets": (lambda clips: clips[:100], MllrConfig(offset_variance=0)),
    "200": (lambda clips: clips[:200], MllrConfig()),
}


def through_microphone(samples: np.ndarray, rate: int, item: Utterance) -> np.ndarray:
    """A speaker's own synthetic channel: a response that ripples by 6 dB on the mel scale, a room, and noise."""
    speaker_rng, rng = (np.random.default_rng(zlib.crc32(name.encode())) for name in (item.speaker, item.id))
    mel = np.log1p(np.fft.rfftfreq(len(samples), 1 / rate) / 700) / np.log1p(rate / 2 / 700)
    ripple = speaker_rng.normal(size=6) @ np.cos(np.pi * np.outer(np.arange(1, 7), mel))
    filtered = np.fft.irfft(np.fft.rfft(samples) * 10 ** (6 * ripple / ripple.std() / 20), len(samples))
    return perturb(filtered.astype(np.float32), rate, Perturbation(snr_db=28, rt60=0.25), speaker_rng, rng)


@cache
def load(item: Utterance, microphones: bool) -> Clip:
    assert item.audio
    samples, rate = soundfile.read(item.audio.path, dtype="float32")
    samples = samples[round(item.audio.start * rate) : round(item.audio.end * rate) if item.audio.end else None]
    if microphones:
        samples = through_microphone(samples, rate, item)
    return Clip.of(item.id, asrkit.compute_features(samples, rate), item.words or (), item.speaker)


def varied_order(items: list[Utterance]) -> list[Utterance]:
    """Shuffled, with every transcript once before any twice."""
    takes = defaultdict(list)
    for item in sorted(items, key=lambda item: zlib.crc32(item.id.encode())):
        takes[item.words].append(item)
    return [own[take] for take in range(len(items)) for own in takes.values() if take < len(own)]


def describe(rows: list[Row]) -> str:
    """Errors before and after, and the change in points."""
    if not rows:
        return ""
    references = {str(index): clip.words for index, (clip, _, _) in enumerate(rows)}
    speakers = {str(index): clip.speaker for index, (clip, _, _) in enumerate(rows)}
    before, after = (
        asrkit.score(references, dict(zip(references, column, strict=True)), speakers)
        for column in list(zip(*rows, strict=True))[1:]
    )
    change = asrkit.compare(after, before)
    low, high = change.interval
    return f"{before.errors} to {after.errors} of {after.words}: {change.difference:+.2f} ({low:+.2f}, {high:+.2f})"


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("corpora", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--set", "tested", type=click.Choice(["dev", "test"]), default="test")
@click.option("--microphones", is_flag=True, help="Pass each speaker through a synthetic channel of their own.")
def main(model: Path, corpora: tuple[Path, ...], tested: str, microphones: bool) -> None:
    system = asrkit.Recognizer.load(model)
    rows: dict[str, tuple[list[Row], list[Row]]] = {name: ([], []) for name in ENROLMENTS}
    for corpus in corpora:
        items, enrolment = read_data_dir(corpus / tested), read_data_dir(corpus / "adapt")
        lexicon = read_lexicon(corpus / "lexicon.txt")
        for speaker in sorted({item.speaker for item in items}):
            test = Shard([load(item, microphones) for item in items if item.speaker == speaker], {}, resident=True)
            clips = [load(item, microphones) for item in varied_order([u for u in enrolment if u.speaker == speaker])]
            before = decode_shard(test, system.model, system.decoder, system.decode).words
            for name, (choose, config) in ENROLMENTS.items():
                chosen = choose(clips)
                adapted = adapt_to_speaker([Shard(chosen, lexicon, resident=True)], system.model, config)
                after = decode_shard(test, adapted.apply(system.model), system.decoder, system.decode).words
                enrolled = {word for clip in chosen for word in clip.words}
                for row in zip(test.clips, before, after, strict=True):
                    rows[name][enrolled.isdisjoint(row[0].words)].append(row)
    click.echo("| Utterances enrolled, at most | Enrolled words | Other words | All |\n|---|---|---|---|")
    for name, (known, others) in rows.items():
        click.echo(f"| {name} | {describe(known)} | {describe(others)} | {describe(known + others)} |")


if __name__ == "__main__":
    main()
