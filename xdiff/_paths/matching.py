"""An array at the labels and the times of other data, however each of the two writes them."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._paths.axis import TimeAxis
from xdiff._paths.dims import is_longitude
from xdiff._paths.labels import is_plain, plain_values
from xdiff._paths.order import Ordering
from xdiff._paths.stamps import Scale, Stamps, read_stamps
from xdiff._types import Array

#: Two stamps are one time within this part of the shortest step. That covers rounded decimals,
#: and the three days between the 1st and a month's first weekday.
_SAME_TIME = 0.125
#: Stamps this many days apart name months, so 31 January is not 1 February.
_MONTHLY = 26
#: Stamps this many days apart name days, in whichever zone. A local day may have 23 hours.
_DAILY = 0.9
#: Two labels are one within this part of the largest, which is a few roundings of a float32,
#: unless labels lie as close as that.
_SAME_LABEL = 5e-7


def at_labels(
    array: xr.DataArray, data: xr.DataArray, dims: Iterable[Hashable], what: str, fill: Any = np.nan
) -> xr.DataArray:
    """The array in the data's order along ``dims``, with ``fill`` where it lacks a label.

    The labels are the identifiers (``cf_role``) that both have, or else the index.
    """
    for dim in dims:
        shared = [n for n, c in array.coords.items() if c.dims == (dim,) and n in data.coords]
        keys = [name for name in shared if "cf_role" in array[name].attrs | data[name].attrs]
        key = keys[0] if keys else dim
        if key not in shared or _index(array[key]).equals(_index(data[key])):
            continue
        found = _positions(array[key], data[key], what)
        if not (found >= 0).any():
            raise ValueError(
                f"{what} shares no labels of {key!r} with the data. Put both on the same, for "
                "example with interp_like."
            )
        array = array.drop_vars([n for n, c in array.coords.items() if dim in c.dims])
        array = array.isel({dim: found}).where(xr.Variable(dim, found >= 0), fill)
    return array


def _index(coord: xr.DataArray) -> pd.Index:
    return coord.to_index() if is_plain(coord) else pd.Index(plain_values(coord.values))


def _positions(given: xr.DataArray, wanted: xr.DataArray, what: str) -> Array:
    """Where each wanted label is among the given ones, or −1."""
    own, others = _index(given), _index(wanted)
    if own.has_duplicates:
        raise ValueError(f"{what} repeats labels of {given.name!r}. Give each its own.")
    if not {own.dtype.kind, others.dtype.kind} <= set("iuf"):
        return np.asarray(own.get_indexer(others))
    numbers, targets = own.to_numpy(float), others.to_numpy(float)
    near = _SAME_LABEL * np.nanmax(np.abs([*numbers, *targets]))
    spacing = min(
        np.nanmin(np.diff(np.unique(each)), initial=np.inf) for each in (numbers, targets)
    )
    near = min(near, _SAME_TIME * spacing) * ("f" in (own.dtype.kind, others.dtype.kind))
    turns = (0, 360, -360) if is_longitude(wanted.name, wanted.attrs) else (0,)
    found = [_nearest(numbers, targets + turn, near) for turn in turns]
    return np.select([each >= 0 for each in found], found, -1)


def _nearest(given: Array, wanted: Array, tolerance: float) -> Array:
    """The position of the given number that is this near to each wanted one, or −1."""
    order = np.argsort(given)[: np.count_nonzero(~np.isnan(given))]
    found = pd.Index(given[order]).get_indexer(wanted.ravel(), "nearest", tolerance=tolerance)
    return np.append(order, -1)[found].reshape(wanted.shape)


@dataclass(frozen=True)
class Times:
    """Places on the fixed axis of ``axis``, with time last, and how far storage may move one."""

    axis: TimeAxis
    places: Array
    rounding: float = 0.0

    @classmethod
    def of(cls, coord: xr.Variable, name: Hashable) -> "Times":
        stamps = read_stamps(coord, name)
        scale = stamps.scale
        # The hour of summer time counts as rounding in daily stamps, and moves no instant.
        rounding = 0.0 if scale.axis.zone else stamps.rounding * scale.tick
        return cls(scale.axis, scale.origin + stamps.numbers * scale.tick, rounding)

    @property
    def steps(self) -> Array:
        steps = np.diff(np.sort(self.places))
        return steps[steps > 0]


def at_times(
    driver: xr.DataArray, stamps: Hashable, wanted: Times, dims: tuple[Hashable, ...]
) -> tuple[xr.Variable, float]:
    """The driver, whose times are its coordinate ``stamps``, over ``dims`` at the wanted times.

    It is NaN where it has no such time. Also returns the share of the wanted times that it has,
    among those in the stretches that it covers.
    """
    coord = driver[stamps].variable
    (dim,) = coord.dims
    variable = driver.variable.transpose(..., dim)
    try:
        given, step = _in_terms_of(wanted, coord, stamps)
        ordering = Ordering(Stamps(given.places, Scale()), coord)
        variable = xr.Variable(variable.dims, ordering.take_values(variable.data))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The driver {driver.name!r} cannot be matched with the data's times. {error}"
        ) from None
    places, axis = ordering.stamps.numbers, wanted.axis
    found = _nearest(places, wanted.places, max(_SAME_TIME * step, given.rounding, wanted.rounding))
    if axis.calendar is not None and step >= _MONTHLY and (hit := found >= 0).any():
        # An hour's grace keeps a midnight that was rounded down in its month.
        ours, theirs = (
            np.array([date.month for date in axis.dates(axis.local(each) + 1 / 24)])
            for each in (wanted.places[hit], places[found[hit]])
        )
        found[hit] = np.where(ours == theirs, found[hit], -1)
    reach = float(np.median(np.diff(places))) / 2 if places.size > 1 else 0.0
    covered = (found >= 0) | (_nearest(places, wanted.places, reach) >= 0)
    rows = xr.Variable(dims, found)
    variable = variable if places.size else variable.pad({dim: (0, 1)})
    share = np.count_nonzero(found >= 0) / max(int(covered.sum()), 1)
    return variable.isel({dim: rows}).where(rows >= 0), share


def _in_terms_of(wanted: Times, coord: xr.Variable, name: Hashable) -> tuple[Times, float]:
    """A coordinate's times on the axis of the wanted ones, and the shortest step of the two."""
    axis, counts = wanted.axis, coord.dtype.kind in "iuf"
    # Text, and numbers for which either side names no unit, are read as the data's own labels.
    as_labels = not (axis.timed and "units" in coord.attrs) if counts else axis.calendar is None
    if as_labels or isinstance(coord.values.flat[0], str):
        given = Times(axis, axis.numbers(coord))
    else:
        given = Times.of(coord, name)
    steps = np.concatenate([wanted.steps, given.steps])
    step, own, places = steps.min() if steps.size else 0.0, given.axis, given.places
    if (own.zone is None) != (axis.zone is None):
        zone = own.zone or axis.zone
        if step >= _DAILY:
            places = axis.from_local(own.local(places))
        elif zone != "UTC" and "number" not in (own.form, axis.form):  # CF counts in UTC.
            raise ValueError(
                f"One of the two is in the time zone {zone}, and the other has none. Give it its "
                "zone with tz_localize."
            )
    return Times(axis, axis.same_dates(own, places), given.rounding), float(step)
