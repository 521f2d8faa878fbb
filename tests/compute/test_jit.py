"""Compiled loops are kept on disk, and still work where they cannot be."""

import importlib
import runpy
import sys
from pathlib import Path

import numba
import pytest
from filelock import FileLock, Timeout

from graphrobust.compute.jit import is_being_compiled
from tests.helpers import ROOT

SOURCE = """
from graphrobust.compute.jit import jit

@jit()
def double(number):
    return 2 * number
"""


@pytest.fixture
def compile_afresh(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HOME", str(tmp_path / "cache"))
    (tmp_path / "loops.py").write_text(SOURCE)
    return lambda: runpy.run_path(str(tmp_path / "loops.py"), run_name=__name__)["double"]


def test_a_loop_is_kept_beside_its_source(compile_afresh, tmp_path):
    assert compile_afresh()(2) == 4
    assert list(tmp_path.glob("__pycache__/*.nbc"))


def test_a_loop_runs_where_no_folder_can_be_made(compile_afresh, tmp_path):
    for folder in ("__pycache__", "cache"):
        (tmp_path / folder).touch()
    assert compile_afresh()(2) == 4
    assert not list(tmp_path.rglob("*.nbc"))


JIT = "from graphrobust.compute.jit import jit\n"
PACKAGE = {
    "__init__": "",
    "constants": "STEP = 1",
    "inner": JIT + "@jit()\ndef base(): return 100",
    "middle": JIT + "from loops import inner\n@jit()\ndef passed(): return inner.base()",
    "helpers": "def unrelated(): return 1",
    "outer": JIT
    + "from loops.constants import STEP\nfrom loops.helpers import unrelated\n"
    + "from loops.middle import passed\n"
    + "@jit()\ndef total(): return passed() + STEP\nARGUMENTS = ()",
}


@pytest.fixture
def after(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "loops").mkdir()
    monkeypatch.syspath_prepend(tmp_path)

    def run(**files):
        """The loop's value in a new import, and whether it came from the cache."""
        for name, text in files.items():
            (tmp_path / "loops" / f"{name}.py").write_text(text)
        importlib.invalidate_caches()
        try:
            outer = importlib.import_module("loops.outer")
            return outer.total(*outer.ARGUMENTS), bool(outer.total.stats.cache_hits)
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == "loops"]:
                del sys.modules[name]

    return run


def test_a_loop_is_compiled_again_only_after_an_edit_to_what_it_uses(after):
    assert after(**PACKAGE) == (101, False)
    assert after(helpers="def unrelated(): return 2") == (101, True)
    assert after(inner=PACKAGE["inner"].replace("100", "200")) == (201, False)
    assert after(constants="STEP = 2") == (202, False)
    assert after() == (202, True)


def test_a_cache_that_names_a_moved_module_is_passed_over(after, tmp_path):
    pair = "from collections import namedtuple\nPair = namedtuple('Pair', 'a b')"
    outer = JIT + "from loops.old import Pair\nARGUMENTS = [Pair(1, 2)]\n"
    outer += "@jit()\ndef total(pair): return pair.a + pair.b"
    assert after(old=pair, outer=outer) == (3, False)
    (tmp_path / "loops/old.py").unlink()
    assert after(new=pair, outer=outer.replace(".old", ".new")) == (3, False)


def test_no_loop_is_compiled_in_another_way():
    sources = Path(ROOT, "graphrobust").rglob("*.py")
    assert [path.name for path in sources if "njit" in path.read_text()] == ["jit.py"]


def test_a_loop_is_compiled_under_a_lock_but_not_held_up_for_good(
    compile_afresh, tmp_path, monkeypatch
):
    assert compile_afresh()(2) == 4
    (index,) = tmp_path.glob("__pycache__/*.nbi")
    waited = []

    def never_free(lock, *_, **__):
        waited.append(lock.lock_file)
        raise Timeout(lock.lock_file)

    monkeypatch.setattr(FileLock, "acquire", never_free)
    assert compile_afresh()(2.5) == 5 and waited == [f"{index}.lock"]


def test_a_loop_is_being_compiled_while_another_holds_its_lock(compile_afresh):
    loop = compile_afresh()
    assert not is_being_compiled(loop)
    with FileLock(loop.lock_file):
        assert is_being_compiled(loop)
    assert loop(2) == 4 and not is_being_compiled(loop)
