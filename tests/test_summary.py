"""The summary of fits with covariates, several variables and families."""

import re

import numpy as np
import pytest
import xarray as xr
from samples import driven_pair, labelled, ou, seasonal

import xdiff


def table_with(results, heading):
    """The rows of the table that has this heading, by the words at their start."""
    (table,) = (each.data for each in results.summary().tables if heading in each.data[0])
    words = table[0].count("")
    return {" ".join(row[:words]): row[words:] for row in table[1:]}


def test_the_terms_say_what_drives_what():
    pair = driven_pair()
    terms = table_with(xdiff.fit(pair), "probability")
    assert set(terms) == {"drift(u) u", "drift(v) v", "drift(v) u"}
    assert terms["drift(u) u"][0] == "always"
    probability, edf, effect = terms["drift(v) u"]
    assert (float(probability), float(edf)) == (1, 1)
    assert float(effect.split()[0]) == pytest.approx(4 * float(pair.u.std()), rel=0.1)
    assert effect.startswith("+")
    assert effect.endswith("m")


def test_a_covariate_has_its_terms_or_a_note():
    results = xdiff.fit(seasonal(), covariates=["season", "time"])
    terms = table_with(results, "probability")
    assert float(terms["sigma2 season"][-1].rstrip("%")) == pytest.approx(68, abs=10)
    assert float(terms["mean season"][-1].split()[0]) == pytest.approx(5 / np.sqrt(2), rel=0.1)
    tables, _, notes = str(results.summary()).rpartition("====")
    assert "season, time" in tables
    assert "'time' is in no term" in notes


def test_a_family_shows_its_parameters():
    results = xdiff.fit(labelled(ou((5000,))), model="ou")
    rows = table_with(results, "std err")
    assert list(rows) == ["kappa", "theta", "sigma"]
    shown = np.array(list(rows.values()), float)
    np.testing.assert_allclose(shown[:, :2].T, [results.params, results.bse], rtol=1e-3)


def test_increments_at_a_wall_are_counted():
    walks = 1 + np.cumsum(0.1 * np.random.default_rng(0).standard_normal((200, 100)), 1)
    stopped = np.where(np.minimum.accumulate(walks, 1) > 0, walks, 0)
    summary = xdiff.fit(labelled(stopped)).summary()
    facts = {row[0]: row[1] for row in summary.tables[0].data}
    assert facts["Left out at a wall:"] == f"{(stopped[:, :-1] == 0).sum():,}"


def test_names_stay_text():
    summary = xdiff.fit(driven_pair().rename(u="<b>$u_1")).summary()
    assert "<b>" not in summary.as_html()
    assert r"\$u\_1" in summary.as_latex()


def test_a_grid_with_an_empty_cell_and_a_saved_fit(tmp_path):
    cells = xr.concat([seasonal(), 2 * seasonal(), np.nan * seasonal()], "cell")
    results = xdiff.fit(cells, covariates="season")
    assert "sigma2 season" in table_with(results, "probability")
    results.to_netcdf(tmp_path / "fit.nc")
    assert str(xdiff.open_results(tmp_path / "fit.nc").summary()) == str(results.summary())


def test_the_interval_shows_the_digits_that_differ():
    series = labelled(1e6 + ou(500))
    low, high = re.search(r"Interval: +(\S+) to (\S+)", str(xdiff.fit(series).summary())).groups()
    assert [float(low), float(high)] == pytest.approx(
        [series.values.min(), series.values.max()], abs=0.1
    )
