"""The graph file: one `.npz` with DeepRobust's keys, the split, the flips and a JSON header."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from graphrobust.data.npz import open_npz
from graphrobust.data.raw import as_indices, as_labels, checked_features
from graphrobust.graphs.edges import adjacency_from_keys, distinct, edge_keys, pair_keys
from graphrobust.graphs.graph import PHASES, AttackInfo, Graph, Names, Origin, Perturbation, Split
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike, atomic_path
from graphrobust.support.header import Format

SUFFIX = ".npz"
FORMAT = Format("graphrobust graph", 1)


@dataclass(frozen=True)
class GraphHeader:
    origin: Origin
    attack: AttackInfo | None
    classes: int
    inductive: bool
    clean_nodes: int
    clean_digest: str

    @staticmethod
    def of(graph: Graph) -> "GraphHeader":
        attack = graph.perturbation.attack if graph.perturbation else None
        clean = graph.clean
        return GraphHeader(
            graph.origin,
            attack,
            graph.num_classes,
            graph.split.inductive,
            clean.num_nodes,
            clean.digest,
        )

    def restore(
        self, source: str, adjacency: Any, x: Any, y: Any, sets: list[Any], flips: Any, names: Names
    ) -> Graph:
        """The graph of this header and these arrays, which must be the ones it was written for."""
        split = Split(sets[0], sets[1], sets[2], self.inductive)
        injected = max(len(y) - self.clean_nodes, 0)
        perturbation = (
            Perturbation(_as_flips(source, flips, len(y)), self.attack, injected)
            if self.attack
            else None
        )
        graph = Graph(adjacency, x, y, self.classes, split, self.origin, perturbation, names)
        if graph.clean.digest != self.clean_digest or self.classes <= y.max():
            raise InputError(
                f"{source} was changed after graphrobust made it: its edges, flips, features, labels or split "
                "no longer match its digest. Make it again, or pass it to `generate` as a new graph."
            )
        return graph


def csr_arrays(prefix: str, matrix: sparse.csr_array) -> dict[str, Any]:
    return {
        prefix + key: np.asarray(getattr(matrix, key))
        for key in ("data", "indices", "indptr", "shape")
    }


def graph_arrays(graph: Graph) -> dict[str, Any]:
    return {
        **csr_arrays("adj_", graph.adjacency),
        **(csr_arrays("attr_", graph.x) if sparse.issparse(graph.x) else {"attr_matrix": graph.x}),
        "labels": graph.y,
        **{f"idx_{phase}": getattr(graph.split, phase) for phase in PHASES},
        **({"flips": graph.perturbation.flips} if graph.perturbation else {}),
        **(
            {"names": np.frombuffer(json.dumps(vars(graph.names)).encode(), np.uint8)}
            if graph.names != Names()
            else {}
        ),
    }


def save_graph(graph: Graph, path: PathLike) -> None:
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        np.savez(file, **graph_arrays(graph), meta=np.array(FORMAT.write(GraphHeader.of(graph))))


def is_graph_file(path: Path) -> bool:
    """As opposed to another tool's `.npz`."""
    if path.suffix.lower() != SUFFIX:
        return False
    with open_npz(path) as arrays:
        return "meta" in arrays


def stored_origin(path: Path) -> Origin | None:
    """None for another tool's file, whose `meta` may be anything."""
    with suppress(InputError), open_npz(path) as arrays:
        return (
            FORMAT.read(str(path), str(arrays["meta"]), GraphHeader).origin
            if "meta" in arrays
            else None
        )
    return None


def load_graph(path: PathLike) -> Graph:
    source = str(path)
    with open_npz(path) as arrays:
        if "meta" not in arrays:
            raise InputError(
                f"{source} is not a graphrobust graph file. Convert it with `graphrobust generate {source}`."
            )
        header = FORMAT.read(source, str(arrays["meta"]), GraphHeader)
        y = as_labels(source, arrays["labels"])
        x = checked_features(source, arrays.features(), len(y))
        return header.restore(
            source,
            _simple(source, arrays.csr("adj_"), len(y)),
            x,
            y,
            [
                as_indices(source, f"idx_{phase}", arrays[f"idx_{phase}"], len(y)).ravel()
                for phase in PHASES
            ],
            arrays["flips"] if header.attack else None,
            arrays.names(x.shape, header.classes),
        )


def _simple(source: str, stored: sparse.csr_array, nodes: int) -> sparse.csr_array:
    if stored.shape == (nodes, nodes):
        adjacency = adjacency_from_keys(distinct(edge_keys(stored)), nodes)
        if all(
            np.array_equal(getattr(stored, k), getattr(adjacency, k))
            for k in ("indptr", "indices", "data")
        ):
            return adjacency
    raise InputError(
        f"{source}: 'adj_*' is not a simple undirected graph on {nodes} nodes. Make the file again."
    )


def _as_flips(source: str, values: Any, nodes: int) -> np.ndarray:
    flips = as_indices(source, "the flips", values, nodes)
    ordered = flips.ndim == 2 and flips.shape[1] == 2 and (flips[:, 0] < flips[:, 1]).all()
    if not ordered or len(distinct(pair_keys(flips, nodes))) < len(flips):
        raise InputError(f"{source}: the flips are not distinct pairs i < j. Run the attack again.")
    return flips
