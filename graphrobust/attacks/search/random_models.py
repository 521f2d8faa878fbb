"""How the search runs a random model, so that it attacks the model and not one draw of its noise.

Two graphs can only be compared at the same draws. Where the noise comes from torch, each draw is
replaced by a typical value, which costs one call. Otherwise a few draws are held fixed and
averaged. Either way the search aims past the decision boundary, by as far as noise moves a margin.
"""

from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from graphrobust.attacks.search.search_space import NO_FLIPS
from graphrobust.attacks.victim import Calls, Victim
from graphrobust.graphs.arcs import arc_keys
from graphrobust.models.base import Model
from graphrobust.models.user import UserModel
from graphrobust.models.user.inputs import Inputs
from graphrobust.training.examination import are_close, are_same
from graphrobust.training.noise import drawn, seeded

_FIRST_DRAW = 1000  # the audit scores on the first few, which must be new to the attack
_ENOUGH_EDGES = 200_000  # to show whether there is noise
_MEASURED_DRAWS = 8
_AVERAGED_DRAWS = 4
_LEVELS = (0.5, 0.999, 0.001)  # for a uniform draw: the last two keep every edge, or drop every one


def steadied(victim: Victim, outputs: np.ndarray, seed: int) -> tuple[Victim, np.ndarray | None]:
    """The victim to search, and its outputs at some draws if it is random. It gave `outputs`."""
    model, device = victim.model, victim.device
    if not isinstance(model, UserModel):
        return victim, None
    whole = victim.prepared(NO_FLIPS)

    @torch.no_grad()
    def draw(number: int, inputs: Inputs = whole) -> Tensor:
        return drawn(model, inputs, _FIRST_DRAW + number, device).float().cpu()

    with suppress(Exception):  # a model may need all of its edges
        if whole.edge_index.shape[1] > 2 * _ENOUGH_EDGES:
            few = whole.at(torch.arange(_ENOUGH_EDGES, device=device))
            if are_same(draw(0, few), draw(1, few)):
                return victim, None
    if are_close(torch.as_tensor(outputs), draw(0)):
        return victim, None
    draws = torch.stack([draw(number) for number in range(_MEASURED_DRAWS)])
    mean, errors = draws.mean(0), {}
    for level in _LEVELS:
        with suppress(Exception), _TypicalValues(level):  # its code may not take such a value
            first, second = draw(0), draw(1)
            if are_close(first, second):
                errors[level] = float((first - mean).square().mean())
    fitting = [level for level in errors if errors[level] <= 2 * float(draws.var(0).mean())]
    calls = _AtTypicalValues(min(fitting, key=errors.__getitem__)) if fitting else _OverDraws(seed)
    return victim.called_by(calls), draws.numpy()


class _TypicalValues(TorchFunctionMode):
    """In it, a draw from torch gives its mean, a uniform one gives `level`, and dropout is off."""

    def __init__(self, level: float) -> None:
        super().__init__()
        self._level = level

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if "dropout" in name:
            return args[0]
        result = func(*args, **kwargs)
        if name in ("rand", "rand_like"):
            return result.fill_(self._level)
        if name in ("randn", "randn_like"):
            return result.zero_()
        return result.copy_(args[0]) if name == "bernoulli" and len(args) == 1 else result


class _AtTypicalValues(Calls):
    def __init__(self, level: float) -> None:
        self._level = level

    def context(self) -> AbstractContextManager[Any]:
        return _TypicalValues(self._level)


class _OverDraws(Calls):
    """The mean over a few draws, which stay the same until `redraw`.

    Noise from a fixed seed falls on places in the list of edges. So each draw has its own order of
    the edges, in which an edge keeps its place from one graph to the next.
    """

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._draws: list[tuple[int, _EdgeOrder]] = []
        self._can_reorder = True
        self.redraw()

    def redraw(self) -> bool:
        seeds = self._rng.integers(2**32, size=_AVERAGED_DRAWS).tolist()
        self._draws = [(seed, _EdgeOrder(seed)) for seed in seeds]
        return True

    def outputs(self, model: Model, prepared: Any) -> Tensor:
        return torch.stack([self._at(model, prepared, *draw) for draw in self._draws]).mean(0)

    def _at(self, model: Model, inputs: Inputs, seed: int, order: "_EdgeOrder") -> Tensor:
        device = inputs.edge_index.device
        with seeded(model, inputs, seed, device):
            if self._can_reorder:
                places = order.of(arc_keys(inputs.edge_index.T.cpu().numpy()))
                with suppress(Exception):
                    return model(inputs.at(torch.as_tensor(places, device=device)))
                self._can_reorder = False  # a layer needs the edges sorted
            return model(inputs)


class _EdgeOrder:
    """A random order of the arcs, which changes as little as it can when they do."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._keys = np.empty(0, np.int64)  # in that order

    def of(self, keys: np.ndarray) -> np.ndarray:
        """The places of these arcs, in the order."""
        distinct, inverse = np.unique(keys, return_inverse=True)
        new = self._rng.permutation(np.setdiff1d(distinct, self._keys, assume_unique=True))
        listed = np.concatenate([self._keys, new])
        stays = np.isin(listed, distinct, assume_unique=True)
        self._keys = listed[: len(distinct)].copy()  # the last ones fill the gaps
        self._keys[~stays[: len(distinct)]] = listed[len(distinct) :][stays[len(distinct) :]]
        return np.argsort(np.argsort(self._keys)[inverse], kind="stable")
