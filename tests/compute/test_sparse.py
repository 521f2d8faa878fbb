import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphrobust.compute.sparse import SparseMatrix
from graphrobust.graphs.edges import PairSpace, clean_edges
from tests.helpers import CPU, graphs, normalized, random_graph


@given(graphs)
def test_normalised_products_equal_dense_ones(graph):
    a = torch.tensor(graph.adjacency.toarray())
    x = torch.randn(graph.num_nodes, 3)
    matrix = SparseMatrix.from_scipy(graph.adjacency, CPU)
    torch.testing.assert_close(matrix.normalized() @ x, normalized(a) @ x)
    with_loops = a + torch.eye(len(a))
    torch.testing.assert_close(matrix.plus_identity().normalized() @ x, normalized(with_loops) @ x)


def test_product_passes_gradcheck_on_a_matrix_that_is_not_square():
    matrix = SparseMatrix.from_scipy(random_graph().adjacency[:7], CPU)
    values = torch.rand(len(matrix.values), dtype=torch.double, requires_grad=True)
    x = torch.randn(12, 3, dtype=torch.double, requires_grad=True)
    assert torch.autograd.gradcheck(lambda v, x: matrix.with_values(v) @ x, (values, x))


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=40))
def test_cleaning_counts_what_it_changes(arcs):
    adjacency, cleaning = clean_edges(*np.array(arcs).T, nodes=7)
    proper = [(u, v) for u, v in arcs if u != v]
    assert set(zip(*adjacency.nonzero(), strict=True)) == {*proper, *((v, u) for u, v in proper)}
    assert adjacency.shape == (7, 7)
    assert cleaning.loops == len(arcs) - len(proper)
    assert cleaning.duplicates == len(proper) - len(set(proper))
    assert cleaning.one_way == sum((v, u) not in proper for u, v in set(proper))


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), max_size=12))
def test_a_pair_space_holds_each_of_its_pairs_once(nodes):
    y, anchor = np.array([n[0] for n in nodes], int), np.array([n[1] for n in nodes], bool)
    space = PairSpace.across(y, np.flatnonzero(anchor), np.flatnonzero(~anchor))
    sample = space.sample(space.size, np.random.default_rng(0))
    drawn = sorted(tuple(sorted(pair)) for pair in sample)
    pairs = [(i, j) for i in range(len(y)) for j in range(i + 1, len(y))]
    assert drawn == [(i, j) for i, j in pairs if y[i] != y[j] and (anchor[i] or anchor[j])]


def test_every_operation_has_second_derivatives():
    matrix = SparseMatrix.from_scipy(random_graph().adjacency, CPU)
    values = torch.rand(len(matrix.values), dtype=torch.double).add_(0.5).requires_grad_()
    x = torch.randn(12, 2, dtype=torch.double, requires_grad=True)

    def attended(values, x):
        weighted = matrix.with_values(values * matrix.pattern.products(x, x).sigmoid())
        return weighted.plus_identity().normalized() @ x

    assert torch.autograd.gradgradcheck(attended, (values, x), fast_mode=True)
