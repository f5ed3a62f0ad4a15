"""Labelled data to plain arrays: dimensions, time, units and groups."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xdiff._paths.dims import Roles, assign_roles
from xdiff._paths.groups import Groups, aligned, read_groups
from xdiff._paths.order import Ordering
from xdiff._paths.stamps import Scale, read_stamps, to_ticks
from xdiff._paths.timing import Duration, Timing, read_timing
from xdiff._types import Array

_UNDECODED = {"_FillValue", "missing_value", "scale_factor", "add_offset"}
#: netCDF's default fill values for integers. Bytes have none that readers honour.
_INTEGER_FILL = {"i2": -32767, "u2": 65535, "i4": -2147483647, "u4": 4294967295}


@dataclass(frozen=True)
class Paths:
    """Data in time order, with axes (cells..., paths..., time)."""

    #: The labelled input, in its own order.
    source: xr.DataArray
    roles: Roles
    #: A NumPy or dask array: a view of the input wherever that is possible.
    values: Any
    #: Times that broadcast against ``values``, or None for 0, 1, 2, ...
    ticks: Array | None
    timing: Timing
    groups: Groups | None
    ordering: Ordering | None
    #: A value that means absent although the file does not declare it, and its tolerance.
    fill: tuple[float, float] | None

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return self.values.shape[: len(self.roles.cells)]

    @property
    def size(self) -> int:
        """Observations in each cell."""
        return math.prod(self.values.shape[len(self.roles.cells) :])


def read_paths(
    array: xr.DataArray,
    time_dim: Hashable | None = None,
    path_dim: Hashable | Sequence[Hashable] | None = None,
    dt: Duration | None = None,
    time_unit: str | None = None,
    max_gap: Duration | None = None,
    by: Any = None,
) -> Paths:
    array, roles = assign_roles(checked(array), time_dim, path_dim)
    values = array.variable.transpose(*roles.order).data
    if array.chunks is None:
        values = np.asarray(values)
    groups = None if by is None else read_groups(array, by, roles)

    ticks, scale, ordering = None, Scale(), None
    if roles.stamps is not None and values.shape[-1] > 1:
        coord = array.coords.variables[roles.stamps]
        if coord.ndim > 1:
            coord = aligned(coord, roles)
        ordering = Ordering(read_stamps(coord, roles.stamps), coord)
        values = ordering.take_values(values)
        if groups is not None:
            groups = Groups(groups.name, groups.labels, ordering.take(groups.codes))
    if values.shape[-1] < 2:
        raise ValueError(
            f"There is only one time along {roles.time!r}, so there are no increments. Give "
            "more times, or name the right dimension with time_dim=."
        )
    if ordering is not None:
        ticks, scale = to_ticks(ordering.stamps, ordering.shortest, ordering.longest)
    if ticks is not None:
        ticks = ticks.reshape((1,) * (values.ndim - ticks.ndim) + ticks.shape)
    timing = read_timing(scale, ticks, dt, time_unit, max_gap)
    return Paths(array, roles, values, ticks, timing, groups, ordering, _default_fill(array))


def checked(array: xr.DataArray) -> xr.DataArray:
    if not isinstance(array, xr.DataArray):
        raise TypeError(
            f"Expected an xarray DataArray, got {type(array).__name__}. Pick a variable of a "
            "Dataset with ds['name'], or wrap an array with xr.DataArray(values, dims=...)."
        )
    if array.dtype.kind not in "iuf":
        kind = {"c": "complex", "b": "boolean", "M": "date", "m": "duration"}
        raise TypeError(
            f"The data hold {kind.get(array.dtype.kind, 'text or object')} values (dtype "
            f"{array.dtype}), and xdiff needs real numbers. Convert them with astype(float), or "
            "read a table with na_values= so that its column is numeric."
        )
    if not array.size:
        raise ValueError(
            f"There are no data: the array is empty, with sizes {dict(array.sizes)}. Check the "
            "selection."
        )
    if not isinstance(array.dtype, np.dtype):  # One of pandas' nullable types.
        array = array.copy(data=array.to_series().to_numpy(float, na_value=np.nan))
    if _UNDECODED & set(array.attrs):
        decoded = xr.decode_cf(xr.Dataset({"values": array.variable}), decode_times=False)
        array = xr.DataArray(decoded["values"].variable, array.coords, name=array.name)
        array.encoding = decoded["values"].encoding
    return array


def _default_fill(array: xr.DataArray) -> tuple[float, float] | None:
    """netCDF's default fill of an integer variable that declares none, after unpacking."""
    encoding = array.encoding
    code = _INTEGER_FILL.get(np.dtype(encoding.get("dtype", array.dtype)).str[1:])
    if code is None or encoding.get("_FillValue") is not None:
        return None
    step = float(encoding.get("scale_factor", 1))
    return code * step + float(encoding.get("add_offset", 0)), abs(step) / 4
