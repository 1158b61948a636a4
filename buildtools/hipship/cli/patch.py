"""`hipship patch`."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, NoReturn, TextIO

import typer

from hipship.build.builder import Builder
from hipship.build.cell import BuildCell
from hipship.cli import options, output
from hipship.config.loader import Recipe, find_default_recipe, find_recipe, load_recipe
from hipship.patches.apply import apply_series, edits_in_no_patch
from hipship.patches.check import PatchReport, check_series, worst_of
from hipship.patches.findings import PatchFinding, has_error, listed, side_by_side
from hipship.patches.lint import rules
from hipship.patches.lint import rules as spec_rules
from hipship.patches.lint.rules import check_forgotten, check_reading, lint_patches, summarise
from hipship.patches.patch import Patch
from hipship.patches.series import Series, is_in_debian, open_series, read_lone_patch
from hipship.patches.spec.reader import Spec, read_spec
from hipship.patches.transaction import locked, locked_series
from hipship.patches.upstream import open_upstream, unpatched
from hipship.plan.patch_sets import PatchSet, patch_sets
from hipship.plan.selection import parse_flag, select
from hipship.registry import parse_formats
from hipship.rocm.architectures import split_list
from hipship.util import progress
from hipship.util.errors import BadInputError, HipshipError, unknown
from hipship.util.parallel import default_jobs

# From the flags that patch commands share to a series, a tree and a selection.

SeriesOption = Annotated[
    Path | None,
    typer.Option(
        "--series",
        metavar="DIR",
        help="A quilt series or a folder of numbered patches. Default: the recipe's.",
    ),
]
TreeOption = Annotated[
    Path | None,
    typer.Option("--tree", metavar="DIR", help="The source. Default: the recipe's, else `.`."),
]
SpecOption = Annotated[
    Path | None, typer.Option("--spec", metavar="FILE", help="Take the order from an RPM spec.")
]
Define = Annotated[
    list[str] | None, typer.Option("--define", metavar="'MACRO VALUE'", help="Goes to rpmspec.")
]
With = Annotated[
    list[str] | None, typer.Option("--with", metavar="F", help="A feature or %bcond that is on.")
]
Without = Annotated[
    list[str] | None,
    typer.Option("--without", metavar="F", help="A feature or %bcond that is off."),
]
Fuzz = Annotated[
    int,
    typer.Option("--fuzz", min=0, max=9, metavar="N", help="Context lines that may differ."),
]


@dataclass
class PatchInputs:
    recipe_path: Path | None = None
    series_path: Path | None = None
    tree_path: Path | None = None
    spec_path: Path | None = None
    rocm: Sequence[str] | None = None
    formats: Sequence[str] | None = None
    enable: Sequence[str] | None = None
    disable: Sequence[str] | None = None
    defines: Sequence[str] | None = None
    # For commands that write a series: its folder need not exist.
    may_be_new: bool = False

    def __post_init__(self) -> None:
        """The argument need not be a recipe."""
        path = self.recipe_path
        if path is None or not path.exists() or _is_recipe(path):
            return
        if path.suffix == ".spec" and not self.spec_path:
            self.recipe_path, self.spec_path = None, path
        elif not self.series_path:
            self.recipe_path, self.series_path = None, path

    @cached_property
    def recipe(self) -> Recipe | None:
        if self.recipe_path:
            return load_recipe(find_recipe(self.recipe_path))
        file = None if self.series_path or self.spec_path else find_default_recipe(Path.cwd())
        return load_recipe(file) if file else None

    @cached_property
    def tree(self) -> Path:
        tree = self.tree_path or (self.recipe.source if self.recipe else Path())
        if not tree.is_dir():
            raise BadInputError(f"--tree: {tree} is not a folder")
        return tree

    @property
    def is_tree_fetched(self) -> bool:
        return bool(self.recipe and self.recipe.is_fetched and not self.tree_path)

    def require_own_tree(self) -> None:
        """For commands that write to it."""
        if self.is_tree_fetched:
            raise BadInputError(
                "the recipe's source is fetched, and builds share that copy",
                f"Work in one of your own, and name it with --tree: cp -a {self.tree} work",
            )

    @cached_property
    def spec(self) -> Spec | None:
        if self.spec_path is None:
            if self.defines:
                raise BadInputError("--define goes with --spec")
            return None
        if self.rocm or self.formats:
            raise BadInputError("--rocm and --format select nothing in a spec", "Use --with.")
        on, off = self._switches
        return read_spec(self.spec_path, self._named_place, on, off, self.defines or ())

    @cached_property
    def series(self) -> Series:
        if self.spec:
            return self.spec.series
        path = self._named_place or self._usual_place()
        return open_series(path, self.recipe.config.features if self.recipe else None)

    def lock(self, other: Path) -> AbstractContextManager[Series]:
        """Read the series anew, and keep other runs from it and from the folder `other`."""
        place = self._named_place or self.spec_path or self._usual_place()
        directory = place.parent if place.is_file() else place
        if self.may_be_new and not self.spec_path:
            return locked_series(self._reread, [other, directory], create=directory)
        return locked_series(self._reread, [other, directory] if directory.exists() else [other])

    def _reread(self) -> Series:
        for cached in ("spec", "series", "sets", "selected"):
            vars(self).pop(cached, None)
        return self.series

    @property
    def _named_place(self) -> Path | None:
        return self.series_path or (self.recipe.patches if self.recipe else None)

    def _usual_place(self) -> Path:
        if self.recipe:
            raise BadInputError(
                f"{self.recipe.file} has no package.patches", "Set it, or give --series DIR."
            )
        for directory in (self.tree / "debian/patches", self.tree / "patches"):
            if directory.is_dir():
                return directory
        raise BadInputError(
            f"found no recipe here, and no debian/patches or patches in {self.tree}",
            "Name the patches with --series DIR or --spec FILE.",
        )

    @cached_property
    def _switches(self) -> tuple[list[str], list[str]]:
        on = parse_flag("--with", self.enable or (), split_list)
        off = parse_flag("--without", self.disable or (), split_list)
        if both := set(on) & set(off):
            raise BadInputError(f"{min(both)} is given to both --with and --without")
        return on, off

    @cached_property
    def sets(self) -> list[PatchSet]:
        """Each distinct selection of a recipe's matrix; with no recipe, the one of the flags."""
        if self.spec:
            return [PatchSet(self.series.patches)]
        if self.recipe is None:
            return [PatchSet(self._by_flags())]
        selection = select(
            self.recipe,
            rocm=self.rocm or (),
            formats=self.formats or (),
            enable=self.enable or (),
            disable=self.disable or (),
        )
        return patch_sets(options.open_cache(), selection, self.series.patches)

    @cached_property
    def selected(self) -> list[Patch]:
        """With no flag the whole series, as for quilt; else what any chosen cell takes."""
        if not (self.rocm or self.formats or self.enable or self.disable):
            return self.series.patches
        names = {patch.name for each in self.sets for patch in each.patches}
        return [patch for patch in self.series.patches if patch.name in names]

    def _by_flags(self) -> list[Patch]:
        on, off = self._switches
        known = {name for patch in self.series.patches for name, _ in patch.conditions.features}
        if strange := [name for name in on + off if name not in known]:
            raise BadInputError(f"{unknown('feature', strange[0], sorted(known))}")
        features = dict.fromkeys(on, True) | dict.fromkeys(off, False)
        formats = parse_flag("--format", self.formats or (), parse_formats)
        versions = parse_flag("--rocm", self.rocm or (), _parse_versions)
        any_value: list[str | None] = [None]
        return [
            patch
            for patch in self.series.patches
            if any(
                patch.conditions.hold_for(package_format, version, features)
                for package_format in [*formats] or any_value
                for version in [*versions] or any_value
            )
        ]


def _is_recipe(path: Path) -> bool:
    files = ("hipship.toml", "pyproject.toml")
    return path.suffix == ".toml" or any((path / name).is_file() for name in files)


def _parse_versions(values: Sequence[str]) -> list[str]:
    versions = [word.lower().removeprefix("rocm") for word in split_list(values)]
    if wrong := [each for each in versions if not re.fullmatch(r"\d+\.\d+", each)]:
        raise ValueError(f"{wrong[0]!r} is no version of the form 7.2")
    return versions


# The outcome of a patch command, as text or JSON.

# The remedy of these is the same every time, and no one has to act on it.
_WITHOUT_REMEDY = ("offset",)


def finish(
    report: PatchReport,
    as_json: bool,
    *,
    findings_are_the_result: bool = False,
    selections: Sequence[tuple[Sequence[str], PatchReport]] | None = None,
) -> NoReturn:
    if as_json:
        document = {"patches": _rows(report), "findings": list(map(asdict, report.findings))}
        if selections is not None:
            document["selections"] = [
                {"cells": cells, "patches": _rows(each)} for cells, each in selections
            ]
        output.print_json(document)
    elif selections and len(selections) > 1:
        for cells, each in selections:
            print(output.as_text(f"{listed(cells, 6)}:"))
            _print_statuses(each.statuses, indent="  ")
    else:
        _print_statuses(report.statuses)
    sys.stdout.flush()
    if not (as_json and findings_are_the_result):
        _print_findings(report.findings, sys.stdout if findings_are_the_result else sys.stderr)
    raise typer.Exit(int(has_error(report.findings)))


def _rows(report: PatchReport) -> list[dict[str, object]]:
    return [{"name": name, "status": status} for name, status in report.statuses.items()]


def _print_statuses(statuses: Mapping[str, str], indent: str = "") -> None:
    width = max(map(len, statuses.values()), default=0)
    lines = [f"{status:{width}}  {name}" for name, status in statuses.items()] or ["no patches"]
    print(output.as_text("\n".join(indent + line for line in lines)))


def _print_findings(findings: Sequence[PatchFinding], stream: TextIO) -> None:
    lines = []
    for finding, following in zip(findings, [*findings[1:], None], strict=False):
        lines += [f"{finding.severity}: {finding.message} [{finding.code}]", *side_by_side(finding)]
        is_repeated = following and following.remedy == finding.remedy
        lines += [] if is_repeated or finding.code in _WITHOUT_REMEDY else [f"  {finding.remedy}"]
    if len(findings) > 1:
        lines.append(_tally(finding.severity for finding in findings))
    if lines:
        print(output.as_text("\n".join(["", *lines])), file=stream)


def _tally(severities: Iterable[str]) -> str:
    counts = sorted(Counter(severities).items(), key=lambda item: "ewn".index(item[0][0]))
    return ", ".join(f"{count} {name}{'s' if count > 1 else ''}" for name, count in counts)


# `hipship patch`: the commands that write a series. Each imports its own code, which is slow.

Repository = Annotated[Path, typer.Argument(metavar="DIR", help="The git repository.")]


def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The patch's file name.")],
    recipe: options.RecipeArgument = None,
    series: SeriesOption = None,
    tree: TreeOption = None,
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
    spec: SpecOption = None,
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
    series: SeriesOption = None,
    tree: TreeOption = None,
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
    from hipship.patches.author.refresh import RefreshWorkspace
    from hipship.patches.author.upstreamed import require_evidence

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
    report.findings += edits_in_no_patch(inputs.series, inputs.tree)
    finish(report, as_json)


def from_git(
    repository: Repository,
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
        raise BadInputError(f"{repository} is not a folder")
    with inputs.lock(repository) as known:
        report = read_commits(known, repository, base)
    finish(report, as_json)


# `hipship patch export`.


def command_patch_export(
    recipe: options.RecipeArgument = None,
    rocm: options.Rocm = None,
    arch: options.Arch = None,
    formats: options.Formats = None,
    enable: options.With = None,
    disable: options.Without = None,
    directory: Annotated[
        Path, typer.Option("--output", metavar="DIR", help="They go to DIR/rocmNAME/source.")
    ] = options.DEFAULT_OUTPUT,
    as_json: options.Json = False,
) -> None:
    """Write each cell's source package, with its patches by name, and compile nothing."""
    from hipship.build.steps import export_source

    selection = options.read_selection(recipe, rocm, arch, formats, enable, disable)
    selection = selection.only(selection.sdks)
    results = Builder(options.open_cache(), selection, directory, default_jobs()).cells()
    for result in results:
        if isinstance(result.cell, BuildCell):
            target = directory.absolute() / result.target.directory_name / "source"
            try:
                result.artifacts = export_source(result.cell, target)
            except HipshipError as error:
                result.error = error
    cells = [
        {
            "id": result.id,
            "status": "failed" if result.error else "exported",
            "artifacts": list(map(str, result.artifacts)),
            "patches": [patch.name for patch in result.cell.patches] if result.cell else [],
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
    output.end_with_cells({result.id: result.error for result in results if result.error})


# `hipship patch lint`.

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
    series: SeriesOption = None,
    tree: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The source, which makes more rules sure."),
    ] = None,
    spec: SpecOption = None,
    enable: With = None,
    disable: Without = None,
    define: Define = None,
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
    findings = [*rules.check_order(series), *check_forgotten(series)]
    findings += spec_rules.check(inputs.spec) if inputs.spec else []
    for each in inputs.sets:
        for_debian = series.is_debian or "deb" in each.formats
        findings += lint_patches(each.patches, source, for_debian=for_debian)
    taken = {patch.name for each in inputs.sets for patch in each.patches}
    others = [patch for patch in series.patches if patch.name not in taken]
    return series.names, findings + lint_patches(others, None, for_debian=series.is_debian)


# `hipship patch`: the commands that apply and examine a series.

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
    series: SeriesOption = None,
    tree: TreeToPatch = None,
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
    report.statuses = dict.fromkeys(inputs.series.names, "skipped") | report.statuses
    report.findings += check_reading(inputs.series)
    finish(report, as_json)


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
    series: SeriesOption = None,
    tree: TreeOption = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="Another upstream: a revision, archive or folder."),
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


app.command("lint")(command)
app.command("new")(new)
app.command("refresh")(refresh)
app.command("to-git")(to_git)
app.command("from-git")(from_git)
app.command("export")(command_patch_export)
