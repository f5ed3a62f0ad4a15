import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from samples import driven_pair, labelled, ou, seasonal

import xdiff
from xdiff._results.plots.style import typeset


@pytest.fixture(autouse=True)
def _close():
    yield
    plt.close("all")


@pytest.mark.parametrize("method", ["likelihood", "ridge", "projection", "kernel"])
def test_the_line_is_the_estimate_and_the_axes_have_units(paths, method):
    paths = paths.assign_attrs(units="K").assign_coords(time=paths.time.assign_attrs(units="days"))
    results = xdiff.fit(paths, method=method)
    axis = results.plot().axes[0]
    x, y = axis.lines[0].get_data()
    np.testing.assert_allclose(y, results.predict(x).to_array()[0], atol=1e-12)
    assert axis.get_xlabel() == "X [K]"
    assert "day⁻¹]" in axis.get_ylabel()
    criterion = results.plot_selection().axes[0].lines[0].get_ydata()
    np.testing.assert_array_equal(criterion, results.selection.criterion)
    assert len(results.plot_diagnostics(paths).axes) == 4


def test_groups_are_labelled_lines_on_the_given_axes(paths):
    figure, ax = plt.subplots()
    assert xdiff.fit(paths, by=np.where(paths.time < 9, "_early", "late")).plot(ax=ax) is figure
    assert [text.get_text().strip() for text in ax.get_legend().get_texts()] == ["_early", "late"]


def test_a_large_grid_says_how_to_map():
    results = xdiff.fit(labelled(ou((40, 200))).rename(path="cell"))
    with pytest.raises(ValueError, match="Pick some"):
        results.plot()


@pytest.mark.parametrize(
    ("units", "printed"),
    [
        ("kg m-2 s-1", "kg m⁻² s⁻¹"),
        ("1e-3 degC", "10⁻³ °C"),
        ("percent2 year-1", "%² year⁻¹"),
        ("$^2 m/s", "$² m/s"),
        ("ppm H2O", "ppm H2O"),
    ],
)
def test_units_are_typeset(units, printed):
    assert typeset(units) == printed


def test_sigma_and_log_axes(paths):
    results = xdiff.fit(np.exp(paths / 3))
    noise, drift = results.plot(sigma=True, logx=True, logy=True).axes
    x, y = noise.lines[0].get_data()
    np.testing.assert_allclose(y**2, results.predict(x).sigma2)
    assert (noise.get_xscale(), noise.get_yscale(), drift.get_yscale()) == ("log", "log", "linear")
    with pytest.raises(ValueError, match="positive states"):
        xdiff.fit(paths - 100).plot(logx=True)


def test_a_covariate_has_a_row_with_its_noise_and_its_restoring_rate():
    results = xdiff.fit(seasonal(), covariates="season")
    axes = results.plot().axes
    for axis, name in zip(axes[2:], ("sigma2", "restoring_rate"), strict=True):
        season, drawn = axis.lines[0].get_data()
        np.testing.assert_allclose(drawn, results.linearize(at={"season": season})[name])
    assert axes[2].get_ylabel() == "σ² [K² day⁻¹]"


def test_every_kind_of_covariate_is_drawn():
    data = seasonal(2000).convert_calendar("noleap", use_cftime=True)
    wind = data.copy(data=ou(data.shape, seed=1)).rename("wind").assign_attrs(units="m s-1")
    figure = xdiff.fit(data, covariates=["season", "time", wind, "memory"]).plot()
    figure.canvas.draw()
    assert [axis.get_xlabel()[:12] for axis in figure.axes[2::2]] == [
        *("season", "year", "wind [m s⁻¹]", "mean |ΔX| of")
    ]
    assert figure.axes[4].get_xlim() == pytest.approx((1990, 1995.47), abs=0.02)


def test_two_variables_have_their_noise_as_ellipses_and_their_modes():
    flow, modes = xdiff.fit(driven_pair()).plot().axes
    ellipses = [patch.get_xy() for patch in flow.patches if hasattr(patch, "get_xy")]
    width, height = np.median([np.ptp(outline, axis=0) for outline in ellipses], 0)
    assert height / width == pytest.approx(3, rel=0.05)
    assert modes.lines[0].get_xdata() == pytest.approx([1, 2], rel=0.2)


def test_more_variables_have_their_jacobian():
    data = driven_pair().assign(w=labelled(ou((20_000,), 0.02, seed=2), 0.02))
    results = xdiff.fit(data)
    scale = data.std().to_array().values
    expected = np.array([[-1, 0, 0], [4, -2, 0], [0, 0, -1]]) * scale / scale[:, None]
    np.testing.assert_allclose(results.plot().axes[0].images[0].get_array(), expected, atol=0.25)
    with pytest.raises(ValueError, match="summary"):
        results.plot_selection()


@pytest.mark.parametrize(
    ("data", "covariates", "densities"), [(seasonal(), "season", 1), (driven_pair(), None, 2)]
)
def test_the_fitted_density_lies_over_the_histogram(data, covariates, densities):
    axes = xdiff.fit(data, covariates=covariates).plot_diagnostics(data).axes
    assert len(axes) == densities + 3
    for axis in axes[:densities]:
        observed, edges, _ = axis.patches[0].get_data()
        fitted = np.interp((edges[1:] + edges[:-1]) / 2, *axis.lines[0].get_data())
        assert np.abs(fitted - observed) @ np.diff(edges) < 0.25


def test_cells_of_several_variables_have_a_flow_each():
    cells = xr.concat([driven_pair(), 2 * driven_pair()], "cell")
    titles = [axis.get_title("right").strip() for axis in xdiff.fit(cells).plot().axes]
    assert titles == ["cell 0", "cell 1", ""]
