"""Composed units mean the right thing to both UDUNITS and pint."""

import cf_units
import pytest
from cf_xarray.units import units as registry

from xdiff._paths.units import compose, difference_attrs, level_units

#: A way to write a unit, and the size and SI unit of a difference in it.
SPELLINGS = [
    *((text, 1, "m s-1") for text in ("m per s", "m/s", "m s-1", "m.s-1", "m s^-1", "m·s⁻¹")),
    *((text, 1, "m s-1") for text in ("m s**-1", "meters / second", "m s^{-1}", "(m/s)")),
    *((text, 1, "m3") for text in ("m³", "m^3", "m**3", "m3")),
    *((text, 1, "K") for text in ("°C", "degC", "deg C", "degrees_C", "degrees Celsius", "℃")),
    *((text, 1, "K") for text in ("K", "Kelvin", "degK", "celsius", "degree_Celsius")),
    *((text, 5 / 9, "K") for text in ("°F", "degF", "degrees Fahrenheit")),
    *((text, 1, "kg m-2 s-1") for text in ("kg/m2/s", "kg/(m^2 s)", "kg m-2 s-1", "kg/m²/s")),
    *((text, 1e-3, "1") for text in ("1e-3", "0.001", "‰", "g/kg", "10^-3")),
    ("°C/m", 1, "K m-1"),
    ("1/s", 1, "s-1"),
    ("N-m", 1, "J"),
    ("%", 0.01, "1"),
    ("10^6 m3/s", 1e6, "m3 s-1"),
    ("0.5 m", 0.5, "m"),
    ("mm/day", 1e-3 / 86400, "m s-1"),
    ("hours since 1990-01-01", 3600, "s"),
    ("", 1, "1"),
]


@pytest.mark.parametrize("power", [-1, 1, 2, 4])
@pytest.mark.parametrize(("text", "size", "si"), SPELLINGS)
def test_both_parsers_read_a_rate_rightly(text, size, si, power):
    composed = compose(text, power, "day")
    expected = pytest.approx(size**power / 86400, rel=1e-9, abs=0)
    target = cf_units.Unit(si) ** power / cf_units.Unit("s")
    assert cf_units.Unit(composed).convert(1.0, target) == expected
    ratio = registry(composed) / registry.Quantity(1.0 * registry(si)) ** power * registry("s")
    assert float(ratio.to("dimensionless").magnitude) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((["°C", "m"], [1, 1], "month"), "K m month-1"),
        ((["m/s", "m"], [1, -1], "second"), "s-1 second-1"),
        ((["°C", "K"], [1, -1], "day"), "day-1"),
        ((["USD", ""], 1, "step"), "USD"),
        (("USD/bbl", 2, "year"), "USD2 bbl-2 year-1"),
        (("$", 2, "day"), "$^2 day-1"),
        (("a [b]", 2, "day"), "(a [b])^2 day-1"),
        (("m^0.5", 2, "1"), "m"),
    ],
)
def test_products_ratios_and_free_text(arguments, expected):
    assert compose(*arguments) == expected


def test_a_level_keeps_its_zero_and_a_difference_says_that_it_is_one():
    assert (level_units("degrees C"), level_units("m/s")) == ("degC", "m s-1")
    assert difference_attrs(compose("°C", 1, "step")) == {
        "units": "K",
        "units_metadata": "temperature: difference",
    }
    assert difference_attrs("m day-1") == {"units": "m day-1"}
