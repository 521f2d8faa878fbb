"""MinMax (Xu et al., IJCAI 2019): poisoning by PGD against a model that keeps training."""

from graphrobust.attacks.gradient.objective import Objective
from graphrobust.attacks.gradient.projected_ascent import ascend, require_room
from graphrobust.attacks.gradient.taped_adjacency import Taped
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.compute.optim import Adam


def minmax(task: AttackTask, *, loss: str, targets: str, steps: int, step_size: float) -> Found:
    """PGD against a surrogate that trains between the attack's steps."""
    with task.running() as device:
        require_room(task, "minmax", device)
        objective = Objective.of(task, device, targets, loss)
        model = objective.model
        optimizer = Adam(model.parameter_groups(lr=0.01, weight_decay=0.0))

        def retrain(adjacency: Taped) -> None:
            model.train().requires_grad_(True)
            optimizer.minimize(objective(adjacency.untaped()))
            model.eval().requires_grad_(False)

        flips = ascend(task, objective, "minmax", steps, step_size, before_step=retrain)
        return Found(flips, exhausted=bool(task.threat_model.limits))
