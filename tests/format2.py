"""Writes the files in ``data/format2``, with their answers. Run it with release 0.2.0."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from samples import labelled, ou

import xdiff

FOLDER = Path(__file__).parent / "data" / "format2"
NAMES = ("plain", "family", "season", "variables")


def answers(results):
    """Numbers that between them need the whole fit."""
    x = xr.DataArray([-0.4, 0.1, 0.5], dims="point")
    found = {
        **results.predict(dict.fromkeys(results.names, x), bands=True),
        **{f"linear_{name}": values for name, values in results.linearize().items()},
        "params": results.params,
        "llf": results.llf,
        "pvalue": results.test("constant_sigma2").pvalue,
    }
    return {name: np.asarray(values).tolist() for name, values in found.items()}


def fits():
    x, y = (
        labelled(values, time=pd.date_range("1950", periods=600, freq="MS"))
        for values in ou((2, 600), 0.2)
    )
    yield xdiff.fit(x)
    yield xdiff.fit(x, model="cam")
    yield xdiff.fit(x + np.sin(np.pi / 6 * np.arange(600)), covariates="season", x=5)
    yield xdiff.fit(xr.Dataset({"x": x, "y": (x + y) / 2}), x=5)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, results in zip(NAMES, fits(), strict=True):
        results.to_netcdf(FOLDER / f"{name}.nc")
        (FOLDER / f"{name}.json").write_text(json.dumps(answers(results)))
