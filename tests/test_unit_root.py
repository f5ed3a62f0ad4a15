"""The law of a restoring rate's t statistic, against least squares on exact paths."""

import numpy as np
import pytest
from samples import ou
from statsmodels.tsa.adfvalues import mackinnonp

from xdiff._results.unit_root import no_pull_pvalue, rate_interval, t_law, walk_pvalue


def least_squares(paths):
    """κ̂ and its standard error from (run, path, time), with steps of 1 and a common mean."""
    x, change = (each.reshape(len(paths), -1) for each in (paths[..., :-1], np.diff(paths)))
    x = x - x.mean(1, keepdims=True)
    slope = -(x * change).sum(1) / (x * x).sum(1)
    error = (change + slope[:, None] * x).std(1) / np.sqrt((x * x).sum(1))
    return -np.log1p(-slope), error / (1 - slope)


@pytest.mark.parametrize("n_paths", [1, 2, 10])
@pytest.mark.parametrize("c", [0, 2, 10, 50])
def test_each_limit_misses_as_often_as_it_should(c, n_paths):
    shape, rate = (1500, n_paths, 101), c / 100
    paths = ou(shape, rate) if c else np.random.default_rng(0).standard_normal(shape).cumsum(-1)
    lower, upper = rate_interval(*least_squares(paths), 100, n_paths, step=1)
    assert np.mean(lower > rate) == pytest.approx(0.025, abs=0.015)
    # One walk's t has a longer tail than the normal on the explosive side.
    assert 0.01 < np.mean(upper < rate) < 0.05


def test_the_pvalue_of_one_path_is_dickey_and_fullers():
    t = np.array([1.0, 2.0, 2.57, 2.86, 3.43])
    np.testing.assert_allclose(no_pull_pvalue(t, 1.0), [mackinnonp(-each) for each in t], atol=0.02)
    np.testing.assert_allclose(walk_pvalue(t), [mackinnonp(-each) for each in t], rtol=0.05)


def test_the_interval_agrees_with_the_test():
    rate = np.linspace(-1, 5, 200)
    lower, upper = rate_interval(rate, 1.0, 3.0)
    np.testing.assert_array_equal(lower > 0, no_pull_pvalue(rate, 1.0) < 0.025)
    assert (lower < upper).all()


def test_much_data_gives_the_normal_interval():
    assert t_law(0, np.inf) == (0, 1)
    np.testing.assert_allclose(rate_interval(1.0, 0.1, 1e8), [0.804, 1.196], atol=1e-3)


def test_independent_values_have_no_fastest_rate():
    lower, upper = rate_interval(4.0, 2.5, 500, step=1)
    assert 2 < lower < 4
    assert upper == np.inf
