"""The manual's examples run as written, its links lead somewhere, and its tables are whole."""

import doctest
import json
import os
import re
from functools import cache
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from graphrobust.attacks import ATTACKS
from graphrobust.models import MODELS
from tests.helpers import ROOT, shell

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CHANGELOG = ROOT / "CHANGELOG.md"


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def examples(page):
    """Each fence that is run or saved, with the block after it."""
    found = tokens(page)
    return [
        (token, after)
        for token, after in zip(found, [*found[1:], None], strict=True)
        if token.type == "fence" and (token.info in ("sh", "python") or "title=" in token.info)
    ]


def check_outcome(run, written, expectation):
    """Against an `output` fence, where `...` is any text, or a comment's Python expression."""
    if expectation and expectation.info == "output":
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(expectation.content, run.out, flags), run.out
        return
    claim = expectation and re.fullmatch(r"<!-- check:(.+)-->\s*", expectation.content, re.DOTALL)
    assert claim, "An example needs an `output` fence or a `<!-- check: … -->` after it."
    records = [json.loads(line) for line in run.out.splitlines() if line.startswith('{"')]
    names = {"records": records, "out": run.out, "err": run.err, "written": written, "Path": Path}
    assert eval(f"({claim[1]})", names), claim[1] + run.out + run.err


def anchors(page):
    found = tokens(page)
    titles = [found[k + 1].content for k, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_rows(text):
    """The rows that are in no table, or have another number of cells than their table's header.

    Markdown hides both: it pads or cuts a row to fit, and shows a stray one as a paragraph.
    """
    found, lines = MarkdownIt("commonmark").enable("table").parse(text), text.splitlines()
    paragraphs = [token.content for token in found if token.type == "inline"]
    broken = [line for each in paragraphs for line in each.splitlines() if line.startswith("|")]
    for table in (token for token in found if token.type == "table_open"):
        rows = lines[slice(*table.map)]
        bars = [len(re.findall(r"(?<!\\)\|", row)) for row in rows]
        broken += [row for row, count in zip(rows, bars, strict=True) if count != bars[0]]
    return broken


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_examples_give_what_the_page_says(page, request, warm, monkeypatch):
    monkeypatch.setenv("PATH", str(warm), prepend=os.pathsep)
    for example, expectation in examples(page):
        if title := re.search(r'title="(.+)"', example.info):
            Path(title[1]).write_text(example.content)
            continue
        if re.search("cora|mutag", example.content):
            request.getfixturevalue("datasets")
        script = "example.py" if example.info == "python" else "example.sh"
        Path(script).write_text(example.content)
        before = set(Path().rglob("*"))
        run = shell(f"{'python' if example.info == 'python' else 'bash -eo pipefail'} {script}")
        assert run.code == 0, example.content + run.err
        written = {path.as_posix() for path in set(Path().rglob("*")) - before}
        check_outcome(run, written, expectation)


@pytest.mark.parametrize("page", [*PAGES, CHANGELOG], ids=lambda page: page.name)
def test_links_resolve(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    for link in filter(
        None, (child.attrs.get("href") or child.attrs.get("src") for child in inline)
    ):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("page", [*PAGES, CHANGELOG], ids=lambda page: page.name)
def test_tables_are_whole(page):
    assert broken_rows(page.read_text()) == []


@pytest.mark.parametrize(
    "slip",
    [
        "| `10/10/10/70` | A row of another table |",
        "| `acm` | 3,025 | at |φ| = 1 |",
        "\n| `acm` | 3,025 | after a blank line |",
        "A sentence directly below the table.",
    ],
)
def test_a_slip_in_a_table_is_found(slip):
    table = "| Name | Nodes | Split |\n|---|--:|---|\n| `cora` | 2,485 | a \\| b |\n"
    assert broken_rows(table + slip) == [slip.strip()]


@pytest.mark.parametrize(
    ("page", "registry"), [("models.md", MODELS), ("methods.md", MODELS), ("attacks.md", ATTACKS)]
)
def test_every_name_is_documented(page, registry):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in registry.builtin if f"`{name}`" not in text] == []


def test_the_development_page_names_real_files():
    text = (ROOT / "docs" / "development.md").read_text()
    named = set(re.findall(r"`(\w+/[\w/]*(?:\.py|\.sh)?)`", text.partition("## File formats")[0]))
    named -= {"attacks/methods/hubs.py", "tests/fixtures/RELEASE"}  # which the reader is to make
    sources = [ROOT, ROOT / "graphrobust", *(ROOT / "graphrobust").iterdir()]
    assert [name for name in named if not any((each / name).exists() for each in sources)] == []
