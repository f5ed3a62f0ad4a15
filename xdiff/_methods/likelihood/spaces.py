"""The splines on which the solver works, and the model that joins them to the data."""

import math
from typing import NamedTuple

import numpy as np

from xdiff._jit import helper
from xdiff._methods.algebra import cholesky, product, solved, transposed
from xdiff._methods.likelihood import data as D
from xdiff._methods.likelihood import model as M
from xdiff._splines import spline_values
from xdiff._types import Array, Record


class Space(NamedTuple):
    """A cubic spline, described at its Greville points."""

    breaks: Array
    design: Array
    #: Maps a row of values at those points to a row of coefficients.
    interpolate: Array
    axes: Array
    mass: Array
    #: The rough variance and the rough mean there.
    rough: Array


@helper
def make_space(table: Array, knots: int, warp: tuple[float, float], data: Array) -> Space:
    breaks, size = D.spaced(table, knots), knots + 3
    points, axes = np.zeros(size), np.empty((2, size))
    low, high = table[0], table[-1]
    for j in range(size):
        for k in range(3):
            points[j] += breaks[min(max(j - k, 0), knots)] / 3
        axes[0, j] = D.warped(points[j], warp, low, high)
        axes[1, j] = min(max((points[j] - low) / (high - low), 0.0), 1.0)
    values, first = spline_values(breaks, 3, points)
    design = np.zeros((size, size))
    for j in range(size):
        for k in range(4):
            design[j, first[j] + k] = values[j, k]
    across = transposed(design)
    interpolate = transposed(solved(cholesky(product(across, design), 0.0)[0], across))

    # Where there are no cells, the nearest ones speak, with a weight that fades with distance.
    interval, along = D.locate(points, data[D.X])
    mass, sums, total = np.zeros(size), np.zeros((3, size)), 0.0
    for c in range(data.shape[1]):
        logged = math.log(data[D.ROUGH, c])
        for j, share in ((interval[c], 1 - along[c]), (interval[c] + 1, along[c])):
            weight = share * data[D.TIME, c]
            mass[j], total = mass[j] + weight, total + weight
            sums[0, j] += weight * logged
            sums[1, j] += weight * data[D.ROUGH_MEAN, c]
            sums[2, j] += weight
    for turn in range(2 * size - 2):
        j, k = (turn + 1, turn) if turn < size - 1 else (2 * size - 3 - turn, 2 * size - 2 - turn)
        for row in range(3):
            sums[row, j] += 0.2 * sums[row, k]
    rough = np.empty((2, size))
    for j in range(size):
        rough[0, j], rough[1, j] = math.exp(sums[0, j] / sums[2, j]), sums[1, j] / sums[2, j]
        mass[j] = (mass[j] / total + 1e-4 / size) / (1 + 1e-4)
    return Space(breaks, design, interpolate, axes, mass, rough)


@helper
def make_model(
    data: Array, steps: Array, table: Array, spaces: tuple[Space, Space], out: Record
) -> M.Model:
    nodes = D.spaced(table, max(2 * out.knots, 24))
    size, count = nodes.size, data.shape[1]
    interval, along = D.locate(nodes, data[D.X])
    points = np.empty(size + count)
    for i in range(size + count):
        points[i] = nodes[i] if i < size else data[D.X, i - size]

    classes, row, first, time = np.zeros((steps.shape[0], 4)), 0, 0, 0.0
    for k in range(steps.shape[0]):
        out.nobs, time = out.nobs + steps[k, 0], time + steps[k, 1]
    for k in range(steps.shape[0]):
        if steps[k, 0]:
            last = first
            while last < count and data[D.CLASS, last] == k:
                last += 1
            classes[row, M.FIRST], classes[row, M.LAST] = first, last
            # Longer steps weigh more in the sums, so they do in their typical length.
            classes[row, M.STEP], classes[row, M.SHARE] = (
                steps[k, 2] / steps[k, 1],
                steps[k, 1] / time,
            )
            row, first = row + 1, last
    out.step = time / out.nobs

    fine, span = spaces[0], table[-1] - table[0]
    level = mean = square = variance = moving = 0.0
    for j in range(fine.mass.size):
        level += fine.mass[j] * math.log(fine.rough[0, j])
        mean += fine.mass[j] * fine.axes[1, j] * span
        square += fine.mass[j] * (fine.axes[1, j] * span) ** 2
        variance += fine.mass[j] * fine.rough[0, j]
        moving += fine.mass[j] * fine.rough[1, j] ** 2
    # The drift that would hold the data together, or the one that they show beyond their noise.
    unit = math.sqrt(
        variance**2 / (4 * (square - mean**2))
        + max(moving - 2 * fine.mass.size * variance / time, 0.0)
    )
    level = math.exp(level)
    floor, knee = np.zeros(size), np.inf
    for i in range(size):
        j = i * (fine.mass.size - 1) // (size - 1)
        for k in range(max(j - 2, 0), min(j + 4, fine.mass.size)):
            floor[i] = max(floor[i], 0.005 * fine.rough[0, k] + 1e-9 * variance)
        knee = min(knee, floor[i] / level)
    eta, beta = spline_values(fine.breaks, 3, points), spline_values(spaces[1].breaks, 3, points)
    return M.Model(
        data, classes[:row], nodes, interval, along, np.zeros(count), np.zeros((count, 4)), floor,
        eta, beta, fine.mass.size, level, unit, knee, out.step,
    )  # fmt: skip
