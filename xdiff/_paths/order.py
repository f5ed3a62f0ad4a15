"""Observations put in time order, with absent times and repeated rows dropped."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xdiff._paths.stamps import Stamps
from xdiff._paths.steps import step_range
from xdiff._types import Array


class Ordering:
    """How to rearrange arrays that have time last, worked out from the stamps."""

    def __init__(self, stamps: Stamps, coord: xr.Variable) -> None:
        numbers = stamps.numbers
        self._coord = coord
        self._index: Any = slice(None)
        self._repeats: Array | None = None
        self.shortest, self.longest = step_range(numbers)
        if self.longest < 0:
            self._index = slice(None, None, -1)
            self.shortest, self.longest = -self.longest, -self.shortest
        elif not self.shortest > 0:
            self._sort(numbers)
            self.shortest, self.longest = step_range(self.take(numbers))
        self.stamps = replace(stamps, numbers=self.take(numbers))

    def _sort(self, numbers: Array) -> None:
        if numbers.size == numbers.shape[-1]:
            order = np.argsort(numbers.ravel(), kind="stable")
            self._sorted = order[~np.isnan(numbers.ravel()[order])]
            repeats = np.insert(np.diff(numbers.ravel()[self._sorted]) == 0, 0, False)
            self._index = self._sorted[~repeats[: self._sorted.size]]
        else:
            order = np.argsort(numbers, kind="stable")
            repeats = np.insert(np.diff(np.take_along_axis(numbers, order, -1)) == 0, 0, False, -1)
            self._sorted = order
            if repeats.any() or np.any(np.diff(order) != 1):
                self._index = order
        self._repeats = repeats if repeats.any() else None

    def take(self, array: Any) -> Any:
        """An array in time order."""
        if isinstance(self._index, slice) or self._index.ndim == 1:
            return array[..., self._index]
        return np.take_along_axis(np.asarray(array), self._index, -1)

    def given_positions(self, row: int, positions: Array) -> Array:
        """Where in the input the observations at these positions of a row of stamps came from."""
        if isinstance(self._index, slice):
            return self._coord.shape[-1] - 1 - positions if self._index.step else positions
        return self._index.reshape(-1, self._index.shape[-1])[row, positions]

    def put_back(self, ordered: Array, shape: tuple[int, ...]) -> Array:
        """The inverse of ``take``, with NaN for the rows that it dropped."""
        array = np.full(shape, np.nan)
        if isinstance(self._index, slice) or self._index.ndim == 1:
            array[..., self._index] = ordered
        else:
            np.put_along_axis(array, np.broadcast_to(self._index, shape), ordered, -1)
        return array

    def take_values(self, values: Any) -> Any:
        """The data in time order, with each set of repeated rows merged into one."""
        ordered = self.take(values)
        if self._repeats is None:
            return ordered
        if self._repeats.ndim > 1:
            return self._merge(ordered.astype(float), self._repeats, self._sorted)
        # Only the rows that share a time are read, so dask data stay out of memory.
        shared = self._repeats | np.append(self._repeats[1:], False)
        rows = np.asarray(values[..., self._sorted[shared]]).astype(float)
        merged = self._merge(rows.copy(), self._repeats[shared], self._sorted[shared])
        firsts = ~self._repeats[shared]
        if not np.array_equal(merged[..., firsts], rows[..., firsts], equal_nan=True):
            ordered[..., np.flatnonzero(shared[~self._repeats])] = merged[..., firsts]
        return ordered

    def _merge(self, rows: Array, repeats: Array, positions: Array) -> Array:
        """Move the one value of each run of repeats to its first row, and blank the others."""
        flat = rows.ravel()
        starts = np.flatnonzero(~np.broadcast_to(repeats, rows.shape))
        low, high = np.fmin.reduceat(flat, starts), np.fmax.reduceat(flat, starts)
        if (clash := np.flatnonzero(low < high)).size:
            where = np.unravel_index(starts[clash[0]], rows.shape)
            place = (*where[:-1], np.broadcast_to(positions, rows.shape)[where])
            times = np.broadcast_to(self._coord.values, (*rows.shape[:-1], self._coord.shape[-1]))
            raise ValueError(
                f"There are two different values at the repeated time {times[place]}. Keep one "
                "with paths.drop_duplicates(dim), average them with paths.groupby(dim).mean(), "
                "or, if they belong to different paths, give each path its own row. Ragged data "
                "need their row sizes or identifiers beside them."
            )
        merged = np.full(rows.size, np.nan)
        merged[starts] = low
        return merged.reshape(rows.shape)
