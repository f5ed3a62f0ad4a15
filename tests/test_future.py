"""The stamps that follow a record are those that its rule would have written."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from xdiff._paths import read_paths
from xdiff._paths.future import Cadence, cadence_of


def dates(freq, periods=300, start="2001-01-01", **options):
    return pd.date_range(start, periods=periods, freq=freq, **options)


def model_dates(freq, calendar):
    return xr.date_range("0001", periods=300, freq=freq, calendar=calendar, use_cftime=True)


def middles(edges):
    return edges[:-1] + (edges[1:] - edges[:-1]) / 2


def sessions(freq, periods, **options):
    time = dates(freq, periods, **options)
    time = time[time.indexer_between_time("09:30", "15:59")]
    return time[time.day_of_week < 5]


def weekdays(time):
    return time[time.day_of_week < 5]


def cadence(data):
    found = cadence_of(read_paths(data))
    stored = Cadence(**json.loads(json.dumps(dataclasses.asdict(found))))
    assert stored == found
    return stored


def series(time, units=""):
    data = xr.DataArray(np.arange(len(time), dtype=float), {"time": time}, "time")
    data.time.attrs["units"] = units
    return data


DAYS = dates("D", 5000)
AXES = {
    **{freq: (dates(freq), "") for freq in ("6h", "D", "W", "28D", "30D", "B", "7ms", "3ns")},
    **{freq: (dates(freq), "") for freq in ("MS", "ME", "BME", "BMS", "QE", "YS", "YE")},
    "midmonth": (middles(dates("MS")), ""),
    "midmonth, in whole days": (middles(dates("MS")).floor("D"), ""),
    "the 15th": (dates("MS") + pd.Timedelta(days=14), ""),
    "twice a month": (dates("SME"), ""),
    "dekads": (DAYS[DAYS.day.isin([1, 11, 21])], ""),
    "dekads, with no leap year yet": (DAYS[DAYS.day.isin([1, 11, 21])][:130], ""),
    "8-day composites": (DAYS[DAYS.day_of_year % 8 == 1], ""),
    "16-day composites, with no leap year yet": (DAYS[DAYS.day_of_year % 16 == 9][:112], ""),
    "three days a week": (DAYS[DAYS.day_of_week.isin([0, 2, 4])], ""),
    "nanoseconds": (dates("D", unit="ns"), ""),
    "local days": (dates("D", tz="Europe/Paris", unit="ns"), ""),
    "local hours": (dates("h", 300, "2001-03-14", tz="Europe/Paris"), ""),
    "local months": (dates("ME", tz="Asia/Tokyo"), ""),
    "local business days": (dates("B", 230, tz="America/New_York"), ""),
    "Sunday to Thursday": (pd.bdate_range("2001", periods=300, freq="C", weekmask="1111001"), ""),
    "24x5": (weekdays(dates("h", 2000)), ""),
    "sessions": (sessions("30min", 4400, tz="America/New_York"), ""),
    "a week of sessions": (sessions("30min", 500), ""),
    "monthly periods": (dates("MS").to_period("M"), ""),
    "daily periods": (dates("B").to_period("D"), ""),
    "durations": (dates("6h") - dates("6h")[0], ""),
    "noleap days": (model_dates("D", "noleap"), ""),
    "noleap years": (model_dates("YS", "noleap"), ""),
    "noleap midmonths": (xr.CFTimeIndex(middles(model_dates("MS", "noleap").values)), ""),
    "360-day months": (model_dates("ME", "360_day"), ""),
    "Julian months": (model_dates("ME", "julian"), ""),
    "Julian weekdays": (
        xr.CFTimeIndex([d for d in model_dates("D", "julian") if d.dayofwk < 5]),
        "",
    ),
    "integers": (np.arange(5, 900, 3), ""),
    "months since": (np.arange(300) + 0.5, "months since 1960-01-01"),
    "days since": ((dates("MS") - dates("MS")[0]).days, "days since 2001-01-01"),
    "digits": (dates("MS").strftime("%Y%m").astype(int), "YYYYMM"),
}


@pytest.mark.parametrize("name", AXES)
def test_a_record_goes_on_as_it_began(name):
    time, units = AXES[name]
    found = cadence(series(time[:-50], units)[::-1])
    following = found.following(time[[-61, -51]], 50)
    assert [list(pd.Index(row)) for row in following] == [list(time[-60:-10]), list(time[-50:])]
    assert (found.parse(found.first), found.parse(found.last)) == (time[0], time[-51])


def test_closed_days_may_be_nan_and_holidays_change_nothing():
    days = dates("B")
    found = cadence(series(days.delete([270, 283])).resample(time="D").mean())
    expected = pd.bdate_range("2003-03-03", periods=7)
    for start in ("2003-02-28", "2003-03-01", "2003-03-02"):
        np.testing.assert_array_equal(found.following(start, 7), [expected])


def test_values_absent_at_random_close_no_day():
    kept = np.random.default_rng(0).random(300) > 0.3
    found = cadence(series(dates("D")[kept]))
    np.testing.assert_array_equal(found.following("2000-12-31", 30), [dates("D", 30)])


def test_the_rounding_of_float32_times_does_not_add_up(tmp_path):
    stored = {"time": {"dtype": "f4", "units": "days since 1950-01-01"}}
    series(dates("h", 900)).drop_attrs().to_netcdf(tmp_path / "hours.nc", encoding=stored)
    found = cadence(xr.load_dataarray(tmp_path / "hours.nc"))
    np.testing.assert_array_equal(found.following("2000-12-31 23:00", 99), [dates("h", 99)])


def test_a_start_may_lie_beyond_the_reach_of_nanoseconds():
    assert cadence(series(dates("D", unit="ns"))).parse("2500-01") == np.datetime64("2500-01-01")


def test_paths_with_times_of_their_own():
    times = np.array([dates("D", 50), dates("D", 50, "2001-06-01")])
    times[1, 40:] = np.datetime64("NaT")
    found = cadence(
        xr.DataArray(np.ones((2, 50)), {"time": (("path", "obs"), times)}, ("path", "obs"))
    )
    assert found.following(found.last, 2)[0, 1] == np.datetime64("2001-07-12")


def test_without_a_coordinate_stamps_are_positions():
    found = cadence(xr.DataArray(np.ones(9), dims="time"))
    np.testing.assert_array_equal(found.following(found.last, 2), [[9, 10]])


def test_text_becomes_a_label_of_the_axis():
    assert cadence(series(model_dates("D", "360_day"))).parse("1999-02-30").dayofyr == 60
    assert cadence(series(np.arange(9), "months since 1960-01-01")).parse(
        "1961-03"
    ) == pytest.approx(14)
    with pytest.raises(ValueError, match="not a date of the noleap"):
        cadence(series(model_dates("D", "noleap"))).parse("2000-02-29")
    with pytest.raises(ValueError, match="no dates"):
        cadence(series(np.arange(9))).parse("2000-02-29")
    with pytest.raises(TypeError, match="cannot be one"):
        cadence(series(dates("D"))).parse(3)
