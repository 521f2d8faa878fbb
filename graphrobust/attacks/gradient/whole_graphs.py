"""PRBCD and GRBCD on a collection. Each graph has its own block and budget, in shared batches.

Gradients only propose. What a set of flips does is taken from the real model, and a graph that
has turned gets no more.
"""

import inspect
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphrobust.attacks.graph_moves import extended, prefixes
from graphrobust.attacks.graph_victim import Contest, GraphVictim
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.graphs.batches import batch_of, in_batches, with_flips
from graphrobust.graphs.edges import pair_keys
from graphrobust.graphs.views import View
from graphrobust.metrics.losses import NODE_LOSSES
from graphrobust.models.base import tensors_of
from graphrobust.models.user import UserModel
from graphrobust.models.user.predictor import PredictorError
from graphrobust.support.progress import track
from graphrobust.training.examination import are_close

log = logging.getLogger(__name__)

_BLOCK_PER_NODE = 8  # non-edges
_CHECK_EVERY = 10  # steps, after which PRBCD's weights are rounded and its block is drawn anew
_PATIENCE = 4  # checks without a gain, after which a graph is left
_STEP = 0.2  # the most that a weight moves
_CHECKED = 12  # of the moves with the steepest gradient, at each of GRBCD's steps
_BATCH_NODES = 2048  # a block makes a graph many times denser
_PROBED = 16  # graphs that show whether a model has a gradient

# A graph with a block of its moves, and how far each is made: from 0 to 1.
Relaxed = tuple[Contest, np.ndarray, np.ndarray]


def grbcd(
    task: AttackTask, *, loss: str, targets: str, steps: int, block_size: int | None
) -> Found:
    """Each step makes the best flips of a new block, for good."""
    with task.running() as device:
        victim, rng = GraphVictim(task, device), task.rng()
        slopes = _Slopes(victim, loss)
        made = {contest: contest.best for contest in victim.open}
        steps = min(steps, max((contest.moves.budget for contest in made), default=0))
        with track(f"grbcd, {len(made):,} graphs", steps) as advance:
            for left in range(steps, 0, -1):
                going = [each for each in victim.open if len(made[each]) < each.moves.budget]
                blocks = [
                    _block(each, made[each], np.ones(len(made[each])), block_size, rng)
                    for each in going
                ]
                asked = []
                for (contest, block, weights), gains in zip(blocks, slopes.of(blocks), strict=True):
                    moves, base = contest.moves, made[contest]
                    ranked = block[weights == 0][np.argsort(-gains[weights == 0], kind="stable")]
                    share = math.ceil((moves.budget - len(base)) / left)
                    base = moves.taken(ranked, share - 1, base)
                    sets = extended(base, ranked[: 16 * _CHECKED])
                    asked.append((contest, sets[moves.allowed(sets)][:_CHECKED]))
                for (contest, sets), leads in zip(asked, victim.tried(asked), strict=True):
                    made[contest] = sets[leads.argmin()] if len(sets) else made[contest]
                advance(1)
                if task.out_of_time():
                    break
        return victim.found()


def prbcd(
    task: AttackTask,
    *,
    loss: str,
    targets: str,
    steps: int,
    step_size: float | None,
    block_size: int | None,
) -> Found:
    """Projected ascent. A graph's gradient is scaled to one size, however sure the model is."""
    with task.running() as device:
        victim, rng = GraphVictim(task, device), task.rng()
        slopes = _Slopes(victim, loss)
        blocks = [_block(each, each.best, np.empty(0), block_size, rng) for each in victim.open]
        last_gain = dict.fromkeys(victim.open, 0)
        with track(f"prbcd, {len(blocks):,} graphs", steps) as advance:
            for step in range(1, steps + 1):
                blocks = _ascended(blocks, slopes.of(blocks), step_size or _STEP)
                advance(1)
                if step % _CHECK_EVERY and step < steps and not task.out_of_time():
                    continue
                before = {contest: contest.lead for contest, _, _ in blocks}
                victim.tried([(each[0], _rounded(*each)) for each in blocks])
                last_gain |= {each: step for each, lead in before.items() if each.lead < lead}
                blocks = [
                    _block(contest, block[weights > 0], weights[weights > 0], block_size, rng)
                    for contest, block, weights in blocks
                    if not contest.is_turned
                    and step - last_gain[contest] < _PATIENCE * _CHECK_EVERY
                ]
                if not blocks or task.out_of_time():
                    break
        return victim.found()


def gradient_size(task: AttackTask) -> float | None:
    """The largest gradient of a lead by a pair's weight, on a few graphs. None without any."""
    with task.running() as device:
        slopes, blocks = _probe(task, device)
        try:
            gains = np.concatenate([[0.0], *slopes.of(blocks)])
        except PredictorError:
            raise
        except Exception:  # such as a layer that drops edges, to which the weights no longer fit
            log.debug("The model gives no gradient for the edges.", exc_info=True)
            return None
    return float(abs(gains).max()) if slopes.are_real else None


def misreads_absent_edges(task: AttackTask) -> bool:
    """Whether edges of weight 0 change the model, as they do a mean over the neighbours."""
    with task.running() as device:
        slopes, blocks = _probe(task, device)
        batch = batch_of(slopes.victim.seen, np.array([each[0].moves.place for each in blocks]))
        real = torch.as_tensor(slopes.victim.tested.outputs(batch))
        return not are_close(real, slopes.outputs(blocks)[0].detach().cpu())


def _probe(task: AttackTask, device: torch.device) -> tuple["_Slopes", list[Relaxed]]:
    victim = GraphVictim(task, device)
    some = victim.contests[:: len(victim.contests) // _PROBED + 1]
    blocks = [_block(each, each.best, np.empty(0), each.moves.size, task.rng()) for each in some]
    return _Slopes(victim, "margin"), blocks


def _block(
    contest: Contest,
    kept: np.ndarray,
    weights: np.ndarray,
    size: int | None,
    rng: np.random.Generator,
) -> Relaxed:
    """The moves that are `kept`, the removals, and a new draw of additions."""
    moves = contest.moves
    drawn = moves.drawn(size or _BLOCK_PER_NODE * (moves.size + moves.budget), rng)
    new = np.setdiff1d(np.append(moves.usable(moves.edges), drawn), kept)
    return contest, np.append(kept, new), np.append(weights, np.zeros(len(new)))


def _ascended(blocks: list[Relaxed], gains: list[np.ndarray], size: float) -> list[Relaxed]:
    """A step up, and the nearest weights within each graph's budget, found by bisection."""
    if not blocks:
        return []
    counts = [len(each) for each in gains]
    owners = np.repeat(np.arange(len(blocks)), counts)
    steps = [size * each / max(each.max(initial=0), 1e-30) for each in gains]
    values = np.concatenate([each[2] for each in blocks]) + np.concatenate(steps)
    budgets = np.array([each[0].moves.budget for each in blocks])
    positive = np.flatnonzero(values > 0)
    low, high = np.zeros(len(blocks)), np.full(len(blocks), 1 + size)
    for _ in range(14):
        middle = (low + high) / 2
        clipped = (values[positive] - middle[owners[positive]]).clip(0, 1)
        is_over = np.bincount(owners[positive], clipped, len(blocks)) > budgets
        low, high = np.where(is_over, middle, low), np.where(is_over, high, middle)
    weights = np.split((values - high[owners]).clip(0, 1), np.cumsum(counts)[:-1])
    return [(*each[:2], own) for each, own in zip(blocks, weights, strict=True)]


def _rounded(contest: Contest, block: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The heaviest moves, their beginnings, and a few other choices for the last one."""
    moves, ranked = contest.moves, block[np.argsort(-weights, kind="stable")]
    heaviest = moves.taken(ranked, moves.budget)
    if not len(heaviest):
        return prefixes(heaviest)
    others = extended(heaviest[:-1], ranked[: len(heaviest) + _CHECKED])
    sets = np.vstack([prefixes(heaviest), others])
    return sets[moves.allowed(sets)]


class _Slopes:
    """The gradients of each graph's loss by the weights of its moves.

    `are_real` stays true while the model gives finite ones. Otherwise they are 0.
    """

    def __init__(self, victim: GraphVictim, loss: str) -> None:
        self.victim = victim
        self.are_real = True
        self._loss = loss
        self._model = victim.tested.frozen()
        if isinstance(self._model, UserModel):  # its layers must run as they are written
            self._model.needs_dense = dict.fromkeys((True, False), True)

    def of(self, blocks: Sequence[Relaxed]) -> list[np.ndarray]:
        found: list[np.ndarray] = []
        for part in in_batches(np.array([each[0].moves.size for each in blocks]), _BATCH_NODES):
            own = [blocks[place] for place in part]
            with torch.enable_grad():
                outputs, weights = self.outputs(own)
                loss = self._summed_loss(outputs, np.array([each[0].label for each in own]))
            gradient = (
                torch.autograd.grad(loss, weights, allow_unused=True)[0]
                if loss.requires_grad
                else None
            )
            if gradient is None or not gradient.isfinite().all():
                self.are_real, gradient = False, torch.zeros_like(weights)
            found += np.split(
                gradient.cpu().numpy(), np.cumsum([len(each[1]) for each in own])[:-1]
            )
        return found

    def _summed_loss(self, outputs: Tensor, labels: np.ndarray) -> Tensor:
        """Each graph's direction is all that counts, and the lead's neither saturates nor stops."""
        if self._loss.endswith("margin"):
            return -self.victim.leads_of(outputs, labels).sum()
        wanted = torch.as_tensor(labels, device=outputs.device)
        return NODE_LOSSES["cross-entropy"](self.victim.logits_of(outputs).double(), wanted).sum()

    def outputs(self, blocks: Sequence[Relaxed]) -> tuple[Tensor, Tensor]:
        """With the weights of all the blocks' moves, by which they are differentiable."""
        device = self.victim.device
        batch = batch_of(self.victim.seen, np.array([each[0].moves.place for each in blocks]))
        assert batch.items
        firsts = zip(blocks, batch.items.starts, strict=False)
        pairs = np.concatenate(
            [contest.moves.ends(block) + first for (contest, block, _), first in firsts]
        )
        removes = np.concatenate([contest.moves.removes(block) for contest, block, _ in blocks])
        weights = torch.tensor(np.concatenate([each[2] for each in blocks]), device=device).float()
        weights.requires_grad_()
        factors = torch.where(torch.as_tensor(removes, device=device), 1 - weights, weights)
        return self._scaled(with_flips(batch, pairs[~removes]), pairs, factors), weights

    def _scaled(self, widened: View, pairs: np.ndarray, factors: Tensor) -> Tensor:
        model, nodes = self._model, len(widened.y)
        keys = np.append(pair_keys(pairs, nodes), nodes**2)  # any other edge has the factor 1
        order = np.argsort(keys)

        def for_each(ends: Tensor) -> Tensor:
            own = pair_keys(ends.T.cpu().numpy().astype(np.int64), nodes)
            places = order[np.searchsorted(keys[order], own)]
            places[keys[places] != own] = len(pairs)
            return torch.cat([factors, factors.new_ones(1)])[
                torch.as_tensor(places, device=ends.device)
            ]

        if not isinstance(model, UserModel):
            x, adjacency = tensors_of(widened, self.victim.device)
            values = for_each(torch.stack([adjacency.pattern.rows, adjacency.pattern.indices]))
            prepare = model.scoring(widened.items).preparer_near(
                adjacency.with_values(values.detach().round())
            )
            return model(prepare(x, adjacency.with_values(values, symmetric=True)))
        inputs = model.prepare_view(widened, self.victim.device)
        values = for_each(inputs.edge_index)
        if model.takes_weights:
            return model(replace(inputs, edge_weight=inputs.weights() * values))
        with _layers_weighted(model.module, values):
            return model(inputs)


@contextmanager
def _layers_weighted(module: nn.Module, factors: Tensor) -> Iterator[None]:
    """Each PyG layer gets the factors as its `edge_weight`, or else multiplies its messages."""
    from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
    from torch_geometric.nn import MessagePassing

    def weigh(layer: MessagePassing, positional: tuple[Any, ...], named: dict[str, Any]) -> Any:
        call = inspect.signature(layer.forward).bind(*positional, **named)
        if "edge_weight" in call.signature.parameters and call.arguments.get("edge_weight") is None:
            call.arguments["edge_weight"] = factors
        else:
            set_masks(layer, factors, call.arguments["edge_index"], apply_sigmoid=False)
        return call.args, call.kwargs

    with ExitStack() as hooks:
        hooks.callback(clear_masks, module)
        for layer in module.modules():
            if isinstance(layer, MessagePassing):
                hooks.enter_context(layer.register_forward_pre_hook(weigh, with_kwargs=True))
        yield
