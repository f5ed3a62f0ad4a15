"""pandas objects as xarray objects, with the index as time and no copy of the values."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


def from_pandas(table: pd.Series | pd.DataFrame) -> xr.Dataset:
    """One variable for each column. A Series gives the one variable ``"values"``."""
    columns = [("values", table)] if isinstance(table, pd.Series) else list(table.items())
    names = [name for name, _ in columns]
    if len(set(names)) < len(names):
        raise ValueError(f"Columns share a name, among {names}. Give each its own.")
    dim, coords = _time_axis(table.index, names)
    attrs = table.attrs if isinstance(table, pd.Series) else {}
    return xr.Dataset(
        # set_index(..., drop=False) leaves the index among the columns.
        {name: (dim, _values(column), attrs) for name, column in columns if name not in coords},
        coords,
    )


def _time_axis(index: pd.Index, columns: list[Any]) -> tuple[Any, xr.Coordinates]:
    if isinstance(index, pd.MultiIndex):
        names = [name or f"level_{k}" for k, name in enumerate(index.names)]
        return "row", xr.Coordinates.from_pandas_multiindex(index.set_names(names), "row")
    dim = index.name or ("row" if "time" in columns else "time")
    counts_rows = isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1)
    return dim, xr.Coordinates({} if counts_rows else {dim: (dim, index.rename(dim))})


def _values(column: pd.Series) -> Any:
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    if column.dtype.kind in "iuf":  # One of pandas' nullable types.
        return column.to_numpy(float, na_value=np.nan)
    return column.array if isinstance(column.dtype, pd.CategoricalDtype) else column.to_numpy()
