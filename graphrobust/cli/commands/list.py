"""`graphrobust list`: the datasets, attacks, models, defences and specs that can be named."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Group

from graphrobust.attacks import ATTACKS
from graphrobust.cli.output import Output
from graphrobust.cli.tables import grid
from graphrobust.data.datasets import DATASETS
from graphrobust.models import MODELS
from graphrobust.models.hardening import METHODS
from graphrobust.runner.spec.schema import packaged_specs
from graphrobust.runner.spec.yaml_file import YamlFile
from graphrobust.support.errors import choose
from graphrobust.support.options import CSBM
from graphrobust.support.params import Param
from graphrobust.verdicts.records import Record

_KINDS = ("datasets", "attacks", "models", "defences", "specs")
_COLUMNS = ("summary", "threat", "split", "largest_component", "normalize_features", "grid")


def main(output: Output, kind: str | None) -> None:
    kinds = _KINDS if kind is None else [choose("kind", kind, _KINDS)]
    items = [item for item in _catalogue() if f"{item['kind']}s" in kinds]
    with output.records(len(items), _tables):
        for item in items:
            output.emit(Record(record_kind="listing") | Record.from_dict(item))


def _catalogue() -> Iterator[dict[str, Any]]:
    def item(kind: str, name: str, summary: str, params: Sequence[Param], **more: Any) -> Any:
        return {
            "kind": kind,
            "name": name,
            "summary": summary,
            **more,
            "params": {param.name: param.default for param in params},
            "param_help": {param.name: param.help for param in params},
        }

    yield item("dataset", "csbm", "Synthetic, with homophily set by φ", CSBM, split="10/10/80")
    for dataset in DATASETS.values():
        about = {"citation": dataset.citation, **vars(dataset.preparation)}
        yield item("dataset", dataset.name, dataset.summary, (), **about)
    for attack in ATTACKS:
        about = {"threat": attack.threat, "honours": list(attack.honours)}
        yield item("attack", attack.name, attack.summary, attack.params, **about)
    for model in MODELS:
        yield item("model", model.name, model.summary, model.params, grid=dict(model.grid))
    for method in METHODS.values():
        yield item("defence", method.name, method.summary, method.params)
    for name, path in packaged_specs().items():
        description = YamlFile.read(path).value["description"].strip()
        yield item("spec", name, description, (), path=str(path))


def _tables(records: Sequence[Record]) -> Any:
    items = [record.to_dict() for record in records]
    parts: list[Any] = []
    for kind in dict.fromkeys(item["kind"] for item in items):
        own = [item for item in items if item["kind"] == kind]
        rows = [
            {
                kind: item["name"],
                **{column: item.get(column) for column in _COLUMNS},
                "defaults": item["params"] or None,
            }
            for item in own
        ]
        parts += [grid(rows), ""]
        meanings = {name: text for item in own for name, text in item["param_help"].items()}
        if meanings:
            explained = [{"parameter": name, "meaning": text} for name, text in meanings.items()]
            parts += [grid(explained), ""]
    return Group(*parts[:-1])
