"""Dimensions that are fitted separately, and groups."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from samples import error, labelled, ou

import xdiff
from xdiff import Status

X = np.linspace(-0.5, 0.5, 11)


@pytest.mark.parametrize("method", ["likelihood", "ridge", "kernel"])
def test_each_cell_is_fitted_as_if_alone(grid, method):
    found = grid.diffusion.fit_sigma2(method=method, x=X)
    alone = grid.sel(lat=0, lon=110).diffusion.fit_sigma2(method=method, x=X)
    assert found.dims == ("lat", "lon", "x")
    np.testing.assert_allclose(found.sel(lat=0, lon=110), alone, rtol=1e-6)
    assert found.nobs.sel(lat=0, lon=110) == alone.nobs
    assert found.sel(lat=10).isnull().all()
    assert (found.status.sel(lat=10) == Status.NO_DATA).all()


@given(st.permutations(["time", "lat", "lon"]), st.integers(1, 3), st.integers(100, 1501))
def test_order_and_chunks_do_not_matter(grid, order, rows, times):
    other = grid.transpose(*order).copy(data=np.ascontiguousarray(grid.transpose(*order)))
    expected = grid.diffusion.fit_sigma2()
    for paths in (other, other.chunk(lat=rows, time=times)):
        found = paths.diffusion.fit_sigma2().transpose(*expected.dims)
        xr.testing.assert_allclose(found, expected, rtol=1e-8)


def test_a_cell_is_nan_outside_its_own_range(grid):
    cell, states = grid.diffusion.fit_sigma2()[0, 0], grid[:, 0, 0]
    np.testing.assert_array_equal(
        cell.notnull(), (cell.x >= states.min()) & (cell.x <= states.max())
    )


def test_bad_cells_never_stop_the_others():
    values = ou((6, 500))
    values[1, 5:], values[2], values[3, 9], values[4, 9] = np.nan, 3, np.inf, -9999
    values[5] = 1e-4 * values[5]
    with pytest.warns(xdiff.ModelWarning, match="infinite.*sentinel"):
        found = labelled(values).rename(path="cell").diffusion.fit_sigma2(x=X)
    names = [
        "OK",
        "TOO_FEW_DATA",
        "CONSTANT",
        "INFINITE_VALUES",
        "UNDECLARED_SENTINEL",
        "BARELY_ON_X",
    ]
    assert [Status(code).name for code in found.status.values] == names
    assert error(found[0], 1) < 0.2


@pytest.mark.parametrize(
    "options", [{"interval": (1, 5)}, {"interval": (1, 5), "method": "kernel"}, {"model": "cir"}]
)
@pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")
def test_a_cell_that_fails_on_the_way_reports_no_numbers(options):
    cells = labelled(0.5 * ou((2, 1000)) + np.c_[[3, -30]]).rename(path="cell")
    results = xdiff.fit(cells, **options)
    assert results.sigma2.status[1] > Status.NO_DATA
    risk, selection = results.risk_bound().sigma2_risk, results.selection.criterion
    for table in (results.params, results.bse, results.aic, results.jumps.rate, risk, selection):
        assert table.isel(cell=0).notnull().any()
        assert table.isel(cell=1).isnull().all()


def test_a_dimension_called_x_does_not_clash(grid):
    results = xdiff.fit(grid.rename(lat="y", lon="x"))
    assert results.sigma2.dims == ("y", "x", "state")
    assert results.predict([0.0, 0.1]).sigma2.dims == ("y", "x", "state")


def test_stacked_cells_keep_their_index(grid):
    found = grid.stack(cell=("lat", "lon")).diffusion.fit_sigma2()
    np.testing.assert_allclose(found.unstack().transpose(..., "x"), grid.diffusion.fit_sigma2())


def test_quantiles_serve_a_panel_of_unlike_prices():
    prices = labelled(np.exp(0.1 * ou((2, 4000))) * [[5], [3000]]).rename(path="stock")
    found = prices.diffusion.fit_sigma2(x="quantiles")
    np.testing.assert_allclose(found.x.sel(quantile=0.5), prices.median("time"), rtol=0.01)
    assert error(found / found.x**2, 0.01) < 0.1


def test_a_forecast_asks_for_its_time_dimension():
    coords = {"start": pd.date_range("2000", periods=30), "lead": pd.timedelta_range(0, periods=40)}
    forecast = xr.DataArray(ou((30, 40)), coords)
    with pytest.raises(ValueError, match="time_dim"):
        xdiff.fit(forecast)
    assert xdiff.fit(forecast, time_dim="lead", path_dim="start").nobs == 30 * 39


def test_groups_label_each_increment_by_its_start():
    time = pd.date_range("1950-01-01", periods=20_000)
    winter = time.month.isin([12, 1, 2])
    moves = np.random.default_rng(0).standard_normal(time.size) * np.where(winter, 2, 1)
    paths = labelled(np.append(0, np.cumsum(moves)[:-1]), time=time)
    found = paths.diffusion.fit_sigma2(by="time.season", x="quantiles")
    assert found.season.values.tolist() == ["DJF", "MAM", "JJA", "SON"]
    assert found.nobs.sel(season="DJF") == winter[:-1].sum()
    np.testing.assert_allclose(found.sel(quantile=0.5), [4, 1, 1, 1], rtol=0.07)
    by_array = paths.diffusion.fit_sigma2(by=winter, x="quantiles")
    assert by_array.nobs.values.tolist() == [(~winter[:-1]).sum(), winter[:-1].sum()]


DAYS = pd.date_range("2000-01-01", periods=2000)
REGIMES = labelled(ou((2000,)) * np.repeat([1, 3], 1000), time=DAYS)


def test_a_series_of_labels_is_aligned_and_keeps_its_order():
    labels = pd.Series(pd.Categorical(np.repeat(["low", "high"], 1000), ["low", "high"]), DAYS)
    results = xdiff.fit(REGIMES, by=labels[:100:-1], x=[0])
    assert results.sigma2.group.values.tolist() == ["low", "high"]
    np.testing.assert_allclose(results.sigma2[:, 0], [0.05, 0.45], rtol=0.2)
    assert "101 increments have no label" in str(results.summary())
    with pytest.raises(ValueError, match="only 67 of the 2,000"):
        xdiff.fit(REGIMES, by=labels[::30])


@pytest.mark.parametrize(
    "labels", [pd.cut(np.arange(2000), 2), DAYS.to_period("Y"), DAYS.to_period("Y").start_time.date]
)
@pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")
def test_pandas_labels_can_be_saved(labels, tmp_path):
    cells = REGIMES.expand_dims(cell=2).assign_coords(cell=pd.Index(labels[[0, -1]]))
    results = xdiff.fit(cells, by=labels, time_dim="time")
    results.sigma2.to_netcdf(tmp_path / "a.nc")
    results.to_netcdf(tmp_path / "fit.nc")
    resid = xdiff.open_results(tmp_path / "fit.nc").resid(cells, by=labels)
    assert resid.count() == 2 * 1999


def test_groups_follow_local_time():
    paths = REGIMES[:1000]
    zoned = paths.assign_coords(time=DAYS[:1000].tz_localize("Asia/Tokyo"))
    found, expected = (each.diffusion.fit_sigma2(by="time.month") for each in (zoned, paths))
    xr.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(("dim", "by"), [("point", None), ("member", "member")])
def test_residuals_whatever_the_dimensions_are_called(dim, by):
    paths = labelled(ou((2, 2000)) * [[1], [5]]).rename(path=dim).assign_coords({dim: [3, 4]})
    np.testing.assert_allclose(xdiff.fit(paths, by=by).resid(paths).std("time"), 1, atol=0.03)


@pytest.mark.parametrize("name", ["stable", "probability", "qvalue", "restoring_rate"])
def test_a_dimension_keeps_a_name_that_a_result_also_uses(name):
    results = xdiff.fit(xr.DataArray(ou((2, 500), 0.3), {name: [3, 4]}, (name, "time")))
    tables = [results.fixed_points(), results.test("linear_drift"), results.linearize()]
    assert all(table[name].values.tolist() == [3, 4] for table in tables)
    assert sum(f"{name}_" in table for table in tables) == 1
