"""A newcomer can find things: no import circle, no class name twice, and no unexplained file."""

import ast
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

import pytest

from tests.helpers import ROOT


@pytest.fixture(scope="module")
def modules():
    """The syntax tree of each module, by its name."""
    trees = {}
    for path in sorted((ROOT / "graphrobust").rglob("*.py")):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        trees[name] = ast.parse(path.read_text(encoding="utf-8"))
    return trees


def imported(tree, modules):
    """Wherever the import stands: at the top, in a function or under TYPE_CHECKING."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import would be missed"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else node.module for name in names)


def circle_among(modules):
    imports = {name: set(imported(tree, modules)) - {name} for name, tree in modules.items()}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def test_no_files_import_each_other_in_a_circle(modules):
    assert circle_among(modules) == []


@pytest.mark.parametrize(
    "back", ["import p.a", "def late():\n from p import a", "if TYPE_CHECKING:\n from p.a import A"]
)
def test_a_circle_is_found_however_it_closes(back):
    modules = {"p.a": ast.parse("from p.b import B"), "p.b": ast.parse(back)}
    assert set(circle_among(modules)) == {"p.a", "p.b"}


def test_no_two_classes_share_a_name(modules):
    homes = defaultdict(list)
    for module, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(module)
    assert {name: found for name, found in homes.items() if len(found) > 1} == {}


def test_every_module_says_what_it_holds(modules):
    docstrings = {name: ast.get_docstring(tree) or "TODO" for name, tree in modules.items()}
    assert [name for name, text in docstrings.items() if text.startswith("TODO")] == []
