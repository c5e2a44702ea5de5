"""From the setting `front_end` to the front end that one split's systems use."""

from asrkit.features.front_end import FrontEnd
from asrkit.features.registry import registered_front_end
from asrkit.systems.settings import SystemSettings
from asrkit.systems.tuning import Tuner


def find_front_end(settings: SystemSettings, tuner: Tuner) -> FrontEnd:
    corpus = tuner.final.store.corpus
    if settings.front_end == "mfcc":
        return corpus.default_front_end(settings.mfcc)
    return registered_front_end(settings.front_end)
