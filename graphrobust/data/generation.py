"""`generate`: from a source to a clean graph with its split."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from graphrobust.data import csbm
from graphrobust.data.datasets import dataset_name
from graphrobust.data.kept import as_keep
from graphrobust.data.preparation import Choices, SplitChoice, prepared
from graphrobust.data.sources import Loaded, load_source, load_tables, refuse_unused
from graphrobust.data.tables.columns import Columns
from graphrobust.graphs.graph import Graph
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike
from graphrobust.support.params import DEFAULT_SEED, Seed, checked, resolve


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
    edges: PathLike | None = None,
    node_table: PathLike | None = None,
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
    weight_column: str | None = None,
) -> Graph:
    """A clean graph with its split.

    `source` is 'csbm' (the default), a dataset's name, a path, a `Graph`, a PyG `Data` or a NetworkX graph.
    The arguments from `phi` on describe a cSBM graph, and those from `edges` on a graph in two tables.
    None stands for the source's own default.
    """
    options = locals()
    return generator(**{name: value for name, value in options.items() if name != "seed"})(seed)


def generator(
    source: Any = None,
    *,
    edges: PathLike | None = None,
    node_table: PathLike | None = None,
    **options: Any,
) -> Callable[[int], Graph]:
    """`generate` as a function of the seed, which reads its source only once."""
    shape = {param.name: options.pop(param.name, None) for param in csbm.PARAMS}
    options["keep"] = as_keep(options.get("keep"))
    choices = Choices(**{name: options.pop(name) for name in vars(Choices()) if name in options})
    columns = Columns(**options)
    keep = choices.keep or ()
    from_tables = edges is not None or node_table is not None
    if from_tables and source is not None:
        raise InputError(f"Give either '{source}' or --edges and --node-table, not both.")
    if columns.split_column is not None and choices.split is not None:
        raise InputError("Give either --split or --split-column, not both.")
    if isinstance(source, str):
        source = dataset_name(source) or Path(source)
    if not from_tables and (source is None or (isinstance(source, str) and source == "csbm")):
        refuse_unused(options, "a cSBM graph", "tables")
        return _csbm_generator(shape, choices)
    refuse_unused(shape, "other graphs", "a cSBM graph")
    if from_tables:
        return prepared(load_tables(edges, node_table, columns, keep), choices, {})
    return prepared(load_source(source, columns, keep), choices, {})


def _csbm_generator(shape: dict[str, Any], choices: Choices) -> Callable[[int], Graph]:
    given = {name: value for name, value in shape.items() if value is not None}
    params = resolve("csbm", csbm.PARAMS, given)
    if params["phi_test"] is not None and (choices.split is not None or choices.largest_component):
        raise InputError(
            "With phi_test each set is a graph of its own: there is no split or component to "
            "choose."
        )

    def sampled(seed: int) -> Graph:
        raw = csbm.sample_csbm(params, checked("seed", seed, Seed))
        return prepared(Loaded("csbm", raw), choices, params)(seed)

    return sampled
