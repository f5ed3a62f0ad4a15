"""What the sums of the pilot's residuals z say: their shape, autocorrelation and clustering."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from xdiff._arrays import ramp, ratio
from xdiff._moments import layout as L
from xdiff._types import Array

if TYPE_CHECKING:  # These load numba.
    from xdiff._moments.sums import Sums
    from xdiff._moments.survey import Survey

#: Residuals with twice the lag-one autocorrelation of means are those of a cycle or a track.
_SMOOTH = 0.5


def weakest_memory(n: Array) -> Array:
    """The least lag-one autocorrelation that n increments can tell from none."""
    return np.clip(2 / np.sqrt(np.maximum(n, 1)), 0.1, 0.3)


@dataclass(frozen=True)
class ResidualMoments:
    """Statistics over (fit, variable)."""

    sums: Array
    #: The pilot's slope, and the degrees of freedom of its mean per increment that it fitted.
    slope: Array
    spent: Array

    @classmethod
    def of(cls, survey: Survey, sums: Sums | None = None) -> ResidualMoments:
        """Of a whole pass, or else of the survey's sample."""
        own = survey.z_sums if sums is None else sums.z_sums
        fitted = np.maximum(survey.screens["n"], 10)
        # A pilot from a sample has not seen most of the data, and so has not pulled on them.
        spent = survey.pilot.spent / np.maximum(fitted, own[..., L.Z0])
        return cls(own, survey.pilot.slope, spent)

    @property
    def n(self) -> Array:
        return np.maximum(self.sums[..., L.Z0], 1)

    @property
    def memory(self) -> Array:
        """The lag-one autocorrelation φ of the values, kept where its logarithm is of use."""
        return np.clip(1 + self.slope, 0.15, 0.9995)

    @cached_property
    def _covariances(self) -> Array:
        return ratio(self.sums[..., L.PRODUCTS :], self.sums[..., L.PAIRS : L.PRODUCTS])

    @cached_property
    def autocorrelation(self) -> Array:
        """At lags 0 to LAGS, along a new last axis."""
        found = ratio(self._covariances, self._covariances[..., :1])
        found[..., 0] = 1
        # Each degree of freedom of the pilot pulls them down, as long as the state remembers.
        long_run = np.clip(1 + 2 * found[..., 1:2], 0, 1) ** 2
        found[..., 1:] += (
            self.spent[..., None] * long_run * self.memory[..., None] ** np.arange(1, L.LAGS + 1)
        )
        return found

    @property
    def smooth(self) -> Array:
        """(fit,): whether no diffusion is near the data, so that a model's shape is no guide."""
        return self.autocorrelation[..., 1].max(1) > _SMOOTH

    @property
    def pairs(self) -> Array:
        """The number of independent normal pairs that would know lag one as well."""
        pairs, lag1 = self.sums[..., L.PAIRS + 1], self.autocorrelation[..., 1]
        scatter = ratio(self.sums[..., L.PAIR_SQUARE], pairs * self._covariances[..., 0] ** 2)
        return pairs / np.maximum(scatter / (1 + 2 * lag1**2), 1)

    @property
    def variance(self) -> Array:
        """The residuals' variance as pairs weigh it: a covariance over it is a correlation of z."""
        return ratio(
            self._covariances[..., 0] * self.sums[..., L.PAIRS + 1], self.sums[..., L.PAIR_WEIGHT]
        )

    @property
    def skew(self) -> Array:
        return ratio(self.sums[..., L.Z3] * np.sqrt(self.n), self.sums[..., L.Z2] ** 1.5)

    def kurtosis(self, tail: Array | float = 0.0) -> Array:
        """With this share of the large increments."""
        second = self.sums[..., L.Z2] + tail * self.sums[..., L.TAIL2]
        return ratio(
            self.n * (self.sums[..., L.Z4] + tail * self.sums[..., L.TAIL4]), second**2, 3.0
        )

    @cached_property
    def clustering(self) -> tuple[Array, Array]:
        """The variance of the local variance over its mean squared, and its t statistic."""
        pairs = self.sums[..., L.CLUSTER_PAIRS]
        excess = ratio(self.sums[..., L.CLUSTERED], pairs * self._covariances[..., 0] ** 2, 1.0) - 1
        excess -= 2 * np.mean(self.autocorrelation[..., 1 : L.CLUSTER + 1] ** 2, -1)
        return excess, excess * np.sqrt(pairs) / np.maximum(self.kurtosis() - 1, 0.1)

    def dispersion(self, tail: Array | float, inflation: Array) -> tuple[Array, Array]:
        """The variance of z² over that of a normal z, and its long-run variance over that.

        ``inflation`` is what a sample found of the second, over longer spans than the sums see.
        """
        excess, noise = (self.kurtosis(tail) - 3) / 2, 9 / np.sqrt(self.n)
        beyond_noise = np.maximum(excess - noise**2 / np.maximum(excess, noise), 0)
        clustering, t = self.clustering
        near = 2 * L.CLUSTER * clustering / np.maximum(self.kurtosis() - 1, 1) * ramp(t, 2.5, 4.5)
        return 1 + beyond_noise, np.maximum(
            inflation, 1 + near + 2 * self.autocorrelation[..., 1] ** 2
        )
