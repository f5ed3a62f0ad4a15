"""One data set, saved in many ways, gives one answer."""

import warnings

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from samples import assert_same, smile

import xdiff

N, DAYS = 4, 600
#: Multiples of 2⁻¹⁰, which float32 and packed integers hold exactly, with one absent day.
VALUES = np.round(smile(N, DAYS - 1, dt=0.05).values * 1024) / 1024
VALUES[:, 100] = np.nan
DATES = pd.date_range("2001-03-01", periods=DAYS)
CLEAN = xr.DataArray(VALUES, {"time": DATES}, ("path", "time"), "x0")
SHUFFLE = np.random.default_rng(0).permutation(DAYS)


def timed(values, **attrs):
    return CLEAN.assign_coords(time=("time", values, attrs))


def calendar(name, start="2001-03-01"):
    return timed(xr.date_range(start, periods=DAYS, calendar=name, use_cftime=True))


def per_path():
    starts = np.arange(N)[:, None] * np.timedelta64(1000, "D")
    return xr.DataArray(VALUES, {"time": (("path", "obs"), DATES.values + starts)}, ("path", "obs"))


def padded():
    array = per_path().pad(obs=(0, 30))
    return array.copy(data=np.where(array.time.isnull(), 5.0, array))


def ragged(indexed):
    order = np.arange(N * DAYS).reshape(N, DAYS).ravel("F" if indexed else "C")
    layout = (
        ("obs", order // DAYS, {"instance_dimension": "trajectory"})
        if indexed
        else ("trajectory", [DAYS] * N, {"sample_dimension": "obs"})
    )
    flat = {"v": VALUES, "time": per_path().time.values}
    dataset = xr.Dataset(
        {k: ("obs", v.ravel()[order]) for k, v in flat.items()} | {"layout": layout}
    )
    return xdiff.unpack_ragged(dataset).v


def read_only():
    values = VALUES.copy()
    values.flags.writeable = False
    return CLEAN.copy(data=values)


FORMS = {
    "seconds": lambda: timed(DATES.as_unit("s")),
    "nanoseconds": lambda: timed(DATES.as_unit("ns")),
    "time zone with summer time": lambda: CLEAN.assign_coords(
        time=DATES.tz_localize("Europe/Paris")
    ),
    "noleap": lambda: calendar("noleap"),
    "360_day": lambda: calendar("360_day"),
    "julian, year 7000": lambda: calendar("julian", "7000-01-01"),
    "lead times": lambda: timed(DATES - DATES[0]).rename(time="lead"),
    "numbers with units": lambda: timed(np.arange(DAYS), units="Days"),
    "undecoded": lambda: timed(24 * np.arange(DAYS), units="hours since 1900-01-01"),
    "float32 stamps": lambda: timed((1000.1 + np.arange(DAYS)).astype("f4"), units="days"),
    "newest first": lambda: CLEAN[:, ::-1],
    "shuffled": lambda: CLEAN[:, SHUFFLE],
    "absent row": lambda: CLEAN.dropna("time"),
    "NaT": lambda: timed(DATES.where(np.arange(DAYS) != 100)).fillna(7),
    "repeated rows": lambda: CLEAN[:, [*range(DAYS), 5, 6, 599]],
    "2-D time": per_path,
    "2-D time, padded": padded,
    "contiguous ragged": lambda: ragged(False),
    "indexed ragged": lambda: ragged(True),
    "default fill": lambda: CLEAN.fillna(netCDF4.default_fillvals["f4"]),
    "undecoded fill": lambda: CLEAN.fillna(-999).assign_attrs(_FillValue=-999.0),
    "stale valid_range": lambda: CLEAN.assign_attrs(valid_range=[250, 350]),
    "time first": lambda: CLEAN.T.copy(data=np.ascontiguousarray(VALUES.T)),
    "other path order": lambda: CLEAN[[2, 0, 3, 1]],
    "letter case": lambda: CLEAN.rename(time="TIME", path="Member"),
    "valid_time": lambda: CLEAN.rename(time="valid_time", path="number"),
    "two path dimensions": lambda: CLEAN.coarsen(path=2).construct(path=("member", "realization")),
    "stacked": lambda: CLEAN.assign_coords(path=range(N)).stack(sample=("path", "time")),
    "float32": lambda: CLEAN.astype("f4"),
    "big-endian": lambda: CLEAN.copy(data=VALUES.astype(">f8")),
    "read-only": read_only,
    "chunked": lambda: CLEAN.chunk(path=3, time=77),
    "chunked and shuffled": lambda: CLEAN[:, SHUFFLE].chunk(time=200),
}


@pytest.mark.parametrize("method", ["likelihood", "ridge"])
@pytest.mark.parametrize("form", FORMS)
def test_in_memory(form, method):
    paths = FORMS[form]()
    before = paths.copy(deep=True)
    found = paths.diffusion.fit_sigma2(method=method)
    assert_same(found, CLEAN.diffusion.fit_sigma2(method=method), 1e-6)
    assert found.time_unit == "day"
    xr.testing.assert_identical(paths, before)


PACKED = {"dtype": "i2", "scale_factor": 2.0**-10, "add_offset": 1.0}


@pytest.mark.parametrize(
    ("paths", "encoding", "format"),
    [
        (CLEAN, PACKED | {"_FillValue": -32768}, "NETCDF4"),
        (CLEAN.fillna(1 - 32767 / 1024), PACKED | {"_FillValue": None}, "NETCDF4"),
        (CLEAN, {"dtype": "f4", "missing_value": 1e20}, "NETCDF3_CLASSIC"),
        (calendar("all_leap"), {"zlib": True}, "NETCDF4"),
    ],
)
@pytest.mark.parametrize("opening", [{}, {"decode_cf": False}, {"chunks": {"time": 250}}])
def test_in_files(paths, encoding, format, opening, tmp_path):
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        paths.to_netcdf(tmp_path / "a.nc", format=format, encoding={"x0": encoding})
    with xr.open_dataarray(tmp_path / "a.nc", **opening) as opened:
        assert_same(opened.diffusion.fit_sigma2(), CLEAN.diffusion.fit_sigma2())


def test_in_many_files_and_in_zarr(tmp_path):
    for k in range(3):
        CLEAN[:, 200 * k : 200 * k + 200].to_netcdf(tmp_path / f"{2 - k}.nc")
    CLEAN.chunk(time=128).to_zarr(tmp_path / "a.zarr", consolidated=False)
    with xr.open_mfdataset(tmp_path.glob("*.nc")) as files:
        assert_same(files.x0.diffusion.fit_sigma2(), CLEAN.diffusion.fit_sigma2())
    stored = xr.open_zarr(tmp_path / "a.zarr", consolidated=False)
    assert_same(stored.x0.diffusion.fit_sigma2(), CLEAN.diffusion.fit_sigma2())
