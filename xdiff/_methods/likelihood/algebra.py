"""Dense algebra on matrices of a few dozen rows.

At this size BLAS and LAPACK spend their time on call overhead and on waking their own threads,
which would then compete with ours.
"""

import math

import numpy as np

from xdiff._jit import helper
from xdiff._types import Array


@helper
def transposed(a: Array) -> Array:
    out = np.empty((a.shape[1], a.shape[0]))
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            out[j, i] = a[i, j]
    return out


@helper
def product(a: Array, b: Array) -> Array:
    """a @ b, skipping zeros of a, and any rows of b beyond the columns of a."""
    rows, inner, width = a.shape[0], a.shape[1], b.shape[1]
    out = np.zeros((rows, width))
    for i in range(rows):
        for k in range(0, inner - 3, 4):
            w0, w1, w2, w3 = a[i, k], a[i, k + 1], a[i, k + 2], a[i, k + 3]
            if w0 != 0 or w1 != 0 or w2 != 0 or w3 != 0:
                for j in range(width):
                    out[i, j] += (
                        w0 * b[k, j] + w1 * b[k + 1, j] + w2 * b[k + 2, j] + w3 * b[k + 3, j]
                    )
        for k in range(inner - inner % 4, inner):
            w0 = a[i, k]
            for j in range(width):
                out[i, j] += w0 * b[k, j]
    return out


@helper
def dot(a: Array, b: Array) -> float:
    """The inner product over the length of a."""
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


@helper
def cholesky(m: Array, ridge: float) -> tuple[Array, float]:
    """The lower factor of m + ridge I, for m ≥ 0, and half its log determinant."""
    size = m.shape[0]
    low, half = np.zeros((size, size)), 0.0
    for i in range(size):
        for j in range(i + 1):
            rest = m[i, j]
            for k in range(j):
                rest -= low[i, k] * low[j, k]
            if j < i:
                low[i, j] = rest / low[j, j]
            else:  # Only rounding can take a pivot below the ridge.
                low[i, i] = math.sqrt(max(rest, 1e-13 * abs(m[i, i])) + ridge)
        half += math.log(low[i, i])
    return low, half


@helper
def whitened(low: Array, b: Array) -> Array:
    """low⁻¹ @ b."""
    out = np.empty((low.shape[0], b.shape[1]))
    for i in range(low.shape[0]):
        inverse = 1 / low[i, i]
        for j in range(b.shape[1]):
            out[i, j] = b[i, j] * inverse
        for k in range(i):
            weight = low[i, k] * inverse
            if weight != 0:
                for j in range(b.shape[1]):
                    out[i, j] -= weight * out[k, j]
    return out


@helper
def tridiagonal(m: Array, g: Array) -> tuple[Array, Array]:
    """The diagonal and the squared off-diagonal of m, rotated so that g is the first axis.

    The first off-diagonal entry is |g|². Both arguments are overwritten.
    """
    size = g.size
    diagonal, off, w = np.empty(size), np.empty(size), np.empty(size)
    # Rows are eliminated from the last one, so that the part still to do starts at index 0.
    v = g
    for n in range(size, 0, -1):
        norm = 0.0
        for i in range(n):
            norm += v[i] * v[i]
        off[size - n] = norm
        if n > 1 and norm > 1e-200:
            root = math.copysign(math.sqrt(norm), v[n - 1])
            scale = 1 / (norm + root * v[n - 1])
            v[n - 1] += root
            along = 0.0
            for i in range(n):
                total = 0.0
                for j in range(n):
                    total += m[i, j] * v[j]
                w[i] = total * scale
                along += w[i] * v[i]
            for i in range(n):
                w[i] -= 0.5 * scale * along * v[i]
            for i in range(n):
                vi, wi = v[i], w[i]
                for j in range(n):
                    m[i, j] -= vi * w[j] + wi * v[j]
        diagonal[size - n] = m[n - 1, n - 1]
        v = m[n - 1]
    return diagonal, off
