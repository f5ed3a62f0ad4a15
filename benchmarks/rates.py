"""The papers' theory against measurement: Ridge's rates, and Projection's bound under jumps."""

import numpy as np
from common import repeat, risk, row, run_parts, starts, table
from models import CAM, DOUBLE_WELL, PAPER, TUNING, WAVE, simulate

import xdiff

#: Models with their smoothness β: a kink has 3/2 in mean square, and cubic splines use at most 4.
SMOOTHNESS = ((PAPER[2], 4), (TUNING[-1], 1.5))
SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)


def slopes():
    table(
        "Slope of log risk against log Nn, at the best K",
        "Setting",
        "model",
        "β",
        "measured",
        "Table 1",
    )
    many, one = [(n, n) for n in (64, 128, 256, 512, 1024)], [(1, 4**k) for k in range(5, 10)]
    settings = {
        "N = 1, compact": (one, (-1, 1), 2),
        "N = n, compact": (many, (-1, 1), 2),
        "N = n, growing": (many, "growing", 2),
        "N = 1, real line": (one, "real", 4),
        "N = n, real line": (many, "real", 4),
    }
    for name, (shapes, interval, power) in settings.items():
        for model, beta in SMOOTHNESS:

            def risks(seed, N, n, model=model, interval=interval):
                paths = simulate(model, N, n, 1 / n, [seed, n], substeps=4)
                states = starts(paths)[:: N * n // 5000 | 1]
                half = {"growing": np.sqrt(np.log(N)), "real": np.inf}.get(interval, 1)
                states = states[np.abs(states) <= half]
                method = xdiff.Ridge(standardize=False)
                fits = (xdiff.fit(paths, method=method, K=K, interval=interval) for K in SIZES)
                return [risk(results, model, states) for results in fits]

            best = [repeat(lambda seed, s=s: risks(seed, *s), 12).mean(0).min() for s in shapes]
            slope = np.polyfit(np.log(np.prod(shapes, axis=1)), np.log(best), 1)[0]
            row(name, model.name, beta, slope, -2 * beta / (power * beta + 1))


def theorem_1():
    table(
        "Projection on jump diffusions: 8 Legendre functions on [−2, 2], T = 2",
        *(
            "Model",
            "N",
            "risk",
            "approximation",
            "2 trace / NT",
            "risk / their sum",
            "adaptive risk",
        ),
    )
    n, dt, rate, size, interval = 400, 0.005, 2.0, 0.5, (-2, 2)

    def gamma(x):
        return 1 + 0.3 * np.tanh(x)

    def sample(model, N, seed):
        rng = np.random.default_rng([seed, N])
        leaps = size * np.sqrt(rng.poisson(rate * dt, (N, n))) * rng.standard_normal((N, n))
        return simulate(model, N, n, dt, rng, substeps=1, leaps=leaps, gamma=gamma)

    for model in (CAM, WAVE, DOUBLE_WELL):
        # The bound's terms come from the true coefficients, over very many paths.
        everywhere = starts(sample(model, 5000, 999))[::10]
        x = everywhere[np.abs(everywhere) <= 2]
        share, design = x.size / everywhere.size, xdiff.Legendre().evaluate((x + 2) / 4, 8)
        approximation = np.linalg.lstsq(design, model.drift(x))[1][0] / everywhere.size
        variance = model.sigma2(x) + rate * (size * gamma(x)) ** 2
        trace = np.trace(np.linalg.solve(design.T @ design, design.T * variance @ design))
        for N in (50, 200, 1000):

            def one(seed, model=model, N=N):
                paths = sample(model, N, seed)
                states = starts(paths)[np.abs(starts(paths)) <= 2]
                fits = (
                    xdiff.fit(paths, "legendre", method="projection", K=K, interval=interval)
                    for K in (8, None)
                )
                return [risk(results, model, states, "drift") for results in fits]

            fixed, adaptive = share * repeat(one, 60).mean(0)
            term = 2 * trace / (N * n * dt)
            row(
                model.name,
                N,
                fixed,
                round(approximation, 8),
                term,
                fixed / (approximation + term),
                adaptive,
            )


if __name__ == "__main__":
    run_parts(slopes, theorem_1)
