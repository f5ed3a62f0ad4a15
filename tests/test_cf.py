"""Saved fits follow the CF conventions, and are written safely."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from compliance_checker.suite import CheckSuite
from format1 import FOLDER
from samples import ou

import xdiff

pytestmark = pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")

TIME = pd.date_range("2000", periods=800)
ROTATED = {
    "grid_mapping_name": "rotated_latitude_longitude",
    "grid_north_pole_latitude": 39.25,
    "grid_north_pole_longitude": -162.0,
}


def field(units="degC", **coords):
    """Two by three cells, with the dimensions that the first two coordinates name."""
    dims = (*list(coords)[:2], "time")
    return xr.DataArray(ou((2, 3, 800), 0.1), coords | {"time": TIME}, dims, "v", {"units": units})


def rotated():
    return field(
        rlat=("rlat", [0.0, 1], {"standard_name": "grid_latitude", "units": "degrees"}),
        rlon=("rlon", [0.0, 1, 2], {"standard_name": "grid_longitude", "units": "degrees"}),
        lat=(("rlat", "rlon"), np.ones((2, 3)), {"units": "degrees_north"}),
        lon=(("rlat", "rlon"), np.ones((2, 3)), {"units": "degrees_east"}),
        crs=((), 0, ROTATED),
    )


CASES = {
    "series": lambda: (field(lat=[0.0, 1], lon=[0.0, 1, 2])[0, 0].drop_vars(["lat", "lon"]), {}),
    "seasons": lambda: (field(lon=[0.0, 1], lat=[2.0, 1, 0]), {"by": "time.season"}),
    "quantiles": lambda: (field("m/s", lat=[0.0, 1], lon=[0.0, 1, 2]), {"x": "quantiles"}),
    "stations": lambda: (field("%", site=["Tromsø", "b"], station=[7, 2, 5]), {"method": "ridge"}),
    "rotated": lambda: (rotated(), {"method": "kernel"}),
    "levels": lambda: (
        field(
            "1e-3",
            lat=("lat", [0.0, 1], {"units": "degrees_north", "bounds": "lat_bnds"}),
            depth=("depth", [1.0, 5, 9], {"units": "m", "positive": "down"}),
            reference=pd.Timestamp("1999"),
        ),
        {"method": "projection"},
    ),
}


def complaints(path):
    suite = CheckSuite()
    suite.load_all_available_checkers()
    with suite.load_dataset(str(path)) as dataset:
        name = dataset.Conventions.lower().replace("-", ":")
        ((checks, crashes),) = suite.run_all(dataset, [name]).values()
    failed = [check for check in checks if check.value[0] < check.value[1]]
    return [*crashes, *(message for check in failed for message in check.msgs)]


@pytest.mark.parametrize("case", CASES)
def test_a_saved_fit_passes_the_ioos_checker_and_reopens_as_it_was(case, tmp_path):
    data, options = CASES[case]()
    results = xdiff.fit(data, **options)
    results.to_netcdf(tmp_path / "fit.nc")
    assert complaints(tmp_path / "fit.nc") == []
    xr.testing.assert_identical(
        xdiff.open_results(tmp_path / "fit.nc").to_dataset(), results.to_dataset()
    )
    name = "drift" if case == "levels" else "sigma2"
    saved, expected = xr.load_dataset(tmp_path / "fit.nc")[name], getattr(results, name)
    np.testing.assert_array_equal(saved.reindex_like(expected).transpose(*expected.dims), expected)


def test_a_fit_of_several_variables_with_covariates_passes_the_checker(tmp_path):
    first, second = (xr.DataArray(values, {"time": TIME}) for values in ou((2, 800), 0.1))
    data = xr.Dataset({"sea temp": first.assign_attrs(units="degC"), "h": second})
    results = xdiff.fit(data, covariates=["season", "time"], model="linear", x=3)
    results.to_netcdf(tmp_path / "fit.nc")
    assert complaints(tmp_path / "fit.nc") == []
    xr.testing.assert_identical(xdiff.open_results(tmp_path / "fit.nc").drift, results.drift)


def test_the_grid_mapping_and_the_kind_of_each_temperature_are_saved(tmp_path):
    results = xdiff.fit(rotated())
    results.to_netcdf(tmp_path / "fit.nc")
    saved = xr.load_dataset(tmp_path / "fit.nc", decode_cf=False)
    assert saved.sigma2.grid_mapping == "crs"
    assert saved.crs.attrs.items() >= ROTATED.items()
    for difference in (results.sigma2, results.noise_std, saved.drift_lower, saved.fit_scale):
        assert difference.units_metadata == "temperature: difference"
    assert (saved.fit_scale.units, saved.fit_origin.units) == ("K", "degC")
    assert saved.fit_origin.units_metadata == "temperature: unknown"


def test_a_read_only_file_is_not_replaced(tmp_path):
    (tmp_path / "fit.nc").write_text("old")
    (tmp_path / "fit.nc").chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        xdiff.open_results(FOLDER / "ridge.nc").to_netcdf(tmp_path / "fit.nc")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_write_that_runs_out_of_room_is_one_line(tmp_path):
    resource = pytest.importorskip("resource")
    command = ["simulate", FOLDER / "jumps.nc", "-o", tmp_path / "paths.nc", "--n-paths", "500"]
    run = subprocess.run(
        [sys.executable, "-m", "xdiff", *command],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 21, 1 << 21)),
        capture_output=True,
        text=True,
    )
    assert (run.returncode, run.stderr.count("\n")) == (1, 1), run.stderr
    assert "Cannot write" in run.stderr
    assert not list(tmp_path.iterdir())


def test_threads_save_and_open_at_once(tmp_path):
    def round_trip(k):
        xdiff.open_results(FOLDER / "ridge.nc").to_netcdf(tmp_path / f"{k % 3}.nc")
        return xdiff.open_results(tmp_path / f"{k % 3}.nc").nobs

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(round_trip, range(12))) == {2000}
