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
from graphrobust.data.graph_file import load_graph
from graphrobust.experiments.records import Row
from graphrobust.graphs.graph import Graph
from graphrobust.support.errors import InputError
from graphrobust.support.params import Ratio


@dataclass(frozen=True)
class AttackPlan:
    """`run` takes a source and a folder for progress, and gives a graph for each of `records`."""

    records: list[Row]
    run: Callable[[Source, Path], Iterable[Graph]]


def method_run(
    method: str | None,
    ratio: Sequence[str] | None,
    threat: str | None,
    settings: Sequence[str] | None,
    start: Sequence[str] | None,
    **options: Any,
) -> AttackPlan:
    if method is None or not ratio:
        raise InputError(
            "Give --method and --ratio, as in --method dice --ratio 0.4, "
            "or adopt a graph with --from."
        )
    entry = ATTACKS[method]
    ratios = comma_list("--ratio", ratio, Ratio)
    starts = [load_graph(file) for file in start or ()]
    params = entry.resolve(assignments("--set", settings, [entry])[entry.name])

    def run(source: Source, resume: Path) -> Iterable[Graph]:
        return attack_series(
            source.load(),
            entry,
            ratios,
            threat=threat,
            seed=source.seed,
            params=params,
            victim=source.victim(),
            start=starts or None,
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
    ratios = comma_list("--ratio", ratio, Ratio) or [None]
    name = method or "adopted"
    if graph is None or threat is None:
        raise InputError(
            "--from needs the GRAPH that was attacked, and --threat evasion or --threat poisoning."
        )
    if len(ratios) > 1:
        raise InputError("With --from, --ratio states the file's one ratio. Give one, or none.")

    def run(source: Source, resume: Path) -> Iterable[Graph]:
        clean = source.load()
        return [adopt(clean, file, threat=threat, method=name, ratio=ratios[0], holds=holds)]

    return AttackPlan([{"method": name}], run)
