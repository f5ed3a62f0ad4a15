"""Units of time, and CF units of the estimates, composed as text so that USD works too."""

import re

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
_FACTOR = re.compile(r"([^\W\d]+)(?:\^|\*\*)?(-?\d+)?")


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


def compose(state: str, power: int, time: str, time_power: int = -1) -> str:
    """CF units of state ** power * time ** time_power, such as ``K2 day-1``."""
    powers: dict[str, int] = {}
    for text, exponent in ((state, power), ("" if time in NAMELESS else time, time_power)):
        text = re.sub(r"\b(deg|degrees?) +(?=[A-Z])", r"\1_", text.strip().replace("%", "percent"))
        if text.lower() in _DIMENSIONLESS:
            continue
        factors = [_FACTOR.fullmatch(word) for word in text.split()]
        if all(factors):
            pairs = [(factor[1], int(factor[2] or 1)) for factor in factors if factor]
        else:
            pairs = [(f"({text})", 1)]
        for name, own in pairs:
            powers[name] = powers.get(name, 0) + own * exponent
    words = [name if n == 1 else f"{name}{n}" for name, n in powers.items() if n]
    return " ".join(words) or "1"
