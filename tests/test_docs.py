"""The manual's examples run as written, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from graphrobust.attacks import ATTACKS
from graphrobust.experiments.records import ATTACK_KEYS, EVALUATION_KEYS
from graphrobust.models import MODELS
from tests.helpers import ROOT, shell

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def examples(page):
    fences = [token for token in tokens(page) if token.type == "fence"]
    return [fence for fence in fences if fence.info in ("sh", "python") or "title=" in fence.info]


def anchors(page):
    found = tokens(page)
    titles = [found[k + 1].content for k, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_examples_run(page, request):
    for example in examples(page):
        if title := re.search(r'title="(.+)"', example.info):
            Path(title[1]).write_text(example.content)
            continue
        if "cora" in example.content:
            request.getfixturevalue("datasets")
        Path("example").write_text(example.content)
        run = shell("python example" if example.info == "python" else "bash -eo pipefail example")
        assert run.code == 0, example.content + run.err
        assert run.out.strip()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    for link in filter(
        None, (child.attrs.get("href") or child.attrs.get("src") for child in inline)
    ):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("models.md", list(MODELS.builtin)),
        ("attacks.md", list(ATTACKS.builtin)),
        (
            "commands.md",
            [key for key in ATTACK_KEYS + EVALUATION_KEYS if not key.startswith("clean_")],
        ),
    ],
)
def test_every_name_is_documented(page, names):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in names if f"`{name}`" not in text] == []
