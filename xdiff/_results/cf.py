"""Any dataset in the form that the CF conventions ask of a file, and back again.

`compliant` leaves a note of what it changed, from which `restored` undoes it. Section numbers are
those of CF 1.11.
"""

import json
import re
from collections.abc import Collection, Hashable

import numpy as np
import xarray as xr

from xdiff._paths.dims import holds_dates
from xdiff._paths.units import has_temperature, is_temperature
from xdiff._results.storage import storable

CONVENTIONS = "CF-1.11"
_NOTE = "xdiff_layout"
#: Attributes that name other variables, which need not have come along with their owner.
_REFERENCES = ("bounds", "climatology", "ancillary_variables", "formula_terms", "grid_mapping")
#: The standard names of each axis in space, and the units that imply it (4.1 to 4.3).
_AXES = {
    "Z": ("depth|height|altitude|air_pressure|model_level_number|.*_coordinate", "[hk]?Pa|.*bars?"),
    "Y": ("(grid_)?latitude|projection_y_.*", "degrees?_?(N|north)"),
    "X": ("(grid_)?longitude|projection_x_.*", "degrees?_?(E|east)"),
}
_REAL_CALENDARS = ("standard", "proleptic_gregorian", "julian")
_ORDER = ("", "T", "Z", "Y", "X")
_GEOGRAPHIC = {"Y": ("latitude", "degrees_north"), "X": ("longitude", "degrees_east")}


def compliant(dataset: xr.Dataset, grid: Collection[Hashable] = ()) -> xr.Dataset:
    """A copy that follows CF when it is written.

    A grid mapping among the coordinates is attached to the variables that have all of ``grid``.
    """
    dataset, names = storable(dataset)
    grid = [names.get(dim, dim) for dim in grid]
    note = {"sorted": [dim for dim in dataset.dims if _out_of_order(dataset, dim)]}
    for dim in note["sorted"]:
        position = (dim, np.arange(dataset.sizes[dim]), {"long_name": f"first position of {dim}"})
        dataset = dataset.assign({f"{dim}_position": position}).sortby(dim).copy()
    added = {}
    for name, variable in dataset.variables.items():
        _drop_dangling(variable, dataset)
        if variable.dims == (name,):
            _encode_labels(variable)
        missing = _implied(name, variable).items()
        added[name] = {key: value for key, value in missing if key not in variable.attrs}
        variable.attrs |= added[name]
    _attach_grid_mapping(dataset, grid)

    rank = {dim: _ORDER.index(_axis(dataset, dim)) for dim in dataset.dims}
    moved = {}
    for name, variable in list(dataset.variables.items()):
        if (dims := tuple(sorted(variable.dims, key=rank.__getitem__))) != variable.dims:
            moved[name], dataset[name] = variable.dims, variable.transpose(*dims)
    changes = note | {"dims": moved, "attrs": {name: [*new] for name, new in added.items() if new}}
    changes |= {"names": {new: old for old, new in names.items()}}
    return dataset.assign_attrs({"Conventions": CONVENTIONS, _NOTE: json.dumps(changes)})


def restored(dataset: xr.Dataset) -> xr.Dataset:
    """What `compliant` was given, from what it returned or from the file of that."""
    dataset = dataset.copy()
    note = json.loads(dataset.attrs.pop(_NOTE, "{}"))
    for name, keys in note.get("attrs", {}).items():
        variable = dataset.variables[name]
        variable.attrs = {key: value for key, value in variable.attrs.items() if key not in keys}
    for name, dims in note.get("dims", {}).items():
        dataset[name] = dataset.variables[name].transpose(*dims)
    for dim in note.get("sorted", ()):
        dataset = dataset.sortby(f"{dim}_position").drop_vars(f"{dim}_position")
    return dataset.rename(note.get("names", {}))


def renamed(dataset: xr.Dataset) -> dict[str, str]:
    """The original of each name that `compliant` changed."""
    return json.loads(dataset.attrs.get(_NOTE, "{}")).get("names", {})


def _out_of_order(dataset: xr.Dataset, dim: Hashable) -> bool:
    """Whether a dimension has numbers or dates for labels that are not monotonic (5)."""
    if dim not in dataset.indexes or _is_text(dataset.variables[dim]):
        return False
    index = dataset.indexes[dim]
    return not (index.is_monotonic_increasing or index.is_monotonic_decreasing)


def _is_text(variable: xr.Variable) -> bool:
    return variable.dtype.kind in "OUST" and not holds_dates(variable)


def _drop_dangling(variable: xr.Variable, dataset: xr.Dataset) -> None:
    for holder in (variable.attrs, variable.encoding):
        for key in set(_REFERENCES) & set(holder):
            names = [word for word in str(holder[key]).split() if not word.endswith(":")]
            if not all(name in dataset.variables for name in names):
                del holder[key]
    variable.encoding.pop("coordinates", None)


def _encode_labels(variable: xr.Variable) -> None:
    """A dimension's labels have no missing values (2.5.1), and as text are characters (6.1)."""
    variable.encoding.pop("missing_value", None)
    variable.encoding["_FillValue"] = None
    if _is_text(variable):
        variable.encoding = {"dtype": "S1"}


def _implied(name: Hashable, variable: xr.Variable) -> dict[str, str]:
    """The attributes that CF asks for and that follow from the rest."""
    attrs, units = {}, str(variable.attrs.get("units", ""))
    if "standard_name" not in variable.attrs:
        attrs["long_name"] = str(name)
    if has_temperature(units):  # 3.1.2. A temperature alone may be an anomaly.
        kind = "unknown" if is_temperature(units) else "difference"
        attrs["units_metadata"] = f"temperature: {kind}"
    if holds_dates(variable):  # 4.4. Neither NumPy nor cftime counts leap seconds.
        attrs["standard_name"] = "time"
        if getattr(variable.values.flat[0], "calendar", "standard") in _REAL_CALENDARS:
            attrs["units_metadata"] = "leap_seconds: none"
    if name in ("depth", "height", "altitude") and units:  # 4.3
        attrs |= {"standard_name": str(name), "positive": "down" if name == "depth" else "up"}
    for axis, (standard_name, degrees) in _GEOGRAPHIC.items():
        named = str(name).lower() in (standard_name, standard_name[:3]) and not units
        if (named or re.fullmatch(_AXES[axis][1], units)) and variable.dtype.kind in "iuf":
            attrs |= {"standard_name": standard_name, "units": degrees}
    return attrs


def _axis(dataset: xr.Dataset, name: Hashable) -> str:
    """T, Z, Y or X for a coordinate in time or space, and otherwise nothing (4)."""
    if name not in dataset.variables:
        return ""
    attrs = dataset.variables[name].attrs
    if str(attrs.get("axis")) in _ORDER[1:]:
        return attrs["axis"]
    if holds_dates(dataset.variables[name]) or " since " in str(attrs.get("units")):
        return "T"
    for axis, (standard_names, units) in reversed(_AXES.items()):
        named = re.fullmatch(standard_names, str(attrs.get("standard_name")))
        if named or re.fullmatch(units, str(attrs.get("units"))):
            return axis
    return "Z" if "positive" in attrs else ""


def _attach_grid_mapping(dataset: xr.Dataset, grid: Collection[Hashable]) -> None:
    """Name the mapping in each variable on the grid, and with several, their coordinates (5.6)."""
    mappings = {
        str(name): coord.attrs.get("grid_mapping_name") == "latitude_longitude"
        for name, coord in dataset.coords.items()
        if {"grid_mapping_name", "crs_wkt"} & set(coord.attrs)
    }
    words = list(mappings)
    if len(mappings) > 1:
        horizontal = {
            str(name): coord.attrs.get("standard_name") in ("latitude", "longitude")
            for name, coord in dataset.coords.items()
            if _axis(dataset, name) in ("X", "Y")
        }
        words = []
        for mapping, geographic in mappings.items():
            if own := [name for name, kind in horizontal.items() if kind == geographic]:
                words += [f"{mapping}:", *own]
    for name in dataset.data_vars if words else ():
        if set(grid) <= set(dataset.variables[name].dims):
            dataset.variables[name].attrs.pop("grid_mapping", None)
            dataset.variables[name].encoding["grid_mapping"] = " ".join(words)
