"""What is wrong with a fit, in words: for the warning and for the summary."""

import numpy as np

from xdiff._errors import Status
from xdiff._methods.records import TESTS
from xdiff._methods.settings import Likelihood, Projection, Ridge
from xdiff._results.model import Model, succeeded
from xdiff._types import Array

#: In the order of their importance. Each message takes the test's statistic.
_MESSAGES = {
    "ties": (
        "{:.0%} of the steps stay on the lowest or highest value, as rainfall does, so this is "
        "not a diffusion. Average over longer times, or model those spells separately."
    ),
    "seasonality": (
        "A seasonal or daily cycle is left in the data ({:.0%} of the variance), and distorts the "
        "drift. Subtract the climatology and fit the anomalies."
    ),
    "memory": (
        "The step is too coarse: with a lag-one autocorrelation of {:.2f}, the data hold almost "
        "no information on the dynamics, and may be much faster than the fit. Sample more finely."
    ),
    "smoothness": (
        "The series is smoother than any diffusion at this step (residual autocorrelation "
        "{:.2f}), so σ² comes out too small. Fit unsmoothed data, or keep only every few values."
    ),
    "trend": (
        "A trend is left in the data ({:.0%} of the variance), and weakens the drift. Remove it "
        "before fitting."
    ),
    "moments": (
        "No diffusion matches the increments at this step, so the fit corrects for the step as if "
        "the model were linear, and its bands are wide. Sample more finely, or transform the data."
    ),
    "volatility_clustering": (
        "Volatility clusters in time in a way that the state does not explain (its relative "
        "variance is {:.2f}). σ² is the mean at each state; by= can separate regimes."
    ),
    "autocorrelation": (
        "The residuals are autocorrelated (lag one: {:.2f}), so the next step depends on more "
        "than the present state. Try a longer step, or noise=True or averaged=True."
    ),
    "normality": (
        "The residuals are far from normal (excess kurtosis {:.1f}). σ² is still their variance, "
        "but simulations and exit times will miss their tails. A transform may help."
    ),
}
#: Findings that follow from another, and are then not worth a sentence.
_EXPLAINED_BY = {
    "autocorrelation": ("smoothness", "seasonality", "trend", "memory", "ties"),
    "smoothness": ("seasonality",),
    "normality": ("volatility_clustering", "ties", "seasonality"),
    "volatility_clustering": ("smoothness", "ties"),
    "memory": ("ties",),
    "moments": ("ties", "seasonality", "smoothness"),
}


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
    for test, message in _MESSAGES.items():
        cells = failed[test] & ~np.any(
            [failed[other] for other in _EXPLAINED_BY.get(test, ())], axis=0
        )
        # Among thousands of cells, a few fail by chance.
        if cells.sum() > 0.005 * good.sum():
            found.append(
                (cells, message.format(np.median(flat["statistic"][cells, TESTS.index(test)])))
            )
    if isinstance(method, Likelihood) and model.about.chosen_K and not model.several:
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
