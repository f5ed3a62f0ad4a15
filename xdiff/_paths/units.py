"""Units of time, and CF units of the estimates, composed as text so that USD works too."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

_DAYS = {
    "nanosecond": 1 / 86400e9,
    "microsecond": 1 / 86400e6,
    "millisecond": 1 / 86400e3,
    "second": 1 / 86400,
    "minute": 1 / 1440,
    "hour": 1 / 24,
    "day": 1.0,
    "week": 7.0,
}
_YEARS = {"month": 1 / 12, "year": 1.0}
_SHORT = {
    "ns": "nanosecond",
    "us": "microsecond",
    "ms": "millisecond",
    "s": "second",
    "sec": "second",
    "min": "minute",
    "h": "hour",
    "hr": "hour",
    "d": "day",
    "yr": "year",
}
TIME_UNITS = (*_DAYS, *_YEARS)
#: Time units that have no name in CF: a count of steps, and a coordinate without units.
NAMELESS = ("step", "1")
TRADING_DAYS = 252

_DIMENSIONLESS = {"", "1", "-", "none", "unitless", "dimensionless"}
#: The unit of a difference on each scale of temperature. pint adds 273.15 to a degC in a product.
_DIFFERENCE = {"degC": "K", "degF": "degR"}
_TEMPERATURES = {"K", "mK", "degR", *_DIFFERENCE}
_DEGREES = r"(?:[°º˚]|(?i:deg(?:rees?)?)\.?)[ _]*"
#: Patterns for the usual ways to write a unit, and the one that both UDUNITS and pint know.
_SPELLINGS = {
    rf"℃|{_DEGREES}(?i:c|celsius|centigrade)|(?i:celsius)": "degC",
    rf"℉|{_DEGREES}(?i:f|fahrenheit)|(?i:fahrenheit)": "degF",
    rf"{_DEGREES}(?i:k|kelvin)|(?i:kelvins?)": "K",
    rf"{_DEGREES}(?i:r|rankine)|(?i:rankine)": "degR",
    rf"{_DEGREES}(?i:n|north)": "degrees_north",
    rf"{_DEGREES}(?i:e|east)": "degrees_east",
    "°|deg": "degree",
    "%|per cent": "percent",
    "‰|per ?mil(?:le)?": "1e-3",
    "Ω": "ohm",
    "per|PER": "/",
}
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺−", "0123456789-+-")
_LETTER = r"(?:[^\W\d]|[$€£¥])"
#: What joins a factor to those before it; a name, a number or a bracket; and an exponent.
_FACTOR = re.compile(
    rf"""\s* (?P<joint>[/*.·⋅×]|-(?={_LETTER}))?? \s*
    (?: (?P<name>{_LETTER}(?:\d*{_LETTER})*)
      | (?P<number>(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?)
      | \((?P<bracket>(?:[^()]|\([^()]*\))*)\) )
    (?: \s*(?:\^|\*\*)\s*[({{]?(?P<raised>[-+]?\d+(?:\.\d+)?)[)}}]? | (?P<attached>[-+]?\d+) )?""",
    re.VERBOSE,
)


def time_unit_named(text: object) -> str | None:
    """The usual name of a unit of time (``"Days"`` gives ``"day"``), or None if it is not one."""
    word = str(text).strip().lower()
    for form in (word, word.removesuffix("s")):
        if (name := _SHORT.get(form, form)) in TIME_UNITS:
            return name
    return None


def days_in(unit: str, year: float, week: float = 7.0) -> float:
    """The length of a unit in days, in a calendar with the given year and week."""
    if unit in _YEARS:
        return _YEARS[unit] * year
    return week if unit == "week" else _DAYS[unit]


def _respelled(text: str) -> str:
    text = re.sub("[⁻⁺]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+", r"^\g<0>", text).translate(_SUPERSCRIPTS)
    for pattern, spelling in _SPELLINGS.items():
        text = re.sub(rf"(?<!{_LETTER})(?:{pattern})(?!{_LETTER})", f" {spelling}", text)
    return text.strip()


def _factors(text: str) -> list[tuple[str, float]]:
    """The names and numbers in a product, with their powers. A "/" divides by one factor."""
    factors, position = [], 0
    while position < len(text):
        if not (match := _FACTOR.match(text, position)):
            return [(f"({text})", 1)]
        power = float(match["raised"] or match["attached"] or 1)
        power *= -1 if match["joint"] == "/" else 1
        if match["bracket"] is None:
            factors.append((match["name"] or match["number"], power))
        else:
            factors += [(name, own * power) for name, own in _factors(match["bracket"].strip())]
        position = match.end()
    return factors


def _parse(units: str) -> list[tuple[str, float]]:
    """The factors of a difference in these units, in which an origin ("since 1990") cancels."""
    text = re.split(r"\s+since\s+|\s*@", units.strip())[0]
    return [] if text.lower() in _DIMENSIONLESS else _factors(_respelled(text))


def _written(powers: dict[str, float]) -> str:
    """A product as CF writes it, with its powers of ten gathered in front."""
    decades, words = 0.0, []
    for name, power in powers.items():
        number = float(name) if name[0] in ".0123456789" else math.nan
        if 0 < number < math.inf and (math.log10(number) * power).is_integer():
            decades += math.log10(number) * power
        elif power == 1:
            words.append(name)
        elif power:
            attached = name[-1].isalpha() and power == round(power)
            words.append(f"{name}{'' if attached else '^'}{power:g}")
    return " ".join([f"1e{decades:.0f}"] * bool(decades) + words) or "1"


def compose(
    state: str | Sequence[str], power: int | Sequence[int], time: str, time_power: int = -1
) -> str:
    """CF units of state ** power * time ** time_power, for one variable or a product of several.

    The state stands for its differences, so degrees Celsius become kelvins.

    >>> compose("°C", 2, "day")
    'K2 day-1'
    >>> compose(["m/s", "K"], [1, -1], "day")  # An entry of a Jacobian.
    'm s-1 K-1 day-1'
    """
    states = [state] if isinstance(state, str) else state
    exponents = power if isinstance(power, Sequence) else [power] * len(states)
    terms = [*zip(states, exponents, strict=True), ("" if time in NAMELESS else time, time_power)]
    powers: dict[str, float] = defaultdict(float)
    for units, exponent in terms:
        for name, own in _parse(units):
            powers[_DIFFERENCE.get(name, name)] += own * exponent
    return _written(powers)


def has_temperature(units: str) -> bool:
    return any(name in _TEMPERATURES for name, _ in _parse(units))


def is_temperature(units: str) -> bool:
    """Whether the units are a temperature alone, and so may be a place on its scale."""
    return has_temperature(units) and [power for _, power in _parse(units)] == [1]


def difference_attrs(units: str) -> dict[str, str]:
    """The CF attributes of a quantity made of differences, given its units from `compose`."""
    metadata = {"units_metadata": "temperature: difference"} if has_temperature(units) else {}
    return {"units": units, **metadata}


def level_units(state: str) -> str:
    """CF units of the state itself, which unlike its differences keep the zero of their scale."""
    if (text := _respelled(state)) in _DIFFERENCE:
        return text
    return state if re.search(r"\ssince\s|@", state) else compose(state, 1, "1")


def require_units(name: str, fitted: str, given: str) -> None:
    """Raise if new data declare other units than the fitted data did."""
    if fitted and given and level_units(fitted) != level_units(given):
        raise ValueError(
            f"{name!r} was fitted in {fitted!r}, and these data are in {given!r}. Convert "
            f"them, or if the two are the same, set their units attribute to {fitted!r}."
        )
