"""The fast path: a tensor that stands for the dense features, and is formed only if it must be.

Dropout, a product and message passing have shortcuts, which keep it unformed. Any other operation
gets the dense tensor, and from then on this tensor is only a name for that one. So no module
computes anything else than on dense input.

A shortcut has its torch function's arguments, with an `Operand` for each lazy tensor, and raises
`Unknown` for any case that it does not cover.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from graphrobust.compute.sparse import SparseMatrix
from graphrobust.models.base import NodeFeatures, as_dense

_MAX_DEPTH = 120  # steps are taken by recursion


@dataclass(frozen=True, eq=False)
class Rows:
    """A matrix that is known by how it was made from the features, row by row.

    It is the `stored` features, or `step(*parts, *operands)`, or with neither of them all zeros.
    Picking, scaling and summing rows all commute with a product from the right. So `M @ W` is found
    by multiplying the stored features by W first, and taking the same steps on the thin result.
    """

    height: int
    stored: NodeFeatures | None = None
    step: Callable[..., Tensor] | None = None
    parts: tuple["Rows", ...] = ()
    operands: tuple[Any, ...] = ()
    depth: int = 0
    needs_grad: bool = False

    @staticmethod
    def made_by(
        step: Callable[..., Tensor], height: int, parts: list["Rows"], *operands: Any
    ) -> "Rows":
        # Copies, because the caller may change an operand in place before the step is taken.
        kept = tuple(each.clone() if isinstance(each, Tensor) else each for each in operands)
        needs_grad = any(part.needs_grad for part in parts) or any(
            isinstance(each, Tensor) and each.requires_grad for each in kept
        )
        depth = 1 + max(part.depth for part in parts)
        return Rows(height, None, step, tuple(parts), kept, depth, needs_grad)

    def times(self, weight: Tensor) -> Tensor:
        def product(stored: NodeFeatures) -> Tensor:
            if isinstance(stored, Tensor):
                return stored @ weight
            return sparse_product(stored, weight)

        return self._evaluate(product, weight, {})

    def dense(self, like: Tensor) -> Tensor:
        """A tensor of its own. `like` has the width, type and device."""

        def copy(stored: NodeFeatures) -> Tensor:
            return stored.clone() if isinstance(stored, Tensor) else as_dense(stored)

        with torch.set_grad_enabled(self.needs_grad):
            return self._evaluate(copy, like, {})

    def _evaluate(
        self, leaf: Callable[[NodeFeatures], Tensor], like: Tensor, done: dict["Rows", Tensor]
    ) -> Tensor:
        if self in done:
            return done[self]
        if self.step is not None:
            parts = [part._evaluate(leaf, like, done) for part in self.parts]
            done[self] = self.step(*parts, *self.operands)
        elif self.stored is not None:
            done[self] = leaf(self.stored)
        else:
            done[self] = like.new_zeros(self.height, like.shape[1])
        return done[self]


def sparse_product(matrix: SparseMatrix, dense: Tensor) -> Tensor:
    """With a constant matrix. Unlike `@` it has second derivatives, which a penalty may need."""
    return _SparseProduct.apply(matrix, dense)


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, dense: Tensor) -> Tensor:
        ctx.matrix = matrix
        return matrix.multiply(dense)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor]:
        return None, _SparseProduct.apply(ctx.matrix.T, upstream)


class Unknown(Exception):
    """No shortcut applies."""


@dataclass(frozen=True)
class Operand:
    """A lazy tensor as a shortcut gets it. `like` is empty, and has its width, type and device."""

    rows: Rows
    like: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.height, self.like.shape[1]


@dataclass(frozen=True)
class Changed:
    """A shortcut's result that is its first argument itself, which now holds these rows."""

    rows: Rows


def _require(condition: Any) -> None:
    if not condition:
        raise Unknown


def _is_plain(tensor: Any, dtype: torch.dtype) -> bool:
    is_ordinary = type(tensor) in (Tensor, torch.nn.Parameter)
    return is_ordinary and tensor.layout == torch.strided and tensor.dtype == dtype


def _matmul(x: Any, weight: Any) -> Tensor:
    _require(isinstance(x, Operand) and _is_plain(weight, x.like.dtype))
    _require(weight.dim() == 2 and len(weight) == x.shape[1])
    _require(not torch.is_autocast_enabled(weight.device.type))
    return x.rows.times(weight)


def _linear(x: Any, weight: Any, bias: Any = None) -> Tensor:
    _require(isinstance(weight, Tensor) and weight.dim() == 2 and not isinstance(bias, Operand))
    product = _matmul(x, weight.T)
    return product if bias is None else product + bias


def _dropout(x: Operand, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    if not training or p == 0:
        return Changed(x.rows)
    stored = x.rows.stored
    if stored is None:
        raise Unknown
    if isinstance(stored, Tensor):
        rows = Rows(x.rows.height, functional.dropout(stored, p))
    else:
        rows = Rows(x.rows.height, stored.with_values(functional.dropout(stored.values, p)))
    return Changed(rows) if inplace else rows


def _index_select(x: Any, dim: Any, index: Any) -> Rows:
    _require(isinstance(x, Operand) and dim in (0, -2))
    _require(_is_plain(index, torch.long) and index.dim() == 1)
    return Rows.made_by(torch.index_select, len(index), [x.rows], 0, index)


def _subscript(x: Any, index: Any) -> Rows:
    _require(isinstance(x, Operand) and _is_plain(index, torch.long) and index.dim() == 1)
    return Rows.made_by(Tensor.__getitem__, len(index), [x.rows], index)


def _index_add(base: Any, dim: Any, index: Any, source: Any) -> Rows:
    _require(isinstance(base, Operand) and isinstance(source, Operand) and dim in (0, -2))
    _require(_is_plain(index, torch.long) and index.shape == source.shape[:1])

    def step(base: Tensor, source: Tensor, index: Tensor) -> Tensor:
        return base.scatter_add(0, index[:, None].expand_as(source), source)

    return Rows.made_by(step, base.rows.height, [base.rows, source.rows], index)


def _scatter_add(base: Any, dim: Any, index: Any, source: Any) -> Rows:
    _require(isinstance(source, Operand) and _is_plain(index, torch.long))
    _require(index.shape == source.shape and index.stride(1) == 0)
    return _index_add(base, dim, index[:, 0], source)


def _row_factor(factor: Any, x: Operand) -> Any:
    """A number, or a column with one for each row."""
    if isinstance(factor, int | float):
        return factor
    _require(_is_plain(factor, x.like.dtype) and factor.dim() <= 2)
    if factor.numel() == 1:
        return factor.reshape(())
    _require(factor.dim() == 2 and len(factor) == x.rows.height)
    is_spread = factor.shape == x.shape and factor.stride(1) == 0 and not factor.requires_grad
    _require(factor.shape[1] == 1 or is_spread)
    return factor[:, :1]


def _multiply(left: Any, right: Any) -> Rows:
    x, factor = (left, right) if isinstance(left, Operand) else (right, left)
    return Rows.made_by(torch.mul, x.rows.height, [x.rows], _row_factor(factor, x))


def _divide(x: Any, divisor: Any) -> Rows:
    _require(isinstance(x, Operand))
    return Rows.made_by(torch.div, x.rows.height, [x.rows], _row_factor(divisor, x))


def _add(left: Any, right: Any) -> Rows:
    _require(isinstance(left, Operand) and isinstance(right, Operand))
    _require(left.shape == right.shape)
    return Rows.made_by(torch.add, left.rows.height, [left.rows, right.rows])


def _subtract(left: Any, right: Any) -> Rows:
    _require(isinstance(right, Operand))
    return _add(left, Operand(_multiply(right, -1), right.like))


def _new_zeros(x: Operand, *size: Any, **options: Any) -> Any:
    shape = size[0] if len(size) == 1 else size
    is_matrix = isinstance(shape, tuple | list) and len(shape) == 2
    if is_matrix and shape[1] == x.shape[1] and not options:
        return Rows(shape[0])
    return x.like.new_zeros(*size, **options)


def _like(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For a method that takes only the type and the device from its tensor."""

    def shortcut(x: Any, *arguments: Any, **options: Any) -> Tensor:
        _require(not any(isinstance(each, Operand) for each in arguments))
        return method(x.like, *arguments, **options)

    return shortcut


def _conversion(method: Callable[..., Tensor]) -> Callable[..., Changed]:
    """For a conversion, where it changes nothing."""

    def shortcut(x: Any, *arguments: Any, **options: Any) -> Changed:
        _require(_like(method)(x, *arguments, **options) is x.like)
        return Changed(x.rows)

    return shortcut


def _expand_as(tensor: Any, x: Any) -> Tensor:
    _require(isinstance(tensor, Tensor))
    return tensor.expand(x.shape)


def _in_place(shortcut: Callable[..., Rows]) -> Callable[..., Changed]:
    def changing(x: Any, *arguments: Any) -> Changed:
        _require(isinstance(x, Operand))
        return Changed(_strict(shortcut)(x, *arguments))

    return changing


def _strict(shortcut: Callable[..., Any]) -> Callable[..., Any]:
    """An option that the shortcut lacks, such as `alpha` or `out`, is a case it does not cover."""
    signature = inspect.signature(shortcut)

    def checked(*arguments: Any, **options: Any) -> Any:
        try:
            signature.bind(*arguments, **options)
        except TypeError:
            raise Unknown from None
        return shortcut(*arguments, **options)

    return checked


_FUNCTIONS: dict[Callable[..., Any], list[Any]] = {
    _linear: [functional.linear],
    _matmul: [torch.mm, torch.matmul, Tensor.mm, Tensor.matmul, Tensor.__matmul__],
    _dropout: [functional.dropout],
    _index_select: [torch.index_select, Tensor.index_select],
    _subscript: [Tensor.__getitem__],
    _scatter_add: [torch.scatter_add, Tensor.scatter_add],
    _in_place(_scatter_add): [Tensor.scatter_add_],
    _index_add: [torch.index_add, Tensor.index_add],
    _in_place(_index_add): [Tensor.index_add_],
    _multiply: [torch.mul, Tensor.mul, Tensor.__mul__, Tensor.__rmul__],
    _divide: [torch.div, Tensor.div, Tensor.__truediv__],
    _add: [torch.add, Tensor.add, Tensor.__add__],
    _in_place(_add): [Tensor.add_, Tensor.__iadd__],
    _subtract: [torch.sub, Tensor.sub, Tensor.__sub__],
    _new_zeros: [Tensor.new_zeros],
    _expand_as: [Tensor.expand_as],
    (lambda x: x.rows): [torch.clone, Tensor.clone],
    **{_like(each): [each] for each in (Tensor.new_ones, Tensor.new_full, Tensor.new_empty)},
    **{_conversion(each): [each] for each in (Tensor.to, Tensor.float, Tensor.contiguous)},
}
SHORTCUTS = {
    function: _strict(shortcut)
    for shortcut, functions in _FUNCTIONS.items()
    for function in functions
}

_PROPERTIES = ("shape", "ndim", "dtype", "device", "layout", "is_cuda", "is_sparse", "is_nested")
# What the unformed tensor can answer itself.
DESCRIPTIONS = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__, Tensor.is_floating_point),
}


@dataclass
class Formation:
    """Whether the features were formed. It is shared by all that is made from them.

    A custom autograd function cannot see the gradient of a step that is yet to be taken. So such
    a step is put off only if the caller `repeats` its work on dense features once any are `formed`.
    """

    repeats: bool = False
    formed: bool = False


class LazyFeatures(Tensor):
    """What a user's module is given as `x`."""

    _operand: Operand
    _formation: Formation
    _dense: Tensor | None

    @staticmethod
    def of(x: NodeFeatures, formation: Formation) -> "LazyFeatures":
        values = x if isinstance(x, Tensor) else x.values
        like = values.new_empty(0, x.shape[1])
        return LazyFeatures(Operand(Rows(x.shape[0], x), like), formation)

    def __new__(cls, operand: Operand, formation: Formation) -> "LazyFeatures":
        like = operand.like
        lazy = Tensor._make_wrapper_subclass(
            cls, operand.shape, dtype=like.dtype, device=like.device
        )
        lazy._operand = operand
        lazy._formation = formation
        lazy._dense = None
        return lazy

    def _formed(self) -> Tensor:
        if self._dense is None:
            rows = self._operand.rows
            self._dense = rows.dense(self._operand.like)
            self._formation.formed |= rows.stored is not None or rows.step is not None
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
        if isinstance(rows, Rows) and rows.needs_grad and not self._formation.repeats:
            raise Unknown
        if isinstance(result, Changed):
            self._operand = Operand(result.rows, self._operand.like)
            return self
        if isinstance(result, Rows):
            return LazyFeatures(Operand(result, self._operand.like), self._formation)
        return result


def _on_dense(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    args, kwargs = tree_map_only(LazyFeatures, LazyFeatures._formed, (args, kwargs))
    return func(*args, **kwargs)


def tapped(tap: Callable[[Tensor, Tensor], Tensor], rows: Tensor, other: Tensor) -> Tensor:
    """`tap(rows, other)`, which gives rows equal to the first. It need not form the features.

    While both are unformed, it is put off until a product has made them thin.
    """
    if isinstance(rows, LazyFeatures) and isinstance(other, LazyFeatures):
        with suppress(Unknown):
            first, second = rows._as_operand(), other._as_operand()
            later = Rows.made_by(tap, first.rows.height, [first.rows, second.rows])
            return LazyFeatures(Operand(later, first.like), rows._formation)
    return _on_dense(tap, (rows, other), {})


def stored_features(x: Tensor) -> NodeFeatures:
    """`x` as a built-in model takes it."""
    if not isinstance(x, LazyFeatures):
        return x
    stored = x._operand.rows.stored
    return x._formed() if stored is None or x._dense is not None else stored
