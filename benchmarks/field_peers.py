"""Other estimators of b and σσᵀ in several variables.

Each takes a record (n + 1, d), its step and points (m, d), and gives b (m, d) and σσᵀ (m, d, d).
"""

import contextlib
import io

import mgcv
import numpy as np
from common import cached
from scipy.interpolate import RegularGridInterpolator
from scipy.linalg import logm


@cached
def sparse_sfi(x, dt, points):
    """StochasticForceInference for data without noise: a cubic b and a quadratic σσᵀ, pruned."""
    import jax

    jax.config.update("jax_enable_x64", True)
    import SFI
    from SFI.bases import monomials_up_to

    d = x.shape[1]
    model = SFI.OverdampedLangevinInference(
        SFI.TrajectoryCollection.from_arrays(X=x[:, None], dt=dt)
    )
    with contextlib.redirect_stdout(io.StringIO()):
        model.compute_diffusion_constant(method="WeakNoise")
        model.infer_force_linear(monomials_up_to(3, dim=d, rank="vector"), preset="clean")
        model.sparsify_force(criterion="PASTIS")
        model.infer_diffusion_linear(monomials_up_to(2, dim=d, rank="matrix"), M_mode="WeakNoise")
        # It keeps every term where the covariance of its scores is indefinite.
        with contextlib.suppress(RuntimeError):
            model.sparsify_diffusion(criterion="PASTIS")
    b, half = model.force_inferred(points), model.diffusion_inferred(points)
    return np.array(b).reshape(-1, d), 2 * np.array(half).reshape(-1, d, d)


def smooths(x, dt, points):
    """mgcv: a tensor smooth of two or three variables, and a sum of smooths of more."""
    names = [f"x{k}" for k in range(x.shape[1])]
    terms = " + ".join(f"s({name})" for name in names)
    if len(names) <= 3:
        terms = f"te({', '.join(names)}, k = {7 if len(names) == 2 else 4})"
    return mgcv.fields(x[:-1], np.diff(x, axis=0), points, dt, names, terms)


def textbook(x, dt):
    """The linear inverse model: L = log(C₁ C₀⁻¹) / Δ and σσᵀ = −(L C₀ + C₀ Lᵀ)."""
    x = x - x.mean(0)
    c0, c1 = x[:-1].T @ x[:-1], x[1:].T @ x[:-1]
    jacobian = logm(c1 @ np.linalg.inv(c0)).real / dt
    return jacobian, -(jacobian @ c0 + c0 @ jacobian.T) / (len(x) - 1)


def linear_inverse(x, dt, points):
    jacobian, sigma2 = textbook(x, dt)
    return (points - x.mean(0)) @ jacobian.T, np.repeat(sigma2[None], len(points), axis=0)


#: The moments of two increments that kramersmoyal needs: the count, b, and σσᵀ.
POWERS = np.array([[0, 0], [1, 0], [0, 1], [2, 0], [1, 1], [0, 2]])


@cached
def kernel(x, dt, points):
    """kramersmoyal on two standardised variables.

    Its default bandwidth is for one variable and far too narrow, so it gets the normal reference
    rule of an Epanechnikov kernel in two.
    """
    from kramersmoyal import km

    scale = x.std(0)
    moments, axes = km(x / scale, powers=POWERS, bw=2.4 * len(x) ** (-1 / 6))
    within = np.clip(points / scale, *np.transpose([axis[[0, -1]] for axis in axes]))
    found = RegularGridInterpolator(axes, np.moveaxis(moments, 0, -1))(within) / dt
    # It divides each moment by the factorials of its powers.
    sigma2 = found[:, [[3, 4], [4, 5]]] * (1 + np.eye(2))
    return found[:, 1:3] * scale, sigma2 * np.outer(scale, scale)
