"""A `sweep` of a model's or an attack's parameters, written out as one entry for each point."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from graphrobust.graphs.threat_model import LISTED_BUDGETS, WORDS
from graphrobust.runner.spec.names import C, named
from graphrobust.runner.spec.yaml_file import plain_key
from graphrobust.support.errors import InputError

MAX_VARIANTS = 1000

Point = dict[str, Any]


@dataclass(frozen=True)
class Sweep:
    """A sweep as a results folder stores it: the swept values of each variant, by its name."""

    kind: Literal["model", "attack"]
    name: str
    variants: dict[str, Point] = field(default_factory=dict)

    @property
    def keys(self) -> list[str]:
        return list(next(iter(self.variants.values())))


def points_of(part: Any) -> list[Point]:
    """Every combination of the swept values. An entry without a sweep has one, which is empty."""
    sweep = getattr(part, "sweep", {})
    fixed = {plain_key(key) for key in part.params} | (part.model_fields_set & set(WORDS))
    for key, values in sweep.items():
        if plain_key(key) in ("ratio", *LISTED_BUDGETS) and hasattr(part, "method"):
            raise InputError(f"'{key}' takes a list itself. Move it out of 'sweep'.")
        if plain_key(key) in fixed:
            raise InputError(f"'{key}' is both set and swept. Leave out one.")
        if not isinstance(values, list) or not values:
            raise InputError(f"To sweep '{key}', give a list of values, as in {{{key}: [2, 4]}}.")
        if len(set(map(value_text, values))) < len(values):
            raise InputError(f"The sweep of '{key}' has a value twice. Remove one.")
    size = math.prod(map(len, sweep.values()))
    if size > MAX_VARIANTS:
        raise InputError(f"The sweep has {size:,} points, past the limit of {MAX_VARIANTS:,}.")
    return [dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values())]


def at_point(part: Any, point: Point) -> dict[str, Any]:
    """The entry's keys with these values. A word of the threat model is no parameter, but a key."""
    given = part.model_dump(by_alias=True, exclude_unset=True, exclude={"sweep"})
    params = dict(part.params)
    for key, value in point.items():
        is_word = plain_key(key) in WORDS and plain_key(key) in type(part).model_fields
        (given if is_word else params)[key] = value
    return given | {"params": params}


def named_variants(choices: Sequence[C], points: Sequence[Point]) -> list[C]:
    """A variant has the name that its entry would have without the sweep, and then its values."""
    unswept = []
    for choice, point in zip(choices, points, strict=True):
        swept = set(map(plain_key, point))
        traits = {key: value for key, value in choice.traits.items() if plain_key(key) not in swept}
        unswept.append(replace(choice, traits=traits))
    found = []
    for choice, family, point in zip(choices, named(unswept), points, strict=True):
        if not point:
            found.append(replace(choice, name=family.name))
            continue
        values = ", ".join(f"{key}={value_text(value)}" for key, value in point.items())
        has_traits = not choice.name and family.name != family.base
        name = f"{family.name[:-1]}, {values})" if has_traits else f"{family.name} ({values})"
        found.append(replace(choice, name=name, family=family.name, point=point))
    return found


def sweeps_among(kind: Literal["model", "attack"], choices: Sequence[Any]) -> list[Sweep]:
    sweeps: dict[tuple[str, ...], Sweep] = {}
    for choice in choices:
        if choice.point:
            sweep = sweeps.setdefault((choice.family, *choice.point), Sweep(kind, choice.family))
            sweep.variants[choice.name] = dict(choice.point)
    return list(sweeps.values())


def for_variants(params: Mapping[str, Any], choices: Sequence[Any]) -> dict[str, Any]:
    """With each `family.key` spelt out for the variants of that sweep."""
    spelt: dict[str, Any] = {}
    for text, value in params.items():
        owner, _, key = text.strip().rpartition(".")
        if any(choice.point and choice.family.lower() == owner.lower() for choice in choices):
            spelt |= {f"{each.name}.{key}": value for each in choices if each.answers_to(owner)}
        else:
            spelt[text] = value
    return spelt


def with_variants(words: Sequence[str], choices: Sequence[Any]) -> list[str]:
    """A gate's names, where that of a sweep stands for all of its variants."""
    spelt = []
    for word in words:
        is_swept = any(
            each.point and each.family.lower() == word.strip().lower() for each in choices
        )
        spelt += [each.name for each in choices if each.answers_to(word)] if is_swept else [word]
    return list(dict.fromkeys(spelt))


def value_text(value: Any) -> str:
    """As YAML spells it."""
    if isinstance(value, list):
        return f"[{', '.join(map(value_text, value))}]"
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)
