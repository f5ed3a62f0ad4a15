"""From the sums of one series and group to the solver's data, and the axis that follows them.

States are measured from the plan's centre, and time in usual steps.
"""

import math

import numpy as np

from xdiff._jit import helper
from xdiff._moments import layout as L
from xdiff._moments.cells import step_factors
from xdiff._types import Array, Record

#: Rows of the data; there is a column for each class of step and cell that holds increments.
#: MEAN and SCATTER are rates. The variance rate is SCATTER + LEVER (MEAN − model's mean)².
(X, CLASS, COUNT, TIME, MEAN, MEAN_TIME, SCATTER, LEVER, JUMPED, ROUGH, ROUGH_MEAN) = range(11)
#: Points of the table of the warped axis.
WARP = 33


@helper
def occupied(sums: Array, table: Array) -> tuple[Array, int, int]:
    """State and count of the cells that hold data, and the first and last such cell.

    A few values far from all others are a glitch, not states of the process, and are left out.
    """
    tiers, classes, width = sums.shape[:3]
    cells, places, count, total = np.empty((2, width)), np.empty(width, np.int64), 0, 0.0
    for c in range(width):
        n = time = state = 0.0
        for tier in range(tiers):
            for k in range(classes):
                n += sums[tier, k, c, L.COUNT]
                time += sums[tier, k, c, L.STEP]
                state += sums[tier, k, c, L.STATE]
        if n:
            cells[0, count], cells[1, count], places[count] = state / time, n, c
            count, total = count + 1, total + n
    first, last, below = 0, count - 1, 0.0
    for i in range(count - 1):
        below += cells[1, i]
        gap, few = cells[0, i + 1] - cells[0, i], min(L.HALO, 0.03 * total)
        if below <= few and gap * table[places[i + 1], L.PRECISION] > 25:
            first = i + 1 if gap > cells[0, last] - cells[0, i + 1] else first
        elif total - below <= few and gap * table[places[i], L.PRECISION] > 25:
            last = min(last, i) if gap > cells[0, i] - cells[0, first] else last
    kept = np.empty((2, last + 1 - first))
    for i in range(first, last + 1):
        kept[0, i - first], kept[1, i - first] = cells[0, i], cells[1, i]
    return kept, places[first] if count else 0, places[last] if count else -1


@helper
def gather(
    plan: Record, seen: Record, sums: Array, table: Array, first: int, last: int, overfit: Array
) -> tuple[Array, Array]:
    """The data, and per class the count, the sum of steps and the sum of their squares.

    ``overfit`` makes up for the variance lost to the rough mean, and to the model's.
    """
    classes = sums.shape[1]
    factors = step_factors(plan)
    pooled = classes if seen.averaged else 1  # Means cover steps of one length.
    shares = (1.0, 1 - seen.jumps, seen.keep_huge)
    columns, steps = np.empty(((last + 1 - first) * classes, 11)), np.zeros((classes, 3))
    n = 0
    for k0 in range(0, classes, pooled):
        for c in range(first, last + 1):
            count = time = time2 = state = moved = follows = next_time = 0.0
            core_time = residual = square = jumped = 0.0
            for k in range(k0, k0 + pooled):
                for tier in range(L.TIERS):
                    row = sums[tier, k, c]
                    used = 1.0 if tier < L.HUGE else max(seen.keep_huge, seen.jumps)
                    if not row[L.COUNT] * used:
                        continue
                    count, time = count + used * row[L.COUNT], time + used * row[L.STEP]
                    time2, state = time2 + used * row[L.STEP2], state + used * row[L.STATE]
                    rough = table[c, L.INTERCEPT] * row[L.STEP] + table[c, L.SLOPE] * row[L.STATE]
                    moved += used * (
                        row[L.RESIDUAL] + rough * (factors[k, 0] if plan.classes > 1 else 1.0)
                    )
                    follows, next_time = follows + row[L.NEXT], next_time + row[L.NEXT_STEP]
                    core_time += shares[tier] * row[L.STEP]
                    residual += shares[tier] * row[L.RESIDUAL]
                    square += shares[tier] * row[L.RESIDUAL2]
                    jumped += seen.jumps * row[L.RESIDUAL2] if tier else 0.0
            if not count:
                continue
            column, zone = columns[n], int(table[c, L.ZONE])
            n += 1
            column[X], column[CLASS], column[TIME] = state / time, k0, time
            column[COUNT] = core_time * time / time2
            column[MEAN], column[MEAN_TIME] = moved / time, time
            if seen.instrument:
                column[MEAN], column[MEAN_TIME] = follows / max(next_time, 1e-300), next_time
            core_time = max(core_time, 1e-300)
            if seen.instrument or seen.jumps:
                # The model's mean is not the centre of these increments, but the rough mean is.
                column[SCATTER], column[LEVER] = (
                    square / core_time * overfit[0] / seen.hidden[zone],
                    0.0,
                )
            else:
                scatter = max(square / time - (residual / time) ** 2 * time2 / time, 0.0)
                column[SCATTER], column[LEVER] = scatter * overfit[1], time2 / time * overfit[1]
            column[JUMPED] = jumped * seen.boost[zone] / time
            column[ROUGH] = table[c, L.PRECISION] ** -2
            column[ROUGH_MEAN] = table[c, L.INTERCEPT] + table[c, L.SLOPE] * column[X]
            steps[k0, 0] += count
            steps[k0, 1] += time
            steps[k0, 2] += time2
    data = np.empty((11, n))
    for i in range(n):
        for j in range(11):
            data[j, i] = columns[i, j]
    return data, steps


@helper
def choose_warp(cells: Array, low: float, high: float) -> tuple[float, float]:
    """The centre and scale with which asinh((x − centre) / scale) is nearest to normal."""
    stride = cells.shape[1] // 40 + 1
    merged = np.zeros((2, (cells.shape[1] - 1) // stride + 1))
    total = mean = 0.0
    for i in range(cells.shape[1]):
        merged[0, i // stride] += cells[0, i] * cells[1, i]
        merged[1, i // stride] += cells[1, i]
        total, mean = total + cells[1, i], mean + cells[0, i] * cells[1, i]
    best, choice = -np.inf, (low, high - low)
    for centre in (low, mean / total, high):
        before = -np.inf
        for k in range(16):
            scale = 8.0 * (high - low) * 2.5**-k
            first = second = stretch = 0.0
            for i in range(merged.shape[1]):
                y, share = (merged[0, i] / merged[1, i] - centre) / scale, merged[1, i] / total
                root = math.sqrt(1 + y * y)
                u = math.copysign(math.log(abs(y) + root), y)
                first, second = first + share * u, second + share * u * u
                stretch -= share * math.log(scale * root)
            score = stretch - 0.5 * math.log(max(second - first**2, 1e-300))
            if score < before - 1e-3:
                break
            before = score
            score -= k * (0.004 + 1 / total) + 1e-6 * (centre - low) / (high - low)
            if score > best:
                best, choice = score, (centre, scale)
    return choice


@helper
def warped(x: float, warp: tuple[float, float], low: float, high: float) -> float:
    """The place of x on the warped axis, from 0 to 1."""
    centre, scale = warp
    start = math.asinh((low - centre) / scale)
    place = (math.asinh((x - centre) / scale) - start) / (
        math.asinh((high - centre) / scale) - start
    )
    return min(max(place, 0.0), 1.0)


@helper
def knot_table(cells: Array, warp: tuple[float, float], low: float, high: float) -> Array:
    """States between which knots are to be equally many: mostly by the root of the density."""
    size = cells.shape[1] + 2
    x, u, root = np.empty(size), np.zeros(size), np.zeros(size)
    x[0] = low
    for i in range(1, size):
        x[i] = min(max(cells[0, i - 1], low), high) if i < size - 1 else high
        u[i] = warped(x[i], warp, low, high)
        mass = (cells[1, max(i - 2, 0)] + cells[1, min(i - 1, size - 3)]) / 2
        root[i] = root[i - 1] + math.sqrt(mass * max(u[i] - u[i - 1], 0.0))
    for i in range(size):
        u[i] = 0.3 * u[i] + 0.7 * root[i] / root[size - 1]
    table, i = np.empty(WARP), 0
    for j in range(WARP - 1):
        while i < size - 2 and u[i + 1] <= j / (WARP - 1):
            i += 1
        table[j] = x[i] + (j / (WARP - 1) - u[i]) / (u[i + 1] - u[i]) * (x[i + 1] - x[i])
    table[WARP - 1] = high
    return table


@helper
def spaced(table: Array, intervals: int) -> Array:
    """The ends of that many intervals, even on the table's axis."""
    points = np.empty(intervals + 1)
    for j in range(intervals + 1):
        place = j * (WARP - 1) / intervals
        i = min(int(place), WARP - 2)
        points[j] = table[i] + (place - i) * (table[i + 1] - table[i])
    return points


@helper
def locate(points: Array, x: Array) -> tuple[Array, Array]:
    """For each x, the interval of ``points`` that holds it, and how far along it is."""
    index, share, j = np.empty(x.size, np.int64), np.empty(x.size), 0
    for i in range(x.size):
        while j > 0 and x[i] < points[j]:
            j -= 1
        while j < points.size - 2 and x[i] > points[j + 1]:
            j += 1
        index[i], share[i] = j, min(max((x[i] - points[j]) / (points[j + 1] - points[j]), 0.0), 1.0)
    return index, share
