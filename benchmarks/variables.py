"""Several variables, beside StochasticForceInference (SFI), mgcv, kramersmoyal and a linear model.

Errors are mean squares over the record's own states, with each variable in units of its noise. It
needs those packages, and R with mgcv.
"""

from itertools import product

import field_peers
import numpy as np
import systems
from common import halves, inside, row, run_parts, seeds, slashed, table
from systems import labelled

import xdiff

#: The number of increments, and the lag-one autocorrelation of the fastest component.
DESIGNS = list(product((2000, 20_000), (0.95, 0.7)))
BY_DESIGN = "2,000 fine steps / coarse / 20,000 fine / coarse"
#: Repetitions for each number of variables. SFI takes half a minute on three or four.
RUNS = {2: 2, 3: 1, 4: 1}
PEERS = {
    "SFI": field_peers.sparse_sfi,
    "mgcv": field_peers.smooths,
    "linear inverse model": field_peers.linear_inverse,
    "kramersmoyal (two variables)": field_peers.kernel,
}


def samples(system, n, autocorrelation):
    """For each repetition: a record, its step, and 300 of its states."""
    dt = systems.step_for(system, autocorrelation)
    for seed in seeds(RUNS[system.d]):
        x = systems.simulate(system, n, dt, seed)
        yield x, dt, np.random.default_rng(0).choice(x[:-1], 300, replace=False)


def squared_errors(estimates, truths):
    """The mean squared errors of b and σσᵀ, over the truths' mean squares."""
    noise = np.sqrt(np.diag(truths[1].mean(0)))
    units = noise, np.outer(noise, noise)
    return [
        np.mean(((estimate - truth) / unit) ** 2) / np.mean((truth / unit) ** 2)
        for estimate, truth, unit in zip(estimates, truths, units, strict=True)
    ]


def peer_errors(peer, system):
    """Squared errors over (design, curve); NaN where the peer does not apply."""
    if peer is field_peers.kernel and system.d > 2:
        return np.full((len(DESIGNS), 2), np.nan)
    found = [
        [
            squared_errors(peer(*sample), system.truth(sample[2]))
            for sample in samples(system, *each)
        ]
        for each in DESIGNS
    ]
    return np.mean(found, axis=1)


def our_scores(system, x, dt, points):
    """Squared errors and coverage (rows) of b and σσᵀ (columns)."""
    results = xdiff.fit(labelled(x, dt=dt))
    ours = results.predict(labelled(points, "point"), extrapolate=True, bands=True)
    ours, truths = ours.transpose("point", "variable", "variable_2"), system.truth(points)
    covered = [
        inside(truth, ours[f"{name}_lower"], ours[f"{name}_upper"])
        for name, truth in zip(("drift", "sigma2"), truths, strict=True)
    ]
    return squared_errors((ours.drift.values, ours.sigma2.values), truths), covered


def by_curve(values):
    """Geometric means along all but the last axis, without the cases that do not apply."""
    logs = np.log(values).reshape(-1, 2)
    return slashed(np.exp(np.nanmean(logs, axis=0))) if np.isfinite(logs).any() else ""


def peers():
    for title, half in halves(systems.TUNING, systems.HELD_OUT):
        table(f"The {title} systems: the peers' relative RMS error of b / σσᵀ", "System", *PEERS)
        found = []
        for system in half:
            found.append(np.sqrt([peer_errors(peer, system) for peer in PEERS.values()]))
            row(system.name, *map(by_curve, found[-1]))
        row("Geometric mean", *map(by_curve, np.swapaxes(found, 0, 1)))


def fields():
    for title, half in halves(systems.TUNING, systems.HELD_OUT):
        table(
            f"The {title} systems: the peers' squared error over ours, for b / σσᵀ. "
            f"SFI's is also given at {BY_DESIGN}",
            *("System", *PEERS, "SFI, b", "SFI, σσᵀ", "our coverage"),
        )
        leads, covered = [], []
        for system in half:
            scores = [[our_scores(system, *s) for s in samples(system, *each)] for each in DESIGNS]
            ours, coverage = np.swapaxes(np.mean(scores, axis=1), 0, 1)
            leads.append([peer_errors(peer, system) / ours for peer in PEERS.values()])
            covered.append(coverage.mean(0))
            row(
                system.name,
                *map(by_curve, leads[-1]),
                *map(slashed, [*leads[-1][0].T, covered[-1]]),
            )
        row(
            "Mean (geometric for errors)",
            *map(by_curve, np.swapaxes(leads, 0, 1)),
            *map(slashed, [*np.exp(np.log(leads)[:, 0].mean(0)).T, np.mean(covered, axis=0)]),
        )
        row("Target", *["≥ 2 / ≥ 3.5"] * len(PEERS), "", "", "0.90 to 0.98")


def linear(d=15, n=6000, dt=0.2):
    table(
        f"Linear systems of {d} variables, {n:,} steps: the Jacobian's squared error",
        *("Half", "model", "the textbook's", "ours over it", "target"),
    )
    for title, first in halves(0, 1000):
        records = [systems.linear(d, n, dt, first + seed) for seed in seeds(3)]
        theirs = np.mean([(field_peers.textbook(x, dt)[0] - truth) ** 2 for truth, x in records])
        for model, target in (("linear", 1.05), (None, 1.2)):
            errors = []
            for truth, x in records:
                ours = xdiff.fit(labelled(x, dt=dt), model=model).linearize().jacobian
                errors.append((ours.transpose("variable", "variable_2").values - truth) ** 2)
            row(title, model or "default", theirs, np.mean(errors) / theirs, f"≤ {target}")


if __name__ == "__main__":
    run_parts(peers, fields, linear)
