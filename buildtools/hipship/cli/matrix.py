from hipship.base.parallel import default_jobs
from hipship.cli import options, output
from hipship.matrix.plan import Target, make_plan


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
    as_json: options.Json = False,
) -> None:
    """List the build and test cells. Installs and builds nothing."""
    selection = options.read_selection(
        recipe, rocm, arch, formats, enable, disable, cuda, tier, only
    )
    targets = make_plan(options.open_cache(), selection, install=False, jobs=default_jobs())
    if as_json:
        cells = [cell for target in targets for cell in _cells(target)]
        output.print_json({"cells": cells, "sdks": list(map(_summary, targets))})
    else:
        groups = [_rows(target) for target in targets]
        output.print_table(["cell", "kind", "details"], groups)
    output.end_with_cells({each.folder_name: each.error for each in targets if each.error})


def _cells(target: Target) -> list[dict[str, str]]:
    axes = [
        *(("format", name) for name in target.formats),
        *(("arch", arch) for arch in target.archs),
    ]
    return [{"id": target.cell_id(value), "rocm": target.name, axis: value} for axis, value in axes]


def _summary(target: Target) -> dict[str, object]:
    return {
        "name": target.name,
        "installed": target.is_installed,
        "archs": target.archs,
        "left_out": target.left_out,
        "features": target.features if target.is_installed else None,
    }


def _rows(target: Target) -> list[list[str]]:
    facts = [" ".join(target.archs)]
    facts += [f"{name} {'on' if on else 'off'}" for name, on in target.features.items()]
    facts += [] if target.is_installed else ["a forecast: the SDK is not installed"]
    return [
        *([target.cell_id(name), "build", "; ".join(facts)] for name in target.formats),
        *([target.cell_id(arch), "test", ""] for arch in target.archs),
    ]
