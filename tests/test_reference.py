"""The manual's reference page is what the declarations say today, and leaves nothing out."""

import json
import runpy

from graphrobust.verdicts.record_keys import KEYS
from tests.compatibility.offer import command_line
from tests.helpers import ROOT, cli

PAGE = ROOT / "docs" / "reference.md"


def test_the_page_is_current():
    written = runpy.run_path(str(ROOT / "scripts" / "write_reference.py"))["page"]()
    assert PAGE.read_text(encoding="utf-8") == written, "python scripts/write_reference.py"


def test_it_names_every_flag_spec_key_parameter_and_record_key():
    commands = command_line()
    del commands["graphrobust"]
    flags = {flag for command in commands.values() for flag in command["flags"]}
    schema = json.loads(cli("run --schema").out)
    parts = [schema, *(part for name, part in schema["$defs"].items() if name.endswith("Spec"))]
    keys = {key for part in parts for key in part["properties"]}
    parameters = {name for record in cli("list").records for name in record["params"]}
    page = PAGE.read_text(encoding="utf-8")
    assert [flag for flag in flags if flag not in page] == []
    assert [name for name in (*keys, *parameters, *KEYS) if f"`{name}`" not in page] == []
