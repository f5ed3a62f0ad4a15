"""The pass: one compiled sweep over a block, which adds its increments to the sums.

Each path streams through a small buffer that holds its valid observations. Vectorised loops
work out cells and residuals for the buffer, and scatter them eight at a time.

An increment is judged together with its neighbours, so a block leaves those near an open end
alone and hands on its edges. Sweeping the joined edges of adjacent blocks finishes the job. A
label says which is which: g ≥ 0 is an increment of group g that is still to be added, -2 - g
one that has been, and -1 one in no group.
"""

import math

import numpy as np

from xdiff._jit import borrowing, kernel
from xdiff._moments import layout as L
from xdiff._moments.cells import cell_of, class_of, step_factors, step_of, undoes
from xdiff._simd import (
    WIDTH,
    lanes,
    load,
    load_between,
    look_up,
    prefetch,
    root,
    scatter,
    size_of,
    store,
    total_of,
    where,
)
from xdiff._types import Array, Record, signed, unsigned

_BUFFER = 1280
_X, _TICK, _STEP, _R, _Z, _WEIGHT, _USED = range(7)
_LABEL, _CELL, _CLASS, _ROW, _PLACE = range(5)
#: The shape of the zeros that a sweep works in. Vectors read a little beyond the buffer.
WORK = (7, _BUFFER + 2 * WIDTH)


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
    work: Array,
) -> None:
    """Add a (series, path, time) block to ``sums``, ``totals`` and ``extents``.

    ``ends`` says whether the paths start here, whether they end here, and whether these are
    data rather than joined edges. With ``breaks``, the sums are the papers' power sums.
    """
    closed_left, closed_right, fresh = ends
    index = np.zeros((5, work.shape[1]), np.int32)
    length = values.shape[2]
    for s in range(values.shape[0]):
        plan = plans[s]
        if plan.status:
            continue
        factors = step_factors(plan)
        own, total, extent = sums[s], totals[s], extents[s]
        for p in range(values.shape[1]):
            row = values[s, p]
            times = ticks[s % ticks.shape[0], p % ticks.shape[1]]
            marks = labels[s % labels.shape[0], p % labels.shape[1]]
            held = position = handed = signed(0)
            while position < length:
                kept = held
                while position < length and held < _BUFFER - 48:
                    stop = min(length, position + _BUFFER - held)
                    held = _fill(
                        row, times, marks, position, stop, first_tick, work, index, held, total
                    )
                    position = stop
                if fresh:
                    total[0, L.VALUES] += held - kept
                low = signed(0 if kept == 0 and closed_left else L.HALO)
                high = held - 1 - (0 if position == length and closed_right else L.HALO)
                if high > low:
                    _steps(plan, work, held)
                    if breaks.size:
                        _powers(plan, breaks, guesses, work, index, low, high, own, total)
                    else:
                        _residuals(plan, factors, tables[s], work, index, held, labels.size > 0)
                        _runs(
                            plan, screens[s], tables[s], work, index, (low, high, held),
                            row[position:], own, total, extent,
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


@borrowing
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
    count = unsigned(0)
    infinite = 0
    for i in range(row.size):
        value, time = x[i], tick[i]
        x[count], tick[count], label[count] = value, time, label[i]
        count += unsigned((value - value == 0.0) & (value != L.FILL) & (time == time))
        infinite += abs(value) == np.inf
    total[0, L.INFINITE] += infinite
    return held + signed(count)


@borrowing
def _steps(plan: Record, work: Array, held: int) -> None:
    per_tick, limit, flat = 1 / plan.usual, plan.limit, plan.flat
    tick, step = work[_TICK], work[_STEP]
    for i in range(held - 1):
        step[i] = step_of(tick[i + 1] - tick[i], per_tick, limit, flat)
    step[held - 1] = 0.0


@borrowing
def _residuals(
    plan: Record, factors: Array, table: Array, work: Array, index: Array, held: int, grouped: bool
) -> None:
    """Each increment's cell, its row of the sums, its residual r, and z."""
    x, step, r, z, weight = work[_X], work[_STEP], work[_R], work[_Z], work[_WEIGHT]
    label, cell, kind, row = index[_LABEL], index[_CELL], index[_CLASS], index[_ROW]
    centre, inverse, gain, offset = plan.centre, plan.inverse, plan.gain, plan.offset
    last, width, nugget, uneven = plan.cells - 1.0, table.shape[1], plan.nugget, plan.classes > 1
    padded, place = (held + WIDTH - 1) // WIDTH * WIDTH, index[_PLACE] if grouped else cell
    for i in range(padded):
        row[i] = cell[i] = cell_of((x[i] - centre) * inverse, gain, offset, last)
    for i in range(padded if grouped else 0):
        place[i] = cell[i] + max(label[i], -2 - label[i], 0) * width
    for i in range(padded if uneven else 0):
        kind[i] = class_of(step[i])
        row[i] += kind[i] * width
    for i in range(0, held, WIDTH):
        intercept, slope, precision, _ = look_up(table, place, i)
        here, length = load(x, i), load(step, i)
        mean = (intercept + slope * (here - centre)) * length
        if uneven:
            of_mean, of_variance, _, _ = look_up(factors, kind, i)
            mean *= of_mean
            precision /= root(nugget + (1 - nugget) * length * of_variance)
        residual = where(length, load(x, i + 1) - here - mean)
        store(r, i, residual)
        store(z, i, residual * precision)
        store(weight, i, precision)


@borrowing
def _runs(
    plan: Record,
    screens: Array,
    table: Array,
    work: Array,
    index: Array,
    bounds: tuple[int, int, int],
    upcoming: Array,
    sums: Array,
    total: Array,
    extent: Array,
) -> None:
    """Add the increments from low to high, one run of equal labels at a time."""
    x, step, z, used, label = work[_X], work[_STEP], work[_Z], work[_USED], index[_LABEL]
    (start, high, held), per_tier = bounds, sums.shape[2] * sums.shape[3]
    changes = 0
    for own in label[start:high]:
        changes |= own ^ label[start]
    while start < high:
        g, stop = label[start], start + 1 if changes else high
        while stop < high and label[stop] == g:
            stop += 1
        if g >= 0:
            cut, least, most = screens[g].cut, extent[g, L.LOW], -extent[g, L.MINUS_HIGH]
            first = start // WIDTH * WIDTH
            gaps, unusual = _mark(cut, least, most, work, first, start, stop)
            for i in range(start, stop if unusual or abs(z[max(start - 1, 0)]) > cut else 0):
                if abs(z[i]) > cut or (abs(z[max(i - 1, 0)]) > cut and step[i]):
                    tier = _judge(screens[g], table[g], work, index, i, held, total[g], extent[g])
                    index[_ROW, i] += max(tier, 0) * per_tier
                    used[i] = step[i] if tier >= 0 else 0.0
                if (min(x[i], x[i + 1]) < least or max(x[i], x[i + 1]) > most) and used[i]:
                    least, most = min(least, x[i], x[i + 1]), max(most, x[i], x[i + 1])
            extent[g, L.LOW], extent[g, L.MINUS_HIGH] = least, -most
            total[g, L.GAPS] += gaps
            _add(plan.centre, cut, work, index[_ROW], first, stop, upcoming, sums[g], total[g])
        start = stop


@borrowing
def _mark(
    cut: float, least: float, most: float, work: Array, first: int, start: int, stop: int
) -> tuple[float, bool]:
    """Note the steps of a run as used. Count its gaps; say if any of it is large or extreme."""
    x, step, z, used = work[_X], work[_STEP], work[_Z], work[_USED]
    middle, reach = (least + most) / 2, (most - least) / 2
    steps = usual = lanes(0.0)
    for i in range(first, stop, WIDTH):
        length = load_between(step, i, start, stop)
        store(used, i, length)
        steps += length > 0.0
        inside = where(size_of(load(x, i) - middle) < reach, size_of(load(z, i)) <= cut)
        usual += where(length, inside)
    # The end of an increment is the start of the next, unless that is a gap or in another run.
    count = total_of(steps)
    return stop - start - count, total_of(usual) < stop - start or not least <= x[stop] <= most


@borrowing
def _add(
    centre: float,
    cut: float,
    work: Array,
    row: Array,
    first: int,
    stop: int,
    upcoming: Array,
    sums: Array,
    total: Array,
) -> None:
    """Add the used increments of a run to the sums of their cells, and to the lag-one totals."""
    x, step, r, z, weight = work[_X], work[_STEP], work[_R], work[_Z], work[_WEIGHT]
    used = work[_USED]
    pairs = products = squares = weights = lanes(0.0)
    for i in range(first, stop, WIDTH):
        prefetch(upcoming, i)
        length, here, there = load(used, i), load(z, i), load(z, i + 1)
        one, residual = length > 0.0, where(length, load(r, i))
        follows = where(length, where(size_of(there) < 25.0, load(step, i + 1)))
        move = where(follows, load(x, i + 2) - load(x, i + 1))
        state = where(length, (load(x, i) - centre) * length)
        terms = (one, length, length * length, state, residual, residual * residual, move, follows)
        scatter(sums, row, i, terms)
        paired = where(follows, where(size_of(there) <= cut, size_of(here) <= cut))
        here = where(paired, here)
        pairs, products, squares = (
            pairs + paired,
            products + here * where(paired, there),
            squares + here * here,
        )
        weights += where(paired, load(weight, i) * load(weight, i + 1))
    total[L.PAIRS] += total_of(pairs)
    total[L.PAIR_ZZ] += total_of(products)
    total[L.PAIR_Z2] += total_of(squares)
    total[L.PAIR_WEIGHT] += total_of(weights)


@borrowing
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
                undone |= undoes(x[j + 1] - x[j], move)
    # The neighbours' variance, without the largest two, which may be jumps themselves.
    local = ((around - first - second) / (0.69 * (count - 2))) ** 2 if count >= 6 else 1.0
    trust = 1.0 if local > 3.0 else screen.trust
    size /= math.sqrt(max(1.0, 1.0 + trust * (local - 1.0)))
    here, there = index[_CELL, i], index[_CELL, i + 1]
    landing = table[there, L.PRECISION] / table[here, L.PRECISION]
    at_end = i == 0 or step[i - 1] == 0.0 or step[i + 1] == 0.0
    # The way back from a spike is measured where it lands.
    if (undone and size * max(landing, 1.0) > 7.0) or (at_end and size > 2 * L.HUGE_Z):
        total[L.SPIKES] += 1
        return -1
    if size <= screen.cut:
        return L.CORE

    place = min(int(math.log(size / screen.cut) / math.log(L.SIZE_RATIO)), L.SIZES - 1)
    total[L.HISTOGRAM + (2 * int(table[here, L.ZONE]) + (z[i] > 0)) * L.SIZES + place] += 1
    # A diffusion may take a long step into states where it is more volatile.
    midway = table[(here + there) // 2, L.PRECISION] / table[here, L.PRECISION]
    clear = size * min(6 / (1 + 4 / midway + 1 / landing), 1.0)
    if max(2 * screen.pull, -screen.local_slope) > 0.05:  # A coarse step blurs the rough fit.
        clear = size * min(midway, landing, 1.0)
    if clear > screen.cut + 1.0:
        total[L.CLEAR] += 1
        total[L.CLEAR_Z2] += size * size
        total[L.CLEAR_HUGE] += clear > L.HUGE_Z
    return L.HUGE if clear > L.HUGE_Z else L.LARGE


@borrowing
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
    start, width, slots = plan.start, plan.width, guesses.size - 1.0
    places, squares, square_biases, move_biases = work[_R], work[_Z], work[_WEIGHT], work[_USED]
    for i in range(0, high - low, WIDTH):
        here, length, following = load(x, i), load(step, i), load(step, i + 1)
        move, both, share = load(x, i + 1) - here, load(x, i + 2) - here, 1.0 / (length + following)
        square = move * move / length
        store(places, i, (here - start) / width)
        store(squares, i, square)
        store(square_biases, i, where(following, both * both * share - square))
        store(move_biases, i, where(following, both * share * length - move))
    for i in range(high - low):
        g, place = label[i], places[i]
        if g < 0:
            continue
        if step[i] == 0.0:
            total[g, L.GAPS] += 1
            continue
        cell, t = unsigned(cells - 1), 0.0
        if 0.0 <= place <= 1.0:
            cell = unsigned(guesses[unsigned(place * slots)])
            cell += unsigned(place >= breaks[cell, 1])  # No branch is needed for most.
            while place >= breaks[cell, 1]:
                cell += unsigned(1)
            t = (place - breaks[cell, 0]) * breaks[cell, 2] - 1.0
        move, square = x[i + 1] - x[i], squares[i]
        terms = lanes(
            (
                1.0,
                step[i],
                move,
                move * move,
                square,
                square * square,
                square_biases[i],
                move_biases[i],
            )
        )
        first = (g * cells + signed(cell)) * order * WIDTH
        before, now = t, 1.0
        for k in range(first, first + 8 * WIDTH, WIDTH):  # A fixed count is unrolled.
            store(sums, k, load(sums, k) + now * terms)
            before, now = now, 2.0 * t * now - before
        for k in range(first + 8 * WIDTH, first + order * WIDTH, WIDTH):
            store(sums, k, load(sums, k) + now * terms)
            before, now = now, 2.0 * t * now - before
