"""pandas objects as xarray objects, with the index as time and no copy of the values."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._paths.conventions import dates_in_text
from xdiff._paths.dims import Roles, named_like_time


def from_pandas(table: pd.Series | pd.DataFrame) -> xr.Dataset:
    """One variable for each column. A Series gives the one variable ``"values"``."""
    table = _without_repeats(with_dates(table))
    columns = [("values", table)] if isinstance(table, pd.Series) else list(table.items())
    names = [name for name, _ in columns]
    if len(set(names)) < len(names):
        raise ValueError(f"Columns share a name, among {names}. Give each its own.")
    times = {}
    if table.index.dtype.kind in "iu" and table.index.name is None:  # Rows are merely numbered.
        times = {name: column for name, column in columns if _counts_time(name, column)}
    dim, coords = _time_axis(table.index, bool(times) or "time" in names)
    attrs = table.attrs if isinstance(table, pd.Series) else {}
    return xr.Dataset(
        # set_index(..., drop=False) leaves the index among the columns.
        {name: (dim, _values(column), attrs) for name, column in columns if name not in coords},
        coords,
    ).set_coords(list(times))


def on_rows(series: pd.Series, data: xr.DataArray, roles: Roles) -> pd.Series:
    """A column in the order of a table's rows, where both are labelled by the rows' numbers."""
    rows = data.get_index(roles.time)
    numbered = isinstance(rows, pd.RangeIndex) or roles.stamps != roles.time
    if numbered and {rows.dtype.kind, series.index.dtype.kind} <= set("iu"):
        return series if series.index.equals(rows) else series.reindex(rows)
    return series


def with_dates(table: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    """The table, with ISO text in any level of its index as dates."""
    index = _with_dates(table.index)
    return table if index is table.index else table.set_axis(index)


def _with_dates(index: pd.Index) -> pd.Index:
    if isinstance(index, pd.MultiIndex):
        return index.set_levels([_with_dates(level) for level in index.levels])
    dates = dates_in_text(index) if index.dtype.kind == "O" and len(index) else None
    return index if dates is None else dates.rename(index.name)


def _without_repeats(table: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    """A MultiIndex can be unstacked only if its rows differ."""
    if not (isinstance(table.index, pd.MultiIndex) and table.index.has_duplicates):
        return table
    rows = table.groupby(level=list(range(table.index.nlevels)), sort=False)
    if (clash := pd.DataFrame(rows.nunique()).max(axis=1) > 1).any():
        raise ValueError(
            f"There are two different values in the repeated row {clash.idxmax()}. Keep one, or "
            "average them."
        )
    return rows.first()


def _counts_time(name: Any, column: pd.Series) -> bool:
    """A column such as ``t`` or ``timestamp``. One such as ``lifetime`` goes up and down."""
    if str(name).lower() in ("time", "date"):
        return True
    return named_like_time(name) and (
        column.is_monotonic_increasing or column.is_monotonic_decreasing
    )


def _time_axis(index: pd.Index, time_in_column: bool) -> tuple[Any, xr.Coordinates]:
    if isinstance(index, pd.MultiIndex):
        names = [name or f"level_{k}" for k, name in enumerate(index.names)]
        return "row", xr.Coordinates.from_pandas_multiindex(index.set_names(names), "row")
    dim = index.name or ("row" if time_in_column else "time")
    counts_rows = isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1)
    return dim, xr.Coordinates({} if counts_rows else {dim: (dim, index.rename(dim))})


def _values(column: pd.Series) -> Any:
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    if column.dtype.kind in "iuf":  # One of pandas' nullable types.
        return column.to_numpy(float, na_value=np.nan)
    return column.array if isinstance(column.dtype, pd.CategoricalDtype) else column.to_numpy()
