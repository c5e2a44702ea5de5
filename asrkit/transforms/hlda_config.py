"""Settings of LDA, MLLT and HLDA, apart from the numerics so that `--help` can show them quickly."""

from typing import Annotated, Literal

from msgspec import Meta

from asrkit.config import Config

METHODS = ("lda", "mllt", "lda-mllt", "hlda", "mhlda", "integ")
ENVIRONMENT_DIM = 3  # The paper gives none; its 33 useful rows of 39 leave room for at most 5.
KALDI_DIM = 40  # What Kaldi's recipes keep of spliced frames.
MAX_MEMORY_GIB = 2.0
MAX_NARROW_DIM = 256  # Wider frames are searched in single precision, and by default less closely.
_TOLERANCE = 1e-7
Form = Literal["diagonal", "full"]


class HldaConfig(Config, frozen=True):
    """Settings of LDA, MLLT, HLDA and Manifold HLDA. LDA uses only those for smoothness."""

    form: Annotated[Form, Meta(description="Covariances of the Gaussians. The paper's are full.")] = "diagonal"
    start: Annotated[
        Literal["ranked", "identity"],
        Meta(description="Where HLDA's search starts: the directions that separate classes best, or the first inputs."),
    ] = "ranked"
    mllt: Annotated[bool, Meta(description="Follow the full form with an MLLT, to suit diagonal Gaussians.")] = True
    shrinkage: Annotated[
        float, Meta(ge=0, le=1e12, description="Frames' worth of the pooled covariance added to each class's.")
    ] = 100.0
    smoothing: Annotated[
        float, Meta(ge=0, le=1, description="Share of the pooled covariance in every class's, whatever its size.")
    ] = 0.0
    iterations: Annotated[int, Meta(ge=1, description="Most iterations of the search.")] = 2000
    tolerance: Annotated[
        Annotated[float, Meta(ge=0)] | Literal["auto"],
        Meta(
            description="Stop once iterations gain less log-likelihood per frame than this; 'auto' is 1e-7, or past "
            f"{MAX_NARROW_DIM} dimensions a thousandth of the gain so far."
        ),
    ] = "auto"
    smoothness: Annotated[
        float, Meta(ge=0, lt=1, description="Weight of the penalty on rows that are rough across spliced frames.")
    ] = 0.0
    smoothness_order: Annotated[Literal[0, 1, 2, 4], Meta(description="Order of the derivative penalised.")] = 2

    def tolerance_for(self, dim: int, gain: float) -> float:
        """The tolerance after a total gain. With many dimensions, the last thousandths would take most of the time."""
        if self.tolerance != "auto":
            return self.tolerance
        return _TOLERANCE if dim <= MAX_NARROW_DIM else max(_TOLERANCE, gain / 1000)
