"""The public functions that join the layers. Each command is a thin caller of one of them."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Number
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from graphrobust.analysis.homophily import DEFAULT_HOPS
from graphrobust.attacks import attack_entry
from graphrobust.attacks.run import attack_series
from graphrobust.compute.runtime import Runtime
from graphrobust.data.graph import Graph, as_graph, load_graph
from graphrobust.graphs.threat_model import WORDS
from graphrobust.reports.api_results import AuditResult, CertifyResult, RunResult
from graphrobust.reports.formats import formats_for, reserve_report, write_report
from graphrobust.reports.report import Report, artefacts_of
from graphrobust.runner.audit_run import PLOT, Audit
from graphrobust.runner.execution import Resources
from graphrobust.runner.joined_results import checks_of, joined
from graphrobust.runner.results import Results
from graphrobust.runner.spec.benchmark import Benchmark, benchmark_of
from graphrobust.runner.spec.schema import find_spec
from graphrobust.runner.spec_gates import apply_gates, foreseen_misses
from graphrobust.runner.spec_run import Run
from graphrobust.support.digest import digest
from graphrobust.support.errors import InputError
from graphrobust.support.exits import exits_as_failures
from graphrobust.support.files import DEFAULT_OUT, PathLike, readable_name, require_writable
from graphrobust.support.overwriting import guarding_files, reserve
from graphrobust.support.params import Seed, checked
from graphrobust.verdicts.audit_budgets import levels_of
from graphrobust.verdicts.audit_suite import suite_for
from graphrobust.verdicts.certification import CONFIDENCE, RADII, SAMPLES, Certification
from graphrobust.verdicts.gates import Limits
from graphrobust.verdicts.measurement import (
    Scoring,
    measured,
    require_targets_for,
    warn_if_lopsided,
)

if TYPE_CHECKING:
    from torch_geometric.data import Data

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
    feature_budget: int = 0,
    feature_change: float = 1.0,
    fixed_columns: str | Sequence[str] = (),
) -> G:
    """Flip up to ⌊ratio · edges⌋ node pairs of a clean graph. A flip adds or removes an edge.

    Args:
        graph: The clean graph. A PyG `Data` in gives a `Data` out.
        method: An attack's name, 'file.py:function', or your own function.
        ratio: The budget, as a fraction of the edges. On a directed graph `random`, `dice` and
            `search` flip single arcs, and it is a fraction of those. The default, None, leaves
            the budget to the threat model.
        threat: "evasion" or "poisoning". The default is the method's own.
        seed: A whole number that fixes the attack's random choices. The default is the graph's.
        params: The method's settings by name. Those left out keep their default.
        backend: "native" (the default) or "deeprobust".
        victim: A trained model to aim the attack at. By default an attack that needs a model
            trains a surrogate. Poisoning is aimed at its model and settings, and not its weights.
        start: One or more attacked versions of `graph`, within the budget, whose flips `search`
            goes on from. By default it starts from the clean graph.
        resume: A folder in which metattack and meta-pgd keep their progress, to go on from there
            when called again. By default nothing is kept.
        device: "auto" (the default), "cpu" or "cuda".
        threads: The number of CPU threads. The default is torch's.
        target_nodes: The nodes to turn: node numbers, ids, a mask, a file of ids, a class, or
            "nettack", "pro-gnn" or "gab". By default the attack wants all test nodes wrong.
        flips_per_target: Each target's flips: a count, or "degree" (the default without a ratio)
            for its degree plus 2.
        joint: Put all targets' flips on one graph. By default each target has its own copy.
        controlled: The nodes of which every flip must touch one, given as `target_nodes` are but
            for the recipes. By default all.
        controlled_budget: The most flips at each controlled node. By default there is no limit.
        local_budget: The most flips at any node: a count, or as a float a share of its degree.
            By default there is no limit.
        flips: "add", "remove" or "both" (the default).
        min_degree: No removal may leave a node with fewer neighbours. The default is 0.
        feature_budget: The most columns to edit at each controlled node. The default is 0.
        feature_change: How far a number may move, as a share of its column's range in the data.
            The default is 1.
        fixed_columns: The names of the columns that cannot be edited. By default none.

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
    allow_unspent: bool = False,
    hops: Iterable[int] | int = DEFAULT_HOPS,
    device: str = "auto",
    threads: int | None = None,
) -> dict[str, Any]:
    """`evaluate` as the command does it: the whole record, with its warnings and its gates.

    Args:
        trained: The model, from `train` or `load`.
        graph: A `Graph` or a PyG `Data`, clean or attacked.
        metric: What the gates test. By default "accuracy".
        positive: The class for recall, precision and their kin, by name. By default none.
        threshold: The probability from which a node counts as positive. By default it does
            if no class scores higher.
        at_precision: The precision, as a fraction, for `recall_at_precision`. By default none.
        min_accuracy: A gate: the least score in `metric`, as a fraction. By default none.
        max_drop: A gate: the most that the attack may cost, as a fraction. By default none.
        allow_unspent: Let an attack that made under 90% of its flips pass. By default not.
        hops: The walk lengths for homophily, in edges. By default 1 and 2.
        device: "cpu", "cuda" or the default "auto".
        threads: The number of CPU threads. By default all cores.

    Example:
        >>> attacked = graphrobust.attack(graphrobust.generate(nodes=200, phi=0.7), "dice", ratio=1)
        >>> trained = graphrobust.train(attacked, "gcn")
        >>> record = graphrobust.measure(trained, attacked, max_drop=0.01)
        >>> record["method"], record["model"], record["passed"]
        ('dice', 'gcn', False)
    """
    scoring = Scoring.of(metric, positive, threshold, at_precision)
    limits = Limits(scoring.metric, min_accuracy, max_drop, allow_unspent)
    runtime = Runtime(device, threads)
    record = measured(trained, as_graph(graph), scoring, runtime, hops=_listed(hops))
    require_targets_for(metric, "targets" in record)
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
    feature_budget: int = 0,
    feature_change: float = 1.0,
    fixed_columns: str | Sequence[str] = (),
    threat: str = "evasion",
    procedure: str | Callable[..., Any] | None = None,
) -> AuditResult:
    """Find a model's worst score under a suite of attacks: an upper bound on robustness.

    An attack that fails raises `WorkError`, so a result always has all of its evidence.

    Args:
        trained: The model, from `train` or `load`.
        graph: The clean `Graph` or PyG `Data` that it was trained on.
        ratio: The budgets, as fractions of the edges. By default 0.02, 0.05, 0.1 and 0.15,
            unless targets, nodes or features have budgets of their own.
        effort: "quick", "thorough" or the default "standard".
        true_labels: Whether the attacks read the test labels. By default they do.
        attacks: Your own attacks, as names or functions, to join the suite. By default none.
        metric: What the attacks pursue and the gates test. By default "accuracy".
        positive: The class for recall, precision and their kin, by name. By default none.
        threshold: The probability from which a node counts as positive. By default it does
            if no class scores higher.
        at_precision: The precision, as a fraction, for `recall_at_precision`. By default none.
        min_accuracy: A gate: the least score in `metric`, as a fraction. By default none.
        max_drop: A gate: the most that an attack may cost, as a fraction. By default none.
        allow_unspent: Let it pass though no attack made 90% of its flips. By default not.
        seed: The attacks' seed. By default the model's, or with targets the graph's.
        out: The folder in which the audit makes its own. By default "graphrobust-out".
        plot: A .png, .pdf or .svg file for the curves. By default one in that folder.
        jobs: The number of worker processes. By default 1.
        scheduler: The address of a Dask scheduler to use in their place. By default none.
        device: "cpu", "cuda" or the default "auto".
        threads: The number of CPU threads in all. By default all cores.
        min_flips: A gate: no target that was right may turn with fewer flips. By default none.
        target_nodes: The nodes to turn, as for `attack`. By default all test nodes count.
        flips_per_target: One or more budgets for each target: counts, or "degree" for its degree
            plus 2. By default one less than `min_flips`, or else "degree".
        joint: Put all targets' flips on one graph. By default each target has its own copy.
        controlled: The nodes of which every flip must touch one, as for `attack`. By default all.
        controlled_budget: The most flips at each controlled node. By default there is no limit.
        local_budget: The most flips at any node: a count, or as a float a share of its degree.
            By default there is no limit.
        flips: "add", "remove" or "both" (the default).
        min_degree: No removal may leave a node with fewer neighbours. The default is 0.
        feature_budget: The most columns to edit at each controlled node. The default is 0.
        feature_change: How far a number may move, as a share of its column's range in the data.
            The default is 1.
        fixed_columns: The names of the columns that cannot be edited. By default none.
        threat: "poisoning" trains the model afresh on each attacked graph, with its settings and
            new seeds. The default is "evasion".
        procedure: For poisoning, the function that trained a model which came from `load`. By
            default the model's own, or Adam with early stopping.

    Example:
        >>> graph = graphrobust.generate(nodes=100, phi=0.7)
        >>> trained = graphrobust.train(graph, "gcn")
        >>> (worst,) = graphrobust.audit(trained, graph, ratio=0.1, effort="quick")
        >>> worst["accuracy"] < worst["clean_accuracy"], worst["audit_suite"]
        (True, 2)
    """
    words = {word: value for word, value in locals().items() if word in WORDS}
    from graphrobust.reports.figure_files import reserve_plot
    from graphrobust.training.checkpoint import as_trained

    scoring = Scoring.of(metric, positive, threshold, at_precision)
    limits = Limits(scoring.metric, min_accuracy, max_drop, allow_unspent, min_flips)
    require_targets_for(metric, target_nodes is not None)
    levels = levels_of(_listed(ratio), _listed(flips_per_target), words, limits.min_flips)
    own = [attack_entry(each) for each in _listed(attacks)]
    chosen = suite_for(threat, effort, true_labels, own)
    if min_flips is not None and chosen.threat == "poisoning":
        raise InputError("Only an evasion audit counts the fewest flips. Use --min-accuracy.")
    resources = Resources(Runtime(device, threads), jobs, scheduler)
    planned = Audit(chosen, levels, scoring, seed, Path(out), resources, procedure, plot is None)
    if plot is not None:
        reserve_plot(Path(plot))
    findings, folder = planned.of(as_trained(trained), as_graph(graph))
    return AuditResult.of(findings, limits, folder, Path(plot or folder / PLOT))


@exits_as_failures()
@guarding_files()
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
        out: The results folder. By default "graphrobust-out/NAME".
        only: Work only on these datasets, attacks or models, by name. By default on all.
        without: Leave these out of the work. By default none.
        seed: Work on these seeds. By default the spec's.
        shard: "I/N" runs part I of N, and leaves the gates to `report`. By default the whole.
        dry_run: Write nothing, and give each cell's `state`. Your own code runs only to check its
            stored results. A gate that its baseline rules out is missed already. By default false.
        jobs: The number of worker processes. By default 1.
        scheduler: The address of a Dask scheduler to use in their place. By default none.
        device: "cpu", "cuda" or the default "auto".
        threads: The number of CPU threads in all. By default all cores.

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
            seeds=[checked("seed", each, Seed) for each in _listed(seed)],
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
    rows: Iterable[str] | str = (),
    columns: Iterable[str] | str = (),
    datasets: Iterable[str] | str = (),
    metric: str | None = None,
    spread: str | None = None,
    reference: str | None = None,
    names: Mapping[str, Any] | None = None,
    label: str | None = None,
    width: float | None = None,
) -> RunResult:
    """Read stored results, apply their gates, and write tables and figures. It computes nothing.

    As for `report --check`, the result is false if a cell has failed or is missing. The
    arguments from `rows` on outrank the spec's `report` section, and none narrows the gates.

    Args:
        folder: A results folder, or several: a spec's shards, or specs that do not conflict.
        format: What to write: "html", "markdown", "latex", "csv", "junit", "pdf" or "paper". By
            default what the suffix of `out` stands for; for a folder a page and the section's
            formats; and else nothing.
        out: A folder, or one file with the format's suffix. By default the first `folder`.
        spec: A YAML file or a mapping whose `report` section is used. By default the stored one.
        show: The only tables and figures to make, by name or kind. By default all.
        rows: The models to show, in this order. By default all.
        columns: In this order: attacks, alone or with a budget as in "dice 0.4", "clean" and
            "no edges". By default all.
        datasets: The datasets to show, in this order. By default all.
        metric: The metric to show. By default the spec's.
        spread: What follows ±: "sd", "none" or by default "ci", the 95% interval.
        reference: The model to test against each other one. By default none.
        names: Display names, each a text or {"latex": text}. By default the spec's own.
        label: The LaTeX label, numbered from the second table on. By default each one's name.
        width: In inches, of a figure and of the page that a table must fit. By default 5.5.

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
    others = {"metric": metric, "spread": spread, "reference": reference, "names": names}
    source = Path(spec) if isinstance(spec, str | os.PathLike) else spec
    given = {**options, **others, "label": label, "width": width}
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
    radius: Iterable[int] | int = RADII,
    threat: str = "evasion",
    flips: str = "both",
    samples: int = SAMPLES,
    confidence: float = CONFIDENCE,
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
        graph: The clean `Graph` or PyG `Data` that it was trained on.
        radius: Counts of flips. By default 0, 1, 2 and 5.
        threat: "poisoning" is refused unless the certificate holds under it. The default is
            "evasion".
        flips: The flips to certify against: "add", "remove" or the default "both".
        samples: For smoothing, the noisy graphs that bound each probability. By default 10,000.
        confidence: For smoothing, the level of each node's certificate. By default 0.999.
        metric: What the plot shows and the gates test. By default "accuracy".
        positive: The class for recall, precision and their kin, by name. By default none.
        threshold: The share of the votes from which a node counts as positive. By default it does
            if no class has more.
        at_precision: The precision, as a fraction, for `recall_at_precision`. By default none.
        min_accuracy: A gate: the least certified score, as a fraction. By default none.
        max_drop: A gate: the most that it may be below the clean score. By default none.
        radii: A CSV file for each node's prediction and radius. By default none is written.
        plot: A .png, .pdf or .svg file for the curve. By default one in `out`.
        out: The folder for that plot. By default "graphrobust-out".
        device: "cpu", "cuda" or the default "auto".
        threads: The number of CPU threads. By default all cores.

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
    is_several = isinstance(radius, Iterable) and not isinstance(radius, str)
    listed: Any = radius if is_several else [radius]
    asked = Certification(list(listed), samples, confidence, threat, flips)
    info = as_trained(trained).info
    content = digest(trained.digest, vars(asked), vars(scoring))
    name = readable_name(["certificate", info.dataset, info.model], content)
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
