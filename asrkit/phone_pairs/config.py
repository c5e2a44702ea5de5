"""Settings of the phone-pair study."""

from typing import Annotated, Literal

from msgspec import Meta

from asrkit.config import Config
from asrkit.errors import AsrkitError
from asrkit.transforms.lde_config import BetweenNeighbours, LdeConfig, WithinNeighbours

GAMMA_GRIDS = {
    "paper": tuple(
        thousandths / 1000
        for thousandths in (*range(0, 100, 10), *range(100, 900, 50), *range(900, 990, 10), *range(990, 1000))
    ),
    "coarse": (0.0, 0.02, 0.1, 0.5, 0.9, 0.99),
}
_LDE = LdeConfig()
_Count = Annotated[int, Meta(ge=2)]


class PhonePairsConfig(Config, frozen=True):
    """The defaults of the graphs, the classifier, the thresholds and the grid are the paper's."""

    tokens_per_class: Annotated[int, Meta(ge=0, description="Most training tokens of a phone; 0 takes all")] = 500
    test_tokens_per_class: Annotated[
        int, Meta(ge=0, description="Most development or test tokens of a phone; 0 takes all")
    ] = 500
    within_neighbours: WithinNeighbours = _LDE.within_neighbours
    between_neighbours: BetweenNeighbours = _LDE.between_neighbours
    k: Annotated[int, Meta(ge=1, le=1000, description="Neighbours that vote in the classifier")] = 25
    tau: Annotated[float, Meta(gt=0, description="A vote weighs exp(-squared distance / tau)")] = 4.5
    consonant_dim: Annotated[int, Meta(ge=1, description="Dimensions kept, unless both phones are vowels")] = 10
    vowel_dim: Annotated[int, Meta(ge=1, description="Dimensions kept for two vowels")] = 25
    gamma_grid: Annotated[Literal["paper", "coarse"], Meta(description="The paper's 45 gammas, or 6")] = "paper"
    fairly_confusable: Annotated[
        float, Meta(gt=0, le=100, description="Accuracy in percent below which a pair is fairly confusable")
    ] = 95.0
    highly_confusable: Annotated[
        float, Meta(gt=0, le=100, description="Accuracy in percent below which it is also highly confusable")
    ] = 90.0
    test_rule_margin: Annotated[
        float, Meta(ge=0, description="The paper's rule skips pairs that LDE passes by this many points on test")
    ] = 2.0
    max_pairs: Annotated[int, Meta(ge=1, description="Most confusable pairs scored; the hardest are kept")] = 1000
    tuning_pairs: Annotated[
        int, Meta(ge=1, description="Most pairs of each kind (consonants, vowels, other) that gamma is swept on")
    ] = 20
    curve_tokens: Annotated[
        tuple[_Count, ...], Meta(description="Training tokens per class at which the gain is measured")
    ] = (100, 200, 300, 500, 1000, 1500)
    curve_pairs: Annotated[int, Meta(ge=1, description="Most pairs behind the curve of gain against tokens")] = 10
    seed: Annotated[int, Meta(ge=0, description="Seed of the samples and intervals; a recipe adds its own")] = 0

    def __post_init__(self) -> None:
        if self.tokens_per_class == 1:
            raise AsrkitError("One token has no neighbours. Set tokens_per_class to 2 or more, or to 0 for all.")
        if self.highly_confusable > self.fairly_confusable:
            raise AsrkitError(
                f"Highly confusable pairs are among the fairly confusable ones, so highly_confusable "
                f"({self.highly_confusable:g}) cannot exceed fairly_confusable ({self.fairly_confusable:g}). Lower it."
            )

    @property
    def training_cap(self) -> int:
        """The training tokens of a phone to collect, so that the gain curve has enough; 0 for all."""
        if not self.tokens_per_class:
            return 0
        return max((self.tokens_per_class, *self.curve_tokens))
