"""The order of work: survey each tile of series, decide what all share, sum, and solve."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from xdiff._errors import Status
from xdiff._moments.blocks import Box, Context, context_of, sample_block, sample_positions
from xdiff._moments.runners import Graph, Threads
from xdiff._moments.sums import PowerCells, Sums, combine, measure, merge, scan
from xdiff._moments.survey import Survey, take_survey
from xdiff._paths import Paths
from xdiff._paths.timing import Timing
from xdiff._types import Array

_FAN_IN = 8
#: A sample with fewer values than this is retaken, larger, if the series has many more.
_THIN = 2000


class Solver(Protocol):
    """What the schedule needs of a method."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def powers(self) -> PowerCells | None:
        """The cells of its power sums, which also need the exact range; None for plain sums."""

    def prepare(self, survey: Survey) -> None: ...

    def evidence(self, survey: Survey) -> Array:
        """Additive statistics for the decisions that are made once for all series."""

    def refined(self, surveys: list[Survey]) -> "Solver": ...

    def solve(self, survey: Survey, sums: Sums, evidence: Array) -> Array: ...


@dataclass(frozen=True)
class _Job:
    solver: Solver
    timing: Timing
    groups: int
    #: Where the survey samples, or None if it reads everything.
    positions: tuple[Array, ...] | None
    lazy: bool


def run(paths: Paths, solver: Solver, lazy: bool) -> tuple[Any, Solver, Timing]:
    """Records of shape (cells..., group), with the solver and the timing that made them."""
    values, axes = paths.values, len(paths.cell_shape)
    groups = len(paths.groups.labels) if paths.groups else 1
    series = math.prod(paths.cell_shape)
    context, timing = context_of(paths)
    tile = max(min(512 // groups, (1 << 20) // min(paths.size, 1 << 17)), 1)
    runner = (Threads if isinstance(values, np.ndarray) else Graph)(values, axes, tile)
    tiles = list(itertools.product(*runner.cuts[:axes]))
    job = _Job(solver, timing, groups, sample_positions(values.shape[axes:], series, 1), lazy)

    surveys = [_survey(runner, job, context, tile) for tile in tiles]
    if lazy:
        assert isinstance(runner, Graph)
        evidence = _tree(runner, _added, [runner.call(solver.evidence, s) for s in surveys])
        runner.read_again(evidence)
    else:
        job, found = _settle(runner, job, context, tiles, runner.compute(surveys))
        evidence = runner.share(sum(map(job.solver.evidence, found)))
        surveys = [runner.share(survey) for survey in found]
    records = [
        _sum_and_solve(runner, job, context, tile, survey, evidence)
        for tile, survey in zip(tiles, surveys, strict=True)
    ]
    if lazy:
        assert isinstance(runner, Graph)
        chunks = [tuple(cut.stop - cut.start for cut in cuts) for cuts in runner.cuts[:axes]]
        return runner.to_array(records, (*chunks, (groups,)), solver.dtype), solver, timing
    whole = np.empty((*paths.cell_shape, groups), job.solver.dtype)
    parts = runner.compute(records)
    del records
    for box in reversed(tiles):
        whole[box] = parts.pop()
    return whole, job.solver, job.timing


def _settle(
    runner: Threads | Graph, job: _Job, context: Context, tiles: list[Box], surveys: list[Survey]
) -> tuple[_Job, list[Survey]]:
    """Survey again if the first look changed the unit of time, or missed most of a series."""
    shape = runner.values.shape[context.cell_axes :]
    timing = job.timing.with_hours(int(np.bitwise_or.reduce([s.hours for s in surveys])))
    again, job = timing != job.timing, replace(job, timing=timing)
    sampled = np.concatenate([survey.plans["sampled"] for survey in surveys])
    if job.positions is not None and sampled.min() < min(_THIN, job.positions[-1].size / 8):
        measured = runner.compute([_measure(runner, context, tile) for tile in tiles])
        counts = np.concatenate([part[0] for part in measured])
        if (missed := counts[(sampled < _THIN) & (counts > sampled)]).size:
            boost = math.ceil(4 * _THIN * math.prod(shape) / job.positions[-1].size / missed.min())
            boost = min(boost, max((1 << 27) // (job.positions[-1].size * sampled.size), 1))
            again, job = True, replace(job, positions=sample_positions(shape, sampled.size, boost))
    if again:
        surveys = runner.compute([_survey(runner, job, context, tile) for tile in tiles])
    return replace(job, solver=job.solver.refined(surveys)), surveys


def _boxes(runner: Threads | Graph, tile: Box) -> Iterator[Box]:
    return ((*tile, *rest) for rest in itertools.product(*runner.cuts[len(tile) :]))


def _everything(runner: Threads | Graph, tile: Box) -> Box:
    return (*tile, *(slice(0, n) for n in runner.values.shape[len(tile) :]))


def _tree(
    runner: Threads | Graph, function: Callable[..., Any], parts: list[Any], *shared: Any
) -> Any:
    while len(parts) > 1:
        batches = [parts[i : i + _FAN_IN] for i in range(0, len(parts), _FAN_IN)]
        parts = [runner.call(function, *shared, *batch) for batch in batches]
    return parts[0]


def _added(*parts: Array) -> Array:
    return np.sum(parts, axis=0)


def _measure(runner: Threads | Graph, context: Context, tile: Box) -> Any:
    parts = [
        runner.call(partial(measure, context.within(box)), runner.read(box))
        for box in _boxes(runner, tile)
    ]
    return _tree(runner, combine, parts)


def _survey(runner: Threads | Graph, job: _Job, context: Context, tile: Box) -> Any:
    """Gather the sample from the chunks that hold some of it, and survey it."""
    whole = _everything(runner, tile)
    boxes = [whole] if isinstance(runner, Threads) else list(_boxes(runner, tile))
    places: list[Any] = [box[len(tile) :] for box in boxes]
    shape = runner.values.shape[len(tile) :]
    if job.positions is None:
        parts = [runner.read(box) for box in boxes]
    elif len(boxes) == 1:
        places, shape = [()], job.positions[-1].shape
        parts = [runner.call(partial(_pick, job.positions), runner.read(whole))]
    else:
        shape = job.positions[-1].shape
        points = [axis.ravel() for axis in np.broadcast_arrays(*job.positions)]
        cuts = runner.cuts[len(tile) :]
        starts = [[cut.start for cut in axis] for axis in cuts]
        which = [
            np.searchsorted(s, p, side="right") - 1 for s, p in zip(starts, points, strict=True)
        ]
        owner = np.ravel_multi_index(which, [len(axis) for axis in cuts])
        places, parts = [], []
        for number in np.unique(owner):
            mine, box = np.flatnonzero(owner == number), boxes[number]
            local = tuple(
                p[mine] - cut.start for p, cut in zip(points, box[len(tile) :], strict=True)
            )
            places.append(np.unravel_index(mine, shape))
            parts.append(runner.call(partial(_pick, local), runner.read(box)))
    exact = None if job.solver.powers is None else _measure(runner, context, tile)
    return runner.call(partial(_look, job, context.within(whole), shape, places), exact, *parts)


def _pick(positions: tuple[Array, ...], chunk: Array) -> Array:
    return chunk[(slice(None),) * (chunk.ndim - len(positions)) + positions]


def _look(
    job: _Job,
    context: Context,
    shape: tuple[int, ...],
    places: list[Any],
    exact: Array | None,
    *parts: Array,
) -> Survey:
    sample = parts[0]
    if len(parts) > 1 or sample.shape[context.cell_axes :] != shape:
        sample = np.empty((*sample.shape[: context.cell_axes], *shape), sample.dtype)
        for place, part in zip(places, parts, strict=True):
            sample[..., *place] = part
    block = sample_block(sample, context, job.positions)
    survey = take_survey(block, job.positions is None, job.groups, job.timing)
    if exact is not None:
        survey = survey.with_extremes(exact[3], exact[4])
        plans = survey.plans
        plans["status"][np.isinf(exact[3:]).any(0) & (exact[0] > 0)] = Status.INFINITE_VALUES
        plans["count"], plans["mean"], plans["low"], plans["high"] = exact[[0, 1, 3, 4]]
        plans["std"] = np.sqrt(np.abs(exact[2]) / np.maximum(exact[0], 1))
    if job.lazy and not job.timing.survives(survey.hours):  # The unit is already on the labels.
        survey.plans["status"][survey.plans["status"] == 0] = Status.NIGHTS_NEED_TIME_UNIT
    job.solver.prepare(survey)
    return survey


def _sum_and_solve(
    runner: Threads | Graph, job: _Job, context: Context, tile: Box, survey: Any, evidence: Any
) -> Any:
    powers, length = job.solver.powers, runner.values.shape[-1]
    finish = partial(_solve, job.solver, tuple(cut.stop - cut.start for cut in tile))
    boxes = list(_boxes(runner, tile))
    if len(boxes) == 1:
        add_up = partial(scan, powers, context.within(boxes[0]), True, True)
        return runner.call(
            partial(_scan_and_solve, finish, add_up), survey, evidence, runner.read(boxes[0])
        )
    sets = []
    for _, stretch in itertools.groupby(boxes, key=lambda box: box[:-1]):
        parts = []
        for box in stretch:
            alone = box[-1] == slice(0, length)
            task = partial(scan, powers, context.within(box), alone, alone)
            parts.append(runner.call(task, survey, runner.read(box)))
        if not alone:
            joined = _tree(runner, partial(merge, powers, False, False), parts, survey)
            parts = [runner.call(partial(merge, powers, True, True), survey, joined)]
        sets += parts
    return runner.call(
        finish, survey, evidence, _tree(runner, partial(merge, powers, True, True), sets, survey)
    )


def _solve(
    solver: Solver, shape: tuple[int, ...], survey: Survey, evidence: Array, sums: Sums
) -> Array:
    return solver.solve(survey, sums, evidence).reshape(*shape, -1)


def _scan_and_solve(
    finish: Callable[..., Array],
    add_up: Callable[..., Sums],
    survey: Survey,
    evidence: Array,
    values: Array,
) -> Array:
    return finish(survey, evidence, add_up(survey, values))
