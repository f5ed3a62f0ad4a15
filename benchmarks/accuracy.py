"""The default method's risk, beside the first paper's printed figures, mgcv and `Projection`.

Risk is the mean squared error over the states of 100 fresh paths. Name parts to run only those.
"""

import os
import sys
from pathlib import Path

import mgcv
import numpy as np
from common import geometric_mean, repeat, risk, row, run_parts, starts, table
from models import HELD_OUT, PAPER, TUNING, simulate

import xdiff

sys.path.append(str(Path(__file__).parent.parent / "examples"))
from paper_tables import ONE_PATH, REAL_LINE


def pair(model, N, n, dt, seed):
    """Paths to fit, and the states of fresh ones."""
    return simulate(model, N, n, dt, [seed, N]), starts(simulate(model, 100, n, dt, [seed, 0]))


def printed():
    table("Risk × 1000 on the paper's models", "Model", "n", "N", "printed", "xdiff", "ratio")
    ratios = []
    for (k, n), risks in REAL_LINE.items():
        for N, theirs in zip((10, 100, 1000), risks[0], strict=True):

            def one(seed, model=PAPER[k - 1], N=N, n=n):
                paths, states = pair(model, N, n, 1 / n, seed)
                return risk(xdiff.fit(paths), model, states)

            ours = repeat(one, 200 if k == 1 else 100).mean()
            ratios.append(theirs / ours)
            row(k, n, N, 1000 * theirs, 1000 * ours, ratios[-1])
    row("Geometric mean", "", "", "", "", geometric_mean(ratios))


def against_peers(model, N, n, runs):
    """The peers' mean risks over ours: mgcv's for σ² (also in medians) and b, and Projection's."""
    samples, states = zip(*(pair(model, N, n, 0.01, seed) for seed in range(runs)), strict=True)
    cores = os.cpu_count()
    theirs = repeat(lambda k: mgcv.risks(model, samples[k::cores], states[k::cores]), cores)
    theirs = np.nan_to_num(np.concatenate(theirs), nan=np.inf)

    def ours(k):
        results, other = xdiff.fit(samples[k]), xdiff.fit(samples[k], method="projection")
        fits = ((results, "sigma2"), (results, "drift"), (other, "drift"))
        return [risk(fit, model, states[k], name) for fit, name in fits]

    found = repeat(ours, runs)
    (sigma2, drift, projection), mean = found.mean(0), theirs.mean(0)
    median = np.median(theirs[:, :2], axis=0).min() / np.median(found[:, 0])
    return mean[:2].min() / sigma2, median, mean[2:].min() / drift, projection / drift


def peers():
    runs = 8 * os.cpu_count()
    for title, models, n in (
        ("paper's", PAPER, 100),
        ("tuning", TUNING, 200),
        ("held-out", HELD_OUT, 200),
    ):
        table(
            f"Peers' risk over ours on the {title} models, at 10³ / 10⁴ / 10⁵ increments",
            *("Model", "σ²: mgcv", "the same in medians", "b: mgcv", "b: Projection"),
        )
        found = []
        for model in models:
            found.append(
                [against_peers(model, size // n, n, runs) for size in (10**3, 10**4, 10**5)]
            )
            row(
                model.name,
                *(" / ".join(f"{v:.3g}" for v in three) for three in np.transpose(found[-1])),
            )
        row("Geometric mean", *map(geometric_mean, np.moveaxis(found, -1, 0)))


def one_path():
    table("One path, on [−1, 1]", "Model", "n", "printed", "xdiff", "worst of 200")
    for k, risks in ONE_PATH.items():
        for n, theirs in zip((100, 1000), risks[0], strict=True):

            def one(seed, model=PAPER[k - 1], n=n):
                paths, states = pair(model, 1, n, 1 / n, seed)
                inside = np.abs(states) <= 1
                return (
                    risk(xdiff.fit(paths, interval=(-1, 1)), model, states[inside]) * inside.mean()
                )

            found = repeat(one, 200)
            row(k, n, theirs, found.mean(), found.max())


if __name__ == "__main__":
    run_parts(printed, one_path, peers)
