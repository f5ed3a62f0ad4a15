"""What ``covariates=`` reads from the clock and from drivers."""

import dataclasses
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xdiff
from xdiff import Cycle
from xdiff._paths import read_paths
from xdiff._paths.covariates import Covariate, read_covariates

DAYS = pd.date_range("1999-03-01", periods=800)


def series(time, **attrs):
    values = np.random.default_rng(0).normal(size=len(time)).cumsum()
    data = xr.DataArray(values, {"time": time}, "time")
    data.time.attrs.update(attrs)
    return data


def read(data, item, **options):
    """The covariate after a trip through JSON, its numbers at each stamp, and the paths."""
    paths = read_paths(data, **options)
    (covariate,), _ = read_covariates(paths, item)
    stored = Covariate(**json.loads(json.dumps(dataclasses.asdict(covariate))))
    assert stored == covariate
    ticks = np.arange(data.size) if paths.ticks is None else paths.ticks
    return stored, pickle.loads(pickle.dumps(stored.along(paths)))(ticks), paths


@pytest.mark.parametrize("freq", ["5D", "MS", "ME"])
@pytest.mark.parametrize("start", ["1200-03-01", "1890-03-01"])
@pytest.mark.parametrize(
    "calendar", ["standard", "proleptic_gregorian", "julian", "noleap", "360_day"]
)
def test_the_season_is_the_part_of_the_calendars_year(calendar, start, freq):
    time = xr.date_range(start, periods=400, freq=freq, calendar=calendar, use_cftime=True)
    season, turns, _ = read(series(time), "season")
    new_years = [
        (d.replace(month=1, day=1), d.replace(year=d.year + 1, month=1, day=1)) for d in time
    ]
    exact = [d.year - 1970 + (d - a) / (b - a) for d, (a, b) in zip(time, new_years, strict=True)]
    np.testing.assert_allclose(turns, exact, rtol=0, atol=1e-9)
    np.testing.assert_allclose(season.number_at_time(time), exact, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("time", "attrs"),
    [
        (pd.date_range("1960", periods=48, freq="MS"), {}),
        (pd.date_range("1960", periods=48, freq="ME"), {}),
        (pd.date_range("1960", periods=48, freq="MS") + pd.Timedelta(days=15), {}),
        (pd.date_range("1960", periods=48, freq="MS", tz="Asia/Tokyo"), {}),
        (pd.period_range("1960", periods=48, freq="M"), {}),
        (np.arange(48), {"units": "months since 1960-01-01"}),
        (np.arange(48) + 0.5, {"units": "months since 1960-01-01", "calendar": "360"}),
        (196001 + np.arange(48) // 12 * 100 + np.arange(48) % 12, {"units": "YYYYMM"}),
    ],
)
def test_monthly_means_stand_at_midmonth(time, attrs):
    season, turns, paths = read(series(time, **attrs), "season")
    middle = -10 + (np.arange(48) + 0.5) / 12
    np.testing.assert_allclose(turns + season.shift_of_means(paths), middle, atol=0.008)
    assert season.number_at_time("1961-07-02") == pytest.approx(-8.5, abs=0.005)


def test_the_hour_is_local():
    time = pd.date_range("2021-03-01", periods=2000, freq="30min", tz="America/New_York")
    hour, turns, _ = read(series(time), "hour")
    np.testing.assert_allclose(hour.label(turns), time.hour + time.minute / 60, atol=1e-6)
    assert hour.number(6) == 0.25
    assert hour.number_at_time("2021-07-01 06:00") % 1 == pytest.approx(0.25)
    assert hour.number_at_time(pd.Timestamp("2021-07-01 10:00Z")) % 1 == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("time", "attrs"),
    [
        (DAYS, {}),
        (DAYS.as_unit("ns").delete(7), {}),
        (DAYS.tz_localize("Europe/Paris"), {}),
        (DAYS.to_period("D"), {}),
        (DAYS - DAYS[3], {}),
        (xr.date_range("0001", periods=99, freq="7h", calendar="noleap", use_cftime=True), {}),
        (np.arange(5.0, 99), {"units": "hours since 2001-01-01"}),
        (np.arange(5.0, 99), {}),
    ],
)
def test_time_comes_back_in_its_own_type(time, attrs):
    data = series(time, **attrs)
    covariate, numbers, _ = read(data, "time")
    np.testing.assert_allclose(covariate.number(data.time), numbers, rtol=0, atol=0.05)
    labels = covariate.label(covariate.number(data.time))
    if attrs:
        np.testing.assert_allclose(labels, time)
    else:
        assert list(pd.Index(labels)) == list(time)
    later = read_paths(data[50:80:3])
    start = 0 if later.ticks is None else later.ticks[0]
    assert covariate.along(later)(start) == pytest.approx(numbers[50], abs=0.05)


def test_a_cycle_runs_from_the_zero_of_the_axis_in_time_unit():
    hours = np.arange(30.0, 300)
    _, turns, _ = read(series(hours, units="hours"), Cycle(0.5), time_unit="day")
    np.testing.assert_allclose(turns, hours / 12)
    _, turns, _ = read(series(hours).drop_vars("time"), Cycle(2), dt=0.1)
    np.testing.assert_allclose(turns, np.arange(270) / 20)


def test_drivers_are_aligned_by_their_labels():
    data = series(DAYS)[::-1].expand_dims(site=["a", "b"])
    wind = pd.Series(np.sin(np.arange(800.0)), DAYS.rename("date"), name="wind")
    field = xr.DataArray([np.cos(np.arange(800.0))], {"site": ["b"], "time": DAYS}, name="field")
    for given in (wind[5:], wind[5:].to_xarray(), wind[5:].to_period("D"), "wind"):
        _, drivers = read_covariates(read_paths(data), [given, field.chunk()], wind[5:].to_frame())
        np.testing.assert_array_equal(drivers["wind"], [np.r_[[np.nan] * 5, wind[5:]]])
        np.testing.assert_array_equal(drivers["field"], [np.full(800, np.nan), field[0]])


def test_a_driver_is_read_at_the_times_of_each_path():
    times = np.array([DAYS[:50], DAYS[20:70]])
    data = xr.DataArray(np.ones((2, 50)), {"time": (("path", "obs"), times)}, ("path", "obs"))
    wind = xr.DataArray(np.arange(800.0), {"time": DAYS}, name="wind")
    _, drivers = read_covariates(read_paths(data), wind)
    np.testing.assert_array_equal(drivers["wind"], [np.arange(50), np.arange(20, 70)])


WIND = np.sin(series(DAYS)).rename("wind")


@pytest.mark.parametrize(
    ("time", "covariates", "message"),
    [
        (np.arange(800), "season", "needs dates"),
        (DAYS[:200], "season", "shorter than the cycle"),
        (DAYS, "hour", "cannot resolve"),
        (pd.bdate_range("2000", periods=800, tz="Europe/Paris"), "hour", "cannot resolve"),
        (pd.date_range("1900", periods=90, freq="YS"), "season", "cannot resolve"),
        (DAYS, Cycle(2), "cannot resolve"),
        (DAYS, "seasons", "unknown"),
        (DAYS, ["time", "time"], "twice"),
        (DAYS, ["season", Cycle(365.25)], "repeats"),
        (DAYS, [Cycle(n + 5, f"c{n}") for n in range(9)], "limit is 8"),
        (DAYS, WIND.rename(None), "needs a name"),
        (DAYS + pd.Timedelta("12h"), WIND, "shares no times"),
        (np.arange(800), WIND, "has no dates"),
        (DAYS, 0 * WIND, "constant"),
        (DAYS, [WIND, (3 - 2 * WIND).rename("gust")], "repeats 'gust'"),
        (DAYS, ["time", WIND.copy(data=np.arange(800))], "repeats 'time'"),
        (DAYS, WIND.expand_dims(level=2), "that the data lack"),
    ],
)
def test_bad_covariates_are_named(time, covariates, message):
    with pytest.raises(ValueError, match=message):
        read_covariates(read_paths(series(time)), covariates)


@pytest.mark.parametrize(
    ("index", "keyword", "noisy", "quiet"),
    [
        (pd.bdate_range("2001-07-02", periods=3000), "season", 0.5, 0.0),
        (pd.bdate_range("2001-07-02", periods=3000), "time", "2012-06-01", "2002-06-01"),
        (pd.date_range("2001-07-02 08:00", periods=9000, freq="h").delete(100), "hour", 12, 0),
    ],
)
def test_a_clock_keeps_its_zero_on_an_axis_with_holes(index, keyword, noisy, quiet):
    turns = {"season": index.day_of_year / 365, "hour": index.hour / 24}.get(
        keyword, np.linspace(0, 0.5, len(index))
    )
    sizes = np.exp(-0.5 * np.cos(2 * np.pi * np.asarray(turns)))
    walk = pd.Series(np.cumsum(sizes * np.random.default_rng(0).standard_normal(len(index))), index)
    results = xdiff.fit(walk, covariates=keyword)
    high, low = (float(results.linearize(at={keyword: at}).sigma2) for at in (noisy, quiet))
    assert high / low == pytest.approx(np.e**2, rel=0.3)
    assert float(results.resid(walk).std()) == pytest.approx(1, abs=0.05)
