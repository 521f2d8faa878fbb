"""The two things that `attack` can do to each graph, checked before any graph is read."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphrobust.attacks import ATTACKS
from graphrobust.attacks.adopt import adopt
from graphrobust.attacks.run import BACKENDS, attack_series, require_clean
from graphrobust.attacks.threats import require_honoured, threat_model_for
from graphrobust.cli.inputs import Source
from graphrobust.cli.parsing import assignments, comma_list
from graphrobust.data.graph import Graph, load_graph
from graphrobust.graphs.threat_model import Words, with_budget
from graphrobust.support.errors import InputError, choose
from graphrobust.support.params import Ratio
from graphrobust.verdicts.records import Row


@dataclass(frozen=True)
class AttackPlan:
    """`run` takes a source and a folder for progress, and gives a graph for each of `records`."""

    records: Sequence[Row]
    run: Callable[[Source, Path], Iterable[Graph]]


def method_run(
    method: str | None,
    ratio: Sequence[str] | None,
    threat: str | None,
    settings: Sequence[str] | None,
    start: Sequence[str] | None,
    words: Sequence[Words],
    **options: Any,
) -> AttackPlan:
    """`words` state the threat model, once for each number of flips per target."""
    if method is None or not (ratio or any(words)):
        raise InputError(
            "Give --method and --ratio, as in --method dice --ratio 0.4, "
            "or adopt a graph with --from."
        )
    entry = ATTACKS[method]
    ratios = comma_list("--ratio", ratio, Ratio) or [None]
    words = [with_budget(each, bool(ratio)) for each in words]
    require_honoured(entry, words[0], choose("backend", options["backend"], BACKENDS))
    starts = [load_graph(file) for file in start or ()]
    params = entry.resolve(assignments("--set", settings, [entry])[entry.name])

    def run(source: Source, resume: Path) -> Iterable[Graph]:
        graph = source.load()
        require_clean(graph)
        resolved = threat_model_for(graph, words[0], source.seed)
        for each in words:
            yield from attack_series(
                graph,
                entry,
                ratios,
                threat=threat,
                seed=source.seed,
                params=params,
                victim=source.victim(),
                start=starts or None,
                resume=resume,
                threat_model=replace(resolved, flips_per_target=each.get("flips_per_target")),
                **options,
            )

    counts = [{key: each[key] for key in each if key == "flips_per_target"} for each in words]
    planned = [
        {"method": entry.name, "ratio": each, **count} for count in counts for each in ratios
    ]
    return AttackPlan(planned, run)


def adoption(
    graph: str | None,
    file: str,
    threat: str | None,
    method: str | None,
    ratio: Sequence[str] | None,
    holds: str | None,
    words: Sequence[Words],
) -> AttackPlan:
    ratios = comma_list("--ratio", ratio, Ratio) or [None]
    name = method or "adopted"
    if graph is None or threat is None:
        raise InputError(
            "--from needs the GRAPH that was attacked, and --threat evasion or --threat poisoning."
        )
    if len(ratios) > 1:
        raise InputError("With --from, --ratio states the file's one ratio. Give one, or none.")
    if len(words) > 1:
        raise InputError("With --from, --flips-per-target states the file's one count. Give one.")

    def run(source: Source, resume: Path) -> Iterable[Graph]:
        stated: dict[str, Any] = {"method": name, "ratio": ratios[0], "holds": holds, **words[0]}
        return [adopt(source.load(), file, threat=threat, **stated)]

    return AttackPlan([{"method": name}], run)
