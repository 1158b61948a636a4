"""`hipship matrix`."""

from hipship.cli import options, output
from hipship.config.cells import CellId, directory_name
from hipship.plan.plan import BuildCell, Plan, make_plan
from hipship.plan.selection import unique
from hipship.util.parallel import default_jobs


def command(
    recipe: options.RecipeArgument = None,
    rocm: options.Rocm = None,
    cuda: options.Cuda = None,
    arch: options.Arch = None,
    formats: options.Formats = None,
    enable: options.With = None,
    disable: options.Without = None,
    tier: options.Tier = None,
    only: options.Only = None,
    axes: options.Axes = None,
    as_json: options.Json = False,
) -> None:
    """List the build and test cells, without installing or building anything."""
    selection = options.read_selection(
        recipe, rocm, arch, formats, enable, disable, cuda, tier, only, axes
    )
    plan = make_plan(options.open_cache(), selection, install=False, jobs=default_jobs())
    if as_json:
        _print_json(plan)
    else:
        _print_table(plan)
    output.exit_with_cell_errors(
        {directory_name(cell.id.sdk): cell.error for cell in plan.sdk_builds if cell.error}
    )


def _print_json(plan: Plan) -> None:
    cells, sdks = [], []
    for name, own in plan.by_sdk.items():
        cells += [_cell_as_json(cell.id, "format") for cell in own.builds]
        cells += [_cell_as_json(cell.id, "arch") for cell in own.tests]
        first = own.sdk_builds[0]
        sdks.append(
            {
                "name": name,
                "installed": bool(first.sdk),
                "archs": unique(arch for cell in own.sdk_builds for arch in cell.archs),
                "left_out": unique(arch for cell in own.sdk_builds for arch in cell.left_out),
                "features": first.features if first.sdk else None,
            }
        )
    cells += [_cell_as_json(cell.id, "format") for cell in plan.merged_builds]
    output.print_json({"cells": cells, "sdks": sdks})


def _cell_as_json(cell: CellId, key: str) -> dict[str, object]:
    axes = {"axes": cell.variant.axes} if cell.variant.axes else {}
    return {"id": str(cell), "rocm": cell.sdk, key: cell.format_or_arch, **axes}


def _print_table(plan: Plan) -> None:
    groups = []
    for own in plan.by_sdk.values():
        tests = [[str(cell.id), "test", ""] for cell in own.tests]
        groups.append([*map(_build_row, own.builds), *tests])
    groups += [[_build_row(cell)] for cell in plan.merged_builds]
    output.print_table(["cell", "kind", "details"], groups)


def _build_row(cell: BuildCell) -> list[str]:
    facts = [" ".join(cell.archs)]
    facts += [f"{name} {'on' if on else 'off'}" for name, on in cell.features.items()]
    if not cell.sdk:
        facts.append("a forecast: the SDK is not installed")
    return [str(cell.id), "build", "; ".join(facts)]
