"""``risk_bound()`` says that a theorem holds in the paper's setting, and nowhere else."""

import numpy as np
import pytest
from samples import labelled, ou

import xdiff

pytestmark = pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")
HORIZON = "the horizon is fixed, nΔ ≤ 10"


def sample(N, n):
    """Ella-Mintsa's Model 1."""
    return xdiff.simulate(lambda x: 1 - x, 1.0, n_paths=N, n_steps=n, substeps=1, rng=0)


def bound(paths, method, basis="bspline", **options):
    return xdiff.fit(paths, basis, method=method, **{"interval": (-1, 1)} | options).risk_bound()


def failing(found):
    return list(found.condition.values[~found.holds.values])


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("name", "N", "n", "settings", "options"),
    [
        ("3.2", 1, 1000, {}, {"K": 2}),
        ("3.4", 1, 1000, {"L": np.log(1000) ** 2}, {"K": 2, "interval": "real"}),
        ("4.1", 200, 200, {}, {"K": 1, "basis": "fourier"}),
        ("4.3", 50, 50, {"L": np.log(2500) ** 2}, {"K": 2, "interval": "real"}),
        ("5.1", 100, 100, {"L": np.log(100)}, {"K": [1, 2]}),
        ("5.2", 50, 50, {"penalty": "real"}, {"interval": "real"}),
        ("5.3", 1, 1000, {}, {"K": [1, 2]}),
    ],
)
def test_each_theorem_holds_in_its_own_setting(name, N, n, settings, options, standardize):
    found = bound(sample(N, n), xdiff.Ridge(**settings, standardize=standardize), **options)
    assert f"Theorem {name}" in found.theorem.item()
    # The spread of one short path is random, and with it the standardised horizon.
    assert set(failing(found)) <= ({HORIZON} if standardize and N == 1 else set())


@pytest.mark.parametrize("K", [4, [1, 2, 4, 8]])
@pytest.mark.parametrize("unit", [1e-6, 1])
def test_a_coarse_step_shows_in_the_conditions_and_in_the_terms(K, unit):
    found = bound(labelled(ou(50_000, 0.7), 0.7 * unit), "ridge", K=K)
    assert HORIZON in failing(found)
    # The standardised step is E ΔX² / var X.
    assert found.terms.sel(term="Δ²") == pytest.approx((2 * -np.expm1(-0.7)) ** 2, rel=0.05)


def test_theorem_5_1_needs_as_many_paths_as_steps():
    found = bound(sample(100, 1000), xdiff.Ridge(L=np.log(100)), K=[1, 2])
    assert failing(found) == ["N ∝ n, within a factor of 4"]


def test_the_remainder_of_theorem_3_2_has_the_gamma_of_its_corollary():
    found = bound(sample(1, 1000), xdiff.Ridge(standardize=False), K=2)
    remainder = found.terms.sel(term="m^(2γ+1) Δ^(γ/2) log n, at γ = 7.2")
    assert remainder == pytest.approx(5**15.4 * np.log(1000) / 1000**3.6)


def test_no_rate_is_given_for_a_basis_that_the_corollary_leaves_out():
    found = bound(sample(1, 1000), xdiff.Ridge(standardize=False), "legendre", K=3)
    assert found.rate.item().startswith("none")
    assert failing(found) == ["for the rate, the basis is B-splines or Fourier"]


def test_other_data_than_the_papers_fail_a_condition():
    paths, method = sample(1, 1000), xdiff.Ridge(standardize=False)
    noisy = paths + 0.05 * np.random.default_rng(0).standard_normal(paths.shape)
    assert "the diagnostics pass" in failing(bound(noisy, method, K=2))
    assert "the paths are whole" in failing(bound(paths.where(paths.time > 0.1), method, K=2))
    assert failing(bound(paths, method, K=2, interval=None)) == ["the interval is fixed in advance"]


@pytest.mark.parametrize(
    ("basis", "K", "nested"),
    [("bspline", [2, 3, 5], False), ("bspline", [1, 3, 6], True), ("legendre", [2, 3, 5], True)],
)
def test_theorem_2_needs_nested_spaces_and_a_smaller_d_T(basis, K, nested):
    found = bound(sample(100, 100), xdiff.Projection(standardize=False), basis, K=K)
    expected = ["the spaces are nested"] * (not nested) + ["d_T is at most that of Appendix A.3"]
    assert failing(found) == expected


def test_theorem_1_needs_a_fine_step():
    assert not failing(bound(sample(100, 100), "projection", "legendre", K=2))
    coarse = bound(labelled(ou((100, 100), 0.7), 0.7), "projection", "legendre", K=2)
    assert "the step's bias is below the variance" in failing(coarse)
