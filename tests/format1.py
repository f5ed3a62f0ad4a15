"""The fits in ``data/format1``, and the answers that are compared with those of release 0.1.0.

Run as a script with release 0.1.0 installed, this writes each fit and its answers.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from samples import labelled, ou, smile

import xdiff

FOLDER = Path(__file__).parent / "data" / "format1"
NAMES = ("grouped_grid", "jumps", "ridge", "projection", "kernel")
FACTS = ("K_hat", "edf")


def fits():
    """A grid with groups and a cell of land, a series with jumps, and the papers' methods."""
    cells = ou((3, 1500), 0.1) * [[1], [2], [np.nan]]
    coords = {"lat": [-10.0, 0, 10], "time": pd.date_range("2000", periods=1500)}
    grid = xr.DataArray(cells, coords, name="sst", attrs={"units": "K"})
    grid.coords["half"] = ("time", np.where(grid.time.dt.month <= 6, "first", "second"))
    yield xdiff.fit(grid, by="half", x=15)

    rng = np.random.default_rng(1)
    shocks = rng.normal(0, 1, 6000) * (rng.random(6000) < 0.01)
    decaying = np.convolve(shocks, np.exp(-0.01 * np.arange(1000)))[:6000]
    yield xdiff.fit(labelled(ou(6000, 0.01) + decaying, 0.01), jumps=True, x=15)

    paths = smile(40, 50)
    yield xdiff.fit(paths, method="ridge", interval=(-1, 1), K=[1, 2, 4], x=15)
    yield xdiff.fit(paths, method="projection", basis="fourier", interval=(-1, 1), K=[1, 2], x=15)
    yield xdiff.fit(paths, method="kernel", x=15)


def answers(results):
    """Curves, bands and the figures of the summary, each as an array of numbers."""
    found = {name: getattr(results, name) for name in ("nobs", "llf", "aic", "bic")}
    found |= {"params": results.params, "bse": results.bse, "noise_std": results.noise_std}
    found |= {name: results.diagnostics[name] for name in ("statistic", "pvalue", "passed")}
    found |= {f"jump_{name}": value for name, value in results.jumps.items()}
    found["criterion"] = results.selection.criterion
    for name, predicted in results.predict([-0.4, 0.1, 0.6]).items():
        curve = getattr(results, name)
        found |= {name: curve, f"{name}_predicted": predicted}
        found |= {f"{name}_{key}": curve[key] for key in ("x", "stderr", "lower", "upper", "count")}
        found |= {f"{name}_{key}": curve.attrs.get(key, curve.coords.get(key)) for key in FACTS}
        found[f"{name}_90"] = results.conf_int(0.1)[name]
        found[f"{name}_simultaneous"] = results.conf_int(simultaneous=True)[name]
        found[f"{name}_risk"] = results.risk_bound()[f"{name}_risk"]
    return {name: np.asarray(value, float) for name, value in found.items()}


if __name__ == "__main__":
    assert xdiff.__version__ == "0.1.0", "The point of these files is that 0.1.0 wrote them."
    for name, results in zip(NAMES, fits(), strict=True):
        results.to_netcdf(FOLDER / f"{name}.nc")
        numbers = {key: value.tolist() for key, value in answers(results).items()}
        (FOLDER / f"{name}.json").write_text(json.dumps(numbers) + "\n")
        print(results.summary())
