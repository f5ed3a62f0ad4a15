"""The pass against a slow reference, for any chunks, order of paths and pattern of NaN."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import labelled, ou

import xdiff
from xdiff._methods.base import Request
from xdiff._moments import layout as L
from xdiff._moments.cells import tabulate_all
from xdiff._moments.schedule import run
from xdiff._paths import read_paths


def sums_of(paths, method=None, **options):
    """The survey and the sums that the solver is given."""
    read, given = read_paths(paths, **options), []
    request = Request(xdiff.BSpline(), (2,), None, "auto", "auto", "auto", False, read.size, 2)
    solver = (method or xdiff.Likelihood()).solver(request)
    solve = solver.solve
    solver.solve = lambda *arguments: given.append(arguments) or solve(*arguments)
    run(read, solver, lazy=False)
    return *given[0][:2], solver


def increments(values, times, labels, plan):
    """Per increment: start, move, step, label, and the following move and step."""
    rows = []
    for row in values:
        known = np.isfinite(row)
        x, span = row[known], np.diff(times[known])
        step = np.where(span <= plan["limit"], span / plan["usual"], 0)
        move, follows = np.diff(x), np.append(step[1:], 0)[: step.size]
        after = np.append(move[1:], 0)[: step.size] * (follows > 0)
        rows.append(np.array([x[:-1], move, step, labels[known][:-1], after, follows])[:, step > 0])
    return np.concatenate(rows, axis=1)


@st.composite
def cases(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    shape = (draw(st.integers(1, 4)), draw(st.sampled_from([90, 700, 3000])))
    values = ou(shape, seed=rng)
    values[rng.random(shape) < draw(st.sampled_from([0, 0.02, 0.3]))] = np.nan
    values[0, 20 : 20 + draw(st.sampled_from([0, shape[1] // 3]))] = np.nan
    steps = rng.integers(1, 30, shape[1]) if draw(st.booleans()) else np.ones(shape[1], int)
    labels = np.arange(shape[1]) // draw(st.sampled_from([1, 7, 5000])) % 2
    chunks = {
        "path": draw(st.integers(1, 4)),
        "time": shape[1] // draw(st.sampled_from([1, 3, 30])),
    }
    return values[rng.permutation(shape[0])], np.cumsum(steps), labels, chunks


@given(cases(), st.booleans())
def test_sums_equal_a_slow_reference(case, chunked):
    values, times, labels, chunks = case
    paths = labelled(values, time=times)
    survey, sums, _ = sums_of(paths.chunk(chunks) if chunked else paths, by=labels)
    plan = survey.plans[0]
    x, move, step, label, after, follows = increments(values, times, labels, plan)
    y = (x - plan["centre"]) * plan["inverse"]
    mantissa, exponent = np.frexp(1 + np.abs(y))
    place = plan["offset"] + plan["gain"] * np.sign(y) * (exponent + 2 * mantissa - 2)
    where = label.astype(int), np.clip(place, 0, plan["cells"] - 1).astype(int)
    lanes = {L.COUNT: 1, L.STEP: step, L.STEP2: step**2, L.STATE: (x - plan["centre"]) * step}
    lanes |= {L.NEXT: after, L.NEXT_STEP: follows}
    if plan["classes"] == 1:
        tables = np.zeros((*survey.screens.shape, plan["cells"], 4))
        tabulate_all(survey.plans, survey.screens, survey.roughs, tables)
        rough = tables[0][where]
        r = move - (rough[:, L.INTERCEPT] + rough[:, L.SLOPE] * (x - plan["centre"])) * step
        lanes |= {L.RESIDUAL: r, L.RESIDUAL2: r * r}
    found = sums.cells[0].sum((1, 2))
    for lane, terms in lanes.items():
        expected = np.zeros(found.shape[:2])
        np.add.at(expected, where, terms)
        np.testing.assert_allclose(found[..., lane], expected, atol=1e-10)
    assert sums.extents[0, :, L.LOW].min() == pytest.approx(min(x.min(), (x + move).min()))
    assert -sums.extents[0, :, L.MINUS_HIGH].min() == pytest.approx(max(x.max(), (x + move).max()))
    assert sums.totals[0, 0, L.VALUES] == np.isfinite(values).sum()
    assert sums.totals[0, :, L.GAPS].sum() == np.isfinite(values).sum() - len(values) - x.size


@given(cases(), st.booleans())
def test_power_sums_equal_a_slow_reference(case, chunked):
    values, times, labels, chunks = case
    paths = labelled(values, time=times)
    survey, sums, solver = sums_of(
        paths.chunk(chunks) if chunked else paths, xdiff.Ridge(), by=labels
    )
    plan, edges = survey.plans[0], solver.powers.edges
    x, move, step, label, _, _ = increments(values, times, labels, plan)
    place = (x - plan["start"]) / plan["width"]
    cell = np.searchsorted(edges[1:-1], place, side="right")
    t = 2 * (place - edges[cell]) / np.diff(edges)[cell] - 1
    polynomials = np.polynomial.chebyshev.chebvander(t, solver.powers.order - 1)
    for lane, terms in {L.TIME: step, L.MOVE: move, L.SQUARE2: (move**2 / step) ** 2}.items():
        expected = np.zeros(sums.cells[0, :, 0].shape[:-1])
        np.add.at(expected, (label.astype(int), cell), polynomials * terms[:, None])
        np.testing.assert_allclose(sums.cells[0, :, 0, ..., lane], expected, atol=1e-9)


@given(cases())
def test_chunks_do_not_change_how_wild_increments_are_judged(case):
    values, times, labels, chunks = case
    rng = np.random.default_rng(0)
    values = values + np.cumsum(3 * (rng.random(values.shape) < 0.01), axis=1)
    values[:, 45::211] += 40
    paths = labelled(values, time=times)
    whole, parts = (sums_of(each, by=labels)[1] for each in (paths, paths.chunk(chunks)))
    for name in ("cells", "totals", "extents"):
        np.testing.assert_allclose(getattr(parts, name), getattr(whole, name), 1e-10, 1e-9)
