"""The record of one fit: what every method fills in, and all that the results are made from.

The fields are also the variables of a saved fit, and ``docs/file-format.md`` describes them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xdiff._errors import FEWEST_INCREMENTS, Status
from xdiff._moments import layout as L
from xdiff._types import Array

if TYPE_CHECKING:  # These load numba.
    from xdiff._moments.sums import Sums
    from xdiff._moments.survey import Survey

BINS = 32
#: The nodes of each input of a model with several. The intervals between them are a power of two.
NODES = 65
TESTS = (
    "autocorrelation",
    "smoothness",
    "volatility_clustering",
    "normality",
    "ties",
    "seasonality",
    "trend",
    "moments",
    "memory",
)


class Field(NamedTuple):
    long_name: str
    dims: tuple[str, ...] = ()
    #: Powers of the state's unit and of the time unit; None where they depend on the basis.
    units: tuple[int, int] | None = (0, 0)
    dtype: str = "f8"


STATE, RATE = (1, 0), {"sigma2": (2, -1), "drift": (1, -1)}
LONG_NAMES = {"sigma2": "squared diffusion coefficient", "drift": "drift"}

COMMON = {
    "status": Field("status of the fit", dtype="i1"),
    "nobs": Field("increments used", dtype="i8"),
    "n_paths": Field("paths with data", dtype="i8"),
    "n_absent": Field("absent values", dtype="i8"),
    "n_gaps": Field("increments left out as gaps", dtype="i8"),
    "n_wild": Field("increments set aside as wild", dtype="i8"),
    "n_unlabelled": Field("increments in no group", dtype="i8"),
    "sentinel": Field("undeclared sentinel found", units=STATE),
    "dt": Field("mean step", units=(0, 1)),
    "trading_days": Field("whether time runs on trading days", dtype="i1"),
    "open_share": Field("share of the year in which the market is open"),
    "interval": Field("interval of the fit", ("end",), STATE),
    "support": Field("interval on which the expansions hold", ("end",), STATE),
    "data_range": Field("range of the data", ("end",), STATE),
    "origin": Field("state at zero on the basis' reference domain", units=STATE),
    "scale": Field("unit of the basis' reference domain", units=STATE),
    "bin_edges": Field("edges of the bins of the state", ("edge",), STATE),
    "bin_count": Field("increments per bin", ("bin",)),
    "bin_sigma2": Field("mean of the squared increment over its step", ("bin",), RATE["sigma2"]),
    "bin_drift": Field("mean of the increment over its step", ("bin",), RATE["drift"]),
    "llf": Field("log likelihood"),
    "statistic": Field("statistic of each diagnostic", ("test",)),
    "pvalue": Field("p-value of each diagnostic", ("test",)),
    "passed": Field("whether each diagnostic found nothing that matters", ("test",), dtype="i1"),
}


def curve_fields(name: str) -> dict[str, Field]:
    """The fields of one estimate, ``sigma2`` or ``drift``."""
    terms, sizes, long_name = f"{name}_term", f"{name}_K", LONG_NAMES[name]
    return {
        f"{name}_K_hat": Field(f"size selected for the {long_name}", dtype="i4"),
        f"{name}_params": Field(f"coefficients of the {long_name}", (terms,), None),
        f"{name}_cov": Field("covariance of those coefficients", (terms, f"{terms}_"), None),
        f"{name}_edf": Field("effective degrees of freedom"),
        f"{name}_penalty": Field("penalty at the selected size", units=None),
        f"{name}_contrasts": Field("contrast of each size", (sizes,), None),
        f"{name}_penalties": Field("penalty of each size", (sizes,), None),
        f"{name}_risk": Field("estimated mean squared error", units=(2 * RATE[name][0], -2)),
    }


def record_type(fields: dict[str, Field], sizes: dict[str, int]) -> np.dtype[np.void]:
    sizes = {"end": 2, "edge": BINS + 1, "bin": BINS, "test": len(TESTS), "moment": 3, **sizes}
    return np.dtype(
        [
            (name, f.dtype, tuple(sizes[dim.rstrip("_")] for dim in f.dims))
            for name, f in fields.items()
        ],
        align=True,
    )


def start_records(
    dtype: np.dtype[np.void], survey: Survey, sums: Sums, nobs: Array, size: int
) -> Array:
    """A record for each fit, with the status and the counts that all methods share."""
    records = blank_records(dtype, nobs.shape)
    plans, counts, groups = np.repeat(survey.plans, survey.groups), sums.counts, survey.groups
    values, paths = np.repeat(counts[::groups, [L.VALUES, L.PATHS]], groups, 0).T
    status = plans["status"]
    status[(status == 0) & (nobs < FEWEST_INCREMENTS)] = Status.TOO_FEW_DATA
    records["status"], records["nobs"], records["sentinel"] = status, nobs, plans["sentinel"]
    records["n_paths"], records["n_gaps"] = paths, counts[:, L.GAPS]
    records["n_absent"] = np.where(values > 0, size - values, 0)
    counted = nobs + counts[:, [L.GAPS, L.SPIKES, L.STUCK]].sum(1)
    records["n_unlabelled"] = values - paths - np.repeat(counted.reshape(-1, groups).sum(1), groups)
    records["trading_days"], records["open_share"] = plans["trading"], plans["open_share"]
    return records


def store_fits(records: Array, at: Array, fits: Array) -> None:
    """Put fits at these places. One that failed on the way leaves nothing but its status."""
    if (failed := fits["status"] != Status.OK).any():
        status, fits = fits["status"], np.where(failed, records[at], fits)
        fits["status"] = status
    records[at] = fits


def blank_records(dtype: np.dtype[np.void], shape: tuple[int, ...]) -> Array:
    """Records of NaN, and of zero where a field is an integer."""
    blank = np.zeros((), dtype)
    for name in dtype.names or ():
        if dtype[name].base.kind == "f":
            blank[name] = np.nan
    return np.broadcast_to(blank, shape).copy()
