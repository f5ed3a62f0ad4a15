"""The default method against known coefficients."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import assert_same, central, error, labelled, ou, smile, smile_sigma2
from scipy import stats

import xdiff


@pytest.mark.parametrize("wild", [0, 30, 3000])
def test_fine_steps_with_one_wild_value(wild):
    paths = smile(200, 1000, dt=0.01).copy()
    x = central(paths)
    paths[7, 500] += wild * float(paths.std())
    results = xdiff.fit(paths, x=x)
    assert error(results.sigma2, smile_sigma2(x)) < 0.03
    assert error(results.drift, -x) < 0.12
    assert results.nobs == 200_000 - 2 * bool(wild)


@pytest.mark.parametrize("length", [1, 2])
def test_bad_ticks_far_below_all_prices(length):
    clean = labelled(600 + np.cumsum(0.2 * np.random.default_rng(0).standard_normal(10_000)), 1)
    paths = clean.copy()
    for start, drop in ((500, 24), (2240, 39), (2250, 30)):
        paths[start : start + length] = clean.min() - drop
    assert error(paths.diffusion.fit_sigma2(), 0.04) < 0.05


@pytest.mark.parametrize("share", [0.003, 0.02])
def test_many_spikes(share):
    rng, values = np.random.default_rng(0), ou((5000,))
    values += (rng.random(5000) < share) * rng.uniform(-300, -200, 5000)
    results = xdiff.fit(labelled(values), x=np.linspace(-1, 1, 21))
    assert error(results.sigma2, 1) < 0.08
    assert error(results.drift, -results.drift.x.values) < 0.3


@pytest.mark.parametrize("options", [{}, {"model": "linear"}, {"covariates": "time"}])
@pytest.mark.parametrize(("size", "share"), [(12, 0.002), (30, 0.01), (300, 0.002)])
def test_spikes_among_absent_values(size, share, options):
    """A spike beside a gap has only one increment, and a crowd of spikes is no volatile spell."""
    rng, values = np.random.default_rng(7), ou((10_000,), 0.2)
    values += (rng.random(10_000) < share) * rng.choice([-size, size], 10_000) * np.sqrt(0.2)
    values[rng.random(10_000) < 0.2] = np.nan
    x = np.linspace(-1, 1, 5)
    found = xdiff.fit(labelled(values, 0.2), **options).predict(x, bands=True)
    assert error(found.sigma2, 1) < 0.08
    assert found.sigma2_stderr.max() < 0.08
    assert error(found.drift, -x) < 0.15


@pytest.mark.parametrize("options", [{}, {"covariates": "time"}])
def test_bad_values_in_a_row(options):
    values = ou((5000,), 0.2)
    values[1000:1002] += [60, -60]
    values[2000:2008] += 40
    values[3000:3003] += [30, 70, 40]
    results = xdiff.fit(labelled(values, 0.2), **options)
    assert results.nobs == 4999 - 3 - 9 - 4
    assert error(results.sigma2, 1) < 0.05


@pytest.mark.parametrize("model", [None, "ou"])
def test_values_without_memory_keep_their_variance(model):
    values = labelled(np.random.default_rng(0).standard_normal(5000))
    with pytest.warns(xdiff.ModelWarning, match="too coarse"):
        found = xdiff.fit(values, model=model).linearize()
    assert (found.sigma2 / (2 * found.restoring_rate)).item() == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("covariates", [None, xdiff.Cycle(0.6)])
def test_strong_noise_does_not_bend_the_drift_outward(covariates):
    """Few states lie where the outer values do, so the prior decides the drift there."""
    noise = np.random.default_rng(1).standard_normal((20, 3000))
    cells = labelled(ou((20, 3000), 0.05) + 0.8 * noise).rename(path="cell")
    drift = xdiff.fit(cells, covariates=covariates).predict([-3.5, 3.5], extrapolate=True).drift
    assert (drift * drift.x < 0).mean() > 0.9


def test_prices_over_three_orders_of_magnitude():
    logs = np.cumsum(0.01 * np.random.default_rng(0).standard_normal((200, 1001)), axis=1)
    paths = labelled(np.geomspace(1, 1000, 200)[:, None] * np.exp(logs), dt=1)
    x = central(paths)
    assert error(paths.diffusion.fit_sigma2(x=x) / x**2, 1e-4) < 0.03


@pytest.mark.parametrize("method", ["likelihood", "ridge", "projection", "kernel"])
@pytest.mark.parametrize(("scale", "shift", "slow"), [(1e-9, 0, 1), (1, 1e5, 1), (1, 0, 1e4)])
def test_units_change_nothing_else(paths, method, scale, shift, slow):
    other = (paths * scale + shift).assign_coords(time=paths.time * slow)
    plain, changed = (xdiff.fit(each, method=method) for each in (paths, other))
    for name, power in (("sigma2", 2), ("drift", 1)):
        if hasattr(plain, name):
            expected, found = getattr(plain, name), getattr(changed, name)
            assert found.K_hat == expected.K_hat
            np.testing.assert_allclose((found.x - shift) / scale, expected.x, atol=1e-8)
            np.testing.assert_allclose(found * slow / scale**power, expected, 1e-5, 1e-6)
            np.testing.assert_allclose(found.stderr * slow / scale**power, expected.stderr, 1e-4)


@given(st.floats(-12, 12), st.floats(-6, 6), st.integers(0, 99), st.sampled_from([30, 400, 3000]))
def test_any_units_on_any_sample(log_scale, log_time, seed, n):
    paths = labelled(ou((n,), seed=seed))
    other = (paths * 10**log_scale).assign_coords(time=paths.time * 10**log_time)
    plain, changed = (each.diffusion.fit_sigma2() for each in (paths, other))
    np.testing.assert_allclose(changed * 10 ** (log_time - 2 * log_scale), plain, rtol=1e-6)
    assert (plain.lower >= 0).all()


def test_fit_sigma2_and_fit_drift_are_parts_of_fit(paths, results):
    assert paths.diffusion.fit_sigma2().identical(results.sigma2)
    assert paths.diffusion.fit_drift().identical(results.drift)
    assert_same(paths.diffusion.fit().sigma2, results.sigma2)


@pytest.mark.parametrize("autocorrelation", [0.9, 0.6])
def test_coarse_steps(autocorrelation):
    dt = -np.log(autocorrelation)
    paths = labelled(ou((100_000,), dt), dt)
    x = central(paths)
    results = xdiff.fit(paths, x=x)
    assert error(results.sigma2, 1) < 0.02
    assert error(results.drift, -x) < 0.04
    plain = paths.diffusion.fit_sigma2(x=x, method=xdiff.Likelihood(finite_step=False))
    assert error(plain, (1 - autocorrelation**2) / (2 * dt)) < 0.02


def test_coarse_random_steps_with_a_vanishing_boundary():
    # The exact transitions of dX = (1 − X) dt + √X dW.
    rng = np.random.default_rng(1)
    steps = rng.exponential(0.3, 500)
    values = [rng.gamma(2, 0.5, 200)]
    for step in steps:
        scale = -np.expm1(-step) / 4
        values.append(scale * rng.noncentral_chisquare(4, values[-1] * np.exp(-step) / scale))
    paths = labelled(np.transpose(values), time=np.append(0, np.cumsum(steps)))
    x = central(paths)
    results = xdiff.fit(paths, x=x)
    assert error(results.sigma2, x) < 0.05
    assert error(results.drift, 1 - x) < 0.05


def test_coarse_steps_in_a_double_well():
    paths = xdiff.simulate(
        lambda x: x - x**3, 1.0, n_paths=500, n_steps=200, T=50, x0=1.0, substeps=60, rng=0
    )
    x = central(paths)
    results = xdiff.fit(paths, x=x)
    assert error(results.sigma2, 1) < 0.05
    assert error(results.drift, x - x**3) < 0.06


@pytest.mark.parametrize("memory", [0.0, -0.4])
def test_a_step_without_memory_warns_and_claims_little(memory):
    noise = np.random.default_rng(0).standard_normal(5001)
    with pytest.warns(xdiff.ModelWarning, match="too coarse"):
        sigma2 = labelled(noise[1:] + memory * noise[:-1]).diffusion.fit_sigma2()
    assert np.isfinite(sigma2).all()
    assert (sigma2.upper > 3 * sigma2).all()


def test_bands_cover_the_truth():
    x = np.linspace(-0.9, 0.9, 19)
    results = xdiff.fit(smile(120, 2000, dt=0.05).rename(path="run"), x=x)
    for simultaneous, least, most in ((False, 0.9, 0.995), (True, 0.9, 1)):
        bands = results.conf_int(simultaneous=simultaneous)
        for name, truth in (("sigma2", smile_sigma2(x)), ("drift", -x)):
            lower, upper = np.moveaxis(bands[name].values, -1, 0)
            missed = (truth < lower) | (truth > upper)
            assert least <= 1 - (missed.any(1) if simultaneous else missed).mean() <= most


def test_bands_widen_where_data_are_few(results):
    stderr = results.sigma2.stderr
    assert min(stderr[0], stderr[-1]) > 3 * stderr.sel(x=0, method="nearest")


def test_one_short_path_barely_knows_its_drift():
    # Over unit time, even a constant drift is known only to ±1.96 σ.
    drift = labelled(ou((101,), 0.01), 0.01).diffusion.fit_drift()
    assert (drift.upper - drift.lower).min() > 3


@pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")
def test_paths_that_close_in_on_a_boundary():
    paths = xdiff.simulate(
        lambda x: 1 - x, lambda x: 1 - x**2, n_paths=2000, n_steps=200, T=2, rng=0
    )
    runs = paths.drop_vars("path").coarsen(path=50).construct(path=("run", "path"))
    found = runs.diffusion.fit_sigma2(x="quantiles")
    assert (found.status == 0).all()
    assert error(found, (1 - found.x.values**2) ** 2) < 0.05


def test_sigma2_is_never_negative_where_it_vanishes():
    paths = xdiff.simulate(lambda x: 1 - x, lambda x: 1 - x**2, n_paths=30, n_steps=100, rng=0)
    results = xdiff.fit(paths)
    assert (results.sigma2.lower >= 0).all()
    assert (results.predict(np.linspace(-50, 50, 1001), extrapolate=True).sigma2 >= 0).all()


@pytest.mark.parametrize(
    "basis", ["fourier", "hermite", "laguerre", "legendre", "piecewise", xdiff.BSpline(2)]
)
def test_every_basis_holds_the_same_fit(basis):
    paths = smile(10, 500)
    x = central(paths)
    expected, found = (paths.diffusion.fit_sigma2(each, x=x) for each in ("bspline", basis))
    assert np.mean(((found - expected) / expected.stderr) ** 2) < 0.1


def test_a_basis_that_cannot_hold_the_fit_says_so():
    class Constant(xdiff.Basis):
        def evaluate(self, t, K):
            return np.ones((*t.shape, K))

    with pytest.warns(xdiff.ModelWarning, match="No size of the constant basis"):
        smile(20, 1000).diffusion.fit_sigma2(Constant())


def test_llf_is_that_of_the_true_model():
    values = ou((5000,), 0.3)
    exact = stats.norm.logpdf(values[1:], values[:-1] * np.exp(-0.3), np.sqrt(-np.expm1(-0.6) / 2))
    results = xdiff.fit(labelled(values, 0.3))
    assert results.llf == pytest.approx(exact.sum(), abs=8)
    assert -2 * results.llf < results.aic < results.bic
