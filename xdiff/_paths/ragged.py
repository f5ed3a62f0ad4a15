"""Ragged time series and trajectories, unpacked to one row for each.

A *feature* is one station's series or one trajectory. Features lie along the *instance* dimension,
and the observations of all lie together along the *sample* dimension (CF 9.3).
"""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._paths.dims import PATH_NAMES, holds_dates
from xdiff._paths.values import decoded
from xdiff._types import Array

MOST_PADDED = 2_000_000_000

#: Attributes that mark row sizes, an index of features, and the particles at each time.
_MARKS = {"sample_dimension", "instance_dimension", "ragged_row_count"}
_ROW_SIZES = ("rowsize", "row_size")
_IDENTIFIERS = ("trajectory_id", "timeseries_id")
_PARTICLE_IDS = ("id", "particle_id", "pid")


@dataclass(frozen=True)
class _Layout:
    instance: Hashable
    sample: Hashable
    #: The feature of each observation, or -1 in spare storage.
    owner: Array


def layout_variables(data: xr.Dataset | xr.Coordinates) -> list[Hashable]:
    """The variables that make data ragged: row sizes, or the feature of each observation."""
    lists = {name: each for name, each in data.variables.items() if each.ndim == 1}
    marked = [
        name
        for name, variable in lists.items()
        if _MARKS & set(variable.attrs) or str(name).lower() in _ROW_SIZES
    ]
    return (
        marked
        or [
            name
            for name, variable in lists.items()
            if variable.attrs.get("cf_role") in _IDENTIFIERS
            and _repeats_along_time(variable, lists)
        ][:1]
    )


def particle_ids(dataset: xr.Dataset) -> list[Hashable]:
    """The variables that tell particles apart, where they are stored time by time."""
    variables = dataset.variables
    if not any("ragged_row_count" in variable.attrs for variable in variables.values()):
        return []
    return [
        name
        for name, variable in variables.items()
        if str(name).lower() in _PARTICLE_IDS or variable.attrs.get("cf_role") in _IDENTIFIERS
    ]


def unpack_ragged(dataset: xr.Dataset) -> xr.Dataset:
    """Give each trajectory or station of a ragged dataset its own row, padded with NaN.

    Parameters
    ----------
    dataset
        A CF contiguous ragged dataset (with a variable of row sizes) or an indexed one, a table
        with an identifier (``cf_role``) in each row, or particles stored time by time.

    Returns
    -------
    xarray.Dataset
        The variables over (trajectory, observation), with time as a 2-D coordinate, so that
        ``unpack_ragged(ds)["name"].diffusion.fit()`` pools the trajectories. Stations keep their
        dimension, and are fitted separately.
    """
    names = layout_variables(dataset)
    if not names:
        raise ValueError(
            "The dataset is not ragged: no variable has a sample_dimension or an "
            "instance_dimension attribute. Fit its variables as they are."
        )
    _refuse_profiles(dataset, names)
    for name in names:
        attrs = dataset[name].attrs
        if "instance_dimension" in attrs:
            dataset, layout = dataset.drop_vars([name]), _indexed(dataset, name)
        elif "ragged_row_count" in attrs:
            dataset, layout = _time_by_time(dataset, name)
        elif "cf_role" in attrs:
            dataset, layout = _identified(dataset, name, attrs["cf_role"])
        else:
            dataset, layout = dataset.drop_vars([name]), _contiguous(dataset, name)
        dataset = _padded(dataset, layout)
    return _as_trajectories(dataset, layout.instance)


def _repeats_along_time(ids: xr.Variable, lists: dict[Hashable, xr.Variable]) -> bool:
    timed = any(each.dims == ids.dims and holds_dates(each) for each in lists.values())
    return timed and pd.Index(ids.values).dropna().has_duplicates


def _refuse_profiles(dataset: xr.Dataset, names: list[Hashable]) -> None:
    """In a profile the observations run through depth, so a row is no path in time."""
    counted = {dataset[name].dims for name in names if "sample_dimension" in dataset[name].attrs}
    indexed = {dataset[name].dims for name in names if "instance_dimension" in dataset[name].attrs}
    roles = {str(variable.attrs.get("cf_role")) for variable in dataset.variables.values()}
    kind = str(dataset.attrs.get("featureType")).lower()
    if counted & indexed or "profile_id" in roles or "profile" in kind:
        raise ValueError(
            "The data are ragged profiles, whose observations run through depth or height and not "
            "through time. Interpolate the profiles to common levels first."
        )


def _counts(variable: xr.Variable, absent: int) -> Array:
    """Whole numbers, with ``absent`` for the missing or negative ones of spare storage."""
    numbers = np.nan_to_num(decoded(variable).values, nan=-1).astype(int)
    return np.where(numbers < 0, absent, numbers)


def _indexed(dataset: xr.Dataset, name: Hashable) -> _Layout:
    index = dataset.variables[name]
    instance, owner = index.attrs["instance_dimension"], _counts(index, -1)
    if owner.max() >= dataset.sizes.get(instance, np.inf):
        raise ValueError(
            f"The index {name!r} reaches {owner.max()}, but {instance!r} has only "
            f"{dataset.sizes[instance]} entries. CF counts them from 0."
        )
    return _Layout(instance, index.dims[0], owner)


def _contiguous(dataset: xr.Dataset, name: Hashable) -> _Layout:
    variable = dataset.variables[name]
    instance, sizes = variable.dims[0], _counts(variable, 0)
    others = {dim: size for dim, size in dataset.sizes.items() if dim != instance}
    declared = variable.attrs.get("sample_dimension")
    if others.get(declared, -1) >= sizes.sum():
        fitting = [declared]
    else:
        fitting = [dim for dim, size in others.items() if size == sizes.sum()]
    if len(fitting) != 1:
        raise ValueError(
            f"The row sizes in {name!r} add up to {sizes.sum()}, which singles out none of the "
            f"dimensions {dict(dataset.sizes)}. Unpack the whole dataset, then select."
        )
    owner = np.full(others[fitting[0]], -1)
    owner[: sizes.sum()] = np.repeat(np.arange(sizes.size), sizes)
    return _Layout(instance, fitting[0], owner)


def _identified(dataset: xr.Dataset, name: Hashable, role: str) -> tuple[xr.Dataset, _Layout]:
    """Features from an identifier of each observation, which becomes their dimension."""
    variable = dataset.variables[name]
    owner, ids = pd.factorize(variable.values, sort=True)
    if name in dataset.dims:
        dataset = dataset.drop_indexes(name, errors="ignore").rename_dims({name: "obs"})
    sample = dataset[name].dims[0]
    labels = (name, np.asarray(ids), variable.attrs | {"cf_role": role})
    return dataset.drop_vars([name]).assign_coords({name: labels}), _Layout(name, sample, owner)


def _time_by_time(dataset: xr.Dataset, name: Hashable) -> tuple[xr.Dataset, _Layout]:
    """Particle models write all particles of one time, then those of the next."""
    times = _contiguous(dataset, name)
    ids = [key for key in particle_ids(dataset) if dataset[key].dims == (times.sample,)]
    if not ids:
        raise ValueError(
            f"The particles are stored time by time ({name!r} counts them), and no variable 'id' "
            "tells them apart, so their paths cannot be followed. Write the file with it."
        )
    dataset = dataset.drop_vars([name]).drop_indexes(times.instance, errors="ignore")
    dataset = dataset.isel({times.instance: xr.Variable(times.sample, times.owner)})
    dataset, layout = _identified(dataset, ids[0], "trajectory_id")
    owner = np.where(times.owner < 0, -1, layout.owner)
    return dataset, _Layout(layout.instance, layout.sample, owner)


def _padded(dataset: xr.Dataset, layout: _Layout) -> xr.Dataset:
    """Each variable along the sample dimension, over (feature, observation)."""
    instance, sample, owner = layout.instance, layout.sample, layout.owner
    kept = np.flatnonzero(owner >= 0)
    if not kept.size:
        raise ValueError("There are no data: every row of the ragged dataset is empty.")
    column = pd.Series(kept).groupby(owner[kept]).cumcount().to_numpy()
    shape = (dataset.sizes.get(instance, owner.max() + 1), column.max() + 1)
    if shape[0] * shape[1] > MOST_PADDED:
        raise ValueError(
            f"Padding would make {shape[0]} by {shape[1]} values, over the limit of "
            f"{MOST_PADDED:,}. Unpack the long and the short trajectories separately."
        )
    source = np.full(shape, -1)
    source[owner[kept], column] = kept
    # A coordinate that was named after the sample dimension now has two.
    index = xr.Variable((instance, "obs" if sample in dataset.variables else sample), source)
    along = {key: each for key, each in dataset.variables.items() if sample in each.dims}
    rows = {key: _rows(variable, sample, index) for key, variable in along.items()}
    labels = [key for key, each in along.items() if key in dataset.coords or holds_dates(each)]
    return dataset.drop_vars(along).assign(rows).set_coords(labels)


def _rows(variable: xr.Variable, sample: Hashable, index: xr.Variable) -> xr.Variable:
    variable = variable.to_base_variable()
    # A file serves one long read far faster than scattered ones.
    whole = variable.compute() if variable.chunks is None else variable
    rows = whole.isel({sample: index}).where(index >= 0)
    return xr.Variable(rows.dims, rows.data, variable.attrs, variable.encoding)


def _as_trajectories(rows: xr.Dataset, instance: Hashable) -> xr.Dataset:
    """Let each variable know what its rows are, once it is taken out of the dataset."""
    roles = {
        key: each.attrs["cf_role"]
        for key, each in rows.variables.items()
        if "cf_role" in each.attrs
    }
    rows = rows.set_coords(list(roles))
    kind = "timeseries" if "timeseries_id" in roles.values() else "trajectory"
    pooled = str(rows.attrs.get("featureType", kind)).lower() == "trajectory"
    if pooled and str(instance).lower() not in PATH_NAMES and "trajectory" not in rows:
        return rows.rename({instance: "trajectory"})
    return rows
