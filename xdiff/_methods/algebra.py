"""Dense algebra on matrices of a few dozen rows.

At this size BLAS and LAPACK spend their time on call overhead and on waking their own threads,
which would then compete with ours.
"""

import math

import numpy as np
from scipy.linalg import eigh

from xdiff._jit import helper, kernel
from xdiff._simd import WIDTH, lanes, load, load_between, load_some, store, store_some, total_of
from xdiff._types import Array, unsigned


def eigen(matrices: Array) -> tuple[Array, Array]:
    """``np.linalg.eigh`` of a stack, without the threads that it wakes from 26 rows on."""
    if not 25 < matrices.shape[-1] <= 128:
        return np.linalg.eigh(matrices)
    values, vectors = zip(*(eigh(matrix, driver="evr") for matrix in matrices), strict=True)
    return np.array(values), np.array(vectors)


@helper
def transposed(a: Array) -> Array:
    out = np.empty((a.shape[1], a.shape[0]))
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            out[j, i] = a[i, j]
    return out


@helper
def product(a: Array, b: Array) -> Array:
    """a @ b, skipping zeros at the ends of a's rows, and any rows of b beyond the columns of a."""
    rows, width = a.shape[0], b.shape[1]
    out = np.empty((rows, width))
    for i0 in range(0, rows, 4):
        i1, i2, i3 = min(i0 + 1, rows - 1), min(i0 + 2, rows - 1), min(i0 + 3, rows - 1)
        low, high = 0, a.shape[1]
        while low < high and a[i0, low] == a[i1, low] == a[i2, low] == a[i3, low] == 0:
            low += 1
        while low < high and a[i0, high - 1] == a[i1, high - 1] == a[i2, high - 1] == 0:
            if a[i3, high - 1]:
                break
            high -= 1
        r0, r1, r2, r3 = a[i0], a[i1], a[i2], a[i3]
        for j in range(0, width, WIDTH):
            s0 = s1 = s2 = s3 = lanes(0.0)
            for k in range(low, high):
                row, at = load_some(b, k * width + j, width - j), unsigned(k)
                s0, s1 = s0 + r0[at] * row, s1 + r1[at] * row
                s2, s3 = s2 + r2[at] * row, s3 + r3[at] * row
            store_some(out, i0 * width + j, width - j, s0)
            store_some(out, i1 * width + j, width - j, s1)
            store_some(out, i2 * width + j, width - j, s2)
            store_some(out, i3 * width + j, width - j, s3)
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
    up, half = np.zeros((size, size + WIDTH)), 0.0
    stride = size + WIDTH
    for i in range(size):
        inverse = 0.0
        for j in range(i, size, WIDTH):
            rest = load_some(m, i * size + j, size - j)
            for k in range(i):
                rest -= up[k, i] * load(up, k * stride + j)
            if j == i:  # Only rounding can take a pivot below the ridge.
                store(up, i * stride + j, rest)
                inverse = 1 / math.sqrt(max(up[i, i], 1e-13 * abs(m[i, i])) + ridge)
            store(up, i * stride + j, rest * inverse)
        up[i, i] = 1 / inverse
        half -= math.log(inverse)
    return transposed(up)[:size], half


@helper
def whitened(low: Array, b: Array) -> Array:
    """low⁻¹ @ b."""
    width = b.shape[1]
    out = np.empty((low.shape[0], width))
    for i in range(low.shape[0]):
        weights, inverse, first = low[i], 1 / low[i, i], 0
        while first < i and weights[first] == 0:
            first += 1
        for j in range(0, width, WIDTH):
            rest = load_some(b, i * width + j, width - j)
            for k in range(first, i):
                rest -= weights[unsigned(k)] * load_some(out, k * width + j, width - j)
            store_some(out, i * width + j, width - j, rest * inverse)
    return out


@helper
def solved(low: Array, b: Array) -> Array:
    """(low @ lowᵀ)⁻¹ @ b."""
    out, width = whitened(low, b), b.shape[1]
    for i in range(low.shape[0] - 1, -1, -1):
        for j in range(width):
            out[i, j] /= low[i, i]
        for k in range(i):
            weight = low[i, k]
            for j in range(width if weight else 0):
                out[k, j] -= weight * out[i, j]
    return out


@helper
def tridiagonal(m: Array, g: Array) -> tuple[Array, Array]:
    """The diagonal and the squared off-diagonal of m, rotated so that g is the first axis.

    The first off-diagonal entry is |g|².
    """
    size = g.size
    stride = (size + WIDTH - 1) // WIDTH * WIDTH
    diagonal, off, rows = np.empty(size), np.empty(size), np.zeros((size + 2, stride))
    for i in range(size + 1):
        for j in range(0, size, WIDTH):
            source = load_some(m, i * size + j, size - j) if i < size else load_some(g, j, size - j)
            store(rows, i * stride + j, source)
    # Rows are eliminated from the last one, so that the part still to do starts at index 0.
    w = rows[size + 1]
    for n in range(size, 0, -1):
        v, squares = rows[n], lanes(0.0)
        for j in range(0, n, WIDTH):
            part = load_between(v, j, 0, n)
            store(v, j, part)
            squares += part * part
        norm = off[size - n] = total_of(squares)
        if n > 1 and norm > 1e-200:
            root = math.copysign(math.sqrt(norm), v[n - 1])
            scale, along = 1 / (norm + root * v[n - 1]), lanes(0.0)
            v[n - 1] += root
            for j in range(0, n, WIDTH):
                total = lanes(0.0)
                for i in range(n):
                    total += v[i] * load(rows, i * stride + j)
                store(w, j, total * scale)
                along += total * load(v, j)
            shift = 0.5 * scale * scale * total_of(along)
            for j in range(0, n, WIDTH):
                store(w, j, load(w, j) - shift * load(v, j))
            for j in range(0, n, WIDTH):
                vj, wj = load(v, j), load(w, j)
                for i in range(n):
                    at = i * stride + j
                    store(rows, at, load(rows, at) - v[i] * wj - w[i] * vj)
        diagonal[size - n] = rows[n - 1, n - 1]
    return diagonal, off


@kernel
def sandwich(left: Array, middle: Array, right: Array) -> Array:
    """left @ middle @ rightᵀ for each fit."""
    out = np.empty((len(left), left.shape[1], right.shape[1]))
    for f in range(len(left)):
        block = product(product(left[f], middle[f]), transposed(right[f]))
        for i in range(block.shape[0]):
            for j in range(block.shape[1]):
                out[f, i, j] = block[i, j]
    return out


@kernel
def weighted_grams(functions: Array, weights: Array) -> Array:
    """functionsᵀ @ diag(weights) @ functions for each fit; the fits may share their functions."""
    points, m = functions.shape[1:]
    out, across = np.empty((len(weights), m, m)), np.empty((m, points))
    plain = transposed(functions[0])
    for f in range(len(weights)):
        own = functions[f % len(functions)]
        if 0 < f < len(functions):
            plain = transposed(own)
        for j in range(m):
            for i in range(points):
                across[j, i] = plain[j, i] * weights[f, i]
        gram = product(across, own)
        for j in range(m):
            for k in range(m):
                out[f, j, k] = gram[j, k]
    return out
