"""A table for each node type and relation, on the way in and on the way out."""

import shlex
from pathlib import Path

import numpy as np
import pytest

import graphrobust
from graphrobust import InputError
from graphrobust.graphs.perturbation import Perturbation
from tests.data.test_types import ATTACK, assert_same, random_flips
from tests.helpers import cli
from tests.typed_graphs import shop

FILES = {
    "accounts.csv": "account_id,age,plan,label,split\n"
    "1,30,pro,ok,train\n2,20,free,bad,train\n3,50,pro,ok,val\n4,10,free,bad,test\n5,,pro,ok,test\n",
    "devices.csv": "device_id,age,category\n3,2,phone\n1,4,pc\n2,9,phone\n",
    "uses.csv": "device_id,account_id,hours\n1,1,5\n3,2,7\n3,4,1\n2,5,2\n1,3,4\n",
    "pays.csv": "from,to,amount,way\n1,2,10,card\n2,4,20,wire\n4,2,30,card\n3,1,40,wire\n",
    "visits.csv": "account,shop\n1,mall\n5,mall\n4,2\n",
}
NODES = {"device": "devices.csv", "account": "accounts.csv"}
EDGES = {
    ("account", "uses", "device"): "uses.csv",
    ("account", "pays", "account"): "pays.csv",
    ("account", "visits", "shop"): "visits.csv",
}
FLAGS = [f"--node-table {name}={file}" for name, file in NODES.items()]
FLAGS += [f"--edges {':'.join(triple)}={file}" for triple, file in EDGES.items()]
ALL = "directions,weights,edge-features"


def from_tables(files=None, **options):
    for name, text in (FILES | {f"{k}.csv": v for k, v in (files or {}).items()}).items():
        Path(name).write_text(text)
    return graphrobust.generate(**{"node_table": NODES, "edges": EDGES} | options)


def pairs(data, name):
    return data[name].edge_index.T.tolist()


def test_each_type_has_its_own_ids_and_columns():
    graph = from_tables()
    data = graph.to_pyg()
    assert graph.node_ids == [*"12345", "device:3", "device:1", "device:2", "shop:mall", "shop:2"]
    assert data.node_types == ["device", "account", "shop"] and data["shop"].num_nodes == 2
    assert data["device"].x.tolist() == [[2, 0, 1], [4, 1, 0], [9, 0, 1]]
    assert data["account"].x[:, 0].tolist() == [30, 20, 50, 10, 25]
    assert data["account"].y.tolist() == [1, 0, 1, 0, 1]
    assert graph.names.features[2:4] == ["account.plan=pro", "device.age"]
    assert pairs(data, "uses") == [[0, 1], [1, 0], [2, 1], [3, 0], [4, 2]]
    assert sorted(pair[::-1] for pair in pairs(data, "rev_uses")) == pairs(data, "uses")
    assert pairs(data, "pays") == [[0, 1], [0, 2], [1, 0], [1, 3], [2, 0], [3, 1]]
    assert not graph.directed and "edge_weight" not in data["pays"]


def test_each_relation_keeps_its_own_values():
    data = from_tables(keep=ALL, weight_column="hours").to_pyg()
    assert pairs(data, "pays") == [[0, 1], [1, 3], [2, 0], [3, 1]]
    assert data["pays"].edge_attr.tolist() == [[10, 1, 0], [20, 0, 1], [40, 0, 1], [30, 1, 0]]
    assert data["uses"].edge_weight.tolist() == [5, 7, 4, 1, 2]
    assert data["rev_uses"].edge_weight.tolist() == [7, 1, 5, 4, 2]
    assert "edge_weight" not in data["pays"] and "edge_attr" not in data["uses"]
    graph = from_tables(edge_columns="hours,pays.amount")
    assert graph.arcs.form.feature_names == ["uses.hours", "pays.amount"]
    assert graph.to_pyg()["rev_uses"].edge_attr.ravel().tolist() == [7, 1, 5, 4, 2]


def test_the_command_a_spec_and_python_agree():
    graph = from_tables(keep="directions")
    (record,) = cli(f"generate {' '.join(FLAGS)} --keep directions --out g.npz").records
    assert graphrobust.load("g.npz").digest == graph.digest
    assert record["node_types"] == {"device": 3, "account": 5, "shop": 2}
    assert record["relation_edges"] == {"uses": 5, "pays": 4, "visits": 3} and record["edges"] == 12
    (inspected,) = cli("inspect g.npz").records
    assert inspected["labelled_type"] == "account"
    assert inspected["edge_types"][0] == {
        **{"source": "account", "relation": "uses", "target": "device", "edges": 5},
        **{"directed": False, "reverse": "rev_uses", "weights": False, "features": 0},
    }
    listed = [shlex.split(flag)[1] for flag in FLAGS[2:]]
    tables = [
        {"node_table": NODES, "edges": each, "keep": "directions"} for each in (EDGES, listed)
    ]
    for number, dataset in enumerate(tables):
        spec = {"datasets": [dataset], "models": ["mlp"], "params": {"epochs": 1}, "seeds": [15]}
        graphrobust.run(spec, out=f"out{number}")
        assert graphrobust.load(*Path(f"out{number}/graphs").iterdir()).digest == graph.digest


def test_a_column_option_is_for_each_table_that_has_the_column_or_for_one():
    assert not any("age" in name for name in from_tables(ignore_columns="age").names.features)
    chosen = from_tables(feature_columns="device.age,plan", category_columns="Device.age")
    assert chosen.names.features == [
        *("account.plan=free", "account.plan=pro", "device.age=2", "device.age=4")
    ]
    of_devices = from_tables(label_column="category", split={"train": ["3"], "test": ["1"]})
    assert of_devices.y.tolist() == [1, 0, 1] + [-1] * 7


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"uses": "1,1\n2,3\n4,3\n5,2\n3,1\n"}, {}),
        ({"uses": "Logins\n\nDevice ID;Account ID\n1;1\n3;2\n3;4\n2;5\n1;3\n"}, {}),
        ({"uses": "d,a\n1,1\n3,2\n3,4\n2,5\n1,3\n"}, {"source_column": "a", "target_column": "d"}),
        ({"uses": ":START_ID(A),:END_ID(D)\n1,1\n2,3\n4,3\n5,2\n3,1\n"}, {}),
        ({"devices": "Devices\nage,category,Device\n2,phone,3\n4,pc,1\n9,phone,2\n"}, {}),
        ({"uses": FILES["uses.csv"] + "9,1,1\n1,9,1\n"}, {"unknown_nodes": "drop"}),
        ({"visits": "account,shop\n1,mall\n5,mall\n9,gone\n4,2\n"}, {"unknown_nodes": "drop"}),
    ],
)
def test_other_layouts_give_the_same_graph(files, options):
    assert from_tables(files, **options).digest == from_tables().digest


def test_unknown_nodes_are_admitted_to_their_own_type():
    graph = from_tables({"uses": FILES["uses.csv"] + "9,9,1\n"}, unknown_nodes="admit")
    assert graph.to_pyg().num_nodes_dict == {"device": 4, "account": 6, "shop": 2}
    assert graph.has(np.array([[graph.node_ids.index(name) for name in ("9", "device:9")]]))[0]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"uses": FILES["uses.csv"] + "5,1,1\n"}, {}, "line 7: there is no node '5'.*devices.csv"),
        ({"devices": "id,label\n1,a\n2,b\n3,a\n"}, {}, "'device', 'account' have a column of"),
        ({"devices": FILES["devices.csv"] + "4,1,pc\n5,1,pc\nTotal,17,\n"}, {}, "holds totals"),
        ({}, {"label_column": "kind"}, "No node table has"),
        ({}, {"ignore_columns": "agee"}, "No table has the column 'agee'"),
        ({}, {"ignore_columns": "device.plan"}, "devices.csv has no column 'plan'"),
        ({}, {"edges": ["acount:uses:device=uses.csv"]}, "Spell them alike"),
        ({}, {"edges": ["account:pays:account=pays.csv"]}, "No relation .* 'device'"),
        ({}, {"edges": ["uses.csv", "pays.csv"]}, "name each table"),
        ({}, {"edges": ["account:uses:device=uses.csv", "pays=pays.csv"]}, "two types"),
        ({}, {"edges": ["account:uses:device=uses.csv"] * 2}, "two tables"),
        ({}, {"node_table": "accounts.csv"}, "Name each table"),
        ({}, {"feature_file": "devices.csv"}, "does not apply to tables with types"),
    ],
)
def test_a_mistake_is_named(files, options, message):
    with pytest.raises(InputError, match=message):
        from_tables(files, **options)


def test_a_later_graph_is_encoded_like_the_first():
    first = from_tables(keep=ALL, weight_column="hours", standardize=True)
    assert first.to_pyg()["device"].x[:, 0].tolist() == [-1, 1, 6]  # by those of training nodes
    later = {
        "devices": "category,age,device_id\nwatch,5,3\npc,3,1\npc,3,2\n",
        "pays": "from,to,way,amount\n1,2,wire,25\n2,1,wire,25\n",
    }
    swapped = dict(reversed(NODES.items())), dict(reversed(EDGES.items()))
    graph = from_tables(later, like=first, node_table=swapped[0], edges=swapped[1])
    assert graph.schema == first.schema and graph.names.features == first.names.features
    assert graph.to_pyg()["device"].x[0].tolist() == [2, 0, 0]
    assert graph.to_pyg()["pays"].edge_attr.tolist() == [[0, 0, 1]] * 2
    with pytest.raises(InputError, match=r"`like` has .*visits"):
        from_tables(like=first, edges=dict(list(EDGES.items())[:2]))


@pytest.mark.parametrize("flattened", [False, True])
def test_arrays_are_standardised_within_each_type(flattened):
    data = shop(values=True)
    data["device"].x = data["account"].x[:20] * 50 + 100
    del data["buys"].edge_attr, data["serves"].edge_attr
    given = data.to_homogeneous() if flattened else data
    graph = graphrobust.generate(given, standardize=True)
    assert graph.schema == graphrobust.generate(given).schema
    near = np.intersect1d(graph.adjacency[graph.split.train].indices, graph.arcs.nodes_of(0))
    for kind, nodes in zip(graph.schema.node_types, (near, graph.split.train), strict=False):
        own = graph.x[nodes, kind.columns]
        assert np.allclose([own.mean(0), own.std(0) - 1], 0, atol=1e-5)
    assert not graph.x[graph.arcs.nodes_of(2)].any()
    assert graphrobust.generate(given, like=graph).digest == graph.digest


def test_the_largest_component_keeps_each_types_rows():
    files = {"devices": FILES["devices.csv"].replace("\n1,", "\n7,0,pc\n1,")}
    graph = from_tables(files, largest_component=True, keep=ALL)
    assert graph.digest == from_tables(keep=ALL).digest


@pytest.mark.parametrize("make", [lambda: from_tables(keep=ALL, weight_column="hours"), shop])
def test_the_export_reads_back_as_the_same_graph(make):
    graph = make()
    if make is shop:
        del graph["owns"]  # which would gain a reverse
        graph = graphrobust.generate(graph)
    files = graphrobust.export(graph, "out/g.csv")
    names = {file.stem.removeprefix("g-"): file for file in files}
    tables = {
        part: {name[6:].replace("-", ":"): file for name, file in names.items() if part in name}
        for part in ("nodes", "edges")
    }
    again = graphrobust.generate(node_table=tables["nodes"], edges=tables["edges"], keep=ALL)
    back, data = again.to_pyg(), graph.to_pyg()
    assert set(back.edge_types) == set(data.edge_types)
    assert_same(back, data)
    for kind in ("graphml", "deeprobust"):
        with pytest.raises(InputError, match="no place for this graph's types"):
            graphrobust.export(graph, "g", kind)


def test_a_types_name_cannot_lead_an_export_elsewhere():
    data = shop().rename("device", "../shop")
    files = graphrobust.export(data, "out/g.csv")
    assert len(set(files)) == 9 and {file.parent.name for file in files} == {"out"}


@pytest.mark.parametrize(
    "make", [lambda: from_tables(keep=ALL), lambda: graphrobust.generate(shop())]
)
def test_exported_flips_are_adopted_as_they_were(make):
    graph = make()
    attacked = graph.perturbed(
        Perturbation(random_flips(graph, np.random.default_rng(0), 9), ATTACK)
    )
    graphrobust.export(attacked, "g.csv")
    adopted = graphrobust.adopt(graph, "g-flips.csv", threat="evasion")
    assert adopted.digest == attacked.digest
    assert adopted.perturbation.attack.ratio == len(attacked.added) / len(graph.arcs.edges)


def test_adopted_flips_name_their_relation_or_its_reverse():
    graph = from_tables(keep="directions")

    def adopted(rows, header="source,target,relation", **options):
        Path("flips.csv").write_text(f"{header}\n{rows}\n")
        return graphrobust.adopt(graph, "flips.csv", threat="evasion", **options)

    assert (
        adopted("2,1,uses").digest == adopted("1,2,rev_uses").digest != adopted("1,2,uses").digest
    )
    assert [1, 1] in pairs(adopted("2,1,uses").to_pyg(), "uses")
    assert adopted("1,1,uses\n2,1,pays", holds="edges").arcs.relation_sizes == {
        **{"uses": 1, "pays": 1, "visits": 0}
    }
    for rows, header, message in (
        ("1,2", "source,target", "of which relation"),
        ("1,5,uses", "source,target,relation", "line 2: there is no device '5'"),
        ("1,2,likes", "source,target,relation", "Unknown relation"),
        ("1,1,uses,added", "source,target,relation,change", "adds an edge that is there"),
    ):
        with pytest.raises(InputError, match=message):
            adopted(rows, header)
