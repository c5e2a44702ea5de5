"""Recipes for altered copies of training audio. The signal processing is in `asrkit.features.augment`."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from asrkit.config import Config


class Copy(Config, frozen=True):
    """One altered copy of the training audio."""

    warp: Annotated[float, Meta(ge=0.7, le=1.3, description="Vocal-tract warp factor.")] = 1.0
    speed: Annotated[float, Meta(ge=0.5, le=2, description="Playback speed.")] = 1.0
    snr_db: Annotated[float | None, Meta(description="Add coloured noise about this far below the speech.")] = None
    rt60: Annotated[float, Meta(ge=0, le=3, description="Add a room with about this decay time, in seconds.")] = 0.0


def alter(
    samples: np.ndarray, rate: int, copy: Copy, session_rng: np.random.Generator, rng: np.random.Generator
) -> np.ndarray:
    """Apply a copy's speed, room and noise. `session_rng` draws the room and the noise's colour and level."""
    from asrkit.features import augment

    if not len(samples):
        return samples
    samples = augment.change_speed(samples, rate, copy.speed)
    if copy.rt60:
        rt60, direct_db = copy.rt60 * session_rng.uniform(0.5, 1.5), session_rng.uniform(0, 12)
        samples = augment.reverberate(samples, augment.room_response(rate, rt60, direct_db, session_rng))
    if copy.snr_db is not None:
        slope, snr_db = session_rng.uniform(0, 2), copy.snr_db + session_rng.uniform(-5, 5)
        samples = augment.add_noise(samples, augment.coloured_noise(len(samples), slope, rng), snr_db, rng)
    return samples
