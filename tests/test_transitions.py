"""The chain, the equation of several inputs and the moment equations, against closed forms."""

import numpy as np
import pytest
from scipy import linalg

from xdiff._methods.likelihood.chain import cumulants, frozen_cumulants
from xdiff._methods.likelihood.equation import Equation, assemble, log_variance, predictor, valid
from xdiff._methods.likelihood.moment_equations import advance
from xdiff._methods.structure import Structure

TIMES = np.array([[0.6, 0.05, 0.2]])


def test_the_chain_has_the_cumulants_of_the_square_root_process():
    # dX = (1 − X) dt + √X dW: X is a multiple of a noncentral χ² with 4 degrees of freedom.
    x = np.linspace(1e-3, 3.5, 257)[None] ** 2
    found = cumulants(x, x, 1 - x, TIMES, np.array([4.0])).values[0]
    scale, kept = -np.expm1(-TIMES.T) / 4, np.exp(-TIMES.T) * x
    exact = [w * scale ** (k - 1) * (4 * scale + k * kept) for k, w in enumerate([1, 2, 8, 48], 1)]
    bulk = (x[0] > 0.1) & (x[0] < 4)
    np.testing.assert_allclose((found[:, 0] + x)[:, bulk], exact[0][:, bulk], rtol=2e-4)
    for order, tolerance in ((1, 2e-3), (2, 0.05), (3, 0.25)):
        np.testing.assert_allclose(found[:, order, bulk], exact[order][:, bulk], rtol=tolerance)


def test_the_chain_is_of_order_two_in_time():
    x = np.linspace(-4, 4, 33)[None]
    errors = [
        cumulants(x, 1 + 0 * x, -x, np.ones((1, 1)), np.array([rate])).values[0, 0, 0, 20]
        - np.expm1(-1)
        for rate in (0.55, 1.1)  # Four pieces, and eight.
    ]
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.1)


def test_a_frozen_rate_is_exact_for_the_linear_model():
    x = np.linspace(-4, 4, 33)[None]
    found = frozen_cumulants(1 + 0 * x, -x, TIMES, np.ones(1)).values[0]
    np.testing.assert_allclose(found[:, 0], np.expm1(-TIMES.T) * x)
    np.testing.assert_allclose(found[:, 1], -np.expm1(-2 * TIMES.T) / 2 + 0 * x)


def test_the_derivatives_of_the_chain_are_its_differences():
    x = np.linspace(-2, 2, 161)[None]
    s, b, rate = 1 + 0.2 * x**2, x - x**3, np.array([3.0])
    ds, db = (
        np.stack([s, np.cos(x), 0 * x, 0 * x], -1),
        np.stack([0 * x, 0 * x, x, np.sin(2 * x)], -1),
    )
    found = cumulants(x, s, b, TIMES, rate, ds, db).changes[0]
    for k in range(4):
        up, down = (
            cumulants(x, s + e * ds[..., k], b + e * db[..., k], TIMES, rate).values[0, :, :2]
            for e in (1e-5, -1e-5)
        )
        np.testing.assert_allclose(
            found[..., 20:-20, k], (up - down)[..., 20:-20] / 2e-5, atol=1e-4
        )


def polynomial_equation(d, degree, products=()):
    """An equation whose functions are the raw powers of each state, and some of their products."""
    functions = [[j, k, k == 1] for j in range(d) for k in range(1, degree + 1)]
    columns = [[k, 0, 0] for k in range(len(functions) + 1)] + [[*pair, 0] for pair in products]
    factors = {"drift": columns, "variance": columns} | (
        {"correlation": columns[:1]} if d > 1 else {}
    )
    nodes = np.linspace(-5, 5, 4097)
    table = np.transpose([nodes**0, *(nodes**k for _, k, _ in functions)])
    one = np.ones((1, d))
    structure = Structure(d, [], None, False, True, functions, factors)
    return Equation(structure, np.tile(nodes, (1, d, 1)), table[None], one, one, 0 * one)


@pytest.mark.parametrize("substeps", [2, 4])
def test_the_moment_equations_are_exact_for_a_linear_model(substeps):
    A, noise = (
        np.array([[-0.5, 1, 0], [-1, -0.2, 0.3], [0, 0.4, -1]]),
        assemble(np.array([1, 0.5, 2]), np.array([0.5, 0, -0.3])),
    )
    theta = [
        np.c_[np.zeros(3), A],
        np.c_[np.log(np.diag(noise)), 0 * A],
        np.arctanh([[0.5], [0], [-0.3]]),
    ]
    x = np.random.default_rng(0).standard_normal((1, 5, 3))
    step = advance(
        polynomial_equation(3, 1), [each[None] for each in theta], x, np.full((1, 5), 0.5),
        np.zeros((1, 3)), substeps,
    )  # fmt: skip
    propagator, stationary = linalg.expm(A / 2), linalg.solve_continuous_lyapunov(A, -noise)
    np.testing.assert_allclose(x + step.mean, x @ propagator.T, atol=1e-7)
    np.testing.assert_allclose(
        step.covariance[0, 0], stationary - propagator @ stationary @ propagator.T, atol=1e-4
    )
    np.testing.assert_allclose(
        step.gain[0, 0], np.linalg.solve(A, propagator - np.eye(3)), atol=1e-7
    )


@pytest.mark.parametrize(("length", "error", "share"), [(0.15, 1e-3, 0.02), (0.4, 0.01, 0.05)])
def test_the_moment_equations_agree_with_the_chain_in_a_double_well(length, error, share):
    nodes = np.linspace(-3, 3, 601)[None]
    exact = cumulants(
        nodes, 0.6 * np.exp(0.3 * nodes), nodes - nodes**3, np.array([[length]]), np.array([20.0])
    )
    at = slice(150, 451, 50)
    theta = [np.array([[[0, 1.0, 0, -1]]]), np.array([[[np.log(0.6), 0.3, 0, 0]]])]
    step = advance(
        polynomial_equation(1, 3), theta, nodes[:, at, None], np.full((1, 7), length),
        np.zeros((1, 1)), 4,
    )  # fmt: skip
    np.testing.assert_allclose(step.mean.ravel(), exact.values[0, 0, 0, at], atol=error)
    np.testing.assert_allclose(step.covariance.ravel(), exact.values[0, 0, 1, at], rtol=share)


def test_a_coarse_step_round_a_limit_cycle_has_the_moments_of_simulated_ones():
    start, length = np.array([[0.6, 0.2], [0.9, 0], [-0.7, 0.8]]), 0.7
    rng = np.random.default_rng(0)

    def drift(z):
        return z * (1 + 1j - np.abs(z) ** 2)

    z, h = np.repeat(start @ [[1], [1j]], 20_000, 1), length / 25
    for _ in range(25):
        shock = 0.6 * np.sqrt(h) * rng.standard_normal((*z.shape, 2)) @ [1, 1j]
        z += h * drift(z + (h * drift(z) + shock) / 2) + shock
    ends = np.stack([z.real, z.imag], 1)

    # The columns are 1, x, x², x³, y, y², y³, xy² and x²y.
    b = np.array([[0, 1, 0, -1, -1, 0, 0, -1, 0], [0, 1, 0, 0, 1, 0, -1, 0, -1.0]])
    theta = [b[None], np.log(0.36) * np.eye(9)[None, [0, 0]], np.zeros((1, 1, 1))]
    equation = polynomial_equation(2, 3, [(1, 5), (2, 4)])
    step = advance(equation, theta, start[None], np.full((1, 3), length), np.zeros((1, 2)), 4)
    np.testing.assert_allclose(start + step.mean[0], ends.mean(-1), atol=0.015)
    np.testing.assert_allclose(np.einsum("pii->pi", step.covariance[0]), ends.var(-1), rtol=0.06)


@pytest.mark.parametrize("power", [0.0, 0.5, 1.0])
def test_a_link_has_its_inverse_and_its_derivative(power):
    eta, link = np.linspace(-3, 3, 13), np.array(power)
    logged, slope = log_variance(eta, link)
    np.testing.assert_allclose(predictor(logged, power), eta, atol=1e-10)
    np.testing.assert_allclose(
        (log_variance(eta + 1e-7, link)[0] - logged) / 1e-7, slope, rtol=1e-4
    )


def test_correlations_that_do_not_fit_together_are_mended_in_any_order():
    matrix = assemble(np.array([1.0, 4, 9]), np.array([0.9, 0.9, -0.5]))
    mended, order = valid(matrix), np.ix_([2, 0, 1], [2, 0, 1])
    assert np.linalg.eigvalsh(matrix)[0] < -0.1
    assert np.linalg.eigvalsh(mended)[0] > -1e-12
    np.testing.assert_allclose(np.diag(mended), [1, 4, 9])
    np.testing.assert_allclose(valid(matrix[order]), mended[order])
    np.testing.assert_allclose(valid(mended + np.eye(3)), mended + np.eye(3))
