"""What kind of values a column's texts are, and those values."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count, islice

import numpy as np

from graphrobust.data.feature_encoding import MISSING, Column, ColumnEncoding, Kind, folded
from graphrobust.data.tables.messages import and_others, shown, typed
from graphrobust.data.tables.numbers_and_dates import (
    ORDERS,
    AmbiguousError,
    Marks,
    bare_numbers,
    is_list,
    is_named_as_list,
    is_number,
    proven_by,
    read_date,
    read_list,
    read_number,
    stated_length,
)
from graphrobust.support.errors import InputError
from graphrobust.support.memory import require_memory

_GAPS = {"n/a", "#n/a", "n.a.", "n.a", "<na>", "nan", "nat", "null", "(null)", "\\n", "?", "."}
_GAPS |= {"-", "--", "–", "—"}
_GAPS_OR_WORDS = {"na", "none"}  # Namibia, or a plan
_GAPS_AMONG_VALUES = _GAPS | _GAPS_OR_WORDS | {"nil", "missing", "unknown"}
_AS_NAN = {
    form(gap): "nan" for gap in ("", *_GAPS_AMONG_VALUES) for form in (str, str.upper, str.title)
}
_TYPES: dict[str, Kind] = {
    **dict.fromkeys(("int", "long", "short", "byte", "float", "double"), "number"),
    **dict.fromkeys(("date", "datetime", "localdatetime"), "date"),
    **dict.fromkeys(("string", "char"), "category"),
    "boolean": "boolean",
}
_YES = ["true", "yes", "y", "t", "on", "wahr", "vrai", "verdadero", "ja", "oui", "sí", "si", "1"]
_NO = ["false", "no", "n", "f", "off", "falsch", "faux", "falso", "nein", "non", "0"]
_TRUTHS = dict.fromkeys(_YES, 1.0) | dict.fromkeys(_NO, 0.0)
_SAMPLE = 200
_LARGEST = float(np.finfo(np.float32).max)


def is_gap(text: str | None) -> bool:
    return not text or text.lower() in _GAPS_AMONG_VALUES


def stated_kind(name: str) -> Kind | None:
    """What a column's header says of it."""
    stated = typed(name)[1]
    is_array = _TYPES.get(stated.removesuffix("[]")) == "number" and stated.endswith("[]")
    return "list" if is_array or stated_length(name) is not None else _TYPES.get(stated)


def plain_numbers(texts: Iterable[str]) -> np.ndarray | None:
    """A column as float32, fast, if it has only numbers as Python writes them, and gaps."""

    def converted(block: list[str]) -> np.ndarray:
        try:
            return np.array(list(map(float, block)), np.float32)
        except ValueError:
            return np.array(list(map(float, map(_AS_NAN.get, block, block))), np.float32)

    rest = iter(texts)
    blocks = iter(lambda: list(islice(rest, 2**12)), [])
    try:
        with np.errstate(over="ignore"):
            numbers = np.concatenate([np.empty(0, np.float32), *map(converted, blocks)])
    except ValueError:
        return None
    return None if np.isinf(numbers).any() or np.isnan(numbers).all() else numbers


@dataclass(frozen=True)
class Reading:
    """How to read a column. `kind` None is the kind that most of its cells are of."""

    error: Callable[[int, str], InputError]
    marks: Marks = field(default_factory=Marks)
    date_order: str | None = None
    kind: Kind | None = None
    like: ColumnEncoding | None = None
    remedy: str = "Correct it."


class Cells:
    """A column's texts. Each distinct one is read once, and `codes` says which each row has."""

    def __init__(self, name: str, texts: Iterable[str | None], reading: Reading) -> None:
        self.name = name
        self.reading = reading
        places: dict[str | None, int] = defaultdict(count().__next__, {"": MISSING, None: MISSING})
        self.codes = np.fromiter(map(places.__getitem__, texts), np.int64)
        self.distinct = [text for text in places if text]
        self.counts = np.bincount(self.codes[self.codes != MISSING], minlength=len(self.distinct))
        self.filled = [place for place, text in enumerate(self.distinct) if not is_gap(text)]

    def kind(self) -> Kind:
        if stated := self.reading.kind or stated_kind(self.name):
            return stated
        sample = self.filled[:: max(len(self.filled) // _SAMPLE, 1)]

        def share(test: Callable[[str], object]) -> float:
            passing = [place for place in sample if test(self.distinct[place])]
            return self.counts[passing].sum() / max(self.counts[sample].sum(), 1)

        if is_named_as_list(self.name) and share(lambda text: text.count(",") > 1) == 1:
            return "list" if share(lambda text: is_list(text, self.name)) else "category"
        if share(lambda text: text.lower() in _TRUTHS) == 1:
            return "boolean"
        shares: dict[Kind, float] = {
            "number": share(is_number),
            "date": share(read_date),
            "list": share(lambda text: is_list(text, self.name) and not is_number(text)),
        }
        likeliest = max(shares, key=shares.__getitem__)
        return likeliest if shares[likeliest] >= 0.5 else "category"

    def is_constant(self) -> bool:
        return len(self.distinct) == 1 and self.counts[0] == len(self.codes)

    def is_free_text(self) -> bool:
        """Whether nearly every row has a value of its own, as names and notes have."""
        rows = self.counts[self.filled].sum()
        values = len(self.filled)
        return (values >= 5 and values > 0.9 * rows) or (values > 100 and values > 0.5 * rows)

    def read(self, kind: Kind) -> Column:
        readers = {
            "number": self._numbers,
            "boolean": self._booleans,
            "date": self._dates,
            "list": self._lists,
            "category": self._categories,
        }
        return readers[kind]()

    def _refuse(self, places: Sequence[int], problem: str, remedy: str | None = None) -> None:
        """If there are any `places`, name the first of their cells."""
        if not len(places):
            return
        row = int(np.argmax(self.codes == places[0]))
        cell = f"{shown(self.distinct[places[0]])} in {shown(self.name)}"
        others = and_others(self.counts[list(places)].sum())
        raise self.reading.error(row, f"{cell} {problem}{others}. {remedy or self.reading.remedy}")

    def _empty(self, width: int = 1, dtype: type = np.float32) -> np.ndarray:
        """A row of NaN for each distinct text, and a last one for the empty cells."""
        return np.full((len(self.distinct) + 1, width), np.nan, dtype)

    def _numbers(self) -> Column:
        facts = [fact for fact in proven_by(self.distinct) if not fact.startswith("unsure")]
        stated, proven = self.reading.marks.stated, self.reading.marks.proven
        if stated_kind(self.name):  # Neo4j's numbers are Java's
            stated = stated or "."
        earlier = self.reading.like.spelling if self.reading.like else ()
        marks = Marks(stated, (frozenset(facts), *proven, frozenset(earlier)))
        values = self._empty()
        numbers = values[:, 0]
        bare = bare_numbers([self.distinct[place] for place in self.filled], marks)
        if bare is not None and abs(bare).max() <= _LARGEST:
            numbers[self.filled] = bare
            return Column(self.name, "number", values[self.codes], spelling=sorted(facts))
        ambiguous: list[int] = []
        wrong: list[int] = []
        currencies: dict[str, int] = {}
        for place in self.filled:
            try:
                value, currency = read_number(self.distinct[place], marks)
            except ValueError as error:
                (ambiguous if isinstance(error, AmbiguousError) else wrong).append(place)
                continue
            if not abs(value) <= _LARGEST:
                wrong.append(place)
                continue
            numbers[place] = value
            if currency:
                currencies.setdefault(currency, place)
        self._refuse(wrong, "is not a finite number")
        self._refuse(ambiguous, "is ambiguous", "Give the decimal mark: --decimal . or ,")
        second = list(currencies.values())[1:2]
        self._refuse(second, "is in another currency than the rows before", "Convert them to one.")
        return Column(self.name, "number", values[self.codes], spelling=sorted(facts))

    def _booleans(self) -> Column:
        values = self._empty()
        for place in self.filled:
            text = self.distinct[place].lower()
            values[place] = _TRUTHS.get(text.removesuffix(".0"), np.nan)
        self._refuse([k for k in self.filled if np.isnan(values[k, 0])], "is neither yes nor no")
        return Column(self.name, "boolean", values[self.codes])

    def _dates(self) -> Column:
        days = self._empty(len(ORDERS), np.float64)
        for place in self.filled:
            readings = read_date(self.distinct[place])
            days[place] = [readings.get(order, np.nan) for order in ORDERS]
        filled = np.array(self.filled, np.int64)
        by_order = dict(zip(ORDERS, days[filled].T, strict=True))
        misfits = {order: filled[np.isnan(found)].tolist() for order, found in by_order.items()}
        order = self.reading.date_order or min(ORDERS, key=lambda each: len(misfits[each]))
        tells_order = not np.array_equal(by_order["dmy"], by_order["mdy"], equal_nan=True)
        in_order = f" in the order {order}" if tells_order else ""
        self._refuse(misfits[order], f"is not a date{in_order}")
        if tells_order and not (self.reading.date_order or misfits["dmy"] or misfits["mdy"]):
            order = self._assumed_order(filled[by_order["dmy"] != by_order["mdy"]].tolist())
        values = days[self.codes, ORDERS.index(order)][:, None]
        return Column(self.name, "date", values, spelling=[order] * tells_order)

    def _assumed_order(self, ambiguous: list[int]) -> str:
        """Where day and month could be either way round."""
        like = self.reading.like
        if all("." in self.distinct[place][:3] for place in ambiguous):
            return "dmy"  # those who write dots put the day first
        if not (like and like.spelling):
            self._refuse(ambiguous, "is ambiguous", "Give --date-order dmy or --date-order mdy.")
        assert like
        return like.spelling[0]

    def _lists(self) -> Column:
        lists = {}
        for place in self.filled:
            try:
                lists[place] = read_list(self.distinct[place])
            except ValueError:
                self._refuse([place], "is not a list of numbers")
        self._refuse([k for k, own in lists.items() if np.isinf(own).any()], "is not finite")
        if (stated := stated_length(self.name)) is not None:
            return self._ones_at(lists, stated)
        lengths = {place: len(own) for place, own in lists.items() if len(own)}
        like = self.reading.like
        length = len(like.fill) if like else int(np.bincount([*lengths.values()] or [1]).argmax())
        ragged = [place for place, own in lengths.items() if own != length]
        self._refuse(ragged, f"does not have {length:,} numbers, as the others have")
        values = self._empty(length)
        for place in lengths:
            values[place] = lists[place]
        return Column(self.name, "list", values[self.codes])

    def _ones_at(self, positions: dict[int, np.ndarray], stated: int) -> Column:
        """The published files count to the stated length inclusive."""
        reaches_end = any(stated in own for own in positions.values())
        like = self.reading.like
        length = len(like.fill) if like else stated + reaches_end
        require_memory(12 * length * len(self.codes), shown(self.name), "Check that number.")

        def fit(own: np.ndarray) -> bool:
            return bool(((own >= 0) & (own < length) & (own % 1 == 0)).all())

        outside = [place for place, own in positions.items() if not fit(own)]
        self._refuse(outside, f"is not a list of positions from 0 to {stated:,}")
        values = np.zeros((len(self.distinct) + 1, length), np.float32)
        for place, own in positions.items():
            values[place, own.astype(np.int64)] = 1
        return Column(self.name, "list", values[self.codes])

    def _categories(self) -> Column:
        """Spellings that `folded` makes alike are one category."""
        like = self.reading.like
        if like:
            gaps = _GAPS | (_GAPS_OR_WORDS - set(like.categories))
        else:  # a table that leaves cells empty means something else by 'NA'
            gaps = _GAPS if (self.codes == MISSING).any() else _GAPS | _GAPS_OR_WORDS
        keys = [folded(text) for text in self.distinct]
        categories = sorted(set(keys) - gaps)
        places = {key: place for place, key in enumerate(categories)}
        values = np.array([*(places.get(key, MISSING) for key in keys), MISSING], np.int32)
        return Column(self.name, "category", values[self.codes], categories)
