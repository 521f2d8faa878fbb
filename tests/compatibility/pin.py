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
GRAPHS = {
    "clean": f"generate {CSBM}",
    "inductive": f"generate {CSBM} --inductive",
    "named": f"generate {TABLES}",
    "evasion": "attack clean.npz --method dice --ratio 0.3",
    "poisoning": "attack clean.npz --method metattack --ratio 0.05 --set inner_steps=10",
    "injection": "attack clean.npz --method injection --ratio 0.1 --set steps=5 --set degree=6",
    "named-injection": "attack named.npz --method injection --ratio 0.1 --set degree=6",
    "inductive-evasion": "attack inductive.npz --method random --ratio 0.1 --threat evasion",
}
EVADED = (
    "evennet evenreg gprgnn gcn mlp gat gcnii h2gcn fagcn robustgcn gcn-svd gcn-jaccard gnnguard"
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
}
TRAIN = "train evasion.npz --model evennet --set hidden=8 --set epochs=3"
AUDIT = "audit gcn.safetensors --graph clean.npz --ratio 0.1 --max-drop 1"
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
    "audit": AUDIT,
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
            "python": offer.python_api(),
            "commands": offer.command_line(),
            "catalogue": catalogue(),
            "spec-keys": spec_keys(),
            "graphs": write_graphs(),
            "checkpoints": write_checkpoints(),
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
    flips = [[ids[k], ids[k + 3]] for k in (3, 9, 15)]
    write_csv("flips-nodes-0.02-1-0.csv", [["source", "target"], *flips])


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
        evaluated = succeed(f"evaluate - --predictions predictions/{name}.csv", trained.out).record
        described[name] = {
            "members": offer.checkpoint_members(graphrobust.load(path)),
            "piped": trained.out,
            "evaluated": {key: evaluated[key] for key in evaluated if key not in trained.record},
        }
    shipped = graphrobust.train(graphrobust.load("named.npz"), "own.py:Net")
    weights = {name.removeprefix("module."): value for name, value in shipped.weights.items()}
    safetensors.torch.save_file(weights, "shipped.safetensors")
    return described


def write_results():
    """The folders of a run that passes its gates, of one that misses them, and of an audit."""
    succeed("run spec.yaml --out results")
    assert cli("run missed.yaml --out missed").code == 1
    Path(succeed(AUDIT).record["results"]).rename("audit")
    shutil.rmtree("graphrobust-out")
    for name in ("report.html", "results.csv", "audit.png", ".lock"):
        for path in Path().glob(f"*/{name}"):
            path.unlink()
    # To keep the fixtures small, only `missed` keeps its shared work.
    for part in ("graphs", "checkpoints"):
        shutil.rmtree(f"results/{part}")
        shutil.rmtree(f"audit/{part}")
    shutil.rmtree("results/cells")
    asked = [("results", "junit"), ("missed", "junit"), ("audit", "junit"), ("missed", "csv")]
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
