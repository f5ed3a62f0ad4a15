"""A third source of information at coarse steps: on long paths, no probability flows.

Two moments of an increment say little about a drift that has done its work within the step. But by
Itô's formula, for any function h the sum of h b + h' σ² / 2 over a long path is zero up to noise,
and that ties b / σ² to where the states lie.
"""

from dataclasses import dataclass

import numpy as np

from xdiff._arrays import ramp
from xdiff._methods.likelihood.axes import Axis
from xdiff._types import Array

#: At fine steps these conditions only repeat those on the mean. They come in between these decays
#: in a step, up to the weight _WEIGHT, which allows for what they still share.
_DECAYS, _WEIGHT = (0.15, 0.45), 0.4
#: Beyond this many increments, the spacing of the nodes would show in the conditions.
_ENOUGH = 3e5
_FUNCTIONS = 12


def balance_weight(decay: Array, n: Array, runs: Array) -> Array:
    """The weight of an increment in the conditions. Each start and end of a run disturbs them."""
    return _WEIGHT * ramp(decay, *_DECAYS) / (1 + 4 * runs**2 / (decay * n) + n / _ENOUGH)


@dataclass(frozen=True)
class Balance:
    #: (fit, node, function): the functions h, and half their derivatives.
    h: Array
    slope: Array
    #: (fit, node): the weighted number of increments.
    count: Array

    @classmethod
    def on(cls, axis: Axis, count: Array) -> "Balance":
        h, gaps = axis.table[..., :_FUNCTIONS], np.diff(axis.nodes)[..., None]
        chords = np.diff(h, axis=1) / gaps
        inner = (chords[:, 1:] * gaps[:, :-1] + chords[:, :-1] * gaps[:, 1:]) / (
            gaps[:, 1:] + gaps[:, :-1]
        )
        return cls(h, np.concatenate([chords[:, :1], inner, chords[:, -1:]], 1) / 2, count)

    def compare(self, s: Array, b: Array, ds: Array, db: Array) -> tuple[Array, Array]:
        """The information and the score of the conditions, per usual step."""
        terms, count = self.h * b[..., None] + self.slope * s[..., None], self.count[..., None]
        jacobian = (count * self.h).mT @ db + (count * self.slope).mT @ ds
        # The noise of the continuous path, and that of sampling it.
        noise = (count * s[..., None] * self.h).mT @ self.h + (count * terms).mT @ terms
        noise += 0.3 * np.eye(noise.shape[-1]) * s.mean(1)[:, None, None]
        weighted = np.linalg.solve(noise, jacobian).mT
        return weighted @ jacobian, -(weighted @ (count * terms).sum(1)[..., None])[..., 0]
