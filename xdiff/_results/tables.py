"""The selection, the noise, the jumps and the diagnostics as labelled tables."""

from typing import Any

import numpy as np
import xarray as xr

from xdiff._methods.records import TESTS
from xdiff._methods.settings import Likelihood
from xdiff._paths.units import difference_attrs
from xdiff._results.model import Model, succeeded
from xdiff._types import Array


def selection(model: Model, name: str) -> xr.Dataset:
    if model.several:
        raise ValueError(
            "A fit of several variables selects no size K: it weighs terms, which summary() lists."
        )
    contrast, penalty = model.flat[f"{name}_contrasts"], model.flat[f"{name}_penalties"]
    columns = {"contrast": contrast, "penalty": penalty, "criterion": contrast + penalty}
    variables = {key: model.variable(values.copy(), "K") for key, values in columns.items()}
    return model.dataset(variables, K=model.about.candidates[name]).assign_attrs(estimate=name)


def correction(model: Model, field: str, otherwise: float) -> Array:
    """A field that only the likelihood method has, and of jumps only for one variable."""
    if isinstance(model.method, Likelihood) and not (model.several and field.startswith("jump")):
        return model.flat[field].copy()
    return np.where(succeeded(model.flat), otherwise, np.nan)


def noise_std(model: Model) -> Any:
    values, (dims, units, coords) = correction(model, "noise_std", 0), model.layout("noise_std")
    if not model.several:
        return model.scalar_or_array(values, "noise_std", **units)
    return model.array(model.variable(values, *dims, **units), "noise_std", **coords)


def jumps(model: Model) -> xr.Dataset:
    size = difference_attrs(model.units(1, 0))
    return model.dataset(
        {
            "rate": model.variable(
                correction(model, "jump_rate", 0),
                long_name="rate of jumps",
                units=model.units(0, -1),
            ),
            "size_std": model.variable(
                correction(model, "jump_size_std", 0),
                long_name="root mean square size of a jump",
                **size,
            ),
            "size_mean": model.variable(
                correction(model, "jump_size_mean", 0), long_name="mean size of a jump", **size
            ),
            "pvalue": model.variable(
                correction(model, "jump_pvalue", np.nan), long_name="p-value of the test for jumps"
            ),
        }
    )


def diagnostics(model: Model) -> xr.Dataset:
    columns = {
        name: model.flat[name].astype(bool if name == "passed" else float)
        for name in ("statistic", "pvalue", "passed")
    }
    return model.dataset(
        {key: model.variable(values, "test") for key, values in columns.items()}, test=list(TESTS)
    )
