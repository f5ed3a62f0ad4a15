"""Writing files whole or not at all, and one thread at a time in the netCDF library."""

import os
import re
import stat
import threading
import uuid
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._results.model import untaken

#: netCDF-C is not thread-safe, and xarray's own lock covers a file's values but not its metadata.
NETCDF_LOCK = threading.RLock()
_ANY_WRITER = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
#: A name in NetCDF has no slash or control character, no ASCII sign first and no space last.
_ILLEGAL = re.compile(r"[/\x00-\x1f\x7f]|^[^\w\x80-\U0010ffff]| $|^$")


def resolved(path: str | os.PathLike[str]) -> Path:
    """With links followed. `Path.resolve` would raise a RuntimeError at a loop of them."""
    return Path(os.path.realpath(Path(path).expanduser()))


def check_writable(path: str | os.PathLike[str]) -> Path:
    """The file that ``path`` stands for, or an OSError that says why it may not be written."""
    target = resolved(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    if not os.path.lexists(target):
        return target
    if not target.is_file():
        raise OSError(f"Cannot write {path}: it is not a regular file.")
    # Renaming over a file needs no permission on the file, so nothing else would refuse.
    if not (target.stat().st_mode & _ANY_WRITER and os.access(target, os.W_OK)):
        raise PermissionError(f"Cannot write {path}: it is read-only. Choose another name.")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A file to write, which replaces ``path`` at once if the writing succeeds."""
    target = check_writable(path)
    draft = target.with_name(f".xdiff-{uuid.uuid4().hex[:12]}{target.suffix}")
    try:
        draft.touch()
        if target.exists():  # First, so that a private file's successor is never open to others.
            draft.chmod(target.stat().st_mode)
        yield draft
        draft.replace(target)
    except OSError as error:
        raise type(error)(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        if draft.exists():
            draft.unlink()


def storable(dataset: xr.Dataset) -> tuple[xr.Dataset, dict[Hashable, str]]:
    """A copy whose names, attributes and dates NetCDF can hold, and the names that changed."""
    taken, names = {*dataset.dims, *dataset.variables}, {}
    for name in dict.fromkeys([*dataset.dims, *dataset.variables]):
        if (legal := _ILLEGAL.sub("_", str(name))) != name:
            names[name] = untaken(legal, taken)
            taken.add(names[name])
    dates = {name: plain_dates(dataset.variables[name]) for name in dataset.indexes}
    dates = {name: new for name, new in dates.items() if new.dtype != dataset[name].dtype}
    dataset = dataset.assign_coords(dates).rename(names).copy()
    for variable in dataset.variables.values():
        variable.attrs = _plain_attrs(variable.attrs)
    return dataset, names


def plain_dates(variable: xr.Variable) -> xr.Variable:
    """Dates in a zone as UTC, and periods as their starts."""
    index = variable.to_index() if variable.ndim == 1 else None
    if isinstance(index, pd.PeriodIndex):
        return xr.Variable(variable.dims, index.to_timestamp(), variable.attrs)
    if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        return xr.Variable(variable.dims, index.tz_convert(None), variable.attrs)
    return variable


def _plain_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """An attribute holds text or a row of numbers. Anything else is written as its text."""
    plain = {}
    for key, value in attrs.items():
        try:
            held = np.ndim(value) < 2 and np.asarray(value).dtype.kind in "iufSU"
        except ValueError:  # A ragged list.
            held = False
        plain[_ILLEGAL.sub("_", str(key))] = value if held else str(value)
    return plain


def write_netcdf(dataset: xr.Dataset, path: str | os.PathLike[str]) -> None:
    dataset = dataset.compute()
    with replacing(path) as draft, NETCDF_LOCK:
        try:
            dataset.to_netcdf(draft, engine="netcdf4")
        except RuntimeError as error:  # netCDF-C does not pass on the system's reason.
            raise OSError(f"the disk or the quota may be full ({error})") from None
