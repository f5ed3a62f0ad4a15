"""The order of work: survey each tile of series, decide what all share, sum, and solve."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from xdiff._errors import Status
from xdiff._moments.blocks import (
    Box,
    Context,
    arrays_of,
    context_of,
    sample_block,
    sample_positions,
)
from xdiff._moments.inputs import Inputs
from xdiff._moments.powers import PowerCells
from xdiff._moments.runners import Graph, Threads
from xdiff._moments.scan import combine, measure, merge, scan
from xdiff._moments.sentinels import Extremes
from xdiff._moments.sums import Sums
from xdiff._moments.survey import Survey, take_survey
from xdiff._paths import Paths
from xdiff._paths.timing import Timing
from xdiff._progress import progress_bar
from xdiff._types import Array

_FAN_IN = 8
#: A sample with fewer values than this is retaken, larger, if the series has many more.
_THIN = 2000
#: Passes over a series whose sums keep contradicting the pilot: the second has cells for all of
#: the data, and the third a pilot in those cells. A lazy graph cannot loop, and always makes two.
_MOST_PASSES = 3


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
    inputs: Inputs
    timing: Timing
    groups: int
    #: Where the survey samples, or None if it reads everything.
    positions: tuple[Array, ...] | None
    lazy: bool


@progress_bar()
def run(
    paths: Paths, drivers: Sequence[Any], inputs: Inputs, solver: Solver, lazy: bool
) -> tuple[Any, Solver, Timing]:
    """Records of shape (cells..., group), with the solver and the timing that made them."""
    values, axes = paths.values, len(paths.cell_shape)
    groups = len(paths.groups.labels) if paths.groups else 1
    series = math.prod(paths.cell_shape)
    context, timing = context_of(paths)
    tile = min(512 // groups, (1 << 18) // min(paths.size, 1 << 17)) // len(inputs) ** 2
    runner = (Graph if paths.chunked else Threads)(arrays_of(paths, drivers), axes, max(tile, 1))
    tiles = list(itertools.product(*runner.cuts[:axes]))
    positions = sample_positions(values.shape[axes:], series, 1)
    job = _Job(solver, inputs, timing, groups, positions, lazy)

    surveys = [_survey(runner, job, context, tile) for tile in tiles]
    if isinstance(runner, Graph) and lazy:
        return _lazily(runner, job, context, tiles, surveys), solver, timing
    return _eagerly(runner, job, context, tiles, surveys)


def _eagerly(
    runner: Threads | Graph, job: _Job, context: Context, tiles: list[Box], surveys: list[Any]
) -> tuple[Array, Solver, Timing]:
    job, surveys = _settle(runner, job, context, tiles, runner.compute(surveys))
    evidence = sum(map(job.solver.evidence, surveys))
    records = np.empty((*runner.shape[: context.cell_axes], job.groups), job.solver.dtype)
    for done in range(1, _MOST_PASSES + 1):
        shared = runner.share(evidence)
        finish = partial(_solve, job.solver, done == _MOST_PASSES)
        parts = runner.compute(
            [
                _sum(runner, job, context, tile, runner.share(survey), finish, shared)
                for tile, survey in zip(tiles, surveys, strict=True)
            ]
        )
        again = []
        for tile in reversed(tiles):
            if isinstance(part := parts.pop(), Survey):
                again.append((tile, part))
            else:
                records[tile] = part.reshape(records[tile].shape)
        if not again:
            break
        tiles, surveys = map(list, zip(*again, strict=True))
    return records, job.solver, job.timing


def _lazily(
    runner: Graph, job: _Job, context: Context, tiles: list[Box], surveys: list[Any]
) -> Any:
    solver = job.solver
    evidence = _tree(runner, _added, [runner.call(solver.evidence, s) for s in surveys])
    runner.read_again(evidence)
    if job.positions is not None and solver.powers is None:
        surveys = [
            _sum(runner, job, context, tile, survey, _correct)
            for tile, survey in zip(tiles, surveys, strict=True)
        ]
        runner.read_again(_tree(runner, _added, [runner.call(solver.evidence, s) for s in surveys]))
    records = []
    for tile, survey in zip(tiles, surveys, strict=True):
        flat = _sum(runner, job, context, tile, survey, partial(_solve, solver, True), evidence)
        records.append(runner.call(np.reshape, flat, (*(cut.stop - cut.start for cut in tile), -1)))
    chunks = [tuple(cut.stop - cut.start for cut in cuts) for cuts in runner.cuts[: len(tiles[0])]]
    return runner.to_array(records, (*chunks, (job.groups,)), solver.dtype)


def _settle(
    runner: Threads | Graph, job: _Job, context: Context, tiles: list[Box], surveys: list[Survey]
) -> tuple[_Job, list[Survey]]:
    """Survey again if the first look changed the unit of time, or missed most of a series."""
    shape = runner.shape[context.cell_axes :]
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
    return (*tile, *(slice(0, n) for n in runner.shape[len(tile) :]))


def _tree(
    runner: Threads | Graph, function: Callable[..., Any], parts: Iterable[Any], *shared: Any
) -> Any:
    """Reduce parts in their order, and as they come, so that few are held at any time."""
    levels: list[list[Any]] = [[]]
    for part in parts:
        levels[0].append(part)
        for k in range(len(levels)):
            if len(levels[k]) == _FAN_IN:
                levels += [[]] * (k + 1 == len(levels))
                levels[k + 1].append(runner.call(function, *shared, *levels[k]))
                levels[k] = []
    left = [part for level in reversed(levels) for part in level]
    return left[0] if len(left) == 1 else runner.call(function, *shared, *left)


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
    shape = runner.shape[len(tile) :]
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


def _pick(positions: tuple[Array, ...], chunks: Sequence[Array]) -> list[Array]:
    index: Any = (..., *positions)
    return [chunk[index] for chunk in chunks]


def _look(
    job: _Job,
    context: Context,
    shape: tuple[int, ...],
    places: list[Any],
    exact: Array | None,
    *parts: Sequence[Array],
) -> Survey:
    sample = parts[0]
    if len(parts) > 1 or sample[0].shape[context.cell_axes :] != shape:
        sample = [np.empty((*a.shape[: context.cell_axes], *shape), a.dtype) for a in sample]
        for place, part in zip(places, parts, strict=True):
            for whole, piece in zip(sample, part, strict=True):
                whole[..., *place] = piece
    block = sample_block(sample, context, job.positions)
    survey = take_survey(block, job.inputs, job.positions is None, job.groups, job.timing)
    if exact is not None:
        survey = survey.with_extremes(Extremes(exact[3:].T[None]))
        plans = survey.plans
        plans["count"], plans["mean"], plans["low"], plans["high"] = exact[[0, 1, 3, 4]]
        plans["std"] = np.sqrt(np.abs(exact[2]) / np.maximum(exact[0], 1))
    if job.lazy and not job.timing.survives(survey.hours):  # The unit is already on the labels.
        survey.plans["status"][survey.plans["status"] == 0] = Status.NIGHTS_NEED_TIME_UNIT
    job.solver.prepare(survey)
    return survey


def _sum(
    runner: Threads | Graph,
    job: _Job,
    context: Context,
    tile: Box,
    survey: Any,
    finish: Callable[..., Any],
    *others: Any,
) -> Any:
    """Pass over a tile, and call ``finish(survey, sums, *others)``."""
    powers, length = job.solver.powers, runner.shape[-1]
    boxes = list(_boxes(runner, tile))
    if len(boxes) == 1:
        add_up = partial(scan, powers, context.within(boxes[0]), True, True)
        task = partial(_scan_and_finish, add_up, finish)
        return runner.call(task, survey, runner.read(boxes[0]), *others)
    alone = boxes[0][-1] == slice(0, length)

    def scanned(box: Box) -> Any:
        task = partial(scan, powers, context.within(box), alone, alone)
        return runner.call(task, survey, runner.read(box))

    def joined(stretch: Iterable[Box]) -> Any:
        """The sums of a set of paths, from boxes that follow one another in time."""
        parts = _tree(runner, partial(merge, powers, False, False), map(scanned, stretch), survey)
        return parts if alone else runner.call(partial(merge, powers, True, True), survey, parts)

    sets = (joined(stretch) for _, stretch in itertools.groupby(boxes, key=lambda box: box[:-1]))
    sums = _tree(runner, partial(merge, powers, True, True), sets, survey)
    return runner.call(finish, survey, sums, *others)


def _scan_and_finish(
    add_up: Callable[..., Sums],
    finish: Callable[..., Any],
    survey: Survey,
    arrays: Any,
    *others: Any,
) -> Any:
    return finish(survey, add_up(survey, arrays), *others)


def _correct(survey: Survey, sums: Sums) -> Survey:
    return survey.corrected(sums) or survey


def _solve(
    solver: Solver, last: bool, survey: Survey, sums: Sums, evidence: Array
) -> Array | Survey:
    """The records of a tile, or a better survey if its sums contradict the one that it has."""
    survey = survey.with_extremes(sums.extremes)
    better = None if last or solver.powers is not None else survey.corrected(sums)
    return better or solver.solve(survey, sums, evidence)
