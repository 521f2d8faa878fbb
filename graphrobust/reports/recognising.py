"""Whether a file is one of a report's, judged by its content, for a folder that has no ledger."""

import re
from pathlib import Path

from graphrobust.experiments.store import Store
from graphrobust.support.overwriting import start_of

_TABLE = rb"% Needs \\usepackage\{booktabs\}"
_POINTS = rb"figure,panel,name,line,"
_MARKS = {
    "report.html": rb"(?s)<!DOCTYPE html>.*graphrobust</title>",
    "evaluation.tex": rb"% Written by graphrobust\.",
    "gates.xml": rb'<testsuites tests="\d+" failures="\d+" errors="0">\s+<testsuite tests=',
}
# `report` prints these too, so one that stands alone may be the start of the user's own file.
_PRINTED = {
    "tables.tex": _TABLE,
    "report.md": rb"# .*\s+[\d,]+ of [\d,]+ cells done",
    "results.csv": rb"dataset_name,attack_name,ratio,model_name,seed,",
}


def is_report_file(path: Path) -> bool:
    folder, numbers = path.parent, path.with_suffix(".csv")
    if folder.name == "figures" and _has(numbers, _POINTS):
        return path.suffix != ".tex" or _has(path, rb"\\begin\{figure\}\[htbp\]\n\\centering\n")
    if folder.name == "tables" and _has(path.with_suffix(".tex"), _TABLE):
        return _has(numbers, rb"[a-z][a-z0-9_, -]*\r\n")
    if path.name in _PRINTED:
        has_others = any(_has(folder / name, mark) for name, mark in _MARKS.items())
        return (has_others or Store(folder).is_ours) and _has(path, _PRINTED[path.name])
    return _has(path, _MARKS.get(path.name, _POINTS))


def _has(path: Path, mark: bytes) -> bool:
    return bool(re.match(mark, start_of(path)))
