"""The members of the results, and the estimates' labels."""

import itertools
import pickle

import numpy as np
import pytest
import xarray as xr
from samples import labelled, ou, smile

import xdiff

HOSTILE = r"<script>alert(1)</script> $\frac{$ 50% a_b"


def test_the_estimate_follows_the_contract(results, tmp_path):
    sigma2 = results.sigma2
    assert (sigma2.name, sigma2.dims, sigma2.size) == ("sigma2", ("x",), 201)
    assert set(sigma2.coords) == {"x", "stderr", "lower", "upper", "count", "jump_variance"}
    assert {"K_hat", "penalty", "edf", "nobs", "method", "basis", "dt", "time_unit"} < set(
        sigma2.attrs
    )
    assert sigma2["count"].sum() == sigma2.nobs == results.nobs == 20_000
    assert ((sigma2.lower < sigma2) & (sigma2 < sigma2.upper)).all()
    sigma2.to_netcdf(tmp_path / "a.nc")
    sigma2.to_zarr(tmp_path / "a.zarr", consolidated=False)
    xr.testing.assert_identical(xr.load_dataarray(tmp_path / "a.nc"), sigma2)


def test_predict_takes_any_shape(results, paths):
    assert results.predict(0.1).sigma2.shape == ()
    assert results.predict(np.zeros((2, 3))).drift.shape == (2, 3)
    assert results.predict(paths).sigma2.dims == paths.dims
    np.testing.assert_allclose(results.predict(results.sigma2.x).sigma2, results.sigma2)


@pytest.mark.parametrize("method", ["likelihood", "kernel", "ridge"])
def test_beyond_the_data(paths, method):
    results = xdiff.fit(paths, method=method)
    edge = float(results.sigma2[-1])
    assert results.predict(1e6).sigma2.isnull()
    far = float(results.predict(1e6, extrapolate=True).sigma2)
    expected = {
        "likelihood": edge < far < 21 * edge,
        "kernel": far == pytest.approx(edge),
        "ridge": far == 0,
    }
    assert expected[method]


def test_bands_nest(results):
    widths = [
        results.conf_int(*arguments).diff("bound").squeeze("bound")
        for arguments in ((0.5,), (0.05,), (0.05, True))
    ]
    for narrow, wide in itertools.pairwise(widths):
        assert (narrow.to_array() < wide.to_array()).all()
    np.testing.assert_allclose(results.conf_int().sigma2.sel(bound="lower"), results.sigma2.lower)


def test_params_and_selection(results):
    covariance, selection = results.cov_params(), results.selection
    assert results.params.size == results.sigma2.K_hat + results.drift.K_hat + 6
    assert np.linalg.eigvalsh(covariance).min() > -1e-12
    np.testing.assert_allclose(np.diag(covariance), results.bse**2)
    assert selection.criterion.idxmin() == results.sigma2.K_hat
    assert selection.penalty.sel(K=results.sigma2.K_hat) == results.sigma2.penalty


@pytest.mark.parametrize("K", [{4, 2}, range(2, 5, 2), np.array([2, 4])])
def test_candidates_may_be_any_collection(paths, K):
    assert xdiff.fit(paths, K=K).selection.K.values.tolist() == [2, 4]


def test_residuals_are_the_shocks():
    values = ou((2, 20_000), 0.4)
    shocks = (values[:, 1:] - np.exp(-0.4) * values[:, :-1]) / np.sqrt(-np.expm1(-0.8) / 2)
    paths = labelled(values, 0.4)[:, ::-1].T
    resid = xdiff.fit(paths).resid(paths)
    assert resid.dims == paths.dims
    assert resid[0].isnull().all()
    assert np.std(resid.values[::-1].T[:, :-1] - shocks) < 0.03


def test_residuals_of_grids_and_groups(grid):
    resid = xdiff.fit(grid).resid(grid)
    np.testing.assert_allclose(resid.std("time")[:2], 1, atol=0.05)
    halves = np.arange(grid.sizes["time"]) // 800
    assert xdiff.fit(grid, by=halves).resid(grid, by=halves).std() == pytest.approx(1, abs=0.05)


def test_results_hold_no_data():
    paths = labelled(ou((1_000_000,)))
    assert len(pickle.dumps(xdiff.fit(paths))) < paths.nbytes / 50


@pytest.mark.parametrize("method", ["likelihood", "ridge", "projection", "kernel"])
@pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")
def test_the_summary_fits_one_screen(paths, grid, method):
    for data in (paths, grid):
        lines = str(xdiff.fit(data, method=method).summary()).splitlines()
        assert len(lines) <= 40
        assert max(map(len, lines)) <= 88
    assert any("4 of 6 cells fitted" in line for line in lines)


def test_names_stay_text():
    results = xdiff.fit(
        smile(5, 300).rename(HOSTILE).assign_attrs(units=r"$\x{", long_name=HOSTILE)
    )
    assert "<script>" not in results._repr_html_()
    assert "&lt;script&gt;" in results._repr_html_()
    assert r"\$\textbackslash{}" in results.summary().as_latex()
    figure = results.plot()
    figure.canvas.draw()
    assert HOSTILE in figure.axes[0].get_xlabel()


def test_a_method_refuses_what_it_does_not_estimate(paths):
    results = xdiff.fit(paths, method="ridge")
    for ask in (lambda: results.drift, results.potential, lambda: results.simulate(1, 1)):
        with pytest.raises(ValueError, match="Ridge does not estimate"):
            ask()
