"""From the ticks of some data to places on the fixed axis of their ``TimeAxis``."""

from dataclasses import dataclass

import numpy as np

from xdiff._paths import Paths
from xdiff._paths.timing import HEAD
from xdiff._types import Array


@dataclass(frozen=True)
class Ruler:
    """place = origin + tick * length, and for months also how far each stamp lies from that."""

    origin: float
    length: float
    ticks: Array | None = None
    departures: Array | None = None

    @classmethod
    def of(cls, paths: Paths) -> "Ruler":
        scale = paths.timing.scale
        if paths.ordering is None or not scale.dated or scale.tick < scale.year / 13:
            return cls(scale.origin, scale.tick)
        stamps = paths.ordering.stamps
        places = stamps.scale.origin + stamps.numbers.ravel() * stamps.scale.tick
        ticks = np.arange(places.size) if paths.ticks is None else paths.ticks.ravel()
        present = np.isfinite(ticks)
        ticks, first = np.unique(ticks[present], return_index=True)
        departures = places[present][first] - (scale.origin + ticks * scale.tick)
        return cls(scale.origin, scale.tick, ticks, departures)

    def __call__(self, ticks: Array) -> Array:
        places = self.origin + np.asarray(ticks) * self.length
        if self.ticks is None or self.departures is None:
            return places
        return places + np.interp(ticks, self.ticks, self.departures)


def head_of(paths: Paths) -> Array:
    """The first ticks of the path that has the most of them."""
    if paths.ticks is None:
        return np.arange(min(paths.values.shape[-1], HEAD))
    rows = paths.ticks[..., :HEAD]
    rows = rows.reshape(-1, rows.shape[-1])
    row = rows[np.isfinite(rows).sum(axis=1).argmax()]
    return row[np.isfinite(row)]
