"""Labelled data to plain arrays: components, dimensions, time, units and groups."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._paths.conventions import middles, time_methods
from xdiff._paths.dims import Roles, assign_roles, find_stamps
from xdiff._paths.groups import Groups, aligned, read_groups
from xdiff._paths.order import Ordering
from xdiff._paths.stamps import Scale, read_stamps, to_ticks
from xdiff._paths.state import State, read_state
from xdiff._paths.tables import on_rows, with_dates
from xdiff._paths.timing import Duration, Timing, read_timing
from xdiff._paths.values import checked, default_fill, laid_out
from xdiff._types import Array

__all__ = ["Paths", "Placing", "Variable", "checked", "read_paths"]

#: From a time coordinate and its `middles` to the times at which the values stand.
Placing = Callable[[xr.Variable, xr.Variable], xr.Variable]


@dataclass(frozen=True)
class Variable:
    """What the input says of one component of the state."""

    name: str
    long_name: str
    units: str
    #: Whether ``cell_methods`` says that the values are means over time.
    declared_mean: bool
    #: The name as the input has it, which need not be text: mode 1 has the name "1".
    label: Hashable = None


@dataclass(frozen=True)
class Paths:
    """Data in time order, with axes (cells..., paths..., time)."""

    #: A component with all the dimensions and coordinates, labelled and in its own order.
    source: xr.DataArray
    roles: Roles
    #: One array for each variable: all NumPy, or all dask with the same chunks. They are views
    #: of the input wherever that is possible.
    components: tuple[Any, ...]
    #: Times that broadcast against a component, or None for 0, 1, 2, ...
    ticks: Array | None
    timing: Timing
    groups: Groups | None
    ordering: Ordering | None
    #: For each component, a value that means absent although the file does not declare it, and
    #: its tolerance.
    fills: tuple[tuple[float, float] | None, ...]
    variables: tuple[Variable, ...]
    #: The time coordinate in the order of ``source``, at the middle of its bounds if it has any.
    times: xr.Variable | None
    state: State

    @property
    def values(self) -> Any:
        return self.components[0]

    @property
    def fill(self) -> tuple[float, float] | None:
        return self.fills[0]

    @property
    def origin(self) -> int:
        """The tick from which the pass counts, so that whole ticks stay exact as floats."""
        if self.ticks is None or self.ticks.dtype.kind != "i":
            return 0
        return int(self.ticks.flat[0])

    @property
    def time_name(self) -> Hashable:
        """The ``time_dim=`` that finds these times again."""
        time, stamps = self.roles.time, self.roles.stamps
        return time if stamps == find_stamps(self.source, time) else stamps

    @property
    def lacks_bounds(self) -> bool:
        """Whether the time names bounds that the input does not hold, as a DataArray cannot."""
        said = {} if self.times is None else self.times.encoding | self.times.attrs
        return "bounds" in said and said["bounds"] not in (self.state.dataset or ())

    @property
    def several(self) -> bool:
        return len(self.components) > 1

    @property
    def chunked(self) -> bool:
        return not isinstance(self.values, np.ndarray)

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return self.values.shape[: len(self.roles.cells)]

    @property
    def size(self) -> int:
        """Observations in each cell."""
        return math.prod(self.values.shape[len(self.roles.cells) :])

    def labelled(
        self, arrays: Any, name: Hashable, attrs: Mapping[str, Any]
    ) -> xr.DataArray | xr.Dataset:
        """Arrays in the layout of ``components``, labelled, ordered and typed like the input.

        A list or tuple of one array for each component gives a Dataset for a Dataset or a
        DataFrame, and otherwise a DataArray. One bare array gives a DataArray with the dimensions
        of one component. Observations that were dropped are NaN.
        """
        if isinstance(arrays, list | tuple):
            return self.state.assemble([self._as_given(each) for each in arrays], name, attrs)
        coords = self.state.widest.coords
        return xr.DataArray(self._as_given(arrays), coords, name=name, attrs=dict(attrs))

    def _as_given(self, array: Any) -> xr.Variable:
        """One array, with the input's order of times and its stacked dimensions."""
        given = self.state.widest
        variable = xr.Variable(self.roles.order, self._put_back(array))
        for dim in (dim for dim in given.dims if dim not in self.source.dims):
            index = given.indexes[dim]
            places = {
                level: xr.Variable(dim, self.source.indexes[level].get_indexer(given[level].values))
                for level in index.names
            }
            variable = variable.isel(places)
        return variable.transpose(*given.dims)

    def _put_back(self, array: Any) -> Any:
        if self.ordering is None:
            return array
        shape = tuple(self.source.sizes[dim] for dim in self.roles.order)
        if isinstance(array, np.ndarray) or not self.chunked:
            return self.ordering.put_back(np.asarray(array), shape)
        # Data stay chunked only if all rows share one order, so one index serves them all.
        places = self.ordering.put_back(np.arange(array.shape[-1]), shape[-1:])
        if np.array_equal(places, np.arange(shape[-1])):
            return array
        return np.where(np.isnan(places), np.nan, array[..., np.nan_to_num(places).astype(int)])


def read_paths(
    data: Any,
    time_dim: Hashable | None = None,
    path_dim: Hashable | Sequence[Hashable] | None = None,
    dt: Duration | None = None,
    time_unit: str | None = None,
    max_gap: Duration | None = None,
    by: Any = None,
    variable_dim: Hashable | None = None,
    drivers: Collection[Hashable] = (),
    placing: Placing | None = None,
) -> Paths:
    """Read a DataArray, a Dataset, a Series or a DataFrame.

    Variables that ``drivers``, ``by`` or ``time_dim`` name are no part of the state. They become
    coordinates of ``source``. New data for a fit get its ``placing``.
    """
    aside = [*drivers, time_dim, *([by, by.partition(".")[0]] if isinstance(by, str) else [])]
    state = read_state(data, variable_dim, aside)
    source, roles = assign_roles(state.widest, time_dim, path_dim)
    components = _components(state, source, roles)
    times = _times(state, source, roles)
    if placing is not None and times is not None:
        times = placing(source.coords.variables[roles.stamps], times)
    by = with_dates(by) if isinstance(by, pd.Series) else by
    by = on_rows(by, source, roles) if state.table and isinstance(by, pd.Series) else by
    groups = None if by is None else read_groups(_dated(source, roles, times, by), by, roles)

    ticks, scale, ordering = None, Scale(), None
    if times is not None and components[0].shape[-1] > 1:
        coord = aligned(times, roles) if times.ndim > 1 else times
        ordering = Ordering(read_stamps(coord, roles.stamps), coord)
        components = [ordering.take_values(values) for values in components]
        if groups is not None:
            groups = Groups(groups.name, groups.labels, ordering.take(groups.codes))
    if components[0].shape[-1] < 2:
        raise ValueError(
            f"There is only one time along {roles.time!r}, so there are no increments. Give "
            "more times, or name the right dimension with time_dim=."
        )
    if ordering is not None:
        ticks, scale = to_ticks(ordering.stamps, ordering.shortest, ordering.longest)
    if ticks is not None:
        ticks = ticks.reshape((1,) * (source.ndim - ticks.ndim) + ticks.shape)
    timing = read_timing(scale, ticks, dt, time_unit, max_gap)
    fills = tuple(map(default_fill, state.components))
    return Paths(
        source, roles, tuple(components), ticks, timing, groups, ordering, fills,
        _variables(state, roles), times, state,
    )  # fmt: skip


def _components(state: State, source: xr.DataArray, roles: Roles) -> list[Any]:
    """The values of each component. One that lacks a dimension of cells serves them all."""
    variables, widest = [], state.widest
    for component in state.components:
        stacked = [dim for dim in component.dims if dim not in source.dims]
        array = source if component is widest else component.unstack(stacked)
        if lacking := [dim for dim in (roles.time, *roles.paths) if dim not in array.dims]:
            raise ValueError(
                f"The variables have unlike dimensions: {component.name!r} lacks {lacking}, along "
                f"which {widest.name!r} has its times and paths. Leave it out of the state; what "
                "all paths share can be a driver, with covariates=."
            )
        variables.append(array.variable)
    return laid_out(variables, {dim: source.sizes[dim] for dim in roles.order})


def _times(state: State, source: xr.DataArray, roles: Roles) -> xr.Variable | None:
    if roles.stamps is None:
        return None
    stamps = source.coords.variables[roles.stamps]
    if state.dataset is None or state.dataset.variables[roles.stamps].dims != stamps.dims:
        return stamps
    return middles(state.dataset, roles.stamps)


def _dated(source: xr.DataArray, roles: Roles, times: xr.Variable | None, by: Any) -> xr.DataArray:
    """The array in which to look up ``by``. A name such as "time.season" reads the middles."""
    if not isinstance(by, str) or times is None or "bounds" not in times.attrs | times.encoding:
        return source
    return source.assign_coords({roles.stamps: times})


def _variables(state: State, roles: Roles) -> tuple[Variable, ...]:
    variables = []
    for label, component in zip(state.labels, state.components, strict=True):
        parts = label if isinstance(label, tuple) else ["X" if label is None else label]
        name, attrs = "_".join(map(str, parts)), component.attrs
        long_name = str(attrs.get("long_name", name)) if state.holder is None else name
        means = bool({"mean", "sum"} & time_methods(component, (roles.time, roles.stamps)))
        variables.append(
            Variable(name, long_name, str(attrs.get("units", "")).strip(), means, label)
        )
    return tuple(variables)
