"""This checkout beside release 0.1.0, on the same samples: the risk of σ² and b, and coverage.

``XDIFF_RELEASE`` names a checkout of the release, which runs in a process of its own. Each ratio is
our mean squared error over the release's, so under 1 we are ahead.
"""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import models
import numpy as np
import xarray as xr
from coarse_steps import step_for
from common import (
    cached,
    central,
    geometric_mean,
    halves,
    inside,
    row,
    run_parts,
    seeds,
    slashed,
    starts,
    table,
)
from corrections import MODELS, SIZES, N, sloped, with_jumps, with_noise
from models import CAM, CIR, DOUBLE_WELL, HELD_OUT, OU, PAPER, TUNING, one

import xdiff

CURVES = ("sigma2", "drift")
#: Repetitions for each number of increments.
RUNS = {10**3: 32, 10**4: 24, 10**5: 12}
#: The axes of a case's scores, after the repetition.
OURS, RELEASE = 0, 1
RISK, COVERAGE = 0, 1

simulate = cached(models.simulate)


class Sample(NamedTuple):
    """Paths to fit, the states at which risk is measured, and those at which bands are."""

    paths: xr.DataArray
    states: np.ndarray
    x: np.ndarray
    interval: tuple | None = None


def score(paths, states, x, interval, at_states, at_x):
    """Risk and pointwise coverage (rows) of σ² and b (columns), by the xdiff of this process."""
    results = xdiff.fit(paths, x=x, interval=interval)
    fitted, bands = results.predict(states, extrapolate=True), results.conf_int(simultaneous=False)
    return [
        [np.mean((fitted[name].values - at_states[name]) ** 2) for name in CURVES],
        [inside(at_x[name], *bands[name].values.T) for name in CURVES],
    ]


def version():
    return xdiff.__version__, Path(xdiff.__file__).resolve().parent.parent


@cache
def release_process():
    """A process that imports the release. It takes its search path from ours as it starts."""
    if "XDIFF_RELEASE" not in os.environ:
        sys.exit("Set XDIFF_RELEASE to a checkout of release 0.1.0.")
    folder = Path(os.environ["XDIFF_RELEASE"]).resolve()
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with mock.patch.object(sys, "path", [sys.path[0], str(folder), *sys.path[1:]]):
        found = process.submit(version).result()
    if found != ("0.1.0", folder):
        sys.exit(f"XDIFF_RELEASE must be a checkout of release 0.1.0, but it gave {found}.")
    return process


@cached
def in_release(function, *arguments):
    return release_process().submit(function, *arguments).result()


def compare(model, draw, runs):
    """Scores over (repetition, ours or the release's, risk or coverage, curve)."""
    found = []
    for seed in seeds(runs):
        sample = draw(seed)
        truths = [{name: model.truth(name, x) for name in CURVES} for x in sample[1:3]]
        found.append([score(*sample, *truths), in_release(score, *sample, *truths)])
    return np.array(found)


def ratios(scores, average=np.mean):
    """Our risks of σ² and b over the release's."""
    risks = average(scores[:, :, RISK], axis=0)
    return risks[OURS] / risks[RELEASE]


def coverages(scores):
    """Coverage over (curve, ours or the release's)."""
    return scores[:, :, COVERAGE].mean(0).T


def fresh_states(model, n, dt, seed):
    """The states of 100 other paths. Neighbours are nearly equal, so every fifth will do."""
    return starts(simulate(model, 100, n, dt, [seed, 0]))[::5]


def clean_sample(model, size, seed):
    n = 100 if model in PAPER else 200
    paths = simulate(model, size // n, n, 0.01, [seed, size // n])
    return Sample(paths, fresh_states(model, n, 0.01, seed), central(paths, 60))


def clean():
    for title, half in halves(PAPER + TUNING, HELD_OUT):
        table(
            f"The {title} models: risk over the release's at 10³ / 10⁴ / 10⁵ increments, and "
            "pointwise coverage, ours / the release's",
            *("Model", "σ²", "b", "coverage of σ²", "coverage of b"),
        )
        means, medians, covered = [], [], []
        for model in half:
            found = [compare(model, partial(clean_sample, model, n), k) for n, k in RUNS.items()]
            means.append(np.transpose([ratios(scores) for scores in found]))
            medians.append(np.transpose([ratios(scores, np.median) for scores in found]))
            covered.append(np.mean([coverages(scores) for scores in found], axis=0))
            row(model.name, *map(slashed, means[-1]), *map(slashed, covered[-1]))
        by_size = np.exp(np.log(means).mean(0))
        row("Mean (geometric for risk)", *map(slashed, [*by_size, *np.mean(covered, axis=0)]))
        row("Ratio of medians", *map(slashed, np.exp(np.log(medians).mean(0))), "", "")
        row(
            "All sizes",
            *(f"{geometric_mean(curve):.3g} (target ≤ 1.05)" for curve in by_size),
            *(
                f"{curve.mean():.3f} (0.92 to 0.98), least {curve.min():.3f} (≥ 0.90)"
                for curve in np.array(covered)[..., OURS].T
            ),
        )


def report(title, cases, runs, target="≤ 1"):
    """A table of cases, each a label, a model and a function from a seed to a sample."""
    table(
        f"{title}: risk over the release's, and pointwise coverage, ours / the release's",
        *("Case", "σ²", "b", "coverage of σ²", "coverage of b"),
    )
    found, covered = [], []
    for label, model, draw in cases:
        scores = compare(model, draw, runs)
        found.append(ratios(scores))
        covered.append(coverages(scores))
        row(label, *found[-1], *map(slashed, covered[-1]))
    row(
        "Mean (geometric for risk)",
        *(f"{geometric_mean(curve):.3g} (target {target})" for curve in np.transpose(found)),
        *map(slashed, np.mean(covered, axis=0)),
    )


def short_sample(model, n, seed):
    paths, states = simulate(model, 1, n, 1 / n, [seed, 1]), fresh_states(model, n, 1 / n, seed)
    x = np.clip(central(paths, 60), -1, 1)
    return Sample(paths, states[np.abs(states) <= 1], np.unique(x), (-1, 1))


def one_path():
    cases = [
        (f"{model.name}, n = {n}", model, partial(short_sample, model, n))
        for model in PAPER
        for n in (100, 1000)
    ]
    report("One path, on [−1, 1]", cases, 100, "≤ 1.05")


def over_central(paths, process=None):
    """A sample that is scored over the central 95% of the states of the process."""
    x = central(paths if process is None else process, 100)
    return Sample(paths, x, x)


def coarse_sample(model, dt, uneven, seed):
    substeps = int(dt / 0.002)
    return over_central(
        simulate(model, 1, 100_000, dt, seed, substeps=substeps, random_times=uneven, burn=20)
    )


def coarse_steps():
    cases = [
        (
            f"{model.name}, autocorrelation {autocorrelation}, {'random' if uneven else 'even'}",
            model,
            partial(coarse_sample, model, cached(step_for)(model, autocorrelation), uneven),
        )
        for model in (OU, CIR, DOUBLE_WELL, CAM)
        for autocorrelation in (0.9, 0.75, 0.6, 0.5)
        for uneven in (False, True)
    ]
    report("Coarse steps", cases, 4)


@cached
def jump_paths(*arguments):
    return with_jumps(*arguments)[0]


def jump_sample(*arguments):
    return over_central(jump_paths(*arguments))


def jumps():
    cases = []
    for k, law in enumerate(SIZES):
        for j, (share, size) in enumerate(((0.02, 5), (0.02, 10), (0.005, 7), (0.002, 20))):
            model, gamma = MODELS[(k + j) % 3], (one, sloped)[(k + j // 2) % 2]
            label = f"{model.name}, {law}, {share:.1%} of steps, size {size}"
            cases.append((label, model, partial(jump_sample, model, law, share, size, gamma)))
    report("Jumps", cases, 6)


def noisy_sample(model, dt, share, seed):
    process = simulate(model, 1, N, dt, seed)
    return over_central(with_noise(process, share, seed)[0], process)


def noise():
    cases = [
        (f"{model.name}, step {dt}, {share:.0%}", model, partial(noisy_sample, model, dt, share))
        for model in (*MODELS, CIR)
        for dt, share in ((0.01, 0.1), (0.01, 1.0), (0.1, 0.3), (0.1, 1.0))
    ]
    report("Noise, as the share that it adds to U", cases, 6)


def averaged_sample(model, dt, seed):
    return over_central(simulate(model, 1, N, dt, seed, substeps=60, averaged=True, burn=10))


def means():
    cases = [
        (f"{model.name}, step {dt}", model, partial(averaged_sample, model, dt))
        for model in (*MODELS, CIR)
        for dt in (0.02, 0.1, 0.3)
    ]
    report("Means over each step", cases, 6)


if __name__ == "__main__":
    run_parts(clean, one_path, coarse_steps, jumps, noise, means)
