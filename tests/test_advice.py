"""Each warning names its cure, and goes when the cure is applied."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from samples import labelled, smile
from scipy import stats
from scipy.signal import lfilter

import xdiff

N = 8000
DAYS = pd.date_range("1990-01-01", periods=N)
HOURS = pd.date_range("1990-01-01", periods=N, freq="h")
STEPS = np.arange(N)


def shocks(seed=0):
    return np.random.default_rng(seed).standard_normal(N)


def relaxing(forcing, time=DAYS):
    return labelled(lfilter([1], [1, -0.9], forcing), time=time)


def wave(period):
    return np.sin(2 * np.pi * STEPS / period)


def garch():
    moves, variance = shocks(), 1.0
    for k in range(N):
        moves[k] *= np.sqrt(variance)
        variance = 0.02 + 0.1 * moves[k] ** 2 + 0.88 * variance
    return moves


def warning_of(data, **arguments):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        xdiff.fit(data, **arguments)
    return " ".join(str(each.message) for each in said)


@pytest.mark.parametrize(
    ("data", "cause", "cure"),
    [
        (relaxing(shocks()) + 6 * wave(365.25), "mean has a seasonal", "season"),
        (relaxing(shocks() * np.exp(0.5 * wave(365.25))), "noise has a seasonal", "season"),
        (relaxing(shocks(), HOURS) + 4 * wave(24), "mean has a daily", "hour"),
        (relaxing(shocks() * np.exp(0.5 * wave(24)), HOURS), "noise has a daily", "hour"),
        (relaxing(shocks()) + STEPS / 700, "mean has a trend", "time"),
        (relaxing(shocks() * np.exp(STEPS / N)), "noise has a trend", "time"),
        (relaxing(garch()), "Volatility clusters", "memory"),
        (relaxing(lfilter([1], [1, -0.7], shocks())), "smoother", "memory"),
    ],
)
def test_the_cure_that_is_named_works(data, cause, cure):
    said = warning_of(data)
    assert cause in said
    assert said.count("covariates=") == said.count(f'covariates="{cure}"') == 1
    assert warning_of(data, covariates=cure) == ""


def test_a_cycle_without_dates_is_given_in_the_time_unit():
    data = relaxing(shocks(), 0.25 * STEPS) + 4 * wave(12)
    assert "covariates=xdiff.Cycle(3)" in warning_of(data)
    assert warning_of(data, covariates=xdiff.Cycle(3)) == ""


def test_a_second_cycle_shows_once_the_first_is_in_the_model():
    time = pd.date_range("1990-01-01", periods=N, freq="4h")
    data = relaxing(shocks() * np.exp(0.5 * wave(6)), time) + 9 * wave(6 * 365.25)
    assert 'Add "hour" to covariates=' in warning_of(data, covariates="season")
    assert 'Add "season" to covariates=' in warning_of(data, covariates="hour")
    assert warning_of(data, covariates=["season", "hour"]) == ""


def test_a_driver_explains_its_own_season():
    sun = labelled(wave(365.25) + 0.1 * shocks(1), time=DAYS).rename("sun")
    assert warning_of(relaxing(shocks() + 2 * np.roll(sun.values, 1)), covariates=sun) == ""


def test_an_oscillation_is_cured_by_its_second_variable():
    turning = lfilter([1], [1, -0.97 * np.exp(0.3j)], shocks() + 1j * shocks(1))
    pair = xr.Dataset({"T": labelled(turning.real), "h": labelled(turning.imag)})
    assert "several variables" in warning_of(pair["T"])
    assert warning_of(pair) == ""


def test_a_correction_in_force_is_not_advised():
    data = relaxing(lfilter([1], [1, -0.2, -0.3], shocks()))
    assert "averaged=True" in warning_of(data, averaged=False, noise=False)
    said = warning_of(data, averaged=True)
    assert "autocorrelated beyond" in said
    assert "averaged=True" not in said


def test_fits_that_take_no_covariates_are_sent_to_one_that_does():
    assert "without model=, and with covariates=" in warning_of(relaxing(garch()), model="ou")
    said = warning_of(relaxing(garch()), method="kernel")
    assert 'method="likelihood" and covariates="memory"' in said


@pytest.mark.parametrize("model", ["linear", "ou"])
def test_simulations_that_cannot_have_the_skew_of_the_data_are_reported(model):
    paths = xdiff.simulate(
        lambda x: 1 - x, lambda x: 0.4 * np.sqrt(np.abs(x)), n_paths=40, n_steps=2000, T=200,
        x0=1.0, rng=0,
    )  # fmt: skip
    assert warning_of(paths) == warning_of(paths, model="cir") == ""
    with pytest.warns(xdiff.ModelWarning, match="too low a skew.*without model="):
        results = xdiff.fit(paths, model=model)
    assert not results.diagnostics.passed.sel(test="moments")
    # A linear model has no skew at all.
    error = results.to_dataset().fit_simulation_error[1]
    assert error == pytest.approx(-stats.skew(paths, axis=None), rel=0.3)


def test_pvalues_are_uniform_where_the_noise_depends_on_the_state():
    found = xdiff.fit(smile(120, 2000, dt=0.05).rename(path="run")).diagnostics
    assert found.passed.all()
    for test in ("autocorrelation", "volatility_clustering", "normality", "seasonality", "moments"):
        assert stats.kstest(found.pvalue.sel(test=test), "uniform").statistic < 0.17, test
