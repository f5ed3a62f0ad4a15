"""Noise and means where the model is not linear: the state behind a value, and what fits find."""

import numpy as np
import pytest
from samples import labelled, ou

import xdiff
from xdiff._methods.likelihood.hidden import blurring

pytestmark = pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")
X = np.linspace(-1.3, 1.3, 9)


def substeps(drift, sigma, x0, dt):
    """Stationary paths, (path, step, substep)."""
    rng, x, h = np.random.default_rng(0), np.full(500, x0), dt / 40
    path = np.empty((440 * 40, len(x)))
    for k, shocks in enumerate(rng.standard_normal(path.shape) * np.sqrt(h)):
        path[k] = x = x + drift(x) * h + sigma(x) * shocks
    return path.T.reshape(len(x), -1, 40)[:, 40:]


def noisy(values, std):
    return values + std * np.random.default_rng(1).standard_normal(values.shape)


@pytest.fixture(scope="module")
def wells():
    return substeps(lambda x: x - x**3, lambda x: 1.0, 1.0, 0.1)


@pytest.mark.parametrize("variance", [0.02, -0.02])
def test_blurring_adds_its_variance_to_a_parabola(variance):
    nodes = np.sinh(np.linspace(-2, 2, 41))[None]
    blurred = blurring(nodes, np.full(nodes.shape, variance))[0] @ (nodes[0] ** 2 + nodes[0])
    np.testing.assert_allclose((blurred - nodes[0] ** 2 - nodes[0])[10:-10], variance, rtol=1e-3)


def test_a_double_well_under_noise(wells):
    found = xdiff.fit(labelled(noisy(wells[..., 0], 0.22), 0.1), x=X)
    assert found.noise_std == pytest.approx(0.22, rel=0.025)
    np.testing.assert_allclose(found.sigma2, 1, atol=0.08)
    np.testing.assert_allclose(found.drift, X - X**3, atol=0.11)


def test_means_of_a_double_well(wells):
    found = xdiff.fit(labelled(wells.mean(-1), 0.1), x=X)
    np.testing.assert_allclose(found.sigma2, 1, atol=0.035)
    np.testing.assert_allclose(found.drift, X - X**3, atol=0.08)


def test_noise_near_a_wall():
    states = substeps(lambda x: 1 - x, lambda x: 0.7 * np.sqrt(np.abs(x)), 1.0, 0.1)[..., 0]
    found = xdiff.fit(labelled(noisy(states, 0.15), 0.1), x=[0.3, 1, 2])
    assert found.noise_std == pytest.approx(0.15, rel=0.02)
    np.testing.assert_allclose(found.sigma2, 0.49 * found.sigma2.x, atol=0.035)


def test_strong_noise_does_not_swamp_the_restoring_rate():
    paths = noisy(ou((12, 20_000), 0.02), 0.6)
    rates = [xdiff.fit(labelled(path, 0.02)).linearize().restoring_rate.item() for path in paths]
    assert np.sqrt(np.mean((np.array(rates) - 1) ** 2)) < 0.23


def test_changes_of_a_rounded_index_do_not_exclude_a_pull():
    for seed in range(6):
        changes = np.diff(np.round(np.cumsum(ou((750,), 0.02, seed)) / 2) * 2)
        assert xdiff.fit(labelled(changes, 0.02)).linearize().restoring_rate_upper > 0


def test_noise_at_random_times():
    kept = np.flatnonzero(np.random.default_rng(2).random(2_000_000) < 0.03)
    values = noisy(ou((2_000_000,), 0.0015)[kept], 0.155)
    found = xdiff.fit(labelled(values, time=0.0015 * kept), x=[0.0])
    assert found.sigma2.item() == pytest.approx(1, abs=0.07)
