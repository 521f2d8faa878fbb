from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from typer import Argument

from graphrobust.cli.options import AsJson, Debug

_KINDS = ("datasets", "attacks", "models", "specs")


def listing(
    kind: Annotated[
        str | None, Argument(metavar="KIND", help="Only datasets, attacks, models or specs.")
    ] = None,
    as_json: AsJson = None,
    debug: Debug = False,
) -> None:
    """List datasets, attacks, models and packaged specs, with their parameters."""
    from graphrobust.cli.boundary import command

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
    from graphrobust.experiments.spec.schema import packaged_specs
    from graphrobust.experiments.spec.yaml_file import YamlFile
    from graphrobust.models import MODELS
    from graphrobust.support.params import Param

    def item(
        kind: str, name: str, summary: str, params: Sequence[Param], **more: Any
    ) -> dict[str, Any]:
        defaults, meanings = {p.name: p.default for p in params}, {p.name: p.help for p in params}
        return {
            "kind": kind,
            "name": name,
            "summary": summary,
            **more,
            "params": defaults,
            "param_help": meanings,
        }

    yield item(
        "dataset", "csbm", "Synthetic, with homophily set by φ", csbm.PARAMS, split="10/10/80"
    )
    for dataset in DATASETS.values():
        yield item(
            "dataset",
            dataset.name,
            dataset.summary,
            (),
            citation=dataset.citation,
            **vars(dataset.preparation),
        )
    for attack in ATTACKS:
        yield item("attack", attack.name, attack.summary, attack.params, threat=attack.threat)
    for model in MODELS:
        yield item("model", model.name, model.summary, model.params, grid=dict(model.grid))
    for name, path in packaged_specs().items():
        yield item(
            "spec", name, YamlFile.read(path).value["description"].strip(), (), path=str(path)
        )


def _tables(records: Sequence[dict[str, Any]]) -> Any:
    from rich.console import Group

    from graphrobust.cli.tables import grid

    parts: list[Any] = []
    for kind in dict.fromkeys(record["kind"] for record in records):
        own = [record for record in records if record["kind"] == kind]
        rows = [
            {
                kind: r["name"],
                **{
                    k: r.get(k)
                    for k in (
                        "summary",
                        "threat",
                        "split",
                        "largest_component",
                        "normalize_features",
                        "grid",
                    )
                },
                "defaults": r["params"] or None,
            }
            for r in own
        ]
        meanings = {
            name: meaning for record in own for name, meaning in record["param_help"].items()
        }
        parts += [grid(rows), ""]
        if meanings:
            parts += [
                grid([{"parameter": name, "meaning": text} for name, text in meanings.items()]),
                "",
            ]
    return Group(*parts[:-1])
