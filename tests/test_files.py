"""Saved fits."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from samples import labelled, ou
from scipy.interpolate import BSpline

import xdiff

DATA = Path(__file__).parent / "data"


def answers(results, paths):
    found = {name: getattr(results, name, None) for name in ("sigma2", "drift")}
    found |= {
        name: getattr(results, name) for name in ("params", "selection", "jumps", "diagnostics")
    }
    found |= {
        "predict": results.predict([-9, 0.1], extrapolate=True),
        "resid": results.resid(paths),
    }
    found |= {"bands": results.conf_int(simultaneous=True), "risk": results.risk_bound()}
    found |= {"cov": results.cov_params(), "whole": results.to_dataset()}
    if found["sigma2"] is not None and found["drift"] is not None:
        found |= {"paths": results.simulate(2, 5, rng=0), "exit": results.mean_exit_time(-0.5, 0.5)}
    return {name: value for name, value in found.items() if value is not None}


@pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")
@pytest.mark.parametrize("method", ["likelihood", "ridge", "projection", "kernel"])
@pytest.mark.parametrize("shape", ["single", "grid", "stacked", "groups"])
def test_a_reopened_fit_gives_the_same_answers(paths, grid, method, shape, tmp_path):
    data, options = {
        "single": (paths, {}),
        "grid": (grid, {}),
        "stacked": (grid.stack(cell=("lat", "lon")), {"basis": "legendre"}),
        "groups": (paths.assign_coords(era=paths.time // 12), {"by": "era", "x": "quantiles"}),
    }[shape]
    results = xdiff.fit(data, method=method, **options)
    results.to_netcdf(tmp_path / "fit.nc")
    reopened = xdiff.open_results(tmp_path / "fit.nc")
    found = answers(reopened, data)
    for name, expected in answers(results, data).items():
        xr.testing.assert_identical(found[name], expected)
    assert str(reopened.summary()) == str(results.summary())


@pytest.mark.parametrize("name", ["input", "test", "stable", "drift_stderr"])
def test_a_variable_may_have_a_name_that_results_use(name, tmp_path):
    data = xr.Dataset({name: labelled(ou((400,), 0.3)), "b": labelled(ou((400,), 0.3, 1))})
    results = xdiff.fit(data, model="linear", x=np.int64(3))
    results.to_netcdf(tmp_path / "fit.nc")
    again, states = xdiff.open_results(tmp_path / "fit.nc"), {name: [0.0, 0.5], "b": 0.0}
    xr.testing.assert_allclose(*(each.predict(states, bands=True) for each in (again, results)))
    assert again.fixed_points().stable.all()


@pytest.mark.parametrize(
    ("name", "labels", "attrs"),
    [
        ("EUR/USD", ["a", "b"], {"a/b": None, "checked": True, "axis": np.eye(2)}),
        ("<start>\n", np.array(["2001", "2000"], "M8[ns]"), {}),
        ("start", [0.5, 1.5], {"units": "months since 1960-01-01"}),
    ],
)
def test_any_labels_are_saved_and_come_back(name, labels, attrs, tmp_path):
    cells = xr.DataArray(ou((2, 400), 0.3), {name: (name, labels, attrs)}, (name, "time"))
    results = xdiff.fit(cells, time_dim="time")
    results.to_netcdf(tmp_path / "fit.nc")
    xr.testing.assert_equal(xdiff.open_results(tmp_path / "fit.nc").drift, results.drift)


def test_a_coordinate_cannot_take_the_place_of_a_saved_field(tmp_path):
    results = xdiff.fit(labelled(ou((400,), 0.3)).assign_coords(fit_dt=1))
    with pytest.raises(ValueError, match="fit_dt"):
        results.to_netcdf(tmp_path / "fit.nc")


def test_times_that_a_fit_took_as_numbers_stay_numbers(tmp_path):
    """Release 0.1.0 did not know dates in digits, and gave rates per "YYYYMM"."""
    months = 100 * (1950 + np.arange(396) // 12) + np.arange(396) % 12 + 1
    data = xr.DataArray(ou((396,), 0.3), {"time": ("time", months - 190_000, {"units": "count"})})
    results = xdiff.fit(data)
    saved = results.to_dataset()
    settings = json.loads(saved.xdiff_settings)
    settings["about"] |= {"time_unit": "YYYYMM", "cadence": None}
    saved.assign_attrs(xdiff_settings=json.dumps(settings)).to_netcdf(tmp_path / "fit.nc")
    digits = data.assign_coords(time=("time", months, {"units": "YYYYMM"}))
    found = xdiff.open_results(tmp_path / "fit.nc").resid(digits)
    np.testing.assert_allclose(found, results.resid(data))


def test_a_zone_is_saved_by_its_name_and_not_by_its_file():
    days = pd.date_range("2000", periods=400, tz="dateutil/Europe/Paris")
    saved = xdiff.fit(pd.Series(ou((400,), 0.3), days)).to_dataset()
    assert '"zone": "dateutil/Europe/Paris"' in saved.xdiff_settings


def test_a_wall_is_saved_as_a_state_and_not_as_a_difference():
    saved = xdiff.fit(labelled(ou((400,), 0.3)).assign_attrs(units="degC")).to_dataset()
    assert saved.fit_wall.units == "degC"


def test_the_manual_names_all_that_format_2_added():
    manual = (Path(__file__).parents[1] / "docs" / "file-format.md").read_text()
    data = xr.Dataset({"a": labelled(ou((400,), 0.3)), "b": labelled(ou((400,), 0.3, 1))})
    saved = xdiff.fit(data, model="linear", x=3).to_dataset()
    added = set(saved) - set(xr.load_dataset(DATA / "format1" / "jumps.nc"))
    # The manual describes each curve's posterior and each block's terms by one example.
    names = [name for name in added if not re.search(r"_posterior_|(variance|corr\w+)_terms", name)]
    names = [name for name in names if name.startswith("fit_")]
    about = json.loads(saved.attrs["xdiff_settings"])["about"]
    assert [name for name in [*names, *about] if f"`{name}`" not in manual] == []


def test_format_1_still_opens():
    results, saved = xdiff.open_results(DATA / "format1.nc"), xr.load_dataset(DATA / "format1.nc")
    assert saved.xdiff_format == 1
    for name in ("sigma2", "drift"):
        np.testing.assert_allclose(getattr(results, name), saved[name], rtol=1e-9)
        np.testing.assert_allclose(
            getattr(results, name).stderr, saved[f"{name}_stderr"], rtol=1e-9
        )
    assert results.jumps.rate == saved.fit_jump_rate > 0
    assert "rate" in str(results.summary())


def test_the_formula_of_the_manual(results):
    saved = results.to_dataset()
    K, degree = int(saved.fit_sigma2_K_hat), json.loads(saved.xdiff_settings)["basis"]["degree"]
    breaks = np.interp(np.linspace(0, 32, K + 1), np.arange(33), saved.fit_bin_edges)
    spline = BSpline(np.pad(breaks, degree, "edge"), saved.fit_sigma2_params[: K + degree], degree)
    np.testing.assert_allclose(spline(saved.x), saved.sigma2)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda ds, file: ds.assign_attrs(xdiff_format=99).to_netcdf(file), "newer xdiff"),
        (lambda ds, file: ds.drop_attrs().to_netcdf(file), "not a saved xdiff fit"),
        (lambda ds, file: ds.drop_vars("fit_dt").to_netcdf(file), "incomplete"),
        (lambda ds, file: file.write_bytes(file.read_bytes()[:9000]), "truncated"),
        (lambda ds, file: file.write_text("a,b"), "not a NetCDF file"),
    ],
)
def test_other_files_get_a_clear_error(results, spoil, message, tmp_path):
    results.to_netcdf(tmp_path / "fit.nc")
    spoil(results.to_dataset(), tmp_path / "fit.nc")
    with pytest.raises(ValueError, match=message):
        xdiff.open_results(tmp_path / "fit.nc")


def test_a_failed_write_leaves_the_old_file(results, tmp_path, monkeypatch):
    def fail(self, path, **settings):
        Path(path).write_text("half")
        raise OSError("No space left")

    (tmp_path / "fit.nc").write_text("old")
    monkeypatch.setattr(xr.Dataset, "to_netcdf", fail)
    with pytest.raises(OSError, match="No space"):
        results.to_netcdf(tmp_path / "fit.nc")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
