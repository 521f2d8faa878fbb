"""Dates and times as people write them, as days since 1970."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache

ORDERS = ("dmy", "mdy", "ymd")

_EPOCH = datetime(1970, 1, 1)
_TIME = re.compile(
    r"""(?:[T\s]|,\s) (?P<hour>\d\d?) : (?P<minute>[0-5]\d)
    (?: : (?P<second>[0-5]\d(?:[.,]\d+)?))? \s* (?:(?P<half>[ap])\.?m\.?)? \s* (?:Z|UTC|GMT)?
    (?:(?P<sign>[-+]) (?P<zone_hours>\d\d) :? (?P<zone_minutes>\d\d)?)? $""",
    re.VERBOSE | re.IGNORECASE,
)
_YEAR_FIRST = re.compile(r"\d{4}([-/.]\s?\d\d?[-/.]\s?\d\d?\.?|-\d\d|年\d\d?月\d\d?日)")
# With dots and a short year, only 01.02.24 is a date: 1.2.24 is a version.
_YEAR_LAST = re.compile(r"\d\d?[-/.]\s?\d\d?[-/.]\s?\d{4}|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d")
_MONTH = re.compile(r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}")
_FILLER = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\b(of|at)\b")
_WITH_MONTH_NAME = ("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%b %Y")
_BY_ORDER = {
    "dmy": ("%d %m %Y", "%d %m %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
    "ymd": ("%y %m %d",),
}


def read_date(text: str) -> dict[str, float]:
    """The day under each of ORDERS that fits. A time without a zone is taken as it stands."""
    time = _TIME.search(text)
    if not time:
        return _days(text)
    hour = int(time["hour"])
    if time["half"]:
        hour = hour % 12 + 12 * (time["half"].lower() == "p")
    if hour > 24:
        return {}
    zone = 60 * int(time["zone_hours"] or 0) + int(time["zone_minutes"] or 0)
    minutes = 60 * hour + int(time["minute"]) + (zone if time["sign"] == "-" else -zone)
    seconds = 60 * minutes + float((time["second"] or "0").replace(",", "."))
    return {order: day + seconds / 86400 for order, day in _days(text[: time.start()]).items()}


@lru_cache(2**16)
def _days(text: str) -> dict[str, float]:
    text = text.strip(" ,").lower()
    formats: dict[str, tuple[str, ...]]
    if _YEAR_FIRST.fullmatch(text):
        formats = dict.fromkeys(ORDERS, ("%Y %m %d", "%Y %m"))
    elif _YEAR_LAST.fullmatch(text):
        formats = _BY_ORDER
    elif len(text) < 40 and _MONTH.search(text):
        text = _MONTH.sub(r" \1 ", _FILLER.sub(" ", text))
        formats = dict.fromkeys(ORDERS, _WITH_MONTH_NAME)
    else:
        return {}
    words = " ".join(re.findall(r"[^-/.,\s年月日]+", text))
    days = {order: _first_reading(words, each) for order, each in formats.items()}
    return {order: day for order, day in days.items() if day is not None}


@lru_cache(8)
def _first_reading(words: str, formats: tuple[str, ...]) -> float | None:
    for each in formats:
        with suppress(ValueError):
            return (datetime.strptime(words, each) - _EPOCH) / timedelta(days=1)
    return None
