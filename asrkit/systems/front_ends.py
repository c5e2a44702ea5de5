"""From the setting `front_end` to the front end that one split's systems use."""

from pathlib import Path
from weakref import WeakKeyDictionary

from asrkit.corpus.speech import speech_of
from asrkit.encoder.checkpoint import SAMPLE_RATE, find_checkpoint
from asrkit.errors import AsrkitError
from asrkit.features.encoder import EncoderConfig, EncoderFrontEnd
from asrkit.features.front_end import FrontEnd
from asrkit.features.mfcc import MfccConfig
from asrkit.features.registry import registered_front_end
from asrkit.recognizer import Recognizer
from asrkit.systems.settings import SystemSettings
from asrkit.systems.tuning import Tuner
from asrkit.training.layer_choice import Sample, fit_encoder

# Each system asks again, and finding an encoder's folder reads all of its weights.
_found: WeakKeyDictionary[Tuner, dict[object, FrontEnd]] = WeakKeyDictionary()


def find_front_end(settings: SystemSettings, tuner: Tuner) -> FrontEnd:
    name = settings.front_end
    if name == "mfcc":
        return tuner.final.store.corpus.default_front_end(settings.mfcc)
    found, key = _found.setdefault(tuner, {}), (name, settings.encoder)
    if key not in found:
        found[key] = _finished_front_end(name) or _fitted_encoder(name, settings.encoder, tuner)
    return found[key]


def untrained_front_end(settings: SystemSettings) -> FrontEnd:
    """The front end where there are no transcripts. An encoder stays unreduced, so that all data get the same."""
    name = settings.front_end
    if name == "mfcc":
        return settings.mfcc
    return _finished_front_end(name) or EncoderFrontEnd.unreduced(name, settings.encoder.layers)


def _finished_front_end(name: str) -> FrontEnd | None:
    """A registered front end, or that of a model folder. None means that the name can only be an encoder's."""
    if registered := registered_front_end(name):
        return registered
    if (Path(name) / "model.json").is_file():
        return Recognizer.load(name).front_end
    if "/" not in name and not Path(name).is_dir():
        raise AsrkitError(
            f"There is no front end `{name}`. Give mfcc, an encoder's folder or its full name on Hugging Face, such as "
            "facebook/wav2vec2-base-960h, or name the file that has it with --plugin."
        )
    return None


def _fitted_encoder(name: str, config: EncoderConfig, tuner: Tuner) -> EncoderFrontEnd:
    builder = tuner.dev.builder
    corpus = builder.store.corpus
    if not corpus.has_audio:
        raise AsrkitError(f"The front end {name} needs audio, and the training data has only features.")
    checkpoint = find_checkpoint(name)
    rate = corpus.default_front_end(MfccConfig(sample_rate=SAMPLE_RATE)).sample_rate
    encoder = EncoderFrontEnd.of(checkpoint, config.layers or range(1, checkpoint.depth + 1), rate)

    def sample(part: str, most_frames: int) -> Sample:
        subset = tuner.dev.subset if part == "dev" else builder.subset
        mfccs = speech_of(subset, builder.store, builder.vocabulary, encoder.aligning_front_end())
        return Sample.of(subset, mfccs, most_frames)

    return fit_encoder(encoder, config.dim, sample, not config.layers, builder.vocabulary, tuner.final.space)
