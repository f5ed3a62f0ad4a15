"""``xdiff fit``, ``xdiff summary`` and ``xdiff simulate``."""

import argparse
import dataclasses
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from xdiff._arguments import named
from xdiff._bases import BASES, Basis
from xdiff._cli.reading import open_files, pick_variable, select
from xdiff._errors import ModelWarning
from xdiff._fit import Options, fit
from xdiff._methods.base import Method
from xdiff._methods.settings import METHODS
from xdiff._results.results import DiffusionResults, open_results
from xdiff._results.storage import check_writable, replacing, write_netcdf

_SETTINGS = {
    "basis": (BASES, Basis, ("degree",)),
    "method": (
        METHODS,
        Method,
        ("kappa", "L", "penalty", "bandwidth", "standardize", "finite_step"),
    ),
}


def run(arguments: argparse.Namespace) -> None:
    inputs = getattr(arguments, "files", None) or [arguments.file]
    _check_outputs(
        inputs, [name for key in ("output", "plot") if (name := getattr(arguments, key, None))]
    )
    if hasattr(sys.stdout, "reconfigure"):  # Not every console can show σ².
        sys.stdout.reconfigure(errors="replace")
    if arguments.command == "simulate":
        paths = open_results(arguments.file).simulate(
            arguments.n_paths, arguments.n_steps, arguments.dt, arguments.x0, arguments.rng
        )
        write_netcdf(paths.to_dataset(), arguments.output)
        return
    results = _fit(arguments) if arguments.command == "fit" else open_results(arguments.file)
    if getattr(arguments, "output", None):
        results.to_netcdf(arguments.output)
    print(getattr(results.summary(), f"as_{getattr(arguments, 'format', 'text')}")(), flush=True)
    if arguments.plot:
        _save_plot(results, arguments.plot)


def _check_outputs(inputs: list[str], outputs: list[str]) -> None:
    """Refuse, before any work, to write where that would fail or destroy something."""
    targets = [Path(name).expanduser().resolve() for name in outputs]
    if len(set(targets)) < len(targets):
        raise ValueError("The fit and the plot cannot go to the same file. Give each its own name.")
    for name, target in zip(outputs, targets, strict=True):
        for source in (Path(name).resolve() for name in inputs if Path(name).exists()):
            if target.is_relative_to(source) or (target.exists() and target.samefile(source)):
                raise ValueError(f"Writing {name} would overwrite the input. Choose another name.")
        check_writable(name)


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    options = {name: getattr(arguments, name) for name in Options.__annotations__}
    for argument, (known, kind, flags) in _SETTINGS.items():
        chosen: Any = named(getattr(arguments, argument), known, kind, argument)  # type: ignore[arg-type]
        settings = {
            flag: getattr(arguments, flag) for flag in flags if getattr(arguments, flag) is not None
        }
        for flag in set(settings) - {field.name for field in dataclasses.fields(chosen)}:
            raise ValueError(
                f"--{flag.replace('_', '-')} does not apply to --{argument} {chosen.name}. Leave "
                "it out."
            )
        options[argument] = dataclasses.replace(chosen, **settings)
    for name in ("interval", "x"):
        words = [part for word in options[name] or () for part in word.split(",")]
        if len(words) == 1 and (words[0].isalpha() or words[0].isdigit()):
            options[name] = int(words[0]) if words[0].isdigit() else words[0]
        elif words:
            try:
                options[name] = [float(word) for word in words]
            except ValueError:
                raise ValueError(f"--{name} takes numbers, got {' '.join(words)!r}.") from None
    return options


def _fit(arguments: argparse.Namespace) -> DiffusionResults:
    options = _options(arguments)
    with ExitStack() as stack:
        if arguments.scheduler:
            from distributed import Client

            stack.enter_context(Client(arguments.scheduler, timeout=10))
        dataset = stack.enter_context(
            open_files(arguments.files, arguments.var, chunked=bool(arguments.scheduler))
        )
        array = pick_variable(dataset, arguments.var, arguments.by)
        array = select(select(array, arguments.sel, by_label=True), arguments.isel, by_label=False)
        if sys.stderr.isatty():
            stack.enter_context(_progress_bar())
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore", ModelWarning)  # The summary says the same.
        return fit(array, **options).compute()


@contextmanager
def _progress_bar() -> Iterator[None]:
    """Show how far work has got, once it has taken a second."""
    from xdiff._threads import progress

    started, drawn = time.monotonic(), 0.0

    def draw(done: int, count: int) -> None:
        nonlocal drawn
        if (now := time.monotonic()) > max(started + 1, drawn + 0.1):
            drawn = now
            print(
                f"\r[{'#' * (40 * done // count):40}] {done / count:4.0%} {now - started:5.0f} s",
                end="",
                file=sys.stderr,
            )

    token = progress.set(draw)
    try:
        yield
    finally:
        progress.reset(token)
        print("\r\x1b[K" * bool(drawn), end="", file=sys.stderr)


def _save_plot(results: DiffusionResults, name: str) -> None:
    import matplotlib

    matplotlib.use("agg")
    import matplotlib.pyplot as plt

    figure = results.plot()
    try:
        with replacing(name) as draft:
            figure.savefig(draft, dpi=130, format=Path(name).suffix[1:].lower() or "png")
    finally:
        plt.close(figure)
