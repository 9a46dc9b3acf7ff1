"""Units of measure: UCUM, a few everyday spellings, and CQL's calendar durations.

ucum_atoms.json has the definitions of the Unified Code for Units of Measure, which is copyright 1999-2024
Regenstrief Institute, Inc., and is used under its licence: https://ucum.org/license
"""

import json
import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

from shared.cql.values import Quantity

_CALENDAR = {
    "year": "a",
    "month": "mo",
    "week": "wk",
    "day": "d",
    "hour": "h",
    "minute": "min",
    "second": "s",
    "millisecond": "ms",
}
DURATIONS = {spelling: word for word, ucum in _CALENDAR.items() for spelling in (word, word + "s", ucum)}
"""Each spelling of a duration, and its word."""

_PREFIXES = {"Y": 24, "Z": 21, "E": 18, "P": 15, "T": 12, "G": 9, "M": 6, "k": 3, "h": 2, "da": 1}
_PREFIXES |= {"d": -1, "c": -2, "m": -3, "u": -6, "n": -9, "p": -12, "f": -15, "a": -18, "z": -21, "y": -24}
_MULTIPLES = {prefix: Fraction(10) ** exponent for prefix, exponent in _PREFIXES.items()}
_MULTIPLES |= {prefix: Fraction(1024) ** exponent for exponent, prefix in enumerate(("Ki", "Mi", "Gi", "Ti"), 1)}
_ATOMS: dict[str, tuple[str | None, bool]] = json.loads(Path(__file__).with_name("ucum_atoms.json").read_bytes())
"""Each one's definition, and whether it takes a prefix. A base, arbitrary or logarithmic unit has no definition."""
# What records have where they give a unit's text and no code. None of these means anything else in UCUM.
_SPELLINGS = {
    "mmHg": "mm[Hg]", "mm Hg": "mm[Hg]", "percent": "%", "bpm": "/min", "beats": "1", "breaths": "1",
    "mcg": "ug", "µg": "ug", "μg": "ug", "mcL": "uL", "µL": "uL", "μL": "uL", "cc": "mL", "IU": "[iU]", "mEq": "meq",
    "lb": "[lb_av]", "lbs": "[lb_av]", "in": "[in_i]", "m^": "m", "m²": "m2", "hr": "h",
}  # fmt: skip
_ABSOLUTE_ZERO = {"Cel": Fraction("-273.15"), "[degF]": Fraction("-459.67"), "[degRe]": Fraction("-218.52")}
# A calendar's years and months have no one length. These are the days that CQL's `~` takes them for.
_ROUGH_DAYS = {"year": 365, "month": 30}

_TOKEN = re.compile(r"[./()]|(?:\[[^\]]*\]|\{[^}]*\}|[^./()])+")
_POWER = re.compile(r"(.*?[^\d+-])([+-]?\d{1,2})?")
_ANNOTATION = re.compile(r"\{[^}]*\}")


@dataclass(frozen=True)
class _Scale:
    factor: Fraction
    dimensions: frozenset[tuple[str, int]]


def _powers(unit: str) -> Counter[str]:
    """The symbols of a unit, each with its exponent: mg/dL is mg to the 1 and dL to the -1."""
    powers: Counter[str] = Counter()
    groups, sign = [1], 1
    for token in _TOKEN.findall(unit):
        if token in "./":
            sign = -1 if token == "/" else 1
        elif token == "(":
            groups.append(groups[-1] * sign)
            sign = 1
        elif token == ")":
            groups = groups[:-1] or [1]
        else:
            match = _POWER.fullmatch(_ANNOTATION.sub("", token) or token)
            symbol, exponent = match.groups("1") if match else (_ANNOTATION.sub("", token) or token, "1")
            powers[symbol] += int(exponent) * sign * groups[-1]
    return powers


def _atom(symbol: str) -> _Scale | None:
    definition = _ATOMS[symbol][0]
    if definition is None:
        return _Scale(Fraction(1), frozenset({(symbol, 1)}))
    number, unit = definition.split()
    return _times(Fraction(number), _scale(unit))


def _times(factor: Fraction, scale: _Scale | None) -> _Scale | None:
    return scale and _Scale(scale.factor * factor, scale.dimensions)


def _symbol(symbol: str) -> _Scale | None:
    if symbol.isdecimal() and int(symbol):
        return _Scale(Fraction(symbol), frozenset())
    if symbol.startswith("{"):
        return _Scale(Fraction(1), frozenset())
    if symbol in _ATOMS:
        return _atom(symbol)
    for prefix, multiple in _MULTIPLES.items():
        rest = symbol.removeprefix(prefix)
        if rest in _ATOMS and _ATOMS[rest][1]:
            return _times(multiple, _atom(rest))
    return _scale(_SPELLINGS[symbol]) if symbol in _SPELLINGS else None


@lru_cache(maxsize=4096)
def _scale(unit: str) -> _Scale | None:
    word = DURATIONS.get(unit)
    if word in _ROUGH_DAYS and unit.startswith(word):
        return _Scale(Fraction(12 if word == "year" else 1), frozenset({("calendar month", 1)}))
    factor = Fraction(1)
    dimensions: Counter[str] = Counter()
    for symbol, exponent in _powers(_as_ucum(unit)).items():
        scale = _symbol(symbol)
        if scale is None:
            return None
        factor *= scale.factor**exponent
        dimensions.update({base: power * exponent for base, power in scale.dimensions})
    return _Scale(factor, frozenset((base, power) for base, power in dimensions.items() if power))


def _as_ucum(unit: str) -> str:
    return _CALENDAR[DURATIONS[unit]] if unit in DURATIONS else unit


def is_known(unit: str) -> bool:
    return _scale(unit) is not None


def value_in(quantity: Quantity, unit: str) -> Decimal | None:
    """None if the two units do not measure the same thing."""
    if quantity.unit == unit:
        return quantity.value
    source, target = _scale(quantity.unit), _scale(unit)
    if source is None or target is None or source.dimensions != target.dimensions:
        return None
    from_zero = Fraction(quantity.value) - _ABSOLUTE_ZERO.get(quantity.unit, 0)
    value = from_zero * source.factor / target.factor + _ABSOLUTE_ZERO.get(unit, 0)
    return Decimal(value.numerator) / value.denominator


def rough_value_in(quantity: Quantity, unit: str) -> Decimal | None:
    """As `value_in`, but a calendar year or month is also UCUM's, or 365 or 30 days."""
    exact = value_in(quantity, unit)
    ours, theirs = DURATIONS.get(quantity.unit), DURATIONS.get(unit)
    if exact is not None or ours is None or theirs is None:
        return exact
    if ours in _ROUGH_DAYS and theirs in _ROUGH_DAYS:
        return value_in(Quantity(quantity.value, ours), theirs)
    if ours in _ROUGH_DAYS:
        return value_in(Quantity(quantity.value * _ROUGH_DAYS[ours], "d"), unit)
    days = value_in(quantity, "d")
    return None if days is None else days / _ROUGH_DAYS[theirs]


def finer(a: str, b: str) -> str:
    ours, theirs = _scale(a), _scale(b)
    return b if ours and theirs and theirs.factor < ours.factor else a


@lru_cache(maxsize=4096)
def product(a: str, b: str, exponent: int) -> str:
    """The unit of a times b, or with an exponent of -1, of a divided by b."""
    if b == "1":
        return a
    if a == "1" and exponent == 1:
        return b
    powers = _powers(_as_ucum(a))
    powers.update({symbol: power * exponent for symbol, power in _powers(_as_ucum(b)).items()})
    del powers["1"]
    above = [symbol + (str(power) if power > 1 else "") for symbol, power in powers.items() if power > 0]
    below = [symbol + (str(-power) if power < -1 else "") for symbol, power in powers.items() if power < 0]
    return "/".join([".".join(above) or "1", *below])


def canonical(quantity: Quantity) -> tuple[object, object]:
    """What equal quantities have in common, whatever their units."""
    scale = _scale(quantity.unit)
    if scale is None:
        return quantity.value, quantity.unit
    return (Fraction(quantity.value) - _ABSOLUTE_ZERO.get(quantity.unit, 0)) * scale.factor, scale.dimensions
