"""Compiled loops are kept on disk, and still work where they cannot be."""

import runpy
from pathlib import Path

import numba
import pytest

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


def test_no_loop_is_compiled_in_another_way():
    sources = Path(ROOT, "graphrobust").rglob("*.py")
    assert [path.name for path in sources if "njit" in path.read_text()] == ["jit.py"]
