"""`generate`: from a source to a clean graph with its split."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from graphrobust.data import csbm
from graphrobust.data.datasets import NAMES, dataset_name
from graphrobust.data.published import local_or_published
from graphrobust.data.raw import RawGraph
from graphrobust.data.readers.split_file import read_split, split_from_lists
from graphrobust.data.sources import Loaded, load_source, load_tables, refuse_unused
from graphrobust.data.splits import is_recipe, named_split, random_recipe
from graphrobust.data.tables.columns import Columns
from graphrobust.graphs.graph import UNLABELLED, Graph, Origin
from graphrobust.support.errors import InputError
from graphrobust.support.files import PathLike
from graphrobust.support.params import DEFAULT_SEED, Seed, checked, resolve

log = logging.getLogger(__name__)

SplitChoice = str | PathLike | Mapping[str, Any] | None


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
    split: SplitChoice = None,
    inductive: bool = False,
    largest_component: bool | None = None,
    normalize_features: bool | None = None,
    edges: PathLike | None = None,
    node_table: PathLike | None = None,
    **options: Any,
) -> Callable[[int], Graph]:
    """`generate` as a function of the seed, which reads its source only once."""
    shape = {param.name: options.pop(param.name, None) for param in csbm.PARAMS}
    columns, from_tables = Columns(**options), edges is not None or node_table is not None
    if from_tables and source is not None:
        raise InputError(f"Give either '{source}' or --edges and --node-table, not both.")
    if columns.split_column is not None and split is not None:
        raise InputError("Give either --split or --split-column, not both.")
    source = (dataset_name(source) or Path(source)) if isinstance(source, str) else source
    choices = (split, inductive, largest_component, normalize_features)
    if not from_tables and (source is None or (isinstance(source, str) and source == "csbm")):
        refuse_unused(options, "a cSBM graph", "tables")
        params = resolve(
            "csbm", csbm.PARAMS, {name: value for name, value in shape.items() if value is not None}
        )
        if params["phi_test"] is not None and (split is not None or largest_component):
            raise InputError(
                "With phi_test each set is a graph of its own: there is no split or component to choose."
            )

        def sampled(seed: int) -> Graph:
            raw = csbm.sample_csbm(params, checked("seed", seed, Seed))
            return _splitter(Loaded("csbm", raw), *choices, params)(seed)

        return sampled
    refuse_unused(shape, "other graphs", "a cSBM graph")
    return _splitter(
        load_tables(edges, node_table, columns) if from_tables else load_source(source, columns),
        *choices,
        {},
    )


def _splitter(
    loaded: Loaded,
    split: SplitChoice,
    inductive: bool,
    largest_component: bool | None,
    normalize_features: bool | None,
    settings: dict[str, Any],
) -> Callable[[int], Graph]:
    name, raw, defaults = loaded.name, loaded.raw, loaded.defaults
    largest_component = (
        defaults.largest_component if largest_component is None else largest_component
    )
    normalize_features = (
        defaults.normalize_features if normalize_features is None else normalize_features
    )
    if split is None:
        split = defaults.split or ("public" if raw.splits else "10/10/80")
    given = not (isinstance(split, str) and is_recipe(split))
    # Ids name nodes of the whole graph. Positions count within the component, as in Pro-GNN's splits.
    by_id = raw.names.nodes is not None
    raw = _with_split(raw, split) if given and by_id else raw
    if largest_component:
        whole, raw = len(raw.y), raw.largest_component(keep_numbers=name not in NAMES)
        log.info(
            "%s: using the largest component, %s of %s nodes.",
            name,
            f"{len(raw.y):,}",
            f"{whole:,}",
        )
    raw = _with_split(raw, split, by_position=True) if given and not by_id else raw
    raw = raw.with_normalized_features() if normalize_features else raw
    if str(raw.cleaning):
        log.info("%s: %s.", name, raw.cleaning)
    if len(np.unique(raw.y[raw.y != UNLABELLED])) < 2:
        raise InputError(
            f"{name} has fewer than two classes, so there is nothing to classify. Check its labels."
        )
    described = (
        "given"
        if isinstance(split, Mapping)
        else Path(split).name
        if given
        else str(split).strip().lower()
    )
    recorded = {
        "split": described, **settings, "largest_component": largest_component,
        "normalize_features": normalize_features, "cleaning": asdict(raw.cleaning),
    }  # fmt: skip
    if (
        not given
        and described.startswith("public")
        and loaded.origin
        and (drawn := random_recipe(loaded.origin))
    ):
        recorded["split_drawn_as"] = drawn

    def with_seed(seed: int) -> Graph:
        seed = checked("seed", seed, Seed)
        sets = raw.splits[0] if given else named_split(described, raw, name, seed)
        sets.check(raw.y, described if given and described != "given" else name, raw.names.nodes)
        sets = replace(sets, inductive=sets.inductive or inductive)
        classes = len(raw.names.classes or ()) or int(raw.y.max()) + 1
        return Graph(
            raw.adjacency,
            raw.x,
            raw.y,
            classes,
            sets,
            Origin(name, seed, recorded),
            names=raw.names,
        )

    return with_seed


def _with_split(raw: RawGraph, split: Any, *, by_position: bool = False) -> RawGraph:
    nodes, ids = len(raw.y), None if by_position else raw.names.nodes
    if isinstance(split, str | os.PathLike):
        return replace(raw, splits=(read_split(local_or_published(split), nodes, ids),))
    return replace(raw, splits=(split_from_lists("The split", split, nodes, ids),))
