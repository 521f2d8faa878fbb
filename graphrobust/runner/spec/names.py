"""The name that each of a spec's datasets, attacks and models gets, and the words that find it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from graphrobust.support.errors import unknown_name


@dataclass(frozen=True)
class Choice:
    """One of a spec's datasets, attacks or models.

    `name` is what reports call it: the user's, or `base` with the `traits` that set it apart.
    A variant of a sweep has the swept values in `point`, and the sweep's name as its `family`.
    """

    name: str
    base: str
    traits: Mapping[str, Any]
    family: str = field(default="", kw_only=True)
    point: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    def answers_to(self, word: str) -> bool:
        spellings = (self.name, self.family or self.name, self.base, self.base.rpartition(":")[2])
        return word.strip().lower() in map(str.lower, spellings)


Objects = Mapping[str, Any]  # the classes and functions in a mapping, by the names that they got
C = TypeVar("C", bound=Choice)


def named(choices: Sequence[C]) -> list[C]:
    """Those without a name get their base's, and what tells them from others of that base."""
    unnamed = [choice for choice in choices if not choice.name]
    return [replace(choice, name=choice.name or _name_among(choice, unnamed)) for choice in choices]


def _name_among(choice: Choice, unnamed: Sequence[Choice]) -> str:
    siblings = [other.traits for other in unnamed if other.base == choice.base]
    apart = []
    for key, value in choice.traits.items():
        absent = value if key == "aim" else None  # an adopted attack has no aim to differ in
        differs = value is not None and any(other.get(key, absent) != value for other in siblings)
        if differs or (key, value) == ("aim", "adaptive"):
            apart.append(str(value) if key in ("threat", "aim", "backend") else f"{key}={value}")
    return f"{choice.base} ({', '.join(apart)})" if apart else choice.base


def matching(words: Sequence[str] | None, choices: Sequence[C], kind: str) -> list[C]:
    """The choices that any of `words` names; all of them for None."""
    for word in words or ():
        if not any(choice.answers_to(word) for choice in choices):
            raise unknown_name(kind, word, dict.fromkeys(choice.name for choice in choices))
    return [choice for choice in choices if words is None or any(map(choice.answers_to, words))]
