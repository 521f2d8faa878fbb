from typing import Annotated

import typer

from graphrobust.cli.commands import (
    attack,
    audit,
    certify,
    evaluate,
    export,
    generate,
    inspect,
    listing,
    report,
    run,
    train,
)
from graphrobust.support.version import __version__

# Plain help: importing Typer's Rich formatter would triple the time that --help takes.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(generate.generate)
app.command()(attack.attack)
app.command()(train.train)
app.command()(evaluate.evaluate)
app.command()(inspect.inspect)
app.command()(audit.audit)
app.command()(certify.certify)
app.command()(run.run)
app.command()(report.report)
app.command()(export.export)
app.command("list")(listing.listing)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"graphrobust {__version__}")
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
