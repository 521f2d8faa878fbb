"""The two things that `attack` can do to each graph, checked before any graph is read."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphrobust.attacks import ATTACKS
from graphrobust.attacks.adopt import adopt
from graphrobust.attacks.run import attack_series
from graphrobust.cli.parsing import assignments, comma_list
from graphrobust.cli.sources import Source
from graphrobust.experiments.records import Record
from graphrobust.graphs.graph import Graph
from graphrobust.support.errors import InputError
from graphrobust.support.params import Ratio


@dataclass(frozen=True)
class AttackPlan:
    """`run` takes a source and a folder for progress, and gives a graph for each of `records`."""

    records: list[Record]
    run: Callable[[Source, Path], Iterable[Graph]]


def method_run(
    method: str | None,
    ratio: Sequence[str] | None,
    threat: str | None,
    settings: Sequence[str] | None,
    **options: Any,
) -> AttackPlan:
    if method is None or not ratio:
        raise InputError(
            "Give --method and --ratio, as in --method dice --ratio 0.4, or adopt a graph with --from."
        )
    entry, ratios = ATTACKS[method], comma_list("--ratio", ratio, Ratio)
    params = entry.resolve(assignments("--set", settings, [entry])[entry.name])

    def run(source: Source, resume: Path) -> Iterable[Graph]:
        return attack_series(
            source.load(),
            entry.name,
            ratios,
            threat=threat,
            seed=source.seed,
            params=params,
            victim=source.victim(),
            resume=resume,
            **options,
        )

    return AttackPlan([{"method": entry.name, "ratio": each} for each in ratios], run)


def adoption(
    graph: str | None,
    file: str,
    threat: str | None,
    method: str | None,
    ratio: Sequence[str] | None,
    holds: str | None,
) -> AttackPlan:
    ratios, name = comma_list("--ratio", ratio, Ratio) or [None], method or "adopted"
    if graph is None or threat is None:
        raise InputError(
            "--from needs the GRAPH that was attacked, and --threat evasion or --threat poisoning."
        )
    if len(ratios) > 1:
        raise InputError("With --from, --ratio states the file's one ratio. Give one, or none.")
    return AttackPlan(
        [{"method": name}],
        lambda source, _: [
            adopt(source.load(), file, threat=threat, method=name, ratio=ratios[0], holds=holds)
        ],
    )
