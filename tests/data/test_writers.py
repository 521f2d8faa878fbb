"""Random graphs, as Python's csv, pandas, NumPy and NetworkX write them."""

import csv
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphrobust
from graphrobust import InputError
from tests.data.support import write_rows
from tests.helpers import dense

seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)

PIECES = [*",;|\t \"'\\#%=-é1\n", "\r\n", '""', "# ", "NA", "id", "label", "source", "n1", "a, b"]
AWKWARD = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
SEPARATORS = st.sampled_from(",;\t| ")
QUOTING = st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
LINE_ENDS = st.sampled_from(["\n", "\r\n", "\r\r\n"])


@dataclass
class Example:
    ids: list
    y: np.ndarray
    x: np.ndarray
    arcs: np.ndarray
    weights: np.ndarray
    notes: list

    def nodes(self):
        labels = [f"class {label}" for label in self.y]
        columns = {"id": self.ids, "label": labels, "a": self.x[:, 0], "b": self.x[:, 1]}
        return pd.DataFrame({**columns, "note": self.notes[: len(self.ids)]})

    def edges(self):
        source, target = ([self.ids[node] for node in ends] for ends in self.arcs.T)
        notes = self.notes[: len(source)]
        columns = {"source": source, "target": target, "weight": self.weights}
        return pd.DataFrame({**columns, "note": notes})

    def check(self, may_refuse, keep="directions,weights", **files):
        split = {"train": self.ids[:2], "test": self.ids[2:4]}
        try:
            graph = graphrobust.generate(**files, keep=keep, split=split)
        except InputError:
            assert may_refuse
            return
        assert graph.node_ids == list(map(str, self.ids))
        assert graph.y.tolist() == self.y.tolist()
        assert dense(graph.x).tolist() == self.x.tolist()
        assert sorted(graph.arcs.index.T.tolist()) == sorted(self.arcs.tolist())
        if "weights" in keep:
            order = np.lexsort(self.arcs.T[::-1])
            assert graph.arcs.weights.tolist() == self.weights[order].tolist()


@st.composite
def examples(draw, kinds=("from 0", "from 1", "shuffled", "text")):
    """The first node and the last may have no edge."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    count = int(rng.integers(6, 14))
    ids = {
        "from 0": list(range(count)),
        "from 1": list(range(1, count + 1)),
        "shuffled": rng.permutation(count).tolist(),
        "text": [f"n{node}" for node in range(count)],
    }[draw(st.sampled_from(kinds))]
    pairs = np.argwhere(~np.eye(count, dtype=bool))
    arcs = rng.permutation(pairs)[: rng.integers(count, 2 * count)]
    if draw(st.booleans()):  # a first row that looks like pandas' header
        arcs = np.vstack([[0, 1], arcs[(arcs != [0, 1]).any(axis=1)]])
    y = np.r_[rng.permutation(2), rng.permutation(2), rng.integers(2, size=count - 4)]
    x = rng.integers(-9999, 9999, (count, 2)) / 8
    notes = rng.choice(np.array(draw(st.lists(AWKWARD, min_size=1, max_size=6)), object), 30)
    return Example(ids, y, x, arcs, rng.integers(1, 40, len(arcs)) / 4, notes.tolist())


TABLES = {"edges": "edges.csv", "node_table": "nodes.csv", "ignore_columns": "note"}
FILES = {"edges": "edges.csv", "label_file": "labels.csv", "feature_file": "features.csv"}


def shuffled(frame, seed):
    return frame.sample(frac=1, axis=1, random_state=seed)


@seeded
@given(examples(), st.integers(0, 99), st.data())
def test_tables_from_the_csv_module(example, seed, data):
    options = {"delimiter": SEPARATORS, "quoting": QUOTING, "lineterminator": LINE_ENDS}
    dialect = data.draw(st.just({}) | st.fixed_dictionaries(options))
    nodes = example.nodes()
    nodes = nodes[["note", "label", "a", "id", "b"]] if seed % 2 else nodes
    for name, frame in (("nodes", nodes), ("edges", shuffled(example.edges(), seed))):
        write_rows(f"{name}.csv", [frame.columns, *frame.astype(object).values], **dialect)
    example.check(dialect.get("delimiter") == " ", **TABLES)


@seeded
@given(examples(), st.integers(0, 99), st.data())
def test_tables_from_pandas(example, seed, data):
    usual = {
        "sep": SEPARATORS,
        "quoting": QUOTING,
        "index": st.booleans(),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig"]),
        "decimal": st.sampled_from(".,"),
        "compression": st.sampled_from([None, "gzip"]),
    }
    options = data.draw(st.fixed_dictionaries({}, optional=usual))
    example.nodes().to_csv("nodes.csv", **options)
    edges = shuffled(example.edges(), seed).sample(frac=1, random_state=seed)
    edges.to_csv("edges.csv", **options)
    example.check(options.get("sep") == " " or options.get("decimal") == ",", **TABLES)


def is_clear(example):
    """Whether the edges show where the numbers start."""
    return (0 if example.ids[0] == 0 else len(example.ids) - 1) in example.arcs


@seeded
@given(examples(["from 0", "from 1"]), st.data())
def test_arrays_from_pandas(example, data):
    options = st.fixed_dictionaries({"index": st.booleans(), "header": st.booleans()})
    arrays = {"edges": example.arcs + example.ids[0], "labels": example.y, "features": example.x}
    own = data.draw(st.just({}) | options)
    for name, array in arrays.items():
        pd.DataFrame(array).to_csv(f"{name}.csv", **own)
    example.check(bool(own) or not is_clear(example), keep="directions", **FILES)


@seeded
@given(
    examples(["from 0", "from 1"]),
    st.fixed_dictionaries({}, optional={"delimiter": SEPARATORS, "fmt": st.just("%.10g")}),
    st.booleans(),
)
def test_arrays_from_numpy(example, options, has_header):
    arrays = {"edges": example.arcs + example.ids[0], "labels": example.y, "features": example.x}
    for name, array in arrays.items():
        np.savetxt(f"{name}.csv", array, header=f'the "{name}"' * has_header, **options)
    is_bare = "fmt" in options and options.get("delimiter", " ") != " " and not has_header
    like_pandas = is_bare and (example.arcs[0] + example.ids[0]).tolist() == [0, 1]
    example.check(like_pandas or not is_clear(example), keep="directions", **FILES)


@pytest.mark.parametrize("form", ["dict", "weighted", "bare"])
@settings(seeded, max_examples=12)
@given(examples(), st.sampled_from(" ,\t"))
def test_edge_lists_from_networkx(form, example, delimiter):
    network = nx.DiGraph()
    for source, target, weight, note in example.edges().values:
        network.add_edge(source, target, note=note, weight=np.float64(weight))
    data = {"dict": True, "weighted": ["weight"], "bare": False}[form]
    nx.write_edgelist(network, "edges.csv", delimiter=delimiter, data=data)
    example.nodes().to_csv("nodes.csv")
    example.check(False, keep="directions" + ",weights" * (form != "bare"), **TABLES)
