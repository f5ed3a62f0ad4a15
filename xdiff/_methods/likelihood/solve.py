"""The posterior of σ² and b for each series and group, on a rich cubic spline."""

from typing import Any

import numpy as np

from xdiff._jit import kernel
from xdiff._methods.diagnose import is_short
from xdiff._methods.likelihood import data as D
from xdiff._methods.likelihood.jump_curve import fit_jumps
from xdiff._methods.likelihood.newton import fit_curves
from xdiff._methods.likelihood.priors import Catalogue
from xdiff._methods.likelihood.spaces import make_model, make_space
from xdiff._moments import layout as L
from xdiff._types import Array

#: What the solver reports beside the coefficients. It reads the first three.
SOLVED = np.dtype(
    [
        ("knots", "i8"),  # intervals for σ², or 0 to skip the series; b gets half as many
        ("overfit", "f8", 2),
        ("finite_step", "i8"),
        ("nobs", "f8"),
        ("step", "f8"),
        ("llf", "f8"),
        ("plain_llf", "f8"),  # before the finite step came in
        ("runaway", "f8"),  # the share of the data at which σ² dwarfs what they show
        ("edf", "f8", 2),
        ("warp", "f8", D.WARP),
        ("jump_variance", "f8", D.WARP),
    ]
)


def solve_safely(given: tuple[Any, ...], asked: Array) -> tuple[Array, Array, Array, Array]:
    """What was solved, the means, the covariances, and the shortfall of the finite-step model.

    That is its loss in log likelihood per increment, against free curves for the two moments, or
    NaN if it was not tried. Where it is large, no diffusion matches the data, and the fit ignores
    the step. Where even that fails, ``knots`` is −1.
    """
    width = 3 * asked["knots"].max() // 2 + 6

    def attempt(solved: Array) -> tuple[Array, Array, Array, Array]:
        means, covariances = (np.zeros(asked.shape + (width,) * rank) for rank in (1, 2))
        _solve_all(solved, means, covariances, *given)
        sane = np.isfinite(covariances).all((2, 3)) & (solved["runaway"] < 0.01)
        return solved, means, covariances, (solved["knots"] > 0) & ~sane

    solved, means, covariances, failed = attempt(asked.copy())
    tried, n = (solved["knots"] > 0) & (asked["finite_step"] > 0), np.maximum(solved["nobs"], 1)
    shortfall = np.fmin((solved["plain_llf"] - solved["llf"]) / n, 1).clip(0)
    # A fit that broke down falls short at any n.
    shortfall = np.where(tried, np.where(failed, 1 + 50 / n, shortfall), np.nan)
    if (again := is_short(shortfall, n)).any():
        asked["knots"] *= again
        asked["finite_step"] = False
        for whole, part in zip((solved, means, covariances, failed), attempt(asked), strict=True):
            whole[again] = part[again]
    solved["knots"][failed] = -1
    return solved, means, covariances, shortfall


@kernel
def _solve_all(
    solved: Array,
    means: Array,
    covariances: Array,
    plans: Array,
    observed: Array,
    sums: Array,
    tables: Array,
    extents: Array,
    known: Catalogue,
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
                make_space(table, out.knots, warp, data),
                make_space(table, out.knots // 2, warp, data),
            )
            model = make_model(data, steps, table, spaces, out)
            for j in range(D.WARP):
                out.warp[j] = table[j]
            if seen.jumps:
                fit_jumps(model, spaces[1], known, seen, out)
            fit_curves(model, spaces, known, seen, out, means[s, g], covariances[s, g])
