"""Results folders that a pinned release wrote are reported, checked and used as baselines.

`results` passes its gates, and has only the two files that a report needs. `missed` has all of its
files, a skipped cell and a missed gate. `paper` has a sweep, audits, certificates and a `report`
section. The others are audits' folders.
"""

import csv
import json
import statistics
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from tests.compatibility.release import RELEASES, assert_kept, each_entry, each_pinned
from tests.helpers import cli

pytestmark = pytest.mark.usefixtures("old_files")
each_folder = each_entry(lambda release: release.folders)


def stored(folder):
    return [json.loads(line) for line in Path(folder, "results.jsonl").read_text().splitlines()]


def outcomes(junit):
    """Whether each check of a gate passed."""
    return {
        (case.get("classname"), case.get("name")): len(case.findall("failure")) == 0
        for case in ElementTree.fromstring(junit).iter("testcase")
        if case.find("error") is None and case.find("skipped") is None
    }


@each_folder
def test_every_stored_value_comes_back_with_the_gates_verdict(name, before):
    records = stored(name)
    run = cli(f"report {name}" if before is None else f"report {name} --check")
    assert run.code == (before or 0), run.err
    for old, new in zip(records, run.records, strict=True):
        # An audit's folder was moved, and its paths follow it.
        moved = {key: Path(old.pop(key)).name for key in ("graph", "checkpoint") if key in old}
        assert {key: Path(new[key]).name for key in moved} == moved
        assert_kept(old, new)


@pytest.mark.parametrize("folder", ["results", "missed", "audit"])
@pytest.mark.parametrize("kind", ["markdown", "latex"])
def test_a_table_has_every_mean_accuracy(folder, kind):
    accuracies = defaultdict(list)
    for record in stored(folder):
        if record["status"] == "ok":
            place = record["model_name"], record["attack_name"]
            accuracies[place].append(record["accuracy"])
    run = cli(f"report {folder} --format {kind}")
    assert run.code == 0, run.err
    for (model, attack), values in accuracies.items():
        mean = f"{100 * statistics.fmean(values):.1f}"
        assert any(model in row and mean in row for row in run.out.splitlines()), (model, attack)


def rows(text):
    return list(csv.DictReader(text.splitlines()))


@each_pinned("reports")
def test_junit_keeps_each_checks_outcome_and_csv_each_columns_values(name, before):
    folder, kind = name.split()
    read = {"junit": outcomes, "csv": rows}[kind]
    assert_kept(read(before), read(cli(f"report {folder} --format {kind}").out))


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda release: release.name)
def test_a_stored_report_section_still_chooses_and_names_the_tables():
    run = cli("report paper --format markdown")
    assert run.code == 0, run.err
    assert "Accuracy under DICE" in run.out and "K=4" in run.out
    (certified,) = [each["certificate"] for each in stored("paper") if each.get("certificate")]
    shown = f"{100 * certified['certified'][-1]['score']:.1f}"
    assert any("Voting GCN" in row and shown in row for row in run.out.splitlines())


def test_the_page_is_written(without_figures):
    assert cli("report results --out page.html").code == 0
    page = Path("page.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("evennet", "grbcd (adaptive)", "76.7"))


@pytest.mark.parametrize(("model", "status"), [("evennet", 0), ("mlp", 1)])
def test_a_folder_is_a_baseline_that_a_worse_model_misses(model, status):
    spec = yaml.safe_load(Path("spec.yaml").read_text()) | {
        "attacks": [{"method": "dice", "ratio": 0.5}],
        "models": [{"model": model, "name": "evennet"}],
        "spectrum": False,
        "gates": [{"method": "clean", "baseline": "results", "tolerance": 0.1}],
    }
    Path("next.yaml").write_text(yaml.safe_dump(spec))
    run = cli("run next.yaml --out next")
    assert run.code == status, run.err


def test_a_spec_runs_again_into_its_old_folder():
    before = stored("missed")
    run = cli("run missed.yaml --out missed")
    assert run.code == 1, run.err
    keys = ("model_name", "attack_name", "seed", "status")
    assert_kept([{key: record[key] for key in keys} for record in before], stored("missed"))


@pytest.mark.parametrize("release", RELEASES[1:2], ids=lambda release: release.name)
@pytest.mark.parametrize(("metric", "status"), [("recall", 0), ("accuracy", 2)])
def test_a_dry_run_knows_which_of_a_baselines_scores_ignored_the_threshold(metric, status):
    spec = yaml.safe_load(Path("same-cut.yaml").read_text())
    gated = spec | {"metric": metric, "gates": [{"baseline": "same-cut"}]}
    Path("next.yaml").write_text(yaml.safe_dump(gated))
    run = cli("run next.yaml --out next --dry-run")
    assert (run.code, "ignored the threshold" in run.err) == (status, status == 2), run.err
