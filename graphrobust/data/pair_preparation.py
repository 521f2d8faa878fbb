"""From a loaded source to a graph whose items are pairs: held-out links, or labelled edges.

A held-out link leaves the graph whole, with its way back and any parallel arcs, before the features
are encoded. So nothing that a model is given depends on it.
"""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphrobust.data.class_labels import with_class_order, with_classes
from graphrobust.data.column_features import as_columns
from graphrobust.data.edge_attributes import DIRECTIONS, EDGE_FEATURES, EdgeList, kept_by
from graphrobust.data.preparation import (
    GraphChoices,
    recorded_settings,
    with_encoded_features,
    with_kept_edges,
)
from graphrobust.data.pyg import types_error
from graphrobust.data.raw_graph import RawGraph
from graphrobust.data.readers.pair_list import pairs_named
from graphrobust.data.readers.split_file import split_from_lists
from graphrobust.data.sources import LoadedSource
from graphrobust.data.splits import named_split, percentages_of
from graphrobust.data.stated_pairs import NO_SET, StatedPairs
from graphrobust.data.tables.column_options import refuse_unused
from graphrobust.data.tables.messages import shown
from graphrobust.graphs.arcs import arc_keys
from graphrobust.graphs.base import AnyGraph, Origin
from graphrobust.graphs.edges import (
    contains,
    distinct,
    edge_keys,
    edge_pairs,
    key_pairs,
    non_edges,
    pair_keys,
)
from graphrobust.graphs.items import OWN_VALUES, TITLES, ItemNodes, TaskName
from graphrobust.graphs.split import PHASES, UNLABELLED
from graphrobust.metrics.metric import LINK_CLASSES
from graphrobust.support.errors import InputError, NotApplicableError
from graphrobust.support.memory import require_memory
from graphrobust.support.options import NEGATIVES, SEED

log = logging.getLogger(__name__)

USUAL_SPLITS = {"link": "85/5/10", "edge": "80/10/10"}
_TRAIN, _VAL, _TEST = range(len(PHASES))


def prepared_pairs(
    kind: type[AnyGraph], loaded: LoadedSource, choices: GraphChoices, settings: dict[str, Any]
) -> Callable[[int], AnyGraph]:
    """The graph for each seed, for the task 'link' or 'edge'."""
    name, task = loaded.name, choices.task
    assert task
    _require_applicable(loaded, choices, task)
    if loaded.raw.pairs and loaded.task not in ("node", task):
        if task == "edge":
            raise InputError(f"{name} is for link prediction, so its edges have no labels.")
        loaded = replace(loaded, raw=replace(loaded.raw, pairs=None))
    has_sets = loaded.raw.pairs is not None and loaded.raw.pairs.sets is not None
    usual = "public" if has_sets else USUAL_SPLITS[task]
    choices, settings = replace(choices, split=choices.split or usual).settled(loaded, settings)
    keep = choices.keep or ()
    raw = replace(loaded.raw, listed=loaded.raw.listed or _listed(loaded.raw))
    if task == "link":
        raw = _with_only_links(name, raw, choices)
    raw = with_kept_edges(replace(loaded, raw=raw), keep)
    if task == "edge":
        raw = _with_edge_classes(name, raw, choices, loaded.has_classes)
    if choices.largest_component:
        raw = _largest_component(name, raw, keep_numbers=not loaded.published)
    if choices.standardize:
        raw = as_columns(name, raw, choices.like.encoding if choices.like else None)
    given = _given_sets(name, raw, choices)
    raw = replace(raw, split_drawn_as=given.drawn_as if given else None)
    recorded = recorded_settings(raw, choices, settings)
    if choices.negatives is not None:
        recorded["negatives"] = NEGATIVES.check(choices.negatives)

    def with_seed(seed: int) -> AnyGraph:
        seed, extra = SEED.check(seed), {}
        if task == "link":
            pairs = _link_pairs(name, raw, given, choices, np.random.default_rng([seed, *b"links"]))
            final = _without_held_out(name, raw, pairs)
        else:
            pairs, final = given or _drawn_edge_sets(name, raw, choices.split_name, seed), raw
        final = with_encoded_features(name, final, np.arange(len(raw.y)), choices)
        if task == "edge" and (values := own_values(final, pairs)) is not None:
            extra[OWN_VALUES] = values
        split, labels = pairs.split, pairs.labels
        assert split and labels is not None
        split.check(labels, name, noun="pair")
        return kind(
            adjacency=final.adjacency,
            x=final.x,
            y=labels,
            num_classes=len(pairs.classes or ()) or int(labels.max()) + 1,
            split=split,
            origin=Origin(name, seed, recorded),
            names=replace(final.names, classes=pairs.classes, items=pairs.ids),
            arcs=final.arcs,
            encoding=final.encoding,
            items=ItemNodes.of_pairs(task, pairs.ends, **extra),
        )

    return with_seed


def _require_applicable(loaded: LoadedSource, choices: GraphChoices, task: TaskName) -> None:
    title, raw = TITLES[task], loaded.raw
    if raw.types:
        raise types_error(loaded.name, task)
    if choices.inductive or any(split.inductive for split in raw.splits):
        raise NotApplicableError(f"An inductive split does not apply to {title}. Leave it out.")
    if task == "edge":
        of_links = {"negatives": choices.negatives, "test_pairs": choices.test_pairs}
        refuse_unused(of_links, title, TITLES["link"])
    elif not choices.like:
        refuse_unused({"class_order": choices.class_order}, title, "classes")


def _listed(raw: RawGraph) -> EdgeList:
    return EdgeList(edge_pairs(raw.adjacency).T, directed=False)


def _ids(raw: RawGraph) -> list[str]:
    return raw.names.nodes or [str(node) for node in range(len(raw.y))]


def _pair_name(raw: RawGraph, pair: np.ndarray) -> str:
    return " and ".join(shown(_ids(raw)[end]) for end in pair)


def _largest_component(name: str, raw: RawGraph, *, keep_numbers: bool) -> RawGraph:
    """With its listed edges and its pairs renumbered too."""
    part = raw.largest_component(keep_numbers=keep_numbers)
    assert raw.listed and part.component is not None
    log.info(
        "%s: using the largest component, %s.", name, f"{len(part.y):,} of {len(raw.y):,} nodes"
    )
    position = np.full(len(raw.y), -1)
    position[part.component] = np.arange(len(part.y))
    stays = (position[raw.listed.ends] >= 0).all(axis=0)
    listed = raw.listed.where(stays)
    pairs = raw.pairs and raw.pairs.where((position[raw.pairs.ends] >= 0).all(axis=1))
    if pairs:
        rows = None if pairs.rows is None else (np.cumsum(stays) - 1)[pairs.rows]
        pairs = replace(pairs, ends=position[pairs.ends], rows=rows)
    listed = replace(listed, ends=position[listed.ends])
    return replace(part, listed=listed, pairs=pairs, component=None)


def _given_sets(name: str, raw: RawGraph, choices: GraphChoices) -> StatedPairs | None:
    """The pairs with the sets that the source or the user gives. None if a recipe draws them."""
    split, stated = choices.split, raw.pairs
    if not choices.split_is_given:
        if not choices.split_name.startswith("public"):
            if len(percentages_of(choices.split_name)) > len(PHASES) and choices.task == "link":
                raise InputError("Every edge is in one of the three sets. Give three percentages.")
            return None
        if stated is None or stated.sets is None:
            raise InputError(f"{name} has no split of its pairs. Give percentages or a file.")
        return stated
    source = str(split) if isinstance(split, str | os.PathLike) else "The split"
    if choices.task == "edge" and isinstance(split, Mapping) and not _holds_pairs(split):
        assert stated and stated.labels is not None
        sets, _ = split_from_lists(source, split, len(stated.ends), stated.ids)
        sets.check(stated.labels, source, stated.ids, noun="edge")
        return stated.with_split(sets)
    given = pairs_named(source, Path(split) if isinstance(split, str) else split, _ids(raw))
    if given.sets is None:
        raise InputError(
            f"{source} needs the columns source, target and split, with train, val or test."
        )
    return given if choices.task == "link" else _edges_in_sets(source, raw, given)


def _holds_pairs(split: Mapping[str, Any]) -> bool:
    return any(hasattr(each, "edge_index") or np.ndim(each) == 2 for each in split.values())


# Held-out links


def _with_only_links(name: str, raw: RawGraph, choices: GraphChoices) -> RawGraph:
    """A source may list non-links among its edges, and may have held some links out already."""
    stated, listed = raw.pairs, raw.listed
    if not (stated and listed) or stated.labels is None:
        return raw
    if not np.isin(stated.labels, (0, 1)).all():
        raise InputError(
            f"{name}: for link prediction, edge_label is 1 for a link and 0 for none. To predict "
            "the edges' classes, give --task edge."
        )
    if stated.rows is not None:
        return raw.with_edges(listed.where(stated.labels != 0))
    links = stated.ends[stated.labels != 0]
    links = links[~contains(edge_keys(raw.adjacency), pair_keys(links, len(raw.y)))]
    if choices.split_name.startswith("public") or not len(links):
        return raw
    if choices.keep:
        raise InputError(
            f"{name} has held links out, without their directions and values. To split it "
            "again, give the whole graph."
        )
    ends = np.hstack([edge_pairs(raw.adjacency).T, links.T])
    return raw.with_edges(EdgeList(np.hstack([ends, ends[::-1]]), directed=False))


def _link_pairs(
    name: str,
    raw: RawGraph,
    given: StatedPairs | None,
    choices: GraphChoices,
    rng: np.random.Generator,
) -> StatedPairs:
    """Every edge in one set, beside the non-edges of each. Their order says nothing of labels."""
    nodes, edges = len(raw.y), edge_keys(raw.adjacency)
    if choices.test_pairs is not None:
        if given:
            raise InputError("Give either --test-pairs, or a split that has them in its test set.")
        wanted = pairs_named("--test-pairs", choices.test_pairs, _ids(raw)).ends
        if not len(wanted):
            raise InputError("--test-pairs names no pair. Give some, or leave it out.")
        stated = StatedPairs(wanted, sets=np.full(len(wanted), _TEST))
    else:
        stated = given or StatedPairs(np.empty((0, 2), np.int64), sets=np.empty(0, np.int64))
    ends, is_link, sets = _checked_links(name, raw, stated, edges)
    keys = pair_keys(ends, nodes)
    free = rng.permutation(edges[~contains(np.sort(keys), edges)])
    free_sets = np.full(len(free), _TRAIN)
    if not given:
        _, val, test = (int(len(edges) * each / 100) for each in percentages_of(choices.split_name))
        if not (val and test):
            raise InputError(
                f"{name} has too few edges, {len(edges):,}, to be split {choices.split_name}. "
                "Give larger shares for validation and testing."
            )
        test = max(test - int(is_link.sum()), 0)
        free_sets[: val + test] = np.repeat([_TEST, _VAL], [test, val])[: len(free)]
    links = np.bincount(np.append(sets[is_link], free_sets), minlength=len(PHASES))
    if not (links[_TRAIN] and links[_TEST]):
        raise InputError(f"{name}: training and testing each need an edge. Give another split.")
    each = choices.negatives or 1
    stated_others = np.bincount(sets[~is_link], minlength=len(PHASES))
    missing = np.maximum(links * [1, each, each] - stated_others, 0)
    if given and choices.negatives is None:  # a set that has its own non-edges is complete
        missing[stated_others > 0] = 0
    others = _drawn_non_edges(name, nodes, distinct(np.append(edges, keys)), missing, rng)
    other_sets = np.repeat([_TEST, _VAL, _TRAIN], missing[::-1])[: len(others)]
    ends = np.concatenate([ends, _oriented(raw, np.append(free, others), rng)])
    labels = np.concatenate([is_link, np.repeat([1, 0], [len(free), len(others)])])
    sets = np.concatenate([sets, free_sets, other_sets])
    order = np.lexsort([arc_keys(ends), sets])
    return StatedPairs(ends[order], labels[order], list(LINK_CLASSES), sets[order])


def _checked_links(
    name: str, raw: RawGraph, stated: StatedPairs, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The stated pairs that have a set, each once, with whether it is a link and its set."""
    assert stated.sets is not None
    stated = stated.where((stated.sets != NO_SET) & (stated.ends[:, 0] != stated.ends[:, 1]))
    assert stated.sets is not None
    keys = pair_keys(stated.ends, len(raw.y))
    is_edge = contains(edges, keys)
    is_link = is_edge if stated.labels is None else stated.labels != 0
    # PyG's samplers may give training a non-edge that is a held-out link, or another set's.
    is_kept = is_link | (stated.sets != _TRAIN)
    is_kept |= ~is_edge & ~contains(np.sort(keys[is_kept]), keys)
    if len(wrong := np.flatnonzero(is_kept & is_edge & ~is_link)):
        raise InputError(
            f"{name}: the pair of {_pair_name(raw, stated.ends[wrong[0]])} has the label 0, and is "
            "an edge. Remove one of the two."
        )
    places = np.flatnonzero(is_kept)
    _, firsts = np.unique(keys[places] * len(PHASES) + stated.sets[places], return_index=True)
    firsts = places[firsts]
    # A non-link may be in both held-out sets.
    is_repeat = np.diff(keys[firsts], prepend=-1) == 0
    suspects = np.append(firsts[is_repeat], places[~is_link[places]])
    if len(twice := suspects[contains(np.sort(keys[is_link]), keys[suspects])]):
        raise InputError(
            f"{name}: the pair of {_pair_name(raw, stated.ends[twice[0]])} is in two sets, or has "
            "two labels, so a held-out link would leak. Both directions count as one pair."
        )
    return stated.ends[firsts], is_link[firsts], stated.sets[firsts]


def _drawn_non_edges(
    name: str, nodes: int, taken: np.ndarray, missing: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """In random order. Only training may get fewer than it misses."""
    room, held_out = nodes * (nodes - 1) // 2 - len(taken), int(missing[1:].sum())
    if room <= held_out and missing.any():
        raise InputError(
            f"{name} has only {room:,} pairs without an edge, and the split needs over "
            f"{held_out:,}. Lower --negatives, or the shares for validation and testing."
        )
    count = min(int(missing.sum()), room)
    require_memory(100 * count, f"Drawing {count:,} pairs", "Lower --negatives.")
    return non_edges(taken, nodes, count, rng)


def _oriented(raw: RawGraph, keys: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As i < j, or on a directed graph along an arc. A coin decides where both or none is there."""
    pairs = key_pairs(keys, len(raw.y))
    if not (raw.arcs and raw.arcs.directed):
        return pairs
    there, back = raw.arcs.has(pairs), raw.arcs.has(pairs[:, ::-1])
    is_turned = np.where(there == back, rng.random(len(pairs)) < 0.5, back)
    return np.where(is_turned[:, None], pairs[:, ::-1], pairs)


def _without_held_out(name: str, raw: RawGraph, pairs: StatedPairs) -> RawGraph:
    assert raw.listed and pairs.sets is not None
    nodes = len(raw.y)
    held_out = np.sort(pair_keys(pairs.ends[pairs.sets != _TRAIN], nodes))
    listed = raw.listed.where(~contains(held_out, pair_keys(raw.listed.ends.T, nodes)))
    return raw.with_edges(listed).keeping(name, kept_by(raw.arcs))


# Labelled edges


def _with_edge_classes(
    name: str, raw: RawGraph, choices: GraphChoices, has_classes: bool
) -> RawGraph:
    stated = raw.pairs
    if stated is None or stated.labels is None:
        raise InputError(
            f"{name} has no labels for its edges. Give a table of edges with --label-column, or a "
            "PyG Data with edge_label."
        )
    labelled = replace(raw, y=stated.labels, names=replace(raw.names, classes=stated.classes))
    if not has_classes:
        labelled = with_classes(name, labelled, choices.class_order)
    if choices.class_order is not None:
        option = "the graph of --like" if choices.like else "--class-order"
        labelled = with_class_order(name, labelled, choices.class_order, option)
    if len(np.unique(labelled.y[labelled.y != UNLABELLED])) < 2:
        raise InputError(f"The edges of {name} have fewer than two classes. Check their labels.")
    stated = replace(stated, labels=labelled.y, classes=labelled.names.classes)
    is_directed = DIRECTIONS in kept_by(raw.arcs)
    if not (choices.split_is_given and isinstance(choices.split, Mapping)):  # it may count them
        stated = _each_edge_once(name, stated, is_directed)
    return replace(raw, pairs=stated, names=labelled.names)


def _each_edge_once(name: str, stated: StatedPairs, is_directed: bool) -> StatedPairs:
    """A source that lists every edge both ways, with one label, would train on its test labels."""
    assert stated.labels is not None

    def in_order(ends: np.ndarray, *columns: np.ndarray) -> np.ndarray:
        rows = np.column_stack([arc_keys(ends), *columns])
        return rows[np.lexsort(rows.T)]

    def is_mirrored(*columns: np.ndarray) -> bool:
        return np.array_equal(in_order(ends, *columns), in_order(ends[:, ::-1], *columns))

    ends = stated.ends
    if stated.ids or not is_mirrored(stated.labels):
        return stated
    if stated.sets is not None and not is_mirrored(stated.labels, stated.sets):
        if is_directed:
            return stated
        raise InputError(
            f"{name} lists each edge both ways, and its split puts the two into different sets, so "
            "training would see test labels. Split the edges, or give percentages."
        )
    log.info("%s lists each edge both ways with one label, so each is scored once.", name)
    return stated.where(ends[:, 0] <= ends[:, 1])


def _drawn_edge_sets(name: str, raw: RawGraph, recipe: str, seed: int) -> StatedPairs:
    assert raw.pairs and raw.pairs.labels is not None
    stratified = "stratified:" + recipe.removeprefix("stratified:")
    return raw.pairs.with_split(
        named_split(stratified, replace(raw, y=raw.pairs.labels), name, seed)
    )


def _edges_in_sets(source: str, raw: RawGraph, given: StatedPairs) -> StatedPairs:
    """Each edge gets the set of its pair, in its own direction if that is listed."""
    assert raw.pairs and given.sets is not None
    sets, keys = np.full(len(raw.pairs.ends), NO_SET), arc_keys(raw.pairs.ends)
    known = np.sort(pair_keys(raw.pairs.ends, len(raw.y)))
    if len(unknown := given.ends[~contains(known, pair_keys(given.ends, len(raw.y)))]):
        raise InputError(f"{source}: no edge joins {_pair_name(raw, unknown[0])}. Remove the row.")
    for ends in (given.ends[:, ::-1], given.ends):
        listed, firsts, same = np.unique(arc_keys(ends), return_index=True, return_inverse=True)
        if len(twice := ends[given.sets != given.sets[firsts][same]]):
            raise InputError(
                f"{source}: the edges of {_pair_name(raw, twice[0])} are in two sets. To tell "
                "parallel edges apart, give the table of edges a column 'split'."
            )
        is_open = contains(listed, keys)
        if ends is not given.ends:  # the way back stands in only for an edge that has none
            is_open &= ~contains(np.sort(keys), arc_keys(raw.pairs.ends[:, ::-1]))
        sets[is_open] = given.sets[firsts][np.searchsorted(listed, keys[is_open])]
    return replace(raw.pairs, sets=sets, drawn_as=given.drawn_as)


def own_values(raw: RawGraph, pairs: StatedPairs) -> np.ndarray | None:
    """For each labelled edge, its kept weight and then its kept features."""
    arcs, listed = raw.arcs, raw.listed
    if not (arcs and listed and arcs.value_names):
        return None
    if pairs.values is not None and pairs.values.shape[1] == len(arcs.value_names):
        return pairs.values
    if pairs.rows is None:  # the first arc of each pair, or for want of one a typical edge
        places = np.searchsorted(arcs.keys, arc_keys(pairs.ends)).clip(max=len(arcs.keys) - 1)
        return np.where(arcs.has(pairs.ends)[:, None], arcs.values[places], arcs.typical_rows)
    kept = [listed.weights] * (arcs.weights is not None)
    kept += [listed.dense_features] * (EDGE_FEATURES in kept_by(arcs))
    return np.column_stack(kept).astype(np.float32)[pairs.rows]
