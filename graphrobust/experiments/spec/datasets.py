"""A spec's datasets: their keys, and the options of `generate` that they stand for."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from graphrobust.data import csbm
from graphrobust.data.datasets import DATASETS, NAMES
from graphrobust.data.sources import refuse_unused
from graphrobust.data.splits import check_recipe, is_recipe
from graphrobust.experiments.execution.steps import Input
from graphrobust.experiments.spec.choices import Choice, user_input
from graphrobust.experiments.spec.parts import Name, Names, Part
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError, unknown_name
from graphrobust.support.params import resolve


class DatasetSpec(Part):
    """A graph. The keys from `split` on are the options of `generate`."""

    bare = "dataset"

    dataset: str | None = None
    """A dataset's name, a graph file or an OGB folder."""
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


@dataclass(frozen=True)
class DatasetChoice(Choice):
    options: Mapping[str, Any]
    content: str
    spec: DatasetSpec


def dataset_choice(spec: DatasetSpec, folder: Path) -> DatasetChoice:
    given = spec.model_dump(
        exclude_defaults=True, exclude={"dataset", "name", "params", "optional"}
    )
    shape = {param.name: given[param.name] for param in csbm.PARAMS if param.name in given}
    tables: dict[str, str] = {key: given[key] for key in ("edges", "node_table") if key in given}
    source = spec.dataset
    if len(tables) != (2 if source is None else 0) and not (
        shape and source is None and not tables
    ):
        raise InputError("Give either 'dataset', or both 'edges' and 'node_table'.")
    name = None if tables else (source or "csbm").strip().lower().replace("_", "-")
    options, files = dict(given), tables
    if name in NAMES:
        options = {
            **(asdict(DATASETS[name].preparation) if name in DATASETS else {}),
            **options,
            "source": name,
        }
    elif source:
        if not (
            spec.optional or Path(source).suffix or "/" in source or (folder / source).exists()
        ):
            raise unknown_name("dataset or file", source, NAMES)
        files = {"source": source}
    if name == "csbm":
        options |= csbm.check_params(resolve("csbm", csbm.PARAMS, shape))
    else:
        refuse_unused(shape, "other graphs", "a cSBM graph")
    base = (
        name
        if name in NAMES
        else Path(Path(source or tables["node_table"]).name.removesuffix(".gz")).stem
    )
    if spec.split and is_recipe(spec.split) and not (folder / spec.split).is_file():
        check_recipe(spec.split)
    elif spec.split:
        files["split"] = spec.split
    inputs = {
        key: Input(folder / text, "absent")
        if spec.optional and not (folder / text).exists()
        else user_input(text, folder)
        for key, text in files.items()
    }
    content = digest(options | {key: file.digest for key, file in inputs.items()})
    options |= {key: file.path for key, file in inputs.items()}
    return DatasetChoice(spec.name or "", str(base), given | files, options, content, spec)
