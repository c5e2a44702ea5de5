"""Settings of smoothed LDE, apart from its code so that reading them loads neither numba nor SciPy."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta

from asrkit.config import Config

WithinNeighbours = Annotated[int, Meta(ge=1, le=1000, description="U_w: neighbours from a token's own class")]
BetweenNeighbours = Annotated[int, Meta(ge=1, le=1000, description="U_b: neighbours from other classes")]


class LdeConfig(Config, frozen=True):
    """Settings of smoothed LDE."""

    order: Annotated[Literal[0, 1, 2, 4], Meta(description="Order of the penalised time derivative")] = 4
    gamma: Annotated[float, Meta(ge=0, lt=1, description="Weight of the smoothness penalty; 0 is plain LDE")] = 0.5
    within_neighbours: WithinNeighbours = 6
    between_neighbours: BetweenNeighbours = 20
    tokens_per_class: Annotated[int, Meta(ge=2, description="Larger classes are sampled down to this size")] = 2000
    partition_size: Annotated[
        int, Meta(ge=2, description="Neighbours are sought within random parts of at most this many tokens")
    ] = 5000
    seed: Annotated[int, Meta(ge=0, description="Seed of the sampling; a recipe adds its own seed")] = 0


def lde_config_for(n_frames: int, settings: Mapping[str, Any]) -> LdeConfig:
    """Check users' settings. An order of None is the default one, or 0 if there are too few frames for that."""
    if settings.get("order") is None:
        settings = {**settings, "order": LdeConfig().order if n_frames >= 3 else 0}
    return LdeConfig(**settings).checked()
