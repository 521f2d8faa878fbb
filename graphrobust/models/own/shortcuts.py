"""What can be done to `LazyFeatures` without forming them: dropout, a product, message passing.

Each shortcut has its torch function's arguments, with an `Operand` for each lazy tensor, and
raises `Unknown` for any case that it does not cover.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from graphrobust.models.own.rows import Rows


class Unknown(Exception):
    """No shortcut applies."""


@dataclass(frozen=True)
class Operand:
    """`like` is an empty tensor with the width, type and device."""

    rows: Rows
    like: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.height, self.like.shape[1]


@dataclass(frozen=True)
class Changed:
    """The result is the first argument itself, which holds these rows."""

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
