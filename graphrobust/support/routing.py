"""Which model or attack gets which parameter. Flags, specs and Python all ask here."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphrobust.support.errors import InputError, unknown_name
from graphrobust.support.registry import Entry


def route(given: Mapping[str, Any], entries: Mapping[str, Entry]) -> dict[str, dict[str, Any]]:
    """For each name in `entries`, the parameters that are meant for it.

    `key` is for every entry that names it, or failing those for every one that takes any key.
    `name.key` is for one, and outranks it. A key that nothing takes is an error.
    """
    routed: dict[str, dict[str, Any]] = {name: {} for name in entries}
    for text in sorted(given, key=lambda text: "." in str(text)):
        owner, _, key = str(text).strip().rpartition(".")
        key = key.replace("-", "_")
        addressed = {name: entry for name, entry in entries.items() if _answers(name, entry, owner)}
        if not addressed:
            raise InputError(
                f"'{text}' is for '{owner}', which is not among: {', '.join(entries)}."
            )
        for name in _takers(key, addressed):
            routed[name][key.lower() if _declares(entries[name], key) else key] = given[text]
    return routed


def route_to(entry: Entry, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """The parameters of a single model or attack, under their own spelling."""
    return route(given or {}, {entry.name: entry})[entry.name]


def _answers(name: str, entry: Entry, owner: str) -> bool:
    spellings = ("", name, entry.name, entry.name.rpartition(":")[2])
    return owner.lower() in map(str.lower, spellings)


def _declares(entry: Entry, key: str) -> bool:
    """Unlike `accepts`, this loads none of a user's code."""
    return key.lower() in (param.name for param in entry.params)


def _takers(key: str, entries: Mapping[str, Entry]) -> Sequence[str]:
    naming = [
        name for name, entry in entries.items() if _declares(entry, key) or entry.accepts(key)
    ]
    if takers := naming or [name for name, entry in entries.items() if entry.accepts_any()]:
        return takers
    known = dict.fromkeys(name for entry in entries.values() for name in entry.keys)
    kind = f"{next(iter(entries))} parameter" if len(entries) == 1 else "parameter"
    raise unknown_name(kind, key, known)
