"""A threat model for one graph and attack: the nodes that its words name, and who honours it."""

from graphrobust.attacks import ATTACKS
from graphrobust.attacks.interface import AttackEntry
from graphrobust.attacks.target_nodes import controlled_named, targets_named
from graphrobust.data.feature_encoding import column_layout
from graphrobust.data.graph import Graph
from graphrobust.graphs.threat_model import ThreatModel, Words, checked_words, flag
from graphrobust.support.errors import InputError, NotApplicableError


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
