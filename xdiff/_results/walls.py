"""Walls: states beyond the data at which the fitted σ² vanishes, and which paths do not cross.

The end of the data is no wall in itself. Zero is one, for data of one sign whose σ² falls towards
it as a power. Otherwise σ² must have faded at the end and still be falling, and the wall stands
where σ, continued straight, is zero.
"""

from typing import NamedTuple

import numpy as np

from xdiff._arrays import interpolate
from xdiff._results.curves import below
from xdiff._results.estimates import curve_of
from xdiff._results.model import Model
from xdiff._types import Array

#: σ² ∝ |x| to a power in this range vanishes at zero. CIR has 1, a price 2, and CKLS up to 3.
_POWERS = (0.5, 4.0)
#: σ² can vanish elsewhere only if it has fallen, from the median to an end, under this share.
_FADED = 0.12
#: At a wall σ² keeps this share of its value at the end of the data, so that it can divide.
_RESIDUE = 1e-9
_OUTWARD = np.array([-1.0, 1.0])


class Walls(NamedTuple):
    """Each field is (fit, 2): below the data, and above them."""

    #: Where the wall stands, or ∓∞ if there is none.
    place: Array
    #: The end of the data, and σ² there.
    end: Array
    sigma2: Array
    #: From there on, σ² is proportional to this power of the distance to the wall.
    power: Array


def find_walls(model: Model, records: Array) -> Walls:
    edges, running = records["bin_edges"], below(records)
    end, inside = edges[:, [0, -1]], edges[:, [1, -2]]
    end = np.where(np.abs(end) < _RESIDUE * np.abs(inside), 0.0, end)  # Zero, but for rounding.
    if "sigma2" not in model.method.curves:
        return Walls(np.tile(_OUTWARD * np.inf, (len(end), 1)), end, *np.zeros((2, *end.shape)))
    median = interpolate(running[:, -1:] / 2, running, edges)
    sigma2 = curve_of(model, "sigma2").evaluate(records, np.c_[end, inside, median])[0]
    at_end, at_inside, at_median = np.split(np.maximum(sigma2, 0), [2, 4], axis=1)
    with np.errstate(all="ignore"):  # A NaN compares as false: no wall.
        power = np.log(at_inside / at_median) / np.log(inside / median)
        by_power = at_inside * (end / inside) ** power
        fall = np.sqrt(at_inside) - np.sqrt(at_end)
        distance = np.where(at_end > 0, np.abs(end - inside) * np.sqrt(at_end) / fall, 0)
    one_sign = _OUTWARD * end <= 0
    at_zero = one_sign & (power > _POWERS[0]) & (power < _POWERS[1])
    near = (at_end < _FADED * at_median) & (distance >= 0) & (distance < np.abs(end - median))
    place = np.where(near, end + _OUTWARD * distance, _OUTWARD * np.inf)
    # Data that keep their sign do not get a wall on the other side of zero.
    place[at_zero | (near & one_sign & (_OUTWARD * place > 0))] = 0
    # The estimate at the very end is the least sure, and may have been clipped to zero.
    at_end = np.where(at_zero & (at_end == 0), by_power, at_end)
    return Walls(place, end, at_end, np.where(at_zero, power, 2.0))


def approach(walls: Walls, x: Array, s: Array, b: Array) -> None:
    """Between the data and a wall, take σ² to zero, and with it any drift towards the wall.

    s and b are changed in place. They are (fit, point, draw), with the estimate as draw 0.
    """
    for side, outward in enumerate(_OUTWARD):
        place, end, sigma2, power = (field[:, side] for field in walls)
        f, i = np.nonzero((outward * (x - end[:, None]) > 0) & np.isfinite(place)[:, None])
        left = np.maximum(outward * (place[f] - x[f, i]), 0) / (np.abs(place - end)[f] + 1e-300)
        level = sigma2[f] * np.maximum(left ** power[f], _RESIDUE)
        ratio = np.ones(s[f, i].shape)
        np.divide(s[f, i], s[f, i, :1], out=ratio, where=s[f, i, :1] > 0)
        s[f, i] = np.maximum(level, _RESIDUE**2 * s[..., 0].max(1)[f])[:, None] * ratio
        b[f, i] *= np.where(outward * b[f, i] > 0, left[:, None], 1)
