"""The commands, with the arguments and options that each takes.

A command's code is `main` in its file under `commands/`. It is imported only when it runs, so that
`--help` does not wait for the library, and it is given the checked values by name.
"""

import inspect
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Annotated, Any

import typer

from graphrobust.cli.flags import as_argument, as_flag, value_of
from graphrobust.graphs.threat_model import LISTED_BUDGETS, WORDS
from graphrobust.support import options
from graphrobust.support.params import Name, Param
from graphrobust.support.version import __version__


@dataclass(frozen=True)
class Command:
    """A command's help and inputs. `function` is its twin in Python, if that has another name."""

    name: str
    help: str
    argument: Param
    options: tuple[Param, ...]
    function: str | None = None


def _text(name: str, unit: str, help: str, default: Any = None, **more: Any) -> Param:
    return Param(name, str, default, help, unit=unit, **more)


def _but(declared: tuple[Param, ...], *changed: Param) -> tuple[Param, ...]:
    """A function's options, with those that its command takes otherwise, or in addition."""
    return tuple({param.name: param for param in (*declared, *changed)}.values())


PRINTING = (
    Param(
        "as_json",
        bool,
        None,
        "Print JSON lines or a table.",
        unset="a table on a terminal",
        flag="--json/--table",
    ),
    Param("debug", bool, False, "Show tracebacks."),
)
_SCHEMA = Param("schema", bool, False, "Print the JSON Schema of specs, for editors.")
_GRAPH = _text("graph", "GRAPH", "A dataset's name, a graph file, or - for records.", ...)
_CHECKPOINT = _text("checkpoint", "CHECKPOINT", "A checkpoint file, or - for records.", ...)
_OWN_MODEL = _text(
    "model", "FILE.py:NAME", "Your model's class, function or file, unless a record names it."
)
_TESTED = (_text("graph", "GRAPH", "The graph to test on.", unset="the record's"), _OWN_MODEL)
_OUT = options.OUT(help="A folder, or one file with the format's suffix.", unit="PATH")
_WORDS = _but(tuple(WORDS.values()), *(WORDS[word](several=True) for word in LISTED_BUDGETS))

COMMANDS = (
    Command(
        "generate",
        "Write a clean graph with its split.\n\n"
        "`graphrobust list datasets` shows the names and each one's defaults.",
        _text(
            "source",
            "SOURCE",
            "A dataset's name, a graph's file (.npz, .mat, .gml…), a folder or a zip.",
            unset="csbm, unless --edges is given",
        ),
        _but(options.GENERATE, options.SEED((options.SEED.default,), several=True), _OUT),
    ),
    Command(
        "attack",
        "Write graphs whose edges, features or labels have been attacked.\n\n"
        "An interrupted metattack or meta-pgd goes on when the same command is run again.",
        _GRAPH(None, unset="a cSBM graph"),
        _but(
            options.ATTACK,
            options.RATIO(several=True),
            options.ATTACK_SEED(several=True, unset="the last stage's"),
            options.VICTIM(help=f"{options.VICTIM.help} With - it is each record's."),
            *(_OWN_MODEL, options.FROM, options.FROM_HOLDS, *_WORDS, _OUT),
        ),
    ),
    Command(
        "train",
        "Train models and write their checkpoints.\n\n"
        "On an evasion graph it trains on the clean graph inside; on a poisoned graph, on that "
        "one. `--set order=4` applies to each model that has the key, and `--set evennet.order=4` "
        "to one. With `--harden adversarial`, `--ratio` and the options of a threat model state "
        "what it is trained against.",
        _GRAPH,
        _but(
            options.TRAIN,
            replace(options.MODEL, default=..., several=True),
            options.TRAIN_SEED(several=True, unset="the last stage's"),
            *(word for word in _WORDS if word.name != "joint"),
            _OUT,
        ),
    ),
    Command(
        "evaluate",
        "Measure accuracy, other metrics and homophily gaps, and apply gates.",
        _CHECKPOINT,
        (
            *(*_TESTED, *options.MEASURE),
            options.path_option("predictions", "A CSV file for each node's prediction."),
            options.path_option("margins", "A CSV file for each target's margin before and after."),
        ),
        function="measure",
    ),
    Command(
        "inspect",
        "Show what a file holds, where it came from, and its spectral view.",
        _text(
            "target",
            "GRAPH|CHECKPOINT",
            "A dataset's name, a graph or checkpoint file, or - for records.",
            ...,
        ),
        (
            _text("graph", "GRAPH", "For a checkpoint: the graph to measure its filter on."),
            options.HOPS.left_out(),
            options.path_option("plot", "A .png, .pdf or .svg of the filters and label spectrum."),
        ),
    ),
    Command(
        "audit",
        "Find a model's worst score under a suite of attacks.\n\n"
        "The result is an upper bound on robustness, and no certificate: a stronger attack may "
        "exist.",
        _CHECKPOINT,
        (*_TESTED, *options.AUDIT, *_WORDS),
    ),
    Command(
        "remedy",
        "Find a model that holds up under a threat model, audit it, and write it out.\n\n"
        "It trains several candidates without the test nodes, compares them on the validation "
        "nodes, and audits the best on the test nodes, where the gates apply.",
        _CHECKPOINT,
        (*_TESTED, *options.REMEDY, *_WORDS),
    ),
    Command(
        "certify",
        "Bound a model's score from below, against every attack within a radius.\n\n"
        "It needs a checkpoint from `train --harden vote`, `train --harden smooth` or, against "
        "additions, `train --model monotone`.",
        _CHECKPOINT,
        (*_TESTED, *options.CERTIFY),
    ),
    Command(
        "run",
        "Run a YAML benchmark, and write its results and report.\n\n"
        "Run it again to resume: only cells that are new, changed, damaged or failed are computed. "
        "A selection narrows the work, but the results and the gates stay those of the whole spec.",
        _text("spec", "SPEC", "A YAML file, or a name from `graphrobust list specs`.", ...),
        (*options.RUN, _SCHEMA),
    ),
    Command(
        "report",
        "Make tables and figures from stored results.\n\n"
        "Without --out, one text format goes to standard output, and anything else into the first "
        "folder. The flags from --rows on outrank the spec's `report` section. None narrows the "
        "gates.",
        _text(
            "folder",
            "DIR...",
            "Results folders: of one spec, its shards, or several.",
            ...,
            several=True,
            commas=False,
        ),
        (
            Param("check", bool, False, "Apply the gates, and fail on failed or missing cells."),
            *options.REPORT,
            replace(
                options.DISPLAY_NAMES,
                name="latex_names",
                help="The same, with LaTeX such as $K=5$.",
                unit="NAME=LATEX",
                flag="--latex-name",
                key="",
            ),
        ),
    ),
    Command(
        "export",
        "Write a graph for other tools, under its own ids and class names.",
        _GRAPH,
        (*options.EXPORT, _OUT),
    ),
    Command(
        "list",
        "List datasets, attacks, models, defences and packaged specs, with their parameters.",
        Param(
            "kind", Name, None, "Only datasets, attacks, models, defences or specs.", unit="KIND"
        ),
        (),
    ),
)

# Plain help: importing Typer's Rich formatter would triple the time that --help takes.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"graphrobust {__version__}")
        raise typer.Exit


def _show_schema(asked: bool) -> None:
    if asked:
        import json

        from graphrobust.runner.spec.schema import json_schema

        typer.echo(json.dumps(json_schema(), indent=2))
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Measure how graph neural networks hold up when a graph's edges are attacked.

    \b
    The stages chain through pipes, where `-` reads the previous stage's records:
      graphrobust generate cora \\
        | graphrobust attack - --method dice --ratio 0.4,0.8 \\
        | graphrobust train - --model evennet,gcn \\
        | graphrobust evaluate - --min-accuracy 0.6
    """


def _register(command: Command) -> None:
    def run(as_json: bool | None, debug: bool, **given: Any) -> None:
        from graphrobust.cli.output import running_command
        from graphrobust.cli.precompile import precompiling

        with running_command(as_json, debug) as output:
            params = (each for each in (command.argument, *command.options) if each is not _SCHEMA)
            values = {param.name: value_of(param, given[param.name]) for param in params}
            with precompiling(command.name, values.get("threads")):
                import_module(f"graphrobust.cli.commands.{command.name}").main(output, **values)

    flags = [
        as_flag(param, _show_schema if param is _SCHEMA else None)
        for param in (*command.options, *PRINTING)
    ]
    parameters = [as_argument(command.argument), *flags]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    app.command(command.name, help=command.help)(run)


for _command in COMMANDS:
    _register(_command)
