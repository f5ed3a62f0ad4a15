"""The pass against a slow reference, for any chunks, steps, groups and pattern of NaN."""

from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import ou

import xdiff
from xdiff._arrays import take
from xdiff._moments import blocks, calm, memory, scan, schedule
from xdiff._moments import layout as L
from xdiff._moments.pilot import SHORTEST

#: The number of variables, and the options.
MODELS = {
    "plain": (1, {}),
    "driver": (1, {"covariates": "u"}),
    "memory": (1, {"covariates": "memory"}),
    "two": (2, {}),
    "six": (6, {}),
    "linear": (6, {"model": "linear"}),
}


@dataclass(repr=False)
class Case:
    #: (variable, path, time); the last variable serves as the driver.
    values: np.ndarray
    times: np.ndarray
    labels: np.ndarray
    chunks: dict | None
    block: int


@st.composite
def cases(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    paths, length = draw(st.integers(1, 3)), draw(st.sampled_from([150, 700, 2600]))
    values = ou((7, paths, length), seed=rng)
    values[0, rng.random((paths, length)) < draw(st.sampled_from([0, 0.02, 0.3]))] = np.nan
    values[0, 0, 20 : 20 + draw(st.sampled_from([0, length // 3]))] = np.nan
    values[-1, :, 7 : 7 + draw(st.sampled_from([0, 5]))] = np.nan
    steps = rng.integers(1, 30, length) if draw(st.booleans()) else np.ones(length, int)
    labels = np.arange(length) // draw(st.sampled_from([1, 7, 5000])) % 2
    chunks = {"path": draw(st.integers(1, 3)), "time": length // draw(st.sampled_from([1, 3, 15]))}
    chunks, block = draw(st.sampled_from([None, chunks])), draw(st.sampled_from([400, 10**6]))
    return Case(values, np.cumsum(steps), labels, chunks, block)


class Summed(Exception):
    """Carries the solver, the survey and the sums out of a fit."""


def stop(solver, last, survey, sums, evidence):
    raise Summed(solver, survey, sums)


def sums_of(case, variables, cut=None, **options):
    def surveyed(*arguments, take_survey=schedule.take_survey):
        survey = take_survey(*arguments)
        survey.screens["cut"] = cut or survey.screens["cut"]
        return survey

    dims = ("path", "time")
    data = xr.Dataset({f"x{k}": (dims, case.values[k]) for k in range(variables)})
    data = data.assign_coords(time=case.times, u=(dims, case.values[-1]))
    data = data if variables > 1 else data.x0
    with (
        patch.multiple(schedule, _solve=stop, take_survey=surveyed),
        patch.multiple(blocks, _BLOCK=case.block, _LEAST_BLOCK=100),
        patch("xdiff._fit._compile"),
        pytest.raises(Summed) as caught,
    ):
        xdiff.fit(data.chunk(case.chunks) if case.chunks else data, by=case.labels, **options)
    return caught.value.args


def increments(case, survey):
    """A table with a line for each observation: its raw inputs, its step, and its stretch."""
    plan, inputs, tables = survey.plans[0], survey.inputs, []
    for path in case.values.swapaxes(0, 1):
        known = np.isfinite(path[0])
        raw, span = list(path[: inputs.variables, known]), np.diff(case.times[known])
        step = np.append(np.where(span <= plan["limit"], span / plan["usual"], 0), 0)
        if inputs.remembers:
            m = np.diff(raw[0], append=0) / np.sqrt(step + (step == 0)) * (step > 0)
            means, typical = np.empty((4, len(m))), survey.pilot.frame.typical[0, 0]
            memory.running_means(m / typical, step, np.array([0, len(m)]), means)
            raw += memory.memory_inputs(means)
        elif inputs.covariates:
            raw.append(path[-1, known])
            step[np.isnan(raw[-1])] = 0
        tables.append(np.column_stack([step, case.labels[known], *raw]))
    table = np.nan_to_num(np.concatenate(tables))
    return table[:, 0], table[:, 1].astype(int), table[:, 2:]


def under_the_pilot(pilot, step, label, raw):
    """The standard inputs, the moves, the residuals, the pilot's deviations and the classes."""
    v, each = pilot.frame.standard(raw[None]), np.arange(len(step))
    mean, variance = (array[label, each] for array in pilot.rates(v))
    moves = np.diff(v[0, :, : mean.shape[1]], axis=0, append=0) * (step > 0)[:, None]
    kind = np.rint(np.log2(step + (step == 0))).astype(int) + L.USUAL_CLASS
    kind = kind.clip(0, L.CLASSES - 1) * pilot.uneven
    of_mean, of_variance = np.moveaxis(pilot.by_class[label, kind], -1, 0)
    deviation = np.sqrt(variance * of_variance * np.maximum(step, SHORTEST)[:, None])
    return v[0], moves, moves - mean * of_mean * step[:, None], deviation, kind


def cells_of(v, warps):
    centre, inverse, gain, offset, count = warps.T
    mantissa, exponent = np.frexp(1 + np.abs(v - centre) * inverse)
    place = offset + gain * np.sign(v - centre) * (exponent + 2 * mantissa - 2)
    return place.clip(0, count - 1).astype(int)


def slow_z_sums(z, deviation, step, own):
    stretch, sums = np.cumsum(step == 0), np.zeros(L.Z_SUMS)
    sums[L.Z0 : L.Z4 + 1] = [np.sum(z[own] ** power) for power in range(5)]
    for lag in range(L.LAGS + 1):
        at = np.flatnonzero(own & (stretch == np.append(stretch[lag:], [-1] * lag)))
        terms = z[at] * z[at + lag]
        sums[[L.PAIRS + lag, L.PRODUCTS + lag]] = len(at), terms.sum()
        if 0 < lag <= L.CLUSTER:
            sums[[L.CLUSTER_PAIRS, L.CLUSTERED]] += len(at), terms @ terms
        if lag == 1:
            sums[L.PAIR_WEIGHT] = np.sum(1 / (deviation[at] * deviation[at + 1]))
            sums[L.PAIR_SQUARE] = terms @ terms
    return sums


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def check_bins(rows, keys, step, after, v, r, following):
    """Rows are the means over increments with the same keys, in the order of those."""
    d, squares = r.shape[1], (r[:, :, None] * r[:, None]).reshape(len(r), -1)
    terms = np.column_stack(
        [step**0, step, step**2, after, r, following, squares, v * step[:, None]]
    )
    sums = pd.DataFrame(terms).groupby(list(keys.T)).sum().values
    n, time, square, after, r, following, squares, v = np.split(
        sums, np.cumsum([1, 1, 1, 1, d, d, d * d]), axis=1
    )
    close(np.c_[rows.count, rows.step, rows.length], np.c_[n, time / n, square / time])
    close(np.c_[rows.inputs, rows.residual], np.c_[v / time, r / n])
    close(rows.scatter, (squares / n).reshape(-1, d, d) - (r / n)[:, None] * (r / n)[..., None])
    close(rows.following * after, following)
    close(rows.followed, (after / n)[:, 0])


def check_moments(rows, v, r, following):
    """Rows have the first and second moments of the increments."""
    ours, theirs = np.c_[np.ones(len(r)), v, r], np.c_[rows.count**0, rows.inputs, rows.residual]
    d, weighted = r.shape[1], theirs.T * rows.count
    found = weighted @ theirs
    found[-d:, -d:] += np.tensordot(rows.count, rows.scatter, 1)
    close(found, ours.T @ ours)
    close(weighted[:-d] @ rows.following, ours.T[:-d] @ following)


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=15)
@given(case=cases())
def test_sums_equal_a_slow_reference(model, case):
    d, options = MODELS[model]
    _, survey, sums = sums_of(case, d, cut=1e9, **options)
    step, label, raw = increments(case, survey)
    v, moves, r, deviation, kind = under_the_pilot(survey.pilot, step, label, raw)
    after, following = np.roll(step, -1), np.roll(moves, -1, 0)
    paths = case.values.shape[1]
    assert sums.counts[0, [L.VALUES, L.PATHS]].tolist() == [len(step), paths]
    assert sums.counts[:, L.GAPS].sum() == np.sum(step == 0) - paths
    for group in range(survey.groups):
        own, rows = (label == group) & (step > 0), take(sums.rows(survey.pilot), group)
        rows = take(rows, rows.count > 0)
        for k in range(d):
            z = r[:, k] / deviation[:, k]
            close(sums.z_sums[group, k], slow_z_sums(z, deviation[:, k], step, own))
        reached = np.r_[v[own, :d], v[own, :d] + moves[own]]
        close(sums.extents[group, :d], np.c_[reached.min(0), reached.max(0)])
        if survey.inputs.binned:
            keys = np.c_[kind, cells_of(v, survey.pilot.cells.warps[group])]
            check_bins(rows, *(each[own] for each in (keys, step, after, v, r, following)))
        else:
            rates = following / (after + (after == 0))[:, None]
            check_moments(rows, v[own], r[own], rates[own])
            close(rows.time.sum(), step[own].sum())


@given(cases())
def test_power_sums_equal_a_slow_reference(case):
    solver, survey, sums = sums_of(case, 1, method="ridge")
    plan, edges = survey.plans[0], solver.powers.edges
    step, label, raw = increments(case, survey)
    at, x = np.flatnonzero(step), np.append(raw[:, 0], 0)
    move, both, length = x[at + 1] - x[at], x[at + 2] - x[at], step[at] + step[at + 1]
    step, followed = step[at], step[at + 1] > 0
    place = (x[at] - plan["start"]) / plan["width"]
    cell = np.searchsorted(edges[1:-1], place, side="right")
    t = 2 * (place - edges[cell]) / np.diff(edges)[cell] - 1
    square = move**2 / step
    biases = followed * [both**2 / length - square, both / length * step - move]
    terms = np.transpose([step**0, step, move, move**2, square, square**2, *biases])
    expected = np.zeros(sums.bins.shape)
    polynomials = np.polynomial.chebyshev.chebvander(t, solver.powers.order - 1)
    np.add.at(expected, (label[at], cell), polynomials[:, :, None] * terms[:, None])
    np.testing.assert_allclose(sums.bins, expected, atol=1e-9)


@pytest.mark.parametrize("model", ["plain", "two"])
@settings(max_examples=15)
@given(case=cases())
def test_chunks_do_not_change_how_large_increments_are_judged(model, case):
    case.values += np.cumsum(3 * (np.random.default_rng(0).random(case.values.shape) < 0.01), -1)
    case.values[0, :, 45::211] += 40
    parts = sums_of(case, MODELS[model][0])[2]
    case.chunks, case.block = None, 10**6
    whole = sums_of(case, MODELS[model][0])[2]
    for name in ("bins", "counts", "z_sums", "sizes", "extents"):
        np.testing.assert_allclose(getattr(parts, name), getattr(whole, name), 1e-9, 1e-9)


def test_jumps_and_spikes_are_counted_as_planted():
    shocks = np.random.default_rng(0).uniform(-(3**0.5), 3**0.5, 20_000)
    shocks[500::2000], shocks[900::4000] = 8, -20
    values = shocks.cumsum()
    values[1300::5000] += 30
    case = Case(values[None, None], np.arange(20_000), np.zeros(20_000, int), None, 3000)
    _, survey, sums = sums_of(case, 1)
    rows = sums.rows(survey.pilot)
    assert sums.counts[0, [L.SPIKES, L.CLEAR, L.CLEAR_HUGE]].tolist() == [8, 15, 5]
    assert np.bincount(rows.tier[0], rows.count[0]).tolist() == [19_999 - 23, 10, 5]
    assert sums.sizes.reshape(-1, 2, L.SIZES).sum((0, 2)).tolist() == [5, 10]
    assert sums.z_sums[0, 0, L.TAIL2] == pytest.approx(10 * 8**2 + 5 * 20**2, rel=0.1)
    assert sums.z_sums[0, 0, L.Z2] == pytest.approx(20_000, rel=0.03)


@pytest.mark.parametrize("chunks", [None, {"path": 2, "time": 23_000}])
def test_calm_stretches_add_up_as_the_long_way_does(chunks):
    rng = np.random.default_rng(0)
    values = ou((3, 3, 50_011), seed=rng)
    values += np.cumsum(4 * (rng.random(values.shape) < 1e-4), -1)  # Jumps.
    values[rng.random(values.shape) < 1e-4] += 30  # Spikes.
    values[rng.random(values.shape) < 1e-4] = values[0, 1, 7000:7100] = np.nan
    values[2] = np.nan  # Land.
    data = xr.DataArray(values, dims=("cell", "path", "time"))
    found = []
    for most in (0, 1):
        with (
            patch.object(calm, "_MOST_ROUGH", most),
            patch.object(scan, "add_calm", wraps=calm.add_calm) as short_cut,
            patch.object(schedule, "_solve", stop),
            patch.multiple(blocks, _BLOCK=20_000),
            patch("xdiff._fit._compile"),
            pytest.raises(Summed) as caught,
        ):
            xdiff.fit(data.chunk(chunks) if chunks else data)
        assert short_cut.called == most
        found.append(caught.value.args[2])
    assert found[0].counts[0, L.SPIKES].min() > 10
    for name in ("bins", "counts", "z_sums", "sizes", "extents"):
        np.testing.assert_allclose(*(getattr(sums, name) for sums in found), 1e-9, 1e-9)
