"""`hipship patch`: the commands that apply and examine a series."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from hipship.base.errors import BadInputError
from hipship.cli import options, patch_author, patch_export, patch_lint
from hipship.cli import patch_inputs as flags
from hipship.cli.patch_inputs import PatchInputs
from hipship.cli.patch_report import finish
from hipship.patches.apply import apply_series
from hipship.patches.check import check_series, worst_of
from hipship.patches.lint.hygiene import check_reading
from hipship.patches.locking import locked
from hipship.patches.series import Series
from hipship.patches.upstream import open_upstream, unpatched

app = typer.Typer(no_args_is_help=True, help="Apply, check, lint, write and refresh patches.")

TreeToPatch = Annotated[
    Path | None,
    typer.Option(
        "--tree", metavar="DIR", help="The folder to patch. Default, with no recipe: `.`."
    ),
]


@app.command()
def apply(
    recipe: options.RecipeArgument = None,
    series: flags.SeriesOption = None,
    tree: TreeToPatch = None,
    spec: flags.SpecOption = None,
    rocm: options.Rocm = None,
    formats: options.Formats = None,
    enable: flags.With = None,
    disable: flags.Without = None,
    define: flags.Define = None,
    fuzz: flags.Fuzz = 0,
    as_json: options.Json = False,
) -> None:
    """Apply a series to a tree: all of it, or nothing."""
    inputs = PatchInputs(recipe, series, tree, spec, rocm, formats, enable, disable, define)
    inputs.require_own_tree()
    if inputs.recipe and tree is None:
        raise BadInputError(
            "name the tree to patch with --tree",
            f"Builds patch a copy of the source. To patch it in place: --tree {inputs.tree}",
        )
    with inputs.lock(inputs.tree):
        report = apply_series(inputs.series, inputs.selected, inputs.tree, fuzz)
    report.statuses = dict.fromkeys(inputs.series.names, "skipped") | report.statuses
    report.findings += check_reading(inputs.series)
    finish(report, as_json)


@app.command()
def unapply(
    recipe: options.RecipeArgument = None,
    series: flags.SeriesOption = None,
    tree: flags.TreeOption = None,
    spec: flags.SpecOption = None,
    as_json: options.Json = False,
) -> None:
    """Take the applied patches off a tree, unless that would lose an edit."""
    inputs = PatchInputs(recipe, series, tree, spec)
    inputs.require_own_tree()
    with locked([inputs.tree]):
        try:
            known = inputs.series
        except BadInputError:
            # The tree's own record will do.
            if recipe or series:
                raise
            known = Series(inputs.tree, [])
        report = apply_series(known, [], inputs.tree)
    finish(report, as_json)


@app.command()
def check(
    recipe: options.RecipeArgument = None,
    series: flags.SeriesOption = None,
    tree: flags.TreeOption = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="Another upstream: a revision, archive or folder."),
    ] = None,
    spec: flags.SpecOption = None,
    rocm: options.Rocm = None,
    formats: options.Formats = None,
    enable: flags.With = None,
    disable: flags.Without = None,
    define: flags.Define = None,
    fuzz: flags.Fuzz = 0,
    as_json: options.Json = False,
) -> None:
    """Say whether each patch applies, conflicts or is upstream. Changes and builds nothing."""
    inputs = PatchInputs(recipe, series, tree, spec, rocm, formats, enable, disable, define)
    names, reports = inputs.series.names, []
    with ExitStack() as stack:
        if against is None:
            source = unpatched(inputs.tree, names)
        else:
            source = stack.enter_context(open_upstream(against, inputs.tree, names))
        for each in inputs.sets:
            steps = inputs.spec.steps if inputs.spec else each.patches
            reports.append((each.cells, check_series(steps, source, fuzz)))
    report = worst_of(names, [each for _, each in reports])
    report = replace(report, findings=[*report.findings, *check_reading(inputs.series)])
    finish(report, as_json, findings_are_the_result=True, selections=reports)


app.command("lint")(patch_lint.command)
app.command("new")(patch_author.new)
app.command("refresh")(patch_author.refresh)
app.command("to-git")(patch_author.to_git)
app.command("from-git")(patch_author.from_git)
app.command("export")(patch_export.command)
