"""Measurement noise and time averages: whether they are there, and what they do to the moments.

Both show in c, the lag-one autocorrelation of the residuals. Their effect is worked out for the
Ornstein-Uhlenbeck process that has the data's lag-one coefficient φ, with a = decay per step:

    φ = κ f(a),    c = φ² (φ − exp(−a)) / (1 − φ²),

where κ is the share of the state's variance that is not noise, and f(a) is the lag-one
autocorrelation of the noiseless values: exp(−a) for snapshots, more for means.
"""

import numpy as np

from xdiff._moments import layout as L
from xdiff._moments.survey import Survey
from xdiff._types import Array

#: How the solver is to read the sums of one series and group.
OBSERVED = np.dtype(
    [
        ("jumps", "f8"),  # weight of the jump correction, from 0 to 1
        ("keep_huge", "f8"),  # share of the huge increments that stay in σ²
        ("hidden", "f8", L.ZONES),  # what undetected small jumps multiply the core's variance by
        ("boost", "f8", L.ZONES),  # all jumps' variance over that of the detected ones
        ("jump_chance", "f8"),  # per usual step
        ("jump_mean", "f8"),  # mean size over root mean square size
        ("jump_pvalue", "f8"),
        ("noise", "f8"),  # variance of the measurement noise
        ("indirect", "i8"),  # whether the values differ from the states
        ("instrument", "i8"),  # whether the drift is read from the following increment
        ("averaged", "i8"),
        # The state behind an observed value is off by mean_pull * b Δ + noise_pull * (log p)',
        # and has the variance mean_spread * σ² Δ + noise_spread. p is the stationary density.
        ("mean_pull", "f8"),
        ("mean_spread", "f8"),
        ("noise_pull", "f8"),
        ("noise_spread", "f8"),
        # For a linear model, an observed increment has factor * (the process' variance) + offset,
        # and the mean that the process reaches after mean_lag steps.
        ("factor", "f8"),
        ("offset", "f8"),
        ("offset_se", "f8"),
        ("mean_lag", "f8"),
        ("mean_dispersion", "f8"),
        ("dispersion", "f8"),
        ("lag1_left", "f8"),  # the part of c that the observation model does not explain
        ("later", "f8"),  # the sum of the autocorrelations at later lags that it does explain
        ("decay", "f8"),
        ("memoryless", "i8"),
        ("balance", "f8"),  # weight of the condition that no probability flows
    ]
)


def ramp(value: Array, start: float, end: float) -> Array:
    t = np.clip((value - start) / (end - start), 0, 1)
    return t * t * (3 - 2 * t)


def weakest_memory(n: Array) -> Array:
    """The least lag-one autocorrelation that n increments can tell from none."""
    return np.clip(2 / np.sqrt(np.maximum(n, 1)), 0.1, 0.3)


def _of_means(a: Array) -> Array:
    return np.expm1(-a) ** 2 / (2 * (a + np.expm1(-a)))


def _decay_of_means(f: Array) -> Array:
    a = -1.5 * np.log(f)
    for _ in range(6):
        a *= np.log(f) / np.log(_of_means(a))
    return a


def _memory(screens: Array) -> Array:
    return np.clip(1 + screens["local_slope"], 0.15, 0.9995)


def _lag1_of_means(phi: Array) -> Array:
    return phi**2 * (phi - np.exp(-_decay_of_means(phi))) / (1 - phi**2)


def unbiased_lag1(survey: Survey) -> Array:
    """The survey's c, without the pull towards −1 / n that each node of the rough fit has."""
    screens = survey.screens
    return screens["lag1"] + _memory(screens) * (screens["nodes"] - 1) / np.maximum(screens["n"], 1)


def averaging_evidence(survey: Survey) -> Array:
    """Sums over all series and groups: weight, weighted c, and the weighted c of means."""
    screens = survey.screens
    weight = (
        np.where(screens["n"] > 0, 1 / (screens["lag1_se"] ** 2 + 1 / (screens["n"] + 1)), 0) * 2
    )
    expected = _lag1_of_means(_memory(screens))
    return np.array(
        [weight.sum(), (weight * unbiased_lag1(survey)).sum(), (weight * expected).sum()]
    )


def decide_averaged(evidence: Array, declared: bool) -> bool:
    """Whether the values are means. ``declared`` is the hint of ``cell_methods``."""
    weight = max(evidence[0], 1e-12)
    seen, expected, error = evidence[1] / weight, evidence[2] / weight, weight**-0.5
    if declared:
        return bool(seen > min(0.5 * expected, expected - 2.5 * error))
    likely = seen > max(0.55 * expected, 2.8 * error) and expected > 0.05
    return bool(likely and seen < expected + 0.1 + 2.5 * error)


def observe(
    observed: Array, survey: Survey, totals: Array, noise: bool | str, averaged: bool
) -> None:
    """Fill in the fields of ``observed`` that depend on noise and averaging."""
    screens = survey.screens
    phi = _memory(screens)
    room = 1 - phi**2
    squares = np.maximum(totals[..., L.PAIR_Z2], 1e-100)
    c, error = unbiased_lag1(survey), screens["lag1_se"]
    if not survey.whole:
        c = totals[..., L.PAIR_ZZ] / squares
        # The rough mean's own error stays that of the sample.
        sampled = np.maximum(screens["n"], 1)
        error = np.sqrt(error**2 * sampled / np.maximum(totals[..., L.PAIRS], 1) + room / sampled)
    error = np.maximum(error, 1 / np.sqrt(np.maximum(totals[..., L.PAIRS], 1)))
    shortfall = (_lag1_of_means(phi) if averaged else 0.0) - c

    weight = np.full(c.shape, float(noise is True))
    if noise == "auto":
        # The formula for means and the rough mean of uneven steps are exact for linear models only.
        uneven = survey.plans["classes"][:, None] > 1
        coarse = np.clip(2 * screens["pull"], 1 - phi, 1)
        least = 0.006 + (0.02 + 0.2 * averaged + 0.12 * uneven) * coarse + 0.02 * averaged
        weight = ramp(shortfall / error, 2.8, 4.0) * ramp(shortfall, least, 2 * least) * (phi > 0.3)
    exact = np.clip(phi - np.maximum(c, -0.495) * room / phi**2, 0.05, 1 - 1e-3 * (1 - phi))
    clean = _of_means(-np.log(exact)) if averaged else exact
    share = weight * np.maximum(1 - phi / clean, 0) / room
    f = phi / (1 - share * room)
    a = _decay_of_means(f) if averaged else -np.log(f)
    variance = squares / np.maximum(totals[..., L.PAIR_WEIGHT], 1e-300)

    observed["noise"] = np.where(share > 0, share * variance, 0)
    observed["indirect"] = indirect = (share > 0) | averaged
    # Over a long step, the following increment hardly depends on how fast the process is.
    observed["instrument"] = indirect & (a < 0.4)
    observed["averaged"], observed["factor"] = averaged, 1
    if averaged:
        kept, reach = 2 * (a + np.expm1(-a)) / a**2, -np.expm1(-a) / a
        rate = np.log(kept / reach)
        observed["factor"] = kept * (1 - f * f) / -np.expm1(-2 * a)
        observed["mean_pull"] = rate / a
        observed["mean_spread"] = (1 - reach**2 / kept) * rate / -np.expm1(-2 * rate) / a
    lost = np.maximum(share * room, 1e-12)
    observed["noise_pull"] = observed["noise"] * (1 - lost) * -np.log1p(-lost) / lost
    observed["noise_spread"] = observed["noise_pull"] / (1 - lost / 2)
    observed["offset"] = observed["noise"] * (1 + phi * f)
    observed["offset_se"] = np.where(
        share > 0, (2.5 if averaged else 1.8) * error * variance / phi**2, 0
    )
    observed["mean_lag"] = np.minimum(-np.log(phi) / a, 5)
    observed["mean_dispersion"] = np.where(indirect, 1 + c + np.maximum(c, 0), 1).clip(0.5)
    observed["lag1_left"] = -shortfall * np.where(shortfall > 0, 1 - weight, 1)
    rho = np.exp(-a)
    second = phi * (rho - phi) * (1 - phi * rho) / room
    observed["later"] = second * np.expm1(-a * (L.LAGS - 1)) / np.expm1(-a)
    observed["decay"] = a
    observed["memoryless"] = 1 + screens["slope"] < weakest_memory(screens["n"])
    # That condition overlaps with the mean's, and every start and end of a path disturbs it. A
    # group starts and ends too often, and uneven steps are informative without it.
    runs = totals[..., L.PATHS] + totals[..., L.GAPS]
    plain = ~indirect & (survey.plans["classes"][:, None] == 1) & (screens.shape[1] == 1)
    observed["balance"] = (
        plain * 0.4 / (1 + 4 * runs**2 / (a * np.maximum(totals[..., L.PAIRS], 1)))
    )
