"""The values of a component: checked, decoded, and laid out like those of the others."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from packaging.version import Version

#: The oldest dask that the graphs are tested with, as in the package's ``dask`` extra.
OLDEST_DASK = "2025.5.1"

UNDECODED = {"_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"}
#: netCDF's default fill value for floats of either size.
FLOAT_FILL = 9.969209968386869e36
#: netCDF's default fill values for integers. Bytes have none that readers honour.
_INTEGER_FILL = {"i2": -32767, "u2": 65535, "i4": -2147483647, "u4": 4294967295}


def checked(array: xr.DataArray) -> xr.DataArray:
    """The array as decoded real numbers."""
    if array.dtype.kind not in "iuf":
        kind = {"c": "complex", "b": "boolean", "M": "date", "m": "duration"}
        what = "The data hold" if array.name is None else f"The variable {array.name!r} holds"
        raise TypeError(
            f"{what} {kind.get(array.dtype.kind, 'text or object')} values (dtype {array.dtype}), "
            "and xdiff needs real numbers. Select numeric variables, or convert it with "
            "astype(float). In a table, a mark for missing values makes a whole column text."
        )
    if not array.size:
        raise ValueError(
            f"There are no data: the array is empty, with sizes {dict(array.sizes)}. Check the "
            "selection."
        )
    if not isinstance(array.dtype, np.dtype):  # One of pandas' nullable types.
        array = array.copy(data=array.to_series().to_numpy(float, na_value=np.nan))
    if UNDECODED & set(array.attrs):
        values = decoded(array.variable)
        array = xr.DataArray(values, array.coords, name=array.name)
        array.encoding = values.encoding
    return array


def decoded(variable: xr.Variable) -> xr.Variable:
    """A variable unpacked, with its declared fill values as NaN."""
    dataset = xr.Dataset({"values": variable.copy(deep=False)})
    if "_Unsigned" in variable.attrs:  # xarray knows it in lower case only.
        dataset["values"].attrs["_Unsigned"] = str(variable.attrs["_Unsigned"]).lower()
    return xr.decode_cf(dataset, decode_times=False, decode_timedelta=False).variables["values"]


def default_fill(array: xr.DataArray) -> tuple[float, float] | None:
    """netCDF's default fill of an integer variable that declares none, after unpacking."""
    encoding = array.encoding
    code = _INTEGER_FILL.get(np.dtype(encoding.get("dtype", array.dtype)).str[1:])
    if code is None or encoding.get("_FillValue") is not None:
        return None
    step = float(encoding.get("scale_factor", 1))
    return code * step + float(encoding.get("add_offset", 0)), abs(step) / 4


def without_fills(array: xr.DataArray) -> xr.DataArray:
    """A checked array as floats, with netCDF's default fill values as NaN."""
    code, tolerance = default_fill(array) or (FLOAT_FILL, 0.0)
    array = array.astype(float, copy=False)
    return array.copy(data=np.where(abs(array.data - code) <= tolerance, np.nan, array.data))


def laid_out(variables: Sequence[xr.Variable], sizes: Mapping[Hashable, int]) -> list[Any]:
    """Views with the dimensions of ``sizes``: all NumPy, or all dask with the same chunks."""
    shape = tuple(sizes.values())
    chunks = {dim: own for each in reversed(variables) for dim, own in each.chunksizes.items()}
    if not chunks:
        arrays = [each.set_dims(list(sizes)).values for each in variables]
        return [each if each.shape == shape else np.broadcast_to(each, shape) for each in arrays]

    import dask.array

    if Version(dask.__version__) < Version(OLDEST_DASK):
        raise ImportError(
            f"Chunked data need dask {OLDEST_DASK} or later, and this is dask {dask.__version__}. "
            "Upgrade it, or load the data into memory."
        )
    chunks = {dim: chunks.get(dim, (size,)) for dim, size in sizes.items()}
    # Chunk before broadcasting, because dask copies a NumPy array in full.
    variables = [each.chunk({dim: chunks[dim] for dim in each.dims}) for each in variables]
    return [
        dask.array.broadcast_to(each.set_dims(list(sizes)).data, shape, tuple(chunks.values()))
        for each in variables
    ]
