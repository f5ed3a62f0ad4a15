"""Older formats of a saved fit, brought up to the present one."""

from dataclasses import replace

import numpy as np
import xarray as xr

from xdiff._methods.records import Field
from xdiff._results.model import About

#: The lengths of the dimensions that format 2 added, in a fit of one variable.
_ADDED = {"variable": 1, "score": 33, "hypothesis": 3, "moment": 3, "parameter": 1}


def about_from_format_1(about: About) -> About:
    """Format 1 knew of one variable only, and did not list it."""
    own = {"name": about.name, "long_name": about.long_name, "units": about.units}
    return replace(about, variables=[own | {"label": None, "dim": ""}])


def from_format_1(dataset: xr.Dataset, fields: dict[str, Field]) -> xr.Dataset:
    """Format 1 held the posterior in the estimate's own expansion, and no doubt on the noise.

    What it did not record, such as the tests of hypotheses, is NaN.
    """
    status, added = dataset.variables["fit_status"], {}
    for name, field in fields.items():
        if f"fit_{name}" in dataset.variables:
            continue
        if "posterior_" in name:
            added[f"fit_{name}"] = dataset.variables[f"fit_{name.replace('posterior_', '')}"]
            continue
        sizes = {
            f"fit_{dim}": _ADDED.get(dim.rstrip("_")) or dataset.sizes[f"fit_{dim}"]
            for dim in field.dims
        }
        value = 0 if name.startswith(("free_excess", "n_")) else np.nan
        added[f"fit_{name}"] = xr.Variable((), value).set_dims({**status.sizes, **sizes})
    return dataset.assign(added)
