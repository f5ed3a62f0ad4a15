"""Standard coordinates: each input about its centre, and the state about its moving mean.

Where the mean moves with the season or with time, the state and the clock are nearly collinear.
So the model is fitted to the anomaly v = (x − centre) / scale − μ(clock), whose drift is that of
the state less dμ/dt. Cycles and angles are counted in turns.
"""

from dataclasses import dataclass, field

import numpy as np

from xdiff._arrays import SHARED, diagonal, ramp, ratio
from xdiff._moments.increments import Increments
from xdiff._moments.inputs import Inputs
from xdiff._types import Array

#: Harmonics of a cycle in the moving mean. What they miss is left to the drift.
HARMONICS = 3
#: A clock's share of the variance from which it starts to enter the mean, and does so fully.
#: A steady series of 30 relaxation times shows the first by chance.
_SHARES = (0.15, 0.4)
#: The same for the χ² of one of its harmonics or powers, less its degrees of freedom.
_CHI2 = (2.0, 8.0)


def harmonics(turns: Array, count: int) -> list[Array]:
    """√2 cos 2πkt and √2 sin 2πkt, for k = 1 to count."""
    tangent = np.tan(np.pi * (turns - np.rint(turns)))  # Of half the angle. One call gives both.
    share = 2 * np.sqrt(2) / (1 + tangent * tangent)
    waves = [share - np.sqrt(2), share * tangent]
    twice_cos, before = np.sqrt(2) * waves[0], [np.sqrt(2), 0.0]
    for _ in range(count - 1):
        waves += [twice_cos * waves[-2] - before[0], twice_cos * waves[-1] - before[1]]
        before = waves[-4:-2]
    return waves


def mean_owners(inputs: Inputs) -> list[int]:
    """The input that each function of the moving mean depends on."""
    if inputs.period is not None:
        return []
    widths = {"cycle": 2 * HARMONICS, "time": 2}
    return [j for j, kind in enumerate(inputs.kinds) for _ in range(widths.get(kind, 0))]


@dataclass(frozen=True)
class Frame:
    """The coordinates of each series."""

    inputs: Inputs = field(metadata=SHARED)
    #: (series, input). Time runs from −1 to 1 over the record.
    centre: Array
    scale: Array
    #: How far each input moves by itself in a usual step: zero, but for the clocks.
    pace: Array
    #: The typical size of an increment, (series, variable), which is the unit of memory.
    typical: Array
    #: The coefficients of μ, (series, function, variable).
    moving: Array

    def mean_functions(self, v: list[Array] | Array) -> list[Array]:
        """The functions of μ at standard inputs. Beyond the record, time holds its last value."""
        functions = []
        for j in dict.fromkeys(mean_owners(self.inputs)):
            if self.inputs.kinds[j] == "cycle":
                functions += harmonics(v[j], HARMONICS)
            else:
                t = np.clip(v[j], -1, 1)
                functions += [np.sqrt(3) * t, np.sqrt(5) * (1.5 * t * t - 0.5)]
        return functions

    def mean(self, v: Array) -> Array:
        """μ as (series, point, variable), at standard inputs (series, point, input)."""
        if not self.moving.any():
            return np.zeros((*v.shape[:-1], self.inputs.variables))
        return np.stack(self.mean_functions(np.moveaxis(v, -1, 0)), -1) @ self.moving

    def mean_rate(self, v: Array) -> Array:
        """dμ/dt per usual step, like `mean`."""
        instant = 1e-3
        ahead = instant * self.pace[:, None]
        return (self.mean(v + ahead) - self.mean(v - ahead)) / (2 * instant)

    def standard(self, raw: Array) -> Array:
        """Standard inputs from raw ones, both (series, point, input)."""
        v = (raw - self.centre[:, None]) / self.scale[:, None]
        v[..., : self.inputs.variables] -= self.mean(v)
        return v

    def of(self, increments: Increments) -> tuple[Array, Array]:
        """The standard inputs (input, increment), and the moves of the anomalies."""
        spread, d = increments.spread, self.inputs.variables
        v = np.empty((len(self.inputs), increments.size))
        for j, raw in enumerate([*increments.x, *increments.covariates(self.typical)]):
            np.subtract(raw, spread(self.centre[:, j]), out=v[j])
            v[j] *= spread(1 / self.scale[:, j])
        for k, function in enumerate(self.mean_functions(v) if self.moving.any() else ()):
            for i in range(d):
                v[i] -= function * spread(self.moving[:, k, i])
        return v, increments.difference(v[:d], None if self.inputs.period is None else 1.0)


def frame_of(sample: Increments) -> Frame:
    """The frame that a sample suggests."""
    inputs, count = sample.inputs, len(sample.plans)
    starts = sample.first[:: sample.block.shape[1]][:-1][held := sample.per_series > 0]

    def reduced(operation: np.ufunc, values: Array) -> Array:
        """Over the observations of each series; zero if it has none."""
        out = np.zeros(count)
        out[held] = operation.reduceat(values, starts, dtype=float)
        return out

    def mean(values: Array) -> Array:
        return ratio(reduced(np.add, values * (sample.step > 0)), sizes)

    sizes = reduced(np.add, sample.step > 0)
    root = np.sqrt(np.where(sample.step > 0, sample.step, 1))
    typical = np.transpose(
        [mean(np.abs(sample.difference(x, inputs.period)) / root) for x in sample.x]
    )
    typical = np.where(typical > 0, typical, 1.0)
    raw = [*sample.x, *sample.covariates(typical)]
    sizes = reduced(np.add, sample.step > 0)  # Absent drivers have left gaps.

    centre, pace = np.zeros((2, count, len(inputs)))
    scale = np.ones(centre.shape)
    for j, (kind, values) in enumerate(zip(inputs.kinds, raw, strict=True)):
        if kind == "angle":
            scale[:, j] = inputs.period
        elif kind == "time":
            low, high = reduced(np.minimum, values), reduced(np.maximum, values)
            centre[:, j], scale[:, j] = (low + high) / 2, (high - low) / 2
        elif kind != "cycle":
            centre[:, j] = mean(values)
            scale[:, j] = np.sqrt(mean((values - sample.spread(centre[:, j])) ** 2))
        scale[:, j] = np.where(scale[:, j] > 0, scale[:, j], 1.0)
        if kind in ("cycle", "time"):
            pace[:, j] = ratio(mean(sample.difference(values)), mean(sample.step)) / scale[:, j]

    owners = np.array(mean_owners(inputs))
    frame = Frame(
        inputs, centre, scale, pace, typical, np.zeros((count, len(owners), len(sample.x)))
    )
    if len(owners):
        v = frame.of(sample)[0]
        columns = [np.ones(sample.size), *frame.mean_functions(v), *v[: inputs.variables]]
        table = np.stack([np.nan_to_num(sample.unpack(c * (sample.step > 0))) for c in columns], -1)
        table = table.reshape(count, -1, len(columns))
        frame.moving[:] = _moving_mean(table.mT @ table, owners, frame)
    return frame


def _moving_mean(moments: Array, owners: Array, frame: Frame) -> Array:
    """Regress the states on a constant and the clocks' functions, given their cross moments."""
    q, n = len(owners) + 1, moments[:, :1, :1]
    moments = moments / np.maximum(moments[:, :1, :1], 1)
    # The ridge settles harmonics that the sampling does not resolve, such as a market's night.
    gram = moments[:, :q, :q] + 1e-3 * np.diag(np.append(1e-6, np.arange(1, q)))
    coefficients = np.linalg.solve(gram, moments[:, :q, q:])
    left = diagonal(moments[:, q:, q:] - moments[:, q:, :q] @ coefficients)
    covariance = moments[:, 1:q, 1:q] - moments[:, 1:q, :1] * moments[:, :1, 1:q]
    coefficients = coefficients[:, 1:]
    for owner in np.unique(owners):
        own = coefficients * (owners == owner)[:, None]
        explained = diagonal(own.mT @ covariance @ own)
        weight = ramp(ratio(explained, explained + left), *_SHARES)
        coefficients[:, owners == owner] *= weight[:, None]
        coefficients[:, owners == owner] *= _stands_out(
            own[:, owners == owner], left, n, frame, owner
        )
    return coefficients


def _stands_out(coefficients: Array, left: Array, n: Array, frame: Frame, j: int) -> Array:
    """From 0 to 1, whether each harmonic or power of input j is more than the anomalies' noise.

    Those have the variance ``left``, and at the frequency ω the spectrum s / (a² + ω²).
    """
    width = 2 if frame.inputs.periodic[j] else 1
    s = (np.pi / 2 * (frame.typical / frame.scale[:, : left.shape[1]]) ** 2)[:, None]
    decay = np.minimum(ratio(s, 2 * left[:, None], 1.0), 1)
    orders = np.arange(1, coefficients.shape[1] // width + 1)[:, None]
    frequency = np.pi * width * frame.pace[:, j, None, None] * orders
    power = (coefficients**2).reshape(len(n), -1, width, left.shape[1]).sum(2)
    return np.repeat(ramp(power * n * (decay**2 + frequency**2) / s - width, *_CHI2), width, 1)
