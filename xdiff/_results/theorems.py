"""The papers' theorems at a fit's N, n, m and L: their terms, and whether their conditions hold.

N is the number of paths, n the increments in each, Δ the step, T = nΔ and m the number of
functions. A bound is a sum of terms, each a constant times a value. A constant that the paper
leaves open stays a symbol. Values are in standardised units, with one for each fit.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from xdiff._bases import Basis, BSpline, Fourier, Hermite, Knotted, Laguerre, Legendre, Piecewise
from xdiff._methods.records import TESTS
from xdiff._methods.settings import Ridge
from xdiff._results.model import Model
from xdiff._types import Array

Conditions = dict[str, Array | bool]

#: Ella-Mintsa fixes T = 1. Standardising the paper's own samples stretches that several times.
_LONGEST_HORIZON = 10
#: How N ∝ n is read for one sample. It admits the paper's N = 100, n = 250, but not its extremes.
_GREATEST_RATIO = 4
#: σ² counts as vanishing where a bin's mean is this share of the greatest, given so many values.
_VANISHING, _FEWEST_IN_BIN = 0.01, 5
#: The smoothness β that cubic splines can use, which is also taken for bases that have no limit.
_SMOOTHNESS = 4


class Theorem(NamedTuple):
    name: str
    #: Of the risk, for a function with β derivatives and the best size.
    rate: str
    #: Formula to (constant, value).
    terms: dict[str, tuple[str, Array]]
    conditions: Conditions


def _dimension(basis: Basis, sizes: Array) -> Array:
    return np.array([basis.dimension(int(K)) for K in sizes], float)


def _diagnostics_pass(records: Array, *excused: str) -> Array:
    return np.asarray(records["passed"][:, [name not in excused for name in TESTS]].all(1))


def _is_spline(basis: Basis) -> bool:
    """The paper's collection [B], whose splines are continuous."""
    return isinstance(basis, BSpline) and basis.degree >= 1


@dataclass(frozen=True)
class _RidgeFit:
    """What Ella-Mintsa's theorems are stated in."""

    basis: Basis
    sizes: list[int]
    #: "data", "given", "growing" or "real".
    interval: str
    #: The name of the penalty that was used, or None if its κ was zero.
    penalty_name: str | None
    N: Array
    n: Array
    m: Array
    L: Array
    step: Array
    approximation: Array
    penalty: Array

    @property
    def Nn(self) -> Array:
        return self.N * self.n

    @property
    def one_path(self) -> bool:
        return bool(self.N.max() == 1)

    def proportional(self) -> Conditions:
        ratio = np.maximum(self.N / self.n, self.n / self.N)
        return {f"N ∝ n, within a factor of {_GREATEST_RATIO}": ratio <= _GREATEST_RATIO}

    def compact(self) -> Conditions:
        return {
            "the basis has compact support": self.basis.compact,
            "the interval is fixed in advance": self.interval == "given",
        }

    def selected(self, penalty: str, formula: str, most: Array) -> Conditions:
        return {
            f"the penalty is '{penalty}'": self.penalty_name == penalty,
            "every K is a power of 2": all(K & (K - 1) == 0 for K in self.sizes),
            f"every K ≤ {formula}": max(self.sizes) <= most,
        }

    def oracle_terms(self, factor: str) -> dict[str, tuple[str, Array]]:
        return {
            "approximation error": (factor, self.approximation),
            "penalty": (factor, self.penalty),
        }

    def rate(self, corollary: str, splines: str, other: type[Basis], its: str) -> str:
        """A corollary gives a rate for splines and for one other basis."""
        if _is_spline(self.basis) or type(self.basis) is other:
            return splines if _is_spline(self.basis) else its
        return f"none, as Corollary {corollary} covers B-splines and {other.__name__} only"


def _theorem_3_2(fit: _RidgeFit) -> Theorem:
    """One path, a compact interval, one size. Its γ is that of Corollary 3.3."""
    basis, m, n = fit.basis, fit.m, fit.n
    in_corollary = _is_spline(basis) or type(basis) is Fourier
    beta = basis.degree + 1 if isinstance(basis, BSpline) and in_corollary else _SMOOTHNESS
    gamma, power = 4 * (2 * beta + 1) / (2 * beta - 3), 1 if in_corollary else 2
    remainder = m * np.log(n) * (m**2 * np.sqrt(fit.step)) ** gamma
    terms = {
        "approximation error": ("3", fit.approximation),
        f"m^{power} / n": ("C", m**power / n),
        f"m^(2γ+1) Δ^(γ/2) log n, at γ = {gamma:.3g}": ("C", remainder),
    }
    conditions: Conditions = {
        **fit.compact(),
        "the basis is one of the paper's": in_corollary or type(basis) in (Legendre, Piecewise),
        "L = log n": np.isclose(fit.L, np.log(n)),
        "for the rate, the basis is B-splines or Fourier": in_corollary,
    }
    rate = "n^(−2β/(2β+1)), for β > 3/2"
    return Theorem("Theorem 3.2", fit.rate("3.3", rate, Fourier, rate), terms, conditions)


def _theorem_4_1(fit: _RidgeFit) -> Theorem:
    """Many paths, a compact interval, one size."""
    m, log = fit.m, np.log(fit.Nn)
    terms = {
        "approximation error": ("3", fit.approximation),
        "m / Nn": ("C", m / fit.Nn),
        "m log Nn": ("C exp(−C √min(n, N))", m * log),
    }
    conditions = fit.compact() | {
        "m ≤ √min(n, N) / log Nn": m <= np.sqrt(np.minimum(fit.n, fit.N)) / log,
        "L = log Nn": np.isclose(fit.L, log),
    }
    rate = "(Nn)^(−2β/(2β+1)), for β > 3/2 and N ∝ n"
    return Theorem("Theorem 4.1", fit.rate("4.2", rate, Fourier, rate), terms, conditions)


def _theorems_3_4_and_4_3(fit: _RidgeFit) -> Theorem:
    """The real line, one size."""
    spline, log = _is_spline(fit.basis), np.log(fit.Nn)
    q = 1 if spline else 2
    terms = {
        "approximation error": ("1" if fit.one_path else "2", fit.approximation),
        f"√(m^{q} log² Nn / Nn)": ("C", np.sqrt(fit.m**q * log**2 / fit.Nn)),
    }
    orthonormal = type(fit.basis) in (Fourier, Hermite, Laguerre, Legendre, Piecewise)
    conditions: Conditions = {
        "the basis is one of the paper's": spline or orthonormal,
        "L = log² Nn": np.isclose(fit.L, log**2),
    }
    return Theorem(f"Theorem {3.4 if fit.one_path else 4.3}", _real_rate(fit), terms, conditions)


def _real_rate(fit: _RidgeFit) -> str:
    if fit.one_path:
        return fit.rate("3.5", "log^(2β) n · n^(−2β/(4β+1))", Fourier, "log n · n^(−β/(2β+1))")
    splines = "log^(2β) N · (Nn)^(−2β/(4β+1)) + n^(−2)"
    return fit.rate("4.4", splines, Hermite, "log³ N · (Nn)^(−β/(2β+1)) + n^(−2)")


def _theorem_5_1(fit: _RidgeFit) -> Theorem:
    """Many paths, a compact or growing interval, a selected size."""
    growing, log = fit.interval == "growing", np.log(np.maximum(fit.N, 2))
    conditions = {
        **({} if growing else fit.compact()),
        **fit.proportional(),
        "L = log N": np.isclose(fit.L, log),
        **fit.selected("growing" if growing else "compact", "√N / log N", np.sqrt(fit.N) / log),
    }
    return Theorem(
        "Theorem 5.1" + growing * ", on the growing interval",
        growing * "log^β N · " + "(Nn)^(−2β/(2β+1)), up to a logarithm",
        fit.oracle_terms("34") | {"1 / Nn": ("C", 1 / fit.Nn)},
        conditions,
    )


def _theorem_5_2(fit: _RidgeFit) -> Theorem:
    """The real line, a selected size. The bound is stated "for N large enough"."""
    terms = fit.oracle_terms("3") | {"1 / √Nn": ("C", fit.Nn**-0.5)}
    conditions = {
        "N > 1": fit.N > 1,
        "L = log Nn": np.isclose(fit.L, np.log(fit.Nn)),
        **fit.selected("real", "Nn", fit.Nn),
    }
    return Theorem("Theorem 5.2", _real_rate(fit), terms, conditions)


def _theorem_5_3(fit: _RidgeFit) -> Theorem:
    """One path, a compact interval, a selected size."""
    terms = fit.oracle_terms("3") | {"1 / Nn": ("C", 1 / fit.Nn)}
    conditions = {
        **fit.compact(),
        "L = log n": np.isclose(fit.L, np.log(fit.n)),
        **fit.selected("one_path", "n^(1/5)", fit.n**0.2),
    }
    return Theorem("Theorem 5.3", "n^(−2β/(2β+1)), up to a logarithm", terms, conditions)


def _ridge_fit(model: Model, records: Array, unit: Array) -> _RidgeFit:
    from xdiff._methods.ridge import default_penalty

    method, interval, N = model.method, model.about.interval, records["n_paths"].astype(float)
    assert isinstance(method, Ridge)
    default = default_penalty(None if interval in ("data", "given") else "real", N.max() == 1)
    return _RidgeFit(
        basis=model.basis,
        sizes=model.about.candidates["sigma2"],
        interval=interval,
        penalty_name=None if method.kappa == 0 else method.penalty or default,
        N=N,
        n=records["nobs"] / N,
        m=_dimension(model.basis, records["sigma2_K_hat"]),
        L=records["L"],
        step=records["dt"] / records["time_scale"],
        approximation=records["sigma2_approximation"] / unit,
        penalty=records["sigma2_penalty"],
    )


def ella_mintsa(model: Model, records: Array, unit: Array) -> Theorem:
    """The theorem for `Ridge`. ``unit`` is one standardised unit of risk.

    The paper has Δ = 1/n, which lets some theorems fold Δ² into another term. Here Δ is the
    data's own step, and Δ² always stands by itself.
    """
    fit = _ridge_fit(model, records, unit)
    if len(fit.sizes) > 1 and _is_spline(fit.basis):
        on_compact = _theorem_5_3 if fit.one_path else _theorem_5_1
        found = _theorem_5_2(fit) if fit.interval == "real" else on_compact(fit)
    else:
        on_compact = _theorem_3_2 if fit.one_path else _theorem_4_1
        found = _theorems_3_4_and_4_3(fit) if fit.interval == "real" else on_compact(fit)
        found.conditions["the size is fixed in advance"] = len(fit.sizes) == 1
    known = np.where(records["bin_count"] >= _FEWEST_IN_BIN, records["bin_sigma2"], np.nan)
    vanishes = np.fmin.reduce(known, 1) < _VANISHING * np.fmax.reduce(known, 1)
    shared = {
        f"the horizon is fixed, nΔ ≤ {_LONGEST_HORIZON}": fit.n * fit.step <= _LONGEST_HORIZON,
        "the paths are whole": records["n_absent"] + records["n_gaps"] == 0,
        "the diagnostics pass": _diagnostics_pass(records),
        "σ² stays away from 0": ~vanishes,
    }
    terms = found.terms | {"Δ²": ("C", fit.step**2)}
    return Theorem(f"Ella-Mintsa, {found.name}", found.rate, terms, shared | found.conditions)


def _nested(basis: Basis, sizes: list[int]) -> bool:
    """Whether each space holds the one before it. Even knots do so if they are only added to."""
    if isinstance(basis, Knotted):
        return all(larger % smaller == 0 for smaller, larger in pairwise(sorted(sizes)))
    return basis.nested


def _greatest_d_T(basis: Basis, records: Array) -> Array:
    """Appendix A.3: d_T = min{c_T / 2, 1 / (64 c_φ² T (‖f_T‖∞ + √(c_T / 2) / 3c_φ))}.

    c_φ² is L(m) / m, and the density f_T of the states is taken from their histogram.
    """
    from xdiff._methods.projection import C_T, geometry

    sizes, state = records["drift_K_hat"], records["state_unit"]
    greatest = np.array([geometry(basis, int(K))[1] for K in sizes]) * state / records["scale"]
    c_phi = np.sqrt(greatest / _dimension(basis, sizes))
    T = records["total_time"] / records["time_scale"] / records["n_paths"]
    density = (records["bin_count"] / np.diff(records["bin_edges"])).max(1) / records["nobs"]
    second = 64 * c_phi**2 * T * (density * state + np.sqrt(C_T / 2) / (3 * c_phi))
    return np.minimum(C_T / 2, 1 / second)


def halconruy_marie(model: Model, records: Array, unit: Array) -> Theorem:
    """The theorem for `Projection`. ``unit`` is one standardised unit of risk."""
    from xdiff._methods.projection import D_T

    basis, sizes, N = model.basis, model.about.candidates["drift"], records["n_paths"]
    m = _dimension(basis, records["drift_K_hat"])
    terms = {
        "approximation error": ("1", records["drift_approximation"] / unit),
        "trace(Ψ⁻¹ Ψ_σ) / NT": ("2", records["drift_variance"] / unit),
        "1 / N": ("C", 1 / N),
        "m (‖σ‖² + λ E[ζ²] ‖γ‖²) / NT": (
            "2, in place of the trace",
            m * records["largest_variance"] / records["total_time"] / unit,
        ),
    }
    conditions: Conditions = {
        "N > 1": N > 1,
        # The paper observes each path continuously.
        "the step's bias is below the variance": (
            records["drift_step_bias"] <= records["drift_variance"]
        ),
        "the diagnostics pass, but for normality": _diagnostics_pass(records, "normality"),
        "the interval is fixed in advance": model.about.interval == "given" or not basis.compact,
        "L(m) ‖Ψ⁻¹‖ ≤ c_T NT / log NT": records["instability"] <= 1,
    }
    name = "Halconruy and Marie, Theorem 1"
    if len(sizes) > 1:
        name += " at the selected size; by Theorem 2, selecting it costs a factor C"
        conditions |= {
            "the spaces are nested": _nested(basis, sizes),
            "L(m) (‖Ψ⁻¹‖² ∨ 1) ≤ d_T NT / log NT": records["admissible"] > 0,
            "d_T is at most that of Appendix A.3": _greatest_d_T(basis, records) >= D_T,
        }
    return Theorem(name, "m / NT + 1 / N, beyond the approximation error", terms, conditions)
