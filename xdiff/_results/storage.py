"""Writing files whole or not at all, and one thread at a time in the netCDF library."""

import os
import stat
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xarray as xr

#: netCDF-C is not thread-safe, and xarray's own lock covers a file's values but not its metadata.
NETCDF_LOCK = threading.RLock()
_ANY_WRITER = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def check_writable(path: str | os.PathLike[str]) -> Path:
    """The file that ``path`` stands for, or an OSError that says why it may not be written."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    if not target.exists():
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
        yield draft
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise type(error)(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        if draft.exists():
            draft.unlink()


def write_netcdf(dataset: xr.Dataset, path: str | os.PathLike[str]) -> None:
    dataset = dataset.compute()
    with replacing(path) as draft, NETCDF_LOCK:
        try:
            dataset.to_netcdf(draft, engine="netcdf4")
        except RuntimeError as error:  # netCDF-C does not pass on the system's reason.
            raise OSError(f"the disk or the quota may be full ({error})") from None
