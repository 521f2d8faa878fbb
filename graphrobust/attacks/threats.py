"""From the user's words to a `ThreatModel` for one graph. Flags, specs and Python all come here."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from graphrobust.attacks import ATTACKS
from graphrobust.attacks.interface import AttackEntry
from graphrobust.attacks.target_nodes import controlled_named, targets_named
from graphrobust.data.feature_encoding import column_layout
from graphrobust.data.graph import Graph
from graphrobust.graphs.threat_model import LISTED, WORDS, ThreatModel, flag
from graphrobust.support.errors import InputError, NotApplicableError, choose
from graphrobust.support.params import checked

Words = Mapping[str, Any]
Flips = Annotated[int, Field(ge=0, le=10**6)]
_Share = Annotated[float, Field(gt=0, le=1)]

_NEEDS = {
    "flips_per_target": "target_nodes",
    "joint": "target_nodes",
    "controlled_budget": "controlled",
    "feature_change": "feature_budget",
    "fixed_columns": "feature_budget",
}


def checked_words(given: Words | None) -> dict[str, Any]:
    """Those that were given and are not at their default, as far as no graph is needed."""
    words = {}
    for key, value in (given or {}).items():
        name = choose("part of a threat model", key, WORDS)
        if value is None:
            continue
        if name in ("target_nodes", "controlled"):
            words[name] = value
        elif (valid := _checked(name, value)) != getattr(ThreatModel, name):
            words[name] = valid
    for name, needed in _NEEDS.items():
        if name in words and needed not in words:
            raise InputError(f"{flag(name)} has no use without {flag(needed)}. Add that.")
    return words


def with_budget(words: Words, has_ratio: bool) -> dict[str, Any]:
    """Checked words with what they leave implied. They or a ratio must bound the attack.

    A ratio is the budget of one graph, so targets share it. Without any they get their degree's.
    """
    if has_ratio and "flips_per_target" in words:
        raise InputError("--ratio and --flips-per-target each set the budget. Give one of them.")
    by_node = "local_budget" in words or "controlled_budget" in words
    if "target_nodes" in words and has_ratio:
        return {**words, "joint": True}
    if "target_nodes" in words and not (by_node and "joint" in words):
        only_features = "feature_budget" in words and not by_node
        return {"flips_per_target": 0 if only_features else "degree", **words}
    if not (has_ratio or by_node or "feature_budget" in words):
        raise InputError(
            "The attack has no budget. Give --ratio, as in --ratio 0.05, or --target-nodes, "
            "--local-budget, --controlled-budget or --feature-budget."
        )
    return dict(words)


def require_honoured(entry: AttackEntry, words: Words, backend: str = "native") -> None:
    if refused := entry.unhonoured(words, backend):
        others = ATTACKS.builtin.items()
        able = [name for name, other in others if not other.unhonoured(words)]
        who = entry.name if backend == "native" else f"DeepRobust's {entry.name}"
        remedy = f"Use the native {', '.join(able)}, or leave" if able else "Leave"
        raise NotApplicableError(
            f"{who} cannot honour {' or '.join(map(flag, refused))}. {remedy} that out."
        )
    if entry.injects and "flips_per_target" in words:
        raise NotApplicableError(
            f"{entry.name} cannot honour --flips-per-target: its new nodes serve all targets. "
            "Give --ratio."
        )
    if entry.one_target and "flips_per_target" not in words:
        raise InputError(
            f"{entry.name} attacks one node at a time. Give --target-nodes and "
            "--flips-per-target, and no --ratio."
        )


def threat_model_for(
    graph: Graph, words: Words | ThreatModel | None, seed: int | None = None
) -> ThreatModel:
    """With the nodes that the words stand for on this clean graph. `seed` serves a recipe."""
    if isinstance(words, ThreatModel):
        return words
    known = checked_words(words)
    if "target_nodes" in known:
        own_seed = graph.seed if seed is None else seed
        word, nodes = targets_named(graph, known["target_nodes"], own_seed)
        known |= {"target_nodes": word, "targets": nodes}
    if "controlled" in known:
        word, nodes = controlled_named(graph, known["controlled"])
        known |= {"controlled": word, "controlled_nodes": nodes}
    if "feature_budget" in known:
        if not graph.num_features:
            raise NotApplicableError(
                f"{graph.origin.dataset} has no features to edit. Leave out --feature-budget."
            )
        column_layout(graph).named(known.get("fixed_columns", ()))
    return ThreatModel(**known)


def as_recorded(words: Words) -> dict[str, Any]:
    """Checked words as plain values, much as a record will have them."""

    def shown_as(name: str, value: Any) -> Any:
        if name not in ("target_nodes", "controlled") or isinstance(value, str):
            return list(value) if isinstance(value, tuple) else value
        return value.name if isinstance(value, Path) else LISTED

    return {name: shown_as(name, value) for name, value in words.items()}


def _checked(name: str, value: Any) -> Any:
    text = value.strip().lower() if isinstance(value, str) else None
    if name == "flips":
        return choose("kind of flips", value, ("both", "add", "remove"))
    if name == "joint":
        return checked(name, value, bool)
    if name == "fixed_columns":
        names = value.split(",") if isinstance(value, str) else np.ravel(value)
        return tuple(dict.fromkeys(filter(None, (str(each).strip() for each in names))))
    if name == "flips_per_target" and text == "degree":
        return text
    is_fraction = isinstance(value, float | np.floating) or "." in (text or "")
    if name in ("local_budget", "feature_change") and text and text.endswith("%"):
        return checked(name, checked(name, text[:-1], float) / 100, _Share)
    if name == "feature_change":
        return checked(name, value, _Share)
    if name == "local_budget" and is_fraction:
        return checked("local_budget (with a decimal point, a share of the degree)", value, _Share)
    return checked(name, value, Flips)
