"""Jumps, noise and averages are corrected, and other trouble is named."""

import numpy as np
import pandas as pd
import pytest
from samples import central, error, labelled, ou, smile, smile_sigma2
from scipy import stats
from scipy.signal import lfilter
from statsmodels.stats.stattools import jarque_bera
from statsmodels.tsa.stattools import acf

import xdiff

RNG = np.random.default_rng


def jumping(size, gamma=1.0):
    return xdiff.simulate(
        lambda x: -x, lambda x: np.sqrt(smile_sigma2(x)), n_paths=200, n_steps=1000, T=10,
        jumps=xdiff.Jumps(1.0, size, gamma), substeps=2, rng=0,
    )  # fmt: skip


@pytest.mark.parametrize("size", [stats.norm(0, 0.5), stats.laplace(0, 0.35), stats.expon(0, 0.4)])
def test_jumps(size):
    paths = jumping(size)
    x = central(paths)
    results = xdiff.fit(paths, x=x)
    assert results.sigma2.corrections == "jumps"
    assert error(results.sigma2, smile_sigma2(x)) < 0.05
    assert error(results.sigma2.jump_variance, size.moment(2)) < 0.2
    assert results.jumps.rate == pytest.approx(1, rel=0.15)
    assert results.jumps.size_std == pytest.approx(size.moment(2) ** 0.5, rel=0.15)
    assert error(results.drift, -x) < 0.15
    whole = paths.diffusion.fit_sigma2(x=x, jumps=False)
    assert error(whole, smile_sigma2(x) + size.moment(2)) < 0.12
    assert (whole.jump_variance == 0).all()


def test_state_dependent_jumps_and_their_simulation():
    paths = jumping(stats.norm(0, 0.6), lambda x: 1 + 0.4 * np.tanh(x))
    x = central(paths)
    results = xdiff.fit(paths, x=x)
    assert error(results.sigma2.jump_variance, (0.6 + 0.24 * np.tanh(x)) ** 2) < 0.2
    again = results.simulate(200, 1000, x0=0, rng=1)
    assert xdiff.fit(again).jumps.rate == pytest.approx(1, rel=0.2)


@pytest.mark.parametrize("tick", [False, True])
def test_noise(tick):
    clean, std = smile(200, 1000), 0.04
    step = std * 12**0.5
    paths = (clean / step).round() * step if tick else clean + RNG(0).normal(0, std, clean.shape)
    x = central(clean)
    results = xdiff.fit(paths, x=x)
    assert results.sigma2.corrections == "noise"
    assert results.noise_std == pytest.approx(std, rel=0.1)
    assert error(results.sigma2, smile_sigma2(x)) < 0.05
    assert error(results.drift, -x) < 0.12
    assert results.resid(paths).std() == pytest.approx(1, abs=0.02)


def means(shape, dt):
    fine = ou((*shape[:-1], shape[-1] * 30), dt / 30)
    return labelled(fine.reshape(*shape, 30).mean(-1), dt)


@pytest.mark.parametrize("dt", [0.05, 0.3, 1.0])
def test_averages(dt):
    paths = means((100_000,), dt)
    x = central(paths)
    results = xdiff.fit(paths, x=x)
    assert results.averaged
    assert error(results.sigma2, 1) < 0.05
    assert error(results.drift, -x) < 0.12


def test_noise_on_averages():
    paths = means((100_000,), 0.1) + RNG(1).normal(0, 0.13, 100_000)
    results = xdiff.fit(paths, averaged=True, x=central(paths))
    assert results.noise_std == pytest.approx(0.13, rel=0.1)
    assert error(results.sigma2, 1) < 0.05


def test_a_grid_decides_once_on_averaging():
    results = xdiff.fit(means((200, 120), 0.2).rename(path="cell"), x=[-0.3, 0, 0.3])
    assert results.averaged
    assert results.sigma2.mean() == pytest.approx(1, rel=0.1)


def test_cell_methods_is_a_hint():
    declared = {"cell_methods": "area: mean time: mean"}
    assert xdiff.fit(means((100,), 0.2).assign_attrs(declared)).averaged
    assert not xdiff.fit(labelled(ou((5000,))).assign_attrs(declared)).averaged


def test_clean_data_are_left_alone(results):
    assert results.sigma2.corrections == "none"
    assert (results.jumps.rate, results.noise_std, results.averaged) == (0, 0, False)
    assert results.diagnostics.passed.all()


def test_statistics_agree_with_statsmodels():
    shocks = RNG(0).uniform(-1, 1, 50_001)
    paths = labelled(lfilter([1, 0.04], [1, -0.95], shocks))
    results = xdiff.fit(paths, averaged=False)
    resid, found = results.resid(paths)[:-1].values, results.diagnostics.statistic
    assert found.sel(test="autocorrelation") == pytest.approx(acf(resid, nlags=1)[1], abs=0.003)
    assert found.sel(test="normality") == pytest.approx(jarque_bera(resid)[3] - 3, abs=0.02)


def test_a_trifle_is_no_alarm():
    values = ou((2_000_001,), 0.01)
    assert xdiff.fit(labelled(values[1:] + 0.02 * values[:-1])).diagnostics.passed.all()


def clustered():
    volatility = np.exp(0.5 * ou((100_000,), 0.02, seed=1))
    return labelled(np.cumsum(volatility * RNG(0).standard_normal(100_000)), 1)


DAYS = pd.date_range("1950-01-01", periods=20_000)
PLAIN = labelled(ou((20_000,), 0.1), time=DAYS)


@pytest.mark.parametrize(
    ("paths", "test", "words"),
    [
        (PLAIN.rolling(time=5).mean(), "smoothness", "smoother than any diffusion"),
        (PLAIN + 2 * np.sin(DAYS.day_of_year / 58.1), "seasonality", 'covariates="season"'),
        (PLAIN + np.arange(20_000) / 3000, "trend", "trend"),
        (clustered(), "volatility_clustering", "Volatility clusters"),
        (PLAIN.clip(0), "ties", "not a diffusion"),
    ],
)
def test_one_warning_names_the_cause(paths, test, words):
    with pytest.warns(xdiff.ModelWarning, match=words) as said:
        results = xdiff.fit(paths)
    assert len(said) == 1
    assert not results.diagnostics.passed.sel(test=test)
    assert "FAILED" in str(results.summary())


def test_a_cycle_that_the_drift_absorbs_is_still_found():
    with pytest.warns(xdiff.ModelWarning, match="seasonal"):
        xdiff.fit(labelled(ou((1461,), 0.1) + 4 * np.sin(np.arange(1461) / 58.1), time=DAYS[:1461]))


@pytest.mark.parametrize("seed", range(6))
def test_rain_stays_finite_and_near_its_increments(seed):
    paths = labelled(ou((20_000,), 0.5, seed).clip(0) ** (1 + seed / 3), 1)
    with pytest.warns(xdiff.ModelWarning):
        sigma2 = paths.diffusion.fit_sigma2()
    assert np.isfinite(sigma2.upper).all()
    # A linear step of this memory shows four fifths of σ².
    assert 1.1 < np.average(sigma2, weights=sigma2["count"]) / paths.diff("time").var() < 1.5


def test_a_sawtooth_is_refused():
    with pytest.raises(ValueError, match="period="):
        xdiff.fit(labelled(np.arange(12_000) % 12 + 0.01 * ou((12_000,), 1)))


def test_clustered_volatility_is_not_taken_for_jumps():
    paths = clustered()
    with pytest.warns(xdiff.ModelWarning):
        fitted = xdiff.fit(paths).predict(paths).sigma2
    assert fitted.mean() == pytest.approx(float((paths.diff("time") ** 2).mean()), rel=0.1)


def test_a_grid_gets_one_warning_with_a_count():
    cells = labelled(ou((5, 3000))).rename(path="cell")
    cells[:2] = cells[:2].rolling(time=6).mean()
    with pytest.warns(xdiff.ModelWarning, match="In 2 of 5 cells") as said:
        xdiff.fit(cells, averaged=False)
    assert len(said) == 1


@pytest.mark.parametrize(("chance", "size"), [(0.002, 200), (0.03, 40)])
def test_huge_or_crowded_jumps_leave_sigma2_sharp(chance, size):
    rng = np.random.default_rng(0)
    shocks = rng.normal(size=10_000) + (rng.random(10_000) < chance) * rng.normal(0, size, 10_000)
    sigma2 = xdiff.fit(labelled(lfilter([0.1], [1, -0.99], shocks), 0.01), x="quantiles").sigma2
    assert error(sigma2[10:-10], 1) < 0.06
    assert sigma2.stderr.median() < 0.06


def test_a_strong_cycle_that_is_left_out_gets_a_warning_and_a_sane_fit():
    """It passes for means, which have up to twice the variance of their increments here."""
    turn = np.arange(30_000) * np.pi / 6 + np.arange(4)[:, None]
    values = np.cos(turn) + 0.2 * np.cos(2 * turn + 1) + 0.28 * ou(turn.shape, 0.22)
    with pytest.warns(xdiff.ModelWarning, match="[Cc]ycle"):
        sigma2 = xdiff.fit(labelled(values, 1).rename(path="cell"), x="quantiles").sigma2
    over_realised = sigma2.values.mean(1) / np.mean(np.diff(values) ** 2)
    assert ((over_realised > 0.8) & (over_realised < 2.4)).all()
