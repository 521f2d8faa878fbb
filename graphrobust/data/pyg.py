"""To and from PyG's `Data` and `HeteroData`. The keys `graphrobust` and `flips` hold the attack."""

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from graphrobust.data.class_labels import classes_of
from graphrobust.data.edge_attributes import (
    EDGE_FEATURES,
    WEIGHTS,
    Keep,
    kept_by,
    report_edges,
)
from graphrobust.data.graph_file import (
    CHANGE_KEYS,
    FLIP_RELATIONS,
    ITEMS,
    REMOVED_ARCS,
    GraphHeader,
    arc_arrays,
    change_arrays,
    item_arrays,
    stored_arcs,
)
from graphrobust.data.pyg_collection import as_batch, graphs_in, is_collection, read_collection
from graphrobust.data.raw_graph import RawGraph, as_indices, as_labels, assemble, mask_splits
from graphrobust.data.shift import ordering_array
from graphrobust.data.splits import random_recipe
from graphrobust.data.stated_pairs import StatedPairs, labelled_pairs_of
from graphrobust.data.typed_arrays import EdgeArrays, assemble_typed, with_types
from graphrobust.graphs.arcs import as_given
from graphrobust.graphs.base import AnyGraph, BaseGraph, Names
from graphrobust.graphs.features import dense_rows
from graphrobust.graphs.items import PAIR_TASKS, TITLES, ItemNodes
from graphrobust.graphs.schema import Schema
from graphrobust.graphs.split import PHASES, UNLABELLED, UNSHIFTED, Split
from graphrobust.support.errors import InputError, NotApplicableError

if TYPE_CHECKING:
    from torch_geometric.data import Data

log = logging.getLogger(__name__)

SOURCE = "The PyG Data"

DROPPED = "dropped"  # the key in a graph's settings
KEPT_BY = {"edge_weight": WEIGHTS, "edge_attr": EDGE_FEATURES}

_MASKS = tuple(f"{name}_mask" for name in (*PHASES, UNSHIFTED))
_TYPES = ("node_type", "edge_type")
_TYPE_NAMES = ("_node_type_names", "_edge_type_names")
_NODE_ORDER = "graphrobust_node_types"
_READ = ("x", "y", "edge_index", *_MASKS, *_TYPES)
_OF_PAIRS = re.compile(rf"(pos_|neg_)?edge_label(_index)?|{ITEMS}values")
_STORED = ("flips", ITEMS, FLIP_RELATIONS, REMOVED_ARCS, *CHANGE_KEYS)
_OUR_OWN = ("graphrobust", *_STORED)


def is_pyg(value: Any) -> bool:
    return is_collection(value) or hasattr(value, "edge_stores") or hasattr(value, "edge_index")


def to_pyg(graph: BaseGraph) -> "Data":
    """A `Data` with all that `restored_from_pyg` needs to give the same graph back."""
    if graph.separate:
        log.warning(
            "Each target has its own copy of this graph, so the Data holds the clean edges. "
            "`evaluate` knows that. For your own code, take Graph.from_pyg(data).copy_for(k)."
        )
    is_hetero = graph.schema and graph.schema.form == "hetero"
    if graph.task == "graph":
        _fill(data := as_batch(graph), item_arrays(graph.items))
    else:
        data = _as_hetero_data(graph) if is_hetero else _as_data(graph)
    if done := graph.perturbation:
        arrays = {"flips": done.flips} | arc_arrays(REMOVED_ARCS, done.removed_arcs)
        _fill(data, arrays | change_arrays(done))
    data.graphrobust = GraphHeader.of(graph).text()
    if graph.names != Names():
        data.graphrobust_names = json.dumps(vars(graph.names))
    if graph.encoding:
        data.graphrobust_encoding = json.dumps(graph.encoding)
    return data


def _as_data(graph: BaseGraph) -> "Data":
    from torch_geometric.data import Data

    data = Data()
    arcs = graph.arcs
    index = arcs.index if arcs else np.stack(graph.adjacency.tocoo().coords)
    arrays = {
        "x": graph.x.toarray() if sparse.issparse(graph.x) else graph.x,
        "edge_index": index.astype(np.int64),
        "edge_weight": arcs.weights if arcs else None,
        "edge_attr": arcs.edge_attr if arcs else None,
    }
    own = _labels_and_masks(graph, np.arange(len(graph.y)))
    if graph.items and graph.task in PAIR_TASKS:
        own |= {"edge_label": own.pop("y"), "edge_label_index": graph.items.pairs.T}
        own |= {ITEMS + name: array for name, array in graph.items.extra.items()}
    _fill(data, arrays | own)
    if arcs and (schema := arcs.schema):
        types = zip(_TYPES, (arcs.node_types, arcs.numbers), strict=True)
        _fill(data, {key: array for key, array in types if key in schema.data_keys})
        for key, names in zip(_TYPE_NAMES, schema.metadata, strict=True):
            if key in schema.data_keys:
                setattr(data, key, names)
    return data


def _as_hetero_data(graph: BaseGraph) -> Any:
    from torch_geometric.data import HeteroData

    data = HeteroData()
    arcs, schema = graph.arcs, graph.schema
    assert arcs and schema
    for number, kind in enumerate(schema.node_types):
        nodes = arcs.nodes_of(number)
        if kind.stop > kind.start:
            x = dense_rows(graph.x[:, kind.columns], nodes)
            _fill(data[kind.name], {"x": as_given(x, kind.flat, kind.integer)})
        else:
            data[kind.name].num_nodes = len(nodes)
        if kind.numbered:
            _fill(data[kind.name], {"node_id": np.arange(len(nodes))})
        if number == schema.labelled:
            _fill(data[kind.name], _labels_and_masks(graph, nodes))
    places = np.where(arcs.node_types == schema.labelled, -1, arcs.node_types)
    if (np.diff(places) < 0).any():
        _fill(data, {_NODE_ORDER: arcs.node_types})
    for number, triple in enumerate(schema.metadata[1]):
        arrays = arcs.of_type(number)[1:]
        _fill(data[triple], dict(zip(("edge_index", *KEPT_BY), arrays, strict=True)))
    return data


def _labels_and_masks(graph: BaseGraph, nodes: np.ndarray) -> dict[str, np.ndarray]:
    masks = {f"{name}_mask": np.isin(nodes, own) for name, own in graph.split.sets.items()}
    return {"y": graph.y[nodes], **masks}


def _fill(store: Any, arrays: dict[str, Any]) -> None:
    import torch

    for key, array in arrays.items():
        if array is not None:
            setattr(store, key, torch.tensor(array))


def read_pyg(
    data: "Data", like: Schema | None = None, task: str | None = None
) -> tuple[RawGraph, GraphHeader | None]:
    """The graph, and its header if `to_pyg` made it. `like` says which types are reverses."""
    text = getattr(data, "graphrobust", None)
    header = None if text is None else GraphHeader.read(SOURCE, text)
    known = like or (header.arcs.schema if header and header.arcs else None)
    task = header.task if header and header.task in PAIR_TASKS else task
    if task in PAIR_TASKS and not is_collection(data):
        return _read_pairs(data, task, header), header
    if is_collection(data):
        raw = read_collection(graphs_in(data))
    else:
        raw = _read_hetero_data(data, known) if _is_hetero(data) else _read_data(data, known)
    # Masks that the user has replaced are their own split.
    if header and raw.splits and header.was_written_for(raw.splits[0]):
        raw = replace(raw, split_drawn_as=random_recipe(header.origin))
    return raw, header


def _read_data(data: "Data", known: Schema | None) -> RawGraph:
    for name in ("edge_index", "y"):
        if getattr(data, name, None) is None:
            others = ", or give generate --task link or --task edge" * (name == "y")
            raise InputError(f"{SOURCE} has no '{name}'. Set data.{name}{others}.")
    edges, (x, y) = _edges_of(data), _arrays(data, "x", "y")
    splits = _splits_of(data, len(y) if y.ndim else 0)
    types = dict(zip(_TYPES, _arrays(data, *_TYPES), strict=True))
    if all(each is None for each in types.values()):
        raw = assemble(SOURCE, edges.index, x, y, edges.weights, features=edges.features)
        return replace(raw, splits=splits)
    types |= {key: getattr(data, key, None) for key in _TYPE_NAMES}
    return with_types(SOURCE, x, y, edges, splits, types, known)


def _read_pairs(data: "Data", task: str, header: GraphHeader | None) -> RawGraph:
    """Its `edge_label` is of `edge_label_index`, or else of its edges. So are masks that fit."""
    if _is_hetero(data) or any(getattr(data, key, None) is not None for key in _TYPES):
        raise types_error(SOURCE, task)
    edges, (x, labels) = _edges_of(data), _arrays(data, "x", "edge_label")
    if edges.index is None:
        raise InputError(f"{SOURCE} has no 'edge_index'. Set data.edge_index.")
    no_labels = np.full(data.num_nodes or 0, UNLABELLED)
    raw = assemble(SOURCE, edges.index, x, no_labels, edges.weights, features=edges.features)
    if stated := labelled_pairs_of(data):
        pairs = StatedPairs(as_indices(SOURCE, "the labelled pairs", stated[0], len(raw.y)))
        labels = stated[1]
    elif labels is not None and task == "edge":
        pairs = StatedPairs(edges.index.T.astype(np.int64), rows=np.arange(edges.index.shape[1]))
    else:
        return raw
    count = len(pairs.ends)
    if pairs.ends.shape != (count, 2) or (labels is not None and np.shape(labels)[:1] != (count,)):
        raise InputError(
            f"{SOURCE} needs an edge_label for each column of its edge_label_index, or for want of "
            "that, of its edge_index."
        )
    if labels is not None and task == "edge" and not header:
        labels, classes = classes_of(SOURCE, labels)
        pairs = replace(pairs, labels=labels, classes=classes)
    elif labels is not None:
        pairs = replace(pairs, labels=as_labels(SOURCE, labels))
    masks = _arrays(data, *_MASKS)
    if masks[0] is not None and len(masks[0]) == count and (header or count != len(raw.y)):
        split = _splits_of(data, count)[0]
        split.require_no_shift(SOURCE)
        split.check(np.zeros(count), SOURCE, noun="pair")
        is_ours = header and header.was_written_for(split)
        drawn_as = random_recipe(header.origin) if header and is_ours else None
        pairs = replace(pairs.with_split(split), drawn_as=drawn_as)
    return replace(raw, pairs=pairs)


def types_error(name: str, task: str) -> NotApplicableError:
    return NotApplicableError(
        f"{name} has node types or relations, and {TITLES[task]} needs a graph without them. "
        "Give one table of nodes and one of edges, or a Data without types."
    )


def _read_hetero_data(data: Any, known: Schema | None) -> RawGraph:
    stores = dict(data.node_items())
    labelled = [name for name, store in stores.items() if "y" in store]
    labelled = [name for name in labelled if "train_mask" in stores[name]] or labelled
    if len(labelled) != 1:
        found = f"the types {', '.join(labelled)} have one" if labelled else "none has one"
        raise InputError(
            f"The HeteroData needs a 'y' for exactly one node type, and {found}. "
            "Give y and the masks to the type that is classified."
        )
    (y,) = _arrays(stores[labelled[0]], "y")
    sizes = {name: store.num_nodes for name, store in stores.items()}
    sizes[labelled[0]] = len(y) if y.ndim else 0
    features = {name: _arrays(store, "x")[0] for name, store in stores.items()}
    edges = {triple: _edges_of(store) for triple, store in data.edge_items()}
    ids = {name: _arrays(store, "node_id")[0] for name, store in stores.items() if _has_ids(store)}
    numbered = [name for name, each in ids.items() if np.array_equal(each, np.arange(sizes[name]))]
    raw = assemble_typed("The HeteroData", sizes, features, edges, labelled[0], y, known, numbered)
    return replace(raw, splits=_splits_of(stores[labelled[0]], len(y)))


def with_shift_attribute(raw: RawGraph, data: Any, name: str) -> RawGraph:
    """With the attribute that a shift names, if the classified nodes have it."""
    store, nodes = data, raw.num_nodes
    if raw.types and _is_hetero(data):
        labelled = raw.types.schema.metadata[0][raw.types.schema.labelled]
        store, name = data[labelled], name.removeprefix(f"{labelled}.")
        nodes = len(store.y)
    if (values := getattr(store, name, None)) is None:
        return raw
    values = as_array(values) if hasattr(values, "detach") else values
    return replace(raw, shift_column=ordering_array(SOURCE, name, values, nodes))


def _has_ids(store: Any) -> bool:
    return hasattr(store.get("node_id"), "detach") and store.num_nodes is not None


def _arrays(store: Any, *keys: str) -> list[Any]:
    return [as_array(getattr(store, key, None)) for key in keys]


def _edges_of(store: Any) -> EdgeArrays:
    return EdgeArrays(*_arrays(store, "edge_index", *KEPT_BY))


def _splits_of(store: Any, nodes: int) -> tuple[Split, ...]:
    masks = dict(zip(_MASKS, _arrays(store, *_MASKS), strict=True))
    if all(mask is None for mask in masks.values()):
        return ()
    return mask_splits(SOURCE, masks, nodes)


def _is_hetero(data: Any) -> bool:
    return hasattr(type(data), "edge_items")


def restored_from_pyg(
    kind: type[AnyGraph], data: "Data", raw: RawGraph, header: GraphHeader
) -> AnyGraph:
    """The graph that `to_pyg` was given."""
    keep = header.kept
    if (raw.types and raw.types.schema) != (header.arcs and header.arcs.schema):
        raise InputError(
            f"{SOURCE} has other types than graphrobust gave it. Pass it to `generate` as a new "
            "graph."
        )
    raw = raw.keeping(SOURCE, keep)
    removed = None
    if raw.arcs and header.arcs:
        raw = replace(raw, arcs=replace(raw.arcs, form=header.arcs))
    arrays = {
        key: as_array(value) for key, value in data.stores[0].items() if key.startswith(_STORED)
    }
    if header.arcs and header.has_removed_arcs:
        removed = stored_arcs(SOURCE, REMOVED_ARCS, arrays, header.arcs, raw.num_nodes)
    if _NODE_ORDER in data:
        raw = _with_new_nodes_last(raw, as_array(data[_NODE_ORDER]))
    raw = replace(
        raw,
        names=Names(**json.loads(getattr(data, "graphrobust_names", "{}"))),
        encoding=json.loads(getattr(data, "graphrobust_encoding", "null")),
    )
    if (pairs := raw.pairs) and pairs.split and pairs.labels is not None:
        raw = replace(raw, y=pairs.labels, splits=(pairs.split,))
        arrays |= item_arrays(ItemNodes.of_pairs(header.task, pairs.ends))
    graph = header.restore(kind, SOURCE, raw, arrays, removed)
    report_edges(SOURCE, raw.listed, keep, raw.cleaning, None)
    return graph


def _with_new_nodes_last(raw: RawGraph, types: np.ndarray) -> RawGraph:
    """A `HeteroData` has them after the others of their type. `types` are those of all nodes."""
    if not raw.arcs or not np.array_equal(np.sort(types), np.sort(raw.arcs.node_types)):
        return raw
    position = np.empty(len(types), np.int64)
    position[np.argsort(raw.arcs.node_types, kind="stable")] = np.argsort(types, kind="stable")
    order, arcs = np.argsort(position), raw.arcs.renumbered(position)
    return replace(
        raw, adjacency=arcs.simple(len(types)), x=raw.x[order], y=raw.y[order], arcs=arcs
    )


def noting_dropped(graph: AnyGraph, data: "Data", raw: RawGraph, *, is_chosen: bool) -> AnyGraph:
    """The user may have added attributes to what `to_pyg` gave."""
    lost = report_dropped(extra_attributes(data, raw), kept_by(graph.arcs), is_chosen=is_chosen)
    if not lost:
        return graph
    settings = graph.origin.settings
    settings = {**settings, DROPPED: sorted({*settings.get(DROPPED, ()), *lost})}
    return replace(graph, origin=replace(graph.origin, settings=settings))


def extra_attributes(data: Any, raw: RawGraph) -> list[str]:
    """The names of the arrays that were not read into `raw` for good."""
    if is_collection(data):
        return _other_arrays(data[0], _READ[: -len(_TYPES)])
    if not (raw.types and _is_hetero(data)):
        of_pairs = filter(_OF_PAIRS.fullmatch, data.keys()) if raw.pairs else ()
        return _other_arrays(data, (*_READ, *of_pairs))
    labelled = raw.types.schema.metadata[0][raw.types.schema.labelled]
    found = _other_arrays(data.stores[0], ())
    for kind in raw.types.schema.node_types:
        read = ["x", *(["node_id"] if kind.numbered else [])]
        read += ["y", *_MASKS] if kind.name == labelled else []
        found += _other_arrays(data[kind.name], read, kind.name)
    for store in data.edge_stores:
        found += _other_arrays(store, ("edge_index",))
    return sorted(set(found))


def _other_arrays(store: Any, read: Sequence[str], node_type: str = "") -> list[str]:
    """Weights that are all 1 say nothing."""
    attributes = dict(store.items() if hasattr(store, "items") else vars(store))
    weights = attributes.get("edge_weight")
    if weights is not None and (as_array(weights) == 1).all():
        del attributes["edge_weight"]
    return sorted(
        f"{node_type}.{name}" if node_type else name
        for name, value in attributes.items()
        if name not in read and not name.startswith(_OUR_OWN)
        if getattr(value, "shape", ()) or isinstance(value, list | tuple | dict)
    )


def report_dropped(extra: Sequence[str], keep: Keep, *, is_chosen: bool) -> list[str]:
    """Warn of those that are lost, and give their names. A `keep` that `is_chosen` loses none."""
    lost = [name for name in extra if name not in KEPT_BY]
    if lost:
        log.warning(
            "The graph has no place for the Data's %s, so no model gets that. If yours needs it, "
            "make a node's values columns of x, and an edge's values edge_attr, with "
            "keep='edge-features'. Otherwise delete it from the Data.",
            ", ".join(lost),
        )
    unkept = [name for name in extra if name in KEPT_BY and KEPT_BY[name] not in keep]
    if is_chosen:
        return lost
    if "edge_weight" in unkept:  # `report_edges` warns of edge_attr
        log.warning("The Data's edge_weight is dropped. To use it, give keep='weights'.")
    return sorted(lost + unkept)


def as_array(tensor: Any) -> Any:
    """A NumPy array, or a SciPy one for a sparse tensor."""
    import torch

    if tensor is None:
        return None
    tensor = torch.as_tensor(tensor).detach().cpu()
    if tensor.dtype in (torch.float16, torch.bfloat16):
        tensor = tensor.float()
    if tensor.layout == torch.strided:
        return tensor.numpy().copy()
    entries = tensor.to_sparse_coo().coalesce()
    coordinates = tuple(entries.indices().numpy())
    return sparse.coo_array((entries.values().numpy(), coordinates), tuple(entries.shape))
