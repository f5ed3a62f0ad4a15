"""How a likelihood fit continues beyond its data."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xdiff._types import Array

#: A curve follows its chord over the last bin or the last _CHORD bins, and levels off within
#: _REACH times the width of those.
_CHORD, _REACH = 3, 4.0


class Expansion(NamedTuple):
    """One curve of several fits of one size."""

    records: Array
    #: From states (fit, point) to the functions there.
    rows_at: Callable[[Array], Array]
    params: Array
    #: Multiplies rows by the covariance of the coefficients.
    covary: Callable[[Array], Array]


def extend(
    fit: Expansion, variance: bool, outward: Array, rows: Array, value: Array, doubt: Array
) -> None:
    """Move the rows, values and doubts of an end on by ``outward``; ``variance`` is for σ²."""
    f, i = np.nonzero(outward)
    slopes, reach = _slopes(fit, 0.1 if variance else 0.5)
    if variance:
        mean, simple, local = _character(fit)
        lasting = (simple * (1 - local))[:, None]
        slopes, reach = slopes * lasting[..., None], reach * (1 + 5 * lasting)
    side, distance = (outward[f, i] > 0).astype(int), np.abs(outward[f, i])
    far = np.tanh(distance / reach[f, side])
    rows[f, i] += (far * reach[f, side])[:, None] * slopes[f, side]
    change, edge = far * (reach * (slopes @ fit.params)[..., 0])[f, side], value[f, i]
    if variance:
        # σ² rises along a straight σ, by at most 20 times its value. It never falls to zero.
        ratio = change / np.maximum(edge, 1e-30 * mean[f])
        rising = 20 * np.tanh((ratio + ratio**2 / 4) / 20)
        change = edge * np.where(ratio < 0, np.expm1(ratio.clip(max=0)), rising)
        back = np.tanh(5 * distance / np.ptp(fit.records["bin_edges"], axis=1)[f]) * local[f]
        gap = mean[f] - edge - change
        change, far = change + back * gap * np.where(gap < 0, 1, 0.3), np.maximum(far, back)
    value[f, i], doubt[f, i] = edge + change, far * np.hypot(edge, change) / 2


def _slopes(fit: Expansion, caution: float) -> tuple[Array, Array]:
    """Per end of the data: the map to the outward slope that is followed, and how far it is."""
    points = fit.records["bin_edges"][:, [0, -1, 1, -2, _CHORD, -1 - _CHORD]]
    rows, widths = fit.rows_at(points), np.abs(points[:, 2:] - points[:, [0, 1, 0, 1]])
    chords = (rows[:, [0, 1, 0, 1]] - rows[:, 2:]) / widths[..., None]
    near, far = np.split((chords @ fit.params)[..., 0], 2, axis=1)
    chords = np.where((np.abs(near) < np.abs(far))[..., None], chords[:, :2], chords[:, 2:])
    # The gentler chord, if both agree, and less of it the less sure it is.
    size = np.minimum(near**2, far**2) * (near * far > 0)
    noise = np.einsum("fxm,fxm->fx", fit.covary(chords), chords)
    return chords * (size / (size + caution * noise + 1e-300))[..., None], _REACH * widths[:, 2:]


def _character(fit: Expansion) -> tuple[Array, Array, Array]:
    """The mean of σ², and from 0 to 1, how simple it is and how local.

    It is simple if it is a parabola, or if σ or log σ² is a straight line. It is local, and will
    not go on, if none of the three is straight and the data crossed their range about once.
    """
    records = fit.records
    edges, share = records["bin_edges"], records["bin_count"] + 1e-9
    x, share = (edges[:, 1:] + edges[:, :-1]) / 2, share / share.sum(1, keepdims=True)
    values = (fit.rows_at(x) @ fit.params)[..., 0]
    values = np.maximum(values, 1e-12 * np.abs(values).max(1, keepdims=True) + 1e-300)

    def mean(curves: Array) -> Array:
        return (share * curves).sum(-1, keepdims=True)

    def standard(curves: Array) -> Array:
        centred = curves - mean(curves)
        return centred / (np.sqrt(mean(centred**2)) + 1e-300)

    line, curves = standard(x), standard(np.array([values, np.sqrt(values), np.log(values)]))
    parabola = standard(line**2 - line * mean(line**3))
    left = 1 - mean(line * curves)[..., 0] ** 2
    bent = left.min(0).clip(0)
    wiggly = np.minimum(bent, left[0] - mean(parabola * curves[0])[..., 0] ** 2).clip(0)
    crossing = (np.diff(edges) / np.sqrt(values)).sum(1) ** 2 / (records["nobs"] * records["dt"])
    once = 1 - 1 / (1 + np.minimum(crossing / 1.5, 10) ** 6)
    return mean(values)[:, 0], 0.02 / (wiggly + 0.02), once * bent / (bent + 5e-4)
