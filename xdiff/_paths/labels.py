"""Labels of cells and groups, in forms that NetCDF and Zarr can hold."""

import datetime
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._types import Array


def plain_values(labels: Any) -> Array:
    """Categories become their values, dates datetime64, and periods and intervals their text."""
    index = pd.Index(np.ravel(np.asarray(labels, object)).tolist())
    if isinstance(index.dtype, np.dtype) and index.dtype.kind != "O":
        values = index.to_numpy()
    elif isinstance(index[0], datetime.date):
        values = pd.to_datetime(index).tz_localize(None).to_numpy()
    elif hasattr(index[0], "calendar") or isinstance(index[0], bytes):
        values = np.asarray(index, object)
    else:
        values = np.array([str(label) for label in index], object)
    return values.reshape(np.shape(labels))


def is_plain(coord: xr.DataArray) -> bool:
    if isinstance(coord.indexes.get(coord.name), pd.MultiIndex):
        return True
    return isinstance(coord.dtype, np.dtype) and coord.dtype.kind != "O"


def plain(coord: xr.DataArray) -> xr.Variable:
    return xr.Variable(coord.dims, plain_values(coord.values), coord.attrs)
