"""The pass: one compiled sweep over a block, which adds its increments to the sums.

Each path streams through a small buffer that holds its valid observations. Vectorised loops
work out cells and residuals for the buffer, and a scalar loop scatters them.

An increment is judged together with its neighbours, so a block leaves those near an open end
alone and hands on its edges. Sweeping the joined edges of adjacent blocks finishes the job. A
label says which is which: g ≥ 0 is an increment of group g that is still to be added, -2 - g
one that has been, and -1 one in no group.
"""

import math

import numpy as np

from xdiff._jit import add_row, helper, kernel
from xdiff._moments import layout as L
from xdiff._moments.cells import cell_of, class_of, step_factors, step_of
from xdiff._types import Array, Record

_BUFFER = 640
_X, _TICK, _STEP, _R, _Z, _WEIGHT, _MEAN = range(7)
_LABEL, _CELL, _CLASS = range(3)


@kernel
def sweep(
    values: Array,
    ticks: Array,
    labels: Array,
    first_tick: int,
    ends: tuple[bool, bool, bool],
    plans: Array,
    screens: Array,
    tables: Array,
    breaks: Array,
    guesses: Array,
    sums: Array,
    totals: Array,
    extents: Array,
    edges: Array,
) -> None:
    """Add a (series, path, time) block to ``sums``, ``totals`` and ``extents``.

    ``ends`` says whether the paths start here, whether they end here, and whether these are
    data rather than joined edges. With ``breaks``, the sums are the papers' power sums.
    """
    closed_left, closed_right, fresh = ends
    work = np.zeros((7, _BUFFER))
    index = np.zeros((3, _BUFFER), np.int32)
    length = values.shape[2]
    for s in range(values.shape[0]):
        plan = plans[s]
        if plan.status:
            continue
        factors = step_factors(plan)
        own, total, extent = sums[s].reshape(-1, L.LANES), totals[s], extents[s]
        for p in range(values.shape[1]):
            row = values[s, p]
            times = ticks[s % ticks.shape[0], p % ticks.shape[1]]
            marks = labels[s % labels.shape[0], p % labels.shape[1]]
            held = position = handed = np.int64(0)
            while position < length:
                kept = held
                while position < length and held < _BUFFER - 64:
                    stop = min(length, position + _BUFFER - held)
                    held = _fill(
                        row, times, marks, position, stop, first_tick, work, index, held, total
                    )
                    position = stop
                if fresh:
                    total[0, L.VALUES] += held - kept
                low = np.int64(0 if kept == 0 and closed_left else L.HALO)
                high = held - 1 - (0 if position == length and closed_right else L.HALO)
                if high > low:
                    _steps(plan, work, held)
                    if breaks.size:
                        _powers(plan, breaks, guesses, work, index, low, high, sums[s], total)
                    else:
                        _residuals(plan, factors, tables[s], work, index, held, labels.size > 0)
                        _scatter(
                            plan, screens[s], tables[s], work, index, low, high, held, own,
                            sums.shape[3], total, extent,
                        )  # fmt: skip
                if closed_left and closed_right and kept == 0 and held > 1:
                    total[0, L.PATHS] += 1
                # The first and the last EDGE observations are handed on, or kept for next time.
                head = min(held, L.EDGE) if kept == 0 else 0
                tail = max(held - L.EDGE, head if position == length else 0)
                for j in range(head + held - tail if edges.size or position < length else 0):
                    i = j if j < head else tail + j - head
                    label = index[_LABEL, i]
                    label = -2 - label if low <= i < high and label >= 0 else label
                    if j >= head and position < length:
                        work[_X, i - tail], work[_TICK, i - tail] = work[_X, i], work[_TICK, i]
                        index[_LABEL, i - tail] = label
                    elif edges.size:
                        edges[0, s, p, handed] = work[_X, i]
                        edges[1, s, p, handed] = work[_TICK, i]
                        edges[2, s, p, handed] = label
                        handed += 1
                held -= tail


@helper
def _fill(
    row: Array,
    times: Array,
    marks: Array,
    start: int,
    stop: int,
    first_tick: int,
    work: Array,
    index: Array,
    held: int,
    total: Array,
) -> int:
    """Append the valid observations of row[start:stop] to the buffer; return its new length."""
    x, tick, label = work[_X, held:], work[_TICK, held:], index[_LABEL, held:]
    row, times, marks = row[start:stop], times[start:stop], marks[start:stop]
    invalid = 0
    for i in range(row.size):
        x[i] = row[i]
        tick[i] = first_tick + start + i
        label[i] = 0
        invalid += (row[i] - row[i] != 0.0) | (row[i] == L.FILL)
    for i in range(times.size):
        tick[i] = times[i]
        invalid += times[i] != times[i]
    for i in range(marks.size):
        label[i] = marks[i]
    if not invalid:
        return held + row.size
    count = np.uint64(0)
    infinite = 0
    for i in range(row.size):
        value, time = x[i], tick[i]
        x[count], tick[count], label[count] = value, time, label[i]
        count += np.uint64((value - value == 0.0) & (value != L.FILL) & (time == time))
        infinite += abs(value) == np.inf
    total[0, L.INFINITE] += infinite
    return held + np.int64(count)  # type: ignore[return-value]


@helper
def _steps(plan: Record, work: Array, held: int) -> None:
    per_tick, limit, flat = 1 / plan.usual, plan.limit, plan.flat
    tick, step = work[_TICK], work[_STEP]
    for i in range(held - 1):
        step[i] = step_of(tick[i + 1] - tick[i], per_tick, limit, flat)
    step[held - 1] = 0.0


@helper
def _residuals(
    plan: Record, factors: Array, table: Array, work: Array, index: Array, held: int, grouped: bool
) -> None:
    x, step, r, z, weight, mean = (
        work[_X],
        work[_STEP],
        work[_R],
        work[_Z],
        work[_WEIGHT],
        work[_MEAN],
    )
    label, cell, kind = index[_LABEL], index[_CELL], index[_CLASS]
    centre, inverse, gain, offset = plan.centre, plan.inverse, plan.gain, plan.offset
    last, width, nugget = plan.cells - 1.0, table.shape[1], plan.nugget
    for i in range(held):
        cell[i] = cell_of((x[i] - centre) * inverse, gain, offset, last)
        mean[i] = step[i]
        weight[i] = 1.0 if step[i] > 0 else 0.0
        kind[i] = 0
    if plan.classes > 1:
        for i in range(held):
            kind[i] = class_of(step[i])
        for i in range(held):
            k = np.uint32(kind[i])
            mean[i] = step[i] * factors[0, k]
            z[i] = nugget + (1 - nugget) * step[i] * factors[1, k]
        for i in range(held):
            weight[i] /= math.sqrt(z[i])
    rows = table.reshape(-1, 4)
    for i in range(held - 1):
        c = np.uint64(cell[i])
        if grouped:
            c += np.uint64(max(label[i], -2 - label[i], 0) * width)
        r[i] = (
            x[i + 1] - x[i] - (rows[c, L.INTERCEPT] + rows[c, L.SLOPE] * (x[i] - centre)) * mean[i]
        )
        weight[i] *= rows[c, L.PRECISION]
        z[i] = r[i] * weight[i]
    z[held - 1] = 0.0


@helper
def _scatter(
    plan: Record,
    screens: Array,
    table: Array,
    work: Array,
    index: Array,
    low: int,
    high: int,
    held: int,
    sums: Array,
    classes: int,
    total: Array,
    extent: Array,
) -> None:
    """Add the increments from low to high to the sums of their cells, one run of a label at a time."""
    width, centre = table.shape[1], plan.centre
    start = low
    while start < high:
        g = index[_LABEL, start]
        label = index[_LABEL, start:high]
        same = 0
        for i in range(min(label.size, 8)):
            same += label[i] == g
        if same == 8:
            same = 0
            for i in range(label.size):
                same += label[i] == g
        count = same
        if count < label.size:
            count = 1
            while label[count] == g:
                count += 1
        if g >= 0:
            x, step, r = work[_X, start:], work[_STEP, start:], work[_R, start:]
            z, weight = work[_Z, start:], work[_WEIGHT, start:]
            cell, kind = index[_CELL, start:], index[_CLASS, start:]
            cut, base = screens[g].cut, g * L.TIERS * classes * width
            least, most = extent[g, L.LOW], -extent[g, L.MINUS_HIGH]
            for i in range(count):
                row = base + kind[i] * width + cell[i]
                if step[i] == 0.0:
                    total[g, L.GAPS] += 1
                    continue
                if abs(z[i]) > cut:
                    tier = _judge(
                        screens[g], table[g], work, index, start + i, held, total[g], extent[g]
                    )
                    if tier < 0:
                        continue
                    row += tier * classes * width
                here, there, length = x[i], x[i + 1], step[i]
                if (min(here, there) < least) | (max(here, there) > most):
                    least, most = min(least, here, there), max(most, here, there)
                follows = step[i + 1] if abs(z[i + 1]) < 25.0 else 0.0
                move = x[i + 2] - there if follows > 0.0 else 0.0
                state = (here - centre) * length
                terms = (1.0, length, length * length, state, r[i], r[i] * r[i], move, follows)
                add_row(sums, row, 1.0, terms)
            extent[g, L.LOW], extent[g, L.MINUS_HIGH] = least, -most

            pairs = products = squares = weights = 0.0
            for i in range(count):
                paired = (step[i] * step[i + 1] > 0.0) & (abs(z[i]) < cut) & (abs(z[i + 1]) < cut)
                pairs += 1.0 if paired else 0.0
                products += z[i] * z[i + 1] if paired else 0.0
                squares += z[i] * z[i] if paired else 0.0
                weights += weight[i] * weight[i + 1] if paired else 0.0
            total[g, L.PAIRS] += pairs
            total[g, L.PAIR_ZZ] += products
            total[g, L.PAIR_Z2] += squares
            total[g, L.PAIR_WEIGHT] += weights
        start += count


@helper
def _judge(
    screen: Record,
    table: Array,
    work: Array,
    index: Array,
    i: int,
    held: int,
    total: Array,
    extent: Array,
) -> int:
    """The tier of an increment that is large for its state, or -1 for a spike."""
    x, step, z = work[_X], work[_STEP], work[_Z]
    extent[L.RAW_LOW] = min(extent[L.RAW_LOW], x[i], x[i + 1])
    extent[L.RAW_MINUS_HIGH] = min(extent[L.RAW_MINUS_HIGH], -x[i], -x[i + 1])
    size, move = abs(z[i]), x[i + 1] - x[i]
    around = first = second = count = 0.0
    undone = False
    for j in range(max(i - L.HALO, 0), min(i + L.HALO + 1, held - 1)):
        if j != i and step[j] > 0.0:
            around += abs(z[j])
            count += 1
            second = max(second, min(first, abs(z[j])))
            first = max(first, abs(z[j]))
            if abs(j - i) == 1 or size > 50:
                undone |= abs(x[j + 1] - x[j] + move) < 0.2 * abs(move)
    # The neighbours' variance, without the largest two, which may be jumps themselves.
    local = ((around - first - second) / (0.69 * (count - 2))) ** 2 if count >= 6 else 1.0
    trust = 1.0 if local > 3.0 else screen.trust
    size /= math.sqrt(max(1.0, 1.0 + trust * (local - 1.0)))
    if size <= screen.cut:
        return L.CORE
    at_end = i == 0 or step[i - 1] == 0.0 or step[i + 1] == 0.0
    if (undone and size > 7.0) or (at_end and size > 2 * L.HUGE_Z):
        total[L.SPIKES] += 1
        return -1

    here, there = index[_CELL, i], index[_CELL, i + 1]
    place = min(int(math.log(size / screen.cut) / math.log(L.SIZE_RATIO)), L.SIZES - 1)
    total[L.HISTOGRAM + (2 * int(table[here, L.ZONE]) + (z[i] > 0)) * L.SIZES + place] += 1
    # A diffusion may take a long step into states where it is more volatile.
    widest = min(table[here, L.PRECISION], table[there, L.PRECISION])
    widest = min(widest, table[(here + there) // 2, L.PRECISION])
    clear = size * widest / table[here, L.PRECISION]
    if clear > screen.cut + 1.0:
        total[L.CLEAR] += 1
        total[L.CLEAR_Z2] += size * size
        total[L.CLEAR_HUGE] += clear > L.HUGE_Z
    return L.HUGE if clear > L.HUGE_Z else L.LARGE


@helper
def _powers(
    plan: Record,
    breaks: Array,
    guesses: Array,
    work: Array,
    index: Array,
    low: int,
    high: int,
    sums: Array,
    total: Array,
) -> None:
    """Add Chebyshev polynomials of the position within the cell, times each series.

    ``sums`` is (group, 1, cell, order, lane); its last cell takes the states outside the breaks.
    """
    x, step, label = work[_X, low:], work[_STEP, low:], index[_LABEL, low:]
    cells, order = sums.shape[2], sums.shape[3]
    rows = sums.reshape(-1, L.LANES)
    start, width, slots = plan.start, plan.width, guesses.size - 1.0
    for i in range(high - low):
        g = label[i]
        if g < 0:
            continue
        if step[i] == 0.0:
            total[g, L.GAPS] += 1
            continue
        place = (x[i] - start) / width
        cell, t = np.uint64(cells - 1), 0.0
        if 0.0 <= place <= 1.0:
            cell = np.uint64(guesses[np.uint64(place * slots)])
            while place >= breaks[cell, 1]:
                cell += np.uint64(1)
            t = (place - breaks[cell, 0]) * breaks[cell, 2] - 1.0
        move = x[i + 1] - x[i]
        square = move * move / step[i]
        square_bias = move_bias = 0.0
        if step[i + 1] > 0.0:
            both, share = x[i + 2] - x[i], 1.0 / (step[i] + step[i + 1])
            square_bias, move_bias = both * both * share - square, both * share * step[i] - move
        terms = (1.0, step[i], move, move * move, square, square * square, square_bias, move_bias)
        row = (g * cells + np.int64(cell)) * order
        before, now = t, 1.0
        for k in range(order):
            add_row(rows, row + k, now, terms)
            before, now = now, 2.0 * t * now - before
