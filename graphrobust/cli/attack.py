import shutil
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from typer import Argument, Option

from graphrobust.cli.options import DEFAULT_OUT, AsJson, Debug, Device, Out, Seeds, Settings, Threads


def attack(
    graph: Annotated[
        str | None,
        Argument(
            metavar="GRAPH",
            help="A dataset's name, a graph file, or - for records. [default: a cSBM graph]",
        ),
    ] = None,
    *,
    method: Annotated[str, Option(metavar="NAME", help="The attack; see `graphrobust list attacks`.")],
    ratio: Annotated[list[str], Option(metavar="R,...", help="Flips as a fraction of the edges: 0.05 is 5%.")],
    threat: Annotated[
        str | None,
        Option(metavar="evasion|poisoning", help="After or before training. [default: the method's]"),
    ] = None,
    seed: Seeds = None,
    settings: Settings = None,
    backend: Annotated[str, Option(metavar="native|deeprobust", help="Whose implementation to run.")] = "native",
    out: Out = DEFAULT_OUT,
    device: Device = "auto",
    threads: Threads = None,
    as_json: AsJson = None,
    debug: Debug = False,
) -> None:
    """Write graphs whose edges have been attacked.

    An interrupted Metattack goes on from where it was when the same command is run again.
    """
    from graphrobust.cli.boundary import command

    with command(as_json, debug) as output:
        from graphrobust.attacks import ATTACKS
        from graphrobust.attacks.run import Ratio, attack_series
        from graphrobust.cli.destination import Destination
        from graphrobust.cli.parsing import assignments, comma_list, seed_list
        from graphrobust.cli.sources import Source, default_sources, graph_sources
        from graphrobust.digest import digest
        from graphrobust.records import Record, graph_fields

        entry, ratios, seeds = ATTACKS[method], comma_list("--ratio", ratio, Ratio), seed_list(seed)
        params = entry.resolve(assignments("--set", settings, [entry])[entry.name])
        sources = default_sources(seeds) if graph is None else graph_sources(graph, seeds)
        destination = Destination(out, ".npz", len(sources) * len(ratios))
        # A folder for each command, so that one that ends never removes another's progress.
        work = digest(graph, [(s.record.get("graph"), s.seed) for s in sources], entry.name, params, threat, ratios)
        resume = destination.folder / f".resume-{work[:12]}"

        def results(source: Source) -> Iterator[Record]:
            for attacked in attack_series(
                source.load(), method, ratios,
                threat=threat, seed=source.seed, params=params,
                backend=backend, resume=resume, device=device, threads=threads,
            ):  # fmt: skip
                yield {"graph": destination.save_graph(attacked), **graph_fields(attacked)}

        with output.records(len(sources) * len(ratios), _table):
            for source in sources:
                planned = [source.record | {"method": entry.name, "ratio": each} for each in ratios]
                output.attempt(planned, results(source))
        shutil.rmtree(resume, ignore_errors=True)


def _table(records: Sequence[dict[str, Any]]) -> Any:
    from graphrobust.cli.tables import stage_table

    counts = ("edges", "budget", "added", "removed")
    rows = [{**{key: r.get(key) for key in counts}, "seconds": r.get("attack_seconds")} for r in records]
    return stage_table(records, rows, "graph")
