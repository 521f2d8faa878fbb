"""What a process does only once is charged to no model and no attack."""

import builtins
import itertools
import sys
from pathlib import Path

import pytest
from numba import njit

import graphrobust
from graphrobust.compute import jit  # noqa: F401
from graphrobust.support import stopwatch
from graphrobust.support.stopwatch import clock

HOUR = 3600


@pytest.fixture
def spend(monkeypatch):
    """Time passes only by this function, which `import slow_library` calls for an hour."""
    spent = []
    fake = type(sys)("fake_time")
    fake.perf_counter, fake.spend = lambda: sum(spent), spent.append
    monkeypatch.setattr(stopwatch, "time", fake)
    monkeypatch.setitem(sys.modules, "fake_time", fake)
    Path("slow_library.py").write_text(f"import fake_time\nfake_time.spend({HOUR})")
    monkeypatch.syspath_prepend(Path.cwd())
    yield spent.append
    sys.modules.pop("slow_library", None)


def test_an_attack_is_charged_its_work_and_not_its_imports(spend):
    def attack(task):
        import slow_library  # noqa: F401

        spend(2)
        return [[0, 1]]

    usual = builtins.__import__
    attacked = graphrobust.attack(graphrobust.generate(nodes=60), attack, ratio=0.01)
    assert attacked.perturbation.attack.seconds == pytest.approx(2)
    assert builtins.__import__ is usual


def test_a_training_is_charged_its_work_and_not_its_imports_even_if_one_fails(spend):
    def procedure(model, data, seed):
        with pytest.raises(ImportError):
            import no_such_library  # noqa: F401
        import slow_library  # noqa: F401

        spend(3)

    trained = graphrobust.train(graphrobust.generate(nodes=60), "mlp", procedure=procedure)
    assert trained.info.seconds == pytest.approx(3)


def test_compiling_is_not_timed(spend, monkeypatch):
    from numba.core import compiler

    usual, hours = compiler.compile_extra, itertools.count()

    def slowly(*arguments, **keywords):
        spend(HOUR), next(hours)
        return usual(*arguments, **keywords)

    monkeypatch.setattr(compiler, "compile_extra", slowly)
    started = clock.now()
    assert njit(lambda: 7)() == 7
    assert next(hours) and clock.now() == pytest.approx(started)
