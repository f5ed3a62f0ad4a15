"""Wald tests of the simple hypotheses, from the linearised likelihood and without a prior on them.

Each looks at the few lowest orders that its null leaves out, which is where alternatives show. The
terms that the null keeps are integrated out under their priors.
"""

import numpy as np
from scipy import special

from xdiff._methods.likelihood.averaging import System
from xdiff._methods.likelihood.batch import Batch
from xdiff._methods.likelihood.long_run import bend_gains, slow_gains
from xdiff._types import Array

#: The hypotheses that every fit has. Each covariate follows.
HYPOTHESES = ("constant_sigma2", "linear_drift", "random_walk")
#: Up to this order, the terms of the state that a null keeps are all but free.
_SIMPLE = 3
#: A direction with less than this share of the most information is one that the data cannot see.
_UNSEEN = 1e-6


def marginal(system: System, sites: Array, tested: Array, kept: Array) -> System:
    """The system of the tested columns, with the kept ones integrated out and the rest at zero."""
    tested, kept = np.flatnonzero(tested), np.flatnonzero(kept)
    H, prior = system.H, sites[..., kept[:, None], kept]
    across = H[..., tested[:, None], kept]
    taken = across @ prior @ np.linalg.inv(np.eye(len(kept)) + H[..., kept[:, None], kept] @ prior)
    h = system.h[..., tested] - (taken @ system.h[..., kept, None])[..., 0]
    return System(H[..., tested[:, None], tested] - taken @ across.mT, h)


def wald(system: System, sites: Array, tested: Array, kept: Array) -> Array:
    """χ² and its degrees of freedom, (2, fit, curve). What the data cannot see is not counted."""
    if not tested.any():
        return np.zeros((2, *system.h.shape[:-1]))
    own = marginal(system, sites, tested, kept)
    values, vectors = np.linalg.eigh(own.H)
    seen = values > _UNSEEN * np.abs(values).max(-1, keepdims=True)
    squares = (own.h[..., None, :] @ vectors)[..., 0, :] ** 2 / np.where(seen, values, np.inf)
    return np.array([squares.sum(-1), seen.sum(-1)])


def combined(tests: Array) -> tuple[Array, Array]:
    """The statistic and the p-value of each fit, from `wald` of curves that may be correlated.

    Simes' rule holds its level for those.
    """
    chi2, df = tests
    pvalues = np.sort(np.where(df > 0, special.chdtrc(np.maximum(df, 1), chi2), np.nan))
    count = np.count_nonzero(df, axis=-1, keepdims=True)
    return chi2.sum(-1), np.fmin.reduce(pvalues * count / np.arange(1, df.shape[-1] + 1), -1)


def tests_of(
    batch: Batch,
    systems: list[System],
    sites: list[Array],
    orders: list[Array],
    caution: Array | float,
) -> tuple[Array, Array]:
    """The statistics and p-values (fit, hypothesis).

    The lists hold the drift and then the variance. ``orders`` is as `Structure.orders`, with −1 for
    a column that belongs to the other curve. The statistic of "random_walk" is the t statistic of
    the first variable's own slope; its p-value depends on the record's length, and is NaN here.

    χ² is corrected where the rows' weights do not suit the tested terms: by the gains of
    ``long_run.py`` in the drift, and for a covariate by `Regression.caution` in the variance.
    """
    inputs = batch.pilot.frame.inputs
    d, lowest = inputs.variables, np.where(inputs.periodic, 2, 1)
    of_state = [own[:, :d].sum(1) for own in orders]
    of_others = [own[:, d:].any(1) for own in orders]

    # A prior that flattens the state's own curves would leave what it misses to the tested terms.
    simple = [
        (of_state[block] >= 0) & (of_state[block] <= _SIMPLE) & ~of_others[block]
        for block in (0, 1)
    ]
    if systems[0] is systems[1]:  # Each curve would also speak for the other.
        simple = [simple[0] | simple[1]] * 2
    loose = [own + np.diag(free) for own, free in zip(sites, simple, strict=True)]

    def test(block: int, tested: Array, dropped: Array) -> Array:
        return wald(systems[block], loose[block], tested, ~dropped)

    varying, curved = of_state[1] > 0, of_state[0] > 1
    # Where volatility clusters, far states on both sides are reached in turbulent spells, which a
    # memory knows only in part. Only a tilt of σ² can then be told from that.
    highest = 1 if inputs.remembers else 2 + (d == 1)
    tilts = test(1, varying & ~of_others[1] & (of_state[1] <= highest), varying)
    bends = test(0, curved & ~of_others[0] & (of_state[0] <= _SIMPLE), curved)
    bends[0] *= bend_gains(batch)
    found = [combined(tilts), combined(bends)]

    line = (orders[0][:, 0] == 1) & (of_state[0] == 1) & ~of_others[0]
    slope = marginal(systems[0], sites[0], line, of_state[0] < 1)
    t = slope.h[:, 0, 0] / np.sqrt(np.maximum(slope.H[:, 0, 0, 0], 1e-300))
    # That is the t of the rate κ. Dickey and Fuller's is of the regression slope 1 − exp(−κ).
    t *= special.exprel(batch.distortion.decay[:, 0])
    found.append((t, np.full(t.shape, np.nan)))

    for k in range(len(inputs.covariates)):
        own, parts = np.equal(inputs.owners, k), []
        for block, order in enumerate(orders):
            has = np.count_nonzero(order[:, own], axis=1) > 0
            alone = ~order[:, d:][:, ~own[d:]].any(1)
            low = np.all(order[:, own] <= lowest[own], axis=1)
            second = np.all(order[:, own] <= 2 * lowest[own], axis=1) & (own.sum() == 1)
            # Its two lowest orders, and the lowest of its effect on the drift's slope.
            tested = (
                has
                & alone
                & np.where(
                    of_state[block] > 0, low & (of_state[block] == 1) & (block == 0), low | second
                )
            )
            parts.append(test(block, tested, has))
            if block == 0:
                level = test(block, tested & (of_state[block] == 0), has)[0]
                parts[0][0] += level * (slow_gains(batch)[..., own.argmax()] - 1)
            else:
                parts[1][0] *= caution
        found.append(combined(parts[0] + parts[1]))
    statistics, pvalues = np.array(found).transpose(1, 2, 0)
    return statistics, pvalues
