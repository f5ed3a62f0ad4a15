"""Measures and tables that the benchmarks share."""

import os
import platform
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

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
