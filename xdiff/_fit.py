"""`fit`: from labelled paths, through the sums and a method, to labelled results."""

import math
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypedDict, Unpack

import numpy as np
import xarray as xr

from xdiff import _arguments as check
from xdiff._about import about_of, labels_of
from xdiff._bases import BASES, Basis
from xdiff._errors import CAUSES, ModelWarning, Status
from xdiff._methods.base import Interval, Method, Request, Solver, Switch
from xdiff._methods.records import TESTS
from xdiff._methods.settings import METHODS, Likelihood
from xdiff._model_inputs import (
    checked_family,
    driver_names,
    inputs_of,
    refuse_for_papers,
    refuse_sentinels,
    turn_of,
)
from xdiff._moments.inputs import Inputs
from xdiff._paths import Paths, read_paths
from xdiff._paths.covariates import read_covariates
from xdiff._paths.timing import Duration, Timing
from xdiff._results.estimates import shared_states
from xdiff._results.findings import findings
from xdiff._results.model import Model, not_estimated, succeeded
from xdiff._results.results import DiffusionResults
from xdiff._types import Array


class Options(TypedDict, total=False):
    """The keyword arguments of `fit`."""

    method: str | Method
    K: int | Sequence[int] | None
    interval: Interval
    x: Any
    time_dim: Hashable | None
    path_dim: Hashable | Sequence[Hashable] | None
    dt: Duration | None
    time_unit: str | None
    max_gap: Duration | None
    by: Any
    jumps: Switch
    noise: Switch
    averaged: Switch
    variable_dim: Hashable | None
    covariates: Any
    model: Any
    period: float | None


def fit(
    paths: Any,
    basis: str | Basis = "bspline",
    *,
    method: str | Method = "likelihood",
    K: int | Sequence[int] | None = None,
    interval: Interval = None,
    x: Any = None,
    time_dim: Hashable | None = None,
    path_dim: Hashable | Sequence[Hashable] | None = None,
    dt: Duration | None = None,
    time_unit: str | None = None,
    max_gap: Duration | None = None,
    by: Any = None,
    jumps: Switch = "auto",
    noise: Switch = "auto",
    averaged: Switch = "auto",
    variable_dim: Hashable | None = None,
    covariates: Any = None,
    model: Any = None,
    period: float | None = None,
) -> DiffusionResults:
    """Fit dX = b(X) dt + σ(X) dW to sampled paths.

    Parameters
    ----------
    paths
        Real values with a time dimension, in memory or in dask: a DataArray, a Dataset whose
        variables are the components of the state, or a pandas Series or DataFrame. Path dimensions
        are pooled, and every other dimension is fitted separately. The input is never changed.
    basis
        ``"bspline"``, ``"fourier"``, ``"hermite"``, ``"laguerre"``, ``"legendre"``,
        ``"piecewise"``, or a `Basis` such as ``BSpline(degree=2)``.
    method
        ``"likelihood"``, ``"ridge"``, ``"projection"``, ``"kernel"``, or an object such as
        ``Ridge(kappa=2)``.
    K
        One size, or candidates: knot intervals for splines and piecewise polynomials, otherwise
        basis functions. By default it is chosen from the data.
    interval
        ``(a, b)``; for `Ridge` also ``"growing"`` and ``"real"``. By default the range of the data.
    x
        Where to report: a count of states (201 by default), the states, or ``"quantiles"`` for
        each cell's own percentiles. With states or quantiles, a dask grid stays lazy.
    time_dim
        The dimension along which a path runs. By default the only one that looks like time.
    path_dim
        The dimensions to pool as copies of one process. By default those named ``path``,
        ``member``, ``member_id``, ``realization``, ``number`` or ``trajectory``.
    dt
        The length of each step, in ``time_unit``. Order and gaps still come from the coordinate.
    time_unit
        Rates are per this unit, from ``"nanosecond"`` to ``"year"``. By default ``"day"`` for
        dates and durations, and the coordinate's own unit for numbers.
    max_gap
        Longer steps are left out: a number in ``time_unit``, or a duration such as ``"6h"``. By
        default 1.5 usual steps where most steps are about equal. Otherwise only steps so long
        that the process forgets its start are left out.
    by
        Fit each group of increments separately: a name such as ``"time.season"``, or an array of
        labels. An increment takes the label of its start.
    jumps, noise, averaged
        Whether to allow for jumps, for measurement noise, and for values that are means over each
        step. ``"auto"`` lets the data decide. For `Likelihood` only, as are the next four.
    variable_dim
        The dimension of a DataArray that holds the components of the state.
    covariates
        What b and σ² may depend on beside the state: one or a list of ``"season"``, ``"hour"``, a
        `Cycle`, ``"time"``, ``"memory"``, and drivers, each a named DataArray or Series or the name
        of a coordinate or variable.
    model
        A family in place of free curves: ``"ou"`` (or ``"vasicek"``), ``"cir"``, ``"ckls"``,
        ``"gbm"``, ``"cam"``, a `Family` of your own, or ``"linear"`` in any dimension.
    period
        The state is an angle of this period. Degrees or radians that wrap imply it.

    Returns
    -------
    DiffusionResults

    Warns
    -----
    ModelWarning
        If the data contradict the model in a way that matters.

    Examples
    --------
    >>> import xdiff
    >>> paths = xdiff.simulate(lambda x: -x, 0.5, n_paths=100, n_steps=1000, T=10, rng=0)
    >>> round(float(fit(paths).predict(0.0)["sigma2"]), 2)
    0.25
    """
    return fit_for(
        None, paths, basis, method=method, K=K, interval=interval, x=x, time_dim=time_dim,
        path_dim=path_dim, dt=dt, time_unit=time_unit, max_gap=max_gap, by=by, jumps=jumps,
        noise=noise, averaged=averaged, variable_dim=variable_dim, covariates=covariates,
        model=model, period=period,
    )  # fmt: skip


def fit_for(
    curve: str | None, array: Any, basis: str | Basis, **options: Unpack[Options]
) -> DiffusionResults:
    """Fit, for a caller that wants one curve or (with None) all."""
    if unknown := set(options) - set(Options.__annotations__):
        raise TypeError(
            f"Unknown argument {unknown.pop()!r}. The arguments are basis, "
            f"{', '.join(Options.__annotations__)}."
        )
    given: dict[str, Any] = dict(options)
    method: Method = check.named(given.get("method", "likelihood"), METHODS, Method, "method")
    functions: Basis = check.named(basis, BASES, Basis, "basis")
    if curve is not None and curve not in method.curves:
        raise ValueError(not_estimated(method, curve, f"fit_{curve}()"))
    sizes, interval = (
        check.check_sizes(given.get("K"), functions),
        check.check_interval(given.get("interval"), method),
    )
    jumps, noise, averaged = (
        check.check_switch(given.get(name, "auto"), name, method)
        for name in ("jumps", "noise", "averaged")
    )
    layout = ("time_dim", "path_dim", "dt", "time_unit", "max_gap", "by", "variable_dim")
    paths = read_paths(
        array,
        drivers=driver_names(given.get("covariates")),
        **{name: given[name] for name in layout if name in given},
    )
    refuse_for_papers(method, paths, given)
    family = checked_family(paths, given)
    covariates, drivers = read_covariates(paths, given.get("covariates"), paths.state.dataset)
    refuse_sentinels(drivers, paths)
    inputs, groups = (
        inputs_of(paths, covariates, given),
        len(paths.groups.labels) if paths.groups else 1,
    )
    x = check.check_states(given.get("x"), math.prod(paths.cell_shape) * groups)
    if isinstance(x, int) and isinstance(interval, tuple):
        x = np.linspace(*interval, x)
    angular = isinstance(method, Likelihood) and inputs.kinds[0] == "state" and not paths.several
    request = Request(
        functions,
        sizes,
        interval,
        jumps,
        noise,
        averaged,
        tuple(variable.declared_mean for variable in paths.variables),
        paths.size,
        paths.size // paths.values.shape[-1],
        math.prod(paths.cell_shape),
        groups,
        inputs,
        turn_of(paths.variables[0].units) if angular else None,
        family,
    )

    lazy = (
        paths.chunked
        and bool(paths.cell_shape)
        and given.get("x") is not None
        and not isinstance(x, int)
        and request.turn is None
        and not _may_be_indirect(request)
    )
    if paths.chunked:
        _compile(method.name)
    records, solver, timing = _solve(paths, list(drivers.values()), method, request, lazy)
    records = records if paths.groups else records[..., 0]
    if not lazy:
        _raise_if_all_failed(records.reshape(-1), solver)
    points = x if isinstance(x, int) and given.get("x") is not None else None
    if isinstance(x, int):
        x = None if paths.several else shared_states(records.reshape(-1), x, interval is not None)
    dims, coords = labels_of(paths)
    model = Model(
        records,
        dims,
        coords,
        method,
        functions,
        replace(
            about_of(paths, solver, timing, dims, coords, covariates, drivers, given.get("by")),
            points=points,
        ),
        x,
    )
    if not lazy and (found := findings(model, (curve,) if curve else method.curves)):
        warnings.warn(" ".join(found), ModelWarning, stacklevel=3)
    return DiffusionResults(model)


def _solve(
    paths: Paths, drivers: list[Any], method: Method, request: Request, lazy: bool
) -> tuple[Any, Solver, Timing]:
    """The records, with the solver and the timing that made them. Two inputs depend on the data."""
    from xdiff._moments.schedule import run

    def solved(inputs: Inputs, turn: float | None = request.turn) -> tuple[Any, Any, Timing]:
        solver = method.solver(replace(request, inputs=inputs, turn=turn))
        return run(paths, drivers, inputs, solver, lazy)

    inputs = request.inputs
    if _may_be_indirect(request):
        others = tuple(kind for kind in inputs.covariates if kind != "memory")
        inputs = replace(
            inputs, direct=not _is_indirect(solved(replace(inputs, covariates=others))[0])
        )
    found = solved(inputs)
    if request.turn is not None and np.any(found[0]["status"] == Status.WRAPS_AROUND):
        if request.family is not None or inputs.linear:
            raise ValueError(
                "The values are an angle that wraps, which needs free curves. Leave model= out."
            )
        found = solved(replace(inputs, period=request.turn), None)
    return found


def _may_be_indirect(request: Request) -> bool:
    """Whether memory could explain an autocorrelation that is really that of noise or of means."""
    inputs = request.inputs
    return inputs.remembers and inputs.direct and "auto" in (request.noise, request.averaged)


def _is_indirect(records: Array) -> bool:
    """Whether, in most fits without memory, noise or averaging explains the autocorrelation.

    Noise of one size is no explanation where volatility clusters.
    """
    records = records[succeeded(records)]
    passed = dict(zip(TESTS, records["passed"].T.astype(bool), strict=True))
    noisy, means = (
        records[name].any(tuple(range(1, records[name].ndim))) for name in ("noise_std", "averaged")
    )
    explained = passed["autocorrelation"] & (means | (noisy & passed["volatility_clustering"]))
    return bool(explained.sum() > len(records) / 2)


@cache
def _compile(method: str) -> None:
    """Fit a tiny series here, so that workers on this machine find the kernels in the cache.

    Compiling takes more memory than a small worker has to spare.
    """
    from xdiff._moments.schedule import run

    paths = read_paths(xr.DataArray(np.random.default_rng(0).standard_normal(60).cumsum()))
    request = Request(BASES["bspline"](), None, None, "auto", "auto", "auto", (False,), 60, 1)
    run(paths, [], request.inputs, METHODS[method]().solver(request), lazy=False)


def _raise_if_all_failed(records: Array, solver: Solver) -> None:
    if succeeded(records).any():
        return
    worst = records[np.argmax(records["status"])]
    cause = CAUSES.get(Status(worst["status"]), solver.unsuitable).format(value=worst["sentinel"])
    raise ValueError(
        cause if records.size == 1 else f"None of the {records.size:,} cells can be fitted. {cause}"
    )
