"""Splits that train on one end of a value and test on the other, and their unshifted test set."""

from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphrobust
from graphrobust import InputError
from graphrobust.graphs.hops import own_homophily
from graphrobust.graphs.views import visible_nodes
from graphrobust.runner.remedy_candidates import validation_as_test
from tests.data.support import from_tables, write_rows
from tests.graph_collections import molecules
from tests.helpers import cli, dense, random_graph
from tests.typed_graphs import shop

SHAPE = {"nodes": 200, "features": 8, "degree": 5, "phi": 0.6}
SHIFTED = graphrobust.generate(**SHAPE, split="shift:homophily")
AGES = np.random.default_rng(0).permutation(40)
LATE = np.flatnonzero(AGES >= 20).tolist()


def homophily(graph):
    same = graph.y[:, None] == graph.y
    linked = dense(graph.adjacency).astype(float) * (graph.y >= 0)
    with np.errstate(invalid="ignore"):
        return np.where(graph.y >= 0, (linked * same).sum(1) / linked.sum(1), np.nan)


def sets(graph):
    return {name: members.tolist() for name, members in graph.split.sets.items()}


def write_tables(joined, **dialect):
    rows = [[f"n{k}", "uv"[k % 2], k % 3, each] for k, each in enumerate(joined)]
    write_rows("nodes.csv", [["id", "label", "size", "Joined at"], *rows], **dialect)
    write_rows("edges.csv", [["source", "target"], *([f"n{k}", f"n{k + 1}"] for k in range(2, 39))])


@given(st.integers(0, 999), st.sampled_from(["homophily", "degree"]), st.booleans())
def test_the_ends_do_not_overlap_and_the_cut_is_the_nearest_one(seed, by, rising):
    plain = random_graph(nodes=60, density=0.06, seed=seed)
    y = np.where(np.arange(60) % 7, plain.y, -1)
    recipe = f"shift:{by}{':low-to-high' * rising}:20/20/20/40"
    graph = graphrobust.Graph.from_scipy(plain.adjacency, plain.x, y, split=recipe, seed=seed)
    values = homophily(graph) if by == "homophily" else dense(graph.adjacency).sum(1)
    values = np.where(y >= 0, values if rising else -values, np.nan)
    *near, far = (graph.split.sets[name] for name in ("train", "val", "unshifted", "test"))
    assert sorted(np.concatenate([*near, far])) == np.flatnonzero(~np.isnan(values)).tolist()
    assert values[np.concatenate(near)].max() < values[far].min()
    assert np.ptp([*map(len, near)]) <= 1
    known = values[~np.isnan(values)]
    misses = [abs(np.sum(known > cut) - 0.4 * len(known)) for cut in np.unique(known)[:-1]]
    assert abs(len(far) - 0.4 * len(known)) == pytest.approx(min(misses))


def test_a_seed_draws_the_training_side_by_class_and_leaves_the_test_end():
    one, other = (graphrobust.generate(SHIFTED, split="shift:degree", seed=k) for k in (1, 2))
    assert sets(one)["test"] == sets(other)["test"] and sets(one)["train"] != sets(other)["train"]
    near = np.setdiff1d(np.arange(200), one.split.test)
    assert np.bincount(one.y[one.split.train]) == pytest.approx(
        0.6 * np.bincount(one.y[near]), abs=1
    )


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%Y-%m-%dT08:00:00Z", "%Y%m%d"]
)
@pytest.mark.parametrize("ignored", [None, "joined at"])
def test_a_date_orders_the_nodes_whether_or_not_it_is_a_feature(spelling, ignored):
    write_tables([(date(2023, 12, 12) + timedelta(int(age))).strftime(spelling) for age in AGES])
    graph = from_tables(split="shift:joined_at", ignore_columns=ignored)
    assert sets(graph)["test"] == LATE and graph.num_features == (1 if ignored else 2)


def test_gaps_components_decimal_commas_and_the_other_direction(caplog):
    write_tables(["n/a", *(f"{age / 4}".replace(".", ",") for age in AGES[1:])], delimiter=";")
    graph = from_tables(split="SHIFT:Joined at:high-to-low", ignore_columns="joined at")
    assert "1 labelled nodes have no 'Joined at'" in caplog.text
    assert not any(0 in each for each in sets(graph).values())
    assert AGES[graph.split.test].max() < AGES[graph.split.train].min()
    part = from_tables(split="shift:4", largest_component=True)
    assert sets(part)["test"] == np.sort(np.argsort(AGES[2:])[19:]).tolist()


def test_attributes_and_arrays_order_the_nodes_too():
    network = nx.path_graph(40)
    days = np.datetime64("2024-01-01") + AGES
    nx.set_node_attributes(network, {k: {"y": k % 2, "Day": days[k].item()} for k in network})
    graph = graphrobust.generate(network, split="shift:day", ignore_columns="Day")
    data = graph.to_pyg()
    data.Time = torch.tensor(AGES + 10**12)
    np.savez("graph.npz", edge_index=data.edge_index, y=data.y, day=days)
    others = (
        graphrobust.generate(data, split="shift:Time"),
        graphrobust.generate("graph.npz", split="shift:day"),
    )
    assert sets(graph)["test"] == LATE and all(sets(each) == sets(graph) for each in others)


def test_with_types_the_labelled_type_is_shifted_and_keeps_its_sets():
    data = shop(accounts=40)
    data["account"].opened = torch.tensor(AGES)
    graph = graphrobust.generate(data, split="shift:account.opened")
    assert sets(graph)["test"] == LATE
    assert graphrobust.Graph.from_pyg(graph.to_pyg()).digest == graph.digest
    write_tables(AGES)
    write_rows("uses.csv", [["source", "target"], *([f"n{k}", f"d{k % 7}"] for k in range(40))])
    tables = {"node_table": {"account": "nodes.csv"}, "edges": {"account:uses:device": "uses.csv"}}
    graph = graphrobust.generate(**tables, split="shift:account.joined at")
    assert sets(graph)["test"] == LATE
    fellows = [[j % 2 == k % 2 for j in range(k % 7, 40, 7) if j != k] for k in range(40)]
    assert own_homophily(graph)[:40] == pytest.approx([*map(np.mean, fellows)])


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("shift:", "Write shift:homophily"),
        ("shift:degree:backwards", "high-to-low"),
        ("shift:degree:60/20/20", "four percentages"),
        ("shift:joyned", "no column or attribute 'joyned'.*'Joined at'"),
        ("shift:label", "neither numbers nor dates"),
        ("shift:homophily", "does not vary"),
        ("shift:degree:low-to-high:1/1/1/97", "too few"),
    ],
)
def test_what_cannot_be_shifted_is_refused(split, message):
    write_tables(AGES)
    with pytest.raises(InputError, match=message):
        from_tables(split=split)


def test_other_tasks_and_ambiguous_dates_are_refused():
    for source, task in ((molecules(), None), (SHIFTED, "link")):
        with pytest.raises(InputError, match="does not apply to"):
            graphrobust.generate(source, task=task, split="shift:degree")
    write_tables([f"{1 + age % 12}/{1 + age // 12}/2024" for age in AGES])
    with pytest.raises(InputError, match="date_order"):
        from_tables(split="shift:joined at", ignore_columns="joined at")


def test_the_unshifted_set_is_stored_exported_and_covered_by_the_digest():
    graphrobust.attack(SHIFTED, "dice", ratio=0.1).save("attacked.npz")
    for file in ("g.csv", "g.npz", "g.graphml"):
        graphrobust.export(SHIFTED, file)
    copies = [
        graphrobust.load("attacked.npz"),
        graphrobust.Graph.from_pyg(SHIFTED.to_pyg()),
        *map(graphrobust.generate, ("g.npz", "g.graphml")),
        graphrobust.generate(edges="g-edges.csv", node_table="g-nodes.csv"),
        graphrobust.generate(**SHAPE, split="g-nodes.csv"),
        graphrobust.generate(**SHAPE, split=sets(SHIFTED)),
    ]
    assert len(sets(SHIFTED)) == 4 and all(sets(each) == sets(SHIFTED) for each in copies)
    with np.load("attacked.npz") as stored:
        np.savez("edited.npz", **{**stored, "idx_unshifted": stored["idx_unshifted"][1:]})
    with pytest.raises(InputError, match="digest"):
        graphrobust.load("edited.npz")


def test_neither_training_nor_the_choice_of_a_remedy_sees_the_unshifted_nodes():
    graph = replace(SHIFTED, split=replace(SHIFTED.split, inductive=True))
    unshifted = graph.split.unshifted
    assert not any(np.isin(unshifted, visible_nodes(graph, p)).any() for p in ("train", "val"))
    assert np.isin(unshifted, visible_nodes(graph, "test")).all()
    choosing = validation_as_test(graph)
    assert (choosing.y[unshifted] == -1).all() and not choosing.adjacency[unshifted].nnz
    y = SHIFTED.y.copy()
    y[unshifted] = 1 - y[unshifted]
    fits = [
        graphrobust.train(replace(SHIFTED, y=each), "gcn", params={"epochs": 5})
        for each in (y, SHIFTED.y)
    ]
    assert np.array_equal(*(fit.scores(SHIFTED) for fit in fits))


@pytest.mark.parametrize("inductive", [False, True])
def test_records_have_the_unshifted_score_and_the_accuracy_by_own_homophily(inductive):
    graph = graphrobust.generate(**SHAPE, split="shift:degree", inductive=inductive)
    attacked = graphrobust.attack(graph, "dice", ratio=0.5)
    trained = graphrobust.train(graph, "gcn", params={"epochs": 20})
    record = graphrobust.measure(trained, attacked)
    before, after = (trained.scores(each).argmax(1) == graph.y for each in (graph, attacked))
    assert record["unshifted_accuracy"] == before[graph.split.unshifted].mean()
    assert record["accuracy"] == after[graph.split.test].mean()
    own, right = homophily(graph)[graph.split.test], after[graph.split.test]
    bands = [(own >= k / 5) & ((own < (k + 1) / 5) | (k == 4)) for k in range(5)] + [np.isnan(own)]
    found = [(each["nodes"], each["accuracy"]) for each in record["accuracy_by_homophily"]]
    assert found == [(band.sum(), right[band].mean()) for band in bands if band.any()]


def test_the_commands_show_the_unshifted_set():
    SHIFTED.save("graph.npz")
    shown = cli(
        "train graph.npz --model mlp --set epochs=2 | evaluate - --table --predictions p.csv"
    )
    assert "unshifted" in shown.out
    assert Path("p.csv").read_text().count(",unshifted,") == len(SHIFTED.split.unshifted)
