"""Statistics of a sample's residuals z: their shape, their clustering, cycles and trends."""

from typing import NamedTuple

import numpy as np
import scipy

from xdiff._arrays import ramp, ratio, sum_by
from xdiff._types import Array

#: The residuals' law is kept as its quantiles at these normal scores.
SCORES = np.linspace(-4, 4, 33)

#: What the sample says about one variable of one fit.
SCREEN = np.dtype(
    [
        ("n", "f8"),
        ("shoulder", "f8"),  # 0 for a normal core, 0.1 for Student's t with 5 degrees
        ("doubt", "f8"),  # 0 if the core is normal, 1 if fat tails may not be jumps
        ("cut", "f8"),  # |z| above which an increment is large
        ("trust", "f8"),  # weight of the neighbours' volatility in that comparison
        ("inflation", "f8"),  # long-run variance of z² over its variance
        ("stuck", "f8"),  # share of steps that stay on an extreme value, or still between spells
        ("cycle", "f8"),  # the period of the strongest cycle, in ticks
        ("cycle_share", "f8"),  # the share of the state's variance that follows it
        ("cycle_pvalue", "f8"),
        ("cycle_noise", "f8"),  # the relative variance of σ² that follows it
        ("cycle_noise_pvalue", "f8"),
        ("any_cycle_pvalue", "f8"),  # of all the periods that were tried, in the mean or in σ²
        ("trend_share", "f8"),  # the same for a straight line in time
        ("trend_t", "f8"),
        ("trend_noise", "f8"),
        ("trend_noise_t", "f8"),
        ("persistence", "f8"),  # the lag-one autocorrelation of the values
        ("bend", "f8", (2,)),  # the skew and the excess kurtosis that a diffusion would give z
        # What the third and the fourth moment of the standardised state gain in a step because the
        # shape of z depends on the state, and the standard errors of those gains.
        ("gain", "f8", (2,)),
        ("gain_error", "f8", (2,)),
        ("quantiles", "f8", SCORES.shape),
    ]
)
#: The cut for normal residuals, which pass it once in 16,000, and what fat tails add to it.
CUT, _FAT_CUT = 4.0, 1.5
#: E[z²] / E[|z|]² for a normal z, given |z| < 3.
_NORMAL_CORE = 1.555
_PHASES = 12
#: Moves come in spells if so many follow one another on average. Rounded values manage two.
_SPELL = 10


class Steps(NamedTuple):
    """The increments of one variable, as (fit, increment) padded with zeros."""

    z: Array
    #: The state at the start, its move, and 1 / (the pilot's deviation of that move).
    v: Array
    move: Array
    precision: Array


def screen(used: Array, steps: Steps, tick: Array, periods: Array, driven: bool) -> Array:
    """The screens of one variable.

    ``periods`` (fit, period) are the cycles to look for, in ticks; NaN is none. A state that is
    ``driven`` from outside may follow a cycle which the model already explains.
    """
    z, v, move, _ = steps
    screens = np.zeros(len(z), SCREEN)
    screens["n"] = n = used.sum(1)
    core = np.where(np.abs(z) < 3, np.abs(z), 0)
    inside = np.count_nonzero(np.abs(z) < 3, axis=1) - (z.shape[1] - n)
    screens["shoulder"] = ratio(_dot(core, core) * inside, core.sum(1) ** 2) - _NORMAL_CORE
    screens["doubt"] = ramp(screens["shoulder"] - 2 / np.sqrt(n + 1), 0.015, 0.06)
    screens["cut"] = CUT + _FAT_CUT * screens["doubt"]
    screens["quantiles"] = _quantiles(np.sort(np.where(used, z, np.inf)), n)

    def centred(values: Array) -> Array:
        return (values - ratio(values.sum(1), n)[:, None]) * used

    squares = np.minimum(z * z, screens["cut"][:, None] ** 2)
    squares = centred(ratio(squares, ratio(squares.sum(1), n)[:, None]))
    ends = np.where(used, v, np.nan)
    ends = (v == np.fmin.reduce(ends, 1)[:, None]) | (v == np.fmax.reduce(ends, 1)[:, None])
    if (still := used & (move == 0)).any():
        screens["stuck"] = ratio((still & (ends | _moves_in_spells(still, used))).sum(1), n)
    z, v, time = centred(z.clip(-2 * CUT, 2 * CUT)), centred(v), centred(tick)
    screens["persistence"] = 1 - ratio(_dot(move, move), 2 * _dot(v, v))
    _shape(screens, steps._replace(v=v), used)
    _clustering(screens, squares, used)
    _trend(screens, z, squares, v, time)
    span = np.sqrt(12 * ratio(_dot(time, time), n))
    screens["cycle_pvalue"] = screens["cycle_noise_pvalue"] = 1
    tried, least = np.zeros(len(n)), np.ones(len(n))
    for period in periods.T:
        if (turns := span / period > 1 / 0.6).any():
            tried += turns
            phase = (tick / np.where(turns, period, 1)[:, None] + 1e-4) % 1 * (_PHASES - 1e-9)
            found = _cycle(
                screens.copy(), phase.astype(int), used, z, squares, v, span / period, driven
            )
            found["cycle"] = period
            for name in ("cycle_pvalue", "cycle_noise_pvalue"):
                np.minimum(least, found[name], out=least, where=turns)
            better = turns & (_strength(found) > _strength(screens))
            screens[better] = found[better]
    screens["any_cycle_pvalue"] = least_of(least, np.maximum(2 * tried, 1))
    return screens


def _moves_in_spells(still: Array, used: Array) -> Array:
    """(fit, 1): whether most steps are still, and the others come in long unbroken runs.

    Coarse rounding makes most steps still too, but it scatters the moves among them.
    """
    moving = used & ~still
    moves, spells = moving.sum(1), (moving[:, :-1] & still[:, 1:]).sum(1)
    return ((still.sum(1) > moves) & (moves >= _SPELL * spells))[:, None]


def least_of(pvalue: Array, count: Array | int) -> Array:
    """Šidák's p-value of the least of ``count`` independent ones."""
    with np.errstate(divide="ignore"):
        return -np.expm1(count * np.log1p(-pvalue))


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("fi,fi->f", a, b)


def _quantiles(ordered: Array, n: Array) -> Array:
    """At SCORES; NaN beyond what the sample can tell."""
    place = scipy.special.ndtr(SCORES) * (n[:, None] + 0.25) - 0.625  # Blom's plotting positions.
    known = (place >= 0) & (place <= n[:, None] - 1)
    left = np.where(known, place, 0).astype(int)
    pair = [np.take_along_axis(ordered, np.minimum(left + k, n[:, None] - 1), 1) for k in (0, 1)]
    below, above = np.where(known, pair, np.nan)
    return below + (place - left) * (above - below)


def _shape(screens: Array, steps: Steps, used: Array) -> None:
    """The shape that z should have, and how its own depends on the state. ``steps.v`` is centred.

    With s(x) the deviation of a step, a diffusion's z has the skew 3 s′ and the excess kurtosis
    12 s′² + 4 s s″. Both show in how log s changes from one increment to the next.

    The next state is y + s z. A simulation draws z from one law for all states, and so misses
    cov(s³, H₃) of its third moment and cov(4 y s³, H₃) + cov(s⁴, H₄) of its fourth, where the
    Hermite polynomials H(z) are blind to errors in the pilot's mean and variance.
    """
    n, core = np.maximum(screens["n"], 1), used & (np.abs(steps.z) < screens["cut"][:, None])
    z, s = steps.z * core, ratio(1.0, steps.precision)
    square = z * z
    change = np.log(ratio(s[:, 1:], s[:, :-1], 1.0), where=used[:, 1:], out=0 * s[:, 1:])
    skew, curvature = _dot(change, z[:, :-1]), _dot(change, (square - core)[:, :-1])
    screens["bend"] = np.c_[3 * skew, 4 * (curvature + skew**2 / n)] / n[:, None]

    def centred(values: Array) -> Array:
        return (values - (_dot(values, core) / n)[:, None]) * core

    unit = ratio(1.0, np.sqrt(_dot(steps.v, steps.v) / n))[:, None]
    y, s = (steps.v + steps.move - s * steps.z) * unit, s * unit
    cube, third, fourth = s * s * s, centred(z * (square - 3)), centred(square * (square - 6))
    gains = [centred(cube) * third, centred(4 * y * cube) * third + centred(cube * s) * fourth]
    for k, gain in enumerate(gains):
        screens["gain"][:, k] = gain.sum(1) / n
        screens["gain_error"][:, k] = np.sqrt(_dot(gain, gain)) / n


def _clustering(screens: Array, squares: Array, used: Array) -> None:
    """The long-run variance of z², from its sums over blocks of 4, 16, 64, ... steps."""
    n, variance = screens["n"], _dot(squares, squares)
    sums, counts, inflation = squares, used, np.ones(len(n))
    for level in range(7):
        starts = np.arange(0, sums.shape[1], 4)
        sums, counts = (np.add.reduceat(a, starts, 1, dtype=float) for a in (sums, counts))
        blocks = np.ceil(n / 4 ** (level + 1))
        excess = ratio(_dot(sums, sums) * blocks, variance * (blocks - 1))
        # Wilson and Hilferty's normal score of a chi-squared variable.
        spread = ratio(2 * _dot(counts, counts), 9 * n * n, 1.0)
        score = (np.cbrt(excess) - 1 + spread) / np.sqrt(spread)
        inflation = np.maximum(inflation, 1 + (excess - 1) * ramp(score, 2.5, 4.5) * (blocks >= 6))
        if level == 1:
            screens["trust"] = 1 - 1 / inflation
    screens["inflation"] = inflation


def _trend(screens: Array, z: Array, squares: Array, v: Array, time: Array) -> None:
    n, spread = screens["n"], _dot(time, time)

    def correlation(values: Array) -> Array:
        return ratio(_dot(values, time), np.sqrt(_dot(values, values) * spread))

    screens["trend_share"] = share = correlation(v) ** 2
    screens["trend_t"] = correlation(z) * np.sqrt(n / np.maximum(1 - share, 0.1))
    screens["trend_noise"] = ratio(_dot(squares, time) ** 2, spread * n)
    # Clusters of volatility make a trend in it likelier by chance.
    screens["trend_noise_t"] = correlation(squares) * np.sqrt(n * (1 - screens["trust"]) ** 2)


def _cycle(
    screens: Array,
    phase: Array,
    used: Array,
    z: Array,
    squares: Array,
    v: Array,
    turns: Array,
    driven: bool,
) -> Array:
    """An analysis of variance by phase: of the state, of z, and of z²."""
    n, counts = screens["n"], sum_by(phase, used, _PHASES)
    df = np.maximum(np.count_nonzero(counts, axis=1) - 1, 1)

    def explained(values: Array) -> Array:
        between = ratio(sum_by(phase, values, _PHASES) ** 2, counts).sum(1)
        return ratio(between, _dot(values, values))

    screens["cycle_share"] = share = explained(v)
    # A strong cycle makes the state a calendar, and the drift absorbs it. It then shows against
    # the number of independent anomalies.
    absorbed = (not driven) * n * (1 - screens["persistence"]) / 6 * share / (1.001 - share) ** 2
    chi2 = np.maximum(n * explained(z), absorbed * (share > 0.5) * (turns >= 2.9))
    screens["cycle_pvalue"] = scipy.special.chdtrc(df, chi2)
    chi2 = n * explained(squares)
    screens["cycle_noise"] = np.maximum(chi2 - df, 0) * ratio(_dot(squares, squares), n * n)
    # Clusters as long as a phase raise chi-squared too. A cycle must beat what is left of them.
    clusters = np.maximum(screens["inflation"] - chi2 / df / np.maximum(turns, 1), 1)
    screens["cycle_noise_pvalue"] = scipy.special.chdtrc(df, chi2 / clusters)
    return screens


def _strength(screens: Array) -> Array:
    def surprise(name: str) -> Array:
        return -np.log(screens[name] + 1e-300)

    of_mean = screens["cycle_share"] * surprise("cycle_pvalue")
    return of_mean + screens["cycle_noise"] * surprise("cycle_noise_pvalue")
