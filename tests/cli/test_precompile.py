"""A second process compiles the very loops that the command needs, and only while it lacks them."""

import multiprocessing
import os
import sys
import time
from functools import partial

import numba
import pytest
import torch

import graphrobust
from graphrobust.attacks.search import local_annealing
from graphrobust.cli.precompile import REHEARSALS, Rehearsal, precompiling
from graphrobust.compute import compiled, sparse_kernels
from tests.helpers import shell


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


def test_a_search_that_shares_the_compiling_has_the_same_types_and_flips(monkeypatch, small):
    victim, graphs = graphrobust.train(small, "gcn"), []

    def search():
        settings = {"victim": victim, "ratio": 0.05, "params": {"passes": 20}}
        graphs.append(graphrobust.attack(small, "search", **settings))

    alone = argument_types(monkeypatch, local_annealing, "try_moves", search)
    monkeypatch.setattr(local_annealing, "is_being_compiled", lambda loop: True)
    assert argument_types(monkeypatch, local_annealing, "try_moves", search) == alone
    assert (graphs[0].adjacency != graphs[1].adjacency).nnz == 0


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
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setitem(REHEARSALS, "audit", Rehearsal(partial(time.sleep, 99), "", ""))
    monkeypatch.setattr(Rehearsal, "is_cached", lambda self: is_cached)
    before = set(multiprocessing.active_children())
    with pytest.raises(KeyboardInterrupt), precompiling(command, threads):
        started = set(multiprocessing.active_children()) - before
        raise KeyboardInterrupt
    assert len(started) == starts and not any(process.is_alive() for process in started)


def test_a_rehearsal_that_fails_is_not_heard(tmp_path):
    (tmp_path / "failing.py").write_text(
        "import multiprocessing\n"
        "from graphrobust.cli.precompile import REHEARSALS, Rehearsal, precompiling\n"
        "REHEARSALS['train'] = Rehearsal(lambda: print('heard') / 0, 'api.py', 'none')\n"
        "with precompiling('train', 2):\n"
        "    for child in multiprocessing.active_children():\n"
        "        child.join()\n"
        "print('done')\n"
    )
    run = shell(f"{sys.executable} {tmp_path / 'failing.py'}")
    assert (run.code, run.out, run.err) == (0, "done\n", "")


def test_an_empty_or_outdated_cache_is_seen(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert not REHEARSALS["train"].is_cached()
    index = tmp_path / "compute_0" / "dense_kernels.add_product-1.py311.nbi"
    index.parent.mkdir()
    index.touch()
    assert REHEARSALS["train"].is_cached()
    os.utime(index, (0, 0))
    assert not REHEARSALS["train"].is_cached()
