"""What a fit implies, against closed forms and against simulation."""

import numpy as np
import pytest
from samples import error, labelled, ou
from scipy import integrate, special, stats

import xdiff


@pytest.fixture(scope="module")
def linear():
    return xdiff.fit(labelled(ou((400_000,), 0.1), 0.1))


@pytest.fixture(scope="module")
def wells():
    paths = xdiff.simulate(lambda x: x - x**3, 0.8, n_paths=400, n_steps=1000, T=50, x0=1.0, rng=0)
    return xdiff.fit(paths)


def holds(estimate, truth):
    return ((estimate.lower <= truth) & (truth <= estimate.upper)).mean()


def test_density_and_potential(linear):
    density, potential = linear.stationary_density(), linear.potential()
    truth = stats.norm(0, 0.5**0.5).pdf(density.x)
    assert error(density, truth) < 0.02
    assert holds(density, truth) > 0.8
    assert error(potential, potential.x.values**2 / 2) < 0.03


def test_a_random_walk_has_no_density():
    results = xdiff.fit(xdiff.simulate(0.3, 1, n_paths=100, n_steps=200, rng=0))
    with pytest.raises(ValueError, match="no stationary density"):
        results.stationary_density()


def test_fixed_points(wells):
    points = wells.fixed_points()
    np.testing.assert_allclose(points.x, [-1, 0, 1], atol=0.04)
    np.testing.assert_allclose(points.relaxation_time, [0.5, 1, 0.5], rtol=0.1)
    assert points.stable.values.tolist() == [True, False, True]
    assert ((points.lower < points.x) & (points.x < points.upper)).all()


def test_exit_times_against_closed_forms(linear):
    both = integrate.quad(lambda y: np.pi**0.5 * np.exp(y * y) * special.erf(y), 0, 1)[0]
    one = integrate.quad(lambda y: np.pi**0.5 * special.erfcx(-y), 0, 1)[0]
    for ends, truth in (((-1, 1), both), ((None, 1), one), ((-1, np.inf), one)):
        time = linear.mean_exit_time(*ends).interp(x=0)
        assert time == pytest.approx(truth, rel=0.03)
        assert time.lower < time < time.upper < 1.1 * time


def test_exit_time_against_simulation(wells):
    paths = wells.simulate(1500, 6000, dt=0.001, x0=1.0, rng=0)
    left = (paths < 0.6) | (paths > 1.4)
    # Between two values a path may cross unseen, as if the ends were 0.5826 σ √Δ further out.
    more = 0.5826 * 0.8 * 0.001**0.5
    expected = wells.mean_exit_time(0.6 - more, 1.4 + more).interp(x=1.0)
    assert left.idxmax("time").mean() == pytest.approx(float(expected), rel=0.06)


def test_simulation_has_the_fitted_law(linear):
    paths = linear.simulate(20_000, 2, dt=0.5, x0=1.0, rng=0)
    assert paths.identical(linear.simulate(20_000, 2, dt=0.5, x0=1.0, rng=0))
    assert paths[:, -1].mean() == pytest.approx(np.exp(-1), abs=0.02)
    assert paths[:, -1].var() == pytest.approx(-np.expm1(-2) / 2, rel=0.04)


def test_simulation_respects_a_vanishing_boundary():
    paths = xdiff.simulate(
        lambda x: 1 - x,
        lambda x: 1.2 * np.sqrt(x.clip(0)),
        n_paths=100,
        n_steps=1000,
        T=20,
        x0=1.0,
        rng=0,
    ).clip(0)
    again = xdiff.fit(paths).simulate(300, 1000, rng=0)
    assert again.min() >= 0
    assert again.mean() == pytest.approx(1, abs=0.1)


def test_grids_give_each_cell_its_own_answer(grid):
    results = xdiff.fit(grid)
    cell = results.sel(lat=0, lon=100)
    for ask in (
        lambda r: r.stationary_density(),
        lambda r: r.potential(),
        lambda r: r.mean_exit_time(-1, 1),
        lambda r: r.fixed_points().relaxation_time,
    ):
        whole = ask(results)
        assert whole.sel(lat=10).isnull().all()
        own = whole.sel(lat=0, lon=100).dropna(whole.dims[-1])
        np.testing.assert_allclose(own, ask(cell).dropna(whole.dims[-1]))
    spread = results.simulate(50, 500, rng=0).std(["path", "time"])
    np.testing.assert_allclose(spread[:2], grid.std("time")[:2], rtol=0.15)


def test_simulation_takes_durations_and_starts():
    paths = labelled(ou((3, 1000)), time=("time", np.arange(1000), {"units": "days"}))
    results, starts = xdiff.fit(paths), paths.rename(path="member")[:, -1]
    future = results.simulate(3, 4, dt="6h", x0=starts)
    np.testing.assert_array_equal(future[:, 0], starts)
    assert future.time[-1] == 1
    with pytest.raises(ValueError, match="each of the 5 paths"):
        results.simulate(5, 4, x0=starts)
