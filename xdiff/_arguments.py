"""The arguments of a fit, checked before any data are read."""

import difflib
import math
import re
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from xdiff._bases import Basis, Knotted
from xdiff._methods.base import Interval, Method, Switch
from xdiff._methods.settings import Likelihood, Ridge
from xdiff._types import Array

T = TypeVar("T")

MOST_FUNCTIONS = 1024
MOST_GLOBAL_FUNCTIONS = 128
MOST_CANDIDATES = 128
MOST_STATES = 1_000_000
MOST_REPORTED = 1_000_000_000


def named(value: Any, known: Mapping[str, type[T]], kind: type, argument: str) -> T:
    """An instance of ``kind``, from itself or from its name in any letter case."""
    if isinstance(value, kind):
        return value  # type: ignore[return-value]
    if not isinstance(value, str):
        example = f"xdiff.{next(iter(known.values())).__name__}()"
        raise TypeError(f"{argument} must be a name or an object such as {example}, got {value!r}.")
    name = re.sub("[-_ ]", "", value.lower())
    if name not in known:
        hint = "".join(
            f" Did you mean {close!r}?" for close in difflib.get_close_matches(name, known, 1)
        )
        raise ValueError(
            f"{argument}={value!r} is unknown.{hint} Choose among {', '.join(map(repr, known))}."
        )
    return known[name]()


def check_sizes(K: Any, basis: Basis) -> tuple[int, ...] | None:
    if K is None:
        return None
    sizes = K if hasattr(K, "__len__") and getattr(K, "shape", None) != () else [K]
    if not 0 < len(sizes) <= MOST_CANDIDATES:
        raise ValueError(f"K has {len(sizes)} candidates, and the limit is 1 to {MOST_CANDIDATES}.")
    most = MOST_FUNCTIONS if isinstance(basis, Knotted) else MOST_GLOBAL_FUNCTIONS
    for size in np.asarray(sizes).tolist():
        if (
            isinstance(size, bool)
            or not isinstance(size, int | float)
            or not (size >= 1 and float(size).is_integer())
        ):
            raise ValueError(f"K must be a positive whole number, or several; got {K!r}.")
        if basis.dimension(int(size)) > most:
            raise ValueError(
                f"K={size} is over the limit of {most} functions for the {basis.name} basis. Use a "
                "smaller K, or leave it out."
            )
    return tuple(sorted({int(size) for size in sizes}))


def check_interval(interval: Any, method: Method) -> Interval:
    if interval is None:
        return None
    if isinstance(interval, str):
        if interval.lower() not in ("growing", "real") or not isinstance(method, Ridge):
            raise ValueError(
                f"interval={interval!r} is not available: give (a, b), or with method='ridge' also "
                "'growing' or 'real'."
            )
        return "real" if interval.lower() == "real" else "growing"
    try:
        a, b = map(float, interval)
    except (TypeError, ValueError):
        raise ValueError(f"interval must be a pair of numbers (a, b), got {interval!r}.") from None
    if not -math.inf < a < b < math.inf:
        raise ValueError(f"interval must be finite, with a < b; got {interval!r}.")
    return a, b


def check_switch(value: Any, argument: str, method: Method) -> Switch:
    if isinstance(value, str) and value.lower() == "auto":
        return "auto"
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{argument} must be True, False or 'auto', got {value!r}.")
    if value and not isinstance(method, Likelihood):
        raise ValueError(
            f"{argument}=True needs method='likelihood'; {type(method).__name__} has no such "
            "correction."
        )
    return bool(value)


def check_states(x: Any, fits: int) -> int | Array | None:
    """A count of states, the states, or None for each fit's quantiles."""
    if isinstance(x, str):
        if x.lower() != "quantiles":
            raise ValueError(f"x={x!r} is unknown. Give a count, the states, or 'quantiles'.")
        return None
    counted = x is None or (isinstance(x, int | np.integer) and not isinstance(x, bool))
    # Counted before it is converted, as a range takes no memory until then.
    count = (
        (201 if x is None else int(x))
        if counted
        else len(x)
        if isinstance(x, range)
        else np.size(x)
    )
    if count > MOST_STATES or count * fits > MOST_REPORTED:
        raise ValueError(
            f"x asks for {count:,} states in each of {fits:,} fits, over the limit of "
            f"{MOST_STATES:,} "
            f"each and {MOST_REPORTED:,} in all. Ask for fewer; predict() serves any others."
        )
    states = count if counted else np.array(x, dtype=float, ndmin=1)
    if count < 1 + counted or not (
        isinstance(states, int) or (states.ndim == 1 and np.isfinite(states).all())
    ):
        raise ValueError(
            f"x must be a count of at least 2, or a 1-D list of finite states; got {x!r}."
        )
    return states
