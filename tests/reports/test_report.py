"""Gates, verdicts and formats."""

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

from graphrobust.experiments.gates.checks import apply_gates
from graphrobust.experiments.results import Results
from graphrobust.experiments.store import Manifest, Store
from graphrobust.reports.verdicts import verdicts
from tests.experiments.support import write_spec
from tests.helpers import cli

NAMES = ["=SUM(A1) <b>&amp;_50%", "_$x^{2}$ | #φ\\ ~", "[red]*x*"]


def invented(scores, gates=(), metric="accuracy", threat="evasion"):
    """Results under DICE with these scores for each model, by seed. A word in place of a score is a status."""
    records = [
        {
            "cell": f"{model}{seed}", "dataset_name": "d", "dataset": "d", "attack_name": "dice", "method": "dice",
            "threat": threat, "aim": "blind", "ratio": 0.4, "model_name": model, "model": model, "seed": seed,
            "status": score if isinstance(score, str) else "ok",
            "accuracy": score, "clean_accuracy": 0.9, "roc_auc": None,
        }
        for model, own in scores.items()
        for seed, score in enumerate(own)
    ]  # fmt: skip
    return Results(Manifest("n", "", metric, list(gates), "", {}, records), records, Path())


@pytest.mark.parametrize(
    ("scores", "gate", "passes"),
    [
        ([0.6, 0.8], {"min_accuracy": 0.7}, True),
        ([0.6, 0.79], {"min_accuracy": 0.7}, False),
        ([0.8, 0.8], {"max_drop": 0.1}, True),
        ([0.8, 0.7], {"max_drop": 0.1}, False),
        ([0.9, "failed"], {"min_accuracy": 0}, False),
        ([0.9, "missing"], {"min_accuracy": 0}, False),
        (["skipped"], {"min_accuracy": 0}, False),
        ([0.9], {"min_accuracy": 0, "ratio": [0.8]}, False),
        ([0.9], {"min_accuracy": 0, "threat": "poisoning"}, False),
        ([0.9], {"min_accuracy": 0, "method": ["clean"]}, False),
        ([0.9], {"min_accuracy": 0, "model": ["GCN"], "ratio": [0.4]}, True),
        ([0.66, 0.7], {"baseline": "before", "tolerance": 0.02}, True),
        ([0.65, 0.7], {"baseline": "before", "tolerance": 0.02}, False),
        ([0.9], {"baseline": "gone"}, False),
    ],
)
def test_gates(scores, gate, passes):
    before = invented({"gcn": [0.7, 0.7, 0.99]})
    with Store(Path("before")).publishing(before.manifest, before.records, 3):
        checks = apply_gates(invented({"gcn": scores}, [gate]))
    assert checks and all(check.passed for check in checks) == passes


def test_a_skipped_model_misses_a_gate_that_names_it_and_is_shown_by_others():
    scores = {"gcn": [0.9], "prognn": ["skipped"]}
    broad, named = (
        apply_gates(invented(scores, [{"min_accuracy": 0} | gate]))
        for gate in ({}, {"model": ["gcn", "prognn"]})
    )
    assert [(check.passed, check.skipped) for check in broad] == [(True, False), (True, True)]
    assert [check.passed for check in named] == [True, False]


def test_a_baseline_under_another_threat_does_not_pass():
    before = invented({"gcn": [0.5]}, threat="poisoning")
    with Store(Path("before")).publishing(before.manifest, before.records, 1):
        (check,) = apply_gates(invented({"gcn": [0.9]}, [{"baseline": "before"}]))
    assert not check.passed and "another method or threat" in check.detail


def test_a_gate_on_a_metric_that_was_not_measured_is_bad_input():
    (check,) = apply_gates(invented({"gcn": [0.9]}, [{"min_accuracy": 0}], metric="roc_auc"))
    assert check.unusable and not check.passed


def test_a_lead_counts_only_if_it_survives_pairing_and_correction():
    splits = [0.5, 0.9, 0.6, 0.8, 0.7]
    steady = [
        score + lead for score, lead in zip(splits, [0.02, 0.021, 0.019, 0.02, 0.022], strict=True)
    ]
    assert verdicts(invented({"a": splits, "b": steady}))[0].clear
    shaky = [
        score + lead for score, lead in zip(splits, [0.01, 0.03, 0.005, 0.03, 0.02], strict=True)
    ]
    assert verdicts(invented({"a": splits, "b": shaky}))[0].clear
    (among_many,) = verdicts(invented({"a": splits, "b": shaky, "c": splits, "d": splits}))
    assert among_many.best == "b" and "within noise" in among_many.sentence
    (partial,) = verdicts(
        invented({"a": splits, "lucky": ["failed", 0.95, "failed", "failed", "failed"]})
    )
    assert (partial.best, partial.left_out) == ("a", ["lucky"])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.texts, self.links = [], []
        self.feed(html)

    def handle_data(self, data):
        self.texts.append(data)

    def handle_starttag(self, tag, attrs):
        self.links += [value for key, value in attrs if key in ("src", "href")]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    models = ", ".join(
        f"{{model: {m}, name: '{name}'}}"
        for m, name in zip(("evennet", "gcn", "mlp"), NAMES, strict=True)
    )
    attacks = "[{method: dice, ratio: [0.2, 0.4]}, {method: random, ratio: 0.2}]"
    gates = "[{method: dice, ratio: 0.2, min_accuracy: 0}, {model: gcn, method: clean, min_accuracy: 1}]"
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
    assert len(page.links) == 6 and all(link.startswith("data:image/svg") for link in page.links)
    titles = [text for text in page.texts if text.startswith("ROC-AUC (%)")]
    assert titles == ["ROC-AUC (%) on csbm under evasion", "ROC-AUC (%) on csbm under poisoning"]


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
    assert len(re.findall(rb"/Type /Page\b", Path("all.pdf").read_bytes())) == 6
    assert cli(f"report {results} --format latex --out all.pdf").refused("does not suit")
