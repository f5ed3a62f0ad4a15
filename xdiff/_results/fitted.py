"""Fits of several inputs, as the equation and the frame that their records hold."""

from dataclasses import dataclass

import numpy as np

from xdiff._methods.likelihood.equation import Equation
from xdiff._moments.frame import Frame
from xdiff._results.model import Model
from xdiff._types import Array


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
        )

    def coefficients(self, v: Array, theta: list[Array] | None = None) -> tuple[Array, Array]:
        """b and σσᵀ in the user's units, at standard inputs (fit, point, input)."""
        b, noise = self.equation.coefficients(v, self.theta if theta is None else theta)
        scale = self.frame.scale[:, None, : b.shape[-1]]
        step = self.step[:, None, None]
        return (b + self.frame.mean_rate(v)) * scale / step, (
            noise * scale[..., None] * (scale / step)[..., None, :]
        )
