"""Settings of LDA, MLLT and HLDA, apart from the numerics so that `--help` can show them quickly."""

from typing import Annotated, Literal

from msgspec import Meta

from asrkit.config import Config

METHODS = ("lda", "mllt", "lda-mllt", "hlda", "mhlda", "integ")
ENVIRONMENT_DIM = 3  # The paper gives none; its 33 useful rows of 39 leave room for at most 5.
MAX_MEMORY_GIB = 2.0


class HldaConfig(Config, frozen=True):
    """Settings of LDA, MLLT, HLDA and Manifold HLDA. LDA uses only those for smoothness."""

    form: Annotated[
        Literal["diagonal", "full"], Meta(description="Covariances of the Gaussians; 'full' is followed by an MLLT.")
    ] = "diagonal"
    shrinkage: Annotated[
        float, Meta(ge=0, le=1e12, description="Frames' worth of the pooled covariance added to each class's.")
    ] = 100.0
    smoothing: Annotated[
        float, Meta(ge=0, le=1, description="Share of the pooled covariance in every class's, whatever its size.")
    ] = 0.0
    iterations: Annotated[int, Meta(ge=1, description="Most iterations of the search.")] = 50
    tolerance: Annotated[
        float, Meta(ge=0, description="Stop once iterations gain less log-likelihood per frame than this.")
    ] = 5e-4
    smoothness: Annotated[
        float, Meta(ge=0, lt=1, description="Weight of the penalty on rows that are rough across spliced frames.")
    ] = 0.0
    smoothness_order: Annotated[Literal[0, 1, 2, 4], Meta(description="Order of the derivative penalised.")] = 2
