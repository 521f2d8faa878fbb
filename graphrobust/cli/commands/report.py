"""`graphrobust report`: tables and figures from results folders."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphrobust import api
from graphrobust.cli.output import Output, say
from graphrobust.cli.results_display import enforce, show_report, show_warnings
from graphrobust.reports.formats import TEXTS, formats_for
from graphrobust.support.errors import InputError
from graphrobust.support.exits import Status
from graphrobust.support.files import portable

_RENAMING = re.compile(r"((?:[^=()]|\([^()]*\))+)=(.+)")  # the = of a variant is within brackets


def main(
    output: Output,
    format: Sequence[str],
    out: Path | None,
    check: bool,
    names: Sequence[str] | None,
    latex_names: Sequence[str] | None,
    **options: Any,
) -> None:
    kinds = formats_for(format, out)
    is_one_text = out is None and len(kinds) == 1 and kinds[0] in TEXTS
    shown = _display_names("--name", "text", names)
    shown |= _display_names("--latex-name", "latex", latex_names)
    result = api.report(format=() if is_one_text else format, out=out, names=shown, **options)
    if is_one_text:
        output.write(result.text(kinds[0]))
    for path in result.files:
        say("wrote", portable(path))
    if "table" in kinds:
        show_report(output, result, None)
    show_warnings(result)
    output.status = Status.DONE
    if check:
        enforce(output, result)


def _display_names(flag: str, form: str, given: Sequence[str] | None) -> dict[str, dict[str, str]]:
    names = {}
    for text in given or ():
        if not (match := _RENAMING.fullmatch(text)):
            raise InputError(f"Cannot use {flag} {text}. Write it as in {flag} gcn=GCN.")
        names[match[1].strip()] = {form: match[2].strip()}
    return names
