"""The posterior of σ² and b for each series and group, on a rich cubic spline."""

import numpy as np

from xdiff._jit import kernel
from xdiff._methods.likelihood import data as D
from xdiff._methods.likelihood.jump_curve import fit_jumps
from xdiff._methods.likelihood.newton import fit_curves
from xdiff._methods.likelihood.priors import Catalogue
from xdiff._methods.likelihood.spaces import make_model, make_space
from xdiff._moments import layout as L
from xdiff._types import Array

#: What the solver reports beside the coefficients. It reads ``knots`` and ``overfit``.
SOLVED = np.dtype(
    [
        ("knots", "i8"),  # intervals for σ², or 0 to skip the series; b gets half as many
        ("overfit", "f8", 2),
        ("nobs", "f8"),
        ("step", "f8"),
        ("llf", "f8"),
        ("edf", "f8", 2),
        ("warp", "f8", D.WARP),
        ("jump_variance", "f8", D.WARP),
    ]
)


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
                make_space(table, out.knots, warp, data),
                make_space(table, out.knots // 2, warp, data),
            )
            model = make_model(data, steps, table, spaces, out)
            for j in range(D.WARP):
                out.warp[j] = table[j]
            if seen.jumps:
                fit_jumps(model, spaces[1], known, seen, out)
            fit_curves(model, spaces, known, seen, finite_step, out, means[s, g], covariances[s, g])
