"""Several files as one Dataset: split by variable, member, forecast step, time or region."""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import pandas as pd
import xarray as xr

from xdiff._paths.conventions import is_time
from xdiff._paths.dims import PATH_NAMES, holds_dates, named_like_time


def combine(files: Sequence[xr.Dataset]) -> xr.Dataset:
    """The files joined by their coordinates, whatever their order."""
    files = _with_one_time(files)
    _check_units(files)
    kinds = _grouped(files, [frozenset(file.data_vars) for file in files])
    try:
        joined = [_join_alike(alike) for alike in kinds]
        return joined[0] if len(joined) == 1 else _merged(joined)
    except ValueError as error:
        raise ValueError(
            "The files cannot be combined by their coordinates. They must differ in their "
            f"variables, times, members or regions, and otherwise agree ({error})"
        ) from None


def _with_one_time(files: Sequence[xr.Dataset]) -> Sequence[xr.Dataset]:
    """Files whose only index of times has the first's name, and is in the first's calendar."""
    times = [[dim for dim in file.indexes if is_time(dim, file.variables[dim])] for file in files]
    if any(len(dims) != 1 for dims in times):
        return files
    (name,) = times[0]
    if not all(
        name in dims or name not in f.variables for f, dims in zip(files, times, strict=True)
    ):
        return files
    files = [file.rename({dim: name}) for file, (dim,) in zip(files, times, strict=True)]
    calendars = {file[name].dt.calendar for file in files if _is_decoded(file.indexes[name])}
    if len(calendars) > 1:
        raise ValueError(
            f"The files are in the calendars {sorted(calendars)}. Convert them to one."
        )
    return files


def _is_decoded(index: pd.Index) -> bool:
    return isinstance(index, pd.DatetimeIndex | xr.CFTimeIndex)


def _merged(parts: list[xr.Dataset]) -> xr.Dataset:
    """Files of unlike variables, without the coordinates on which they differ, as in height."""
    parts = [_without_repeats(part) for part in parts]
    for first, second in itertools.combinations(parts, 2):
        for dim in set(first.indexes) & set(second.indexes):
            apart = not set(first.data_vars) & set(second.data_vars)
            if apart and not first.indexes[dim].isin(second.indexes[dim]).any():
                raise ValueError(
                    f"{[*first.data_vars]} and {[*second.data_vars]} share no labels of {dim!r}"
                )
    options: dict[str, Any] = {"join": "outer", "combine_attrs": "drop_conflicts"}
    coords = xr.merge([part.coords.to_dataset() for part in parts], "minimal", **options).coords
    values = xr.merge([part.reset_coords(drop=True) for part in parts], "no_conflicts", **options)
    return values.assign_coords(coords)


def _without_repeats(part: xr.Dataset) -> xr.Dataset:
    """Only unique labels can be aligned, and files may overlap."""
    for dim, index in part.indexes.items():
        if index.has_duplicates:
            first, last = (part.drop_duplicates(dim, keep=keep) for keep in ("first", "last"))
            part = xr.merge([first, last], "no_conflicts", "outer")
    return part


def _check_units(files: Sequence[xr.Dataset]) -> None:
    """Values, and times that could not be decoded, are joined as they stand."""
    for name in {name for file in files for name in file.variables}:
        held = [file.variables[name] for file in files if name in file.variables]
        units = {str(variable.attrs.get("units", "none")) for variable in held}
        data = any(name in file.data_vars for file in files)
        if len(units) > 1 and (data or is_time(name, held[0])):
            more = " and others" if len(units) > 2 else ""
            raise ValueError(
                f"The files give {name!r} in the units {sorted(units)[:2]}{more}. Convert them to "
                "one."
            )


def _grouped(files: Iterable[xr.Dataset], keys: Iterable[Hashable]) -> list[list[xr.Dataset]]:
    groups: dict[Hashable, list[xr.Dataset]] = {}
    for file, key in zip(files, keys, strict=True):
        groups.setdefault(key, []).append(file)
    return list(groups.values())


def _join_alike(files: list[xr.Dataset]) -> xr.Dataset:
    """Files that hold the same variables."""
    if len(files) == 1:
        return files[0]
    scalars = _separating_scalars(files)
    files = [file.expand_dims(scalars) for file in files]
    for name, ids in files[0].coords.variables.items():
        if ids.ndim == 1 and "cf_role" in ids.attrs and not is_time(name, ids):
            (dim,) = ids.dims
            files = [file.assign_coords({dim: file[name].variable}) for file in files]
            return _join_features(files, dim, scalars)
    return _join(files, scalars)


def _join_features(files: list[xr.Dataset], dim: Hashable, scalars: list[Hashable]) -> xr.Dataset:
    """Stations or trajectories, whose identifiers are the index of ``dim``."""
    if set(scalars) - {dim}:
        return _join(files, scalars)
    if not pd.Index([label for file in files for label in file.indexes[dim]]).has_duplicates:
        return _concat(_padded(_with_own_times(files, dim), dim), dim, dim)
    # Some go on in another file. Rows with times of their own are put in order when they are read.
    along = _observation_dims(files[0], dim)
    return _concat(files, along.pop(), dim) if along else _join(files, scalars)


def _separating_scalars(files: list[xr.Dataset]) -> list[Hashable]:
    """The scalar coordinates that are dimensions of the whole, such as one member or one step.

    One that tells no more files apart follows from the others, as the valid time does from the
    start and the step.
    """
    labels = pd.DataFrame(
        {
            name: [file[name].values[()] for file in files]
            for name in files[0].coords
            if all(name in file.coords and not file[name].ndim for file in files)
        }
    )

    def precedence(name: Hashable) -> tuple[bool, bool, int]:
        coord = files[0].variables[name]
        names_a_path = str(name).lower() in PATH_NAMES or "cf_role" in coord.attrs
        timed = named_like_time(name) or holds_dates(coord)
        return not names_a_path, not timed, labels[name].nunique() * (1 if timed else -1)

    chosen: list[Hashable] = []
    told_apart = 1
    for name in sorted(labels, key=precedence):
        if (count := len(labels[[*chosen, name]].drop_duplicates())) > told_apart:
            chosen, told_apart = [*chosen, name], count
    return chosen


def _with_own_times(files: list[xr.Dataset], identifier: Hashable) -> list[xr.Dataset]:
    """Where the files have other times, give each station or trajectory its row of them."""
    for dim, name in _times_that_differ(files).items():
        if dim != identifier:
            files = [file.swap_dims({dim: "obs"}) if dim == name else file for file in files]
            files = [
                file.assign_coords(
                    {
                        name: file[name].variable.set_dims(
                            {identifier: file.sizes[identifier], **file[name].sizes}
                        )
                    }
                )
                for file in files
            ]
    return files


def _times_that_differ(files: list[xr.Dataset]) -> dict[Hashable, Hashable]:
    """For each dimension along which the files have other times, the coordinate with those."""
    first = files[0].coords.variables
    return {
        first[name].dims[0]: name
        for name in sorted(first, key=lambda name: name in files[0].dims)  # An index wins.
        if first[name].ndim == 1
        and is_time(name, first[name])
        and not all(first[name].equals(file.variables.get(name)) for file in files)
    }


def _observation_dims(file: xr.Dataset, features: Hashable) -> set[Hashable]:
    """The dimension along which each station or trajectory has times of its own, if it has."""
    times = [coord for name, coord in file.coords.variables.items() if is_time(name, coord)]
    dims = {dim for coord in times if features in coord.dims for dim in coord.dims}
    return dims - {features}


def _padded(files: list[xr.Dataset], features: Hashable) -> list[xr.Dataset]:
    """Rows with times of their own, filled up with absent observations to one length."""
    for dim in _observation_dims(files[0], features):
        longest = max(file.sizes[dim] for file in files)
        files = [file.drop_vars([dim], errors="ignore") for file in files]
        files = [file.pad({dim: (0, longest - file.sizes[dim])}) for file in files]
    return files


def _join(files: list[xr.Dataset], scalars: list[Hashable]) -> xr.Dataset:
    """Join along each former scalar in turn, then along time, then by the other indexes."""
    if scalars:
        dim, *rest = scalars
        groups = _grouped(files, [file.indexes[dim][0] for file in files])
        return _concat([_join(group, rest) for group in groups], dim, dim)
    if len(files) == 1:
        return files[0]
    if times := _times_that_differ(files):
        dim, name = times.popitem()
        places = [
            tuple(tuple(file.indexes[key]) for key in sorted(set(file.indexes) - {dim}, key=str))
            for file in files
        ]
        files = [_concat(group, dim, name) for group in _grouped(files, places)]
    combined = xr.combine_by_coords(
        files, "no_conflicts", "minimal", "minimal", join="outer", combine_attrs="drop_conflicts"
    )
    assert isinstance(combined, xr.Dataset)
    return combined


def _concat(files: list[xr.Dataset], dim: Hashable, order: Hashable) -> xr.Dataset:
    """The files along ``dim``, by their first value of the coordinate ``order``."""
    return xr.concat(
        sorted(files, key=lambda file: tuple(file[order].values[:1])),
        dim,
        data_vars="minimal",
        coords="different",
        compat="equals",
        join="outer",
        combine_attrs="drop_conflicts",
    )
