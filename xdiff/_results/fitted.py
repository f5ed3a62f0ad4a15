"""Fits of several inputs, as the equation and the frame that their records hold."""

from dataclasses import dataclass

import numpy as np

from xdiff._methods.likelihood.equation import Equation
from xdiff._methods.likelihood.mixture import Mixture
from xdiff._moments.frame import Frame
from xdiff._results.covariance import square_root
from xdiff._results.dynamics import normals
from xdiff._results.model import Model
from xdiff._types import Array

#: How far inside the record time is held, in usual steps.
_INSIDE = 0.01
#: Two variables pool their covariances with their correlation to this power as the weight, which
#: is slight below 0.85 and nearly whole above 0.995.
_ALIKE = 20


@dataclass(frozen=True)
class Fitted:
    """A batch of fits that succeeded. *Raw* inputs are the states and the covariates' numbers."""

    equation: Equation
    frame: Frame
    #: For each block, the coefficients (fit, curve, column) and their covariance.
    theta: list[Array]
    covariance: list[Array]
    #: The usual step in the time unit, (fit,).
    step: Array
    #: (fit, input): what takes a stamp's number to the instant that its value stands for.
    shift: Array
    #: Standard inputs that stand for the data's, (fit, sample, input).
    sample: Array

    @classmethod
    def of(cls, model: Model, records: Array) -> "Fitted":
        structure = model.structure
        assert structure is not None
        inputs, blocks = structure.inputs, structure.blocks
        parts = ("nodes", "table", "unit", "level", "link")
        equation = Equation(structure, *(records[f"equation_{name}"] for name in parts))
        parts = ("centre", "scale", "pace", "typical", "moving")
        frame = Frame(inputs, *(records[f"frame_{name}"] for name in parts))
        means = records["averaged"].reshape(len(records), -1).mean(1, keepdims=True) > 0.5
        return cls(
            equation,
            frame,
            [records[f"{block}_terms"] for block in blocks],
            [records[f"{block}_terms_cov"] for block in blocks],
            records["frame_step"],
            means * np.append(model.about.shifts, 0.0)[list(inputs.owners)],
            _normal_cloud(records["sample"]) if inputs.crossed else records["sample"],
        )

    @property
    def state_scale(self) -> Array:
        """The unit of each standard state, (fit, variable)."""
        return self.frame.scale[:, : self.frame.inputs.variables]

    @property
    def states(self) -> Array:
        """Those of the ``sample`` in the user's units, (fit, point, variable)."""
        d, v = self.frame.inputs.variables, self.sample
        states = v[..., :d] + self.frame.mean(v)
        return self.frame.centre[:, None, :d] + self.state_scale[:, None] * states

    def mixture(self, raw: Array, given: Array) -> Mixture:
        """The equation at raw inputs (fit, point, input) of an instant, of which some are given."""
        frame = self.frame
        u = (raw - self.shift[:, None] - frame.centre[:, None]) / frame.scale[:, None]
        # Time is held just inside its ends, where the moving mean still has its rate.
        end = np.where(np.equal(frame.inputs.kinds, "time"), 1 - _INSIDE * frame.pace, np.inf)
        u = u.clip(-end[:, None], end[:, None])
        return Mixture.of(self.equation, frame, self.sample, u, given)

    def errors(self, block: str, correlation: Array, normals: Array) -> Array:
        """Errors (fit, variable, column, draw) of the drift's or the variance's θ, from normals.

        As in a multivariate regression, the drifts of two variables err together as their noises
        do, by the ``correlation`` (fit, variable, variable), and their variances by its square.
        Nearly collinear variables also share one covariance, or the draws would tear them apart.
        """
        equation, drift = self.equation, block == "drift"
        size = np.sqrt(equation.level) / equation.unit if drift else np.ones(equation.level.shape)
        size, shares = size[..., None, None], correlation**_ALIKE
        shares /= shares.sum(-1, keepdims=True)
        covariance = self.covariance[equation.structure.blocks.index(block)] / size**2
        pooled = np.einsum("fij,fjab->fiab", shares, covariance)
        root = square_root(correlation if drift else correlation**2)[0]
        return size * square_root(pooled)[0] @ np.einsum("fij,fjak->fiak", root, normals)

    def coefficients(self, v: Array, theta: list[Array] | None = None) -> tuple[Array, Array]:
        """b and σσᵀ in the user's units, at standard inputs (fit, point, input)."""
        b, noise = self.equation.coefficients(v, self.theta if theta is None else theta)
        scale = self.frame.scale[:, None, : b.shape[-1]]
        step = self.step[:, None, None]
        return (b + self.frame.mean_rate(v)) * scale / step, (
            noise * scale[..., None] * (scale / step)[..., None, :]
        )


def _normal_cloud(points: Array) -> Array:
    """States (fit, point, variable) of the normal law with the mean and covariance of ``points``.

    A linear model keeps only those moments of its data, as two points on each axis.
    """
    mean = points.mean(1, keepdims=True)
    covariance = (points - mean).mT @ (points - mean) / points.shape[1]
    return mean + (square_root(covariance)[0] @ normals(points.shape[-1])[:, 1:]).mT
