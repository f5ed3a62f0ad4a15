"""``DataArray.diffusion`` and ``Dataset.diffusion``."""

from typing import Any, Unpack

import xarray as xr

from xdiff._bases import Basis
from xdiff._fit import Options, fit_for
from xdiff._results.results import DiffusionResults


@xr.register_dataset_accessor("diffusion")
@xr.register_dataarray_accessor("diffusion")
class DiffusionAccessor:
    """The ``diffusion`` accessor of a DataArray, and of a Dataset of several variables.

    Each method takes the arguments of `xdiff.fit`. To get both curves, call `fit` once.
    """

    def __init__(self, paths: xr.DataArray | xr.Dataset) -> None:
        self._paths: Any = paths

    def fit(self, basis: str | Basis = "bspline", **options: Unpack[Options]) -> DiffusionResults:
        """Fit dX = b dt + σ dW, for its curves, tests and forecasts. See `xdiff.fit`."""
        return fit_for(None, self._paths, basis, **options)

    def fit_sigma2(
        self, basis: str | Basis = "bspline", **options: Unpack[Options]
    ) -> xr.DataArray:
        """σ², the variance that the noise adds per unit of time: ``fit(...).sigma2``.

        It lies over the state ``x`` and the covariates, with its 95% band in the coordinates
        ``lower`` and ``upper``. See `xdiff.fit` for the arguments.
        """
        return fit_for("sigma2", self._paths, basis, **options).sigma2

    def fit_drift(self, basis: str | Basis = "bspline", **options: Unpack[Options]) -> xr.DataArray:
        """The drift b, the mean change per unit of time: ``fit(...).drift``.

        It has the form of `fit_sigma2`. See `xdiff.fit` for the arguments.
        """
        return fit_for("drift", self._paths, basis, **options).drift
