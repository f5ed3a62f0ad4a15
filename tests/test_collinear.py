"""Variables that move nearly as one, and other records that strain the fit of several inputs."""

import numpy as np
import pytest
import xarray as xr
from samples import error
from scipy.signal import lfilter

import xdiff

pytestmark = pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")


def fit(x, **options):
    return xdiff.fit(xr.DataArray(x, dims=("time", "k")), variable_dim="k", dt=1, **options)


def decaying(shocks, rate):
    """An exact Ornstein-Uhlenbeck record with σ = 1, along the first axis."""
    return lfilter([np.sqrt(-np.expm1(-2 * rate) / (2 * rate))], [1, -np.exp(-rate)], shocks, 0)


@pytest.mark.parametrize("d", [2, 3])
def test_bins_resolve_the_differences_between_collinear_variables(d):
    shocks = np.random.default_rng(0).standard_normal((30_000, d + 1))
    x = decaying(shocks[:, :1], 0.03) + 0.03 * decaying(shocks[:, 1:], 0.3)
    rates = np.sort(fit(x).linearize().restoring_rate)
    np.testing.assert_allclose(rates, [0.03] + [0.3] * (d - 1), rtol=0.2)


@pytest.mark.parametrize(("d", "noise"), [(2, 1), (2, 2), (3, 2), (5, 1)])
def test_strong_noise_on_collinear_variables(d, noise):
    rng = np.random.default_rng(d)
    shocks = rng.standard_normal((6000, d + 1))
    x = decaying(shocks[:, :1], 0.03) + 0.1 * decaying(shocks[:, 1:], 0.3)
    results = fit(x + noise * rng.standard_normal(x.shape))
    np.testing.assert_allclose(results.noise_std, noise, rtol=0.2)
    assert error(results.linearize().sigma2, np.ones((d, d))) < 0.5  # Uncorrected, it is over 2.


@pytest.mark.parametrize("seed", range(3))
def test_the_bars_of_a_restless_index_give_a_fit(seed):
    """Open, high, low and close: collinear, with heavy tails, and no diffusion at all."""
    shocks = np.random.default_rng(seed).standard_t(3, 9000 * 4)
    bars = np.exp(0.02 * decaying(shocks, 0.004)).reshape(-1, 4)
    x = np.c_[bars[:, 0], bars.max(1), bars.min(1), bars[:, -1]]
    found = fit(x).predict(xr.DataArray(x[::30], dims=("point", "k")), extrapolate=True)
    of_close = found.sigma2.values[:, -1, -1].mean() / np.diff(x[:, -1]).var()
    assert 0.4 < of_close < 2.5


def test_a_search_that_breaks_down_ends_in_the_linear_correction(monkeypatch):
    def singular(*_):
        raise np.linalg.LinAlgError

    monkeypatch.setattr("xdiff._methods.likelihood.general_fit._solve", singular)
    found = fit(decaying(np.random.default_rng(0).standard_normal((4000, 2)), 0.3)).linearize()
    assert error(found.jacobian, -0.3 * np.eye(2)) < 0.2
    assert error(found.sigma2, np.eye(2)) < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_a_smooth_track_with_bad_fixes_and_memory_gives_a_fit(seed):
    rng, n = np.random.default_rng(seed), 2000
    tide = np.exp(0.25j * np.arange(n)) * (1 + 0.1 * decaying(rng.standard_normal(n), 0.01))
    track = np.cumsum(tide + 0.05 * decaying(rng.standard_t(2, (n, 2)) @ [1, 1j], 0.05))
    x = np.c_[track.real, track.imag]
    found = fit(x, covariates="memory").linearize().sigma2.values
    assert (np.diag(found) < np.diff(x, axis=0).var(0)).all()
    assert (np.linalg.eigvalsh(found) > 0).all()


@pytest.mark.parametrize(("model", "apart"), [(None, 0.4), ("linear", 0.08)])
def test_forecasts_keep_collinear_variables_together(model, apart):
    shocks = np.random.default_rng(0).standard_normal((400, 4))
    x = decaying(shocks[:, :1], 0.03) + 0.03 * decaying(shocks[:, 1:], 0.3)
    history = xr.DataArray(x, dims=("time", "k"))
    last = fit(x, model=model).forecast(history, 12, rng=0).sel(lead=12)
    # With known parameters the spread is 2.9 for each, and 0.055 for a difference.
    assert 2 < last.isel(variable=0).std() < 6
    assert last.diff("variable").std("member").max() < apart
