"""The survey's compiled half: a rough, robust fit of a sample, and its residuals."""

import math

import numpy as np

from xdiff._jit import helper, kernel
from xdiff._moments import layout as L
from xdiff._moments.cells import cell_of, class_of, step_factors, step_of, tabulate, undoes
from xdiff._moments.screens import screen_cycles, screen_residuals
from xdiff._types import Array, Record, unsigned

_X, _D, _STEP, _TICK, _MEAN, _WEIGHT, _Z = range(7)
_CELL, _ROW, _LABEL, _KEEP = range(4)


@kernel
def survey_all(
    values: Array,
    ticks: Array,
    labels: Array,
    periods: Array,
    plans: Array,
    screens: Array,
    roughs: Array,
) -> None:
    """Fill ``screens`` and ``roughs`` from samples of shape (series, stretch, time)."""
    size, groups = values.shape[1] * values.shape[2], screens.shape[1]
    work, index = np.empty((7, size)), np.empty((4, size), np.int32)
    for s in range(values.shape[0]):
        plan = plans[s]
        if plan.status:
            continue
        table = np.empty((plan.cells, 4))
        own_ticks, own_labels = ticks[s % ticks.shape[0]], labels[s % labels.shape[0]]
        n = _increments(plan, values[s], own_ticks, own_labels, work, index)
        if n < 3:
            plan.status = 3
            continue
        _weigh_steps(plan, work, index, n)
        for g in range(groups):
            part, marks, count = work, index, n
            if groups > 1:
                part, marks, count = _select(work, index, n, g)
            screen = screens[s, g]
            _fit(plan, screen, part, marks, count, roughs[s, g], table)
            x, z, tick = part[_X, :count], part[_Z, :count], part[_TICK, :count]
            screen_residuals(screen, z, marks[_ROW, :count])
            screen_cycles(plan, screen, x, part[_D, :count], z, tick, periods)


@helper
def _increments(
    plan: Record, values: Array, ticks: Array, labels: Array, work: Array, index: Array
) -> int:
    n = 0
    centre, inverse, gain, offset = plan.centre, plan.inverse, plan.gain, plan.offset
    per_tick, limit, flat, last = 1 / plan.usual, plan.limit, plan.flat, plan.cells - 1.0
    for row in range(values.shape[0]):
        before = -1
        for i in range(values.shape[1]):
            if values[row, i] != values[row, i]:
                continue
            if before >= 0:
                step = step_of(ticks[row, i] - ticks[row, before], per_tick, limit, flat)
                label = labels[row, before] if labels.size else 0
                if step > 0 and label >= 0:
                    work[_X, n] = values[row, before] - centre
                    work[_D, n] = values[row, i] - values[row, before]
                    work[_STEP, n], work[_TICK, n] = step, ticks[row, before]
                    index[_ROW, n], index[_LABEL, n] = row, label
                    n += 1
            before = i
    for i in range(n):
        index[_CELL, i] = cell_of(work[_X, i] * inverse, gain, offset, last)
    # The first round of the fit leaves out increments that dwarf their neighbours.
    d, rows = work[_D], index[_ROW]
    for i in range(n):
        around = count = largest = 0.0
        for lag in (-3, -2, 2, 3):
            if 0 <= i + lag < n and rows[i + lag] == rows[i]:
                around, largest = around + abs(d[i + lag]), max(largest, abs(d[i + lag]))
                count += 1
        # The largest neighbour may be the other end of the same glitch.
        if largest > 0.5 * abs(d[i]) and count > 2:
            around, count = around - largest, count - 1
        index[_KEEP, i] = around < 1e-9 * largest + 1e-300 or abs(d[i]) * count < 15.37 * around
    for i in range(n - 1):  # Both legs of a spike stay out of every round.
        lonely = index[_KEEP, i] <= 0 or index[_KEEP, i + 1] <= 0
        if lonely and rows[i] == rows[i + 1] and undoes(d[i + 1], d[i]):
            index[_KEEP, i] = index[_KEEP, i + 1] = -1
    return n


@helper
def _weigh_steps(plan: Record, work: Array, index: Array, n: int) -> None:
    """Learn how uneven steps scale an increment's mean and variance, and note the factors."""
    x, d, step = work[_X], work[_D], work[_STEP]
    for i in range(n):
        work[_MEAN, i], work[_WEIGHT, i] = step[i], 1.0
    if plan.classes == 1:
        return
    count = st = stt = sx = sxx = sd = sxd = sdd = stdd = 1e-300
    for i in range(n):
        if index[_KEEP, i] > 0 and step[i] < 1.9:
            count, st, stt = count + 1, st + step[i], stt + step[i] ** 2
            sx, sxx = sx + x[i] * step[i], sxx + x[i] ** 2 * step[i]
            sd, sxd = sd + d[i], sxd + x[i] * d[i]
            sdd, stdd = sdd + d[i] ** 2, stdd + d[i] ** 2 * step[i]
    slope = (sxd - sx * sd / st) / (sxx - sx * sx / st + 1e-300)
    plan.decay = -math.log(min(max(1 + slope, 0.1), 1.0))
    spread = stt / count - (st / count) ** 2
    growth = (stdd / count - sdd * st / count**2) / spread if spread > 0.01 else sdd / st
    nugget = 1 - growth * st / sdd - 3 / math.sqrt(count) - 0.3 * plan.decay
    plan.nugget = min(nugget, 1.0) if nugget > 0.02 else 0.02
    factors = step_factors(plan)
    for i in range(n):
        k = class_of(step[i])
        work[_MEAN, i] = step[i] * factors[k, 0]
        work[_WEIGHT, i] = 1 / math.sqrt(plan.nugget + (1 - plan.nugget) * step[i] * factors[k, 1])


@helper
def _select(work: Array, index: Array, n: int, group: int) -> tuple[Array, Array, int]:
    """One group's increments, or everyone's if the sample has too few of them."""
    count = 0
    for i in range(n):
        count += index[_LABEL, i] == group
    if count < 10:
        return work, index, n
    part, marks = np.empty((7, count)), np.empty((4, count), np.int32)
    count = 0
    for i in range(n):
        if index[_LABEL, i] == group:
            for k in range(7):
                part[k, count] = work[k, i]
            for k in range(4):
                marks[k, count] = index[k, i]
            count += 1
    return part, marks, count


@helper
def _bins(cell: Array, cells: int) -> tuple[Array, int]:
    """Merge cells into bins of about equal counts, which shrink towards the tails."""
    counts = np.zeros(cells, np.int64)
    for i in range(cell.size):
        counts[cell[i]] += 1
    n = cell.size
    usual, fewest = n / min(max(0.7 * n**0.4, 2.0), 44.0), min(50.0, n / 2.5)
    below = held = number = 0
    for c in range(cells):
        held += counts[c]
        counts[c] = number
        above = n - below - held
        full = held >= max(fewest, min(usual, below, above))
        if full and above >= fewest and number < L.NODES - 1:
            below, held, number = below + held, 0, number + 1
    return counts, number + 1


@helper
def _fit(
    plan: Record, screen: Record, work: Array, index: Array, n: int, rough: Array, table: Array
) -> None:
    """Trimmed means and variances per bin of the state; leaves the residuals z in ``work``."""
    x, d, mean, weight, z = work[_X], work[_D], work[_MEAN], work[_WEIGHT], work[_Z]
    cell = index[_CELL, :n]
    bin_of, nodes = _bins(cell, plan.cells)
    screen.nodes = nodes
    counts = np.zeros(nodes)
    for c in range(plan.cells):
        table[c, L.INTERCEPT] = table[c, L.SLOPE] = table[c, L.PRECISION] = 0.0
    for turn in range(3):
        sums = np.zeros((nodes, 6))
        for i in range(n):
            c = unsigned(cell[i])
            r = (d[i] - (table[c, L.INTERCEPT] + table[c, L.SLOPE] * x[i]) * mean[i]) * weight[i]
            size = abs(r) * table[c, L.PRECISION]
            keep = index[_KEEP, i] > 0 if turn == 0 else size < 3.9 and index[_KEEP, i] >= 0
            # A left-out increment keeps a trace of weight, so that no bin is empty.
            h, r = (mean[i] * weight[i], r) if keep else (1e-4, 0.0)
            b = unsigned(bin_of[c])
            sums[b, 0] += keep
            sums[b, 1] += h * h
            sums[b, 2] += h * h * x[i]
            sums[b, 3] += h * d[i] * weight[i] if keep else 0.0
            sums[b, 4] += h * r
            sums[b, 5] += r * r
        floor = 0.0
        for b in range(nodes):
            floor += 1e-14 * sums[b, 5] / n
        floor = floor if floor > 0 else 1e-14 / plan.inverse**2
        for b in range(nodes):
            counts[b] = sums[b, 0] + 1e-8
            rough[b, 0], rough[b, 1] = sums[b, 2] / sums[b, 1], sums[b, 3] / sums[b, 1]
            scatter = (sums[b, 5] - sums[b, 4] ** 2 / sums[b, 1]) / max(counts[b] - 1, 1.0)
            if scatter > floor or turn == 0:  # Trimming must not leave only ties.
                rough[b, 2] = math.log(max(scatter, floor))
        _slopes(screen, rough, counts)
        tabulate(plan, screen, rough, table)
    for i in range(n):
        c = unsigned(cell[i])
        r = d[i] - (table[c, L.INTERCEPT] + table[c, L.SLOPE] * x[i]) * mean[i]
        z[i] = r * weight[i] * table[c, L.PRECISION] if index[_KEEP, i] >= 0 else 0.0


@helper
def _slopes(screen: Record, rough: Array, counts: Array) -> None:
    n = sx = sxx = sm = sxm = local = 0.0
    reach = counts.size // 8 + 1
    for b in range(counts.size):
        x, m, w = rough[b, 0], rough[b, 1], counts[b]
        n, sx, sxx, sm, sxm = n + w, sx + w * x, sxx + w * x * x, sm + w * m, sxm + w * x * m
        j, k = max(b - reach, 0), min(b + reach, counts.size - 1)
        if k > j:
            local += w * (rough[k, 1] - rough[j, 1]) / (rough[k, 0] - rough[j, 0])
    screen.slope = (sxm - sx * sm / n) / (sxx - sx * sx / n) if counts.size > 1 else 0.0
    screen.local_slope, screen.pull = local / n, 0.0
    for b in range(counts.size):
        screen.pull += (counts[b] * (rough[b, 1] - sm / n) ** 2 * math.exp(-rough[b, 2]) - 1) / n
