"""`benchmarks/tables.sh`, with stand-ins that only log what they were asked, and its writer."""

import os
import re
import subprocess

import yaml

from benchmarks import write_tables
from tests.helpers import ROOT

RESULTS = write_tables.PAGE.read_text("utf-8")


def test_the_script_runs_the_source_of_every_marked_table(tmp_path):
    log = tmp_path / "calls"
    for program in ("graphrobust", "python"):
        (tmp_path / program).write_text(f'#!/bin/sh\necho "$1 $2" >> "{log}"\n')
        (tmp_path / program).chmod(0o755)
    environment = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "OUT": str(tmp_path)}
    subprocess.run(["benchmarks/tables.sh"], cwd=ROOT, env=environment, check=True)

    wanted = set()
    for source in map(yaml.safe_load, re.findall(r"<!-- table: (.*) -->", RESULTS)):
        specs = [source["spec"]] if "spec" in source else source.get("gaps", [])
        wanted |= {f"run {name}" for name in specs}
        wanted |= {f"-m benchmarks.{name}" for name in source.get("benchmarks", [])}
    assert set(log.read_text().splitlines()) == wanted


def test_every_marker_stands_directly_above_its_table():
    assert len(write_tables.MARKED.findall(RESULTS)) == RESULTS.count("<!-- table:")


def test_a_table_can_omit_a_column():
    table = "| Model | ms | MB |\n| --- | --: | --: |\n| gcn | 4 | 400 |\n"
    shorter = "| Model | MB |\n| --- | --: |\n| gcn | 400 |\n"
    assert write_tables.without_columns(table, ["ms"]) == shorter
    assert write_tables.without_columns(table, []) == table
