import json
import shlex
import subprocess
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from scipy import sparse
from typer import testing

from graphrobust.cli.app import app
from graphrobust.data.graph import Graph
from graphrobust.graphs.base import Origin
from graphrobust.graphs.features import as_features
from graphrobust.graphs.split import Split

ROOT = Path(__file__).parent.parent
CPU = torch.device("cpu")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

# Typer would build every command's flags again for each call.
testing._get_command = cache(testing._get_command)


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def record(self):
        assert self.code == 0, self.err
        (record,) = self.records
        return record

    def refused(self, *words):
        """Exit 2, and one message that has these words."""
        errors = [line for line in self.err.splitlines() if line.lower().startswith("error")]
        assert (self.code, len(errors)) == (2, 1), self.err
        assert "Traceback" not in self.err
        assert all(word in errors[0] for word in words), errors[0]
        return True


def cli(pipeline, stdin=""):
    """Run stages joined by ' | ' in this process. As in a shell, the last one gives the result."""
    for stage in pipeline.split(" | "):
        result = testing.CliRunner().invoke(
            app, shlex.split(stage), input=stdin, catch_exceptions=False
        )
        stdin = result.stdout
    return Run(result.exit_code, result.stdout, result.stderr)


def shell(script, **options):
    done = subprocess.run(
        ["bash", "-c", script],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        timeout=300,
        **options,
    )
    return Run(done.returncode, done.stdout, done.stderr)


def random_graph(nodes=12, density=0.3, classes=3, features=5, seed=0, zeros=0.0):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.random((nodes, nodes)) < density, 1)
    x = rng.random((nodes, features)) * (rng.random((nodes, features)) >= zeros)
    order = rng.permutation(nodes)
    split = Split(order[: nodes // 3], order[nodes // 3 : nodes // 2], order[nodes // 2 :])
    y = rng.permutation(nodes) % classes
    adjacency = sparse.csr_array((upper | upper.T).astype(np.float32))
    return Graph(adjacency, as_features(x), y, classes, split, Origin("random"))


graphs = st.builds(
    random_graph,
    nodes=st.integers(6, 14),
    density=st.sampled_from([0.1, 0.3, 0.6, 1.0]),
    classes=st.integers(2, 4),
    seed=st.integers(0, 999),
    zeros=st.sampled_from([0.0, 0.9]),
)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def normalized(a, power=-0.5):
    """D^power · A · D^power of a dense tensor."""
    degrees = a.sum(1)
    scale = torch.where(degrees > 0, degrees, 1.0) ** power * (degrees > 0)
    return scale[:, None] * a * scale


def with_shuffled_test_labels(graph):
    y = graph.y.copy()
    y[graph.split.test] = np.random.default_rng(0).permutation(y[graph.split.test])
    assert (y != graph.y).any()
    return replace(graph, y=y)


def reordered(graph, order):
    """The same graph, with node `order[i]` as node i."""
    position, split = np.argsort(order), graph.split
    return replace(
        graph,
        adjacency=graph.adjacency[order][:, order].sorted_indices(),
        x=graph.x[order],
        y=graph.y[order],
        split=Split(position[split.train], position[split.val], position[split.test]),
    )
