"""The compiled loops of the pass. Each adds the counted increments of a block to some sums."""

from xdiff._jit import kernel
from xdiff._moments import layout as L
from xdiff._types import Array


@kernel
def add_to_bins(
    v: tuple[Array, ...],
    moves: tuple[Array, ...],
    r: tuple[Array, ...],
    step: Array,
    counted: Array,
    fit: Array,
    bins: Array,
    sums: Array,
    extents: Array,
) -> None:
    """Add to sums (fit, bin, lane), laid out as `Lanes`, and widen extents (fit, input, 2)."""
    p, d = len(v), len(r)
    for i in range(step.size):
        if not (counted[i] and step[i] > 0):
            continue
        f, b, length = fit[i], bins[i], step[i]
        sums[f, b, 0] += 1.0
        sums[f, b, 1] += length
        sums[f, b, 2] += length * length
        sums[f, b, 3] += step[i + 1]
        for j in range(p):
            value = v[j][i]
            sums[f, b, 4 + j] += value * length
            end = value + moves[j][i] if j < d else value
            if min(value, end) < extents[f, j, 0]:
                extents[f, j, 0] = min(value, end)
            if max(value, end) > extents[f, j, 1]:
                extents[f, j, 1] = max(value, end)
        lane = 4 + p + 2 * d
        for j in range(d):
            sums[f, b, 4 + p + j] += r[j][i]
            sums[f, b, 4 + p + d + j] += moves[j][i + 1] if step[i + 1] > 0 else 0.0
            for k in range(j + 1):
                sums[f, b, lane] += r[j][i] * r[k][i]
                lane += 1


@kernel
def add_z_sums(
    z: Array, tamed: Array, precision: Array, runs: Array, fit: Array, sums: Array
) -> None:
    """Add to sums (fit, Z_SUMS). ``z`` is zero outside the core, and ``tamed`` is z within the cut.

    Each row of ``runs`` holds the start and the stop of counted increments of one fit, and the
    stop of the stretch without gaps in which they lie.
    """
    for run in range(len(runs)):
        start, stop, end = runs[run, 0], runs[run, 1], runs[run, 2]
        out = sums[fit[start]]
        first = second = third = fourth = 0.0
        for value in z[start:stop]:
            square = value * value
            first, second = first + value, second + square
            third, fourth = third + square * value, fourth + square * square
        out[L.Z0] += stop - start
        out[L.Z1] += first
        out[L.Z2] += second
        out[L.Z3] += third
        out[L.Z4] += fourth
        for lag in range(min(L.LAGS + 1, end - start)):
            pairs = min(stop, end - lag) - start
            here, there = tamed[start:], tamed[start + lag :]
            product = square = 0.0
            for i in range(pairs):
                term = here[i] * there[i]
                product, square = product + term, square + term * term
            out[L.PAIRS + lag] += pairs
            out[L.PRODUCTS + lag] += product
            if 0 < lag <= L.CLUSTER:
                out[L.CLUSTERED] += square
                out[L.CLUSTER_PAIRS] += pairs
            if lag == 1:
                here, there, weight = precision[start:], precision[start + 1 :], 0.0
                for i in range(pairs):
                    weight += here[i] * there[i]
                out[L.PAIR_WEIGHT] += weight
                out[L.PAIR_SQUARE] += square
