"""What a fit keeps of its input: its cells' labels, and plain facts about the data and call."""

import math
from collections.abc import Hashable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import xarray as xr

from xdiff._methods.base import Solver
from xdiff._paths import Paths
from xdiff._paths.covariates import Covariate
from xdiff._paths.future import cadence_of
from xdiff._paths.labels import is_plain, plain
from xdiff._paths.timing import Timing
from xdiff._results.model import About, untaken
from xdiff._version import VERSION

#: Uneven steps are kept as so many lengths, which are read from so many series and values in all.
_LENGTHS, _SERIES, _VALUES = 13, 8, 1 << 16
#: Steps that vary by less than this share count as even. That moves a return period by under 0.2%.
_EVEN = 0.1
#: The errors and the bounds of quantities, where results hold them side by side.
_BANDS = {
    f"{name}_{column}"
    for name in ("sigma2", "drift", "jacobian", "restoring_rate", "period", "relaxation_time")
    for column in ("stderr", "lower", "upper")
}
#: Names that results use. A coordinate of the data with such a name gets the suffix "_input".
_RESERVED = {
    "sigma2", "drift", "stderr", "lower", "upper", "count", "jump_variance", "status", "quantile",
    "K_hat", "penalty", "edf", "nobs", "constrained", "capped", "bandwidth", "K", "contrast",
    "criterion", "bound", "param", "test", "statistic", "pvalue", "passed", "rate", "term",
    "condition", "point", *_BANDS,
}  # fmt: skip
#: Names that share a result with the axes of components and covariates, which take an underscore.
_RESERVED_FROM_AXES = {
    "sigma2", "drift", "stderr", "lower", "upper", "count", "jump_variance", "status", "quantile",
    "K_hat", "penalty", "edf", "nobs", "bound", "variable", "jacobian", "restoring_rate", "period",
    "stable", "probability", "relaxation_time", *_BANDS,
}  # fmt: skip


def labels_of(paths: Paths) -> tuple[tuple[Hashable, ...], xr.Coordinates]:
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


def about_of(
    paths: Paths,
    solver: Solver,
    timing: Timing,
    dims: tuple[Hashable, ...],
    coords: xr.Coordinates,
    covariates: tuple[Covariate, ...],
    drivers: dict[str, Any],
    by: Any,
) -> About:
    from xdiff._moments.blocks import context_of
    from xdiff._moments.clock import axis_step

    source, request = paths.source, solver.request
    first, names = paths.variables[0], ", ".join(variable.name for variable in paths.variables)
    taken = {*source.dims, *source.coords, *dims, *drivers}
    taken |= {variable.name for variable in paths.variables if paths.several}
    component_dims, covariates = _dimensions(paths, covariates, {*dims, *coords}, taken)
    if paths.several:
        taken -= {paths.state.variable_dim}
    dt, gap = (
        None if value is None else timing.length(value, key)
        for key, value in (("dt", timing.dt), ("max_gap", timing.max_gap))
    )
    return About(
        name=names,
        long_name=names if paths.several else first.long_name,
        units="" if paths.several else first.units,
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
        state_dim=next(
            (dim for dim in ("x", "state") if dim not in {*taken, *(c.name for c in covariates)}),
            untaken("fitted_state", taken),
        ),
        nominal_dt=axis_step(context_of(paths)[0], timing),
        candidates=solver.candidates,
        interval=request.interval
        if isinstance(request.interval, str)
        else "given"
        if request.interval
        else "data",
        chosen_K=request.K is None,
        reading={
            "time_dim": str(paths.time_name),
            "dt": dt,
            "max_gap": gap,
            "by": by if isinstance(by, str) else None,
        },
        group_dim=str(dims[-1]) if paths.groups else None,
        variables=[
            {
                "name": each.name,
                "long_name": each.long_name,
                "units": each.units,
                "label": _plain(each.label),
                "dim": dim,
            }
            for each, dim in zip(paths.variables, component_dims, strict=True)
        ],
        variable_dim=None if paths.state.variable_dim is None else str(paths.state.variable_dim),
        covariates=[asdict(covariate) for covariate in covariates],
        shifts=[covariate.shift_of_means(paths) for covariate in covariates],
        structure=None if solver.structure is None else asdict(solver.structure),
        family=None if request.family is None else getattr(request.family, "name", "own"),
        parameters=list(request.family.parameters if request.family else ()),
        cadence=asdict(cadence_of(paths)),
        step_lengths=_step_lengths(paths),
        taken=sorted(map(str, taken)),
        spans={
            name: [float(np.nanmin(values)), float(np.nanmax(values))]
            for name, values in drivers.items()
            if isinstance(values, np.ndarray)
        },
    )


def _step_lengths(paths: Paths) -> list[float]:
    """The mean of each of _LENGTHS classes of the sampled steps, over their mean; none if even.

    The start of a few series stands for all. Lazy values are not read, and count as present.
    """
    from xdiff._moments import layout as L
    from xdiff._moments.blocks import context_of, sample_block, split
    from xdiff._moments.clock import set_clocks
    from xdiff._moments.increments import steps_of

    (context, timing), cells = context_of(paths), paths.cell_shape
    context, count = replace(context, fills=context.fills[:1]), math.prod(cells)
    values = np.broadcast_to(0.0, paths.values.shape) if paths.chunked else paths.values
    some, found = np.unique(np.linspace(0, count - 1, _SERIES).astype(int)), [np.empty(0)]
    head = [cuts[0] for cuts in split(values.shape[len(cells) :], _VALUES // len(some))]
    for series in some:
        box = (*(slice(i, i + 1) for i in np.unravel_index(series, cells)), *head)
        if timing.even and np.isfinite(values[box]).all():
            continue
        block = sample_block([values[box]], context.within(box), None)
        present, plans = np.isfinite(block.values[0] + block.times), np.zeros(1, L.PLAN)
        if not present.any():
            continue
        set_clocks(plans, present, block.times, timing)
        within = np.diff(present.nonzero()[1]) == 0
        spans = np.diff(np.broadcast_to(block.times, present.shape)[present])[within]
        steps = steps_of(spans, plans["usual"], plans["limit"], plans["flat"])
        found.append(steps[steps > 0])
    steps = np.sort(np.concatenate(found))
    if steps.size < _LENGTHS or steps.std() < _EVEN * steps.mean():
        return []
    return [float(part.mean() / steps.mean()) for part in np.array_split(steps, _LENGTHS)]


def _dimensions(
    paths: Paths, covariates: tuple[Covariate, ...], labels: set[Hashable], taken: set[Hashable]
) -> tuple[list[str], tuple[Covariate, ...]]:
    """The dimension of each component, and the covariates, each under the name of its dimension.

    Components, drivers and time bring their names from the input, and yield only to the ``labels``
    of the fits and to the names of results. A cycle's name is new, so it yields to all ``taken``.
    """
    used = {*labels, *_RESERVED_FROM_AXES}

    def claim(name: str, others: set[Hashable]) -> str:
        used.add(name := untaken(name, used | others))
        return name

    components = [claim(each.name, set()) if paths.several else "" for each in paths.variables]
    return components, tuple(
        replace(each, name=claim(each.name, taken if each.kind == "cycle" else set()))
        if each.kind != "memory"
        else each
        for each in covariates
    )


def _plain(label: Hashable) -> Any:
    """A label as JSON can hold it."""
    return label if label is None or isinstance(label, str | int | float) else str(label)
