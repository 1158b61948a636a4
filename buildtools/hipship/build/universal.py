"""The universal cell. Each SDK's share of it is an ordinary wheel cell, and it comes after them."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hipship.artifacts.manifest import Manifest, manifests_in
from hipship.build.cell import BuildCell, BuildResult, Cell
from hipship.config.cells import Variant, cell_id
from hipship.config.overrides import CellFacts
from hipship.plan.plan import Target
from hipship.plan.selection import Selection, join_variants
from hipship.registry import FORMATS, UNIVERSAL, per_sdk_formats
from hipship.rocm.architectures import sort_archs
from hipship.util.errors import BadInputError, HipshipError


@dataclass(frozen=True)
class UniversalCell(Cell):
    # Each with its wheels. The newest ROCm comes last.
    shares: list[tuple[BuildCell, list[Path]]]

    @property
    def facts(self) -> CellFacts:
        return self.shares[-1][0].facts

    def _tools(self) -> dict[str, object]:
        rules = self.recipe.config.wheel.model_dump(include={"per_sdk", "any_sdk"})
        return {"shares": [cell.key for cell, _ in self.shares], "rules": rules}


@dataclass
class UniversalResult(BuildResult):
    shares: list[BuildResult] = field(default_factory=list)

    @property
    def directory(self) -> Path:
        return _directory(self.target.variant)

    @property
    def targets(self) -> list[Target]:
        return [share.target for share in self.shares]


def _directory(variant: Variant) -> Path:
    """With no local version, a wheel's name tells only Pythons apart."""
    others = Variant(tuple(each for each in variant.values if each[0] != "python"))
    return Path(UNIVERSAL, others.suffix.removeprefix("-"))


def results_for(targets: Sequence[Target]) -> list[BuildResult]:
    return [
        BuildResult(target, name) for target in targets for name in per_sdk_formats(target.formats)
    ]


def is_share_only(result: BuildResult) -> bool:
    """Such a wheel was not asked for, so it is neither reported nor put in the output."""
    return result.format_name not in result.target.formats


def earlier_builds(result: BuildResult, output: Path, package: str) -> list[Manifest]:
    """What the output has of this cell: in the universal wheel, or in files of its own."""
    variant, own = (
        result.target.variant,
        manifests_in(output / result.directory, package, result.id),
    )
    merged = manifests_in(
        output / _directory(variant), package, cell_id(UNIVERSAL, UNIVERSAL, variant)
    )
    shares = (each for manifest in merged.values() for each in manifest.by_sdk().values())
    return [
        *(each for each in shares if _is_share(result) and each.cell == result.id),
        *own.values(),
    ]


def with_every_share(chosen: Selection, whole: Selection) -> Selection:
    """To test the wheel in some of its SDKs must not make another wheel, of those alone."""
    wanted = {
        variant
        for part in chosen.parts.values()
        for variant, own in part.by_variant.items()
        if UNIVERSAL in own.formats
    }
    parts = {}
    for sdk, part in whole.parts.items():
        variants = {
            variant: replace(own, formats=[UNIVERSAL])
            for variant, own in part.by_variant.items()
            if variant in wanted and UNIVERSAL in own.formats
        }
        variants |= chosen.parts[sdk].by_variant if sdk in chosen.parts else {}
        if variants:
            parts[sdk] = join_variants(variants)
    return replace(chosen, parts=parts)


def with_universal(results: Sequence[BuildResult]) -> list[BuildResult]:
    """The results that were asked for, and then the universal cells, not yet built."""
    by_variant: dict[Variant, list[BuildResult]] = {}
    for result in filter(_is_share, results):
        by_variant.setdefault(result.target.variant, []).append(result)
    asked = [result for result in results if not is_share_only(result)]
    return [*asked, *map(_result, by_variant.values())]


def merged_targets(targets: Sequence[Target]) -> list[Target]:
    """One for each universal cell of the plan."""
    shares = [target for target in targets if UNIVERSAL in target.formats]
    variants = dict.fromkeys(share.variant for share in shares)
    return [_merged([each for each in shares if each.variant == variant]) for variant in variants]


def _merged(targets: Sequence[Target]) -> Target:
    archs = sort_archs(arch for target in targets for arch in target.archs)
    left_out = sort_archs(a for target in targets for a in target.left_out if a not in archs)
    names = (name for target in targets for name in target.features)
    features = {name: any(each.features.get(name) for each in targets) for name in names}
    # It is a forecast if any share is.
    like = min(targets, key=lambda target: target.is_installed)
    return replace(
        like, name=UNIVERSAL, archs=archs, left_out=left_out, formats=[UNIVERSAL], features=features
    )


def _is_share(result: BuildResult) -> bool:
    return result.format_name == FORMATS[UNIVERSAL].merges and UNIVERSAL in result.target.formats


def _result(shares: list[BuildResult]) -> UniversalResult:
    target = _merged([share.target for share in shares])
    result = UniversalResult(target, UNIVERSAL, shares=shares)
    result.seconds = sum(share.seconds for share in shares if is_share_only(share))
    result.compiled = sorted(
        {file for each in filter(is_share_only, shares) for file in each.compiled}
    )
    result.error = next(filter(None, map(_error_of, shares)), None)
    if result.error:
        return result
    # Without the cache, the copies in the output are all there is.
    cells = [
        (share.cell, share.originals if share.originals[0].exists() else share.artifacts)
        for share in shares
        if isinstance(share.cell, BuildCell)
    ]
    cells.sort(key=lambda each: [int(number) for number in each[0].sdk.rocm.split(".")])
    newest = cells[-1][0]
    patches = list({patch.name: patch for cell, _ in cells for patch in cell.patches}.values())
    archs = sort_archs(arch for cell, _ in cells for arch in cell.archs)
    common = newest.recipe, UNIVERSAL, archs, target.features, newest.source, patches, newest.epoch
    result.cell = UniversalCell(result.id, *common, cells)
    if len({cell.source.digest for cell, _ in cells}) > 1:
        result.error = BadInputError("the source changed during the build", "Run it again.")
    return result


def _error_of(share: BuildResult) -> HipshipError | None:
    if not share.error or not is_share_only(share):
        return share.error
    named = copy.copy(share.error)
    named.message = f"{share.id}: {named.message}"
    return named
