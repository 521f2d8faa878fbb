"""Runs that are killed, overlap, or use Dask, in real processes."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from tests.helpers import cli, shell
from tests.runner.support import SMALL, measured, write_own_model, write_spec, written


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def start():
    """Starts a command, which is killed at the end of the test."""
    with ExitStack() as stack:

        def started(command, **options):
            process = stack.enter_context(
                psutil.Popen(command.split(), **{"stdout": subprocess.DEVNULL, **options})
            )
            stack.callback(lambda: process.poll() is None and process.kill())
            return process

        yield started


def undisturbed():
    assert cli("run spec.yaml --out undisturbed --threads 1").code == 0
    return measured("undisturbed")


@pytest.mark.slow
def test_after_kill_9_two_runs_at_once_finish_the_folder_and_repeat_no_finished_cell(start, warm):
    write_spec(seeds=str(list(range(5))))
    command = "graphrobust run spec.yaml --out results --threads 1"
    process = start(command)
    wait_for(lambda: len(written("results", "cells")) >= 5)
    process.kill()
    process.wait()
    finished = written("results")
    assert len(written("results", "cells")) < 30
    assert [process.wait() for process in [start(f"{warm}/{command}") for _ in range(2)]] == [0, 0]
    assert finished.items() <= written("results").items()
    assert measured("results") == undisturbed()


def test_a_local_cluster_stays_on_loopback_and_a_killed_worker_loses_nothing(start):
    write_own_model()
    write_spec(models="[gcn, {model: 'net.py:Net', params: {fault: kill}}]")
    process = start(
        "graphrobust run spec.yaml --out results --jobs 2 --threads 2", stdout=subprocess.PIPE
    )
    wait_for(lambda: Path("results/graphs").exists())
    sockets = [
        socket for each in (process, *process.children()) for socket in each.net_connections()
    ]
    listening, printed = (
        {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"},
        process.stdout.read(),
    )
    assert process.wait() == 0
    assert listening == {"127.0.0.1"} and Path("happened").exists()
    assert len(list(map(json.loads, printed.splitlines()))) == 12
    assert measured("results") == undisturbed()


@pytest.mark.slow
def test_an_existing_cluster_needs_neither_the_folder_nor_the_files(
    start, small, warm, monkeypatch
):
    monkeypatch.setenv("PATH", str(warm), prepend=os.pathsep)
    small.save("own.npz")
    write_own_model()
    attacks = "[{method: dice, ratio: 0.2}, {method: metattack, ratio: [0.01, 0.02]}]"
    models = "[{model: evennet, tune: {alpha: [0.1, 0.9]}}, 'net.py:Net']"
    write_spec(datasets=f"[own.npz, {SMALL}]", attacks=attacks, models=models, tune_on="first-seed")
    expected = undisturbed()
    local = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
    start(f"dask scheduler {local} --port 0 --scheduler-file scheduler.json")
    wait_for(
        lambda: (
            Path("scheduler.json").exists()
            and Path("scheduler.json").read_text().rstrip().endswith("}")
        )
    )
    address = json.loads(Path("scheduler.json").read_text())["address"]
    client = start(f"graphrobust run spec.yaml --out results --threads 1 --scheduler {address}")
    wait_for(lambda: len(written("results", "graphs")) >= 1)
    Path("net.py").unlink()  # the workers, which start only now, cannot read it
    for name in ("first", "second"):
        Path(name).mkdir()
        elsewhere = {
            **os.environ,
            "GRAPHROBUST_DATA": "/nonexistent",
            "TMPDIR": str(Path(name).absolute()),
        }
        start(f"dask worker {address} {local} --no-nanny --nthreads 2", cwd=name, env=elsewhere)
    assert client.wait() == 0
    assert measured("results") == expected
    assert written("results", "fingerprints/cells")  # without which nothing would be reused


def test_with_built_in_models_a_dry_run_and_a_finished_run_import_no_torch():
    write_spec(attacks="[{method: audit, ratio: 0.1}]")
    write_spec("done.yaml", seeds="[1]")
    cli("run done.yaml")
    for arguments in ("run spec.yaml --dry-run", "run done.yaml"):
        run = shell(f"{sys.executable} -X importtime -m graphrobust {arguments}")
        imported = {line.rpartition("|")[2].strip() for line in run.err.splitlines()}
        assert run.code == 0 and not {"torch", "matplotlib", "distributed"} & imported


FRAGILE = """
import os, time, torch

class Net(torch.nn.Linear):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)

    def forward(self, x, edge_index):
        if os.path.exists(f"crash-at-{edge_index.shape[1]}-arcs"):
            os.kill(os.getpid(), 9)
        if os.path.exists("hang"):
            open("hanging", "w").close()
            time.sleep(600)
        return super().forward(x.index_add(0, edge_index[1], x[edge_index[0]]))
"""


def test_a_cell_that_kills_its_worker_fails_alone(warm):
    Path("net.py").write_text(FRAGILE)
    Path("grow.py").write_text(
        "def star(task):\n    return [[0, k + 1] for k in range(task.budget)]"
    )
    write_spec(
        models="[net.py:Net, gcn, mlp]", attacks="{method: 'grow.py:star', ratio: 0.2}", seeds="1"
    )
    first = cli("run spec.yaml --out results")
    assert first.code == 0
    for file in written("results", "cells"):  # so that all six share one batch
        file.unlink()
    attacked = first.records[3]  # only its graph, since training is repeated to check the code
    edges = attacked["edges"] + attacked["added"] - attacked["removed"]
    Path(f"crash-at-{2 * edges}-arcs").touch()
    run = shell(f"{warm}/graphrobust run spec.yaml --out results --jobs 2")
    assert [record["status"] for record in run.records] == [*["ok"] * 3, "failed", "ok", "ok"]
    assert run.code == 3 and "killed its worker" in run.records[3]["reason"]


@pytest.mark.slow
def test_ctrl_c_ends_a_local_cluster_quietly(start):
    Path("net.py").write_text(FRAGILE)
    Path("hang").touch()
    write_spec(models="[net.py:Net]")
    command = "graphrobust run spec.yaml --jobs 2"
    process = start(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    wait_for(Path("hanging").exists)
    workers = process.children()
    os.killpg(process.pid, signal.SIGINT)
    assert process.stderr.read().splitlines() == ["note: 6 of 6 cells are to be run."]
    assert process.wait() == 130
    assert all(each.status() == "zombie" for each in psutil.wait_procs(workers, 1)[1])
