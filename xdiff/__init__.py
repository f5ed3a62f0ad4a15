"""Learn a stochastic differential equation from sampled paths held in xarray.

Importing xdiff registers the accessor ``diffusion`` on DataArray and Dataset.
"""

from xdiff._accessor import DiffusionAccessor
from xdiff._bases import Basis, BSpline, Fourier, Hermite, Laguerre, Legendre, Piecewise
from xdiff._errors import ModelWarning, Status
from xdiff._families import Family
from xdiff._fit import fit
from xdiff._methods.settings import Kernel, Likelihood, Projection, Ridge
from xdiff._paths.covariates import Cycle
from xdiff._paths.ragged import unpack_ragged
from xdiff._results.results import DiffusionResults, open_results
from xdiff._simulate import Jumps, simulate
from xdiff._version import VERSION as __version__

__all__ = [
    "BSpline",
    "Basis",
    "Cycle",
    "DiffusionAccessor",
    "DiffusionResults",
    "Family",
    "Fourier",
    "Hermite",
    "Jumps",
    "Kernel",
    "Laguerre",
    "Legendre",
    "Likelihood",
    "ModelWarning",
    "Piecewise",
    "Projection",
    "Ridge",
    "Status",
    "__version__",
    "fit",
    "open_results",
    "simulate",
    "unpack_ragged",
]
