import numpy as np
import pytest
from scipy import stats

import xdiff


def test_weak_order_one():
    # For dX = −2X dt + X dW / 2 from 1: E[X] = exp(−2) and E[X²] = exp(−3.75) at time 1.
    def misses(substeps):
        settings = {"n_paths": 400_000, "n_steps": 1, "x0": 1.0, "substeps": substeps, "rng": 0}
        end = xdiff.simulate(lambda x: -2 * x, lambda x: x / 2, **settings).values[:, -1]
        return np.abs([end.mean() - np.exp(-2), np.mean(end**2) - np.exp(-3.75)])

    np.testing.assert_allclose(np.log2(misses(16) / misses(32)), 1, atol=0.15)


def test_seeded_and_labelled():
    first, second, other = (
        xdiff.simulate(0, 1, n_paths=2, n_steps=4, T=2, rng=s) for s in (0, 0, 1)
    )
    assert first.identical(second)
    assert not first.equals(other)
    assert first.dims == ("path", "time")
    np.testing.assert_allclose(first.time, [0, 0.5, 1, 1.5, 2])


def test_jumps_are_centred():
    jumps = xdiff.Jumps(3.0, stats.expon(0, 0.5), gamma=2.0)
    end = xdiff.simulate(0, 0, n_paths=100_000, n_steps=2, jumps=jumps, rng=0)[:, -1]
    assert end.mean() == pytest.approx(0, abs=0.03)
    assert end.var() == pytest.approx(3 * 0.5 * 4, rel=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_paths": 0}, "positive"),
        ({"T": -1}, "positive"),
        ({"n_steps": 10**10}, "limit"),
        ({"x0": 9.0}, "blew up"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ValueError, match=message):
        xdiff.simulate(lambda x: x**3, 1, **{"n_paths": 2, "n_steps": 10} | options)
