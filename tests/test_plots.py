import matplotlib.pyplot as plt
import numpy as np
import pytest
from samples import labelled, ou

import xdiff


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
