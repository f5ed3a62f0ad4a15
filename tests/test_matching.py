"""Drivers and new data give the same answers however they are saved, or say why they cannot."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xdiff
from _xdiff_command import main
from xdiff._paths import read_paths
from xdiff._paths.covariates import read_covariates

pytestmark = pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")

N = 360
K = np.arange(N)
HOURS, DAYS, MONTHS = (pd.date_range("1992", periods=N, freq=freq) for freq in ("h", "D", "MS"))
W, SHOCKS = np.random.default_rng(0).standard_normal((2, N))
V = np.convolve(np.r_[0, W[:-1]] + SHOCKS, 0.7**K)[:N] + 3 * np.sin(2 * np.pi * K / 12)
DIRECT = {"noise": False, "averaged": False, "jumps": False}


def on(time, values=W, name="w", **attrs):
    return xr.DataArray(values, {"time": ("time", time, attrs)}, "time", name=name)


def read(data, driver):
    if isinstance(data, xr.DataArray) and data.ndim == 1:
        data = data.copy(data=V)
    paths = read_paths(data, drivers=["w"])
    return np.asarray(read_covariates(paths, [driver], paths.state.dataset)[1]["w"])


def forecast(results, history, **options):
    ahead = results.forecast(history, 4, n_paths=10, rng=0, **options)
    return (ahead["v"] if isinstance(ahead, xr.Dataset) else ahead).values


@cache
def driven():
    wind = on(MONTHS).assign_attrs(units="m/s")
    return xdiff.fit(on(MONTHS, V, "v"), covariates=["season", wind], **DIRECT)


SINCE = {"units": "months since 1992-01-01"}
SAME_TIMES = {
    "float32": (on(HOURS), on((15340 + K / 24).astype("f4"), units="days since 1950-01-01")),
    "rounded years": (on(1992 + K / 12), on(np.round(1992 + K / 12, 2))),
    "first weekdays": (on(MONTHS), on(pd.date_range("1992", periods=N, freq="BMS"))),
    "months since": (on(MONTHS), on(K, **SINCE)),
    "midmonths": (on(K + 0.5, **SINCE), on(MONTHS + pd.Timedelta("14D"))),
    "no leap days": (on(MONTHS), on(MONTHS).convert_calendar("noleap")),
    "local days": (on(DAYS), on(DAYS.tz_localize("Asia/Tokyo"))),
    "a count in UTC": (
        on(K, units="hours since 1992-01-01"),
        on(HOURS.tz_localize("UTC").tz_convert("Asia/Tokyo")),
    ),
    "no index": (on(DAYS), xr.DataArray(W, {"date": ("n", DAYS)}, "n", name="w")[::-1]),
    "text": (on(MONTHS), pd.Series(W, MONTHS.strftime("%Y-%m"), name="w")[::-1]),
    "a blank repeat": (on(DAYS), on(DAYS[[7, *K]], np.r_[np.nan, W])),
    "rows of a table": (pd.DataFrame({"Date": DAYS, "v": V})[::-1], pd.Series(W, name="w")),
}


@pytest.mark.parametrize("name", SAME_TIMES)
def test_a_driver_is_found_at_the_same_times(name):
    np.testing.assert_array_equal(read(*SAME_TIMES[name]), W)


def test_equal_numbers_are_other_dates_in_other_units_or_calendars():
    data = on(K, units="days since 1992-01-01")
    np.testing.assert_array_equal(read(data, on(K, units="days since 1992-01-11"))[10:], W[:-10])
    noleap = on(K, units="days since 1992-01-01", calendar="noleap")
    np.testing.assert_array_equal(read(data, noleap), np.insert(W, 59, np.nan)[:N])
    np.testing.assert_array_equal(read(noleap, on(DAYS))[:-1], np.delete(W, 59))


def test_a_driver_has_fill_values_and_repeated_rows_as_the_data_do():
    packed = on(DAYS, np.where(K == 5, -32767, K).astype("i2")).assign_attrs(scale_factor=0.5)
    np.testing.assert_array_equal(read(on(DAYS), packed), np.where(K == 5, np.nan, K / 2))
    table = pd.DataFrame({"v": V[[7, *K]], "w": np.r_[np.nan, W]}, DAYS[[7, *K]])
    np.testing.assert_array_equal(read(table, "w"), W)
    with pytest.raises(ValueError, match="driver 'w' is ambiguous"):
        read(table.fillna(0), "w")


@pytest.mark.parametrize(
    ("time", "driver", "message"),
    [
        (MONTHS, on(MONTHS + pd.offsets.MonthEnd(0)), "shares no times"),
        (DAYS, pd.Series(W, DAYS.strftime("%d/%m/%Y"), name="w"), "day or the month"),
        (HOURS, on(HOURS.tz_localize("Asia/Tokyo")), "Asia/Tokyo, and the other has none"),
    ],
)
def test_times_in_doubt_are_refused(time, driver, message):
    with pytest.raises(ValueError, match=message):
        read(on(time), driver)


def test_a_driver_on_coarser_stamps_counts_where_it_has_them():
    with pytest.warns(UserWarning, match="shares few times"):
        found = read(on(DAYS), on(DAYS)[::7])
    np.testing.assert_array_equal(found, np.where(K % 7, np.nan, W))


IDS = {"cf_role": "timeseries_id"}


@pytest.mark.parametrize(
    ("labels", "others"),
    [
        ({"lon": [0.1, 0.5]}, {"lon": np.float32([0.5, 0.1])}),
        ({"lon": [-10.0, 10.0]}, {"lon": [10.0, 350.0]}),
        ({"id": ("lon", ["a", "b"], IDS)}, {"id": ("lon", ["b", "a"], IDS)}),
    ],
)
def test_cells_are_found_by_their_labels(labels, others):
    data = xr.DataArray([V, 3 * W], {"time": DAYS, **labels}, ("lon", "time"), name="w")
    saved = data[::-1].assign_coords(others).T
    np.testing.assert_array_equal(read(data.copy(data=[SHOCKS, SHOCKS]), saved), data)
    results = xdiff.fit(data, **DIRECT)
    np.testing.assert_allclose(results.loglikeobs(saved).T[::-1], results.loglikeobs(data))


def test_labels_that_are_close_or_a_turn_apart_stay_distinct():
    for dim, labels in {"lon": [0, 360, 10], "id": 1e7 + np.arange(3)}.items():
        data = xr.DataArray([V, 3 * W, V], {dim: labels, "time": DAYS})
        results = xdiff.fit(data[:2], **DIRECT)
        xr.testing.assert_allclose(results.resid(data)[:2], results.resid(data[:2]))
        assert results.resid(data)[2].isnull().all()


def test_a_fit_that_counted_steps_counts_those_of_dates():
    results = xdiff.fit(xr.DataArray(V, dims="time"), **DIRECT)
    expected = results.resid(xr.DataArray(V, dims="time"))
    for dates in (HOURS, MONTHS):
        np.testing.assert_allclose(results.resid(on(dates, V)), expected)


def test_a_long_table_may_have_text_dates_and_repeated_rows():
    field = xr.DataArray([W, SHOCKS], {"site": ["a", "b"], "time": DAYS}, name="w")
    table = field.to_dataframe().assign(v=np.r_[V, V]).reset_index().astype({"time": str})
    table = table.set_index(["site", "time"]).iloc[[3, *range(2 * N)]]
    for driver in ("w", table["w"]):
        np.testing.assert_array_equal(read(table, driver), field)


@pytest.mark.parametrize("name", ["Time", "t", "timestamp"])
def test_a_column_of_times_outranks_the_numbers_of_the_rows(name):
    paths = read_paths(pd.DataFrame({name: K / 10, "lifetime": V}, K + 3))
    assert [variable.name for variable in paths.variables] == ["lifetime"]
    assert paths.timing.scale.tick == pytest.approx(0.1)


def test_a_nullable_index_keeps_its_decimals():
    paths = read_paths(pd.Series(V, pd.array(np.r_[1.5 * K[:-1], np.nan], "Float64")))
    assert (paths.size, paths.timing.even, paths.timing.scale.tick) == (N - 1, True, 1.5)


def test_records_that_were_never_written_have_no_time():
    time = np.where(K < N - 2, K, 9.969209968386869e36)
    assert read_paths(on(time, units="days since 1992-01-01")).size == N - 2


def test_a_forecast_reads_its_history_and_its_future_in_any_form():
    past, future = on(MONTHS, V, "v")[:-9], on(MONTHS)
    expected = forecast(driven(), past, at={"w": future})
    digits = MONTHS.strftime("%Y%m").astype(int)
    for history, at in [
        (on(digits, V, "v", units="YYYYMM")[:-9], {"w": future}),
        (past, {"w": on(K, **SINCE)[[*K, 0]]}),
        (past, pd.DataFrame({"Date": MONTHS, "w": W})),
    ]:
        np.testing.assert_allclose(forecast(driven(), history, at=at), expected, atol=1e-6)
    for bad, message in [
        (future.assign_attrs(units="knot"), "fitted in 'm/s'"),
        (future.where(on(MONTHS, K) != N - 8, -999), "sentinel"),
    ]:
        with pytest.raises(ValueError, match=message):
            forecast(driven(), past, at={"w": bad})


def test_a_clock_runs_alike_in_other_units_and_needs_its_zone():
    hours = on(K, V, "v", units="hours since 1992-01-01")
    days = on(1 + K / 24, V, "v", units="days since 1991-12-31")
    results = xdiff.fit(hours, covariates=xdiff.Cycle("12h"), **DIRECT)
    for part in (slice(None), slice(-1, None)):
        np.testing.assert_allclose(
            forecast(results, days[part]), forecast(results, hours[part]), atol=1e-4
        )
    with pytest.raises(ValueError, match="no time zone, and these data are in Asia/Tokyo"):
        results.loglikeobs(on(HOURS.tz_localize("Asia/Tokyo"), V))


def test_monthly_means_are_the_same_wherever_they_are_stamped():
    starts, ends = on(MONTHS, V, "v"), on(MONTHS + pd.offsets.MonthEnd(0), V, "v")
    results = xdiff.fit(starts, covariates="season", averaged=True)
    np.testing.assert_allclose(forecast(results, ends), forecast(results, starts), atol=0.4)
    scores = [float(results.loglikeobs(each).mean()) for each in (starts, ends)]
    assert scores[0] == pytest.approx(scores[1], abs=0.01)


def test_the_future_of_a_record_with_bounds_stands_at_their_middles():
    after = MONTHS + pd.offsets.MonthBegin()
    bounded = on(after, V, "v", bounds="edges").to_dataset()
    bounded["edges"] = (("time", "end"), np.c_[MONTHS, after])
    centred = on(MONTHS + (after - MONTHS) / 2, V, "v")
    ours, theirs = (xdiff.fit(each, covariates="season", **DIRECT) for each in (bounded, centred))
    np.testing.assert_allclose(*(r.simulate(2, 6, x0=0, rng=0) for r in (ours, theirs)), atol=0.2)
    np.testing.assert_allclose(forecast(ours, bounded["v"]), forecast(ours, bounded), atol=0.2)
    ours, theirs = (xdiff.fit(each, by="time.season", **DIRECT) for each in (bounded, centred))
    np.testing.assert_allclose(forecast(ours, bounded), forecast(theirs, centred), atol=0.01)
    # The same values have the same residuals, whichever of the fit and the data kept the bounds.
    centred.time.attrs["bounds"] = "edges"
    for results, others in [
        (ours, centred),
        (xdiff.fit(bounded["v"], by="time.season"), bounded["v"]),
    ]:
        for data in (bounded["v"], others):
            np.testing.assert_allclose(results.resid(data), results.resid(bounded)["v"], atol=0.1)


def test_new_data_are_read_by_the_coordinate_that_time_dim_named():
    depth = np.cumsum(np.exp(SHOCKS[::-1] / 2)) / 10
    named = xr.Dataset({"v": ("n", V), "depth": ("n", depth)})
    results = xdiff.fit(named, time_dim="depth", **DIRECT)
    np.testing.assert_allclose(results.loglikeobs(named), results.loglikeobs(on(depth, V, "v")))
    with pytest.raises(ValueError, match="had no unit"):
        results.loglikeobs(on(HOURS, V, "v"))


@pytest.mark.parametrize(
    ("index", "first"),
    [(DAYS.tz_localize("Asia/Tokyo"), "2019-12-31T15"), (DAYS.to_period("D"), "2020-01-01")],
)
def test_the_command_simulates_a_fit_of_a_table(index, first, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    xdiff.fit(pd.Series(V, index), **DIRECT).to_netcdf("fit.nc")
    assert main(["simulate", "fit.nc", "--n-steps=2", "--start=2020-01-01", "-o", "out.nc"]) == 0
    assert xr.load_dataset("out.nc").time[0] == np.datetime64(first)


def test_the_command_joins_files_that_were_saved_differently(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clean = xr.merge([on(MONTHS, V, "v"), on(MONTHS, SHOCKS[::-1], "h"), on(MONTHS)])
    files = {
        "clean": clean,
        "early": clean[["v"]].isel(time=K[:210]),
        "late": clean[["v"]].isel(time=K[:199:-1]).rename(v="V", time="valid_time"),
        "h": clean[["h"]],
        "w": on(np.r_[K, N], np.r_[W, 0], "w", **SINCE).expand_dims(level=[10]),
    }
    for name, data in files.items():
        data.to_netcdf(f"{name}.nc")
    ensembles = []
    for names in ("clean.nc", "early.nc late.nc h.nc w.nc"):
        assert main(f"fit {names} --var v,h --covariates w --model linear -o fit.nc".split()) == 0
        command = f"forecast fit.nc {names} --n-steps 3 --n-paths 5 --seed 0 --at w=0 -o out.nc"
        assert main(command.split()) == 0
        ensembles.append(xr.load_dataset("out.nc"))
    xr.testing.assert_allclose(*ensembles, atol=1e-4)
