"""An option is declared once: flags, spec keys and Python signatures agree with the declaration."""

import inspect
import json
import pickle
from pathlib import Path

import pytest

import graphrobust
from graphrobust.cli.app import COMMANDS
from graphrobust.graphs.threat_model import WORDS, ThreatModel, caption, checked_words
from graphrobust.metrics.metric import METRICS
from graphrobust.support.errors import InputError
from graphrobust.support.options import METRIC, OF_FUNCTIONS
from tests.helpers import cli

# What a function works on, or shares between calls, and no command has an option for.
PYTHON_ONLY = {"graph", "trained", "source", "folder", "spec", "path", "resume", "cache"}
PARTIAL = {"evaluate", "adopt"}  # they take some of their command's options, and `adopt` its own


def parameters(name):
    found = inspect.signature(getattr(graphrobust, name)).parameters.values()
    return {each.name: each for each in found}


@pytest.mark.parametrize("name", OF_FUNCTIONS)
def test_a_signature_has_the_declared_names_and_defaults(name):
    declared = {option.name: option for option in OF_FUNCTIONS[name]}
    if name in ("attack", "audit"):
        declared |= WORDS
    signature = parameters(name)
    takes_the_rest = signature.pop("threat_model", None)
    if name not in PARTIAL:
        assert signature.keys() - declared.keys() <= PYTHON_ONLY
        assert declared.keys() - signature.keys() <= ({"ratio"} if takes_the_rest else set())
    for each in signature.values():
        if each.name in declared and each.default is not each.empty:
            option = declared[each.name]
            assert repr(each.default) == repr(option.default), each.name
            if option.base in (int, float, bool):
                assert option.base.__name__ in str(each.annotation), each.name


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_a_command_has_a_flag_for_each_of_its_functions_options(command):
    shown = " ".join(cli(f"{command.name} --help").out.split())
    for option in OF_FUNCTIONS.get(command.function or command.name, ()):
        assert f" {option.flag} " in shown
    assert len({option.flag for option in command.options}) == len(command.options)


@pytest.mark.parametrize("word", WORDS.values(), ids=WORDS)
def test_a_word_of_the_threat_model_is_a_flag_a_key_and_in_the_docstring(word):
    flags = {each.name: [option.flag for option in each.options] for each in COMMANDS}
    assert word.flag in flags["attack"] and word.flag in flags["audit"]
    assert word.flag in flags["train"] or word.name == "joint"
    parts = json.loads(cli("run --schema").out)["$defs"]
    for part in ("AttackSpec", "ModelSpec"):
        assert parts[part]["properties"][word.name]["description"] == word.help
    for function in (graphrobust.attack, graphrobust.audit):
        assert f"{word.name}: {word.help}" in " ".join(function.__doc__.split())
    assert checked_words({word.name: word.default}) == {}


def test_words_are_checked_and_captioned_as_they_are_declared():
    given = {"local_budget": "50%", "flips": " Add", "min_degree": "2", "controlled": "fraud"}
    words = ThreatModel(**checked_words(given)).words
    assert caption(words) == (
        "controlled fraud, local budget 0.5 of the degree, flips add, min degree 2"
    )
    with pytest.raises(InputError, match="--joint has no use without --target-nodes"):
        checked_words({"joint": True})
    with pytest.raises(InputError, match="--min-degree = True: it should be a number"):
        checked_words({"min_degree": True})


def test_one_limit_holds_for_a_flag_a_key_and_an_argument(small, small_file):
    problem = "less than or equal to 1000000"
    assert cli(f"attack {small_file} --method dice --min-degree 1000001").refused(problem)
    Path("spec.yaml").write_text(
        "{datasets: csbm, models: mlp, attacks: {method: dice, ratio: 1, min_degree: 1000001}}"
    )
    assert cli("run spec.yaml --dry-run").refused("'min_degree'", problem)
    with pytest.raises(InputError, match=problem):
        graphrobust.attack(small, "dice", ratio=1, min_degree=1000001)


def test_a_datasets_name_shows_its_numbers_as_they_were_written():
    spec = {"datasets": [{"phi": 1, "nodes": 50}, {"phi": 0.5, "nodes": 50}], "models": "mlp"}
    names = [record["dataset_name"] for record in graphrobust.run(spec, dry_run=True)]
    assert names == ["csbm (phi=1)", "csbm (phi=0.5)"]


def test_the_help_of_metric_names_them_all():
    assert [name for name in METRICS if name not in METRIC.help] == []


def test_a_public_function_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(graphrobust.generate)) is graphrobust.generate
