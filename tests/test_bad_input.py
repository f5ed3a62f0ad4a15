"""Each mistake gets an error that names its cause."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from samples import labelled, ou

import xdiff

GOOD = labelled(ou((3, 200)), time=pd.date_range("2000", periods=200))


def with_value(value, paths=GOOD):
    paths = paths.copy()
    paths[1, 50] = value
    return paths


@pytest.mark.parametrize("method", ["likelihood", "ridge"])
@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (GOOD[:, :0], "no data"),
        (GOOD * np.nan, "no data"),
        (GOOD * 0 + 3, "constant"),
        (GOOD[:, :1], "only one time"),
        (GOOD[:1, :5], "Too few"),
        (with_value(np.inf), "infinite"),
        (with_value(-999), "-999.*sentinel"),
        (with_value(1e20).astype("f4"), "sentinel"),
        (with_value(-9999, labelled(ou((3, 100_000)))), "sentinel"),
        (with_value(-np.inf, labelled(ou((3, 100_000)))), "infinite"),
        (GOOD.astype(str), "text"),
        (GOOD + 1j, "complex"),
        (GOOD.values, "DataArray"),
        (xr.DataArray(GOOD.values, dims=("a", "b")), "no time dimension"),
        (GOOD.assign_coords(time=GOOD.time.dt.strftime("%F").values), "cannot be read as a time"),
        (GOOD.assign_coords(time=GOOD.time.dt.strftime("%Y%m%d").values.astype(int)), "undecoded"),
        (GOOD.assign_coords(time=GOOD.time.values[[0, *range(199)]]), "2000-01-01.*drop_dup"),
    ],
)
def test_bad_data(paths, message, method):
    with pytest.raises((ValueError, TypeError), match=message):
        xdiff.fit(paths, method=method)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"basis": "fourrier"}, "Did you mean 'fourier'"),
        ({"method": "lasso"}, "Choose among"),
        ({"method": "projection"}, "does not estimate"),
        ({"method": "ridge", "jumps": True}, "likelihood"),
        ({"method": "kernel", "K": 4}, "bandwidth"),
        ({"dt": 0}, "positive"),
        ({"dt": -1}, "positive"),
        ({"max_gap": "soon"}, "duration"),
        ({"time_unit": "fortnight"}, "unknown"),
        ({"interval": (50, 60)}, "no data"),
        ({"interval": (50, 60), "method": "ridge"}, "no data"),
        ({"interval": (1, -1)}, "a < b"),
        ({"interval": "real"}, "ridge"),
        ({"K": 10**7}, "limit"),
        ({"K": range(1, 10**9)}, "limit"),
        ({"K": 2.5}, "whole number"),
        ({"x": 10**9}, "limit"),
        ({"x": [0, np.nan]}, "finite"),
        ({"time_dim": "tiem"}, "not a dimension"),
        ({"by": "time.saeson"}, "neither a coordinate"),
        ({"by": [1, 2]}, "one label for each"),
        ({"noise": "maybe"}, "True, False or 'auto'"),
        ({"bandwith": 1}, "Unknown argument"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        GOOD.diffusion.fit_sigma2(**options)


def test_one_path_has_no_growing_interval():
    with pytest.raises(ValueError, match="empty for one path"):
        xdiff.fit(GOOD[0], method="ridge", interval="growing")


def test_a_real_value_that_looks_like_a_code_is_kept():
    assert xdiff.fit(with_value(999, GOOD * 10 + 1000)).nobs == 597


def test_dropouts_to_zero_are_named():
    with pytest.raises(ValueError, match=r"value 0 .* sentinel"):
        xdiff.fit((GOOD + 280).where(np.arange(200) % 30 != 7, 0))


@pytest.mark.parametrize("form", ["%Y%j", "%Y%m%d%H%M"])
def test_other_undecoded_dates(form):
    with pytest.raises(ValueError, match="undecoded"):
        xdiff.fit(GOOD.assign_coords(time=GOOD.time.dt.strftime(form).values.astype(int)))


def test_a_nullable_column_is_fine():
    column = GOOD[0].where(np.arange(200) != 5).to_series()
    found, expected = (
        xdiff.fit(each.to_xarray()).sigma2 for each in (column.astype("Float64"), column)
    )
    xr.testing.assert_identical(found, expected)
