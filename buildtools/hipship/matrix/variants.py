"""One SDK's part of the matrix, taken apart by the further axes and by overridden features."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from hipship.recipe.axes import PLAIN, Variant
from hipship.recipe.model import RecipeFile
from hipship.recipe.settings import CellFacts, modes_for


@dataclass(frozen=True)
class SdkSelection:
    """What is asked of one SDK."""

    archs: list[str]
    formats: list[str]
    # What rules leave of each variant. Empty if there are no axes.
    variants: Mapping[Variant, "SdkSelection"] = field(default_factory=dict)

    @property
    def by_variant(self) -> Mapping[Variant, "SdkSelection"]:
        """The test cells: each variant with its architectures."""
        return self.variants or {PLAIN: self}


@dataclass(frozen=True)
class Slice:
    """Build cells that differ in their format alone."""

    variant: Variant
    archs: list[str]
    formats: list[str]
    # Those that overrides set.
    modes: dict[str, str]


def make_part(
    variants: Iterable[Variant], part_for: Callable[[Variant], SdkSelection]
) -> SdkSelection | None:
    parts: dict[Variant, SdkSelection] = {}
    for variant in variants:
        part = part_for(variant)
        if part.archs and part.formats:
            # Without a wheel, nothing is left that depends on Python or PyTorch.
            taken = max(
                (variant.for_format(name) for name in part.formats), key=lambda v: len(v.values)
            )
            parts[taken] = _union([part, parts.get(taken, part)])
    needed = {
        variant: part
        for variant, part in parts.items()
        if not any(other != variant and other.covers(variant) for other in parts)
    }
    return join_variants(needed) if needed else None


def join_variants(parts: Mapping[Variant, SdkSelection]) -> SdkSelection:
    whole = _union(list(parts.values()))
    return whole if list(parts) == [PLAIN] else SdkSelection(whole.archs, whole.formats, parts)


def slices_of(part: SdkSelection, config: RecipeFile, sdk: str, rocm: str) -> list[Slice]:
    shares: dict[tuple[Variant, str], list[SdkSelection]] = {}
    for variant, own in part.by_variant.items():
        for name in own.formats:
            shares.setdefault((variant.for_format(name), name), []).append(own)
    slices: list[Slice] = []
    for (variant, name), users in shares.items():
        archs = _union(users).archs
        modes = modes_for(config, CellFacts(sdk, rocm, name, archs, variant))
        alike = (s for s in slices if (s.variant, s.archs, s.modes) == (variant, archs, modes))
        if found := next(alike, None):
            found.formats.append(name)
        else:
            slices.append(Slice(variant, archs, [name], modes))
    return sorted(slices, key=lambda each: part.formats.index(each.formats[0]))


def _union(parts: list[SdkSelection]) -> SdkSelection:
    return SdkSelection(
        list(dict.fromkeys(arch for part in parts for arch in part.archs)),
        list(dict.fromkeys(name for part in parts for name in part.formats)),
    )
