"""How alike the two ends of each edge are, computed edge by edge and never for n × n."""

import math

import numpy as np
import torch
from torch import Tensor

from graphrobust.compute.jit import jit
from graphrobust.compute.sparse import Pattern, SparseMatrix, degree_power
from graphrobust.models.base import Model, NodeFeatures, as_dense
from graphrobust.support.errors import NotApplicableError

_NEARLY_ALL = 0.9
_MOST_FORMED = 2**26


def cosine(x: NodeFeatures, pattern: Pattern) -> Tensor:
    """For each entry of the pattern; 0 at a row of zeros. Differentiable in dense features."""
    if isinstance(x, SparseMatrix):
        scale = degree_power(x.with_values(x.values.detach().square()).row_sums(), -0.5)
        return _sparse_products(x, pattern) * pattern.at_rows(scale) * pattern.at_columns(scale)
    unit = x * degree_power(x.square().sum(1, keepdim=True), -0.5)
    return pattern.products(unit, unit)


def jaccard(x: NodeFeatures, pattern: Pattern) -> Tensor:
    """Of the sets of features that are not zero."""
    if isinstance(x, SparseMatrix):
        present = x.with_values((x.values != 0).to(x.values))
        shared = _sparse_products(present, pattern)
        sizes = present.row_sums()
    else:
        marks = (x != 0).to(x)
        shared = pattern.products(marks, marks)
        sizes = marks.sum(1)
    return shared / (pattern.at_rows(sizes) + pattern.at_columns(sizes) - shared).clamp_min(1)


def check_filter(model: Model, name: str, x: NodeFeatures, adjacency: SparseMatrix) -> None:
    """A filter that leaves no graph makes a model that no attack on the edges can move."""
    passed = model.admits(x, adjacency.pattern)
    if passed is None or not len(passed):
        return
    dropped = len(passed) - int(passed.sum())
    if dropped == len(passed) and _are_ids(x):
        raise NotApplicableError(
            f"{name} compares features, and no two nodes here share one, as with one-hot ids, "
            "so it would drop every edge. Use a model without a similarity filter."
        )
    if dropped >= _NEARLY_ALL * len(passed):
        model.warn(
            f"{name} drops {dropped // 2:,} of the {len(passed) // 2:,} edges as unlike, so it all "
            "but ignores the graph. Lower its threshold, or use features that neighbours share."
        )


def _are_ids(x: NodeFeatures) -> bool:
    columns = x.pattern.indices if isinstance(x, SparseMatrix) else x.nonzero()[:, 1]
    return len(columns.unique()) == len(columns)


def _sparse_products(x: SparseMatrix, pattern: Pattern) -> Tensor:
    if not x.values.is_cpu and math.prod(x.shape) <= _MOST_FORMED:  # sparing a trip to the host
        formed = as_dense(x).detach()
        return pattern.products(formed, formed)
    tensors = (pattern.indptr, pattern.indices, x.pattern.indptr, x.pattern.indices, x.values)
    arrays = [tensor.detach().cpu().numpy() for tensor in tensors]
    return torch.as_tensor(_products_loop(x.shape[1], *arrays)).to(x.values)


@jit(nogil=True)
def _products_loop(width: int, *arrays: np.ndarray) -> np.ndarray:
    indptr, indices, x_indptr, x_indices, x_values = arrays
    products = np.zeros(len(indices))
    row = np.zeros(width)
    for node in range(len(indptr) - 1):
        own = slice(x_indptr[node], x_indptr[node + 1])
        row[x_indices[own]] = x_values[own]
        for entry in range(indptr[node], indptr[node + 1]):
            total = 0.0
            for at in range(x_indptr[indices[entry]], x_indptr[indices[entry] + 1]):
                total += row[x_indices[at]] * x_values[at]
            products[entry] = total
        row[x_indices[own]] = 0
    return products
