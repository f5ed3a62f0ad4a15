"""Ridge, Projection and Kernel against their slow references."""

import numpy as np
import pytest
import references
from samples import central, error, labelled, ou, smile, smile_sigma2

import xdiff

pytestmark = pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")
BASES = {"bspline": 4, "fourier": 7, "hermite": 6, "laguerre": 5, "legendre": 6, "piecewise": 3}


def regression(paths):
    """States, increments and steps."""
    moves = np.diff(paths.values)
    steps = np.broadcast_to(np.diff(paths.time.values), moves.shape)
    return paths.values[..., :-1].ravel(), moves.ravel(), steps.ravel()


def setting(basis):
    """Paths that suit the basis, and an interval that leaves some of them out."""
    shift = 3.0 * (basis == "laguerre")
    paths = smile(10, 300) + shift
    return paths, None if basis in ("hermite", "laguerre") else (-0.7, 0.8), central(paths)


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize(("L", "binds"), [(1e6, False), (0.01, True)])
def test_ridge(basis, L, binds):
    paths, interval, x = setting(basis)
    states, moves, steps = regression(paths)
    design, at_x = (
        references.functions(basis, BASES[basis], s, interval or (0, 1)) for s in (states, x)
    )
    a, bound = references.ridge(design, moves**2 / steps, design.shape[1] * L)
    method = xdiff.Ridge(L=L, standardize=False)
    results = xdiff.fit(paths, basis, method=method, K=BASES[basis], interval=interval)
    assert bound == binds == results.sigma2.constrained
    np.testing.assert_allclose(results.predict(x, extrapolate=True).sigma2, at_x @ a, 1e-6, 1e-9)
    np.testing.assert_allclose(results.params, a, 1e-6, 1e-9)


@pytest.mark.parametrize(
    ("N", "interval", "name", "penalty"),
    [
        (40, (-1, 1), None, lambda m, N, n: 4 * m * np.log(N) / (N * n)),
        (40, "growing", None, lambda m, N, n: 5 * m * np.log(N) ** 2 / (N * n)),
        (40, "real", None, lambda m, N, n: 5 * m * np.log(N) ** 2 / (N * n)),
        (40, "real", "real", lambda m, N, n: 5 * np.sqrt(m * np.log(N * n) ** 2 / (N * n))),
        (1, (-1, 1), None, lambda m, N, n: 4 * m * np.log(n) / n),
        (1, "real", None, lambda m, N, n: 4 * m * np.log(n) / n),
    ],
)
def test_ridge_selects_as_the_paper_does(N, interval, name, penalty):
    n = 4000 // N
    paths = xdiff.simulate(
        lambda x: 1 - x, lambda x: 1 + 0.9 * np.cos(4 * x), n_paths=N, n_steps=n, rng=3
    )
    half = {"growing": np.sqrt(np.log(N)), "real": np.log(N if N > 1 else n)}.get(interval, 1)
    sizes = [K for K in (1, 2, 4, 8, 16, 32) if N > 1 or np.sqrt(n) / np.log(n) >= K]
    states, moves, steps = regression(paths)
    criteria, fits = [], []
    for K in sizes:
        design = references.functions("bspline", K, states, (-half, half))
        fits.append(design @ references.ridge(design, moves**2 / steps, (K + 3) * np.log(N * n))[0])
        criteria.append(np.mean((moves**2 / steps - fits[-1]) ** 2) + penalty(K + 3, N, n))
    method = xdiff.Ridge(penalty=name, standardize=False)
    results = xdiff.fit(paths, method=method, interval=interval)
    np.testing.assert_allclose(results.selection.criterion.sel(K=sizes), criteria, rtol=1e-6)
    best = np.argmin(criteria)
    assert results.sigma2.K_hat == sizes[best]
    assert results.sigma2.penalty == pytest.approx(penalty(sizes[best] + 3, N, n))
    cap = np.sqrt(np.log(N * n)) if interval == "real" else np.inf
    found = results.predict(states, extrapolate=True).sigma2
    np.testing.assert_allclose(found, np.minimum(fits[best], cap), 1e-6, 1e-7)
    assert results.sigma2.capped == (fits[best].max() > cap)


def test_ridge_warns_when_its_constraint_binds(paths):
    with pytest.warns(xdiff.ModelWarning, match="constraint"):
        paths.diffusion.fit_sigma2(method=xdiff.Ridge(L=0.01))


def test_ridge_covariance_is_the_sandwich():
    paths = smile(10, 300)
    states, moves, steps = regression(paths)
    design = references.functions("legendre", 3, states, (paths.values.min(), paths.values.max()))
    pulled = np.linalg.pinv(design)
    residuals = moves**2 / steps - design @ pulled @ (moves**2 / steps)
    results = xdiff.fit(paths, "legendre", method=xdiff.Ridge(L=100, standardize=False), K=3)
    np.testing.assert_allclose(results.cov_params(), pulled * residuals**2 @ pulled.T, rtol=1e-6)
    np.testing.assert_allclose(results.bse**2, np.diag(results.cov_params()))


@pytest.mark.parametrize("basis", BASES)
def test_projection_on_uneven_steps(basis):
    paths, interval, x = setting(basis)
    paths = paths.isel(time=np.sort(np.random.default_rng(0).choice(301, 100, replace=False)))
    states, moves, steps = regression(paths)
    design, at_x = (
        references.functions(basis, BASES[basis], s, interval or (0, 1)) for s in (states, x)
    )
    a, contrast = references.projection(design, moves, steps)
    method = xdiff.Projection(kappa=2, standardize=False)
    results = xdiff.fit(paths, basis, method=method, K=BASES[basis], interval=interval, max_gap=9)
    np.testing.assert_allclose(results.predict(x, extrapolate=True).drift, at_x @ a, 1e-6, 1e-9)
    assert results.selection.criterion.item() == pytest.approx(contrast + 2 * a.size / steps.sum())


def test_projection_warns_if_no_size_is_admissible(paths):
    with pytest.warns(xdiff.ModelWarning, match="admissible"):
        drift = paths.diffusion.fit_drift(method="projection", K=[16, 32], interval=(-30, 30))
    assert (drift == 0).all()


@pytest.mark.parametrize("bandwidth", [None, 0.02])
def test_kernel(paths, bandwidth):
    states, moves, steps = regression(paths)
    x, h = central(paths), bandwidth or states.std(ddof=1) * states.size**-0.2
    results = xdiff.fit(paths, method=xdiff.Kernel(bandwidth), x=x)
    for found, response in ((results.sigma2, moves**2 / steps), (results.drift, moves / steps)):
        np.testing.assert_allclose(found, references.kernel(x, states, response, h), 1e-6, 1e-6)


@pytest.mark.parametrize("basis", ["hermite", "laguerre"])
def test_sixty_unbounded_functions(paths, basis):
    t = np.linspace(0 if basis == "laguerre" else -20, 200 if basis == "laguerre" else 20, 400_001)
    values = getattr(xdiff, basis.title())().evaluate(t, 60)
    weights = np.gradient(t) * np.r_[0.5, np.ones(t.size - 2), 0.5]
    np.testing.assert_allclose(values.T * weights @ values, np.eye(60), atol=1e-3)
    x = central(paths)
    assert (
        error(paths.diffusion.fit_sigma2(basis, method="ridge", K=60, x=x), smile_sigma2(x)) < 0.1
    )


def test_laguerre_refuses_negative_states(paths):
    with pytest.raises(ValueError, match="laguerre basis lives on"):
        xdiff.fit(paths, "laguerre", method=xdiff.Ridge(standardize=False))


@pytest.mark.parametrize("method", ["likelihood", xdiff.Ridge(L=1e9), "projection"])
def test_a_basis_of_ones_own(paths, method, tmp_path):
    class Powers(xdiff.Basis):
        orthonormal = False

        def evaluate(self, t, K):
            return t[..., None] ** np.arange(K)

    x = central(paths)
    own, known = (xdiff.fit(paths, basis, method=method, K=4) for basis in (Powers(), "legendre"))
    own.to_netcdf(tmp_path / "fit.nc")
    for results in (own, xdiff.open_results(tmp_path / "fit.nc")):
        np.testing.assert_allclose(
            results.predict(x).to_array(), known.predict(x).to_array(), 1e-6, 1e-8
        )


def test_the_bound_names_its_theorem_and_terms(paths):
    bound = xdiff.fit(paths, method="ridge", K=4).risk_bound()
    assert "Theorem 4.1" in bound.theorem.item()
    assert bound.terms.sel(term="m / Nn") == pytest.approx(7 / 20_000)
    assert bound.constant.sel(term="m / Nn") == "C"
    assert not bound.holds.sel(condition="m ≤ √min(n, N) / log Nn")
    assert "Theorem 5.3" in str(xdiff.fit(paths[0], method="ridge").summary())
    assert "Theorem 1" in xdiff.fit(paths, method="projection").risk_bound().theorem.item()


@pytest.mark.parametrize("method", ["likelihood", "ridge", "projection", "kernel"])
@pytest.mark.parametrize("dt", [0.01, 0.1])
def test_estimated_risk_is_near_the_true_one(method, dt):
    runs = labelled(ou((60, 5000), dt), dt).rename(path="run")
    results = xdiff.fit(runs, method=method)
    fitted, bound = results.predict(runs[:, ::10], extrapolate=True), results.risk_bound()
    for name in fitted.data_vars:
        truth = 1 if name == "sigma2" else -runs[:, ::10]
        assert 0.4 < bound[f"{name}_risk"].mean() / ((fitted[name] - truth) ** 2).mean() < 2.5
