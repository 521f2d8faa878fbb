from graphrobust.models.base import NodeFeatures
from graphrobust.models.polynomial import PolynomialModel
from graphrobust.sparse import SparseMatrix


class GPRGNN(PolynomialModel):
    """Chien et al. (ICLR 2021): all powers of Â."""

    def prepare(self, x: NodeFeatures, adjacency: SparseMatrix) -> tuple[NodeFeatures, SparseMatrix]:
        return x, adjacency.plus_identity().normalized()
