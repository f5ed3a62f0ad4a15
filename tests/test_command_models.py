"""The command with several variables, covariates, families and forecasts."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from samples import ou

import xdiff
from _xdiff_command import main
from xdiff._cli.messages import in_flags

pytestmark = pytest.mark.filterwarnings("ignore::xdiff.ModelWarning")

DATA = xr.Dataset(
    {name: ("time", row) for name, row in zip(("T", "h", "wind"), ou((3, 720)), strict=True)},
    {"time": pd.date_range("1950", periods=720, freq="MS")},
)
DRIVEN = DATA.set_coords("wind")["T"]


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_netcdf("a.nc")


def run(line):
    assert main(line.split()) == 0


def fitted(line):
    run(f"fit {line} -o fit.nc")
    return xdiff.open_results("fit.nc")


@pytest.mark.parametrize(
    ("flags", "data", "options"),
    [
        ("--var h,T", DATA[["h", "T"]], {}),
        ("--var T,h --model linear", DATA[["T", "h"]], {"model": "linear"}),
        ("--var T --model ou", DATA["T"], {"model": "ou"}),
        ("--var T --covariates season,time", DATA["T"], {"covariates": ["season", "time"]}),
        ("--var T --covariates wind", DRIVEN, {"covariates": "wind"}),
    ],
)
def test_flags_reach_the_fit(flags, data, options):
    found, expected = fitted(f"a.nc {flags}"), xdiff.fit(data, **options)
    assert found.names == expected.names
    xr.testing.assert_allclose(found.sigma2, expected.sigma2)


def test_an_angle():
    angle = (100 * DATA["T"] % 50).rename("angle")
    angle.to_netcdf("b.nc")
    found = fitted("b.nc --period 50")
    xr.testing.assert_allclose(found.sigma2, xdiff.fit(angle, period=50).sigma2)


def test_a_dimension_of_variables():
    modes = DATA.to_dataarray("mode", "pcs").assign_coords(mode=[1, 2, 3])
    modes.to_netcdf("b.nc")
    results = fitted("b.nc --variable-dim mode --model linear")
    assert results.names == ("1", "2", "3")
    run("forecast fit.nc b.nc --n-steps 2 --n-paths 5 --seed 1 -o out.nc")
    expected = results.forecast(modes, 2, n_paths=5, rng=1)
    xr.testing.assert_allclose(xr.load_dataarray("out.nc"), expected)


def test_simulate_from_a_date():
    results = fitted("a.nc --var T --covariates season")
    run("simulate fit.nc --n-paths 3 --n-steps 24 --start 2030-07-01 --observed --seed 2 -o out.nc")
    expected = results.simulate(3, 24, rng=2, start="2030-07-01", observed=True)
    xr.testing.assert_allclose(xr.load_dataarray("out.nc"), expected)


def test_simulate_from_a_state_of_two_variables():
    fitted("a.nc --var T,h --model linear")
    run("simulate fit.nc --n-paths 3 --n-steps 4 --x0 T=1,h=-2 -o out.nc")
    first = xr.load_dataset("out.nc").isel(time=0)
    np.testing.assert_allclose(first[["T", "h"]].to_dataarray(), [[1] * 3, [-2] * 3])


@pytest.mark.parametrize(
    ("flags", "init"),
    [("", None), ("--init 2000-01:2000-03 --init 1990-06", DATA.time.values[[485, 600, 601, 602]])],
)
def test_forecast(flags, init):
    results = fitted("a.nc --var T,h --model linear")
    run(f"forecast fit.nc a.nc --n-steps 6 --n-paths 20 --seed 3 -o out.nc --plot out.png {flags}")
    expected = results.forecast(DATA[["T", "h"]], 6, init=init, n_paths=20, rng=3)
    xr.testing.assert_allclose(xr.load_dataset("out.nc"), expected)
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


def test_forecast_with_a_driver():
    results = fitted("a.nc --var T --covariates wind")
    run("forecast fit.nc a.nc --n-steps 3 --n-paths 9 --seed 4 --at wind=0.5 -o out.nc")
    expected = results.forecast(DRIVEN, 3, n_paths=9, at={"wind": 0.5}, rng=4)
    xr.testing.assert_allclose(xr.load_dataarray("out.nc"), expected)
    DATA.to_netcdf("future.nc")  # Its other variables are ignored.
    run("forecast fit.nc a.nc --n-steps 3 --init 2000-01 --seed 4 --at future.nc -o out.nc")
    expected = results.forecast(DRIVEN, 3, init=DATA.time[[600]], at={"wind": DATA.wind}, rng=4)
    xr.testing.assert_allclose(xr.load_dataarray("out.nc"), expected)


def test_advice_on_a_driver_is_in_flags():
    advice = in_flags("Give its future with at={'wind': ...}: a number.", ["at"], [])
    assert advice == "Give its future with --at wind=VALUE or --at FILE: a number."
