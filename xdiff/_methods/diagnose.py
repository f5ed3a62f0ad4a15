"""The diagnostics: from the statistics of the residuals to tests.

A test fails only if its finding is both beyond doubt and large enough to matter.
"""

import numpy as np
from scipy import special

from xdiff._methods.records import TESTS
from xdiff._methods.residual_moments import ResidualMoments, weakest_memory
from xdiff._moments import layout as L
from xdiff._moments.survey import Survey
from xdiff._types import Array

_SURE = 1e-3
#: The lags of the test for autocorrelation.
_LAGS = 6
#: A cycle or a trend matters if it holds this share of the state's variance; a change in σ², or
#: clusters in it, if its relative variance is this.
_CYCLE, _TREND, _UNSTEADY = 0.15, 0.25, 0.08

Test = tuple[Array, Array, Array]


def is_short(shortfall: Array, n: Array) -> Array:
    """Whether a loss in log likelihood per increment is beyond noise, and enough to matter."""
    return shortfall > 0.02 + 40 / n


def diagnose(
    records: Array,
    survey: Survey,
    moments: ResidualMoments,
    explained: Array | float = 0.0,
    misfit: Array | None = None,
) -> None:
    """Fill in the tests, each for the variable that does worst in it.

    ``explained`` is the autocorrelation that noise and averaging account for, and ``misfit`` the
    shortfall of the model's moments with its p-value.
    """
    screens, n, memory = survey.screens, moments.n, 1 + moments.slope
    shortfall, pvalue = np.full((2, len(n)), np.nan) if misfit is None else misfit
    lag1, error = moments.autocorrelation[..., 1], np.maximum(moments.pairs, 1) ** -0.5
    clustering, t = moments.clustering
    tests: dict[str, Test] = {
        "autocorrelation": _autocorrelation(moments, explained),
        "smoothness": (lag1, special.ndtr((0.25 - lag1) / error), lag1 > 0.33),
        "volatility_clustering": (clustering, special.ndtr(-t), clustering > _UNSTEADY),
        "normality": _normality(moments, screens),
        "ties": (screens["stuck"], special.pdtr(0, screens["stuck"] * n), screens["stuck"] > 0.1),
        "seasonality": _either(
            (screens["cycle_share"], screens["cycle_pvalue"], screens["cycle_share"] > _CYCLE),
            (
                screens["cycle_noise"],
                screens["cycle_noise_pvalue"],
                screens["cycle_noise"] > _UNSTEADY / 2,
            ),
        ),
        "trend": _trend(screens, memory),
        "moments": (shortfall[:, None], pvalue[:, None], is_short(shortfall[:, None], n)),
        # This one has the opposite null: its p-value is small when there is memory.
        "memory": (
            memory,
            special.ndtr(-memory * np.sqrt(n)),
            memory < np.maximum(weakest_memory(n), 0.2),
        ),
    }
    statistic, pvalue, matters = (
        np.stack([np.broadcast_to(tests[name][k], n.shape) for name in TESTS], -1) for k in range(3)
    )
    memory_test = np.arange(len(TESTS)) == TESTS.index("memory")
    failed = matters & ((pvalue < _SURE) | memory_test)
    worst = (2.0 * failed + np.nan_to_num(np.where(memory_test, pvalue, 1 - pvalue))).argmax(1)[
        :, None
    ]
    statistic, pvalue = (np.take_along_axis(each, worst, 1)[:, 0] for each in (statistic, pvalue))
    pvalue = np.where(
        memory_test, pvalue, 1 - (1 - pvalue) ** n.shape[1] if n.shape[1] > 1 else pvalue
    )
    fitted = (records["status"] == 0)[:, None]
    records["statistic"], records["pvalue"] = np.where(fitted, [statistic, pvalue], np.nan)
    records["passed"] = ~(failed.any(1) & fitted)
    if "cycle" in (records.dtype.names or ()):
        own = np.take_along_axis(screens, worst[..., TESTS.index("seasonality")], 1)[:, 0]
        records["cycle"] = own["cycle"] * survey.tick
        records["unsteady_noise"] = np.c_[own["cycle_noise"], screens["trend_noise"].max(1)]


def _autocorrelation(moments: ResidualMoments, explained: Array | float) -> Test:
    left = (moments.autocorrelation - explained)[..., 1 : _LAGS + 1]
    pairs = moments.sums[..., L.PAIRS + 1 : L.PAIRS + _LAGS + 1]
    pairs = pairs * (moments.pairs / np.maximum(pairs[..., 0], 1))[..., None]
    # The fitted slope has taken up one direction, as far as these lags hold all of it.
    df = np.maximum(np.count_nonzero(pairs, axis=-1) - 1 + moments.memory ** (2 * _LAGS), 1)
    error = np.maximum(moments.pairs, 1) ** -0.5
    later = (left * (pairs > 0))[..., 1:].sum(-1)
    matters = (np.abs(left[..., 0]) > 0.05 + 2.5 * error) | (np.abs(later) > 0.2 + 6 * error)
    return moments.autocorrelation[..., 1], special.chdtrc(df, (pairs * left**2).sum(-1)), matters


def _normality(moments: ResidualMoments, screens: Array) -> Test:
    n, skew, excess = moments.n, moments.skew, moments.kurtosis() - 3
    # A normal z loses this much kurtosis by the cut. A coarse step bends the law of any nonlinear
    # diffusion away from the normal.
    trimmed, coarse = 0.014, np.clip(-moments.slope, 0, 1)
    misshapen = screens["shoulder"] - 3 / np.sqrt(screens["n"] + 1) > 0.07 + 0.5 * coarse
    misshapen |= np.abs(skew) - 8 / np.sqrt(n) > 0.5 + 3 * coarse
    return excess, special.chdtrc(2, n / 6 * (skew**2 + (excess + trimmed) ** 2 / 4)), misshapen


def _trend(screens: Array, memory: Array) -> Test:
    # Near a unit root, the t statistic of a trend is almost twice as wide as a normal one.
    width = 1 + 0.8 / (1 + screens["n"] * np.clip(1 - memory, 0, 1) / 20)
    of_mean = 2 * special.ndtr(-np.abs(screens["trend_t"]) / width)
    of_noise = 2 * special.ndtr(-np.abs(screens["trend_noise_t"]))
    return _either(
        (screens["trend_share"], of_mean, (screens["trend_share"] > _TREND) & (screens["n"] >= 50)),
        (screens["trend_noise"], of_noise, screens["trend_noise"] > _UNSTEADY),
    )


def _either(of_mean: Test, of_noise: Test) -> Test:
    """One test of a change in the mean or in σ². It reports the mean, unless only σ² fails."""
    failed = [matters & (pvalue < _SURE / 2) for _, pvalue, matters in (of_mean, of_noise)]
    least = np.minimum(of_mean[1], of_noise[1])
    return (
        np.where(failed[1] & ~failed[0], of_noise[0], of_mean[0]),
        least * (2 - least),
        failed[0] | failed[1],
    )
