"""Working residuals: what each row would have the curves be, and checks made from them."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from xdiff._arrays import diagonal, ratio, sum_by
from xdiff._methods.likelihood.jumps import JumpLaw
from xdiff._methods.likelihood.observation import Distortion
from xdiff._methods.records import BINS
from xdiff._moments.layout import CLASSES
from xdiff._moments.rows import Rows
from xdiff._types import Array

#: Increments in a bin of the check on the moments, so that its mean square is about normal.
_PER_BIN = 60


@dataclass(frozen=True)
class Working:
    """Arrays over (fit, row, variable)."""

    #: The residual of b per usual step, and the inverse of its variance.
    drift: Array
    drift_weight: Array
    #: The same for log σ².
    variance: Array
    variance_weight: Array
    #: (..., variable, variable): the model's covariance of an increment, and the mean square error.
    covariance: Array
    square: Array

    def log_likelihood(self, rows: Rows, own: Distortion, jumps: JumpLaw, size: Array) -> Array:
        """The Gaussian one, in standard coordinates. Jumps have the mean square ``size``."""
        aside, chance = jumps.set_aside(rows), np.clip(jumps.chance, 1e-300, 0.5)[:, None]
        d = self.covariance.shape[-1]
        covariance = self.covariance
        if rows.step_class.any():
            covariance = self._at_steps_of_classes(rows, own)
        covariance = covariance + (aside * size)[..., None, None]
        covariance = covariance + 1e-12 * np.eye(d) * np.abs(covariance).max((2, 3), keepdims=True)
        misfit = np.einsum("...ij,...ji->...", np.linalg.inv(covariance), self.square)
        each = -(d * np.log(2 * np.pi) + np.linalg.slogdet(covariance)[1] + misfit) / 2
        each = each + aside * np.log(chance) + (1 - aside) * np.log1p(-chance)
        return (rows.count * each).sum(1)

    def _at_steps_of_classes(self, rows: Rows, own: Distortion) -> Array:
        """The covariance at the mean step of each row's class.

        A row's own step would favour the model with the most rows, as those pool the fewest steps.
        """
        time, count = (sum_by(rows.step_class, each, CLASSES) for each in (rows.time, rows.count))
        step = np.take_along_axis(ratio(time, count, 1.0), rows.step_class, 1)
        new, old = (np.expm1(-2 * own.decay[:, None] * t[..., None]) for t in (step, rows.step))
        process = (1 - ratio(own.offset[:, None], diagonal(self.covariance))).clip(0, 1)
        root = np.sqrt(1 + process * (new / old - 1))
        return self.covariance * root[..., None] * root[..., None, :]

    def misfit(self, rows: Rows, edf: Array) -> tuple[Array, Array]:
        """The log likelihood lost per increment in bins of the first input, and its p-value."""
        n = rows.count.sum(1)
        order = np.argsort(rows.inputs[..., 0], axis=1)
        bins = np.empty(order.shape, int)
        count = np.take_along_axis(rows.count, order, 1)
        used = np.clip(n // _PER_BIN, 3, BINS)[:, None]
        place = (np.cumsum(count, 1) - count / 2) / n[:, None] * used
        np.put_along_axis(bins, order, place.astype(int).clip(0, BINS - 1), 1)
        chi2, df = np.zeros((2, len(n)))
        for residual, weight in (
            (self.drift, self.drift_weight),
            (self.variance, self.variance_weight),
        ):
            total = sum_by(bins, weight[..., 0], BINS)
            chi2 += ratio(sum_by(bins, (weight * residual)[..., 0], BINS) ** 2, total).sum(1)
            df += np.count_nonzero(total, axis=1)
        df = np.maximum(df - edf, 1)
        return (chi2 - df) / (2 * n), special.chdtrc(df, chi2)
