"""`hipship patch lint`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from hipship.base.errors import BadInputError
from hipship.cli import options
from hipship.cli import patch_inputs as flags
from hipship.cli.patch_inputs import PatchInputs
from hipship.cli.patch_report import finish
from hipship.patches.findings import PatchFinding
from hipship.patches.lint import hygiene
from hipship.patches.lint import spec as spec_rules
from hipship.patches.lint.forgotten import check_forgotten
from hipship.patches.lint.run import lint_patches, summarise
from hipship.patches.series import is_in_debian, read_lone_patch
from hipship.patches.upstream import unpatched

_Outcome = tuple[list[str], list[PatchFinding]]


def command(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FILE",
            help="Patches, series, specs or recipes. Default: the recipe's series.",
            show_default=False,
        ),
    ] = None,
    series: flags.SeriesOption = None,
    tree: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The source, which makes more rules sure."),
    ] = None,
    spec: flags.SpecOption = None,
    enable: flags.With = None,
    disable: flags.Without = None,
    define: flags.Define = None,
    as_json: options.Json = False,
) -> None:
    """Find patches that apply, and don't do what they were meant to."""
    given = PatchInputs(None, series, tree, spec, enable=enable, disable=disable, defines=define)
    wholes = {file: _as_whole(file, given) for file in files or ()}
    todo = [each for each in wholes.values() if each]
    todo += [given] if series or spec or not files else []
    outcomes = [_lint_series(each) for each in todo]
    if lone := [file for file, whole in wholes.items() if not whole]:
        outcomes.append(_lint_files(lone, given.tree if tree else None))
    names = [name for each, _ in outcomes for name in each]
    findings = [finding for _, each in outcomes for finding in each]
    finish(summarise(names, findings), as_json, findings_are_the_result=True)


def _as_whole(path: Path, given: PatchInputs) -> PatchInputs | None:
    """What an argument stands for, unless it is a single patch."""
    if not path.exists():
        raise BadInputError(f"{path}: there is no such file or folder")
    is_whole = (
        path.is_dir() or path.name == "series" or path.suffix in (".spec", ".toml", ".series")
    )
    return replace(given, recipe_path=path, series_path=None, spec_path=None) if is_whole else None


def _lint_files(files: list[Path], tree: Path | None) -> _Outcome:
    is_clear = len({file.name for file in files}) == len(files)
    patches = [read_lone_patch(file, file.name if is_clear else str(file), None) for file in files]
    source = unpatched(tree, [patch.name for patch in patches]) if tree else None
    for_debian = all(is_in_debian(file.parent) for file in files)
    return [patch.name for patch in patches], lint_patches(patches, source, for_debian=for_debian)


def _lint_series(inputs: PatchInputs) -> _Outcome:
    series = inputs.series
    has_tree = inputs.tree_path or inputs.recipe or not (inputs.series_path or inputs.spec_path)
    source = unpatched(inputs.tree, series.names) if has_tree else None
    findings = [*hygiene.check_order(series), *check_forgotten(series)]
    findings += spec_rules.check(inputs.spec) if inputs.spec else []
    for each in inputs.sets:
        for_debian = series.is_debian or "deb" in each.formats
        findings += lint_patches(each.patches, source, for_debian=for_debian)
    taken = {patch.name for each in inputs.sets for patch in each.patches}
    others = [patch for patch in series.patches if patch.name not in taken]
    return series.names, findings + lint_patches(others, None, for_debian=series.is_debian)
