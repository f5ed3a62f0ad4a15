"""A fit as one CF dataset, and back. ``docs/file-format.md`` describes the format."""

import json
import math
import os
import re
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._methods.records import TESTS, record_type
from xdiff._methods.settings import METHODS
from xdiff._methods.structure import Structure
from xdiff._paths.units import difference_attrs, level_units
from xdiff._results import cf, report
from xdiff._results.estimates import status_variable
from xdiff._results.migration import about_from_format_1, from_format_1
from xdiff._results.model import About, Model, untaken
from xdiff._results.saved_basis import PREFIX, describe_basis, rebuild_basis
from xdiff._results.storage import NETCDF_LOCK, plain_dates, write_netcdf

FORMAT = 2
_STATES = f"{PREFIX}states"
_BAND = ("stderr", "lower", "upper")
#: The most numbers of σσᵀ that a file shows for one fit, and for a whole grid.
_MOST_SHOWN, _MOST_SHOWN_ON_GRID = 10_000, 200_000
#: States are thinned, down to the first number, until each covariate can have the second.
_FEWEST_STATES, _ON_COVARIATE = 21, 12
#: The fields that are states, and not differences between states.
_LEVELS = {
    "sentinel", "interval", "support", "data_range", "origin", "bin_edges", "lowest_value", "wall",
}  # fmt: skip


def _coarse(model: Model) -> tuple[Model, dict[str, xr.DataArray]]:
    """The estimates to show in a file, and the model with their states.

    Surfaces are shown on fewer points where they are large, since `open_model` does not read them.
    """
    if report.count_axes(model) > report.MOST_AXES:
        return model, {}
    most = min(_MOST_SHOWN, _MOST_SHOWN_ON_GRID // model.records.size)
    if model.input_covariates and model.x is not None:
        room = max(most // _ON_COVARIATE ** len(model.input_covariates), _FEWEST_STATES)
        model = replace(model, x=model.x[:: math.ceil(model.x.size / room)])
        most = max(most, _FEWEST_STATES * _ON_COVARIATE)
    return model, {name: report.estimate(model, name, max(most, 1)) for name in model.method.curves}


def _axis_names(model: Model) -> dict[str, str]:
    """A name that CF allows for the axis of each component and covariate."""
    used = {*model.coords, *model.dims, "sigma2_units", "drift_units"}
    used |= {f"{name}_{column}" for name in model.method.curves for column in _BAND}
    axes = [each.name for each in model.input_covariates.values()]
    if not any(each.kind == "time" and each.axis.calendar for each in model.covariates):
        used.add("time")  # CF takes a coordinate of that name for dates.
    names = {}
    for name in [*model.state_dims * model.several, *axes]:
        plain = re.sub(r"\W", "_", name, flags=re.ASCII)
        plain = plain if plain[:1].isalpha() and not plain.startswith(PREFIX) else f"v_{plain}"
        names[name] = untaken(plain, used if plain == name else {*used, *model.state_dims, *axes})
        used.add(names[name])
    return names


def to_dataset(model: Model) -> xr.Dataset:
    basis, tables = describe_basis(model)
    variables = {PREFIX + name: table for name, table in tables.items()}
    for name, field in model.method.fields(model.structure).items():
        attrs = {"long_name": field.long_name}
        if name in _LEVELS:
            attrs["units"] = level_units(model.about.units)
        elif field.units:
            attrs |= difference_attrs(model.units(*field.units))
        variables[PREFIX + name] = model.variable(
            model.records[name].copy(), *(PREFIX + dim for dim in field.dims), **attrs
        )
    if clash := sorted(set(variables) & set(model.coords)):
        raise ValueError(f"A saved fit uses the names {clash} itself. Rename those coordinates.")
    coords: dict[Any, Any] = {f"{PREFIX}test": list(TESTS)}
    coords |= {f"{PREFIX}{name}_K": model.about.candidates[name] for name in model.method.curves}
    shown, estimates = _coarse(model)
    if model.x is not None and (shown is not model or not estimates):
        attrs = model.state_attrs() | {"long_name": "states of the report"}
        variables[_STATES] = xr.Variable(f"{PREFIX}state", model.x, attrs)
    for name, estimate in estimates.items():
        variables[name] = estimate.variable.copy(deep=False)
        variables[name].attrs["ancillary_variables"] = " ".join(f"{name}_{key}" for key in _BAND)
        variables |= {f"{name}_{key}": estimate[key].variable for key in _BAND}
        variables |= {
            key: estimate[key].variable
            for key in ("count", "jump_variance")
            if key in estimate.coords
        }
        axes = [*model.state_dims, *estimate.dims[len(model.dims) :], *model.layout(name)[2]]
        coords |= {key: plain_dates(estimate[key].variable) for key in axes}
    if model.dims:
        variables["status"] = status_variable(model)
    dataset = model.dataset(variables, **coords)
    if estimates:
        dataset = dataset.rename(
            {old: new for old, new in _axis_names(model).items() if old != new}
        )
    stacked = {
        str(dim): list(index.names)
        for dim in model.dims
        if isinstance(index := dataset.indexes.get(dim), pd.MultiIndex)
    }
    settings = {
        "method": {"name": model.method.name, **vars(model.method)},
        "basis": basis,
        "about": asdict(model.about),
        "coords": [str(name) for name in model.coords if name not in stacked],
        "counts": [str(name) for name, own in model.coords.items() if own.dtype.kind in "iuf"],
        "stacked": stacked,
    }
    return dataset.reset_index(list(stacked)).assign_attrs(
        Conventions=cf.CONVENTIONS,
        title=f"Diffusion model of {model.about.long_name}",
        history=model.about.history,
        xdiff_format=FORMAT,
        xdiff_settings=json.dumps(settings, default=lambda number: number.item()),
    )


def from_dataset(dataset: xr.Dataset) -> Model:
    settings = json.loads(dataset.attrs["xdiff_settings"])
    method = METHODS[settings["method"].pop("name")](**settings["method"])
    about = About(**settings["about"])
    about = about if about.variables else about_from_format_1(about)
    fields = method.fields(None if about.structure is None else Structure(**about.structure))
    if dataset.attrs["xdiff_format"] == 1:
        dataset = from_format_1(dataset, fields)
    status = dataset.variables[f"{PREFIX}status"]
    sizes = {
        str(dim).removeprefix(PREFIX): size
        for dim, size in dataset.sizes.items()
        if dim not in status.dims and str(dim).startswith(PREFIX)
    }
    records = np.empty(status.shape, record_type(fields, sizes))
    for name, field in fields.items():
        variable = dataset.variables[PREFIX + name]
        records[name] = variable.transpose(
            *status.dims, *(PREFIX + dim for dim in field.dims)
        ).values
    labels = xr.Dataset(
        coords={name: dataset.variables[name].load() for name in settings["coords"]}
    )
    for dim, levels in settings["stacked"].items():
        labels = labels.set_index({dim: levels})
    x = dataset.variables.get(_STATES, dataset.variables.get(about.state_dim))
    states = None if x is None or "quantile" in x.dims or len(about.variables) > 1 else x.values
    basis = rebuild_basis(settings["basis"], dataset)
    return Model(records, status.dims, labels.coords, method, basis, about, states)


def save(model: Model, path: str | os.PathLike[str]) -> None:
    write_netcdf(cf.compliant(to_dataset(model), model.dims), path)


def open_model(path: str | os.PathLike[str]) -> Model:
    with NETCDF_LOCK:
        return _read_model(path)


def _decoded(dataset: xr.Dataset) -> xr.Dataset:
    """Only the labels of cells that were dates become dates. Others may count months since one."""
    settings = json.loads(dataset.attrs["xdiff_settings"])
    labels = [name for name in settings["coords"] if name not in settings.get("counts", ())]
    labels += [new for new, old in cf.renamed(dataset).items() if old in labels]
    durations = xr.coders.CFTimedeltaCoder(decode_via_units=False)
    return xr.decode_cf(
        dataset,
        decode_times={str(name): name in labels for name in dataset.variables},
        decode_timedelta={str(name): name in labels and durations for name in dataset.variables},
    )


def _read_model(path: str | os.PathLike[str]) -> Model:
    damaged = f"{path} is truncated or damaged, or is not a NetCDF file. Save the fit again."
    try:
        dataset = xr.open_dataset(path, engine="netcdf4", decode_cf=False, cache=False)
    except (FileNotFoundError, PermissionError):
        raise
    except (OSError, RuntimeError) as error:
        raise ValueError(damaged) from error
    with dataset:
        version = dataset.attrs.get("xdiff_format")
        if not isinstance(version, int | np.integer):
            raise ValueError(
                f"{path} is not a saved xdiff fit: it has no xdiff_format. Write one with "
                "results.to_netcdf or `xdiff fit -o`."
            )
        if version > FORMAT:
            raise ValueError(
                f"{path} has xdiff_format {version}, from a newer xdiff; this one reads up to "
                f"format {FORMAT}. Upgrade xdiff."
            )
        try:
            return from_dataset(cf.restored(_decoded(dataset.load())))
        except (LookupError, AttributeError, TypeError, ValueError, OSError, RuntimeError) as error:
            raise ValueError(
                f"{path} is an incomplete or damaged xdiff fit ({error}). Save the fit again."
            ) from error
