"""What a fit implies, against closed forms and against simulation."""

import numpy as np
import pytest
import xarray as xr
from samples import error, labelled, ou
from scipy import integrate, special, stats

import xdiff
from xdiff._results import markov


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


@pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")
@pytest.mark.parametrize("step", [2.0, 10.0])
def test_a_series_that_forgets_within_a_step_has_its_density(step):
    series = labelled(ou((600,), step))
    density = xdiff.fit(series).stationary_density()
    variance = (density * density.x**2).integrate("x")
    assert variance == pytest.approx(series.var().item(), rel=0.2)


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


def cells(values):
    """A fit of each row as a series of its own, with steps of 1."""
    return xdiff.fit(xr.DataArray(values, dims=("cell", "path", "time")[:: 4 - values.ndim]))


def slowest(results):
    """Per cell, the band that spans the stable points' relaxation times; (0, ∞) if it has none."""
    points = results.fixed_points()
    points = points.where(points.stable)
    return xr.Dataset(
        {
            "lower": points.relaxation_time_lower.min("point").fillna(0),
            "upper": points.relaxation_time_upper.max("point").fillna(np.inf),
        }
    )


@pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")
class TestShortRecords:
    def test_random_walks_do_not_pass_for_stable(self):
        results = cells(np.random.default_rng(0).standard_normal((200, 300)).cumsum(1))
        assert np.isfinite(slowest(results).upper).mean() <= 0.1
        assert results.stationary_density().notnull().any("x").mean() <= 0.1
        assert (results.fixed_points().probability > 0.975).any("point").mean() <= 0.15
        time = results.mean_exit_time(None, 1).sel(x=0, method="nearest").dropna("cell")
        assert np.isinf(time.upper).mean() >= 0.9
        assert ((time.lower > 0) & np.isfinite(time.lower)).all()

    @pytest.mark.parametrize("length", [2, 10, 100])
    def test_bands_cover(self, length):
        rate = length / 300
        results = cells(ou((150, 300), rate))
        assert holds(slowest(results), 1 / rate) >= 0.88
        time = results.mean_exit_time(None, 0.5).sel(x=0, method="nearest").dropna("cell")
        truth = integrate.quad(lambda y: np.pi**0.5 * special.erfcx(-y), time.x.item(), 0.5)[0]
        assert holds(time, truth / rate) >= 0.88

    def test_many_short_paths_bound_what_one_cannot(self):
        values = ou((40, 30, 100), 0.02)
        band = slowest(cells(values))
        assert np.isfinite(band.upper).mean() >= 0.9
        assert holds(band, 50) >= 0.88
        assert np.isinf(slowest(cells(values[:, 0])).upper).mean() >= 0.9


def test_a_steady_drift_reaches_one_side_only():
    results = xdiff.fit(xdiff.simulate(-1.0, 1, n_paths=400, n_steps=100, T=5, rng=0))
    down = results.mean_exit_time(-2, None).interp(x=0)
    assert down == pytest.approx(2, rel=0.1)
    assert down.upper < 3
    assert results.mean_exit_time(None, 1).sel(x=0, method="nearest") == np.inf
    assert results.fixed_points().sizes["point"] == 0


def test_a_well_that_rests_on_the_noise_model_is_not_certain():
    """Noise on a bimodal series looks like a fast pull towards each mode."""
    paths = xdiff.simulate(
        lambda x: -0.01 * x, lambda x: 0.07 + 0.35 * np.exp(-3 * x**2), n_paths=1, n_steps=4000,
        T=4000, rng=0,
    )  # fmt: skip
    paths = paths + 0.25 * np.random.default_rng(1).standard_normal(paths.shape)
    with pytest.warns(xdiff.ModelWarning):
        raw = xdiff.fit(paths, noise=False, averaged=False).fixed_points()
    corrected = xdiff.fit(paths, noise=True).fixed_points()
    assert raw.stable.sum() == 2
    assert corrected.stable.sum() == 1
    assert corrected.probability.where(corrected.stable).max() <= 0.5


def test_a_well_under_plain_noise_is_certain():
    values = ou((20_000,), 0.05) + 0.3 * np.random.default_rng(1).standard_normal(20_000)
    assert xdiff.fit(labelled(values), noise=True).fixed_points().probability.item() > 0.95


def test_the_chain_keeps_its_digits_in_a_deep_well():
    x, exits = np.linspace(-5, 7, 1201), np.array([False, True])
    truth = integrate.quad(lambda y: np.pi**0.5 * special.erfcx(-y), 0, 7)[0]
    s, b = np.ones((1, x.size, 1)), -x[None, :, None]
    rates = markov.jump_rates(x, s.ravel(), -x, 0.0, 0 * x, 1 + 0 * x)
    assert truth > 1e20
    time = markov.diffusion_exit_time(x[None], s, b, exits[None]).ravel()
    assert time[500] == pytest.approx(truth, rel=0.01)
    np.testing.assert_allclose(markov.chain_exit_time(rates, exits), time, rtol=1e-9)
    density = markov.diffusion_density(x[None], s, b).ravel()
    np.testing.assert_allclose(density[1:-1], stats.norm(0, 0.5**0.5).pdf(x[1:-1]), rtol=0.01)
    np.testing.assert_allclose(markov.chain_density(x, rates), density, rtol=1e-9)


def test_the_chain_has_the_cumulants_of_its_jumps():
    """For b = −x, cumulant n is (σ² if n = 2, + rate × E size ** n) / n."""
    x, size = np.linspace(-8, 14, 441), stats.norm(1, 0.8)
    rates = markov.jump_rates(x, 0.5 + 0 * x, -x, 0.7, 1 + 0 * x, 0.8 + 0 * x)
    mass = markov.chain_density(x, rates) * 0.05
    truth = [0, (0.5 + 0.7 * size.moment(2)) / 2, 0.7 * size.moment(3) / 3]
    np.testing.assert_allclose([mass @ x**n for n in (1, 2, 3)], truth, atol=0.005)


def test_density_and_exit_time_with_jumps():
    def paths(**options):
        return xdiff.simulate(lambda x: -x, 1, jumps=xdiff.Jumps(0.4, stats.norm(0, 2)), **options)

    data = paths(n_paths=100, n_steps=2000, T=60, substeps=2, rng=0)
    results = xdiff.fit(data)
    assert results.jumps.rate > 0
    # A diffusion of the same variance has 0.35 at zero.
    density = results.stationary_density().interp(x=0)
    assert density == pytest.approx(float((abs(data) < 0.1).mean()) / 0.2, rel=0.05)
    assert density.lower < density < density.upper < 1.2 * density
    runs = abs(paths(n_paths=1000, n_steps=5000, T=50, substeps=1, x0=0.0, rng=1)) > 2
    more = 0.5826 * 0.01**0.5
    time = results.mean_exit_time(-2 - more, 2 + more).interp(x=0)
    assert time == pytest.approx(float(runs.idxmax("time").mean()), rel=0.1)


@pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")
@pytest.mark.parametrize(("seed", "sign"), [(0, 1), (1, 1), (7, 1), (1, -1)])
def test_a_price_falls_below_its_lowest_and_keeps_its_sign(seed, sign):
    shocks = np.random.default_rng(seed).standard_normal(2500)
    price = 100 * np.exp(np.cumsum(0.025 * shocks - 0.0016))
    price = sign * price[: price.argmin() + 1]
    future = xdiff.fit(labelled(price, 1)).simulate(2000, 1000, x0=price[-1], rng=0) / price[-1]
    assert future[:, 10].quantile(0.01) == pytest.approx(np.exp(-0.2), abs=0.04)
    assert future.min() >= 0


def test_zero_is_no_wall_for_constant_noise():
    results = xdiff.fit(labelled(3 + ou((3000,), 0.1), 0.1))
    assert results.simulate(500, 5, x0=0.05, rng=0).min() < 0


@pytest.mark.parametrize("n", [200, 5000])
def test_white_noise_surely_has_a_well_of_any_speed(n):
    y = xr.DataArray(np.random.default_rng(0).standard_normal(n), dims="time")
    with pytest.warns(xdiff.ModelWarning, match="too coarse"):
        results = xdiff.fit(y)
    point, linear = results.fixed_points().isel(point=0), results.linearize()
    assert point.probability > 0.98
    assert point.lower < 0 < point.upper
    assert point.relaxation_time_lower == 0
    assert point.relaxation_time_upper < 2
    assert linear.restoring_rate_lower > 0.5
    assert linear.restoring_rate_upper == np.inf


def test_bands_of_speed_hold_the_doubt_on_faint_noise():
    covered = []
    for seed in range(10):
        noise = 0.4 * np.random.default_rng(100 + seed).standard_normal(300)
        results = xdiff.fit(labelled(ou(300, 0.5, seed) + noise, 0.5))
        leaving, linear = results.mean_exit_time(-1, 1).interp(x=0), results.linearize()
        point = results.fixed_points().isel(point=0)
        covered.append(
            [
                leaving.lower < 1.445 < leaving.upper,
                linear.restoring_rate_lower < 1 < linear.restoring_rate_upper,
                point.relaxation_time_lower < 1 < point.relaxation_time_upper,
            ]
        )
    assert (np.mean(covered, axis=0) >= 0.8).all()
