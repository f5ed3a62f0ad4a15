"""The clock that is read from the stamps: markets, resolutions, and times written as numbers."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from xdiff._moments.clock import set_clocks
from xdiff._paths import read_paths
from xdiff._paths.steps import step_range

CLOCK = [
    (name, "f8")
    for name in ("status", "usual", "limit", "flat", "classes", "trading", "dt", "open_share")
]


def series(time, **attrs):
    data = xr.DataArray(np.arange(len(time), dtype=float), {"time": time}, "time")
    data.time.attrs.update(attrs)
    return data


def clock(data, stretches=None, **options):
    """The plan of a series, from all of it or from stretches, and its steps that are no gaps."""
    paths = read_paths(data, **options)
    ticks = np.arange(data.size) if paths.ticks is None else paths.ticks
    ticks, present = ticks.astype(float), np.isfinite(paths.values)
    sample = np.arange(data.size)[None]
    if stretches:
        starts = np.arange(32) * 0.618034 % 1 * (data.size - stretches)
        sample = starts.astype(int)[:, None] + np.arange(stretches)
    (plan,) = plans = np.zeros(1, CLOCK)
    set_clocks(plans, present[sample][None], ticks[sample][None], paths.timing)
    spans = np.diff(ticks[present])
    steps = plan["dt"] * np.where(spans <= plan["flat"], 1, spans / plan["usual"])
    return plan, steps[spans <= plan["limit"]]


def week(days, start="2010-01-04", periods=1500):
    return pd.bdate_range(start, periods=periods, freq="C", weekmask=days)


def weekdays(freq, days=700, **options):
    time = pd.date_range(
        "2015-01-05", pd.Timestamp("2015-01-05") + pd.Timedelta(days=days), freq=freq, **options
    )
    return time[time.day_of_week < 5]


@pytest.mark.parametrize("filled", [False, True])
@pytest.mark.parametrize(
    ("time", "in_year"),
    [
        (week("1111100"), 252),
        (week("1111110"), 313),
        (week("1111101"), 313),
        (week("1111000"), 209),
        (week("1111001").append(week("1111100", "2015-10-05")), 252),
        (week("1110011").append(week("1111100", "2015-10-05")), 252),
        (week("1111110").append(week("1111100", "2014-10-20", 1250)), 287),
        (week("1111100", periods=12), 252),
        (weekdays("h"), 261 * 24),
        (weekdays("4h"), 261 * 6),
        (weekdays("h", 20), 261 * 24),
        (weekdays("h", tz="America/New_York").tz_convert("UTC"), 261 * 24),
        (weekdays("h")[weekdays("h").hour != 17], 261 * 23),
    ],
)
def test_a_markets_year_is_the_open_time_that_it_holds(time, in_year, filled):
    data = series(time)
    if filled:
        data = data.reindex(time=pd.date_range(time[0], time[-1], freq=time[1] - time[0]))
    plan, _ = clock(data, time_unit="year")
    assert plan["trading"]
    assert 1 / plan["dt"] == pytest.approx(in_year, rel=0.005)


@pytest.mark.parametrize(("freq", "filled"), [("10s", False), ("min", False), ("min", True)])
def test_a_year_of_fine_bars_needs_no_weekend_in_the_sample(freq, filled):
    data = series(weekdays(freq, 100 if freq == "10s" else 400))
    if filled:
        data = data.reindex(time=pd.date_range(*data.time.values[[0, -1]], freq=freq))
    plan, _ = clock(data, stretches=1024, time_unit="week")
    assert plan["dt"] == pytest.approx(
        pd.Timedelta(pd.tseries.frequencies.to_offset(freq)) / pd.Timedelta("5D"), rel=0.03
    )


def test_trades_round_the_clock_leave_out_their_weekends():
    time = weekdays("min", 100)
    time = time[np.random.default_rng(0).random(time.size) < 0.1]
    _, steps = clock(series(time), time_unit="week")
    assert steps.sum() == pytest.approx(72 / 5, rel=0.02)


@pytest.mark.parametrize("freq", ["D", "6h", "h"])
@pytest.mark.parametrize("run", [1, 5, 40])
def test_values_absent_at_random_make_no_market(freq, run):
    rng = np.random.default_rng(run)
    data = series(pd.date_range("2001", periods=2000, freq=freq))
    for share in (0.02, 0.1, 0.3):
        kept = np.repeat(rng.random(2000 // run) > share, run)
        assert not clock(data[kept])[0]["trading"]
        assert not clock(data.where(kept))[0]["trading"]


def test_an_hour_that_lacks_every_day_makes_no_market():
    time = pd.date_range("2001", periods=5000, freq="h")
    assert not clock(series(time[time.hour != 1]))[0]["trading"]


@pytest.mark.parametrize("time", [np.arange(900), week("1111100", periods=900)])
@pytest.mark.parametrize("every", [1, 5])
def test_dt_is_the_step_of_the_axis(time, every):
    _, steps = clock(series(time).where(np.arange(900) % every == 0), dt=0.5)
    np.testing.assert_allclose(steps, 0.5 * every)


@pytest.mark.parametrize("filled", [False, True])
@pytest.mark.parametrize("counts", [(4000, 1500), (4000, 30), (300, 4000)])
def test_a_change_of_resolution_leaves_only_the_true_gap(counts, filled):
    spans = np.r_[np.full(counts[0], 2), np.full(counts[1], 5), 100, 5]
    data = series(np.r_[0, spans.cumsum()])
    _, steps = clock(data.reindex(time=np.arange(spans.sum() + 1)) if filled else data)
    np.testing.assert_allclose(steps, spans[spans < 100])


def test_weekly_bars_before_daily_ones_last_a_week():
    time = pd.date_range(end="2010-01-01", periods=300, freq="W-FRI").append(week("1111100"))
    _, steps = clock(series(time), time_unit="year")
    np.testing.assert_allclose(steps, np.r_[np.full(299, 7 / 365.25), np.full(1500, 1 / 252)])


MONTHS = pd.date_range("1897", periods=240, freq="MS")


@pytest.mark.parametrize(
    ("time", "units"),
    [
        (MONTHS.strftime("%Y%m").astype(int), "YYYYMM"),
        (MONTHS.strftime("%Y%m%d").astype(float), "yyyymmdd"),
        (MONTHS.strftime("%Y%m%d").astype(float) + 0.5, "day as %Y%m%d.%f"),
        (MONTHS.strftime("%Y%m%d%H").astype(int), "date (YYYYMMDDHH)"),
        (np.arange(240), "months since 1897-01"),
        (np.arange(240) / 12, "Years Since 1897-1-1 00:00:00"),
        ((MONTHS - MONTHS[0]).days, "days since 1897-01-01T00:00:00Z"),
        (MONTHS.to_period("M"), ""),
        (MONTHS.tz_localize("Asia/Tokyo"), ""),
    ],
)
def test_dates_have_months_however_they_are_written(time, units):
    with warnings.catch_warnings(action="error"):
        data = series(time, units=units)
        groups = read_paths(data, by="time.month").groups
        _, steps = clock(data, time_unit="month")
    np.testing.assert_array_equal(groups.labels[groups.codes], MONTHS.month)
    np.testing.assert_allclose(steps, np.ones(239))


def test_nanoseconds_may_span_350_years():
    time = pd.date_range("1700", "2050", freq="5D", unit="ns").delete(9)
    paths = read_paths(series(time), by="time.season")
    assert list(paths.groups.labels) == ["DJF", "MAM", "JJA", "SON"]
    assert (paths.ticks[-1] - paths.ticks[0]) * paths.timing.scale.tick == pytest.approx(
        5 * time.size
    )


@pytest.mark.parametrize(
    ("attrs", "unit"),
    [
        ({"units": "days since beginning of run"}, "day"),
        ({"units": "hours since 0000-01-01"}, "hour"),
        ({"units": "days since 1-7-15", "calendar": "none"}, "day"),
        ({"units": "weeks since 1990-01-01"}, "week"),
        ({"units": "kyr since the impact"}, "kyr"),
    ],
)
def test_a_count_needs_no_origin(attrs, unit):
    timing = read_paths(series(200001 + np.arange(9.0), **attrs)).timing
    assert (timing.unit, timing.tick_length()) == (unit, pytest.approx(1))


@pytest.mark.parametrize(
    ("units", "unit"),
    [
        ("years BP", "year"),
        ("cal yr B.P.", "year"),
        ("years before 1950", "year"),
        ("yr_b2k", "year"),
        ("ka BP", "ka"),
        ("Myr ago", "Myr"),
    ],
)
def test_an_age_must_be_negated(units, unit):
    age = np.arange(-50.0, 3000, 10)
    with pytest.raises(ValueError, match="backwards"):
        read_paths(series(age, units=units))
    paths = read_paths(series(-age, units=units))
    assert (paths.timing.unit, paths.values[0]) == (unit, age.size - 1)


def test_digits_are_never_plain_numbers():
    digits = MONTHS.strftime("%Y%m").astype(int)
    for units in ("", "1", "date"):
        with pytest.raises(ValueError, match="undecoded dates"):
            read_paths(series(digits, units=units))
    with pytest.raises(ValueError, match="not all such dates"):
        read_paths(series(digits + 5, units="YYYYMM"))


@pytest.mark.parametrize("shape", [(200_001,), (3, 70_000), (40_000, 3)])
def test_the_range_of_steps_is_that_of_all_of_them(shape):
    numbers = np.random.default_rng(0).random(shape).cumsum(-1)
    assert step_range(numbers) == (np.diff(numbers).min(), np.diff(numbers).max())
    numbers.flat[-1] = np.nan
    assert np.isnan(step_range(numbers)).all()


def test_paths_of_unlike_length_have_months():
    time = (("path", "obs"), [[0, 40, np.nan], [3, 50, 99]], {"units": "days since 2000-01-01"})
    data = xr.DataArray(np.ones((2, 3)), {"time": time}, ("path", "obs"))
    groups = read_paths(data, by="time.month").groups
    np.testing.assert_array_equal(groups.labels[groups.codes][:, :2], [[1, 2], [1, 2]])
