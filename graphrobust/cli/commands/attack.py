import shutil
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from typer import Argument, Option

from graphrobust.cli.options import (
    DEFAULT_OUT,
    AsJson,
    Debug,
    Device,
    Out,
    OwnModel,
    Seeds,
    Settings,
    Threads,
)


def attack(
    graph: Annotated[
        str | None,
        Argument(
            metavar="GRAPH",
            help="A dataset's name, a graph file, or - for records. [default: a cSBM graph]",
        ),
    ] = None,
    *,
    method: Annotated[
        str | None, Option(metavar="NAME", help="The attack; see `graphrobust list attacks`.")
    ] = None,
    ratio: Annotated[
        list[str] | None,
        Option(metavar="R,...", help="Flips as a fraction of the edges: 0.05 is 5%."),
    ] = None,
    threat: Annotated[
        str | None,
        Option(
            metavar="evasion|poisoning", help="After or before training. [default: the method's]"
        ),
    ] = None,
    seed: Seeds = None,
    settings: Settings = None,
    backend: Annotated[
        str, Option(metavar="native|deeprobust", help="Whose implementation to run.")
    ] = "native",
    victim: Annotated[
        str | None,
        Option(metavar="CHECKPOINT", help="Aim at this model itself; - takes each record's."),
    ] = None,
    model: OwnModel = None,
    from_file: Annotated[
        str | None,
        Option(
            "--from", metavar="FILE", help="Adopt a perturbation made elsewhere; needs --threat."
        ),
    ] = None,
    from_holds: Annotated[
        str | None, Option(metavar="flips|edges", help="What a list of pairs in --from is.")
    ] = None,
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
        from graphrobust.cli.attack_plans import adoption, method_run
        from graphrobust.cli.destination import Destination
        from graphrobust.cli.parsing import seed_list
        from graphrobust.cli.sources import Source, default_sources, graph_sources
        from graphrobust.cli.subjects import victim_sources
        from graphrobust.experiments.records import Record, graph_fields
        from graphrobust.support.digest import digest
        from graphrobust.support.errors import InputError

        unused: dict[str, Any]
        if from_file is None:
            unused = {"--from-holds": from_holds}
            plan = method_run(
                method, ratio, threat, settings, backend=backend, device=device, threads=threads
            )
        else:
            unused = {"--set": settings, "--backend": backend != "native", "--victim": victim}
            plan = adoption(graph, from_file, threat, method, ratio, from_holds)
        if flag := next((flag for flag, value in unused.items() if value), None):
            raise InputError(
                f"{flag} has no use {'without' if from_file is None else 'with'} --from. Leave it out."
            )
        if victim is not None:
            sources = victim_sources(victim, graph, model, seed_list(seed))
        elif model is not None:
            raise InputError(
                "--model names the class of a --victim. Add that, or leave --model out."
            )
        else:
            sources = (
                default_sources(seed_list(seed))
                if graph is None
                else graph_sources(graph, seed_list(seed))
            )
        destination = Destination(out, ".npz", len(sources) * len(plan.records))
        # A folder for each command, so that one that ends never removes another's progress.
        work = digest(
            graph,
            [(each.record.get("graph"), each.seed) for each in sources],
            plan.records,
            threat,
            settings,
        )
        resume = destination.folder / f".resume-{work[:12]}"

        def results(source: Source) -> Iterator[Record]:
            for attacked in plan.run(source, resume):
                yield {"graph": destination.save_graph(attacked), **graph_fields(attacked)}

        with output.records(len(sources) * len(plan.records), _table):
            for source in sources:
                output.attempt(
                    [source.record | planned for planned in plan.records], results(source)
                )
        shutil.rmtree(resume, ignore_errors=True)


def _table(records: Sequence[dict[str, Any]]) -> Any:
    from graphrobust.cli.tables import stage_table

    counts = ("edges", "budget", "added", "removed")
    rows = [
        {
            **{key: r.get(key) for key in counts},
            "new nodes": r.get("injected") or None,
            "seconds": r.get("attack_seconds"),
        }
        for r in records
    ]
    return stage_table(records, rows, "graph")
