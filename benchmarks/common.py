"""Measures and tables that the benchmarks share.

On a script's command line, the names of parts run only those, ``tuning`` or ``held_out`` runs only
that half of the models, and ``quick`` or ``thorough`` runs a quarter of the repetitions or four
times as many. ``XDIFF_BENCHMARK_CACHE`` names a folder that keeps samples and the peers' results;
empty it when a peer or a simulator changes.
"""

import dataclasses
import functools
import hashlib
import os
import pickle
import platform
import sys
import types
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import xarray as xr

import xdiff

warnings.simplefilter("ignore", xdiff.ModelWarning)


def starts(paths):
    return paths.values[..., :-1].ravel()


def risk(results, model, states, name="sigma2"):
    """The first paper's risk: the mean squared error over the states of fresh paths."""
    estimate = results.predict(states, extrapolate=True)[name].values
    return np.mean((estimate - model.truth(name, states)) ** 2)


def central(paths, count=200):
    """States that stand for the central 95% of the data."""
    return np.nanquantile(paths.values, np.linspace(0.025, 0.975, count))


def relative_error(estimate, truth):
    return np.sqrt(np.mean((np.asarray(estimate) - truth) ** 2) / np.mean(truth**2))


def errors(results, model, paths):
    """Relative root mean square errors of σ² and b over the central states."""
    x = central(paths)
    fitted = results.predict(x, extrapolate=True)
    return [relative_error(fitted[name], model.truth(name, x)) for name in ("sigma2", "drift")]


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def repeat(function, count):
    """``function(repetition)`` for each repetition, on all cores, as one array."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.array(list(pool.map(function, range(count))))


def seeds(count):
    """The seeds of ``count`` repetitions, or as many as ``quick`` or ``thorough`` makes of them."""
    if "quick" in sys.argv[1:]:
        return range(max(count // 4, 1))
    return range(4 * count if "thorough" in sys.argv[1:] else count)


def halves(tuning, held_out):
    """The titles and models of the half that the command line names, or of both."""
    both = {"tuning": tuning, "held_out": held_out}
    named = [name for name in both if name in sys.argv[1:]]
    return [(name.replace("_", "-"), both[name]) for name in named or both]


def _contents(value):
    """What a value holds, as nested lists whose text is the same in every run."""
    match value:
        case np.ndarray():
            return [value.shape, hashlib.sha1(value.tobytes()).hexdigest()]
        case xr.DataArray():
            return _contents([value.dims, value.values, [c.values for c in value.coords.values()]])
        case xr.Dataset():
            return _contents(dict(value))
        case types.FunctionType():
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            return _contents([value.__code__, value.__defaults__, closure])
        case types.CodeType():
            return _contents([value.co_code, value.co_names, value.co_consts])
        case dict():
            return _contents(list(value.items()))
        case list() | tuple():
            return [_contents(each) for each in value]
    return _contents(vars(value)) if dataclasses.is_dataclass(value) else value


def cached(function):
    """Keep a deterministic function's results on disk, by its own code and its arguments."""
    folder = os.environ.get("XDIFF_BENCHMARK_CACHE")
    if not folder:
        return function

    @functools.wraps(function)
    def call(*arguments, **options):
        key = hashlib.sha1(repr(_contents([function, arguments, options])).encode()).hexdigest()
        file = Path(folder) / function.__name__ / key
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            partial = file.with_suffix(f".{os.getpid()}")
            partial.write_bytes(pickle.dumps(function(*arguments, **options)))
            partial.replace(file)
        return pickle.loads(file.read_bytes())

    return call


def without_warnings(function):
    """Keep a peer's warnings out of the tables."""

    @functools.wraps(function)
    def call(*arguments):
        with warnings.catch_warnings(action="ignore"):
            return function(*arguments)

    return call


def data_file(name):
    """A file of real data in the folder ``XDIFF_DATA``, or None after saying that it is missing."""
    file = Path(os.environ.get("XDIFF_DATA", "")) / name
    if file.exists():
        return file
    print(f"\nSkipped: {name} is not in the folder that XDIFF_DATA names.\n")
    return None


def inside(truth, lower, upper):
    """The share of true values that lie in their bands."""
    return float(np.mean((np.asarray(lower) <= truth) & (truth <= np.asarray(upper))))


def rejections(pvalues, level=0.05):
    """The share of p-values under ``level``, with its standard error. A NaN spoils the share."""
    share = np.mean(np.heaviside(level - np.asarray(pvalues), 0))
    return f"{share:.1%} ± {np.sqrt(share * (1 - share) / len(pvalues)):.1%} of {len(pvalues)}"


def slashed(values):
    return " / ".join(f"{value:.3g}" for value in values)


def row(*cells):
    """Print one row of a Markdown table."""
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def table(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    row("---", *["--:"] * (len(columns) - 1))


def hardware():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    name = names[0] if names else platform.processor()
    return f"{name}, {os.cpu_count()} cores, Python {platform.python_version()}"


def run_parts(*parts):
    """Run the parts that the command line names, or all of them."""
    named = [part for part in parts if part.__name__ in sys.argv[1:]]
    for part in named or parts:
        part()
