"""The components of the state, from any input that `fit` takes, and the way back to its form."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr

from xdiff._paths.conventions import bounds_of, with_coordinates
from xdiff._paths.dims import resolve
from xdiff._paths.ragged import layout_variables
from xdiff._paths.tables import from_pandas
from xdiff._paths.values import checked

#: The diffusion matrix of this many variables already has 465 entries to estimate.
MOST_VARIABLES = 30


@dataclass(frozen=True)
class State:
    """The input, taken apart into one real DataArray for each component."""

    components: tuple[xr.DataArray, ...]
    #: What the input calls each: a variable's name, or a label along ``variable_dim``.
    labels: tuple[Hashable, ...]
    #: The whole input if it was a Dataset or a DataFrame, and so may hold the time's bounds.
    dataset: xr.Dataset | None = None
    #: The array that holds the components along ``variable_dim``, if one does.
    holder: xr.DataArray | None = None
    variable_dim: Hashable | None = None
    #: Whether the input came from pandas, where even rows that are merely numbered have labels.
    table: bool = False

    @property
    def widest(self) -> xr.DataArray:
        """The first component that has the dimensions of all."""
        return max(self.components, key=lambda component: component.ndim)

    def assemble(
        self, parts: Sequence[xr.Variable], name: Hashable, attrs: Mapping[str, Any]
    ) -> xr.DataArray | xr.Dataset:
        """One variable for each component, with the dimensions of ``widest``, as the input."""
        if self.holder is not None:
            whole = xr.Variable.concat(parts, str(self.variable_dim)).transpose(*self.holder.dims)
            arrays = {self.holder.name: xr.DataArray(whole, self.holder.coords)}
        else:
            arrays = {
                label: xr.DataArray(
                    part.transpose(*own.dims) if own.ndim == part.ndim else part, self.widest.coords
                )
                for label, own, part in zip(self.labels, self.components, parts, strict=True)
            }
        arrays = {label: array.assign_attrs(attrs) for label, array in arrays.items()}
        return arrays.popitem()[1].rename(name) if self.dataset is None else xr.Dataset(arrays)


def read_state(data: Any, variable_dim: Hashable | None, aside: Collection[Hashable]) -> State:
    """The state in ``data``. Variables named in ``aside`` become its coordinates."""
    dataset = None
    if isinstance(data, xr.Dataset | pd.DataFrame):
        dataset = with_coordinates(
            data if isinstance(data, xr.Dataset) else from_pandas(data), aside
        )
        bounds = bounds_of(dataset)
        names = [name for name in dataset.data_vars if name not in bounds]
        _check_count(len(names))
        arrays = [checked(dataset[name]) for name in names]
    else:
        arrays = [checked(_one_array(data))]
    if variable_dim is not None:
        return _split(arrays, variable_dim, dataset)
    _check_dims(arrays)
    table = isinstance(data, pd.Series | pd.DataFrame)
    return State(tuple(arrays), tuple(array.name for array in arrays), dataset, table=table)


def _one_array(data: Any) -> xr.DataArray:
    if isinstance(data, pd.Series):
        dataset = with_coordinates(from_pandas(data))
    elif not isinstance(data, xr.DataArray):
        raise TypeError(
            f"Expected an xarray DataArray or Dataset, or a pandas Series or DataFrame, got "
            f"{type(data).__name__}. Wrap an array with xr.DataArray(values, dims=...)."
        )
    elif layout_variables(data.coords):
        dataset = with_coordinates(data.to_dataset(name="values"))
    else:
        return data
    array = dataset["values"]
    array.name = data.name
    return array


def _split(arrays: list[xr.DataArray], variable_dim: Hashable, dataset: xr.Dataset | None) -> State:
    if len(arrays) > 1:
        raise ValueError(
            f"variable_dim={variable_dim!r} takes the components from one variable, and there are "
            f"{len(arrays)}. Select one, or leave variable_dim= out."
        )
    (holder,) = arrays
    dim = resolve(variable_dim, holder.dims, "variable_dim")
    _check_count(holder.sizes[dim])
    labels = tuple(holder.get_index(dim).tolist())
    if len(set(labels)) < len(labels):
        raise ValueError(f"The labels along {dim!r} repeat: {list(labels)}. Give each its own.")
    bare = holder.drop_vars([name for name, coord in holder.coords.items() if dim in coord.dims])
    components = tuple(bare.isel({dim: k}) for k in range(len(labels)))
    return State(components, labels, dataset, holder, dim)


def _check_count(count: int) -> None:
    if count > MOST_VARIABLES:
        raise ValueError(
            f"The state has {count:,} variables, over the limit of {MOST_VARIABLES}. Project them "
            "on a few modes first (EOFs or principal components), or select fewer."
        )
    if not count:
        raise ValueError(
            "There is no numeric variable to fit, apart from times, bounds and drivers. Check the "
            "selection."
        )


def _check_dims(arrays: list[xr.DataArray]) -> None:
    """One variable must have every dimension: an outer product of two grids is never meant."""
    widest = max(arrays, key=lambda array: array.ndim)
    for array in arrays:
        if not set(array.dims) <= set(widest.dims):
            raise ValueError(
                f"The variables have unlike dimensions: {widest.name!r} has {list(widest.dims)} "
                f"and {array.name!r} has {list(array.dims)}. Select variables that share theirs, "
                "or put them on one grid."
            )
