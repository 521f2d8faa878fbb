"""From the user's words to a `ThreatModel` for one graph. Flags, specs and Python all come here."""

import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from graphrobust.attacks import ATTACKS
from graphrobust.attacks.entry import AttackEntry
from graphrobust.attacks.recipes import RECIPES, chosen_by
from graphrobust.data.column_layout import column_layout
from graphrobust.data.raw import as_indices
from graphrobust.data.readers.node_list import nodes_by_id, read_nodes
from graphrobust.data.tables.cells import plain, shown
from graphrobust.graphs.graph import UNLABELLED, Graph
from graphrobust.graphs.threat_model import CLASS, LISTED, WORDS, ThreatModel
from graphrobust.graphs.views import visible_nodes
from graphrobust.support.errors import InputError, NotApplicableError, choose
from graphrobust.support.params import checked

log = logging.getLogger(__name__)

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
        known["target_nodes"], known["targets"] = _targets(graph, known["target_nodes"], own_seed)
    if "controlled" in known:
        word, nodes = _nodes(graph, "controlled", known["controlled"])
        known["controlled"], known["controlled_nodes"] = word, _some("controlled", word, nodes)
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


def flag(word: str) -> str:
    return "--" + word.replace("_", "-")


def is_recipe(given: Any) -> bool:
    return isinstance(given, str) and plain(given) in map(plain, RECIPES)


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
    if name == "feature_change" or (name == "local_budget" and is_fraction):
        return checked(name, value, _Share)
    return checked(name, value, Flips)


def _targets(graph: Graph, given: Any, seed: int) -> tuple[str, tuple[int, ...]]:
    if is_recipe(given):
        (word,) = (recipe for recipe in RECIPES if plain(recipe) == plain(given))
        return word, _some("target_nodes", word, chosen_by(word, graph, seed))
    word, nodes = _nodes(graph, "target_nodes", given)
    tested = np.isin(nodes, graph.split.test)
    if word.startswith(CLASS):
        return word, _some("target_nodes", word, nodes[tested])
    unscored = nodes[(graph.y[nodes] == UNLABELLED) | ~np.isin(nodes, visible_nodes(graph, "test"))]
    if len(unscored):
        raise InputError(
            f"The target {shown(graph.node_ids[unscored[0]])} has no label, or testing does not "
            "see it, so it cannot be scored. Remove it from the targets."
        )
    if not tested.all():
        notice = "%d of the %d targets are not test nodes. A model may know their labels."
        log.warning(notice, np.sum(~tested), len(nodes))
    return word, _some("target_nodes", word, nodes)


def _nodes(graph: Graph, name: str, given: Any) -> tuple[str, np.ndarray]:
    """The word to record, and the nodes."""
    if isinstance(given, os.PathLike):
        return Path(given).name, read_nodes(Path(given), graph.node_ids)
    if isinstance(given, Iterable) and not isinstance(given, str):
        listed = np.asarray(given.tolist() if hasattr(given, "tolist") else list(given))
        if listed.dtype.kind in "iu":
            return LISTED, as_indices(name, "the nodes", listed, graph.num_nodes).ravel()
        return LISTED, nodes_by_id(name, listed, graph.node_ids)
    text = str(given).strip()
    label = _class_called(text.removeprefix(CLASS).strip(), graph.class_names)
    if label is not None:
        return CLASS + graph.class_names[label], np.flatnonzero(graph.y == label)
    if os.access(text, os.F_OK):
        return _nodes(graph, name, Path(text))
    if "," in text:
        return LISTED, nodes_by_id(flag(name), text.strip(",").split(","), graph.node_ids)
    classes = ", ".join(graph.class_names[:12]) + ", …" * (graph.num_classes > 12)
    recipes = f", a recipe ({', '.join(RECIPES)})" if name == "target_nodes" else ""
    raise InputError(
        f"{flag(name)} {shown(text)} is neither a file nor a class. Give a file of ids, "
        f"a class ({classes}){recipes}, or ids with a comma after each."
    )


def _class_called(name: str, classes: list[str]) -> int | None:
    if name in classes:
        return classes.index(name)
    alike = [label for label, each in enumerate(classes) if each.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def _some(name: str, word: str, nodes: np.ndarray) -> tuple[int, ...]:
    if not len(nodes):
        raise InputError(f"{flag(name)} {shown(word)} gives no node on this graph. Choose others.")
    return tuple(dict.fromkeys(nodes.tolist()))
