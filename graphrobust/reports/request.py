"""From a stored `report` section, a file's and the caller's options to a report's artefacts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from graphrobust.experiments.results import Results
from graphrobust.experiments.spec.report import ReportSpec
from graphrobust.experiments.spec.schema import parsed
from graphrobust.experiments.spec.yaml_file import YamlFile, plain_key
from graphrobust.reports.artefacts import Artefacts
from graphrobust.support.errors import InputError


def artefacts_of(
    results: Results,
    spec: Path | Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    show: Sequence[str] = (),
) -> Artefacts:
    """The section of `spec` takes the place of the stored one. Each choice is checked."""
    if spec is None:
        file = YamlFile(str(results.folder / "run.json"), value={"report": results.manifest.report})
    else:
        file = YamlFile.read(spec) if isinstance(spec, Path) else YamlFile("The spec", value=spec)
    written = _section_in(file)
    section = parsed(ReportSpec, written or {}, file, ("report",))
    given = {key: value for key, value in (options or {}).items() if value not in (None, [], {})}
    own = parsed(ReportSpec, given, YamlFile("The report's options"))
    formats = [] if written is None else section.formats
    section = section.model_copy(update={"names": section.names | own.names, "formats": formats})
    artefacts = Artefacts(results, section, own.model_dump(exclude_unset=True), show)
    artefacts.check()
    return artefacts


def _section_in(file: YamlFile) -> Any:
    keys = file.value if isinstance(file.value, Mapping) else {}
    for key, value in keys.items():
        if plain_key(str(key)) == "report":
            return value
    raise InputError(f"{file.source} has no `report` section. Add one, or leave the file out.")
