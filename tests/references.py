"""The papers' estimators, slow and dense, with bases written from SciPy's functions."""

import numpy as np
from scipy import interpolate, optimize, special


def functions(name, K, x, interval):
    a, b = interval
    t, j = ((x - a) / (b - a))[:, None], np.arange(K)
    inside = (t >= 0) & (t <= 1)
    if name == "hermite":
        norm = np.sqrt(2.0**j * special.factorial(j) * np.sqrt(np.pi))
        return special.eval_hermite(j, x[:, None]) * np.exp(-(x[:, None] ** 2) / 2) / norm
    if name == "laguerre":
        return np.sqrt(2) * special.eval_laguerre(j, 2 * x[:, None]) * np.exp(-x[:, None])
    if name == "bspline":
        knots = np.r_[[a] * 3, np.linspace(a, b, K + 1), [b] * 3]
        return inside * interpolate.BSpline.design_matrix(x.clip(a, b), knots, 3).toarray()
    if name == "fourier":
        waves = [np.cos(np.pi * (k + 1) * t) if k % 2 else np.sin(np.pi * k * t) for k in j[1:]]
        return inside * np.hstack([1 + 0 * t, *np.multiply(np.sqrt(2), waves)]) / np.sqrt(b - a)
    if name == "legendre":
        return inside * special.eval_sh_legendre(j, t) * np.sqrt((2 * j + 1) / (b - a))
    edges = np.linspace(a, b, K + 1)
    return np.hstack([functions("legendre", 3, x, edges[k : k + 2]) for k in j])


def ridge(design, response, bound):
    """Least squares under ‖a‖² ≤ bound, and whether that binds."""
    u, s, v = np.linalg.svd(design, full_matrices=False)
    keep = s > 1e-9 * s[0]

    def coefficients(mu):
        return v[keep].T @ (s[keep] / (s[keep] ** 2 + mu) * (u.T @ response)[keep])

    if np.sum(coefficients(0) ** 2) <= bound:
        return coefficients(0), False
    mu = optimize.brentq(lambda mu: np.sum(coefficients(mu) ** 2) - bound, 0, 1e9, xtol=1e-15)
    return coefficients(mu), True


def projection(design, moves, steps):
    gram, pull = design.T * steps @ design / steps.sum(), design.T @ moves / steps.sum()
    a = np.linalg.solve(gram, pull)
    return a, -a @ pull


def kernel(x, states, response, bandwidth):
    weights = np.exp(-(((x[:, None] - states) / bandwidth) ** 2) / 2)
    return weights @ response / weights.sum(1)
