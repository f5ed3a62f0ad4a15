"""Results of fits of several variables, against systems whose coefficients are known."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from samples import error, ou
from scipy import linalg

import xdiff

pytestmark = pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")

#: dX = A X dt + σ dW with σσᵀ = Q, per day. The eigenvalues of A are −0.1 ± 0.3i.
A, Q = np.array([[-0.1, 0.45], [-0.2, -0.1]]), np.array([[1.0, -0.4], [-0.4, 0.5]])
STEPS = 8000


@cache
def oscillator(seed=0):
    propagator, stationary = linalg.expm(A), linalg.solve_continuous_lyapunov(A, -Q)
    covariance = stationary - propagator @ stationary @ propagator.T
    x = np.random.default_rng(seed).multivariate_normal([0, 0], covariance, STEPS)
    for i in range(1, STEPS):
        x[i] += propagator @ x[i - 1]
    return xr.Dataset(
        {"T": ("time", x[:, 0], {"units": "degC"}), "h": ("time", x[:, 1], {"units": "m"})},
        {"time": pd.date_range("2000", periods=STEPS)},
    )


@cache
def fitted():
    return oscillator().diffusion.fit()


def assert_true_system(found):
    assert error(found.jacobian, A) < 0.08
    assert error(found.sigma2, Q) < 0.08


@pytest.mark.parametrize("model", [None, "linear"])
def test_linearize_finds_the_system_and_its_mode(model):
    found = xdiff.fit(oscillator(), model=model).linearize()
    assert_true_system(found)
    for name, truth in {"restoring_rate": 0.1, "period": 2 * np.pi / 0.3}.items():
        np.testing.assert_allclose(found[name], truth, rtol=0.1)
        assert ((found[f"{name}_lower"] < truth) & (truth < found[f"{name}_upper"])).all()
    assert found.jacobian_units.sel(variable="T", variable_2="h") == "K m-1 day-1"


def test_the_surfaces_lie_over_each_component():
    results = fitted()
    drift, sigma2 = results.drift, results.sigma2
    assert results.names == ("T", "h")
    assert sigma2.dims == ("T", "h", "variable", "variable_2")
    truth = np.stack(np.meshgrid(drift["T"], drift.h, indexing="ij"), -1) @ A.T
    near = drift["count"].values > 5
    assert error(drift.values[near], truth[near]) < 0.1
    assert drift["count"].sum() == pytest.approx(STEPS, rel=0.02)
    found = results.predict({"T": drift["T"], "h": drift.h}, bands=True)
    np.testing.assert_allclose(found.sigma2_upper, sigma2.upper)
    np.testing.assert_allclose(results.conf_int().drift.sel(bound="lower"), drift.lower)


def test_predict_takes_the_data_themselves():
    data = oscillator().isel(time=slice(200))
    found = fitted().predict(data)
    assert found.drift.dims == ("time", "variable")
    assert error(found.drift, data.to_dataarray().values.T @ A.T) < 0.1
    assert fitted().predict({"T": 1e3, "h": 0}).drift.isnull().all()
    assert fitted().predict({"T": 1e3, "h": 0}, extrapolate=True).drift.notnull().all()
    with pytest.raises(ValueError, match="lacks 'h'"):
        fitted().predict({"T": 0.0})


def test_order_and_units_change_nothing():
    data, scale = oscillator(), np.array([1.0, 1000.0])
    other = xdiff.fit(data.assign(h=1000 * data.h + 5)[["h", "T"]]).linearize()
    other, found = other.sel(variable=["T", "h"], variable_2=["T", "h"]), fitted().linearize()
    for end in ("", "_lower"):
        jacobian, sigma2 = other[f"jacobian{end}"], other[f"sigma2{end}"]
        np.testing.assert_allclose(jacobian * scale / scale[:, None], found[jacobian.name], 0.01)
        np.testing.assert_allclose(sigma2 / np.outer(scale, scale), found[sigma2.name], 0.01)
        np.testing.assert_allclose(other[f"period{end}"], found[f"period{end}"], 0.01)


def test_chunks_and_containers_change_nothing():
    data = oscillator()
    for results in (
        xdiff.fit(data.chunk(time=3000)),
        xdiff.fit(data.to_dataframe()),
        xdiff.fit(data.to_dataarray("mode"), variable_dim="mode"),
    ):
        np.testing.assert_allclose(
            results.linearize().jacobian, fitted().linearize().jacobian, 1e-5
        )


def test_chunks_leave_the_average_over_a_covariate_as_it_is():
    x = ou((3, 900), 0.1) * np.linspace(1, 2, 900)
    data, points = xr.DataArray(x, dims=("mode", "time")), {0: [0.0, 1.0], 1: 0.0, 2: 0.0}
    whole, chunked = (
        xdiff.fit(each, variable_dim="mode", covariates="time").predict(points).sigma2
        for each in (data, data.chunk(time=250))
    )
    np.testing.assert_allclose(chunked, whole, 1e-7, 1e-9)


def test_a_nan_in_one_component_costs_only_its_increments():
    data = oscillator().copy(deep=True)
    data.h[5::20] = np.nan
    results = xdiff.fit(data)
    assert results.nobs == STEPS - 1 - 2 * STEPS // 20
    assert_true_system(results.linearize())


def test_groups_on_a_grid_reopen_whole(tmp_path):
    grid = xr.concat([oscillator(), oscillator(1), oscillator() * np.nan], "cell")
    results = xdiff.fit(grid, by=(grid.time.dt.year % 2).rename("odd"), covariates="season", x=9)
    found = results.linearize()
    assert found.period.dims == ("cell", "odd", "season", "eigenmode")
    assert_true_system(found.isel(cell=[0, 1]).mean(["cell", "odd", "season"]))
    assert results.noise_std.dims == ("cell", "odd", "variable")
    results.to_netcdf(tmp_path / "fit.nc")
    opened = xdiff.open_results(tmp_path / "fit.nc")
    xr.testing.assert_identical(opened.sigma2, results.sigma2)
    xr.testing.assert_identical(opened.linearize(), found)


def test_fixed_points_are_two_wells_and_a_saddle():
    rng, x = np.random.default_rng(0), np.zeros((4000, 20, 2))
    for i in range(3999):
        u, v = x[i].T
        x[i + 1] = x[i] + 0.02 * np.c_[u - u**3, u - 2 * v] + 0.1 * rng.standard_normal((20, 2))
    data = xr.DataArray(
        x[::4], {"time": 0.08 * np.arange(1000), "k": ["u", "v"]}, ("time", "path", "k")
    )
    points = xdiff.fit(data, variable_dim="k").fixed_points()
    np.testing.assert_allclose(points.x, [[-1, -0.5], [0, 0], [1, 0.5]], atol=0.12)
    assert points.stable.values.tolist() == [True, False, True]
    assert (points.probability > 0.9).all()
    assert points.relaxation_time[1] == pytest.approx(1, rel=0.3)


def test_past_four_axes_there_are_no_surfaces_but_all_else(tmp_path):
    data = xr.DataArray(ou((5, 3000), 0.2), dims=("mode", "time"))
    xdiff.fit(data, variable_dim="mode", dt=0.2, model="linear").to_netcdf(tmp_path / "fit.nc")
    results = xdiff.open_results(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match=r"predict.*linearize"):
        _ = results.sigma2
    assert error(results.linearize().jacobian, -np.eye(5)) < 0.25
    assert results.predict(data[:, :3]).sigma2.shape == (3, 5, 5)


def test_a_component_may_have_the_name_of_a_result():
    results = xdiff.fit(oscillator().rename(T="lower", h="variable_2"))
    assert results.sigma2.dims == ("lower_", "variable_2", "variable", "variable_2_")
    assert results.predict({"lower": 0.0, "variable_2": 0.0}).drift.shape == (2,)


def test_members_for_one_variable_say_so():
    results = fitted()
    for member in (results.stationary_density, results.potential, results.cov_params):
        with pytest.raises(ValueError, match="for one variable"):
            member()
    with pytest.raises(ValueError, match="for one variable"):
        results.mean_exit_time(-1, 1)
    assert (results.jumps.rate, results.averaged) == (0, False)
    assert results.params.sizes == results.bse.sizes
    assert results.aic < results.bic


def test_a_linear_model_stands_for_its_data_by_their_normal_law():
    results = oscillator().diffusion.fit(model="linear")
    starts = results.simulate(2000, 1, rng=0).isel(time=0)
    for name, own in oscillator().items():
        chances = [0.05, 0.3, 0.7, 0.95]
        assert abs(starts[name].quantile(chances) - own.quantile(chances)).max() < 0.35 * own.std()
    counts = results.drift["count"]
    near = (abs(counts["T"]) < oscillator()["T"].std()) & (abs(counts.h) < oscillator().h.std())
    assert counts.where(near).sum() / counts.sum() == pytest.approx(0.47, abs=0.1)


@pytest.mark.parametrize("model", [None, "linear"])
def test_an_oscillator_at_uneven_steps(model):
    """dZ = (3i − 0.3) Z dt + dW, for complex Z. A mean step turns it by a radian."""
    rng, z = np.random.default_rng(0), [0j]
    steps = rng.exponential(1 / 3, 6000)
    for step, shock in zip(steps, rng.standard_normal((6000, 2)) @ [1, 1j], strict=True):
        z.append(z[-1] * np.exp((3j - 0.3) * step) + shock * np.sqrt(-np.expm1(-0.6 * step) / 0.6))
    data = xr.DataArray([np.real(z), np.imag(z)], {"time": np.r_[0, steps.cumsum()]}, ("v", "time"))
    found = xdiff.fit(data, variable_dim="v", model=model).linearize()
    np.testing.assert_allclose(found.sigma2, np.eye(2), atol=0.08)
    np.testing.assert_allclose(found.restoring_rate, 0.3, rtol=0.15)
