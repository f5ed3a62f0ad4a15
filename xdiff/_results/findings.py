"""What is wrong with a fit, in words: for the warning and for the summary."""

import numpy as np

from xdiff._errors import CAUSES, Status
from xdiff._methods.records import TESTS
from xdiff._methods.settings import Likelihood, Projection, Ridge
from xdiff._results.advice import BY_IMPORTANCE, advice
from xdiff._results.model import Model, succeeded
from xdiff._results.report import has_surfaces
from xdiff._types import Array

#: Findings that follow from another, and are then not worth a sentence.
_EXPLAINED_BY = {
    "autocorrelation": ("smoothness", "seasonality", "trend", "memory", "ties"),
    "smoothness": ("seasonality",),
    "normality": ("volatility_clustering", "ties", "seasonality"),
    "volatility_clustering": ("smoothness", "ties"),
    "memory": ("ties",),
    "moments": ("ties", "seasonality", "smoothness", "trend", "volatility_clustering"),
}
#: Among thousands of cells, this share may fail by chance.
_BY_CHANCE = 0.005


def has_own_tails(model: Model) -> bool:
    """Whether a fit is one for simulations and forecasts, which draw from the residuals' own law.

    Densities and exit times, which take that law to be normal, need one variable without memory.
    """
    return model.several or model.remembers


def misfit(records: Array, name: str) -> Array:
    """What the selected size of a likelihood fit loses, in units of the posterior variance."""
    criteria = records[f"{name}_contrasts"] + records[f"{name}_penalties"]
    return np.fmin.reduce(criteria, axis=-1) - records[f"{name}_penalty"]


def findings(model: Model, curves: tuple[str, ...]) -> list[str]:
    """One sentence or two for each kind of trouble; for a grid, with a count of cells."""
    flat, method = model.flat, model.method
    good = succeeded(flat)
    failed = dict(zip(TESTS, (flat["passed"] == 0).T, strict=True))
    found: list[tuple[Array, str]] = []
    for test in BY_IMPORTANCE:
        cells = failed[test] & ~np.any(
            [failed[other] for other in _EXPLAINED_BY.get(test, ())], axis=0
        )
        if test == "normality" and has_own_tails(model):
            continue
        if cells.sum() > _BY_CHANCE * good.sum():
            found += advice(model, test, cells)
    if isinstance(method, Likelihood) and model.about.chosen_K and not has_surfaces(model):
        for name in curves:
            message = (
                f"No size of the {model.basis.name} basis can hold the fit of {name}, so the "
                "estimate and its band are off. Use basis='bspline'."
            )
            found.append((misfit(flat, name) > 1, message))
    if isinstance(method, Ridge):
        found.append(
            (
                flat["constrained"] > 0,
                "The constraint ‖a‖² ≤ mL binds and has changed the estimate. Raise it with "
                "Ridge(L=...) if that is not wanted.",
            )
        )
        found.append(
            (
                flat["capped"] > 0,
                "The cap at √L has changed the estimate. Raise it with Ridge(L=...), or give an "
                "interval (a, b).",
            )
        )
    if isinstance(method, Projection) and (
        model.about.chosen_K or len(model.about.candidates["drift"]) > 1
    ):
        found.append(
            (
                good & (flat["admissible"] == 0),
                "No size is admissible, so the smallest is used, or zero if that is unstable. Give "
                "a narrower interval, or one K.",
            )
        )
    for status in (Status.OUTSIDE_FAMILY, Status.FAMILY_NOT_FITTED):
        found.append((flat["status"] == status, CAUSES[status]))
    sentinel = flat["sentinel"][np.abs(flat["sentinel"]).argmax()]
    found.append(
        (
            flat["status"] == Status.INFINITE_VALUES,
            "There are infinite values, so there is no fit. Mask them.",
        )
    )
    found.append(
        (
            flat["status"] == Status.UNDECLARED_SENTINEL,
            f"An undeclared sentinel such as {sentinel:g} stands for missing values, so there is "
            "no fit. Mask it.",
        )
    )
    return [
        f"In {cells.sum():,} of {flat.size:,} cells: {message}" if model.dims else message
        for cells, message in found
        if cells.any()
    ]
