"""A fit: its records, and what is needed to read and label them."""

import math
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from xdiff._bases import Basis
from xdiff._errors import Status
from xdiff._methods.base import Method
from xdiff._methods.structure import Structure
from xdiff._paths.covariates import Covariate
from xdiff._paths.units import compose, difference_attrs
from xdiff._types import Array

#: The units of each quantity: the power of the variable along each of its axes, and that of time.
_POWERS: dict[str, tuple[tuple[int, ...], int]] = {
    "drift": ((1,), -1),
    "sigma2": ((1, 1), -1),
    "jacobian": ((1, -1), -1),
    "noise_std": ((1,), 0),
    "drift_risk": ((2,), -2),
    "sigma2_risk": ((2, 2), -2),
    "restoring_rate": ((), -1),
    "period": ((), 1),
}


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
    #: The name, long name, units, label and dimension of each component of the state.
    variables: list[dict[str, Any]] = field(default_factory=list)
    #: The dimension of the input that held them, if one did.
    variable_dim: str | None = None
    #: The fields of each `Covariate`, and what is added to its numbers where the values are means.
    covariates: list[dict[str, Any]] = field(default_factory=list)
    shifts: list[float] = field(default_factory=list)
    #: The fields of the `Structure` of a model with several inputs, and of the record's `Cadence`.
    structure: dict[str, Any] | None = None
    cadence: dict[str, Any] | None = None
    #: If the steps are uneven, equally likely lengths of them, over their mean.
    step_lengths: list[float] = field(default_factory=list)
    #: The count of states that ``x=`` asked for.
    points: int | None = None
    #: The names that the input has taken, and the range of each driver that was in memory.
    taken: list[str] = field(default_factory=list)
    spans: dict[str, list[float]] = field(default_factory=dict)
    #: The name of the family, "own" for a user's, and the names of its parameters.
    family: str | None = None
    parameters: list[str] = field(default_factory=list)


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
    def keeps_states(self) -> bool:
        """Whether the fit knows more of where its data lay than their mean and covariance."""
        return self.structure is None or not self.structure.inputs.crossed

    @property
    def remembers(self) -> bool:
        return any(covariate.kind == "memory" for covariate in self.covariates)

    @property
    def period(self) -> float | None:
        """The period of a state that is an angle."""
        return None if self.structure is None else self.structure.period

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(each["name"] for each in self.about.variables)

    @property
    def labels(self) -> list[Any]:
        """The names, except that components which the input numbered keep their numbers."""
        own = self.about.variables
        return [v["label"] if isinstance(v["label"], int | float) else v["name"] for v in own]

    @cached_property
    def input_covariates(self) -> dict[int, Covariate]:
        """The covariates that have a dimension, by the index of their input."""
        owners = () if self.structure is None else self.structure.inputs.owners
        pairs = ((j, self.covariates[k]) for j, k in enumerate(owners) if k >= 0)
        return {j: covariate for j, covariate in pairs if covariate.kind != "memory"}

    def free(self, name: str, new: bool = True) -> str:
        """A name, with an underscore if the cells' labels have it, or if ``new`` the input does."""
        taken = {*self.dims, *self.coords, *(self.about.taken if new else ())}
        return untaken(name, taken)

    @property
    def state_dims(self) -> tuple[str, ...]:
        """The dimension of each component of the state."""
        if not self.several:
            return (self.about.state_dim,)
        return tuple(each["dim"] for each in self.about.variables)

    @property
    def variable_dims(self) -> tuple[str, str]:
        """The dimensions of the rows and the columns of a matrix."""
        return self.free("variable", new=False), self.free("variable_2")

    def layout(self, name: str) -> tuple[tuple[str, ...], dict[str, str], dict[str, Any]]:
        """A quantity's dimensions over the components, its units as attributes, and coordinates.

        Where the entries differ in their units, those are the coordinate ``{name}_units``.
        """
        powers, time = _POWERS[name]
        if not self.several:
            return (), difference_attrs(self.units(sum(powers), time)), {}
        if not powers:
            mode = self.free("eigenmode")
            return (mode,), {"units": self.units(0, time)}, {mode: np.arange(len(self.names))}
        dims, own = self.variable_dims[: len(powers)], [v["units"] for v in self.about.variables]
        coords: dict[str, Any] = dict.fromkeys(dims, self.labels)
        units = [
            compose(states, powers, self.about.time_unit, time)
            for states in product(own, repeat=len(powers))
        ]
        if len(set(units)) == 1:
            return dims, difference_attrs(units[0]), coords
        table = np.reshape(units, [len(own)] * len(dims))
        return dims, {}, coords | {f"{name}_units": xr.Variable(dims, table)}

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

    def state_attrs(self, j: int = 0) -> dict[str, str]:
        own = self.about.variables[j] if self.several else vars(self.about)
        return {"long_name": own["long_name"]} | ({"units": own["units"]} if own["units"] else {})

    def variable(self, values: Any, *dims: Hashable, **attrs: Any) -> xr.Variable:
        """From values with a leading axis for each dimension of the fit, or one for all."""
        if isinstance(values, np.ndarray | np.generic):
            values = np.reshape(
                values, self.records.shape + np.shape(values)[np.ndim(values) - len(dims) :]
            )
        return xr.Variable((*self.dims, *dims), values, attrs)

    def array(
        self, variable: xr.Variable, name: str | None = None, /, **coords: Any
    ) -> xr.DataArray:
        return xr.DataArray(
            variable, self.coords.assign(coords) if len(self.coords) else coords, name=name
        )

    def dataset(self, variables: dict[str, Any], /, **coords: Any) -> xr.Dataset:
        """A variable whose name the cells' labels have gets an underscore."""
        named = {self.free(name, new=False): variable for name, variable in variables.items()}
        return xr.Dataset(named, self.coords.assign(coords))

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


def untaken(name: str, taken: Collection[Hashable]) -> str:
    return untaken(f"{name}_", taken) if name in taken else name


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
