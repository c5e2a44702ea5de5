"""Choosing an encoder's layer, and its reduction, from one pass over a sample of the speech.

Each layer gets a small tied-state model, trained from one alignment on MFCCs, and is judged by the phone errors of
development speakers. Phones give many more errors to count than words do, and need no grammar of the user's.
"""

import math
import shutil
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrkit.corpus.speech import Speech, Subset
from asrkit.corpus.vocabulary import Vocabulary
from asrkit.data.datadir import AudioSource
from asrkit.decode.decoder import DecodeConfig, Decoder, Grammar, decode_shard
from asrkit.features.encoder import EncoderFrontEnd, unload_encoders
from asrkit.features.pipeline import FeaturePipeline
from asrkit.io.audio import AudioConfig, read_audio
from asrkit.io.files import atomic_write, load_arrays, save_arrays
from asrkit.jobs import Jobs
from asrkit.lang.lexicon import Pronunciation
from asrkit.lang.ngram import estimate_ngram
from asrkit.model.acoustic import FORMAT_VERSION, AcousticModel
from asrkit.model.align import align_shard
from asrkit.model.shards import Clip, Shard, make_shards
from asrkit.model.statistics import pooled_stats, tree_stats
from asrkit.model.train import TrainConfig, Training, train
from asrkit.progress import log, progress
from asrkit.scoring import count_errors
from asrkit.training.reduction import principal_components
from asrkit.training.training_set import Workspace
from asrkit.transforms.hlda import estimate_lda
from asrkit.transforms.hlda_config import HldaConfig
from asrkit.tree.build import build_tree
from asrkit.workdir.digests import digest
from asrkit.workdir.lock import STATE
from asrkit.workdir.steps import WorkDir

_TRAINING_FRAMES, _DEVELOPMENT_FRAMES = 48_000, 42_000  # Eight minutes, and seven.
_ALIGNER = TrainConfig(mixtures=2, silence_mixtures=8, passes=8)
_PROBE = TrainConfig(mixtures=1, silence_mixtures=8, passes=2, variance_floor=0.1, variance_prior=30)
_PROBE_PDFS, _PROBE_MIN_FRAMES, _PROBE_COMPONENTS, _PROBE_DIM = 200, 50, 128, 48
_PROBE_SEARCH = DecodeConfig(beam=70, lm_weight=6.5)


class Sample(NamedTuple):
    """A few minutes of utterances: their MFCCs, their audio by id, and a digest of both with their words."""

    clips: Sequence[Clip]
    sources: dict[str, AudioSource]
    key: str

    @classmethod
    def of(cls, subset: Subset, mfccs: Speech, most_frames: int) -> "Sample":
        """The order depends on ids alone, so the samples of different folds overlap."""
        usable = [clip for clip in mfccs.clips if clip.n_frames]
        shuffled = sorted(usable, key=lambda clip: (clip.n_frames > most_frames, zlib.crc32(clip.id.encode())))
        clips = shuffled[: max(1, int(np.searchsorted(np.cumsum([clip.n_frames for clip in shuffled]), most_frames)))]
        ids = {clip.id for clip in clips}
        return cls(clips, {each.id: each.audio for each in subset if each.id in ids and each.audio}, mfccs.key)


class SampleStates:
    """Hidden states on disk, as float16. Every split of a run shares them, and a run that was killed finds them."""

    def __init__(self, encoder: EncoderFrontEnd, samples: Sequence[Sample], vocabulary: Vocabulary) -> None:
        corpus = vocabulary.corpus
        state = digest([encoder.description(), corpus.audio, [data.key for data in corpus.sets.values()]])
        self.encoder, self._folder = encoder, _states_folder(corpus.work) / state
        wanted = {source for sample in samples for source in sample.sources.values()}
        missing = sorted((source for source in wanted if not self._path(source).exists()), key=self._path)
        done = corpus.jobs.map(_store_states, missing, map(self._path, missing), encoder=encoder, audio=corpus.audio)
        for _ in progress(done, "encoding", len(missing)):
            pass

    def _path(self, source: AudioSource) -> Path:
        return self._folder / digest(source)

    def read(self, sample: Sample, layers: Sequence[int]) -> list[np.ndarray]:
        """These layers side by side, for each clip."""
        columns = [self.encoder.layers.index(layer) for layer in layers]
        shape = -1, len(self.encoder.layers), self.encoder.width
        stored = (np.memmap(self._path(sample.sources[clip.id]), np.float16, "r") for clip in sample.clips)
        return [np.array(states.reshape(shape)[:, columns]).reshape(-1, len(layers) * shape[2]) for states in stored]


def discard_sample_states(work: WorkDir) -> None:
    """Call it once every split has its front end."""
    if (folder := _states_folder(work)).exists():
        shutil.rmtree(folder)
        unload_encoders()


def fit_encoder(
    encoder: EncoderFrontEnd,
    dim: int,
    sample: Callable[[str, int], Sample],
    chooses_layer: bool,
    vocabulary: Vocabulary,
    space: Workspace,
) -> EncoderFrontEnd:
    """An unreduced front end, with PCA to `dim` and, with `chooses_layer`, only the best of its layers.

    `sample` gives at most so many frames of the "train" or the "dev" speakers.
    """
    samples = [sample("train", _TRAINING_FRAMES)]
    if chooses_layer:
        samples.append(sample("dev", _DEVELOPMENT_FRAMES))

    def make(folder: Path) -> dict[str, object]:
        space.announce(f"Encoding a sample with {encoder.name}")
        states, layers, errors = SampleStates(encoder, samples, vocabulary), encoder.layers, []
        if chooses_layer:
            probe = _Probe(states, samples[0], samples[1], vocabulary, space.jobs)
            errors = [probe.phone_errors(layer) for layer in progress(layers, "layers", len(layers))]
            layers = (layers[shallowest_of_best(errors)],)
            log.info(f"Using layer {layers[0]}. Phone errors by layer: {' '.join(map(str, errors))}")
        projection = principal_components(states.read(samples[0], layers), dim)
        save_arrays(folder / "front_end.npz", FORMAT_VERSION, {"projection": projection})
        return {"layers": layers, "phone_errors": errors}

    inputs = [encoder.description(), dim, [each.key for each in samples], vocabulary.key]
    step = space.step("encoder", inputs, make)
    projection = load_arrays(step.folder / "front_end.npz", FORMAT_VERSION)["projection"]
    return replace(encoder, layers=tuple(step.value["layers"]), projection=projection)


def shallowest_of_best(errors: Sequence[int]) -> int:
    """The first index whose errors, averaged with its neighbours', are within chance of the fewest."""
    smoothed = np.convolve(np.pad(errors, 1, "edge"), [0.25, 0.5, 0.25], "valid")
    return int(np.argmax(smoothed <= smoothed.min() + math.sqrt(smoothed.min())))


class _Probe:
    """What the layers' small models share: an alignment, a tree, and a phone bigram."""

    def __init__(self, states: SampleStates, training: Sample, dev: Sample, vocabulary: Vocabulary, jobs: Jobs) -> None:
        self.states, self.training, self.dev, self.vocabulary, self.jobs = states, training, dev, vocabulary, jobs
        phones, shards = vocabulary.phones, make_shards(training.clips, vocabulary.lexicon)
        pipeline = FeaturePipeline.deltas(training.clips[0].dim)
        aligner = train(Training(AcousticModel.untrained(phones, pipeline)), shards, None, _ALIGNER, jobs).model
        self.alignments = list(jobs.map(align_shard, shards, model=aligner))
        stats = jobs.total(tree_stats, shards, self.alignments, pipeline=pipeline)
        self.tree = build_tree(stats, len(phones), _PROBE_PDFS, _PROBE_MIN_FRAMES, False)
        lexicon = {phone: [Pronunciation((phone,))] for phone in phones[1:]}
        bigram = estimate_ngram(map(self._spelled, training.clips), 2, lexicon)
        self.decoder = Decoder.build(Grammar(bigram), lexicon, AcousticModel.untrained(phones, pipeline, self.tree))

    def phone_errors(self, layer: int) -> int:
        training, dev = (self.states.read(sample, [layer]) for sample in (self.training, self.dev))
        projection = principal_components(training, _PROBE_COMPONENTS)
        encoder = replace(self.states.encoder, layers=(layer,), projection=projection)
        shards, pipeline = self._shards(encoder, self.training, training), FeaturePipeline.spliced(encoder.dim, 0)
        classes = self.jobs.total(pooled_stats, shards, self.alignments, pipeline=pipeline, tree=self.tree)
        pipeline = pipeline.then(estimate_lda(classes, min(_PROBE_DIM, encoder.dim), HldaConfig()).matrix)
        untrained = AcousticModel.untrained(self.vocabulary.phones, pipeline, self.tree)
        model = train(Training(untrained), shards, self.alignments, _PROBE, self.jobs).model
        shards = self._shards(encoder, self.dev, dev)
        decodings = self.jobs.map(decode_shard, shards, model=model, decoder=self.decoder, config=_PROBE_SEARCH)
        return sum(
            count_errors(self._spelled(clip), phones)
            for shard, decoding in zip(shards, decodings, strict=True)
            for clip, phones in zip(shard.clips, decoding.words, strict=True)
        )

    def _spelled(self, clip: Clip) -> list[str]:
        lexicon, silence = self.vocabulary.lexicon, self.vocabulary.phones[0]
        phones = (phone for word in clip.words if word in lexicon for phone in lexicon[word][0].phones)
        return [phone for phone in phones if phone != silence]

    def _shards(self, encoder: EncoderFrontEnd, sample: Sample, states: Sequence[np.ndarray]) -> list[Shard]:
        clips = [
            clip._replace(source=encoder.interpolated(encoder.reduced(own.astype(np.float32)), clip.n_frames))
            for clip, own in zip(sample.clips, states, strict=True)
        ]
        return make_shards(clips, self.vocabulary.lexicon)


def _states_folder(work: WorkDir) -> Path:
    return work.root / STATE / "hidden-states"


def _store_states(source: AudioSource, path: Path, encoder: EncoderFrontEnd, audio: AudioConfig) -> None:
    limit = np.finfo(np.float16).max
    with atomic_write(path) as stream:
        for block in encoder.hidden_states(read_audio(source, encoder.sample_rate, audio)):
            stream.write(np.clip(block, -limit, limit).astype(np.float16).tobytes())
