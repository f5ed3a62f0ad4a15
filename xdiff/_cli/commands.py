"""``xdiff fit``, ``xdiff summary``, ``xdiff simulate`` and ``xdiff forecast``."""

import argparse
import dataclasses
import re
import sys
import warnings
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xdiff._arguments import named
from xdiff._bases import BASES, Basis
from xdiff._cli import reading
from xdiff._cli.messages import in_flags, reworded
from xdiff._cli.selecting import find_places, select
from xdiff._errors import ModelWarning
from xdiff._fit import fit
from xdiff._methods.base import Method
from xdiff._methods.settings import METHODS
from xdiff._paths.covariates import Cycle
from xdiff._paths.dims import assign_roles
from xdiff._progress import progress_bar
from xdiff._results.results import open_results
from xdiff._results.storage import check_writable, replacing, resolved, storable, write_netcdf

#: The arguments of `fit` that go to it as the parser read them.
_PLAIN = (
    "K", "time_dim", "path_dim", "variable_dim", "dt", "time_unit", "max_gap", "by", "jumps",
    "noise", "averaged", "model", "period",
)  # fmt: skip
#: The covariates that need no variable.
_BUILT_IN = ("season", "hour", "time", "memory")
_SETTINGS = {
    "basis": (BASES, Basis, ("degree",)),
    "method": (
        METHODS,
        Method,
        ("kappa", "L", "penalty", "bandwidth", "standardize", "finite_step"),
    ),
}


def run(arguments: argparse.Namespace) -> None:
    """Do one command. ``arguments`` also lists the known ``flags`` and the ``typed`` words."""
    inputs = [*getattr(arguments, "files", ()), *_given(arguments, "file").values()]
    _check_outputs(
        [*inputs, *getattr(arguments, "at", ())], [*_given(arguments, "output", "plot").values()]
    )
    if hasattr(sys.stdout, "reconfigure"):  # Not every console can show σ².
        sys.stdout.reconfigure(errors="replace")
    commands = {"fit": _fit, "summary": _summary, "simulate": _simulate, "forecast": _forecast}
    with reworded(arguments.flags, arguments.typed):
        commands[arguments.command](arguments)


def _fit(arguments: argparse.Namespace) -> None:
    options = _options(arguments)
    with ExitStack() as stack:
        if arguments.scheduler:
            from distributed import Client

            stack.enter_context(Client(arguments.scheduler, timeout=10))
        files = stack.enter_context(reading.opened(arguments.files, bool(arguments.scheduler)))
        if arguments.path_dim:  # Commas separate names here too, as in --var.
            options["path_dim"] = [dim for text in arguments.path_dim for dim in text.split(",")]
        if arguments.covariates:
            options["covariates"] = _covariates(files, arguments.covariates)
        names = [each for each in options.get("covariates", ()) if not isinstance(each, Cycle)]
        drivers = [name for name in names if name not in _BUILT_IN]
        aside = [*_given(arguments, "by", "time_dim").values()]
        state = reading.state_variables(files, arguments.var, [*drivers, *aside])
        if both := [name for name in state if name in drivers]:
            raise ValueError(f"{both[0]!r} cannot be in both --var and --covariates. Choose one.")
        data = _selected(
            reading.gather(files, state, aside, drivers, arguments.time_dim), arguments
        )
        stack.enter_context(progress_bar())
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", ModelWarning)  # The summary says the same.
        results = fit(data, **options).compute()
    if arguments.output:
        results.to_netcdf(arguments.output)
    _report(results, "text", arguments)


def _summary(arguments: argparse.Namespace) -> None:
    _report(open_results(arguments.file), arguments.format, arguments)


def _simulate(arguments: argparse.Namespace) -> None:
    options = _given(arguments, "dt", "x0", "rng", "start", "observed")
    results = open_results(arguments.file)
    options |= _future(arguments.at, results)
    _save(results.simulate(arguments.n_paths, arguments.n_steps, **options), arguments.output)


def _forecast(arguments: argparse.Namespace) -> None:
    results: Any = open_results(arguments.file)
    options = _given(arguments, "n_paths", "rng") | _future(arguments.at, results)
    with reading.opened(arguments.files) as files:
        about, drivers = results._model.about, _drivers(results)
        files = reading.spelled(files, [*results.names, *drivers])
        held = {name for file in files for name in file.variables}
        if arguments.var is None and set(results.names) <= held:
            state = list(results.names)
        else:
            state = reading.state_variables(files, arguments.var, drivers)
        time_dim = about.reading["time_dim"]
        if not any(time_dim in (*file.dims, *file.variables) for file in files):
            time_dim = arguments.time_dim
        aside = [name for name in (about.group_dim, about.reading["by"], time_dim) if name in held]
        history = reading.gather(files, state, dict.fromkeys(aside), drivers, time_dim)
        if len(state) == len(results.names) > 1 and set(state) != set(results.names):
            history = history.rename(dict(zip(state, results.names, strict=True)))
            state = list(results.names)
        history = _selected(history, arguments)
        if arguments.init:
            first = history if isinstance(history, xr.DataArray) else history[state[0]]
            options["init"] = _starts(first, arguments.init, arguments.time_dim or time_dim)
        forecast = results.forecast(history, arguments.n_steps, **options)
        _save(forecast, arguments.output)
        if arguments.plot:
            _save_plot(lambda: results.plot_forecast(forecast, history), arguments.plot)


def _given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of the flags that have a value. The others keep the library's defaults."""
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def _check_outputs(inputs: list[str], outputs: list[str]) -> None:
    """Refuse, before any work, to write where that would fail or destroy something."""
    targets = [resolved(name) for name in outputs]
    if len(set(targets)) < len(targets):
        raise ValueError(
            "The output and the plot cannot go to the same file. Give each its own name."
        )
    for name, target in zip(outputs, targets, strict=True):
        for source in (Path(name).resolve() for name in inputs if Path(name).exists()):
            if target.is_relative_to(source) or (target.exists() and target.samefile(source)):
                raise ValueError(f"Writing {name} would overwrite the input. Choose another name.")
        check_writable(name)


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    options = _given(arguments, *_PLAIN)
    for argument, (known, kind, flags) in _SETTINGS.items():
        chosen: Any = named(getattr(arguments, argument), known, kind, argument)  # type: ignore[arg-type]
        settings = _given(arguments, *flags)
        for flag in set(settings) - {field.name for field in dataclasses.fields(chosen)}:
            raise ValueError(
                f"--{flag.replace('_', '-')} does not apply to --{argument} {chosen.name}. Leave "
                "it out."
            )
        options[argument] = dataclasses.replace(chosen, **settings)
    for name in ("interval", "x"):
        words = [part for word in getattr(arguments, name) or () for part in word.split(",")]
        if len(words) == 1 and (words[0].isalpha() or words[0].isdigit()):
            options[name] = int(words[0]) if words[0].isdigit() else words[0]
        elif words:
            try:
                options[name] = [float(word) for word in words]
            except ValueError:
                raise ValueError(f"--{name} takes numbers, got {' '.join(words)!r}.") from None
    return options


def _covariates(files: list[xr.Dataset], texts: list[str]) -> list[Hashable]:
    names: list[Hashable] = []
    for word in (word.strip() for text in texts for word in text.split(",")):
        if cycle := re.fullmatch(r"(\w+):([\d.].*)", word):
            name, period = cycle.groups()
            names.append(Cycle(float(period) if period[-1].isdigit() else period, name))
            continue
        try:
            names += [word] if word in _BUILT_IN else reading.find_variables(files, word)
        except ValueError as error:
            raise ValueError(
                f"--covariates takes {', '.join(_BUILT_IN)}, a cycle such as phase:12, and "
                f"variables of the files. {error}"
            ) from None
    return names


def _selected(dataset: xr.Dataset, arguments: argparse.Namespace) -> Any:
    dataset = select(select(dataset, arguments.sel, by_label=True), arguments.isel, by_label=False)
    return reading.simplest(dataset)


def _drivers(results: Any) -> list[Hashable]:
    return [each.keyword for each in results._model.covariates if each.kind == "driver"]


def _future(texts: list[str], results: Any) -> dict[str, Any]:
    """The argument ``at``, from constants written as NAME=VALUE and from the drivers in files."""
    drivers = _drivers(results)
    at: dict[Hashable, Any] = {}
    for text in texts:
        name, equals, value = text.rpartition("=")
        if not equals or Path(text).exists():
            with reading.opened([text]) as opened:
                (file,) = reading.spelled(opened, drivers)
                # A file without any driver is passed on whole, for the error to name its variables.
                held = reading.numeric_variables([file])
                names = [name for name in drivers if name in held] or held
                at |= {name: file[name].load() for name in names}
            continue
        try:
            at[name] = float(value)
        except ValueError:
            raise ValueError(f"--at takes NAME=NUMBER or a file, got {text!r}.") from None
    return {"at": at} if at else {}


def _starts(history: xr.DataArray, texts: list[str], time_dim: str | None) -> Any:
    """The labels of the history's time that ``--init`` names."""
    history, roles = assign_roles(history, time_dim, None)
    name = roles.time if roles.stamps is None else roles.stamps
    times = history[name].variable
    if times.ndim > 1:
        raise ValueError("--init needs times that all paths share. Pick one path with --isel.")
    places = [np.arange(times.size)[find_places(times, name, text, True, text)] for text in texts]
    return times.values[np.unique(np.hstack(places))]


def _report(results: Any, form: str, arguments: argparse.Namespace) -> None:
    text = getattr(results.summary(), f"as_{form}")()
    if form == "text":  # The advice stands under the last rule of the tables.
        tables, rule, advice = text.rpartition("====")
        text = tables + rule + in_flags(advice, arguments.flags, arguments.typed)
    print(text, flush=True)
    if arguments.plot:
        _save_plot(results.plot, arguments.plot)


def _save(data: xr.DataArray | xr.Dataset, name: str) -> None:
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name="X" if data.name is None else data.name)
    write_netcdf(storable(data)[0], name)


def _save_plot(draw: Callable[[], Any], name: str) -> None:
    """Save the figure that ``draw`` returns, or the one that holds the axes it returns."""
    import matplotlib

    matplotlib.use("agg")
    import matplotlib.pyplot as plt

    figure = np.ravel(draw())[0].figure
    try:
        with replacing(name) as draft:
            figure.savefig(draft, dpi=130, format=Path(name).suffix[1:].lower() or "png")
    finally:
        plt.close(figure)
