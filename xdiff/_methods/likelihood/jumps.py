"""Jumps: the test for them, and an estimate of those too small to be seen one by one.

The pass counts large increments by size in each zone of the state axis. A jump of the given
chance, from one of a few families of sizes, with a scale that drifts from zone to zone, is fitted
to those counts. The posterior says how many jumps, and how much variance, lie below the cut.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from xdiff._arrays import ramp, ratio, sum_by
from xdiff._methods.base import Switch
from xdiff._moments import layout as L
from xdiff._moments.pilot import Pilot
from xdiff._moments.rows import Rows
from xdiff._moments.screens import CUT
from xdiff._moments.sums import Sums
from xdiff._types import Array

#: Root mean square sizes, in standard deviations of the diffusion.
_SCALES = np.geomspace(2.2, 150, 56)
#: All jumps over the detected ones.
_RATIOS = np.geomspace(0.85, 4.5, 36)
#: The fit stops getting sharper here: no family is exact, and its grids are not finer.
_ENOUGH = 3000
#: Without jumps, a fit has this many large increments, and this many more for each increment.
#: Errors in the pilot let through far more than a normal tail would. The same for huge ones.
_STRAY_LARGE, _STRAY_HUGE = (0.06, 2e-5), (0.01, 1e-7)
#: Between these shares of the variance, large increments go from a trifle to jumps; and between
#: these values of −log₁₀ p, from chance to jumps.
_MATTERS, _SIGNIFICANT = (0.003, 0.01), (2, 3.5)
#: The share that is always in doubt of the variance of jumps that are not huge, and the share of
#: all jumps' variance that fat tails can add.
_DOUBT, _DOUBT_OF_TAILS = 0.03, 0.7
#: From one zone to the next, the log of the scale takes a normal step of the first size, or with
#: the second weight an exponential one of the third.
_DRIFT, _LEAP_WEIGHT, _LEAP = 0.08, 0.3, 0.25
#: Unseen jumps are not taken to multiply the core's variance by more than this.
_MOST_HIDDEN = 2.0
#: E[z²; |z| < cut] for a normal z.
_INSIDE_CUT = 0.9989


class _Families(NamedTuple):
    log_prior: Array
    mean: Array
    #: Per family and scale: the chance of each size bin, and E[z²; |z| < cut].
    chance: Array
    inside: Array
    #: The chance of each size bin without a jump.
    background: Array


@cache
def _families() -> _Families:
    level = (np.arange(300) + 0.5) / 300
    normal = special.ndtri(level)
    two_sided = np.sign(level - 0.5) * -np.log1p(-np.abs(2 * level - 1))
    fixed = np.sign(level - 0.5) * (1 + 0.15 * special.ndtri(np.abs(2 * level - 1)))
    lopsided = [special.gammaincinv(shape, level) for shape in (1, 2, 4, 9, 50)]
    lopsided += [special.ndtri((1 + level) / 2), 1 + 0.35 * normal, 0.5 + normal, 1.3 + normal]
    sizes = np.array([normal, two_sided, level - 0.5, fixed, *lopsided, *np.negative(lopsided)])
    sizes /= np.sqrt(np.mean(sizes**2, axis=1, keepdims=True))
    prior = np.array([8, 5, 1, 1] + [1] * 2 * len(lopsided), float)

    edges = np.append(CUT * L.SIZE_RATIO ** np.arange(L.SIZES), np.inf)
    jump = sizes[:, None] * _SCALES[:, None]

    def binned(centre: Array) -> Array:
        tails = [special.ndtr(sign * centre[..., None] - edges).mean(-2) for sign in (-1, 1)]
        return np.concatenate([-np.diff(tail) for tail in tails], axis=-1)

    low, high = -CUT - jump, CUT - jump
    density = np.exp(-(np.array([low, high]) ** 2) / 2) / np.sqrt(2 * np.pi)
    inside = (1 + jump**2) * (special.ndtr(high) - special.ndtr(low))
    inside += (low + 2 * jump) * density[0] - (high + 2 * jump) * density[1]
    return _Families(
        np.log(prior), sizes.mean(1), binned(jump), inside.mean(-1), binned(np.zeros(1))
    )


@dataclass(frozen=True)
class JumpLaw:
    """The jumps of each fit."""

    #: (fit, tier): the probability that the increments of a tier are jumps.
    weights: Array
    pvalue: Array
    #: The chance of a jump in a step, and its mean size over its root mean square size.
    chance: Array
    mean: Array
    #: (fit, zone): what unseen jumps multiply the core's variance by, and all jumps' variance over
    #: that of the large increments.
    hidden: Array
    boost: Array
    #: The share of the jumps' variance that may be the diffusion's: more where the core has fat
    #: tails itself, or volatility clusters.
    doubt: Array

    def set_aside(self, rows: Rows) -> Array:
        """The share of each row that belongs to the jumps."""
        return np.take_along_axis(self.weights, rows.tier, 1)

    def hidden_at(self, rows: Rows, pilot: Pilot) -> Array:
        return np.take_along_axis(self.hidden, _zones(rows, pilot), 1)

    def squares(self, rows: Rows, pilot: Pilot) -> Array:
        """The sum of the squared jumps in each row."""
        boost = np.take_along_axis(self.boost, _zones(rows, pilot), 1)
        return rows.count * self.set_aside(rows) * _squares(rows) * boost


def _squares(rows: Rows) -> Array:
    return rows.scatter[..., 0, 0] + rows.residual[..., 0] ** 2


def _zones(rows: Rows, pilot: Pilot) -> Array:
    fit = np.repeat(np.arange(len(rows.count)), rows.count.shape[1])
    return pilot.zones(fit, rows.inputs[..., 0].ravel()).reshape(rows.count.shape)


def find_jumps(rows: Rows, pilot: Pilot, sums: Sums, screens: Array, jumps: Switch) -> JumpLaw:
    """The law of the jumps, which is that of none for several variables."""
    counts, tiers = sums.counts, sum_by(rows.tier, rows.count, L.TIERS)
    n = np.maximum(tiers.sum(1), 1)
    clear = special.pdtrc(counts[:, L.CLEAR] - 1, _STRAY_LARGE[0] + _STRAY_LARGE[1] * n)
    huge = special.pdtrc(counts[:, L.CLEAR_HUGE] - 1, _STRAY_HUGE[0] + _STRAY_HUGE[1] * n)
    pvalue = np.fmin(2 * np.fmin(clear, huge), 1.0)
    weights = np.outer(tiers[:, L.LARGE :].any(1), [0, jumps is True, jumps is True]).astype(float)
    if jumps == "auto":
        # Even one huge increment is a jump, if it holds a share of the variance that matters.
        weights[:, L.HUGE] = matters = ramp(counts[:, L.CLEAR_Z2] / n, *_MATTERS)
        weights[:, L.LARGE] = matters * ramp(-np.log10(pvalue + 1e-300), *_SIGNIFICANT)
        weights[:, L.HUGE] = np.where(tiers[:, L.HUGE] > 0, matters, weights[:, L.LARGE])

    hidden, boost = np.ones((2, len(n), L.ZONES))
    squares = sum_by(rows.tier, rows.count * _squares(rows), L.TIERS)
    near = ratio(squares[:, L.LARGE], squares[:, L.LARGE :].sum(1))
    doubt = _DOUBT * near + _DOUBT_OF_TAILS * np.maximum(screens["doubt"], screens["trust"])[:, 0]
    chance = (weights * tiers).sum(1) / n
    law = JumpLaw(weights, pvalue, chance, np.zeros(len(n)), hidden, boost, doubt)
    if weights[:, L.LARGE].any():
        exposure = sum_by(_zones(rows, pilot), rows.count, L.ZONES)
    for f in np.flatnonzero(weights[:, L.LARGE]):
        unseen, of_core, of_jumps, law.mean[f] = _extrapolate(sums.sizes[f], exposure[f])
        # Where the tails are fat anyway, only the jumps that stand out are counted.
        sure = weights[f, L.LARGE] * (1 - screens["doubt"][f, 0]) * (1 - screens["trust"][f, 0])
        hidden[f], boost[f] = of_core**sure, of_jumps**sure
        law.chance[f] *= unseen**sure
    return law


def _extrapolate(histogram: Array, exposure: Array) -> tuple[float, Array, Array, float]:
    """All jumps over the large increments; the fields ``hidden`` and ``boost``; the mean size."""
    families = _families()
    seen = np.maximum(histogram - exposure[:, None] * families.background, 0.1 * histogram)
    chance = _RATIOS * seen.sum() / exposure.sum()
    heat = min(1.0, _ENOUGH / seen.sum())
    visible = families.chance.sum(-1)
    stray = 1e-5 + families.background * exposure.sum() / seen.sum()  # Its level is only rough.
    # Axes: zone, family, chance, scale.
    fit = np.einsum("zb,fsb->zfs", seen, np.log(np.maximum(families.chance, stray)))[:, :, None]
    rate = chance[:, None] * visible[:, None]
    log_like = heat * (
        fit
        + seen.sum(1)[:, None, None, None] * np.log(chance)[:, None]
        - exposure[:, None, None, None] * rate
    )
    peak = log_like.max(-1, keepdims=True)
    like = np.exp(np.maximum(log_like - peak, -100))

    apart = np.log(_SCALES[:, None] / _SCALES)
    move = np.exp(-((apart / _DRIFT) ** 2) / 2) + _LEAP_WEIGHT * np.exp(-np.abs(apart) / _LEAP)
    move /= move.sum(0).max()
    forward, backward = np.ones_like(like), np.ones_like(like)
    for zone in range(1, L.ZONES):
        forward[zone] = (forward[zone - 1] * like[zone - 1]) @ move
        backward[-zone - 1] = (backward[-zone] * like[-zone]) @ move
    level = peak.sum(0) + families.log_prior[:, None, None] - np.log(_RATIOS)[:, None]
    joint = forward * like * backward * np.exp(level - level.max())
    joint /= joint.sum((1, 2, 3), keepdims=True)

    p = float(np.exp(joint[0].sum((0, 2)) @ np.log(chance)))
    p = min(p, 0.5)
    by_size = joint.sum(2)
    inside, share = (by_size * families.inside).sum((1, 2)), (by_size * visible).sum((1, 2))
    outside = (by_size * (1 + _SCALES**2 - families.inside) / _SCALES**2).sum((1, 2))
    # z has the core's variance as its unit. The diffusion has what the unseen jumps leave of that.
    core, unseen = 1 - p * share, p * (1 - share)
    left = np.maximum(core - (p * inside - unseen), core / _MOST_HIDDEN)
    hidden = ((1 - p) * _INSIDE_CUT + unseen) / left
    purity = seen.sum() / histogram.sum()
    mean = float(by_size[0].sum(1) @ families.mean)
    return p * exposure.sum() / histogram.sum(), hidden, purity**0.3 / outside, mean
