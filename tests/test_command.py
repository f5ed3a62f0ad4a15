"""The ``xdiff`` command."""

import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from samples import assert_same, error, ou
from test_saved_forms import CLEAN, DAYS, VALUES, N, per_path

import xdiff
from _xdiff_command import main
from xdiff._cli.messages import in_flags

DATASETS = Path(__file__).parent.parent / "datasets"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CLEAN.to_netcdf("a.nc")


def fitted(*words):
    assert main(["fit", *map(str, words), "-o", "fit.nc"]) == 0
    return xdiff.open_results("fit.nc")


def test_fit_summary_and_simulate(capsys):
    results = fitted(DATASETS / "double_well.nc", "--plot", "fit.png")
    printed, x = capsys.readouterr().out, np.linspace(-1.5, 1.5)
    assert error(results.predict(x).sigma2, 0.4 + 0.15 * x**2) < 0.03
    assert Path("fit.png").read_bytes().startswith(b"\x89PNG")
    assert main(["summary", "fit.nc"]) == 0
    assert capsys.readouterr().out == printed == f"{results.summary()}\n"
    assert main(["simulate", "fit.nc", "-o", "b.nc", "--n-paths", "3", "--rng", "5"]) == 0
    xr.testing.assert_allclose(xr.load_dataarray("b.nc"), results.simulate(3, 1000, rng=5))


def test_the_advised_cycle_can_be_typed(capsys):
    cycle = 2 * np.sin(2 * np.pi * np.arange(600) / 12)
    xr.DataArray(ou((600,), 0.3) + cycle, dims="time", name="v").to_netcdf("b.nc")
    fitted("b.nc")
    advice = capsys.readouterr().out.partition("--covariates")[2].split()[0].rstrip(".")
    assert fitted("b.nc", "--covariates", advice).test("phase").pvalue < 1e-6


def test_files_join_across_2262_and_leave_out_a_namesake():
    months = xr.date_range("2230", periods=480, freq="MS", use_cftime=True)
    data = xr.DataArray(ou((480,), 0.3), {"time": months}, name="u")
    for name, part in {"b": data[:200], "c": data[200:], "d": -data[:200].rename("U")}.items():
        part.to_netcdf(f"{name}.nc")
    assert_same(fitted("b.nc", "c.nc", "d.nc", "--var", "u").sigma2, xdiff.fit(data).sigma2)


def test_an_advised_name_is_quoted_for_the_shell():
    assert in_flags("Use time_dim='lead $1'.", ["time_dim"], []) == "Use --time-dim 'lead $1'."


def test_a_name_that_netcdf_forbids_is_simulated():
    xdiff.fit(CLEAN.rename("EUR/USD")).to_netcdf("fit.nc")
    assert main(["simulate", "fit.nc", "--n-steps=2", "-o", "b.nc"]) == 0
    assert xr.load_dataarray("b.nc").name == "EUR_USD"


def test_a_truncated_input_and_a_loop_of_links_are_errors(capsys):
    CLEAN.to_netcdf("b.nc", format="NETCDF3_CLASSIC")
    fitted("b.nc")
    Path("b.nc").write_bytes(Path("b.nc").read_bytes()[:-1000])
    Path("loop.nc").symlink_to("loop.nc")
    assert main(["fit", "b.nc"]) == main(["fit", "a.nc", "-o", "loop.nc"]) == 1
    truncated, loop = capsys.readouterr().err.splitlines()
    assert "truncated" in truncated
    assert "not a regular file" in loop


def test_flags_reach_the_fit():
    flags = "--method ridge --kappa 2 --degree 2 --K 2 4 --interval -1 1 --x 11 --time-unit month"
    options = {"K": [2, 4], "interval": (-1, 1), "x": 11, "time_unit": "month"}
    expected = CLEAN.diffusion.fit_sigma2(xdiff.BSpline(2), method=xdiff.Ridge(kappa=2), **options)
    xr.testing.assert_identical(fitted("a.nc", *flags.split()).sigma2, expected)


def test_every_argument_has_a_flag(capsys):
    with pytest.raises(SystemExit):
        main(["fit", "--help"])
    text = capsys.readouterr().out
    for name in list(inspect.signature(xdiff.fit).parameters)[1:]:
        assert f"--{name.replace('_', '-')}" in text


def test_variables_and_slices():
    xr.Dataset({"a": CLEAN, "b": 2 * CLEAN}).to_netcdf("two.nc")
    found = fitted("two.nc", "--var", "B", "--sel", "time=2001-04:2002-03", "--isel", "path=1:3")
    assert_same(
        found.sigma2, (2 * CLEAN[1:3].sel(time=slice("2001-04", "2002-03"))).diffusion.fit_sigma2()
    )


def test_many_files_zarr_and_ragged():
    CLEAN[:, :250].to_netcdf("early.nc")
    CLEAN[:, 250:].to_netcdf("late.nc")
    CLEAN.to_zarr("a.zarr", consolidated=False)
    sizes = ("trajectory", [DAYS] * N, {"sample_dimension": "obs"})
    flat = {"v": ("obs", VALUES.ravel()), "time": ("obs", per_path().time.values.ravel())}
    xr.Dataset(flat | {"sizes": sizes}).to_netcdf("ragged.nc")
    for files in (["late.nc", "early.nc"], ["a.zarr"], ["ragged.nc"]):
        assert_same(fitted(*files).sigma2, CLEAN.diffusion.fit_sigma2())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit absent.nc", "does not exist"),
        ("fit a.nc --var y", "no variable 'y'"),
        ("fit a.nc --basis splines", "Did you mean"),
        ("fit a.nc --sel depth=3", "Cannot select"),
        ("fit a.nc --kappa 3", "does not apply"),
        ("fit a.nc -o ./a.nc", "overwrite the input"),
        ("fit a.nc -o absent/fit.nc", "folder does not exist"),
        ("fit a.nc --sel time=1901:1902", "no data there"),
        ("fit a.nc --sel time=1901", "no data there"),
        ("fit a.nc --var time", "labels a dimension"),
        ("fit a.nc --covariates seasons", "takes season, hour, time, memory, a cycle"),
        ("fit a.nc --time-dim lead", "--time-dim lead is not a dimension"),
        ("fit a.nc --method ridge --jumps", "--jumps true needs --method likelihood"),
        ("fit a.nc a.nc", "cannot be combined"),
        ("fit dt=1/x=2.nc", "dt=1/x=2.nc does not exist"),
        ("forecast fit.nc a.nc --n-steps 3 -o a.nc", "overwrite the input"),
        ("summary a.nc", "not a saved xdiff fit"),
    ],
)
def test_a_mistake_gets_one_line(words, message, capsys):
    before = Path("a.nc").read_bytes()
    assert main(words.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert Path("a.nc").read_bytes() == before


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pool with path_dim=, or raise max_gap=.", "Pool with --path-dim, or raise --max-gap."),
        ("Give dt=0.5. Or path_dim=['a', 'b'].", "Give --dt 0.5. Or --path-dim a b."),
        ("Set Kernel(bandwidth=...) instead.", "Set --bandwidth instead."),
        ("Use standardize=False.", "Use --no-standardize."),
        ("Mask it with paths.where(~np.isclose(paths, -999)), or go.", "Mask it, or go."),
        ("Convert it, for example with pd.to_datetime, or go.", "Convert it, or go."),
        ("The file's 'dt=3' and a=1 are not flags.", "The file's 'dt=3' and a=1 are not flags."),
    ],
)
def test_messages_name_flags(message, expected):
    flags = ["path_dim", "max_gap", "dt", "bandwidth", "standardize"]
    assert in_flags(message, flags, []) == expected


def test_the_summary_advises_flags(capsys):
    noisy = CLEAN + np.random.default_rng(0).normal(0, CLEAN.std(), CLEAN.shape)
    noisy.to_netcdf("b.nc")
    results = fitted("b.nc", "--noise", "false", "--averaged", "false")
    assert "=" in str(results.summary()).rpartition("====")[2]
    advice = capsys.readouterr().out.rpartition("====")[2]
    assert "--" in advice
    assert "=" not in advice


def test_one_file_per_member_and_their_units(capsys):
    files = [f"m{k}.nc" for k in range(N)]
    for k, file in enumerate(files):
        CLEAN[k].assign_coords(member=k).assign_attrs(units="K").to_netcdf(file)
    assert_same(fitted(*files, "--x", "-1e-1,0").sigma2, CLEAN.diffusion.fit_sigma2(x=[-0.1, 0]))
    CLEAN[0].assign_coords(member=9).assign_attrs(units="degF").to_netcdf("other.nc")
    assert main(["fit", *files, "other.nc"]) == 1
    assert "degF" in capsys.readouterr().err


@pytest.mark.parametrize("text", ["270:90", "-90:90"])
def test_longitudes_wrap(text):
    CLEAN.rename(path="lon").assign_coords(lon=[0, 90, 180, 270]).to_netcdf("b.nc")
    assert fitted("b.nc", "--sel", f"lon={text}").sigma2.lon.values.tolist() == [0, 90, 270]


def test_as_a_process():
    done = subprocess.run(
        [sys.executable, "-m", "xdiff", "--version"], capture_output=True, text=True
    )
    assert done.stdout == f"xdiff {xdiff.__version__}\n"


def test_the_command_and_the_library_start_without_each_other():
    for module, other in (("xdiff", "_xdiff_command"), ("_xdiff_command", "xarray")):
        start = f"{module}._parser()" if module == "_xdiff_command" else "pass"
        code = f"import sys, {module}; {start}; assert {other!r} not in sys.modules"
        subprocess.run([sys.executable, "-c", code], check=True)
