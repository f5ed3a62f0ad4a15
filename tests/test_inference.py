"""Averaging over priors, the axes and the Gauss-Newton loop, against dense references."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from xdiff._methods.likelihood import averaging
from xdiff._methods.likelihood.averaging import Posterior, Priors, System, Terms, average
from xdiff._methods.likelihood.axes import axis_of
from xdiff._methods.likelihood.jump_curve import _Problem as GammaRegression
from xdiff._methods.likelihood.newton import maximise
from xdiff._methods.likelihood.priors import curve_terms, local_priors

NEVER = np.zeros((1, 1, 1), bool)


def dense_mixture(H, h, covariances, chances):
    """The mean, covariance and log evidence under a mixture of normal priors, one by one."""
    one = np.eye(len(h))
    within = [np.linalg.solve(one + P @ H, P) for P in covariances]
    logs = [
        np.log(chance) + (h @ C @ h - np.linalg.slogdet(one + P @ H)[1]) / 2
        for P, C, chance in zip(covariances, within, chances, strict=True)
    ]
    weights, means = special.softmax(logs), np.array([C @ h for C in within])
    mean = weights @ means
    second = np.einsum("k,kij->ij", weights, within + means[:, :, None] * means[:, None])
    return mean, second - np.outer(mean, mean), special.logsumexp(logs), weights


@given(st.integers(0, 999), st.sampled_from([3, 100, 10_000]))
def test_a_term_beside_free_coefficients_is_the_exact_mixture(seed, n):
    rng = np.random.default_rng(seed)
    design = rng.standard_normal((30, 6)) + 0.5
    H = n / 30 * design.T @ design
    h = H @ (0.2 * rng.standard_normal(6)) + np.linalg.cholesky(H) @ rng.standard_normal(6)
    features, chances = rng.standard_normal((3, 4, 2)), np.array([0.3, 0.2, 0.1])
    term = Terms(np.arange(2, 6)[None], [Priors(features[None], chances[None])], NEVER)
    system = System(H[None, None], h[None, None])
    posterior = average(system, [averaging.free_terms(np.arange(2), 1)], Posterior.vague(system.h))
    posterior = average(system, [term], posterior, final=True)

    free = np.diag(np.diag(posterior.sites[0, 0]) * (np.arange(6) < 2))
    assert free[0, 0] > 100
    covariances, weights = [free], [1 - chances.sum()]
    for own, chance in zip(features, chances, strict=True):
        covariances += [free + np.pad(a**2 * own @ own.T, (2, 0)) for a in averaging.AMPLITUDES]
        weights += list(chance * averaging._AMPLITUDE_PRIOR)
    mean, covariance, evidence, weights = dense_mixture(H, h, covariances, weights)
    np.testing.assert_allclose(posterior.mean[0, 0], mean, atol=1e-6)
    np.testing.assert_allclose(posterior.moments(system)[0][0, 0], covariance, 1e-4, 1e-8)
    assert posterior.log_evidence(system).item() == pytest.approx(evidence, abs=1e-4)
    assert posterior.probability[0, 0, 2] == pytest.approx(1 - weights[0], abs=1e-6)


@pytest.mark.parametrize("n", [1e6, 1e10, 1e14])
def test_a_long_record_loses_no_digits_to_the_free_coefficients(n):
    rng = np.random.default_rng(0)
    design, truth = rng.standard_normal((30, 3)) + 0.5, rng.standard_normal(3)
    H = n / 30 * design.T @ design
    system = System(H[None, None], (H @ truth)[None, None])
    terms = [averaging.free_terms(np.arange(3), 1)]
    posterior = average(system, terms, Posterior.vague(system.h), final=True)
    ridge = np.linalg.solve(H + np.eye(3) / averaging.AMPLITUDES[averaging._FREE] ** 2, H @ truth)
    np.testing.assert_allclose(posterior.mean[0, 0], ridge, 1e-10)


def test_terms_of_one_kind_learn_how_many_of_them_matter():
    def chance_of_the_last(others):
        h = 10 * np.r_[np.full(20, others), 2.0]
        lines = Priors(np.ones((1, 1, 1, 1)), np.full((1, 1), 0.5))
        system = System(100 * np.eye(21)[None, None], h[None, None])
        terms = [Terms(np.arange(21)[:, None], [lines], NEVER)]
        return average(system, terms, Posterior.vague(system.h)).probability[0, 0, -1]

    assert chance_of_the_last(0.0) < 0.5 < 0.75 < chance_of_the_last(4.0)


def axis_for(x, nodes=33, functions=19):
    return axis_of(
        x[None], np.ones((1, x.size)), np.array([[x.min(), x.max()]]), nodes, functions, 4
    )


@pytest.mark.parametrize("transform", [np.positive, np.exp, np.tanh])
def test_an_axis_is_orthonormal_and_starts_with_polynomials(transform):
    x = transform(np.random.default_rng(0).standard_normal(5000))
    axis = axis_for(x)
    nodes, table = axis.nodes[0], axis.table[0]
    assert (nodes[0], nodes[-1]) == pytest.approx((x.min(), x.max()))
    assert np.all(np.diff(nodes) > 0)
    np.testing.assert_allclose(axis.project(axis.table)[0], np.eye(19), atol=1e-9)
    np.testing.assert_allclose(
        table[:, :3] @ axis.project(nodes[None, :, None] ** 2)[0, :3, 0], nodes**2, atol=1e-8
    )
    assert axis.mass[0] @ nodes == pytest.approx(x.mean(), abs=1e-3)


def test_the_chances_of_a_catalogue_leave_a_third_for_nothing():
    axis = axis_for(np.random.default_rng(0).standard_normal(5000), 129, 67)
    chances = sum(priors.chance.sum() for priors in curve_terms(axis, 1, 67, 0).catalogue)
    assert 0.3 < 1 - chances - 0.09 < 0.35


def test_local_priors_are_those_at_the_feature():
    axis = axis_for(np.random.default_rng(0).standard_normal(5000), 65, 35)
    truth = axis.project(np.tanh(8 * (axis.nodes - 0.7))[..., None])[0, 1:, 0]
    best = local_priors(axis, System(np.eye(34)[None], truth[None])).features[0, 0]
    left = truth - best @ np.linalg.lstsq(best, truth)[0]
    assert np.linalg.norm(left) < 0.03 * np.linalg.norm(truth)


def test_the_loop_finds_a_gamma_regression_and_each_fit_stops_alone():
    rng = np.random.default_rng(0)
    table = np.vander(np.linspace(-1, 1, 200), 3, increasing=True)
    response = np.exp(np.array([[0.1, 0.2, 0], [3, -4, 2]]) @ table.T) * rng.gamma(50, 1 / 50, 200)

    def solve(which):
        own = response[which]
        terms = [[averaging.free_terms(np.arange(3), len(own))]]
        problem = GammaRegression(table + 0 * own[..., None], own, 50 + 0 * own, terms)
        (found,), converged = maximise(problem, [Posterior.vague(np.zeros((len(own), 1, 3)))])
        assert converged.all()
        return found.mean[:, 0]

    together = solve([0, 1])
    for k, found in enumerate(together):
        exact = sm.GLM(response[k], table, sm.families.Gamma(sm.families.links.Log())).fit()
        assert np.all(np.abs(found - exact.params) < 0.3 * exact.bse)
        np.testing.assert_allclose(found, solve([k])[0], rtol=1e-12)
