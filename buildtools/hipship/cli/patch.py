"""`hipship patch`. Each command that writes a series imports its own code, to start faster."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from hipship.cli import findings, options, output
from hipship.patches.apply import apply_series, unsaved_edits
from hipship.patches.check import check_series, merge_reports
from hipship.patches.findings import PatchReport
from hipship.patches.lint.rules import check_parsing, lint_files, lint_series, summarize
from hipship.patches.transaction import locked
from hipship.patches.upstream import open_upstream, unpatched
from hipship.plan.patch_inputs import PatchInputs
from hipship.util import progress
from hipship.util.errors import BadInputError, join_names
from hipship.util.findings import has_error
from hipship.util.parallel import default_jobs

SeriesOption = Annotated[
    Path | None,
    typer.Option(
        "--series",
        metavar="DIR",
        help="A quilt series or a directory of numbered patches. Default: the recipe's.",
    ),
]
TreeOption = Annotated[
    Path | None,
    typer.Option("--tree", metavar="DIR", help="The source tree. Default: the recipe's, or `.`."),
]
SpecOption = Annotated[
    Path | None, typer.Option("--spec", metavar="FILE", help="Take the patches from an RPM spec.")
]
Define = Annotated[
    list[str] | None, typer.Option("--define", metavar="'MACRO VALUE'", help="Set a spec's macro.")
]
With = Annotated[
    list[str] | None, typer.Option("--with", metavar="F", help="Turn a feature or %bcond on.")
]
Without = Annotated[
    list[str] | None, typer.Option("--without", metavar="F", help="Turn a feature or %bcond off.")
]
Fuzz = Annotated[
    int, typer.Option("--fuzz", min=0, max=9, metavar="N", help="Let N context lines differ.")
]
app = typer.Typer(no_args_is_help=True, help="Apply, check, lint, write and refresh patches.")


@app.command()
def apply(
    recipe: options.RecipeArgument = None,
    series: SeriesOption = None,
    tree: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The tree to patch. Without a recipe: `.`.")
    ] = None,
    spec: SpecOption = None,
    rocm: options.Rocm = None,
    formats: options.Formats = None,
    enable: With = None,
    disable: Without = None,
    define: Define = None,
    fuzz: Fuzz = 0,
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
    statuses = dict.fromkeys(inputs.series.names, "skipped") | report.statuses
    _finish(PatchReport(statuses, [*report.findings, *check_parsing(inputs.series)]), as_json)


@app.command()
def unapply(
    recipe: options.RecipeArgument = None,
    series: SeriesOption = None,
    tree: TreeOption = None,
    spec: SpecOption = None,
    as_json: options.Json = False,
) -> None:
    """Take the applied patches off a tree, unless that would lose an edit."""
    inputs = PatchInputs(recipe, series, tree, spec)
    inputs.require_own_tree()
    with locked([inputs.tree]):
        # Without a series, the tree's own record of its patches is enough.
        named = inputs.series if recipe or series else inputs.series_if_any
        report = apply_series(named, [], inputs.tree)
    _finish(report, as_json)


@app.command()
def check(
    recipe: options.RecipeArgument = None,
    series: SeriesOption = None,
    tree: TreeOption = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="Check on this revision, archive or directory."),
    ] = None,
    spec: SpecOption = None,
    rocm: options.Rocm = None,
    formats: options.Formats = None,
    enable: With = None,
    disable: Without = None,
    define: Define = None,
    fuzz: Fuzz = 0,
    as_json: options.Json = False,
) -> None:
    """Say whether each patch applies, conflicts or is upstream. Changes and builds nothing."""
    inputs = PatchInputs(recipe, series, tree, spec, rocm, formats, enable, disable, define)
    names, selections = inputs.series.names, []
    with open_upstream(against, inputs.tree, names) as source:
        for patch_set in inputs.sets:
            steps = inputs.spec.steps if inputs.spec else patch_set.patches
            selections.append((patch_set.cells, check_series(steps, source, fuzz)))
    report = merge_reports(names, [result for _, result in selections])
    report = report.with_findings(check_parsing(inputs.series))
    _finish(report, as_json, findings_are_the_result=True, selections=selections)


@app.command()
def lint(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FILE",
            help="Patches, series, specs or recipes. Default: the recipe's series.",
            show_default=False,
        ),
    ] = None,
    series: SeriesOption = None,
    tree: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The source tree, for more exact findings.")
    ] = None,
    spec: SpecOption = None,
    enable: With = None,
    disable: Without = None,
    define: Define = None,
    as_json: options.Json = False,
) -> None:
    """Find mistakes in patches that apply, such as a mistyped macro or CMake variable."""
    given = PatchInputs(None, series, tree, spec, enable=enable, disable=disable, defines=define)
    all_series, patch_files = given.with_arguments(files or ())
    reports = []
    for inputs in all_series:
        source = inputs.tree if inputs.names_a_tree else None
        reports.append(lint_series(inputs.series, inputs.sets, inputs.spec, source))
    if patch_files:
        reports.append(lint_files(patch_files, given.tree if tree else None))
    _finish(summarize(reports), as_json, findings_are_the_result=True)


@app.command()
def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The patch's file name.")],
    recipe: options.RecipeArgument = None,
    series: SeriesOption = None,
    tree: TreeOption = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="VERSION",
            help="The source before the edits: a revision, archive or directory. Default: HEAD.",
        ),
    ] = None,
    message: Annotated[
        str | None, typer.Option("--message", "-m", help="The patch's description.")
    ] = None,
    author: Annotated[
        str | None, typer.Option(help="The patch's author. Default: DEBEMAIL, or git's user.")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Take only the edits in this path, even if hidden."),
    ] = None,
    spec: SpecOption = None,
    as_json: options.Json = False,
) -> None:
    """Make a patch from the edits in a tree, at the end of the series."""
    from hipship.patches.author.new import PatchDraft, new_patch

    inputs = PatchInputs(recipe, series, tree, spec, may_be_new=True)
    inputs.require_own_tree()
    draft = PatchDraft(name, message, author, only or ())
    with inputs.lock(inputs.tree):
        report = new_patch(draft, inputs.series, inputs.tree, against, inputs.recipe)
    _finish(report, as_json)


@app.command()
def refresh(
    recipe: options.RecipeArgument = None,
    series: SeriesOption = None,
    tree: TreeOption = None,
    against: Annotated[
        str | None,
        typer.Option(
            "--against",
            "--onto",
            metavar="VERSION",
            help="The new upstream: a revision, archive or directory. Default: the tree.",
        ),
    ] = None,
    old: Annotated[
        str | None,
        typer.Option("--from", metavar="VERSION", help="The upstream that the series applies to."),
    ] = None,
    resume: Annotated[bool, typer.Option("--continue", help="Resume after a conflict.")] = False,
    skip: Annotated[bool, typer.Option("--skip", help="Drop the conflicting patch.")] = False,
    abort: Annotated[bool, typer.Option("--abort", help="Stop, and change no patch.")] = False,
    keep_offsets: Annotated[
        bool, typer.Option("--keep-offsets", help="Don't rewrite a patch for an offset alone.")
    ] = False,
    spec: SpecOption = None,
    rocm: options.Rocm = None,
    formats: options.Formats = None,
    enable: With = None,
    disable: Without = None,
    define: Define = None,
    as_json: options.Json = False,
) -> None:
    """Rebase the series onto a new upstream, by three-way merge."""
    from hipship.patches.author import refresh as rebase

    inputs = PatchInputs(recipe, series, tree, spec, rocm, formats, enable, disable, define)
    if resume + skip + abort > 1:
        raise BadInputError("give only one of --continue, --skip and --abort")
    if not (resume or skip or abort):
        inputs.require_own_tree()
        with inputs.lock(inputs.tree):
            report = rebase.start_refresh(
                inputs.series, inputs.selected, inputs.tree, old, against, keep_offsets
            )
        _finish(report, as_json)
    here = None if tree or recipe else rebase.find_refresh(Path())
    work = here or rebase.find_refresh(inputs.tree)
    if work is None:
        raise BadInputError(f"no refresh is under way in {inputs.tree}", "Name its --tree.")
    if not abort:
        _finish(rebase.resume_refresh(work, skip=skip), as_json)
    rebase.abort_refresh(work)
    progress.note("the refresh is aborted, and the series is unchanged")
    if as_json:
        _finish(PatchReport(), as_json)


@app.command()
def to_git(
    repository: Annotated[Path, typer.Argument(metavar="DIR", help="The repository to create.")],
    recipe: options.RecipeArgument = None,
    series: SeriesOption = None,
    tree: TreeOption = None,
    spec: SpecOption = None,
    rocm: options.Rocm = None,
    formats: options.Formats = None,
    enable: With = None,
    disable: Without = None,
    define: Define = None,
    as_json: options.Json = False,
) -> None:
    """Make a git repository of the source, with a commit for each patch."""
    from hipship.patches.author.git_branch import write_commits

    inputs = PatchInputs(recipe, series, tree, spec, rocm, formats, enable, disable, define)
    source = unpatched(inputs.tree, inputs.series.names)
    source = replace(source, is_unpacked=inputs.is_tree_fetched)
    report = write_commits(inputs.series, inputs.selected, source, repository)
    _finish(report.with_findings(unsaved_edits(inputs.series, inputs.tree)), as_json)


@app.command()
def from_git(
    repository: Annotated[Path, typer.Argument(metavar="DIR", help="The git repository to read.")],
    recipe: options.RecipeArgument = None,
    series: SeriesOption = None,
    base: Annotated[
        str, typer.Option(metavar="REV", help="The commit below the first patch.")
    ] = "upstream",
    spec: SpecOption = None,
    enable: With = None,
    disable: Without = None,
    define: Define = None,
    as_json: options.Json = False,
) -> None:
    """Write a repository's commits as the series."""
    from hipship.patches.author.git_branch import read_commits

    inputs = PatchInputs(recipe, series, None, spec, None, None, enable, disable, define, True)
    if not repository.is_dir():
        raise BadInputError(f"{repository} is not a directory")
    with inputs.lock(repository) as known:
        report = read_commits(known, repository, base)
    _finish(report, as_json)


@app.command()
def export(
    recipe: options.RecipeArgument = None,
    rocm: options.Rocm = None,
    arch: options.Arch = None,
    formats: options.Formats = None,
    enable: options.With = None,
    disable: options.Without = None,
    directory: Annotated[
        Path, typer.Option("--output", metavar="DIR", help="Write to DIR/rocmNAME/source.")
    ] = options.DEFAULT_OUTPUT,
    as_json: options.Json = False,
) -> None:
    """Write each cell's source package, with its patches as separate files. Compiles nothing."""
    from hipship.build.builder import Builder  # Slow to import.

    selection = options.read_selection(recipe, rocm, arch, formats, enable, disable)
    selection = selection.only(selection.rocm_sdks)
    results = Builder(options.open_cache(), selection, directory, default_jobs()).export_sources()
    cells = [
        {
            "id": result.id,
            "status": "failed" if result.error else "exported",
            "artifacts": list(map(str, result.artifacts)),
            "patches": [patch.name for patch in result.patches],
            "error": result.error and output.error_as_json(result.error),
        }
        for result in results
    ]
    if as_json:
        output.print_json({"cells": cells})
    else:
        rows = [
            [result.id, str(cell["status"]), "\n".join(map(os.path.relpath, result.artifacts))]
            for result, cell in zip(results, cells, strict=True)
        ]
        output.print_table(["cell", "status", "files"], [rows])
    output.exit_with_cell_errors({result.id: result.error for result in results if result.error})


def _finish(
    report: PatchReport,
    as_json: bool,
    *,
    findings_are_the_result: bool = False,
    selections: Sequence[tuple[Sequence[str], PatchReport]] | None = None,
) -> NoReturn:
    """Print patch statuses and findings, and exit. Only check and lint put findings on stdout."""
    if as_json:
        document = {"patches": _rows(report), "findings": list(map(asdict, report.findings))}
        if selections is not None:
            document["selections"] = [
                {"cells": cells, "patches": _rows(result)} for cells, result in selections
            ]
        output.print_json(document)
    elif selections and len(selections) > 1:
        for cells, result in selections:
            print(output.printable(f"{join_names(cells, 6)}:"))
            _print_statuses(result.statuses, indent="  ")
    else:
        _print_statuses(report.statuses)
    sys.stdout.flush()
    if report.findings and not (as_json and findings_are_the_result):
        stream = sys.stdout if findings_are_the_result else sys.stderr
        print(file=stream)
        findings.print_findings(report.findings, keep_order=True, file=stream)
        if len(report.findings) > 1:
            print(findings.count_line(report.findings), file=stream)
    raise typer.Exit(int(has_error(report.findings)))


def _rows(report: PatchReport) -> list[dict[str, object]]:
    return [{"name": name, "status": status} for name, status in report.statuses.items()]


def _print_statuses(statuses: Mapping[str, str], indent: str = "") -> None:
    width = max(map(len, statuses.values()), default=0)
    lines = [f"{status:{width}}  {name}" for name, status in statuses.items()] or ["no patches"]
    print(output.printable("\n".join(indent + line for line in lines)))
