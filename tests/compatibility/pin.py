"""Store what a release offers and writes. It is run once, with that release installed:

    python -m tests.compatibility.pin tests/fixtures/RELEASE

The folder starts with nothing but `inputs/`: a user's code and specs, as the release's manual
describes them.
"""

import contextlib
import csv
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import safetensors.torch
from scipy import sparse

import graphrobust
from tests.compatibility import offer
from tests.helpers import cli

CSBM = "csbm --nodes 60 --features 8 --degree 6 --phi 0.5 --split 30/20/50 --seed 1"
TABLES = (
    "--edges edges.csv --node-table nodes.csv --id-column account --label-column kind "
    "--split-column part --source-column payer --target-column payee --ignore-columns note "
    "--unlabelled unknown"
)
ARCS = (
    f"{TABLES.replace('edges.csv', 'payments.csv')} --keep directions,weights,edge-features "
    "--weight-column share --edge-columns delay --standardize --class-order honest,fraud"
)
TARGETS = "--target-nodes 3,4,5 --flips-per-target 2"
GRAPHS = {
    "clean": f"generate {CSBM}",
    "inductive": f"generate {CSBM} --inductive",
    "named": f"generate {TABLES}",
    "evasion": "attack clean.npz --method dice --ratio 0.3",
    "poisoning": "attack clean.npz --method metattack --ratio 0.05 --set inner_steps=10",
    "injection": "attack clean.npz --method injection --ratio 0.1 --set steps=5 --set degree=6",
    "named-injection": "attack named.npz --method injection --ratio 0.1 --set degree=6",
    "inductive-evasion": "attack inductive.npz --method random --ratio 0.1 --threat evasion",
    "arcs": f"generate {ARCS}",
    "arcs-evasion": "attack arcs.npz --method random --ratio 0.1 --threat evasion",
    "constrained": (
        "attack clean.npz --method random --threat evasion --controlled 1 --controlled-budget 1 "
        "--local-budget 0.5 --flips add --min-degree 1 --feature-budget 2 --feature-change 0.5 "
        "--fixed-columns 0"
    ),
    "separate": f"attack clean.npz --method nettack {TARGETS} --feature-budget 1",
    "joint": f"attack clean.npz --method fga {TARGETS} --joint",
    "separate-poisoning": f"attack clean.npz --method sga {TARGETS} --threat poisoning",
}
EVADED = (
    "evennet evenreg gprgnn gcn mlp gat gcnii h2gcn fagcn robustgcn gcn-svd gcn-jaccard gnnguard "
    "appnp soft-median grand rung"
)
CHECKPOINTS = {
    **{model: f"evasion.npz --model {model}" for model in EVADED.split()},
    "prognn": "poisoning.npz --model prognn --set lr=0.01",
    "own": "evasion.npz --model own.py:Net",
    "poisoned": "poisoning.npz --model gcn",
    "injected": "injection.npz --model gcn",
    "inductive": "inductive-evasion.npz --model evennet --tune alpha=0.1,0.5",
    "sparse-jaccard": "named-injection.npz --model gcn-jaccard",
    # The first layer cuts many edges here that the second one lets back in.
    "strict-gnnguard": "evasion.npz --model gnnguard --set threshold=0.5",
    "sparse-gnnguard": "named.npz --model gnnguard",
    "sparse-grand": "named.npz --model grand --set class_weights=balanced --set stop_on=macro_f1",
    "sparse-rung": "named.npz --model rung",
    "own-convolved": "constrained.npz --model own.py:Convolved",
    "own-matrix": "evasion.npz --model own.py:OnMatrix --graph-input dense-normalized",
    "own-arcs": "arcs-evasion.npz --model own.py:OnArcs",
    "own-procedure": "poisoning.npz --model own.py:Net --procedure own.py:loop",
    "arcs-ignored": "arcs-evasion.npz --model gcn",
    "separate": "separate.npz --model gcn",
    "joint": "joint.npz --model gcn",
    "separate-poisoned": "separate-poisoning.npz --model gcn",
    "vote": "evasion.npz --model gcn --harden vote --set parts=3",
    "vote-own-part": (
        "poisoning.npz --model gcn --harden vote --set parts=3 --set train_on=own-part"
    ),
    "smooth": "evasion.npz --model gcn --harden smooth --set noise_samples=20 --set p_add=0.01",
    "adversarial": (
        "inductive-evasion.npz --model gcn --harden adversarial --ratio 0.1 --local-budget 0.5 "
        "--set attack_steps=2"
    ),
}
TRAIN = "train evasion.npz --model evennet --set hidden=8 --set epochs=3"
# Audits have no gate here, since a later release may ask for better evidence.
AUDIT = "audit gcn.safetensors --graph clean.npz --effort quick"
AUDITS = {
    "audit": f"{AUDIT} --ratio 0.1",
    "audit-of-targets": f"{AUDIT.replace('gcn', 'vote')} {TARGETS}",
    "audit-of-poisoning": f"{AUDIT} --ratio 0.1 --threat poisoning",
}
# For the same reason these are pinned by their type alone, as keys of the stages.
JUDGEMENTS = ("warnings", "passed", "missed")
# Users get the other classes from functions, and never build them.
BUILT_BY_USERS = ("Edits", "Found")
# These are run again, and must give the same keys with values of the same types.
STAGES = {
    "generate": f"generate {CSBM}",
    "generate from tables": f"generate {TABLES}",
    "attack": f"generate {CSBM} | attack - --method dice --ratio 0.1,0.2",
    "attack by a user": "attack clean.npz --method own.py:hub --ratio 0.05 --set rank=1",
    "attack on a victim": (
        f"{TRAIN.replace('evasion', 'clean')} "
        "| attack - --method prbcd --ratio 0.1 --victim - --set steps=3"
    ),
    "attack from a file": (
        "attack named.npz --from flips-nodes-0.02-1-0.csv --from-holds flips --threat evasion"
    ),
    "train": f"{TRAIN} --tune alpha=0.1,0.5",
    "evaluate": f"{TRAIN} | evaluate - --hops 1,3 --min-accuracy 0.01 --predictions nodes-out.csv",
    "evaluate missed": "evaluate gcn.safetensors --graph evasion.npz --min-accuracy 1",
    "evaluate without twin": (
        "train poisoning.npz --model gcn --set epochs=2 --no-clean-twin | evaluate -"
    ),
    "inspect a graph": "inspect evasion.npz",
    "inspect a checkpoint": "inspect evennet.safetensors",
    "inspect both": f"{TRAIN} | inspect -",
    "generate with arcs": f"generate {ARCS}",
    "attack on targets": f"attack clean.npz --method nettack {TARGETS} --feature-budget 1",
    "attack on features by a user": (
        "attack clean.npz --method own.py:raise_first --controlled 3,4 --feature-budget 1"
    ),
    "attack on a victim by a user": (
        "attack clean.npz --method own.py:steepest --ratio 0.05 --victim gcn.safetensors"
    ),
    "train by a procedure": "train clean.npz --model own.py:Net --procedure own.py:loop",
    "train from weights": "train named.npz --model own.py:Net --weights shipped.safetensors",
    "train hardened": f"train {CHECKPOINTS['adversarial']} --set epochs=2 --set warm_up=1",
    "evaluate at a threshold": (
        "evaluate sparse-rung.safetensors --graph named.npz --metric recall --positive fraud "
        "--threshold 0.4 --at-precision 0.5"
    ),
    "evaluate targets": "evaluate gcn.safetensors --graph separate.npz --margins margins.csv",
    "certify voting": "certify vote.safetensors --graph clean.npz --radius 1 --radii radii.csv",
    "certify smoothing": "certify smooth.safetensors --graph clean.npz --radius 1 --samples 50",
    **AUDITS,
    "run": "run spec.yaml --out again --seed 1 --without mlp",
    "run --dry-run": "run spec.yaml --out again --dry-run --seed 1",
    "run every key": "run every-key.yaml --dry-run",
    "report": "report missed --check",
    **{
        f"export {kind}": f"export named.npz --format {kind}"
        for kind in ("csv", "tsv", "deeprobust", "graphml")
    },
}


def main(folder):
    # mkdir fails if the release is pinned already.
    (folder / "files").mkdir()
    shutil.copytree(folder / "inputs", folder / "files", dirs_exist_ok=True)
    with contextlib.chdir(folder / "files"):
        write_tables()
        pinned = {
            "python": python_api(),
            "commands": offer.command_line(),
            "catalogue": catalogue(),
            "spec-keys": spec_keys(),
            "graphs": write_graphs(),
            "checkpoints": write_checkpoints(),
            "certificates": certificates(),
            "reports": write_results(),
        }
    with contextlib.chdir(folder):
        pinned["stages"] = {name: run_in_a_copy(command) for name, command in STAGES.items()}
    for name, content in pinned.items():
        entries = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")
    for path in (folder / "inputs").iterdir():
        (folder / "files" / path.name).unlink()


def succeed(command, stdin=""):
    run = cli(command, stdin)
    assert run.code == 0, command + run.err
    return run


def write_csv(path, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def write_tables():
    """A cSBM graph under names, with sparse 0/1 features and one unlabelled node."""
    graph = graphrobust.generate(nodes=60, features=12, degree=6, seed=2)
    ids = [f"konto-ä{node}" for node in range(graph.num_nodes)]
    kinds = ["unknown", *np.array(["honest", "fraud"])[graph.y[1:]]]
    parts = ["", *np.resize(["train", "val", "test"], graph.num_nodes - 1)]
    marks = (graph.x > np.quantile(graph.x, 0.82)).astype(int)
    header = ["account", "kind", "part", "note", *(f"f{k}" for k in range(graph.num_features))]
    nodes = [[ids[k], kinds[k], parts[k], "text", *marks[k]] for k in range(graph.num_nodes)]
    write_csv("nodes.csv", [header, *nodes])
    pairs = zip(*sparse.triu(graph.adjacency).coords, strict=True)
    write_csv("edges.csv", [["payer", "payee"], *([ids[i], ids[j]] for i, j in pairs)])
    arcs = zip(*sparse.triu(graph.adjacency).coords, strict=True)
    payments = [[ids[i], ids[j], (1 + i % 4) / 4, j % 7] for i, j in arcs]
    # With a loop, a parallel arc and one that goes back.
    extra = [[ids[2], ids[2], 1, 0], [*payments[0][:2], 2, 3], [*payments[1][1::-1], 0.5, 1]]
    write_csv("payments.csv", [["payer", "payee", "share", "delay"], *payments, *extra])
    np.savetxt("tiny.edge", np.transpose(sparse.triu(graph.adjacency).coords), fmt="%d")
    np.savetxt("tiny.feature", marks, fmt="%d")
    np.savetxt("tiny.label", graph.y, fmt="%d")
    flips = [[ids[k], ids[k + 3]] for k in (3, 9, 15)]
    write_csv("flips-nodes-0.02-1-0.csv", [["source", "target"], *flips])


def python_api():
    described = offer.python_api()
    for name in graphrobust.__all__:
        if name[0].isupper() and name not in BUILT_BY_USERS:
            described[name].pop("parameters", None)
    return described


def catalogue():
    listed = {f"{record['kind']} {record['name']}": record for record in succeed("list").records}
    for record in listed.values():
        if "path" in record:  # which is absolute
            record["path"] = Path(record["path"]).name
        record["param_help"] = dict.fromkeys(record["param_help"], "text")
    return listed


def spec_keys():
    schema = json.loads(succeed("run --schema").out)
    keys = {"spec": list(schema["properties"])}
    for part in ("dataset", "attack", "model", "gate"):
        keys[f"{part}s"] = list(schema["$defs"][f"{part.title()}Spec"]["properties"])
    for part, name in {
        "models.certify": "Certify",
        "report": "Report",
        "report.tables": "Table",
        "report.figures": "Figure",
    }.items():
        keys[part] = list(schema["$defs"][f"{name}Spec"]["properties"])
    return keys


def write_graphs():
    described = {}
    for name, command in GRAPHS.items():
        succeed(f"{command} --out {name}.npz")
        described[name] = offer.graph_members(graphrobust.load(f"{name}.npz"))
    return described


def write_checkpoints():
    """Each with the record that `train` piped on, and what `evaluate` made of that."""
    described = {}
    for name, arguments in CHECKPOINTS.items():
        path = f"{name}.safetensors"
        trained = succeed(f"train {arguments} --set hidden=8 --set epochs=40 --out {path}")
        flag = "--margins" if name.startswith("separate") else "--predictions"
        evaluated = succeed(f"evaluate - {flag} predictions/{name}.csv", trained.out).record
        added = [key for key in evaluated if key not in (*trained.record, *JUDGEMENTS)]
        described[name] = {
            "members": offer.checkpoint_members(graphrobust.load(path)),
            "piped": trained.out,
            "evaluated": {key: evaluated[key] for key in added},
        }
    shipped = graphrobust.train(graphrobust.load("named.npz"), "own.py:Net")
    weights = {name.removeprefix("module."): value for name, value in shipped.weights.items()}
    safetensors.torch.save_file(weights, "shipped.safetensors")
    return described


def certificates():
    """Each node's radius under voting, which is exact."""
    trained, graph = graphrobust.load("vote.safetensors"), graphrobust.load("clean.npz")
    return {"vote": graphrobust.certify(trained, graph, radius=1).radii.tolist()}


def write_results():
    """The folders of runs that pass their gates, of one that misses them, and of audits."""
    succeed("run spec.yaml --out results")
    assert cli("run missed.yaml --out missed").code == 1
    succeed("run paper.yaml --out paper")
    succeed("run same-cut.yaml --out same-cut")
    for folder, command in AUDITS.items():
        Path(succeed(command).record["results"]).rename(folder)
    shutil.rmtree("graphrobust-out")
    for name in ("report.html", "results.csv", "audit.png", ".lock"):
        for path in Path().glob(f"*/{name}"):
            path.unlink()
    # To keep the fixtures small, only `missed` keeps its shared work.
    for folder in ("results", "paper", "same-cut", *AUDITS):
        for part in ("graphs", "checkpoints", "cells", "figures"):
            shutil.rmtree(f"{folder}/{part}", ignore_errors=True)
    asked = [("results", "junit"), ("missed", "junit"), ("paper", "junit"), ("missed", "csv")]
    return {
        f"{folder} {kind}": succeed(f"report {folder} --format {kind}").out
        for folder, kind in asked
    }


def run_in_a_copy(command):
    shutil.copytree("files", "copy")
    with contextlib.chdir("copy"):
        run = cli(command)
    shutil.rmtree("copy")
    assert run.code in (0, 1) and run.records, command + run.err
    return {"command": command, "code": run.code, "records": run.records}


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
