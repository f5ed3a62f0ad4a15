"""What the sample of a long record does not show, or shows by luck, counts all the same."""

import numpy as np
import pytest
import xarray as xr
from samples import ou
from scipy.signal import lfilter

import xdiff

pytestmark = pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")

SIZE, SPELL = 600_000, 6000
SHOCKS = np.random.default_rng(3).standard_normal(SIZE)
#: σ² and the rate of the diffusion whose steps are 0.95 x + a standard shock.
SIGMA2, RATE = 1.052, 0.0513
#: Where something starts, and the chunks. The sample meets the first and the third place.
anywhere = pytest.mark.parametrize(
    ("start", "chunk"), [(100, None), (5000, None), (301_000, 77_777), (593_000, 77_777)]
)


def relaxing(shocks):
    return lfilter([1], [1, -0.95], shocks)


def fit(values, chunk=None, **options):
    paths = xr.DataArray(values, dims=("path", "time")[-values.ndim :])
    return xdiff.fit(paths.chunk(time=chunk) if chunk else paths, **options)


def scaled(start, factor):
    shocks = SHOCKS.copy()
    shocks[start : start + SPELL] *= factor
    return shocks


@anywhere
def test_a_crisis_has_its_own_variance(start, chunk):
    found = fit(relaxing(scaled(start, 15)), chunk, x=[0, 45, 75])
    assert found.sigma2.values == pytest.approx([1.15, 225 * SIGMA2, 225 * SIGMA2], rel=0.2)


@anywhere
def test_a_far_well_is_found(start, chunk):
    values = relaxing(SHOCKS)
    values[start : start + SPELL] += 200 * -np.expm1(-RATE * np.arange(SPELL))
    values[start + SPELL : start + SPELL + 10] = np.nan
    found = fit(values, chunk, x=[0, 197, 203])
    assert found.drift.values == pytest.approx([0, 3 * RATE, -3 * RATE], abs=0.05)
    assert found.sigma2.values == pytest.approx(SIGMA2, rel=0.15)


@pytest.mark.parametrize("member", [0, 3, 199])
def test_a_well_may_be_in_any_member(member):
    values = ou((200, 2000)) * 20**0.5
    values[member, 500:] += 200 * -np.expm1(-0.05 * np.arange(1500))
    assert fit(values, x=[197, 203]).drift.values == pytest.approx([0.15, -0.15], abs=0.08)


@anywhere
def test_a_burst_of_jumps_is_counted(start, chunk):
    shocks = SHOCKS.copy()
    shocks[start : start + SPELL : 30] += 15 * np.sign(SHOCKS[:200])
    found = fit(relaxing(shocks), chunk, x=[0]).sigma2
    assert found.item() == pytest.approx(SIGMA2, rel=0.02)
    assert found.jump_variance.mean().item() == pytest.approx(200 * 15**2 / SIZE, rel=0.5)


@anywhere
@pytest.mark.parametrize(
    ("value", "every", "cause"),
    [(0, 7, "value 0"), (-999, SPELL, "-999"), (np.inf, SPELL, "infinite")],
)
def test_bad_values_are_named(start, chunk, value, every, cause):
    values = 280 + relaxing(SHOCKS)
    values[start : start + SPELL : every] = value
    with pytest.raises(ValueError, match=cause):
        fit(values, chunk)


@anywhere
@pytest.mark.parametrize("variables", [1, 2])
def test_a_record_that_is_nearly_all_absent(start, chunk, variables):
    data = xr.Dataset({"a": ("time", relaxing(SHOCKS)), "b": ("time", relaxing(SHOCKS[::-1]))})
    data = data[["a", "b"][-variables:]]
    data["b"][:start] = data["b"][start + SPELL :] = np.nan
    found = xdiff.fit(data.chunk(time=chunk) if chunk else data)
    assert found.sigma2.nobs == SPELL - 1


def test_the_diagnostics_do_not_depend_on_where_a_spell_lies():
    passed = [fit(scaled(start, 6).cumsum()).diagnostics.passed for start in (100, 5000, 301_000)]
    assert not any(each.sel(test="volatility_clustering") for each in passed)


def test_groups_that_the_sample_misses_get_their_own_scale():
    group, scale = np.arange(300_000) // 1000, np.exp(np.random.default_rng(0).normal(0, 0.7, 300))
    found = fit(relaxing(SHOCKS[:300_000] * np.roll(scale[group], 1)), by=group, x=[0.0]).sigma2
    assert np.mean(np.abs(found.values.ravel() / (SIGMA2 * scale**2) - 1) < 0.3) >= 0.98


@pytest.mark.parametrize("member", [0, 22, 199])
def test_a_wall_may_stop_any_member(member):
    values = 10 + 0.1 * relaxing(SHOCKS).reshape(300, -1)
    values[member] -= np.linspace(0, 3, 2000)
    stop = np.argmax(values[member] < 8)
    values[member, stop:] = 8
    saved = fit(values).to_dataset()
    assert (saved.fit_wall, saved.fit_n_stuck) == (8, 1999 - stop)
