"""GraphML, GEXF, GML and Pajek files as NetworkX graphs.

NetworkX parses them. The code around it is for what its readers would drop, merge or invent in
silence.
"""

import copy
import io
import logging
import re
import shlex
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from graphrobust.data.readers.file_contents import read_bytes, read_text, suffix_of
from graphrobust.data.tables.feature_columns import listing
from graphrobust.data.tables.messages import shown
from graphrobust.support.errors import InputError

log = logging.getLogger(__name__)

_FORMATS = {
    ".graphml": "GraphML",
    ".xml": "GraphML",
    ".gexf": "GEXF",
    ".gml": "GML",
    ".net": "Pajek",
    ".pajek": "Pajek",
    ".paj": "Pajek",
}
_MEMORY_PER_BYTE = 30
_MOST_UNLISTED_VERTICES = 1_000_000
_LONGEST_WORD = 10_000
_FEW_CLASSES = 20

# What a format says about drawing or time, under the names that NetworkX gives it.
_GEXF_EXTRAS = ("viz", "pid", "parents", "spells", "slices", "start", "end")
_GML_DRAWING = ("graphics", "LabelGraphics")
_PAJEK_VERTEX_DRAWING = re.compile(
    "id|[xy](_fact)?|shape|s_size|phi|[rq]|[ibl]c|bw|l(a|r|phi)|fo(s|nt)"
)
_PAJEK_EDGE_DRAWING = re.compile("[cpswla]|ap|l(c|p|r|a|phi)|fo(s|nt)|[hka][12]")
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


def network_format(path: Path) -> str | None:
    return _FORMATS.get(suffix_of(path))


def load_network(path: Path, named: Collection[str] = (), id_from: str | None = None) -> Any:
    """Attributes that only say how to draw the graph are left out, unless they are `named`.

    GML and Pajek give each node a number and a label. `id_from` says which of them is its id.
    """
    import networkx

    kind = network_format(path)
    invalid = (ParseError, networkx.NetworkXError, ValueError, LookupError, TypeError)
    try:
        with warnings.catch_warnings(action="ignore"):
            if kind == "GML":
                return _with_ids(path, _gml(path), named, id_from)
            if kind == "Pajek":
                return _with_ids(path, _pajek(path, named), named, id_from)
            return _gexf(path, named) if kind == "GEXF" else _graphml(path)
    except InputError:
        raise
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply. Export it as a flat graph.") from error
    except (*invalid, AttributeError, RuntimeError, OverflowError) as error:
        cause = " ".join(str(error).split())[:150]
        raise InputError(f"{path} is not valid {kind} ({cause}). Export it again.") from error


def _graphml(path: Path) -> Any:
    import networkx

    class GraphmlReader(networkx.readwrite.graphml.GraphMLReader):
        """NetworkX's reader, adapted to GraphML as other tools write it."""

        def find_graphml_keys(self, root: Element) -> Any:
            _prepare_graphml(path, root)
            return super().find_graphml_keys(root)

        def make_graph(self, element: Element, keys: Any, defaults: Any, outer: Any = None) -> Any:
            graph = super().make_graph(element, keys, defaults, outer)
            for key, value in defaults.items():
                if keys[key]["for"] in ("all", None):
                    for owner in ("node_default", "edge_default"):
                        graph.graph[owner].setdefault(keys[key]["name"], value)
            return graph

    (graph,) = GraphmlReader(force_multigraph=True)(
        path=io.BytesIO(read_bytes(path, _MEMORY_PER_BYTE))
    )
    return graph


def _prepare_graphml(path: Path, root: Element) -> None:
    graphs = root.findall("{http://graphml.graphdrawing.org/xmlns}graph")
    if len(graphs) != 1:
        raise InputError(
            f"{path} holds {len(graphs)} graphs in GraphML's namespace. Save one graph in a file."
        )
    (graph,) = graphs
    for key in root.findall("{*}key"):
        key.attrib.setdefault("attr.name", key.get("id", ""))
        key[:] = [default for default in key if (default.text or "").strip()]
    nodes, edges = graph.findall(".//{*}node"), graph.findall(".//{*}edge")
    _require_declared(path, nodes, edges)
    stated = {"true": True, "1": True, "false": False, "0": False}
    one_way = []
    for inner in (graph, *graph.findall(".//{*}graph")):
        usual = (inner.get("edgedefault") or graph.get("edgedefault", "")).lower() == "directed"
        for edge in inner.findall("{*}edge"):
            one_way.append((edge, stated.get(edge.attrib.pop("directed", "").lower(), usual)))
    for node in nodes:  # a group's members join the one graph
        node.attrib.pop("yfiles.foldertype", None)
    graph.set("edgedefault", "directed" if any(way for _, way in one_way) else "undirected")
    others = [each for each in graph if not each.tag.endswith(("}node", "}edge"))]
    graph[:] = [*others, *nodes, *_of_one_kind(one_way)]


def _gexf(path: Path, named: Collection[str]) -> Any:
    import networkx

    class GexfReader(networkx.readwrite.gexf.GEXFReader):
        """NetworkX's reader, adapted to GEXF as other tools write it."""

        def make_graph(self, element: Element) -> Any:
            _prepare_gexf(path, element)
            self.simple_graph = False
            return super().make_graph(element)

        def decode_attr_elements(self, keys: Any, element: Element) -> Any:
            """Apart from the rest, since a caption would overwrite an attribute called label."""
            return {"attvalues": super().decode_attr_elements(keys, element)}

    graph = GexfReader()(io.BytesIO(read_bytes(path, _MEMORY_PER_BYTE)))
    captions = [caption for _, caption in graph.nodes(data="label")]
    has_names = "label" not in named and _are_names(captions)
    is_titled = any("label" in own for _, own in graph.nodes(data="attvalues"))
    left_out = (*_GEXF_EXTRAS, "label") if has_names or is_titled else _GEXF_EXTRAS
    for node, own in graph.nodes(data=True):
        if own["label"] == node and not has_names and not node.isdecimal():
            own["label"] = None  # a writer's stand-in for a node without one
        _drop(own, left_out)
        own.update(own.pop("attvalues"))
    for *_, own in graph.edges(data=True):
        _drop(own, _GEXF_EXTRAS)
        own.update(own.pop("attvalues"))
        own.pop("networkx_key", None)
    return graph


def _prepare_gexf(path: Path, graph: Element) -> None:
    if graph.find("{*}attributes[@mode='dynamic']/{*}attribute") is not None:
        raise InputError(f"{path} has attributes that change over time. Export one moment.")
    if graph.get("mode") == "dynamic":
        log.warning("%s changes over time. The nodes and edges of all times are taken.", path)
    edges = graph.findall(".//{*}edge")
    _require_declared(path, graph.findall(".//{*}node"), edges)
    usual = graph.get("defaultedgetype", "")
    one_way = [(edge, edge.attrib.pop("type", usual).lower() == "directed") for edge in edges]
    graph.set("defaultedgetype", "directed" if any(way for _, way in one_way) else "undirected")
    for listed in graph.findall("{*}edges")[:1]:
        listed[:] = _of_one_kind(one_way)


def _require_declared(path: Path, nodes: list[Element], edges: list[Element]) -> None:
    """NetworkX would merge two nodes with one id, and invent the unknown end of an edge."""
    declared = Counter(node.get("id") for node in nodes)
    if repeated := [node for node, count in declared.items() if count > 1 or node is None]:
        problem = f"the id {shown(repeated[0])} is used a second time"
        problem = "a node has no id" if repeated[0] is None else problem
        raise InputError(f"{path}: {problem}. Give each node its own.")
    ends = (edge.get(end) for edge in edges for end in ("source", "target"))
    for unknown in (end for end in ends if end not in declared):
        raise InputError(
            f"{path}: an edge names the node {shown(unknown)}, which is not there. "
            "Add it, or remove the edge."
        )


def _of_one_kind(edges: list[tuple[Element, bool]]) -> Iterator[Element]:
    """Beside directed edges, which NetworkX does not mix with others, an undirected one is two."""
    is_directed = any(one_way for _, one_way in edges)
    for number, (edge, one_way) in enumerate(edges):
        edge.set("id", str(number))  # parallel edges with one id would be merged
        yield edge
        source, target = edge.attrib["source"], edge.attrib["target"]
        if is_directed and not one_way and source != target:
            back = copy.copy(edge)
            back.attrib = edge.attrib | {"source": target, "target": source}
            yield back


def _gml(path: Path) -> Any:
    import networkx

    text = read_text(path, _MEMORY_PER_BYTE)
    # NetworkX refuses repeated edges unless it is told of them, and takes 1e-05 for a 1 and a key.
    text = re.sub(r"(?m)(^|\s)graph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
    exponent = r'"[^"]*"|#.*|(?<![\w.])(\d+)(?=[eE][-+]?\d)'
    text = re.sub(exponent, lambda found: found[0] + ".0" * bool(found[1]), text)
    graph = networkx.parse_gml([line for line in text.split("\n") if line], label=None)
    edges = [own for *_, own in graph.edges(data=True)]
    for own in (*graph.nodes.values(), *edges):
        _drop(own, _GML_DRAWING)
    values = [own["value"] for own in edges if "value" in own]
    are_numbers = all(isinstance(value, int | float) for value in values)
    if are_numbers and not any("weight" in own for own in edges):  # as in Newman's files
        for own in (own for own in edges if "value" in own):
            own["weight"] = own.pop("value")
    return graph


def _pajek(path: Path, named: Collection[str]) -> Any:
    """A section at a time: NetworkX reads all that follows the first list of edges as its own."""
    import networkx

    (heading, listed), *sections = _pajek_sections(path)
    if not (match := re.fullmatch(r"\*vertices (\d{1,18})( \d+)?", heading)):
        raise ValueError("it does not start with *Vertices and their number")
    count = int(match[1])
    if count > len(listed) + _MOST_UNLISTED_VERTICES:
        raise InputError(
            f"{path} declares {count:,} vertices and lists {len(listed):,}, past the limit of "
            f"{_MOST_UNLISTED_VERTICES:,} without a line. Correct the number, or list them."
        )
    is_directed = any(lines and not name.startswith("*edges") for name, lines in sections)
    graph = networkx.MultiDiGraph() if is_directed else networkx.MultiGraph()
    graph.add_nodes_from(map(str, range(1, count + 1)))

    def parsed(start: list[str], rows: Iterable[list[str]]) -> Any:
        return networkx.parse_pajek([*start, *map(shlex.join, rows)])

    drawing: set[str] = set()

    def own_attributes(own: dict[str, Any], is_drawing: re.Pattern[str]) -> dict[str, Any]:
        left_out = {key for key in own if key not in named and is_drawing.fullmatch(key)}
        drawing.update(key for key in left_out if own[key] and key not in ("id", "shape"))
        return {key: value for key, value in own.items() if key not in left_out}

    labels: dict[str, str] = {}
    for line, words in listed:
        if words[0] not in graph or words[0] in labels:
            raise ValueError(f"line {line} is not that of a new vertex from 1 to {count}")
        labels[words[0]] = words[min(1, len(words) - 1)]
    by_number = (_pajek_vertex(words) for _, words in listed)
    for node, own in parsed([f"*vertices {len(listed)}"], by_number).nodes(data=True):
        graph.nodes[node].update(
            {"caption": labels[node]} | own_attributes(own, _PAJEK_VERTEX_DRAWING)
        )
    for name, lines in sections:
        rows = _pajek_edges(name.split()[0], lines, graph)
        for u, v, own in parsed(["*vertices 0", "*arcs"], rows).edges(data=True):
            attributes = own_attributes(own, _PAJEK_EDGE_DRAWING)
            graph.add_edges_from([(u, v, attributes)])
            if is_directed and name.startswith("*edges") and u != v:
                graph.add_edges_from([(v, u, attributes)])
    if drawing:
        log.info("%s: not used, as Pajek draws with them: %s.", path, listing(sorted(drawing)))
    return graph


def _pajek_vertex(words: list[str]) -> list[str]:
    """Under its number, with the two coordinates and the shape that NetworkX counts on."""
    place = list(takewhile(lambda word: re.fullmatch(_NUMBER, word[:100]), words[2:5]))
    rest = words[2 + len(place) :]
    return [words[0], words[0], *[*place, "0", "0"][:2], "box", *rest[len(rest) % 2 :]]


def _pajek_sections(path: Path) -> list[tuple[str, list[tuple[int, list[str]]]]]:
    """Each heading, with the number and the words of each line below it."""
    sections: list[tuple[str, list[tuple[int, list[str]]]]] = []
    for number, line in enumerate(read_text(path, 5 * _MEMORY_PER_BYTE).split("\n"), 1):
        words = [quoted or bare for quoted, bare in re.findall(r'"([^"]*+)"(?!\S)|(\S+)', line)]
        if not words or words[0].startswith("%") or words[0].lower() == "*network":
            continue
        if max(map(len, words)) > _LONGEST_WORD:
            raise ValueError(
                f"line {number} has a word past the limit of {_LONGEST_WORD:,} letters"
            )
        if words[0].startswith("*"):
            sections.append((" ".join(words).lower(), []))
        elif sections:
            sections[-1][1].append((number, words))
        else:
            raise ValueError(f"line {number} comes before *Vertices")
    return sections or [("", [])]


def _pajek_edges(
    section: str, lines: list[tuple[int, list[str]]], nodes: Collection[str]
) -> Iterator[list[str]]:
    """The two ends of each edge, and then its weight and attributes if it has any."""
    if section not in ("*edges", "*arcs", "*edgeslist", "*arcslist", "*matrix"):
        raise ValueError(f"only one network can be read, and it has a section {shown(section)}")
    for row, (line, words) in enumerate(lines, 1):
        edges = [words]
        if section.endswith("list"):
            edges = [[words[0], other] for other in words[1:]]
        elif section == "*matrix":
            if not len(words) == len(lines) == len(nodes):
                raise ValueError(f"at line {line}, the matrix is not {len(nodes)} × {len(nodes)}")
            edges = [[str(row), str(k), word] for k, word in enumerate(words, 1) if float(word)]
        for edge in edges:
            if len(edge) < 2 or edge[0] not in nodes or edge[1] not in nodes:
                raise ValueError(f"line {line} does not join two vertices from 1 to {len(nodes)}")
            if edge[2:] and _PAJEK_EDGE_DRAWING.fullmatch(edge[2]):
                edge.insert(2, "1")
            if edge[2:] and not re.fullmatch(_NUMBER, edge[2][:100]):
                raise ValueError(f"line {line} has the weight {shown(edge[2])}")
            yield edge


def _with_ids(path: Path, graph: Any, named: Collection[str], id_from: str | None) -> Any:
    """Labels that tell the nodes apart are their ids, as in NetworkX. Others may be classes."""
    import networkx

    if id_from not in (None, "id", "label"):
        raise InputError(f"The nodes of {path} have an 'id' and a 'label'. Give --id-column one.")
    key = "caption" if network_format(path) == "Pajek" else "label"
    labels = {node: own.pop(key, None) for node, own in graph.nodes(data=True)}
    texts = [None if label is None else str(label) for label in labels.values()]
    are_ids = None not in texts and len(set(texts)) == len(texts)
    if id_from == "label" and not are_ids:
        raise InputError(f"{path}: the nodes' labels are not all different, so they are no ids.")
    if are_ids and id_from != "id":
        if texts != [str(node) for node in graph]:
            log.info("%s: ids from 'label'. For the nodes' numbers, give --id-column id.", path)
        return networkx.relabel_nodes(graph, dict(zip(graph, texts, strict=True)))
    if "label" in named or not _are_names(texts):
        for node, own in graph.nodes(data=True):
            own.setdefault("label", labels[node])
    return graph


def _are_names(captions: list[str | None]) -> bool:
    """As opposed to classes, which many nodes share."""
    given = [caption for caption in captions if caption is not None]
    different = len(set(given))
    return different == len(given) or different > max(_FEW_CLASSES, len(given) / 5)


def _drop(own: dict[str, Any], keys: Iterable[str]) -> None:
    for key in keys:
        own.pop(key, None)
