"""The diagnostics: from the statistics of the residuals to tests.

A test fails only if its finding is both beyond doubt and large enough to matter.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from xdiff._arrays import ratio
from xdiff._methods.records import TESTS
from xdiff._methods.residual_moments import ResidualMoments, weakest_memory
from xdiff._moments import layout as L
from xdiff._moments.inputs import Inputs
from xdiff._moments.screens import least_of
from xdiff._types import Array

if TYPE_CHECKING:  # It loads numba.
    from xdiff._moments.survey import Survey

_SURE = 1e-3
#: The lags of the test for autocorrelation.
_LAGS = 6
#: A cycle or a trend matters if it holds this share of the state's variance; a change in σ², or
#: clusters in it, if its relative variance is this.
_CYCLE, _TREND, _UNSTEADY = 0.15, 0.25, 0.08
#: A curve of the state mimics part of a σ² that follows the clock, so the clusters which that
#: makes are up to this many times what is seen of it.
_MIMICKED = 2.0
#: The skew of the sum of z² z′² over p pairs of normal z is this over √p.
_SKEW_OF_PRODUCTS = 17.0
#: Errors of simulations that matter: in the variance, the third moment and the fourth, for a
#: state of deviation 1. Each changes how often 3 deviations are passed about twofold.
SIMULATION_LIMITS = np.array([0.2, 0.25, 1.0])
#: The share of the level of the test of the moments that goes to those three errors.
_OF_SIMULATIONS = 0.05


class Test(NamedTuple):
    """Arrays over (fit, variable)."""

    statistic: Array
    pvalue: Array
    matters: Array

    def fails(self, level: float = _SURE) -> Array:
        return self.matters & (self.pvalue < level)


class Change(NamedTuple):
    """Whether the mean, and whether σ², changes with a clock."""

    of_mean: Test
    of_noise: Test

    def curves(self) -> Array:
        """1 where the mean fails, 2 where σ² does, and 3 where both do."""
        return self.of_mean.fails(_SURE / 2) + 2 * self.of_noise.fails(_SURE / 2)

    def either(self) -> Test:
        """One test of both. It reports the mean, unless only σ² fails."""
        return Test(
            np.where(self.curves() == 2, self.of_noise.statistic, self.of_mean.statistic),
            least_of(np.minimum(self.of_mean.pvalue, self.of_noise.pvalue), 2),
            self.curves() > 0,
        )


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

    The likelihood method gives ``explained``, the autocorrelation that noise and averaging account
    for, and ``misfit``, the shortfall of the model's moments with its p-value.
    """
    screens, n, inputs = survey.screens, moments.n, survey.inputs
    memory = 1 + moments.slope
    if inputs.variables > 1:  # A variable's slope on itself says little where others are like it.
        memory = screens["persistence"]
    lag1, error = moments.autocorrelation[..., 1], np.maximum(moments.pairs, 1) ** -0.5
    changes = [_cycle(screens), _trend(screens, memory, inputs)]
    of_pilot = 0.0 if misfit is None else np.nan_to_num(records["pilot_clustering"])
    stuck = screens["stuck"]
    tests = {
        "autocorrelation": _autocorrelation(moments, explained),
        "smoothness": Test(lag1, scipy.special.ndtr((0.25 - lag1) / error), lag1 > 0.33),
        "volatility_clustering": _clustering(moments, of_pilot, changes),
        "normality": _normality(moments, screens, inputs),
        "ties": Test(stuck, scipy.special.pdtr(0, stuck * n), survey.resting),
        "seasonality": changes[0].either()._replace(pvalue=screens["any_cycle_pvalue"]),
        "trend": changes[1].either(),
        "moments": Test(n * np.nan, n * np.nan, n < 0),
        # This one has the opposite null: its p-value is small when there is memory.
        "memory": Test(
            memory,
            scipy.special.ndtr(-memory * np.sqrt(n)),
            memory < np.maximum(weakest_memory(n), 0.2),
        ),
    }
    if misfit is not None:
        tests["moments"] = _moments(records, screens, n, *misfit)
    worst = _report(records, [tests[name] for name in TESTS])
    if misfit is not None:
        _describe_changes(records, survey, changes, worst)


def _report(records: Array, tests: list[Test]) -> Array:
    """Fill in the table of tests. Returns the worst variable in each, (fit, test)."""
    statistic, pvalue, matters = (
        np.stack(np.broadcast_arrays(*part), -1) for part in zip(*tests, strict=True)
    )
    opposite = np.equal(TESTS, "memory")
    failed = matters & ((pvalue < _SURE) | opposite)
    worst = (2.0 * failed + np.nan_to_num(np.where(opposite, pvalue, 1 - pvalue))).argmax(1)
    statistic, pvalue = (
        np.take_along_axis(each, worst[:, None], 1)[:, 0] for each in (statistic, pvalue)
    )
    # The moments are tested once for all variables.
    pvalue = least_of(pvalue, np.where(opposite | np.equal(TESTS, "moments"), 1, failed.shape[1]))
    fitted = (records["status"] == 0)[:, None]
    records["statistic"], records["pvalue"] = np.where(fitted, [statistic, pvalue], np.nan)
    records["passed"] = ~(failed.any(1) & fitted)
    return worst


def _describe_changes(records: Array, survey: Survey, changes: list[Change], worst: Array) -> None:
    """Fill in what a warning needs to name the cure of a cycle or a trend."""
    fits, variables = np.arange(len(records)), worst[:, np.isin(TESTS, ("seasonality", "trend"))].T
    for k, (change, variable) in enumerate(zip(changes, variables, strict=True)):
        records["unsteady_curves"][:, k] = change.curves()[fits, variable]
        records["unsteady_noise"][:, k] = change.of_noise.statistic[fits, variable]
    plans = np.repeat(survey.plans, survey.groups)
    tick = survey.tick if survey.tick > 0 else -ratio(plans["dt"], plans["usual"])
    records["cycle"] = survey.screens["cycle"][fits, variables[0]] * tick


def _autocorrelation(moments: ResidualMoments, explained: Array | float) -> Test:
    left = (moments.autocorrelation - explained)[..., 1 : _LAGS + 1]
    pairs = moments.sums[..., L.PAIRS + 1 : L.PAIRS + _LAGS + 1]
    pairs = pairs * (moments.pairs / np.maximum(pairs[..., 0], 1))[..., None]
    # The fitted slope has taken up one direction, as far as these lags hold all of it.
    df = np.maximum(np.count_nonzero(pairs, axis=-1) - 1 + moments.memory ** (2 * _LAGS), 1)
    error = np.maximum(moments.pairs, 1) ** -0.5
    later = (left * (pairs > 0))[..., 1:].sum(-1)
    matters = (np.abs(left[..., 0]) > 0.05 + 2.5 * error) | (np.abs(later) > 0.2 + 6 * error)
    pvalue = scipy.special.chdtrc(df, (pairs * left**2).sum(-1))
    return Test(moments.autocorrelation[..., 1], pvalue, matters)


def _clustering(moments: ResidualMoments, of_pilot: Array | float, changes: list[Change]) -> Test:
    """The relative variance of the local variance that the fit leaves.

    It does not matter as far as a cycle or a trend in σ² accounts for it, and matters less where
    the shocks themselves have fat tails, which hide it.
    """
    excess = moments.clustering[0] - of_pilot
    root = np.sqrt(np.maximum(moments.sums[..., L.CLUSTER_PAIRS], 1))
    error = np.maximum(moments.kurtosis() - 1, 0.1) / root
    # Wilson and Hilferty's normal score of a variable with this skew.
    skew = _SKEW_OF_PRODUCTS / root
    score = 6 / skew * (np.cbrt(1 + skew * excess / error / 2) - 1) + skew / 6
    of_clocks = sum((change.curves() > 0) * change.of_noise.statistic for change in changes)
    fatness = np.maximum((moments.kurtosis() / (1 + excess.clip(0)) - 1) / 2, 1)
    matters = excess - error - _MIMICKED * of_clocks > _UNSTEADY * fatness
    return Test(excess, scipy.special.ndtr(-score), matters)


def _normality(moments: ResidualMoments, screens: Array, inputs: Inputs) -> Test:
    """Jarque and Bera's test, about the shape that a diffusion has at this step."""
    n, skew, excess = moments.n, moments.skew, moments.kurtosis() - 3
    # A normal z loses this much kurtosis by the cut. A coarse step bends the law of any nonlinear
    # diffusion away from the normal.
    trimmed, coarse = 0.014, np.clip(-moments.slope, 0, 1)
    misshapen = screens["shoulder"] - 3 / np.sqrt(screens["n"] + 1) > 0.07 + 0.5 * coarse
    misshapen |= np.abs(skew) - 8 / np.sqrt(n) > 0.5 + 3 * coarse
    # That shape is known to first order only, so a third of it is in doubt. Memory acts between
    # the steps and not within them.
    bend = np.moveaxis(screens["bend"], -1, 0) * (not inputs.remembers)
    chi2 = (skew - bend[0]) ** 2 / (6 / n + (bend[0] / 3) ** 2)
    chi2 += (excess + trimmed - bend[1]) ** 2 / (24 / n + (bend[1] / 3) ** 2)
    return Test(excess, scipy.special.chdtrc(2, chi2), misshapen)


def _cycle(screens: Array) -> Change:
    share, noise = screens["cycle_share"], screens["cycle_noise"]
    return Change(
        Test(share, screens["cycle_pvalue"], share > _CYCLE),
        Test(noise, screens["cycle_noise_pvalue"], noise > _UNSTEADY / 2),
    )


def _trend(screens: Array, memory: Array, inputs: Inputs) -> Change:
    share, noise, steady = (
        screens["trend_share"],
        screens["trend_noise"],
        "time" not in inputs.kinds,
    )
    # Near a unit root, the t statistic of a trend is almost twice as wide as a normal one.
    width = 1 + 0.8 / (1 + screens["n"] * np.clip(1 - memory, 0, 1) / 20)
    of_mean = 2 * scipy.special.ndtr(-np.abs(screens["trend_t"]) / width)
    of_noise = 2 * scipy.special.ndtr(-np.abs(screens["trend_noise_t"]))
    return Change(
        Test(share, of_mean, steady & (share > _TREND) & (screens["n"] >= 50)),
        Test(noise, of_noise, steady & (noise > _UNSTEADY)),
    )


def _moments(records: Array, screens: Array, n: Array, shortfall: Array, pvalue: Array) -> Test:
    """Whether the fit matches the increments in each bin, and its simulations the data.

    The record's errors of simulations are those that the curves cause. This adds those from the
    shape of the residuals, and keeps the variable that does worst.
    """
    errors, deviations = (
        np.nan_to_num(records[name])[:, None].repeat(n.shape[1], 1)
        for name in ("simulation_error", "simulation_stderr")
    )
    forgotten = 1 - screens["persistence"].clip(0, 0.9995)[..., None] ** [3, 4]
    errors[..., 1:] -= screens["gain"] / forgotten
    deviations[..., 1:] = np.hypot(deviations[..., 1:], screens["gain_error"] / forgotten)
    alone = 2 * scipy.special.ndtr(-ratio(np.abs(errors), deviations))
    each = alone * errors[0].size / _OF_SIMULATIONS
    # A first-order error is trusted only as far as it lies beyond its own doubt.
    off = (each < _SURE) & (np.abs(errors) - 2 * deviations > SIMULATION_LIMITS)
    worst = np.arange(len(n)), (off.any(-1) - each.min(-1).clip(0, 1)).argmax(1)
    fitted = np.where(records["status"] == 0, 1, np.nan)[:, None]
    records["simulation_error"] = errors[worst] * fitted
    records["simulation_stderr"] = deviations[worst] * fitted
    return Test(
        shortfall[:, None] + 0 * n,
        np.minimum(pvalue, each.min((1, 2)))[:, None],
        (is_short(shortfall, n[:, 0]) | off.any((1, 2)))[:, None],
    )
