"""The ``xdiff`` command's arguments.

This stands outside the package because importing xdiff imports xarray, and ``--help`` should not
wait for that. ``xdiff/_cli`` does the work.
"""

import argparse
import gc
import importlib.util
import re
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

_EXAMPLES = """examples:
  xdiff fit paths.nc -o fit.nc --plot fit.png
  xdiff fit sst_*.nc --var sst --sel lat=-5:5 --by time.season --time-unit month -o fit.nc
  xdiff fit forecast.nc --time-dim lead --path-dim start member --method ridge
  xdiff fit enso.nc --var T,h --covariates season -o fit.nc
  xdiff summary fit.nc
  xdiff simulate fit.nc --n-paths 100 --n-steps 500 --rng 0 -o paths.nc
  xdiff forecast fit.nc enso.nc --n-steps 12 -o forecast.nc --plot forecast.png"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(
            formatter_class=argparse.RawDescriptionHelpFormatter,
            epilog=_EXAMPLES,
            allow_abbrev=False,
            **settings,
        )
        self._negative_number_matcher = re.compile(r"-\.?\d")  # Also -1e-3 and -1,1.

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"xdiff: error: {message} (see {self.prog} --help)\n")


def _version() -> str:
    """The library's version, read from its file so that the library is not imported."""
    package: Any = importlib.util.find_spec("xdiff")
    return runpy.run_path(str(Path(package.origin).with_name("_version.py")))["VERSION"]


def _switch(text: str) -> bool | str:
    meanings: dict[str, bool | str] = {
        "true": True,
        "yes": True,
        "false": False,
        "no": False,
        "auto": "auto",
    }
    if text.lower() not in meanings:
        raise argparse.ArgumentTypeError(f"expected true, false or auto, got {text!r}")
    return meanings[text.lower()]


def _length(text: str) -> float | str:
    """A number, a fraction such as 1/252, or else a duration such as 6h."""
    top, _, bottom = text.partition("/")
    try:
        return float(top) / float(bottom or 1)
    except (ValueError, ZeroDivisionError):
        return text


def _state(text: str) -> float | dict[str, float]:
    """A number, or one for each variable as in T=1,h=-2."""
    try:
        if "=" not in text:
            return float(text)
        return {name: float(value) for name, value in (part.split("=") for part in text.split(","))}
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected a number or NAME=NUMBER,NAME=NUMBER, got {text!r}"
        ) from None


def _add_data(parser: argparse.ArgumentParser, metavar: str) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar=metavar,
        help="NetCDF files or a Zarr store; several are combined by their coordinates",
    )
    parser.add_argument("--var", metavar="NAME[,NAME]", help="the variables that make the state")
    for flag, what in (("--sel", "label (the nearest, for numbers)"), ("--isel", "position")):
        parser.add_argument(
            flag,
            action="append",
            default=[],
            metavar="DIM=A[:B]",
            help=f"select by {what}; repeatable",
        )


def _add_draws(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", required=True, help=f"save the {what} as NetCDF"
    )
    parser.add_argument("--rng", "--seed", type=int, help="a seed, for draws that can be repeated")
    parser.add_argument(
        "--at",
        action="append",
        default=[],
        metavar="NAME=VALUE|FILE",
        help="hold a driver at a value, or read the drivers' future from a file; repeatable",
    )


def _add_simulate(simulate: argparse.ArgumentParser) -> None:
    simulate.add_argument("file", metavar="FIT")
    _add_draws(simulate, "paths")
    simulate.add_argument("--n-paths", type=int, default=100, help="default: 100")
    simulate.add_argument("--n-steps", type=int, default=1000, help="default: 1000")
    simulate.add_argument("--dt", type=_length, help="default: the step of the data")
    simulate.add_argument(
        "--x0", type=_state, help="a number, or T=1,h=-2; default: drawn from the observed states"
    )
    simulate.add_argument("--start", metavar="DATE", help="the first date, such as 2030-01-01")
    simulate.add_argument(
        "--observed",
        action="store_true",
        default=None,
        help="add the fit's measurement noise and averaging",
    )


def _add_forecast(forecast: argparse.ArgumentParser) -> None:
    forecast.add_argument("file", metavar="FIT")
    _add_data(forecast, "HISTORY")
    _add_draws(forecast, "ensemble")
    forecast.add_argument("--n-steps", type=int, required=True, help="the longest lead, in steps")
    forecast.add_argument("--n-paths", type=int, help="members for each start; default: 1000")
    forecast.add_argument(
        "--init",
        action="append",
        metavar="A[:B]",
        help="start from this time of the history, or each in a range; default: its last",
    )
    forecast.add_argument("--time-dim", metavar="DIM", help="where --init looks, if in doubt")
    forecast.add_argument("--plot", metavar="FILE", help="save a plot (.png, .pdf, .svg)")


def _add_fit(fit: argparse.ArgumentParser) -> None:
    _add_data(fit, "FILE")
    fit.add_argument("-o", "--output", metavar="FILE", help="save the fit as NetCDF")
    fit.add_argument("--plot", metavar="FILE", help="save a plot (.png, .pdf, .svg)")
    fit.add_argument("--scheduler", metavar="ADDRESS", help="run on this dask.distributed cluster")

    group = fit.add_argument_group("the data")
    group.add_argument(
        "--time-dim", metavar="DIM", help="the dimension or coordinate along which a path runs"
    )
    group.add_argument(
        "--variable-dim", metavar="DIM", help="the dimension that holds the components of the state"
    )
    group.add_argument(
        "--path-dim",
        nargs="*",
        action="extend",
        metavar="DIM",
        help="dimensions to pool as copies of one process",
    )
    group.add_argument("--dt", type=_length, help="the length of each step, such as 0.01 or 1/252")
    group.add_argument(
        "--time-unit", metavar="UNIT", help="rates are per this unit: second ... day, month, year"
    )
    group.add_argument(
        "--max-gap",
        type=_length,
        metavar="LENGTH",
        help="leave out longer steps: a number, or a duration such as 6h",
    )
    group.add_argument(
        "--by", metavar="NAME", help="fit each group: time.season, a coordinate or a variable"
    )
    for name, what in (
        ("jumps", "jumps"),
        ("noise", "measurement noise"),
        ("averaged", "values that are means over each step"),
    ):
        group.add_argument(
            f"--{name}",
            type=_switch,
            nargs="?",
            const=True,
            default="auto",
            metavar="true|false|auto",
            help=f"allow for {what} (default: auto)",
        )

    group = fit.add_argument_group("the model")
    group.add_argument(
        "--covariates",
        action="append",
        metavar="NAME[,NAME]",
        help="what else the curves depend on: season, hour, time, memory, a variable, or a cycle "
        "as NAME:PERIOD",
    )
    group.add_argument(
        "--model",
        metavar="FAMILY",
        help="ou, vasicek, cir, ckls, gbm, cam or linear; default: free curves",
    )
    group.add_argument("--period", type=float, help="the state is an angle of this period")

    group = fit.add_argument_group("the estimator")
    group.add_argument(
        "--method", default="likelihood", help="likelihood (default), ridge, projection or kernel"
    )
    group.add_argument(
        "--basis",
        default="bspline",
        help="bspline (default), fourier, hermite, laguerre, legendre or piecewise",
    )
    group.add_argument("--K", "-K", type=int, nargs="+", help="one size, or candidates")
    group.add_argument(
        "--interval", nargs="+", metavar="END", help="A B; for ridge also growing or real"
    )
    group.add_argument(
        "--x", nargs="+", metavar="X", help="where to report: a count, the states, or quantiles"
    )
    group.add_argument("--degree", type=int, help="of the splines or piecewise polynomials")
    group.add_argument("--kappa", type=float, help="ridge, projection: the penalty's constant")
    group.add_argument("--L", type=float, help="ridge: the bound on the coefficients")
    group.add_argument("--penalty", help="ridge: compact, growing, real or one_path")
    group.add_argument("--bandwidth", type=float, help="kernel: the bandwidth")
    group.add_argument(
        "--standardize",
        action=argparse.BooleanOptionalAction,
        help="ridge, projection: rescale the data first (default)",
    )
    group.add_argument(
        "--finite-step",
        action=argparse.BooleanOptionalAction,
        help="likelihood: correct for the finite step (default)",
    )


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="xdiff", description="Learn a stochastic differential equation from sampled paths."
    )
    parser.add_argument("--version", action="version", version=f"xdiff {_version()}")
    commands = parser.add_subparsers(dest="command", required=True)
    _add_fit(commands.add_parser("fit", help="fit a diffusion and print its summary"))

    summary = commands.add_parser("summary", help="print the summary of a saved fit")
    summary.add_argument("file", metavar="FIT")
    summary.add_argument("--format", choices=["text", "html", "latex"], default="text")
    summary.add_argument("--plot", metavar="FILE", help="save a plot")

    _add_simulate(commands.add_parser("simulate", help="draw paths from a saved fit"))
    _add_forecast(commands.add_parser("forecast", help="continue a record with a saved fit"))
    return parser


def script() -> int:
    """The installed command. Collecting garbage among the imports would take a fifth of a run."""
    gc.set_threshold(200_000)
    code = main()
    gc.freeze()
    return code


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    arguments = _parser().parse_args(words)
    try:
        from xdiff._cli.commands import run

        # A saved fit may advise fitting again, so the flags of `fit` count in every command.
        flags = {*vars(arguments), *vars(_parser().parse_args(["fit", ""]))}
        run(argparse.Namespace(**vars(arguments), flags=flags, typed=words))
    except KeyboardInterrupt:
        print("xdiff: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # The reader, such as head, has seen enough.
        return 0
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        print("xdiff: error:", *str(error).split(), file=sys.stderr)
        return 1
    return 0
