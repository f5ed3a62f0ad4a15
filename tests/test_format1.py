"""Files that release 0.1.0 wrote open whole, and give the answers that it gave."""

import json

import numpy as np
import pytest
import xarray as xr
from format1 import FOLDER, NAMES, answers

import xdiff


@pytest.mark.parametrize("name", NAMES)
def test_the_answers_are_those_of_the_release(name):
    found = answers(xdiff.open_results(FOLDER / f"{name}.nc"))
    for key, expected in json.loads((FOLDER / f"{name}.json").read_text()).items():
        np.testing.assert_allclose(found[key], expected, rtol=1e-6, atol=1e-12, err_msg=key)


@pytest.mark.parametrize("name", NAMES)
def test_the_summary_reports_the_increments(name):
    results = xdiff.open_results(FOLDER / f"{name}.nc")
    nobs = np.sum(json.loads((FOLDER / f"{name}.json").read_text())["nobs"])
    assert f"{nobs:,.0f}" in str(results.summary())


@pytest.mark.parametrize("name", NAMES)
def test_an_old_fit_can_be_saved_again(name, tmp_path):
    results = xdiff.open_results(FOLDER / f"{name}.nc")
    results.to_netcdf(tmp_path / "fit.nc")
    np.testing.assert_equal(answers(xdiff.open_results(tmp_path / "fit.nc")), answers(results))


def test_an_old_fit_predicts_from_a_mapping():
    results = xdiff.open_results(FOLDER / "jumps.nc")
    xr.testing.assert_identical(results.predict({results.names[0]: [0.0]}), results.predict([0.0]))


def test_the_labels_of_cells_and_groups_are_kept():
    results = xdiff.open_results(FOLDER / "grouped_grid.nc")
    saved = xr.load_dataset(FOLDER / "grouped_grid.nc")
    assert results.sigma2.units == "K2 day-1"
    np.testing.assert_array_equal(results.sigma2.status, saved.status)
    np.testing.assert_allclose(
        results.sel(lat=0, half="second").drift, saved.drift.sel(lat=0, half="second")
    )


@pytest.mark.parametrize("name", NAMES)
def test_an_old_fit_holds_no_tests(name):
    with pytest.raises(ValueError, match=r"format 1|needs a likelihood fit"):
        xdiff.open_results(FOLDER / f"{name}.nc").test("ou")
