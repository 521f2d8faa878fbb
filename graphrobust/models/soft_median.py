"""Soft-Median: a GCN on PageRank that discounts outlying neighbours."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from scipy import sparse
from torch import Tensor

from graphrobust.compute.soft_median_kernels import median_nodes, top_pagerank
from graphrobust.compute.sparse import SparseMatrix, degree_power, squared_distances
from graphrobust.models.appnp import spread
from graphrobust.models.base import NodeFeatures, Propagation
from graphrobust.models.gcn import GCN
from graphrobust.support.memory import require_memory

_STAND_IN_HOPS = 4


@dataclass(frozen=True)
class _Aggregation:
    """The soft median over each row of `pagerank`, which `by_column` holds too.

    The cut to a row's largest entries hides every new edge from a gradient. So where one is wanted
    `walk` is Â, and the edges get the gradient of a plain PageRank mean. The value stays exact.
    """

    pagerank: SparseMatrix
    by_column: sparse.csc_array
    temperature: float
    teleport: float
    walk: SparseMatrix | None

    def __matmul__(self, dense: Tensor) -> Tensor:
        pattern = self.pagerank.pattern
        chosen = median_nodes(self.by_column, dense.detach().cpu().numpy())
        medians = dense.gather(0, torch.as_tensor(chosen, device=dense.device))
        distances = degree_power(squared_distances(pattern, medians, dense), 0.5)
        scores = distances / (-self.temperature * dense.shape[1] ** 0.5)
        top = torch.segment_reduce(scores.detach(), "max", offsets=pattern.indptr)
        softened = (scores - pattern.at_rows(top)).exp()
        shares = self.pagerank.with_values(softened * self.pagerank.values)
        result = (shares @ dense) / shares.row_sums()[:, None]
        if self.walk is None:
            return result
        mean = spread(self.walk, self.teleport, _STAND_IN_HOPS, dense.detach())
        return result + (mean - mean.detach())


class SoftMedian(GCN):
    """Geisler et al. (NeurIPS 2021): a GCN on PageRank that discounts outlying neighbours."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        teleport: float,
        neighbours: int,
        temperature: float,
        tolerance: float,
        **params: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, **params)
        self.teleport = teleport
        self.neighbours = neighbours
        self.temperature = temperature
        self.tolerance = tolerance

    def begin_training(self, x: NodeFeatures, adjacency: SparseMatrix) -> None:
        nodes = adjacency.shape[0]
        needed = 120 * nodes * min(self.neighbours, nodes)
        require_memory(needed, "soft-median's PageRank matrix", "Set fewer neighbours.")

    def propagation(self, x: NodeFeatures, adjacency: SparseMatrix) -> Propagation:
        layer = partial(
            spread, adjacency.plus_identity().normalized(), self.teleport, _STAND_IN_HOPS
        )
        return lambda signal: layer(layer(signal))

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> Any:
        rows = top_pagerank(adjacency.to_scipy(), self.teleport, self.neighbours, self.tolerance)
        pagerank = SparseMatrix.from_scipy(rows, adjacency.values.device, adjacency.values.dtype)
        walk = None if adjacency.constant else adjacency.plus_identity().normalized()
        return x, _Aggregation(pagerank, rows.tocsc(), self.temperature, self.teleport, walk)
