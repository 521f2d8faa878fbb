"""Comma lists and `--set` values."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphrobust.analysis.homophily import DEFAULT_HOPS, Hops
from graphrobust.models.entry import ModelEntry
from graphrobust.support.errors import InputError
from graphrobust.support.params import Seed, checked
from graphrobust.support.registry import Entry, route
from graphrobust.training.tuning import Tune, candidates


def comma_list(flag: str, given: Sequence[str] | None, kind: Any = None) -> list[Any]:
    """The distinct values of every use of a flag, in order."""
    items = [item.strip() for text in given or () for item in text.split(",")]
    if "" in items:
        raise InputError(
            f"{flag} has an empty value in '{','.join(given or ())}'. Separate values by one comma."
        )
    return list(dict.fromkeys(checked(flag, item, kind) if kind else item for item in items))


def seed_list(given: Sequence[str] | None) -> list[int]:
    return comma_list("--seed", given, Seed)


def hop_list(given: Sequence[str] | None) -> list[int]:
    return comma_list("--hops", given, Hops) or list(DEFAULT_HOPS)


def assignments(
    flag: str, given: Sequence[str] | None, entries: Sequence[Entry]
) -> dict[str, dict[str, str]]:
    """For each entry's name, the KEY=VALUE texts that are meant for it."""
    values = {}
    for text in given or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals and value):
            raise InputError(
                f"Cannot use {flag} {text}. Write {flag} KEY=VALUE, as in {flag} order=4."
            )
        values[key] = value
    return route(values, {entry.name: entry for entry in entries})


def tuning_grids(
    given: Sequence[str] | None,
    entries: Sequence[ModelEntry],
    fixed: Mapping[str, Mapping[str, str]],
) -> dict[str, Tune]:
    """Each model's `tune`, checked with its `--set` values. Named values outrank `default`."""
    named = [text for text in given or () if text.strip().lower() != "default"]
    by_default = len(named) < len(given or ())
    lists = assignments("--tune", named, entries)
    grids: dict[str, Tune] = {}
    for entry in entries:
        grid = {key: comma_list("--tune", [text]) for key, text in lists[entry.name].items()}
        grids[entry.name] = grid or by_default
        candidates(entry, fixed[entry.name], grids[entry.name])
    return grids
