"""Noise, averaging and unsteady variance: estimates are continuous, covered, and lose nothing."""

import warnings

import numpy as np
import pytest
import xarray as xr
from samples import labelled, ou
from scipy.signal import lfilter
from statsmodels.tsa.stattools import acf

import xdiff
from xdiff._methods.likelihood.noise import autocorrelations, lag_one_of_means, persistence

pytestmark = pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")
RNG = np.random.default_rng


def means(shape, dt, seed=0):
    return ou((*shape[:-1], shape[-1] * 30), dt / 30, seed).reshape(*shape, 30).mean(-1)


def level(sigma2):
    """The mean of σ² and the jumps' variance, over the data."""
    return (sigma2 + sigma2.jump_variance).weighted(sigma2["count"].fillna(0)).mean("x").values


def each_alone(rows, dt):
    fits = [xdiff.fit(labelled(row, dt), x=[0.0]).sigma2.isel(x=0) for row in rows]
    return xr.concat(fits, "row", coords="all")


@pytest.mark.parametrize("kind", ["noise", "means"])
def test_the_residuals_have_the_autocorrelations_of_the_formula(kind):
    rho = np.exp(-0.3)
    if kind == "noise":
        values, phi = ou((10**6,), 0.3) + 0.5 * RNG(1).standard_normal(10**6), rho * 0.5 / 0.75
    else:
        values, phi = means((200_000,), 0.3), lag_one_of_means(np.array(0.3))
    excess = -np.log(1 - (1 - phi / rho) / (1 - phi))
    assert persistence(phi, excess) == pytest.approx(rho)
    expected = autocorrelations(np.array(phi), np.array(excess))
    np.testing.assert_allclose(acf(values[1:] - phi * values[:-1], nlags=12), expected, atol=0.008)


@pytest.mark.parametrize("noise", [0.05, 0.075])
def test_bands_cover_when_noise_is_too_faint_to_find(noise):
    found = each_alone(ou((40, 3000), 0.1, 5) + noise * RNG(6).standard_normal((40, 3000)), 0.1)
    assert ((found.lower < 1) & (found.upper > 1)).mean() >= 0.85


def test_strong_noise_costs_little_more_than_it_must():
    found = each_alone(ou((30, 1400), 0.14, 3) + 0.55 * RNG(4).standard_normal((30, 1400)), 0.14)
    assert np.sqrt(np.mean((found.values - 1) ** 2)) < 0.21  # ARMA(1,1) has 0.15.


def test_the_estimate_does_not_leap_as_a_correction_sets_in():
    values, noise = ou((8000,), 0.02), RNG(1).standard_normal(8000)
    variances = np.linspace(0, 0.002, 16)
    levels = [level(xdiff.fit(labelled(values + v**0.5 * noise, 0.02)).sigma2) for v in variances]
    assert np.abs(np.diff(levels)).max() < 0.05
    assert levels[-1] == pytest.approx(1, abs=0.06)


def test_groups_one_step_long_are_found_to_be_means():
    found = xdiff.fit(labelled(means((6000,), 0.2), 0.2), by=np.arange(6000) % 12)
    assert level(found.sigma2).mean() == pytest.approx(1, rel=0.07)


def test_neighbours_do_not_overrule_a_cells_own_data():
    values = np.r_[means((1, 5000), 0.2), ou((19, 5000), 0.2, 1)]
    found = xdiff.fit(labelled(values, 0.2).rename(path="cell"))
    assert level(found.sigma2) == pytest.approx(1, rel=0.12)


@pytest.mark.parametrize("seed", range(3))
def test_a_volatile_regime_keeps_its_variance(seed):
    shocks = RNG(seed).standard_normal(6000)
    shocks[4000:4400] *= 8
    found = xdiff.fit(labelled(lfilter([1], [1, -0.98], shocks), 1))
    assert level(found.sigma2) == pytest.approx(1.02 * np.mean(shocks**2), rel=0.12)


@pytest.mark.parametrize("shape", [1.0, 0.3])
def test_prices_that_move_once_a_trade(shape):
    time = RNG(0).gamma(shape, size=7000).clip(1e-6).cumsum()
    values = RNG(1).standard_normal(7000).cumsum()
    realised = np.sum(np.diff(values) ** 2) / np.ptp(time)
    assert level(xdiff.fit(labelled(values, time=time)).sigma2) == pytest.approx(realised, rel=0.1)


def test_values_that_are_logged_when_they_change():
    values, kept = ou((300_000,), 0.002), [0]
    for k, value in enumerate(values):
        if abs(value - values[kept[-1]]) > 0.25:
            kept.append(k)
    found = xdiff.fit(labelled(values[kept], time=0.002 * np.array(kept)))
    assert found.predict(0.0).sigma2.item() == pytest.approx(1, rel=0.12)


def test_paths_that_stop_at_a_wall():
    values = 1 + 0.06 * RNG(0).standard_normal((500, 100)).cumsum(1)
    values[np.maximum.accumulate(values <= 0, axis=1)] = 0
    assert xdiff.fit(labelled(values, 1)).predict(0.15).sigma2.item() == pytest.approx(
        0.0036, rel=0.15
    )


@pytest.mark.parametrize(
    ("units", "turn", "start"), [("degrees", 360, 0), ("rad", 2 * np.pi, -np.pi)]
)
def test_an_angle_that_wraps(units, turn, start):
    angle = start + turn / 12 * ou((20_000,), 0.1) % turn
    found = xdiff.fit(labelled(angle, 0.1).assign_attrs(units=units))
    near = found.predict(start + turn * np.array([0.04, 0.96]))
    np.testing.assert_allclose(near.sigma2, (turn / 12) ** 2, rtol=0.06)
    np.testing.assert_allclose(near.drift, turn * np.array([-0.04, 0.04]), rtol=0.15)


def test_other_values_that_wrap_need_their_period():
    hours = labelled(2 * ou((20_000,), 0.1) % 24, 0.1)
    with pytest.raises(ValueError, match="period="):
        xdiff.fit(hours)
    assert xdiff.fit(hours, period=24).predict(23.0).sigma2.item() == pytest.approx(4, rel=0.06)


def test_llf_is_that_of_the_returned_fit_and_a_constant_needs_the_least_size():
    paths = xdiff.simulate(lambda x: x - x**3, 0.7, n_paths=30, n_steps=2000, T=100, rng=0)
    whole = xdiff.fit(paths)
    assert xdiff.fit(paths, basis=xdiff.BSpline(1), K=1).llf < whole.llf - 100
    assert whole.sigma2.K_hat <= 2


@pytest.mark.parametrize("kind", ["noise", "means"])
def test_memory_does_not_take_noise_or_means_for_drift(kind):
    noisy = ou((10_000,), 0.1) + 0.2 * RNG(1).standard_normal(10_000)
    values = noisy if kind == "noise" else means((10_000,), 0.1)
    found = xdiff.fit(labelled(values, 0.1), covariates="memory")
    assert found.sigma2.corrections == ("noise" if kind == "noise" else "averaged")
    assert found.linearize().sigma2.item() == pytest.approx(1, rel=0.08)


def test_nearly_collinear_variables_give_a_sane_fit_and_a_repeated_one_is_named():
    x, y, rest = ou((3, 8000), 0.2)

    def fit(third):
        return xdiff.fit(
            xr.Dataset({"x": labelled(x, 0.2), "y": labelled(y, 0.2), "z": labelled(third, 0.2)})
        )

    expected = [[1, 0, 1], [0, 1, 1], [1, 1, 2]]
    np.testing.assert_allclose(fit(x + y + 1e-3 * rest).linearize().sigma2, expected, atol=0.12)
    for third in (2 * x + 1, np.arange(8000.0)):
        with pytest.raises(ValueError, match="no dynamics of its own"):
            fit(third)


@pytest.mark.parametrize(("n", "active"), [(5000, 500), (100_000, 300), (2_000_000, 2000)])
def test_one_active_spell_is_named_and_can_be_fitted_alone(n, active):
    values = np.zeros(n)
    values[n // 3 : n // 3 + active] = ou((active,), 0.1)
    series = labelled(values, 0.1)
    named = pytest.raises((ValueError, xdiff.ModelWarning), match=r"stands? still")
    with named, warnings.catch_warnings(action="error", category=xdiff.ModelWarning):
        xdiff.fit(series)
    if n < 10**6:
        spell = xdiff.fit(series.where(series != series.shift(time=1)))
        assert level(spell.sigma2) == pytest.approx(1, rel=0.25)


def test_coarse_rounding_is_not_taken_for_standing_still():
    found = xdiff.fit(labelled(np.round(4 * ou((50_000,), 0.002)) / 4, 0.002))
    assert found.diagnostics.passed.sel(test="ties")


@pytest.mark.parametrize(("noise", "most"), [(0, 0.07), (0.25, 0.25)])
def test_short_runs_between_gaps_say_little_of_noise(noise, most):
    values = ou((12, 5000), 0.1, 1) + noise * RNG(2).standard_normal((12, 5000))
    values[RNG(3).random(values.shape) < 0.4] = np.nan
    found = np.array([xdiff.fit(labelled(own, 0.1), x=[0]).sigma2.item() for own in values])
    assert np.sqrt(np.mean((found - 1) ** 2)) < most
