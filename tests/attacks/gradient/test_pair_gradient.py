import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from graphrobust.attacks.allowed_changes import AllowedChanges
from graphrobust.attacks.gradient import pair_gradient
from graphrobust.attacks.gradient.pair_gradient import (
    FaintColumns,
    MixedRows,
    PairGradient,
    best_flips,
)
from graphrobust.attacks.gradient.pair_kernels import CsrIndices
from graphrobust.graphs.edges import adjacency_from_keys, pair_keys
from graphrobust.graphs.threat_model import ThreatModel
from graphrobust.support.errors import WorkError
from tests.attacks.support import all_pairs, assert_near
from tests.helpers import needs_cuda, random_graph

NODES = 60
PAIRS = all_pairs(NODES)


def random_gradient(seed, mixed, device="cpu"):
    """Rows of very different sizes, so that the ceilings rule pairs out."""
    rng = np.random.default_rng(seed)
    left, right, table = (rng.normal(size=(NODES, k)).astype(np.float32) for k in (3, 3, 5))
    left *= rng.random((NODES, 1)) ** 4
    mix = sparse.random_array((NODES, 5), density=0.1, format="csr", dtype=np.float32, rng=rng)
    one_sided = left @ right.T + mixed * (mix @ table.T)
    left, right, table = (torch.tensor(each, device=device) for each in (left, right, table))
    expected = (one_sided + one_sided.T)[*PAIRS.T]
    return PairGradient(left, right, [MixedRows(mix, table)] * mixed), expected


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@given(seed=st.integers(0, 999), mixed=st.booleans(), count=st.sampled_from([1, 7, 3000]))
def test_the_search_finds_what_brute_force_finds(device, seed, mixed, count):
    gradient, dense = random_gradient(seed, mixed, device)
    keys = pair_keys(PAIRS, NODES)
    is_edge, barred = np.random.default_rng(seed).random((2, len(keys))) < 0.1
    rules = AllowedChanges(ThreatModel(), random_graph(NODES))
    rules.allowed = lambda pairs, present: pairs.sum(1) % 5 > 0
    adjacency = adjacency_from_keys(keys[is_edge], NODES)
    found = best_flips(gradient, adjacency, keys[barred], count, rules)
    scores = np.where(is_edge, -dense, dense)
    usable = ~barred & (PAIRS.sum(1) % 5 > 0)
    assert len(set(found)) == len(found) and set(found) <= set(keys[usable])
    assert_near(scores[np.searchsorted(keys, found)], np.sort(scores[usable])[::-1][:count])


def test_the_kernels_for_other_devices_agree_with_the_dense_matrix(monkeypatch):
    monkeypatch.setattr(pair_gradient, "ON_CPU", pair_gradient.ON_ANY_DEVICE)
    gradient, dense = random_gradient(0, mixed=True)
    assert_near(gradient.at(PAIRS), dense)
    test_the_search_finds_what_brute_force_finds.hypothesis.inner_test("cpu", 0, True, 50)


@pytest.mark.parametrize("mixed", [False, True])
def test_the_search_gives_each_pair_above_the_floor_across_the_pieces_of_wide_tiles(
    monkeypatch, mixed
):
    monkeypatch.setattr("graphrobust.attacks.gradient.pair_kernels._LEAST_SHARED", 100)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    nodes, rng = 700, np.random.default_rng(0)
    left, right, *faint = rng.normal(size=(4, nodes, 3)).astype(np.float32)
    one_sided = left @ right.T + mixed * 0.01 * faint[0] @ faint[1].T
    rest = [FaintColumns(torch.tensor(0.01 * faint[0]), torch.tensor(faint[1]))] * mixed
    gradient = PairGradient(torch.tensor(left), torch.tensor(right), rest)
    adjacency, pairs = random_graph(nodes, density=0.02).adjacency, all_pairs(nodes)
    expected, found = (one_sided + one_sided.T)[*pairs.T], {}

    def collect(some, values):
        found.update(zip(pair_keys(some, nodes), values, strict=True))
        return 4.0

    gradient.search(4.0, collect, CsrIndices(adjacency.indptr, adjacency.indices))
    is_wanted = (expected > 4) & (adjacency[*pairs.T] == 0)
    assert sorted(found) == pair_keys(pairs[is_wanted], nodes).tolist()
    assert_near(np.array([found[key] for key in sorted(found)]), expected[is_wanted])


@pytest.mark.parametrize("removals", [True, False])
@pytest.mark.parametrize("controlled", [2, NODES])
def test_a_gradient_that_is_not_finite_is_failed_work(removals, controlled):
    gradient, graph = random_gradient(0, mixed=False)[0], random_graph(NODES)
    gradient.left.fill_(np.nan)
    rules = AllowedChanges(ThreatModel(), graph)
    rules.controlled = np.arange(NODES) < controlled
    with pytest.raises(WorkError, match="not finite"):
        best_flips(gradient, graph.adjacency, np.empty(0, np.int64), 1, rules, removals=removals)


@given(seed=st.integers(0, 999), mixed=st.booleans(), tolerance=st.sampled_from([0, 0.3, 0.8]))
def test_a_tolerance_keeps_the_flips_that_are_that_near_the_best(seed, mixed, tolerance):
    (gradient, dense), graph = random_gradient(seed, mixed), random_graph(NODES)
    scores = np.where(graph.has(PAIRS), -dense, dense)
    best = np.argsort(-scores)[:20]
    expected = PAIRS[best[scores[best] >= (1 - tolerance) * scores.max()]]
    found = best_flips(gradient, graph.adjacency, np.empty(0, np.int64), 20, tolerance=tolerance)
    assert set(found) == set(pair_keys(expected, NODES))
