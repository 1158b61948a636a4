from hipship.base.parallel import default_jobs
from hipship.cli import options, output, report
from hipship.matrix.build import Builder
from hipship.matrix.testing import run_tests


def command(
    recipe: options.RecipeArgument = None,
    rocm: options.Rocm = None,
    arch: options.Arch = None,
    formats: options.Formats = None,
    enable: options.With = None,
    disable: options.Without = None,
    folder: options.Output = options.DEFAULT_OUTPUT,
    jobs: options.Jobs = None,
    as_json: options.Json = False,
) -> None:
    """Build what is missing, install it in a clean view of each SDK, and run the recipe's tests."""
    selection = options.read_selection(recipe, rocm, arch, formats, enable, disable)
    jobs = jobs or default_jobs()
    with Builder(options.open_cache(), selection, folder, jobs).for_testing() as builds:
        verdicts = run_tests(selection.recipe, builds, jobs)
    if as_json:
        cells = list(map(report.verdict_as_json, verdicts))
        output.print_json({"cells": cells, "builds": list(map(report.build_as_json, builds))})
    else:
        report.print_results(builds, verdicts)
    output.end_with_cells({at: why for each in verdicts for at, why in each.errors.items()})
