"""A message names an option as its caller would write it: as a flag, a key or an argument."""

import logging
from pathlib import Path

import pytest

import graphrobust
from graphrobust.graphs.threat_model import WORDS
from graphrobust.runner.spec.schema import KEYS
from graphrobust.support.errors import InputError
from graphrobust.support.option_names import AsArguments, spelt_as
from graphrobust.support.options import EVERY_OPTION
from tests.helpers import cli

ARGUMENTS = AsArguments([*WORDS.values(), *EVERY_OPTION])


@pytest.mark.parametrize(
    ("flags", "keys", "arguments"),
    [
        ("Raise --ratio.", "Raise `ratio`.", "Raise `ratio`."),
        ("add --min-degree 1.", "add `min_degree: 1`.", "add `min_degree=1`."),
        ("as in --ratio 0.05, or", "as in `ratio: 0.05`, or", "as in `ratio=0.05`, or"),
        ("Use --threat evasion.", "Use `threat: evasion`.", 'Use `threat="evasion"`.'),
        ("or add --joint.", "or add `joint: true`.", "or add `joint=True`."),
        ("Leave --procedure out.", "Leave `procedure` out.", "Leave `procedure` out."),
        ("--class-order 0,1", "`class_order: [0, 1]`", '`class_order=["0", "1"]`'),
        ("give --from-holds flips", "give `from_holds: flips`", 'give `holds="flips"`'),
        ("Raise --effort.", "Raise `params: {effort: …}`.", "Raise `effort`."),
        ("with --victim.", "with `aim: adaptive`.", "with `victim`."),
        ("another --out.", "another --out.", "another `out`."),
        ("--no-clean-twin", "--no-clean-twin", "`clean_twin=False`"),
        (
            "--metric recall --positive CLASS",
            "`metric: recall` `positive: CLASS`",
            '`metric="recall"` `positive="CLASS"`',
        ),
        (
            "as in --set p_add=0.001 --set train_on=noise.",
            "as in `params: {p_add: 0.001, train_on: noise}`.",
            'as in `params={"p_add": 0.001, "train_on": "noise"}`.',
        ),
    ],
)
def test_a_flag_becomes_a_key_or_an_argument(flags, keys, arguments):
    assert (KEYS(flags), ARGUMENTS(flags)) == (keys, arguments)
    assert ARGUMENTS(arguments) == arguments


@pytest.mark.parametrize(
    "message",
    [
        "The graph has no class '--ratio'. It has 'a --joint b'.",
        "Cannot read runs/--ratio/g.npz, --ratio.csv or a--ratio.",
        "Run `attack --method search --victim`.",
        "An undeclared --verbose, or --ratio-of-mine (--debug shows where)",
    ],
)
def test_other_text_is_left_alone(message):
    assert KEYS(message) == ARGUMENTS(message) == message


def test_a_quoted_error_of_the_users_code_is_left_alone():
    with pytest.raises(InputError) as raised, spelt_as(ARGUMENTS):
        theirs = ValueError("pass --device first")
        raise InputError(f"It fails with {theirs}. Try --device cpu.") from theirs
    assert str(raised.value) == 'It fails with pass --device first. Try `device="cpu"`.'


def test_one_error_on_each_surface(small, small_file):
    run = cli(f"attack {small_file} --method dice --ratio 0.1 --controlled-budget 1")
    assert run.refused("--controlled-budget has no use without --controlled.")
    attack = {"method": "dice", "ratio": 0.1, "controlled_budget": 1}
    named = "`controlled_budget` has no use without `controlled`."
    Path("spec.yaml").write_text(f"datasets: csbm\nmodels: mlp\nattacks: {attack}")
    assert cli("run spec.yaml").refused("line 3", named)
    with pytest.raises(InputError, match=named):
        graphrobust.attack(small, **attack)


def test_the_options_of_what_runs_a_spec_are_its_callers():
    assert cli("run quickstart --shard 3/2").refused("--shard 3/2")
    with pytest.raises(InputError, match='`shard="3/2"`'):
        graphrobust.run("quickstart", shard="3/2")


def test_a_notice_is_respelt_only_within_the_call(caplog):
    ours, theirs = logging.getLogger("graphrobust.data.kept"), logging.getLogger("theirs")
    with spelt_as(ARGUMENTS):
        ours.warning("100%% sure: add --keep %s.", "weights")
        theirs.warning("add --keep weights.")
    ours.warning("add --keep weights.")
    assert caplog.messages == ['100% sure: add `keep="weights"`.', *["add --keep weights."] * 2]


def test_a_gates_miss_on_each_surface(small, small_file):
    """The attack leaves its budget unspent, so the gate says how to accept that."""
    Path("lazy.py").write_text("def one(task):\n    return [[0, 1]]\n")

    def misses(record):
        return " ".join(record["missed"])

    stages = f"attack {small_file} --method lazy.py:one --ratio 0.1 | train - --model gcn"
    (record,) = cli(f"{stages} | evaluate - --max-drop 1").records
    assert "--allow-unspent" in misses(record)
    attacked = graphrobust.load(record["graph"])
    measured = graphrobust.measure(graphrobust.load(record["checkpoint"]), attacked, max_drop=1)
    assert "`allow_unspent=True`" in misses(measured) and "--" not in misses(measured)
    spec = {
        "datasets": str(small_file),
        "attacks": {"method": "lazy.py:one", "ratio": 0.1},
        "models": "gcn",
        "gates": {"max_drop": 1},
    }
    for result in (graphrobust.run(spec, out="results"), graphrobust.report("results")):
        assert "`allow_unspent: true`" in result.missed[0] and "--" not in result.missed[0]
    assert "`allow_unspent: true`" in cli("report results --check").err
