"""`test`: true nulls have even p-values, false ones are rejected, and the rest is refused."""

import numpy as np
import pytest
import xarray as xr
from scipy import signal, stats
from statsmodels.tsa.stattools import adfuller

import xdiff

pytestmark = pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")


def cells(values):
    return xr.DataArray(values, dims=("cell", "time")[-np.ndim(values) :], name="x")


def autoregression(shape, memory=0.9, seed=0):
    return signal.lfilter([1], [1, -memory], np.random.default_rng(seed).standard_normal(shape))


def rates(gamma, count, n=1500):
    paths = xdiff.simulate(
        lambda x: 0.5 * (1 - x),
        lambda x: 0.4 * np.abs(x) ** gamma,
        n_paths=count,
        n_steps=n,
        T=n / 12,
        x0=1.0,
        rng=0,
    )
    return paths.rename(path="cell")


@pytest.fixture(scope="module")
def steady():
    return xdiff.fit(cells(autoregression((80, 500))))


@pytest.mark.parametrize("null", ["constant_sigma2", "linear_drift", "ou", "cam"])
def test_true_nulls_have_even_pvalues(steady, null):
    found = steady.test(null)
    assert stats.kstest(found.pvalue, "uniform").pvalue > 1e-3
    np.testing.assert_allclose(found.qvalue, stats.false_discovery_control(found.pvalue))


def test_cir_is_told_from_a_steeper_power():
    true, false = (xdiff.fit(rates(gamma, 20)) for gamma in (0.5, 1.2))
    assert (true.test("cir").pvalue < 0.05).sum() <= 4
    assert (false.test("ckls").pvalue < 0.05).sum() <= 4
    assert (false.test("cir").pvalue < 0.05).all()
    assert (true.test("constant_sigma2").qvalue < 0.05).all()


def test_a_family_of_ones_own_is_tested_as_the_named_one(tmp_path):
    own = xdiff.Family(
        lambda x, k, m: k * (m - x), lambda x, s: s * x, {"k": 1.0, "m": 2.0, "s": 1.0}
    )
    results = xdiff.fit(rates(0.5, 1).isel(cell=0), model="ou")
    results.to_netcdf(tmp_path / "fit.nc")
    found = xdiff.open_results(tmp_path / "fit.nc").test(own)
    assert set(found) == {"statistic", "pvalue"}
    assert found.pvalue == pytest.approx(float(results.test("cir").pvalue), abs=0.02)
    assert results.test("ou").pvalue < 1e-6


def test_a_double_well_has_no_linear_drift():
    paths = xdiff.simulate(lambda x: x - x**3, 0.8, n_paths=1, n_steps=2000, T=200, rng=0)
    results = xdiff.fit(paths)
    assert results.test("linear_drift").pvalue < 1e-6
    assert results.test("ou").pvalue < 1e-6


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_random_walk_agrees_with_dickey_and_fuller():
    x = np.r_[autoregression((6, 800), 1.0), autoregression((6, 800), 0.98, seed=1)]
    theirs = [adfuller(own, maxlag=0)[1] for own in x]
    np.testing.assert_allclose(xdiff.fit(cells(x)).test("random_walk").pvalue, theirs, atol=0.06)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_random_walk_has_the_statistic_of_dickey_and_fuller_at_coarser_steps():
    x = autoregression((10, 300), 0.85)
    theirs = [adfuller(own, maxlag=0)[0] for own in x]
    found = xdiff.fit(cells(x), noise=False, averaged=False).test("random_walk").statistic
    assert (found / theirs).mean() == pytest.approx(1, abs=0.03)


def test_a_linear_drift_is_tested_at_its_level_on_means():
    means = autoregression((300, 600 * 10), np.exp(-0.03)).reshape(300, 600, 10).mean(-1)
    statistic = xdiff.fit(cells(means), averaged=True).test("linear_drift").statistic
    assert statistic.mean() == pytest.approx(2, abs=0.45)


def test_a_covariate_that_acts_is_told_from_one_that_does_not():
    push, idle = (cells(autoregression(1500, seed=k)) for k in (1, 2))
    x = autoregression(1500) + signal.lfilter([0, 0.1], [1, -0.9], push)
    results = xdiff.fit(cells(x), covariates=[push.rename("push"), idle.rename("idle")])
    assert results.test("push").pvalue < 1e-6
    assert results.test("idle").pvalue > 0.01


def test_time_is_tested_at_its_level_on_coarse_means():
    means = autoregression((60, 400 * 10), np.exp(-0.04)).reshape(60, 400, 10).mean(-1)
    statistic = xdiff.fit(cells(means), covariates="time", averaged=True).test("time").statistic
    assert statistic.mean() == pytest.approx(5, abs=1)


def test_a_cell_outside_the_domain_has_no_test():
    x = autoregression((2, 500)) + np.array([[0], [50]])
    found = xdiff.fit(cells(x)).test("cir")
    assert found.qvalue.isnull().values.tolist() == [True, False]


@pytest.mark.parametrize(
    ("options", "null", "message"),
    [
        ({}, "season", "fit with it first"),
        ({}, None, "Cannot test None"),
        ({}, "cir", "outside the family's domain"),
        ({"method": "ridge"}, "ou", "needs a likelihood fit"),
        ({"model": "linear"}, "linear_drift", "no terms"),
        ({"covariates": "time"}, "random_walk", "Test a fit without it"),
        ({"variable_dim": "cell"}, "ou", "several variables"),
        ({"variable_dim": "cell"}, "random_walk", "several variables"),
    ],
)
def test_refusals_name_their_cause(options, null, message):
    with pytest.raises(ValueError, match=message):
        xdiff.fit(cells(autoregression((2, 300))), **options).test(null)
