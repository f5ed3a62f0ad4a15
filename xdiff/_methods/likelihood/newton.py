"""Damped Gauss-Newton for each link in turn, then the links' average by their evidence."""

import math
from typing import NamedTuple

import numpy as np

from xdiff._jit import helper, inlined
from xdiff._methods.algebra import dot, product, transposed
from xdiff._methods.likelihood import model as M
from xdiff._methods.likelihood.balance import add_balance
from xdiff._methods.likelihood.posterior import Posterior, nuisance_rows, posterior, prior_root
from xdiff._methods.likelihood.priors import (
    LOCAL,
    POLYNOMIAL,
    Catalogue,
    Priors,
    fill_local,
    make_priors,
)
from xdiff._methods.likelihood.spaces import Space
from xdiff._types import Array, Record

#: The row of ``alive`` and ``sizes`` for the drift; the others are those of the links.
_DRIFT = 3
#: A step shorter than this, in squared posterior standard deviations, is the last.
_SETTLED = 0.4


class _Search(NamedTuple):
    """What the iterations share. Pairs are for η and β."""

    priors: tuple[Priors, Priors]
    #: The priors that are still weighed, and the standard deviation of the base.
    alive: Array
    sizes: Array
    #: A square root of each curve's average prior covariance, for integrating it out.
    roots: list[Array]


@inlined
def fit_curves(
    model: M.Model,
    spaces: tuple[Space, Space],
    known: Catalogue,
    seen: Record,
    out: Record,
    mean: Array,
    covariance: Array,
) -> None:
    fine, coarse = spaces
    split, width = fine.mass.size, fine.mass.size + coarse.mass.size
    priors = (
        make_priors(known, fine.axes, fine.mass, fine.interpolate, 1, True),
        make_priors(known, coarse.axes, coarse.mass, coarse.interpolate, 2, False),
    )
    alive = np.zeros((4, max(priors[0].kind.size, priors[1].kind.size)))
    search = _Search(priors, alive, np.full(4, 3.0), [np.zeros((0, 0)), np.zeros((0, 0))])
    thetas, evidence, llfs = np.zeros((3, width)), np.full(3, -np.inf), np.zeros(3)
    systems, values = [np.zeros((0, 0))] * 3, np.empty(split)
    for j in range(split):
        noiseless = max(fine.rough[0, j] - seen.offset / model.step, 0.2 * fine.rough[0, j])
        values[j] = noiseless / (seen.factor * model.level)
    for j in range(width - split):
        thetas[M.LOG, split + j] = coarse.rough[1, j] / model.unit
    # The log link passes through stages: the step ignored, then polynomials only where the step
    # is coarse (a flexible curve may stall where the moments saturate), then all priors, and
    # last the local ones if σ² has turned out to need detail.
    mode, best, widest = M.IGNORED, 0, LOCAL - 1
    balanced, root = False, np.zeros((width - split, width - split))

    for link in range(3):
        theta = thetas[link]
        search.sizes[link] = _start(model, fine, values, link, theta, thetas[best])
        _revive(search, link, widest)
        damping, before, turns = 1.0, np.zeros(width), 0
        while True:
            systems[link], constant, llfs[link] = M.linearise(model, seen, theta, link, mode)
            if balanced:
                constant += add_balance(
                    model, coarse.breaks, theta, link, seen.balance, root, systems[link]
                )
            both = link == M.LOG or mode == M.EXACT
            found = first = _posterior(search, systems[link], link, mode, False)
            if both:
                found = _posterior(search, systems[link], _DRIFT, mode, False)
            evidence[link] = constant + first.log_evidence
            change = np.zeros(width)
            for j in range(width if both else split):
                change[j] = (first.mean[j] if j < split else found.mean[j]) - theta[j]
            moved, damping = _move(model, systems[link], theta, change, before, link, damping)
            turns += 1
            _prune(search.alive[link], first, moved)
            if link == M.LOG:
                _prune(search.alive[_DRIFT], found, moved)
                search.roots[0] = prior_root(priors[0], search.sizes[link], first.spread)
                search.roots[1] = prior_root(priors[1], search.sizes[_DRIFT], found.spread)

            settled = moved < _SETTLED or turns >= (8 if link else 15)
            if link:
                if not (moved < np.inf and evidence[link] < evidence[M.LOG] + 100 + out.nobs):
                    evidence[link] = -np.inf
                    break
                if settled or evidence[link] + 5 + moved < evidence[best]:
                    break
                continue
            if not mode:
                out.plain_llf = llfs[link]
            if out.finite_step and not mode:
                if moved > 100 + 1e-3 * out.nobs and turns < 5:
                    continue
                mode, decay = _begin_finite_step(model, seen, fine, theta)
                widest = POLYNOMIAL if decay > 0.15 and out.nobs > 2000 else widest
                balanced = (
                    widest == POLYNOMIAL
                    and seen.balance > 0
                    and not seen.jumps
                    and _is_bent(priors[1], coarse, theta[split:])
                )
            elif widest == POLYNOMIAL and (settled or moved < 30):
                widest += 1
            elif settled and widest < LOCAL and _is_detailed(priors[0], first):
                widest = LOCAL
                fill_local(priors[0], fine.axes, fine.mass)
            elif settled:
                break
            else:
                continue
            turns = 0
            _revive(search, link, widest)
        best = link if evidence[link] > evidence[best] else best
        level = spread = most = 0.0
        least = np.inf
        for j in range(split):
            values[j] = M.linked(dot(fine.design[j], thetas[best]), best, model.knee)[0]
            level += fine.mass[j] * math.log(values[j])
            spread += fine.mass[j] * math.log(values[j]) ** 2
            least, most = min(least, values[j]), max(most, values[j])
        # The links differ only where σ² varies. Over too wide a range, the next one drowns in
        # rounding.
        if spread - level**2 < 1e-3 or most > least * (1e5 if link else 1e10):
            break

    weights, total = np.zeros(3), 0.0
    for link in range(3):
        weights[link] = max(math.exp(evidence[link] - evidence[best]) - 0.02, 0.0)
        total += weights[link]
    curves = np.zeros((3, split))
    drift = _posterior(search, systems[best], _DRIFT, mode, True)
    out.edf[1], out.llf = drift.edf, llfs[best]
    for j in range(split, width):
        mean[j] = model.unit * thetas[best, j]
        for k in range(split, width):
            covariance[j, k] = model.unit**2 * drift.covariance[j, k]
    for link in range(3):
        weights[link] /= total
        if weights[link] > 0:
            found = _posterior(search, systems[link], link, mode, True)
            out.edf[0] += weights[link] * found.edf
            _add_link(
                model, fine, thetas[link], link, found, weights[link], curves[link], covariance
            )
            for j in range(split):
                mean[j] += weights[link] * curves[link, j]
    for j in range(split):
        most = 50 * max(fine.rough[0, j], dot(fine.mass, fine.rough[0]))
        out.runaway += 0.0 if dot(fine.design[j], mean) < most else fine.mass[j]
    for link in range(3):
        for j in range(split):
            for k in range(split):
                covariance[j, k] += (
                    weights[link] * (curves[link, j] - mean[j]) * (curves[link, k] - mean[k])
                )


@helper
def _start(
    model: M.Model, fine: Space, values: Array, link: int, theta: Array, best: Array
) -> float:
    """Start a link at the σ² given by ``values``; return the standard deviation of its constant."""
    eta, centre = np.empty((1, model.split)), 0.0
    for j in range(model.split):
        eta[0, j] = M.unlinked(values[j], link, model.knee)
        centre += fine.mass[j] * eta[0, j]
    first = product(eta, fine.interpolate)[0] if link else eta[0]
    for j in range(theta.size):
        theta[j] = first[j] if j < model.split else best[j]
    return math.sqrt(9 + 4 * centre**2)


@inlined
def _posterior(search: _Search, system: Array, slot: int, mode: int, full: bool) -> Posterior:
    """Of η or of β, with the other integrated out where a finite step makes them interact."""
    which, split = int(slot == _DRIFT), search.priors[0].base.shape[1]
    priors, other = search.priors[which], search.roots[1 - which]
    other = other if mode == M.EXACT else np.zeros((0, 0))
    starts = (which * split, (1 - which) * split)
    rows = nuisance_rows(
        system.shape[0] - 1, starts[0], priors.base, search.sizes[slot], other, starts[1]
    )
    return posterior(system, starts[0], rows, priors, search.alive[slot], full)


@helper
def _revive(search: _Search, link: int, widest: int) -> None:
    """Weigh all priors up to a kind again. Other links try only the local ones that survive."""
    for k in range(search.priors[0].kind.size):
        kind = search.priors[0].kind[k]
        search.alive[link, k] = kind <= widest and (
            kind < LOCAL or not link or search.alive[M.LOG, k] > 0
        )
    for k in range(search.priors[1].kind.size):
        search.alive[_DRIFT, k] = (
            search.alive[_DRIFT, k] > 0 if link else search.priors[1].kind[k] <= widest
        )


@helper
def _prune(alive: Array, found: Posterior, moved: float) -> None:
    """Drop the priors that are too far behind for the rest of the search to bring them back."""
    for k in range(found.log_weights.size):
        alive[k] = found.log_weights[k] > -8 - moved


@helper
def _is_detailed(priors: Priors, found: Posterior) -> bool:
    simple = 0.0
    for k in range(priors.kind.size):
        simple += math.exp(found.log_weights[k]) if priors.kind[k] == POLYNOMIAL else 0.0
    return simple < 0.6


@helper
def _is_bent(priors: Priors, space: Space, beta: Array) -> bool:
    """Whether the drift is clearly no straight line."""
    whole = line = 0.0
    for r in range(2):
        along = 0.0
        for j in range(beta.size):
            along += space.mass[j] * beta[j] * priors.base[r, j]
            whole += space.mass[j] * beta[j] ** 2 / 2
        line += along**2
    return line < 0.98 * whole


@helper
def _move(
    model: M.Model,
    system: Array,
    theta: Array,
    change: Array,
    before: Array,
    link: int,
    damping: float,
) -> tuple[float, float]:
    """Take a safe share of the step; return its whole squared length, and the next damping."""
    moved = turned = 0.0
    for j in range(theta.size):
        pull = dot(change, system[j])
        moved, turned = moved + change[j] * pull, turned + before[j] * pull
    swinging = turned < -0.7 * moved and moved > _SETTLED
    share = damping = max(0.5 * damping, 0.1) if swinging else min(1.5 * damping, 1.0)
    # Nowhere may σ² change by more than a factor of four.
    size = model.nodes.size
    eta, step = M.evaluate(model.eta, theta, size), M.evaluate(model.eta, change, size)
    for i in range(size):
        floor = 4 * model.floor[i] / model.level
        now = M.linked(eta[i], link, model.knee)[0] + floor
        while share > 1e-3:
            if 0.25 < (M.linked(eta[i] + share * step[i], link, model.knee)[0] + floor) / now < 4:
                break
            share *= 0.7
    for j in range(theta.size):
        before[j] = share * change[j]
        theta[j] += before[j]
    return moved, damping


@helper
def _begin_finite_step(
    model: M.Model, seen: Record, fine: Space, theta: Array
) -> tuple[int, float]:
    """Rescale a fit that ignored the step, as for a linear model.

    Return how exact to be from here on, and the decay over a typical step.
    """
    nodes, size, split = model.nodes, model.nodes.size, model.split
    step = 0.0
    for group in model.classes:
        step += group[M.SHARE] * group[M.STEP]
    # How much one step smooths the features that σ² has, against their size.
    eta = M.evaluate(model.eta, theta, size)
    features, smoothing = 0.01, 0.0
    for i in range(1, size - 1):
        left, right = nodes[i] - nodes[i - 1], nodes[i + 1] - nodes[i]
        bend = 2 * ((eta[i + 1] - eta[i]) / right - (eta[i] - eta[i - 1]) / left) / (left + right)
        mass = fine.mass[i * (split - 1) // (size - 1)] * split / size
        features += mass * eta[i] ** 2
        smoothing += mass * (0.25 * step * model.level * math.exp(eta[i]) * bend) ** 2
    decay = min(seen.decay * step, 2.0)
    for j in range(theta.size):
        if j < split:
            theta[j] += math.log(2 * decay / -math.expm1(-2 * decay))
        else:
            theta[j] *= decay / -math.expm1(-decay)
    return M.EXACT if decay > 0.04 or smoothing > 0.04**2 * features else M.MOMENTS, decay


@helper
def _add_link(
    model: M.Model,
    fine: Space,
    theta: Array,
    link: int,
    found: Posterior,
    weight: float,
    curve: Array,
    covariance: Array,
) -> None:
    """From a link's coefficients to those of σ² itself, through the Greville points."""
    split = model.split
    tangent = np.zeros((split, split))
    for j in range(split):
        value, slope = M.linked(dot(fine.design[j], theta), link, model.knee)
        for k in range(split):
            curve[k] += model.level * value * fine.interpolate[j, k]
            tangent[k, j] = model.level * slope * fine.design[j, k]
    mapping = transposed(product(tangent, fine.interpolate))
    mapped = product(mapping, found.covariance)
    own = product(mapping, transposed(mapped))
    for j in range(split):
        for k in range(theta.size):
            covariance[j, k] += weight * (own[j, k] if k < split else model.unit * mapped[j, k])
