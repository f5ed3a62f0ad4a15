"""How surely a fitted drift pulls back, allowing for the bias of a short record.

A random walk seems to be pulled towards the middle of the states that it has visited, and the
posterior does not know it. `unit_root` does.
"""

from typing import NamedTuple

import numpy as np

from xdiff._arrays import ratio
from xdiff._results.estimates import Z95
from xdiff._results.unit_root import no_pull_pvalue, rate_interval
from xdiff._types import Array

#: The bins that make up an end of the data: about an eighth of them.
_END_BINS = 4
#: The drift at an end must point back by this many standard errors (95%, one-sided).
_POINTS_BACK = 1.645
#: An end is a second chance to pass for confined, so its own p-value is multiplied by this.
_SECOND_CHANCE = 5
#: The error of the decay in a step that forgets everything, however long the record. It keeps a
#: correlation of zero within the 95% band.
_LEAST_DOUBT = 0.6


class Pull(NamedTuple):
    """The straight line −rate (x − centre) nearest to b over the data."""

    #: As (fit, draw).
    rate: Array
    #: As (fit, 1).
    centre: Array
    #: The p-value of "nothing brings paths back" from low and from high states, as (fit, 2).
    pvalue: Array


def sampling(records: Array) -> tuple[Array, Array, Array]:
    """The mean length of a path, the number of paths, and the step."""
    n_paths = np.clip(records["n_paths"], 1, records["nobs"])
    return records["nobs"] * records["dt"] / n_paths, n_paths, records["dt"]


def bin_centres(records: Array) -> Array:
    """A typical state of each bin. The data of the outer two lie mostly near their inner edge."""
    edges = records["bin_edges"]
    centres = (edges[:, 1:] + edges[:, :-1]) / 2
    centres[:, [0, -1]] = (centres[:, [0, -1]] + edges[:, [1, -2]]) / 2
    return centres


def straight_line(x: Array, counts: Array, b: Array) -> tuple[Array, Array]:
    """Minus the slope of b (fit, point, draw) on x by weighted least squares, and x's mean."""
    share = counts / counts.sum(1, keepdims=True)
    centre = (share * x).sum(1, keepdims=True)
    weights = share * (x - centre) / (share * (x - centre) ** 2).sum(1, keepdims=True)
    return -(weights[:, None] @ b)[:, 0], centre


def log_level(records: Array, s: Array) -> Array:
    """The mean over the data of log(draw / estimate), (fit, draw), from σ² at the `bin_centres`."""
    counts = records["bin_count"]
    return (counts[:, None] @ np.log(s / s[..., :1]))[:, 0] / counts.sum(1, keepdims=True)


def log_speed(records: Array, s: Array, b: Array) -> Array:
    """The error that draws of σ² and b share, as the log of a factor on both, (fit, 1, draw).

    Where a step forgets nearly everything, the data cannot say how fast the process is. That is no
    doubt about whether paths come back. Draws are at the `bin_centres`.
    """
    counts = records["bin_count"]
    of_s, rate = log_level(records, s), straight_line(bin_centres(records), counts, b)[0]
    shared = ratio(((rate - rate[:, :1]) * of_s).sum(1), rate[:, 0].clip(0) * (of_s**2).sum(1))
    return (shared.clip(0, 1)[:, None] * of_s)[:, None]


def believed(records: Array, rate: Array, stderr: Array) -> Array:
    """The share (fit, 1) of the error of the overall restoring rate that holds for slower rates.

    If a step forgets everything, the posterior gives the rate an error greater than itself. The
    process may indeed be any amount faster. But it can be only as much slower as the lag-one
    correlation exp(−κΔ) allows, whose error is 1 / √n.
    """
    step, n = records["dt"][:, None], records["nobs"][:, None]
    forgets = (rate * step > 1) & (stderr > rate)
    allowed = (np.exp(np.where(forgets, rate * step, 0)) / np.sqrt(n) + _LEAST_DOUBT) / step
    return np.where(forgets, np.minimum(ratio(allowed, stderr), 1), 1)


def hold_speed(records: Array, x: Array, counts: Array, b: Array) -> None:
    """Where the rate's error is not all `believed`, make it a factor on the draws of b, in place.

    Added to b, it would turn a well upside down.
    """
    rate = straight_line(x, counts, b)[0]
    share = believed(records, rate[:, :1], rate[:, 1:].std(1, keepdims=True))
    (some,) = np.nonzero(share[:, 0] < 1)
    speed = (rate[some] / rate[some, :1] - 1)[:, None]
    b[some] = (b[some] - speed * b[some, :, :1]) * np.exp(share[some, None] * speed)


def pull_of(records: Array, b: Array) -> Pull:
    """From draws of b at the `bin_centres`, as (fit, bin, draw).

    Paths come back from one side if the line has a restoring rate and the drift points back at
    that end. They also do if the drift at that end is beyond all doubt, as in a deep well that
    was seldom left, or under a steady drift.
    """
    rate, centre = straight_line(bin_centres(records), records["bin_count"], b)
    _, n_paths, step = (each[:, None] for each in sampling(records))
    overall = no_pull_pvalue(rate[:, :1], rate[:, 1:].std(1, keepdims=True), n_paths, step)

    inward = np.stack([b[:, :_END_BINS], -b[:, -_END_BINS:]], axis=1)
    score = (inward[..., 0] / (inward[..., 1:].std(-1) + 1e-300)).max(-1)
    at_end = _SECOND_CHANCE * no_pull_pvalue(score, 1.0, n_paths)
    pvalue = np.where(score > _POINTS_BACK, np.minimum(overall, at_end), 1.0)
    return Pull(rate, centre, pvalue)


def weaken(records: Array, pull: Pull, x: Array, b: Array) -> None:
    """Tilt the draws of b (fit, point, draw) that pull less than the estimate, so that their 95%
    band reaches down to the lowest restoring rate that the record cannot reject."""
    rate, stderr = pull.rate[:, 0], pull.rate[:, 1:].std(1) + 1e-300
    lowest = rate_interval(rate, stderr, *sampling(records))[0]
    stretch = np.maximum((rate - lowest) / (Z95 * stderr) - 1, 0)
    tilt = stretch[:, None] * np.maximum(rate[:, None] - pull.rate, 0)
    edges = records["bin_edges"]
    b += (np.clip(x, edges[:, :1], edges[:, -1:]) - pull.centre)[..., None] * tilt[:, None]
