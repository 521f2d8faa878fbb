"""The order of the layers is enforced: `lint-imports` fails on a copy that breaks it."""

import os
import shutil
from pathlib import Path

import pytest

from tests.helpers import ROOT, shell

PACKAGE = ROOT / "graphrobust"


def lint_a_copy(added):
    """`added` has text to append to each of some files of the package."""
    shutil.copytree(PACKAGE, "graphrobust", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", ".")
    for name, text in added.items():
        with Path("graphrobust", name).open("a", encoding="utf-8") as file:
            file.write(text)
    # The width keeps a long import on one line of the report.
    return shell("lint-imports --no-cache", env=os.environ | {"COLUMNS": "200"})


def test_an_import_from_a_lower_layer_passes():
    run = lint_a_copy({"models/gcn.py": "import graphrobust.support.digest\n"})
    assert run.code == 0, run.out + run.err


@pytest.mark.parametrize(
    ("file", "text", "named"),
    [
        (
            "models/gcn.py",
            "import graphrobust.training.trainer\n",
            "graphrobust.models.gcn -> graphrobust.training.trainer",
        ),
        (
            "support/digest.py",
            "def late():\n    from graphrobust.cli import app\n",
            "graphrobust.support.digest -> graphrobust.cli.app",
        ),
        (
            "graphs/edges.py",
            "import graphrobust.data.npz_archive\n",
            "graphrobust.graphs.edges -> graphrobust.data.npz_archive",
        ),
        (
            "reports/table.py",
            "import graphrobust\n",
            "graphrobust.reports.table -> graphrobust ",
        ),
        ("loose.py", "", "- graphrobust.loose"),
    ],
    ids=["upwards", "in a function", "from graphs to data", "through the API", "a loose module"],
)
def test_a_break_of_the_order_fails_and_is_named(file, text, named):
    run = lint_a_copy({file: text})
    assert run.code == 1
    assert named in run.out


def test_the_top_level_holds_only_the_public_api_and_packages():
    files = {path.name for path in PACKAGE.iterdir() if path.is_file()}
    assert files == {"__init__.py", "__main__.py", "api.py", "py.typed"}
    # A folder of modules without an __init__.py would be hidden from the linter.
    folders = {module.parent for module in PACKAGE.rglob("*.py")}
    assert [folder for folder in folders if not (folder / "__init__.py").is_file()] == []


def test_make_test_runs_the_linter():
    run = shell("make --dry-run --always-make test", cwd=ROOT)
    assert ".venv/bin/lint-imports" in run.out.splitlines()
