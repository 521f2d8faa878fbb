"""A second process compiles the very loops that the command needs, and only while it lacks them."""

import os
import subprocess
import sys

import numba
import pytest
import torch

import graphrobust
from graphrobust.attacks.search import local_annealing
from graphrobust.cli import precompile
from graphrobust.cli.precompile import REHEARSALS, Rehearsal, precompiling
from graphrobust.compute import compiled, sparse_kernels


def argument_types(monkeypatch, module, name, work):
    seen, loop = set(), getattr(module, name)
    with monkeypatch.context() as patch:
        patch.setattr(module, name, lambda *given: (seen.add(numba.typeof(given)), loop(*given))[1])
        work()
    return seen


def test_the_toy_search_has_the_types_of_an_audits(monkeypatch, small):
    def audit():
        graphrobust.audit(graphrobust.train(small, "gcn"), small, effort="quick", ratio=0.05)

    toy = argument_types(monkeypatch, local_annealing, "try_moves", REHEARSALS["audit"].work)
    assert len(toy) == 1 and toy == argument_types(monkeypatch, local_annealing, "try_moves", audit)
    assert REHEARSALS["audit"].is_cached()


@pytest.mark.skipif(not compiled.suits(torch.zeros(1), compiled.LEAST_NODES), reason="needs AVX2")
def test_the_toy_filter_has_the_types_of_a_trainings(monkeypatch):
    graph = graphrobust.generate(nodes=compiled.LEAST_NODES, features=4)

    def train():
        graphrobust.train(graph, "evennet", params={"epochs": 1}, device="cpu")

    toy = argument_types(monkeypatch, sparse_kernels, "series", REHEARSALS["train"].work)
    assert toy == argument_types(monkeypatch, sparse_kernels, "series", train)
    assert REHEARSALS["train"].is_cached()


@pytest.mark.parametrize(
    ("command", "threads", "is_cached", "starts"),
    [("audit", 2, False, 1), ("audit", 1, False, 0), ("audit", 2, True, 0), ("list", 2, False, 0)],
)
def test_the_process_starts_only_if_it_helps_and_ends_with_the_command(
    monkeypatch, command, threads, is_cached, starts
):
    started, start = [], subprocess.Popen

    def sleeper(_, **options):
        started.append(start([sys.executable, "-c", "import time; time.sleep(99)"], **options))
        return started[-1]

    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(precompile.subprocess, "Popen", sleeper)
    monkeypatch.setattr(Rehearsal, "is_cached", lambda self: is_cached)
    with pytest.raises(KeyboardInterrupt), precompiling(command, threads):
        raise KeyboardInterrupt
    assert len(started) == starts and all(process.poll() is not None for process in started)


def test_an_empty_or_outdated_cache_is_seen(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert not REHEARSALS["train"].is_cached()
    index = tmp_path / "compute_0" / "dense_kernels.add_product-1.py311.nbi"
    index.parent.mkdir()
    index.touch()
    assert REHEARSALS["train"].is_cached()
    os.utime(index, (0, 0))
    assert not REHEARSALS["train"].is_cached()
