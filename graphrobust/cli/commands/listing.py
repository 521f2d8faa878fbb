from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

from typer import Argument

from graphrobust.cli.options import AsJson, Debug

_KINDS = ("datasets", "attacks", "models", "defences", "specs")
_COLUMNS = ("summary", "threat", "split", "largest_component", "normalize_features", "grid")
_KIND = Argument(metavar="KIND", help="Only datasets, attacks, models, defences or specs.")


def listing(
    kind: Annotated[str | None, _KIND] = None,
    as_json: AsJson = None,
    debug: Debug = False,
) -> None:
    """List datasets, attacks, models, defences and packaged specs, with their parameters."""
    from graphrobust.cli.output import command

    with command(as_json, debug) as output:
        from graphrobust.support.errors import choose

        kinds = _KINDS if kind is None else [choose("kind", kind, _KINDS)]
        records = [record for record in _catalogue() if f"{record['kind']}s" in kinds]
        with output.records(len(records), _tables):
            for record in records:
                output.emit(record)


def _catalogue() -> Iterator[dict[str, Any]]:
    from graphrobust.attacks import ATTACKS
    from graphrobust.data import csbm
    from graphrobust.data.datasets import DATASETS
    from graphrobust.models import MODELS
    from graphrobust.models.hardening import METHODS
    from graphrobust.runner.spec.schema import packaged_specs
    from graphrobust.runner.spec.yaml_file import YamlFile
    from graphrobust.support.params import Param

    def item(kind: str, name: str, summary: str, params: Sequence[Param], **more: Any) -> Any:
        return {
            "kind": kind,
            "name": name,
            "summary": summary,
            **more,
            "params": {param.name: param.default for param in params},
            "param_help": {param.name: param.help for param in params},
        }

    summary = "Synthetic, with homophily set by φ"
    yield item("dataset", "csbm", summary, csbm.PARAMS, split="10/10/80")
    for dataset in DATASETS.values():
        about = {"citation": dataset.citation, **vars(dataset.preparation)}
        yield item("dataset", dataset.name, dataset.summary, (), **about)
    for attack in ATTACKS:
        yield item(
            "attack",
            attack.name,
            attack.summary,
            attack.params,
            threat=attack.threat,
            honours=list(attack.honours),
        )
    for model in MODELS:
        yield item("model", model.name, model.summary, model.params, grid=dict(model.grid))
    for method in METHODS.values():
        yield item("defence", method.name, method.summary, method.params)
    for name, path in packaged_specs().items():
        description = YamlFile.read(path).value["description"].strip()
        yield item("spec", name, description, (), path=str(path))


def _tables(records: Sequence[Mapping[str, Any]]) -> Any:
    from rich.console import Group

    from graphrobust.cli.tables import grid

    parts: list[Any] = []
    for kind in dict.fromkeys(record["kind"] for record in records):
        own = [record for record in records if record["kind"] == kind]
        rows = [
            {
                kind: record["name"],
                **{column: record.get(column) for column in _COLUMNS},
                "defaults": record["params"] or None,
            }
            for record in own
        ]
        parts += [grid(rows), ""]
        meanings = {name: text for record in own for name, text in record["param_help"].items()}
        if meanings:
            explained = [{"parameter": name, "meaning": text} for name, text in meanings.items()]
            parts += [grid(explained), ""]
    return Group(*parts[:-1])
