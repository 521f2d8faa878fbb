"""What is damaged or stale in a results folder is made again."""

import os
from pathlib import Path

import pytest

import graphrobust
from graphrobust.runner import steps
from tests.helpers import cli
from tests.runner.support import measured, write_spec, written

RUN = "run spec.yaml --out results"

pytestmark = pytest.mark.usefixtures("without_figures")


@pytest.mark.parametrize("kind", ["graphs", "checkpoints"])
def test_a_file_that_is_damaged_in_its_middle_is_made_again(kind):
    write_spec(
        models="[gcn]", tune="default", tune_on="first-seed", attacks="{method: random, ratio: 0.2}"
    )
    assert cli(RUN).code == 0
    expected = measured("results")
    for file in written("results", kind):
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 0xFF
        file.write_bytes(content)
    for file in [*written("results", "cells"), Path("results/results.jsonl")]:
        file.unlink()
    assert cli(RUN).code == 0 and measured("results") == expected


def test_a_truncated_file_is_made_again_though_its_cells_are_done():
    write_spec()
    record = cli(RUN).records[-1]
    for key in ("graph", "checkpoint"):
        Path(record[key]).write_bytes(b"cut")
    assert cli(RUN).code == 0
    trained, graph = graphrobust.load(record["checkpoint"]), graphrobust.load(record["graph"])
    assert graphrobust.evaluate(trained, graph).accuracy == record["accuracy"]


def test_the_parts_of_dead_processes_are_swept_and_those_of_live_ones_stay():
    write_spec(seeds="[1]")
    cli(RUN)
    with graphrobust.support.files.atomic_path("results/graphs/new") as live:
        live.touch()
        dead = live.with_name(live.name.replace(f"-{os.getpid()}.", "-999999999."))
        dead.touch()
        cli(RUN)
        assert live.exists() and not dead.exists()


@pytest.mark.parametrize("library", ["torch-geometric", "scikit-learn", "deeprobust"])
def test_another_version_of_a_library_gives_other_cells(monkeypatch, library):
    pytest.importorskip("deeprobust")
    write_spec(attacks="{method: dice, ratio: 0.1, backend: deeprobust}")

    def last_cell():
        steps.component_versions.cache_clear()
        steps.backend_versions.cache_clear()
        return cli(f"{RUN} --dry-run").records[-1]["cell"]

    real = steps.version
    with monkeypatch.context() as patch:
        patch.setattr(steps, "version", lambda name: "0" if name == library else real(name))
        other = last_cell()
    assert other != last_cell()


@pytest.mark.parametrize("command", ["run spec.yaml", "generate", "train csbm --model mlp"])
@pytest.mark.parametrize("out", ["x" * 300, "new/" + "x" * 300])
def test_a_name_that_is_too_long_is_bad_input(command, out):
    write_spec()
    assert cli(f"{command} --out {out}").refused("too long")
