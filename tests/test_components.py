"""Several variables, in any container, are read as views and labelled again as they came."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from samples import assert_same, ou

import xdiff
from xdiff._paths import read_paths

DATES = pd.date_range("2001", periods=60)
T, H = ou((2, 3, 4, 60))
DIMS = ("lat", "member", "time")
BOTH = xr.Dataset(
    {
        "T": (DIMS, T, {"units": "K", "cell_methods": "time: mean", "long_name": "temperature"}),
        "h": (DIMS[::-1], H.T, {"units": "m", "cell_methods": "area: mean time: point"}),
    },
    {"time": DATES, "lat": [5, 0, -5], "member": range(4)},
)
MODES = xr.DataArray([T, H], {"mode": [1, 2], **BOTH.coords}, ("mode", *DIMS), "pcs").T
FRAME = pd.DataFrame({"T": T[0, 0], "h": H[0, 0]}, DATES)
SHUFFLE = np.random.default_rng(0).permutation(60)


def test_a_dataset_gives_views_and_what_it_says_of_them():
    paths = read_paths(BOTH)
    assert paths.several
    assert paths.source.dims == DIMS
    for found, given in zip(paths.components, (T, H), strict=True):
        np.testing.assert_array_equal(found, given)
        assert np.shares_memory(found, given)
    assert [(v.name, v.long_name, v.units, v.declared_mean) for v in paths.variables] == [
        ("T", "temperature", "K", True),
        ("h", "h", "m", False),
    ]
    assert not read_paths(BOTH[["h"]]).several


def test_a_dimension_of_variables():
    paths = read_paths(MODES, variable_dim="Mode")
    np.testing.assert_array_equal(paths.components, [T, H])
    assert np.shares_memory(paths.components[1], MODES.values)
    assert [(v.name, v.label) for v in paths.variables] == [("1", 1), ("2", 2)]
    assert "mode" not in paths.source.coords


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.rename_axis("when"),
        FRAME.astype("Float64"),
        FRAME.tz_localize("Asia/Tokyo"),
        FRAME.to_period(),
        FRAME[::-1],
        FRAME.rename_axis("time").reset_index(),
        FRAME.rename_axis("Date").reset_index().set_index("Date", drop=False),
        FRAME.set_axis(DATES.strftime("%F")),
        FRAME.set_axis([0, 1], axis=1),
    ],
)
def test_a_frame_has_time_as_its_index(frame):
    paths = read_paths(frame)
    np.testing.assert_array_equal(paths.components, [T[0, 0], H[0, 0]])
    assert (paths.timing.unit, paths.timing.tick_length()) == ("day", pytest.approx(1))


def test_a_series_is_one_variable():
    paths = read_paths(FRAME.h)
    assert np.shares_memory(paths.values, FRAME.h.to_numpy())
    found = paths.labelled([paths.values], "h", {}).to_series()
    pd.testing.assert_series_equal(found, FRAME.h, check_names=False, check_freq=False)
    assert read_paths(pd.Series(H[0, 0])).variables[0].name == "X"
    panel = BOTH["T"].isel(member=0).to_series()
    paths = read_paths(panel.rename_axis([None, None]))
    np.testing.assert_array_equal(np.sort(paths.values, 0), np.sort(T[:, 0], 0))


def test_what_is_no_part_of_the_state():
    data = BOTH.assign(
        bnds=(("lat", "nb"), np.zeros((3, 2))),
        crs=((), 0),
        wind=("time", np.arange(60.0)),
        regime=("time", ["a", "b"] * 30),
    ).copy(deep=True)
    data.lat.attrs["bounds"], data["T"].attrs["grid_mapping"] = "bnds", "crs"
    before = data.copy(deep=True)
    paths = read_paths(data, by="regime", drivers=["wind"])
    assert [v.name for v in paths.variables] == ["T", "h"]
    assert {"wind", "crs"} <= set(paths.source.coords)
    xr.testing.assert_identical(data, before)


def test_an_index_serves_every_cell():
    data = xr.Dataset({"index": BOTH.h.isel(lat=0, drop=True), "T": BOTH["T"]})
    for each in (data, data.assign(T=data["T"].chunk(lat=2, time=25))):
        index, field = read_paths(each).components
        np.testing.assert_array_equal(index, np.broadcast_to(H[0], T.shape))
        assert getattr(index, "chunks", None) == getattr(field, "chunks", None)


def test_components_share_their_chunks():
    data = BOTH.assign(T=BOTH["T"].chunk(time=25), h=BOTH.h.chunk(time=7, lat=1))
    first, second = read_paths(data.isel(time=SHUFFLE)).components
    assert first.chunks == second.chunks
    np.testing.assert_array_equal(second, H)


def test_each_component_has_its_own_fill():
    data = BOTH.assign(h=BOTH.h.astype("i2"))
    assert read_paths(data).fills == (None, (-32767, 0.25))


def never(*_, **__):
    raise AssertionError("Something was computed.")


@pytest.mark.parametrize("chunks", [None, {"lat": 2}])
@pytest.mark.parametrize(
    "change",
    [
        lambda data: data,
        lambda data: data.isel(time=SHUFFLE),
        lambda data: data.isel(time=slice(None, None, -1)),
        lambda data: data.stack(z=("time", "member")).isel(z=slice(None, 5, -1)),
    ],
)
@pytest.mark.parametrize(("data", "dim"), [(BOTH, None), (MODES, "mode"), (BOTH.h, None)])
def test_labelling_undoes_reading(data, dim, change, chunks):
    data = change(data.drop_attrs())
    data = data.chunk(chunks) if chunks else data
    with dask.config.set(scheduler=never):
        paths = read_paths(data, variable_dim=dim)
        found = paths.labelled(paths.components, getattr(data, "name", None), {})
        single = paths.labelled(paths.values, "first", {"units": "1"})
    xr.testing.assert_identical(found, data)
    first = data["T"] if isinstance(data, xr.Dataset) else data
    first = first.isel(mode=0, drop=True) if dim else first
    xr.testing.assert_identical(single, first.rename("first").assign_attrs(units="1"))


@pytest.mark.parametrize("chunks", [None, {"time": 9}])
def test_dropped_rows_come_back_absent(chunks):
    data = BOTH.isel(time=[*range(60), 4])
    paths = read_paths(data.chunk(chunks) if chunks else data)
    found = paths.labelled(paths.components, "same", {})
    xr.testing.assert_equal(found.isel(time=slice(60)), BOTH)
    assert found.h.isel(time=-1).isnull().all()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pd.DataFrame(np.zeros((5, 31))), {}, "31 variables.*few modes"),
        (BOTH.h, {"variable_dim": "time"}, "60 variables.*few modes"),
        (BOTH.assign(h=BOTH.h.rename(lat="y")), {}, "unlike dimensions.*'h'"),
        (BOTH.assign(area=BOTH.lat * 1.0), {}, "'area' lacks.*time"),
        (BOTH.assign(h=BOTH.h.isel(member=0)), {}, "'h' lacks.*member"),
        (FRAME.assign(symbol="SPY"), {}, "'symbol' holds text"),
        (FRAME.set_axis(["a", "a"], axis=1), {}, "share a name"),
        (BOTH, {"variable_dim": "lat"}, "from one variable"),
        (BOTH, {"drivers": ["T", "h"]}, "no numeric variable"),
        (MODES, {"variable_dim": "eof"}, "not a dimension"),
        (MODES.assign_coords(mode=[1, 1]), {"variable_dim": "mode"}, "repeat"),
    ],
)
def test_refusals_name_the_cause(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read_paths(data, **options)


def test_an_old_dask_is_named(monkeypatch):
    data = BOTH.chunk()
    monkeypatch.setattr(dask, "__version__", "2024.8.0")
    with pytest.raises(ImportError, match=r"2025\.5\.1.*2024\.8\.0"):
        read_paths(data)


def test_a_series_is_fitted_like_its_array():
    series = pd.Series(ou((2000,)), pd.date_range("2001", periods=2000, name="time"))
    assert_same(xdiff.fit(series).sigma2, xdiff.fit(series.to_xarray()).sigma2)


def test_a_dataset_of_one_variable_is_a_scalar_fit():
    data = xr.Dataset({"v": ("time", ou((2000,)))})
    assert_same(data.diffusion.fit_sigma2(), xdiff.fit(data.v).sigma2)
