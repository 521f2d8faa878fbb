"""Columns of every kind, their encoding, and next month's table."""

import datetime
import json
from pathlib import Path

import duckdb
import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import graphrobust
from graphrobust import InputError
from graphrobust.data.tables.numbers_and_dates import Marks, bare_numbers, read_date, read_number
from tests.data.support import SETS, features, from_tables, write_columns, write_rows
from tests.helpers import cli, dense

GENERATE = "generate --edges edges.csv --node-table nodes.csv"
MIXED = {
    "balance": ["10", "", "30", "1531.25", "-5", "NA"],
    "plan": ["pro", "free", "Pro ", "", "team", "pro"],
    "verified": ["yes", "No", "TRUE", "n", "1", "0"],
    "opened": ["2024-01-31", "2023-05-02", "2024-03-01", "2022-12-25", "2025-01-01", "2024-01-02"],
}


def test_mixed_columns_are_what_scikit_learn_fits_on_the_training_nodes():
    write_columns(**MIXED)
    run = cli(f"{GENERATE} --standardize")
    graph = graphrobust.load(run.record["graph"])

    def fitted(steps, values):
        column = np.array(values)[:, None]
        return make_pipeline(*steps).fit(column[:4]).transform(column)

    balance = [10, np.nan, 30, 1531.25, -5, np.nan]
    plans = ["pro", "free", "pro", "~", "team", "pro"]
    days = [datetime.date.fromisoformat(text).toordinal() for text in MIXED["opened"]]
    expected = [
        fitted([SimpleImputer(strategy="median"), StandardScaler()], balance),
        np.isnan(balance),
        fitted([OneHotEncoder(handle_unknown="ignore", sparse_output=False)], plans),
        [1, 0, 1, 0, 1, 0],
        fitted([StandardScaler()], days),
    ]
    np.testing.assert_allclose(graph.x, np.column_stack(expected), atol=1e-5)
    assert graph.names.features == [
        "balance",
        "balance is missing",
        "plan=free",
        "plan=pro",
        "plan is missing",
        "verified",
        "opened",
    ]
    assert "'balance' (2 missing); as yes or no: 'verified'; as dates: 'opened'" in run.err
    assert json.loads(json.dumps(graph.encoding))["nodes"][1]["categories"] == ["free", "pro"]


def test_the_test_nodes_cells_change_neither_the_encoding_nor_the_training_nodes():
    write_columns(**MIXED)
    first = from_tables(standardize=True)
    write_columns(**{name: [*cells[:4], "", ""] for name, cells in MIXED.items()})
    second = from_tables(standardize=True)
    assert second.encoding == first.encoding and (second.x[:4] == first.x[:4]).all()


@pytest.mark.parametrize(
    "cells",
    [
        ["1,531.25", "2,000", "-0.5"],
        ["1.531,25", "2.000", "-0,5"],
        ["1 531,25", "2\u00a0000", "−0,50"],
        ["1'531.25", "2'000", "-.5"],
        ["$1,531.25", "$2,000.00", "($0.50)"],
        ["1.531,25 €", "2.000,00 €", "0,50-"],
        ["153125%", "2E+03", "-50 %"],
    ],
)
@pytest.mark.parametrize("delimiter", ",;")
def test_each_spelling_of_a_number(cells, delimiter):
    write_columns(delimiter, amount=cells * 2)
    assert features(from_tables())["amount"] == [1531.25, 2000, -0.5] * 2


@pytest.mark.parametrize("proof", ["1,531.25", "1.531,25"])
def test_one_column_settles_the_marks_of_another(proof):
    write_columns(";", a=[proof] * 6, b=["2,500"] * 6, c=["2.500"] * 6)
    found = features(from_tables())
    assert [found["b"][0], found["c"][0]] == ([2500, 2.5] if proof[1] == "," else [2.5, 2500])


@given(st.integers(-(10**11), 10**11), st.sampled_from([",.", ".,", " ,", "'."]))
def test_any_amount_with_cents_is_unambiguous(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert read_number(text, Marks()) == (cents / 100, "")


@given(
    st.lists(
        st.from_regex(r"[-$]?[0-9]{1,4}([., ][0-9]{1,3}){0,2}(e[0-9]|%)?", fullmatch=True),
        max_size=3,
    ),
    st.sampled_from([None, ".", ","]),
)
def test_numbers_read_at_once_equal_those_read_singly(texts, decimal):
    marks = Marks(decimal)
    if (found := bare_numbers(texts, marks)) is not None:
        assert [(value, "") for value in found] == [read_number(text, marks) for text in texts]


def test_grouped_numbers_are_read_at_once_unless_they_are_ambiguous():
    assert bare_numbers(["1.531,25", "-0,5"], Marks()).tolist() == [1531.25, -0.5]
    assert bare_numbers(["1,531", "2"], Marks()) is None
    assert bare_numbers(["1\x002"], Marks()) is None


@given(st.datetimes(datetime.datetime(1970, 1, 1), datetime.datetime(2060, 1, 1)))
def test_each_spelling_of_a_date(moment):
    moment = moment.replace(second=0, microsecond=0)
    days = (moment - datetime.datetime(1970, 1, 1)) / datetime.timedelta(days=1)
    dates = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%y", "%d-%b-%y", "%A, %B %d, %Y"]
    for date in dates:
        assert read_date(moment.strftime(date))["dmy"] == int(days)
        for time in ("T%H:%M:%SZ", " %I:%M %p", " %H:%M:00.000+00"):
            assert read_date(moment.strftime(date + time))["dmy"] == pytest.approx(days, abs=1e-6)
    east = moment.replace(tzinfo=datetime.timezone(datetime.timedelta(hours=6)))
    assert read_date(east.isoformat())["mdy"] == pytest.approx(days - 0.25, abs=1e-6)


def test_day_and_month_are_told_apart_or_asked_for():
    write_columns(day=["2024-02-01", "2024-03-04", "2024-01-13"] * 2)
    expected = from_tables().digest
    write_columns(day=["2/1/2024", "3/4/2024", "1/13/2024"] * 2)
    assert from_tables().digest == expected
    assert cli(f"{GENERATE} --date-order dmy").refused("line 4", "'1/13/2024'", "dmy")
    write_columns(day=["01/02/2024", "04/03/2024", "12/01/2024"] * 2)
    assert cli(GENERATE).refused("line 2", "'01/02/2024'", "--date-order")
    day = features(from_tables(date_order="dmy"))["day"]
    assert day[2] < day[0] < day[1]


@pytest.mark.parametrize("form", ["[{}, {}, {}]", "[{} {}\n {}]", "{},{},{}", "{}|{}|{}"])
def test_a_list_in_a_cell_gives_as_many_features(form):
    x = np.arange(18).reshape(6, 3) / 4
    write_columns(vector=[form.format(*row) for row in x])
    assert (from_tables().x == x).all()
    write_columns(vector=[form.format(*row) for row in x[:5]] + ["[1, 2]"])
    assert cli(GENERATE).refused("'[1, 2]'", "3 numbers")


def test_parquets_own_types_give_the_same_graph_as_text():
    write_columns(
        vector=[f"[{k}, 0.1]" for k in range(6)], ok=["true", "false"] * 3, day=MIXED["opened"]
    )
    typed = "vector::FLOAT[] AS vector, ok::BOOLEAN AS ok, day::TIMESTAMP AS day"
    duckdb.sql(f"SELECT * REPLACE ({typed}) FROM 'nodes.csv'").write_parquet("nodes.parquet")
    assert from_tables(node_table="nodes.parquet").digest == from_tables().digest


def test_free_text_is_no_category_unless_it_is_called_one(caplog):
    write_columns(note=[f"word {letter}" for letter in "uvwxyz"], zip=["0100", "0200"] * 3)
    assert list(features(from_tables())) == ["zip"]
    assert "'note' has a different text in nearly every row" in caplog.text
    assert cli(f"{GENERATE} --feature-columns note").refused("'note'", "not a category")
    found = features(from_tables(category_columns=["note", "zip"]))
    assert len(found) == 6 and found["zip=0100"] == [1, 0] * 3
    assert cli(f"{GENERATE} --category-columns zap").refused("'zap'", "'zip'")


def test_a_column_that_says_nothing_is_left_out():
    write_columns(empty=["", "NA"] * 3, same=["checked"] * 6, kind=["web", "Web.", "ｗｅｂ"] * 2)
    assert list(features(from_tables())) == ["kind=web"]


def test_all_problems_are_in_one_short_message():
    write_columns(
        id="abcdee",
        split=[*SETS[:5], "tset"],
        age=[1, 2, "x" * 5000, 4, "old", 6],
        opened=[*MIXED["opened"][:5], "2024-02-30"],
        price=["$1", "$2", "3 €"] * 2,
    )
    run = cli(GENERATE)
    words = ["second time", "'tset'", "xx…' in 'age'", "2 rows", "2024-02-30", "currency", "'f'"]
    assert run.refused("6 problems", *words) and len(run.err) < 1500


def test_a_header_without_the_usual_names_is_one():
    header = ["name", "account_id", "verified", "is_fraud"]
    rows = [[f"Ann {k}", 100 + k, "YN"[k % 3 > 0], k % 2] for k in range(40)]
    write_rows("edges.csv", [["when", "to_account", "from_account"], ["May", 101, 100]])
    write_rows("nodes.csv", [header, *rows])
    graph = from_tables(label_column="is_fraud", keep="directions")
    assert (graph.node_ids[0], graph.arcs.index.tolist()) == ("100", [[0], [1]])
    write_rows("nodes.csv", [["account_id", "age", "is_fraud", "split"], [100, 1, 0, "train"]])
    assert cli(GENERATE).refused("--label-column", "account_id, age, is_fraud, split")


def test_unknown_nodes_are_admitted_or_their_edges_dropped():
    write_columns(age=[1, 2, 3, 10, 5, 6])
    whole = from_tables()
    with Path("edges.csv").open("a") as file:
        file.write("a,new\nnew,other\n")
    assert cli(GENERATE).refused("line 7", "'new'", "--unknown-nodes")
    assert from_tables(unknown_nodes="drop").digest == whole.digest
    graph = from_tables(unknown_nodes="admit")
    assert (graph.node_ids[6:], graph.y[6:].tolist()) == (["new", "other"], [-1, -1])
    assert graph.num_edges == 7 and features(graph)["age"][6:] == [2.5, 2.5]


def test_the_class_order_numbers_the_classes(small):
    write_columns(label=["fraud", "legit"] * 3)
    graph = graphrobust.load(cli(f"{GENERATE} --class-order Legit,fraud").record["graph"])
    assert (graph.class_names, graph.y.tolist()) == (["legit", "fraud"], [1, 0] * 3)
    assert cli(f"{GENERATE} --class-order legit,fruad").refused("'fraud'", "'fruad'")
    assert cli(f"{GENERATE} --class-order legit,fraud,legit").refused("twice")
    assert (graphrobust.generate(small, class_order=[1, 0]).y == 1 - small.y).all()


def test_next_months_table_is_encoded_alike():
    write_columns(label=["fraud", "legit"] * 3, **MIXED)
    first = from_tables(standardize=True, class_order="legit,fraud")
    first.save("first.npz")
    later = {name.upper(): cells[::-1] for name, cells in reversed(MIXED.items())}
    later["PLAN"][0] = "brand new"
    write_columns(label=["legit", "fraud"] * 3, extra=range(6), **later)
    run = cli(f"{GENERATE} --like first.npz")
    graph = graphrobust.load(run.record["graph"])
    expected = first.x[::-1].copy()
    expected[0, first.names.features.index("plan=pro")] = 0
    assert (graph.x == expected).all() and (graph.y == first.y[::-1]).all()
    assert (graph.encoding, graph.names.features) == (first.encoding, first.names.features)
    assert "'brand new'" in run.err and "'extra'" in run.err

    assert cli(f"{GENERATE} --like first.npz --class-order fraud,legit").refused("--like")
    write_columns(label=["legit", "bot"] * 3, **MIXED)
    assert cli(f"{GENERATE} --like first.npz").refused("'bot'")
    write_columns(plan=MIXED["plan"], balance=["high"] * 6)
    assert cli(f"{GENERATE} --like first.npz").refused("lacks 'verified', 'opened'", "'high'")


def test_arrays_are_standardised_on_the_training_nodes_and_alike_later(small):
    graph = graphrobust.generate(small, standardize=True)
    scaler = StandardScaler().fit(small.x[small.split.train])
    np.testing.assert_allclose(graph.x, scaler.transform(small.x), atol=1e-5)
    later = graphrobust.generate(small, split="60/20/20", like=graph)
    assert (later.x == graph.x).all()
    with pytest.raises(InputError, match="16"):
        graphrobust.generate(nodes=50, features=3, like=graph)


def test_networkx_attributes_are_read_as_columns_are():
    write_columns(**MIXED)
    network = nx.path_graph("abcdef")
    for name, cells in {"label": "uvuvuv", "split": SETS, **MIXED}.items():
        nx.set_node_attributes(network, dict(zip("abcdef", cells, strict=True)), name)
    assert graphrobust.generate(network).digest == from_tables().digest


def test_the_largest_component_keeps_each_nodes_own_cells():
    write_columns(split=["train", "train", "train", "val", "test", "test"], age=range(6))
    write_rows("edges.csv", [["source", "target", "kind"], "bcx", "cdy", "dex", "efy"])
    graph = from_tables(largest_component=True, keep="directions,edge-features")
    assert dense(graph.x).ravel().tolist() == [1, 2, 3, 4, 5]
    assert graph.arcs.features.tolist() == [[1, 0], [0, 1], [1, 0], [0, 1]]


def test_a_spec_takes_the_same_options():
    write_columns(label=["false", "true"] * 3, **MIXED)
    options = {"standardize": True, "class_order": ["true", "false"], "keep": "directions"}
    from_tables(**options).save("first.npz")
    tables = "edges: edges.csv, node_table: nodes.csv"
    keys = "standardize: true, class_order: [true, false], keep: directions"
    Path("spec.yaml").write_text(
        f"datasets:\n"
        f"- {{name: a, {tables}, {keys}}}\n"
        f"- {{name: b, {tables}, like: first.npz}}\n"
        "models: [mlp]\nseeds: [15]\nparams: {epochs: 1}\n"
    )
    assert cli("run spec.yaml --out results --jobs 1").code == 0
    digests = [graphrobust.load(path).digest for path in Path("results/graphs").glob("*.npz")]
    assert digests == [from_tables(**options).digest] * 2
