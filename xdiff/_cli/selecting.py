"""``--sel``, ``--isel`` and ``--init``: places along a dimension, written as A or A:B."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._paths.conventions import is_time, middles
from xdiff._paths.dims import holds_dates, is_longitude
from xdiff._paths.stamps import dated_for

#: The start of a date, as opposed to a number: a year and a month.
_DATE = re.compile(r"\d{4}-\d")


def select(dataset: xr.Dataset, texts: Sequence[str], by_label: bool) -> xr.Dataset:
    """Apply selections written as DIM=VALUE or DIM=START:STOP.

    A 1-D coordinate can stand for its dimension. A mean is selected by the middle of its bounds.
    """
    for text in texts:
        name, equals, value = text.partition("=")
        name = _times_along(dataset, name) if by_label and _DATE.search(value) else name
        labelled = name in dataset.coords and dataset[name].ndim == 1
        if not equals or not (labelled or name in dataset.dims):
            raise ValueError(
                f"Cannot select {text!r}. Write DIM=VALUE or DIM=START:STOP, with DIM among "
                f"{list(dataset.dims)}."
            )
        labels = dataset[name].variable
        if labelled and is_time(name, labels):
            labels = middles(dataset, name)
        places = find_places(labels, name, value, by_label and labelled, text)
        dataset = dataset.isel({labels.dims[0]: places})
    return dataset


def _times_along(dataset: xr.Dataset, name: str) -> str:
    """For a dimension without labels, such as WRF's ``Time``, the coordinate of its dates."""
    if name in dataset.coords:
        return name
    coords = dataset.coords.variables
    dated = [key for key, each in coords.items() if each.dims == (name,) and holds_dates(each)]
    return str(dated[0]) if dated else name


def find_places(labels: xr.Variable, name: Hashable, value: str, by_label: bool, text: str) -> Any:
    """An indexer of the places that ``value`` names. ``text`` is what the user wrote."""
    count = np.arange(labels.size)
    try:
        if by_label:
            labels = dated_for(labels, name, _DATE.findall(value))
            numbered = xr.DataArray(count, {name: (name, labels.values, labels.attrs)}, [name])
            places = _by_label(numbered, name, value).values
        else:
            parts = [int(part) if part else None for part in value.split(":")]
            places = count[slice(*parts) if len(parts) > 1 else int(value)]
    except (KeyError, IndexError):
        places = count[:0]
    except (ValueError, TypeError) as error:
        raise ValueError(f"Cannot select {text!r}: {error}") from None
    if not places.size:
        raise ValueError(
            f"Cannot select {text!r}: there are no data there. {name!r} has {labels.size:,} "
            f"entries, from {labels.values[0]} to {labels.values[-1]}."
        )
    run = places.ndim and np.all(np.diff(places) == 1)  # A file reads a slice far faster.
    return slice(places[0], places[-1] + 1) if run else places


def _by_label(array: xr.DataArray, dim: Hashable, value: str) -> xr.DataArray:
    kind = array[dim].dtype.kind
    if kind in "OUS" and not holds_dates(array[dim].variable):
        array = array.assign_coords({dim: array[dim].values.astype(str)})
        if value in array.indexes[dim]:
            return array.sel({dim: value})
    array = array.isel({dim: array[dim].notnull().values})
    index = array.indexes[dim]
    # Times of day hold colons, so a range of them is written START..STOP.
    parts = (
        value.split("..")
        if ".." in value or (kind not in "iuf" and value.count(":") != 1)
        else value.split(":")
    )
    convert: Any = float if kind in "iuf" else pd.Timedelta if kind == "m" else str
    ends = [convert(part) if part else None for part in parts]
    longitude = is_longitude(dim, array[dim].attrs)
    if longitude and kind in "iuf" and len(ends) == 2 and None not in ends:
        west, east = map(float, parts)  # Eastward, across any seam.
        reach = east - west if east >= west else (east - west) % 360
        return array.isel({dim: (index - west) % 360 <= reach})
    array = array.sortby(dim)
    if len(ends) > 1:
        return array.sel({dim: slice(*(sorted(ends) if None not in ends else ends))})  # type: ignore[type-var]
    if kind not in "iuf":
        return array.sel({dim: ends[0]})
    distinct = array.drop_duplicates(dim)[dim]
    reach = np.diff(distinct).max(initial=0)
    return array.sel({dim: distinct.sel({dim: ends[0]}, method="nearest", tolerance=reach).item()})
