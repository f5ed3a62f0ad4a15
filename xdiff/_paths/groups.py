"""``by=``: a small integer for each observation, and the label that each integer stands for."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._paths.dims import Roles, named_like_time
from xdiff._paths.labels import plain_values
from xdiff._paths.stamps import local_dates
from xdiff._types import Array

MOST_GROUPS = 1000
_SEASONS = ["DJF", "MAM", "JJA", "SON"]
_WHOLE_DAYS = ("season", "year", "quarter", "month", "day", "dayofyear", "dayofweek", "weekday")


@dataclass(frozen=True)
class Groups:
    name: str
    labels: Array
    #: Index into ``labels``, or -1 for none; broadcasts against the data.
    codes: Array


def aligned(variable: xr.Variable, roles: Roles) -> xr.Variable:
    """A variable with the data's dimensions in the data's order, of size one where it has none."""
    return variable.set_dims({dim: variable.sizes.get(dim, 1) for dim in roles.order})


def read_groups(array: xr.DataArray, by: Any, roles: Roles) -> Groups:
    lengths, kind = None, getattr(by, "dtype", None)
    if isinstance(by, pd.Series) and not isinstance(by.index, pd.RangeIndex):
        by = xr.DataArray(by.to_numpy(), {roles.time: by.index.rename(roles.time)}, name=by.name)
    if isinstance(by, str):
        by, lengths = _look_up(array, by)
        kind = by.dtype
    elif isinstance(by, xr.DataArray):
        if extra := set(by.dims) - set(array.dims):
            raise ValueError(f"by= has dimensions {extra} that the data lack. Select them away.")
        shared = {d: array.indexes[d] for d in by.dims if d in by.indexes and d in array.indexes}
        shared = {d: index for d, index in shared.items() if not index.equals(by.indexes[d])}
        for dim, index in shared.items():
            if (found := index.isin(by.indexes[dim]).sum()) < len(index) / 2:
                raise ValueError(
                    f"by= has labels for only {found:,} of the {len(index):,} entries of {dim!r}. "
                    "Spread them with reindex(..., method='ffill'), or select the labelled data."
                )
        by = by.reindex(shared)
    else:
        labels = np.asarray(by)
        dims = (roles.time,) if labels.ndim == 1 else array.dims
        if labels.ndim != len(dims):
            raise ValueError("by= takes a name such as 'time.season', or one label per time.")
        by = xr.DataArray(labels, dims=dims, name=getattr(by, "name", None))
    if lengths is None and any(array.sizes[dim] != size for dim, size in by.sizes.items()):
        raise ValueError(
            f"by= has sizes {dict(by.sizes)}, but the data have {dict(array.sizes)}. Give one "
            "label for each observation; an increment takes the label of its start."
        )

    values = aligned(by.variable, roles).values
    shape, values = values.shape, values.ravel()
    if lengths is None:  # Labels come in runs, and only one of each run needs looking up.
        starts = np.flatnonzero(np.insert(values[1:] != values[:-1], 0, True))
        values, lengths = values[starts], np.diff(starts, append=values.size)
    codes, labels = pd.factorize(values, sort=True)
    if not 0 < len(labels) <= MOST_GROUPS:
        raise ValueError(
            f"by= gives {len(labels)} groups, and the limit is 1 to {MOST_GROUPS}. Bin the labels "
            "more coarsely."
        )
    labels = np.asarray(labels)
    known = pd.Index(kind.categories if isinstance(kind, pd.CategoricalDtype) else _SEASONS)
    if labels.dtype.kind in "OU" and (ranks := known.get_indexer(labels)).min() >= 0:
        order = np.argsort(ranks)
        codes, labels = np.append(np.argsort(order), -1)[codes], labels[order]
    labels = plain_values(labels) if labels.dtype.kind == "O" else labels
    codes = np.repeat(codes.astype(np.int16), lengths).reshape(*shape[:-1], -1)
    name = str(by.name or "group")
    if name in ("x", array.name, *map(str, roles.cells)):
        name = "group"
    times = array.sizes[roles.time]
    return Groups(name, labels, np.broadcast_to(codes, (*codes.shape[:-1], times)))


def _look_up(array: xr.DataArray, name: str) -> tuple[xr.DataArray, Array | None]:
    """The named labels, and how many observations each covers if they are one per day."""
    base, _, part = name.partition(".")
    lengths, known = None, list(array.coords)
    if part and base in array.coords and name not in array.coords:
        array = xr.DataArray(dates := local_dates(array[base].variable, base), {base: dates})
    if part in _WHOLE_DAYS and base in array.dims and array[base].dtype.kind == "M":
        index = array.indexes[base]
        first, last = index.values[[0, -1]].astype("M8[D]").astype(np.int64).tolist()
        if index.is_monotonic_increasing and last - first < len(index) / 4:
            days = pd.date_range(index[0].normalize(), index[-1], unit=index.unit)
            starts = np.unique(index.searchsorted(days))
            lengths = np.diff(starts, append=len(index))
            array = xr.DataArray(lengths, {base: index[starts]})
    try:
        labels = array[name]
    except (KeyError, AttributeError, TypeError):
        time = next((key for key in known if named_like_time(key)), "time")
        raise ValueError(
            f"by={name!r} is neither a coordinate nor a part of a date such as '{time}.season'. "
            f"The coordinates are {known}."
        ) from None
    if part and base in labels.coords and (absent := labels[base].isnull()).any():
        labels = labels.astype(object if labels.dtype.kind == "U" else labels.dtype).where(~absent)
    return labels, lengths
