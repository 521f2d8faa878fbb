"""The graph file: one `.npz` with DeepRobust's keys, the split, the flips and a JSON header.

A PyG `Data` from `to_pyg` carries the same header, and the same arrays for an attack's changes.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.data.edge_attributes import Keep, kept_by
from graphrobust.data.npz_archive import Arrays, open_npz
from graphrobust.data.raw_graph import (
    RawGraph,
    as_indices,
    as_labels,
    checked_features,
    whole_numbers,
)
from graphrobust.graphs.arcs import ArcForm, Arcs, arc_keys
from graphrobust.graphs.base import AnyGraph, BaseGraph, Names, Origin
from graphrobust.graphs.edges import adjacency_from_keys, distinct, edge_keys
from graphrobust.graphs.features import NO_EDITS, Edits, dense_rows, values_before
from graphrobust.graphs.items import ItemNodes, TaskName
from graphrobust.graphs.perturbation import AttackInfo, Perturbation
from graphrobust.graphs.schema import Schema
from graphrobust.graphs.split import PHASES, UNSHIFTED, Split
from graphrobust.graphs.trigger import Trigger
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError
from graphrobust.support.file_header import Format
from graphrobust.support.files import PathLike, atomic_path

FORMAT = Format("graphrobust graph", 4)
# The keys that came after release 0.1, each with what its absence from a header means.
_LATER_KEYS = {
    "split_digest": None,
    "arcs": None,
    "kept": (),
    "single_arcs": False,
    "changes_digest": None,
    "task": "node",
    "task_arrays": (),
}

SUFFIX = ".npz"
ARCS = "arc_"
ITEMS = "item_"
REMOVED_ARCS = "removed_arc_"

_UNSHIFTED = f"idx_{UNSHIFTED}"
_EDITS = ("edit_nodes", "edit_features", "edit_values")
_TRIGGER = ("trigger_label", "trigger_rows", "trigger_from_host")
_OF_EDGES_AND_FEATURES = (*_EDITS, "edit_old_values", "edit_owners", "flip_owners", "flip_values")
CHANGE_KEYS = (*_OF_EDGES_AND_FEATURES, "label_changes", *_TRIGGER)
FLIP_RELATIONS = "flip_relations"


@dataclass(frozen=True)
class GraphHeader:
    """What a graph file and a PyG `Data` carry beside their arrays, and the graph it restores."""

    origin: Origin
    attack: AttackInfo | None
    classes: int
    inductive: bool
    clean_nodes: int
    clean_digest: str
    split_digest: str | None
    arcs: ArcForm | None
    kept: Keep
    single_arcs: bool
    changes_digest: str | None
    task: TaskName
    task_arrays: tuple[str, ...]

    @staticmethod
    def of(graph: BaseGraph) -> "GraphHeader":
        perturbation = graph.perturbation
        has_threat_model = perturbation and graph.threat_model.words
        return GraphHeader(
            origin=graph.origin,
            attack=perturbation.attack if perturbation else None,
            classes=graph.num_classes,
            inductive=graph.split.inductive,
            clean_nodes=graph.clean.num_nodes,
            clean_digest=graph.clean.digest,
            split_digest=_split_digest(graph.split),
            arcs=graph.arcs.form if graph.arcs else None,
            kept=kept_by(graph.arcs),
            single_arcs=bool(perturbation and perturbation.single_arcs),
            changes_digest=changes_digest(perturbation)
            if perturbation and has_threat_model
            else None,
            task=graph.task,
            task_arrays=tuple(graph.items.extra) if graph.items else (),
        )

    @property
    def has_removed_arcs(self) -> bool:
        return bool(self.arcs and self.attack and not self.attack.threat_model.separate)

    @staticmethod
    def read(source: str, text: str) -> "GraphHeader":
        """The header of any release, upgraded. An older format only lacks some keys."""
        upgraded = _LATER_KEYS | FORMAT.read(source, text, dict[str, Any])
        return FORMAT.read(source, json.dumps(upgraded), GraphHeader)

    def text(self) -> str:
        return FORMAT.write(self)

    def was_written_for(self, split: Split) -> bool:
        """Whether the split is the one that came with it, as far as the header can tell."""
        return self.split_digest in (None, _split_digest(split))

    def restore(
        self, kind: type[AnyGraph], source: str, raw: RawGraph, arrays: Any, removed: Arcs | None
    ) -> AnyGraph:
        """The graph of this header and these arrays, which must be those it was written for."""
        nodes = raw.adjacency.shape[0]
        perturbation = None
        if self.attack:
            checked, relations = self._checked_flips(source, arrays, raw)
            injected = max(nodes - self.clean_nodes, 0)
            perturbation = Perturbation(checked, self.attack, injected, self.single_arcs, removed)
            perturbation = replace(perturbation, relations=relations)
            if injected:
                new_x = dense_rows(raw.x, np.arange(self.clean_nodes, nodes))
                perturbation = replace(perturbation, new_x=new_x)
            if self.attack.threat_model.words or self.changes_digest:
                expected = self.changes_digest or ""
                perturbation = _with_changes(source, perturbation, arrays, expected, raw.x.shape)
                as_indices(source, "the targets", self.attack.threat_model.targets, len(raw.y))
        graph = kind(
            adjacency=raw.adjacency,
            x=raw.x,
            y=raw.y,
            num_classes=self.classes,
            split=replace(raw.splits[0], inductive=self.inductive),
            origin=self.origin,
            perturbation=perturbation,
            names=raw.names,
            arcs=raw.arcs,
            encoding=raw.encoding,
            items=self._stored_items(source, arrays, len(raw.y), nodes),
        )
        if not self._matches(graph):
            raise InputError(
                f"{source} was changed after graphrobust made it: its edges, flips, features, "
                "labels or split no longer match its digest. Make it again, or pass it to "
                "`generate` as a new graph."
            )
        return graph

    def _stored_items(self, source: str, arrays: Any, count: int, nodes: int) -> ItemNodes | None:
        """The reverse of `item_arrays`."""
        if self.task == "node":
            return None
        starts = whole_numbers(source, f"the '{ITEMS}starts'", arrays.get(f"{ITEMS}starts"))
        members = as_indices(source, f"the '{ITEMS}nodes'", arrays.get(f"{ITEMS}nodes"), nodes)
        extra = {name: arrays.get(ITEMS + name) for name in self.task_arrays}
        fits = starts.shape == (count + 1,) and members.shape == (starts[-1],) and not starts[0]
        if not fits or (np.diff(starts) <= 0).any() or any(each is None for each in extra.values()):
            raise InputError(
                f"{source}: the '{ITEMS}*' arrays do not fit its labels. Make it again."
            )
        return ItemNodes(self.task, starts, members, extra)

    def _matches(self, graph: BaseGraph) -> bool:
        arcs = graph.arcs
        done = None if graph.separate else graph.perturbation
        if arcs and done and not _hold_the_same_kinds(arcs, done.removed_arcs):
            return False
        clean = graph.clean
        if done and not np.array_equal(values_before(graph.x, done.edits), done.edits.values):
            return False
        changes = done.label_changes if done else None
        if changes is not None and not np.array_equal(graph.y[changes[:, 0]], changes[:, 2]):
            return False
        if clean.digest != self.clean_digest or self.classes <= graph.y.max():
            return False
        if not (arcs and clean.arcs):
            return True
        before = replace(clean.arcs, node_types=arcs.node_types)  # with those of new nodes
        expected = done.applied_to(before) if done else arcs
        same_view = (arcs.simple(graph.num_nodes) != graph.adjacency).nnz == 0
        return same_view and digest(*expected.content) == digest(*arcs.content)

    def _checked_flips(self, source: str, arrays: Any, raw: RawGraph) -> tuple[np.ndarray, Any]:
        """The flips, and on a graph with types their relations."""
        flips = as_indices(source, "the flips", arrays.get("flips"), raw.adjacency.shape[0])
        may_repeat = self.attack and self.attack.threat_model.separate
        if raw.arcs and raw.arcs.schema:
            relations = whole_numbers(source, "the flips' relations", arrays.get(FLIP_RELATIONS))
            if relations.ndim == 1 and flips.shape == (len(relations), 2):
                rows = np.column_stack([flips, relations])
                are_edges = np.array_equal(raw.arcs.resolved(rows), rows) and (relations >= 0).all()
                are_distinct = may_repeat or len(np.unique(rows, axis=0)) == len(rows)
                if are_edges and are_distinct and (flips[:, 0] != flips[:, 1]).all():
                    return flips, relations
            raise InputError(
                f"{source}: the flips are not distinct edges of its relations. "
                "Run the attack again."
            )
        if flips.ndim == 2 and flips.shape[1] == 2:
            first, second = flips.T
            ordered = first != second if self.single_arcs else first < second
            if ordered.all() and (may_repeat or len(distinct(arc_keys(flips))) == len(flips)):
                return flips, None
        wanted = "arcs" if self.single_arcs else "pairs i < j"
        raise InputError(f"{source}: the flips are not distinct {wanted}. Run the attack again.")


def save_graph(graph: BaseGraph, path: PathLike) -> None:
    """Write the file, which appears only once it is whole."""
    meta = np.array(GraphHeader.of(graph).text())
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **graph_arrays(graph), meta=meta)


def read_graph_file(kind: type[AnyGraph], path: PathLike) -> AnyGraph:
    """The stored graph, checked against its digests. `kind` is the class to build."""
    source = str(path)
    with open_npz(path) as arrays:
        if "meta" not in arrays:
            raise InputError(
                f"{source} is not a graphrobust graph file. "
                f"Convert it with `graphrobust generate {source}`."
            )
        header = GraphHeader.read(source, str(arrays["meta"]))
        y = as_labels(source, arrays["labels"])
        stored = arrays.csr("adj_")
        nodes = len(y) if header.task == "node" else stored.shape[0]
        x = checked_features(source, arrays.features(), nodes)
        adjacency = _simple(source, stored, nodes)
        train, val, test = (
            as_indices(source, f"idx_{phase}", arrays[f"idx_{phase}"], len(y)).ravel()
            for phase in PHASES
        )
        unshifted = arrays[_UNSHIFTED] if _UNSHIFTED in arrays else test[:0]
        unshifted = as_indices(source, _UNSHIFTED, unshifted, len(y)).ravel()
        arcs = removed = None
        if header.arcs:
            arcs = stored_arcs(source, ARCS, arrays, header.arcs, nodes)
        if header.arcs and header.has_removed_arcs:
            removed = stored_arcs(source, REMOVED_ARCS, arrays, header.arcs, nodes)
        raw = RawGraph(
            adjacency,
            x,
            y,
            splits=(Split(train, val, test, unshifted=unshifted),),
            names=arrays.names(x.shape, header.classes, len(y)),
            arcs=arcs,
            encoding=arrays.encoding(),
        )
        return header.restore(kind, source, raw, arrays, removed)


def is_graph_file(path: Path) -> bool:
    """As opposed to another tool's `.npz`."""
    if path.suffix.lower() != SUFFIX:
        return False
    with open_npz(path) as arrays:
        return "meta" in arrays


def stored_header(arrays: Arrays) -> GraphHeader | None:
    """None for another tool's file, whose `meta` may be anything."""
    with suppress(InputError):
        return GraphHeader.read(str(arrays.path), str(arrays["meta"]))
    return None


def graph_arrays(graph: BaseGraph) -> dict[str, Any]:
    arrays = csr_arrays("adj_", graph.adjacency)
    arrays |= csr_arrays("attr_", graph.x) if sparse.issparse(graph.x) else {"attr_matrix": graph.x}
    arrays["labels"] = graph.y
    arrays |= {f"idx_{name}": getattr(graph.split, name) for name in graph.split.sets}
    arrays |= arc_arrays(ARCS, graph.arcs) | item_arrays(graph.items)
    if graph.perturbation:
        arrays["flips"] = graph.perturbation.flips
        arrays |= arc_arrays(REMOVED_ARCS, graph.perturbation.removed_arcs)
        arrays |= change_arrays(graph.perturbation)
    if graph.names != Names():
        arrays["names"] = _json_bytes(vars(graph.names))
    if graph.encoding:
        arrays["encoding"] = _json_bytes(graph.encoding)
    return arrays


def csr_arrays(prefix: str, matrix: sparse.csr_array) -> dict[str, Any]:
    keys = ("data", "indices", "indptr", "shape")
    return {prefix + key: np.asarray(getattr(matrix, key)) for key in keys}


def arc_arrays(prefix: str, arcs: Arcs | None) -> dict[str, np.ndarray]:
    if arcs is None:
        return {}
    arrays = {"index": arcs.index, "weights": arcs.weights, "features": arcs.features}
    if arcs.schema:
        arrays |= {"types": arcs.edge_types, "node_types": arcs.node_types}
    return {prefix + key: array for key, array in arrays.items() if array is not None}


def item_arrays(items: ItemNodes | None) -> dict[str, np.ndarray]:
    arrays = {"starts": items.starts, "nodes": items.nodes, **items.extra} if items else {}
    return {ITEMS + key: array for key, array in arrays.items()}


def stored_arcs(source: str, prefix: str, arrays: Any, form: ArcForm, nodes: int) -> Arcs:
    """The reverse of `arc_arrays`. `arrays.get` gives an array, or None."""
    index = as_indices(source, f"the '{prefix}index'", arrays.get(f"{prefix}index"), nodes)
    weights = arrays.get(f"{prefix}weights")
    features = arrays.get(f"{prefix}features")

    def fits(values: Any, dimensions: int) -> bool:
        if values is None:
            return True
        one_each = values.ndim == dimensions and len(values) == index.shape[1]
        return one_each and values.dtype.kind == "f"

    if not (index.ndim == 2 and len(index) == 2 and fits(weights, 1) and fits(features, 2)):
        raise InputError(f"{source}: the '{prefix}*' arrays do not fit each other. Make it again.")
    types = _stored_types(source, prefix, arrays, form.schema, index, nodes) if form.schema else {}
    return Arcs.of(index, weights, features, form, **types)


def _stored_types(
    source: str, prefix: str, arrays: Any, schema: Schema, index: np.ndarray, nodes: int
) -> dict[str, np.ndarray]:
    of_arcs, of_nodes = (
        whole_numbers(source, f"the '{prefix}{key}'", arrays.get(prefix + key))
        for key in ("types", "node_types")
    )
    if not (
        (of_arcs.shape, of_nodes.shape) == (index.shape[1:], (nodes,))
        and np.isin(of_arcs, range(len(schema.edge_types))).all()
        and np.isin(of_nodes, range(len(schema.node_types))).all()
        and np.array_equal(schema.ends[of_arcs].T, of_nodes[index])
    ):
        raise InputError(f"{source}: the '{prefix}*' arrays do not fit its types. Make it again.")
    return {"edge_types": of_arcs, "node_types": of_nodes}


def change_arrays(done: Perturbation) -> dict[str, np.ndarray]:
    """Those of an attack's edits, labels and trigger, and what goes with each flip and edit."""
    edits = done.edits if done.edits.count else (None,) * len(_EDITS)
    trigger: tuple[Any, ...] = (None,) * len(_TRIGGER)
    if done.trigger:
        trigger = np.array([done.trigger.label]), done.trigger.rows, done.trigger.from_host
    parts = (*edits, done.old_values, done.edit_owners, done.owners, done.values)
    parts = (*parts, done.label_changes, *trigger)
    arrays = {**dict(zip(CHANGE_KEYS, parts, strict=True)), FLIP_RELATIONS: done.relations}
    return {key: part for key, part in arrays.items() if part is not None}


def changes_digest(done: Perturbation) -> str:
    """The clean graph's digest cannot vouch for these: separate copies leave it as it is."""
    threat_model = done.attack.threat_model
    nodes = (threat_model.targets, threat_model.controlled_nodes)
    # Adding 0 turns −0 into 0, as sparse features do.
    is_covered = threat_model.new_nodes or done.trigger
    rows = [done.new_x + 0] if is_covered and done.new_x is not None else []
    return digest(done.flips, *change_arrays(done).values(), threat_model.words, *nodes, *rows)


def _split_digest(split: Split) -> str:
    return digest(*split.sets.values())


def _hold_the_same_kinds(arcs: Arcs, other: Arcs | None) -> bool:
    def kinds(each: Arcs) -> tuple[bool, Any]:
        return each.weights is None, None if each.features is None else each.features.shape[1]

    return other is not None and kinds(arcs) == kinds(other)


def _json_bytes(value: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _simple(source: str, stored: sparse.csr_array, nodes: int) -> sparse.csr_array:
    if stored.shape == (nodes, nodes):
        adjacency = adjacency_from_keys(distinct(edge_keys(stored)), nodes)
        parts = ("indptr", "indices", "data")
        if all(np.array_equal(getattr(stored, key), getattr(adjacency, key)) for key in parts):
            return adjacency
    raise InputError(
        f"{source}: 'adj_*' is not a simple undirected graph on {nodes} nodes. Make the file again."
    )


def _with_changes(
    source: str, done: Perturbation, arrays: Any, expected: str, shape: tuple[int, int]
) -> Perturbation:
    """The reverse of `change_arrays`. `arrays.get` gives an array or None. `shape` is x's."""
    *parts, old_values, edit_owners, owners, values = map(arrays.get, _OF_EDGES_AND_FEATURES)
    edits = NO_EDITS if any(part is None for part in parts) else Edits(*parts)
    done = replace(done, edits=edits, old_values=old_values, owners=owners, edit_owners=edit_owners)
    done = replace(done, values=values, label_changes=arrays.get("label_changes"))
    label, rows, from_host = map(arrays.get, _TRIGGER)
    if np.shape(label) == (1,) and rows is not None and from_host is not None:
        done = replace(done, trigger=Trigger(int(label[0]), rows, from_host))
    if changes_digest(done) != expected:
        raise InputError(
            f"{source} was changed after graphrobust made it: its flips, edits, labels, targets "
            "or new nodes no longer match their digest. Run the attack again."
        )
    as_indices(source, "the edited nodes", edits.nodes, shape[0])
    if done.label_changes is not None:
        as_indices(source, "the relabelled nodes", done.label_changes[:, 0], shape[0])
    return done
