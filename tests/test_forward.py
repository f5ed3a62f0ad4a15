"""Densities, simulations and forecasts, against the laws that made the data."""

from datetime import date
from functools import cache

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from samples import labelled, ou
from scipy import stats
from scipy.signal import lfilter
from statsmodels.tsa.arima.model import ARIMA

import xdiff

pytestmark = pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")

RHO, STEP_STD = np.exp(-0.05), np.sqrt(-np.expm1(-0.1) / 2)


def lag_one(values):
    values = np.asarray(values)
    return np.corrcoef(values[..., 1:].ravel(), values[..., :-1].ravel())[0, 1]


def seen_as(kind, size=20_000):
    if kind == "means":
        return labelled(ou(20 * size, 0.01).reshape(-1, 20).mean(1), 0.2)
    return labelled(ou(size) + 0.2 * np.random.default_rng(1).standard_normal(size))


@cache
def clean():
    series = labelled(ou(5000))
    return series, xdiff.fit(series)


@cache
def seasonal():
    """Days with the mean 10 cos, and an anomaly whose shocks have the deviation exp(0.4 sin)."""
    time = pd.date_range("1990", periods=7305)
    angle = 2 * np.pi * np.arange(time.size) / 365.25
    shocks = np.exp(0.4 * np.sin(angle)) * np.random.default_rng(0).standard_normal(time.size)
    series = labelled(10 * np.cos(angle) + lfilter([1], [1, -0.8], shocks), time=time)
    truth = stats.norm(0, np.exp(0.4 * np.sin(angle))).logpdf(shocks)
    return series, xdiff.fit(series, covariates="season"), truth


@cache
def clustered():
    shocks, variance, moves, deviations = (
        np.random.default_rng(0).standard_normal(8000),
        1.0,
        [],
        [],
    )
    for shock in shocks:
        deviations.append(np.sqrt(variance))
        moves.append(deviations[-1] * shock)
        variance = 0.02 + 0.1 * moves[-1] ** 2 + 0.88 * variance
    series = labelled(np.cumsum(moves), 1)
    return series, xdiff.fit(series, covariates="memory"), np.array(deviations)


@cache
def oscillator():
    step = 0.95 * np.array([[np.cos(0.3), np.sin(0.3)], [-np.sin(0.3), np.cos(0.3)]])
    noise = np.array([[1, 0.6], [0.6, 1]])
    shocks = np.random.default_rng(0).multivariate_normal([0, 0], noise, 6000)
    x = shocks.copy()
    for t in range(1, len(x)):
        x[t] += step @ x[t - 1]
    data = xr.Dataset({"T": labelled(x[:, 0], 1), "h": labelled(100 * x[:, 1], 1)})
    truth = stats.multivariate_normal([0, 0], noise).logpdf(shocks) - np.log(100)
    return data, xdiff.fit(data), step, truth


def test_log_densities_are_those_of_the_true_transition():
    series, results = clean()
    found, x = results.loglikeobs(series), series.values
    truth = stats.norm(RHO * x[:-1], STEP_STD).logpdf(x[1:])
    assert np.isnan(found[0])
    assert found[1:].mean() == pytest.approx(truth.mean(), abs=0.002)
    assert np.corrcoef(found[1:], truth)[0, 1] > 0.99


@pytest.mark.parametrize("kind", ["noise", "means"])
def test_the_filter_predicts_as_the_exact_arma_model_does(kind):
    series = seen_as(kind)
    results, exact = xdiff.fit(series), ARIMA(series.values[:4000], order=(1, 0, 1)).fit()
    assert results.loglikeobs(series[:4000]).mean() == pytest.approx(exact.llf / 4000, abs=0.004)
    assert abs(lag_one(results.resid(series)[:-1])) < 0.02
    starts = np.arange(100, 3900, 100)
    found = results.forecast(series, 1, init=series.time[starts], n_paths=2000, rng=0)[:, 0]
    deviation = np.sqrt(exact.params[-1])
    assert np.std(found.mean("member") - exact.predict()[starts + 1]) < 0.08 * deviation
    assert found.std("member").mean() == pytest.approx(deviation, rel=0.04)


@pytest.mark.parametrize("kind", ["noise", "means"])
def test_what_is_observed_looks_like_the_data(kind):
    series = seen_as(kind)
    results = xdiff.fit(series)
    again = results.simulate(40, 2000, rng=0, observed=True)
    assert again.std() == pytest.approx(series.values.std(), rel=0.04)
    assert np.diff(again).std() == pytest.approx(np.diff(series).std(), rel=0.02)
    assert lag_one(np.diff(again)) == pytest.approx(lag_one(np.diff(series)), abs=0.02)
    assert results.simulate(40, 2000, rng=0).var() == pytest.approx(0.5, rel=0.12)


@pytest.mark.parametrize("law", [stats.skewnorm(-2.5), stats.t(5)])
def test_shocks_keep_their_skew_and_tails(law):
    shocks = law.rvs(20_000, random_state=0)
    series = labelled(lfilter([1], [1, -0.65], shocks - law.mean()), 1)
    results = xdiff.fit(series)
    assert results.loglikeobs(series).mean() == pytest.approx(law.logpdf(shocks).mean(), abs=0.004)
    again, chances = results.simulate(20, 10_000, rng=0, observed=True), [0.001, 0.1, 0.9, 0.999]
    np.testing.assert_allclose(np.quantile(again, chances), np.quantile(series, chances), rtol=0.1)


def test_the_density_with_jumps_is_mertons():
    rng = np.random.default_rng(0)
    shocks = rng.standard_normal(20_000) + (rng.random(20_000) < 0.01) * rng.normal(0, 8, 20_000)
    series = labelled(lfilter([1], [1, -0.95], shocks), 1)
    truth = np.log(0.99 * stats.norm.pdf(shocks) + 0.01 * stats.norm(0, 65**0.5).pdf(shocks))
    assert xdiff.fit(series).loglikeobs(series).mean() == pytest.approx(truth.mean(), abs=0.003)


def test_the_season_runs_on():
    series, results, truth = seasonal()
    assert results.loglikeobs(series).mean() == pytest.approx(truth.mean(), abs=0.005)
    again = results.simulate(400, 365, start="2031-01-01", rng=0)
    assert again.time[-1] == np.datetime64("2032-01-01")
    april, july, october = (again.sel(time=f"2031-{month}-02") for month in ("04", "07", "10"))
    assert july.mean() == pytest.approx(-10, abs=0.5)
    assert april.std() / october.std() == pytest.approx(np.exp(0.8), rel=0.15)
    held = results.simulate(200, 300, at={"season": 0.5}, rng=0)
    assert held.isel(time=-1).mean() == pytest.approx(-10, abs=0.6)


def test_a_forecast_is_labelled_and_uses_only_the_past():
    series, results, _ = seasonal()
    found = results.forecast(series, 5, init="2000-03-30", n_paths=50, rng=0)
    assert found.sizes == {"init": 1, "lead": 5, "member": 50}
    assert found.valid_time[0, -1] == np.datetime64("2000-04-04")
    past = series.sel(time=slice("2000-03-30"))
    for history in (past, past.to_series(), past[-1:]):
        xr.testing.assert_allclose(results.forecast(history, 5, n_paths=50, rng=0), found)
    xr.testing.assert_allclose(results.forecast(past.to_dataset(), 5, n_paths=50, rng=0).X, found)
    assert results.forecast(series, 1, init=slice("2000-01", "2000-02")).sizes["init"] == 60


def test_members_differ_in_their_parameters():
    series = labelled(np.random.default_rng(0).standard_normal(60).cumsum(), 1)
    results = xdiff.fit(series)
    fixed = results.simulate(4000, 30, x0=float(series[-1]), rng=0)[:, -1]
    assert results.forecast(series, 30, n_paths=4000, rng=0)[0, -1].std() > 1.08 * fixed.std()


def test_the_memory_runs_on():
    series, results, deviations = clustered()
    truth = stats.norm(0, deviations[1:]).logpdf(np.diff(series)).mean()
    assert results.loglikeobs(series).mean() == pytest.approx(truth, abs=0.01)
    starts = np.arange(100, 7900, 50)
    spread = results.forecast(series, 1, init=starts, n_paths=500, rng=0).std("member")[:, 0]
    assert np.corrcoef(spread, deviations[starts + 1])[0, 1] > 0.9
    moves = np.diff(results.simulate(20, 3000, rng=0))
    assert lag_one(np.abs(moves)) == pytest.approx(lag_one(np.abs(np.diff(series))), abs=0.08)
    with pytest.raises(ValueError, match="memory"):
        results.simulate(1, 5, dt=3)


@pytest.mark.parametrize("seed", [0, 2])
def test_a_rally_that_grows_calm_does_not_tie_volatility_to_the_price(seed):
    deviations = np.r_[np.geomspace(2, 0.5, 1200), np.full(600, 2.0)]
    moves = 0.3 + deviations * np.random.default_rng(seed).standard_normal(deviations.size)
    series = labelled(np.cumsum(moves), 1)
    found = xdiff.fit(series[:1200], covariates="memory").loglikeobs(series)
    truth = stats.norm(0.3, deviations).logpdf(moves)
    assert found[1300:].mean() == pytest.approx(truth[1300:].mean(), abs=0.1)


def test_with_memory_jumps_are_small_in_calm_times():
    rng, size = np.random.default_rng(0), 12_000
    deviations = np.exp(1.2 * np.sin(2 * np.pi * np.arange(size) / 1500))
    shocks = rng.standard_normal(size) + 8 * (rng.random(size) < 0.01) * rng.standard_normal(size)
    series = labelled(np.cumsum(deviations * shocks), 1)
    results = xdiff.fit(series, covariates="memory", jumps=True)
    calm = np.flatnonzero(deviations < 0.33)[100::20]
    moves = (
        results.forecast(series, 1, init=calm, n_paths=500, rng=0)[:, 0] - series.values[calm, None]
    )
    found = np.quantile(np.abs(moves) / deviations[calm, None], 0.9)
    assert found == pytest.approx(np.quantile(np.abs(shocks), 0.9), rel=0.3)


def test_several_variables():
    data, results, step, truth = oscillator()
    assert results.loglikeobs(data[["h", "T"]]).mean() == pytest.approx(truth.mean(), abs=0.004)
    assert results.resid(data).std().to_dataarray().values == pytest.approx([1, 1], abs=0.02)
    first = results.simulate(20_000, 1, x0={"T": 3, "h": -200}, rng=0).isel(time=1)
    assert [first["T"].mean(), first.h.mean() / 100] == pytest.approx(step @ [3, -2], abs=0.06)
    assert xr.corr(first["T"], first.h) == pytest.approx(0.6, abs=0.03)
    mean = results.forecast(data, 4, n_paths=4000, rng=0).isel(init=0, lead=-1).mean()
    expected = np.linalg.matrix_power(step, 4) @ [data["T"][-1], data.h[-1] / 100]
    assert [mean["T"], mean.h / 100] == pytest.approx(expected, abs=0.2)
    with pytest.raises(ValueError, match="variables"):
        results.resid(data["T"])


def test_a_driver_needs_its_future():
    rng = np.random.default_rng(0)
    wind = rng.standard_normal(4000)
    series = labelled(lfilter([1], [1, -0.9], np.roll(wind, 1) + rng.standard_normal(4000)), 1)
    series = series.assign_coords(wind=("time", wind))
    results = xdiff.fit(series, covariates="wind")
    assert results.resid(series).std() == pytest.approx(1, abs=0.03)
    assert results.simulate(200, 80, at={"wind": 0.5}, rng=0)[:, -1].mean() == pytest.approx(
        5, abs=0.7
    )
    found = results.forecast(series, 3, init=[100], at={"wind": series.wind}, rng=0).mean("member")
    expected = lfilter([1], [1, -0.9], [float(series[100]), *wind[100:103]])[1:]
    assert found[0].values == pytest.approx(expected, abs=0.3)
    for ask in (lambda: results.forecast(series, 3), lambda: results.simulate(1, 3)):
        with pytest.raises(ValueError, match="at="):
            ask()
    with pytest.raises(ValueError, match="wind"):
        results.loglikeobs(series.drop_vars("wind"))


def test_an_angle_stays_on_its_circle():
    moves = 5 + 20 * np.random.default_rng(0).standard_normal(4000)
    series = labelled(moves.cumsum() % 360, 1)
    results = xdiff.fit(series, period=360)
    assert results.loglikeobs(series).mean() == pytest.approx(
        -stats.norm(0, 20).entropy(), abs=0.03
    )
    again = results.simulate(20, 500, rng=0)
    assert 0 <= again.min() < again.max() < 360
    assert ((np.diff(again) + 180) % 360 - 180).mean() == pytest.approx(5, abs=1)


def test_groups_take_turns_in_a_forecast():
    time = pd.date_range("1990", periods=6000)
    scale = np.where(time.month.isin([6, 7, 8]), 3, 1)
    shocks = scale * np.random.default_rng(0).standard_normal(time.size)
    series = labelled(lfilter([1], [1, -0.7], np.roll(shocks, 1)), time=time)
    found = xdiff.fit(series, by="time.season").forecast(series, 20, init="2000-05-22", rng=0)
    assert found.std("member")[0, [7, 19]].values == pytest.approx([1.4, 4.2], rel=0.15)


def test_each_cell_and_path_has_its_own_forecast():
    grid = xr.DataArray(ou((3, 2, 2000)), {"site": [1, 2, 3]}, ("site", "member", "time"))
    grid = grid * xr.DataArray([1, 10, np.nan], dims="site")
    found = xdiff.fit(grid).forecast(grid, 2, rng=0)
    assert found.dims == ("site", "member", "init", "lead", "member_")
    first = found.isel(init=0, lead=0)
    assert first.std("member_")[:2, 0].values == pytest.approx([STEP_STD, 10 * STEP_STD], rel=0.1)
    assert first.mean("member_")[0].values == pytest.approx(RHO * grid[0, :, -1].values, abs=0.04)
    assert first[2].isnull().all()


@pytest.mark.parametrize("method", ["resid", "loglikeobs"])
def test_chunks_and_blocks_do_not_show(method):
    series, results, _ = clustered()
    long = labelled(np.tile(np.diff(series), (2, 5)).cumsum(1), 1)
    long[0, 4990:5003] = np.nan

    def refuse(*args, **kwargs):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        lazy = getattr(results, method)(long.chunk(time=5000, path=1))
    xr.testing.assert_allclose(lazy.compute(), getattr(results, method)(long), atol=1e-5)


def test_a_few_days_of_a_six_day_market():
    time = pd.date_range("2000", periods=3500)
    time = time[time.day_of_week != 4]
    series = labelled(ou(time.size), time=time)
    results = xdiff.fit(series, time_unit="year")
    np.testing.assert_allclose(results.resid(series[:8])[:7], results.resid(series)[:7], rtol=1e-3)


@pytest.mark.parametrize(("season", "words"), [(6, "fraction of the year"), (np.nan, "missing")])
def test_a_clock_is_held_within_its_cycle(season, words):
    with pytest.raises(ValueError, match=words):
        seasonal()[1].simulate(1, 5, at={"season": season})


def test_time_also_goes_by_the_name_of_its_coordinate():
    series = clean()[0].rename(time="age")
    results = xdiff.fit(series, time_dim="age", covariates="time")
    assert results.test("age").pvalue == results.test("time").pvalue
    own, keyword = (results.forecast(series, 2, at={key: 9.0}, rng=0) for key in ("age", "time"))
    xr.testing.assert_equal(own, keyword)


def test_data_in_other_units_are_refused():
    series = clean()[0].assign_attrs(units="°C")
    wind = series.copy(data=ou(series.size)[::-1]).rename("wind").assign_attrs(units="m/s")
    results = xdiff.fit(series, covariates=wind)
    respelled = series.assign_attrs(units="degC").assign_coords(
        wind=wind.assign_attrs(units="m s-1")
    )
    assert results.loglikeobs(respelled)[1:].notnull().all()
    with pytest.raises(ValueError, match="fitted in '°C', and these data are in 'K'"):
        results.forecast(respelled.assign_attrs(units="K"), 1)
    with pytest.raises(ValueError, match="'wind' was fitted in 'm/s'"):
        results.loglikeobs(series.assign_coords(wind=wind.assign_attrs(units="knot")))
    with pytest.raises(ValueError, match="where the forecast starts"):
        results.forecast(series, 2, at={"wind": [0.0, 1.0]})


def test_bad_forecasts_are_refused():
    series, results = clean()
    for options, words in [
        ({"init": slice(None), "n_paths": 10**8}, "too large"),
        ({"init": -1.0}, "history's times"),
        ({"at": {"wind": 1}}, "wind"),
        ({"n_paths": 0}, "n_paths"),
    ]:
        with pytest.raises(ValueError, match=words):
            results.forecast(series, 20, **options)


@pytest.mark.parametrize("deviations", [1.5, 3, -4.5])
def test_the_return_period_is_that_of_the_sampled_process(deviations):
    results, rho = xdiff.fit(labelled(ou(100_000, 0.4), 0.4), model="ou"), np.exp(-0.4)
    u = np.linspace(abs(deviations) - 8, abs(deviations), 4001)
    crossing = stats.norm.pdf(u) * stats.norm(rho * u, np.sqrt(1 - rho**2)).sf(abs(deviations))
    truth, found = 0.4 / np.trapezoid(crossing, u), results.return_period(deviations * 0.5**0.5)
    assert float(found) == pytest.approx(truth, rel=0.3 if abs(deviations) > 2 else 0.05)
    assert truth / 3 < found.lower < found < found.upper < 3 * truth


def test_the_return_period_under_a_trend_is_that_of_the_last_time():
    series = labelled(ou(20_000, 0.4) + np.linspace(-3, 0, 20_000), 0.4)
    steady = xdiff.fit(labelled(ou(20_000, 0.4), 0.4)).return_period(1.0)
    found = xdiff.fit(series, covariates="time").return_period(1.0)
    assert float(found) == pytest.approx(float(steady), rel=0.25)


@pytest.mark.parametrize(("frequency", "in_a_year"), [("W-FRI", 52.2), ("BME", 12)])
def test_a_daily_market_forecasts_a_coarser_history_at_its_own_step(frequency, in_a_year):
    days = pd.bdate_range("2000", periods=5000)
    moves = 0.2 / np.sqrt(252) * np.random.default_rng(0).standard_normal(days.size)
    prices = pd.Series(moves.cumsum(), days)
    results, history = xdiff.fit(prices, time_unit="year"), prices.asfreq(frequency)
    spread = results.forecast(history, 1, n_paths=4000, rng=0).std()
    assert float(spread) == pytest.approx(0.2 / np.sqrt(in_a_year), rel=0.1)
    assert float(results.resid(history).std()) == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("covariates", [None, "time"])
def test_a_random_walk_has_no_return_period(covariates):
    series = labelled(np.random.default_rng(0).standard_normal(2000).cumsum(), 1)
    with pytest.raises(ValueError, match="random walk"):
        xdiff.fit(series, covariates=covariates).return_period(10)


def test_memory_of_uneven_data_runs_on_at_their_usual_step():
    times = np.cumsum(np.random.default_rng(0).choice([1, 1, 1, 2, 3], 1500))
    series = labelled(ou(5000, 0.1), 1)[times]
    paths = xdiff.fit(series, covariates="memory").simulate(200, 5, rng=0)
    assert float(paths.diff("time").var()) == pytest.approx(1 - np.exp(-0.1), rel=0.2)


def test_the_fan_chart_shows_the_ensemble():
    data, results, *_ = oscillator()
    found = results.forecast(data, 6, n_paths=101, rng=0)
    figure = results.plot_forecast(found, data)
    assert len(figure.axes) == 2
    median = figure.axes[1].lines[-1].get_ydata()
    np.testing.assert_allclose(median[1:], found.h.median("member")[0])


def test_volatility_beyond_the_levels_seen_is_followed():
    series, results, _ = clustered()
    wild = 10 * series[:2000]
    assert results.resid(wild)[300:].std() == pytest.approx(1, abs=0.25)
    spread = results.forecast(wild, 1, init=wild.time[300::20], n_paths=200, rng=0).std("member")
    assert spread.mean() == pytest.approx(np.diff(wild).std(), rel=0.3)


@pytest.mark.parametrize("span", [1, 10], ids=["snapshots", "means"])
@pytest.mark.parametrize("seed", range(3))
def test_collinear_variables_are_fitted_as_their_modes_are(span, seed):
    rng, rates = np.random.default_rng(seed), [0.02, 0.2, 0.6]
    fine = [lfilter([1], [1, -np.exp(-k / 10)], rng.normal(size=20_000)) for k in rates]
    modes = pd.DataFrame(np.reshape(fine, (3, -1, 10))[..., :span].mean(2).T, columns=list("abc"))
    # A yield curve's level, slope and curvature.
    loadings = np.array([[1, 0.2, 0.03], [1, 0, -0.05], [1, -0.2, 0.03]])
    curve = modes.dot(loadings.T).set_axis(modes.columns, axis=1)
    of_modes, of_curve = (xdiff.fit(each, model="linear") for each in (modes, curve))
    np.testing.assert_allclose(of_curve.linearize().restoring_rate, rates, rtol=0.35)
    loss = of_modes.loglikeobs(modes) - of_curve.loglikeobs(curve) - np.linalg.slogdet(loadings)[1]
    assert abs(loss.mean()) < 0.12


def test_a_dimension_named_period_keeps_its_name():
    values = np.random.default_rng(0).normal(size=(2, 2, 300))
    states = xr.DataArray(lfilter([1], [1, -0.8], values), dims=("mode", "period", "time"))
    results = xdiff.fit(states.assign_coords(period=[1, 2]), variable_dim="mode", model="linear")
    for found in (results.linearize(), results.fixed_points()):
        assert found.period.values.tolist() == [1, 2]
        assert (found.period__lower <= found.period_).all()


@pytest.mark.parametrize("seed", [3, 4, 5])
def test_a_rally_that_calmed_is_ready_for_the_next_storm(seed):
    deviations = np.r_[np.geomspace(2, 0.5, 1200), np.full(600, 2.0)]
    moves = 0.3 + deviations * np.random.default_rng(seed).standard_normal(1800)
    series = labelled(moves.cumsum(), 1)
    found = xdiff.fit(series[:1200], covariates="memory").loglikeobs(series)
    assert (found - stats.norm(0.3, deviations).logpdf(moves))[1300:].mean() > -0.1


@pytest.mark.parametrize("covariates", [None, "time"])
def test_new_data_may_hold_no_sentinel(covariates):
    series = labelled(ou(500, 0.2))
    results = xdiff.fit(series, covariates=covariates)
    for coded in (series.where(series.time != series.time[k], -999.0) for k in (-1, 300)):
        for use in (results.resid, results.loglikeobs, lambda data: results.forecast(data, 3)):
            with pytest.raises(ValueError, match="-999"):
                use(coded)
    with pytest.raises(ValueError, match="-999"):
        results.loglikeobs(coded.chunk(time=200)).compute()
    # A value is judged among the new data, which may have wandered that far.
    assert results.resid(series - series.max() + 99.9)[:-1].notnull().all()


def test_a_new_driver_may_hold_no_sentinel():
    series = labelled(ou(500, 0.2)).assign_coords(wind=("time", ou(500, 0.2, seed=1)))
    coded = series.assign_coords(wind=series.wind.where(series.time != series.time[300], -999.0))
    with pytest.raises(ValueError, match=r"'wind'.*-999"):
        xdiff.fit(series, covariates="wind").loglikeobs(coded)


def test_one_row_is_a_history_whatever_its_time_is_called():
    series = labelled(ou(300, 0.2), time=pd.date_range("2000", periods=300))
    results, last = xdiff.fit(series), series[-1:].rename(time="when")
    expected = results.forecast(series, 3, n_paths=10, rng=0)
    for history in (last, last[0], last.to_series(), last.to_series().rename_axis(None)):
        found = results.forecast(history, 3, n_paths=10, rng=0)
        assert_allclose(found, expected)
        assert (found.valid_time.values == expected.valid_time.values).all()


def test_numbered_components_keep_their_numbers_in_every_result():
    modes = xr.DataArray(ou((2, 300), 0.2), {"mode": [2, 1]}, ("mode", "time"))
    results = xdiff.fit(modes, variable_dim="mode", model="linear")
    results = (
        results.sigma2,
        results.linearize(),
        results.fixed_points(),
        results.predict(modes),
        results.simulate(1, 2),
        results.forecast(modes, 2, n_paths=2),
    )
    assert [each["variable"].values.tolist() for each in results] == [[2, 1]] * len(results)


@pytest.mark.parametrize("among_nan", [False, True])
def test_the_return_period_is_that_of_uneven_steps(among_nan):
    rng = np.random.default_rng(0)
    places = np.ceil(rng.lognormal(1.5, 1.3, 20_000)).astype(int).cumsum()
    fine = labelled(ou(places[-1] + 1, 0.02), 0.02)
    series = fine[places]
    counted = 0.02 * places[-1] / np.sum((series.values[:-1] <= 0.7) & (series.values[1:] > 0.7))
    found = xdiff.fit(series.reindex_like(fine) if among_nan else series).return_period(0.7)
    assert float(found) == pytest.approx(counted, rel=0.1)


def test_memory_of_returns_counts_a_storm_once():
    returns = clustered()[0].diff("time")
    results = xdiff.fit(returns[:3000], covariates="memory")
    spreads = results.forecast(returns, 500, n_paths=160, rng=0).std("lead") / returns.std()
    assert 0.5 < spreads.median() < spreads.quantile(0.9) < 3
    assert spreads.max() < 1000


def autoregression(n, persistence, seed=0):
    """With a variance of 1."""
    shocks = np.random.default_rng(seed).standard_normal(n + 200) * np.sqrt(1 - persistence**2)
    return xr.DataArray(lfilter([1], [1, -persistence], shocks)[200:], dims="time")


@pytest.mark.parametrize(
    ("n", "persistence", "arguments"),
    [(2000, 0, {}), (2000, 0, {"model": "ou"}), (60, 0.5, {}), (60, 0.5, {"covariates": "time"})],
)
def test_no_member_runs_away(n, persistence, arguments):
    y = autoregression(n, persistence, seed=1)
    spread = xdiff.fit(y, **arguments).forecast(y, 30, rng=0).std("member")
    assert 0.6 < spread.min() / y.std() < spread.max() / y.std() < 2


def test_means_are_filtered_where_the_noise_changes_fast():
    phase, rng = np.arange(30_000) / 120, np.random.default_rng(0)
    shocks = (1 + 0.7 * np.sin(2 * np.pi * phase)) * rng.standard_normal(phase.size)
    y = xr.DataArray(lfilter([1], [1, -0.995], shocks).reshape(-1, 10).mean(1), dims="time")
    z = xdiff.fit(y, covariates=xdiff.Cycle(12), averaged=True).resid(y)
    assert_allclose(np.nanstd(z.values.reshape(-1, 12), axis=0), 1, atol=0.15)


def price_fit():
    moves = 0.2 / np.sqrt(252) * np.random.default_rng(1).standard_normal(3000)
    price = pd.Series(100 * np.exp(moves.cumsum()), pd.bdate_range("2000-01-03", periods=3000))
    return price, xdiff.fit(price, model="gbm", time_unit="year")


@pytest.mark.parametrize("factor", [0.01, 1000])
def test_a_familys_formula_holds_far_from_its_data(factor):
    price, results = price_fit()
    scaled = results.loglikeobs(factor * price).mean() + np.log(factor)
    assert scaled == pytest.approx(results.loglikeobs(price).mean().item(), abs=0.005)
    paths = results.simulate(2000, 1, x0=100 * factor, rng=0)
    assert np.log(paths[:, 1]).std() * np.sqrt(252) == pytest.approx(0.2, rel=0.1)


def test_a_step_is_read_on_the_records_calendar():
    results = price_fit()[1]
    assert results.simulate(1, 1, dt="1D").time[1] == pytest.approx(1 / 252)
    assert results.simulate(1, 1, dt=1, start="2021-01-04").time[1].dt.date == date(2022, 1, 4)
    months = xr.date_range("2000", periods=600, freq="MS", calendar="360_day", use_cftime=True)
    results = xdiff.fit(autoregression(600, 0.8).assign_coords(time=months), time_unit="year")
    assert results.simulate(1, 1, dt="1D").time[1] == pytest.approx(1 / 360)


def test_a_strong_season_is_no_fault_of_the_basis():
    y = 0.5 * autoregression(6000, 0.85) + 3 * np.cos(2 * np.pi * np.arange(6000) / 12 - 1.2)
    assert "can hold" not in str(xdiff.fit(y, covariates=xdiff.Cycle(12)).summary())


def test_a_growth_rate_has_no_bias_of_a_short_record():
    results = price_fit()[1]
    mu, error = (each.sel(param="mu").item() for each in (results.params, results.bse))
    band = results.linearize()[["jacobian_lower", "jacobian_upper"]].to_array()
    assert_allclose(band, [mu - 1.96 * error, mu + 1.96 * error], atol=0.2 * error)


def test_strong_noise_is_observed_at_its_size():
    y = autoregression(4000, 0.99, seed=2) + 0.85 * np.random.default_rng(9).standard_normal(4000)
    results = xdiff.fit(y)
    assert results.resid(y).std() == pytest.approx(1, abs=0.05)
    paths = results.simulate(20, 500, observed=True, rng=0)
    assert paths.diff("time").std() == pytest.approx(np.diff(y).std(), rel=0.05)


def test_doubt_about_noise_does_not_widen_a_forecast():
    y = autoregression(800, 0.9, seed=3) + 1.3 * np.random.default_rng(102).standard_normal(800)
    for covariates in (None, xdiff.Cycle(12)):
        forecast = xdiff.fit(y[:300], covariates=covariates).forecast(y[:300], 1, rng=0)
        assert forecast.std() / y.std() == pytest.approx(1, abs=0.4)
