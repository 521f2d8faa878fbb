"""Numbers, dates and lists as people write them. Babel and dateutil read the first two."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
from babel.numbers import NumberFormatError, parse_decimal
from dateutil import parser

from graphrobust.data.tables.messages import plain

ORDERS = ("dmy", "mdy", "ymd")

_CURRENCY = "[A-Z]{0,2}[$€£¥₹₩₽]|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|INR|SEK|NOK|DKK|PLN|BRL|kr|zł"
_AMOUNT = re.compile(
    rf"""(?P<before>[-+(]?) \s* (?P<unit>{_CURRENCY})? \s* (?P<sign>[-+(]?)
    (?P<number> (?P<digits>[.,]?[0-9](?:[0-9., ']*[0-9])?\.?) (?:[eE][-+]?[0-9]+)?)
    (?P<minus>-?) \s* (?P<last_unit>%|{_CURRENCY})? (?P<after>\)?)""",
    re.VERBOSE,
)
# By the decimal mark: the thousands mark, and the locales that write so. India writes 12,34,567.
_NOTATIONS = {".": (",", ("en", "en_IN")), ",": (".", ("de",))}
_AS_ASCII = str.maketrans("−–’", "--'")
_AS_ONES = bytes.maketrans(b"23456789", b"1" * 8)
_AS_SHAPE = bytes.maketrans(b"023456789", b"1" * 9)
_LEADING_ZERO = re.compile(r"\D*0")
_LONGEST_NUMBER = 100

_EPOCH = datetime(1970, 1, 1)
_TIME = re.compile(
    r"""(?:[T\s]|,\s) (?P<clock>\d\d?:\d\d(?::\d\d)?) (?P<fraction>[.,]\d+)?
    \s* (?P<half>[ap]\.?m\.?)? \s* (?:Z|UTC|GMT)? (?P<zone>[-+]\d\d:?(?:\d\d)?)? $""",
    re.VERBOSE | re.IGNORECASE,
)
# dateutil finds a date in nearly anything, so these say what is meant as one. With dots and a short
# year only 01.02.24 is: 1.2.24 is a version.
_YEAR_FIRST = re.compile(r"\d{4}([-/.]\s?\d\d?[-/.]\s?\d\d?\.?|-\d\d|年\d\d?月\d\d?日)")
_YEAR_LAST = re.compile(r"\d\d?[-/.]\s?\d\d?[-/.]\s?\d{4}|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d")
_MONTH = re.compile(r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}")
_HAS_YEAR = re.compile(r"\d{4}|\d\D+\d\d$")

_TO_SPACES = str.maketrans("[](){},;|", " " * 9)


class AmbiguousError(ValueError):
    """The cell can be read in two ways."""


@dataclass(frozen=True)
class Marks:
    """What is known of the marks: the one `stated`, and sets of proven facts, the nearest first."""

    stated: str | None = None
    proven: tuple[frozenset[str], ...] = ()

    def is_decimal(self, mark: str) -> bool | None:
        """Whether the mark in 1,234 or 1.234 is the decimal one. None if nothing tells."""
        if self.stated:
            return mark == self.stated
        for facts in self.proven:
            decimal = f"decimal {mark}" in facts
            thousands = f"thousands {mark}" in facts
            if decimal or thousands:
                return None if decimal and thousands else decimal
            if mark == "." and "decimal ," in facts:
                return None
        return True if mark == "." else None


class _Form(NamedTuple):
    """How a number is written. It could have each of `decimals` as its decimal mark."""

    span: tuple[int, int]
    decimals: tuple[str, ...]
    marks: tuple[str, ...]
    divisor: int
    currency: str


def _form(text: str) -> tuple[str, _Form | None]:
    """Numbers that differ only in their digits have one form, so Babel is asked once for all."""
    text = text if text.isascii() else normalize("NFKC", text).translate(_AS_ASCII)
    if len(text) > _LONGEST_NUMBER:
        return text, None
    shape = text.encode(errors="replace").translate(_AS_SHAPE)
    return text, _form_of_shape(
        shape.replace(b"1", b"0", 1) if _LEADING_ZERO.match(text) else shape
    )


@lru_cache(2**14)
def _form_of_shape(shape: bytes) -> _Form | None:
    if not (amount := _AMOUNT.fullmatch(shape.decode())):
        return None
    signs = amount["before"] + amount["sign"] + amount["minus"]
    decimals = tuple(mark for mark in _NOTATIONS if _is_written_with(mark, amount["digits"]))
    if not decimals or len(signs) > 1 or (signs == "(") != bool(amount["after"]):
        return None
    unit = amount["unit"] or amount["last_unit"] or ""
    sign = -1 if signs in ("-", "(") else 1  # accountants put a loss in brackets
    marks = tuple(mark for mark in _NOTATIONS if mark in amount["digits"])
    divisor = sign * (100 if unit == "%" else 1)
    return _Form(amount.span("number"), decimals, marks, divisor, unit.strip("%"))


def _is_written_with(decimal: str, digits: str) -> bool:
    thousands, locales = _NOTATIONS[decimal]
    grouped = re.sub("[ ']", thousands, digits)
    if grouped != digits and thousands in digits:
        return False
    for locale in locales:
        with suppress(NumberFormatError, ArithmeticError):
            parse_decimal(grouped.removesuffix(decimal), locale, strict=True)
            return True
    return False


def _alike(joined: str) -> list[str]:
    """One text for all that differ only in digits other than 0. NUL separates those `joined`."""
    shapes = set(joined.encode(errors="replace").translate(_AS_ONES).split(b"\0"))
    return [shape.decode() for shape in shapes]


def proven_by(texts: Iterable[str]) -> frozenset[str]:
    """Such as 'decimal ,' from 0,5. An ambiguous 1,234 proves only that it is 'unsure ,'."""
    forms = (_form(text)[1] for text in _alike("\0".join(texts)) if "," in text or "." in text)
    facts = set()
    for form in filter(None, forms):
        for mark in form.marks:
            role = "decimal" if form.decimals == (mark,) else "thousands"
            facts.add(f"{'unsure' if len(form.decimals) > 1 else role} {mark}")
    return frozenset(facts)


def read_number(text: str, marks: Marks) -> tuple[float, str]:
    """The value and its currency, if it has one. Raises `ValueError` for what is no number."""
    text, form = _form(text)
    if not form:
        truth = {"true": 1.0, "false": 0.0}.get(text.lower())
        return float(text) if truth is None else truth, ""
    decimal = form.decimals[0]
    if len(form.decimals) > 1 and form.marks:
        (mark,) = form.marks
        if (is_decimal := marks.is_decimal(mark)) is None:
            raise AmbiguousError(text)
        decimal = mark if is_decimal else _NOTATIONS[mark][0]
    digits = text[slice(*form.span)].replace(_NOTATIONS[decimal][0], "").replace(decimal, ".")
    return float(digits.replace(" ", "").replace("'", "")) / form.divisor, form.currency


def bare_numbers(texts: list[str], marks: Marks) -> np.ndarray | None:
    """What `read_number` gives, all at once, if the texts share their marks and have no units."""
    joined = "\0".join(texts)
    if joined.count("\0") + 1 != len(texts):
        return None
    alike = _alike(joined)
    for decimal, (thousands, _) in _NOTATIONS.items():
        as_python = str.maketrans(decimal, ".", thousands)
        with suppress(ValueError):
            if all(read_number(t, marks) == (float(t.translate(as_python)), "") for t in alike):
                return np.fromiter(map(float, joined.translate(as_python).split("\0")), np.float64)
    return None


def is_number(text: str) -> bool:
    try:
        read_number(text, Marks("."))
    except ValueError:
        return False
    return True


class _Calendar(parser.parserinfo):
    """dateutil's rules for dates, with one reading of a two-digit year."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """As POSIX reads a short year. dateutil's own reading depends on today's date."""
        return year if century_specified or year > 99 else year + (2000 if year < 69 else 1900)


_parse = parser.parser(_Calendar()).parse


def read_date(text: str) -> dict[str, float]:
    """The days since 1970 under each of ORDERS that fits. A time without a zone is as it stands."""
    time = _TIME.search(text) if len(text) < 80 else None
    if not time:
        return _days(text)
    try:
        seconds = _seconds(f"{time['clock']} {time['half'] or ''} {time['zone'] or ''}")
    except (ValueError, OverflowError):
        return {}
    seconds += float("0." + (time["fraction"] or "")[1:])
    return {order: day + seconds / 86400 for order, day in _days(text[: time.start()]).items()}


@lru_cache(2**17)
def _seconds(time: str) -> float:
    moment = _parse(time, _EPOCH)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


@lru_cache(2**16)
def _days(text: str) -> dict[str, float]:
    text = text.strip(" ,").lower()
    numbers = [int(number) for number in re.findall(r"\d+", text[:40])]
    if _YEAR_LAST.fullmatch(text):
        orders = ORDERS if numbers[2] < 100 and text[1].isdecimal() else ORDERS[:2]
        days = {order: _day(text, order, numbers) for order in orders}
    elif _YEAR_FIRST.fullmatch(text):
        days = dict.fromkeys(ORDERS, _day(re.sub("[年月日]", " ", text), "ymd", [*numbers, 1]))
    elif len(text) < 40 and _MONTH.search(text) and _HAS_YEAR.search(text):
        days = dict.fromkeys(ORDERS, _day(_MONTH.sub(r"\1", text), "dmy", []))
    else:
        return {}
    return {order: day for order, day in days.items() if day is not None}


def _day(text: str, order: str, numbers: list[int]) -> float | None:
    """dateutil tries another order where this one fails, which the text's `numbers` show."""
    with suppress(ValueError, OverflowError):
        day = _parse(text, _EPOCH, True, dayfirst=order == "dmy", yearfirst=order == "ymd")
        if not numbers or [day.month, day.day] == [numbers[order.index(part)] for part in "md"]:
            return (day - _EPOCH) / timedelta(days=1)
    return None


def stated_length(name: str) -> int | None:
    """Geom-GCN's `feature(feature_amount:N)` heads cells that list the positions of the ones."""
    stated = re.fullmatch(r"features?featureamount(\d{1,18})", plain(name))
    return int(stated[1]) if stated else None


def is_named_as_list(name: str) -> bool:
    return re.search("feature|embedding|vector", plain(name)) is not None


def read_list(text: str) -> np.ndarray:
    """With NaN for a gap. Raises `ValueError` for what is no list of numbers."""
    words = text.lower().translate(_TO_SPACES).replace("null", "nan").replace("none", "nan")
    words = words.replace("true", "1").replace("false", "0")
    with np.errstate(over="ignore"):
        return np.array(words.split(), np.float32)


def is_list(text: str, name: str) -> bool:
    """Long whole numbers between spaces are more often a telephone number."""
    try:
        length = len(read_list(text))
    except ValueError:
        return False
    if text[0] + text[-1] in ("[]", "()", "{}"):
        return True
    is_telephone = re.fullmatch(r"[+\d() ]*", text) and re.search(r"\d{3}", text)
    return length > 1 and (is_named_as_list(name) or not is_telephone)
