"""Comma lists and `--set` values."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphrobust.analysis.homophily import DEFAULT_HOPS, Hops
from graphrobust.models.entry import ModelEntry
from graphrobust.support.errors import InputError, unknown_name
from graphrobust.support.params import Seed, checked
from graphrobust.support.registry import Entry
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
    """For each entry's name, the KEY=VALUE texts meant for it. `name.key` outranks `key`."""
    shared: dict[str, dict[str, str]] = {entry.name: {} for entry in entries}
    own: dict[str, dict[str, str]] = {entry.name: {} for entry in entries}
    for text in given or ():
        left, equals, value = (part.strip() for part in text.partition("="))
        if not (left and equals and value):
            raise InputError(
                f"Cannot use {flag} {text}. Write {flag} KEY=VALUE, as in {flag} order=4."
            )
        owner, _, key = left.rpartition(".")
        key = key.replace("-", "_")
        addressed = [
            entry
            for entry in entries
            if owner.lower() in ("", entry.name.lower(), entry.name.rpartition(":")[2].lower())
        ]
        if not addressed:
            raise InputError(
                f"{flag} {text} is for '{owner}', which is not among: {', '.join(shared)}."
            )
        takers = [entry for entry in addressed if entry.accepts(key)]
        takers = takers or [entry for entry in addressed if entry.accepts_any()]
        if not takers:
            known = dict.fromkeys(name for entry in addressed for name in entry.keys)
            raise unknown_name(
                f"{' or '.join(entry.name for entry in addressed)} parameter", key, known
            )
        for entry in takers:
            (own if owner else shared)[entry.name][key] = value
    return {name: shared[name] | own[name] for name in shared}


def tuning_grids(
    given: Sequence[str] | None,
    entries: Sequence[ModelEntry],
    fixed: Mapping[str, Mapping[str, str]],
) -> dict[str, Tune]:
    """Each model's `tune`, checked with its `--set` values. Named values outrank `default`."""
    named = [text for text in given or () if text.strip().lower() != "default"]
    by_default, lists = len(named) < len(given or ()), assignments("--tune", named, entries)
    grids: dict[str, Tune] = {}
    for entry in entries:
        grids[entry.name] = {
            key: comma_list("--tune", [text]) for key, text in lists[entry.name].items()
        } or by_default
        candidates(entry, fixed[entry.name], grids[entry.name])
    return grids
