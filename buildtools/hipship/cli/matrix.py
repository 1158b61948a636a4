from hipship.build.universal import merged_targets
from hipship.cli import options, output
from hipship.config.cells import Variant, cell_id
from hipship.plan.plan import Target, make_plan
from hipship.plan.selection import Selection
from hipship.registry import UNIVERSAL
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
    """List the build and test cells. Installs and builds nothing."""
    selection = options.read_selection(
        recipe, rocm, arch, formats, enable, disable, cuda, tier, only, axes
    )
    targets = make_plan(options.open_cache(), selection, install=False, jobs=default_jobs())
    by_sdk = [[each for each in targets if each.name == name] for name in selection.parts]
    merged = merged_targets(targets)
    if as_json:
        cells = [cell for own in by_sdk for cell in _cells(own, selection)]
        cells += [_as_json(each.name, "format", UNIVERSAL, each.variant) for each in merged]
        output.print_json({"cells": cells, "sdks": list(map(_summary, by_sdk))})
    else:
        groups = [_rows(own, selection) for own in by_sdk]
        groups += [[[each.cell_id(UNIVERSAL), "build", _details(each)]] for each in merged]
        output.print_table(["cell", "kind", "details"], groups)
    output.end_with_cells({each.directory_name: each.error for each in targets if each.error})


def _tests(targets: list[Target], selection: Selection) -> list[tuple[str, Variant]]:
    built = {arch for target in targets for arch in target.archs}
    parts = selection.parts[targets[0].name].by_variant
    return [(arch, each) for each in parts for arch in parts[each].archs if arch in built]


def _builds(targets: list[Target]) -> list[tuple[Target, str]]:
    return [(each, name) for each in targets for name in each.formats if name != UNIVERSAL]


def _cells(targets: list[Target], selection: Selection) -> list[dict[str, object]]:
    cells = [("format", name, each.variant) for each, name in _builds(targets)]
    cells += [("arch", arch, variant) for arch, variant in _tests(targets, selection)]
    return [_as_json(targets[0].name, *cell) for cell in cells]


def _as_json(sdk: str, key: str, value: str, variant: Variant) -> dict[str, object]:
    axes = {"axes": variant.axes} if variant.axes else {}
    return {"id": cell_id(sdk, value, variant), "rocm": sdk, key: value, **axes}


def _summary(targets: list[Target]) -> dict[str, object]:
    first = targets[0]
    return {
        "name": first.name,
        "installed": first.is_installed,
        "archs": list(dict.fromkeys(arch for each in targets for arch in each.archs)),
        "left_out": list(dict.fromkeys(arch for each in targets for arch in each.left_out)),
        "features": first.features if first.is_installed else None,
    }


def _details(target: Target) -> str:
    facts = [" ".join(target.archs)]
    facts += [f"{name} {'on' if on else 'off'}" for name, on in target.features.items()]
    facts += [] if target.is_installed else ["a forecast: the SDK is not installed"]
    return "; ".join(facts)


def _rows(targets: list[Target], selection: Selection) -> list[list[str]]:
    rows = [[each.cell_id(name), "build", _details(each)] for each, name in _builds(targets)]
    tests = _tests(targets, selection)
    return rows + [[cell_id(targets[0].name, *each), "test", ""] for each in tests]
