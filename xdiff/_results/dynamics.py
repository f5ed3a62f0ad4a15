"""A fitted model on a grid of states: where it lives, its curves, and draws of them."""

from collections.abc import Callable
from functools import cache

import numpy as np

from xdiff._arrays import interpolate
from xdiff._families import FAMILIES
from xdiff._methods.records import BINS
from xdiff._results.covariance import joint_covariance, square_root
from xdiff._results.estimates import curve_of
from xdiff._results.model import Model, in_threads, succeeded
from xdiff._results.walls import approach, find_walls
from xdiff._types import Array

#: Draws of the posterior. Four of them lie beyond each limit of a 95% band.
DRAWS = 160
#: The shape of a draw of σ² stays within this many e-folds of the estimate.
WIDEST_DRAW = 1.5

#: Intervals of the coarsest grid, over the data and on each side of them.
INNER, OUTER = 2 * BINS, BINS // 2
#: The grid reaches this many times the width of the last _END_BINS bins beyond the data, in
#: steps that grow geometrically, by _GROWTH in all.
_REACH, _END_BINS, _GROWTH = 20, 3, 80
#: How many times finer the grid is for simulation, and for the integrals of a long record, whose
#: bands are narrow enough to show the coarsest grid's error of about 0.3%.
_FINE, _LONG_RECORD = 4, 10_000
#: A family has so many further states on each side, in this ratio. They reach 10⁵ times as far,
#: and a straight line between two of them is within 1% of a parabola.
_FURTHER, _RATIO = 64, 1.2


def domain(model: Model, records: Array) -> Array:
    """The states (fit, point) at which simulations and densities of observations read the curves.

    Free curves level off beyond the data. A family's formula holds everywhere, so its states go on
    by ratios: outward, and towards a wall.
    """
    x = mesh(records, _FINE)
    if model.about.family not in FAMILIES:
        return x
    ratios, edges = _RATIO ** np.arange(1, _FURTHER + 1), records["bin_edges"]
    middle, ends = edges[:, BINS // 2, None, None], x[:, [0, -1], None]
    outward = middle + (ends - middle) * ratios
    wall = find_walls(model, records).place[..., None]
    gap = edges[:, [0, -1], None] - wall
    walled = np.isfinite(gap) & (np.abs(gap) > 1e-6 * np.abs(ends - middle))
    with np.errstate(invalid="ignore"):
        further = np.where(walled, wall + gap / ratios, outward)
    return np.sort(np.c_[x, further.reshape(len(x), -1)])


def fineness(records: Array) -> Array:
    """How many times finer than the coarsest a grid each fit deserves."""
    return np.where(records["nobs"] < _LONG_RECORD, 1, _FINE)


def inner_mesh(records: Array, fine: int) -> Array:
    """States over the data, as (fit, point).

    A bin gets points as the root of its width: even steps would starve the bulk of a long-tailed
    law, and quantiles its tails and barriers.
    """
    edges = records["bin_edges"]
    running = np.insert(np.sqrt(np.diff(edges)).cumsum(1), 0, 0, axis=1)
    return interpolate(np.linspace(0, 1, fine * INNER + 1), running / running[:, -1:], edges)


def mesh(records: Array, fine: int) -> Array:
    """States over the data and beyond them, as (fit, point)."""
    edges = records["bin_edges"]
    width = edges[:, [_END_BINS, -1]] - edges[:, [0, -1 - _END_BINS]]
    beyond = _REACH * (np.geomspace(1, _GROWTH, fine * OUTER + 1)[1:] - 1) / (_GROWTH - 1)
    return np.c_[
        edges[:, :1] - width[:, :1] * beyond[::-1],
        inner_mesh(records, fine),
        edges[:, -1:] + width[:, 1:] * beyond,
    ]


def narrowed(x: Array, ends: Array) -> Array:
    """As many states as x (fit, point), spaced as they are, but within the ``ends`` (fit, 2)."""
    index = np.arange(x.shape[1], dtype=float)
    first, last = interpolate(ends, x, index).T
    return interpolate(np.linspace(first, last, index.size, axis=1), index, x)


def coefficients(model: Model, records: Array, x: Array) -> tuple[Array, Array]:
    """σ², kept just above zero, and b. A method's missing σ² comes from the bins; its b is 0."""
    curves = model.method.curves
    if "sigma2" in curves:
        s = curve_of(model, "sigma2").evaluate(records, x)[0]
    else:
        counts, squares = (
            records["bin_count"],
            np.nan_to_num(records["bin_sigma2"] * records["bin_count"]),
        )
        smooth = (squares + 10 * squares.sum(1, keepdims=True) / counts.sum(1, keepdims=True)) / (
            counts + 10
        )
        s = interpolate(x, (records["bin_edges"][:, 1:] + records["bin_edges"][:, :-1]) / 2, smooth)
    b = curve_of(model, "drift").evaluate(records, x)[0] if "drift" in curves else np.zeros(x.shape)
    approach(find_walls(model, records), x, s[..., None], b[..., None])
    return np.maximum(s, 1e-9 * _level(records, x, s)), b


def _level(records: Array, x: Array, s: Array) -> Array:
    """The greatest σ² (fit, 1) at the states x that are within the data, or nearest to them."""
    away = np.abs(x - x.clip(records["bin_edges"][:, :1], records["bin_edges"][:, -1:]))
    return s.max(1, keepdims=True, where=away == away.min(1, keepdims=True), initial=0)


@cache
def normals(size: int) -> Array:
    """(size, 1 + DRAWS): zeros, then opposite pairs, with the identity as their covariance if
    there are enough of them."""
    half = np.random.default_rng(0).standard_normal((size, DRAWS // 2))
    u, _, v = np.linalg.svd(half, full_matrices=False)
    half = u @ v * np.sqrt(max(half.shape))
    return np.c_[np.zeros(size), half, -half]


def draws(model: Model, records: Array, x: Array, names: tuple[str, ...]) -> list[Array]:
    """Seeded joint draws of the named curves at states (fit, point), as (fit, point, 1 + DRAWS).

    Draw 0 is the estimate, and σ² is positive. A fit's draws do not depend on the other fits.
    Nothing that a fit implies reads the uncertainty in any other way. The records are one batch
    of `in_batches`, so their sizes agree.
    """
    found = {}
    for curve in (curve_of(model, name) for name in names):
        found[curve.posterior.name] = curve.posterior.rows(records, x)[0], curve.rows(records, x)[1]
    terms = {name: rows.shape[-1] for name, (rows, _) in found.items()}
    errors = square_root(joint_covariance(records, terms))[0] @ normals(sum(terms.values()))
    curves = []
    for name, (rows, value) in found.items():
        own, errors = np.split(errors, [terms[name]], axis=1)
        if name.startswith("sigma2"):
            value = np.maximum(value, 1e-6 * _level(records, x, value))
            relative = rows / value[..., None]
            # The error at the best known state is that of the level, which is not held back.
            surest = np.einsum("fpi,fpi->fp", relative @ (own @ own.mT), relative).argmin(1)
            level = np.take_along_axis(relative, surest[:, None, None], 1)
            curve = (relative - level) @ own
            curve.clip(-WIDEST_DRAW, WIDEST_DRAW, out=curve)
            curve += level @ own
            np.exp(curve, out=curve)
            curve *= value[..., None]
        else:
            curve = rows @ own
            curve += value[..., None]
        curves.append(curve)
    return curves


def in_batches(model: Model, work: Callable[[Array, Array, int], None]) -> None:
    """Call ``work(flat indices, records, fineness)`` on batches of like fits that succeeded."""
    flat = model.flat
    fits = np.flatnonzero(succeeded(flat))
    curves = [curve_of(model, name) for name in model.method.curves]
    sizes = [flat[f"{each.name}_K_hat"] for curve in curves for each in (curve, curve.posterior)]
    kinds, kind = np.unique(
        np.stack([fineness(flat), *sizes], 1)[fits], axis=0, return_inverse=True
    )
    for k, fine in enumerate(kinds[:, 0].tolist()):
        alike = fits[kind.ravel() == k]

        def batch(part: slice, alike: Array = alike, fine: int = fine) -> None:
            work(alike[part], flat[alike[part]], fine)

        in_threads(batch, alike.size, fine * INNER * DRAWS)
