"""Every layout of files gives the paths that were put in, or is refused by its name."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from samples import ou

import xdiff
from _xdiff_command import main
from xdiff._cli import commands
from xdiff._paths import read_paths

VALUES = ou((4, 12))
HOURS = pd.date_range("2020", periods=12, freq="h")
LEADS = HOURS - HOURS[0]
SIZES = [12, 7, 9, 10]
PADDED = np.where(np.arange(12) < np.c_[SIZES], VALUES, np.nan)
OWNER, PLACE = np.nonzero(~np.isnan(PADDED))
#: Each path starts ten minutes after the one before.
OWN_TIMES = HOURS.values + np.c_[0:40:10].astype("m8[m]")


class Reached(Exception):
    """The command has called `fit`."""


@pytest.fixture
def read(tmp_path, monkeypatch, capsys):
    """Save datasets, and return what the command makes of them, or its message."""

    def stop(data, **options):
        names = {"time_dim", "path_dim", "by"} & set(options)
        raise Reached(read_paths(data.load(), **{name: options[name] for name in names}))

    def run(*datasets, flags=""):
        names = [str(tmp_path / f"{k}.nc") for k in range(len(datasets))]
        for dataset, name in zip(datasets, names, strict=True):
            dataset.to_netcdf(name)
        try:
            assert main(["fit", *names[::-1], *flags.split()]) == 1
        except Reached as reached:
            return reached.args[0]
        return capsys.readouterr().err

    monkeypatch.setattr(commands, "fit", stop)
    return run


def assert_hourly(paths, values, pooled=True):
    assert not isinstance(paths, str), paths
    values = np.pad(
        values,
        [(0, 0)] * (values.ndim - 1) + [(0, paths.values.shape[-1] - values.shape[-1])],
        constant_values=np.nan,
    )
    np.testing.assert_array_equal(paths.values, values)
    assert (len(paths.roles.paths), len(paths.roles.cells)) == (
        (0, 0) if values.ndim == 1 else (1, 0) if pooled else (0, 1)
    )
    ticks = np.arange(values.shape[-1]) if paths.ticks is None else paths.ticks
    steps = np.diff(np.broadcast_to(ticks, values.shape))[~np.isnan(np.diff(values))]
    np.testing.assert_allclose(steps * paths.timing.tick_length(), 1 / 24)


def cf_layout(layout, role):
    ids = {"id": ("feature", list("abcd"), {"cf_role": role})}
    times = np.where(np.isnan(PADDED), np.datetime64("NaT"), OWN_TIMES)
    if layout == "orthogonal":
        return xr.Dataset(ids | {"v": (("time", "feature"), PADDED.T)}, {"time": HOURS})
    if layout == "incomplete":
        dims = ("feature", "obs")
        return xr.Dataset(ids | {"v": (dims, PADDED), "time": (dims, times)})
    order = np.arange(OWNER.size) if layout == "contiguous" else np.argsort(PLACE, kind="stable")
    flat = {"v": ("obs", PADDED[OWNER, PLACE][order]), "time": ("obs", times[OWNER, PLACE][order])}
    if layout == "table":
        return xr.Dataset(flat | {"id": ("obs", OWNER[order], {"cf_role": role})})
    if layout == "indexed":
        flat["index"] = ("obs", OWNER[order], {"instance_dimension": "feature"})
    else:
        flat["count"] = ("feature", SIZES, {"sample_dimension": "obs"})
    return xr.Dataset(ids | flat).pad(obs=(0, 5))  # Storage to spare.


@pytest.mark.parametrize("role", ["trajectory_id", "timeseries_id"])
@pytest.mark.parametrize("layout", ["orthogonal", "incomplete", "contiguous", "indexed", "table"])
def test_cf_layouts(read, layout, role):
    data = cf_layout(layout, role)
    for paths in (read(data), read_paths(data)):
        assert_hourly(paths, PADDED, pooled=role == "trajectory_id")


@pytest.mark.parametrize("role", ["trajectory_id", "timeseries_id"])
@pytest.mark.parametrize("layout", ["orthogonal", "incomplete", "indexed", "table"])
def test_collections_in_several_files(read, layout, role):
    data = cf_layout(layout, role)
    along = "time" if layout == "orthogonal" else "obs"
    paths = read(data.isel({along: slice(5)}), data.isel({along: slice(5, None)}))
    assert_hourly(paths, PADDED, pooled=role == "trajectory_id")
    others = data.copy(deep=True)
    others["id"] = data.id.copy(data=data.id + 4 if layout == "table" else list("efgh"))
    others["time"] = data.time + np.timedelta64(12, "h")
    assert_hourly(read(data, others), np.r_[PADDED, PADDED], pooled=role == "trajectory_id")


def test_a_realization_is_a_path():
    ens = ("ens", range(4), {"standard_name": "realization"})
    assert_hourly(read_paths(xr.DataArray(VALUES, {"ens": ens, "time": HOURS})), VALUES)


def test_positions_that_are_coordinates_can_be_the_state(read):
    data = cf_layout("contiguous", "trajectory_id")
    paths = read(data.assign_coords(lon=data.v, lat=-data.v), flags="--var lat,LON")
    assert [variable.name for variable in paths.variables] == ["lat", "lon"]
    np.testing.assert_array_equal(paths.components, [-PADDED, PADDED])


def test_particles_stored_time_by_time(read):
    order = np.lexsort((-OWNER, PLACE))
    counts = ("time", np.bincount(PLACE), {"ragged_row_count": "particles"})
    flat = {"v": ("data", PADDED[OWNER, PLACE][order]), "id": ("data", OWNER[order])}
    data = xr.Dataset(flat | {"particle_count": counts}, {"time": HOURS})
    assert_hourly(read(data), PADDED)
    assert "time by time" in read(data.drop_vars("id"))


def test_ragged_profiles_are_refused():
    data = cf_layout("contiguous", "profile_id")
    with pytest.raises(ValueError, match="ragged profiles"):
        xdiff.unpack_ragged(data)


def test_unsigned_bytes_are_decoded():
    data = xr.DataArray(np.array([126, 127, -128], "i1"), dims="time", attrs={"_Unsigned": "true"})
    assert read_paths(data).values.tolist() == [126, 127, 128]


@pytest.mark.parametrize("cuts", [[(0, 12)], [(0, 5), (5, 12)], [(0, 7), (4, 9), (8, 12)]])
@pytest.mark.parametrize(
    "times",
    [
        {"Times": ("Time", np.array(HOURS.strftime("%Y-%m-%d_%H:%M:%S"), "S19"))},
        {"XTIME": ("Time", HOURS)},
        {"Time": HOURS},
    ],
)
def test_files_along_a_time_that_need_be_no_index(read, times, cuts):
    data = xr.Dataset({"T2": ("Time", VALUES[0])} | times)
    files = [data.isel(Time=slice(*cut)) for cut in cuts]
    assert_hourly(read(*files), VALUES[0])
    (name,) = times
    assert_hourly(read(*files, flags=f"--sel {name}=2020-01-01T03.."), VALUES[0, 3:])


FORECAST = xr.DataArray(VALUES, {"number": range(4), "step": LEADS}, name="t2m").assign_coords(
    time=HOURS[0], valid_time=("step", HOURS)
)


def test_one_file_for_each_step_or_member(read):
    assert_hourly(read(*FORECAST.T), VALUES)
    assert_hourly(read(*FORECAST.T, flags="--time-dim valid_time"), VALUES)
    assert_hourly(read(*(one for row in FORECAST[:2, :3] for one in row)), VALUES[:2, :3])
    assert_hourly(read(*(part for row in FORECAST for part in (row[:5], row[5:]))), VALUES)


def test_one_file_for_each_start_and_step(read):
    data = xr.DataArray(VALUES[:2, :3], {"time": HOURS[:2], "step": LEADS[:3]}, name="v")
    data = data.assign_coords(valid_time=data.time + data.step)
    files = [one for row in data for one in row]
    message = read(*files)
    assert "--time-dim" in message
    assert "=" not in message
    assert_hourly(read(*files, flags="--time-dim step --path-dim time"), data.values)
    short = np.where([[1, 1, 1], [1, 1, 0]], data, np.nan)
    assert_hourly(read(*files[:-1], flags="--time-dim step --path-dim time"), short)


def test_a_label_that_follows_from_the_time_is_no_dimension(read):
    data = xr.DataArray(VALUES[0], {"version": ("time", [1] * 8 + [5] * 4), "time": HOURS}, "time")
    assert_hourly(read(*data.rename("v")), VALUES[0])


def test_one_file_for_each_trajectory(read):
    files = [
        xr.DataArray(VALUES[k, :size], {"time": OWN_TIMES[k, :size]}, name="v").assign_coords(
            buoy=((), k, {"cf_role": "trajectory_id"})
        )
        for k, size in enumerate(SIZES)
    ]
    assert_hourly(read(*files), PADDED)


def test_files_by_variable_region_and_time(read):
    data = xr.DataArray(VALUES, {"lat": [30, 20, 10, 0], "time": HOURS})
    tiles = [data[a : a + 2, b : b + 6] for a in (0, 2) for b in (0, 6)]
    files = [tile.rename("T").assign_coords(height=2) for tile in tiles]
    paths = read(*files, (-data).rename("h").assign_coords(height=10), flags="--var T,h")
    assert_hourly(paths, VALUES, pooled=False)
    np.testing.assert_array_equal(paths.components[1], -VALUES)


def test_counts_from_unlike_origins_are_not_joined(read):
    files = [
        xr.Dataset({"v": ("time", VALUES[0])}, {"time": ("time", range(12), {"units": units})})
        for units in ("months since 1960-01-01", "months since 1961-01-01")
    ]
    assert "'time' in the units" in read(*files)


@pytest.mark.parametrize(("method", "first"), [("mean", 1), ("point", 2)])
def test_a_mean_is_labelled_by_the_middle_of_its_bounds(read, method, first):
    edges = xr.date_range("2001", periods=13, freq="MS", calendar="noleap", use_cftime=True)
    values = ("time", VALUES[0], {"cell_methods": f"time: {method}"})
    data = xr.Dataset(
        {"v": values, "edges": (("time", "nb"), np.c_[edges[:-1], edges[1:]])},
        {"time": ("time", edges[1:], {"bounds": "edges"})},
    )
    data.time.encoding["units"] = "days since 2001-01-01"
    halves = data.isel(time=slice(6)), data.isel(time=slice(6, None))
    for files in ([data], halves):
        groups = read(*files, flags="--by time.month").groups
        assert np.asarray(groups.labels)[groups.codes.ravel()[0]] == first
        assert read(*files, flags="--sel time=2001-03:2001-06").values[0] == VALUES[0, 3 - first]
