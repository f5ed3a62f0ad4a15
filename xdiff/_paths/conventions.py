"""What a Dataset says of itself under the CF conventions: which variables are not data."""

import re
from collections.abc import Collection, Hashable

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._paths.dims import holds_dates, instance_role, named_like_time
from xdiff._paths.ragged import layout_variables, particle_ids, unpack_ragged
from xdiff._paths.units import time_unit_named

#: ISO 8601, in which WRF and MPAS write an underscore before the time of day.
_DATE_AS_TEXT = re.compile(r"\d{4}-(0[1-9]|1[0-2])(-\d\d([T_ ]\d\d:\d\d.*)?)?")


def with_coordinates(dataset: xr.Dataset, also: Collection[Hashable] = ()) -> xr.Dataset:
    """The dataset with one row per feature, and with its labels as coordinates.

    The labels are times, the features' identifiers, grid mappings, and the variables in ``also``.
    """
    dataset = dataset.assign_coords(_times_from_text(dataset))
    if layout_variables(dataset):
        dataset = unpack_ragged(dataset)
    labels = [name for name in dataset.data_vars if name in also] + label_variables(dataset)
    return _with_trajectory_ids(dataset.set_coords(labels))


def label_variables(dataset: xr.Dataset) -> list[Hashable]:
    """The data variables that hold times, identifiers or grid mappings."""
    mappings, bounds = named_by(dataset, "grid_mapping"), bounds_of(dataset)
    return [
        name
        for name, array in dataset.data_vars.items()
        if name in mappings
        or {"cf_role", "grid_mapping_name"} & set(array.attrs)
        or (name not in bounds and is_time(name, array.variable))
    ]


def selection(dataset: xr.Dataset, names: Collection[Hashable]) -> xr.Dataset:
    """These variables, with all that says where and when their values are."""
    kept = {*names, *label_variables(dataset), *bounds_of(dataset), *layout_variables(dataset)}
    kept |= {*_times_from_text(dataset), *particle_ids(dataset)}
    return dataset.drop_vars([name for name in dataset.data_vars if name not in kept])


def named_by(dataset: xr.Dataset, attribute: str) -> set[Hashable]:
    """The variables that others refer to in an attribute, which xarray may hold as encoding."""
    texts = [_reference(variable, attribute) for variable in dataset.variables.values()]
    words = {word.rstrip(":") for text in texts for word in (text, *text.split())}
    return {name for name in dataset.variables if name in words}


def bounds_of(dataset: xr.Dataset) -> set[Hashable]:
    return named_by(dataset, "bounds") | named_by(dataset, "climatology")


def middles(dataset: xr.Dataset, name: Hashable) -> xr.Variable:
    """A time coordinate moved to the middle of its bounds, where it has any.

    Declared snapshots stand at their own stamps. So do totals since a start, whose bounds share it.
    """
    time, edges = dataset.variables[name], bounds_of(dataset)
    data = [array for key, array in dataset.data_vars.items() if key not in edges]
    if all("point" in time_methods(array, (name, *time.dims)) for array in data):
        return time
    bounds = dataset.variables.get(_reference(time, "bounds"))
    if bounds is None or bounds.size != 2 * time.size or not set(time.dims) < set(bounds.dims):
        return time
    ends = bounds.transpose(*time.dims, ...).values
    start, end = ends[..., 0], ends[..., 1]
    alike = (ends.dtype.kind in "iuf") == (time.dtype.kind in "iuf")
    if not alike or np.any(pd.isna(ends).any(-1) & ~pd.isna(time.values)):
        return time
    if any(time.size > 1 and np.all(edge == edge.flat[0]) for edge in (start, end)):
        return time
    return xr.Variable(time.dims, start + (end - start) / 2, time.attrs, time.encoding)


def time_methods(array: xr.DataArray, times: Collection[Hashable]) -> set[str]:
    """What ``cell_methods`` says was done over time, such as ``{"mean"}``."""
    text = re.sub(r"\(.*?\)", "", str(array.attrs.get("cell_methods", "")).lower())
    names = {"time", *(str(name).lower() for name in times)}
    entries = re.findall(r"((?:\w+:\s*)+)(\w+)", text)
    return {how for over, how in entries if names & set(re.findall(r"\w+", over))}


def _reference(variable: xr.Variable, attribute: str) -> str:
    return str(variable.attrs.get(attribute, variable.encoding.get(attribute, "")))


def is_time(name: Hashable, variable: xr.Variable) -> bool:
    """Whether a variable holds times, by its name, its attributes or its values."""
    attrs = variable.attrs
    if str(name).lower() in ("time", "date"):
        return True
    if attrs.get("standard_name") == "time" or attrs.get("axis") == "T":
        return True
    if variable.dtype.kind in "iuf":  # "days since 1993" is a time, and "mm since 1993" is not.
        unit, since, _ = str(attrs.get("units", "")).lower().partition(" since ")
        return bool(since and time_unit_named(unit))
    return named_like_time(name) if variable.dtype.kind == "m" else holds_dates(variable)


def _times_from_text(dataset: xr.Dataset) -> dict[Hashable, xr.Variable]:
    found = {}
    for name, variable in dataset.variables.items():
        if variable.dtype.kind not in "SUO" or not variable.size or not named_like_time(name):
            continue
        if (dates := dates_in_text(pd.Index(variable.values.ravel()))) is not None:
            utc = dates if dates.tz is None else dates.tz_convert(None)
            found[name] = xr.Variable(variable.dims, utc.to_numpy().reshape(variable.shape))
    return found


def dates_in_text(labels: pd.Index) -> pd.DatetimeIndex | None:
    """ISO text as dates, or None. One offset from UTC is their zone; several give UTC."""
    first = labels[labels.notna().argmax()]
    first = first.decode("ascii", "replace") if isinstance(first, bytes) else first
    if not (isinstance(first, str) and _DATE_AS_TEXT.fullmatch(first.strip())):
        return None
    text = pd.Index(labels.to_numpy().astype(str)).str.strip().str.replace("_", "T")
    try:
        dates = pd.to_datetime(text, format="ISO8601", utc=True)
    except ValueError:
        bad = text[pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce").isna()]
        raise ValueError(
            f"The times are dates such as {first!r}, but {str(bad[-1])!r} is none. Mend or drop "
            "its row."
        ) from None
    zone = pd.Timestamp(text[dates.notna().argmax()]).tz
    if zone is None:
        return dates.tz_localize(None)
    return dates.tz_convert(zone) if text[dates.notna()].str[-6:].nunique() == 1 else dates


def _with_trajectory_ids(dataset: xr.Dataset) -> xr.Dataset:
    """Number the trajectories of a collection that has no identifiers, which CF only advises.

    Their dimension is the first of a 2-D time or longitude (CF 9.3).
    """
    if str(dataset.attrs.get("featureType")).lower() != "trajectory":
        return dataset
    if any(instance_role(dataset, dim) for dim in dataset.dims):
        return dataset
    for name, variable in dataset.variables.items():
        along = is_time(name, variable) or variable.attrs.get("standard_name") == "longitude"
        if along and variable.ndim == 2 and name not in bounds_of(dataset):
            dim = min(variable.dims, key=lambda dim: named_like_time(dim) or dim == "obs")
            ids = (dim, np.arange(dataset.sizes[dim]), {"cf_role": "trajectory_id"})
            return dataset.assign_coords(trajectory_id=ids)
    return dataset
