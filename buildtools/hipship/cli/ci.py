import os
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hipship.cli import options, output
from hipship.config.loader import Recipe, find_recipe, load_recipe
from hipship.util import progress
from hipship.util.errors import BadInputError

if TYPE_CHECKING:
    from hipship.ci.pipeline import Scripts

# The scaffold is slow to import, and a cached build needs none of it.
app = typer.Typer(
    no_args_is_help=True, help="Write CI pipelines from a recipe, and plan their jobs."
)

File = Annotated[
    Path | None,
    typer.Option("--output", metavar="FILE", help="Default: where the CI system looks."),
]
Check = Annotated[bool, typer.Option("--check", help="Write nothing; fail if the file is stale.")]


@app.command()
def github(
    recipe: options.RecipeArgument = None,
    file: File = None,
    check: Check = False,
    as_json: options.Json = False,
) -> None:
    """Write a GitHub Actions workflow."""
    _write("github", load_recipe(find_recipe(recipe)), file, check, as_json)


@app.command()
def gitlab(
    recipe: options.RecipeArgument = None,
    file: File = None,
    check: Check = False,
    as_json: options.Json = False,
) -> None:
    """Write a GitLab pipeline."""
    _write("gitlab", load_recipe(find_recipe(recipe)), file, check, as_json)


@app.command()
def plan(
    recipe: options.RecipeArgument = None,
    tier: options.Tier = None,
    is_fork: Annotated[
        bool, typer.Option("--fork", help="Leave out the jobs that need the project's own runners.")
    ] = False,
    for_github: Annotated[
        Path | None, typer.Option("--github", metavar="FILE", help="Append the job matrices.")
    ] = None,
    for_gitlab: Annotated[
        Path | None, typer.Option("--gitlab", metavar="FILE", help="Write a child pipeline.")
    ] = None,
    results: Annotated[
        Path | None,
        typer.Option(
            "--results",
            metavar="DIR",
            parser=options.path,
            help="Record what `hipship report` must find.",
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show the jobs of a tier. This is what a pipeline's set-up job runs."""
    from hipship.ci import github, gitlab
    from hipship.ci.jobs import plan_jobs
    from hipship.ci.pipeline import as_yaml, write_pipeline
    from hipship.testing.journal import Journal

    selection = options.read_selection(recipe, tier=tier)
    jobs = plan_jobs(selection, tier, is_fork)
    built_only = [cell.id for cell in jobs.expected.built_only]
    skipped = [cell.id for cell in jobs.skipped]
    if for_github:
        with for_github.open("a") as stream:
            stream.write(github.outputs(jobs, selection.recipe.config.ci))
    if for_gitlab:
        child = gitlab.child_pipeline(_scripts(selection.recipe), jobs, tier or "merge", is_fork)
        write_pipeline(for_gitlab, as_yaml("plan", child))
    if results:
        journal = Journal(results, jobs.expected)
        for record in jobs.skipped:
            journal.add(record)
    if as_json:
        builds, tests = (list(map(asdict, each)) for each in (jobs.builds, jobs.tests))
        output.print_json(
            {"builds": builds, "tests": tests, "built_only": built_only, "skipped": skipped}
        )
        return
    groups = [
        [
            [f"{verb} {job.name}", " ".join(job.labels or ["CPU"]), " ".join(job.flags)]
            for job in each
        ]
        for verb, each in (("build", jobs.builds), ("test", jobs.tests))
    ]
    groups.append([[cell, "none", "built only"] for cell in built_only])
    groups.append([[cell, "none", "skipped for a fork"] for cell in skipped])
    output.print_table(["job", "runner", "flags"], filter(None, groups))


def _repository() -> Path:
    """The top of the work tree, where pipelines lie and their commands start."""
    here = Path.cwd()
    return next(
        (directory for directory in (here, *here.parents) if (directory / ".git").exists()), here
    )


def _from_top(path: Path) -> str:
    relative = os.path.relpath(path.resolve(), _repository())
    return f"./{relative}" if relative.startswith("-") else relative


def _scripts(recipe: Recipe) -> "Scripts":
    from hipship.ci.pipeline import Scripts
    from hipship.ci.requirement import hipship_requirement

    path = _from_top(recipe.file)
    if path.split("/")[0] == ".." or "${{" in path:
        raise BadInputError(
            f"a pipeline in {_repository()} can't name {recipe.file}",
            "Run this in the repository that holds the recipe.",
        )
    return Scripts(recipe.config.ci, path, hipship_requirement(recipe.config.ci.hipship))


def _write(system: str, recipe: Recipe, file: Path | None, check: bool, as_json: bool) -> None:
    from hipship.ci import github, gitlab
    from hipship.ci.pipeline import as_yaml, check_pipeline, write_pipeline

    scripts, default = (
        _scripts(recipe),
        github.DEFAULT_FILE if system == "github" else gitlab.DEFAULT_FILE,
    )
    file = file or Path(os.path.relpath(_repository() / default))
    if system == "github":
        text = as_yaml(system, github.workflow(scripts, _from_top(file), list(recipe.config.tiers)))
    else:
        text = as_yaml(system, gitlab.pipeline(scripts, _from_top(file)))
    if check:
        again = ["hipship", "ci", system, scripts.recipe, "--output", _from_top(file)]
        check_pipeline(file, text, shlex.join(again))
        progress.note(f"{file} is up to date")
    else:
        write_pipeline(file, text)
        progress.note(f"wrote {file}")
        if not recipe.config.ci.hipship:
            progress.note(f"it installs {scripts.requirement}; ci.hipship names another")
        if not recipe.config.ci.runners:
            progress.note("the recipe has no ci.runners, so every cell is built only")
    if as_json:
        output.print_json({"written": [] if check else [str(file.absolute())]})
