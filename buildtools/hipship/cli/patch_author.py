"""`hipship patch`: the commands that write a series. Each imports its own code, which is slow."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from hipship.base import progress
from hipship.base.errors import BadInputError
from hipship.cli import options
from hipship.cli import patch_inputs as flags
from hipship.cli.patch_inputs import PatchInputs
from hipship.cli.patch_report import finish
from hipship.patches.apply import edits_in_no_patch
from hipship.patches.check import PatchReport
from hipship.patches.locking import locked, locked_series
from hipship.patches.upstream import open_upstream, unpatched

Repository = Annotated[Path, typer.Argument(metavar="DIR", help="The git repository.")]


def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The patch's file name.")],
    recipe: options.RecipeArgument = None,
    series: flags.SeriesOption = None,
    tree: flags.TreeOption = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="VERSION",
            help="The source before the edits: a revision, archive or folder. Default: HEAD.",
        ),
    ] = None,
    message: Annotated[str | None, typer.Option("--message", "-m", help="What it does.")] = None,
    author: Annotated[str | None, typer.Option(help="Default: DEBEMAIL, or git's user.")] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Take just this part of the tree, even if it is hidden."),
    ] = None,
    spec: flags.SpecOption = None,
    as_json: options.Json = False,
) -> None:
    """Make a patch from the edits in a tree, at the end of the series."""
    from hipship.patches.author.new import Draft, new_patch, original_of

    inputs = PatchInputs(recipe, series, tree, spec, may_be_new=True)
    inputs.require_own_tree()
    draft = Draft(name, message, author, only or ())
    version = against or original_of(inputs.tree, inputs.recipe.source if inputs.recipe else None)
    with (
        inputs.lock(inputs.tree) as known,
        open_upstream(version, inputs.tree, known.names) as original,
    ):
        if (
            inputs.recipe
            and inputs.recipe.is_fetched
            and original.directory == inputs.recipe.source
        ):
            original = replace(original, is_unpacked=True)
        report = new_patch(draft, known, inputs.tree, original)
    finish(report, as_json)


def refresh(
    recipe: options.RecipeArgument = None,
    series: flags.SeriesOption = None,
    tree: flags.TreeOption = None,
    against: Annotated[
        str | None,
        typer.Option(
            "--against",
            "--onto",
            metavar="VERSION",
            help="The new upstream: a revision, archive or folder. Default: the tree.",
        ),
    ] = None,
    old: Annotated[
        str | None,
        typer.Option("--from", metavar="VERSION", help="The upstream that the series fits."),
    ] = None,
    go_on: Annotated[bool, typer.Option("--continue", help="Go on after a conflict.")] = False,
    skip: Annotated[bool, typer.Option("--skip", help="Drop the conflicting patch.")] = False,
    abort: Annotated[bool, typer.Option("--abort", help="Leave the series as it was.")] = False,
    keep_offsets: Annotated[
        bool, typer.Option("--keep-offsets", help="Don't rewrite a patch for an offset alone.")
    ] = False,
    spec: flags.SpecOption = None,
    rocm: options.Rocm = None,
    formats: options.Formats = None,
    enable: flags.With = None,
    disable: flags.Without = None,
    define: flags.Define = None,
    as_json: options.Json = False,
) -> None:
    """Rebase the series onto a new upstream, by three-way merge."""
    from hipship.patches.author import refresh as rebase
    from hipship.patches.author.evidence import require_evidence
    from hipship.patches.author.workspace import RefreshWorkspace

    inputs = PatchInputs(recipe, series, tree, spec, rocm, formats, enable, disable, define)
    if go_on + skip + abort > 1:
        raise BadInputError("give only one of --continue, --skip and --abort")
    if go_on or skip or abort:
        here = None if tree or recipe else RefreshWorkspace.around(Path())
        work = here or RefreshWorkspace.around(inputs.tree)
        if work is None:
            raise BadInputError(f"no refresh is under way in {inputs.tree}", "Name its --tree.")
        if abort:
            with locked([work.tree]):
                work.remove()
            progress.note("the refresh is given up, and the series is as it was")
            if not as_json:
                return
            finish(PatchReport(), as_json)
        with locked_series(work.read_series, [work.tree]) as known:
            finish(rebase.resume(work, known, skip=skip), as_json)
    inputs.require_own_tree()
    with inputs.lock(inputs.tree), ExitStack() as stack:
        names, patches, work = inputs.series.names, inputs.selected, RefreshWorkspace(inputs.tree)
        before, after = (
            unpatched(inputs.tree, names)
            if version is None
            else stack.enter_context(open_upstream(version, inputs.tree, names))
            for version in (old, against)
        )
        if against is None or os.path.isdir(os.path.expanduser(against)):
            pushes = rebase.try_each(patches, after)
            require_evidence(pushes, before, is_named=against is not None)
        edits = edits_in_no_patch(inputs.series, inputs.tree)
        report = rebase.start(
            work, inputs.series, patches, before, after, keep_offsets=keep_offsets
        )
    report.findings += edits
    finish(report, as_json)


def to_git(
    repository: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")],
    recipe: options.RecipeArgument = None,
    series: flags.SeriesOption = None,
    tree: flags.TreeOption = None,
    spec: flags.SpecOption = None,
    rocm: options.Rocm = None,
    formats: options.Formats = None,
    enable: flags.With = None,
    disable: flags.Without = None,
    define: flags.Define = None,
    as_json: options.Json = False,
) -> None:
    """Make a git repository of the source, with a commit for each patch."""
    from hipship.patches.author.to_git import write_commits

    inputs = PatchInputs(recipe, series, tree, spec, rocm, formats, enable, disable, define)
    source = unpatched(inputs.tree, inputs.series.names)
    source = replace(source, is_unpacked=inputs.is_tree_fetched)
    report = write_commits(inputs.series, inputs.selected, source, repository)
    report.findings += edits_in_no_patch(inputs.series, inputs.tree)
    finish(report, as_json)


def from_git(
    repository: Repository,
    recipe: options.RecipeArgument = None,
    series: flags.SeriesOption = None,
    base: Annotated[
        str, typer.Option(metavar="REV", help="The commit below the first patch.")
    ] = "upstream",
    spec: flags.SpecOption = None,
    enable: flags.With = None,
    disable: flags.Without = None,
    define: flags.Define = None,
    as_json: options.Json = False,
) -> None:
    """Write a repository's commits as the series."""
    from hipship.patches.author.from_git import read_commits

    inputs = PatchInputs(recipe, series, None, spec, None, None, enable, disable, define, True)
    if not repository.is_dir():
        raise BadInputError(f"{repository} is not a folder")
    with inputs.lock(repository) as known:
        report = read_commits(known, repository, base)
    finish(report, as_json)
