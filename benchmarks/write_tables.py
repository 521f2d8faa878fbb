"""Rewrites the tables in docs/results.md from what `tables.sh` has left.

A comment above each table names its source. `<!-- table: {spec: dice, datasets: cora} -->` takes
the choices of `report`, and `<!-- table: {benchmarks: [epoch]} -->` the rows that those printed.
`<!-- table: {gaps: [poisoning], datasets: [cora]} -->` takes the homophily gaps of those graphs.
A spec's table can `omit` columns whose figures another table gives.
"""

import argparse
import re
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml

import graphrobust

PAGE = Path(__file__).parent.parent / "docs" / "results.md"
TABLE = r"(?:^\|.*\n)+"
MARKED = re.compile(rf"(?P<comment><!-- table: (?P<source>.*) -->\n)(?P<table>{TABLE})", re.M)
# Of skipped cells, of warnings and of audits.
LISTINGS = ("| Status |", "| Warning |", "| Dataset | Attack | Model | Suite |")
UNSPLIT_WIDTH = 40


def of_spec(out: Path, spec: str, omit: Collection[str] = (), **choices: Any) -> str | None:
    if not (out / spec).exists():
        return None
    text = str(graphrobust.report(out / spec, width=UNSPLIT_WIDTH, **{"show": "scores"} | choices))
    if "| failed |" in text:
        raise SystemExit(f"{spec} has failed cells.")
    found = re.findall(TABLE, text + "\n", re.M)
    tables = [table for table in found if not table.startswith(LISTINGS)]
    if not tables:  # as after a run of other datasets alone
        return None
    if len(tables) > 1:
        raise SystemExit(f"{spec} with {choices} gives {len(tables)} tables, and not one.")
    print(spec, *re.findall(r".*cells done.*", text))
    return None if "| missing |" in tables[0] else without_columns(tables[0], omit)


def without_columns(table: str, headings: Collection[str]) -> str:
    rows = [row.split("|") for row in table.splitlines(keepends=True)]
    kept = [k for k, heading in enumerate(rows[0]) if heading.strip() not in headings]
    return "".join("|".join(row[k] for k in kept) for row in rows)


def of_benchmarks(out: Path, old: str, benchmarks: list[str]) -> str | None:
    files = [out / f"{name}.md" for name in benchmarks]
    if not all(map(Path.exists, files)):
        return None
    rows = [row for file in files for row in re.findall(TABLE, file.read_text("utf-8"), re.M)]
    return with_rows(old, rows)


def of_gaps(out: Path, old: str, gaps: list[str], datasets: list[str]) -> str | None:
    """A row for each attack, and a column for each dataset and number of hops."""
    if not all((out / spec).exists() for spec in gaps):
        return None
    found: dict[str, dict[Any, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for spec in gaps:
        for record in graphrobust.report(out / spec):
            attack = f"{record['attack_name']} {record['ratio']}, `{spec}`"
            for each in record.get("homophily", ()) if record["dataset_name"] in datasets else ():
                column = found[attack if record["method"] else "clean"]
                column[record["dataset_name"], each["hops"]][record["seed"]] = each["gap"]
    rows = [
        [attack, *(f"{fmean(by_seed.values()):z.3f}" for by_seed in columns.values())]
        for attack, columns in found.items()
    ]
    return with_rows(old, [f"| {' | '.join(row)} |\n" for row in rows])


def with_rows(old: str, rows: list[str]) -> str:
    return "".join(old.splitlines(keepends=True)[:2] + rows)


def renewed(out: Path, marked: re.Match[str]) -> str:
    source, old = yaml.safe_load(marked["source"]), marked["table"]
    if "spec" in source:
        new = of_spec(out, **source)
    else:
        new = (of_gaps if "gaps" in source else of_benchmarks)(out, old, **source)
    if new is None:
        print(f"kept as it is, for lack of results: {marked['source']}")
    return marked["comment"] + (new or old)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="graphrobust-out/tables")
    out = parser.parse_args().out
    PAGE.write_text(MARKED.sub(partial(renewed, out), PAGE.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
