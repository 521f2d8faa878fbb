"""The cells of an audit: one trained model under the suite, and an MLP as its floor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from graphrobust.analysis.homophily import DEFAULT_HOPS
from graphrobust.attacks import ATTACKS
from graphrobust.attacks.gradient.probe import edge_gradient_size
from graphrobust.attacks.run import budget_of, require_clean
from graphrobust.attacks.task import AttackTask
from graphrobust.experiments.audit import suite
from graphrobust.experiments.execution.cell import CellStep, Measures
from graphrobust.experiments.execution.code import Code
from graphrobust.experiments.execution.steps import (
    AttackStep,
    Fit,
    Product,
    Runtime,
    Step,
    TrainStep,
    component_versions,
    machine,
    stored_name,
)
from graphrobust.experiments.plan import Cell
from graphrobust.experiments.store import Manifest
from graphrobust.graphs.graph import Graph
from graphrobust.graphs.views import visible_nodes
from graphrobust.models import MODELS
from graphrobust.models.entry import UserEntry
from graphrobust.support.errors import InputError
from graphrobust.training.checkpoint import TrainedModel

FLOOR = "mlp floor"


@dataclass(frozen=True, eq=False)
class _SaveStep(Step):
    reads_user_files = True

    path: str
    save: Callable[[Path], None]

    @property
    def outputs(self) -> Sequence[str]:
        return [self.path]

    def run(self, folder: Path, runtime: Runtime) -> None:
        self.save(folder / self.path)


@dataclass(frozen=True)
class Audit:
    """`gradient` is the size of the model's gradient for the edges, if it has one."""

    manifest: Manifest
    cells: list[Cell]
    gradient: float | None


def plan_audit(
    trained: TrainedModel,
    graph: Graph,
    ratios: Sequence[float],
    seed: int,
    runtime: Runtime,
    *,
    true_labels: bool,
) -> Audit:
    entry, dataset = trained.model_entry(), graph.origin.dataset
    require_clean(graph)
    entry.require_threat("evasion")
    trained.require_match(graph)
    if not budget_of(min(ratios), graph):
        raise InputError(
            f"Ratio {min(ratios):g} of {graph.num_edges} edges is less than one flip. Raise --ratio."
        )
    nodes = visible_nodes(graph, "test")
    gradient = edge_gradient_size(
        AttackTask(graph, 0, "evasion", nodes, seed, *runtime, victim=trained)
    )
    all_pairs = not isinstance(entry, UserEntry) and entry.load().linear_in_edges
    attacks = suite.suite(
        len(nodes), all_pairs=all_pairs, adaptive=gradient is not None, true_labels=true_labels
    )

    content = (graph.digest, vars(graph.origin), vars(graph.names))
    clean = _SaveStep(stored_name("graphs", ".npz", [dataset], content), graph.save).product
    saved = _SaveStep(
        stored_name("checkpoints", ".safetensors", [entry.name], trained.digest), trained.save
    )
    audited, mlp = Fit(saved, Code.named(entry.name, Path(), MODELS.__getitem__)), MODELS["mlp"]
    mlp_code = Code(mlp.name, mlp.target)
    floor = Fit(TrainStep(clean, mlp_code, trained.info.seed, {}, [mlp.resolve()]), mlp_code)

    def cell(
        name: str,
        fit: Fit,
        tested: Product,
        attack: suite.SuiteAttack | None = None,
        ratio: float | None = None,
    ) -> Cell:
        step = CellStep(tested, fit, None, Measures(DEFAULT_HOPS))
        identity = {
            "cell": step.key, "dataset_name": dataset, "attack_name": attack and attack.name, "model_name": name,
            "seed": seed, "dataset": dataset, "method": attack and attack.method, "threat": attack and "evasion",
            "aim": attack and attack.aim, "ratio": ratio, "model": fit.code.name,
        }  # fmt: skip
        return Cell(identity, step)

    cells = [cell(entry.name, audited, clean), cell(FLOOR, floor, clean)]
    for attack in attacks:
        method = ATTACKS[attack.method]
        options = {"threat": "evasion", "seed": seed, "params": method.resolve(attack.params)}
        for ratio in ratios:
            victim = audited if attack.aim == "adaptive" else None
            step = AttackStep(clean, Code(method.name, method.target), [ratio], options, victim)
            cells.append(cell(entry.name, audited, step.product, attack, ratio))
    about, identities = f"Audit suite {suite.VERSION}", [each.identity for each in cells]
    manifest = Manifest(
        f"audit of {entry.name}",
        about,
        "accuracy",
        [],
        "",
        component_versions() | machine(),
        identities,
    )
    return Audit(manifest, cells, gradient)
