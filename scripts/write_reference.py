"""Writes docs/reference.md from the declarations of options, parameters and record keys.

Run it after changing any of them: `python scripts/write_reference.py`.
"""

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args, get_origin

import graphrobust
from graphrobust.attacks import ATTACKS
from graphrobust.cli.app import COMMANDS, PRINTING, Command
from graphrobust.cli.flags import placeholder_of, spelling_of
from graphrobust.graphs.threat_model import WORDS, ThreatWord
from graphrobust.models import MODELS
from graphrobust.models.hardening import METHODS
from graphrobust.runner.spec import report, schema
from graphrobust.runner.spec.sweeps import value_text
from graphrobust.support import options
from graphrobust.support.params import Param
from graphrobust.support.registry import Entry
from graphrobust.verdicts.record_keys import GROUPS, keys_of

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"

INTRODUCTION = """\
# Reference

<!-- Written by scripts/write_reference.py. Change the declarations in the source, and run it. -->

Every option has up to three spellings: a flag on the command line, a key in a spec and an argument
in Python. The key `attacks.ratio` is `ratio` within an entry of `attacks`. A flag whose value ends
in `,...` takes several values, between commas or by being repeated. An empty default means that
the option has no effect unless it is given.

Commands: {commands}. Then come the [threat model](#threat-model), a [spec's keys](#spec-keys), the
[parameters](#parameters) of models, attacks and defences, and the [record keys](#record-keys).

All commands take these flags.
"""

# Each mapping in a spec, by its place.
PARTS = {
    "": schema.Spec,
    "datasets": schema.DatasetSpec,
    "attacks": schema.AttackSpec,
    "models": schema.ModelSpec,
    "models.certify": schema.CertifySpec,
    "gates": schema.GateSpec,
    "report": report.ReportSpec,
    "report.tables": report.TableSpec,
    "report.figures": report.FigureSpec,
}
# Where a spec has each command's options, the nearest place first.
PLACES = {
    "generate": ["datasets", ""],
    "attack": ["attacks", ""],
    "train": ["models", ""],
    "evaluate": ["", "gates"],
    "audit": ["attacks", "", "gates"],
    "certify": ["models.certify", "", "gates"],
    "report": ["report"],
}


def page() -> str:
    links = ", ".join(f"[{command.name}](#{command.name})" for command in COMMANDS)
    shared = [(flag(param), param.default_text, param.help) for param in PRINTING]
    blocks = [
        INTRODUCTION.format(commands=links).strip(),
        table(["Flag", "Default", "Meaning"], shared),
        *(block for command in COMMANDS for block in command_section(command)),
        *threat_model_section(),
        *spec_section(),
        *parameters_section(),
        *records_section(),
    ]
    return "\n\n".join(blocks) + "\n"


def command_section(command: Command) -> Iterator[str]:
    name = command.function or command.name
    function = getattr(graphrobust, name) if name in graphrobust.__all__ else None
    arguments = set(inspect.signature(function).parameters) if function else set()
    yield f"## {command.name}"
    yield command.help + (f" In Python: `graphrobust.{name}`." if function else "")
    positional = command.argument
    rows = [(code(positional.unit), "", "", default(positional), positional.help)]
    for param in command.options:
        if not is_word(param):
            argument = argument_of(param, name, arguments)
            rows.append((flag(param), key_of(param, command), argument, default(param), param.help))
    yield table(["Flag", "Spec key", "Argument", "Default", "Meaning"], rows)
    if any(map(is_word, command.options)):
        lacking = [word.flag for word in WORDS.values() if word.flag not in flags_of(command)]
        but = f", but for {listed(lacking)}" if lacking else ""
        yield f"It also takes the options of a [threat model](#threat-model){but}."


def threat_model_section() -> Iterator[str]:
    yield "## Threat model"
    yield (
        "What the attacker wants and may do. In a spec these are keys of an entry of `attacks` or, "
        "for adversarial training, of `models`. The commands, a spec and `graphrobust.audit` take "
        "a list for `flips_per_target`, and `attack` and a spec one for `label_budget`."
    )
    rows = [
        (flag(word), code(word.name), default(word), needed(word), word.help)
        for word in WORDS.values()
    ]
    yield table(["Flag", "Spec key and argument", "Default", "Needs", "Meaning"], rows)


def spec_section() -> Iterator[str]:
    yield "## Spec keys"
    yield "`graphrobust run --schema` prints these as a JSON Schema, for editors."
    explained = {(param.key, param.help) for command in COMMANDS for param in command.options}
    for place, part in PARTS.items():
        declared = {param.key: param for param in part.options}
        rows, others = [], []
        for name, field in part.model_fields.items():
            key, help = field.alias or name, field.description or ""
            if (key, help) in explained:
                others.append(key)
            elif key in declared:
                rows.append((code(key), default(declared[key]), schema.KEYS(help)))
            else:
                value = code(value_text(field.default)) if field.default else ""
                rows.append(
                    (code(key), "required" if field.is_required() else value, help + words(field))
                )
        yield f"### {code(place) or 'The top level'}"
        yield inspect.getdoc(part) or ""
        if rows:
            yield table(["Key", "Default", "Meaning"], rows)
        if others:
            yield f"These keys are the options above: {listed(others)}."


def parameters_section() -> Iterator[str]:
    yield "## Parameters"
    yield (
        "Give these as `--set KEY=VALUE`, or under `params` in a spec or in Python. "
        "`graphrobust list` shows them too, with those of installed plug-ins."
    )
    for title, entries in (
        ("Model", MODELS.builtin),
        ("Attack", ATTACKS.builtin),
        ("Defence", METHODS),
    ):
        yield f"### {title}s"
        yield from entry_tables(title, entries)


def entry_tables(title: str, entries: Mapping[str, Entry]) -> Iterator[str]:
    """Each entry with its defaults, and then each parameter's meaning once."""
    rows = []
    owners: dict[str, dict[str, list[str]]] = {}
    for entry in entries.values():
        params = {param.name: param for param in entry.params}.values()
        defaults = listed(f"{param.name}={value_text(param.default)}" for param in params)
        rows.append((code(entry.name), entry.summary, defaults))
        for param in params:
            owners.setdefault(param.name, {}).setdefault(meaning(param), []).append(entry.name)
    yield table([title, "What it is", "Defaults"], rows)
    meanings = [
        (code(name), ", ".join(names) if len(helps) > 1 else "", help)
        for name, helps in sorted(owners.items())
        for help, names in helps.items()
    ]
    yield table(["Parameter", "Of", "Meaning"], meanings)


def meaning(param: Param) -> str:
    is_told = all(word in param.help for word in param.choices)
    return param.help if is_told else f"{param.help}: {listed(param.choices)}"


def records_section() -> Iterator[str]:
    yield "## Record keys"
    yield (
        "A record is one line of a command's JSON output, or one dict of a Python result. Each "
        "stage adds its keys to those that it was given, and a key that does not apply is null "
        "or absent."
    )
    for group in GROUPS:
        yield inspect.getdoc(group) or ""
        yield table(["Key", "Meaning"], [(code(key.name), key.help) for key in keys_of(group)])


def is_word(param: Param) -> bool:
    return param.name in WORDS and param.help == WORDS[param.name].help


def flags_of(command: Command) -> list[str]:
    return [param.flag for param in command.options]


def key_of(param: Param, command: Command) -> str:
    is_declared = any(param.flag == own.flag for own in options.OF_FUNCTIONS.get(command.name, ()))
    if not (is_declared or param in (options.FROM, options.FROM_HOLDS)):
        return ""
    if not param.key.isidentifier():  # an audit's parameter, or an aim
        return code(f"attacks.{param.key}")
    for place in PLACES.get(command.name, ()):
        if param.key in (field.alias or name for name, field in PARTS[place].model_fields.items()):
            return code(f"{place}.{param.key}".lstrip("."))
    return ""


def argument_of(param: Param, function: str, arguments: set[str]) -> str:
    if param in (options.FROM, options.FROM_HOLDS):
        return f"{code(param.name)} of `adopt`"
    declared = [own.flag for own in options.OF_FUNCTIONS.get(function, ())]
    is_taken = param.name in arguments or param.name == "ratio"  # `train` takes it among the words
    return code(param.name) if param.flag in declared and is_taken else ""


def words(field: Any) -> str:
    """The words that a spec's key takes, if it takes only those."""
    kind = field.annotation
    kind = get_args(kind)[0] if get_origin(kind) is list else kind
    choices = Param("", kind, None, "").choices
    return f" Choose from {listed(choices)}." if len(choices) > 1 else ""


def flag(param: Param) -> str:
    return code(f"{spelling_of(param)} {placeholder_of(param)}".strip())


def needed(word: ThreatWord) -> str:
    return " or ".join(map(code, (word.needs or "").split("|")))


def default(param: Param) -> str:
    if param.default is ...:
        return "required"
    return param.unset or code(param.default_text)


def code(text: str | None) -> str:
    return f"`{text}`" if text else ""


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(code, names))


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Without the columns that have nothing in them."""
    kept = [k for k in range(len(header)) if any(row[k] for row in rows)]

    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell(cells[k]) for k in kept) + " |"

    return "\n".join([line(header), "|" + "---|" * len(kept), *map(line, rows)])


def cell(text: str) -> str:
    flags_as_code = re.sub(r"`[^`]*`|--[a-z-]+", lambda found: code(found[0].strip("`")), text)
    return flags_as_code.replace("|", "\\|").replace("\n", " ")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
