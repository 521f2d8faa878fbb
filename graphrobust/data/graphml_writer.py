"""GraphML, written a row at a time. NetworkX would first build the graph and then its XML tree."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple
from xml.sax.saxutils import escape, quoteattr

import numpy as np

_EDGES_AT_A_TIME = 50_000


class Node(NamedTuple):
    """An empty text is left out."""

    texts: Sequence[str]
    features: np.ndarray


class Edges(NamedTuple):
    """k × 2 node numbers, their values by name, and whether each is one direction of an edge."""

    pairs: np.ndarray
    values: Mapping[str, np.ndarray]
    one_way: bool


def graphml_lines(
    ids: Sequence[str],
    nodes: Iterable[Node],
    edges: Edges,
    *,
    text_names: Sequence[str],
    feature_names: Sequence[str],
    about: Mapping[str, str],
) -> Iterator[str]:
    yield '<?xml version="1.0" encoding="utf-8"?>\n'
    yield '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n'
    yield from _keys("g", "graph", about, "string")
    yield from _keys("t", "node", text_names, "string")
    yield from _keys("f", "node", feature_names, "double", "<default>0.0</default>")
    yield from _keys("e", "edge", edges.values, "double")
    yield f'<graph edgedefault="{"directed" if edges.one_way else "undirected"}">\n'
    yield _data("g", enumerate(map(escape, about.values())))
    quoted = [quoteattr(each) for each in ids]
    for number, node in enumerate(nodes):
        # Zeros are left to the keys' default. The first node's give a reader the features' order.
        stated = np.flatnonzero(node.features) if number else np.arange(len(node.features))
        texts = _data("t", ((k, escape(text)) for k, text in enumerate(node.texts) if text))
        features = _data("f", zip(stated.tolist(), node.features[stated].tolist(), strict=True))
        yield f"<node id={quoted[number]}>{texts}{features}</node>\n"
    for start in range(0, len(edges.pairs), _EDGES_AT_A_TIME):
        part = slice(start, start + _EDGES_AT_A_TIME)
        columns = [column[part].astype(float).tolist() for column in edges.values.values()]
        yield "".join(
            f"<edge source={quoted[source]} target={quoted[target]}>"
            f"{_data('e', enumerate(values)) if values else ''}</edge>\n"
            for source, target, *values in zip(*edges.pairs[part].T.tolist(), *columns, strict=True)
        )
    yield "</graph>\n</graphml>\n"


def _keys(
    prefix: str, owner: str, names: Iterable[str], kind: str, default: str = ""
) -> Iterator[str]:
    for number, name in enumerate(names):
        about = f'id="{prefix}{number}" for="{owner}" attr.name={quoteattr(name)}'
        yield f'<key {about} attr.type="{kind}">{default}</key>\n'


def _data(prefix: str, values: Iterable[tuple[int, object]]) -> str:
    return "".join([f'<data key="{prefix}{number}">{value}</data>' for number, value in values])
