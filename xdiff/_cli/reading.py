"""From file names and flags to the data to fit."""

import importlib.util
import warnings
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xdiff._cli.combining import combine
from xdiff._paths.conventions import bounds_of, is_time, with_coordinates
from xdiff._paths.dims import assign_roles
from xdiff._paths.drivers import as_driver, matched

#: A larger file is read in chunks, if dask is installed.
_IN_MEMORY = 1 << 29


@contextmanager
def opened(names: Sequence[str], chunked: bool = False) -> Iterator[list[xr.Dataset]]:
    """Each file, with ragged rows unpacked and with its labels as coordinates."""
    for name in names:
        if "://" not in name and not Path(name).exists():
            raise FileNotFoundError(f"{name} does not exist.")
    has_dask = importlib.util.find_spec("dask") is not None
    large = any(
        not Path(name).is_file() or Path(name).stat().st_size > _IN_MEMORY for name in names
    )
    chunks = "auto" if has_dask and (chunked or large or len(names) > 1) else None
    with ExitStack() as stack:
        files = [stack.enter_context(_open(name, chunks)) for name in names]
        for name, file in zip(names, files, strict=True):
            _check_whole(Path(name), file)
        if len(files) > 1 and any(map(_is_beyond_numpy, files)):
            files = [stack.enter_context(_open(name, chunks, use_cftime=True)) for name in names]
        yield [with_coordinates(file) for file in files]


def _is_beyond_numpy(file: xr.Dataset) -> bool:
    """Whether real dates came as cftime, as those after 2262 do. Other files' must then too."""
    calendars = {getattr(index, "calendar", None) for index in file.indexes.values()}
    return bool(calendars & {"standard", "proleptic_gregorian"})


def _check_whole(path: Path, file: xr.Dataset) -> None:
    """What a classic NetCDF file has lost at its end, the library reads as zeros."""
    if not path.is_file():
        return
    with path.open("rb") as stream:
        classic = stream.read(3) == b"CDF"
    stored = (v.size * np.dtype(v.encoding["dtype"]).itemsize for v in file.variables.values())
    if classic and path.stat().st_size < sum(stored):
        raise OSError(f"{path} is truncated: it is too short for its values. Copy it again.")


def _open(name: str, chunks: str | None, use_cftime: bool | None = None) -> xr.Dataset:
    settings: dict[str, Any] = {
        "engine": "zarr" if Path(name).is_dir() else "netcdf4",
        "chunks": chunks,
    }
    settings["decode_timedelta"] = xr.coders.CFTimedeltaCoder(decode_via_units=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # xarray's notes on calendars and metadata need no action.
        try:
            dates = xr.coders.CFDatetimeCoder(use_cftime=use_cftime)
            return xr.open_dataset(name, decode_times=dates, **settings)
        except ValueError:  # Such as "months since 1960", which xdiff reads as numbers.
            return xr.open_dataset(name, decode_times=False, **settings)
        except OSError as error:
            raise OSError(
                f"{name} cannot be read as NetCDF or Zarr ({error.strerror or error}). A table "
                "must be converted to NetCDF first."
            ) from None


def data_variables(file: xr.Dataset) -> list[Hashable]:
    bounds = bounds_of(file)
    return [name for name in file.data_vars if name not in bounds]


def numeric_variables(files: Sequence[xr.Dataset]) -> list[Hashable]:
    """The variables that could be a state. A scalar is one only as a file's share of a series."""
    arrays = [file[name] for file in files for name in data_variables(file)]
    arrays = [array for array in arrays if array.dtype.kind in "iufc"]
    return list(dict.fromkeys(each.name for each in [a for a in arrays if a.ndim] or arrays))


def find_variables(files: Sequence[xr.Dataset], text: str) -> list[Hashable]:
    """The variables or coordinates in a list such as ``T,h``, written in any letter case."""
    known = {name for file in files for name in file.variables}
    found: list[Hashable] = []
    for word in [text] if text in known else map(str.strip, text.split(",")):
        alike = known & {word} or {name for name in known if str(name).lower() == word.lower()}
        if len(alike) != 1:
            raise ValueError(f"There is no variable {word!r}. {_choices(files)}")
        found.append(alike.pop())
    if len(set(found)) < len(found):
        raise ValueError(f"{text!r} names a variable twice. Name each once.")
    return found


def state_variables(
    files: Sequence[xr.Dataset], var: str | None, aside: Collection[Hashable] = ()
) -> list[Hashable]:
    """What ``--var`` names, or else the only numeric variable that has no other role."""
    if var is not None:
        return find_variables(files, var)
    names = [name for name in numeric_variables(files) if name not in aside]
    if len(names) != 1:
        raise ValueError(
            f"Choose the variable with --var, or several as in --var a,b. {_choices(files)}"
        )
    return names


def _choices(files: Sequence[xr.Dataset]) -> str:
    return f"The numeric ones are: {', '.join(map(str, numeric_variables(files))) or 'none'}."


def gather(
    files: Sequence[xr.Dataset],
    state: Sequence[Hashable],
    aside: Collection[Hashable] = (),
    drivers: Collection[Hashable] = (),
    time_dim: Hashable | None = None,
) -> xr.Dataset:
    """One Dataset of the state and the time's bounds, with the others among its coordinates.

    A driver from files of its own is matched to the state's labels and times, as `fit` does it.
    """
    for name in state:
        if any(name in file.indexes for file in files):
            raise ValueError(f"{name!r} labels a dimension, so it is no state. {_choices(files)}")
    files = spelled(files, [*state, *drivers])
    own = [file for file in files if any(name in file.variables for name in state)]
    beside = [name for name in drivers if any(_lies_along(file, name, state) for file in own)]
    aside = [name for name in (*aside, *beside) if name not in state]
    whole = _joined(files, state, aside)
    whole = whole.set_coords([name for name in aside if name in whole])
    whole = whole[[*state, *_time_bounds(whole, whole[list(state)].coords)]]
    for name in drivers:
        if name not in beside and any(name in file.variables for file in files):
            widest = max((whole[each] for each in state), key=lambda array: array.ndim)
            driver = as_driver(_joined(files, [name], [])[name], name)
            whole = whole.assign_coords(
                {name: matched(driver, *assign_roles(widest, time_dim, ()))}
            )
    return whole


def spelled(files: Sequence[xr.Dataset], names: Sequence[Hashable]) -> list[xr.Dataset]:
    """The files, with those of ``names`` that they have only in another letter case renamed.

    Where ``u`` and ``U`` both exist at the same coordinates, they are two variables.
    """

    def renamed(file: xr.Dataset) -> xr.Dataset:
        others = {str(key).lower(): key for key in file.data_vars if key not in names}
        found = {others[key]: name for name in names if (key := str(name).lower()) in others}
        alike = [each for each in files if found and each.coords.equals(file.coords)]
        held = {name for each in alike for name in each.variables}
        return file.rename({old: new for old, new in found.items() if new not in held})

    return [renamed(file) for file in files]


def _lies_along(file: xr.Dataset, name: Hashable, state: Sequence[Hashable]) -> bool:
    dims = {dim for each in state if each in file.variables for dim in file[each].dims}
    return name in file.variables and set(file[name].dims) <= dims


def _joined(
    files: Sequence[xr.Dataset], state: Sequence[Hashable], aside: Sequence[Hashable]
) -> xr.Dataset:
    parts = [part for file in files if (part := _part(file, state, aside)).data_vars]
    return parts[0] if len(parts) == 1 else combine(parts)


def _part(file: xr.Dataset, state: Sequence[Hashable], aside: Sequence[Hashable]) -> xr.Dataset:
    """The wanted variables of one file, as its data. Positions are often coordinates."""
    held = [name for name in state if name in file.variables]
    held += [name for name in aside if name in file.data_vars]
    if not held:
        return xr.Dataset()
    bounds = _time_bounds(file, file[held].coords)
    kept = [*held, *bounds]
    return file.reset_coords([name for name in kept if name in file.coords])[kept]


def _time_bounds(dataset: xr.Dataset, coords: xr.Coordinates) -> list[Hashable]:
    """The variables that bound the times among ``coords``."""
    times = [coord for name, coord in coords.variables.items() if is_time(name, coord)]
    names = [(time.encoding | time.attrs).get("bounds") for time in times]
    return [name for name in dict.fromkeys(names) if name in dataset.variables]


def simplest(dataset: xr.Dataset) -> Any:
    """A DataArray where that loses nothing: one variable, and no bounds."""
    first, *others = dataset.data_vars.values()
    return dataset if others else first
