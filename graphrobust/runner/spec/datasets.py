"""A spec's datasets: their keys, and the options of `generate` that they stand for."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from graphrobust.data import csbm
from graphrobust.data.datasets import DATASETS, NAMES
from graphrobust.data.edge_attributes import as_keep
from graphrobust.data.sources import stem
from graphrobust.data.splits import check_recipe, is_recipe
from graphrobust.data.tables.column_options import refuse_unused
from graphrobust.runner.spec.choices import Choice, user_input
from graphrobust.runner.spec.parts import Name, Names, Part, one_or_more, word
from graphrobust.runner.steps import Input
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError, unknown_name
from graphrobust.support.params import resolve

_TABLES = ("edges", "node_table", "feature_file", "label_file")
_NOT_FOR_GENERATE = {"dataset", "name", "params", "optional"}


def _truth_as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


ClassNames: Any = one_or_more(Annotated[Name, BeforeValidator(_truth_as_text)], Name | bool | int)
DateOrder: Any = word(Literal["dmy", "mdy", "ymd"])
UnknownNodes: Any = word(Literal["refuse", "admit", "drop"])


class DatasetSpec(Part):
    """A graph. The keys from `split` on are the options of `generate`."""

    bare = "dataset"

    dataset: str | None = None
    """A dataset's name, a graph file, a folder or a zip."""
    name: Name | None = None
    params: dict[str, Any] = {}
    """Model parameters on this dataset, as `key` or `model.key`."""
    optional: bool = False
    """Skip its cells, and do not fail them, if its files cannot be had."""
    split: str | None = None
    inductive: bool = False
    largest_component: bool | None = None
    normalize_features: bool | None = None
    phi: Any = None
    phi_test: Any = None
    nodes: Any = None
    features: Any = None
    degree: Any = None
    epsilon: Any = None
    feature_strength: Any = None
    edges: str | None = None
    node_table: str | None = None
    id_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    source_column: str | None = None
    target_column: str | None = None
    feature_columns: Names | None = None
    ignore_columns: Names | None = None
    unlabelled: str | None = None
    decimal: Literal[".", ","] | None = None
    keep: Names | None = None
    """Of directions, weights and edge-features."""
    class_order: ClassNames | None = None
    """The classes' names, from class 0 on."""
    standardize: bool = False
    like: str | None = None
    """A graph file whose encoding, class order and kept edges this graph gets."""
    feature_file: str | None = None
    label_file: str | None = None
    weight_column: str | None = None
    edge_columns: Names | None = None
    category_columns: Names | None = None
    date_order: DateOrder | None = None
    unknown_nodes: UnknownNodes | None = None
    first_node: Literal[0, 1] | None = None


@dataclass(frozen=True)
class DatasetChoice(Choice):
    options: Mapping[str, Any]
    content: str
    spec: DatasetSpec


def dataset_choice(spec: DatasetSpec, folder: Path) -> DatasetChoice:
    given = spec.model_dump(exclude_defaults=True, exclude=_NOT_FOR_GENERATE)
    shape = {param.name: given[param.name] for param in csbm.PARAMS if param.name in given}
    name = _dataset_name(spec, bool(shape))
    as_keep(spec.keep)  # a misspelling is refused before any work
    options = dict(given)
    if name in DATASETS:
        defaults = asdict(DATASETS[name].preparation)
        if spec.like:
            del defaults["normalize_features"]
        options = defaults | options
    if name:
        options["source"] = name
    if name == "csbm":
        options |= csbm.check_params(resolve("csbm", csbm.PARAMS, shape))
    else:
        refuse_unused(shape, "other graphs", "a cSBM graph")

    def as_input(text: str) -> Input:
        is_absent = spec.optional and not (folder / text).exists()
        return Input(folder / text, "absent") if is_absent else user_input(text, folder)

    files = _files(spec, name, folder)
    inputs = {key: as_input(text) for key, text in files.items()}
    content = digest(options | {key: file.digest for key, file in inputs.items()})
    options |= {key: file.path for key, file in inputs.items()}
    base = name or stem(Path(spec.dataset or spec.node_table or spec.label_file or ""))
    return DatasetChoice(spec.name or "", base, given | files, options, content, spec)


def _dataset_name(spec: DatasetSpec, has_shape: bool) -> str | None:
    """None for a graph in the user's files."""
    from_tables = any(getattr(spec, key) for key in _TABLES)
    if from_tables:
        is_labelled = (spec.node_table is None) != (spec.label_file is None)
        is_whole = spec.dataset is None and spec.edges is not None and is_labelled
    else:
        is_whole = spec.dataset is not None or has_shape
    if not is_whole:
        raise InputError(
            "Give either 'dataset', or both 'edges' and 'node_table', or 'edges' and 'label_file'."
        )
    name = (spec.dataset or "csbm").strip().lower().replace("_", "-")
    return name if name in NAMES and not from_tables else None


def _files(spec: DatasetSpec, name: str | None, folder: Path) -> dict[str, str]:
    """The options of `generate` that are files."""
    files = {key: getattr(spec, key) for key in (*_TABLES, "like") if getattr(spec, key)}
    source = spec.dataset
    if source and not name:
        is_path = Path(source).suffix or "/" in source or (folder / source).exists()
        if not (is_path or spec.optional):
            raise unknown_name("dataset or file", source, NAMES)
        files["source"] = source
    if spec.split and is_recipe(spec.split) and not (folder / spec.split).is_file():
        check_recipe(spec.split)
    elif spec.split:
        files["split"] = spec.split
    return files
