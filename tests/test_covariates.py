"""Results of fits with covariates, against linear models whose coefficients are known."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from samples import error, labelled, ou

import xdiff

pytestmark = pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")

STEPS, STEP = 6000, 5
DATES = pd.date_range("1950", periods=STEPS, freq=f"{STEP}D")
#: The middle of each step, in years.
YEARS = (np.arange(STEPS) + 0.5) * STEP / 365.2425


def rate(season):
    return 0.04 + 0.02 * np.cos(2 * np.pi * season)


def noise(season):
    return 0.2 * np.exp(0.6 * np.sin(2 * np.pi * season))


def linear(rates, variances, mean=0.0, seed=0):
    """dX = −κ (X − mean) dt + σ dW, exactly for coefficients that are held over each step."""
    rates, variances, mean = np.broadcast_arrays(rates, variances, mean, YEARS)[:3]
    kept = np.exp(-rates * STEP)
    shocks = np.random.default_rng(seed).normal(0, np.sqrt(variances * (1 - kept**2) / 2 / rates))
    x = np.zeros(STEPS)
    for i in range(STEPS - 1):
        x[i + 1] = mean[i] + kept[i] * (x[i] - mean[i]) + shocks[i]
    return xr.DataArray(x, {"time": DATES}, name="T", attrs={"units": "degC"})


@cache
def seasonal(seed=0):
    return linear(rate(YEARS), noise(YEARS), seed=seed)


@cache
def seasonal_fit():
    return xdiff.fit(seasonal(), covariates="season")


def test_the_surfaces_follow_the_season():
    results = seasonal_fit()
    sigma2, drift = (each.sel(x=slice(-2, 2)) for each in (results.sigma2, results.drift))
    assert results.names == ("T",)
    assert (sigma2.dims, sigma2.units, drift.units) == (("x", "season"), "K2 day-1", "K day-1")
    assert error(sigma2, noise(sigma2.season.values)) < 0.07
    assert error(drift, -drift.x * rate(drift.season)) < 0.2
    assert (
        (sigma2.lower < noise(sigma2.season)) & (noise(sigma2.season) < sigma2.upper)
    ).mean() > 0.8
    xr.testing.assert_identical(seasonal().diffusion.fit_drift(covariates="season"), results.drift)


def test_predict_and_conf_int_agree_with_the_surfaces():
    results = seasonal_fit()
    sigma2 = results.sigma2
    found = results.predict(sigma2.x, at={"season": sigma2.season}, bands=True)
    np.testing.assert_allclose(found.sigma2, sigma2)
    np.testing.assert_allclose(found.sigma2_lower, sigma2.lower)
    np.testing.assert_allclose(results.conf_int().drift.sel(bound="upper"), found.drift_upper)
    assert (results.conf_int(simultaneous=True).sigma2.sel(bound="upper") > sigma2.upper).all()


def test_dates_set_the_season_and_match_the_states_one_by_one():
    results, first = seasonal_fit(), seasonal()[:73]
    found = results.predict(first, at={"time": first.time})
    phase = (first.time.dt.dayofyear - 1) / 365
    assert found.sigma2.dims == ("time",)
    np.testing.assert_allclose(found.sigma2, results.predict(first, at={"season": phase}).sigma2)


def test_linearize_finds_the_seasonal_rate_and_noise():
    found = seasonal_fit().linearize()
    truth = rate(found.season)
    assert error(found.restoring_rate, truth) < 0.15
    assert (
        (found.restoring_rate_lower < truth) & (truth < found.restoring_rate_upper)
    ).mean() > 0.8
    assert error(found.sigma2, noise(found.season)) < 0.07
    np.testing.assert_allclose(found.jacobian_lower, -found.restoring_rate_upper)
    midyear = seasonal_fit().linearize(at={"season": 0.5})
    np.testing.assert_allclose(midyear.restoring_rate, found.restoring_rate.sel(season=0.5))


def test_a_rate_that_weakens_is_followed_and_then_held():
    results = xdiff.fit(linear(np.linspace(0.08, 0.02, STEPS), 0.2), covariates="time")
    found = results.linearize().restoring_rate
    assert (found.time[0], found.time[-1]) == (DATES[0], DATES[-1])
    assert error(found, np.linspace(0.08, 0.02, found.size)) < 0.15
    held = results.predict(1.0, at={"time": ["2040-01-01", "2200-01-01"]}).drift
    assert held[0] == held[1]


def test_a_rate_that_dips_and_recovers_is_followed():
    def dip(size):
        return 0.08 - 0.05 * np.exp(-(np.linspace(-2.5, 2.5, size) ** 2))

    found = xdiff.fit(linear(dip(STEPS), 0.2), covariates="time").linearize().restoring_rate
    assert error(found, dip(found.size)) < 0.15


def test_a_moving_mean_is_part_of_the_drift():
    cycle = 10 * np.cos(2 * np.pi * (YEARS - YEARS[0]))
    results = xdiff.fit(linear(0.04, 0.2) + cycle, covariates="season")
    season = xr.DataArray(np.arange(12) / 12, dims="month")
    found = results.predict(10 * np.cos(2 * np.pi * season), at={"season": season}).drift
    assert error(found, -20 * np.pi / 365.2425 * np.sin(2 * np.pi * season)) < 0.15
    assert error(results.linearize().restoring_rate, 0.04) < 0.15
    with pytest.raises(ValueError, match="moves with 'season'"):
        results.fixed_points()


def test_a_covariate_that_is_left_out_is_averaged_given_the_state():
    push = xr.DataArray(2 * ou(STEPS, 0.02, seed=5), {"time": DATES}, name="push")
    data = linear(0.04, 0.2, push.values)
    results, x = xdiff.fit(data, covariates=push), np.linspace(-2.5, 2.5, 11)
    given = results.predict(x, at={"push": [-1.0, 1.0]}).drift
    assert error(given, -0.04 * (given.x - given.push)) < 0.15
    slope, intercept = np.polyfit(data, push, 1)
    assert error(results.predict(x).drift, -0.04 * (x - slope * x - intercept)) < 0.25


def test_the_density_with_a_season_is_that_of_all_seasons_together():
    density = seasonal_fit().stationary_density()
    assert np.trapezoid(density * density.x**2, density.x) == pytest.approx(
        seasonal().values.var(), 0.1
    )
    with pytest.raises(ValueError, match="without covariates"):
        seasonal_fit().mean_exit_time(-1, 1)


@pytest.mark.parametrize("season", [6, -0.1, [0.5, 180]])
def test_a_season_is_no_month_and_no_day(season):
    with pytest.raises(ValueError, match="Give a fraction of the year"):
        seasonal_fit().linearize(at={"season": season})


def test_covariates_are_not_taken_for_extrapolate():
    with pytest.raises(TypeError, match="at="):
        seasonal_fit().predict(0.0, {"season": 0.5})


def test_memory_has_no_dimension():
    results = xdiff.fit(seasonal(), covariates=["memory", "season"])
    assert results.linearize().sigma2.dims == ("season",)
    found = results.predict(0.0, at={"season": np.arange(8) / 8}).sigma2
    assert error(found, noise(found.season)) < 0.1
    with pytest.raises(ValueError, match="cannot set 'memory'"):
        results.predict(0.0, at={"memory": 1})
    with pytest.raises(ValueError, match="'hour' in at= is not a covariate"):
        results.predict(0.0, at={"hour": 1})


@pytest.mark.parametrize(("calendar", "days"), [("noleap", 365), ("360_day", 360)])
def test_the_season_is_that_of_the_calendar(calendar, days):
    years = (np.arange(STEPS) + 0.5) * STEP / days
    dates = xr.date_range("0100", periods=STEPS, freq="5D", calendar=calendar, use_cftime=True)
    data = linear(rate(years), noise(years)).assign_coords(time=dates)
    found = xdiff.fit(data, covariates="season").linearize()
    assert error(found.sigma2, noise(found.season)) < 0.07


def test_a_lazy_grid_stays_lazy_and_chunks_change_nothing():
    grid = xr.concat([seasonal(), seasonal(1), seasonal() * np.nan], "cell")
    options = {"covariates": "season", "x": [-1.0, 0, 1]}
    lazy = grid.chunk(cell=1, time=2500).diffusion.fit_sigma2(**options)
    assert lazy.chunks is not None
    assert lazy.upper.chunks is not None
    whole = xdiff.fit(grid, **options)
    np.testing.assert_allclose(lazy, whole.sigma2, rtol=1e-5)
    assert whole.linearize().restoring_rate[2].isnull().all()
    np.testing.assert_allclose(whole.sel(cell=1).sigma2, whole.sigma2[1])


def test_a_name_that_the_groups_have_taken_gets_an_underscore():
    halves = (seasonal().time.dt.year > 1990).rename("season")
    results = xdiff.fit(seasonal(), covariates="season", by=halves)
    found = results.linearize().sigma2
    assert found.dims == ("season", "season_")
    assert error(found, noise(found.season_.values)) < 0.1
    assert results.predict(0.0, at={"season": [0.0]}).drift.dims == ("season", "season_")


@pytest.mark.parametrize("zone", ["Asia/Kolkata", None])
def test_a_fit_over_time_reopens_whole_from_a_small_file(zone, tmp_path):
    julian = xr.date_range("0100", periods=STEPS, freq="5D", calendar="julian", use_cftime=True)
    data = seasonal().assign_coords(time=DATES.tz_localize(zone) if zone else julian)
    results = xdiff.fit(data, covariates=["season", "time"], x=60)
    results.to_netcdf(tmp_path / "fit.nc")
    opened = xdiff.open_results(tmp_path / "fit.nc")
    assert (tmp_path / "fit.nc").stat().st_size < 1.5e6
    xr.testing.assert_identical(opened.drift, results.drift)
    xr.testing.assert_identical(opened.linearize(), results.linearize())


@cache
def angle_fit():
    """dX = (½ − sin X) dt + dW."""
    paths = xdiff.simulate(
        lambda x: 0.5 - np.sin(x), 1.0, n_paths=20, n_steps=2000, T=200, substeps=4, rng=0
    )
    paths = paths % (2 * np.pi)
    return paths, xdiff.fit(paths, period=2 * np.pi)


def test_an_angle_wraps_and_has_its_fixed_points():
    results, x = angle_fit()[1], np.linspace(-10, 10, 50)
    assert error(results.predict(x).drift, 0.5 - np.sin(x)) < 0.15
    points = results.fixed_points()
    np.testing.assert_allclose(points.x, [np.pi / 6, 5 * np.pi / 6], atol=0.15)
    assert points.stable.values.tolist() == [True, False]


def test_the_density_of_an_angle_allows_for_the_flow_round_it():
    paths, results = angle_fit()
    heights, edges = np.histogram(paths, 16, (0, 2 * np.pi), density=True)
    found = results.stationary_density().interp(x=(edges[1:] + edges[:-1]) / 2)
    assert error(found, heights) < 0.07


@pytest.mark.parametrize("method", ["likelihood", "kernel", "projection"])
def test_a_plain_fit_has_bands_anywhere_and_one_restoring_rate(method):
    results = xdiff.fit(labelled(ou((20, 2000))), method=method)
    found = results.predict(results.drift.x, bands=True)
    np.testing.assert_allclose(found.drift_lower, results.drift.lower)
    line = results.linearize()
    assert line.restoring_rate_lower < line.restoring_rate < line.restoring_rate_upper
    assert line.restoring_rate == pytest.approx(1, abs=0.15)


def test_random_walks_do_not_look_stable():
    walks = np.random.default_rng(0).standard_normal((60, 300)).cumsum(1)
    found = xdiff.fit(xr.DataArray(walks, dims=("cell", "time"))).linearize()
    assert (found.restoring_rate_lower > 0).mean() < 0.1


def test_both_curves_vanish_at_a_wall_where_paths_stop():
    rng, x = np.random.default_rng(0), np.full((200, 300), 0.6)
    for i in range(299):
        x[:, i + 1] = np.maximum(x[:, i] + 0.1 * rng.standard_normal(200), 0) * (x[:, i] > 0)
    found = xdiff.fit(labelled(x, 1.0)).predict([0.0, 0.6], extrapolate=True)
    assert (found.sigma2[0], found.drift[0]) == (0, 0)
    assert found.sigma2[1] == pytest.approx(0.01, rel=0.1)


def test_the_noise_of_a_price_fades_towards_zero():
    prices = np.exp(0.4 * ou((20, 2000), 0.01))
    low = prices.min() / 4
    found = xdiff.fit(labelled(prices, 0.01)).predict(low, extrapolate=True).sigma2
    assert 1 / 1.5 < found / (0.16 * low**2) < 1.5


def test_with_memory_sigma2_follows_a_price_over_a_wide_range():
    moves = 0.015 * np.random.default_rng(3).standard_normal(6000)
    price = np.exp(np.cumsum(moves) + 3 * np.abs(np.linspace(-1, 1, 6000)))
    x = np.quantile(price, [0.1, 0.3, 0.5])
    found = xdiff.fit(labelled(price, 1), covariates="memory").predict(x).sigma2
    np.testing.assert_allclose(found, (0.015 * x) ** 2, 0.5)
