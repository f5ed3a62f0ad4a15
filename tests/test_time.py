"""Units of time, gaps and the markets' clocks."""

import cf_units
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from samples import error, labelled, ou

import xdiff

VALUES = ou((1200,))
PER_STEP = xr.DataArray(VALUES, dims="time").diffusion.fit_sigma2()


def dates(freq, calendar="standard", start="1900-01-01"):
    return xr.date_range(start, periods=VALUES.size, freq=freq, calendar=calendar)


@pytest.mark.parametrize(
    ("time", "options", "step", "unit"),
    [
        (dates("6h"), {}, 0.25, "day"),
        (dates("6h"), {"time_unit": "hours"}, 6, "hour"),
        (dates("D"), {"time_unit": "year"}, 1 / 365.25, "year"),
        (dates("D", "noleap"), {"time_unit": "year"}, 1 / 365, "year"),
        (dates("D", "360_day"), {"time_unit": "month"}, 1 / 30, "month"),
        (dates("MS"), {"time_unit": "month"}, 1, "month"),
        (dates("ME", "noleap"), {}, 365 / 12, "day"),
        (dates("5YS", "proleptic_gregorian", "3000-01-01"), {"time_unit": "year"}, 5, "year"),
        (dates("D"), {"dt": 0.5, "time_unit": "year"}, 0.5, "year"),
        (dates("B"), {"time_unit": "year"}, 1 / 252, "year"),
        (dates("B"), {}, 1, "day"),
        (dates("D"), {"dt": xr.DataArray(np.timedelta64(12, "h"))}, 0.5, "day"),
        (dates("MS").to_period("M"), {"time_unit": "month"}, 1, "month"),
        (("time", np.arange(1200), {"units": "months since 1960-01-01"}), {}, 1, "month"),
        (("time", 2.0 * np.arange(1200), {"units": "kyr"}), {}, 2, "kyr"),
    ],
)
def test_rates_are_per_time_unit(time, options, step, unit):
    sigma2 = labelled(VALUES, time=time).diffusion.fit_sigma2(**options)
    assert (sigma2.time_unit, sigma2.nobs) == (unit, 1199)
    assert sigma2.attrs["dt"] == pytest.approx(step)
    np.testing.assert_allclose(sigma2 * step, PER_STEP, rtol=1e-6)


def test_without_a_coordinate_rates_are_per_step():
    assert PER_STEP.time_unit == "step"
    assert error(PER_STEP, 0.05) < 0.1


def test_holidays_are_one_trading_day_whether_absent_or_nan():
    days = pd.bdate_range("2000-01-03", periods=1240)
    series = labelled(VALUES, time=days[np.arange(1240) % 31 != 15])
    for paths in (series, series.reindex(time=days), series.resample(time="D").mean()):
        np.testing.assert_allclose(paths.diffusion.fit_sigma2(time_unit="year") / 252, PER_STEP)


@pytest.mark.parametrize(
    "change",
    [
        lambda days: days.tz_localize("America/New_York")[::-1],
        lambda days: days.tz_localize("Europe/Berlin").tz_convert("UTC"),
        lambda days: days - pd.Timedelta(days=1),
        lambda days: days.where(days != "2001-03-02", pd.Timestamp("2001-03-03")),
    ],
)
def test_trading_days_in_any_zone_and_with_special_sessions(change):
    paths = labelled(VALUES, time=change(pd.bdate_range("2000-07-03", periods=1200)))
    paths = paths.copy(data=VALUES[::-1]) if paths.time[0] > paths.time[1] else paths
    np.testing.assert_allclose(paths.diffusion.fit_sigma2(time_unit="year") / 252, PER_STEP)


def test_residuals_keep_the_clock_of_the_fit():
    paths = labelled(VALUES, time=dates("B"))
    results = xdiff.fit(paths, time_unit="year")
    np.testing.assert_allclose(results.resid(paths[:8])[:7], results.resid(paths)[:7])
    results = xdiff.fit(paths, dt=1 / 252, time_unit="year")
    assert results.resid(results.simulate(20, 200, dt=5 / 252, rng=0)).std() == pytest.approx(
        1, 0.05
    )


def test_nights_are_left_out():
    bars = pd.date_range("2025-01-06", periods=288 * 20, freq="5min")
    bars = bars[(bars.hour >= 10) & (bars.hour < 15)]
    overnight = 5.0 * np.cumsum(bars.hour + bars.minute == 10) % 2
    paths = labelled(VALUES + overnight, time=bars)
    results = xdiff.fit(paths)
    assert (results.sigma2.time_unit, results.nobs) == ("hour", 1180)
    assert error(results.sigma2, 0.05 * 12) < 0.15
    assert ["Left", "out", "as", "gaps:", "19"] in [
        row.split()[:5] for row in str(results.summary()).splitlines()
    ]
    for unit in ("day", "year"):
        with pytest.raises(ValueError, match="dt="):
            xdiff.fit(paths, time_unit=unit)
    filled = paths.resample(time="5min").mean().expand_dims(ticker=2)
    expected = filled.diffusion.fit_sigma2(x=[0])
    lazy = filled.chunk().diffusion
    np.testing.assert_allclose(lazy.fit_sigma2(x=[0], time_unit="hour"), expected)
    assert (lazy.fit_sigma2(x=[0]).status == xdiff.Status.NIGHTS_NEED_TIME_UNIT).all()


def test_max_gap_overrides():
    paths = labelled(VALUES, time=dates("D")).drop_isel(time=[100, 500, 501, 502])
    assert [xdiff.fit(paths, max_gap=gap).nobs for gap in (None, 2, "96h")] == [1193, 1194, 1195]


def test_irregular_steps_count_with_their_own_length():
    kept = np.sort(np.random.default_rng(0).choice(200_000, 20_000, replace=False))
    results = xdiff.fit(labelled(ou((200_000,), 0.005), 0.005)[kept], x=[-1, 0, 1])
    assert results.nobs == 19_999
    assert error(results.sigma2, 1) < 0.03


@pytest.mark.parametrize("model", [None, "linear"])
def test_a_coarse_part_of_three_relaxation_times_a_step(model):
    kept = np.r_[0:30_000:15, 30_000:34_000]
    results = xdiff.fit(labelled(ou((34_000,), 0.2), 0.2)[kept], model=model, x=[-1, 0, 1])
    assert results.nobs == 5999
    assert error(results.sigma2, 1) < 0.06
    assert error(results.drift, -results.drift.x.values) < 0.1


@pytest.mark.parametrize("model", [None, "linear"])
def test_outages_among_irregular_steps_are_gaps(model):
    """One step in a hundred is of 50 relaxation times, and those hold most of the time."""
    rng = np.random.default_rng(0)
    steps, values = 0.1 * rng.exponential(size=8000), [0.0]
    steps[50::100] = 50
    for step in steps:
        values.append(rng.normal(values[-1] * np.exp(-step), np.sqrt(-np.expm1(-2 * step) / 2)))
    paths = labelled(np.array(values), time=np.r_[0, steps.cumsum()])
    results = xdiff.fit(paths, model=model, x=np.linspace(-1, 1, 5))
    assert results.nobs == results.resid(paths).count() == 8000 - 80
    assert error(results.sigma2, 1) < 0.05
    assert error(results.drift, -results.drift.x.values) < 0.12


def test_an_idle_covariate_gains_no_likelihood_from_uneven_steps():
    kept = np.sort(np.random.default_rng(0).choice(300_000, 5000, replace=False))
    paths = labelled(ou((300_000,), 0.001), 0.001)[kept]
    assert abs(xdiff.fit(paths, covariates="time").llf - xdiff.fit(paths).llf) < 7


def test_a_random_walk_keeps_its_longest_steps():
    steps = np.random.default_rng(0).lognormal(0, 2, 2000)
    walk = np.cumsum(np.sqrt(steps) * np.random.default_rng(1).standard_normal(2000))
    assert xdiff.fit(labelled(walk, time=steps.cumsum())).nobs == 1999


def test_no_increment_spans_two_paths():
    results = xdiff.fit(labelled(ou((500, 2), 0.01) + np.arange(500)[:, None] % 2, 0.01))
    assert results.nobs == 500
    assert error(results.sigma2, 1) < 0.15


@pytest.mark.parametrize(
    "units", ["K", "degC", "kg m-2 s-1", "m/s", "mm day-1", "%", "1e-3", "m**2", "deg C"]
)
def test_units_are_valid_cf(units):
    results = xdiff.fit(labelled(VALUES, time=dates("D")).assign_attrs(units=units))
    state, day = cf_units.Unit("K" if "deg" in units else units), cf_units.Unit("day")
    for estimate, expected in ((results.sigma2, state**2 / day), (results.drift, state / day)):
        assert cf_units.Unit(estimate.units).convert(1.0, expected) == pytest.approx(1)


@pytest.mark.parametrize("units", ["K", "USD"])
def test_units_are_composed_as_text(units):
    paths = labelled(VALUES, time=dates("D")).assign_attrs(units=units, standard_name="stale")
    results = xdiff.fit(paths)
    assert (results.sigma2.units, results.drift.units) == (f"{units}2 day-1", f"{units} day-1")
    assert "standard_name" not in results.sigma2.attrs


def test_rows_without_a_time_are_in_no_season():
    times = pd.date_range("2000", periods=1500).to_numpy().copy()
    times[400:430] = np.datetime64("NaT")
    found = xdiff.fit(labelled(ou((1500,)), time=times), by="time.season")
    assert found.sigma2.season.values.tolist() == ["DJF", "MAM", "JJA", "SON"]
