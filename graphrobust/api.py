"""The public functions that join the layers.

Their options are declared in `support/options.py` and `graphs/threat_model.py`. The package adds
each one's help to the docstring, so those here explain only what is particular to Python.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Number
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from graphrobust.attacks import attack_entry
from graphrobust.attacks.run import attack_series
from graphrobust.compute.runtime import Runtime
from graphrobust.data.graph import Graph, as_graph, load_graph
from graphrobust.graphs.threat_model import WORDS
from graphrobust.reports.api_results import AuditResult, CertifyResult, RemedyResult, RunResult
from graphrobust.reports.formats import formats_for, reserve_report, write_report
from graphrobust.reports.report import Report, artefacts_of
from graphrobust.runner.audit_run import PLOT, Audit
from graphrobust.runner.execution import Resources
from graphrobust.runner.joined_results import checks_of, joined
from graphrobust.runner.results import Results
from graphrobust.runner.spec.benchmark import Benchmark, benchmark_of
from graphrobust.runner.spec.schema import KEYS, find_spec
from graphrobust.runner.spec_gates import apply_gates, foreseen_misses
from graphrobust.runner.spec_run import Run
from graphrobust.support.cache_keys import cache_key
from graphrobust.support.errors import InputError, choose
from graphrobust.support.exits import exits_as_failures
from graphrobust.support.files import PathLike, readable_name, require_writable
from graphrobust.support.option_names import spelt_as
from graphrobust.support.options import (
    CONFIDENCE,
    DEFAULT_OUT,
    HOPS,
    RADIUS,
    REMEDY_OUT,
    SAMPLES,
    SCORING,
    SEED,
)
from graphrobust.support.overwriting import guarding_files, reserve
from graphrobust.verdicts.audit_budgets import levels_of
from graphrobust.verdicts.audit_suite import suite_for
from graphrobust.verdicts.certification import Certification
from graphrobust.verdicts.gates import Limits
from graphrobust.verdicts.measurement import (
    Scoring,
    examined_evaluation,
    measured,
    require_targets_for,
    warn_if_lopsided,
)

if TYPE_CHECKING:
    from torch_geometric.data import Data

    from graphrobust.analysis.evaluation import Evaluation
    from graphrobust.training.checkpoint import TrainedModel

G = TypeVar("G", Graph, "Data")
Attack = str | Callable[..., Any]

_ALWAYS = ("csv", "html")  # what every run writes, the page last


def load(path: PathLike, *, model: Any = None) -> Any:
    """Open a `.safetensors` file as a `TrainedModel`, and any other as a `Graph`.

    Args:
        path: A file that `save`, or a command, wrote.
        model: For a checkpoint of your own model: its name, class or module, without which it
            cannot be run. By default none, since a file must not choose the code that runs.

    Example:
        >>> graphrobust.generate(nodes=100).save("graph.npz")
        >>> graphrobust.load("graph.npz").num_nodes
        100
    """
    if Path(path).suffix.lower() == ".safetensors":
        from graphrobust.training.checkpoint import load_checkpoint

        return load_checkpoint(path, model)
    return load_graph(path)


def attack(
    graph: G,
    method: str | Callable[..., Any],
    *,
    ratio: float | None = None,
    threat: str | None = None,
    seed: int | None = None,
    params: Mapping[str, Any] | None = None,
    backend: str = "native",
    victim: "TrainedModel | None" = None,
    start: "Graph | Data | Sequence[Graph | Data] | None" = None,
    resume: PathLike | None = None,
    device: str = "auto",
    threads: int | None = None,
    target_nodes: Any = None,
    flips_per_target: int | str | None = None,
    joint: bool = False,
    controlled: Any = None,
    controlled_budget: int | None = None,
    local_budget: int | float | None = None,
    flips: str = "both",
    min_degree: int = 0,
    relations: str | Sequence[str | tuple[str, str, str]] = (),
    feature_budget: int = 0,
    feature_change: float = 1.0,
    fixed_columns: str | Sequence[str] = (),
    controlled_direction: str = "both",
    new_nodes: int = 0,
    new_node_degree: int | None = None,
    new_nodes_only: bool = False,
    feature_range: str | Sequence[float] | None = None,
    edge_values: str | Sequence[str] | Mapping[str, Any] = (),
    keep_connected: bool = False,
    keep_valence: bool = False,
    label_budget: int | float | None = None,
) -> G:
    """Flip up to ⌊ratio · edges⌋ node pairs of a clean graph. A flip adds or removes an edge.

    Args:
        graph: The clean graph. A PyG `Data` or `HeteroData` comes back in the same form.
        method: An attack's name, 'file.py:function', or your own function.
        start: One or more attacked versions of `graph`, within the budget, whose flips `search`
            goes on from. By default it starts from the clean graph.
        resume: A folder in which metattack and meta-pgd keep their progress, to go on from there
            when called again. By default nothing is kept.

    Returns:
        The attacked graph. Its `perturbation` holds the flips and says how they were made.

    Example:
        >>> graph = graphrobust.generate(nodes=100, features=8, seed=1)
        >>> attacked = graphrobust.attack(graph, "dice", ratio=0.1)
        >>> len(attacked.perturbation.flips) == graph.num_edges // 10
        True
        >>> attacked.threat
        'evasion'
    """
    words = {word: value for word, value in locals().items() if word in WORDS}
    (attacked,) = attack_series(
        as_graph(graph),
        method,
        [ratio],
        threat=threat,
        seed=seed,
        params=params,
        backend=backend,
        victim=victim,
        start=start,
        resume=resume,
        device=device,
        threads=threads,
        threat_model=words,
    )
    return attacked if isinstance(graph, Graph) else attacked.to_pyg()


def evaluate(
    trained: "TrainedModel",
    graph: "Graph | Data",
    *,
    hops: Iterable[int] | int = HOPS.default,
    positive: str | int | None = None,
    threshold: float | None = None,
    at_precision: float | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> "Evaluation":
    """Test a model on the graph that it was trained on, or on an evasion attack on that graph.

    The model is examined first. One that does not see the attack, as when it keeps an earlier
    graph, raises `NotApplicableError`, which names the slip and its remedy.

    Args:
        trained: The model, from `train` or `load`.
        graph: A `Graph`, or a PyG `Data` or `HeteroData`, clean or attacked.

    Example:
        >>> attacked = graphrobust.attack(graphrobust.generate(nodes=200, phi=0.7), "dice", ratio=1)
        >>> result = graphrobust.evaluate(graphrobust.train(attacked, "gcn"), attacked, positive=1)
        >>> result.accuracy < result.clean_accuracy, result.recall < result.clean_recall
        (True, True)
    """
    options = {"positive": positive, "threshold": threshold, "at_precision": at_precision}
    return examined_evaluation(
        trained, as_graph(graph), Runtime(device, threads), hops=hops, **options
    )


@exits_as_failures()
def measure(
    trained: "TrainedModel",
    graph: "Graph | Data",
    *,
    metric: str = "accuracy",
    positive: str | int | None = None,
    threshold: float | None = None,
    at_precision: float | None = None,
    min_accuracy: float | None = None,
    max_drop: float | None = None,
    max_attack_success_rate: float | None = None,
    allow_unspent: bool = False,
    hops: Iterable[int] | int = HOPS.default,
    device: str = "auto",
    threads: int | None = None,
) -> dict[str, Any]:
    """`evaluate` as the command does it: the whole record, with its warnings and its gates.

    Args:
        trained: The model, from `train` or `load`.
        graph: A `Graph`, or a PyG `Data` or `HeteroData`, clean or attacked.

    Example:
        >>> attacked = graphrobust.attack(graphrobust.generate(nodes=200, phi=0.7), "dice", ratio=1)
        >>> trained = graphrobust.train(attacked, "gcn")
        >>> record = graphrobust.measure(trained, attacked, max_drop=0.01)
        >>> record["method"], record["model"], record["passed"]
        ('dice', 'gcn', False)
    """
    scoring = Scoring.of(metric, positive, threshold, at_precision)
    limits = Limits(
        scoring.metric,
        min_accuracy,
        max_drop,
        allow_unspent,
        max_attack_success_rate=max_attack_success_rate,
    )
    runtime = Runtime(device, threads)
    record = measured(trained, as_graph(graph), scoring, runtime, hops=_listed(hops))
    require_targets_for(metric, bool(record.targets))
    warn_if_lopsided(record, scoring.metric)
    return limits.applied(record).to_dict()


@exits_as_failures()
@guarding_files()
def audit(
    trained: "TrainedModel",
    graph: "Graph | Data",
    *,
    ratio: Iterable[float] | float | None = None,
    effort: str | None = None,
    true_labels: bool | None = None,
    attacks: Iterable[Attack] | Attack = (),
    metric: str = "accuracy",
    positive: str | int | None = None,
    threshold: float | None = None,
    at_precision: float | None = None,
    min_accuracy: float | None = None,
    max_drop: float | None = None,
    allow_unspent: bool = False,
    seed: int | None = None,
    out: PathLike = DEFAULT_OUT,
    plot: PathLike | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    device: str = "auto",
    threads: int | None = None,
    min_flips: int | None = None,
    target_nodes: Any = None,
    flips_per_target: Iterable[int | str] | int | str | None = None,
    joint: bool = False,
    controlled: Any = None,
    controlled_budget: int | None = None,
    local_budget: int | float | None = None,
    flips: str = "both",
    min_degree: int = 0,
    relations: str | Sequence[str | tuple[str, str, str]] = (),
    feature_budget: int = 0,
    feature_change: float = 1.0,
    fixed_columns: str | Sequence[str] = (),
    controlled_direction: str = "both",
    new_nodes: int = 0,
    new_node_degree: int | None = None,
    new_nodes_only: bool = False,
    feature_range: str | Sequence[float] | None = None,
    edge_values: str | Sequence[str] | Mapping[str, Any] = (),
    keep_connected: bool = False,
    keep_valence: bool = False,
    label_budget: int | float | None = None,
    threat: str = "evasion",
    procedure: str | Callable[..., Any] | None = None,
    time_limit: float | None = None,
) -> AuditResult:
    """Find a model's worst score under a suite of attacks: an upper bound on robustness.

    An attack that fails raises `WorkError`, so a result always has all of its evidence.

    Args:
        trained: The model, from `train` or `load`.
        graph: The clean `Graph`, `Data` or `HeteroData` that it was trained on.
        attacks: Your own attacks, as names or functions, to join the suite. By default none.

    Example:
        >>> graph = graphrobust.generate(nodes=100, phi=0.7)
        >>> trained = graphrobust.train(graph, "gcn")
        >>> (worst,) = graphrobust.audit(trained, graph, ratio=0.1, effort="quick")
        >>> worst["accuracy"] < worst["clean_accuracy"], worst["audit_suite"]
        (True, 3)
    """
    options = dict(locals())
    from graphrobust.training.checkpoint import as_trained

    graph = as_graph(graph)
    planned = _planned_audit(options, graph)
    findings, folder = planned.of(as_trained(trained), graph)
    return AuditResult.of(findings, planned.limits, folder, Path(plot or folder / PLOT))


@exits_as_failures()
@guarding_files()
def remedy(
    trained: "TrainedModel",
    graph: "Graph | Data",
    *,
    ratio: Iterable[float] | float | None = None,
    metric: str = "accuracy",
    positive: str | int | None = None,
    threshold: float | None = None,
    at_precision: float | None = None,
    min_accuracy: float | None = None,
    max_drop: float | None = None,
    min_flips: int | None = None,
    allow_unspent: bool = False,
    only: Iterable[str] | str = (),
    time_limit: float | None = None,
    effort: str | None = None,
    true_labels: bool | None = None,
    attacks: Iterable[Attack] | Attack = (),
    threat: str = "evasion",
    seed: int | None = None,
    out: PathLike = REMEDY_OUT,
    plot: PathLike | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    device: str = "auto",
    threads: int | None = None,
    **threat_model: Any,
) -> RemedyResult:
    """Find the model that holds up best under a threat model, audit it, and write it to `out`.

    The candidates are trained without the test nodes and compared on the validation nodes.

    Args:
        trained: The model that is to be replaced, from `train` or `load`.
        graph: The clean `Graph`, `Data` or `HeteroData` that it was trained on.
        attacks: Your own attacks, as names or functions, to join the audits. By default none.
        **threat_model: What the attacker may do, in the arguments of `audit`: `controlled`,
            `flips` and the others. By default it may flip any pair.

    Example:
        >>> graph = graphrobust.generate(nodes=60, features=4, split="40/30/30")
        >>> trained = graphrobust.train(graph, "gcn")
        >>> result = graphrobust.remedy(trained, graph, ratio=0.1, effort="quick", only="mlp")
        >>> [row["name"] for row in result[0]["candidates"]]
        ['mlp', 'no-edges']
    """
    options = {**locals(), **{choose("argument", k, WORDS): v for k, v in threat_model.items()}}
    from graphrobust.runner.remedy_run import choose_and_audit
    from graphrobust.training.checkpoint import as_trained
    from graphrobust.training.shipping import reserve_shipping, ship

    clean = as_graph(graph)
    planned = _planned_audit(options, clean)
    reserve_shipping(Path(out))
    chosen = choose_and_audit(planned, as_trained(trained), clean, _listed(only))
    figure = Path(plot or chosen.folder / PLOT)
    audited = AuditResult.of(chosen.findings, planned.limits, chosen.folder, figure)
    return RemedyResult.of(chosen, audited, *ship(chosen.trained, clean, Path(out)))


def _planned_audit(given: Mapping[str, Any], graph: Graph) -> Audit:
    """From the arguments of `audit`."""
    from graphrobust.reports.figure_files import reserve_plot

    words = {word: value for word, value in given.items() if word in WORDS}
    scoring = Scoring.of(**{option.name: given[option.name] for option in SCORING})
    gates = ("min_accuracy", "max_drop", "allow_unspent", "min_flips")
    limits = Limits(scoring.metric, **{name: given[name] for name in gates})
    require_targets_for(given["metric"], words.get("target_nodes") is not None)
    counts = _listed(words.get("flips_per_target"))
    levels = levels_of(
        _listed(given["ratio"]), counts, words, limits.min_flips, graph.task == "graph"
    )
    own = [attack_entry(each) for each in _listed(given["attacks"])]
    suite = suite_for(given["threat"], given["effort"], given["true_labels"], own)
    if limits.min_flips is not None and suite.threat == "poisoning":
        raise InputError("Only an evasion audit counts the fewest flips. Use --min-accuracy.")
    runtime = Runtime(given["device"], given["threads"])
    resources = Resources(runtime, given["jobs"], given["scheduler"])
    if given["plot"] is not None:
        reserve_plot(Path(given["plot"]))
    return Audit(
        suite,
        levels,
        scoring,
        given["seed"],
        Path(given["out"]),
        resources,
        given.get("procedure"),
        given["plot"] is None,
        limits,
        given["time_limit"],
    )


@exits_as_failures()
@guarding_files()
@spelt_as(KEYS)
def run(
    spec: PathLike | Mapping[str, Any],
    *,
    out: PathLike | None = None,
    only: Iterable[str] | str = (),
    without: Iterable[str] | str = (),
    seed: Iterable[int] | int = (),
    shard: str | None = None,
    dry_run: bool = False,
    jobs: int = 1,
    scheduler: str | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> RunResult:
    """Run a benchmark, and write its results and its report. A second call resumes it.

    A cell that fails stops nothing else and raises nothing: the result is then false.

    Args:
        spec: A YAML file, a packaged spec's name, or a mapping with a spec's keys. In a mapping
            a model, procedure or attack may be the class or function, and a dataset a graph.

    Example:
        >>> spec = {
        ...     "datasets": {"dataset": "csbm", "nodes": 100},
        ...     "attacks": {"method": "dice", "ratio": 0.5},
        ...     "models": "gcn",
        ... }
        >>> [(r["method"], r["status"]) for r in graphrobust.run(spec, out="results")]
        [(None, 'ok'), ('dice', 'ok')]
    """
    resources = Resources(Runtime(device, threads), jobs, scheduler)
    with _benchmark(spec) as benchmark:
        planned = Run.of(
            benchmark,
            None if out is None else Path(out),
            only=_listed(only),
            without=_listed(without),
            seeds=[SEED.check(each) for each in _listed(seed)],
            shard=shard,
        )
        unmeasured = Results.of(planned.manifest, [], planned.store.folder)
        with benchmark.file.at("report"):  # its choices are checked before any work
            artefacts = artefacts_of(unmeasured)
        asked = artefacts.section.formats if shard is None else []
        kinds = [*(kind for kind in asked if kind not in (*_ALWAYS, "table")), *_ALWAYS]
        reserve_report(artefacts, kinds, planned.store.folder)
        if dry_run:
            gated = [] if shard else [cell.identity for cell in planned.cells if not cell.skipped]
            misses = foreseen_misses(unmeasured, gated, benchmark.scoring.options)
            return RunResult.of_plan(planned, planned.states(resources), misses)
        results = planned.execute(resources)
    made = Report(artefacts_of(results), apply_gates(results) if shard is None else None)
    kinds = [kind for kind in kinds if kind != "pdf" or made.charts]
    with planned.store.locked():
        files = write_report(made, kinds, results.folder)
    return RunResult.of_run(made, planned, files)


@guarding_files()
def report(
    folder: Iterable[PathLike] | PathLike,
    *,
    format: Iterable[str] | str = (),
    out: PathLike | None = None,
    spec: PathLike | Mapping[str, Any] | None = None,
    show: Iterable[str] | str = (),
    compare: str | None = None,
    rows: Iterable[str] | str = (),
    columns: Iterable[str] | str = (),
    datasets: Iterable[str] | str = (),
    measures: Iterable[str] | str = (),
    metric: str | None = None,
    spread: str | None = None,
    bold: str | None = None,
    reference: str | None = None,
    names: Mapping[str, Any] | None = None,
    label: str | None = None,
    width: float | None = None,
) -> RunResult:
    """Read stored results, apply their gates, and write tables and figures. It computes nothing.

    As for `report --check`, the result is false if a cell has failed or is missing. The
    arguments from `compare` on outrank the spec's `report` section, and none narrows the gates.

    Args:
        folder: A results folder, or several: a spec's shards, or specs that do not conflict.
        format: What to write: "html", "markdown", "latex", "csv", "junit", "pdf" or "paper". By
            default what the suffix of `out` stands for; for a folder a page and the section's
            formats; and else nothing.
        out: A folder, or one file with the format's suffix. By default the first `folder`.
        spec: A YAML file or a mapping whose `report` section is used. By default the stored one.
        names: Display names, each a text or {"latex": text}. By default the spec's own.

    Example:
        >>> spec = {"datasets": {"dataset": "csbm", "nodes": 100}, "models": "mlp"}
        >>> _ = graphrobust.run(spec, out="results")
        >>> [file.name for file in graphrobust.report("results", format="latex").files]
        ['tables.tex']
        >>> print(graphrobust.report("results", names={"mlp": "Floor"}, show="scores"))
        # benchmark...| Floor |...
    """
    folders = [Path(each) for each in _listed(folder)]
    if not folders:
        raise InputError("There is no folder to report. Name one that `run` wrote.")
    destination = None if out is None else Path(out)
    results = joined(folders)
    options = {"rows": _listed(rows), "columns": _listed(columns), "datasets": _listed(datasets)}
    options["measures"] = _listed(measures)
    others = {"metric": metric, "spread": spread, "reference": reference, "names": names}
    source = Path(spec) if isinstance(spec, str | os.PathLike) else spec
    given = {**options, **others, "compare": compare, "bold": bold, "label": label, "width": width}
    artefacts = artefacts_of(results, source, given, _listed(show))
    kinds = formats_for(_listed(format), destination, artefacts.section.formats)
    made = Report(artefacts, checks_of(results))
    return RunResult.of_report(made, write_report(made, kinds, destination or folders[0]))


@exits_as_failures()
@guarding_files()
def certify(
    trained: "TrainedModel",
    graph: "Graph | Data",
    *,
    radius: Iterable[int] | int = RADIUS.default,
    threat: str = "evasion",
    flips: str = "both",
    samples: int = SAMPLES.default,
    confidence: float = CONFIDENCE.default,
    metric: str = "accuracy",
    positive: str | int | None = None,
    threshold: float | None = None,
    at_precision: float | None = None,
    min_accuracy: float | None = None,
    max_drop: float | None = None,
    radii: PathLike | None = None,
    plot: PathLike | None = None,
    out: PathLike = DEFAULT_OUT,
    device: str = "auto",
    threads: int | None = None,
) -> CertifyResult:
    """Bound a voting or smoothed model's score from below, against every attack within a radius.

    Args:
        trained: The model, from `train` with `harden="vote"` or `harden="smooth"`.
        graph: The clean `Graph`, `Data` or `HeteroData` that it was trained on.

    Example:
        >>> graph = graphrobust.generate(nodes=100, features=16)
        >>> trained = graphrobust.train(graph, "gcn", harden="vote", params={"parts": 5})
        >>> result = graphrobust.certify(trained, graph, radius=[1, 3])
        >>> [(record["radius"], record["certified_accuracy"] > 0) for record in result]
        [(1, True), (3, False)]
    """
    from graphrobust.reports.figure_files import reserve_plot
    from graphrobust.training.checkpoint import as_trained

    require_targets_for(metric, has_targets=False)
    scoring = Scoring.of(metric, positive, threshold, at_precision)
    limits = Limits(scoring.metric, min_accuracy, max_drop)
    asked = Certification(_listed(radius), samples, confidence, threat, flips)
    info = as_trained(trained).info
    words = ["certificate", info.dataset, info.model]
    name = readable_name(words, cache_key(trained, asked, scoring))
    figure = Path(plot or Path(out) / f"{name}.png")
    reserve_plot(figure)
    if radii:
        require_writable(Path(radii).parent)
        reserve(figure, radii)
    certified = asked.of(trained, as_graph(graph), scoring, Runtime(device, threads))
    warn_if_lopsided(certified.records[0], scoring.metric)
    return CertifyResult.of(certified, limits, figure, Path(radii) if radii else None)


@contextmanager
def _benchmark(spec: PathLike | Mapping[str, Any]) -> Iterator[Benchmark]:
    if isinstance(spec, str | os.PathLike):
        yield Benchmark.read(find_spec(os.fspath(spec)))
    elif isinstance(spec, Mapping):
        with tempfile.TemporaryDirectory(prefix="graphrobust-") as scratch:
            yield benchmark_of(spec, Path(scratch))
    else:
        raise InputError(f"A spec is a path, a name or a mapping, not a {type(spec).__name__}.")


def _listed(given: Any) -> list[Any]:
    """One value needs no list around it."""
    is_one = isinstance(given, str | os.PathLike | Number) or callable(given)
    return [given] if is_one else list(() if given is None else given)
