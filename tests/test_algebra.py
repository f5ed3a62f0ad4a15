"""The compiled algebra against NumPy, at sizes on both sides of the vector width."""

import numba
import numpy as np
import pytest

from xdiff._methods.algebra import cholesky, product, solved, tridiagonal


@numba.njit
def everything(a, m, g):
    low, half = cholesky(m, 0.5)
    return product(a, m), low, half, solved(low, m), tridiagonal(m, g)


@pytest.mark.parametrize("size", [1, 2, 7, 8, 9, 35])
def test_algebra(size):
    rng = np.random.default_rng(size)
    a, g = np.triu(np.tril(rng.standard_normal((size + 3, size)), 2), -4), rng.standard_normal(size)
    m, ridge = a.T @ a, 0.5 * np.eye(size)
    times, low, half, ratio, (diagonal, off) = everything(a, m, g)
    np.testing.assert_allclose(times, a @ m, atol=1e-12)
    np.testing.assert_allclose(low, np.linalg.cholesky(m + ridge), atol=1e-12)
    assert 2 * half == pytest.approx(np.linalg.slogdet(m + ridge)[1])
    np.testing.assert_allclose(ratio, np.linalg.solve(m + ridge, m), atol=1e-11)
    rotated = np.diag(diagonal) + np.diag(off[1:] ** 0.5, 1) + np.diag(off[1:] ** 0.5, -1)
    np.testing.assert_allclose(np.linalg.eigvalsh(rotated), np.linalg.eigvalsh(m), atol=1e-10)
    assert off[0] * np.linalg.inv(rotated + ridge)[0, 0] == pytest.approx(
        g @ np.linalg.solve(m + ridge, g)
    )
