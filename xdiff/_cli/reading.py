"""From file names and flags to the DataArray to fit."""

import importlib.util
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from xdiff._paths.dims import holds_dates
from xdiff._paths.ragged import layout_variables, unpack_ragged

#: A larger file is read in chunks, if dask is installed.
_IN_MEMORY = 1 << 29


def open_files(files: list[str], var: str | None, chunked: bool) -> xr.Dataset:
    for name in files:
        if "://" not in name and not Path(name).exists():
            raise FileNotFoundError(f"{name} does not exist.")
    has_dask = importlib.util.find_spec("dask") is not None
    large = any(
        not Path(name).is_file() or Path(name).stat().st_size > _IN_MEMORY for name in files
    )
    chunks = "auto" if has_dask and (chunked or large or len(files) > 1) else None
    datasets = [_open(name, chunks) for name in files]
    if len(datasets) == 1:
        return datasets[0]
    for key in map(str, datasets[0].data_vars):
        units = {str(each[key].attrs.get("units", "none")) for each in datasets if key in each}
        if len(units) > 1 and (var or key).lower() == key.lower():
            raise ValueError(
                f"The files give {key!r} in the units {sorted(units)}. Convert them to one."
            )
    # A file that holds one member or one time has it as a scalar.
    scalars = [
        key
        for key, coord in datasets[0].coords.items()
        if not coord.ndim
        and not all(coord.variable.equals(each.variables.get(key)) for each in datasets)
    ]
    try:
        combined = xr.combine_by_coords(
            [each.expand_dims(scalars[:1]) for each in datasets],
            data_vars="minimal",
            coords="minimal",
            compat="no_conflicts",
            join="outer",
            combine_attrs="drop_conflicts",
        )
    except ValueError as error:
        raise ValueError(
            f"The files cannot be combined by their coordinates ({error}). Combine them in Python, "
            "with xr.concat."
        ) from None
    assert isinstance(combined, xr.Dataset)
    closing = ExitStack()
    for dataset in datasets:
        closing.enter_context(dataset)
    combined.set_close(closing.close)
    return combined


def _open(name: str, chunks: str | None) -> xr.Dataset:
    settings: dict[str, Any] = {
        "engine": "zarr" if Path(name).is_dir() else "netcdf4",
        "chunks": chunks,
    }
    settings["decode_timedelta"] = xr.coders.CFTimedeltaCoder(decode_via_units=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # xarray's notes on calendars and metadata need no action.
        try:
            return xr.open_dataset(name, **settings)
        except ValueError:  # Such as "months since 1960", which xdiff reads as numbers.
            return xr.open_dataset(name, decode_times=False, **settings)
        except OSError as error:
            raise OSError(
                f"{name} cannot be read as NetCDF or Zarr ({error.strerror or error}). For a "
                "table, use pandas' to_xarray() in Python."
            ) from None


def pick_variable(dataset: xr.Dataset, name: str | None, by: str | None) -> xr.DataArray:
    if layout_variables(dataset):
        dataset = unpack_ragged(dataset)
    bounds = {variable.attrs.get("bounds") for variable in dataset.variables.values()}
    dataset = dataset.drop_vars(bounds & set(dataset.variables))
    dataset = dataset.set_coords(
        [
            key
            for key, variable in dataset.data_vars.items()
            if holds_dates(variable.variable) or key == by
        ]
    )
    names = [
        str(key)
        for key, variable in dataset.data_vars.items()
        if variable.ndim and variable.dtype.kind in "iufc"
    ]
    if name is None:
        if len(names) != 1:
            raise ValueError(
                "Choose the variable with --var. The numeric ones are: "
                f"{', '.join(names) or 'none'}."
            )
        return dataset[names[0]]
    alike = (
        [name]
        if name in dataset.variables
        else [key for key in names if key.lower() == name.lower()]
    )
    if len(alike) != 1:
        raise ValueError(
            f"There is no variable {name!r}. The numeric ones are: {', '.join(names)}."
        )
    return dataset[alike[0]]


def select(array: xr.DataArray, texts: list[str], by_label: bool) -> xr.DataArray:
    """Apply selections written as DIM=VALUE or DIM=START:STOP."""
    for text in texts:
        dim, equals, value = text.partition("=")
        if not equals or dim not in array.dims:
            raise ValueError(
                f"Cannot select {text!r}. Write DIM=VALUE or DIM=START:STOP, with DIM among "
                f"{list(array.dims)}."
            )
        try:
            if by_label and dim in array.indexes:
                array = _by_label(array, dim, value)
            else:
                parts = [int(part) if part else None for part in value.split(":")]
                array = array.isel({dim: slice(*parts) if len(parts) > 1 else parts[0]})
        except (KeyError, IndexError, ValueError, TypeError) as error:
            raise ValueError(f"Cannot select {text!r}: {error}") from None
    return array


def _by_label(array: xr.DataArray, dim: str, value: str) -> xr.DataArray:
    index, kind = array.indexes[dim], array[dim].dtype.kind
    if kind in "OUS" and not holds_dates(array[dim].variable) and value in index:
        return array.sel({dim: value})
    # Times of day hold colons, so a range of them is written START..STOP.
    parts = (
        value.split("..")
        if ".." in value or (kind not in "iuf" and value.count(":") != 1)
        else value.split(":")
    )
    convert: Any = float if kind in "iuf" else pd.Timedelta if kind == "m" else str
    ends = [convert(part) if part else None for part in parts]
    if len(ends) == 1:
        if kind in "iuf":
            reach = abs(pd.Series(index.sort_values()).diff()).max()
            return array.sel({dim: ends[0]}, method="nearest", tolerance=reach if reach > 0 else 0)
        return array.sel({dim: ends[0]})
    longitude = dim.lower() in ("lon", "longitude") or "east" in str(array[dim].attrs.get("units"))
    if longitude and kind in "iuf" and None not in ends:  # Eastward, across any seam.
        west, east = map(float, parts)
        reach = east - west if east >= west else (east - west) % 360
        return array.isel({dim: (index - west) % 360 <= reach})
    array = array if index.is_monotonic_increasing else array.sortby(dim)
    return array.sel({dim: slice(*(sorted(ends) if None not in ends else ends))})  # type: ignore[type-var]
