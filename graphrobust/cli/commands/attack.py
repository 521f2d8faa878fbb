import shutil
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

from typer import Argument

from graphrobust.cli import options
from graphrobust.cli import threat_options as threats
from graphrobust.cli.options import option

_GRAPH = Argument(
    metavar="GRAPH",
    help="A dataset's name, a graph file, or - for records. [default: a cSBM graph]",
)
_METHOD = option("--method", "NAME", "The attack; see `graphrobust list attacks`.")
_RATIO = option("--ratio", "R,...", "Flips as a fraction of the edges: 0.05 is 5%.")
_THREAT = option(
    "--threat", "evasion|poisoning", "After or before training. [default: the method's]"
)
_BACKEND = option("--backend", "native|deeprobust", "Whose implementation to run.")
_VICTIM = option("--victim", "CHECKPOINT", "Aim at this model itself; - takes each record's.")
_START = option("--start", "FILE", "An attacked graph for search or meta-pgd to go on from.")
_FROM = option("--from", "FILE", "Adopt a perturbation made elsewhere; needs --threat.")
_HOLDS = option("--from-holds", "flips|edges", "Whether --from has the changes or the graph.")


def attack(
    graph: Annotated[str | None, _GRAPH] = None,
    *,
    method: Annotated[str | None, _METHOD] = None,
    ratio: Annotated[list[str] | None, _RATIO] = None,
    threat: Annotated[str | None, _THREAT] = None,
    seed: options.Seeds = None,
    settings: options.Settings = None,
    backend: Annotated[str, _BACKEND] = "native",
    victim: Annotated[str | None, _VICTIM] = None,
    model: options.OwnModel = None,
    start: Annotated[list[str] | None, _START] = None,
    from_file: Annotated[str | None, _FROM] = None,
    from_holds: Annotated[str | None, _HOLDS] = None,
    target_nodes: threats.TargetNodes = None,
    flips_per_target: threats.FlipsPerTarget = None,
    joint: threats.Joint = False,
    controlled: threats.Controlled = None,
    controlled_budget: threats.ControlledBudget = None,
    local_budget: threats.LocalBudget = None,
    flips: threats.Flips = None,
    min_degree: threats.MinDegree = None,
    feature_budget: threats.FeatureBudget = None,
    feature_change: threats.FeatureChange = None,
    fixed_columns: threats.FixedColumns = None,
    out: options.Out = options.DEFAULT_OUT,
    device: options.Device = "auto",
    threads: options.Threads = None,
    as_json: options.AsJson = None,
    debug: options.Debug = False,
) -> None:
    """Write graphs whose edges or features have been attacked.

    An interrupted metattack or meta-pgd goes on when the same command is run again.
    """
    arguments = dict(locals())
    from graphrobust.cli.output import command

    with command(as_json, debug) as output:
        from graphrobust.cli.attack_plans import adoption, method_run
        from graphrobust.cli.destination import Destination
        from graphrobust.cli.inputs import Source, default_sources, graph_sources, victim_sources
        from graphrobust.cli.parsing import seed_list
        from graphrobust.support.digest import digest
        from graphrobust.support.errors import InputError
        from graphrobust.verdicts.records import Row, graph_fields

        words = threats.threat_words(arguments)
        if from_file is None:
            _refuse({"--from-holds": from_holds}, "without")
            resources = {"backend": backend, "device": device, "threads": threads}
            plan = method_run(method, ratio, threat, settings, start, words, **resources)
        else:
            of_methods = {"--set": settings, "--victim": victim, "--start": start}
            _refuse(of_methods | {"--backend": backend != "native"}, "with")
            plan = adoption(graph, from_file, threat, method, ratio, from_holds, words)
        seeds = seed_list(seed)
        if victim is not None:
            sources = victim_sources(victim, graph, model, seeds)
        elif model is not None:
            raise InputError("--model names a --victim's class. Add that, or leave --model out.")
        else:
            sources = default_sources(seeds) if graph is None else graph_sources(graph, seeds)
        total = len(sources) * len(plan.records)
        destination = Destination(out, ".npz", total)
        # A folder for each command, so that one that ends never removes another's progress.
        inputs = [(source.record.get("graph"), source.seed) for source in sources]
        work = digest(graph, inputs, plan.records, threat, settings, words)
        resume = destination.folder / f".resume-{work[:12]}"

        def results(source: Source) -> Iterator[Row]:
            for attacked in plan.run(source, resume):
                yield {"graph": destination.save_graph(attacked), **graph_fields(attacked)}

        with output.records(total, _table):
            for source in sources:
                planned = [{**source.record, **each} for each in plan.records]
                output.attempt(planned, results(source))
        shutil.rmtree(resume, ignore_errors=True)


def _refuse(flags: Mapping[str, Any], with_or_without: str) -> None:
    from graphrobust.support.errors import InputError

    for flag, value in flags.items():
        if value:
            raise InputError(f"{flag} has no use {with_or_without} --from. Leave it out.")


def _table(records: Sequence[Mapping[str, Any]]) -> Any:
    from graphrobust.cli.tables import stage_table

    rows = [
        {
            **{key: record.get(key) for key in ("edges", "budget", "added", "removed")},
            "targets": record.get("targets"),
            "edits": record.get("edits"),
            "new nodes": record.get("injected") or None,
            "levelled off": record.get("levelled_off"),
            "seconds": record.get("attack_seconds"),
        }
        for record in records
    ]
    return stage_table(records, rows, "graph")
