"""Numbers as people write them: with either decimal mark, with thousands marks, as money."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from graphrobust.data.tables.table import Table

_SPACES = " \u00a0\u202f\u2009'’"  # marks that can only stand between thousands
_FULL_WIDTH = 0xFEE0  # added to an ASCII character's code
_AS_ASCII = {ord(sign): ord("-") for sign in "−–"} | {k + _FULL_WIDTH: k for k in range(33, 127)}
_CURRENCY = "[A-Z]{0,2}[$€£¥₹₩₽]|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|INR|SEK|NOK|DKK|PLN|BRL|kr|zł"
_WRITTEN = re.compile(
    rf"""(?P<before>[-+(]?) \s* (?P<unit>{_CURRENCY})? \s* (?P<sign>[-+(]?)
    (?P<digits>[.,]?[0-9](?:[0-9.,{_SPACES}]*[0-9])?\.?) (?P<power>[eE][-+]?[0-9]+)?
    (?P<minus>-?) \s* (?P<last_unit>%|{_CURRENCY})? (?P<after>\)?)""",
    re.VERBOSE,
)
_LEAD = r"[1-9]\d{0,2}"
_EITHER = re.compile(rf"{_LEAD}([.,])\d{{3}}")  # 1,234 and 1.234
_SPACED = re.compile(rf"{_LEAD}([{_SPACES}]\d{{3}})+([.,]\d*)?")
_GROUPED = {  # by the thousands mark. The first also takes India's 12,34,567
    ",": re.compile(rf"{_LEAD}(,\d\d)*(,\d{{3}})+(\.\d*)?"),
    ".": re.compile(rf"{_LEAD}(\.\d{{3}})+(,\d*)?"),
}
_FRACTION = re.compile(r"\d*([.,]\d*)?")

# What a cell can prove about a mark. The patterns are DuckDB's too.
_PROOFS = {
    "decimal ,": r"(0\d*|\d{4,})?,\d+|[\d.]*,(\d\d?|\d{4,})|\d+([. ]\d{3})+,\d+|\d*,\d+[eE].?\d+",
    "decimal .": r"(0\d*|\d{4,})?\.\d+|[\d,]*\.(\d\d?|\d{4,})|\d+([, ]\d{3})+\.\d+",
    "thousands ,": rf"{_LEAD}(,\d{{3}})+(,\d{{3}}|\.\d+)",
    "thousands .": rf"{_LEAD}\.\d{{3}}(\.\d{{3}}|(\.\d{{3}})*,\d+)",
}
_AROUND = r"[^\d.,\[{]{0,5}"  # a sign or a unit
_PROOF_PATTERNS = {fact: f"{_AROUND}({proof}){_AROUND}" for fact, proof in _PROOFS.items()}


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

    def with_first(self, facts: Iterable[str]) -> "Marks":
        return Marks(self.stated, (frozenset(facts), *self.proven))


def proven_by(texts: Sequence[str]) -> frozenset[str]:
    def is_proven(fact: str) -> bool:
        proves = re.compile(_PROOF_PATTERNS[fact]).fullmatch
        return any(proves(text) for text in texts if fact[-1] in text)

    return frozenset(filter(is_proven, _PROOFS))


def read_number(text: str, marks: Marks) -> tuple[float, str]:
    """The value and its currency, if it has one. Raises `ValueError` for what is no number."""
    text = text if text.isascii() else text.translate(_AS_ASCII)
    written = _WRITTEN.fullmatch(text)
    if not written:
        truth = {"true": 1.0, "false": 0.0}.get(text.lower())
        return float(text) if truth is None else truth, ""
    signs = written["before"] + written["sign"] + written["minus"]
    if len(signs) > 1 or (signs == "(") != bool(written["after"]):
        raise ValueError(text)
    unit = written["unit"] or written["last_unit"] or ""
    value = float(_with_point(written["digits"], marks) + (written["power"] or ""))
    value = -value if signs in ("-", "(") else value  # accountants put a loss in brackets
    return (value / 100, "") if unit == "%" else (value, unit)


def _with_point(digits: str, marks: Marks) -> str:
    """As Python writes it."""
    if either := _EITHER.fullmatch(digits):
        is_decimal = marks.is_decimal(either[1])
        if is_decimal is None:
            raise AmbiguousError(digits)
        return digits.replace(either[1], "." if is_decimal else "")
    if _FRACTION.fullmatch(digits):
        return digits.replace(",", ".")
    if _SPACED.fullmatch(digits):
        return re.sub(f"[{_SPACES}]", "", digits).replace(",", ".")
    for mark, pattern in _GROUPED.items():
        if pattern.fullmatch(digits):
            return digits.replace(mark, "").replace(",", ".")
    raise ValueError(digits)


def table_marks(table: Table, columns: Sequence[int], stated: str | None) -> Marks:
    """What these columns together prove."""
    if stated or not columns:
        return Marks(stated)

    def occurs(mark: str, pattern: str) -> bool:
        found = "cell LIKE ? AND regexp_full_match(cell, ?)"
        sql = f"SELECT 1 FROM {_cells(columns)} WHERE {found} LIMIT 1"
        return bool(table.query(sql, f"%{mark}%", pattern).fetchall())

    has_comma = occurs(",", rf"{_AROUND}[\d. ]*,[\d.,eE+-]+{_AROUND}")
    if not (has_comma or occurs(".___.", _PROOF_PATTERNS["thousands ."])):
        return Marks()
    facts = {fact for fact, pattern in _PROOF_PATTERNS.items() if occurs(fact[-1], pattern)}
    if table.separator == ";" and not facts:  # which is why a spreadsheet wrote semicolons
        facts = {"decimal ,"}
    return Marks(None, (frozenset(facts),))


def plain_numbers(table: Table, columns: Sequence[int], marks: Marks) -> np.ndarray:
    """rows × columns of float32, fast. A cell that needs `read_number` is left NaN."""
    if not columns:
        return np.empty((len(table), 0), np.float32)
    unsure = [f"contains(cell, '{mark}')" for mark in ",." if not marks.is_decimal(mark)]
    value = "try_cast(replace(cell, ',', '.') AS FLOAT)"
    number = f"CASE WHEN NOT ({' OR '.join(unsure) or 'false'}) THEN {value} END"
    sql = f"SELECT coalesce({number}, 'nan'::FLOAT) AS number FROM {_cells(columns)}"
    found = table.query(sql).fetchnumpy()["number"]
    return np.asarray(found, np.float32).reshape(-1, len(columns))


def _cells(columns: Sequence[int]) -> str:
    """SQL for the cells, row by row. Unnesting in a query of its own is thirty times faster."""
    rows = f"SELECT [{', '.join(f'c{column}' for column in columns)}] AS wanted FROM cells"
    cells = f"SELECT unnest(wanted) AS cell FROM ({rows})"
    return f"(SELECT replace(trim(cell), '−', '-') AS cell FROM ({cells}))"
