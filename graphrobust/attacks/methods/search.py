import numpy as np

from graphrobust.attacks.search import few
from graphrobust.attacks.search.anneal import Annealer
from graphrobust.attacks.search.fill import fill
from graphrobust.attacks.search.goal import Goal
from graphrobust.attacks.search.ledger import Ledger
from graphrobust.attacks.surrogate import assumed_labels
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.attacks.victim import Victim
from graphrobust.graphs.edges import key_pairs
from graphrobust.support.errors import NotApplicableError, WorkError
from graphrobust.support.progress import track


def search(task: AttackTask, *, passes: int, targets: str) -> Found:
    """Lowers the task's metric with about `passes` forward passes of the model, and no gradient."""
    nodes = task.positions(targets)
    if not len(nodes):
        raise NotApplicableError(
            f"The part of the graph under attack has no {targets} node. Set other targets."
        )
    rng = task.rng()
    with task.running() as device, track(f"search, {task.budget:,} flips", passes) as advance:
        victim = Victim.of(task, device, single_arcs=task.graph.directed)
        clean = victim.outputs(np.empty(0, np.int64))
        if not np.isfinite(clean).all():
            raise WorkError(
                "The model gives values that are not finite. Check its weights and the features."
            )
        goal = Goal(task.metric, nodes, assumed_labels(task, victim.model, device), clean)
        ledger = Ledger(victim, goal, clean, task.budget, advance)
        for start in task.starts:
            ledger.outputs(np.sort(victim.links.keys(np.searchsorted(task.nodes, start))))
        if few.suits(ledger, passes):
            few.try_small_sets(ledger, passes * 3 // 4)
        Annealer(ledger, rng).run(passes)
        levelled_off = ledger.levelled_off()
        fill(ledger, rng)
    return Found(task.nodes[key_pairs(ledger.best, len(task.nodes))], levelled_off)
