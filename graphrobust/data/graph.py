"""The `Graph` that users hold, and the ways to get one: `generate`, a graph file, a PyG `Data`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphrobust.data import csbm
from graphrobust.data.datasets import dataset_name
from graphrobust.data.edge_attributes import EDGE_FEATURES, WEIGHTS, as_keep, kept_by
from graphrobust.data.graph_file import read_graph_file, save_graph
from graphrobust.data.pair_preparation import prepared_pairs
from graphrobust.data.preparation import GraphChoices, Like, SplitChoice, prepared
from graphrobust.data.pyg import SOURCE, is_pyg, noting_dropped, read_pyg, restored_from_pyg, to_pyg
from graphrobust.data.raw_graph import assemble_matrix
from graphrobust.data.readers.edges_and_nodes import GraphFiles, Tables
from graphrobust.data.sources import LoadedSource, load_source, load_tables
from graphrobust.data.tables.column_options import Columns, Request, refuse_unused
from graphrobust.graphs.base import BaseGraph
from graphrobust.graphs.items import PAIR_TASKS, TITLES
from graphrobust.graphs.split import UNLABELLED
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike
from graphrobust.support.option_names import ARGUMENTS, spelt_as
from graphrobust.support.options import CSBM, SEED, TASK
from graphrobust.support.params import DEFAULT_SEED, resolve

if TYPE_CHECKING:
    from torch_geometric.data import Data


@dataclass(frozen=True, eq=False, repr=False)
class Graph(BaseGraph):
    """A graph with features, labels and a split. Treat its arrays as read-only.

    Get one from `generate`, `load` or a `from_` method. An attacked graph holds the perturbed
    edges, and its `clean` is the graph before the attack. If each of its `targets` was attacked
    on a `separate` copy, it holds the clean edges, and `copy_for` gives each copy.

    Attributes:
        adjacency: The n × n SciPy CSR array of the simple graph: symmetric, 0/1 and loop-free.
        x: The n × d float32 features: a CSR array if they are mostly zero, and else dense.
        y: Each node's class number, with -1 for none. If there are `items`, it is each item's.
        num_classes: The number of classes.
        split: The nodes, or `items`, in `train`, `val` and `test`, and whether it is `inductive`.
            If `test` is shifted, `unshifted` has the test nodes that are not.
        origin: The `dataset`, `seed` and `settings` that made the clean graph.
        perturbation: The attack's `flips` and its description. The default, None, is no attack.
        names: The ids, class names and feature names. By default they are numbers.
        arcs: The edges that `keep` asked for, as `index` (2 × M, sources above targets),
            `weights`, `features` and `directed`. The default, None, is a simple graph.
            A graph with a `schema` of node types and relations always has them.
        encoding: How a table's columns became features, as JSON values. The default, None, says
            that the features are the source's own numbers.
        items: The nodes of each whole graph or pair, if its `task` is to classify those. The
            default, None, is node classification.

    Example:
        >>> graph = graphrobust.generate(nodes=40, features=4, degree=4)
        >>> graph.num_nodes, graph.num_features, graph.class_names
        (40, 4, ['0', '1'])
    """

    def save(self, path: PathLike) -> None:
        """Write the graph file that `load` and the commands open.

        Args:
            path: The file, usually ending in `.npz`. It appears only once it is whole.

        Example:
            >>> graphrobust.generate(nodes=40, degree=4).save("graph.npz")
            >>> graphrobust.load("graph.npz").num_nodes
            40
        """
        save_graph(self, path)

    def to_pyg(self) -> "Data":
        """The graph as a PyG `Data` with masks, and with the `edge_weight` and `edge_attr` kept.

        A graph with types is a `HeteroData`, unless it came as a `Data` with `node_type` or
        `edge_type`. Where pairs are scored, they are its `edge_label_index`, and the masks and
        `edge_label` are of those. A collection of graphs is a `Batch`, whose masks are of graphs.

        Example:
            >>> data = graphrobust.generate(nodes=40, features=4, degree=4).to_pyg()
            >>> tuple(data.x.shape), int(data.test_mask.sum())
            ((40, 4), 32)
        """
        return to_pyg(self)

    @staticmethod
    @spelt_as(ARGUMENTS)
    def from_pyg(data: "Data", *, keep: str | Sequence[str] | None = None) -> "Graph":
        """The graph in a PyG `Data`. Its masks are the split; without any, 10/10/80 is drawn.

        Args:
            data: One graph with `edge_index` and `y`, and usually `x`. It may have `node_type` and
                `edge_type`, or be a `HeteroData`, with labels for one type.
            keep: Which of 'directions', 'weights' (`edge_weight`) and 'edge-features'
                (`edge_attr`) to keep. By default none is, unless `to_pyg` put it there.
                A graph with types always keeps its directions, and by default the rest too.

        Example:
            >>> data = graphrobust.generate(nodes=40, degree=4).to_pyg()
            >>> data.edge_weight = 1.0 + data.edge_index[0]
            >>> graph = graphrobust.Graph.from_pyg(data, keep="directions,weights")
            >>> graph.to_pyg().edge_weight.equal(data.edge_weight)
            True
        """
        return _from_pyg(data, keep)

    @staticmethod
    @spelt_as(ARGUMENTS)
    def from_scipy(adjacency: Any, x: Any, y: Any, **options: Any) -> "Graph":
        """The graph of a matrix, its nodes' features and their labels.

        Args:
            adjacency: An n × n matrix, sparse or dense. Entry (i, j) is the weight from i to j.
            x: The n × d features, sparse or dense, or None.
            y: Each node's class number, with -1 for none. For link prediction it may be None.
            **options: Those of `generate`, such as `split` and `keep`.

        Example:
            >>> other = graphrobust.generate(nodes=40, degree=4)
            >>> graph = graphrobust.Graph.from_scipy(other.adjacency, None, other.y)
            >>> graph.num_nodes, graph.num_features
            (40, 0)
        """
        if y is None and options.get("task") == "link":
            y = np.full(np.shape(adjacency)[:1], UNLABELLED)
        return generate(assemble_matrix("The arrays", adjacency, x, y), **options)

    @staticmethod
    @spelt_as(ARGUMENTS)
    def from_networkx(graph: Any, **options: Any) -> "Graph":
        """The graph whose labels, sets and features are the attributes of NetworkX nodes.

        Args:
            graph: A NetworkX graph of any class. Its nodes' attributes are found as columns are.
            **options: Those of `generate`, such as `label_column` and `keep`.

        Example:
            >>> import networkx
            >>> club = networkx.karate_club_graph()
            >>> graphrobust.Graph.from_networkx(club, label_column="club").class_names
            ['Mr. Hi', 'Officer']
        """
        return generate(graph, **options)


def generate(
    source: Any = None,
    *,
    seed: int = DEFAULT_SEED,
    split: SplitChoice = None,
    inductive: bool = False,
    largest_component: bool | None = None,
    normalize_features: bool | None = None,
    phi: float | None = None,
    phi_test: float | None = None,
    nodes: int | None = None,
    features: int | None = None,
    degree: float | None = None,
    epsilon: float | None = None,
    feature_strength: float | None = None,
    edges: Tables | None = None,
    node_table: Tables | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    source_column: str | None = None,
    target_column: str | None = None,
    feature_columns: Sequence[str] | None = None,
    ignore_columns: Sequence[str] | None = None,
    unlabelled: str | None = None,
    decimal: str | None = None,
    keep: str | Sequence[str] | None = None,
    class_order: str | Sequence[str] | None = None,
    standardize: bool = False,
    like: Graph | PathLike | None = None,
    feature_file: PathLike | None = None,
    label_file: PathLike | None = None,
    weight_column: str | None = None,
    edge_columns: Sequence[str] | None = None,
    category_columns: Sequence[str] | None = None,
    date_order: str | None = None,
    unknown_nodes: str | None = None,
    first_node: int | None = None,
    task: str | None = None,
    negatives: int | None = None,
    test_pairs: Any = None,
) -> Graph:
    """A clean graph with its split.

    The arguments from `phi` to `feature_strength` describe a cSBM graph. Those that name columns
    are for tables, and for the attributes of a NetworkX graph or its file. A column is given
    by its name, or by its number from 1 as text.

    Args:
        source: A dataset's name, a path, a `Graph`, a PyG `Data` or `HeteroData`, a NetworkX
            graph, or to classify whole graphs a PyG dataset or a list of `Data`.
            The default is 'csbm', unless `edges` is given.
        edges: The table of edges. For a graph with types, a mapping from each relation, such as
            ('account', 'uses', 'device'), to its table. By default `source` has the graph.
        node_table: The table of nodes, with an id, a label and features in each row. For a graph
            with types, a mapping from each type's name to its table. By default there is none.
        split: Percentages such as '10/10/80', 'public', 'shift:homophily', 'shift:degree',
            'shift:COLUMN', a file, or a mapping of `train`, `val` and `test` to nodes or masks. The
            default is the source's own, or else '10/10/80', and for a collection '80/10/10'.
        keep: Which of 'directions', 'weights' and 'edge-features' to keep, as a list or between
            commas. By default none is, unless the source is a graph of ours that has kept it.
        like: An earlier `Graph`, or its file, whose encoding of the columns, class order and kept
            edges this one gets, so that one model fits both. By default they are found afresh.
        test_pairs: For link prediction, pairs to have in the test set whatever the seed draws: a
            file, or pairs of ids or node numbers. By default all are drawn.

    Example:
        >>> graph = graphrobust.generate("csbm", nodes=100, degree=4, split="60/20/20", seed=1)
        >>> graph.num_nodes, len(graph.split.train), len(graph.split.test)
        (100, 60, 20)
    """
    options = locals()
    return generator(**{name: value for name, value in options.items() if name != "seed"})(seed)


def generator(source: Any = None, **options: Any) -> Callable[[int], Graph]:
    """`generate` as a function of the seed, which reads its source only once."""

    def taken(names: Iterable[str]) -> dict[str, Any]:
        given = {name: options.pop(name, None) for name in names}
        return {name: value for name, value in given.items() if value is not None}

    shape = taken(param.name for param in CSBM)
    files = taken(vars(GraphFiles()))
    general = taken(vars(GraphChoices()))
    columns = Columns(**options)
    choices = _choices(general, columns)
    if files and source is not None:
        raise InputError(f"Give either '{source}' or --edges and --node-table, not both.")
    if columns.split_column is not None and choices.split is not None:
        raise InputError("Give either --split or --split-column, not both.")
    request = Request(columns, choices.keep or (), task=choices.task)
    if shift := choices.shift:
        request = replace(request, shift_column=shift.column)
    if like := choices.like:
        request = replace(request, like=like.encoding, schema=like.schema)
    if isinstance(source, str):
        source = dataset_name(source) or Path(source)
    is_csbm = source is None or (isinstance(source, str) and source == "csbm")
    if is_csbm and not files:
        request.refuse_columns("a cSBM graph")
        return _csbm_generator(shape, choices)
    refuse_unused(shape, "other graphs", "a cSBM graph")
    try:
        loaded = load_tables(files, request) if files else load_source(source, request)
    except MemoryError as error:  # a compressed sparse matrix does not say how large it is
        edges = files.get("edges", source)
        named = ", ".join(map(str, edges)) if isinstance(edges, list) else edges
        raise InputError(
            f"{named} does not fit in the free memory. Check the file, or use a smaller graph."
        ) from error
    return _prepared(loaded, choices, {})


def _prepared(
    loaded: LoadedSource, choices: GraphChoices, settings: dict[str, Any]
) -> Callable[[int], Graph]:
    task = choices.task or loaded.task
    if choices.shift and task != "node":
        raise InputError(
            f"A shift orders classified nodes, so it does not apply to {TITLES[task]}. "
            "Give percentages, or a split of your own."
        )
    if task in PAIR_TASKS:
        return prepared_pairs(Graph, loaded, replace(choices, task=task), settings)
    if task != loaded.task:
        raise InputError(
            f"{loaded.name} is for {TITLES[loaded.task]}, and has no labels for {TITLES[task]}. "
            "Leave out --task."
        )
    of_links = {"negatives": choices.negatives, "test_pairs": choices.test_pairs}
    refuse_unused(of_links, TITLES[task], "--task link")
    return prepared(Graph, loaded, choices, settings)


def load_graph(path: PathLike) -> Graph:
    """The graph in a graph file."""
    return read_graph_file(Graph, path)


def as_graph(graph: "Graph | Data") -> Graph:
    """The `Graph` for what a public function was given as one."""
    if isinstance(graph, Graph):
        return graph
    if not is_pyg(graph):
        raise InputError(
            f"A Graph or a PyG Data is needed, not a {type(graph).__name__}. "
            "Use generate() or load() first."
        )
    return Graph.from_pyg(graph)


def _from_pyg(data: "Data", keep: str | Sequence[str] | None) -> Graph:
    raw, header = read_pyg(data)
    if header is None or not (raw.splits or (raw.pairs and raw.pairs.split)):
        return generate(data, keep=keep)
    try:
        graph = restored_from_pyg(Graph, data, raw, header)
        if as_keep(keep) in (None, kept_by(graph.arcs)):
            return noting_dropped(graph, data, raw, is_chosen=keep is not None)
        if header.attack:
            raise InputError(
                f"{SOURCE} is an attacked graph, so what it keeps is settled. "
                "Give `keep` for the clean graph, and attack that."
            )
    except InputError:
        if header.attack:
            raise
    # The user edited a clean graph, which makes it their own.
    return generate(data, keep=keep, seed=header.origin.seed, inductive=header.inductive)


def _choices(given: dict[str, Any], columns: Columns) -> GraphChoices:
    """To name a column of weights or of edge features is to ask that it be kept."""
    keep = as_keep(given.get("keep"))
    like = Like.of(given["like"]) if "like" in given else None
    named = {WEIGHTS: columns.weight_column, EDGE_FEATURES: columns.edge_columns}
    implied = [name for name, column in named.items() if column is not None]
    if implied and not like:
        keep = as_keep([*(keep or ()), *implied])
    task = TASK.check(given["task"]) if "task" in given else like.task if like else None
    return replace(GraphChoices(**given), keep=keep, like=like, task=task).following_like()


def _csbm_generator(shape: dict[str, Any], choices: GraphChoices) -> Callable[[int], Graph]:
    params = resolve("csbm", CSBM, shape)
    if params["phi_test"] is not None and (choices.split is not None or choices.largest_component):
        raise InputError(
            "With phi_test each set is a graph of its own: there is no split or component to "
            "choose."
        )

    def sampled(seed: int) -> Graph:
        raw = csbm.sample_csbm(params, SEED.check(seed))
        return _prepared(LoadedSource("csbm", raw), choices, params)(seed)

    return sampled
