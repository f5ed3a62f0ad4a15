"""The library's messages in the words of the command: flags in place of Python."""

import re
import shlex
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager

_QUOTED = r"(?<!\w)'[^']*'(?!\w)"
#: Brackets with up to two more levels inside.
_BRACKETS = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_VALUE = rf"{_QUOTED}|\"[^\"]*\"|\[[^\]]*\]|{_BRACKETS}|\.\.\.|[-+\w/]+(?::\w+)?(?:\.\d[-+\w]*)?"
#: A call, or a function of the packages that messages mention.
_CODE = rf"(?:[\w.]+{_BRACKETS})+|\b(?:pd|np|xr|xdiff)\.\w+"
#: The classes whose options are flags of their own.
_SETTINGS = "Likelihood|Ridge|Projection|Kernel|BSpline|Piecewise"
#: Python that has a counterpart in the command.
_COUNTERPARTS = {
    r"results\.sel\(\.\.\.\)": "--sel when fitting",
    r"(?<![\w.])(?:results\.)?(simulate|forecast)\(\)": r"xdiff \1",
    r'\bxdiff\.Cycle\(([^(),]+), name="(\w+)"\)': r"\2:\1",
    r"\bxdiff\.Cycle\(period\)": "--covariates phase:PERIOD",
    r"\bxdiff\.Cycle\(([^(),]+)\)": r"phase:\1",
    r"\bat=\{'([^']*)': \.\.\.\}": r"--at \1=VALUE or --at FILE",
    r" \(a Dataset\)": " (--var A,B)",
    rf"\b(?:{_SETTINGS})\((\w+=[^()]*)\)": r"\1",
}


@contextmanager
def reworded(arguments: Collection[str], typed: Collection[str]) -> Iterator[None]:
    """Pass warnings, and the errors that bad input raises, through `in_flags`."""

    def show(message: object, *_: object, **__: object) -> None:
        print("xdiff: warning:", *in_flags(str(message), arguments, typed).split(), file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            yield
    except (ValueError, TypeError, NotImplementedError) as error:
        raise ValueError(in_flags(str(error), arguments, typed)) from error


def in_flags(message: str, arguments: Collection[str], typed: Collection[str]) -> str:
    """A message with ``time_dim='lead'`` as ``--time-dim lead``, and without recipes in Python.

    ``arguments`` are those that have a flag. Quoted text and the ``typed`` words stay as they are.
    """
    for python, counterpart in _COUNTERPARTS.items():
        message = re.sub(python, counterpart, message)
    own = [
        re.escape(word) for word in sorted(typed, key=len, reverse=True) if set("=(") & set(word)
    ]
    pattern = (
        rf"(?P<own>{'|'.join([*own, _QUOTED])})"
        rf"|(?P<recipe>(?:,? for example)? with (?:{_CODE}))"
        rf"|(?<![\w./-])(?P<name>{'|'.join(arguments)})(?:=(?P<value>{_VALUE})?|(?= must | has \d))"
    )

    def reword(found: re.Match[str]) -> str:
        if found["own"] or found["recipe"]:
            return found["own"] or ""
        return _flag(found["name"], found["value"] or "")

    return re.sub(pattern, reword, message)


def _flag(name: str, value: str) -> str:
    flag = name.replace("_", "-")
    if value in ("True", "False"):
        if name in ("standardize", "finite_step", "observed"):  # These take no value.
            return f"--{flag}" if value == "True" else f"--no-{flag}"
        value = value.lower()
    found = re.findall(rf"{_QUOTED}|[^\s,'\"()\[\]]+", "" if value == "..." else value)
    words = [shlex.quote(word.strip("'")) for word in found]
    return f"--{flag} {(',' if name == 'covariates' else ' ').join(words)}".rstrip()
