"""A fit as one CF dataset, and back. ``docs/file-format.md`` describes the format."""

import json
import os
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._bases import BASES, Basis
from xdiff._methods.records import TESTS, record_type
from xdiff._methods.settings import METHODS
from xdiff._methods.structure import Structure
from xdiff._paths.units import difference_attrs, level_units
from xdiff._results import cf
from xdiff._results.estimates import status_variable
from xdiff._results.migration import from_format_1
from xdiff._results.model import About, Model, succeeded
from xdiff._results.storage import NETCDF_LOCK, write_netcdf
from xdiff._types import Array

FORMAT = 2
_PREFIX = "fit_"
_TABLE_POINTS = 4097
#: The fields that are states, and not differences between states.
_LEVELS = {"sentinel", "interval", "support", "data_range", "origin", "bin_edges", "lowest_value"}


@dataclass(frozen=True, eq=False)
class Tabulated(Basis):
    """A user's own basis in a reopened fit: its values, since a file holds no code."""

    label: str
    dimensions: dict[int, int]
    points: Array
    #: The functions of each size that a fit selected, at those points.
    tables: dict[int, Array]

    @property
    def name(self) -> str:
        return self.label

    def dimension(self, K: int) -> int:
        return self.dimensions[K]

    def evaluate(self, t: Array, K: int) -> Array:
        from scipy.interpolate import CubicSpline

        return CubicSpline(self.points, self.tables[K])(np.clip(t, self.points[0], self.points[-1]))


def _describe_basis(model: Model) -> tuple[dict[str, Any], dict[str, xr.Variable]]:
    basis = model.basis
    if type(basis) in BASES.values():
        return {"name": basis.name, **{key: int(value) for key, value in vars(basis).items()}}, {}
    records = model.flat[succeeded(model.flat)]
    used = [name for name in records.dtype.names if name.endswith("_K_hat")]
    sizes = sorted({int(K) for name in used for K in records[name]})
    reach = (records["data_range"] - records["origin"][:, None]) / records["scale"][:, None]
    ends = (
        basis.domain
        if basis.compact
        else np.clip([reach.min() - 10, reach.max() + 10], *basis.domain)
    )
    points = (
        basis.points
        if isinstance(basis, Tabulated)
        else np.linspace(ends[0], ends[1], _TABLE_POINTS)
    )
    tables = {
        f"basis_{K}": xr.Variable(
            (f"{_PREFIX}point", f"{_PREFIX}basis_{K}_term"), basis.evaluate(points, K)
        )
        for K in sizes
    }
    described = {
        "name": basis.name,
        "tabulated": sizes,
        "domain": list(map(str, basis.domain)),
        "orthonormal": basis.orthonormal,
        "nested": basis.nested,
    }
    return described, {"points": xr.Variable(f"{_PREFIX}point", points), **tables}


def _rebuild_basis(described: dict[str, Any], dataset: xr.Dataset) -> Basis:
    name = described.pop("name")
    if "tabulated" not in described:
        return BASES[name](**described)
    tables = {K: dataset[f"{_PREFIX}basis_{K}"].values for K in described["tabulated"]}
    basis = Tabulated(
        name,
        {K: table.shape[1] for K, table in tables.items()},
        dataset[f"{_PREFIX}points"].values,
        tables,
    )
    object.__setattr__(basis, "domain", tuple(map(float, described["domain"])))
    object.__setattr__(basis, "orthonormal", bool(described["orthonormal"]))
    object.__setattr__(basis, "nested", bool(described.get("nested")))
    return basis


def to_dataset(model: Model, estimates: dict[str, xr.DataArray]) -> xr.Dataset:
    basis, tables = _describe_basis(model)
    variables = {_PREFIX + name: table for name, table in tables.items()}
    for name, field in model.method.fields(model.structure).items():
        attrs = {"long_name": field.long_name}
        if name in _LEVELS:
            attrs["units"] = level_units(model.about.units)
        elif field.units:
            attrs |= difference_attrs(model.units(*field.units))
        variables[_PREFIX + name] = model.variable(
            model.records[name].copy(), *(_PREFIX + dim for dim in field.dims), **attrs
        )
    coords: dict[Any, Any] = {f"{_PREFIX}test": list(TESTS)}
    for name, estimate in estimates.items():
        columns = [key for key in ("stderr", "lower", "upper") if key in estimate.coords]
        variables[name] = estimate.variable.copy(deep=False)
        variables[name].attrs["ancillary_variables"] = " ".join(f"{name}_{key}" for key in columns)
        variables |= {f"{name}_{key}": estimate[key].variable for key in columns}
        variables |= {
            key: estimate[key].variable
            for key in ("count", "jump_variance")
            if key in estimate.coords
        }
        coords |= {
            key: estimate[key].variable for key in (model.about.state_dim, estimate.dims[-1])
        }
        coords[f"{_PREFIX}{name}_K"] = model.about.candidates[name]
    if model.dims:
        variables["status"] = status_variable(model)
    dataset = model.dataset(variables, **coords)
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
    fields = method.fields(about.structure and Structure(**about.structure))
    if dataset.attrs["xdiff_format"] == 1:
        dataset = from_format_1(dataset, fields)
    status = dataset.variables[f"{_PREFIX}status"]
    sizes = {
        str(dim).removeprefix(_PREFIX): size
        for dim, size in dataset.sizes.items()
        if dim not in status.dims
    }
    records = np.empty(status.shape, record_type(fields, sizes))
    for name, field in fields.items():
        variable = dataset.variables[_PREFIX + name]
        records[name] = variable.transpose(
            *status.dims, *(_PREFIX + dim for dim in field.dims)
        ).values
    labels = xr.Dataset(
        coords={name: dataset.variables[name].load() for name in settings["coords"]}
    )
    for dim, levels in settings["stacked"].items():
        labels = labels.set_index({dim: levels})
    x = dataset.variables[about.state_dim]
    basis = _rebuild_basis(settings["basis"], dataset)
    return Model(
        records,
        status.dims,
        labels.coords,
        method,
        basis,
        about,
        None if "quantile" in x.dims else x.values,
    )


def save(model: Model, estimates: dict[str, xr.DataArray], path: str | os.PathLike[str]) -> None:
    write_netcdf(cf.compliant(to_dataset(model, estimates), model.dims), path)


def open_model(path: str | os.PathLike[str]) -> Model:
    with NETCDF_LOCK:
        return _read_model(path)


def _read_model(path: str | os.PathLike[str]) -> Model:
    damaged = f"{path} is truncated or damaged, or is not a NetCDF file. Save the fit again."
    try:
        dataset = xr.open_dataset(
            path,
            engine="netcdf4",
            decode_timedelta=xr.coders.CFTimedeltaCoder(decode_via_units=False),
            cache=False,
        )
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
            return from_dataset(cf.restored(dataset.load()))
        except (KeyError, TypeError, ValueError, OSError, RuntimeError) as error:
            raise ValueError(
                f"{path} is an incomplete or damaged xdiff fit ({error}). Save the fit again."
            ) from error
