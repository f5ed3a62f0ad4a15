"""An equation averaged over the inputs that are not given.

With g the inputs that are given and h the others, E[f(g, h) | g] ≈ Σₛ wₛ(g) f(g, hₛ). The sum runs
over a sample of the data's inputs, and w is a Gaussian kernel in the distance from g to gₛ. Each
column of a design is a function of g times a function of h, so the sums are matrix products.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from xdiff._arrays import interpolate
from xdiff._methods.likelihood.equation import Equation, correlation, log_variance
from xdiff._moments.frame import Frame, mean_owners
from xdiff._types import Array

#: The kernel spans about this many standard deviations of each given input, and the nearest few
#: of the sample where there are none so near.
_BANDWIDTH, _NEAREST = 0.3, 8
#: Normal scores are exact here, and linear in the state between.
_SCORES = np.linspace(-3, 3, 13)
#: Half the width of the difference that stands for a derivative, in standard deviations of the
#: sample. Functions are straight between their nodes, so it should span a node or two.
_NUDGE = 0.05


def neighbours(apart: Array, periodic: Array) -> Array:
    """The weights (fit, point, sample) of a sample, from offsets (fit, point, sample, input)."""
    if not periodic.size:
        return np.full(apart.shape[:3], 1 / apart.shape[2])
    squares = np.zeros(apart.shape[:3])
    for offset, turns in zip(np.moveaxis(apart, -1, 0), periodic, strict=True):
        squares += (2 * np.sin(np.pi * offset) if turns else offset) ** 2
    nearest = np.partition(squares, _NEAREST, axis=-1)[..., [_NEAREST]]
    weights = np.exp(-squares / (2 * np.maximum(nearest, _BANDWIDTH**2 * periodic.size)))
    return weights / weights.sum(-1, keepdims=True)


def _places(frame: Frame, points: Array, sample: Array, given: Array) -> tuple[Array, Array]:
    """The points and the kernels' centres, on scales where one width suits all kernels.

    A state's scale is its normal score, so kernels narrow where a skewed one crowds. But a clock
    that is left out may spread it far wider than the anomalies. The kernels then widen, and their
    centres move inward to keep the anomalies' variance (as in West's kernel shrinkage).
    """
    if frame.inputs.period is not None or not given[0]:
        return points, sample
    d, places, centres = frame.inputs.variables, points.copy(), sample.copy()
    if left_out_moves_mean(frame, given):
        anomalies, squared = sample[..., :d], _BANDWIDTH**2 * given.sum()
        own, mean = anomalies.var(1, keepdims=True) + 1e-24, anomalies.mean(1, keepdims=True)
        moved = frame.mean(np.where(given, 0, sample)).var(1, keepdims=True)
        widening = np.minimum(squared * moved / own, 1)
        spread = np.sqrt(own * (1 + widening / squared))
        places[..., :d] /= spread[:, None]
        centres[..., :d] = (mean + np.sqrt(1 - widening) * (anomalies - mean)) / spread
    else:
        quantiles = np.quantile(sample[..., :d], special.ndtr(_SCORES), axis=1).transpose(1, 2, 0)
        for states in (places[:, :, 0, :d], centres[..., :d]):
            states[:] = interpolate(states.mT, quantiles, _SCORES).mT
    return places, centres


def left_out_moves_mean(frame: Frame, given: Array) -> bool:
    """Whether the anomaly of a given state depends on a clock that is not given."""
    return bool(given[0] and frame.moving[:, ~given[mean_owners(frame.inputs)]].any())


@dataclass(frozen=True)
class Mixture:
    """Points, each with a weighted sample of the inputs that it lacks. All is in standard units."""

    equation: Equation
    #: (input,): which are given.
    given: Array
    #: (fit, sample, input) and (fit, point, sample).
    sample: Array
    weights: Array
    #: The points' inputs, (fit, point, 1 or sample, input).
    points: Array
    #: The functions of the given inputs (fit, point, 1 or sample, function), and those of the
    #: others (fit, sample, function). Each has ones in place of the rest.
    own: Array
    others: Array
    #: The mean of dμ/dt, (fit, point, variable).
    mean_rate: Array

    @classmethod
    def of(
        cls, equation: Equation, frame: Frame, sample: Array, u: Array, given: Array
    ) -> "Mixture":
        """At inputs u (fit, point, input), centred and scaled but with the moving mean."""
        (fits, count, width), d = u.shape, frame.inputs.variables
        sample = sample[:, :1] if given.all() else sample
        varied = sample if left_out_moves_mean(frame, given) else sample[:, :1]
        points = np.where(given, u[:, :, None], varied[:, None])
        flat = points.reshape(fits, -1, width)
        rate = frame.mean_rate(flat).reshape(*points.shape[:3], d)
        if given[0]:
            flat[..., :d] -= frame.mean(flat)
        weights = np.ones((fits, count, 1))
        if not given.all():
            places, centres = _places(frame, points, sample, given)
            apart = places[..., given] - centres[:, None, :, given]
            weights = neighbours(apart, frame.inputs.periodic[given])
        of_given = _of_inputs(equation, given)
        own = np.where(of_given, equation.functions(flat), 1.0).reshape(*points.shape[:3], -1)
        others = np.where(of_given, 1.0, equation.functions(sample))
        rate = (weights[..., None] * rate).sum(2) if rate.shape[2] > 1 else rate[:, :, 0]
        return cls(equation, given, sample, weights, points, own, others, rate)

    @cached_property
    def _joint(self) -> Array:
        """All functions (fit, point, sample, function), where the states' depend on the sample."""
        return self.own * self.others[:, None]

    def predictors(self, block: str, theta: Array) -> Array:
        """η (fit, point, curve, sample), from θ (fit, curve, column)."""
        if self.own.shape[2] > 1:
            flat = self._joint.reshape(len(theta), -1, self.own.shape[-1])
            return self.equation.sums(block, flat, theta).reshape(*self.own.shape[:3], -1).mT
        own, others = (self.equation.design(block, each) for each in (self.own, self.others))
        if others.shape[1] == 1:
            return (own[:, :, 0] * others @ theta.mT)[..., None]
        scaled = (own * theta[:, None]).reshape(len(own), -1, own.shape[-1])
        return (scaled @ others.mT).reshape(*own.shape[:2], theta.shape[1], -1)

    def design(self, block: str, factor: Array | None = None) -> Array:
        """The mean of the design (fit, point, curve or 1, column), each row of it multiplied by
        ``factor`` (fit, point, curve, sample)."""
        weights = self.weights[:, :, None] * (1 if factor is None else factor)
        if self.own.shape[2] > 1:  # A column is a product of two functions.
            first, second = self.equation.structure.columns[block][:, :2].T
            moments = [
                (self._joint.mT * w[:, :, None]) @ self._joint for w in np.moveaxis(weights, 2, 0)
            ]
            return np.stack([each[..., first, second] for each in moments], 2)
        own, others = (self.equation.design(block, each) for each in (self.own, self.others))
        summed = weights.reshape(len(own), -1, weights.shape[-1]) @ others
        return own * summed.reshape(*weights.shape[:3], -1)

    def mean(self, values: Array) -> Array:
        """(fit, point, curve), from (fit, point, curve, sample)."""
        return np.einsum("fpcs,fps->fpc", values, self.weights)

    def drift(self, theta: Array) -> tuple[Array, Array]:
        """b (fit, point, variable), and the design (fit, point, 1, column) of b / unit."""
        design = self.design("drift")
        return self.equation.unit[:, None] * (design[:, :, 0] @ theta.mT) + self.mean_rate, design

    def variances(self, theta: Array) -> tuple[Array, Array]:
        """σ² (fit, point, variable, sample), and its derivative by η."""
        link, level = (each[:, None, :, None] for each in (self.equation.link, self.equation.level))
        logged, slope = log_variance(self.predictors("variance", theta), link)
        variances = level * np.exp(logged)
        return variances, variances * slope

    def correlations(self, theta: Array) -> tuple[Array, Array]:
        """ρ (fit, point, pair, sample), and its derivative by η."""
        rho = correlation(self.predictors("correlation", theta))
        return rho, 1 - rho**2

    def slope_design(self, j: int) -> Array:
        """The mean (fit, point, column) of the drift design's derivative by a state not given."""
        nudge = np.zeros((len(self.sample), 1, self.sample.shape[-1]))
        nudge[..., j] = _NUDGE * self.sample[..., [j]].std(1) + 1e-9
        ahead, behind = (
            replace(self, others=np.where(_of_inputs(self.equation, self.given), 1.0, functions))
            for functions in map(
                self.equation.functions, (self.sample + nudge, self.sample - nudge)
            )
        )
        return (ahead.design("drift") - behind.design("drift"))[:, :, 0] / (2 * nudge[..., [j]])


def _of_inputs(equation: Equation, inputs: Array) -> Array:
    """Which of the equation's functions are functions of these inputs."""
    return np.append(False, inputs[[function[0] for function in equation.structure.functions]])
