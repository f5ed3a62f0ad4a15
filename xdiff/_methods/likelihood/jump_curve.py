"""The variance rate of the jumps as a function of the state."""

import math

import numpy as np

from xdiff._jit import helper
from xdiff._methods.likelihood import data as D
from xdiff._methods.likelihood import model as M
from xdiff._methods.likelihood.posterior import nuisance_rows, posterior
from xdiff._methods.likelihood.priors import Catalogue, make_priors
from xdiff._methods.likelihood.spaces import Space
from xdiff._splines import spline_values
from xdiff._types import Record


@helper
def fit_jumps(model: M.Model, space: Space, known: Catalogue, seen: Record, out: Record) -> None:
    """The jumps' variance rate, as a smooth curve with a log link."""
    data, size, width = model.data, model.nodes.size, space.mass.size
    priors = make_priors(known, space.axes, space.mass, space.interpolate, 1, False)
    level = 0.0
    for c in range(data.shape[1]):
        level += data[D.JUMPED, c] * data[D.TIME, c] / (out.nobs * out.step)
    rows, theta = np.zeros((size, width)), np.zeros(width)
    for i in range(size):
        for k in range(4):
            rows[i, model.beta[1][i] + k] = model.beta[0][i, k]
    alive = np.ones(priors.log_prior.size)
    nuisance = nuisance_rows(width, 0, priors.base, 3.0, np.zeros((0, 0)), 0)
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
        target = posterior(system, 0, nuisance, priors, alive, False).mean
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
    eta = M.evaluate(spline_values(space.breaks, 3, table), theta, table.size)
    for j in range(D.WARP):
        out.jump_variance[j] = level * math.exp(eta[j])
