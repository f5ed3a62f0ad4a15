"""The diagnostics: from the survey's statistics to tests.

A test fails only if its finding is both beyond doubt and large enough to matter.
"""

from typing import Any

import numpy as np
from scipy import special

from xdiff._methods.likelihood.observation import unbiased_lag1, weakest_memory
from xdiff._methods.records import TESTS
from xdiff._moments import layout as L
from xdiff._moments.survey import Survey
from xdiff._types import Array

_SURE = 1e-3


def is_short(shortfall: Array, n: Array) -> Array:
    """Whether a loss in log likelihood per increment is beyond noise, and enough to matter."""
    return shortfall > 0.02 + 40 / n


def diagnose(
    records: Array, survey: Survey, observed: Array | None = None, shortfall: Any = np.nan
) -> None:
    """Fill in the tests. Autocorrelation that ``observed`` explains does not count."""
    screens, lag1 = survey.screens, unbiased_lag1(survey)
    lag1_left, explained = (
        (lag1, 0) if observed is None else (observed["lag1_left"], observed["later"])
    )
    n, error = np.maximum(screens["n"], 1), np.maximum(screens["lag1_se"], 1e-12)
    memory, nobs = 1 + screens["slope"], np.maximum(records["nobs"], 1)
    shortfall = shortfall + np.zeros(nobs.shape)
    # A coarse step bends the conditional law of any nonlinear diffusion away from the normal.
    coarse = np.clip(-screens["local_slope"], 0, 1)
    later = screens["later"] + (L.LAGS - 1) * (screens["nodes"] - 1) / n - explained
    portmanteau = (lag1_left / error) ** 2 + screens["later_q"]
    jarque_bera = n / 6 * (screens["skew"] ** 2 + (screens["kurtosis"] - 3) ** 2 / 4)
    misshapen = (screens["shoulder"] - 3 / np.sqrt(n) > 0.07 + 0.5 * coarse) | (
        np.abs(screens["skew"]) - 8 / np.sqrt(n) > 0.5 + 3 * coarse
    )
    tests = {
        "autocorrelation": (
            lag1,
            special.chdtrc(L.LAGS, portmanteau),
            (np.abs(lag1_left) > 0.05 + 2.5 * error) | (np.abs(later) > 0.2 + 6 * error),
        ),
        "smoothness": (lag1, special.ndtr((0.25 - lag1) / error), lag1 > 0.33),
        "volatility_clustering": (
            screens["clustering"],
            special.ndtr(-screens["clustering_t"]),
            screens["clustering"] > 0.08,
        ),
        "normality": (screens["kurtosis"] - 3, special.chdtrc(2, jarque_bera), misshapen),
        "ties": (screens["stuck"], special.pdtr(0, screens["stuck"] * n), screens["stuck"] > 0.1),
        "seasonality": (
            screens["season"],
            special.chdtrc(np.maximum(screens["season_df"], 1), screens["season_chi2"]),
            screens["season"] > 0.15,
        ),
        # Near a unit root, the t statistic of a trend is almost twice as wide as a normal one.
        "trend": (
            screens["trend"],
            2 * special.ndtr(-np.abs(screens["trend_t"]) / (1 + 0.8 * np.clip(memory, 0, 1) ** 4)),
            (screens["trend"] > 0.25) & (n >= 50),
        ),
        "moments": (shortfall, special.chdtrc(20, 2 * nobs * shortfall), is_short(shortfall, nobs)),
        "memory": (
            memory,
            special.ndtr(-memory * np.sqrt(n)),
            memory < np.maximum(weakest_memory(n), 0.2),
        ),
    }
    statistic, pvalue, matters = (
        np.stack([tests[name][k] for name in TESTS], axis=-1) for k in range(3)
    )
    # The last test has the opposite null: its p-value is small when there is memory.
    sure = (pvalue < _SURE) | (np.arange(len(TESTS)) == TESTS.index("memory"))
    fitted = (records["status"] == 0)[..., None]
    records["statistic"], records["pvalue"] = np.where(fitted, [statistic, pvalue], np.nan)
    records["passed"] = ~(matters & sure & fitted)
