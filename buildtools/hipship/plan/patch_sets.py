"""The distinct selections of patches that a matrix makes."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from hipship.patches.patch import Patch
from hipship.plan.plan import Target, forecasts, make_plan
from hipship.plan.selection import Selection
from hipship.util.cache import Cache
from hipship.util.parallel import default_jobs


@dataclass(frozen=True)
class PatchSet:
    patches: list[Patch]
    cells: list[str] = field(default_factory=list)
    formats: set[str] = field(default_factory=set)


def patch_sets(cache: Cache, selection: Selection, series: Sequence[Patch]) -> list[PatchSet]:
    """Installs nothing. An `auto` feature of an SDK that can't be asked counts both ways."""
    tested = sorted({name for patch in series for name, _ in patch.conditions.features})
    needs_sdks = tested or any(patch.conditions.rocm for patch in series)
    targets = (
        make_plan(cache, selection, install=False, jobs=default_jobs())
        if needs_sdks
        else [target for name in selection.parts for target in forecasts(name, selection)]
    )
    sets: dict[tuple[str, ...], PatchSet] = {}
    for target, package_format in ((each, name) for each in targets for name in each.formats):
        for features, remark in _possible_features(target, tested, selection):
            patches = [
                p for p in series if p.conditions.hold_for(package_format, target.rocm, features)
            ]
            found = sets.setdefault(tuple(patch.name for patch in patches), PatchSet(patches))
            found.cells.append(target.cell_id(package_format) + remark)
            found.formats.add(package_format)
    return list(sets.values())


def _possible_features(
    target: Target, tested: Sequence[str], selection: Selection
) -> Iterator[tuple[dict[str, bool], str]]:
    known = dict(target.features)
    for name in tested:
        if selection.modes[name] != "auto" or not selection.recipe.config.features[name].needs:
            known[name] = selection.modes[name] != "off"
    unknown = [name for name in tested if name not in known]
    for values in itertools.product((True, False), repeat=len(unknown)):
        guess = dict(zip(unknown, values, strict=True))
        remark = "".join(f" {'with' if on else 'without'} {name}" for name, on in guess.items())
        yield known | guess, remark
