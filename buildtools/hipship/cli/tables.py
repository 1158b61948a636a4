"""Build and test results as table rows and as JSON."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from hipship.build.cell import BuildResult
from hipship.cli import output

if TYPE_CHECKING:
    from hipship.testing.evaluate import TestResult
    from hipship.testing.journal import CellRecord


def build_as_json(build: BuildResult) -> dict[str, object]:
    return {
        "id": build.id,
        "rocm": build.target.name,
        "format": build.format_name,
        "axes": build.target.variant.axes,
        "status": build.status,
        "artifacts": list(map(str, build.artifacts)),
        "archs": build.cell.archs if build.cell else build.target.archs,
        "left_out": build.target.left_out,
        "features": build.target.features,
        "patches": [patch.name for patch in build.cell.patches] if build.cell else [],
        "compiled": build.compiled,
        "reproducible": None if build.differences is None else not build.differences,
        "differences": list(map(asdict, build.differences or ())),
        "seconds": round(build.seconds, 2),
        "error": build.error and output.error_as_json(build.error),
    }


def cell_as_json(cell: "CellRecord") -> dict[str, object]:
    return cell.model_dump(exclude={"kind", "log_tail"})


def print_results(builds: Sequence[BuildResult], verdicts: Sequence["TestResult"] = ()) -> None:
    groups: dict[str, list[list[str]]] = {}
    for build in builds:
        row = [build.id, build.status, "", _build_details(build)]
        groups.setdefault(build.target.name, []).append(row)
    built = {build.id for build in builds}
    for verdict in verdicts:
        cell = verdict.record
        row = [cell.id, cell.status, cell.level or "", _verdict_details(verdict, built)]
        groups.setdefault(cell.rocm, []).append(row)
    header = ["cell", "status", "level", "details"]
    if not verdicts:
        for row in (header, *(row for rows in groups.values() for row in rows)):
            del row[2]
    output.print_table(header, groups.values())


def _build_details(build: BuildResult) -> str:
    if build.error or build.cell is None:
        return build.error.message.splitlines()[0] if build.error else ""
    packages = list(filter(build.cell.format.is_installable, build.artifacts))
    first, *others = packages or build.artifacts
    made = f"{_near(first.parent)}/*{first.suffix} ({len(others) + 1})" if others else _near(first)
    made += ", with its source package" if 0 < len(packages) < len(build.artifacts) else ""
    facts = [" ".join(build.cell.archs)]
    facts += [f"{name} {'on' if on else 'off'}" for name, on in build.cell.features.items()]
    if count := len(build.cell.patches):
        facts.append(f"{count} patch{'es' if count > 1 else ''}")
    facts += ["reproducible"] if build.differences == [] else []
    return f"{made}\n{'; '.join(facts)}"


def _verdict_details(verdict: "TestResult", built: set[str]) -> str:
    cell = verdict.record
    if verdict.errors and not cell.level and built.issuperset(verdict.errors):
        return f"see {', '.join(verdict.errors)}"
    is_plain = cell.status == "passed" and not cell.marks and not cell.log_tail
    lines = [cell.describe, "" if is_plain and cell.describe else cell.reason]
    lines.append(", ".join([*cell.marks, *([f"on {cell.on}"] if cell.on else [])]))
    return "\n".join(filter(None, lines))


def _near(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
