"""A GraphML file as a NetworkX graph."""

import gzip
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from graphrobust.data.tables.cells import shown
from graphrobust.support.errors import InputError
from graphrobust.support.files import check_gzip, existing_file


def load_graphml(path: Path) -> Any:
    import networkx

    declared: set[str] = set()

    class Reader(networkx.readwrite.graphml.GraphMLReader):
        """NetworkX would merge two nodes with one id, and invent the unknown end of an edge."""

        def add_node(self, graph: Any, element: Any, *rest: Any) -> None:
            node = element.get("id")
            if node in declared:
                raise InputError(
                    f"{path}: the id {shown(node)} is used a second time. Give each node its own."
                )
            declared.add(node)
            super().add_node(graph, element, *rest)

    invalid = (ParseError, networkx.NetworkXError, ValueError, LookupError, RecursionError)
    with gzip.open(path) if check_gzip(existing_file(path)) else path.open("rb") as file:
        try:
            graphs = list(Reader()(path=file))
        except InputError:
            raise
        except invalid as error:
            raise InputError(f"{path} is not valid GraphML ({error}). Export it again.") from error
    if len(graphs) != 1:
        raise InputError(
            f"{path} holds {len(graphs)} graphs in GraphML's namespace. Save one graph in a file."
        )
    if unknown := [node for node in graphs[0] if node not in declared]:
        raise InputError(
            f"{path}: an edge names the node {shown(unknown[0])}, which is not there. "
            "Add it, or remove the edge."
        )
    return graphs[0]
