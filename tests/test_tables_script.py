"""`benchmarks/tables.sh`, with stand-ins that only log what they were asked to run."""

import os
import re
import subprocess

import yaml

from tests.helpers import ROOT


def test_the_script_runs_the_source_of_every_marked_table(tmp_path):
    log = tmp_path / "calls"
    for program in ("graphrobust", "python"):
        (tmp_path / program).write_text(f'#!/bin/sh\necho "$1 $2" >> "{log}"\n')
        (tmp_path / program).chmod(0o755)
    environment = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "OUT": str(tmp_path)}
    subprocess.run(["benchmarks/tables.sh"], cwd=ROOT, env=environment, check=True)

    wanted = set()
    for page in ("results.md", "speed.md"):
        text = (ROOT / "docs" / page).read_text("utf-8")
        for source in map(yaml.safe_load, re.findall(r"<!-- table: (.*) -->", text)):
            specs = [source["spec"]] if "spec" in source else source.get("gaps", [])
            wanted |= {f"run {name}" for name in specs}
            wanted |= {f"-m benchmarks.{name}" for name in source.get("benchmarks", [])}
    assert set(log.read_text().splitlines()) == wanted
