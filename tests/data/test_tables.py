"""The user's own tables, as people and spreadsheets save them."""

import gzip
import re
from pathlib import Path

import duckdb
import numpy as np
import pytest

import graphrobust
from tests.helpers import cli, dense

NODES = """id,label,split,age,score
007,chat,train,1,0.5
7,café,train,2,-1.25
zoë,chat,val,3,1e3
#tag,café,test,4,2.5
anon,,,5,0
alone,chat,test,6,7
"""
EDGES = "source,target\n007,7\n7,zoë\n#tag,anon\n"
GENERATE = "generate --edges edges.txt --node-table nodes.txt"


def write(nodes=NODES, edges=EDGES):
    for name, content in (("nodes.txt", nodes), ("edges.txt", edges)):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def load(**options):
    return graphrobust.generate(edges="edges.txt", node_table="nodes.txt", **options)


def assert_expected(graph, fourth="#tag"):
    assert graph.node_ids == ["007", "7", "zoë", fourth, "anon", "alone"]
    assert (graph.class_names, graph.y.tolist()) == (["café", "chat"], [1, 0, 1, 0, -1, 1])
    assert dense(graph.x).T.tolist() == [[1, 2, 3, 4, 5, 6], [0.5, -1.25, 1000, 2.5, 0, 7]]
    assert np.argwhere(np.triu(graph.adjacency.toarray())).tolist() == [[0, 1], [1, 2], [3, 4]]
    sets = [graph.split[phase].tolist() for phase in ("train", "val", "test")]
    assert sets == [[0, 1], [2], [3, 5]]


def with_header(text, change):
    header, rest = text.split("\n", 1)
    return f"{change(header)}\n{rest}"


SAVED_AS = {
    "clean": lambda text: text,
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": lambda text: text.replace(",", "\t").replace(".", ","),
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "title": lambda text: "My graph, 2026\n\n" + text,
    "padded title": lambda text: "My graph" + "," * text.split("\n")[0].count(",") + "\n" + text,
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,\n"),
    "header case and spaces": lambda text: with_header(
        text, lambda header: header.upper().replace(",", " , ")
    ),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "comments": lambda text: (
        "# made by hand\n" + text + "# the end, at last, of a, long, long, table\n"
    ),
    "pandas index": lambda text: "".join(
        f"{k - 1 if k else ''},{row}\n" for k, row in enumerate(text.splitlines())
    ),
    "accents in two characters": lambda text: (
        text.replace("ë", "e\u0308") if text == EDGES else text.replace("é", "e\u0301", 1)
    ),
    "typographic minus": lambda text: text.replace("-", "−"),
    "pasted with its fence": lambda text: f"```csv\n{text}```\n",
    "full-width digits": lambda text: text.replace("2.5", "２．５"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_of_saving_gives_the_same_graph(form):
    write(SAVED_AS[form](NODES), SAVED_AS[form](EDGES))
    assert_expected(load())


@pytest.mark.parametrize(
    "edges",
    [
        "# Directed graph, 3 edges\n# FromNodeId\tToNodeId\n007\t7\n7\tzoë\n#tag\tanon\n",
        "# a comment\n007   7\n  7 zoë\n# another\n#tag\tanon",
        "citing,cited\n007,7\n7,zoë\n#tag,anon\n",
        "weight,to,from\n2,007,7\n1,7,zoë\n1,#tag,anon\n0,alone,7\n1,7,7\n1,007,7\n",
    ],
)
def test_edge_lists(edges):
    write(edges=edges)
    assert_expected(load())


def test_parquet():
    write()
    for name in ("nodes", "edges"):
        duckdb.read_csv(f"{name}.txt", header=True, comment="").write_parquet(f"{name} [1].parquet")
    assert_expected(graphrobust.generate(edges="edges [1].parquet", node_table="nodes [1].parquet"))


def test_columns_can_be_named_and_cleaning_is_counted():
    with_notes = NODES.replace("\n", ",note\n").replace("anon,,", "anon,NA,")
    nodes = with_header(with_notes, lambda _: "who,Kind,fold,a,b,note")
    write(nodes, "b,a,weight\n007,7,2\n7,zoë,1\n#tag,anon,1\n7,7,1\n007,7,1\n")
    run = cli(
        f"{GENERATE} --id-column who --label-column kind --split-column 3 --ignore-columns note"
        " --unlabelled NA --source-column a --target-column b"
    )
    assert_expected(graphrobust.load(run.record["graph"]))
    for step in ("loops removed", "duplicate edges merged", "weights set to 1"):
        assert f"{step}: 1" in run.err


def test_a_graph_without_features_trains_and_predicts_under_its_own_ids():
    write(re.sub(r"(,[^,\n]*){2}\n", "\n", NODES).replace("alone", "=1+1"))
    record = cli(f"{GENERATE} | train - --model gcn | evaluate - --predictions p.csv").record
    rows = [line.split(",") for line in Path("p.csv").read_text().splitlines()]
    assert record["features"] == 0
    assert [row[0] for row in rows] == ["id", "007", "7", "zoë", "'#tag", "anon", "'=1+1"]
    assert record["accuracy"] == np.mean([row[2] == row[3] for row in rows if row[1] == "test"])


def test_a_stated_decimal_mark_settles_thousands():
    write(NODES.replace("1e3", '"1,000"'))
    assert cli(GENERATE).refused("line 4", "1,000", "--decimal")
    assert_expected(load(decimal="."))


@pytest.mark.parametrize(
    ("nodes", "edges", "words"),
    [
        (NODES, EDGES + "\n\n07,7\n", ["edges.txt, line 7", "'07'"]),
        (NODES, EDGES + "7\n", ["edges.txt, line 5", "missing"]),
        (NODES, "8,9\n007,7\n", ["edges.txt, line 1", "'8'"]),
        (NODES + "7,chat,,1,1\n", EDGES, ["nodes.txt, line 8", "'7'", "second time"]),
        (NODES + "new,chat,,1,1,1\n", EDGES, ["line 8", "more than 5"]),
        (NODES.replace("2.5", "high"), EDGES, ["line 5", "'high'", "score", "--ignore-columns"]),
        (NODES.replace("2.5", "1e99"), EDGES, ["line 5", "finite"]),
        (NODES.replace("val", "vla"), EDGES, ["line 4", "'vla'"]),
        (NODES.replace("anon,,", "anon,,test"), EDGES, ["'anon'", "no label"]),
        (NODES.replace("label", "kind"), EDGES, ["--label-column", "kind"]),
        (NODES.encode("utf-16"), EDGES, ["nodes.txt", "UTF-8"]),
        (NODES.encode("latin-1"), EDGES, ["nodes.txt", "UTF-8"]),
        (gzip.compress(NODES.encode())[:-9], EDGES, ["nodes.txt", "truncated"]),
        ("", EDGES, ["nodes.txt", "no rows"]),
    ],
)
def test_bad_tables_are_refused_with_the_place(nodes, edges, words):
    write(nodes, edges)
    assert cli(GENERATE).refused(*words)
    assert not Path("graphrobust-out").exists()


def test_a_class_too_small_to_stratify_is_named():
    write()
    assert cli(f"{GENERATE} --split 10/10/80").refused("'café' has 2")


def test_files_that_expand_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr("graphrobust.support.files.MAX_EXPANDED_BYTES", 1000)
    write(gzip.compress(NODES.encode() + b"\n" * 5000))
    np.savez_compressed("big.npz", edges=np.zeros(5000))
    assert cli(GENERATE).refused("expands") and cli("generate big.npz").refused("expands")


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        (NODES.replace("alone,chat", "alone,Chat"), "'Chat' and 'chat'"),
        (NODES.replace("alone,chat", "alone,chat."), "'chat' and 'chat.'"),
        (NODES + "Total,,,21,1008.75\n", "line 8: it holds totals"),
        (NODES + "Exported in May,,,,\n", "line 8: it holds a note"),
    ],
)
def test_likely_slips_are_refused(nodes, words):
    write(nodes)
    assert cli(GENERATE).refused(words)


def test_the_class_order_says_whether_letter_case_matters():
    write(NODES.replace("alone,chat", "alone,Chat"))
    assert load(class_order="café,chat").y.tolist() == [1, 0, 1, 0, -1, 1]
    graph = load(class_order="café,chat,Chat")
    assert (
        graph.y.tolist() == graphrobust.generate(graph.to_pyg()).y.tolist() == [1, 0, 1, 0, -1, 2]
    )


def test_a_node_with_an_edge_may_be_called_total():
    write(NODES + "Total,,,21,1008.75\n", EDGES + "Total,7\n")
    assert load().node_ids[-1] == "Total"


def test_ids_that_differ_only_in_their_accents_encoding_stay_distinct():
    write(NODES + "zoe\u0308,chat,,0,0\n", "from,to\n007,zoë\n7,zoe\u0308\n")
    assert np.argwhere(np.triu(load().adjacency.toarray())).tolist() == [[0, 2], [1, 6]]


def test_a_split_file_may_encode_accents_otherwise():
    write()
    Path("split.json").write_text(
        '{"train": ["007", "7"], "val": ["zoe\\u0308"], "test": ["#tag", "alone"]}'
    )
    assert_expected(load(split="split.json"))


@pytest.mark.parametrize("node", ["#", "%", "# 1 fan", '"# 1 fan"', "%% x"])
@pytest.mark.parametrize("header", ["source,target\n", ""])
def test_an_id_that_starts_like_a_comment_keeps_its_row_and_its_edges(node, header):
    comments = "# by hand, in 2026\n#\n% 7,alone\n"
    write(NODES.replace("#tag", node) + comments, f"{header}{node},anon\n{comments}007,7\n7,zoë\n")
    Path("split.csv").write_text(f"007,train\n7,train\nzoë,val\n{node},test\nalone,test\n# end\n")
    assert_expected(load(), fourth=node.strip('"'))
    assert_expected(load(split="split.csv"), fourth=node.strip('"'))


def test_between_spaces_a_marker_is_an_id_only_beside_another_node():
    write(NODES.replace("#tag", "#"), "# edges\n# anon\n007 7\n# 7 alone\n7 zoë\n")
    assert_expected(load(), fourth="#")


def test_a_matrix_market_file_has_comments_and_a_line_of_sizes():
    banner = "%%MatrixMarket matrix coordinate pattern general\n%-----\n% by hand\n"
    write("id,label,split\n1,a,train\n2,b,val\n3,a,test\n", f"{banner}3 3 2\n1 2\n% x\n3 1\n")
    assert load(keep="directions").arcs.index.tolist() == [[0, 2], [1, 0]]


@pytest.mark.parametrize("edges", ["source,target\n", "payer,payee\n", "source,target\n7,7\n"])
def test_a_graph_without_edges_gets_a_warning(edges):
    write(edges=edges)
    assert "warning: nodes has no edges" in cli(GENERATE).err


def test_a_row_that_was_cut_short_is_named():
    write(NODES.removesuffix(",7\n"))
    assert "line 7: it has fewer than 5 cells" in cli(GENERATE).err
