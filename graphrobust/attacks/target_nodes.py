"""A threat model for one graph: the nodes that a file, a class, a recipe or a list stands for."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphrobust.attacks.aiming import on_common_scale
from graphrobust.attacks.edge_value_rules import edge_values_on
from graphrobust.attacks.new_node_rules import NewNodeRules
from graphrobust.attacks.task import AttackTask
from graphrobust.attacks.whole_graph_rules import require_words_of
from graphrobust.data.feature_encoding import column_layout
from graphrobust.data.graph import Graph
from graphrobust.data.raw_graph import as_indices, for_all_nodes
from graphrobust.data.readers.node_list import nodes_by_id, read_nodes
from graphrobust.data.readers.pair_list import NoPairError
from graphrobust.data.tables.messages import plain, shown
from graphrobust.graphs.split import UNLABELLED
from graphrobust.graphs.threat_model import (
    CLASS,
    LISTED,
    TYPE,
    ThreatModel,
    Words,
    checked_words,
    flag,
)
from graphrobust.graphs.views import visible_nodes
from graphrobust.metrics.metric import Metric
from graphrobust.support.errors import InputError, NotApplicableError
from graphrobust.tasks import task_of

log = logging.getLogger(__name__)

# The literature's ways of choosing targets. A surrogate chooses, so all models face the same.
RECIPES = ("nettack", "pro-gnn", "gab")
BY_MARGIN = ("nettack", "gab")
_GROUP = 10
_PRO_GNN_DEGREE = 10


def threat_model_for(
    graph: Graph, words: Words | ThreatModel | None, seed: int | None = None
) -> ThreatModel:
    """With the nodes that the words stand for on this clean graph. `seed` serves a recipe."""
    if isinstance(words, ThreatModel):
        return words
    known = checked_words(words)
    require_words_of(graph.task, known)
    if graph.task == "graph" and "target_nodes" in known:  # its graphs need no copies
        known["joint"] = True
    if "relations" in known:
        known["relations"] = _relations_named(graph, known["relations"])
    if "controlled_direction" in known:
        _require_a_sender(graph, known.get("relations", ()))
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
    threat_model = ThreatModel(**known)
    if threat_model.new_nodes:
        NewNodeRules(threat_model, graph)  # which refuses what this graph cannot give them
    return replace(threat_model, edge_values=edge_values_on(graph, threat_model))


def _relations_named(graph: Graph, given: tuple[str, ...]) -> tuple[str, ...]:
    """Each once, by its own name and in the schema's order."""
    if not (schema := graph.schema):
        raise NotApplicableError(
            f"{graph.origin.dataset} has no relations to choose from. Leave out --relations."
        )
    return tuple(map(schema.relation_name, sorted(set(map(schema.relation_named, given)))))


def _require_a_sender(graph: Graph, relations: tuple[str, ...]) -> None:
    """Else the record would state a direction that no flip keeps to."""
    schema = graph.schema
    if not (schema.has_sender.any() if schema else graph.directed):
        raise NotApplicableError(
            f"{graph.origin.dataset} is undirected, so --controlled-direction has no meaning. "
            "Generate the graph with --keep directions, or leave that out."
        )
    if (
        schema
        and relations
        and not schema.has_sender[[*map(schema.relation_named, relations)]].any()
    ):
        raise NotApplicableError(
            f"--controlled-direction has no meaning for --relations {','.join(relations)}, whose "
            "edges go both ways. Leave it out, or add a directed relation."
        )


def is_recipe(given: Any) -> bool:
    return isinstance(given, str) and plain(given) in map(plain, RECIPES)


def targets_named(graph: Graph, given: Any, seed: int) -> tuple[str, tuple[int, ...]]:
    """The word to record, and the nodes. `seed` serves a recipe."""
    if is_recipe(given):
        (word,) = (recipe for recipe in RECIPES if plain(recipe) == plain(given))
        return word, _some("target_nodes", word, chosen_by(word, graph, seed))
    word, nodes = _items(graph, given) if graph.items else _nodes(graph, "target_nodes", given)
    predicted = task_of(graph)
    tested = np.isin(nodes, predicted.split.test)
    if word.startswith((CLASS, TYPE)):
        return word, _some("target_nodes", word, nodes[tested])
    is_shown = np.isin(nodes, predicted.shown("test"))
    unscored = nodes[(predicted.labels[nodes] == UNLABELLED) | ~is_shown]
    if len(unscored):
        raise InputError(
            f"The target {shown(predicted.ids[unscored[0]])} has no label, or testing does not "
            "see it, so it cannot be scored. Remove it from the targets."
        )
    if not tested.all():
        notice = "%d of the %d targets are not test %ss. A model may know their labels."
        log.warning(notice, np.sum(~tested), len(nodes), predicted.noun)
    return word, _some("target_nodes", word, nodes)


def controlled_named(graph: Graph, given: Any) -> tuple[str, tuple[int, ...]]:
    word, nodes = _nodes(graph, "controlled", given)
    return word, _some("controlled", word, nodes)


def _items(graph: Graph, given: Any) -> tuple[str, np.ndarray]:
    """As `_nodes`, for targets that are pairs or graphs: by number, class, nodes or id."""
    predicted, source = task_of(graph), flag("target_nodes")
    if isinstance(given, str):
        given = given.strip()
        label = _place_of(given.removeprefix(CLASS).strip(), graph.class_names)
        if label is not None:
            return CLASS + graph.class_names[label], np.flatnonzero(graph.y == label)
        given = Path(given) if os.access(given, os.F_OK) else given.strip(",").split(",")
    elif not (isinstance(given, os.PathLike) or hasattr(given, "tolist")):
        given = list(given) if isinstance(given, Iterable) else [given]
    is_file = isinstance(given, os.PathLike)
    word = Path(given).name if is_file else LISTED
    flat = [] if is_file else given.tolist() if hasattr(given, "tolist") else given
    if flat and all(isinstance(each, int | np.integer) and type(each) is not bool for each in flat):
        return word, as_indices(source, f"the {predicted.noun}s", flat, len(graph.y))

    def by_id() -> np.ndarray:
        ids = predicted.ids
        return read_nodes(Path(given), ids) if is_file else nodes_by_id(source, given, ids)

    try:
        found = predicted.items_by_nodes(source, given)
    except InputError as error:
        with suppress(InputError):  # as ids, which only a table's own and parallel edges' need
            if isinstance(error, NoPairError) or (is_file and graph.names.items):
                return word, by_id()
        raise
    return word, by_id() if found is None else found


def _nodes(graph: Graph, name: str, given: Any) -> tuple[str, np.ndarray]:
    """The word to record, and the nodes."""
    if isinstance(given, os.PathLike):
        return Path(given).name, read_nodes(Path(given), graph.node_ids)
    if isinstance(given, Iterable) and not isinstance(given, str):
        listed = np.asarray(given.tolist() if hasattr(given, "tolist") else list(given))
        if listed.dtype.kind in "iu":
            return LISTED, as_indices(name, "the nodes", listed, graph.num_nodes).ravel()
        return LISTED, nodes_by_id(
            name, for_all_nodes(listed, graph.of_labelled_type), graph.node_ids
        )
    text = str(given).strip()
    label = _place_of(text.removeprefix(CLASS).strip(), graph.class_names)
    if label is not None and not graph.items:
        return CLASS + graph.class_names[label], np.flatnonzero(graph.y == label)
    types = graph.schema.metadata[0] if graph.schema else []
    if (kind := _place_of(text.removeprefix(TYPE).strip(), types)) is not None:
        return TYPE + types[kind], np.flatnonzero(graph.node_types == kind)
    if os.access(text, os.F_OK):
        return _nodes(graph, name, Path(text))
    if "," in text or text in graph.node_ids:
        return LISTED, nodes_by_id(flag(name), text.strip(",").split(","), graph.node_ids)
    if graph.items:
        raise InputError(
            f"{flag(name)} {shown(text)} is no file or id. The classes are not those of nodes, so "
            "give a file of the nodes' ids, or ids with commas between them."
        )
    classes = ", ".join(graph.class_names[:12]) + ", …" * (graph.num_classes > 12)
    recipes = f", a recipe ({', '.join(RECIPES)})" if name == "target_nodes" else ""
    kinds = f", a type ({', '.join(types)})" if types else ""
    raise InputError(
        f"{flag(name)} {shown(text)} is no file, class or id. Give a file of ids, "
        f"a class ({classes}){kinds}{recipes}, or ids with commas between them."
    )


def _place_of(name: str, classes: list[str]) -> int | None:
    if name in classes:
        return classes.index(name)
    alike = [label for label, each in enumerate(classes) if each.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def _some(name: str, word: str, nodes: np.ndarray) -> tuple[int, ...]:
    if not len(nodes):
        raise InputError(f"{flag(name)} {shown(word)} gives no node on this graph. Choose others.")
    return tuple(dict.fromkeys(nodes.tolist()))


def chosen_by(recipe: str, graph: Graph, seed: int) -> np.ndarray:
    """Test nodes, each once. A small graph gives as many as it has."""
    predicted = task_of(graph)
    test, degrees = predicted.split.test, predicted.degrees
    if recipe == "pro-gnn":
        return test[degrees[test] > _PRO_GNN_DEGREE]
    margin = _surrogate_margins(graph, seed)
    chance = np.random.default_rng([seed, *b"targets"]).random(len(graph.y))
    rankings = [-margin, margin, chance, chance]
    if recipe == "gab":
        rankings = [-margin, margin, chance - degrees, chance + degrees, chance]
    left = test[margin[test] > 0]
    groups = []
    for ranking in rankings:
        left = left[np.argsort(ranking[left], kind="stable")]
        groups.append(left[:_GROUP])
        left = left[_GROUP:]
    return np.concatenate(groups)


def _surrogate_margins(graph: Graph, seed: int) -> np.ndarray:
    nodes = visible_nodes(graph, "test")
    # On one thread of the CPU, so that the machine's resources do not change the targets.
    task, _ = on_common_scale(AttackTask(graph, 0, "evasion", nodes, seed, "cpu", 1))
    margin, items = np.zeros(len(graph.y)), task_of(graph).shown("test")
    labelled = items[graph.y[items] != UNLABELLED]
    margin[labelled] = Metric().margins(task.scores()[labelled], graph.y[labelled])
    return margin
