"""The best linear model of the rows: a start for the solver, and what noise does to it."""

from dataclasses import replace

import numpy as np

from xdiff._methods.residual_moments import weakest_memory
from xdiff._moments.rows import Rows
from xdiff._types import Array

#: A mode that turns further than this in a step cannot be told from one that turns the other way.
_FASTEST_TURN = 0.8 * np.pi


def _regress(x: Array, y: Array, share: Array) -> tuple[Array, Array, Array]:
    """The mean and the covariance of x, and the slopes (fit, x, y) of y on it."""
    centre = (share * x).sum(1, keepdims=True)
    weighted = (share * (x - centre)).mT
    covariance = weighted @ (x - centre)
    return (
        centre,
        covariance,
        np.linalg.solve(covariance + 1e-12 * np.eye(x.shape[-1]), weighted @ y),
    )


def offset_of(noise: Array, spread: Array, moved: Array) -> Array:
    """What noise of the variances N (fit, variable) adds to those of the residuals: N + Φ N Fᵀ.

    The values have the covariance Γ = ``spread``, and Γ₁ = Γ + ``moved`` at lag one. Their
    regression is F = Γ₁Γ⁻¹, and the states' propagator Φ = Γ₁ (Γ − N)⁻¹.
    """
    hidden = noise[..., None] * np.eye(noise.shape[-1])
    regression, propagator = (spread + moved) @ np.linalg.pinv(np.array([spread, spread - hidden]))
    return noise + np.einsum("fij,fj,fij->fi", propagator, noise, regression).clip(0)


def with_memory(rows: Rows) -> tuple[Rows, Array, Array]:
    """Rows whose every mode has some memory, the matrix A of their drift, and its eigenvalues.

    The propagator exp(A) of a mode that forgets within a step is zero or negative, and no drift
    gives that. Such a mode gets the least memory that the data could have seen.
    """
    d, step = rows.mean.shape[-1], rows.step[..., None]
    x = rows.inputs[..., :d]
    centre, _, slopes = _regress(x, rows.mean / step, rows.share()[..., None])
    values, modes = np.linalg.eig(np.eye(d) + slopes.mT)
    least, turn = weakest_memory(rows.count.sum(1))[:, None], np.angle(values)
    turning = np.abs(turn) < _FASTEST_TURN
    logs = np.log(np.maximum(np.abs(values) * turning, least)) + 1j * turn * turning
    undo = np.linalg.pinv(modes)
    added = ((modes * (np.exp(logs) - values)[:, None]) @ undo).real
    mean = rows.mean + step * ((x - centre) @ added.mT)
    return replace(rows, mean=mean), ((modes * logs[:, None]) @ undo).real, logs
