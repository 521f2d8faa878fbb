"""The fast path: a tensor that stands for the dense features, and is not formed unless it must be.

The operations in `shortcuts` keep it unformed. Any other one gets the dense tensor, and from then
on this tensor is only a name for that one. So no module computes anything else than on dense input.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from graphrobust.models.base import NodeFeatures
from graphrobust.models.own.rows import Rows
from graphrobust.models.own.shortcuts import DESCRIPTIONS, SHORTCUTS, Changed, Operand, Unknown

_MAX_DEPTH = 120  # steps are taken by recursion


@dataclass
class Outcome:
    """Shared by the features and all that is made from them.

    A custom autograd function cannot see the gradient of a step that is yet to be taken. So such
    a step is put off only if the caller `repeats` its work on dense features once any are `formed`.
    """

    repeats: bool = False
    formed: bool = False


class LazyFeatures(Tensor):
    _operand: Operand
    _outcome: Outcome
    _dense: Tensor | None

    @staticmethod
    def of(x: NodeFeatures, outcome: Outcome) -> "LazyFeatures":
        values = x if isinstance(x, Tensor) else x.values
        like = values.new_empty(0, x.shape[1])
        return LazyFeatures(Operand(Rows(x.shape[0], x), like), outcome)

    def __new__(cls, operand: Operand, outcome: Outcome) -> "LazyFeatures":
        like = operand.like
        lazy = Tensor._make_wrapper_subclass(
            cls, operand.shape, dtype=like.dtype, device=like.device
        )
        lazy._operand = operand
        lazy._outcome = outcome
        lazy._dense = None
        return lazy

    def _formed(self) -> Tensor:
        if self._dense is None:
            rows = self._operand.rows
            self._dense = rows.dense(self._operand.like)
            self._outcome.formed |= rows.stored is not None or rows.step is not None
        return self._dense

    def _as_operand(self) -> Operand:
        rows = self._operand.rows
        cut_off = rows.needs_grad and not torch.is_grad_enabled()  # as in such a function
        if self._dense is not None or cut_off or rows.depth > _MAX_DEPTH:
            raise Unknown
        return self._operand

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        first = next((each for each in args if isinstance(each, cls)), None)
        if func in DESCRIPTIONS and first is not None and first._dense is None:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if func in SHORTCUTS and first is not None:
            with suppress(Unknown, RuntimeError):  # the latter from within torch.func, for one
                return first._shortcut(SHORTCUTS[func], args, kwargs)
        return _on_dense(func, args, kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Reached from TorchScript and other code that passes `__torch_function__` by."""
        return _on_dense(func, args, kwargs or {})

    def _shortcut(self, shortcut: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if any(isinstance(each, LazyFeatures) for each in kwargs.values()):
            raise Unknown
        operands = [each._as_operand() if isinstance(each, LazyFeatures) else each for each in args]
        result = shortcut(*operands, **kwargs)
        rows = result.rows if isinstance(result, Changed) else result
        if isinstance(rows, Rows) and rows.needs_grad and not self._outcome.repeats:
            raise Unknown
        if isinstance(result, Changed):
            self._operand = Operand(result.rows, self._operand.like)
            return self
        if isinstance(result, Rows):
            return LazyFeatures(Operand(result, self._operand.like), self._outcome)
        return result


def _on_dense(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    args, kwargs = tree_map_only(LazyFeatures, LazyFeatures._formed, (args, kwargs))
    return func(*args, **kwargs)


def stored_features(x: Tensor) -> NodeFeatures:
    """`x` as a built-in model takes it."""
    if not isinstance(x, LazyFeatures):
        return x
    stored = x._operand.rows.stored
    return x._formed() if stored is None or x._dense is not None else stored
