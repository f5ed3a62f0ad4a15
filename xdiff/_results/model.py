"""A fit: its records, and what is needed to read and label them."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from xdiff._bases import Basis
from xdiff._errors import Status
from xdiff._methods.base import Method
from xdiff._methods.structure import Structure
from xdiff._paths.covariates import Covariate
from xdiff._paths.units import compose
from xdiff._types import Array


@dataclass(frozen=True)
class About:
    """Plain facts about the data and the call. Saved as JSON."""

    name: str
    long_name: str
    units: str
    time_unit: str
    history: str
    #: The name of the state's dimension: ``x``, unless the data used that name.
    state_dim: str
    #: The step of the time axis, for fits that are not yet computed.
    nominal_dt: float
    candidates: dict[str, list[int]]
    #: "data", "given", "growing" or "real".
    interval: str
    chosen_K: bool
    #: The arguments with which the paths were read, for ``resid``.
    reading: dict[str, Any]
    group_dim: str | None
    #: The name, long name, units and label of each component of the state.
    variables: list[dict[str, Any]] = field(default_factory=list)
    #: The dimension of the input that held them, if one did.
    variable_dim: str | None = None
    #: The fields of each `Covariate`, and what is added to its numbers where the values are means.
    covariates: list[dict[str, Any]] = field(default_factory=list)
    shifts: list[float] = field(default_factory=list)
    #: The fields of the `Structure` of a model with several inputs, and of the record's `Cadence`.
    structure: dict[str, Any] | None = None
    cadence: dict[str, Any] | None = None
    #: The count of states that ``x=`` asked for.
    points: int | None = None


@dataclass(frozen=True)
class Model:
    #: One record for each cell and group, as a NumPy or a dask array.
    records: Any
    dims: tuple[Hashable, ...]
    coords: xr.Coordinates
    method: Method
    basis: Basis
    about: About
    #: The states at which to report, or None for each fit's own quantiles.
    x: Array | None

    @cached_property
    def structure(self) -> Structure | None:
        """None for a plain fit of one variable, which is wholly described by its two curves."""
        return None if self.about.structure is None else Structure(**self.about.structure)

    @cached_property
    def covariates(self) -> tuple[Covariate, ...]:
        return tuple(Covariate(**fields) for fields in self.about.covariates)

    @property
    def several(self) -> bool:
        return len(self.about.variables) > 1

    @property
    def lazy(self) -> bool:
        return not isinstance(self.records, np.ndarray)

    def computed(self) -> "Model":
        return replace(self, records=self.records.compute()) if self.lazy else self

    @property
    def flat(self) -> Array:
        return self.records.reshape(-1)

    def fitted(self) -> Iterator[tuple[int, Array]]:
        """The flat index of each fit that succeeded, and its record in an array of one."""
        flat = self.flat
        return ((int(i), flat[i : i + 1]) for i in np.flatnonzero(succeeded(flat)))

    def units(self, state: int, time: int) -> str:
        return compose(self.about.units, state, self.about.time_unit, time)

    def state_attrs(self) -> dict[str, str]:
        attrs = {"long_name": self.about.long_name}
        return attrs | {"units": self.about.units} if self.about.units else attrs

    def variable(self, values: Any, *dims: Hashable, **attrs: Any) -> xr.Variable:
        """From values with a leading axis for each dimension of the fit, or one for all."""
        if isinstance(values, np.ndarray | np.generic):
            values = np.reshape(
                values, self.records.shape + np.shape(values)[np.ndim(values) - len(dims) :]
            )
        return xr.Variable((*self.dims, *dims), values, attrs)

    def array(self, variable: xr.Variable, name: str | None = None, **coords: Any) -> xr.DataArray:
        return xr.DataArray(
            variable, self.coords.assign(coords) if len(self.coords) else coords, name=name
        )

    def dataset(self, variables: dict[str, Any], **coords: Any) -> xr.Dataset:
        return xr.Dataset(variables, self.coords.assign(coords))

    def scalar_or_array(self, values: Array, name: str, **attrs: Any) -> Any:
        """A Python number for a single fit, and otherwise a DataArray."""
        return (
            self.array(self.variable(values, **attrs), name)
            if self.dims
            else np.asarray(values).item()
        )

    def require(self, *curves: str, purpose: str) -> None:
        if missing := [curve for curve in curves if curve not in self.method.curves]:
            raise ValueError(not_estimated(self.method, missing[0], purpose))


def not_estimated(method: Method, curve: str, purpose: str) -> str:
    others = "'projection'" if curve == "drift" else "'ridge'"
    return (
        f"{purpose} needs {curve}, which {type(method).__name__} does not estimate. Use "
        f"method='likelihood', {others} or 'kernel'."
    )


def succeeded(records: Array) -> Array:
    return records["status"] < Status.NO_DATA


def in_threads(work: Callable[[slice], None], count: int, each: int) -> None:
    """Call ``work`` on slices of range(count), each item of which handles ``each`` numbers."""
    from xdiff._threads import map_threads

    step = math.ceil((1 << 19) / max(each, 1))
    map_threads(work, [slice(i, min(i + step, count)) for i in range(0, count, step)])
