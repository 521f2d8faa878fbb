"""What a graph file and a PyG `Data` carry beside their arrays, and the graph that it restores."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphrobust.data.kept import Keep, kept_by
from graphrobust.data.raw import RawGraph, as_indices
from graphrobust.data.stored_changes import changes_digest, with_changes
from graphrobust.graphs.arcs import ArcForm, Arcs, arc_keys
from graphrobust.graphs.edges import distinct
from graphrobust.graphs.edits import values_before
from graphrobust.graphs.graph import PHASES, AttackInfo, Graph, Origin, Perturbation, Split
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError
from graphrobust.support.file_header import Format

FORMAT = Format("graphrobust graph", 2)
_SIMPLE_FORMAT = replace(FORMAT, format_version=1)


@dataclass(frozen=True)
class GraphHeader:
    origin: Origin
    attack: AttackInfo | None
    classes: int
    inductive: bool
    clean_nodes: int
    clean_digest: str
    split_digest: str | None = None
    arcs: ArcForm | None = None
    kept: Keep = ()
    single_arcs: bool = False
    changes_digest: str | None = None

    @staticmethod
    def of(graph: Graph) -> "GraphHeader":
        perturbation = graph.perturbation
        has_threat_model = perturbation and graph.threat_model.words
        return GraphHeader(
            origin=graph.origin,
            attack=perturbation.attack if perturbation else None,
            classes=graph.num_classes,
            inductive=graph.split.inductive,
            clean_nodes=graph.clean.num_nodes,
            clean_digest=graph.clean.digest,
            split_digest=split_digest(graph.split),
            arcs=graph.arcs.form if graph.arcs else None,
            kept=kept_by(graph.arcs),
            single_arcs=bool(perturbation and perturbation.single_arcs),
            changes_digest=changes_digest(perturbation)
            if perturbation and has_threat_model
            else None,
        )

    @property
    def has_removed_arcs(self) -> bool:
        return bool(self.arcs and self.attack and not self.attack.threat_model.separate)

    @staticmethod
    def read(source: str, text: str) -> "GraphHeader":
        return FORMAT.read(source, text, GraphHeader)

    def text(self) -> str:
        """As format 1 where that holds the graph, so that earlier releases open it too."""
        return (FORMAT if self.arcs or self.changes_digest else _SIMPLE_FORMAT).write(self)

    def restore(self, source: str, raw: RawGraph, arrays: Any, removed: Arcs | None) -> Graph:
        """The graph of this header and these arrays, which must be those it was written for."""
        nodes = len(raw.y)
        perturbation = None
        if self.attack:
            checked = self._checked_flips(source, arrays.get("flips"), nodes)
            injected = max(nodes - self.clean_nodes, 0)
            perturbation = Perturbation(checked, self.attack, injected, self.single_arcs, removed)
            if self.attack.threat_model.words or self.changes_digest:
                expected = self.changes_digest or ""
                perturbation = with_changes(source, perturbation, arrays, expected, raw.x.shape)
        graph = Graph(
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
        )
        if not self._matches(graph):
            raise InputError(
                f"{source} was changed after graphrobust made it: its edges, flips, features, "
                "labels or split no longer match its digest. Make it again, or pass it to "
                "`generate` as a new graph."
            )
        return graph

    def _matches(self, graph: Graph) -> bool:
        arcs = graph.arcs
        done = None if graph.separate else graph.perturbation
        if arcs and done and not _hold_the_same_kinds(arcs, done.removed_arcs):
            return False
        clean = graph.clean
        if done and not np.array_equal(values_before(graph.x, done.edits), done.edits.values):
            return False
        if clean.digest != self.clean_digest or self.classes <= graph.y.max():
            return False
        if not (arcs and clean.arcs):
            return True
        expected = clean.arcs.flipped(done.flips, done.single_arcs) if done else arcs
        same_view = (arcs.simple(graph.num_nodes) != graph.adjacency).nnz == 0
        return same_view and digest(*expected.content) == digest(*arcs.content)

    def _checked_flips(self, source: str, values: Any, nodes: int) -> np.ndarray:
        flips = as_indices(source, "the flips", values, nodes)
        if flips.ndim == 2 and flips.shape[1] == 2:
            first, second = flips.T
            ordered = first != second if self.single_arcs else first < second
            may_repeat = self.attack and self.attack.threat_model.separate
            if ordered.all() and (may_repeat or len(distinct(arc_keys(flips))) == len(flips)):
                return flips
        wanted = "arcs" if self.single_arcs else "pairs i < j"
        raise InputError(f"{source}: the flips are not distinct {wanted}. Run the attack again.")


def split_digest(split: Split) -> str:
    return digest(*(split[phase] for phase in PHASES))


def arc_arrays(prefix: str, arcs: Arcs | None) -> dict[str, np.ndarray]:
    if arcs is None:
        return {}
    arrays = {"index": arcs.index, "weights": arcs.weights, "features": arcs.features}
    return {prefix + key: array for key, array in arrays.items() if array is not None}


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
    return Arcs.of(index, weights, features, form)


def _hold_the_same_kinds(arcs: Arcs, other: Arcs | None) -> bool:
    def kinds(each: Arcs) -> tuple[bool, Any]:
        return each.weights is None, None if each.features is None else each.features.shape[1]

    return other is not None and kinds(arcs) == kinds(other)
