"""The compiled loops of the pass. Each runs over *runs* of increments: see ``increments.py``.

Steps and marks may be one number for all increments.
"""

from typing import Any

from xdiff._jit import loop
from xdiff._moments import layout as L
from xdiff._moments.lanes import add_lanes, entry, with_entry
from xdiff._types import Array


@loop
def mark_large(r: Array, precision: Array, spells: Array, cuts: Array, marks: Array) -> None:
    """Mark (variable, increment) where |z| is over the cut (fit, variable)."""
    for k in range(r.shape[0]):
        for spell in range(spells.shape[0]):
            cut = cuts[spells[spell, 2], k]
            for i in range(spells[spell, 0], spells[spell, 1]):
                marks[k, i] = abs(r[k, i] * precision[k, i]) > cut


@loop
def add_to_bins(
    v: tuple[Array, ...],
    moves: tuple[Array, ...],
    r: tuple[Array, ...],
    step: Any,
    runs: Array,
    bins: Array,
    per_fit: int,
    room: tuple[float, ...],
    sums: Array,
) -> None:
    """Add to the flattened sums (fit, bin, lane), whose lanes are laid out as `Lanes`.

    ``room`` is `Lanes.room`.
    """
    p, d = len(v), len(r)
    for run in range(runs.shape[0]):
        first = per_fit * int(runs[run, 2])
        for i in range(runs[run, 0], runs[run, 1]):
            length, after = entry(step, i), entry(step, i + 1)
            terms, lane = (1.0, length, length * length, after, *room), 4 + p + 2 * d
            for j in range(p):
                terms = with_entry(terms, 4 + j, v[j][i] * length)
            for j in range(d):
                terms = with_entry(terms, 4 + p + j, r[j][i])
                terms = with_entry(terms, 4 + p + d + j, moves[j][i + 1] if after > 0 else 0.0)
                for k in range(j + 1):
                    terms, lane = with_entry(terms, lane, r[j][i] * r[k][i]), lane + 1
            add_lanes(sums, (first + int(bins[i])) * len(terms), 1.0, terms)


@loop
def add_z_sums(
    r: Array, precision: Array, marks: Any, runs: Array, cuts: Array, tamed: Array, sums: Array
) -> None:
    """Add z = r × precision (variable, increment) to sums (fit, variable, Z_SUMS).

    ``tamed`` is room for a run and its lags. In products, z is held within the cut, and a jump
    counts as zero because it says nothing of the next step.
    """
    for k in range(r.shape[0]):
        for run in range(runs.shape[0]):
            start, f = runs[run, 0], runs[run, 2]
            size, left, cut = int(runs[run, 1] - start), int(runs[run, 3] - start), cuts[f, k]
            for i in range(size + L.LAGS if size + L.LAGS < left else left):
                z = r[k, start + i] * precision[k, start + i]
                z = cut if z > cut else -cut if z < -cut else z
                tamed[i] = 0.0 if entry(marks, (k, start + i)) == L.HUGE else z

            first = second = third = fourth = tail2 = tail4 = weight = 0.0
            for i in range(size):
                z = r[k, start + i] * precision[k, start + i]
                core, tail = (z, 0.0) if entry(marks, (k, start + i)) == L.CORE else (0.0, z * z)
                square = core * core
                first, second = first + core, second + square
                third, fourth = third + square * core, fourth + square * square
                tail2, tail4 = tail2 + tail, tail4 + tail * tail
            for i in range(size if size < left else size - 1):
                weight += precision[k, start + i] * precision[k, start + i + 1]
            sums[f, k, L.Z0] += size
            sums[f, k, L.Z1] += first
            sums[f, k, L.Z2] += second
            sums[f, k, L.Z3] += third
            sums[f, k, L.Z4] += fourth
            sums[f, k, L.TAIL2] += tail2
            sums[f, k, L.TAIL4] += tail4
            sums[f, k, L.PAIR_WEIGHT] += weight

            for lag in range(L.LAGS + 1 if left > L.LAGS else left):
                pairs = size if size + lag < left else left - lag
                product = square = 0.0
                for i in range(pairs):
                    term = tamed[i] * tamed[i + lag]
                    product, square = product + term, square + term * term
                sums[f, k, L.PAIRS + lag] += pairs
                sums[f, k, L.PRODUCTS + lag] += product
                if 0 < lag <= L.CLUSTER:
                    sums[f, k, L.CLUSTERED] += square
                    sums[f, k, L.CLUSTER_PAIRS] += pairs
                if lag == 1:
                    sums[f, k, L.PAIR_SQUARE] += square
