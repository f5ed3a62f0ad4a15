"""``risk_bound()``: the estimated risk, and the theorem that bounds it, as a labelled dataset."""

from typing import Any

import numpy as np
import xarray as xr

from xdiff._methods.records import RATE
from xdiff._methods.settings import Likelihood, Projection, Ridge
from xdiff._paths.units import difference_attrs
from xdiff._results.model import Model, succeeded
from xdiff._results.theorems import Theorem, ella_mintsa, halconruy_marie
from xdiff._types import Array


def theorem(model: Model) -> tuple[Theorem, Array] | None:
    """The theorem for the fits that succeeded, and the data's units of its terms."""
    if not isinstance(model.method, Ridge | Projection):
        return None
    records, ridge = model.flat[succeeded(model.flat)], isinstance(model.method, Ridge)
    unit = (records["state_unit"] ** (1 + ridge) / records["time_scale"]) ** 2
    return (ella_mintsa if ridge else halconruy_marie)(model, records, unit), unit


def _of_surfaces(model: Model) -> xr.Dataset:
    from xdiff._results import surfaces  # It loads numba.

    variables, fields = {}, model.method.fields()
    coords: dict[str, Any] = {}
    for name in model.method.curves:
        dims, units, labels = model.layout(key := f"{name}_risk")
        risk = surfaces.risk(model, name).reshape(-1, *[len(model.names)] * len(dims))
        variables[key] = model.variable(risk, *dims, long_name=fields[key].long_name, **units)
        coords |= labels
    return model.dataset(variables, **coords)


def risk_bound(model: Model) -> xr.Dataset:
    if model.several or model.covariates:
        return _of_surfaces(model)
    variables, coords = {}, {}
    fields = model.method.fields()
    for name in model.method.curves:
        units = difference_attrs(model.units(2 * RATE[name][0], -2))
        parts = (
            ("risk",)
            if isinstance(model.method, Likelihood)
            else ("risk", "variance", "approximation", "step_bias")
        )
        for field in (f"{name}_{part}" for part in parts):
            variables[field] = model.variable(
                model.flat[field].copy(), long_name=fields[field].long_name, **units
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
            values[:, 0], long_name="one standardised unit of risk", **units
        ),
        "holds": model.variable(holds, "condition", long_name="whether each condition holds here"),
    }
    coords = {
        "term": list(found.terms),
        "constant": ("term", [constant for constant, _ in found.terms.values()]),
        "condition": list(found.conditions),
    }
    return model.dataset(variables, **coords)
