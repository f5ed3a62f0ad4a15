"""Values of the state's components, in the form that the data had."""

from collections.abc import Hashable
from typing import Any

import xarray as xr

from xdiff._results.model import Model, untaken
from xdiff._types import Array


def by_variable(
    model: Model, values: Array, dims: tuple[Hashable, ...], coords: Any, dataset: bool = False
) -> xr.DataArray | xr.Dataset:
    """Values (variable, *dims): a Dataset for several variables, unless one array held them."""
    about = model.about
    if not model.several:
        array = xr.DataArray(values[0], coords, dims, about.name, model.state_attrs())
        return array.to_dataset() if dataset else array
    labels = model.labels
    if about.variable_dim is not None and not dataset:
        dim = untaken("variable", {*dims, *coords})
        return xr.DataArray(values, coords, (dim, *dims)).assign_coords({dim: labels})
    attrs = [
        {key: each[key] for key in ("long_name", "units") if each[key]} for each in about.variables
    ]
    parts = zip(labels, values, attrs, strict=True)
    return xr.Dataset({label: (dims, own, said) for label, own, said in parts}, coords)
