"""Feature-space MLLR with a Gaussian prior learnt from training speakers.

The transform y = Ax + b maximises

    sum_t weight_t (log|det A| + sum_m posterior_tm log N(y_t; mean_m, variance_m)) + log prior(A, b).

The prior is wide along a basis of the transforms that other speakers needed, and narrow elsewhere. So, as in basis
fMLLR (Povey and Yao 2012), one word moves only a few coefficients, while minutes of speech give the full transform.
"""

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, structs

from asrkit.config import Config
from asrkit.model.acoustic import AcousticModel


class FmllrConfig(Config, frozen=True):
    """Feature-space MLLR."""

    prior_frames: Annotated[
        float, Meta(gt=0, description="The prior's strength outside the basis, in frames of speech.")
    ] = 1000
    training_prior_frames: Annotated[
        float, Meta(gt=0, description="The same for training speakers, whose transcripts have no errors to learn.")
    ] = 100
    varied_frames: Annotated[
        float, Meta(ge=0, description="With fewer frames than this, these priors are stronger in proportion.")
    ] = 3600
    basis_size: Annotated[int, Meta(ge=0, description="The most basis transforms kept.")] = 100
    basis_frames: Annotated[float, Meta(gt=0, description="Frames that count as one independent observation.")] = 10
    silence_step: Annotated[int, Meta(ge=1, description="Only one frame of silence in this many counts.")] = 8
    iterations: Annotated[int, Meta(ge=1, description="Conjugate-gradient steps in an update.")] = 6
    updates: Annotated[int, Meta(ge=1, description="EM updates of a transform, on one hypothesis.")] = 3
    passes: Annotated[int, Meta(ge=1, description="Rounds of adapting to a speaker and recognising again.")] = 2
    training_rounds: Annotated[int, Meta(ge=1, description="Rounds of speaker-adaptive training.")] = 5

    def for_training(self) -> "FmllrConfig":
        return structs.replace(self, prior_frames=self.training_prior_frames)


class FmllrPrior(NamedTuple):
    """The change from the identity is `row_scale * U @ whitener`, where the objective's curvature in U is about 1."""

    row_scale: np.ndarray  # (dim, 1)
    whitener: np.ndarray  # (dim + 1, dim + 1), of frames with a 1 appended
    basis: np.ndarray  # (size, dim * (dim + 1)) orthonormal values of U
    variances: np.ndarray  # (size,) of speakers along each

    @classmethod
    def plain(cls, model: AcousticModel) -> "FmllrPrior":
        """A prior with no basis, scaled to the model's Gaussians."""
        gmm = model.gmm
        weights, extended = gmm.weights / gmm.n_pdfs, np.column_stack([gmm.means, np.ones(gmm.n_gaussians)])
        moments = (extended.T * weights) @ extended + np.diag([*weights @ gmm.variances, 0])
        whitener = np.linalg.inv(np.linalg.cholesky(moments))
        row_scale = (weights @ (1 / gmm.variances))[:, None] ** -0.5
        return cls(row_scale, whitener, np.zeros((0, gmm.dim * (gmm.dim + 1)), np.float32), np.zeros(0))

    def with_basis(self, transforms: np.ndarray, size: int) -> "FmllrPrior":
        """Take the principal directions of training speakers' transforms, (speakers, dim, dim + 1)."""
        changes = (transforms - np.eye(*transforms.shape[1:])) / self.row_scale @ np.linalg.inv(self.whitener)
        flat = changes.reshape(len(changes), -1)
        values, vectors = np.linalg.eigh(flat @ flat.T)
        kept = np.flatnonzero(values > 1e-8)[::-1][:size]
        basis = (vectors[:, kept] / np.sqrt(values[kept])).T @ flat
        return self._replace(basis=basis.astype(np.float32), variances=values[kept] / len(flat))


def estimate_fmllr(
    frames: np.ndarray, expected: np.ndarray, prior: FmllrPrior, config: FmllrConfig, start: np.ndarray | None = None
) -> np.ndarray:
    """Improve a (dim, dim + 1) transform, by default the identity.

    `expected` holds each frame's posterior-weighted means / variances, 1 / variances, and 1.
    """
    dim = frames.shape[1]
    pull, precision, count = expected[:, :dim], expected[:, dim:-1].copy(), float(expected[:, -1].sum())
    row_scale, whitener = prior.row_scale.astype(np.float32), prior.whitener.astype(np.float32)
    white = frames @ whitener[:, :-1].T + whitener[:, -1]
    # A few seconds hold few phones, which a loose prior would take for the speaker.
    outside = config.prior_frames * max(1, config.varied_frames / max(count, 1))
    inside = np.minimum(config.basis_frames / prior.variances, outside).astype(np.float32)

    def scaled(change: np.ndarray, in_basis: np.ndarray, elsewhere: float) -> np.ndarray:
        return elsewhere * change + ((prior.basis @ change.ravel() * (in_basis - elsewhere)) @ prior.basis).reshape(
            dim, -1
        )

    identity = np.eye(dim, dim + 1, dtype=np.float32)
    transform = (identity if start is None else start).astype(np.float32)
    residual = pull - precision * (frames @ transform[:, :-1].T + transform[:, -1])
    prior_pull = scaled((transform - identity) / row_scale @ np.linalg.inv(whitener), inside, outside)
    direction = old_gradient = np.zeros_like(transform)
    old_size = np.inf
    for _ in range(config.iterations):
        inverse = np.linalg.inv(transform[:, :-1])
        gradient = row_scale * (residual.T @ white + count * inverse.T @ whitener[:, :-1].T) - prior_pull
        step = scaled(gradient, 1 / (count + inside), 1 / (count + outside))
        size = np.vdot(step, gradient)
        if size < 5e-4 * count + 1e-9:
            break
        direction = step + max(0, (size - np.vdot(step, old_gradient)) / old_size) * direction
        old_gradient, old_size = gradient, size
        change, prior_change = row_scale * direction, scaled(direction, inside, outside)
        moved, relative = white @ change.T, inverse @ (change @ whitener[:, :-1])
        weighted = precision * moved
        # One Newton step along the line, with the determinant's curvature bounded from above.
        reach = float(np.vdot(relative, relative))
        length = np.vdot(gradient, direction) / (
            np.vdot(weighted, moved) + np.vdot(prior_change, direction) + count * reach
        )
        if length**2 * reach > 0.5:
            # Staying this close keeps A invertible.
            length = np.sign(length) * min(abs(length), 0.7 / np.linalg.norm(relative, 2))
        transform += length * change @ whitener
        residual -= length * weighted
        prior_pull += length * prior_change
    return transform
