"""Refusing an aimed poisoning attack that will not fit, before anything is trained."""

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.parameter import is_lazy

from graphrobust.attacks.meta.linear import LinearVictim
from graphrobust.attacks.meta.replica import Replica, training_view
from graphrobust.attacks.task import AttackTask
from graphrobust.models.base import tensors_of
from graphrobust.support.memory import require_memory


def require_room(task: AttackTask, replica: Replica, epochs: int, block_size: int) -> None:
    """An epoch's need is measured on the clean graph, and scaled up to the block."""
    model = replica.untrained(replica.seed)
    x, clean = tensors_of(task.view, replica.device)
    saved: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided and type(tensor) is Tensor:
            saved[tensor.data_ptr()] = tensor.numel() * tensor.element_size()
        return tensor.detach()

    nodes, edges = len(task.nodes), len(clean.values) // 2
    pairs = edges + min(block_size + 20 * task.budget, nodes**2 // 2)
    weights = sum(each.nbytes for each in model.parameters() if not is_lazy(each))
    varying = clean.with_values(clean.values.clone().requires_grad_(), symmetric=True)
    with saved_tensors_hooks(note, lambda tensor: tensor):
        model.eval()(model.preparer_near(clean)(x, varying))
    an_epoch = 6 * sum(saved.values()) * (pairs + nodes) / (edges + nodes)
    require_memory(
        an_epoch + (3 * epochs + 12) * weights + 200 * pairs,
        f"meta-pgd on {nodes:,} nodes",
        "Set a smaller block_size or fewer epochs, or use metattack or prbcd instead.",
        replica.device,
    )


def require_room_for_linear(task: AttackTask, device: torch.device) -> None:
    seen = training_view(task)
    require_memory(
        LinearVictim.bytes_needed(seen) + 200 * task.graph.num_edges,
        f"metattack on {len(task.nodes):,} nodes, {len(seen.targets):,} of them for training,",
        "Use meta-pgd or prbcd instead.",
        device,
    )
