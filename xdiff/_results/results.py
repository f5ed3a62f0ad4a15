"""`DiffusionResults`: the public face of a fit. Each member hands over to another module."""

import html
import os
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xdiff._methods.settings import Likelihood
from xdiff._paths.timing import Duration
from xdiff._results import files, implied, parameters, prediction, report, tables, wells
from xdiff._results.estimates import corrections
from xdiff._results.model import Model, not_estimated, succeeded
from xdiff._types import Seed

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from statsmodels.iolib.summary import Summary

    from xdiff._results.plots import Where


class NotEstimatedError(ValueError, AttributeError):
    """The method does not estimate this curve. As an AttributeError, it lets ``hasattr`` work."""


class DiffusionResults:
    """A fitted model dX = b(X) dt + σ(X) dW, for one series or for every cell of a grid.

    It comes from `fit` or `open_results`, and holds no copy of the data. Members that are numbers
    for one fit are DataArrays for a grid or for groups. For a lazy grid, `sigma2` and `drift`
    stay lazy, and any other member computes the whole fit once.
    """

    def __init__(self, model: Model) -> None:
        self._held = model
        self._estimates: dict[str, xr.DataArray] = {}

    @property
    def _model(self) -> Model:
        if self._held.lazy:
            self._held, self._estimates = self._held.computed(), {}
        return self._held

    def compute(self) -> "DiffusionResults":
        """Compute a lazy grid now, σ² and b together, and return these results."""
        _ = self._model
        return self

    def _estimate(self, name: str) -> xr.DataArray:
        if name not in self._held.method.curves:
            raise NotEstimatedError(not_estimated(self._held.method, name, f"results.{name}"))
        if name not in self._estimates:
            self._estimates[name] = report.estimate(self._held, name)
        return self._estimates[name]

    def _all_estimates(self) -> dict[str, xr.DataArray]:
        # Made afresh, since a user may have changed the ones that were handed out.
        return {name: report.estimate(self._model, name) for name in self._model.method.curves}

    @property
    def sigma2(self) -> xr.DataArray:
        """σ² over ``x``, with ``stderr``, ``lower``, ``upper``, ``count`` and ``jump_variance``.

        Each covariate but memory adds a dimension. For several variables it is the matrix σσᵀ over
        ``variable`` and ``variable_2``, and each component is a dimension.
        """
        return self._estimate("sigma2")

    @property
    def drift(self) -> xr.DataArray:
        """b over ``x``, with ``stderr``, ``lower``, ``upper`` and ``count``; see `sigma2`."""
        return self._estimate("drift")

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the variables, in the order of ``variable``."""
        return self._held.names

    def predict(
        self,
        x: Any,
        extrapolate: bool = False,
        *,
        at: Mapping[Hashable, Any] | None = None,
        bands: bool = False,
    ) -> xr.Dataset:
        """``sigma2`` and ``drift``, those that the method estimates, at any states.

        Parameters
        ----------
        x
            A number, an array or a DataArray of any shape. Dimensions that a DataArray shares
            with a grid are matched cell by cell. For several variables, a Dataset or a mapping
            with one of those for each.
        extrapolate
            By default the result is NaN outside the interval. If true, `Likelihood` follows its
            last slope and levels off, `Kernel` holds its end values, and the papers' methods give
            their basis' value, which is zero outside a compact interval.
        at
            Values of covariates, which broadcast against ``x``. Dates under ``"time"`` set every
            covariate of the clock. One that is left out is averaged over the data given the rest.
        bands
            Add ``sigma2_stderr``, ``sigma2_lower``, ``sigma2_upper``, and those of ``drift``.
        """
        return prediction.predict(self._model, x, extrapolate, at, bands)

    def linearize(self, at: Mapping[Hashable, Any] | None = None) -> xr.Dataset:
        """The linear model at each value of the covariates, or at those of ``at``, with 95% bands.

        ``jacobian`` and ``sigma2`` are means over the states that the data visit there.
        ``restoring_rate`` is positive when stable. For several variables it lies over
        ``eigenmode``, slowest first, as does ``period``, which is infinite if a mode does not turn.
        The derivative holds every covariate fixed, memory too.
        """
        from xdiff._results.linearization import linearize

        return linearize(self._model, at)

    def conf_int(self, alpha: float = 0.05, simultaneous: bool = False) -> xr.Dataset:
        """Bands over (``x``, ``bound``), at level 1 − alpha at each state or at all at once."""
        from xdiff._results.bands import conf_int

        return conf_int(self._model, self._all_estimates(), alpha, simultaneous)

    @cached_property
    def params(self) -> xr.DataArray:
        """The coefficients on the basis, over ``param``: those of σ², then those of b.

        For a family, and for ``model="linear"`` without covariates, they are its parameters.
        """
        return parameters.params(self._model)

    @cached_property
    def bse(self) -> xr.DataArray:
        """The standard errors of `params`."""
        return parameters.bse(self._model)

    def cov_params(self) -> xr.DataArray:
        """The covariance of `params` over (``param``, ``param_``), robust to unequal variances."""
        return parameters.cov_params(self._model)

    @property
    def nobs(self) -> Any:
        """The number of increments used."""
        return self._model.scalar_or_array(self._model.flat["nobs"].copy(), "nobs")

    @property
    def llf(self) -> Any:
        """The Gaussian log likelihood: of the increments, or for `Ridge` of its regression on U."""
        return self._model.scalar_or_array(self._model.flat["llf"].copy(), "llf")

    def _criterion(self, name: str, cost: Any) -> Any:
        model = self._model
        edf = sum(model.flat[f"{curve}_edf"] for curve in model.method.curves)
        return model.scalar_or_array(cost * edf - 2 * model.flat["llf"], name)

    @property
    def aic(self) -> Any:
        """Akaike's criterion, with the effective degrees of freedom."""
        return self._criterion("aic", 2)

    @property
    def bic(self) -> Any:
        """Schwarz's criterion, with the effective degrees of freedom."""
        return self._criterion("bic", np.log(np.maximum(self._model.flat["nobs"], 1)))

    @property
    def selection(self) -> xr.Dataset:
        """``contrast``, ``penalty`` and ``criterion`` over ``K``, for σ² (for b with `Projection`).

        They are NaN at a size that the method did not allow.
        """
        return tables.selection(self._model, self._model.method.curves[0])

    def risk_bound(self) -> xr.Dataset:
        """``sigma2_risk`` and ``drift_risk``: the estimated mean squared error over the data.

        For the papers' methods there are also the ``theorem`` that applies, its ``rate``, its
        ``terms`` with their ``constant``, and whether each ``condition`` ``holds``.
        """
        from xdiff._results.bounds import risk_bound

        return risk_bound(self._model)

    @property
    def jumps(self) -> xr.Dataset:
        """The jumps' ``rate`` (0 if there are none), ``size_std``, ``size_mean`` and ``pvalue``."""
        return tables.jumps(self._model)

    @property
    def noise_std(self) -> Any:
        """The standard deviation of the measurement noise that was taken out; 0 if none was."""
        return tables.noise_std(self._model)

    @property
    def averaged(self) -> bool:
        """Whether the values of any variable were taken as means over each step, in most cells."""
        model = self._model
        return isinstance(model.method, Likelihood) and "averaged" in corrections(model.flat)

    @property
    def diagnostics(self) -> xr.Dataset:
        """``statistic``, ``pvalue`` and ``passed`` over ``test``. A trifle always passes."""
        return tables.diagnostics(self._model)

    def test(self, hypothesis: Any) -> xr.Dataset:
        """``statistic`` and ``pvalue`` of a null hypothesis, and for a grid or groups ``qvalue``.

        The null is ``"constant_sigma2"``, ``"linear_drift"``, ``"random_walk"`` (no pull back), the
        name of a covariate (it changes neither curve), or a family: a name or a `Family`.
        """
        from xdiff._results import hypotheses

        return hypotheses.test(self._model, hypothesis)

    def summary(self) -> "Summary":
        """The data, the model, the risk and the diagnostics, as text, HTML or LaTeX."""
        from xdiff._results.summary import summarise

        return summarise(self._model)

    def resid(self, paths: Any, by: Any = None) -> Any:
        """Standardised residuals, labelled like ``paths``, each at the start of its increment.

        They are NaN at the end of a path and before a gap, and lazy for dask data. Under noise or
        averaging they are the innovations: each value against what all earlier ones said. ``by``
        is needed only if the fit was grouped by an array of labels.
        """
        from xdiff._results.residuals import resid

        return resid(self._model, paths, by)

    def loglikeobs(self, paths: Any, by: Any = None) -> xr.DataArray:
        """The log density of each observation given those before it, labelled like ``paths``.

        It is NaN at the start of a path and after a gap. Several variables have one joint
        density. ``by`` is as for `resid`.
        """
        from xdiff._results.residuals import loglikeobs

        return loglikeobs(self._model, paths, by)

    def simulate(
        self,
        n_paths: int,
        n_steps: int,
        dt: Duration | None = None,
        x0: Any = None,
        rng: Seed = None,
        *,
        start: Any = None,
        at: Any = None,
        observed: bool = False,
    ) -> Any:
        """Paths over (``path``, ``time``), with the fit's jumps; a Dataset for a Dataset's fit.

        At the data's own step, the shocks have the skew and the tails of the residuals.

        Parameters
        ----------
        n_paths, n_steps
            Each path has ``n_steps + 1`` values.
        dt
            The step: a number in the fit's time unit, or a duration such as ``"6h"``. By default
            that of the data.
        x0
            The start: a number, one per path, or a DataArray over the cells; for several
            variables, a mapping of those. By default it is drawn from the observed states.
        rng
            A seed or a NumPy Generator.
        start
            The first time, as the record writes its own. A fit with a clock starts by default
            where its record did.
        at
            Maps each driver to a number, to values by time, or to one for each step. A value for
            a cycle or for ``"time"`` holds that clock still.
        observed
            Whether to add the measurement noise and the averaging that the data have.
        """
        from xdiff._results.forward.sampling import simulate

        return simulate(self._model, n_paths, n_steps, dt, x0, rng, start, at, bool(observed))

    def forecast(
        self,
        history: Any,
        n_steps: int,
        *,
        init: Any = None,
        n_paths: int = 1000,
        at: Any = None,
        rng: Seed = None,
    ) -> Any:
        """Future observations over (``init``, ``lead``, ``member``), with their ``valid_time``.

        Members differ in their parameters as well as in their shocks.

        Parameters
        ----------
        history
            Data like those of the fit, old or new. A Dataset gives a Dataset.
        n_steps
            The longest lead, in the history's usual steps.
        init
            Labels or a slice of the history's time; by default its last. Each forecast uses only
            the values up to its own start.
        n_paths
            Members for each start.
        at
            Maps each driver to its future: a number, values by time, or one for each lead.
        rng
            A seed or a NumPy Generator.
        """
        from xdiff._results.forward.forecast import forecast

        return forecast(self._model, history, n_steps, init, n_paths, at, rng)

    def return_period(self, level: Any) -> xr.DataArray:
        """The mean time between crossings of a level by the record as it is sampled.

        They are upward, or downward for a level under the median. ``level`` is a number, a list,
        or a DataArray, which may vary over the cells. The answer is in the time unit, with
        ``lower`` and ``upper``. It covers all phases of a cycle, at the record's last ``"time"``.
        """
        from xdiff._results.forward.returns import return_period

        return return_period(self._model, level)

    def stationary_density(self) -> xr.DataArray:
        """The long-run density over ``x``, with ``lower`` and ``upper``.

        If the record cannot exclude a random walk, or the drift does not confine the process, this
        is a ValueError that says so; on a grid such cells are NaN.
        """
        return implied.stationary_density(self._model)

    def potential(self) -> xr.DataArray:
        """−∫ b dx over ``x``, zero at its lowest point, with ``lower`` and ``upper``."""
        return implied.potential(self._model)

    def fixed_points(self) -> xr.Dataset:
        """The zeros of b over ``point``: ``x``, ``stable``, ``relaxation_time`` 1 / |b'|, bands.

        The band of the relaxation time is open above if a random walk cannot be excluded.
        ``probability`` is that the point exists. Cells with fewer points are padded with NaN.
        For several variables ``x`` lies over ``variable`` too, the relaxation time is that of the
        slowest mode, and each point has the ``jacobian``, ``restoring_rate`` and ``period``.
        """
        return wells.fixed_points(self._model)

    def mean_exit_time(self, a: float | None, b: float | None) -> xr.DataArray:
        """The mean time to leave (a, b) from each ``x``, with ``lower`` and ``upper``.

        Give None or an infinity for one end to get the time to reach the other. ``upper`` is then
        infinite, unless the drift clearly brings paths back from the open side.
        """
        return implied.mean_exit_time(self._model, a, b)

    def sel(
        self,
        indexers: Mapping[Hashable, Any] | None = None,
        method: str | None = None,
        **labels: Any,
    ) -> "DiffusionResults":
        """The results for some cells or groups, picked by label as in xarray."""
        model = self._model
        picked = model.array(model.variable(np.arange(model.records.size))).sel(
            indexers, method=method, **labels
        )
        records = np.asarray(model.flat[picked.values])
        if not succeeded(records).any():
            raise ValueError("None of the selected cells has a fit; sigma2.status says why.")
        about = (
            model.about
            if model.about.group_dim in picked.dims
            else replace(model.about, group_dim=None, reading=model.about.reading | {"by": None})
        )
        return DiffusionResults(
            replace(model, records=records, dims=picked.dims, coords=picked.coords, about=about)
        )

    def plot(
        self, ax: "Where" = None, *, sigma: bool = False, logx: bool = False, logy: bool = False
    ) -> "Figure":
        """The fit over the state, then the noise and the restoring rate against each covariate.

        One variable has its curves, with bands, over the binned data. Two have their flow and their
        modes, and more have their Jacobian and their modes.

        Parameters
        ----------
        ax
            An Axes or a list of them, for the first panels.
        sigma
            Show σ in place of σ².
        logx, logy
            A log axis for the state of one variable, and for the noise.
        """
        from xdiff._results import plots

        return plots.plot(self._model, ax, plots.Scales(sigma, logx, logy))

    def plot_selection(self, ax: "Where" = None) -> "Figure":
        """The selection criterion against the size K."""
        from xdiff._results import plots

        return plots.plot_selection(self._model, ax)

    def plot_diagnostics(
        self, paths: xr.DataArray | None = None, ax: "Where" = None, by: Any = None
    ) -> "Figure":
        """The model's density over the observed one, and the tests.

        Given ``paths``, two more panels show the residuals' quantiles and autocorrelation.
        ``by`` is as for `resid`.
        """
        from xdiff._results import plots
        from xdiff._results.residuals import ordered_resid

        z = None if paths is None else ordered_resid(self._model, paths, by)[1]
        return plots.plot_diagnostics(self._model, ax, z)

    def plot_forecast(self, forecast: Any, history: Any = None, ax: "Where" = None) -> "Figure":
        """A fan chart of a `forecast`, with a panel for each variable, beside the ``history``.

        Of many starts it shows the latest whose fans do not overlap.
        """
        from xdiff._results.plots.fan import plot_forecast

        return plot_forecast(self._model, forecast, history, ax)

    def to_dataset(self) -> xr.Dataset:
        """The whole fit as a CF dataset."""
        return files.to_dataset(self._model)

    def to_netcdf(self, path: str | os.PathLike[str]) -> None:
        """Save the whole fit, for `open_results`. If writing fails, an old file stays whole."""
        files.save(self._model, path)

    def __repr__(self) -> str:
        model = self._held
        text = f"<DiffusionResults of {model.about.name!r}: {model.method.name}"
        if model.covariates:
            text += f" with {', '.join(each.keyword for each in model.covariates)}"
        if model.dims:
            sizes = ", ".join(
                f"{dim}: {size}" for dim, size in zip(model.dims, model.records.shape, strict=True)
            )
            return f"{text}, ({sizes}){', lazy' * model.lazy}>"
        if report.has_surfaces(model):
            return f"{text}, {self.nobs:,} increments>"
        sizes = ", ".join(
            f"{name} K={model.records[f'{name}_K_hat']}" for name in model.method.curves
        )
        return f"{text}, {self.nobs:,} increments, {sizes}>"

    def _repr_html_(self) -> str:
        return (
            f"<pre>{html.escape(repr(self))}</pre>" if self._held.lazy else self.summary().as_html()
        )


def open_results(path: str | os.PathLike[str]) -> DiffusionResults:
    """Open a fit that `DiffusionResults.to_netcdf` saved. The file is read whole and closed."""
    return DiffusionResults(files.open_model(path))
