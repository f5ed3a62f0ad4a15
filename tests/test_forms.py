"""The same record in another form gives the same fit and forecast, or an error with the cause."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from samples import ou

import xdiff
from _xdiff_command import main
from xdiff._paths import read_paths

pytestmark = pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")

VALUES, OTHERS = ou((2, 240))
MONTHS = pd.date_range("1990", periods=240, freq="MS")
#: Those months as numbers, with their attributes.
NUMBERED = {
    "digits": (MONTHS.year * 100 + MONTHS.month, {"units": "YYYYMM"}),
    "months": (np.arange(240) + 360.5, {"units": "months since 1960-01-01", "calendar": "360"}),
    "days": (np.arange(240) * 30.0, {"units": "days since 1990-01-01", "calendar": "360_day"}),
}


def series(times, attrs=None, name="time", values=VALUES):
    return xr.DataArray(values, {name: (name, np.asarray(times), attrs)}, name="v")


def members(results, history, **options):
    forecast = results.forecast(history, 3, n_paths=4, rng=0, **options)
    return forecast["v"] if isinstance(forecast, xr.Dataset) else forecast


@pytest.mark.parametrize("form", NUMBERED)
def test_a_date_finds_its_place_among_dates_written_as_numbers(form, tmp_path, capsys):
    data = series(*NUMBERED[form])
    results = xdiff.fit(data)
    assert members(results, data, init="2000-03").init.item() == data.time[122]
    assert members(results, data, init=slice("2000-03", "2000-06")).sizes["init"] == 4
    assert members(results, data, init=data.time[122].item()).init.item() == data.time[122]

    data.to_netcdf(file := str(tmp_path / "data.nc"))
    saved = str(tmp_path / "fit.nc")
    assert main(["fit", file, "--sel", "time=1995-01:1999-12", "-o", saved]) == 0
    assert xdiff.open_results(saved).nobs == 59


@pytest.mark.parametrize("form", NUMBERED)
def test_forecasts_and_simulations_say_how_their_dates_are_written(form):
    data = series(*NUMBERED[form])
    results = xdiff.fit(data)
    original = read_paths(data).timing.scale.axis
    runs = results.simulate(2, 30, start=data.time[0].item(), rng=0)
    assert read_paths(runs).timing.scale.axis == original
    future = members(results, data).isel(init=0, drop=True)
    assert read_paths(future, time_dim="valid_time").timing.scale.axis == original


@pytest.mark.parametrize("form", NUMBERED)
def test_a_fan_chart_spaces_months_evenly(form):
    data = series(*NUMBERED[form])
    results = xdiff.fit(data)
    figure = results.plot_forecast(results.forecast(data, 12, n_paths=20, rng=0), data)
    steps = np.diff(figure.axes[0].lines[0].get_xdata(orig=False))
    assert steps.size >= 35
    assert steps.max() < 1.2 * steps.min()
    assert not figure.axes[0].xaxis.get_major_formatter().get_offset().startswith("+")
    plt.close(figure)


def test_a_history_keeps_times_that_are_no_index():
    dated = series(MONTHS)
    expected = members(xdiff.fit(dated), dated)
    text = MONTHS.strftime("%Y-%m-%d_%H:%M:%S").to_numpy().astype("S19")
    table = pd.DataFrame({"date": MONTHS, "v": VALUES})[::-1].reset_index(drop=True)
    for data, more in [
        (xr.Dataset({"v": ("Time", VALUES), "Times": ("Time", text)}), ("Time", OTHERS)),
        (xr.Dataset({"v": ("obs", VALUES), "time": ("obs", MONTHS)}), ("obs", OTHERS)),
        (table, "a remark"),
    ]:
        found = members(xdiff.fit(data), data.assign(unused=more))
        np.testing.assert_allclose(found, expected, rtol=1e-6)
        np.testing.assert_array_equal(found.valid_time, expected.valid_time)


def test_a_table_keeps_its_column_of_numeric_times():
    table = pd.DataFrame({"time": 0.25 * np.arange(240), "v": VALUES})
    assert members(xdiff.fit(table), table).valid_time.values.tolist() == [[60, 60.25, 60.5]]


@pytest.fixture
def particles(tmp_path):
    """A file of two particles, stored time by time."""
    variables = {
        "count": ("time", np.full(240, 2), {"ragged_row_count": "particles at each time"}),
        "id": ("data", np.tile([7, 9], 240)),
        "v": ("data", np.c_[VALUES, OTHERS].ravel()),
    }
    xr.Dataset(variables, {"time": MONTHS}).to_netcdf(tmp_path / "particles.nc")
    return xr.load_dataset(tmp_path / "particles.nc")


def test_a_variable_without_its_ragged_layout_is_no_path(particles):
    for part in (particles["v"], particles[["v"]]):
        with pytest.raises(ValueError, match="ragged file stores many paths"):
            xdiff.fit(part)
    assert read_paths(particles["v"], time_dim="data").values.shape == (480,)


def test_residuals_follow_the_particles(particles):
    resid = xdiff.fit(particles[["v", "id", "count"]]).resid(particles)
    assert resid["v"].count() == 2 * 239


@pytest.mark.parametrize("code", [-999, 1e20])
def test_a_driver_with_a_code_for_missing_values_is_refused(code):
    driver = series(MONTHS, values=np.where(np.arange(240) == 50, code, OTHERS)).rename("wind")
    with pytest.raises(ValueError, match=r"driver 'wind'.*sentinel"):
        xdiff.fit(series(MONTHS), covariates=driver)


def test_a_driver_may_mark_events():
    driver = series(MONTHS, values=OTHERS + 100 * (np.arange(240) % 20 == 0)).rename("storm")
    driver = driver.clip(max=50)
    assert xdiff.fit(series(MONTHS), covariates=driver).nobs == 239


@pytest.mark.parametrize(
    ("name", "attrs"), [("Age_BP", {}), ("yrBP", {}), ("t", {"long_name": "Age before present"})]
)
def test_an_age_is_known_by_its_name(name, attrs):
    with pytest.raises(ValueError, match="runs backwards"):
        read_paths(series(10.0 * np.arange(240), attrs, name))
    backwards = read_paths(series(-10.0 * np.arange(240), attrs, name))
    np.testing.assert_array_equal(backwards.values, VALUES[::-1])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_months_after_a_decimal_point_are_no_fractions(dtype):
    with pytest.raises(ValueError, match="decimals count months"):
        read_paths(series((MONTHS.year + MONTHS.month / 100).astype(dtype)))
    assert read_paths(series(1990 + np.arange(240) / 100)).values.size == 240


def test_a_calendar_may_be_named_by_its_days():
    data = series(30.0 * np.arange(240), {"units": "days since 1990-01-01", "calendar": "360"})
    assert read_paths(data).timing.scale.year == 360


def test_unsigned_is_read_in_any_letter_case():
    counts = np.arange(240, dtype="u1")
    data = series(MONTHS, values=counts.view("i1")).assign_attrs(_Unsigned="True")
    np.testing.assert_array_equal(read_paths(data).values, counts)
    assert data.attrs == {"_Unsigned": "True"}


def test_the_command_selects_dates_along_a_bare_dimension_and_splits_at_commas(tmp_path):
    text = MONTHS.strftime("%Y-%m-%d_%H:%M:%S").to_numpy().astype("S19")
    data = xr.Dataset({"v": (("a", "b", "Time"), ou((2, 2, 240))), "Times": ("Time", text)})
    data.to_netcdf(file := str(tmp_path / "wrf.nc"))
    flags = ["--sel", "Time=1995-01:1999-12", "--path-dim", "a,b", "-o", str(tmp_path / "fit.nc")]
    assert main(["fit", file, *flags]) == 0
    assert xdiff.open_results(tmp_path / "fit.nc").nobs == 4 * 59


def test_paths_end_to_end_are_not_sorted_into_one(tmp_path):
    times = np.r_[MONTHS, MONTHS + pd.Timedelta("1D")]
    both = xr.DataArray(np.r_[VALUES, OTHERS], {"time": ("obs", times)}, "obs", "v")
    both.to_netcdf(tmp_path / "buoys.nc")
    both = xr.load_dataarray(tmp_path / "buoys.nc")
    with pytest.raises(ValueError, match="times that start again"):
        read_paths(both)
    for order in (np.arange(240)[::-1], np.r_[:50, 51, 50, 52:240]):
        np.testing.assert_array_equal(read_paths(both[order]).values, VALUES)


def test_a_column_of_dates_as_numbers_is_no_variable():
    with pytest.raises(ValueError, match="undecoded dates such as 199001"):
        xdiff.fit(pd.DataFrame({"Date": NUMBERED["digits"][0], "v": VALUES}))


def test_the_advice_on_groups_names_the_times_as_the_data_do():
    with pytest.raises(ValueError, match=r"such as 'Date\.season'"):
        xdiff.fit(pd.Series(VALUES, MONTHS.rename("Date")), by="time.year")


@pytest.mark.parametrize("form", [*NUMBERED, "periods"])
def test_slow_change_is_drawn_against_years(form):
    data = series(*NUMBERED[form]) if form in NUMBERED else pd.Series(VALUES, MONTHS.to_period())
    xdiff.fit(data, covariates="time").plot()
    years = plt.gcf().axes[-1].lines[0].get_xdata()
    np.testing.assert_allclose(years[[0, -1]], [1990, 2010], atol=0.3, rtol=0)
    plt.close()
