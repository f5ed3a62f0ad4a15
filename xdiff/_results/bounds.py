"""``risk_bound()``: the estimated risk, and the papers' theorems at this N, n, m and L.

A bound is a sum of terms, each a constant times a value. A constant that the paper leaves open
stays a symbol. Values are in standardised units.
"""

from typing import NamedTuple

import numpy as np
import xarray as xr

from xdiff._bases import BSpline, Fourier
from xdiff._methods.records import RATE
from xdiff._methods.settings import Likelihood, Projection, Ridge
from xdiff._results.model import Model, succeeded
from xdiff._types import Array


class Theorem(NamedTuple):
    name: str
    #: Of the risk, for a function with β derivatives and the best size.
    rate: str
    #: Formula to (constant, value).
    terms: dict[str, tuple[str, Array]]
    conditions: dict[str, Array | bool]


def _dimension(model: Model, records: Array, name: str) -> Array:
    return np.array([model.basis.dimension(int(K)) for K in records[f"{name}_K_hat"]], float)


def _ridge(model: Model, records: Array, unit: Array) -> Theorem:
    from xdiff._methods.ridge import default_penalty

    method, basis, sizes = model.method, model.basis, model.about.candidates["sigma2"]
    assert isinstance(method, Ridge)
    N, Nn, L = records["n_paths"].astype(float), records["nobs"].astype(float), records["L"]
    n, m, log = Nn / N, _dimension(model, records, "sigma2"), np.log(Nn)
    one, real = bool(N.max() == 1), model.about.interval == "real"
    error, spline = records["sigma2_approximation"] / unit, isinstance(basis, BSpline)
    known = np.where(records["bin_count"] >= 5, records["bin_sigma2"], np.nan)
    conditions: dict[str, Array | bool] = {
        "σ² stays away from 0": ~(np.fmin.reduce(known, 1) < 0.01 * np.fmax.reduce(known, 1)),
    }
    if not real:
        conditions["the basis has compact support"] = basis.compact
    if not real and not one:
        conditions["m ≤ √min(n, N) / log Nn"] = m <= np.sqrt(np.minimum(n, N)) / log
    rate = {
        (False, True): "n^(−2β/(2β+1))",
        (False, False): ("log^β N · " if model.about.interval == "growing" else "")
        + "(Nn)^(−2β/(2β+1))",
        (True, True): "log^(2β) n · n^(−2β/(4β+1))",
        (True, False): "log^(2β) N · (Nn)^(−2β/(4β+1)) + n^(−2)",
    }[real, one]
    if real and not spline:
        rate = "(Nn)^(−β/(2β+1)), up to logarithms"

    if len(sizes) > 1 and spline:
        used = method.penalty or default_penalty(
            None if model.about.interval in ("data", "given") else "real", one
        )
        if real:
            name, factor, wanted, level, most = (
                "Theorem 5.2",
                "3",
                "real",
                ("log Nn", log),
                ("Nn", Nn),
            )
        elif one:
            name, factor, wanted, level, most = (
                "Theorem 5.3",
                "3",
                "one_path",
                ("log n", log),
                ("n^(1/5)", n**0.2),
            )
        else:
            growing = model.about.interval == "growing"
            name = "Theorem 5.1" + growing * ", on the growing interval"
            factor, wanted, level = "34", "growing" if growing else "compact", ("log N", np.log(N))
            most = ("√N / log N", np.sqrt(N) / np.log(np.maximum(N, 2)))
        last = {"1 / √Nn": ("C", Nn**-0.5)} if real else {"1 / Nn": ("C", 1 / Nn)}
        conditions |= {
            f"L = {level[0]}": np.isclose(L, level[1]),
            f"the penalty is '{wanted}'": used == wanted,
            "every K is a power of 2": all(K & (K - 1) == 0 for K in sizes),
            f"every K ≤ {most[0]}": max(sizes) <= most[1],
        }
        terms = {
            "approximation error": (factor, error),
            "penalty": (factor, records["sigma2_penalty"]),
        }
        return Theorem(name, rate, terms | last, conditions)

    conditions["the size is fixed in advance"] = len(sizes) == 1
    step = {"Δ² = 1 / n²": ("C", n**-2)}
    if real:
        q = 1 if spline else 2
        conditions["L = log² Nn"] = np.isclose(L, log**2)
        terms = {
            "approximation error": ("1" if one else "2", error),
            f"√(m^{q} log² Nn / Nn)": ("C", np.sqrt(m**q * log**2 / Nn)),
        }
        return (
            Theorem("Theorem 3.4", rate, terms, conditions)
            if one
            else Theorem("Theorem 4.3", rate, terms | step, conditions)
        )
    conditions["L = log Nn"] = np.isclose(L, log)
    terms = {"approximation error": ("3", error)}
    if one:
        power = 1 if spline or isinstance(basis, Fourier) else 2
        terms |= {
            f"m^{power} / n": ("C", m**power / n),
            "m^(2γ+1) log n / n^(γ/2), at γ = 2": ("C", m**5 * log / n),
        }
        return Theorem("Theorem 3.2", rate, terms | step, conditions)
    terms |= {"m / Nn": ("C", m / Nn), "m log Nn": ("C exp(−C √min(n, N))", m * log)}
    return Theorem("Theorem 4.1", rate, terms | step, conditions)


def _projection(model: Model, records: Array, unit: Array) -> Theorem:
    N, m = records["n_paths"].astype(float), _dimension(model, records, "drift")
    terms = {
        "approximation error": ("1", records["drift_approximation"] / unit),
        "trace(Ψ⁻¹ Ψ_σ) / NT": ("2", records["drift_variance"] / unit),
        "1 / N": ("C", 1 / N),
        "m (‖σ‖² + λ E[ζ²] ‖γ‖²) / NT": (
            "2, in place of the trace",
            m * records["largest_variance"] / records["total_time"] / unit,
        ),
    }
    conditions: dict[str, Array | bool] = {
        "N > 1": N > 1,
        "L(m) ‖Ψ⁻¹‖ ≤ c_T NT / log NT": records["instability"] <= 1,
    }
    rate = "m / NT + 1 / N, beyond the approximation error"
    if len(model.about.candidates["drift"]) == 1:
        return Theorem("Theorem 1", rate, terms, conditions)
    conditions["L(m) (‖Ψ⁻¹‖² ∨ 1) ≤ d_T NT / log NT"] = records["admissible"] > 0
    return Theorem(
        "Theorem 1 at the selected size; by Theorem 2, selecting it costs a factor C",
        rate,
        terms,
        conditions,
    )


def theorem(model: Model) -> tuple[Theorem, Array] | None:
    """The theorem for the fits that succeeded, and the data's units of its terms."""
    if not isinstance(model.method, Ridge | Projection):
        return None
    records, ridge = model.flat[succeeded(model.flat)], isinstance(model.method, Ridge)
    unit = (records["state_unit"] ** (1 + ridge) / records["time_scale"]) ** 2
    found = (_ridge if ridge else _projection)(model, records, unit)
    return found._replace(
        name=("Ella-Mintsa, " if ridge else "Halconruy and Marie, ") + found.name
    ), unit


def risk_bound(model: Model) -> xr.Dataset:
    variables, coords = {}, {}
    fields = model.method.fields()
    for name in model.method.curves:
        units = model.units(2 * RATE[name][0], -2)
        parts = (
            ("risk",)
            if isinstance(model.method, Likelihood)
            else ("risk", "variance", "approximation", "step_bias")
        )
        for field in (f"{name}_{part}" for part in parts):
            variables[field] = model.variable(
                model.flat[field].copy(), long_name=fields[field].long_name, units=units
            )
    if (applies := theorem(model)) is None:
        return model.dataset(variables)
    (found, unit), good = applies, succeeded(model.flat)
    values, holds = (
        np.full((good.size, len(found.terms) + 1), np.nan),
        np.zeros((good.size, len(found.conditions)), bool),
    )
    values[good] = np.column_stack([unit, *(value for _, value in found.terms.values())])
    holds[good] = np.column_stack(
        [np.broadcast_to(holding, unit.shape) for holding in found.conditions.values()]
    )
    variables |= {
        "theorem": xr.Variable((), found.name),
        "rate": xr.Variable((), found.rate),
        "terms": model.variable(
            values[:, 1:],
            "term",
            long_name="terms of the bound, without their constants, in standardised units",
        ),
        "term_unit": model.variable(
            values[:, 0], long_name="one standardised unit of risk", units=units
        ),
        "holds": model.variable(holds, "condition", long_name="whether each condition holds here"),
    }
    coords = {
        "term": list(found.terms),
        "constant": ("term", [constant for constant, _ in found.terms.values()]),
        "condition": list(found.conditions),
    }
    return model.dataset(variables, **coords)
