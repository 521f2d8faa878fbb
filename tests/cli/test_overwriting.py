"""No command replaces its input, or a file that graphrobust did not write and nobody named."""

import os
import shutil
from pathlib import Path

import pytest

import graphrobust
from graphrobust.support.overwriting import LEDGER
from tests.helpers import cli
from tests.runner.support import write_own_model, write_spec

TABLES = "--edges shop-edges.csv --node-table shop-nodes.csv"
SCORED = "m.safetensors --graph g.npz"
GIVEN = "--weights m.safetensors --trained-on-split"
DICE = "--method dice --ratio 0.1"
RUN = "run spec.yaml --out paper"
ONE_CELL = {"attacks": None, "models": "[mlp]", "seeds": "[1]"}


def contents():
    paths = (path for path in Path().rglob("*") if path.suffix != ".pyc")
    return {path: path.read_bytes() for path in paths if path.is_file()}


def refused_without_loss(command, *words):
    before = contents()
    return cli(command).refused(*words) and contents() == before


def forget_ledgers():
    """As an earlier release left its folders."""
    for ledger in list(Path().rglob(LEDGER)):
        ledger.unlink()


@pytest.fixture(scope="module")
def voting(small):
    return graphrobust.train(small, "gcn", harden="vote", params={"parts": 2, "epochs": 2})


@pytest.fixture
def files(small, voting):
    small.save("g.npz")
    voting.save("m.safetensors")
    graphrobust.attack(small, "random", target_nodes=small.split.test[:2]).save("a.npz")
    Path("shop-nodes.csv").write_text(
        "id,label,age\n" + "".join(f"n{k},{k % 2},{k}\n" for k in range(40))
    )
    Path("shop-edges.csv").write_text(
        "source,target\n" + "".join(f"n{k},n{k + 1}\n" for k in range(39))
    )
    Path("targets.csv").write_text(f"id\n{small.split.test[0]}\n")
    write_own_model()


@pytest.mark.parametrize(
    ("command", "source", "suffix"),
    [
        ("generate g.npz --out {}", "g.npz", ".npz"),
        (f"generate {TABLES} --out {{}}", "shop-edges.csv", ".npz"),
        ("generate . --out {}", "shop-nodes.csv", ".npz"),
        (f"attack g.npz {DICE} --out {{}}", "g.npz", ".npz"),
        (f"inspect g.npz | attack - {DICE} --out {{}}", "g.npz", ".npz"),
        ("attack g.npz --from a.npz --threat evasion --out {}", "a.npz", ".npz"),
        ("attack g.npz --method random --target-nodes targets.csv --out {}", "targets.csv", ".npz"),
        (f"train g.npz --model gcn {GIVEN} --out {{}}", "m.safetensors", ".safetensors"),
        ("train g.npz --model net.py:Net --out {}", "neighbour.py", ".safetensors"),
        (f"evaluate {SCORED} --predictions {{}}", "g.npz", ".csv"),
        (f"inspect {SCORED} | evaluate - --predictions {{}}", "m.safetensors", ".csv"),
        ("evaluate m.safetensors --graph a.npz --margins {}", "a.npz", ".csv"),
        ("export g.npz --out {}", "g.npz", ".npz"),
        (f"certify {SCORED} --radii {{}}", "m.safetensors", ".csv"),
        (f"certify {SCORED} --plot {{}}", "g.npz", ".png"),
        (f"audit {SCORED} --target-nodes targets.csv --plot {{}}", "targets.csv", ".png"),
        ("inspect g.npz --plot {}", "g.npz", ".png"),
    ],
)
def test_no_output_replaces_an_input_under_any_name(files, command, source, suffix):
    os.link(source, f"hard{suffix}")
    Path(f"soft{suffix}").symlink_to(source)
    names = [f"hard{suffix}", f"soft{suffix}", f"absent/../hard{suffix}"]
    if source.endswith(suffix) or suffix == ".csv":
        names += [source, Path(source).absolute()]
    for name in names:
        assert refused_without_loss(command.format(name), "an input too")


def test_two_outputs_cannot_be_one_file(files):
    command = "evaluate m.safetensors --graph a.npz --margins x.csv --predictions ./x.csv"
    assert refused_without_loss(command, "Two outputs")


def test_a_file_that_the_user_names_is_replaced(files):
    Path("mine.csv").write_text("old")
    assert cli(f"evaluate {SCORED} --predictions mine.csv").code == 0
    assert Path("mine.csv").read_text().startswith("id,") and not Path(LEDGER).exists()


def test_a_checkpoint_that_serves_as_weights_stays_as_it_is(small_file):
    first = cli(f"train {small_file} --model gcn").record["checkpoint"]
    before = Path(first).read_bytes()
    assert cli(f"train {small_file} --model gcn --weights {first} --trained-on-split").code == 0
    assert Path(first).read_bytes() == before


def test_an_export_replaces_only_its_own_unchanged_tables(files, small):
    cli(f"generate {TABLES} --out shop.npz")
    assert refused_without_loss("export shop.npz --out shop.csv", "shop-nodes.csv", "did not write")
    with pytest.raises(graphrobust.InputError, match="did not write"):
        graphrobust.export(small, "shop.csv")
    assert [cli(f"export {each}.npz --out new.csv").code for each in ("shop", "g")] == [0, 0]
    forget_ledgers()
    assert cli("export g.npz --out new.csv").code == 0
    Path("new-edges.csv").write_text("source,target\n1,2\n")
    assert refused_without_loss("export shop.npz --out new.csv", "new-edges.csv", "was changed")


@pytest.mark.parametrize(
    "name",
    [
        *("tables.tex", "evaluation.tex", "report.html", "results.csv", "results.jsonl"),
        *("run.json", "tables/evasion.tex", "tables/settings.csv", "figures/dice.pdf"),
    ],
)
def test_a_run_is_refused_before_the_work_if_it_would_replace_a_users_file(name):
    write_spec(report="{spread: sd}")
    Path("paper", name).parent.mkdir(parents=True)
    Path("paper", name).write_text('{"mine": 1}')
    assert refused_without_loss(RUN, name, "did not write")
    assert refused_without_loss(f"{RUN} --dry-run", name)


def test_a_folder_is_run_again_with_or_without_its_ledger_and_keeps_the_users_files():
    formats = "{formats: [latex, paper, markdown, junit]}"
    write_spec(report=formats, seeds="[1]")
    mine = ["figures/model.pdf", "tables/related.tex", ".lock", ".2024.part", "main.tex"]
    for name in mine:
        Path("paper", name).parent.mkdir(parents=True, exist_ok=True)
        Path("paper", name).write_text("mine")
    result = graphrobust.run("spec.yaml", out="paper")
    parts = [path for path in result.files if path.parent.name != "paper"]
    assert all(result._report.artefacts.may_make(path.parent.name, path.stem) for path in parts)
    forget_ledgers()
    write_spec(report=formats, seeds="[1, 2]")
    assert cli(RUN).code == 0
    assert {Path("paper", name).read_text() for name in mine} == {"mine"}

    tables = Path("paper/tables.tex")
    tables.write_text(tables.read_text() + "% my edit\n")
    assert refused_without_loss(RUN, "tables.tex", "was changed")
    assert refused_without_loss("report paper --format markdown,latex --spread sd", "tables.tex")
    assert cli("report paper --out paper/tables.tex").code == cli(RUN).code == 0

    Path("draft").mkdir()  # a printed table that the user went on from
    Path("draft/tables.tex").write_text(tables.read_text() + "% my edit\n")
    assert refused_without_loss("report paper --format latex --out draft", "tables.tex")


def test_a_run_does_not_replace_its_own_spec_or_tables(files):
    shutil.copy("shop-nodes.csv", "results.csv")
    write_spec(datasets="{edges: shop-edges.csv, node_table: results.csv}")
    assert refused_without_loss("run spec.yaml --out .", "results.csv", "an input too")
    assert refused_without_loss(f"run {write_spec('run.json')} --out .", "run.json", "an input too")


def test_a_spec_keeps_the_gates_of_another(without_figures):
    strict = "[{min_accuracy: 1}]"
    write_spec(gates=strict, **ONE_CELL)
    assert cli(RUN).code == 1
    write_spec("other.yaml", **ONE_CELL)
    write_spec("same-gate.yaml", gates=strict, **ONE_CELL | {"models": "[gcn]"})
    for other in ("other.yaml", "other.yaml --shard 1/1", "same-gate.yaml"):
        assert refused_without_loss(f"run {other} --out paper", "'spec'", "gates")
    assert cli("report paper --check").code == 1

    write_spec(name="renamed", gates=strict, **ONE_CELL)
    assert cli(RUN).code == 1
    write_spec(name="renamed", **ONE_CELL)
    assert cli(RUN).code == cli("run other.yaml --out paper").code == 0


def test_an_audit_keeps_a_table_of_targets_that_the_user_edited(files):
    command = f"audit {SCORED} --target-nodes targets.csv --flips-per-target 1 --effort quick"
    table = Path(cli(command).record["results"], "targets.csv")
    assert cli(command).code == 0
    table.write_text("my notes")
    assert refused_without_loss(command, "targets.csv", "was changed")
