"""The types of a graph's nodes, and the relations that may join them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from graphrobust.support.errors import InputError, unknown_name

NO_RELATION = -1

Triple = tuple[str, str, str]


@dataclass(frozen=True)
class NodeType:
    """A kind of node. Its features are the columns from `start` to `stop`, and the rest are 0.

    `flat` and `integer` say how the source held them, as an embedding's input may be held.
    `numbered` says that it had a `node_id` that counts the nodes.
    """

    name: str
    start: int = 0
    stop: int = 0
    flat: bool = False
    integer: bool = False
    numbered: bool = False

    @property
    def columns(self) -> slice:
        return slice(self.start, self.stop)


@dataclass(frozen=True)
class EdgeType:
    """A kind of arc, from one node type to another. Types are given by their numbers.

    `reverse` is the type that has the same arcs the other way: this one itself if it is symmetric,
    and None if there is none. Of two such types one is the relation, and the other `follows` it.

    Its features are the arcs' columns from `start` to `stop`. `flat` and `integer` say how the
    source held them, and `number` is its value in the `edge_type` of a PyG `Data`.
    """

    source: int
    name: str
    target: int
    reverse: int | None = None
    follows: bool = False
    weighted: bool = False
    start: int = 0
    stop: int = 0
    flat: bool = False
    integer: bool = False
    number: int = 0

    @property
    def columns(self) -> slice:
        return slice(self.start, self.stop)


@dataclass(frozen=True)
class Schema:
    """A graph's types in the user's order, and the number of the one node type that is `labelled`.

    A relation's number is its place in `edge_types`. `form` says whether PyG holds the graph as a
    `HeteroData` or as a `Data`, and `data_keys` which keys for types that `Data` had.
    """

    node_types: tuple[NodeType, ...]
    edge_types: tuple[EdgeType, ...]
    labelled: int = 0
    form: Literal["hetero", "data"] = "hetero"
    data_keys: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        kinds = self.edge_types
        ends = [end for kind in kinds for end in (kind.source, kind.target)]
        if not all(0 <= each < len(self.node_types) for each in (self.labelled, *ends)):
            raise ValueError("a node type that does not exist")
        if not all(0 <= (kind.reverse or 0) < len(kinds) for kind in kinds):
            raise ValueError("a reverse that does not exist")

    @property
    def metadata(self) -> tuple[list[str], list[Triple]]:
        """As `HeteroData.metadata()` gives it."""
        names = [kind.name for kind in self.node_types]
        return names, [(names[k.source], k.name, names[k.target]) for k in self.edge_types]

    @property
    def relations(self) -> list[int]:
        return [number for number, kind in enumerate(self.edge_types) if not kind.follows]

    @cached_property
    def ends(self) -> np.ndarray:
        """For each edge type, its source type and its target type."""
        return np.array([(k.source, k.target) for k in self.edge_types], np.int64).reshape(-1, 2)

    @cached_property
    def reverses(self) -> np.ndarray:
        reverses = [NO_RELATION if k.reverse is None else k.reverse for k in self.edge_types]
        return np.array(reverses, np.int64)

    @cached_property
    def symmetric(self) -> np.ndarray:
        return self.reverses == np.arange(len(self.edge_types))

    @cached_property
    def ordered(self) -> np.ndarray:
        """For each edge type, whether it may join two nodes in either of two directions."""
        return (self.ends[:, 0] == self.ends[:, 1]) & ~self.symmetric

    @cached_property
    def has_sender(self) -> np.ndarray:
        """For each edge type, whether its source starts an edge: it is ordered, or runs one way."""
        return self.ordered | np.array([each.reverse is None for each in self.edge_types])

    @cached_property
    def joins(self) -> np.ndarray:
        """Whether relation r can join nodes of the types a and b, in either order, at [r, a, b]."""
        joins = np.zeros((len(self.edge_types), *[len(self.node_types)] * 2), bool)
        sources, targets = self.ends[self.relations].T
        joins[self.relations, sources, targets] = joins[self.relations, targets, sources] = True
        return joins

    @property
    def content(self) -> list[Any]:
        """What a digest covers."""
        kinds = [(k.reverse, k.follows, k.weighted, k.start, k.stop) for k in self.edge_types]
        return [self.metadata, [(k.start, k.stop) for k in self.node_types], kinds, self.labelled]

    def with_scaled_features(self) -> "Schema":
        """Such features are no longer whole numbers."""
        kinds = tuple(replace(kind, integer=False) for kind in self.node_types)
        return replace(self, node_types=kinds)

    def relation_name(self, number: int) -> str:
        """Its own name, or 'source:name:target' if another relation shares that."""
        own = self.edge_types[number].name
        shared = sum(self.edge_types[other].name == own for other in self.relations) > 1
        return ":".join(self.metadata[1][number]) if shared else own

    def edge_type_name(self, number: int) -> str:
        """As `relation_name`, for a reverse too."""
        triples = self.metadata[1]
        is_shared = sum(triple[1] == triples[number][1] for triple in triples) > 1
        if self.edge_types[number].follows and is_shared:
            return ":".join(triples[number])
        return self.relation_name(number)

    def relation_named(self, name: str | Triple) -> int:
        """The relation of this name or 'source:name:target', or the one whose reverse has it."""
        return self.relation_of(self.edge_type_named(name))

    def relation_of(self, edge_type: int) -> int:
        return int(self.reverses[edge_type]) if self.edge_types[edge_type].follows else edge_type

    def edge_type_named(self, name: str | Triple) -> int:
        """A name that a relation shares with its reverse stands for the relation."""
        text = (name if isinstance(name, str) else ":".join(name)).strip()
        for spelling in (str, str.casefold):
            found = [
                number
                for number, triple in enumerate(self.metadata[1])
                if spelling(text) in (spelling(triple[1]), spelling(":".join(triple)))
            ]
            relations = sorted(set(map(self.relation_of, found)))
            if len(relations) == 1:
                return found[0] if len(found) == 1 else relations[0]
            if found:
                choices = ", ".join(":".join(self.metadata[1][each]) for each in relations)
                raise InputError(f"Several relations are called '{text}'. Give one of: {choices}.")
        raise unknown_name("relation", text, map(self.relation_name, self.relations))

    def type_named(self, name: str) -> int:
        names = self.metadata[0]
        for spelling in (str, str.casefold):
            if spelling(name.strip()) in (known := [spelling(each) for each in names]):
                return known.index(spelling(name.strip()))
        raise unknown_name("node type", name, names)
