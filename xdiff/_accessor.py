"""``DataArray.diffusion`` and ``Dataset.diffusion``."""

from typing import Any, Unpack

import xarray as xr

from xdiff._bases import Basis
from xdiff._fit import Options, fit_for
from xdiff._results.results import DiffusionResults


@xr.register_dataset_accessor("diffusion")
@xr.register_dataarray_accessor("diffusion")
class DiffusionAccessor:
    """``DataArray.diffusion``, and ``Dataset.diffusion`` for several variables.

    Each method takes the arguments of `xdiff.fit`.
    """

    def __init__(self, paths: xr.DataArray | xr.Dataset) -> None:
        self._paths: Any = paths

    def fit(self, basis: str | Basis = "bspline", **options: Unpack[Options]) -> DiffusionResults:
        """The whole fit. See `xdiff.fit` for the arguments."""
        return fit_for(None, self._paths, basis, **options)

    def fit_sigma2(
        self, basis: str | Basis = "bspline", **options: Unpack[Options]
    ) -> xr.DataArray:
        """σ² over ``x``, with its band: ``fit(...).sigma2``. See `xdiff.fit` for the arguments."""
        return fit_for("sigma2", self._paths, basis, **options).sigma2

    def fit_drift(self, basis: str | Basis = "bspline", **options: Unpack[Options]) -> xr.DataArray:
        """b over ``x``, with its band: ``fit(...).drift``. See `xdiff.fit` for the arguments."""
        return fit_for("drift", self._paths, basis, **options).drift
