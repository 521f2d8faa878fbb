"""`run`, `audit` and `report` with a class that a script or a notebook defines."""

from pathlib import Path

import nbclient
import nbformat
import pytest

from tests.helpers import shell

DEFINITIONS = """
import torch
import graphrobust

WIDTH = 4

class Net(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.first = torch.nn.Linear(in_channels, WIDTH)
        self.second = torch.nn.Linear(WIDTH, out_channels)

    def forward(self, x, edge_index):
        return self.second(self.first(x.index_add(0, edge_index[1], x[edge_index[0]])))

def chain(task):
    return [[k, k + 1] for k in range(task.budget)]

graph = graphrobust.generate(nodes=80, features=8, phi=0.7)
spec = {"datasets": graph, "attacks": {"method": chain, "ratio": 0.1}, "models": [Net, "gcn"]}

def pending():
    planned = graphrobust.run(spec, dry_run=True)
    return [record["model"] for record in planned if record["state"] == "to run"]
"""


@pytest.mark.slow
def test_a_script_without_a_main_guard_uses_two_jobs_and_resumes():
    work = "print(len(pending()), [r['status'] for r in graphrobust.run(spec, jobs=2)].count('ok'))"
    Path("script.py").write_text(DEFINITIONS + work)
    assert [shell("python script.py").out for _ in range(2)] == ["4 4\n", "0 4\n"]


def test_a_notebook_runs_audits_and_reports_and_an_edit_recomputes(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cells = [
        DEFINITIONS,
        "result = graphrobust.run(spec, jobs=2)\nassert result and not pending()",
        "assert list(graphrobust.report(result.folder)) == list(result)",
        "trained = graphrobust.train(graph, Net)",
        "print(graphrobust.audit(trained, graph, ratio=0.1, effort='quick'))",
        "WIDTH = 5\nassert pending() == ['__main__:Net'] * 2",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.NotebookClient(notebook, timeout=300, kernel_name="python3").execute()
    assert "At ratio 0.1" in "".join(output.get("text", "") for output in notebook.cells[4].outputs)
