"""jumpdiff under jumps, and StochasticForceInference under noise and coarse steps.

Needs ``pip install jumpdiff StochasticForceInference``.
"""

import numpy as np
from common import central, errors, relative_error, row, run_parts, table
from corrections import DT, MODELS, jump_errors, noise_errors, sloped, with_jumps, with_noise
from models import one, simulate

import xdiff

RUNS = 3


def jumps():
    import jumpdiff

    def theirs(model, law, share, size, gamma, seed):
        paths, _ = with_jumps(model, law, share, size, gamma, seed)
        edges, moments = jumpdiff.moments(paths.values[0], correction=False)
        variance, rate = jumpdiff.jump_amplitude(moments)[0], jumpdiff.jump_rate(moments)[0]
        x = central(paths)
        sigma2 = (np.interp(x, edges.ravel(), moments[2, :, 0]) - rate * variance) / DT
        return relative_error(sigma2, model.sigma2(x)), abs(rate / share - 1)

    table(
        "Jumps in 1% of steps: errors in percent",
        "Model",
        "sizes",
        "γ",
        "σ², xdiff",
        "σ², jumpdiff",
        "rate, xdiff",
        "rate, jumpdiff",
    )
    cases = (("normal", one), ("normal", sloped), ("Laplace", one))
    for model, (law, gamma) in zip(MODELS, cases, strict=True):
        ours, peer = (
            100
            * np.mean([measure(model, law, 0.01, 8, gamma, seed) for seed in range(RUNS)], axis=0)
            for measure in (jump_errors, theirs)
        )
        row(
            model.name,
            law,
            "constant" if gamma is one else "sloped",
            ours[0],
            peer[0],
            ours[2],
            peer[1],
        )


def noise():
    from SFI import OverdampedLangevinInference, TrajectoryCollection
    from SFI.bases import monomials_up_to

    def theirs(model, dt, share, seed):
        clean = simulate(model, 1, 200_000, dt, seed)
        paths, x = with_noise(clean, share, seed)[0], central(clean)
        fit = OverdampedLangevinInference(TrajectoryCollection.from_arrays(X=paths.values.T, dt=dt))
        fit.compute_diffusion_constant()
        fit.infer_force_linear(monomials_up_to(order=3, dim=1, rank="vector"))
        fit.infer_diffusion_linear(monomials_up_to(order=5, dim=1, rank="symmetric_matrix"))
        sigma2, drift = 2 * fit.diffusion_inferred(x[:, None]), fit.force_inferred(x[:, None])
        return relative_error(sigma2.ravel(), model.sigma2(x)), relative_error(
            drift.ravel(), model.drift(x)
        )

    def ours(model, dt, share, seed):
        if share:
            return noise_errors(model, dt, share, seed)[:2]
        paths = simulate(model, 1, 200_000, dt, seed)
        return errors(xdiff.fit(paths), model, paths)

    table(
        "Noise and coarse steps: errors in percent",
        "Model",
        "step",
        "added to U",
        "σ², xdiff",
        "σ², SFI",
        "b, xdiff",
        "b, SFI",
    )
    for model in MODELS:
        for dt, share in ((0.01, 1.0), (0.1, 0.3), (0.1, 0.0)):
            found = [
                [measure(model, dt, share, seed) for seed in range(RUNS)]
                for measure in (ours, theirs)
            ]
            row(model.name, dt, f"{share:.0%}", *100 * np.mean(found, axis=1).T.ravel())


if __name__ == "__main__":
    run_parts(jumps, noise)
