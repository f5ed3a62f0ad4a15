"""Parametric families against exact likelihood and against truth."""

import numpy as np
import pytest
import xarray as xr
from scipy import signal, stats
from scipy.optimize import minimize

import xdiff

MONTH = 1 / 12
OWN_CIR = xdiff.Family(
    lambda x, kappa, theta: kappa * (theta - x),
    lambda x, sigma: sigma**2 * x,
    {"kappa": 3.0, "theta": 0.2, "sigma": 5.0},
)


def series(values, dt=MONTH):
    dims = ("cell", "time")[-np.ndim(values) :]
    return xr.DataArray(values, {"time": dt * np.arange(np.shape(values)[-1])}, dims, name="r")


def ou(shape, dt=MONTH, kappa=2.0, theta=-1.0, sigma=0.5, seed=0, df=None):
    rng, decay = np.random.default_rng(seed), np.exp(-kappa * dt)
    z = (
        rng.standard_normal(shape)
        if df is None
        else rng.standard_t(df, shape) * (1 - 2 / df) ** 0.5
    )
    return theta + signal.lfilter([sigma * np.sqrt((1 - decay**2) / (2 * kappa))], [1, -decay], z)


def cir_law(x, kappa=0.5, theta=1.0, sigma=0.4):
    scale = sigma**2 * -np.expm1(-kappa * MONTH) / (4 * kappa)
    return 4 * kappa * theta / sigma**2, x * np.exp(-kappa * MONTH) / scale, scale


@pytest.fixture(scope="module")
def rate():
    rng, x = np.random.default_rng(1), np.ones(1201)
    for k in range(1200):
        df, centrality, scale = cir_law(x[k])
        x[k + 1] = scale * rng.noncentral_chisquare(df, centrality)
    return series(x)


def assert_near(results, truth, errors):
    assert list(results.params.param.values) == list(truth)
    np.testing.assert_array_less(abs(results.params - list(truth.values())), errors * results.bse)


def test_ou_is_the_regression_at_a_coarse_step():
    x = ou(800, dt=0.25)
    line = stats.linregress(x[:-1], x[1:])
    kappa, residuals = -np.log(line.slope) / 0.25, x[1:] - line.intercept - line.slope * x[:-1]
    sigma = np.sqrt(residuals.var() * 2 * kappa / (1 - line.slope**2))
    results = xdiff.fit(series(x, 0.25), model="vasicek")
    theta = line.intercept / (1 - line.slope)
    assert_near(results, {"kappa": kappa, "theta": theta, "sigma": sigma}, 0.1)
    assert results.bse[0] == pytest.approx(line.stderr / line.slope / 0.25, rel=0.15)
    assert results.aic + 2 * results.llf == pytest.approx(6)


@pytest.mark.parametrize("model", ["cir", OWN_CIR])
def test_cir_matches_exact_likelihood(rate, model):
    def cost(params):
        df, centrality, scale = cir_law(rate.values[:-1], *params)
        return -stats.ncx2.logpdf(rate.values[1:], df, centrality, scale=scale).sum()

    best = minimize(cost, [0.5, 1, 0.4], method="Nelder-Mead").x
    assert_near(xdiff.fit(rate, model=model), dict(zip(OWN_CIR.start, best, strict=True)), 0.3)


def test_gbm_matches_the_log_returns_and_extrapolates_by_its_formula():
    returns = np.random.default_rng(2).normal(0.005, 0.06, 700)
    results = xdiff.fit(series(50 * np.exp(np.r_[0, returns.cumsum()])), model="gbm")
    sigma = returns.std() / MONTH**0.5
    assert_near(results, {"mu": returns.mean() / MONTH + sigma**2 / 2, "sigma": sigma}, 0.3)
    (mu, sigma), far = results.params.values, results.predict(1e7, extrapolate=True)
    assert [far.drift, far.sigma2] == pytest.approx([mu * 1e7, (sigma * 1e7) ** 2])


def test_cam_finds_its_quadratic():
    paths = xdiff.simulate(
        lambda x: 3 - x,
        lambda x: np.sqrt(2 - x + 0.2 * x**2),
        n_paths=10,
        n_steps=2000,
        T=100,
        x0=3.0,
        rng=0,
    )
    truth = {"kappa": 1, "theta": 3, "c0": 2, "c1": -1, "c2": 0.2}
    assert_near(xdiff.fit(paths, model="cam"), truth, 3.5)


def test_parameters_follow_the_units(rate):
    one, other = (xdiff.fit(rate * unit, model="ckls") for unit in (1, 1e-6))
    kappa, theta, sigma, gamma = one.params.values
    expected = [kappa, theta * 1e-6, sigma * 1e-6 ** (1 - gamma), gamma]
    np.testing.assert_allclose(other.params, expected, rtol=1e-3)
    np.testing.assert_allclose(np.diag(one.cov_params()), one.bse**2)


@pytest.mark.parametrize("kind", ["noise", "averaged"])
def test_noise_and_means_are_corrected(kind):
    fine = ou(200_000, dt=0.002).reshape(-1, 20)
    noisy = fine[:, 0] + np.random.default_rng(1).normal(0, 0.07, len(fine))
    results = xdiff.fit(series(noisy if kind == "noise" else fine.mean(1), 0.04), model="ou")
    assert_near(results, {"kappa": 2, "theta": -1, "sigma": 0.5}, 3)
    assert results.bse.sel(param="sigma") < 0.02


def test_errors_are_honest_under_heavy_tails():
    results = xdiff.fit(series(ou((60, 800), df=6)), model="ou")
    errors = np.sqrt((((results.params - [2, -1, 0.5]) / results.bse) ** 2).mean("cell"))
    assert np.all((errors > 0.7) & (errors < 1.35))


@pytest.mark.parametrize("model", ["cir", OWN_CIR])
def test_a_grid_flags_cells_outside_the_domain_and_is_saved(rate, model, tmp_path):
    grid = series([rate, rate - 1, rate * np.nan])
    with pytest.warns(xdiff.ModelWarning, match="1 of 3 cells: The data lie outside"):
        results = xdiff.fit(grid, model=model)
    assert results.sigma2.status[1] == xdiff.Status.OUTSIDE_FAMILY
    assert results.params[1:].isnull().all()
    np.testing.assert_allclose(results.params[0], xdiff.fit(rate, model=model).params, rtol=1e-2)
    results.to_netcdf(tmp_path / "fit.nc")
    again = xdiff.open_results(tmp_path / "fit.nc")
    xr.testing.assert_identical(again.cov_params(), results.cov_params())
    xr.testing.assert_identical(again.predict(9.0, True), results.predict(9.0, True))
    lazy = xdiff.fit(grid.chunk(cell=1), model=model, x=[0.8, 1.0])
    np.testing.assert_allclose(lazy.params, results.params, rtol=1e-6)


def test_groups_have_their_own_parameters():
    x = series(np.r_[ou(1500), ou(1500, sigma=1.0, seed=1)])
    half = xr.DataArray(np.arange(3000) // 1500, x.coords, name="half")
    sigma = xdiff.fit(x, model="ou", by=half).params.sel(param="sigma")
    np.testing.assert_allclose(sigma, [0.5, 1.0], rtol=0.07)


def test_a_simulation_has_the_familys_law():
    results = xdiff.fit(series(ou(600)), model="ou")
    kappa, theta, _ = results.params.values
    ends = results.simulate(2000, 3, x0=theta + 1.5, rng=0).isel(time=-1)
    assert ends.mean() == pytest.approx(theta + 1.5 * np.exp(-3 * kappa * MONTH), abs=0.02)


def test_the_linear_model_names_its_parameters():
    x, y = ou(6000, theta=3.0), 100 * ou(6000, kappa=1.0, theta=0.0, seed=1)
    # With u = x + y / 100, du = (3 - x - u + 3) dt + 0.5 (dW + dV).
    results = xdiff.fit(xr.Dataset({"x": series(x), "u": 10 * series(x + y / 100)}), model="linear")
    truth = {"intercept[x]": 6, "jacobian[x, x]": -2, "jacobian[x, u]": 0}
    truth |= {"intercept[u]": 60, "jacobian[u, x]": -10, "jacobian[u, u]": -1}
    assert_near(
        results, truth | {"sigma2[x, x]": 0.25, "sigma2[x, u]": 2.5, "sigma2[u, u]": 50}, 3.5
    )
    np.testing.assert_allclose(np.diag(results.cov_params()), results.bse**2)
    one, family = (xdiff.fit(series(x), model=model) for model in ("linear", "ou"))
    assert one.params.sel(param="jacobian") == pytest.approx(-family.params.values[0], rel=0.02)
    assert one.bse.sel(param="jacobian") == pytest.approx(family.bse.values[0], rel=0.15)


def own(drift=lambda x, a: -a * x, sigma2=lambda x, s: s * s, **more):
    return xdiff.Family(drift, sigma2, {"a": 1.0, "s": 1.0} | more)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"model": "heston"}, "model='heston' is unknown"),
        (lambda: {"model": 3}, "is unknown"),
        (lambda: {"model": "cir"}, "outside the family's domain"),
        (lambda: {"model": "gbm"}, "outside the family's domain"),
        (lambda: {"model": "ou", "covariates": "time"}, "takes no covariates"),
        (lambda: {"model": "ou", "period": 360}, "An angle"),
        (lambda: {"model": "ou", "method": "ridge"}, "cannot take model="),
        (lambda: {"model": own(sigma2=lambda x, s: s * x)}, "positive sigma2"),
        (lambda: {"model": own(drift=lambda x, a: a * np.log(x))}, "finite drift"),
        (lambda: {"model": own(drift=lambda x, a: a * x.missing)}, "drift fails.*AttributeError"),
        (lambda: {"model": own(drift=lambda x, a: a * x[:3])}, "drift fails"),
        (lambda: {"model": own(drift=lambda x, a, b: -a * b * x, b=1.0)}, "do not determine"),
        (lambda: {"model": own(drift=lambda x, a, b: x)}, "argument: 'b'"),
        (lambda: {"model": own(spare=1.0)}, "'spare', which neither"),
        (lambda: {"model": own(a=np.nan)}, "finite numbers"),
    ],
)
def test_refusals_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        xdiff.fit(series(ou(300)), **options())


def test_a_family_is_of_one_variable():
    with pytest.raises(ValueError, match="describes one variable"):
        xdiff.fit(xr.Dataset({"a": series(ou(300)), "b": series(ou(300, seed=1))}), model="ou")
