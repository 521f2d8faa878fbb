"""Each setting changes the key of the work that it belongs to, unless it is left out by name."""

from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import pytest

import graphrobust
from graphrobust.attacks import ATTACKS
from graphrobust.attacks.journal import Journal
from graphrobust.graphs.threat_model import ThreatModel
from graphrobust.metrics.metric import Metric
from graphrobust.metrics.thresholds import ThresholdRule
from graphrobust.models import MODELS
from graphrobust.models.hardening import Hardening
from graphrobust.runner import audit_steps
from graphrobust.runner.cells import CellStep, Measures
from graphrobust.runner.graph_steps import AdoptStep, AttackStep, GraphStep
from graphrobust.runner.model_steps import Fit, Recipe, TrainStep, WeightsStep
from graphrobust.runner.portable_code import Code
from graphrobust.runner.steps import Input
from graphrobust.support.cache_keys import cache_key, settings_of
from graphrobust.training.fitter import Fitter
from graphrobust.verdicts.audit_suite import PoisoningSuite, Suite
from graphrobust.verdicts.certification import Certification
from graphrobust.verdicts.measurement import Scoring

CLEAN = GraphStep("csbm", {}, "content", 1)
GRAPH, OTHER = CLEAN.product, replace(CLEAN, seed=2).product
GCN, MLP = (Code.of(MODELS[name]) for name in ("gcn", "mlp"))
TRAINING = TrainStep(GRAPH, Recipe(GCN), 1, {}, [{}])
FIT, OTHER_FIT = (Fit(replace(TRAINING, seed=seed), Recipe(GCN)) for seed in (1, 2))
WEIGHTS = WeightsStep(Input(Path("absent.pt"), "one"))
RECALL = Scoring("recall", "1")
OF_A_CELL = {
    "graph": OTHER,
    "fit": OTHER_FIT,
    "measures": Measures(damage=True),
    "certification": Certification(),
}

# Each kind of work, another value for each of its fields, and the fields that must not count.
WORK = [
    (
        CLEAN,
        {"dataset": "cora", "content": "other", "seed": 2, "options": {"a": 1}, "optional": True},
        {"options", "optional"},
    ),
    (
        AdoptStep(GRAPH, Input(Path("a.npz"), "one"), {"method": "theirs", "ratio": None}),
        {
            "graph": OTHER,
            "file": Input(Path("a.npz"), "two"),
            "options": {"method": "theirs", "ratio": None, "holds": "edges"},
        },
        set(),
    ),
    (
        AttackStep(GRAPH, Code.of(ATTACKS["dice"]), [0.1], {"seed": 1}),
        {
            "graph": OTHER,
            "code": Code.of(ATTACKS["random"]),
            "ratios": [0.1, 0.2],
            "options": {"seed": 1, "threat_model": {"flips": "add"}},
            "victim": FIT,
            "starts": [OTHER],
        },
        {"ratios"},
    ),
    (WEIGHTS, {"file": Input(Path("absent.pt"), "two")}, set()),
    (
        TRAINING,
        {
            "graph": OTHER,
            "recipe": Recipe(MLP),
            "seed": 2,
            "points": [{"hidden": 3}],
            "weights": WEIGHTS,
            "claims": {"trained_on_split": True},
            "params": {"hidden": 3},
            "tune": {"hidden": [3]},
            "on_clean": FIT,
            "alike": [TRAINING],
        },
        {"params", "tune", "on_clean", "alike"},
    ),
    (CellStep(GRAPH, FIT, Measures()), OF_A_CELL, set()),
    (
        audit_steps._FloorCellStep(GRAPH, FIT, Measures(), clean=GRAPH, aim=Scoring(), rival=None),
        OF_A_CELL | {"clean": OTHER, "aim": RECALL, "rival": FIT},
        set(),
    ),
    (
        audit_steps._FloorFitStep(GRAPH, Scoring(), 1),
        {"graph": OTHER, "scoring": RECALL, "seed": 2},
        set(),
    ),
    (
        audit_steps.FewestStep(GRAPH, FIT, [GRAPH], [GRAPH], Scoring()),
        {
            "graph": OTHER,
            "victim": OTHER_FIT,
            "attacked": [GRAPH, OTHER],
            "scoring": RECALL,
            "like": [GRAPH, OTHER],
        },
        {"like"},
    ),
    (
        Recipe(GCN),
        {"code": MLP, "procedure": MLP, "graph_input": "dense", "hardening": Hardening("vote")}
        | {"threshold": ThresholdRule("1", 0.5)},
        set(),
    ),
    (FIT, {"step": OTHER_FIT.step, "recipe": Recipe(MLP), "tuner": OTHER_FIT}, set()),
    (Hardening("adversarial"), {"method": "vote", "against": {"ratio": 0.1}}, set()),
    (
        Measures(),
        {
            "hops": [3],
            "scoring": Scoring(threshold=0.3),
            "spectrum": True,
            "peak_memory": True,
            "damage": True,
            "examines": False,
            "draws": True,
        },
        set(),
    ),
    (
        Certification(),
        {"radii": [7], "samples": 9, "confidence": 0.9, "threat": "poisoning", "flips": "add"},
        set(),
    ),
    (Suite(), {"effort": "quick", "true_labels": False, "own": [ATTACKS["dice"]]}, {"own"}),
]


def name_of(work):
    return work.outputs[0] if hasattr(work, "outputs") else cache_key(work)


@pytest.mark.parametrize(
    ("work", "others", "left_out"), WORK, ids=[type(work).__name__ for work, *_ in WORK]
)
def test_each_setting_changes_its_key_unless_it_is_left_out(work, others, left_out):
    assert others.keys() == {each.name for each in fields(work)}
    assert name_of(replace(work)) == name_of(work)
    same = {key for key in others if name_of(replace(work, **{key: others[key]})) == name_of(work)}
    assert same == left_out


def test_a_new_setting_is_in_the_key_without_being_listed():
    @dataclass(frozen=True, eq=False)
    class Later(TrainStep):
        task: str = "nodes"

    step = Later(**settings_of(TRAINING))
    assert step.outputs != replace(step, task="pairs").outputs


def test_the_metric_counts_only_where_the_work_depends_on_it():
    def keys(**more):
        both = (Measures(scoring=Scoring(metric)) for metric in ("accuracy", "macro_f1"))
        return {CellStep(GRAPH, FIT, measures, **more).key for measures in both}

    assert len(keys()) == 1 and len(keys(certification=Certification())) == 2
    assert cache_key(Suite()) != cache_key(PoisoningSuite())


@pytest.mark.parametrize("named", [Path, str])
def test_a_file_counts_by_its_content(named):
    keys = set()
    for ids in ("1", "2", "1"):
        Path("nodes.txt").write_text(ids)
        keys.add(cache_key(Hardening("adversarial", {"controlled": named("nodes.txt")})))
    assert len(keys) == 2


def test_what_cannot_be_told_apart_and_a_misspelt_exception_are_errors():
    with pytest.raises(TypeError, match="cannot be part of a cache key"):
        cache_key({"setting": object()})
    with pytest.raises(KeyError):
        settings_of(Measures(), but=["scoring.metrics"])
    assert cache_key(np.arange(3)) != cache_key(np.arange(1, 4))


def test_each_setting_of_a_fit_changes_its_place_in_the_cache():
    graph = graphrobust.generate(nodes=60, features=4)
    fitter = Fitter(graph, MODELS["gcn"], 1, "cpu", 1)
    others = [
        {"graph": graphrobust.generate(nodes=60, features=4, seed=2)},
        {"entry": MODELS["mlp"]},
        {"entry": replace(MODELS["gcn"], hardening=Hardening("vote"))},
        {"entry": replace(MODELS["gcn"], graph_input="dense")},
        {"seed": 2},
        {"device": "auto"},
        {"threads": 2},
        {"class_outputs": [1, 2]},
    ]
    keys = [replace(fitter, **each)._key({}) for each in others]
    keys += [fitter._key({}), fitter._key({"hidden": 3})]
    assert len(set(keys)) == len(keys)
    assert replace(fitter, cache={"other": None})._key({}) == fitter._key({})


def test_a_journal_is_read_only_for_the_same_task():
    graph = graphrobust.generate(nodes=60, features=4)
    task = graphrobust.AttackTask(graph, 5, "evasion", np.arange(60), 1, resume=Path("run", "a"))
    Journal(task).write(step=np.arange(2))
    others = {
        "graph": graphrobust.generate(nodes=60, features=4, seed=2),
        "budget": 6,
        "threat": "poisoning",
        "nodes": np.arange(50),
        "seed": 2,
        "device": "cpu",
        "threads": 2,
        "starts": (np.array([[0, 1]]),),
        "metric": Metric("macro_f1"),
        "threat_model": ThreatModel(flips="add"),
        "goal": np.array([3]),
        "resume": Path("run", "b"),
    }
    assert Journal(replace(task, memo={"a": object()})).read("step")
    assert [k for k, v in others.items() if Journal(replace(task, **{k: v})).read("step")] == []
    Journal(task, ["budget"]).write(step=np.arange(2))
    assert Journal(replace(task, budget=6), ["budget"]).read("step")
