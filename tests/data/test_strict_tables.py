"""No row is lost or shifted, and what a table states about itself is believed."""

import gzip
import zipfile
from pathlib import Path

import numpy as np
import pytest

import graphrobust
from graphrobust import InputError
from tests.data.support import features
from tests.helpers import cli, dense

NODES = "id,label\n" + "".join(f"{k},{'ab'[k % 2]}\n" for k in range(1, 7))
ARCS = [(1, 2), (1, 3), (2, 3), (4, 5), (4, 6), (5, 6)]
BOTH_WAYS = sorted([*ARCS, *(arc[::-1] for arc in ARCS)])
SPLIT = {"train": [1, 2], "test": [3, 4]}


def rows(form, arcs=ARCS):
    return "".join(form.format(u=u, v=v, k=k, r=k + 1) + "\n" for k, (u, v) in enumerate(arcs))


def load(edges, nodes=NODES, labels=None, x=None, suffix="csv", **options):
    texts = {"edges": edges, "label_file" if labels else "node_table": labels or nodes}
    for option, text in (texts | ({"feature_file": x} if x else {})).items():
        options[option] = Path(f"{option}.{suffix}")
        options[option].write_bytes(text.encode())
    return graphrobust.generate(**{"split": SPLIT, "keep": "directions", **options})


def arcs_of(graph):
    index = graph.arcs.index if graph.arcs else np.array(graph.adjacency.nonzero())
    return sorted(map(tuple, np.array(graph.node_ids, int)[index.T].tolist()))


MEMOS = "source,target,memo\n" + rows("{u},{v},rent")


@pytest.mark.parametrize(
    "edges",
    [
        MEMOS.replace("memo", '"memo\n(free text)"'),
        MEMOS.replace("\n", "\r\r\n"),
        MEMOS.replace("\n", "\r", 2),
        MEMOS.replace("rent", '5" disk'),
        MEMOS.replace("rent", '"a, b" '),
        "memo,source,target\n" + rows("# {k},{u},{v}"),
        '"","V1","V2"\n' + rows('"{r}",{u},{v}'),
        '"V1" "V2"\n' + rows('"{r}" {u} {v}'),
        ",0,1\n" + rows("{k},{u},{v}"),
        " 0 1\n" + rows("{k} {u} {v}"),
        " source target\n" + rows("{k} {u} {v}"),
        MEMOS.replace("rent", '"Main St\nSpringfield, IL, USA"', 1),
        "u,w,v\n" + rows("{u},3,{v}"),
        "subject,predicate,object\n" + rows("{u},3,{v}"),
        "edge_type,a,b\n" + rows("3,{u},{v}"),
        "start,n,end\n" + rows("{u},3,{v}"),
        "a,b,start,end\n" + rows("{u},{v},3,4"),
        "user_id,n,friend_id\n" + rows("{u},3,{v}"),
        "0,1\n" + rows("{u},{v}"),
        '# from "x", by hand\n' + rows("{u}.0 {v}.0"),
        rows("{u} {v} {{'source': 'a b', 'when': datetime.date(2024, 1, 2)}}"),
        ":START_ID(N),stars:int,:END_ID(N),:TYPE\n" + rows("{u},5,{v},RATED"),
        "source:string,b:END_ID,a:START_ID\n" + rows("web,{v},{u}"),
        "id,user,rating,item\n" + rows("{r},{u},5,{v}"),
        "weight,u,v\n" + rows("2,{u},{v}"),
        "Source,Target,Type,Id\n" + rows("{u},{v},Directed,{k}"),
        "% asym unweighted\n% 6 6 6\n" + rows("{u} {v}"),
        "# Directed graph (each unordered pair of nodes is saved once)\n" + rows("{u}\t{v}"),
    ],
)
def test_every_edge_is_read(edges):
    assert arcs_of(load(edges)) == ARCS


@pytest.mark.parametrize(
    ("edges", "words"),
    [
        (MEMOS.replace("3,rent", '3,"thanks', 1), "line 3: a quote opens"),
        (MEMOS + '1,6,"cut', "line 8: a quote opens"),
        (MEMOS.replace("3,rent", '3,"thanks'), "line 3: a quote opens"),
        (MEMOS.replace("2,rent", '2,"a').replace("5,rent", '5,5"'), "line 2: .* over 4 lines"),
        (MEMOS.replace("rent", '"a\nb"', 1) + "1,9,x\n", "line 9: there is no node '9'"),
        (MEMOS.replace("2,rent", '2,"a').replace("1,3,rent", '1,3,5"'), "line 2: .* over 2 lines"),
        ("0,1\n5,6\n1,3\n4,5\n", "the edge from 0 to 1"),
        ('"V1","V2","V3","V4"\n1,1,2,4\n2,3,3,5\n', "edge_index"),
        ("1,6,rent\n" + MEMOS, "line 1 has the cells of a row"),
        (rows("{u} {v} {{}}") + "1 6\n", "line 7: it is not two nodes and a dict"),
        (rows("{k},{u},{v}", [(3, 1), (5, 2), (6, 2)]), "pandas' index"),
        ("1 1 2 4 4\n2 3 3 5 6\n", "edge_index"),
        ("1,1,1,0,0,0\n" * 6, "adjacency matrix"),
        ("% bip unweighted\n" + rows("{u} {v}"), "two kinds of nodes"),
        (":START_ID(User),:END_ID(Film)\n" + rows("{u},{v}"), "two kinds of nodes"),
        ("# Nodes: 6 Edges: 7\n" + rows("{u} {v}"), "says that it has 7 edges, and has 6"),
    ],
)
def test_edges_that_would_be_lost_are_refused(edges, words):
    with pytest.raises(InputError, match=words):
        load(edges, NODES + "0,a\n")


@pytest.mark.parametrize(
    "edges",
    [
        "Source,Target,Type,Weight\n" + rows("{u},{v},Undirected,2"),
        "% sym positive\n% 6 6 6\n" + rows("{u} {v} 2 1700000000"),
        "# Undirected graph: x.txt\n# Nodes: 6 Edges: 6\n" + rows("{u}\t{v}\t2"),
    ],
)
def test_a_table_that_says_it_is_undirected_has_each_edge_both_ways(edges):
    graph = load(edges, keep="directions,weights")
    assert arcs_of(graph) == BOTH_WAYS and set(graph.arcs.weights) == {2} and not graph.directed


def test_gephi_states_each_edges_direction():
    edges = "Source,Target,Type,Id,n\n1,2,Directed,0,7\n3,4,Undirected,1,8\n"
    graph = load(edges, keep="directions,edge-features")
    assert arcs_of(graph) == [(1, 2), (3, 4), (4, 3)]
    assert graph.arcs.features.tolist() == [[7], [8], [8]]


def test_neo4j_states_each_columns_kind():
    header = "name,key:ID,zip:string,at:float[],n:float,old:IGNORE,cost,class:string\n"
    body = "".join(f'x,{k},{k % 2}00,1;{k},1.500,{k},"0,5",{k % 2}\n' for k in range(1, 7))
    found = features(load(MEMOS, header + body))
    assert list(found)[:2] == ["zip:string=000", "zip:string=100"]
    assert [values[1] for values in found.values()] == [1, 0, 1, 2, 1.5, 0.5]


def test_a_numbered_header_shows_where_the_other_edges_go_both_ways():
    assert arcs_of(load("0,1\n" + rows("{u},{v}", BOTH_WAYS), NODES + "0,a\n")) == BOTH_WAYS
    assert arcs_of(load("0,1\n" + rows("{u},{v}"), NODES + "0,a\n")) == [(0, 1), *ARCS]
    assert arcs_of(load("0,1\n5,6\n0,1\n", NODES + "0,a\n")) == [(0, 1), (5, 6)]


@pytest.mark.parametrize("header", [",account,split", ",0,1"])
def test_a_split_names_its_nodes_after_pandas_index(header):
    Path("split.csv").write_text(f"{header}\n0,3,train\n1,4,train\n2,1,test\n3,2,test\n")
    assert load(MEMOS, NODES + "0,a\n", split="split.csv").split.train.tolist() == [2, 3]


def test_ids_after_pandas_index_are_no_feature():
    x = ",account,age\n" + rows("{k},{r},7")
    assert list(features(load(MEMOS, x=x))) == ["age"]


def test_pandas_index_is_not_taken_for_ids_that_overlap_it():
    for name in ("account", "account_id"):
        body = "".join(f"{k - 1},{k},{'ab'[k % 2]}\n" for k in range(1, 7))
        assert load(MEMOS, f",{name},label\n{body}").node_ids == list("123456")


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        (NODES + NODES, "line 8: it repeats the header"),
        ("9,a\n" + NODES, "line 1 has the cells of a row"),
        (NODES + "Total,3\n", "line 8: it holds totals"),
        (NODES.replace("label\n", "label\n(number),\n"), "line 2: '.number.' has no label"),
        (NODES.replace(",", " 7 ").replace("id 7", "id age").replace("3 7", "3"), "line 4: it has"),
    ],
)
def test_rows_that_are_no_nodes_are_refused(nodes, words):
    with pytest.raises(InputError, match=words):
        load(MEMOS, nodes)


Y = [1, 0, 1, 1, 0, 0]
PAIRS = [(label, "ab"[label]) for label in Y]  # for `rows`: the label as a number and as a word
X = rows("{r}.5,{u}", PAIRS)


@pytest.mark.parametrize(
    "labels",
    [
        rows("{u}", PAIRS),
        rows("{u}\r\r", PAIRS),
        rows("Case {v}", PAIRS),
        "node label\n" + rows("{r} {u}", PAIRS),
        "account kind\n" + rows("{r} {v}", PAIRS),
        'My report\n""\nlabel\n' + rows("{v}", PAIRS),
        "0\n" + rows("{u}", PAIRS),
        "kind\n" + rows("{v}", PAIRS),
        ",0\n" + rows("{k},{u}", PAIRS),
        ",0,1\n" + rows("{k},{r},{u}", PAIRS),
        '"","x"\n' + rows('"{r}",{u}', PAIRS),
        '"x"\n' + rows('"{r}" {u}', PAIRS),
        '"V1" "V2"\n' + rows("{r} {u}", PAIRS),
        ",0,1\n" + "".join(f"{k},{1 - label},{label}\n" for k, label in enumerate(Y)),
        rows("{u}", PAIRS).replace("0\n", "0\n\n", 1),
        "".join(f"{1 - label} {label}\n" for label in Y),
    ],
)
@pytest.mark.parametrize("x", [X, "0,1\n" + X, '"","a","b"\n' + rows('"{r}",{r}.5,{u}', PAIRS)])
def test_labels_and_features_stay_beside_their_nodes(labels, x):
    graph = load(rows("{u},{v}"), labels=labels, x=x)
    assert (graph.node_ids, graph.y.tolist(), arcs_of(graph)) == (list("123456"), Y, ARCS)
    assert dense(graph.x)[:, 0].tolist() == [1.5, 2.5, 3.5, 4.5, 5.5, 6.5]


@pytest.mark.parametrize(
    ("edges", "labels", "x", "words"),
    [
        ("0,2\n3,5\n", "0\n" + rows("{u}", PAIRS), None, "'0' may be a header"),
        ("0,1\n0,2\n3,5\n", "0\n" + rows("{u}", PAIRS), "0,1\n" + X, "the edge from 0 to 1"),
        ("0,1\n1,2\n", "0,1\n" + rows("{r},{u}", PAIRS), None, "a node without edges"),
        ("0,2\n3,5\n", "1\n\n" + rows("{u}", PAIRS[1:]).replace("0", "2") + "1\n", None, "line 2"),
        ("1,2\n", rows("{u},{v}", [(k, k % 2) for k in (2, 1, 3, 4, 5, 6)]), X, "either order"),
        ("0,2\n", "node\n" + rows("{k}", PAIRS), None, "no labels"),
    ],
)
def test_a_line_that_may_shift_the_labels_is_refused(edges, labels, x, words):
    with pytest.raises(InputError, match=words):
        load(edges, labels=labels, x=x)


def test_a_first_line_0_is_a_label_unless_something_suggests_a_header():
    y = np.random.default_rng(0).integers(2, size=40)
    edges = "".join(f"{u} {v}\n" for u, v in np.argwhere(np.triu(y[:, None] == y, 1)))
    labels = "".join(f"{label}\n" for label in y)
    for others, text in (
        (edges, labels),  # its labels agree along the edges without the line
        ("source target\n0 39\n", labels),
        ("".join(f"{k} {k + 1}\n" for k in range(119)), labels * 3),
        ("0 39\n", labels.replace("0", "2")),
    ):
        with pytest.raises(InputError, match="'0' may be a header"):
            load(others, labels="0\n" + text, suffix="txt")
    y = y ^ y[0]
    graph = load(edges, labels="".join(f"{label}\n" for label in [*y, 1]), suffix="txt")
    assert graph.y.tolist() == [*y, 1]


@pytest.mark.parametrize("gap", ["NA", "nan", f"{-1:.18e}"])
def test_r_and_numpy_write_a_missing_label_among_numbers(gap):
    form = "{:.18e}" if "e" in gap else "{}"
    cells = [*map(form.format, [2, 10, 2, 10, 2]), gap]
    graph = load(MEMOS, "id,label\n" + rows("{r},{u}", [(cell, 0) for cell in cells]))
    assert (graph.class_names, graph.y.tolist()) == (["2", "10"], [0, 1, 0, 1, 0, -1])


def test_an_array_of_edges_with_a_gap_is_refused():
    np.save("edges.npy", [[0, 1], [1, np.nan], [2, 3]])
    Path("labels.txt").write_text(rows("{u}", PAIRS))
    assert cli("generate --edges edges.npy --label-file labels.txt").refused("whole")


def test_an_index_that_misses_the_ids_is_no_feature():
    nodes = "id,label\n" + "".join(f"{k},{k % 2}\n" for k in range(1, 13))
    with pytest.raises(InputError, match="no row for the node '12'"):
        load(MEMOS, nodes, x="".join(f"{k},0.5\n" for k in range(12)))


def test_a_split_may_have_masks_of_0_and_1_or_the_header_of_r():
    Path("split.csv").write_text('"","V1","V2"\n"1",2,"train"\n"2",3,"train"\n"3",4,"test"\n')
    masks = {"train": [0, 1, 1, 0, 0, 0], "test": [0, 0, 0, 1, 0, 0]}
    for split in ("split.csv", masks):
        assert load(MEMOS, split=split).split.train.tolist() == [1, 2]


def test_an_empty_line_is_a_node_without_a_label_if_the_edges_need_it():
    graph = load("0 6\n", labels=rows("{u}", PAIRS[:5]) + "\n1\n", suffix="txt")
    assert graph.y.tolist() == [*Y[:5], -1, 1]


def test_the_first_nodes_number_is_asked_for_unless_a_file_shows_it():
    labels = rows("{u}", PAIRS)
    assert load("% sym unweighted\n1 2\n", labels=labels).node_ids[0] == "1"
    assert load("1 2\n", labels=labels, x="id,a\n" + rows("{r},7", PAIRS)).node_ids[0] == "1"
    assert load("1 2\n", labels=labels, first_node=0).node_ids[0] == "0"
    command = "generate --edges edges.csv --label-file label_file.csv --split 34/33/33"
    assert cli(command).refused("neither node 0 nor node 6", "--first-node")
    graph = graphrobust.load(cli(f"{command} --first-node 1").record["graph"])
    assert graph.adjacency[0, 1] == 1


def test_a_table_may_be_as_wide_as_the_limit():
    def nodes(width):
        body = "".join(f"{k},{k % 2}{f',{k}' * width}\n" for k in range(1, 7))
        return "id,label" + "".join(f",f{k}" for k in range(width)) + "\n" + body

    assert dense(load(MEMOS, nodes(19_998)).x)[:, -1].tolist() == [1, 2, 3, 4, 5, 6]
    with pytest.raises(InputError, match="20,001 columns"):
        load(MEMOS, nodes(19_999))


def test_what_expands_too_far_or_cannot_fit_is_refused(monkeypatch):
    load(MEMOS)
    edges = b"1,2\n" * 5_000_000
    Path("edges.gz").write_bytes(gzip.compress(edges))
    with zipfile.ZipFile("graph.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("edges.csv", edges)
    assert cli("generate --edges edges.gz --node-table node_table.csv").refused("500-fold")
    assert cli("generate graph.zip").refused("500-fold")
    monkeypatch.setattr("graphrobust.support.memory.available_bytes", lambda device: 10**6)
    with pytest.raises(InputError, match=r"20,000 rows of edges\.csv needs about"):
        load("1,2\n" * 20_000)
