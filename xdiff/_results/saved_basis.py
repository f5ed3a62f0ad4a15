"""A basis in a saved fit: one of xdiff's by its name, and a user's own as a table of values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xdiff._bases import BASES, Basis
from xdiff._results.model import Model, succeeded
from xdiff._types import Array

#: The start of the name of each variable and dimension that holds the fit itself.
PREFIX = "fit_"
_TABLE_POINTS = 4097
#: The table of an unbounded basis reaches this far beyond the data, on its reference domain.
_BEYOND = 10


@dataclass(frozen=True, eq=False)
class Tabulated(Basis):
    """A user's own basis in a reopened fit: its values, since a file holds no code."""

    label: str
    dimensions: dict[int, int]
    points: Array
    #: The functions of each size that a fit selected, at those points.
    tables: dict[int, Array]

    @property
    def name(self) -> str:
        return self.label

    def dimension(self, K: int) -> int:
        return self.dimensions[K]

    def evaluate(self, t: Array, K: int) -> Array:
        from scipy.interpolate import CubicSpline

        return CubicSpline(self.points, self.tables[K])(np.clip(t, self.points[0], self.points[-1]))


def describe_basis(model: Model) -> tuple[dict[str, Any], dict[str, xr.Variable]]:
    basis = model.basis
    if type(basis) in BASES.values():
        return {"name": basis.name, **{key: int(value) for key, value in vars(basis).items()}}, {}
    records = model.flat[succeeded(model.flat)]
    used = [name for name in records.dtype.names if name.endswith("_K_hat")]
    sizes = sorted({int(K) for name in used for K in records[name]})
    reach = (records["data_range"] - records["origin"][:, None]) / records["scale"][:, None]
    ends = (
        basis.domain
        if basis.compact
        else np.clip([reach.min() - _BEYOND, reach.max() + _BEYOND], *basis.domain)
    )
    points = (
        basis.points
        if isinstance(basis, Tabulated)
        else np.linspace(ends[0], ends[1], _TABLE_POINTS)
    )
    tables = {
        f"basis_{K}": xr.Variable(
            (f"{PREFIX}point", f"{PREFIX}basis_{K}_term"), basis.evaluate(points, K)
        )
        for K in sizes
    }
    described = {
        "name": basis.name,
        "tabulated": sizes,
        "domain": list(map(str, basis.domain)),
        "orthonormal": basis.orthonormal,
        "nested": basis.nested,
    }
    return described, {"points": xr.Variable(f"{PREFIX}point", points), **tables}


def rebuild_basis(described: dict[str, Any], dataset: xr.Dataset) -> Basis:
    name = described.pop("name")
    if "tabulated" not in described:
        return BASES[name](**described)
    tables = {K: dataset[f"{PREFIX}basis_{K}"].values for K in described["tabulated"]}
    basis = Tabulated(
        name,
        {K: table.shape[1] for K, table in tables.items()},
        dataset[f"{PREFIX}points"].values,
        tables,
    )
    object.__setattr__(basis, "domain", tuple(map(float, described["domain"])))
    object.__setattr__(basis, "orthonormal", bool(described["orthonormal"]))
    object.__setattr__(basis, "nested", bool(described.get("nested")))
    return basis
