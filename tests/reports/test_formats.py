"""The formats of a report."""

import csv
import io
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.helpers import cli
from tests.runner.support import write_spec

NAMES = ["=SUM(A1) <b>&amp;_50%", "_$x^{2}$ | #φ\\ ~", "[red]*x*"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.texts, self.links, self.tags = [], [], []
        self.feed(html)

    def handle_data(self, data):
        self.texts.append(data)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for key, value in attrs if key in ("src", "href")]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    models = ", ".join(
        f"{{model: {m}, name: '{name}'}}"
        for m, name in zip(("evennet", "gcn", "mlp"), NAMES, strict=True)
    )
    attacks = "[{method: dice, ratio: [0.2, 0.4]}, {method: random, ratio: 0.2}]"
    gates = """
      - {method: dice, ratio: 0.2, min_accuracy: 0}
      - {model: gcn, method: clean, min_accuracy: 1}"""
    spec = write_spec(
        folder / "spec.yaml",
        models=f"[{models}]",
        attacks=attacks,
        gates=gates,
        spectrum="true",
        metric="ROC-AUC",
    )
    assert cli(f"run {spec} --out {folder}").code == 1
    return folder


def test_the_page_is_self_contained_and_keeps_names_as_text(results):
    page = Page((results / "report.html").read_text())
    assert set(NAMES) <= set(page.texts)
    assert page.links == [] and page.tags.count("figure") == 4
    titles = [text for text in page.texts if text.startswith("ROC-AUC (%) on")]
    under = ["dice", "random", "evasion", "poisoning"]
    assert titles == [f"ROC-AUC (%) on csbm under {each}" for each in under]


def test_markdown_and_the_terminal_keep_names_as_text(results):
    html = (
        MarkdownIt("commonmark")
        .enable("table")
        .render(cli(f"report {results} --format markdown").out)
    )
    assert set(NAMES) <= set(Page(html).texts)
    assert all(name in cli(f"report {results} --table").out for name in NAMES)


def test_csv_has_a_row_for_each_cell_and_no_formula(results):
    rows = list(csv.DictReader(io.StringIO((results / "results.csv").read_text())))
    assert len(rows) == 24 and rows[0]["model_name"] == f"'{NAMES[0]}"
    assert [float(row["roc_auc"]) for row in rows] == [
        r["roc_auc"] for r in cli(f"report {results}").records
    ]


def test_junit_has_a_case_for_each_check(results):
    run = cli(f"report {results} --format junit --check")
    cases = ElementTree.fromstring(run.out).findall(".//testcase")
    assert run.code == 1 and len(cases) == 5
    assert [case.get("name") for case in cases if case.find("failure") is not None] == [
        f"{NAMES[1]} on csbm, clean"
    ]


def test_latex_escapes_names_and_compiles(results):
    assert cli(f"report {results} --out tables.tex").code == 0
    assert r"\&amp;\_50\%" in Path("tables.tex").read_text()
    if not shutil.which("pdflatex"):
        pytest.skip("compiling needs pdflatex")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{tables}\end{document}"
    )
    assert (
        subprocess.run(["pdflatex", "-halt-on-error", "paper"], stdin=subprocess.DEVNULL).returncode
        == 0
    )


def test_figures_as_pdf(results):
    assert cli(f"report {results} --out all.pdf").code == 0
    assert len(re.findall(rb"/Type /Page\b", Path("all.pdf").read_bytes())) == 4
    assert cli(f"report {results} --format latex --out all.pdf").refused("does not suit")
