"""`fit`: from labelled paths, through the sums and a method, to labelled results."""

import math
import warnings
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any, TypedDict, Unpack

import numpy as np
import xarray as xr

from xdiff import _arguments as check
from xdiff._bases import BASES, Basis
from xdiff._errors import CAUSES, ModelWarning, Status
from xdiff._methods.base import Interval, Method, Request, Solver, Switch
from xdiff._methods.settings import METHODS
from xdiff._paths import Paths, read_paths
from xdiff._paths.labels import is_plain, plain
from xdiff._paths.timing import Duration, Timing
from xdiff._results.estimates import shared_states
from xdiff._results.findings import findings
from xdiff._results.model import About, Model, not_estimated, succeeded
from xdiff._results.results import DiffusionResults
from xdiff._types import Array
from xdiff._version import VERSION

#: Names that results use. A coordinate of the data with such a name gets the suffix "_input".
_RESERVED = {
    "sigma2", "drift", "stderr", "lower", "upper", "count", "jump_variance", "status", "quantile",
    "K_hat", "penalty", "edf", "nobs", "constrained", "capped", "bandwidth", "K", "contrast",
    "criterion", "bound", "param", "test", "statistic", "pvalue", "passed", "rate", "term",
    "condition", "point",
}  # fmt: skip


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


def fit(
    paths: xr.DataArray,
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
) -> DiffusionResults:
    """Fit dX = b(X) dt + σ(X) dW to sampled paths.

    Parameters
    ----------
    paths
        Real values with a time dimension, in memory or in dask. Path dimensions are pooled, and
        every other dimension is fitted separately. The input is never changed.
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
        default 1.5 usual steps where most steps are about equal, and otherwise no limit.
    by
        Fit each group of increments separately: a name such as ``"time.season"``, or an array of
        labels. An increment takes the label of its start.
    jumps, noise, averaged
        Whether to allow for jumps, for measurement noise, and for values that are means over each
        step. ``"auto"`` lets the data decide. For `Likelihood` only.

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
        noise=noise, averaged=averaged,
    )  # fmt: skip


def fit_for(
    curve: str | None, array: xr.DataArray, basis: str | Basis, **options: Unpack[Options]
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
    layout = ("time_dim", "path_dim", "dt", "time_unit", "max_gap", "by")
    paths = read_paths(array, **{name: given[name] for name in layout if name in given})
    if paths.several:
        raise ValueError(f"The {method.name} method fits one variable. Select one.")
    x = check.check_states(
        given.get("x"),
        math.prod(paths.cell_shape) * (len(paths.groups.labels) if paths.groups else 1),
    )
    if isinstance(x, int) and isinstance(interval, tuple):
        x = np.linspace(*interval, x)
    request = Request(
        functions,
        sizes,
        interval,
        jumps,
        noise,
        averaged,
        check.declares_means(paths),
        paths.size,
        paths.size // paths.values.shape[-1],
    )

    from xdiff._moments.schedule import run

    lazy = (
        paths.chunked
        and bool(paths.cell_shape)
        and given.get("x") is not None
        and not isinstance(x, int)
    )
    if paths.chunked:
        _compile(method.name)
    records, solver, timing = run(paths, method.solver(request), lazy)
    assert isinstance(solver, Solver)
    records = records if paths.groups else records[..., 0]
    if not lazy:
        _raise_if_all_failed(records.reshape(-1), solver)
    if isinstance(x, int):
        x = shared_states(records.reshape(-1), x, interval is not None)
    dims, coords = _labels(paths)
    model = Model(
        records,
        dims,
        coords,
        method,
        functions,
        _about(paths, solver, timing, dims, given.get("by")),
        x,
    )
    if not lazy and (found := findings(model, (curve,) if curve else method.curves)):
        warnings.warn(" ".join(found), ModelWarning, stacklevel=3)
    return DiffusionResults(model)


@cache
def _compile(method: str) -> None:
    """Fit a tiny series here, so that workers on this machine find the kernels in the cache.

    Compiling takes more memory than a small worker has to spare.
    """
    from xdiff._moments.schedule import run

    paths = read_paths(xr.DataArray(np.random.default_rng(0).standard_normal(60).cumsum()))
    request = Request(BASES["bspline"](), None, None, "auto", "auto", "auto", False, 60, 1)
    run(paths, METHODS[method]().solver(request), lazy=False)


def _raise_if_all_failed(records: Array, solver: Solver) -> None:
    if succeeded(records).any():
        return
    worst = records[np.argmax(records["status"])]
    cause = CAUSES.get(Status(worst["status"]), solver.unsuitable).format(value=worst["sentinel"])
    raise ValueError(
        cause if records.size == 1 else f"None of the {records.size:,} cells can be fitted. {cause}"
    )


def _labels(paths: Paths) -> tuple[tuple[Hashable, ...], xr.Coordinates]:
    """The dimensions that are fitted separately, and the data's coordinates along them."""
    source, dims, groups = paths.source, paths.roles.cells, paths.groups
    kept = [
        name
        for name, coord in source.coords.variables.items()
        if set(coord.dims) <= set(dims) and not (groups and name == groups.name)
    ]
    if not (dims or kept or groups):
        return (), xr.Coordinates()
    labels = source.coords.to_dataset()
    labels = (
        labels.drop_vars([name for name in labels.coords if name not in kept])
        .compute()
        .copy(deep=True)
    )
    for variable in labels.variables.values():  # What these point to is not kept.
        for holder in (variable.attrs, variable.encoding):
            holder.pop("bounds", None)
    odd = {name: plain(c) for name, c in labels.coords.items() if not is_plain(c)}
    labels = labels.assign_coords(odd)
    if groups:
        dims, labels = (*dims, groups.name), labels.assign_coords({groups.name: groups.labels})
    renamed = {name: f"{name}_input" for name in (*dims, *labels.coords) if name in _RESERVED}
    labels = labels.rename(
        {old: new for old, new in renamed.items() if old in labels.coords or old in labels.dims}
    )
    return tuple(renamed.get(dim, dim) for dim in dims), labels.coords


def _about(
    paths: Paths, solver: Solver, timing: Timing, dims: tuple[Hashable, ...], by: Any
) -> About:
    from xdiff._moments.blocks import context_of
    from xdiff._moments.clock import axis_step

    source, request = paths.source, solver.request
    name = "X" if source.name is None else str(source.name)
    taken = {*source.dims, *source.coords, *dims}
    dt, gap = (
        None if value is None else timing.length(value, key)
        for key, value in (("dt", timing.dt), ("max_gap", timing.max_gap))
    )
    return About(
        name=name,
        long_name=str(source.attrs.get("long_name", name)),
        units=str(source.attrs.get("units", "")).strip(),
        time_unit=timing.unit,
        history="\n".join(
            filter(
                None,
                [
                    str(source.attrs.get("history", "")),
                    f"xdiff {VERSION}: {solver.method!r} on the {request.basis.name} basis",
                ],
            )
        ),
        state_dim=next(dim for dim in ("x", "state", "fitted_state") if dim not in taken),
        nominal_dt=axis_step(context_of(paths)[0], timing),
        candidates=solver.candidates,
        interval=request.interval
        if isinstance(request.interval, str)
        else "given"
        if request.interval
        else "data",
        chosen_K=request.K is None,
        reading={
            "time_dim": str(paths.roles.time),
            "dt": dt,
            "max_gap": gap,
            "by": by if isinstance(by, str) else None,
        },
        group_dim=str(dims[-1]) if paths.groups else None,
    )
