"""The one home of numba's flags.

Compiled code is serial and releases the GIL; threads and dask supply the parallelism. It is
written as plain loops, because array expressions multiply numba's compile time.
"""

import sys
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import event

from xdiff._progress import is_watched
from xdiff._types import Array

F = TypeVar("F", bound=Callable[..., Any])

# NaN and infinity keep their meaning; only the order of sums and products is free.
_FLAGS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
    "no_cfunc_wrapper": True,
}


@cache
def _stamp(module: str) -> int:
    """Checksum of a module's source and of the xdiff modules whose names it imports."""
    stamp = zlib.crc32(Path(str(sys.modules[module].__file__)).read_bytes())
    used = {
        getattr(value, "__module__", None) or getattr(value, "__name__", "")
        for value in vars(sys.modules[module]).values()
        # A package lists its submodules without using them, and they may import from it.
        if getattr(value, "__package__", None) != module
    }
    for name in sorted(used - {module, __name__}):
        if name.startswith("xdiff."):
            stamp = zlib.crc32(str(_stamp(name)).encode(), stamp)
    return stamp


def kernel(function: F, **flags: bool) -> F:
    """Compile a function that Python calls, and keep the machine code on disk."""
    # numba checks only the kernel's own file for changes, not the helpers compiled into it.
    function.__qualname__ += f"_{_stamp(function.__module__):08x}"
    try:
        return numba.njit(cache=True, **flags, **_FLAGS)(function)
    except RuntimeError:  # Neither the install nor the user's cache folder is writable.
        return numba.njit(**flags, **_FLAGS)(function)


def loop(function: F) -> F:
    """A kernel that makes no arrays. It need not count references, and compiles much sooner."""
    return kernel(function, _nrt=False)


def helper(function: F) -> F:
    """Compile a function that only compiled code calls. It cannot make arrays."""
    compiled = numba.njit(no_cpython_wrapper=True, _nrt=False, **_FLAGS)(function)
    if numba.config.DISABLE_JIT:
        return function
    # numba would compile it once more for each constant that it is called with.
    template = compiled.get_call_template
    compiled.get_call_template = lambda args, kws: template(
        tuple(map(numba.types.unliteral, args)), kws
    )
    return compiled


def inlined(function: F) -> F:
    """A helper with loops and one caller. Each level of calls would optimise them again."""
    return numba.njit(inline="always", **_FLAGS)(function)


def frozen(array: Array, dtype: type | None = None) -> Array:
    """A read-only C array, so that the kernels are compiled for one type only."""
    view: Array = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


class _Notice(event.Listener):
    """Tells a person who is watching, once, why the first call is slow."""

    said = False

    def on_start(self, happening: Any) -> None:
        ours = happening.data["dispatcher"].py_func.__module__.startswith("xdiff.")
        if ours and not self.said and is_watched():
            self.said = True
            print("xdiff: compiling for this machine; later runs skip this.", file=sys.stderr)

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _Notice())
