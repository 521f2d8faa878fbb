"""Splits: drawn, given, and known for what they are after an export."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphrobust
from graphrobust import Graph, InputError
from graphrobust.data.splits import random_recipe
from graphrobust.graphs.views import training_digest, visible_nodes
from tests.helpers import cli, dense


@given(st.integers(5, 60), st.integers(5, 30))
def test_any_percentages_give_disjoint_sets_of_their_size(small, train, val):
    split = graphrobust.generate(small, split=f"stratified:{train}/{val}/{100 - train - val}").split
    assert [len(split.train), len(split.val)] == pytest.approx([2 * train, 2 * val], abs=2)
    assert small.y[split.train].mean() == pytest.approx(0.5, abs=0.1)


def test_60_20_20_takes_as_many_from_each_class_or_all_of_a_small_one(small):
    y = np.repeat([0, 1, 2], [140, 50, 10])
    split = Graph.from_scipy(small.adjacency, None, y, split="60/20/20").split
    assert np.bincount(y[split.train]).tolist() == [40, 40, 10]
    assert (len(split.val), len(split.test)) == (40, 70)


def test_split_files(small_file):
    Path("split.json").write_text(json.dumps({"idx_train": [0, 1], "valid": [2], "Test": [3, 4]}))
    Path("split.csv").write_text("Node;Split\n0;train\n1;Train\n2;val\n3;test\n4;test\n")
    from_json = graphrobust.generate(small_file, split="split.json")
    from_table = graphrobust.generate(small_file, split="split.csv")
    assert from_json.digest == from_table.digest and from_json.split.test.tolist() == [3, 4]
    assert random_recipe(from_json.origin) is None
    Path("split.csv").write_text("0,train\n2,val\n0,test\n")
    run = cli(f"generate {small_file} --split split.csv")
    assert run.refused("split.csv", "both the train and the test")


def test_an_inductive_split_hides_the_later_nodes(small):
    graph = graphrobust.generate(small, inductive=True, normalize_features=True)
    assert not set(visible_nodes(graph, "train")) & {*graph.split.val, *graph.split.test}
    assert not set(visible_nodes(graph, "val")) & set(graph.split.test)
    np.testing.assert_allclose(abs(dense(graph.x)).sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("inductive", [False, True])
def test_only_the_validation_set_may_be_empty(small, inductive):
    graph = graphrobust.generate(small, split={"train": [0, 1], "test": [2]}, inductive=inductive)
    graph.save("g.npz")
    assert not len(graph.split.val)
    assert training_digest(graphrobust.load("g.npz")) == training_digest(graph)
    with pytest.raises(InputError, match="test set is empty"):
        graphrobust.generate(small, split={"train": [0], "val": [1], "test": []})
    with pytest.raises(InputError, match="called train, val and test"):
        graphrobust.generate(small, split={"train": [0], "vla": [1], "test": [2]})


def imports_of(graph):
    """The graph after each way out and in again."""
    for suffix in ("csv", "tsv"):
        nodes, edges = graphrobust.export(graph, f"g.{suffix}")
        yield graphrobust.generate(edges=edges, node_table=nodes)
        yield graphrobust.generate(graph, split=nodes)
    for name in ("g.graphml", "g.npz"):
        yield graphrobust.generate(graphrobust.export(graph, name)[0])
    graph.save("own.npz")
    yield graphrobust.generate(graph, split="g.npz")
    yield graphrobust.generate(graph, split="own.npz")
    data = graph.to_pyg()
    yield graphrobust.generate(data)
    data.x = 2 * data.x
    yield Graph.from_pyg(data)


def test_a_random_split_is_still_known_as_one_after_an_export(small):
    imports = list(imports_of(small))
    assert [random_recipe(graph.origin) for graph in imports] == ["10/10/80"] * 10
    assert {graph.num_features for graph in imports} == {small.num_features}
    assert all(random_recipe(graph.origin) for graph in imports_of(imports[0]))


def test_the_users_own_split_is_not_taken_for_a_random_one(small):
    own = graphrobust.generate(small, split={"train": [0, 1], "val": [2], "test": [3]})
    assert not any(random_recipe(graph.origin) for graph in imports_of(own))
    data = small.to_pyg()
    data.train_mask, data.val_mask = data.val_mask, data.train_mask
    assert random_recipe(Graph.from_pyg(data).origin) is None
