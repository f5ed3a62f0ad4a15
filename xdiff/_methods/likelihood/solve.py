"""The posterior of σ² and b for each series and group, on a rich cubic spline."""

import math
from typing import NamedTuple

import numpy as np

from xdiff._jit import helper, kernel
from xdiff._methods.likelihood import data as D
from xdiff._methods.likelihood import model as M
from xdiff._methods.likelihood.algebra import cholesky, dot, product, transposed, whitened
from xdiff._methods.likelihood.posterior import Posterior, posterior
from xdiff._methods.likelihood.priors import Catalogue, Priors, make_priors
from xdiff._moments import layout as L
from xdiff._splines import spline_values
from xdiff._types import Array, Record

#: What the solver reports beside the coefficients. It reads ``knots`` and ``overfit``.
SOLVED = np.dtype(
    [
        ("knots", "i8"),  # intervals for σ², or 0 to skip the series; b gets half as many
        ("overfit", "f8"),
        ("nobs", "f8"),
        ("step", "f8"),
        ("llf", "f8"),
        ("edf", "f8", 2),
        ("warp", "f8", D.WARP),
        ("jump_variance", "f8", D.WARP),
    ]
)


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


@kernel
def solve_all(
    plans: Array,
    observed: Array,
    sums: Array,
    tables: Array,
    extents: Array,
    known: Catalogue,
    finite_step: bool,
    solved: Array,
    means: Array,
    covariances: Array,
) -> None:
    for s in range(solved.shape[0]):
        for g in range(solved.shape[1]):
            plan, seen, out = plans[s], observed[s, g], solved[s, g]
            if not out.knots:
                continue
            cells, first, last = D.occupied(sums[s, g], tables[s, g])
            data, steps = D.gather(plan, seen, sums[s, g], tables[s, g], first, last, out.overfit)
            low, high = (
                extents[s, g, L.LOW] - plan.centre,
                -extents[s, g, L.MINUS_HIGH] - plan.centre,
            )
            if cells.shape[1] < 2:
                out.knots = 0
                continue
            # A glitch may end a path or sit in a cell that was left out; it must not set the range.
            reach = cells[0, -1] - cells[0, 0]
            if cells[0, 0] - low > reach + 25 / tables[s, g, first, L.PRECISION]:
                low = cells[0, 0] - 0.01 * reach
            if high - cells[0, -1] > reach + 25 / tables[s, g, last, L.PRECISION]:
                high = cells[0, -1] + 0.01 * reach
            warp = D.choose_warp(cells, low, high)
            table = D.knot_table(cells, warp, low, high)
            spaces = (
                _space(table, out.knots, warp, data),
                _space(table, out.knots // 2, warp, data),
            )
            model = _model(seen, data, steps, table, spaces, out)
            for j in range(D.WARP):
                out.warp[j] = table[j]
            if seen.jumps:
                _fit_jumps(model, spaces[1], known, seen, out)
            _fit(model, spaces, known, seen, finite_step, out, means[s, g], covariances[s, g])


@helper
def _space(table: Array, knots: int, warp: tuple[float, float], data: Array) -> Space:
    breaks, size = D.spaced(table, knots), knots + 3
    points, axes = np.zeros(size), np.empty((2, size))
    low, high = table[0], table[-1]
    for j in range(size):
        for k in range(3):
            points[j] += breaks[min(max(j - k, 0), knots)] / 3
        axes[0, j] = D.warped(points[j], warp, low, high)
        axes[1, j] = min(max((points[j] - low) / (high - low), 0.0), 1.0)
    values, first = spline_values(breaks, np.int64(3), points)  # type: ignore[arg-type]
    design, identity = np.zeros((size, size)), np.zeros((size, size))
    for j in range(size):
        identity[j, j] = 1.0
        for k in range(4):
            design[j, first[j] + k] = values[j, k]
    root = whitened(cholesky(product(transposed(design), design), 0.0)[0], identity)
    interpolate = product(design, product(transposed(root), root))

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
def _model(
    seen: Record, data: Array, steps: Array, table: Array, spaces: tuple[Space, Space], out: Record
) -> M.Model:
    nodes = D.spaced(table, max(2 * out.knots, 24))
    size, count = nodes.size, data.shape[1]
    interval, along = D.locate(nodes, data[D.X])
    points = np.empty(size + count)
    for i in range(size + count):
        points[i] = nodes[i] if i < size else data[D.X, i - size]

    schedule, row, first, elapsed = np.zeros((steps.shape[0] + 2, 7)), 0, 0, 0.0
    time = time2 = 0.0
    for k in range(steps.shape[0]):
        if steps[k, 0]:
            out.nobs, time, time2 = out.nobs + steps[k, 0], time + steps[k, 1], time2 + steps[k, 2]
            step, last = steps[k, 2] / steps[k, 1], first
            while last < count and data[D.CLASS, last] == k:
                last += 1
            for part in range(3 if seen.indirect else 1):
                stretch = schedule[row]
                lags = (step - elapsed, seen.variance_lag, seen.mean_lag - seen.variance_lag)
                stretch[M.DURATION], stretch[M.FORCING], stretch[M.STEP] = (
                    lags[part],
                    part == 0,
                    step,
                )
                stretch[M.FIRST], stretch[M.LAST] = (
                    first,
                    last if part or not seen.indirect else first,
                )
                stretch[M.USE_VARIANCE], stretch[M.USE_MEAN] = (
                    part == seen.indirect,
                    part == 2 * seen.indirect,
                )
                row += 1
            first, elapsed = last, step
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
    return M.Model(
        data, schedule[:row], nodes, interval, along, np.zeros(count), floor,
        spline_values(fine.breaks, np.int64(3), points), spline_values(spaces[1].breaks, np.int64(3), points),  # type: ignore[arg-type]
        fine.mass.size, level, unit, knee, seen.factor, seen.offset / out.step,
        seen.dispersion, seen.mean_dispersion, seen.decay,
    )  # fmt: skip


@helper
def _nuisance(
    width: int, start: int, base: Array, size: float, other: Array, other_start: int
) -> Array:
    """Rows for ``posterior``: a base of the given size, and the other curve's prior."""
    rows = np.zeros((base.shape[0] + other.shape[1], width))
    for r in range(base.shape[0]):
        for j in range(base.shape[1]):
            rows[r, start + j] = size * base[r, j]
    for r in range(other.shape[1]):
        for j in range(other.shape[0]):
            rows[base.shape[0] + r, other_start + j] = other[j, r]
    return rows


@helper
def _prior_root(priors: Priors, size: float, spread: Array) -> Array:
    """A square root of the average prior covariance of a curve."""
    covariance, trace = product(transposed(priors.base), priors.base), 0.0
    for i in range(spread.shape[0]):
        for j in range(spread.shape[0]):
            covariance[i, j] = size**2 * covariance[i, j] + spread[i, j]
        trace += covariance[i, i]
    return cholesky(covariance, 1e-13 * trace)[0]


@helper
def _prune(alive: Array, found: Posterior, margin: float) -> None:
    for k in range(found.log_weights.size):
        alive[k] = found.log_weights[k] > -margin


@helper
def _fit_jumps(model: M.Model, space: Space, known: Catalogue, seen: Record, out: Record) -> None:
    """The jumps' variance rate, as a smooth curve with a log link."""
    data, size, width = model.data, model.nodes.size, space.mass.size
    priors = make_priors(known, space.axes, space.mass, space.interpolate, np.int64(1))  # type: ignore[arg-type]
    level = 0.0
    for c in range(data.shape[1]):
        level += data[D.JUMPED, c] * data[D.TIME, c] / (out.nobs * out.step)
    rows, theta = np.zeros((size, width)), np.zeros(width)
    for i in range(size):
        for k in range(4):
            rows[i, model.beta[1][i] + k] = model.beta[0][i, k]
    alive = np.ones(priors.log_prior.size)
    nuisance = _nuisance(width, np.int64(0), priors.base, 3.0, np.zeros((0, 0)), np.int64(0))  # type: ignore[arg-type]
    for _ in range(12 if level > 0 else 0):
        eta, tally = M.evaluate(model.beta, theta, size + data.shape[1]), np.zeros((3, size))
        for c in range(data.shape[1]):
            model.jumps[c] = level * math.exp(eta[size + c])
            # A sum of squared jumps is about as noisy as a Gamma of shape a third of their number.
            weight = seen.jump_chance * data[D.TIME, c] / (3.5 * out.step)
            M.note(
                tally,
                model.interval[c],
                model.along[c],
                weight,
                data[D.JUMPED, c] / model.jumps[c] - 1,
            )
        system = np.zeros((width + 1, width + 1))
        M.add_channel(system, rows, tally)
        M.about_zero(system, theta)
        target = posterior(system, np.int64(0), nuisance, priors, alive, np.bool_(False)).mean  # type: ignore[arg-type]
        largest = 1e-300
        for j in range(width):
            largest = max(largest, abs(target[j] - theta[j]))
        for j in range(width):
            theta[j] += (target[j] - theta[j]) * min(0.8, 1 / largest)
        if largest < 0.02:
            break
    table = np.empty(D.WARP)
    for j in range(D.WARP):
        table[j] = out.warp[j]
    eta = M.evaluate(spline_values(space.breaks, np.int64(3), table), theta, table.size)  # type: ignore[arg-type]
    for j in range(D.WARP):
        out.jump_variance[j] = level * math.exp(eta[j])


@helper
def _fit(
    model: M.Model,
    spaces: tuple[Space, Space],
    known: Catalogue,
    seen: Record,
    finite_step: bool,
    out: Record,
    mean: Array,
    covariance: Array,
) -> None:
    """Damped Gauss-Newton for each link in turn, then their average by evidence."""
    fine, coarse = spaces
    split, width = fine.mass.size, fine.mass.size + coarse.mass.size
    starts = (np.int64(0), split)
    priors = (
        make_priors(known, fine.axes, fine.mass, fine.interpolate, starts[0] + 1),
        make_priors(known, coarse.axes, coarse.mass, coarse.interpolate, starts[0] + 2),
    )
    exact = finite_step and not seen.memoryless
    thetas, systems = np.zeros((3, width)), np.empty((3, width + 1, width + 1))
    alive = np.ones((4, max(priors[0].log_prior.size, priors[1].log_prior.size)))
    evidence, llfs, sizes = np.full(3, -np.inf), np.zeros(3), np.full(4, 3.0)
    roots = [np.zeros((0, 0)), np.zeros((0, 0))]
    values = np.empty((1, split))
    for j in range(split):
        values[0, j] = max(fine.rough[0, j] - model.offset, 0.2 * fine.rough[0, j]) / (
            model.factor * model.level
        )
    for j in range(width - split):
        thetas[M.LOG, split + j] = coarse.rough[1, j] / model.unit
    mode, overfit, best = np.int64(M.IGNORED), 1.0, 0

    for link in range(3):
        theta = thetas[link]
        eta, centre = np.empty((1, split)), 0.0
        for j in range(split):
            eta[0, j] = M.unlinked(values[0, j], link, model.knee)
            centre += fine.mass[j] * eta[0, j]
        sizes[link] = math.sqrt(9 + 4 * centre**2)
        first = product(eta, fine.interpolate)[0] if link else eta[0]
        for j in range(width):
            theta[j] = first[j] if j < split else thetas[best, j]
        damping, before = 1.0, np.zeros(width)
        for turn in range(8 if link else 25):
            system, constant, llfs[link] = M.linearise(model, theta, link, mode, overfit)
            found = _both(
                system,
                starts,
                priors,
                sizes,
                alive,
                roots,
                link,
                mode,
                False,
                not link or mode == M.EXACT,
            )
            evidence[link] = constant + found[0].log_evidence
            change = np.zeros(width)
            for j in range(width if not link or mode == M.EXACT else split):
                change[j] = (
                    found[0].mean[j] - theta[j] if j < split else found[1].mean[j] - theta[j]
                )
            moved = turned = 0.0
            for j in range(width):
                pull = dot(change, system[j])
                moved, turned = moved + change[j] * pull, turned + before[j] * pull
            damping = (
                max(0.5 * damping, 0.1)
                if turned < -0.7 * moved and moved > 0.3
                else min(1.5 * damping, 1.0)
            )
            share = _safe_share(model, theta, change, link, damping)
            for j in range(width):
                before[j] = share * change[j]
                theta[j] += before[j]
            if link or mode or not exact:
                _prune(alive[link], found[0], 8 + moved)
            if not link:
                if mode or not exact:
                    _prune(alive[3], found[1], 8 + moved)
                for which in range(2):
                    roots[which] = _prior_root(priors[which], sizes[3 * which], found[which].spread)
                overfit = 1 + 2.0 / out.nobs
            if exact and not mode:
                if moved < 100 + 1e-3 * out.nobs or turn > 5:
                    mode = _begin_finite_step(model, fine, theta)
            elif moved < 0.4 or (link and evidence[link] + 5 + moved < evidence[best]):
                break
        for j in range(width + 1):
            for k in range(width + 1):
                systems[link, j, k] = system[j, k]
        best = link if evidence[link] > evidence[best] else best
        spread = 0.0
        for j in range(split):
            values[0, j] = M.linked(dot(fine.design[j], thetas[best]), best, model.knee)[0]
            spread += (
                fine.mass[j]
                * math.log(values[0, j] / values[0, split // 2 if j >= split // 2 else 0]) ** 2
            )
        if spread < 1e-3:  # The links differ only where σ² varies.
            break

    weights, total = np.zeros(3), 0.0
    for link in range(3):
        weights[link] = max(math.exp(evidence[link] - evidence[best]) - 0.02, 0.0)
        total += weights[link]
    curves = np.zeros((3, split))
    for link in range(3):
        weight = weights[link] = weights[link] / total
        if not weight > 0:
            continue
        found = _both(
            systems[link], starts, priors, sizes, alive, roots, link, mode, True, link == best
        )
        # From the link's coefficients to those of σ² itself, through the Greville points.
        tangent = np.zeros((split, split))
        for j in range(split):
            value, slope = M.linked(dot(fine.design[j], thetas[link]), link, model.knee)
            for k in range(split):
                curves[link, k] += model.level * value * fine.interpolate[j, k]
                tangent[k, j] = model.level * slope * fine.design[j, k]
        mapping = transposed(product(tangent, fine.interpolate))
        mapped = product(mapping, found[0].covariance)
        own = product(mapping, transposed(mapped))
        out.edf[0] += weight * found[0].edf
        for j in range(split):
            mean[j] += weight * curves[link, j]
            for k in range(split):
                covariance[j, k] += weight * own[j, k]
        if link == best:
            out.edf[1], out.llf = found[1].edf, llfs[link]
            for j in range(split, width):
                mean[j] = model.unit * thetas[link, j]
                for k in range(width):
                    cross = model.unit * (
                        mapped[k, j] if k < split else model.unit * found[1].covariance[j, k]
                    )
                    covariance[j, k] = covariance[k, j] = cross
    for link in range(3):
        for j in range(split):
            for k in range(split):
                covariance[j, k] += (
                    weights[link] * (curves[link, j] - mean[j]) * (curves[link, k] - mean[k])
                )


@helper
def _both(
    system: Array,
    starts: tuple[int, int],
    priors: tuple[Priors, Priors],
    sizes: Array,
    alive: Array,
    roots: list[Array],
    link: int,
    mode: int,
    full: bool,
    drift: bool,
) -> list[Posterior]:
    """The posterior of η and, if asked, of β: each with the other integrated out, where they interact."""
    found = []
    for which in range(2 if drift else 1):
        slot = 3 if which else link
        other = roots[1 - which] if mode == M.EXACT else np.zeros((0, 0))
        rows = _nuisance(
            system.shape[0] - 1,
            starts[which],
            priors[which].base,
            sizes[slot],
            other,
            starts[1 - which],
        )
        found.append(posterior(system, starts[which], rows, priors[which], alive[slot], full))
    return found


@helper
def _safe_share(model: M.Model, theta: Array, change: Array, link: int, share: float) -> float:
    """The share of a step that changes σ² nowhere by more than a factor of four."""
    size = model.nodes.size
    eta, step = M.evaluate(model.eta, theta, size), M.evaluate(model.eta, change, size)
    for i in range(size):
        floor = 4 * model.floor[i] / model.level
        now = M.linked(eta[i], link, model.knee)[0] + floor
        while (
            share > 1e-3
            and not 0.25
            < (M.linked(eta[i] + share * step[i], link, model.knee)[0] + floor) / now
            < 4
        ):
            share *= 0.7
    return share


@helper
def _begin_finite_step(model: M.Model, fine: Space, theta: Array) -> int:
    """Rescale a fit that ignored the step, as for a linear model; say how exact to be from here."""
    nodes, size, split = model.nodes, model.nodes.size, model.split
    time = step = 0.0
    for c in range(model.data.shape[1]):
        time += model.data[D.TIME, c]
    for stretch in model.schedule:
        for c in range(int(stretch[M.FIRST]), int(stretch[M.LAST]) if stretch[M.USE_MEAN] else 0):
            step += model.data[D.TIME, c] * stretch[M.STEP] / time
    # How much one step smooths the features that σ² has.
    eta = M.evaluate(model.eta, theta, size)
    slopes, bends = 0.01, 0.0
    for i in range(1, size - 1):
        left, right = nodes[i] - nodes[i - 1], nodes[i + 1] - nodes[i]
        bend = 2 * ((eta[i + 1] - eta[i]) / right - (eta[i] - eta[i - 1]) / left) / (left + right)
        mass = fine.mass[i * (split - 1) // (size - 1)] * split / size
        slopes += mass * eta[i] ** 2
        bends += mass * (0.25 * step * model.level * math.exp(eta[i]) * bend) ** 2
    decay = min(model.decay * step, 2.0)
    for j in range(theta.size):
        if j < split:
            theta[j] += math.log(2 * decay / -math.expm1(-2 * decay))
        else:
            theta[j] *= decay / -math.expm1(-decay)
    return M.EXACT if decay > 0.04 or bends > 0.04**2 * slopes else M.MOMENTS
